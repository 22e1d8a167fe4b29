"""The judge's requests, through real LiteLLM to a loopback server."""

import json
import os
import subprocess
import sys
import threading

import pytest

from recovery.attribution import Context, Judge, attribute
from recovery.errors import UsageError
from recovery.values import Error, Failure
from tests.attribution.server import Refusal, Thinking, careful_reader, reply
from tests.attribution.traces import WRONG, chat

EVIDENCE = attribute(chat(), WRONG, Context(method="evidence"))


def fell_back(diagnosis, saying):
    assert diagnosis.method == "evidence"
    assert diagnosis.suspects == EVIDENCE.suspects
    assert saying in " ".join(diagnosis.warnings)


def test_usage_and_cost_are_what_the_provider_billed(server, judge, diagnose):
    usage = diagnose(chat(), judge=judge("openai/gpt-4o-mini"), cost_usd=1).usage
    assert (usage.model_calls, usage.tokens) == (1, sum(server.billed))
    assert usage.cost_usd == pytest.approx(usage.input_tokens * 15e-8 + usage.output_tokens * 6e-7)


def test_a_model_without_a_price_warns_only_when_cost_is_limited(diagnose):
    assert "cost_usd is not enforced" in diagnose(chat(), cost_usd=1).warnings[0]
    assert diagnose(chat()).warnings == []


def test_a_rate_limit_is_waited_out_for_as_long_as_asked(server, diagnose, waits):
    limit = Refusal(429, "slow down", {"Retry-After": "7"})
    server.answer = lambda request: careful_reader(request) if waits else limit
    assert diagnose(chat()).suspects[0].step == 4
    assert (waits, len(server.requests)) == ([7], 2)


def test_a_wait_longer_than_the_budget_is_not_begun(server, diagnose, waits):
    server.answer = lambda request: Refusal(429, "slow down", {"Retry-After": "40"})
    fell_back(diagnose(chat(), seconds=30), "RateLimitError")
    assert (waits, len(server.requests)) == ([], 1)


def test_an_outage_gets_the_stated_retries_and_no_hidden_ones(server, judge, diagnose, waits):
    server.answer = lambda request: Refusal(503, "overloaded")
    diagnosis = diagnose(chat(), "step-by-step", judge=judge(retries=2, concurrency=1))
    fell_back(diagnosis, "overloaded")
    assert len(server.requests) == diagnosis.usage.model_calls == 3
    assert len(waits) == 2


@pytest.mark.parametrize(
    "refusal", [Refusal(401, "Incorrect API key"), Refusal(429, "You exceeded your current quota")]
)
def test_bad_credentials_and_exhausted_quota_are_asked_once(server, judge, diagnose, refusal):
    server.answer = lambda request: refusal
    fell_back(diagnose(chat(), "panel", judge=judge(concurrency=1)), refusal.message)
    assert len(server.requests) == 1


def test_a_silent_judge_times_out_and_its_prompt_is_counted(server, judge, diagnose):
    over = threading.Event()
    server.answer = lambda request: str(over.wait(20))
    diagnosis = diagnose(chat(), judge=judge(timeout=0.1, retries=0))
    over.set()
    fell_back(diagnosis, "Timeout")
    assert diagnosis.usage.input_tokens > 0


@pytest.mark.parametrize(
    ("reply", "saying"),
    [
        ("I blame the weather.", "no JSON object"),
        ("", "no JSON object"),
        ('{"a":' * 3000, "no JSON object"),
        ({"culprit": 3}, "`suspects`"),
        (reply(True), "step"),
        (reply(99), "step 99"),
        (reply(-1), "step -1"),
        (reply(4, confidence=float("nan")), "confidence"),
    ],
    ids=range(8),
)
def test_nonsense_is_paid_for_and_leaves_evidence_in_force(server, diagnose, reply, saying):
    server.answer = lambda request: reply
    diagnosis = diagnose(chat())
    fell_back(diagnosis, saying)
    assert (diagnosis.usage.model_calls, diagnosis.usage.tokens) == (2, sum(server.billed))


