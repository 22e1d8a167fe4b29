"""The meeting point of the wrappers around model and tool calls, and the running step."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Hashable, Mapping, Sequence
from contextlib import AbstractContextManager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Protocol

if TYPE_CHECKING:
    from recovery.values import Effect, Error, ModelCall, ToolCall
    from recovery.values.repair import Vote


class Stop(BaseException):
    """Ends an attempt from inside a step. No `Exception`, so that workflows let it pass."""


class Pacer(Protocol):
    """Holds one model call back while its endpoint is throttled. `locate` names the endpoint."""

    def hold(self, locate: Callable[[], Hashable]) -> None: ...

    async def ahold(self, locate: Callable[[], Hashable]) -> None: ...

    def report(self, locate: Callable[[], Hashable], error: Error | None) -> None:
        """The call was answered, or failed with `error`."""


@dataclass(frozen=True)
class ModelPlan:
    """How a model call is to be made. The default changes nothing."""

    guidance: str | None = None
    standing_guidance: str | None = None
    model: str | None = None
    blocked_tools: tuple[str, ...] = ()
    trim_to: int | None = None
    recording: Any = None
    """When set, the reply is built from this earlier `ModelCall.recording` and nothing is sent."""
    stand_in: Callable[[str, Mapping[str, Any]], Any] | None = None
    """An injected reply: makes a recording from the client's name and the call's parameters."""
    error: Exception | None = None
    """An injected error, raised in place of the request."""
    pacer: Pacer | None = None
    vote: Vote | None = None
    must_see_calls_first: Callable[[Sequence[str]], bool] | None = None
    """If it says so, a stream's tool calls reach the workflow only once the call is finished.

    It is given the tools that stand for a structured answer.
    """


@dataclass(frozen=True)
class ProviderSide:
    """What a model request may change at its provider."""

    servers: tuple[str, ...] = ()
    """The labels of the hosted MCP servers whose tools the provider may run without asking."""
    conversation: str | None = None
    """The id of a conversation that the provider holds, and adds this call to."""


@dataclass(frozen=True)
class Declaration:
    """What the `effect` decorator says of a function."""

    effect: Effect
    key: tuple[str, ...] | None = None
    undo: Callable[..., Any] | None = None
    check: Callable[..., Any] | None = None
    ignore: tuple[str, ...] | None = None
    did_not_happen: tuple[str, ...] | None = None
    """Names of exception classes."""


@dataclass(frozen=True)
class ToolReport:
    """What a tool's return value means."""

    result: Any
    """The tool's own value, without a message around it: for the trace and for undo."""
    error: Error | None = None
    """Set when the tool turned its error into a return value."""
    started: bool = True
    """False when the tool's function was never entered, as after invalid arguments."""
    handoff: bool = False
    """The value routes the graph, so a recorded one cannot stand in for it."""


@dataclass(frozen=True)
class ToolInvocation:
    """One call of a tool, about to run."""

    name: str
    arguments: dict[str, Any]
    """Live values by parameter name, without injected arguments and the tool call's id."""
    declaration: Declaration | None = None
    hints: Mapping[str, bool] = field(default_factory=dict)
    """MCP's annotations. If the tool has any at all, `readOnlyHint` is among these."""
    report: Callable[[Any], ToolReport] = ToolReport
    started: Callable[[BaseException], bool] = lambda error: True
    """Whether the tool's function had been entered when this exception was raised."""
    owner: Mapping[str, str] = field(default_factory=dict)
    """For a method, the text fields of its object, which tell one account's call from another's."""
    restore: Callable[[Any], Any] = lambda recorded: recorded
    """Makes an earlier return value, or a bare result, fit to be returned by this call."""


@dataclass
class Read:
    """One read by a step's own code."""

    result: list[Any] = field(default_factory=list)
    """Its result, in a list. A replay fills it in; else the reader does, for the record."""


class Scope(Protocol):
    """The running step. Any method may raise `Stop`, which wrappers let pass."""

    @property
    def returned(self) -> bool:
        """Whether the step's own code has returned or raised. False for one that was given up."""

    @property
    def run_token(self) -> object:
        """The same object for every step of one run. It is hashable and weakly referable."""

    @property
    def attempt_number(self) -> int: ...

    def plan_model_call(self, call: ModelCall, provider: ProviderSide | None = None) -> ModelPlan:
        """Begin a call whose `model`, `prompt`, `tools` and `identity` are set.

        It blocks only with a `provider`, to store the intent.
        """

    def finish_model_call(
        self, call: ModelCall, *, priced: bool = True, hosted: Sequence[ToolCall] = ()
    ) -> None:
        """End that call, once its reply, usage and recording, or its error, are filled in.

        `hosted` has the calls that the provider made of its servers' tools.
        """

    async def afinish_model_call(
        self, call: ModelCall, *, priced: bool = True, hosted: Sequence[ToolCall] = ()
    ) -> None: ...

    def before_act(self, what: str) -> None:
        """The running code is about to send mail, start a process or make an HTTP request that
        may write. `what` says which, as in `POST https://example.com/orders`.
        """

    def call_tool(self, invocation: ToolInvocation, run: Callable[[], Any]) -> Any:
        """Return what `run` returns, or a recorded result in its place."""

    async def acall_tool(
        self, invocation: ToolInvocation, run: Callable[[], Awaitable[Any]]
    ) -> Any: ...

    def reading(self, request: Any) -> AbstractContextManager[Read]:
        """Surrounds a read of a retriever or a store. `request` tells it from other reads."""

    def warn(self, message: str) -> None:
        """Add a warning to the run, once."""


current_scope: ContextVar[Scope | None] = ContextVar("recovery_scope", default=None)
"""None outside a supervised step, where every wrapper is inert."""
