"""The promises that are not about one shape of graph: drop-in, earned, bounded, one owner."""

import asyncio
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from langchain_core.callbacks import BaseCallbackHandler
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.config import get_stream_writer
from langgraph.graph import START, StateGraph
from langgraph.store.memory import InMemoryStore
from pydantic import BaseModel

from recovery import (
    Failure,
    PolicyError,
    RecoveryFailed,
    RunBusy,
    Supervisor,
    UnknownRun,
    UsageError,
    Verdict,
    effect,
)
from tests.supervisor.kit import (
    HINT,
    State,
    blaming,
    chain,
    needs_hint,
    nothing_bad,
    scripted,
    thread,
)


def talkative(nodes, **options):
    def note(state):
        get_stream_writer()("working")
        return {"text": "noted"}

    inner = chain(nodes("x"), note)
    return chain(nodes("a"), ("team", inner), nodes("z"), **options)


def without_ids(chunk):
    if isinstance(chunk, tuple) and chunk and isinstance(chunk[0], tuple):
        return (len(chunk[0]), *chunk[1:])
    return {**chunk, "ns": len(chunk["ns"])} if isinstance(chunk, dict) and "ns" in chunk else chunk


@pytest.mark.parametrize("version", ["v1", "v2"])
@pytest.mark.parametrize("subgraphs", [False, True])
@pytest.mark.parametrize("mode", [None, "values", "updates", "custom", ["updates", "custom"]])
def test_healthy_stream_equals_the_bare_one(nodes, mode, subgraphs, version):
    graph, options = (
        talkative(nodes),
        {"stream_mode": mode, "subgraphs": subgraphs, "version": version},
    )
    seen = []
    supervisor = Supervisor(graph, verify=lambda state: seen.append(state) is None)

    async def drain():
        return [chunk async for chunk in supervisor.astream({"log": []}, **options)]

    bare = [without_ids(chunk) for chunk in graph.stream({"log": []}, **options)]
    assert [without_ids(chunk) for chunk in supervisor.stream({"log": []}, **options)] == bare
    assert [without_ids(chunk) for chunk in asyncio.run(drain())] == bare
    assert seen == [graph.invoke({"log": []})] * 2


def test_rewind_is_announced_in_the_custom_stream_and_as_an_event(nodes):
    events = []
    graph = chain(nodes("a"), nodes.asking("b", needs_hint()))
    supervisor = Supervisor(graph, verify=nothing_bad, on_event=events.append, **blaming("b"))
    chunks = list(supervisor.stream({"log": []}, stream_mode=["updates", "custom"]))
    assert [mode for mode, _ in chunks] == ["updates", "updates", "custom", "updates"]
    assert chunks[2][1]["recovery"]["agents"] == ["b"]
    told = [event.type for event in events if not event.type.startswith("step")]
    assert told == ["run_started", "failure", "diagnosis", "rewind", "run_finished"]


def test_graph_config_and_history_are_as_without_a_supervisor(nodes):
    seen, started = [], []

    class Listener(BaseCallbackHandler):
        def on_chain_start(self, serialized, inputs, **kwargs):
            started.append(kwargs["name"])

    def look(state, config, runtime):
        seen.append(
            (config["configurable"]["user"], config["configurable"]["thread_id"], runtime.context)
        )

    saver = InMemorySaver()
    graph = chain(nodes("a"), look, checkpointer=saver)
    before = dict(vars(graph))
    for name, runner in (("bare", graph), ("ours", Supervisor(graph))):
        config = {"configurable": {"thread_id": name, "user": "u"}, "callbacks": [Listener()]}
        runner.invoke({"log": []}, config, context={"k": 1})
    histories = [
        [(s.values, s.next, s.metadata) for s in graph.get_state_history(thread(name))]
        for name in ("bare", "ours")
    ]
    assert histories[0] == histories[1]
    assert seen == [("u", "bare", {"k": 1}), ("u", "ours", {"k": 1})]
    assert started[:3] == started[3:]
    assert vars(graph) == before


