"""When the user deletes a thread from their checkpointer, our copies of it go too."""

from __future__ import annotations

import asyncio
import functools
import inspect
import logging
import os
import threading
import weakref
from collections.abc import Callable
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

from langgraph.checkpoint.base import BaseCheckpointSaver

from recovery.engines.langgraph.places import IN_MEMORY, place_of
from recovery.engines.langgraph.saver import AttemptSaver
from recovery.engines.langgraph.thread import UserThread
from recovery.engines.langgraph.workflow import Workflow
from recovery.errors import StoreError, UnknownRun, UsageError
from recovery.runtime.bridge import Bridge, off_loop
from recovery.runtime.progress import Progress
from recovery.store import open_journal
from recovery.store.journal import EncryptedRun, Journal
from recovery.store.location import locate
from recovery.values import Status

log = logging.getLogger("recovery")

_Db = str | os.PathLike[str] | None

_DELETING = ("delete_thread", "adelete_thread", "delete_threads", "prune", "aprune")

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


def was_deleted(journal: Journal, run_id: str, workflow: Workflow) -> bool:
    """Whether the very checkpointer that this run wrote its thread to no longer has the thread."""
    thread = workflow.thread
    if thread is None or workflow.nested or thread.head(workflow.ns) is not None:
        return False
    progress = _progress(journal, run_id)
    # An observed run writes the thread itself, and records no head.
    observed = progress.safeguards is not None and progress.safeguards.observing
    has_written = progress.thread_head is not None or (
        observed and journal.load(run_id).status == Status.SUCCEEDED
    )
    if not has_written or progress.committing or progress.checkpointer in (None, IN_MEMORY):
        return False
    return progress.checkpointer == thread.place


def erase_deleted(journal: Journal, name: str, workflow: Workflow) -> None:
    """Follow a deletion that `was_deleted` has proved."""
    assert workflow.thread is not None
    thread_id = str(workflow.thread_id)
    others = _runs_elsewhere(journal, name, thread_id, {workflow.thread.place}, None)
    journal.delete_thread(name, thread_id, but=others)


def _runs_elsewhere(
    journal: Journal, name: str, thread_id: str, places: set[str | None], head: str | None
) -> list[str]:
    """The runs under this thread id that are not shown to be of the deleted thread.

    A run is, if it was in one of these places, or left the head that the thread or another of its
    runs had. So a database that has been moved is still known.
    """
    runs = {
        run.id: _progress(journal, run.id) for run in journal.runs(name=name, thread_id=thread_id)
    }
    heads, places, others = {head}, set(places), []
    for run_id, progress in runs.items():
        if progress.checkpointer in places or progress.thread_head in heads - {None}:
            heads = {progress.base, head}
            places |= {progress.checkpointer} - {None}
        else:
            others.append(run_id)
    return [run_id for run_id in others if runs[run_id].checkpointer not in places]


def _progress(journal: Journal, run_id: str) -> Progress:
    try:
        return Progress.model_validate(journal.load_progress(run_id)[0])
    except (EncryptedRun, UnknownRun):
        return Progress()


def _wrap(kind: type, method: str) -> None:
    original = getattr(kind, method, None)
    if not inspect.isfunction(original) or original is getattr(BaseCheckpointSaver, method, None):
        return
    if original in _wrapped:
        return

    @functools.wraps(original)
    def deleting(saver: object, *args: Any, **kwargs: Any) -> Any:
        args, threads = _threads_deleted(saver, method, args, kwargs)
        heads, place = _before_deletion(saver, threads, Bridge())
        result = original(saver, *args, **kwargs)
        _erase(saver, heads, place)
        return result

    @functools.wraps(original)
    async def adeleting(saver: object, *args: Any, **kwargs: Any) -> Any:
        args, threads = _threads_deleted(saver, method, args, kwargs)
        if not threads:
            return await original(saver, *args, **kwargs)
        bridge = Bridge(asyncio.get_running_loop())
        heads, place = await off_loop(_before_deletion, saver, threads, bridge)
        result = await original(saver, *args, **kwargs)
        await off_loop(_erase, saver, heads, place)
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


def _before_deletion(
    saver: Any, threads: list[str], bridge: Bridge
) -> tuple[dict[str, str | None], str | None]:
    """The heads of these threads, and the checkpointer's place."""
    heads: dict[str, str | None] = dict.fromkeys(threads)
    # A thread that cannot be read must still be deleted.
    for thread in threads:
        with suppress(Exception):
            config: Any = {"configurable": {"thread_id": thread}}
            heads[thread] = UserThread(saver, config, bridge).head("")
    return heads, place_of(saver, bridge) if threads else None


def _erase(saver: Any, heads: dict[str, str | None], place: str | None) -> None:
    """The user asked for this, so a run whose checkpointer is not known goes too."""
    if not heads:
        return
    with _lock:
        stores = {(locate(db), name) for db, name in _watched[id(saver)]}
    for location, name in stores:
        if isinstance(location, Path) and not location.exists():
            continue
        try:
            with closing(open_journal(location)) as opened:
                journal = opened.encrypted_like(saver.serde)
                for thread, head in heads.items():
                    others = _runs_elsewhere(journal, name, thread, {place, None}, head)
                    journal.delete_thread(name, thread, but=others)
                    for left in journal.runs(name=name, thread_id=thread):
                        why = "of another checkpointer" if left.id in others else "under way"
                        log.warning("Run %s is %s, and outlives its thread.", left.id, why)
        except StoreError as error:
            error.add_note("The thread is deleted, but its runs are not. Delete it again.")
            raise
