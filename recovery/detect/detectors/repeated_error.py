"""Finds a model that gets the same field wrong again and again, however its arguments vary."""

from __future__ import annotations

import re

from recovery.detect.built_in import BuiltIn, Call, RepeatFinder, RepeatRules
from recovery.detect.replies import Reply, text_in, written_messages
from recovery.detect.tool_failures import Askers
from recovery.detect.wording import tool_error
from recovery.values import Failure, ModelCall, Step, ToolCall

_READ = 4000
_FIELD_ERRORS = (
    # Pydantic's own text, and LangGraph's summary of it for a tool's arguments.
    re.compile(r"^(\S[^\n]{0,200})\n  ([^\n]{1,300}?) \[type=", re.M),
    re.compile(
        r"^ ?([\w.]{1,200}): ((?:Field required|Input should|Value error)[^\n]{0,300})", re.M
    ),
)
_VALIDATION = re.compile(r"validation (?:error|failed)|invalid (?:argument|param)", re.I)
_VALUES = re.compile(r"'[^'\n]*'|\"[^\"\n]*\"|\d+")
_ADVICE = (
    "You made the same validation error again and again:\n{failure}\n"
    "Correct exactly that, and try once more."
)


def _problems(error: str, *, is_rejection: bool = False) -> dict[str, str]:
    """What a validation error says, by field. Empty for any other text."""
    error = error[:_READ]
    found = {
        field: f"{field}: {problem}"
        for pattern in _FIELD_ERRORS
        for field, problem in pattern.findall(error)
    }
    if found or not is_rejection:
        return found
    return {_VALUES.sub("", error): error[:300]}


class _RepeatedErrors(RepeatFinder):
    """For each speaker and tool, the replies in a row that got each field wrong."""

    def __init__(self, rules: RepeatRules) -> None:
        super().__init__(rules)
        self._askers = Askers()
        self._last: dict[str, Reply] = {}
        self._streaks: dict[tuple[str, str], dict[str, list[Reply]]] = {}

    def after_call(self, step: Step, call: Call) -> Failure | None:
        if isinstance(call, ToolCall):
            return self._after_tool(step, call)
        self._askers.note(step, call)
        reply = Reply(step, call)
        before, self._last[reply.speaker] = self._last.get(reply.speaker), reply
        return self._after_feedback(before, call) if before else None

    def after_step(self, step: Step) -> Failure | None:
        """`create_agent` answers an invalid structured answer in the model's own step."""
        for call in step.model_calls[-1:]:
            for schema in (each.name for each in call.tool_requests if each.is_answer):
                said = "\n".join(text_in(each) for each in written_messages(step)[1:])
                return self._count(Reply(step, call), schema, _problems(said))
        return None

    def _after_tool(self, step: Step, call: ToolCall) -> Failure | None:
        if (asker := self._askers.of(step, call)) is None:
            return None
        error = tool_error(call) or ""
        is_rejection = call.outcome == "rejected" or bool(_VALIDATION.search(error[:200]))
        problems = _problems(error, is_rejection=is_rejection) if error else {}
        return self._count(asker, call.tool, problems, tool=call.tool)

    def _after_feedback(self, before: Reply, call: ModelCall) -> Failure | None:
        """A workflow's own retry shows the model its last reply, and then the error."""
        is_feedback = [each.get("role") for each in call.prompt[-2:]] == ["assistant", "user"]
        problems = _problems(text_in(call.prompt[-1])) if is_feedback else {}
        return self._count(before, "its answer", problems)

    def _count(
        self, reply: Reply, subject: str, problems: dict[str, str], tool: str | None = None
    ) -> Failure | None:
        earlier = self._streaks.pop((reply.speaker, subject), {})
        if not problems:
            return None
        streaks = {field: earlier.get(field, []) for field in problems}
        self._streaks[reply.speaker, subject] = streaks
        for replies in streaks.values():
            # Several calls in one reply are one try.
            if not replies or replies[-1].call is not reply.call:
                replies.append(reply)
        longest, limit = max(streaks.values(), key=len), self.rules.limit([subject])
        if len(longest) < limit:
            return None
        failure = Failure(
            kind="repeated_error",
            message=f"{reply.agent} kept failing the validation of {subject}. "
            + "; ".join(problems.values()),
            step=longest[0].step.index,
            tool=tool,
            related=tuple(dict.fromkeys(each.step.index for each in longest)),
            advice=_ADVICE,
        )
        return self.if_due(failure, len(longest), limit)


DETECTOR = BuiltIn(
    "repeated_error",
    "repair",
    "A validation error in the same field, `repeats` times in a row.",
    finder=_RepeatedErrors,
    leaves_work_undone=True,
)