def test_trace_holds_each_step(nodes):
    graph = chain(("a", lambda s: {"text": s["log"][0]}), nodes.asking("b", needs_hint()))
    with Supervisor(graph, verify=lambda state: Verdict(True, "fine")) as supervisor:
        run = supervisor.run({"log": ["in"]}, run_id="mine")
        stored = supervisor.get_run("mine")
    a, b = run.attempts[0].trace.steps
    assert (a.input, a.reads, a.output, a.goto) == (
        {"log": ["in"]},
        ("log",),
        {"text": "in"},
        ("b",),
    )
    assert (b.input, b.model_calls[0].reply) == ({"log": ["in"], "text": "in"}, "bad")
    assert (run.usage.tokens, run.attempts[0].trace.checks[0].message) == (15, "fine")
    assert stored.model_dump(mode="json") == run.model_dump(mode="json")


def test_secrets_in_config_and_context_are_not_stored(nodes, tmp_path):
    graph = chain(nodes.asking("a", needs_hint()), checkpointer=InMemorySaver())
    config = {
        "configurable": {"thread_id": "t", "login": "hunter-one"},
        "metadata": {"k": "hunter-two"},
    }
    with Supervisor(graph, verify=nothing_bad, db=tmp_path / "s" / "r.db", **blaming("a")) as ours:
        assert ours.run({"log": []}, config, context={"k": "hunter-three"}).status == "recovered"
    stored = b"".join(
        file.read_bytes() for file in (tmp_path / "s").glob("*.db*") if file.is_file()
    )
    assert b"You are a" in stored
    assert b"hunter" not in stored


def test_failed_run_leaves_the_thread_and_raises_its_own_exception(nodes):
    graph = chain(
        nodes("a"),
        nodes("b", lambda s: {"log": [1 / len(s["text"])]}),
        checkpointer=InMemorySaver(),
    )
    supervisor = Supervisor(graph)
    supervisor.invoke({"text": "x"}, thread())
    before = graph.get_state(thread())
    with pytest.raises(ZeroDivisionError) as raised:
        supervisor.invoke({"text": ""}, thread())
    assert any(note.startswith("Run ") for note in raised.value.__notes__)
    assert graph.get_state(thread()) == before


def test_other_failures_raise_with_the_run(nodes):
    with pytest.raises(RecoveryFailed) as raised:
        Supervisor(chain(nodes("a")), verify=lambda state: False).invoke({"log": []})
    assert raised.value.run.status == "failed"


def test_sqlite_savers_sync_and_async(nodes, tmp_path):
    file, options = str(tmp_path / "own.db"), {"verify": nothing_bad, **blaming("a")}

    async def turn():
        async with AsyncSqliteSaver.from_conn_string(file) as saver:
            graph = chain(nodes.asking("a", needs_hint()), checkpointer=saver)
            return await Supervisor(graph, **options).ainvoke({"log": []}, thread())

    assert asyncio.run(turn()) == {"log": ["a:good"]}
    with SqliteSaver.from_conn_string(file) as saver:
        graph = chain(nodes.asking("a", needs_hint()), checkpointer=saver)
        assert Supervisor(graph, **options).invoke({"log": []}, thread()) == {"log": ["a:good"] * 2}


def test_time_travel_by_checkpoint_id(nodes):
    graph = chain(nodes("a"), nodes.asking("b", needs_hint()), checkpointer=InMemorySaver())
    graph.invoke({"log": []}, thread())
    before_b = next(s for s in graph.get_state_history(thread()) if s.next == ("b",))
    output = Supervisor(graph, verify=nothing_bad, **blaming("b")).invoke(None, before_b.config)
    assert output == graph.get_state(thread()).values == {"log": ["a", "b:good"]}


def test_factory_is_called_with_the_config(supervise, nodes):
    def factory(config):
        return chain(nodes(config["configurable"]["node"]))

    assert supervise(factory).run({"log": []}, {"configurable": {"node": "n"}}).output == {
        "log": ["n"]
    }


