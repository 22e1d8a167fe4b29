"""Finds a reply that the provider cut off at the token limit."""

from __future__ import annotations

from collections.abc import Iterator

from recovery.detect.built_in import BuiltIn
from recovery.detect.replies import Reply, unmended
from recovery.values import Failure, ModelCall, Trace

_LABEL_WORDS, _LABEL_LENGTH = 2, 24


def cut_off_failure(reply: Reply) -> Failure:
    tools = [each.name for each in reply.call.tool_requests if not each.is_answer]
    if not tools:
        message = f"The reply of {reply.agent} was cut off at the token limit."
        advice = (
            "Your reply was cut off at the token limit, because it was too long. "
            "Give a complete reply that is much shorter."
        )
        return reply.failure("cut_off", message, advice)
    tool = tools[-1][:100]
    message = f"The reply of {reply.agent} was cut off at the token limit, in its call of {tool}."
    advice = (
        f"Your reply was cut off at the token limit, so your call of {tool} did not run. Make that "
        "call again with all its arguments. Keep them short, and write nothing before the call."
    )
    return reply.failure("cut_off", message, advice, tool or None)


def _is_cut_short(call: ModelCall) -> bool:
    # A limit of a few tokens is the usual way to ask for a label and nothing more.
    is_label = len(call.reply) <= _LABEL_LENGTH and 0 < len(call.reply.split()) <= _LABEL_WORDS
    return call.cut_off and (bool(call.tool_requests) or not is_label)


def _find(trace: Trace) -> Iterator[Failure]:
    return map(cut_off_failure, unmended(trace, _is_cut_short))


DETECTOR = BuiltIn("cut_off", "repair", "A reply that ended at the token limit.", _find)