def test_the_second_chance_says_what_was_wrong(server, diagnose):
    server.answer = lambda request: reply(4 if "named step 99" in request.prompt else 99)
    assert diagnose(chat()).suspects[0].step == 4


def test_a_loosely_written_reply_is_understood(server, diagnose):
    loose = json.dumps(reply("4", kind="Invented Result", confidence=80, guidance=None))
    server.answer = lambda request: f"<think>{json.dumps(reply(1))}</think>So {{x}}:```{loose}```"
    best = diagnose(chat()).suspects[0]
    assert (best.step, best.kind, best.confidence) == (4, "invented_result", 0.8)


def test_a_confidence_just_over_one_is_not_one_percent(server, diagnose):
    server.answer = lambda request: reply(4, confidence=1.0000000000000002)
    assert diagnose(chat()).suspects[0].confidence == 1


def test_an_endpoint_without_response_format_is_remembered(server, judge, diagnose):
    server.answer = lambda r: Refusal(400, "unknown field") if r.format else careful_reader(r)
    plain = judge()
    for _ in range(2):
        assert diagnose(chat(), judge=plain).suspects[0].step == 4
    assert [r.format for r in server.requests] == ["json_schema", "json_object", None, None]


def test_the_window_is_known_given_or_small(judge):
    assert judge("openai/gpt-4o-mini").window == 128_000
    assert judge("openai/gpt-4o-mini", window=9000).window == 9000
    assert judge().window == 4096


def test_a_context_error_shrinks_the_window_for_good(server, judge, diagnose):
    server.window, trace, hopeful = 3000, chat(20, words=400), judge(window=100_000)
    assert diagnose(trace, judge=hopeful).suspects[0].step == 4
    before = len(server.requests)
    assert diagnose(trace, judge=hopeful).suspects[0].step == 4
    assert before > 1
    assert len(server.requests) == before + 1


@pytest.mark.parametrize(
    ("options", "served"), [({}, 8192), ({"window": 20_000}, 20_000), ({"num_ctx": 3000}, 3000)]
)
def test_ollama_is_asked_to_serve_the_whole_window(server, judge, diagnose, options, served):
    ollama = judge("ollama_chat/qwen3:8b", **options)
    assert diagnose(chat(40, words=400), judge=ollama).suspects[0].step == 4
    (request,) = server.requests
    assert request.body["options"]["num_ctx"] == served
    assert served / 2 < request.tokens + request.body["options"]["num_predict"] <= served


def test_a_prompt_that_is_cut_in_silence_is_sent_again_shorter(server, judge, diagnose):
    server.reads = 2050
    server.answer = lambda r: careful_reader(r) if r.tokens <= server.reads else reply(1)
    diagnosis = diagnose(chat(20, words=400), judge=judge(window=32_000))
    assert diagnosis.suspects[0].step == 4
    assert "read only 2,050 tokens" in diagnosis.warnings[0]
    assert (len(server.requests), diagnosis.usage.tokens) == (2, sum(server.billed))


def reasoning_model(request):
    if "max_tokens" in request.body:
        return Refusal(400, "'max_tokens' is not supported. Use 'max_completion_tokens' instead.")
    if "temperature" in request.body:
        return Refusal(400, "Unsupported value: 'temperature' does not support 0 with this model.")
    return Thinking(1800, careful_reader(request))


@pytest.mark.parametrize("model", ["azure/our-judge", "openai/alias", "litellm_proxy/alias"])
@pytest.mark.parametrize("method", ["all-at-once", "step-by-step"])
def test_an_unlisted_reasoning_model_is_found_out_once(server, judge, diagnose, model, method):
    server.answer, unlisted = reasoning_model, judge(model, window=32_000)
    diagnosis = diagnose(chat(), method, judge=unlisted)
    assert (diagnosis.method, diagnosis.suspects[0].step, diagnosis.warnings) == (method, 4, [])
    server.requests.clear()
    assert diagnose(chat(), judge=unlisted).suspects[0].step == 4
    assert [request.format for request in server.requests] == ["json_schema"]


