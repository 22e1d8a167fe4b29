"""Finds agents that keep handing the work on, in whatever words, while nobody does any of it.

A hand-off is a call of a tool such as `transfer_to_billing`, or a short reply that names the node
which runs next. Work is a tool call not made before, or a new word in any other reply or in a task.
"""

from __future__ import annotations

import re

from recovery.detect.built_in import BuiltIn, Call, RepeatFinder, RepeatRules
from recovery.detect.progress import progresses, words
from recovery.detect.replies import Reply, text_in
from recovery.values import Failure, ModelCall, Step
from recovery.values.plain import digest

_HAND_OFF = re.compile(
    r"transfer_(?:back_)?to|hand_?off|delegate|(?:route|forward|assign)_to", re.I
)
_SHORT_REPLY = 300
_PATIENCE = 2


class _Delegations(RepeatFinder):
    """The hand-offs since the last work was done."""

    def __init__(self, rules: RepeatRules) -> None:
        super().__init__(rules)
        self._hand_offs: list[Reply] = []
        self._words: set[str] = set()
        """Those of the work so far."""
        self._passed_on: set[str] = set()
        """The words of the hand-offs, and of the tasks that were only handed on."""
        self._calls: set[str] = set()
        self._last_speaker = ""

    def after_call(self, step: Step, call: Call) -> Failure | None:
        if isinstance(call, ModelCall):
            reply = Reply(step, call)
            before, self._last_speaker = self._last_speaker, reply.speaker
            if not _asks_to_hand_off(call):
                return None
            if before == reply.speaker:
                # No other agent took over, so a tool such as `transfer_to_savings` did real work.
                self._hand_offs.clear()
            return self._count(reply)
        if self._hand_offs and not _HAND_OFF.match(call.tool):
            self._note_news({digest([call.tool, call.arguments, call.result])}, self._calls)
        return None

    def after_step(self, step: Step) -> Failure | None:
        """Only now is it known whether a reply in words chose the next node."""
        repeat = None
        for call in step.model_calls:
            if _asks_to_hand_off(call):
                continue
            if call.unlogged:
                self._hand_offs.clear()
            elif call is step.model_calls[-1] and _names_next_node(step, call):
                repeat = self._count(Reply(step, call))
            elif self._hand_offs:
                self._note_news(words(f"{call.reply} {_task(call)}"), self._words)
        return repeat

    def _note_news(self, found: set[str], known: set[str]) -> None:
        if not found <= known:
            known |= found
            del self._hand_offs[:-1]

    def _count(self, reply: Reply) -> Failure | None:
        if self._hand_offs:
            self._note_news(words(_task(reply.call)) - self._words, self._passed_on)
        self._hand_offs.append(reply)
        self._passed_on |= words(_said(reply.call))
        limit = self.rules.limit(each.name for each in reply.call.tool_requests) * _PATIENCE
        if len(self._hand_offs) < limit:
            return None
        window = self._hand_offs[-limit:]
        states = [each.step.input for each in window if each.speaker == reply.speaker]
        # A router may work through a queue or up to a count, which only the state shows.
        routes = all(request.is_answer for request in reply.call.tool_requests)
        if routes and progresses(states, self._words | self._passed_on, counters=True):
            del self._hand_offs[:-1]
            return None
        agents = " and ".join(dict.fromkeys(each.agent for each in window))
        failure = Failure(
            kind="loop",
            message=f"{agents} kept handing the work on, and nobody did any of it",
            step=window[1].step.index,
            related=tuple(range(window[0].step.index, reply.step.index + 1)),
        )
        return self.if_due(failure, len(self._hand_offs), limit)


def _asks_to_hand_off(call: ModelCall) -> bool:
    return any(_HAND_OFF.match(request.name) for request in call.tool_requests)


def _task(call: ModelCall) -> str:
    last = call.prompt[-1] if call.prompt else {}
    return text_in(last) if last.get("role") == "user" else ""


def _said(call: ModelCall) -> str:
    return " ".join([call.reply, *(str(each.arguments) for each in call.tool_requests)])


def _names_next_node(step: Step, call: ModelCall) -> bool:
    if not step.goto or len(call.reply) > _SHORT_REPLY:
        return False
    if not all(request.is_answer for request in call.tool_requests):
        return False
    said = words(_said(call).lower())
    return any(node.lower() in said for node in step.goto)


DETECTOR = BuiltIn(
    "endless_delegation",
    "repair",
    "Twice `repeats` hand-offs between agents, with no work done in between.",
    finder=_Delegations,
)
