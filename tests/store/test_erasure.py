"""Runs are erased only on proof that their own checkpointer has lost their thread."""

import asyncio
import uuid
from contextlib import AsyncExitStack, closing
from pathlib import Path

import pytest
from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.types import Command, interrupt

from recovery import Supervisor, UsageError
from recovery.store import open_journal
from recovery_checkpoints import RecoverySaver
from tests.supervisor.kit import chain, thread

KINDS = ["sqlite", "async sqlite", "recovery", "postgres", "async postgres", "pool", "async pool"]


class Unknown(BaseCheckpointSaver):
    """Some other maker's checkpointer."""

    def __init__(self):
        super().__init__()
        inner = InMemorySaver()
        for method in ("get_tuple", "put", "put_writes", "get_next_version"):
            setattr(self, method, getattr(inner, method))


@pytest.fixture
def open_saver(db, tmp_path):
    """Opens a named database of some kind, until `stack` is closed."""
    schemas = {}

    async def postgres(kind, name, stack):
        if "://" not in str(db):
            pytest.skip("needs PostgreSQL")
        import psycopg
        from langgraph.checkpoint.postgres import PostgresSaver
        from langgraph.checkpoint.postgres.aio import AsyncPostgresSaver
        from psycopg_pool import AsyncConnectionPool, ConnectionPool

        url = db.split("?schema=")[0]
        schema = schemas.setdefault(name, f"own_{uuid.uuid4().hex}")
        options = {"autocommit": True, "options": f"-c search_path={schema}"}
        link = stack.enter_context(psycopg.connect(url, **options))
        link.execute(f"CREATE SCHEMA IF NOT EXISTS {schema}")
        PostgresSaver(link).setup()
        if kind == "pool":
            link = stack.enter_context(ConnectionPool(url, kwargs=options, open=False))
        elif kind == "async pool":
            pool = AsyncConnectionPool(url, kwargs=options, open=False)
            link = await stack.enter_async_context(pool)
        elif kind == "async postgres":
            link = await stack.enter_async_context(
                await psycopg.AsyncConnection.connect(url, **options)
            )
        return (AsyncPostgresSaver if "async" in kind else PostgresSaver)(link)

    async def opened(kind, name, stack):
        path = str(tmp_path / name)
        if kind == "async sqlite":
            return await stack.enter_async_context(AsyncSqliteSaver.from_conn_string(path))
        if kind in ("sqlite", "recovery"):
            make = SqliteSaver.from_conn_string if kind == "sqlite" else RecoverySaver
            return stack.enter_context(make(path))
        return await postgres(kind, name, stack)

    return opened


def asking(saver, db):
    return Supervisor(
        chain(("ask", lambda s: {"log": [interrupt("?")]}), checkpointer=saver), db=db
    )


def stored(db):
    with closing(open_journal(db)) as journal:
        return sorted(run.id for run in journal.runs())


async def call(kind, target, method, *arguments, **options):
    if "async" in kind:
        return await getattr(target, f"a{method}")(*arguments, **options)
    return getattr(target, method)(*arguments, **options)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("deleted_by", ["the supervisor's checkpointer", "another connection"])
def test_only_the_runs_of_the_checkpointer_that_lost_the_thread_go(
    db, open_saver, kind, deleted_by
):
    async def main():
        async with AsyncExitStack() as stack:
            own, wrong, beside = [await open_saver(kind, n, stack) for n in ("a", "b", "b")]
            first, second = (stack.enter_context(asking(saver, db)) for saver in (own, wrong))
            await call(kind, first, "run", {"log": []}, thread(), run_id="first")
            with pytest.raises(UsageError, match="is empty in this checkpointer"):
                await call(kind, second, "resume", "first", answer="yes")
            await call(kind, second, "run", {"log": []}, thread(), run_id="second")
            assert stored(db) == ["first", "second"]

            deleting = beside if deleted_by == "another connection" else wrong
            await call(kind, deleting, "delete_thread", "t")
            await call(kind, second, "run", {"log": []}, thread(), run_id="third")
            assert stored(db) == ["first", "third"]
            return await call(kind, first, "resume", "first", answer="yes")

    assert asyncio.run(main()).output == {"log": ["yes"]}


def test_checkpointer_that_cannot_be_identified_erases_nothing(db):
    for run_id in "ab":
        with asking(Unknown(), db) as supervisor:
            supervisor.run({"log": []}, thread(), run_id=run_id)
    assert stored(db) == ["a", "b"]


def test_file_that_was_moved_aside_keeps_its_runs_until_its_thread_is_deleted(db, tmp_path):
    path, aside = str(tmp_path / "own.db"), str(tmp_path / "aside.db")
    for run_ids in ("ab", "c"):
        with SqliteSaver.from_conn_string(path) as saver, asking(saver, db) as supervisor:
            for run_id in run_ids:
                supervisor.run({"log": []}, thread(), run_id=run_id)
        if run_ids == "ab":
            Path(path).rename(aside)
    assert stored(db) == ["a", "b", "c"]
    with SqliteSaver.from_conn_string(aside) as saver, asking(saver, db):
        saver.delete_thread("t")
    assert stored(db) == ["c"]


def test_turn_in_another_environment_leaves_a_paused_run_alone(db, tmp_path):
    with RecoverySaver(tmp_path / "a") as own, RecoverySaver(tmp_path / "b") as other:
        first, second = asking(own, db), asking(other, db)
        second.run({"log": []}, thread())
        first.run({"log": []}, thread(), run_id="waiting")
        second.run({"log": []}, thread())
        run = first.run(Command(resume="yes"), thread())
    assert (run.id, run.status) == ("waiting", "succeeded")
