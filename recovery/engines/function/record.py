"""The steps that an execution expects to come again, and which of their calls it can answer.

A function's step has these in its `site`, as part of the stored format:

| key | holds |
|---|---|
| `task` | Its lane and visit |
| `request` | The identity of its model call, before any repair changed that |
| `inside` | The order of the enclosing step's tool call that it ran in |
| `calls` | By the order of each tool call, its ledger entry and the call that it ran in |
| `act` | What the function's own code did, in a step that stands for that |
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from typing import Any

from recovery.runtime.ledger import Ledger
from recovery.runtime.recorder import Recorder
from recovery.runtime.tool_recordings import NotRecorded, recorded_value
from recovery.values import ModelCall, Step, ToolCall
from recovery.values.waits import may_pass


def _key(step: Step) -> Hashable:
    return len(step.model_calls[0].prompt) if step.model_calls else step.node


class Record:
    """The kept steps that the function has not come to yet. Callers hold the session's lock."""

    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self.warnings: list[str] = []
        self._trace = trace = recorder.trace
        attempts, repair = recorder.session.run.attempts, recorder.attempt.repair
        failed = attempts[-2].trace.steps if repair else []
        if playback := recorder.session.hooks.playback:
            failed = playback.steps  # A replay's calls get the lanes that they had.
        # Neither a step that got no reply nor the code's own act can be answered.
        recorder.drop([step for step in trace.steps if step.site and not step.calls])
        self.unreached = {step.index: step for step in trace.steps if _can_be_known(step)}
        tasks = {step.site["task"] for step in self.unreached.values()}
        order = {step.site.get("task"): step.index for step in failed}
        rewound = [s for s in failed if _can_be_known(s) and s.site.get("task") not in tasks]
        self._expected: dict[Hashable, list[Step]] = defaultdict(list)
        # Equal requests, as in a vote, are told apart by the order in which they came.
        for step in sorted(
            [*self.unreached.values(), *rewound],
            key=lambda step: order.get(step.site.get("task", ""), len(failed) + step.index),
        ):
            self._expected[_key(step)].append(step)
        is_fresh = repair is not None and all(step.kept for step in trace.steps)
        turns = [failed[index].turn for index in repair.steps] if repair and is_fresh else []
        self.frontier = min(turns, default=max((step.turn for step in trace.steps), default=0))
        """From this turn on, a fault that may have passed is not met again."""

    def is_kept(self, step: Step) -> bool:
        return self.unreached.get(step.index) is step

    def take_model_step(self, call: ModelCall) -> Step | None:
        """The kept or rewound step that made this very request."""
        steps = self._expected.get(len(call.prompt), [])
        alike = (s for s in steps if s.site.get("request", call.identity) == call.identity)
        return _take(steps, (s for s in alike if s.model_calls[0].prompt == call.prompt))

    def take_tool_step(self, tool: str, arguments: Any) -> Step | None:
        """The step in which the code made this call by itself, or else its next of that tool."""
        steps = self._expected.get(tool, [])
        same = (s for s in steps if any(call.arguments == arguments for call in s.tool_calls))
        return _take(steps, same) or _take(steps, steps[:1])

    def reach(self, step: Step) -> None:
        self.unreached.pop(step.index, None)

    def pass_over(self, step: Step, call: ToolCall) -> None:
        """That call is answered whole, so the steps inside it will not come."""
        for child in list(self.unreached.values()):
            if child.parent == step.index and child.site.get("inside") == call.order:
                for each in (child, *self._trace.within(child)):
                    self.reach(each)
                    _take(self._expected[_key(each)], [each])

    def lanes(self) -> set[str]:
        return {step.lane for step in self.unreached.values()}

    def holds_act_of(self, tool: str, ledger: Ledger) -> bool:
        ids = (id for step in self.unreached.values() for id in step.site.get("entries", ()))
        return any(ledger.entries[id].tool == tool and ledger.entries[id].stands for id in ids)

    def give_up(self, why: str) -> None:
        """Set the unreached steps aside. Their replies and effects may still answer equal calls."""
        if steps := list(self.unreached.values()):
            self.unreached = {}
            self._recorder.drop(steps)
            self.warnings.append(
                f"At step {steps[0].index} ({steps[0].node}) the function {why} when it was called "
                "again, so the run went live from there. No effect is repeated."
            )

    def can_answer(self, step: Step, call: ToolCall, ledger: Ledger) -> bool:
        if call.outcome in ("blocked", "held"):
            return False
        if may_pass(call.error) and step.turn >= self.frontier:
            return False
        inner = [s for s in self._trace.within(step) if s.site.get("inside") == call.order]
        ids = [*entries_of(step, [call]), *(i for s in inner for i in s.site.get("entries", ()))]
        if any(ledger.entries[id].state == "undone" for id in ids):
            return False
        if call.recording and "raised" in call.recording:
            return True
        try:
            recorded_value(call.recording, call.result)
        except NotRecorded:
            return False
        return True


def _can_be_known(step: Step) -> bool:
    return bool(step.model_calls or step.tool_calls) and not step.site.get("superseded")


def _take(steps: list[Step], wanted: Iterable[Step]) -> Step | None:
    found = next(iter(wanted), None)
    steps[:] = [step for step in steps if step is not found]
    return found


def with_inner(step: Step, calls: Sequence[ToolCall]) -> set[int]:
    """The orders of these calls of the step, and of those that were made inside them."""
    orders = {call.order for call in calls}
    for order, (_, outer) in sorted(step.site.get("calls", {}).items(), key=lambda p: int(p[0])):
        if outer in orders:
            orders.add(int(order))
    return orders


def entries_of(step: Step, calls: Sequence[ToolCall]) -> set[int]:
    made = step.site.get("calls", {})
    ids = (made.get(str(order), [None])[0] for order in with_inner(step, calls))
    return {id for id in ids if id is not None}
