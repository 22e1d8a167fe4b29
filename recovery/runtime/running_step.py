"""A step while it runs."""

from __future__ import annotations

import itertools
import time
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cached_property
from typing import Any, NoReturn

from recovery.errors import StoreError
from recovery.intercept.scope import Read, Stop, ToolInvocation
from recovery.runtime import crash_points
from recovery.runtime.halt import Halt
from recovery.runtime.recorder import Cause, Recorder
from recovery.values import Change, ModelCall, Step, ToolCall

Writes = Sequence[tuple[str, Any]]


class Host(ABC):
    """The scope of a supervised run, as a run inside it meets it."""

    recorder: Recorder

    @property
    def attempt_number(self) -> int:
        return self.recorder.attempt.number

    @cached_property
    def standing_guidance(self) -> str | None:
        return None

    def reading(self, request: Any) -> AbstractContextManager[Read]:
        return nullcontext(Read())

    @abstractmethod
    def before_act(self, what: str) -> None: ...

    @abstractmethod
    def call_tool(self, invocation: ToolInvocation, run: Callable[[], Any]) -> Any: ...

    @abstractmethod
    async def acall_tool(
        self, invocation: ToolInvocation, run: Callable[[], Awaitable[Any]]
    ) -> Any: ...


class RunningStep:
    """The live state of a step: its place in the trace, and whether it may go on."""

    def __init__(
        self, recorder: Recorder, step: Step, parent: RunningStep | None, host: Host | None
    ) -> None:
        self.recorder = recorder
        self.step = step
        self.parent = parent
        self.host = host
        """The step of another supervised run that this whole run is part of."""
        self.listed = False
        """Whether the step is in the trace. LangGraph's own steps join it only if they act."""
        self.stopped = False
        """`Stop` was raised in here, so the step is unfinished even if its node returns."""
        self.abandoned = False
        self.send: Callable[[Writes], None] = lambda writes: None
        """Writes to the state on the step's behalf."""
        self.skip: Callable[[int, int], None] = lambda graphs, tasks: None
        """Tells LangGraph of subgraphs and tasks that a replayed call would have started."""
        self.running_inside = 0
        self.has_inner_steps = False
        self.idle_since = recorder.session.hooks.clock()
        self._order = itertools.count()

    @cached_property
    def changes(self) -> list[Change]:
        return self.recorder.active_changes.changes(self.recorder.trace, self.step)

    @cached_property
    def standing_guidance(self) -> str | None:
        session = self.recorder.session
        own = None if session.observing else session.policy.standing_guidance(self.step.path)
        outer = self.host.standing_guidance if self.host else None
        return "\n".join(dict.fromkeys(filter(None, [outer, own]))) or None

    def is_storable(self, update: Any) -> bool:
        """False for an update of the state with a value that the workflow keeps from all stores."""
        return True

    def fit_to_state(self, recorded: Any) -> Any:
        """A result that was recorded in another execution, made fit for this one's state."""
        return recorded

    def enlist(self) -> None:
        if not self.listed:
            self.listed = True
            self.recorder.begin_step(self.step)

    def lineage(self) -> list[RunningStep]:
        return [self, *self.parent.lineage()] if self.parent else [self]

    @property
    def returned(self) -> bool:
        return self.step.status in ("ok", "error", "paused") and not self.abandoned

    @property
    def run_token(self) -> object:
        """The same object for every step of this run, for the wrappers to keep notes under."""
        return self.recorder.session

    @property
    def outlived(self) -> bool:
        """Background work that a step of a winning attempt left behind is not supervised."""
        return self.recorder.won and self.returned

    def check_may_go_on(self, *, paying: bool = False) -> None:
        try:
            if any(scope.abandoned for scope in self.lineage()):
                raise Stop("This step was given up.")
            self.recorder.check_may_go_on()
            if paying:
                self.recorder.check_budget()
        except Stop:
            self.mark_stopped()
            raise

    def stop(self, cause: Cause) -> NoReturn:
        self.mark_stopped()
        self.recorder.stop(cause)

    def mark_stopped(self) -> None:
        if not self.abandoned:
            for scope in self.lineage():
                scope.stopped = True

    def store_intent(self, *, durable: bool) -> None:
        """The last thing before an act. Blocks."""
        session = self.recorder.session
        crash_points.reached("before_intent")
        session.flush(durable=durable)
        crash_points.reached("after_intent")
        session.confirm_ownership(required=durable)
        self.check_may_go_on()

    @contextmanager
    def stopping_on_halt(self) -> Iterator[None]:
        try:
            yield
        except (Halt, StoreError) as cause:
            self.stop(cause)

    def warn(self, message: str) -> None:
        self.recorder.session.warn(message)

    def next_order(self) -> int:
        return next(self._order)

    def add_call(self, call: ModelCall | ToolCall) -> None:
        recorder, step = self.recorder, self.step
        call.seconds = round(max(time.time() - call.started_at, 0.0), 6)
        with recorder.session.lock:
            if isinstance(call, ModelCall):
                # What a step pays for after it was given up still counts against the budget.
                recorder.attempt.usage += call.usage
            if recorder.closed:
                return
            if isinstance(call, ModelCall):
                step.model_calls.append(call)
            else:
                step.tool_calls.append(call)
            recorder.session.touch_step(step)
            recorder.notice(recorder.watch.after_call(step, call))