class Answer(BaseModel):
    text: int


async def async_check(state, inputs, context):
    assert (inputs, context) == ({"log": []}, "c")
    return Verdict(False, "too short")


def bare_assert(state):
    assert state["log"] == []


def parses(state):
    Answer(text=state["log"][0])


@pytest.mark.parametrize(
    ("verify", "message"),
    [(async_check, "too short"), (bare_assert, "== []"), (parses, "valid integer")],
)
def test_verifier_message_is_the_evidence(supervise, nodes, verify, message):
    policy = {"version": 1, "budget": {"repairs": 0}}
    driver = supervise(chain(nodes("a")), verify=[lambda s: True, verify], policy=policy)
    failure = driver.run({"log": []}, context="c").attempts[0].failure
    assert failure.kind == "verifier"
    assert message in failure.message


@pytest.mark.parametrize("verify", [lambda s: None, lambda s: "yes", lambda s: s["missing"]])
def test_bug_in_the_verifier_stops_at_once(supervise, nodes, verify):
    run = supervise(chain(nodes("a")), verify=verify).run({"log": []})
    assert (run.status, nodes.ran["a"]) == ("failed", 1)
    assert "bug in the verifier" in run.reason


def test_own_detector(supervise, nodes):
    def rude(trace):
        return (
            Failure(kind="rude", message="said bad", step=0)
            if "bad" in repr(trace.output)
            else None
        )

    run = supervise(chain(nodes.asking("a", needs_hint())), detectors=[rude], **blaming("a"))
    assert [a.failure and a.failure.kind for a in run.run({"log": []}).attempts] == ["rude", None]


@pytest.mark.parametrize(
    ("budget", "executions"), [({"repairs": 2}, 3), ({"tokens": 15}, 2), ({"seconds": 250}, 3)]
)
def test_budget(supervise, nodes, budget, executions):
    graph = chain(nodes.asking("a", scripted(lambda prompt: "bad")))
    options = blaming("a", do=[{"retry": {"times": 4}}], budget=budget)
    driver = supervise(graph, verify=nothing_bad, clock=lambda: 100.0 * nodes.ran["a"], **options)
    run = driver.run({"log": []})
    assert (run.status, nodes.ran["a"]) == ("failed", executions)
    assert f"budget.{next(iter(budget))}" in run.reason


def test_stop_holds_when_a_node_catches_everything(supervise, nodes):
    model = scripted(lambda prompt: "bad")

    def greedy(state):
        for n in range(4 if nodes.ran["a"] > 1 else 1):
            try:
                model.invoke(str(n))
            except BaseException:
                continue
        return {"text": "good" if nodes.ran["a"] > 1 else "bad"}

    options = blaming("a", budget={"tokens": 25})
    run = supervise(chain(nodes("a", greedy), nodes("z")), verify=nothing_bad, **options).run(
        {"log": []}
    )
    assert (run.status, len(model.prompts), nodes.ran["z"]) == ("failed", 1 + 2, 1)


def test_hung_step_times_out_and_cannot_land_its_effect(supervise, nodes):
    paid, wake, ended = [], threading.Event(), threading.Event()
    pay = effect("irreversible", name="pay")(lambda amount: paid.append(amount))

    def work(state):
        if nodes.ran["work"] > 1:
            wake.set()
            assert ended.wait(30)
            return {"log": [pay(2)]}
        try:
            wake.wait(30)
            return {"log": [pay(1)]}
        finally:
            ended.set()

    # The first execution alone is late: the clock jumps once, while it hangs.
    policy = {"version": 1, "detect": {"step_timeout": 0.05}}
    graph = chain(("team", chain(nodes("work", work))))
    run = supervise(graph, policy=policy, clock=lambda: min(nodes.ran["work"], 1)).run({"log": []})
    assert (run.status, run.attempts[0].failure.kind, paid) == ("recovered", "timeout", [2])


