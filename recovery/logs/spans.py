"""The span that every tracing format is read into, and the order in which spans ran."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any, Literal

from recovery.errors import UsageError
from recovery.logs.files import MAX_DEPTH, check_length
from recovery.logs.messages import LoggedMessage
from recovery.logs.parts import Result
from recovery.logs.payloads import number
from recovery.values import Error, Usage

Kind = Literal["model", "tool", "agent", "other"]


@dataclass(eq=False)
class Span:
    """One timed operation of a logged run, whatever format recorded it."""

    id: str = ""
    parent: str = ""
    name: str = ""
    kind: Kind = "other"
    start: float = 0.0
    end: float = 0.0
    input: Any = None
    output: Any = None
    """None when the log does not hold it."""
    error: Error | None = None
    agent: str = ""
    metadata: dict[str, Any] = field(default_factory=dict)
    """LangChain's run metadata, which names a LangGraph node."""
    model: str = ""
    prompt: list[LoggedMessage] = field(default_factory=list)
    """With `reply`: given where the format spells them out, else read from input and output."""
    reply: LoggedMessage | None = None
    finish_reason: str | None = None
    tools: tuple[str, ...] = ()
    usage: Usage = field(default_factory=Usage)
    tool: str = ""
    call_id: str = ""
    result: Result | None = None
    """A tool's result, where the format spells it out."""
    attributes: dict[str, Any] = field(default_factory=dict)

    @property
    def has_content(self) -> bool:
        return bool(self.input or self.output or self.prompt or self.reply or self.result)

    def set_aside(self) -> None:
        """Keeps the span's place in the tree, and drops what another span says better."""
        self.kind, self.prompt = "other", []
        self.input = self.output = self.reply = None


def seconds(moment: Any) -> float:
    """A time since 1970, from ISO 8601 or from a count of seconds, or of any smaller unit."""
    if count := number(moment):
        while count > 1e11:
            count /= 1000
        return count
    try:
        parsed = datetime.fromisoformat(str(moment))
        return parsed.replace(tzinfo=parsed.tzinfo or UTC).timestamp()
    except (ValueError, OverflowError):
        return 0.0


def in_execution_order(spans: Iterable[Span]) -> list[tuple[Span, Span | None]]:
    """Each span with its parent, by start time, and never before that parent."""
    # An exporter that retries sends a span twice.
    by_id = {span.id or f"unnamed {position}": span for position, span in enumerate(spans)}
    check_length(len(by_id), "spans")
    children: dict[Span | None, list[Span]] = defaultdict(list)
    for span in sorted(by_id.values(), key=_sibling_order):
        children[by_id.get(span.parent)].append(span)

    visited: list[tuple[float, Span, Span | None]] = []

    def visit(parent: Span | None, earliest: float, depth: int) -> None:
        for span in children.get(parent, ()):
            if depth > MAX_DEPTH:
                raise UsageError(
                    f"spans are nested too deeply: the limit is {MAX_DEPTH} levels. "
                    "Keep the part that leads to the failure."
                )
            visited.append((max(span.start, earliest), span, parent))
            visit(span, visited[-1][0], depth + 1)

    visit(None, 0.0, 1)
    if len(visited) < len(by_id):
        raise UsageError("some spans are their own ancestors. Correct their parent ids.")
    return [(span, parent) for _, span, parent in sorted(visited, key=lambda entry: entry[0])]


def _sibling_order(span: Span) -> tuple[float, float, float]:
    # Clocks that count milliseconds give quick nodes the same start.
    return span.start, number(span.metadata.get("langgraph_step")), span.end
