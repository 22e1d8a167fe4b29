"""What a real Temporal does to a run: cancellations, reused ids and payloads."""

import asyncio
import base64
import logging
import subprocess
import threading
import uuid
from contextlib import ExitStack

import pytest
from langchain_core.tools import tool
from langgraph.graph import START, StateGraph
from langgraph.types import interrupt

from benchmarks.fleet.servers import wait_until
from recovery import QueueError, Supervisor, UsageError, effect
from recovery.temporal import Client, Worker
from recovery.temporal.executions import Executions
from tests.servers.workflows import Packing, State
from tests.supervisor.kit import chain

pytestmark = pytest.mark.servers


@pytest.fixture
def serve(fleet, caplog):
    """Starts a worker in this process."""
    caplog.set_level(logging.INFO, "recovery.worker")

    def serve(graph, **options):
        supervisor = stack.enter_context(Supervisor(graph))
        worker = Worker(supervisor, queue=fleet.queue, **options)
        thread = threading.Thread(target=asyncio.run, args=[worker.serve()])
        thread.start()
        stack.callback(thread.join)
        stack.callback(worker.stop)
        return supervisor

    with ExitStack() as stack:
        yield serve


@pytest.fixture
def client(fleet):
    """No heartbeat comes during a test, so none can bring word of a cancellation."""
    with Client(queue=fleet.queue, failover_seconds=3600) as client:
        yield client


@pytest.fixture
def run_id():
    return uuid.uuid4().hex


@pytest.fixture
def tell_temporal(temporal, run_id):
    def tell(*command):
        command = [temporal.program, "workflow", *command, "-w", f"recovery/{run_id}"]
        return subprocess.run(command, capture_output=True, text=True)

    return tell


class Gate:
    """Holds a node until the test opens it."""

    def __init__(self):
        self.reached, self.opened = threading.Event(), threading.Event()

    def hold(self, state=None):
        self.reached.set()
        assert self.opened.wait(60)

    def open_after(self, action, *arguments):
        assert self.reached.wait(60)
        action(*arguments)
        self.opened.set()


def wait_for_log(caplog, text):
    wait_until(lambda: text in caplog.text, f"the worker to say {text!r}", 60)


def is_left(caplog):
    wait_for_log(caplog, "was left")


@pytest.mark.parametrize(
    ("how", "declared", "use_async"),
    [("cancel", True, False), ("cancel", False, True), ("terminate", True, True)],
)
def test_a_cancelled_run_makes_no_further_call_even_in_the_same_step(
    serve, client, run_id, tell_temporal, caplog, how, declared, use_async
):
    paid, gate = [], Gate()

    def pay(amount: int):
        """Pay."""
        paid.append(amount)

    call = effect("irreversible")(pay) if declared else lambda n: tool(pay).invoke({"amount": n})

    def work(state):
        call(1)
        gate.hold()
        call(2)

    serve(chain(work), use_async=use_async)
    client.submit({"log": []}, run_id=run_id)
    gate.open_after(tell_temporal, how)
    is_left(caplog)
    assert paid == [1]
    with pytest.raises(QueueError, match="Resume it"):
        client.result(run_id, timeout=60)
    client.resume(run_id)
    assert (client.result(run_id, timeout=60).status, paid) == ("succeeded", [1, 2])


@pytest.mark.parametrize("use_async", [False, True])
def test_a_cancellation_lets_a_call_under_way_finish(
    serve, client, run_id, tell_temporal, caplog, use_async
):
    done, shipping, thinking = [], Gate(), Gate()
    ship = effect("irreversible", name="ship")(lambda: shipping.hold() or done.append("ship"))
    pay = effect("irreversible", name="pay")(lambda: done.append("pay"))

    def think_and_pay(state):
        thinking.hold()
        try:
            pay()
        finally:
            threading.Timer(0.3, shipping.opened.set).start()

    graph = StateGraph(State).add_node(think_and_pay).add_node("ship", lambda state: ship())
    serve(graph.add_edge(START, "ship").add_edge(START, "think_and_pay"), use_async=use_async)
    client.submit({"log": []}, run_id=run_id)
    assert shipping.reached.wait(60)
    thinking.open_after(tell_temporal, "cancel")
    is_left(caplog)
    assert done == ["ship"]
    with pytest.raises(QueueError):
        client.result(run_id, timeout=60)
    client.resume(run_id)
    assert (client.result(run_id, timeout=60).status, done) == ("succeeded", ["ship", "pay"])


def test_an_act_waits_while_temporal_does_not_answer(serve, client, monkeypatch, caplog):
    paid, gate = [], Gate()
    pay = effect("irreversible", name="pay")(lambda: paid.append(1))
    serve(chain(("work", lambda state: gate.hold() or pay())))
    run_id = client.submit({"log": []})
    with monkeypatch.context() as silence:
        gate.open_after(silence.setattr, Executions, "is_wanted", lambda *asked: None)
        wait_for_log(caplog, "before an act")
        assert paid == []
    assert (client.result(run_id, timeout=60).status, paid) == ("succeeded", [1])


