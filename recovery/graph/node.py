"""Stands in for a task's runnable, to see each try and to guard a node with a declared effect."""

from __future__ import annotations

import copy
from collections.abc import AsyncIterator
from typing import TYPE_CHECKING, Any

from langchain_core.runnables import Runnable, RunnableConfig

from recovery.execution.terms import Terms, rule_terms
from recovery.intercept.scope import ToolInvocation

if TYPE_CHECKING:
    from recovery.graph.task import TaskScope


class WatchedNode:
    def __init__(self, scope: TaskScope, runnable: Any) -> None:
        self._scope = scope
        self._runnable = _guarded(scope, runnable)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._runnable, name)

    def invoke(self, input: Any, config: RunnableConfig) -> Any:
        return self._runnable.invoke(input, self._scope.config_for_try(config))

    async def ainvoke(self, input: Any, config: RunnableConfig) -> Any:
        return await self._runnable.ainvoke(input, self._scope.config_for_try(config))

    def astream(self, input: Any, config: RunnableConfig) -> AsyncIterator[Any]:
        chunks: AsyncIterator[Any] = self._runnable.astream(
            input, self._scope.config_for_try(config)
        )
        return chunks


def _guarded(scope: TaskScope, runnable: Any) -> Any:
    session = scope.recorder.session
    rule = session.policy.node(scope.step.path)
    if rule is None or scope.task.name == "__start__":
        return runnable
    terms = rule_terms(session, rule)
    if not terms.guarded:
        if terms.check is None:
            return runnable
        terms = Terms("none", check=terms.check)
    if not hasattr(runnable, "steps"):
        return _NodeEffect(scope, runnable, terms)
    # Only the node's own function is the effect: its routers run again.
    guarded = copy.copy(runnable)
    guarded.steps = [_NodeEffect(scope, runnable.steps[0], terms), *runnable.steps[1:]]
    return guarded


class _NodeEffect(Runnable[Any, Any]):
    def __init__(self, scope: TaskScope, node: Runnable[Any, Any], terms: Terms) -> None:
        self._scope = scope
        self._node = node
        self._terms = terms

    def _invocation(self, state: Any) -> ToolInvocation:
        if self._scope.is_called:
            positional, named = state
            arguments = {"args": positional, **named} if positional else dict(named)
        elif isinstance(state, dict):
            arguments = dict(dict.items(state))
            # It counts down with every turn, and says nothing of what the node does.
            arguments.pop("remaining_steps", None)
        else:
            arguments = dict(getattr(state, "__dict__", None) or {"input": state})
        return ToolInvocation(name="/".join(self._scope.step.path), arguments=arguments)

    def invoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        return self._scope.call_tool(
            self._invocation(input),
            lambda: self._node.invoke(input, config, **kwargs),
            node=self._terms,
        )

    async def ainvoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        return await self._scope.acall_tool(
            self._invocation(input),
            lambda: self._node.ainvoke(input, config, **kwargs),
            node=self._terms,
        )
