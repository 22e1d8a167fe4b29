"""The tools that a reply asks for, from the reply until the function has dealt with them.

One that we may not see run, such as a bare function, is an effect from the moment that the function
is given the reply. No recorded result can stand for it, so a person is asked before it comes again.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from recovery.detect import describe_error
from recovery.intercept.agents import Agent
from recovery.runtime.effect_spec import EffectSpec
from recovery.runtime.halt import Halt
from recovery.runtime.recorder import Services
from recovery.runtime.requests import Request
from recovery.runtime.running_step import RunningStep
from recovery.runtime.unseen_calls import (
    UnseenCalls,
    is_named_as_answer,
    outcome_of,
    request_for,
    shows_it_ran,
    tools_asked,
)
from recovery.store.journal import Entry
from recovery.values import Error, Message, ModelCall, Step, ToolRequest

_LOOK_BACK = 200
"""How many of a prompt's last messages may hold a request and its result."""


class SeenTools(UnseenCalls):
    """Knows the tools whose calls pass through us. `Requests` does the rest as replies come."""

    def __init__(self, services: Services, search: Callable[[], set[str]]) -> None:
        """`search` finds tools in the function's code, and is called only if that is needed."""
        super().__init__(services.session, services.ledger, services.effects)
        self._search: Callable[[], set[str]] | None = search
        traces = (attempt.trace for attempt in services.session.run.attempts)
        self.names = {c.tool for trace in traces for step in trace.steps for c in step.tool_calls}

    def record(self, *, cut_short: bool) -> None:
        """Each request is in the ledger before its reply is used."""

    def before_reply_is_used(self, step: Step, call: ModelCall) -> None:
        """See `Requests.admit`."""

    def unguarded(self, step: Step, call: ModelCall) -> Iterator[str]:
        """`Requests.unseen` tells these, once the reply is on the trace."""
        return iter(())

    def sees(self, step: Step, tool: str) -> bool:
        """One name may stand for a tool in one agent, and for a bare function in another."""
        if tool not in self.names and (search := self._search):
            self._search = None
            # The function's other threads may be changing what is searched.
            with suppress(RuntimeError):
                self.names |= search()
        made = self._ledger.named("tool", tool)
        return tool in self.names and not any("asked" in e.detail and e.stands for e in made)


@dataclass(eq=False)
class _Ask:
    position: int
    request: ToolRequest
    spec: EffectSpec
    is_certain: bool
    """An adapter wraps this tool, or it only passes control on."""
    entry: Entry | None = None

    @property
    def is_answer(self) -> bool:
        return is_named_as_answer(self.request, self.spec)


