"""When the user deletes a thread from their checkpointer, our copies of it go too."""

from __future__ import annotations

import asyncio
import functools
import inspect
import logging
import os
import sqlite3
import threading
import weakref
from collections.abc import Callable
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.checkpoint.memory import InMemorySaver

from recovery.engines.langgraph.saver import AttemptSaver
from recovery.engines.langgraph.workflow import Workflow
from recovery.errors import StoreError, UsageError
from recovery.runtime.progress import Progress
from recovery.store import locate, open_journal
from recovery.store.journal import EncryptedRun, Journal
from recovery.values import RunSummary, Status
from recovery_checkpoints import RecoverySaver

log = logging.getLogger("recovery")

_Db = str | os.PathLike[str] | None

_DELETING = ("delete_thread", "adelete_thread", "delete_threads", "prune", "aprune")
_IN_MEMORY = "memory"

_lock = threading.Lock()
_wrapped: weakref.WeakSet[Callable[..., Any]] = weakref.WeakSet()
_watched: dict[int, set[tuple[_Db, str]]] = {}
"""By a checkpointer's id, the stores and workflow names under which its threads' runs are kept."""


def follow_deletions(saver: object, db: _Db, name: str) -> None:
    """From now on, deleting a thread of `saver` also deletes that workflow's runs on it.

    The class's methods are wrapped, not the object's, which can still be copied and pickled.
    """
    while isinstance(saver, AttemptSaver):
        saver = saver.branch.thread.saver if saver.branch.thread else None
    if not isinstance(saver, BaseCheckpointSaver):
        return
    try:
        locate(db)
    except UsageError:
        return  # No run can be stored there, as the first one will say.
    with _lock:
        if id(saver) not in _watched:
            _watched[id(saver)] = set()
            weakref.finalize(saver, _watched.pop, id(saver))
            for method in _DELETING:
                _wrap(type(saver), method)
        _watched[id(saver)].add((db, name))


def was_deleted(journal: Journal, run: RunSummary, workflow: Workflow) -> bool:
    """Whether the thread that this run wrote to has since been emptied, as by another process."""
    thread = workflow.thread
    if thread is None or workflow.nested or thread.head(workflow.ns) is not None:
        return False
    try:
        progress = Progress.model_validate(journal.load_progress(run.id)[0])
    except EncryptedRun:
        return False  # It was written with another key, and so by another checkpointer.
    place = place_of(workflow.saver)
    # A thread is also empty in memory that is new, and in a database that was named by mistake.
    is_same = place != _IN_MEMORY and progress.checkpointer in (None, place)
    # An observed run writes the thread itself, and records no head.
    has_written = progress.thread_head is not None or (
        progress.has_thread and run.status == Status.SUCCEEDED
    )
    return is_same and has_written and not progress.committing


def place_of(saver: object) -> str | None:
    """Where a checkpointer keeps its threads, as far as that can be told."""
    if isinstance(saver, InMemorySaver):
        return _IN_MEMORY
    if isinstance(saver, RecoverySaver):
        return _IN_MEMORY if saver.path == ":memory:" else saver.path
    connection = getattr(saver, "conn", None)
    if isinstance(connection, sqlite3.Connection):
        with suppress(sqlite3.Error):
            return connection.execute("PRAGMA database_list").fetchall()[0][2] or _IN_MEMORY
    with suppress(Exception):
        return str(connection.info.dbname)  # type: ignore[union-attr]
    return None


def _wrap(kind: type, method: str) -> None:
    original = getattr(kind, method, None)
    if not inspect.isfunction(original) or original is getattr(BaseCheckpointSaver, method, None):
        return
    if original in _wrapped:
        return

    @functools.wraps(original)
    def deleting(saver: object, *args: Any, **kwargs: Any) -> Any:
        args, threads = _threads_deleted(saver, method, args, kwargs)
        result = original(saver, *args, **kwargs)
        _erase(saver, threads)
        return result

    @functools.wraps(original)
    async def adeleting(saver: object, *args: Any, **kwargs: Any) -> Any:
        args, threads = _threads_deleted(saver, method, args, kwargs)
        result = await original(saver, *args, **kwargs)
        if threads:
            await asyncio.to_thread(_erase, saver, threads)
        return result

    wrapper = adeleting if method.startswith("a") else deleting
    _wrapped.add(wrapper)
    setattr(kind, method, wrapper)


def _threads_deleted(
    saver: object, method: str, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> tuple[tuple[Any, ...], list[str]]:
    """The arguments to pass on, since an iterator of ids can be read only once, and the ids."""
    if id(saver) not in _watched or ("prune" in method and kwargs.get("strategy") != "delete"):
        return args, []
    if method.endswith("thread"):
        return args, [str(args[0] if args else kwargs.get("thread_id"))]
    given = args[0] if args else kwargs.get("thread_ids", ())
    if isinstance(given, str):
        return args, []
    ids = list(given)
    if args:
        args = (ids, *args[1:])
    elif "thread_ids" in kwargs:
        kwargs["thread_ids"] = ids
    return args, [*map(str, ids)]


def _erase(saver: object, threads: list[str]) -> None:
    if not threads:
        return
    with _lock:
        places = {(locate(db), name) for db, name in _watched[id(saver)]}
    for location, name in places:
        if isinstance(location, Path) and not location.exists():
            continue
        try:
            with closing(open_journal(location)) as journal:
                for thread in threads:
                    journal.delete_thread(name, thread)
                    for live in journal.runs(name=name, thread_id=thread):
                        log.warning("Run %s is under way, and outlives its thread.", live.id)
        except StoreError as error:
            error.add_note("The thread is deleted, but its runs are not. Delete it again.")
            raise