@pytest.mark.parametrize("ending", [["cancel"], ["terminate"], ["delete"]])
def test_submitting_a_cancelled_id_again_does_not_revive_it(
    serve, client, run_id, tell_temporal, caplog, ending, monkeypatch
):
    """`delete` does at once what Temporal does when its retention period is over."""
    monkeypatch.setattr("recovery.temporal.claim._FRESH_SECONDS", 0)
    ran, gate = [], Gate()
    serve(chain(("a", gate.hold), ("b", lambda state: ran.append("b"))))
    client.submit({"log": []}, run_id=run_id)

    def end():
        tell_temporal(*ending)
        if ending == ["delete"]:
            wait_until(lambda: tell_temporal("describe").returncode, "Temporal to forget", 60)

    gate.open_after(end)
    is_left(caplog)
    for _ in range(2):
        with pytest.raises(QueueError, match="Resume it"):
            client.result(run_id, timeout=60)
        client.submit({"log": []}, run_id=run_id)
    with pytest.raises(QueueError, match="Resume it"):
        client.result(run_id, timeout=60)
    assert ran == []
    client.resume(run_id)
    assert (client.result(run_id, timeout=60).status, ran) == ("succeeded", ["b"])


def test_a_run_that_is_cancelled_in_the_queue_never_begins(serve, client, run_id, tell_temporal):
    ran = []
    client.submit({"log": ["cancelled"]}, run_id=run_id)
    tell_temporal("cancel")
    serve(chain(("a", lambda state: ran.extend(state["log"]))))
    for _ in range(2):
        with pytest.raises(QueueError, match="new id"):
            client.result(run_id, timeout=60)
        client.submit({"log": ["again"]}, run_id=run_id)
    client.result(client.submit({"log": ["other"]}), timeout=60)
    assert ran == ["other"]


def test_an_id_whose_workflow_failed_can_be_submitted_again(serve, client, run_id):
    def config(submitted):
        if not submitted:
            raise UsageError("Name a region.")
        return submitted

    serve(chain(("a", lambda state: {})), config=config)
    with pytest.raises(UsageError, match="Name a region"):
        client.result(client.submit({"log": []}, run_id=run_id), timeout=60)
    client.submit({"log": []}, {"configurable": {"region": "eu"}}, run_id=run_id)
    assert client.result(run_id, timeout=60).status == "succeeded"


def test_a_worker_gets_each_dict_in_the_order_that_it_was_given(serve, client):
    given = {"z": 1, "a": {"y": [{"n": 1, "b": 2}], "c": 3}}

    def ask(state, config):
        answer = interrupt("?")
        return {
            "log": [repr(each) for each in (state["log"][0], config["configurable"]["x"], answer)]
        }

    serve(chain(ask))
    run_id = client.submit({"log": [given]}, {"configurable": {"x": given}})
    assert client.result(run_id, timeout=60).status == "paused"
    client.resume(run_id, answer=given)
    assert client.result(run_id, timeout=60).output["log"][1:] == [repr(given)] * 3


def test_a_codec_covers_inputs_answers_and_errors(serve, fleet, run_id, tell_temporal, monkeypatch):
    def config(submitted):
        if not submitted:
            raise UsageError("private error")
        return submitted

    def history():
        shown = tell_temporal("show", "--output", "json").stdout
        assert base64.b64encode(b"binary/packed").decode() in shown
        assert base64.b64encode(b"json/plain").decode() not in shown
        return shown

    serve(chain(("ask", lambda state: {"log": [interrupt("?")]})), config=config, codec=Packing())
    with Client(queue=fleet.queue, codec=Packing()) as client:
        with pytest.raises(UsageError, match="private error"):
            client.result(client.submit({"log": []}, run_id=run_id), timeout=60)
        assert "private" not in history()
        client.submit({"log": ["private input"]}, {"tags": ["private"]}, run_id=run_id)
        assert client.result(run_id, timeout=60).status == "paused"
        assert "private" not in history()
    with Client() as client:
        with pytest.raises(UsageError, match="RECOVERY_CODEC"):
            client.resume(run_id, answer="private answer")
        with pytest.raises(UsageError, match="binary/packed"):
            client.result(run_id)
    monkeypatch.setenv("RECOVERY_CODEC", "tests.servers.workflows:Packing")
    with Client() as client:
        client.resume(run_id, answer="private answer")
        assert client.result(run_id, timeout=60).output["log"][1] == "private answer"
    assert "private" not in history()


def test_a_worker_that_lacks_the_codec_says_so(serve, fleet, caplog):
    serve(chain(("a", lambda state: {})))
    Client(queue=fleet.queue, codec=Packing()).submit({"log": []})
    wait_for_log(caplog, "Give the codec")


@pytest.mark.parametrize(
    ("name", "message"), [("no.such:thing", "gives no codec"), ("os:sep", "The codec is a str")]
)
def test_what_is_no_codec_is_refused(monkeypatch, name, message):
    monkeypatch.setenv("RECOVERY_CODEC", name)
    with pytest.raises(UsageError, match=message):
        Client()
