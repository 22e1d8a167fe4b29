"""Turns an exception into data, and tells what a provider meant by it without importing one."""

from __future__ import annotations

import math
import re
import traceback
from collections.abc import Iterator
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from typing import Any

from recovery.values import Condition, Error, Failure, Step

_MAX_MESSAGE = 4000
_MAX_FRAMES = 6
_MAX_CAUSES = 20

# The most specific come first: providers derive overflow and refusal from their general errors.
_CLASSES: dict[Condition, str] = {
    "denied": "PermissionError ToolCallLimitExceededError ModelCallLimitExceededError "
    "PIIDetectionError GuardrailRaisedException InputGuardrailTripwireTriggered "
    "OutputGuardrailTripwireTriggered UsageLimitExceeded",
    "context_overflow": "ContextOverflowError ContextWindowExceededError",
    "refusal": "ModelRefusalError ContentPolicyViolationError ContentFilterFinishReasonError "
    "OpenAIRefusalError",
    "quota": "BudgetExceededError PaymentRequiredError",
    "auth": "AuthenticationError PermissionDeniedError ModelAuthenticationError "
    "ModelPermissionDeniedError CredentialsError NoCredentialsError DefaultCredentialsError",
    "rate_limit": "RateLimitError ModelRateLimitError ThrottlingException",
    "transient": "TimeoutError ConnectionError gaierror IncompleteRead APIConnectionError "
    "TimeoutException NetworkError RemoteProtocolError Timeout ChunkedEncodingError "
    "ClientConnectionError EndpointConnectionError NodeTimeoutError RetryableError "
    "InternalServerError ServiceUnavailableError OverloadedError "
    "ClosedResourceError BrokenResourceError EndOfStream ServerSelectionTimeoutError "
    "SMTPServerDisconnected SMTPConnectError ServerDisconnectedError",
    "bad_request": "BadRequestError UnprocessableEntityError ModelInvalidRequestError",
}
_HTTP_ERRORS = {"HTTPError", "HTTPStatusError", "ClientResponseError", "ToolException"}
_STATUSES: dict[int, Condition] = {
    401: "auth",
    402: "quota",
    403: "auth",
    429: "rate_limit",
    **dict.fromkeys((408, 425, 500, 502, 503, 504, 520, 522, 524, 529), "transient"),
}
_OVERFLOW = re.compile(
    r"context_length_exceeded|maximum context length|prompt is too long|input is too long"
    r"|exceed\w* (?:the |its )?(?:\w+ |model's ){0,2}context (?:window|size|length|limit)"
    r"|context (?:window|length|size) (?:was |is |has been )?exceeded"
    r"|input token count .{0,40}exceeds",
    re.I,
)
_QUOTA = re.compile(
    r"insufficient[_ ]quota|exceeded your current quota|credit balance is too low"
    r"|billing[_ ]hard[_ ]limit",
    re.I,
)
# A workflow's own errors use these words too, so they count only from a provider.
_SPENT = re.compile(
    r"insufficient (?:credits|balance)|quota (?:is |has been )?exhausted|budget has been exceeded"
    r"|(?:daily|monthly) quota",
    re.I,
)
_REFUSAL = re.compile(r"content[_ ](?:management )?(?:policy|filter)", re.I)
_NO_KEY = re.compile(
    r"(?:invalid|incorrect|missing)[_ ](?:x-)?api[_ -]key|api[_ ]key not valid"
    r"|api_key client option must be set|could not resolve authentication method",
    re.I,
)
_GUARD = re.compile(r"Guardrail|Tripwire|(?:Access|Approval|Policy)Denied$|CallLimit")
# The clients of MCP, databases and gRPC have one class for a bad request and for a dead server.
_CLIENT_ERRORS = {"McpError", "MCPError", "OperationalError", "InterfaceError", "RpcError"}
_DEPENDENCY_GONE = re.compile(
    r"connection (?:is |was )?(?:closed|refused|reset|lost|failed)|closed the connection"
    r"|session (?:terminated|not found)|could not connect|can't connect|gone away|timed out"
    r"|UNAVAILABLE|DEADLINE_EXCEEDED",
    re.I,
)
_UNREACHABLE = re.compile(
    r"connection ?(?:is |was )?(?:closed|refused|reset|lost|failed|error)|service unavailable"
    r"|(?:could not|can't|cannot|failed to|unable to) connect|session (?:terminated|not found)",
    re.I,
)
_PER_MINUTE = re.compile(r"per[_ ]?(?:minute|second)", re.I)
_WAIT = re.compile(r"(?:try again|retry) (?:in|after) (\d+(?:\.\d+)?) ?(ms|s|m)", re.I)
_SECONDS = {"ms": 0.001, "s": 1.0, "m": 60.0}
_MACHINERY = re.compile(
    r"[/\\](?:langgraph|langchain_core|asyncio|concurrent"
    r"|recovery[/\\](?:engines|runtime|intercept))[/\\]"
)


