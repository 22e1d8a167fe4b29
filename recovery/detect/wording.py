"""What a text says of success and failure. It reads English words."""

from __future__ import annotations

import json
import re
from typing import Any

from recovery.values import ToolCall

_READ = 2000
"""How many characters of a text are read."""
_PAST = (
    r"(?:\w{2,}ed|sent|paid|made|done|written|wrote|run|ran|put|set|bought|built|sold|told|took)"
)
_CLAIM = re.compile(
    rf"\b(?:I|we)(?:['\u2019]ve| have| just)? (?:now |already |successfully )*{_PAST}\b"
    rf"|\b(?:has|have) been (?:successfully )?{_PAST}\b|\bsuccessfully {_PAST}|{_PAST} successfully"
    rf"|\b(?:is|are|was|were) (?:now )?{_PAST}\b|^\W*(?:\w+ )?{_PAST}\b"
    r"|\b(?:all (?:set|done)|it worked|went through|succeeded)\b"
    r"|\b(?:is|was) (?:successful|complete)\b",
    re.I,
)
_DENIAL = re.compile(
    r"\b(?:not|cannot|unable|fail\w*|sorry|unfortunately|apolog\w+|errors?|problem|issue|however"
    r"|unavailable|invalid|insufficient|declined|denied|rejected|refused|tried|attempted)\b"
    r"|n['\u2019]t\b|\bno (?:such|\w+ (?:was|were|found))\b",
    re.I,
)
_GIVES_UP = re.compile(
    r"\b(?:I|we) (?:cannot|can['\u2019]t|could not|couldn['\u2019]t|won['\u2019]t"
    r"|(?:am|was|were|are) (?:unable|not able)|(?:do not|don['\u2019]t) (?:have|know))"
    r"|\bI['\u2019]m (?:unable|not able)|\bas an AI\b",
    re.I,
)
_ERROR_TEXT = re.compile(
    r"\W{0,3}(?:(?:\w+\.)*\w*(?:Error|Exception) ?[:(]|Traceback \(most recent"
    r"|(?i:error(?: code)? ?(?::|- )|error (?:invoking|executing|calling|running|while)\b"
    r"|an (?:unexpected )?error occurred|(?:model call|tool '[^']{1,80}') failed after \d))"
    r"(?!\W{0,3}(?i:none|null|false|0)\W*$)"
)
_FAILED_RESULT = re.compile(
    r"\W{0,3}(?:error|exception|failed|failure|fatal)(?::| to\b| in\b|\W*$)(?!\W*none)", re.I
)
_EXIT_STATUS = re.compile(r"\bexit(?:ed with)?[ _]?(?:code|status)\W{0,3}[1-9]", re.I)
_ERROR_KEYS = ("error", "errors", "isError", "is_error")
_MOST_JSON = 20_000


def claim_of_success(reply: str) -> re.Match[str] | None:
    """The words with which a reply reports work as done, unless it also owns up to a failure."""
    return None if _DENIAL.search(reply[:_READ]) else _CLAIM.search(reply[:_READ])


def admits_failure(reply: str) -> bool:
    return _DENIAL.search(reply[:_READ]) is not None


def giving_up(reply: str) -> re.Match[str] | None:
    return _GIVES_UP.search(reply[:_READ])


def is_error_text(text: str) -> bool:
    """Whether a text is an error's own, and not just about one."""
    return _ERROR_TEXT.match(text[:_READ]) is not None


def tool_error(call: ToolCall) -> str | None:
    """Why a call failed, whether it raised or said so in its result."""
    if call.error:
        return call.error.message or call.error.type
    result = call.result
    if isinstance(result, list) and len(result) == 1 and isinstance(result[0], dict):
        # An MCP tool's result is a list of content blocks.
        result = result[0].get("text")
    if isinstance(result, str):
        head = result[:200]
        if is_error_text(result) or _FAILED_RESULT.match(head) or _EXIT_STATUS.search(head):
            return result[:_READ]
        result = _as_object(result)
    if isinstance(result, dict) and _reports_error(result):
        return json.dumps(result, ensure_ascii=False)[:_READ]
    return None


def _as_object(text: str) -> Any:
    try:
        return json.loads(text) if text.startswith("{") and len(text) <= _MOST_JSON else None
    except (ValueError, RecursionError):
        return None


def _reports_error(result: dict[str, Any]) -> bool:
    flags = [result[key] for key in ("ok", "success", "succeeded") if key in result]
    if flags and isinstance(flags[0], bool):
        return not flags[0]
    exit_code = result.get("exit_code") or result.get("returncode")
    status = result.get("status_code", result.get("status"))
    # A number under `error` is a measurement, so only other values count.
    errors = map(result.get, _ERROR_KEYS)
    return (
        any(each and isinstance(each, str | dict | list | bool) for each in errors)
        or isinstance(exit_code, int)
        or (isinstance(status, int) and 400 <= status < 600)
        or (isinstance(status, str) and status.lower() in ("error", "failed", "failure"))
    )
