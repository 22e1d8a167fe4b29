"""Finds a repair that got past a detector only because its agent no longer does the work."""

from __future__ import annotations

from collections.abc import Sequence

from recovery.detect.replies import Reply, replies_of
from recovery.detect.wording import giving_up
from recovery.values import Attempt, Failure, Trace

_OWES_A_CALL = ("cut_off", "call_as_text", "malformed_call", "repeated_error")
_OWES_A_REPLY = ("cut_off", "repetition", "refusal", "out_of_steps", "empty_reply")
_SHORT_REPLY = 300


def skipped_work(trace: Trace, attempts: Sequence[Attempt]) -> Failure | None:
    """The earlier failure whose work this trace leaves out, as a failure of this trace."""
    for failed in reversed(attempts):
        failure = failed.failure
        if failure is None or failure.advice is None or failure.step is None:
            continue
        if not all(failed.trace.checks):
            continue  # The user's own checks saw that failure, so they can tell whether it is gone.
        blamed = failed.trace.steps[failure.step]
        own = [reply for reply in replies_of(trace) if reply.step.lane == blamed.lane]
        since = [reply for reply in own if reply.step.visit >= blamed.visit]
        if not since or not (how := _skipped(failure, trace, own, since)):
            continue
        message = f"{failure.message.removesuffix(how).strip()} {how}"
        update = {"step": since[0].step.index, "message": message, "related": ()}
        return failure.model_copy(update=update)
    return None


def _skipped(failure: Failure, trace: Trace, own: list[Reply], since: list[Reply]) -> str | None:
    tool, last = failure.tool, since[-1].call
    if tool and failure.kind in _OWES_A_CALL:
        is_offered = not last.tools or tool in last.tools or failure.kind != "malformed_call"
        if is_offered and not _made_call(trace, tool, own, since[0]):
            return f"The repair then left the call of {tool} out."
    elif failure.kind in _OWES_A_REPLY and not last.tool_requests:
        said = last.reply.strip()
        if not said or (len(said) <= _SHORT_REPLY and giving_up(said)):
            return "The repair then gave no answer."
    return None


def _made_call(trace: Trace, tool: str, own: list[Reply], first: Reply) -> bool:
    """Whether the tool ran, or another that acts ran in its place."""
    calls = [(step, call) for step in trace.steps for call in step.tool_calls]
    asked = {each.name for reply in own for each in reply.call.tool_requests if not each.error}
    # A bare function is not seen to run, so a well-formed request has to do.
    if tool in asked and all(call.tool != tool for _, call in calls):
        return True
    return any(
        call.tool == tool or (call.effect != "none" and step.index >= first.step.index)
        for step, call in calls
        if call.outcome in ("ran", "replayed") and call.tool in asked
    )
