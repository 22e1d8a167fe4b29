import sqlite3
import sys

import pytest

from recovery.demos.sandbox import MAX_OUTPUT_BYTES, run_python, run_sql
from recovery.demos.workflows import bug_fix
from recovery.demos.workflows.common import create_database, execute, unfence


@pytest.fixture
def database(tmp_path):
    path = tmp_path / "a b#?.db"
    create_database(path, "CREATE TABLE t (n); INSERT INTO t VALUES (1), (2);")
    return path


def test_code_sees_none_of_the_callers_environment(tmp_path, monkeypatch):
    monkeypatch.setenv("DEMO_API_KEY", "made-up")
    finished = run_python("-c", "import os; print(sorted(os.environ))", folder=tmp_path)
    assert "PYTHONHASHSEED" in finished.output
    assert "DEMO_API_KEY" not in finished.output


def test_an_endless_loop_ends_at_the_time_limit(tmp_path):
    assert run_python("-c", "while True: pass", folder=tmp_path, seconds=0.2).status is None


@pytest.mark.skipif(sys.platform != "linux", reason="other systems have no limit on memory")
def test_memory_is_limited(tmp_path):
    finished = run_python("-c", "bytearray(200 * 2**20)", folder=tmp_path, megabytes=100)
    assert "MemoryError" in finished.output


def test_only_the_end_of_a_long_output_is_kept(tmp_path):
    output = run_python("-c", "print('x' * 10**6 + 'end')", folder=tmp_path).output
    assert len(output) == MAX_OUTPUT_BYTES
    assert output.strip().endswith("end")


def test_sql_only_reads_unless_told_otherwise(database):
    assert run_sql(database, ["SELECT SUM(n) FROM t"]) == [[3]]
    with pytest.raises(sqlite3.OperationalError, match="readonly"):
        run_sql(database, ["DELETE FROM t"])
    run_sql(database, ["DELETE FROM t WHERE n = 1"], write=True)
    assert execute(database, "SELECT n FROM t") == [(2,)]


@pytest.mark.parametrize("sql", ["ATTACH 'other.db' AS other", "VACUUM INTO 'other.db'"])
def test_sql_opens_no_other_file(database, sql):
    with pytest.raises(sqlite3.OperationalError, match="authoriz"):
        run_sql(database, [sql], write=True)
    assert not (database.parent / "other.db").exists()


def test_an_endless_query_ends_at_the_time_limit(database):
    sql = "WITH RECURSIVE r(n) AS (SELECT 1 UNION ALL SELECT n FROM r) SELECT COUNT(*) FROM r"
    with pytest.raises(sqlite3.OperationalError, match="still running"):
        run_sql(database, [sql], seconds=0.2)


def test_a_patch_that_exits_before_the_tests_does_not_pass(tmp_path):
    bug_fix.prepare(tmp_path)
    (tmp_path / "main" / "paging.py").write_text("import os; os._exit(0)")
    assert bug_fix.unit_tests(tmp_path / "main")[0] is False


@pytest.mark.parametrize(
    "reply", ["x = 1", "Here:\n```python\nx = 1\n```\nAnd:\n```\ny\n```", "```py\nx = 1\n"]
)
def test_code_is_found_in_a_reply(reply):
    assert unfence(reply) == "x = 1"
