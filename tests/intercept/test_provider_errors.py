"""What each provider's errors mean, as its own client and LiteLLM raise them."""

import contextlib
import json
import struct
import zlib
from typing import TypedDict

import boto3
import groq
import litellm
import pytest
from botocore.config import Config
from langchain_aws import ChatBedrockConverse
from langchain_google_genai import ChatGoogleGenerativeAI
from langchain_ollama import ChatOllama
from langgraph.graph import START, StateGraph

from recovery import Supervisor
from recovery.detect import describe_error
from recovery.values.waits import is_wait
from tests.intercept.clients import WAYS
from tests.intercept.server import Raw, events
from tests.intercept.stand_in import step

ASK = [{"role": "user", "content": "Go."}]
CLAUDE_ON_AWS = "anthropic.claude-sonnet-4-5-20250929-v1:0"
AWS_KEYS = {"aws_access_key_id": "test", "aws_secret_access_key": "test"}


def error_of(ask):
    with step() as scope, contextlib.suppress(Exception):
        ask()
    assert scope.call.recording is None
    return scope.call.error


def aws_client(service, server):
    once = Config(retries={"total_max_attempts": 1})
    return boto3.client(
        service, "us-east-1", endpoint_url=server.anthropic_url, config=once, **AWS_KEYS
    )


def aws_stream_error(code, message):
    fields = {":message-type": "exception", ":exception-type": code}
    headers = b"".join(
        bytes([len(name)]) + name.encode() + struct.pack(">BH", 7, len(value)) + value.encode()
        for name, value in fields.items()
    )
    payload = json.dumps({"message": message}).encode()
    sizes = struct.pack(">II", 16 + len(headers) + len(payload), len(headers))
    frame = sizes + struct.pack(">I", zlib.crc32(sizes)) + headers + payload
    kind = {"content-type": "application/vnd.amazon.eventstream"}
    return Raw(200, frame + struct.pack(">I", zlib.crc32(frame)), kind)


@pytest.fixture(scope="module")
def bedrock(running_server):
    client = aws_client("bedrock-runtime", running_server)
    return ChatBedrockConverse(
        model=CLAUDE_ON_AWS, client=client, bedrock_client=client, region_name="us-east-1"
    )


BEDROCK = [
    (429, "ThrottlingException", "Too many tokens, please wait before trying again.", "rate_limit"),
    (429, "ThrottlingException", "Too many tokens per day, please wait.", "quota"),
    (400, "ValidationException", "Input is too long for requested model.", "context_overflow"),
    (400, "ValidationException", "A conversation must start with a user message.", "bad_request"),
    (503, "ServiceUnavailableException", "Bedrock is unable to process it.", "transient"),
    (500, "InternalServerException", "An unexpected error.", "transient"),
    (408, "ModelTimeoutException", "Model has timed out.", "transient"),
    (403, "AccessDeniedException", "You don't have access to the model.", "auth"),
    (403, "ExpiredTokenException", "The security token included in the request is expired", "auth"),
    (400, "ServiceQuotaExceededException", "Resubmit your request later.", "rate_limit"),
    (424, "ModelErrorException", "The model failed.", "transient"),
]


@pytest.mark.parametrize(("status", "code", "message", "condition"), BEDROCK)
def test_bedrock(server, bedrock, status, code, message, condition):
    server.raw = lambda body: Raw(status, {"message": message}, {"x-amzn-errortype": code})
    assert error_of(lambda: bedrock.invoke(ASK)).condition == condition
    with pytest.raises(Exception, match=code) as raised:
        bedrock.client.converse(modelId=CLAUDE_ON_AWS, messages=[])
    assert describe_error(raised.value).condition == condition


# LiteLLM drops the header that tells the last two from a bad request.
@pytest.mark.parametrize(("status", "code", "message", "condition"), BEDROCK[:-2])
def test_bedrock_through_litellm(server, status, code, message, condition):
    server.raw = lambda body: Raw(status, {"message": message}, {"x-amzn-errortype": code})
    at = {"api_base": server.anthropic_url, "aws_region_name": "us-east-1", **AWS_KEYS}
    found = error_of(lambda: litellm.completion(f"bedrock/{CLAUDE_ON_AWS}", ASK, **at))
    assert found.condition == condition


