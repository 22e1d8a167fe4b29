import os
import sqlite3
from contextlib import closing
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest
from langgraph.checkpoint.base import empty_checkpoint

from recovery.store.journal import branch_thread
from recovery.store.schema import RUN_TABLES
from recovery.values import Status
from tests.store.samples import repaired_run, size, start, store


@pytest.fixture
def aged(journal):
    """One run of each status at 40 days old, then one of each from today."""
    for days in (40, 0):
        for status in Status:
            when = datetime.now(UTC) - timedelta(days=days)
            start(journal, f"{status}-{days}", status=status, updated_at=when)
    return journal


@pytest.mark.parametrize(
    ("conditions", "gone"),
    [
        ({"older_than": timedelta(days=30)}, {"succeeded-40", "recovered-40", "failed-40"}),
        ({"statuses": [Status.FAILED, Status.PAUSED]}, {"failed-40", "failed-0"}),
        ({"keep": 4}, {"succeeded-40", "recovered-40"}),
        ({"keep": 1, "statuses": [Status.SUCCEEDED]}, {"succeeded-40"}),
        ({"keep": 5, "older_than": timedelta(days=30)}, {"succeeded-40"}),
    ],
)
def test_only_finished_runs_that_meet_every_condition_go(aged, conditions, gone):
    before = {run.id for run in aged.runs()}
    assert set(aged.prune(**conditions, dry_run=True)) == gone
    assert {run.id for run in aged.runs()} == before
    assert set(aged.prune(**conditions)) == gone
    assert {run.id for run in aged.runs()} == before - gone


def test_a_run_with_a_live_owner_stays(aged):
    lock = aged.try_lock("run/failed-0")
    assert aged.prune(statuses=[Status.FAILED]) == ["failed-40"]
    assert aged.try_lock("run/failed-0") is None
    lock.release()


def test_a_run_whose_owner_died_goes_only_when_its_status_is_named(aged):
    live = aged.try_lock("run/running-0")
    assert "running-40" not in aged.prune(keep=0)
    assert aged.prune(statuses=[Status.RUNNING]) == ["running-40"]
    live.release()


def test_a_cancelled_run_goes_like_a_finished_one_unless_it_has_gone_on(journal):
    for run_id, cancellations in (("cancelled", [True]), ("resumed", [True, False])):
        run, writer = start(journal, run_id)
        for cancelled in cancellations:
            writer.save(run, {"cancelled": cancelled})
    assert journal.prune(keep=0) == ["cancelled"]


def checkpoint(journal, thread):
    config = {"configurable": {"thread_id": thread, "checkpoint_ns": ""}}
    state = {"channel_values": {"data": os.urandom(300_000)}, "channel_versions": {"data": 1}}
    journal.checkpointer().put(config, empty_checkpoint() | state, {}, {"data": 1})
    return config


@pytest.mark.sqlite
def test_rows_checkpoints_and_disk_are_freed(journal, path):
    store(journal, *repaired_run("a", os.urandom(1000).hex()))
    journal.save_launch("a", {})
    branches = [checkpoint(journal, branch_thread("a", number)) for number in (1, 2)]
    users = checkpoint(journal, "thread-1")
    before = size(path)
    assert journal.prune(keep=0) == ["a"]
    assert path.stat().st_size + Path(f"{path}-wal").stat().st_size < before - 600_000
    assert [journal.checkpointer().get(config) for config in branches] == [None, None]
    assert journal.checkpointer().get(users)
    with closing(sqlite3.connect(path)) as db:
        for table in ("runs", *RUN_TABLES):
            assert db.execute(f"SELECT count(*) FROM {table}").fetchone() == (0,)
