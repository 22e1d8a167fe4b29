"""Wraps the functions that LangGraph runs every task with. Inert outside a supervised run.

They see each task in its own thread, at any depth, with its live input, writes and exception,
and they leave the caller's stream and callbacks as they are.
"""

from __future__ import annotations

import asyncio
import functools
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import suppress
from typing import Any

from langgraph.errors import GraphInterrupt
from langgraph.pregel import Pregel, _loop, _runner

from recovery.engines.langgraph import keys
from recovery.engines.langgraph.destinations import check_destinations
from recovery.engines.langgraph.execution_state import ExecutionState
from recovery.engines.langgraph.saver import AttemptSaver
from recovery.engines.langgraph.siblings import tolerate, wrap_stop
from recovery.engines.langgraph.state import result_of
from recovery.engines.langgraph.task import TaskScope
from recovery.intercept.health import name_of, probe, report_dead
from recovery.intercept.scope import Stop, current_scope
from recovery.runtime.bridge import write_off_loop
from recovery.runtime.checks import Check
from recovery.runtime.effects import IN_FLIGHT_SECONDS
from recovery.runtime.node_checks import acheck_node, check_node, checks_for
from recovery.runtime.timeout import arun_with_timeout, run_with_timeout

SIBLING_GRACE_SECONDS = 30
"""How long a failed async step holds its error back, since LangGraph cancels its siblings."""

_installing = threading.Lock()


def install() -> None:
    with _installing:
        _install_once()


@functools.cache
def _install_once() -> None:
    for owner, name, wrap in (
        (_runner, "run_with_retry", _wrap),
        (_runner, "arun_with_retry", _wrap_async),
        (_runner, "_should_stop_others", wrap_stop),
        (_loop.PregelLoop, "_first", _wrap_entry),
        (_loop.SyncPregelLoop, "match_cached_writes", _wrap_cache),
        (_loop.AsyncPregelLoop, "amatch_cached_writes", _wrap_async_cache),
    ):
        if hasattr(owner, name):
            setattr(owner, name, wrap(getattr(owner, name)))
        else:
            report_dead(name_of(owner, name), "this version of LangGraph has no such function")
    probe(_runner.PregelRunner, "tick", "run_with_retry")
    probe(_runner.PregelRunner, "atick", "arun_with_retry")
    probe(_runner, "_call", "run_with_retry")
    probe(_runner, "_acall", "arun_with_retry")
    probe(Pregel, "stream", "match_cached_writes")
    probe(Pregel, "astream", "amatch_cached_writes")


def _execution_of(config: Any) -> ExecutionState | None:
    execution: ExecutionState | None = config.get("configurable", {}).get(keys.EXECUTION)
    # A graph that a node runs on a thread of its own does not inherit the node's config.
    if execution is None and isinstance(scope := current_scope.get(), TaskScope):
        execution = scope.execution
    return None if execution is None or execution.recorder.won else execution


