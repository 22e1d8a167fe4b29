"""URLs and missing extras, which need no server."""

import subprocess
import sys
import traceback

import pytest

from benchmarks.fleet.chaos import repeated
from recovery import UsageError
from recovery.store import open_journal
from recovery.store.location import shown


@pytest.mark.parametrize(
    ("given", "printed"),
    [
        ("postgresql://me:hunter2@db:5432/x", "postgresql://me@db:5432/x"),
        ("postgres://me:h'u#n?t:er@a,b/x?sslmode=require", "postgresql://me@a,b/x?sslmode=require"),
        ("postgresql+psycopg://db/x?pass%77ord=hunter2&schema=s", "postgresql://db/x?schema=s"),
        ("postgresql:///x?sslpassword=hunter2", "postgresql:///x"),
        ("runs.db", "runs.db"),
    ],
)
def test_a_store_is_shown_without_its_password(given, printed):
    assert shown(given) == printed


@pytest.mark.parametrize(
    "given",
    [
        "postgresql://me:hun/ter2@127.0.0.1:x/x",
        "postgresql://me:hun@ter2@127.0.0.1:x/x",
        "postgresql://me:hun%zzter2@127.0.0.1:x/x",
        "postgresql://127.0.0.1:x/x?password=hun&ter2",
        "host=127.0.0.1 password=hunter2",
    ],
)
def test_a_malformed_url_is_refused_without_being_quoted(given):
    with pytest.raises(UsageError, match="not a valid PostgreSQL URL") as refusal:
        open_journal(given)
    assert "ter2" not in "".join(traceback.format_exception(refusal.value))


def test_a_run_on_sqlite_needs_neither_extra_and_each_says_how_to_get_it(tmp_path):
    program = """
import sys
sys.modules.update(psycopg=None, psycopg_pool=None, temporalio=None)
from typer.testing import CliRunner
from recovery import Supervisor
from recovery.cli.app import app
from tests.supervisor.kit import chain
print(Supervisor(chain(("a", lambda state: {})), db=sys.argv[1]).run({"log": []}).status)
for command in ("runs --db postgresql://127.0.0.1:x/x", "submit", "worker a.py:b"):
    print(CliRunner().invoke(app, command.split()).stderr.strip().rpartition(": ")[2])
"""
    printed = subprocess.check_output([sys.executable, "-c", program, tmp_path / "db"], text=True)
    installs = [f"pip install '.[{extra}]'" for extra in ("postgres", "temporal", "temporal")]
    assert printed.splitlines() == ["succeeded", *installs]


@pytest.mark.parametrize(
    ("world", "twice"),
    [
        ("reserve a, charge a, release a, reserve a, reserve b, charge b", []),
        ("charge a, reserve a, release a, charge a", [("charge", "a")]),
        ("reserve a, reserve a", [("reserve", "a")]),
        ("reserve a, release a, release a", [("release", "a")]),
    ],
)
def test_the_benchmark_notices_a_repeated_effect(world, twice):
    assert repeated(tuple(act.split()) for act in world.split(", ")) == twice