def test_async_sibling_finishes_before_the_failure_is_handled(nodes):
    failed = asyncio.Event()

    async def slow(state):
        nodes.count("slow")
        await failed.wait()
        await asyncio.sleep(0.05)
        return {"log": ["slow"]}

    async def flaky(state):
        if not failed.is_set():
            failed.set()
            raise ConnectionError
        return {"log": ["flaky"]}

    builder = StateGraph(State).add_node(slow).add_node(flaky)
    graph = builder.add_edge(START, "slow").add_edge(START, "flaky").compile()
    run = asyncio.run(Supervisor(graph, sleep=lambda seconds: None).arun({"log": []}))
    assert (run.output, nodes.ran["slow"]) == ({"log": ["flaky", "slow"]}, 1)


def test_live_owner_is_refused(nodes):
    def meddle(state):
        with pytest.raises(RunBusy):
            Supervisor(graph).resume("r")
        return {"log": ["refused"]}

    graph = chain(meddle)
    assert Supervisor(graph).run({"log": []}, run_id="r").output == {"log": ["refused"]}


def test_runs_on_one_thread_take_turns(nodes):
    steps = (nodes(name, lambda s: {"log": [s["text"]]}) for name in "abc")
    graph = chain(*steps, checkpointer=InMemorySaver())
    supervisor = Supervisor(graph)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda text: supervisor.invoke({"text": text}, thread()), "wxyz"))
    log = graph.get_state(thread()).values["log"]
    assert sorted(log[::3]) == list("wxyz")
    assert log == [text for text in log[::3] for _ in range(3)]


def test_observe_changes_nothing(nodes):
    def remember(state, *, store):
        store.put(("m",), "k", {"v": 1})
        return {"log": [1 / len(state["text"])]}

    store = InMemoryStore()
    graph = chain(
        nodes.asking("a", needs_hint()), remember, checkpointer=InMemorySaver(), store=store
    )
    supervisor = Supervisor(graph, verify=nothing_bad, policy="observe")
    assert supervisor.invoke({"text": "x"}, thread()) == {"text": "x", "log": ["a:bad", 1.0]}
    run = supervisor.run({"text": ""}, thread())
    assert (run.status, len(run.attempts), store.get(("m",), "k").value) == ("failed", 1, {"v": 1})
    assert run.attempts[0].diagnosis.suspects
    assert graph.get_state(thread()).next == ("remember",)


def test_guidance_stays_out_of_the_thread(nodes):
    saver = InMemorySaver()
    graph = chain(nodes.asking("a", needs_hint()), checkpointer=saver)
    Supervisor(graph, verify=nothing_bad, **blaming("a")).invoke({"log": []}, thread())
    history = repr(list(saver.list(thread())))
    assert "a:good" in history
    assert HINT not in history
    assert "a:bad" not in history


def test_misuse_is_refused_with_the_remedy(nodes):
    graph = chain(nodes("a"))
    with pytest.raises(UsageError, match="Pass a compiled graph"):
        Supervisor("graph.py")
    with pytest.raises(UsageError, match="Give it one parameter"):
        Supervisor(graph, verify=lambda state, answer: True)
    with pytest.raises(PolicyError, match="cancel"):
        Supervisor(
            graph, policy={"version": 1, "tools": {"t": {"effect": "reversible", "undo": "cancel"}}}
        )
    with pytest.raises(UnknownRun):
        Supervisor(graph).resume("nothing")
    run = Supervisor(graph).run({"log": []}, run_id="once")
    with pytest.raises(UsageError, match="once"):
        Supervisor(graph).run({"log": []}, run_id=run.id)
    assert Supervisor(graph).resume(run.id).status == "succeeded"
    assert nodes.ran["a"] == 1


def test_supervised_run_does_not_import_litellm():
    program = """
import sys, recovery
assert "langgraph" not in sys.modules
from tests.supervisor.kit import *
graph = chain(Nodes().asking("a", needs_hint()))
assert recovery.Supervisor(graph, verify=nothing_bad).run({"log": []}).attempts[1]
assert "litellm" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", program], check=True)