@pytest.mark.parametrize("shown", ["", "Let me see.", f"<think>Perhaps {json.dumps(reply(1))}"])
def test_a_reply_spent_on_thought_is_asked_for_with_more_room(server, judge, diagnose, shown):
    server.answer = lambda request: Thinking(1800, careful_reader(request), shown)
    assert diagnose(chat(), judge=judge("hosted_vllm/qwen")).suspects[0].step == 4
    assert len(server.requests) == 2


def test_endless_thought_ends_in_a_warning(server, diagnose):
    server.answer = lambda request: Thinking(10**6, {}, f"<think>Perhaps {json.dumps(reply(1))}")
    fell_back(diagnose(chat()), "cut off")
    assert len(server.requests) == 3


def test_a_window_too_small_for_any_question_ends_in_a_warning(server, diagnose):
    server.window = 100
    fell_back(diagnose(chat()), "context size")


@pytest.mark.parametrize("method", ["all-at-once", "step-by-step", "panel", "hypotheses", "search"])
@pytest.mark.parametrize("tokens", [0, 500, 2000, 7000])
def test_the_token_budget_is_never_passed(server, diagnose, method, tokens):
    diagnosis = diagnose(chat(30, 25, words=200), method, tokens=tokens)
    assert diagnosis.usage.tokens == sum(server.billed) <= tokens
    assert bool(server.billed) == (tokens >= 2000)


def test_the_cost_budget_shortens_the_prompt(judge, diagnose):
    trace, priced = chat(20, words=400), judge("openai/gpt-4o")
    free, limited = diagnose(trace, judge=priced), diagnose(trace, judge=priced, cost_usd=0.015)
    assert 0 < limited.usage.cost_usd <= 0.015 < free.usage.cost_usd
    assert limited.suspects[0].step == 4


def test_no_request_starts_after_the_deadline(server, judge, diagnose):
    slow = judge(concurrency=1, clock=lambda: 10.0 * len(server.requests))
    fell_back(diagnose(chat(), "step-by-step", judge=slow, seconds=25), "more time")
    assert len(server.requests) == 3


@pytest.mark.parametrize("method", ["auto", "panel"])
def test_a_providers_error_is_not_put_to_the_judge(server, diagnose, method):
    error = Error(type="RateLimitError", message="429", condition="rate_limit")
    diagnose(chat(live=True), method, Failure(kind="exception", message="", step=8, error=error))
    assert server.requests == []


def test_a_name_and_the_environment_are_enough_and_nothing_is_printed(server):
    server.answer = lambda r: careful_reader(r) if server.requests[1:] else Refusal(500, "oops")
    script = """
import sys
from recovery.attribution import Context
from recovery.attribution import Judge
from recovery.attribution import attribute
from recovery.attribution.dispatch import check_method
from tests.attribution.traces import WRONG, chat
judge = Judge("openai/scripted", sleep=lambda seconds: None)
check_method("panel", judge)
attribute(chat(), WRONG)
assert not {"litellm", "numpy"} & set(sys.modules)
assert attribute(chat(), WRONG, Context(method="all-at-once", judge=judge)).suspects[0].step == 4
"""
    env = {k: v for k, v in os.environ.items() if not k.startswith(("OPENAI", "LITELLM"))}
    env |= {"OPENAI_API_BASE": server.url, "PYTHONPATH": os.pathsep.join(sys.path)}
    done = subprocess.run([sys.executable, "-c", script], env=env, capture_output=True, text=True)
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")


@pytest.mark.parametrize("options", [{"model": " "}, {"window": 100}, {"concurrency": 0}])
def test_bad_settings_are_refused(options):
    with pytest.raises(UsageError, match=next(iter(options))):
        Judge(**{"model": "openai/x", **options})