@pytest.mark.parametrize(("code", "message", "condition"), [row[1:] for row in BEDROCK[:6]])
def test_bedrock_inside_a_stream(server, bedrock, code, message, condition):
    server.raw = lambda body: aws_stream_error(code[0].lower() + code[1:], message)
    assert error_of(lambda: list(bedrock.stream(ASK))).condition == condition


@pytest.mark.parametrize(("status", "condition"), [(403, None), (400, None), (503, "transient")])
def test_another_aws_services_refusal_is_not_a_providers(server, status, condition):
    code = {403: "AccessDeniedException", 400: "ValidationException", 503: "Unavailable"}[status]
    server.raw = lambda body: Raw(status, {"message": "No."}, {"x-amzn-errortype": code})
    with pytest.raises(Exception, match=code) as raised:
        aws_client("lambda", server).get_function(FunctionName="report")
    assert describe_error(raised.value).condition == condition


def google_limit(quota):
    details = [
        {
            "@type": "type.googleapis.com/google.rpc.QuotaFailure",
            "violations": [{"quotaId": quota}],
        },
        {"@type": "type.googleapis.com/google.rpc.RetryInfo", "retryDelay": "34s"},
    ]
    return 429, "RESOURCE_EXHAUSTED", "You exceeded your current quota.", details


@pytest.mark.parametrize(
    ("sent", "condition", "wait"),
    [
        (google_limit("GenerateRequestsPerMinutePerProjectPerModel"), "rate_limit", 34),
        (google_limit("GenerateRequestsPerDayPerProjectPerModel"), "quota", None),
        ((429, "RESOURCE_EXHAUSTED", "Over its monthly spending cap.", []), "quota", None),
        ((429, "RESOURCE_EXHAUSTED", "Resource exhausted. Try later.", []), "rate_limit", None),
        ((503, "UNAVAILABLE", "The model is overloaded.", []), "transient", None),
        ((400, "INVALID_ARGUMENT", "API key not valid.", []), "auth", None),
        ((400, "INVALID_ARGUMENT", "A function call is out of turn.", []), "bad_request", None),
    ],
)
def test_gemini(server, sent, condition, wait):
    error = dict(zip(("code", "status", "message", "details"), sent, strict=True))
    server.raw = lambda body: Raw(error["code"], {"error": error})
    url, name = server.anthropic_url, "gemini-2.5-flash"
    gemini = ChatGoogleGenerativeAI(model=name, api_key="test", base_url=url, max_retries=1)
    for ask in (
        lambda: gemini.invoke(ASK),
        lambda: litellm.completion(f"gemini/{name}", ASK, api_base=url, api_key="test"),
    ):
        found = error_of(ask)
        assert (found.condition, found.retry_after) == (condition, wait), found


TPM = "on tokens per minute (TPM): Limit 30000, Requested 34738."


@pytest.mark.parametrize(
    ("status", "code", "message", "condition", "wait"),
    [
        (429, None, f"Rate limit reached {TPM} Try again in 1m26.4s.", "rate_limit", 86.4),
        (429, None, "Limit on requests per day (RPD). Try again in 1m26.4s.", "rate_limit", 86.4),
        (429, None, "Limit on tokens per day (TPD). Try again in 2h13m45.6s.", "quota", None),
        (429, None, "Rate limit exceeded: free-models-per-day", "quota", None),
        (429, "project_spend_limit_exceeded", "Your project reached its limit.", "quota", None),
        (429, None, f"Request too large for gpt-4o {TPM}", "context_overflow", None),
        (413, None, f"Request too large for model `llama` {TPM}", "context_overflow", None),
        (429, None, "Request too large for m on output tokens per minute", "bad_request", None),
        (429, "429", "Over the token rate limit. Please retry after 6 seconds.", "rate_limit", 6),
        (400, None, "The prompt is longer than the maximum model length", "context_overflow", None),
        (400, "content_filter", "The response was filtered.", "refusal", None),
        (403, None, "Key limit exceeded (monthly limit).", "quota", None),
        (498, "capacity_exceeded", "The flex tier is at capacity.", "transient", None),
    ],
)
def test_openais_protocol(server, clients, status, code, message, condition, wait):
    server.raw = lambda body: Raw(status, {"error": {"message": message, "code": code}})
    names = ("openai-create", "chat_openai-invoke", "litellm-create")
    errors = [error_of(lambda name=name: WAYS[name](clients, ASK)) for name in names]
    with pytest.raises(groq.APIError) as raised:
        groq.Groq(**clients.at_anthropic).chat.completions.create(model="m", messages=ASK)
    for error in (*errors, describe_error(raised.value)):
        assert (error.condition, error.retry_after) == (condition, pytest.approx(wait)), error


