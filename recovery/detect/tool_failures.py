"""Follows each failed tool call that a model asked for, to what that model did about it."""

from __future__ import annotations

from dataclasses import dataclass

from recovery.detect.replies import Reply
from recovery.detect.wording import admits_failure, claim_of_success, tool_error
from recovery.values import ModelCall, Step, ToolCall, Trace

_MOST_FOLLOWED = 200


@dataclass
class ToolFailure:
    """A call that raised, or whose result is an error."""

    call: ToolCall
    error: str
    asker: Reply
    report: Reply | None = None
    """The asker's next reply that asks for no tool, unless it had corrected the call by then."""
    corrected: bool = False
    """Having seen the error, the asker made a call that worked: of this tool, or in its place."""

    @property
    def was_reported(self) -> bool:
        """Whether the asker owned up to it, or went back to its user with a question."""
        said = self.report.call.reply if self.report else ""
        return admits_failure(said) or ("?" in said and not claim_of_success(said))


class Askers:
    """Tells which reply asked for a tool call, when given the calls in order."""

    def __init__(self) -> None:
        self._latest: dict[tuple[str, int | None], Reply] = {}

    def note(self, step: Step, call: ModelCall) -> None:
        for request in call.tool_requests:
            self._latest[request.name, step.parent] = Reply(step, call)

    def of(self, step: Step, call: ToolCall) -> Reply | None:
        """Parallel agents may use one tool, so the asker is sought in the call's own graph."""
        own = self._latest.get((call.tool, step.parent))
        return own or self._latest.get((call.tool, step.index))


def tool_failures(trace: Trace) -> list[ToolFailure]:
    errors = {id(call): tool_error(call) for step in trace.steps for call in step.tool_calls}
    if not any(errors.values()):
        return []
    askers = Askers()
    failures: list[ToolFailure] = []
    unsettled: dict[str, list[ToolFailure]] = {}
    for step in trace.steps:
        for call in step.calls:
            if isinstance(call, ModelCall):
                askers.note(step, call)
                _note_report(Reply(step, call), unsettled)
            elif call.outcome in ("blocked", "held") or not (asker := askers.of(step, call)):
                continue
            elif error := errors[id(call)]:
                failures.append(ToolFailure(call, error, asker))
                waiting = unsettled.get(asker.speaker, [])[-_MOST_FOLLOWED:]
                unsettled[asker.speaker] = [*waiting, failures[-1]]
            elif waiting := unsettled.get(asker.speaker, []):
                for failed in waiting:
                    failed.corrected = _corrects(call, asker, failed)
                waiting[:] = [failed for failed in waiting if not failed.corrected]
    return failures


def _note_report(reply: Reply, unsettled: dict[str, list[ToolFailure]]) -> None:
    if reply.call.error is None and not reply.call.tool_requests:
        for failed in unsettled.get(reply.speaker, ()):
            failed.report = failed.report or reply


def _corrects(call: ToolCall, asker: Reply, failed: ToolFailure) -> bool:
    if asker.call is failed.asker.call:
        return False
    # A read does not stand in for an act.
    stands_in = call.effect != "none" or failed.call.effect == "none"
    return call.tool == failed.call.tool or stands_in
