"""Stands in for a task's runnable, to see each try and to guard a node with a declared effect."""

from __future__ import annotations

import copy
from collections.abc import AsyncIterator, Callable
from typing import Any, cast

from langchain_core.runnables import Runnable, RunnableConfig

from recovery.engines.langgraph.state import storable
from recovery.intercept.scope import ToolInvocation
from recovery.runtime.effect_spec import EffectSpec, rule_spec
from recovery.runtime.scope import StepScope


class WatchedNode:
    """A task's runnable, which passes the config of each try through `config_for_try`."""

    def __init__(
        self, scope: StepScope, runnable: Any, config_for_try: Callable[[Any], Any]
    ) -> None:
        self._config_for_try = config_for_try
        self._runnable = _guarded(scope, runnable)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._runnable, name)

    def invoke(self, input: Any, config: RunnableConfig) -> Any:
        return self._runnable.invoke(input, self._config_for_try(config))

    async def ainvoke(self, input: Any, config: RunnableConfig) -> Any:
        return await self._runnable.ainvoke(input, self._config_for_try(config))

    def astream(self, input: Any, config: RunnableConfig) -> AsyncIterator[Any]:
        chunks: AsyncIterator[Any] = self._runnable.astream(input, self._config_for_try(config))
        return chunks


def _guarded(scope: StepScope, runnable: Any) -> Any:
    session = scope.recorder.session
    rule = session.policy.node(scope.step.path)
    if rule is None or scope.step.node == "__start__":
        return runnable
    spec = rule_spec(session, rule)
    if not spec.guarded:
        if spec.check is None:
            return runnable
        spec = EffectSpec("none", check=spec.check)
    if not hasattr(runnable, "steps"):
        return _NodeEffect(scope, runnable, spec)
    # Only the node's own function is the effect: its routers run again.
    guarded = copy.copy(runnable)
    guarded.steps = [_NodeEffect(scope, runnable.steps[0], spec), *runnable.steps[1:]]
    return guarded


class _NodeEffect(Runnable[Any, Any]):
    def __init__(self, scope: StepScope, node: Runnable[Any, Any], spec: EffectSpec) -> None:
        self._scope = scope
        self._node = node
        self._spec = spec

    def _invocation(self, state: Any) -> ToolInvocation:
        state = storable(cast(Any, self._scope).task, state)
        if "wave" in self._scope.step.site:
            positional, named = state
            arguments = {"args": positional, **named} if positional else dict(named)
        elif isinstance(state, dict):
            arguments = dict(state)
            # It counts down with every turn, and says nothing of what the node does.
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
