"""Finds an agent that repeats tool calls whose results differ only by a time or an id.

A call that keeps failing so is a loop after `repeats` rounds. One that works may be making a new
thing each time, so it is warned of then, and is a loop after twice as many.
"""

from __future__ import annotations

import json
import re
from collections import defaultdict
from functools import cached_property

from recovery.detect.built_in import BuiltIn, Call, RepeatFinder, RepeatRules
from recovery.detect.polling import may_be_polling
from recovery.detect.replies import Reply
from recovery.detect.tool_failures import Askers
from recovery.detect.wording import admits_failure, tool_error
from recovery.values import Failure, ModelCall, Step, ToolCall

_LONGEST_ROUND = 4
_LONGEST_RESULT = 100_000
_WORKING_PATIENCE = 2
_FEW = 4
_TIME_OR_ID = re.compile(
    r"\b\d{4}-\d\d-\d\d[T ]\d\d:\d\d[\d:.,]*(?:Z|[+-]\d\d:?\d\d)?|\b\d\d?:\d\d:\d\d(?:[.,]\d+)?"
    r"|\b1[5-9]\d{8}(?:\d{3}|\.\d+)?\b"
    r"|(?<![\d.])\d+(?:\.\d+)? ?(?:[mnu\u00b5]?s|secs?|(?:milli)?seconds)\b"
    r"|\b[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}\b"
    r"|(?<![a-z0-9])(?:0x)?(?=\d*[a-f])[0-9a-f]{8,}\b"
    r"|(?<![a-z])(?:(?:request|req|trace|span|correlation|call|query)[ _-]?id|pid|timestamp|ts|time"
    r"|took|elapsed|duration|latency)(?:_\w{1,8})?"
    r"[\\\"']{0,2}[ :=#]{1,3}[\\\"']{0,2}[\w.-]*\d[\w.-]*"
    r"|\breq[_-]\w+",
    re.I,
)


class _Made:
    """A tool call that a model asked for."""

    def __init__(self, step: Step, call: ToolCall, asker: Reply) -> None:
        self.step, self.call, self.asker = step, call, asker
        self.rounds = dict.fromkeys(range(1, _LONGEST_ROUND + 1), 0)
        """By length of round, how many calls in a row were like the one a round before."""

    @cached_property
    def outcome(self) -> str:
        result = self.call.error.message if self.call.error else self.call.result
        return result if isinstance(result, str) else json.dumps(result, ensure_ascii=False)

    @cached_property
    def gist(self) -> str:
        if len(self.outcome) > _LONGEST_RESULT:
            return self.outcome
        gist, removed = _TIME_OR_ID.subn("", self.outcome)
        # For a clock, a maker of ids or a page of them, those are the news.
        is_news = not any(map(str.isalpha, gist)) or (removed > _FEW and not tool_error(self.call))
        return self.outcome if is_news else gist

    def is_like(self, other: _Made) -> bool:
        same = (self.call.tool, self.call.arguments) == (other.call.tool, other.call.arguments)
        same = same and not (self.call.unlogged or other.call.unlogged)
        return same and self.asker.call is not other.asker.call and self.gist == other.gist


class _NearLoops(RepeatFinder):
    """Each agent's tool calls, in order."""

    def __init__(self, rules: RepeatRules) -> None:
        super().__init__(rules)
        self._askers = Askers()
        self._made: dict[tuple[int | None, str], list[_Made]] = defaultdict(list)

    def after_call(self, step: Step, call: Call) -> Failure | None:
        if isinstance(call, ModelCall):
            self._askers.note(step, call)
            if not call.tool_requests:
                # An agent that has answered is given new work, if it is asked again.
                self._made.pop((step.parent, Reply(step, call).speaker), None)
            return None
        if (asker := self._askers.of(step, call)) is None:
            return None
        made, new = self._made[asker.step.parent, asker.speaker], _Made(step, call, asker)
        for length in new.rounds:
            if length <= len(made) and new.is_like(made[-length]):
                new.rounds[length] = made[-1].rounds[length] + 1
        made.append(new)
        repeats = (self._repeat(made, length) for length, alike in new.rounds.items() if alike)
        return next(filter(None, repeats), None)

    def _repeat(self, made: list[_Made], length: int) -> Failure | None:
        rounds = made[-1].rounds[length] // length + 1
        last = [each.call for each in made[-length:]]
        tools = list(dict.fromkeys(call.tool for call in last))
        limit = self.rules.limit(tools)
        if rounds < limit or may_be_polling(last):
            return None
        window = made[-limit * length :]
        if all(a.outcome == b.outcome for a, b in zip(window, window[length:], strict=False)):
            return None  # That is an exact loop, which has a detector of its own.
        fails = any(tool_error(e.call) or admits_failure(e.gist[:200]) for e in made[-length:])
        failure = Failure(
            kind="loop",
            message=f"{' and '.join(tools)} kept being called with the same arguments, and the "
            "result differed only by a time or an id",
            step=window[length].asker.step.index,
            tool=tools[0],
            related=tuple(sorted({s.index for e in window for s in (e.step, e.asker.step)})),
        )
        limit *= 1 if fails else _WORKING_PATIENCE
        if rounds < limit:
            self.allow(failure, "each call may make something new")
            return None
        return self.if_due(failure, rounds, limit)


DETECTOR = BuiltIn(
    "near_loop",
    "repair",
    "The same calls again and again, whose results differ only by a time or an id.",
    finder=_NearLoops,
)
