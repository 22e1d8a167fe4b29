"""Runs of one process back off together from an endpoint, with real clients on loopback."""

import asyncio
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import anthropic
import openai
import pytest
from langchain_openai import ChatOpenAI

from recovery import Supervisor
from recovery.runtime.backoff import Backoff, PacedCall
from recovery.runtime.throttle import Throttle
from recovery.values import Error
from tests.intercept.server import ModelServer, Refusal
from tests.supervisor.kit import chain

LIMITED = Error(type="RateLimitError", message="", condition="rate_limit", retry_after=2)
DOWN = Error(type="ConnectionError", message="", condition="transient")
PAUSE = 1.0


@pytest.fixture
def server():
    """Turns away the first request, and notes when each one came."""

    def answer(request):
        served.arrivals.append((request.text, time.monotonic()))
        first = len(served.arrivals) == 1
        return Refusal(429, "Slow down.", headers={"retry-after": str(PAUSE)}) if first else "ok"

    with ModelServer(answer) as served:
        served.arrivals = []
        yield served
    assert not Backoff().throttles


def chat(server, **settings):
    settings = {"model": "m", "api_key": "key", "max_retries": 0, **settings}
    return ChatOpenAI(base_url=server.openai_url, **settings)


def asking(model):
    return chain(("ask", lambda state: {"log": [model.invoke(state["text"]).text]}))


def until_throttled():
    deadline = time.monotonic() + 30
    while not Backoff().throttles:
        assert time.monotonic() < deadline
        time.sleep(0.005)


def seconds_after_refusal(server, text):
    return dict(server.arrivals)[text] - server.arrivals[0][1]


@pytest.fixture
def holds(monkeypatch):
    """The calls that were told to wait."""
    held, delay = set(), Throttle.delay

    def watched(throttle, call, now):
        if seconds := delay(throttle, call, now):
            held.add(threading.get_ident())
        return seconds

    monkeypatch.setattr(Throttle, "delay", watched)
    return held


def test_another_supervisor_and_client_honour_retry_after(server):
    client = openai.OpenAI(base_url=server.openai_url, api_key="key", max_retries=0)

    def direct(state):
        client.chat.completions.create(model="m", messages=[{"role": "user", "content": "second"}])

    with ThreadPoolExecutor() as pool:
        first = pool.submit(Supervisor(asking(chat(server))).run, {"text": "first"})
        until_throttled()
        second = Supervisor(chain(direct)).run({})
    assert (first.result().status, second.status) == ("recovered", "succeeded")
    assert seconds_after_refusal(server, "second") >= PAUSE


@pytest.mark.parametrize("other", ["model", "api_key", "sleep"])
def test_other_endpoints_and_supervisors_with_a_sleep_are_not_held(server, holds, other):
    model = chat(server) if other == "sleep" else chat(server, **{other: "another"})
    second = Supervisor(asking(model), sleep=print if other == "sleep" else None)
    with ThreadPoolExecutor() as pool:
        first = pool.submit(Supervisor(asking(chat(server))).run, {"text": "first"})
        until_throttled()
        assert second.run({"text": "second"}).status == "succeeded"
    assert first.result().status == "recovered"
    assert threading.get_ident() not in holds


def test_held_task_leaves_its_loop_free_and_can_be_cancelled(server, holds):
    model = chat(server)

    async def ask(state):
        return {"log": [(await model.ainvoke(state["text"])).text]}

    async def both(supervisor):
        first = asyncio.create_task(supervisor.arun({"text": "first"}))
        await asyncio.to_thread(until_throttled)
        second = asyncio.create_task(supervisor.arun({"text": "second"}))
        while not holds and not second.done():
            await asyncio.sleep(0.005)
        second.cancel()
        return await first

    assert asyncio.run(both(Supervisor(chain(ask)))).status == "recovered"
    assert [text for text, _ in server.arrivals] == ["first", "first"]


