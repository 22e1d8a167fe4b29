"""Finds the same calls with the same results, over and over.

A repeat is only ever probably a loop, so how long it may go on depends on what else is known:

| the repeat | is a loop after |
|---|---|
| Of a tool whose policy sets `repeats` | That many rounds |
| Looks like polling | 20 times `repeats`; never once guided, or with no model to guide |
| Any other | `repeats` rounds, times the patience that earlier repairs have earned it |
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from functools import partial

from recovery.detect.built_in import BuiltIn, Call, RepeatFinder, RepeatRules
from recovery.detect.cycles import Cycles, tool_names
from recovery.detect.polling import may_be_polling
from recovery.values import Failure, ModelCall, Step, ToolCall
from recovery.values.waits import may_pass

_CODE_PATIENCE = 20
_POLLING_PATIENCE = 20


class _Loops(RepeatFinder):
    """The cycles among an attempt's steps, and among the calls of each running step."""

    def __init__(self, rules: RepeatRules) -> None:
        super().__init__(rules)
        self._steps = Cycles(self._limit, self._patience)
        self._calls: dict[int, Cycles] = {}
        self._asked_at_once: Counter[str] = Counter()
        self._polls: dict[str, tuple[ToolCall, str]] = {}
        """By tool, a repeated call that may be a poll, and what was said of it."""

    def after_call(self, step: Step, call: Call) -> Failure | None:
        if isinstance(call, ToolCall):
            self._note_end_of_poll(call)
        elif len(call.tool_requests) > 1:
            self._asked_at_once |= Counter(request.name for request in call.tool_requests)
        if call.error and call.error.condition in ("transient", "rate_limit"):
            # The workflow's own retries repeat calls, and have their own limit.
            self._calls.pop(step.index, None)
            return None
        calls = self._calls.get(step.index)
        # A step that runs again after a pause starts with no calls.
        if calls is None or len(calls) >= len(step.model_calls) + len(step.tool_calls):
            limit = partial(self._limit_within_step, step)
            calls = self._calls[step.index] = Cycles(limit, self._patience)
        return calls.add_call(step, call)

    def after_step(self, step: Step) -> Failure | None:
        self._calls.pop(step.index, None)
        if step.status == "error" and may_pass(step.error):
            return None
        return self._steps.add_step(step)

    def _note_end_of_poll(self, call: ToolCall) -> None:
        """A poll that comes to another result was healthy, and needs no warning."""
        poll, message = self._polls.get(call.tool, (call, ""))
        if call.arguments == poll.arguments and call.result != poll.result and not call.error:
            self.allowed.pop(message, None)

    def _limit(self, calls: Sequence[Call]) -> int:
        return self.rules.limit(tool_names(calls))

    def _patience(self, calls: Sequence[Call], repeat: Failure) -> int | None:
        rules = self.rules
        if rules.stops and any(map(rules.tool_repeats, tool_names(calls))):
            return 1
        if not may_be_polling(calls):
            return self.patience(repeat)
        self.allow(repeat, "it may be polling")
        self._polls |= {c.tool: (c, repeat.message) for c in calls if isinstance(c, ToolCall)}
        has_model = any(isinstance(call, ModelCall) for call in calls)
        guides = has_model and not rules.times_guided and rules.stops and rules.can_repair()
        return _POLLING_PATIENCE if guides else None

    def _limit_within_step(self, step: Step, calls: Sequence[Call]) -> int:
        tools = tool_names(calls)
        # Equal calls that one reply asked for are one round, not several.
        batch = max((self._asked_at_once[tool] for tool in tools), default=1)
        # Code that looks one thing up for each of its items is no agent going round in circles.
        by_code = not step.model_calls and not any(map(self.rules.tool_repeats, tools))
        return self._limit(calls) * max(batch, _CODE_PATIENCE if by_code else 1)


DETECTOR = BuiltIn(
    "loop", "repair", "The same calls with the same results, `repeats` times.", finder=_Loops
)
