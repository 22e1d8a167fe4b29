import subprocess
import sys
import urllib.error
from datetime import UTC, datetime, timedelta
from email.utils import format_datetime

import anthropic
import httpx
import openai
import pytest
import requests
from langchain_core import exceptions as lc

from recovery.detect import describe_error, failure_from_error
from recovery.values import Step, ToolCall

REQUEST = httpx.Request("POST", "http://127.0.0.1/v1")


def api(kind, status, message="no", **headers):
    headers = {name.replace("_", "-"): value for name, value in headers.items()}
    return kind(
        message, response=httpx.Response(status, headers=headers, request=REQUEST), body=None
    )


def http_status(status):
    response = httpx.Response(status, request=REQUEST)
    return httpx.HTTPStatusError("no", request=REQUEST, response=response)


def caused_by(cause):
    error = RuntimeError("the agent failed")
    error.__cause__ = cause
    return error


@pytest.mark.parametrize(
    ("error", "condition"),
    [
        (api(openai.RateLimitError, 429), "rate_limit"),
        (api(openai.RateLimitError, 429, "You exceeded your current quota"), "quota"),
        (api(openai.RateLimitError, 429, "exceeded your current quota: PerMinute"), "rate_limit"),
        (api(openai.AuthenticationError, 401), "auth"),
        (api(openai.BadRequestError, 400, "maximum context length is 8192"), "context_overflow"),
        (api(openai.BadRequestError, 400, "code: content_policy_violation"), "refusal"),
        (api(openai.BadRequestError, 400, "messages must alternate"), "bad_request"),
        (api(openai.InternalServerError, 503), "transient"),
        (openai.APITimeoutError(REQUEST), "transient"),
        (api(anthropic.BadRequestError, 400, "prompt is too long: 9 > 8"), "context_overflow"),
        (api(anthropic.BadRequestError, 400, "Your credit balance is too low"), "quota"),
        (api(anthropic.APIStatusError, 529), "transient"),
        (httpx.ConnectError("refused"), "transient"),
        (httpx.ReadTimeout("slow"), "transient"),
        (httpx.UnsupportedProtocol("no scheme"), None),
        (http_status(502), "transient"),
        (http_status(404), None),
        (requests.ConnectionError(), "transient"),
        (requests.exceptions.MissingSchema(), None),
        (urllib.error.URLError(ConnectionRefusedError()), "transient"),
        (lc.ContextOverflowError("big"), "context_overflow"),
        (lc.ModelRateLimitError("slow down"), "rate_limit"),
        (lc.ModelAPIError("down"), "transient"),
        (lc.ModelInvalidRequestError("bad"), "bad_request"),
        (TimeoutError(), "transient"),
        (ConnectionResetError(), "transient"),
        (FileNotFoundError("a.txt"), None),
        (PermissionError("a.txt"), "denied"),
        (ValueError("order 429 is over its quota of 500"), None),
        (ValueError("the travel budget has been exceeded"), None),
        (ValueError("the test expects a server_error with code 503"), None),
        (ValueError("the card is over its daily limit"), None),
        (caused_by(api(openai.AuthenticationError, 401)), "auth"),
        (ExceptionGroup("tasks", [ValueError(), TimeoutError()]), "transient"),
    ],
    ids=lambda value: value if isinstance(value, str) else type(value).__name__,
)
def test_condition(error, condition):
    assert describe_error(error).condition == condition


def test_retry_after_in_each_form():
    def wait(message="no", **headers):
        return describe_error(api(openai.RateLimitError, 429, message, **headers)).retry_after

    assert wait(retry_after="7") == 7
    assert wait(retry_after="7", retry_after_ms="250") == 0.25
    assert wait("Please try again in 1.5s.") == 1.5
    assert 80 < wait(retry_after=format_datetime(datetime.now(UTC) + timedelta(seconds=90))) <= 90
    assert wait("Please try again in 1m26.4s. Need more?") == pytest.approx(86.4)
    assert wait("Please try again in 1h 2m 3s") == 3723
    assert wait("Please try again in 20ms.") == 0.02
    assert wait("Please retry after 6 seconds.") == 6
    assert wait("Try again in 2 minutes, or try again in 3 months") == 120
    assert wait("violations {} , retry_delay {\n  seconds: 34\n}") == 34
    assert wait(retry_after="soon") is None
    assert wait(retry_after="inf") is None


def test_a_bug_while_handling_a_timeout_is_not_transient():
    with pytest.raises(KeyError) as raised:
        try:
            raise TimeoutError("slow")
        except TimeoutError:
            {}["fallback"]
    assert describe_error(raised.value).condition is None


def test_odd_exceptions_are_described():
    class Unprintable(Exception):
        def __str__(self):
            raise RuntimeError

    circular = ValueError("x" * 100_000)
    circular.__cause__ = circular
    assert describe_error(Unprintable()).type == "Unprintable"
    assert len(describe_error(circular).message) < 5000


def test_the_traceback_is_short_and_ends_where_it_was_raised():
    def descend(depth):
        return descend(depth - 1) if depth else int("deep")

    with pytest.raises(ValueError) as raised:
        descend(100)
    error = describe_error(raised.value)
    assert error.traceback.count("File") == 6
    assert 'int("deep")' in error.traceback.splitlines()[-1]
    assert error.bases == ("Exception",)


def test_a_failure_names_a_tool_only_when_its_error_ended_the_step():
    missing = describe_error(LookupError("no such order"))
    step = Step(index=3, node="tools", tool_calls=[ToolCall(tool="order", error=missing)])
    assert failure_from_error(missing, step).tool == "order"
    assert failure_from_error(describe_error(KeyError("total")), step).tool is None
    assert failure_from_error(missing, None).step is None


def test_no_provider_is_imported():
    code = "import sys, recovery.detect; print({'openai', 'httpx', 'litellm'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


@pytest.mark.parametrize(
    ("text", "is_told"), [("Exceeded maximum output retries (1)", True), ("No report", False)]
)
def test_an_error_that_only_counts_retries_tells_the_last_reason(text, is_told):
    error = RuntimeError(text)
    error.__cause__ = ValueError("Give the amount in euros.")
    assert ("in euros" in describe_error(error).message) is is_told
