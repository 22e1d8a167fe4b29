"""Puts a call of a framework's tool to the scope."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from recovery.intercept.context import Setting, inside_tool
from recovery.intercept.decorator import Mark, entered, marks_of
from recovery.intercept.frameworks import context_writes
from recovery.intercept.scope import Scope, ToolInvocation, ToolReport

_WRITES = "recovery_context_writes"


@dataclass
class FrameworkCall:
    """One call of a tool, about to run."""

    name: str
    """The name that the model knows it by."""
    arguments: dict[str, Any]
    schema: Mapping[str, Any]
    """The JSON schema of the arguments."""
    function: object = None
    """The user's function, which `effect` may have marked."""
    annotations: Mapping[str, Any] | None = None
    """MCP's, if it has any."""
    context: object = None
    """The user's object that the framework hands to its tools."""
    report: Callable[[Any], ToolReport] = ToolReport
    started: Callable[[BaseException], bool] = lambda error: True
    ran: bool = field(default=False, init=False)
    """False after the call if the record answered it."""

    def __post_init__(self) -> None:
        self._marks: tuple[Mark, ...] = marks_of(self.function, self.name)

    def call(self, scope: Scope, run: Callable[[], Any]) -> Any:
        def enter() -> Any:
            with self._inside() as writes:
                output = run()
            return _packed(output, writes)

        return self._output(scope.call_tool(self._invocation(), enter))

    async def acall(self, scope: Scope, run: Callable[[], Awaitable[Any]]) -> Any:
        async def enter() -> Any:
            with self._inside() as writes:
                output = await run()
            return _packed(output, writes)

        return self._output(await scope.acall_tool(self._invocation(), enter))

    @contextmanager
    def _inside(self) -> Iterator[list[context_writes.Write]]:
        self.ran = True
        with (
            Setting(entered, self._marks),
            inside_tool(),
            context_writes.watching(self.context) as writes,
        ):
            yield writes

    def _output(self, packed: Any) -> Any:
        output, writes = _unpacked(packed)
        if not self.ran:
            context_writes.repeat(self.context, writes)
        return output

    def _invocation(self) -> ToolInvocation:
        mark = self._marks[0] if self._marks else None
        hints = {k: value for k, value in (self.annotations or {}).items() if type(value) is bool}
        return ToolInvocation(
            name=(mark and mark.name) or self.name,
            arguments=_completed(self.arguments, self.schema.get("properties", {})),
            declaration=mark.declaration if mark else None,
            hints={} if self.annotations is None else {"readOnlyHint": False, **hints},
            report=lambda packed: self.report(_unpacked(packed)[0]),
            started=self.started,
        )


def _completed(given: dict[str, Any], properties: Mapping[str, Any]) -> dict[str, Any]:
    """With defaults, and in the tool's order, so that equal calls look equal."""
    arguments = {}
    for name, described in properties.items():
        if name in given:
            arguments[name] = given[name]
        elif isinstance(described, Mapping) and "default" in described:
            arguments[name] = described["default"]
    return arguments | given


def _packed(output: Any, writes: list[context_writes.Write]) -> Any:
    return {"output": output, _WRITES: writes} if writes else output


def _unpacked(packed: Any) -> tuple[Any, list[context_writes.Write]]:
    if type(packed) is dict and _WRITES in packed:
        return packed["output"], packed[_WRITES]
    return packed, []
