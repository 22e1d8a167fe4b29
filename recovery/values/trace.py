"""What happened in one attempt: steps, and the model and tool calls inside them."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any, Literal

from pydantic import Field, computed_field

from recovery.values.base import DeferredModel
from recovery.values.endings import Ending, ending_of

# {"role", "content"}, and where present "name", "tool_calls" ([{"name", "arguments"}]), "error".
Message = dict[str, Any]

Effect = Literal["none", "idempotent", "reversible", "irreversible"]
Condition = Literal[
    "transient",
    "rate_limit",
    "context_overflow",
    "quota",
    "auth",
    "refusal",
    "denied",
    "bad_request",
]

LEFT_OUT: Any = None
"""Pydantic validates through a custom `__init__`; this lets it report a missing field."""


class Value(DeferredModel):
    """The base of every value."""


class Usage(Value):
    """What was paid for. A call that was answered from the record counts for nothing."""

    model_calls: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    cost_usd: float = 0.0

    @computed_field  # type: ignore[prop-decorator]
    @property
    def tokens(self) -> int:
        return self.input_tokens + self.output_tokens

    def __add__(self, other: Usage) -> Usage:
        return Usage(
            model_calls=self.model_calls + other.model_calls,
            input_tokens=self.input_tokens + other.input_tokens,
            output_tokens=self.output_tokens + other.output_tokens,
            cost_usd=self.cost_usd + other.cost_usd,
        )

    @classmethod
    def total(cls, parts: Iterable[Usage]) -> Usage:
        return sum(parts, cls())


class Error(Value):
    """An exception, as data."""

    type: str
    message: str
    bases: tuple[str, ...] = ()
    """Names of the exception's base classes, which a policy's `error` also matches."""
    traceback: str = ""
    condition: Condition | None = None
    """What a provider, the network or a guard meant by it, where that is known."""
    retry_after: float | None = None
    """Seconds that the provider asked to wait."""


class Verdict(Value):
    """A check's answer. The message of a failed check is the evidence for the diagnosis."""

    passed: bool
    message: str = ""
    check: str = ""
    """The check's name; the supervisor fills it in."""

    def __init__(self, passed: bool = LEFT_OUT, message: str = "", **fields: Any) -> None:
        super().__init__(passed=passed, message=message, **fields)

    def __bool__(self) -> bool:
        return self.passed


class ToolRequest(Value):
    """A tool call that a model asked for. `error` says why it is malformed, if it is."""

    name: str
    arguments: Any = None
    error: str | None = None
    is_answer: bool = False
    """The request carries a structured answer, and names no tool that could run."""
    is_forced: bool = False
    """It is taken for an answer only because the model had to call this tool."""
    is_adapted: bool = False
    """A framework's adapter would see its call, or knows that it only passes control on."""


class ModelCall(Value):
    """One request to a model, with its reply or its error."""

    model: str = ""
    provider: str = ""
    """As the client that made the call names it, such as `openai` or `amazon_bedrock`."""
    prompt: list[Message] = Field(default_factory=list)
    """As the workflow sent it, without guidance."""
    guidance: str | None = None
    """A repair's."""
    standing_guidance: str | None = None
    """The policy's, for the step's node and those around it."""
    tools: tuple[str, ...] = ()
    """Names of the tools on offer."""
    answer_tools: tuple[str, ...] = ()
    """Those of `tools` that stand for a structured answer."""
    temperature: float | None = None
    """None where the request leaves it to the provider."""
    reply: str = ""
    tool_requests: list[ToolRequest] = Field(default_factory=list)
    finish_reason: str | None = None
    """In the provider's words, and `refusal` wherever the reply is one. See `ending`."""
    certainty: float | None = None
    """The probability of the reply's least likely token, if the workflow asked for those."""
    outvoted: tuple[str, ...] = ()
    """Replies that a repair drew before this one and did not use. `usage` includes them."""
    error: Error | None = None
    usage: Usage = Field(default_factory=Usage)
    replayed: bool = False
    unlogged: bool = False
    """An imported log does not hold the reply, which is then unknown and not empty."""
    order: int = 0
    """Position among the step's model and tool calls."""
    started_at: float = 0.0
    """Seconds since 1970; 0 where that is not known."""
    seconds: float = 0.0
    identity: str = Field(default="", exclude=True, repr=False)
    """Fingerprint of all that decides the reply besides prompt and guidance."""
    recording: Any = Field(default=None, exclude=True, repr=False)
    """JSON data from which the client's reply object can be built again."""

    @property
    def ending(self) -> Ending | None:
        """How the reply ended, whichever provider gave it. None if the provider did not say."""
        return ending_of(self.finish_reason)

    @property
    def cut_off(self) -> bool:
        """Whether the reply ended at the token limit."""
        return self.ending == "cut_off"