def describe_error(exc: BaseException) -> Error:
    """Describe `exc`. Its condition may come from its cause, or from a member of its group."""
    condition, retry_after = None, None
    for link in causes(exc):
        if condition := _condition(link):
            if condition in ("rate_limit", "transient"):
                retry_after = _retry_after(link)
            break
    # A guard's word stands, whatever it is wrapped in or grouped with.
    if any(_condition(link) == "denied" for link in (*causes(exc), *_handled(exc))):
        condition, retry_after = "denied", None
    return Error(
        type=type(exc).__name__,
        message=_shorten(_message(exc)),
        bases=tuple(
            dict.fromkeys(
                base.__name__
                for base in type(exc).__mro__[1:]
                if base not in (BaseException, object)
            )
        ),
        traceback=_traceback(exc),
        condition=condition,
        retry_after=retry_after,
    )


def failure_from_error(error: Error, step: Step | None) -> Failure:
    """The failure of an attempt that ended with `error`, raised in `step` if that is known."""
    calls = reversed(step.tool_calls) if step else ()
    tool = next((call.tool for call in calls if call.error and _led_to(call.error, error)), None)
    if not _is_the_providers(error, step):
        error = error.model_copy(update={"condition": None})
    return Failure(
        kind="timeout" if error.type == "NodeTimeoutError" else "exception",
        message=summary(error),
        step=step.index if step else None,
        tool=tool,
        error=error,
    )


def _is_the_providers(error: Error, step: Step | None) -> bool:
    """False for the 400, 401 or 403 of some other server, where another request may do better."""
    if step is None or error.condition not in ("auth", "bad_request"):
        return True
    if any(call.error and _led_to(call.error, error) for call in step.model_calls):
        return True
    from_plain_http = {error.type, *error.bases} & _HTTP_ERRORS
    return error.condition == "auth" and not from_plain_http


def says_unreachable(text: str) -> bool:
    """Whether an error's text tells of a server that is not there."""
    return _UNREACHABLE.search(text) is not None


def summary(error: Error) -> str:
    return f"{error.type}: {error.message}" if error.message else error.type


def _led_to(inner: Error, outer: Error) -> bool:
    if inner.type == outer.type and inner.message == outer.message:
        return True
    return bool(inner.message) and inner.message[:200] in outer.message + outer.traceback


def causes(exc: BaseException) -> Iterator[BaseException]:
    """`exc`, then what it wraps."""
    found = [exc]
    for link in found:
        yield link
        inner: list[object] = [link.__cause__, attribute_of(link, "reason")]
        if isinstance(link, BaseExceptionGroup):
            inner += link.exceptions
        # A bug in an `except` block is not the error that it was handling; a wrapper quotes it.
        handled = link.__context__
        if handled is not None and (text := _text(handled)) and text in _text(link):
            inner.append(handled)
        for other in inner:
            fresh = not any(other is known for known in found)
            if isinstance(other, BaseException) and fresh and len(found) < _MAX_CAUSES:
                found.append(other)


def _handled(exc: BaseException) -> list[BaseException]:
    """The errors that were being handled when `exc` was raised, and that it does not wrap."""
    wrapped = list(causes(exc))
    handled = (link.__context__ for link in wrapped if link.__context__ is not None)
    return [each for each in handled if not any(each is link for link in wrapped)]


