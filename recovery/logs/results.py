"""Tells whether a logged tool result reports an error.

It does if it is flagged as one, is JSON with an `error`, a status of `error` or a `success` of
false, or opens with `Error:`, an exception or a non-zero exit code.
"""

from __future__ import annotations

import re
from typing import Any

from recovery.detect import describe_error
from recovery.logs.files import as_dict, first, label, text_of
from recovery.values import Condition, Error

MAX_MESSAGE = 2_000

_NO_ERROR = ("none", "null", "false")
_OPENS_WITH_ERROR = re.compile(
    r"\s*(?:[\w.]*(?:Error|Exception)\s*[:(]"
    r"|(?i:error\s*(?::|-\s)|error (?:invoking|executing|calling|running|while)\b)"
    r"|An error occurred\b|Traceback \(most recent call last\))"
)
_EXIT_CODE = re.compile(r"[^\n]{0,40}?\bexit ?code:\s*(-?\d{1,10})\b", re.IGNORECASE)
_ERROR_TYPE = re.compile(
    r"^(?:Error: )?(?:\w+\.)*([A-Z]\w*(?:Error|Exception|Interrupt|Timeout)|ParentCommand)\b",
    re.MULTILINE,
)


def exit_code(text: str) -> int | None:
    """The status with which a code executor opens its report."""
    found = _EXIT_CODE.match(text)
    return int(found[1]) if found else None


def reported_error(text: str, *, failed: bool = False) -> Error | None:
    """The error that a tool's result announces. Text that merely mentions one is none."""
    if failed or _OPENS_WITH_ERROR.match(text) or exit_code(text):
        return error_from(text)
    data = as_dict(text)
    if list(data) == ["result"]:  # Gemini takes only objects, so its frameworks wrap the rest.
        return reported_error(text_of(data["result"]))
    said = first(data, "error", "error_message", "errorMessage")
    if (said and label(said).lower() not in _NO_ERROR) or _has_failed(data):
        return error_from(text_of(said or data.get("message")) or text)
    return None


def _has_failed(data: dict[str, Any]) -> bool:
    """A status of `failed` does not count: it is as often that of the order which was looked up."""
    return (
        label(first(data, "status", "response_status", "responseStatus")).lower() == "error"
        or first(data, "isError", "is_error") is True
        or first(data, "success", "ok") is False
    )


def error_from(text: str, default: str = "ToolError") -> Error:
    """An error from its logged text, which may end in a traceback."""
    text = text.strip()
    before, marker, rest = text.partition("Traceback (most recent call last)")
    traceback = marker + rest
    raised = [*_ERROR_TYPE.finditer(traceback)][-1:] or [*_ERROR_TYPE.finditer(text)][:1]
    message = before or text
    if raised and (traceback or raised[0].start() == 0):
        after = raised[0].string[raised[0].end() :]
        if after.startswith(":"):
            # Python 3.11 prints an exception's notes after its message.
            message = after[1:].partition("\n\n\n")[0].partition("\nDuring task with name")[0]
    return Error(
        type=raised[0][1] if raised else default,
        message=message.strip()[:MAX_MESSAGE],
        traceback=traceback,
    )


def condition_of(error: Error) -> Condition | None:
    """What a provider meant by a logged error, told by its class and text as for a live one."""
    stand_in = type(error.type if error.type.isidentifier() else "Error", (Exception,), {})
    return describe_error(stand_in(error.message)).condition
