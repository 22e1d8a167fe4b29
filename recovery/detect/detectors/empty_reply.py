"""Finds an agent whose last reply is empty, although nobody told it to say nothing."""

from __future__ import annotations

import re
from collections.abc import Iterator

from recovery.detect.built_in import BuiltIn
from recovery.detect.replies import instructions, unmended, written_messages
from recovery.values import Failure, ModelCall, Step, Trace

_TOLD_TO_BE_SILENT = re.compile(
    r"\b(?:(?:say|write|output|return|reply|respond|answer)(?: with)?"
    r" (?:nothing(?! else| but| more| other)|no text|an empty)"
    r"|(?:do not|don't|never|no need to|without) (?:say(?:ing)? anything(?! else| about)"
    r"|(?:reply|respond|answer)(?:ing)?(?: at all| to (?:me|the user))?\s*(?:[.,;!]|$|after))"
    r"|(?:stay|remain|be|keep) (?:silent|quiet)|silently"
    r"|no (?:reply|response|answer|confirmation) (?:is )?(?:needed|required|necessary))",
    re.I | re.M,
)
_MEDIA = ("image", "image_url", "image_generation_call", "audio", "video", "file")
_ADVICE = "Your last reply was empty. Finish the task, and give your answer in words."


def _is_empty(call: ModelCall) -> bool:
    return not (call.reply.strip() or call.tool_requests or call.unlogged)


def _wrote_media(step: Step) -> bool:
    contents = (message.get("content") for message in written_messages(step))
    blocks = (block for each in contents if isinstance(each, list) for block in each)
    return any(isinstance(block, dict) and block.get("type") in _MEDIA for block in blocks)


def _find(trace: Trace) -> Iterator[Failure]:
    for reply in unmended(trace, _is_empty):
        if not (
            _wrote_media(reply.step) or _TOLD_TO_BE_SILENT.search(instructions(trace, reply.call))
        ):
            yield reply.failure(
                "empty_reply", f"The last reply of {reply.agent} is empty.", _ADVICE
            )


DETECTOR = BuiltIn("empty_reply", "warn", "An agent's last reply is empty.", _find)
