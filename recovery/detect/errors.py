"""Turns an exception into data, and the error that ended an attempt into its failure."""

from __future__ import annotations

import re
import traceback

from recovery.detect.conditions import condition_of
from recovery.detect.exceptions import causes, text_of
from recovery.detect.retry_after import retry_after_of
from recovery.values import Error, Failure, ModelCall, Step

_MAX_MESSAGE = 4000
_MAX_FRAMES = 6
_HTTP_ERRORS = {"HTTPError", "HTTPStatusError", "ClientResponseError", "ToolException"}
_UNREACHABLE = re.compile(
    r"connection ?(?:is |was )?(?:closed|refused|reset|lost|failed|error)|service unavailable"
    r"|(?:could not|can't|cannot|failed to|unable to) connect|session (?:terminated|not found)",
    re.I,
)
_GAVE_UP = re.compile(r"retries|RetryError", re.I)
_MACHINERY = re.compile(
    r"[/\\](?:langgraph|langchain_core|asyncio|concurrent"
    r"|recovery[/\\](?:engines|runtime|intercept))[/\\]"
)


class ErrorInReply(Exception):
    """A provider reported an error inside a successful response, and its client raised none."""


def describe_error(exc: BaseException, *, from_model: bool = False) -> Error:
    """Describe `exc`. Its condition may come from its cause, or from a member of its group.

    `from_model` says that a model's client raised it, so that its words are a provider's.
    """
    condition, retry_after = None, None
    for link in causes(exc):
        if condition := condition_of(link, from_model=from_model):
            if condition in ("rate_limit", "transient"):
                retry_after = retry_after_of(link)
            break
    # A guard's word stands, whatever it is wrapped in or grouped with.
    if any(condition_of(link) == "denied" for link in (*causes(exc), *_handled(exc))):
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
    if error.condition is None and (cause := _model_error_behind(error, step)):
        error = error.model_copy(update=cause.model_dump(include={"condition", "retry_after"}))
    elif not _is_the_providers(error, step):
        error = error.model_copy(update={"condition": None})
    return Failure(
        kind="timeout" if error.type == "NodeTimeoutError" else "exception",
        message=summary(error),
        step=step.index if step else None,
        tool=tool,
        error=error,
    )


def _model_error_behind(error: Error, step: Step | None) -> Error | None:
    """The error of the step's last model call, if `error` is it or came of its empty reply."""
    last = step.calls[-1] if step and step.calls else None
    cause = last.error if isinstance(last, ModelCall) else None
    if cause and (cause.type == ErrorInReply.__name__ or _led_to(cause, error)):
        return cause
    return None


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


def _handled(exc: BaseException) -> list[BaseException]:
    """The errors that were being handled when `exc` was raised, and that it does not wrap."""
    wrapped = list(causes(exc))
    handled = (link.__context__ for link in wrapped if link.__context__ is not None)
    return [each for each in handled if not any(each is link for link in wrapped)]


def _message(exc: BaseException) -> str:
    if not isinstance(exc, BaseExceptionGroup):
        return _with_last_reason(exc)
    members = [link for link in causes(exc) if not isinstance(link, BaseExceptionGroup)]
    return f"{exc.message}: " + "; ".join(f"{type(m).__name__}: {text_of(m)}" for m in members)


def _with_last_reason(exc: BaseException) -> str:
    """An error that only says that retries ran out leaves to its cause what was wrong."""
    text = text_of(exc)
    if exc.__cause__ is None or not _GAVE_UP.search(f"{type(exc).__name__} {text:.200}"):
        return text
    reason = text_of(exc.__cause__)
    return text if reason in text else f"{text}\nThe last try: {reason}"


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
        lines += [f"{how} {type(other).__name__}: {text_of(other)[:300]}" for other in others[:3]]
    return "\n".join(lines)