def _condition(exc: BaseException) -> Condition | None:
    names = {base.__name__ for base in type(exc).__mro__}
    named = next((key for key, listed in _CLASSES.items() if names & set(listed.split())), None)
    if named in ("denied", "context_overflow", "refusal", "quota"):
        return named
    if any(_GUARD.search(name) for name in names):
        return "denied"
    status = status_of(exc)
    text = f"{_text(exc)[:_MAX_MESSAGE]} {attribute_of(exc, 'code') or ''}"
    if _OVERFLOW.search(text):
        return "context_overflow"
    # Google words its per-minute limits as an exceeded quota.
    spent = _QUOTA.search(text) or (
        (status == 429 or named == "rate_limit") and _SPENT.search(text)
    )
    if spent and not _PER_MINUTE.search(text):
        return "quota"
    if _NO_KEY.search(text):
        return "auth"
    if status == 400 and _REFUSAL.search(text):
        return "refusal"
    if status == 413 and names & {"APIStatusError", "ModelError"}:
        return "context_overflow"
    if named in ("auth", "rate_limit"):
        return named
    if status in _STATUSES:
        return _STATUSES[status]
    if names & _CLIENT_ERRORS and _DEPENDENCY_GONE.search(text):
        return "transient"
    return "transient" if attribute_of(exc, "is_retryable") is True else named


def status_of(exc: BaseException) -> int | None:
    response = attribute_of(exc, "response")
    for value in (
        attribute_of(exc, "status_code"),
        attribute_of(response, "status_code"),
        attribute_of(exc, "status"),
        attribute_of(exc, "code"),
    ):
        if isinstance(value, int) and 400 <= value < 600:
            return int(value)
    return None


def _retry_after(exc: BaseException) -> float | None:
    if (seconds := _seconds(attribute_of(exc, "retry_after"))) is not None:
        return seconds
    for source in (
        attribute_of(attribute_of(exc, "response"), "headers"),
        attribute_of(exc, "headers"),
        attribute_of(exc, "litellm_response_headers"),
    ):
        if not callable(attribute_of(source, "items")):
            continue
        headers = {str(name).lower(): value for name, value in source.items()}
        if (milliseconds := _seconds(headers.get("retry-after-ms"))) is not None:
            return milliseconds / 1000
        if (seconds := _seconds(headers.get("retry-after"))) is not None:
            return seconds
    said = _WAIT.search(_text(exc))
    return float(said[1]) * _SECONDS[said[2].lower()] if said else None


def _seconds(value: object) -> float | None:
    """Read a Retry-After value, which is a number or an HTTP date."""
    if not isinstance(value, str | int | float):
        return None
    try:
        seconds = float(value)
    except ValueError:
        try:
            date = parsedate_to_datetime(str(value))
        except ValueError:
            return None
        seconds = (date.replace(tzinfo=date.tzinfo or UTC) - datetime.now(UTC)).total_seconds()
    return max(seconds, 0.0) if math.isfinite(seconds) else None


def attribute_of(owner: object, name: str) -> Any:
    # Clients have properties that raise when unset.
    try:
        return getattr(owner, name, None)
    except Exception:
        return None


def _text(exc: BaseException) -> str:
    try:
        return str(exc)
    except Exception:
        return "<unprintable>"


def _message(exc: BaseException) -> str:
    if not isinstance(exc, BaseExceptionGroup):
        return _text(exc)
    members = [link for link in causes(exc) if not isinstance(link, BaseExceptionGroup)]
    return f"{exc.message}: " + "; ".join(f"{type(m).__name__}: {_text(m)}" for m in members)


def _shorten(text: str) -> str:
    if len(text) <= _MAX_MESSAGE:
        return text
    half = _MAX_MESSAGE // 2
    return f"{text[:half]} … {text[-half:]}"


def _traceback(exc: BaseException) -> str:
    """The innermost frames, without the graph's and our own, and a line for each cause."""
    stack = traceback.extract_tb(exc.__traceback__, limit=-60)
    frames = [frame for frame in stack[:-1] if not _MACHINERY.search(frame.filename)] + stack[-1:]
    lines = [
        f'File "{frame.filename}", line {frame.lineno}, in {frame.name}\n  {frame.line!s:.200}'
        for frame in frames[-_MAX_FRAMES:]
    ]
    for how, others in (("Caused by", list(causes(exc))[1:]), ("While handling", _handled(exc))):
        lines += [f"{how} {type(other).__name__}: {_text(other)[:300]}" for other in others[:3]]
    return "\n".join(lines)