def anthropic_error(kind, message="No."):
    return {"type": "error", "error": {"type": kind, "message": message}}


@pytest.mark.parametrize(
    "name", ["anthropic-create", "chat_anthropic-invoke", "litellm_claude-create"]
)
def test_anthropics_spend_cap(server, clients, name):
    said = "You have reached your specified workspace API usage limits."
    server.raw = lambda body: Raw(400, anthropic_error("invalid_request_error", said))
    assert error_of(lambda: WAYS[name](clients, ASK)).condition == "quota"


def test_ollama(server):
    ollama = ChatOllama(model="qwen3", base_url=server.anthropic_url)
    for status, said, condition in [
        (503, "server busy, please try again", "transient"),
        (200, "model runner has unexpectedly stopped", "transient"),
        (400, "the input length exceeds the context length", "context_overflow"),
        (404, "model 'qwen3' not found", None),
    ]:
        server.raw = lambda body, status=status, said=said: Raw(status, {"error": said})
        assert error_of(lambda: ollama.invoke(ASK)).condition == condition


def failed_response(code):
    body = {"id": "resp_1", "object": "response", "model": "m", "status": "failed", "output": []}
    return {**body, "error": {"code": code, "message": "No."}}


UPSTREAM = {"error": {"code": 502, "message": "Provider returned error"}}
GIVEN_UP = {
    "choices": [{"message": {"role": "assistant", "content": "So"}, "finish_reason": "error"}]
}
INSIDE_A_200 = [
    *(
        (name, events(anthropic_error(kind)), condition)
        for name in ("anthropic-stream", "chat_anthropic-stream")
        for kind, condition in [
            ("overloaded_error", "transient"),
            ("rate_limit_error", "rate_limit"),
        ]
    ),
    ("litellm_claude-stream", events(anthropic_error("overloaded_error")), "transient"),
    *(
        (f"{client}-stream", events({"error": error}), "transient")
        for client in ("openai", "chat_openai", "litellm")
        for error in (UPSTREAM["error"], {"type": "server_error", "message": "Sorry."})
    ),
    *(
        (name, Raw(200, UPSTREAM), "transient")
        for name in ("openai-create", "openai-acreate", "chat_openai-invoke", "litellm-create")
    ),
    ("openai-create", Raw(200, GIVEN_UP), "transient"),
    ("chat_openai-invoke", Raw(200, GIVEN_UP), "transient"),
    *(
        (name, raw, "rate_limit")
        for failed in [failed_response("rate_limit_exceeded")]
        for name, raw in [
            ("responses-create", Raw(200, failed)),
            ("chat_responses-invoke", Raw(200, failed)),
            ("responses-stream", events({"type": "response.failed", "response": failed})),
            ("chat_responses-stream", events({"type": "response.failed", "response": failed})),
        ]
    ),
]


@pytest.mark.parametrize(("name", "raw", "condition"), INSIDE_A_200)
def test_an_error_inside_a_200(server, clients, name, raw, condition):
    server.raw = lambda body: raw
    assert error_of(lambda: WAYS[name](clients, ASK)).condition == condition


class State(TypedDict):
    answer: str


@pytest.mark.parametrize(
    ("name", "raw"),
    [
        ("chat_anthropic-stream", events(anthropic_error("overloaded_error"))),
        ("chat_openai-invoke", Raw(200, UPSTREAM)),
        ("openai-create", Raw(200, UPSTREAM)),
    ],
)
def test_such_an_error_is_waited_out_and_blames_no_agent(server, clients, tmp_path, name, raw):
    def recover(seconds):
        server.raw = None

    def ask(state):
        return {"answer": WAYS[name](clients, ASK)}

    server.raw = lambda body: raw
    graph = StateGraph(State).add_node(ask).add_edge(START, "ask").compile()
    with Supervisor(graph, db=tmp_path / "runs.db", sleep=recover) as supervisor:
        run = supervisor.run({"answer": ""})

    assert run.output == {"answer": "A plain answer."}
    assert is_wait(run.attempts[0].failure, run.attempts[1].repair)
    assert [request.text for request in server.requests] == ["Go."]