class ToolCall(Value):
    """One call of a tool, with its result or its error."""

    tool: str
    arguments: Any = None
    result: Any = None
    error: Error | None = None
    effect: Effect | None = None
    """None when the tool's effect is not declared."""
    outcome: Literal["ran", "replayed", "rejected", "blocked", "held"] = "ran"
    """`rejected` by its check or its schema, `blocked` by a repair, `held` for a person."""
    unlogged: bool = False
    """An imported log does not hold the result, which is then unknown and not empty."""
    order: int = 0
    started_at: float = 0.0
    """Seconds since 1970; 0 where that is not known."""
    seconds: float = 0.0
    recording: Any = Field(default=None, exclude=True, repr=False)
    """JSON data from which the exact result, or the exception, can be built again."""


class Step(Value):
    """One execution of a node or task; in an imported log, one message or span."""

    index: int
    node: str
    path: tuple[str, ...] = ()
    """Node names from the outermost graph down to this node."""
    agent: str = ""
    """The nearest named agent, else the node."""
    parent: int | None = None
    """Index of the step that encloses this one. It comes earlier in the trace."""
    lane: str = ""
    """The path, with parallel tasks told apart. Lane and visit name a step across attempts."""
    visit: int = 0
    """How many earlier steps of the trace ran in this lane."""
    turn: int = 0
    """The superstep. Steps with one parent and one superstep ran side by side."""
    role: str | None = None
    """In a message log, the message's role."""
    status: Literal["running", "ok", "error", "paused", "stopped"] = "ok"
    input: Any = None
    reads: tuple[str, ...] | None = None
    """The state keys that the node's function can read; None where that cannot be told."""
    output: Any = None
    """The state change, by key; a task's return value; a logged message's text."""
    goto: tuple[str, ...] = ()
    """The nodes that this step sent control to."""
    model_calls: list[ModelCall] = Field(default_factory=list)
    tool_calls: list[ToolCall] = Field(default_factory=list)
    error: Error | None = None
    checks: list[Verdict] = Field(default_factory=list)
    attempt: int = 1
    """The attempt in which it ran."""
    kept: bool = False
    """Carried over from an earlier attempt without running again."""
    cached: bool = False
    """Answered by LangGraph's node cache."""
    seconds: float = 0.0
    site: dict[str, Any] = Field(default_factory=dict, exclude=True, repr=False)
    """Private JSON data that ties the step to its checkpoint and its ledger entries."""

    @property
    def calls(self) -> list[ModelCall | ToolCall]:
        """Model and tool calls in the order in which they began."""
        both: list[ModelCall | ToolCall] = [*self.model_calls, *self.tool_calls]
        return sorted(both, key=lambda call: call.order)


class Trace(Value):
    """Steps in the order in which they began. A repair's trace starts with the kept ones."""

    steps: list[Step] = Field(default_factory=list)
    inputs: Any = None
    """The workflow's input, or a log's task."""
    output: Any = None
    checks: list[Verdict] = Field(default_factory=list)
    """What the verifiers said of the output."""
    source: str = "langgraph"
    """`langgraph` or `function` for a supervised run, else the format of the imported log."""

    def enclosing(self, step: Step) -> list[Step]:
        """The steps around `step`, innermost first."""
        found = []
        while step.parent is not None:
            step = self.steps[step.parent]
            found.append(step)
        return found

    def within(self, outer: Step) -> list[Step]:
        """The steps inside `outer`, at any depth."""
        inside = {outer.index}
        for step in self.steps[outer.index + 1 :]:
            if step.parent in inside:
                inside.add(step.index)
        return [self.steps[index] for index in sorted(inside - {outer.index})]

    def branch(self, kept: Sequence[int]) -> Trace:
        """A trace of the steps at these ascending indexes, renumbered and marked as kept."""
        position: dict[int | None, int] = {old: new for new, old in enumerate(kept)}
        steps = [
            self.steps[old].model_copy(
                update={"index": new, "parent": position.get(self.steps[old].parent), "kept": True}
            )
            for new, old in enumerate(kept)
        ]
        return Trace(steps=steps, inputs=self.inputs, source=self.source)