def test_error_that_a_fallback_takes_holds_nobody(server, holds):
    supervisor = Supervisor(asking(chat(server).with_fallbacks([chat(server, model="spare")])))
    assert [supervisor.run({"text": text}).status for text in "ab"] == ["succeeded"] * 2
    assert [request.model for request in server.requests] == ["m", "spare", "m"]
    assert not holds


@pytest.mark.parametrize("sdk", ["openai", "anthropic"])
@pytest.mark.parametrize("way", ["sync", "async"])
def test_clients_own_retry_is_heard_and_paced_but_throttles_nothing(server, monkeypatch, sdk, way):
    seen = []

    def noting(name):
        method = getattr(PacedCall, name)

        def noted(call, locate, *errors):
            seen.append([(each.condition, each.retry_after) for each in errors if each] or name)
            assert not Backoff().throttles
            return method(call, locate, *errors)

        monkeypatch.setattr(PacedCall, name, noted)

    hold = "hold" if way == "sync" else "ahold"
    noting(hold)
    noting("report")
    body = {"model": "m", "max_tokens": 9, "messages": [{"role": "user", "content": "any"}]}
    if sdk == "openai":
        kind = openai.OpenAI if way == "sync" else openai.AsyncOpenAI
        api = kind(base_url=server.openai_url, api_key="key").chat.completions
    else:
        kind = anthropic.Anthropic if way == "sync" else anthropic.AsyncAnthropic
        api = kind(base_url=server.anthropic_url, api_key="key").messages

    def ask(state):
        api.create(**body)

    async def aask(state):
        await api.create(**body)

    run = asyncio.run(Supervisor(chain(ask if way == "sync" else aask)).arun({}))
    assert run.status == "succeeded"
    assert seen == [hold, [("rate_limit", PAUSE)], hold, "report"]


def test_dead_endpoint_fails_every_run(server):
    server.reset(lambda request: Refusal(429, "Slow down."))
    policy = {"rules": [{"do": [{"retry": {"times": 2, "wait": 0.02}}]}]}
    supervisor = Supervisor(asking(chat(server)), policy=policy)
    with ThreadPoolExecutor(6) as pool:
        runs = list(pool.map(supervisor.run, [{"text": "any"}] * 6))
    assert [(run.status, len(run.attempts)) for run in runs] == [("failed", 3)] * 6


def throttle_with_queue(error, calls):
    throttle = Throttle(0.0, error, 2.0)
    throttle.runs.add("run")
    throttle.queue += range(calls)
    return throttle


def sent(throttle, start, end):
    times = []
    for tick in range(round(start * 100), round(end * 100)):
        for call in [*throttle.queue]:
            if not throttle.delay(call, tick / 100):
                throttle.queue.remove(call)
                times.append(tick / 100)
    return times


def test_throttle_pauses_then_probes_then_speeds_up():
    throttle = throttle_with_queue(LIMITED, 50)
    probes = sent(throttle, 0, 4)
    assert len(probes) == 2
    assert 2 <= probes[0] <= 2.21
    throttle.refused(probes[1], 4, LIMITED)
    assert not sent(throttle, 4, 6)
    [probe] = sent(throttle, 6, 7)
    throttle.answered(probe, 7)
    assert 9 <= len(sent(throttle, 7, 8)) <= 12


def test_pauses_differ():
    assert len({throttle_with_queue(LIMITED, 1).delay(0, 0) for _ in range(5)}) == 5


def test_any_answer_ends_an_outage_but_not_a_rate_limit():
    down, limited = throttle_with_queue(DOWN, 1), throttle_with_queue(LIMITED, 1)
    for throttle in (down, limited):
        throttle.answered(-1, 0.5)
    assert (down.is_over(0.5), limited.is_over(0.5)) == (True, False)


def test_throttle_gives_up_on_an_endpoint_that_never_answers():
    throttle = throttle_with_queue(LIMITED, 5)
    for now in range(3, 42, 3):
        throttle.refused(now, now, LIMITED)
        assert not throttle.is_over(now)
    assert throttle.is_over(43)