def _wrap(original: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(original)
    def run_with_retry(task: Any, *args: Any, **kwargs: Any) -> Any:
        execution = _execution_of(task.config)
        if execution is None:
            return original(task, *args, **kwargs)
        scope = TaskScope(execution, task)
        token = current_scope.set(scope)
        try:
            _begin(scope)
            run = functools.partial(original, scope.watched_task(), *args, **kwargs)
            limit = execution.step_timeout
            result = run_with_timeout(scope.seconds_left, run) if limit else run()
            scope.check_finished()
            check_destinations(scope.step, task)
            if checks := _node_checks(scope):
                check_node(scope, result_of(task), checks)
        except BaseException as error:
            if scope.end(error):
                scope.recorder.store_step(scope.step)
            tolerate(scope.recorder, scope.step, error)
            raise
        finally:
            current_scope.reset(token)
        if scope.end(None):
            scope.recorder.store_step(scope.step)
        return result

    return run_with_retry


def _wrap_async(original: Callable[..., Any]) -> Callable[..., Any]:
    async def supervised(execution: ExecutionState, task: Any, *args: Any, **kwargs: Any) -> Any:
        scope = TaskScope(execution, task)
        done = asyncio.Event()
        siblings = execution.running.setdefault(scope.step.site["checkpoint"], set())
        siblings.add(done)
        token = current_scope.set(scope)
        try:
            _begin(scope)
            run = original(scope.watched_task(), *args, **kwargs)
            limit = execution.step_timeout
            result = await (arun_with_timeout(scope.seconds_left, run) if limit else run)
            scope.check_finished()
            check_destinations(scope.step, task)
            if checks := _node_checks(scope):
                await acheck_node(scope, result_of(task), checks)
        except asyncio.CancelledError as error:
            scope.end(error)
            raise
        except BaseException as error:
            if scope.end(error):
                await write_off_loop(scope.recorder.store_step, scope.step)
            done.set()
            queued = task.config.get("max_concurrency")
            goes_on = queued and tolerate(scope.recorder, scope.step, error)
            if scope.step.status in ("error", "stopped") and not (scope.is_called or goes_on):
                await _let_finish(execution, siblings)
            raise
        else:
            saver = execution.saver
            if scope.end(None) and not (saver and saver.takes_step(scope.step)):
                await write_off_loop(scope.recorder.store_step, scope.step)
            return result
        finally:
            current_scope.reset(token)
            done.set()
            siblings.discard(done)
            if not siblings:
                execution.running.pop(scope.step.site["checkpoint"], None)

    @functools.wraps(original)
    async def arun_with_retry(task: Any, *args: Any, **kwargs: Any) -> Any:
        execution = _execution_of(task.config)
        if execution is None:
            return await original(task, *args, **kwargs)
        return await supervised(execution, task, *args, **kwargs)

    return arun_with_retry


def _begin(scope: TaskScope) -> None:
    waits_for_person = not scope.is_called and scope.execution.must_pause_before(scope.step)
    scope.begin()
    if waits_for_person:
        scope.step.site["gate"] = True
        raise GraphInterrupt


def _node_checks(scope: TaskScope) -> list[Check]:
    return checks_for(scope.recorder.session.hooks.node_checks, scope.step.path)


async def _let_finish(execution: ExecutionState, siblings: set[asyncio.Event]) -> None:
    if execution.saver is None:
        return
    effects = execution.recorder.services.effects
    for waited in range(0, int(IN_FLIGHT_SECONDS), SIBLING_GRACE_SECONDS):
        # Cancelling a sibling in the middle of an effect would leave its outcome unknown.
        if waited and not effects.in_flight:
            return
        with suppress(TimeoutError):
            async with asyncio.timeout(SIBLING_GRACE_SECONDS):
                while running := [done for done in siblings if not done.is_set()]:
                    await running[0].wait()
                return


def _record_cached(execution: ExecutionState, tasks: Sequence[Any]) -> None:
    for task in tasks:
        scope = TaskScope(execution, task)
        scope.step.cached = True
        scope.begin()
        if scope.end(None):
            scope.recorder.store_step(scope.step)


def _wrap_entry(original: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(original)
    def first(loop: Any, *args: Any, **kwargs: Any) -> Any:
        if (execution := _execution_of(loop.config)) is not None:
            execution.enter_graph(loop)
            if isinstance(scope := current_scope.get(), TaskScope) and scope.execution is execution:
                scope.enter_subgraph(loop)
        return original(loop, *args, **kwargs)

    return first


def _supervising(loop: Any) -> ExecutionState | None:
    """Asked before each superstep of every graph, supervised or not."""
    execution = _execution_of(loop.config)
    if execution is None:
        return None
    execution.begin_superstep(loop)
    if loop.checkpointer is None:
        # At the durability that we ask for, a subgraph with `checkpointer=False` waits for a
        # save that it never began, and raises AttributeError.
        loop._put_checkpoint_fut = _NothingToSave()
    return execution


class _InlineSaves:
    """Runs saves in the calling thread, since a sync loop waits for each of them anyway."""

    def __init__(self, loop: Any) -> None:
        self._submit = loop.submit
        self._saves = ("put_writes", loop._checkpointer_put_after_previous.__name__)

    def __call__(self, function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        if getattr(function, "__name__", None) not in self._saves:
            return self._submit(function, *args, **kwargs)
        saved: Future[Any] = Future()
        try:
            saved.set_result(function(*args))
        except (Exception, Stop) as error:
            saved.set_exception(error)
        return saved


class _NothingToSave:
    """A finished save, for a sync or an async loop to wait for."""

    def result(self) -> None: ...

    def __await__(self) -> Iterator[None]:
        return iter(())


def _wrap_cache(original: Callable[..., Any]) -> Callable[..., Any]:
    """A cached node is a step that can be blamed, and a repair does not read the cache."""

    @functools.wraps(original)
    def match_cached_writes(loop: Any) -> Any:
        ours = isinstance(loop.checkpointer, AttemptSaver) and loop.durability == "sync"
        if ours and not isinstance(loop.submit, _InlineSaves):
            loop.submit = _InlineSaves(loop)
        if (execution := _supervising(loop)) is None:
            return original(loop)
        tasks = original(loop) if execution.recorder.attempt.number == 1 else ()
        _record_cached(execution, tasks)
        return tasks

    return match_cached_writes


def _wrap_async_cache(original: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(original)
    async def amatch_cached_writes(loop: Any) -> Any:
        if (execution := _supervising(loop)) is None:
            return await original(loop)
        tasks = await original(loop) if execution.recorder.attempt.number == 1 else ()
        if tasks:
            await write_off_loop(_record_cached, execution, tasks)
        return tasks

    return amatch_cached_writes
