"""A store that any released format wrote still opens, and its runs still resume."""

import gzip
import json
import os
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from recovery.errors import StoreError
from recovery.store import open_journal
from recovery.store.schema import MIGRATIONS
from tests.store.fixtures.generate import RUNS, supervisor


def unpacked(name):
    return gzip.decompress((Path(__file__).parent / "fixtures" / f"{name}.gz").read_bytes())


@pytest.fixture(params=range(1, len(MIGRATIONS) + 1))
def sample(request, tmp_path):
    path = tmp_path / "runs.db"
    path.write_bytes(unpacked(f"format-{request.param}.db"))
    return path, json.loads(unpacked(f"format-{request.param}.json"))


def as_known_then(now, then):
    """`now` without the fields that were added since."""
    if isinstance(now, dict) and isinstance(then, dict):
        return {key: as_known_then(now[key], then[key]) for key in now if key in then}
    if isinstance(now, list) and isinstance(then, list):
        return [as_known_then(*pair) for pair in zip(now, then, strict=True)]
    return now


def test_every_run_loads_as_it_did(sample):
    path, expected = sample
    with closing(open_journal(path, create=False)) as journal:
        runs = {run.id: journal.load(run.id).model_dump(mode="json") for run in journal.runs()}
    assert len(runs) == 5
    assert as_known_then(runs, expected) == expected


@pytest.mark.parametrize(
    ("run_id", "reply", "status"),
    [
        ("paused", {"answer": "DONE"}, "succeeded"),
        ("escalated", {"decision": "approve"}, "recovered"),
    ],
)
def test_unfinished_runs_resume(sample, run_id, reply, status):
    last, options = RUNS[run_id]
    with supervisor(last, sample[0], **options) as resumer:
        run = resumer.resume(run_id, **reply)
    assert (run.status, run.output["answer"], len(run.output["notes"])) == (status, "DONE", 9)
    assert [effect.tool for effect in run.effects] == ["pay"]


def test_an_old_run_is_in_the_inbox_and_can_be_deleted(sample):
    path, expected = sample
    with closing(open_journal(path, create=False)) as journal:
        needs = {item.id: item.need for item in journal.inbox()}
        undismissed = {} if expected["failed"].get("decisions") else {"failed": "effects_stand"}
        assert needs == {"escalated": "escalated", **undismissed}
        journal.dismiss("failed")
        assert [item.id for item in journal.inbox()] == ["escalated"]
        assert journal.load("failed").output == expected["failed"]["output"]
        assert len(journal.delete(list(expected)).deleted) == 5
        assert b"Rain again" not in path.read_bytes() + Path(f"{path}-wal").read_bytes()


@pytest.mark.sqlite
def test_a_read_only_store_is_read_without_being_migrated(sample, monkeypatch):
    path, expected = sample
    before = path.read_bytes()
    monkeypatch.setattr(os, "access", lambda *asked: False)  # Permissions do not bind root.
    with closing(open_journal(path, create=False)) as journal:
        loaded = journal.load("recovered").model_dump(mode="json")
        with pytest.raises(StoreError, match="read-only"):
            journal.save_launch("recovered", {})
    assert as_known_then(loaded, expected["recovered"]) == expected["recovered"]
    assert path.read_bytes() == before


def test_the_manuals_queries_run(sample):
    manual = (Path(__file__).parents[2] / "docs/storage.md").read_text()
    queries = manual.split("```sql")[1].split("```")[0].strip().split("\n\n")
    open_journal(sample[0]).close()
    with closing(sqlite3.connect(sample[0])) as db:
        blamed, costs, *_ = [db.execute(query).fetchall() for query in queries]
    assert sum(times for *_, times in blamed) == 3
    assert [row[:3] for row in costs] == [("ask", 1, 0), ("write", 4, 1)]