class Requests:
    """The requests of one step's reply that no tool call has answered yet."""

    def __init__(self, scope: RunningStep, call: ModelCall, agent: Agent | None) -> None:
        self._scope, self._call = scope, call
        services = scope.recorder.services
        self._session, self._ledger = services.session, services.ledger
        self._effects = services.effects
        self.open: list[_Ask] = []
        self.unlikely: list[_Ask] = []
        """These count only if a model is shown their results, so the step does not wait."""
        for each in tools_asked(self._session, self._ledger, call):
            is_certain = agent is not None and agent.knows(each.request.name)
            asks = self.unlikely if each.is_unlikely else self.open
            asks.append(_Ask(each.position, each.request, each.spec, is_certain))

    def find(
        self, tool: str, arguments: Any, is_helper_of: Callable[[str], bool]
    ) -> tuple[int, _Ask] | None:
        """The request that this call answers, after how well it fits. Names and values count.

        A bare function may hand its arguments to a tool that we see, and still act by itself.
        """
        fits = [
            (2 * is_named + _holds(arguments, ask.request.arguments), ask)
            for ask in self.open
            if (is_named := ask.request.name == tool)
            or ask.entry is None
            or not is_helper_of(ask.request.name)
        ]
        best = max(fits, key=lambda pair: pair[0], default=None)
        return best if best and best[0] else None

    def seen(self, ask: _Ask) -> None:
        """The call has come to us, and gets an entry of its own."""
        self.open.remove(ask)
        if ask.entry is not None:
            self._ledger.update(ask.entry, "void")

    def unseen(self, tools: SeenTools, recorded: Collection[str]) -> list[_Ask]:
        """Those that may act out of our sight. `recorded` tools were seen in this step before."""
        return [
            ask
            for ask in self.open
            if ask.spec.effect != "none" and not self._session.observing
            if not (ask.is_certain or ask.request.name in recorded)
            if not tools.sees(self._scope.step, ask.request.name)
        ]

    def admit(self, asks: list[_Ask]) -> None:
        """Blocks until their intents are stored. Raises `Stop` if the reply must not be used."""
        scope = self._scope
        if self._session.is_sealed:
            self._refuse(asks)
            return
        try:
            with scope.stopping_on_halt():
                for ask in asks:
                    self._note(ask, self._admitted(ask))
                    if scope.host is not None and ask.spec.acts:
                        scope.host.before_act(f"a call of {ask.request.name}")
                scope.store_intent(durable=any(ask.spec.guarded for ask in asks))
        except BaseException:
            with self._session.lock:
                for ask in self.open[:]:
                    self.seen(ask)
            raise

    def _refuse(self, asks: list[_Ask]) -> None:
        """A replay or a trial runs no tool that may act."""
        scope, playback = self._scope, self._session.hooks.playback
        for name in (ask.request.name for ask in asks if not ask.is_answer):
            if playback is None:
                scope.stop(Halt.would_act(name))
            if not playback.can_answer(scope.step, name):
                scope.stop(Halt.cannot_replay(name))

    def _admitted(self, ask: _Ask) -> Entry:
        try:
            return self._effects.admit(self._request(ask)).entry
        except Halt as halt:
            question = halt.escalation
            if question is None or question.tool != ask.request.name:
                raise
            question.question = (
                f"We do not see {question.tool} run, so no recorded result can stand for it; "
                f"@effect on its function would let one. {question.question}"
            )
            raise Halt.ask(question) from None

    def _request(self, ask: _Ask) -> Request:
        scope = self._scope
        return request_for(ask.request, ask.spec, scope.step, self._call, scope.check_may_go_on)

    def _note(self, ask: _Ask, entry: Entry) -> None:
        step = self._scope.step
        with self._session.lock:
            ask.entry = entry
            # We cannot wait for its end, which we do not see.
            self._ledger.in_flight.discard(entry.id)
            self._ledger.update(entry, asked=[step.attempt, step.site["task"]], by=step.lane)

    # Their outcomes. Callers hold the session's lock.

    def read_results(self, prompt: list[Message]) -> bool:
        """Settle the requests whose results this prompt shows. False if it shows none."""
        results = _results(prompt, self._call.tool_requests)
        if not results:
            return False
        # Results carry no ids here, so only a lone one is surely its request's.
        failed = len(self._call.tool_requests) == 1 and results[0].get("error")
        for ask in self.open:
            result = results[min(ask.position, len(results) - 1)]["content"]
            if not failed:
                self._note_if_missed(ask)
            if ask.entry is None:
                continue
            ask.entry.result = result
            if failed:
                said = Error(type="ToolError", message=str(result))
                self._ledger.update(ask.entry, **outcome_of(ask.spec, said, was_raised=False))
            else:
                self._ledger.update(ask.entry, "done")
        self.open = []
        return True

    def read_unlikely_results(self, prompt: list[Message], tools: SeenTools) -> None:
        results = _results(prompt, self._call.tool_requests)
        for ask in self.unlikely if results else ():
            result = results[min(ask.position, len(results) - 1)]
            if shows_it_ran(result) and not tools.sees(self._scope.step, ask.request.name):
                self._note_if_missed(ask)
            if ask.entry is not None:
                ask.entry.result = result["content"]
                self._ledger.update(ask.entry, "done")
        self.unlikely = [] if results else self.unlikely

    def end(self, error: BaseException | None) -> None:
        """The function has moved on, returned or raised, and no model was shown a result."""
        described = describe_error(error) if isinstance(error, Exception) else None
        for ask in self.open:
            name = ask.request.name
            if error is None or (described and f", in {name}\n" in described.traceback):
                self._note_if_missed(ask)
            if ask.entry is None:
                continue
            if described and f", in {name}\n" in described.traceback:
                self._ledger.update(ask.entry, **outcome_of(ask.spec, described, was_raised=True))
            elif isinstance(error, TypeError) and re.match(
                rf"\S*\b{re.escape(name)}\(\) ", str(error)
            ):
                self._ledger.update(ask.entry, "void", error="its arguments did not fit")
            elif ask.is_answer:
                self._ledger.update(ask.entry, "void")
            elif error is None:
                self._ledger.update(ask.entry, "done")
            else:
                self._ledger.update(
                    ask.entry, error="the function stopped, and we never saw it run"
                )
        self.open = []

    def _note_if_missed(self, ask: _Ask) -> None:
        """We expected to see this call, and did not."""
        may_act = ask.spec.effect != "none" and not (ask.is_certain or self._session.observing)
        if ask.entry is None and may_act:
            self._note(ask, self._effects.table.begin(self._request(ask)))


def _holds(arguments: Any, asked: Any) -> bool:
    """Whether a call has all that was asked for. It may have defaults besides."""
    if not (asked and isinstance(asked, dict) and isinstance(arguments, dict)):
        return False
    return all(name in arguments and arguments[name] == value for name, value in asked.items())


def _results(prompt: list[Message], requests: list[ToolRequest]) -> list[Message]:
    """The results that follow these requests in a prompt."""
    recent = prompt[-_LOOK_BACK:]
    last = {"name": requests[-1].name, "arguments": requests[-1].arguments}
    for at in reversed(range(len(recent))):
        if last in recent[at].get("tool_calls", ()):
            return [each for each in recent[at + 1 :] if each["role"] == "tool"][: len(requests)]
    return []
