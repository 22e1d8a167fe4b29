"""Stands in for a task's runnable, to see each try and to guard what the node does."""

from __future__ import annotations

import copy
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import contextmanager
from typing import Any

from langchain_core.runnables import Runnable, RunnableConfig
from langgraph._internal._runnable import RunnableSeq
from langgraph.pregel._write import ChannelWrite

from recovery.engines.langgraph.state import storable
from recovery.intercept.scope import ToolInvocation
from recovery.runtime.effect_spec import EffectSpec, node_spec
from recovery.runtime.scope import StepScope


class WatchedNode:
    """A task's runnable, which passes the config of each try through `config_for_try`."""

    def __init__(
        self, scope: StepScope, task: Any, runnable: Any, config_for_try: Callable[[Any], Any]
    ) -> None:
        self._scope = scope
        self._task = task
        self._runnable = runnable
        self._config_for_try = config_for_try

    def __getattr__(self, name: str) -> Any:
        return getattr(self._runnable, name)

    def invoke(self, input: Any, config: RunnableConfig) -> Any:
        config = self._config_for_try(config)
        with self._try() as runnable:
            return runnable.invoke(input, config)

    async def ainvoke(self, input: Any, config: RunnableConfig) -> Any:
        config = self._config_for_try(config)
        with self._try() as runnable:
            return await runnable.ainvoke(input, config)

    async def astream(self, input: Any, config: RunnableConfig) -> AsyncIterator[Any]:
        config = self._config_for_try(config)
        with self._try() as runnable:
            async for chunk in runnable.astream(input, config):
                yield chunk

    @contextmanager
    def _try(self) -> Iterator[Any]:
        try:
            yield _guarded(self._scope, self._task, self._runnable)
        except BaseException as error:
            self._scope.own_acts.end_try(error)
            raise
        self._scope.own_acts.end_try(None)


def _guarded(scope: StepScope, task: Any, runnable: Any) -> Any:
    """The runnable with the node's own code behind the ledger. Its writers and routers are not."""
    session = scope.recorder.session
    if scope.step.node == "__start__":
        return runnable
    steps = getattr(runnable, "steps", [runnable])
    split = next((at for at, step in enumerate(steps) if ChannelWrite.is_writer(step)), len(steps))
    own, writers = steps[:split], steps[split:]
    spec = node_spec(session, scope.step.path) if session.policy.nodes else EffectSpec()
    declared = spec.source == "declared" and spec.guarded
    if not declared and (recorded := scope.own_acts.recorded_result()):
        own = [_Recorded(recorded[0])]
    elif own and (declared or spec.check):
        spec = spec if declared else EffectSpec("none", check=spec.check)
        own = [_NodeEffect(scope, task, RunnableSeq(*own) if len(own) > 1 else own[0], spec)]
    if not writers:
        return RunnableSeq(*own) if len(own) > 1 else own[0]
    guarded = copy.copy(runnable)
    guarded.steps = [*own, _Returned(scope, writers[0]), *writers[1:]]
    return guarded


class _Recorded(Runnable[Any, Any]):
    """Gives what a node returned before, in place of running it."""

    def __init__(self, result: Any) -> None:
        self._result = result

    def invoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        return self._result


class _Returned(Runnable[Any, Any]):
    """A node's first writer, whose input is what the node returned."""

    def __init__(self, scope: StepScope, writer: Runnable[Any, Any]) -> None:
        self._scope = scope
        self._writer = writer

    def invoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        self._scope.own_acts.returned(input)
        return self._writer.invoke(input, config, **kwargs)

    async def ainvoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        self._scope.own_acts.returned(input)
        return await self._writer.ainvoke(input, config, **kwargs)


class _NodeEffect(Runnable[Any, Any]):
    """A node that the policy declares, run as a call of a tool whose arguments are its state."""

    def __init__(
        self, scope: StepScope, task: Any, node: Runnable[Any, Any], spec: EffectSpec
    ) -> None:
        self._task = task
        self._scope = scope
        self._node = node
        self._spec = spec

    def _invocation(self, state: Any) -> ToolInvocation:
        state = storable(self._task, state)
        if "wave" in self._scope.step.site:
            positional, named = state
            arguments = {"args": positional, **named} if positional else dict(named)
        elif isinstance(state, dict):
            arguments = dict(state)
            # It counts down with every superstep, and says nothing of what the node does.
            arguments.pop("remaining_steps", None)
        else:
            arguments = dict(getattr(state, "__dict__", None) or {"input": state})
        return ToolInvocation(name="/".join(self._scope.step.path), arguments=arguments)

    def invoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        return self._scope.call_tool(
            self._invocation(input),
            lambda: self._node.invoke(input, config, **kwargs),
            node=self._spec,
        )

    async def ainvoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        return await self._scope.acall_tool(
            self._invocation(input),
            lambda: self._node.ainvoke(input, config, **kwargs),
            node=self._spec,
        )
