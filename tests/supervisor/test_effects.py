"""Every cell of the effects table, and the decisions that end an escalation."""

import asyncio

import pytest
from langchain.agents import create_agent
from langchain_core.messages import HumanMessage
from langchain_core.tools import tool
from langgraph.graph import START, StateGraph
from langgraph.types import RetryPolicy, Send
from ruamel.yaml import YAML

from recovery import Decision, Supervisor, UsageError, effect
from tests.supervisor.kit import HINT, State, blaming, calls, chain, nothing_bad, scripted
from tests.supervisor.world import World, declared, planned


@pytest.mark.parametrize(
    ("kind", "first", "second", "log"),
    [
        ("none", "a", "a", ["a", "a"]),
        ("idempotent", "a", "a", ["a", "a"]),
        ("reversible", "a", "a", ["a"]),
        ("irreversible", "a", "a", ["a"]),
        (None, "a", "a", ["a"]),
        ("irreversible", "a a", "a a", ["a", "a"]),
        ("none", "a", "b", ["a", "b"]),
        ("idempotent", "a", "b", ["a", "b"]),
        ("reversible", "a", "b", ["a", "undo a (receipt 1)", "b"]),
        ("reversible", "a b", "a c", ["a", "b", "undo b (receipt 2)", "c"]),
        (
            "reversible",
            "a b",
            "c",
            ["a", "b", "undo b (receipt 2)", "undo a (receipt 1)", "c"],
        ),
        (None, "", "a b", ["a", "b"]),
        ("idempotent", "a", "", ["a"]),
        ("reversible", "a b", "", ["a", "b", "undo b (receipt 2)", "undo a (receipt 1)"]),
    ],
)
def test_same_changed_and_abandoned_calls(supervise, kind, first, second, log):
    world = World()
    run = supervise(planned(world, first, second), **declared(world, kind)).run({"log": []})
    assert run.status == "recovered"
    assert world.log == log
    assert run.warnings == []


def test_recorded_result_is_what_the_workflow_gets(supervise):
    world = World()
    run = supervise(planned(world, "a", "a"), **declared(world, "irreversible")).run({"log": []})
    assert run.output["log"] == ["receipt 1"]
    assert run.attempts[1].trace.steps[1].tool_calls[0].outcome == "replayed"
    assert [(e.tool, e.state, e.result) for e in run.effects] == [("act", "done", "receipt 1")]


@pytest.mark.parametrize(
    ("kind", "first", "second", "asked", "after_run_anyway"),
    [
        (None, "a", "b", "changed_effect", ["a", "b"]),
        (None, "a", "a a", "repeated_effect", ["a", "a"]),
        (None, "a", "a b", "repeated_effect", ["a", "b"]),
        ("irreversible", "a a", "a a a", "repeated_effect", ["a", "a", "a"]),
        ("reversible", "a", "a b", "repeated_effect", ["a", "b"]),
    ],
)
def test_replacing_or_adding_to_an_act_waits(
    supervise, kind, first, second, asked, after_run_anyway
):
    world = World()
    driver = supervise(planned(world, first, second), **declared(world, kind))
    run = driver.run({"log": []})
    assert (run.status, run.escalation.kind, world.log) == ("escalated", asked, first.split())
    run = driver.resume(run, decision="run_anyway")
    assert (run.status, world.log) == ("recovered", after_run_anyway)


@pytest.mark.parametrize("kind", [None, "irreversible"])
@pytest.mark.parametrize(("decision", "status"), [("happened", "recovered"), ("give_up", "failed")])
def test_result_that_leaves_an_act_out_is_not_recovered(supervise, kind, decision, status):
    world = World()
    driver = supervise(planned(world, "a", ""), **declared(world, kind))
    run = driver.run({"log": []})
    assert (run.status, run.escalation.kind) == ("escalated", "unreported_effect")
    run = driver.resume(run, decision=decision)
    assert (run.status, world.log, run.effects[0].state) == (status, ["a"], "abandoned")


@pytest.mark.parametrize(
    ("kind", "fails", "second", "line", "log"),
    [
        (None, 0, "b", "tools: {act: {effect: none}}", ["a", "b"]),
        (None, 0, "", "tools: {act: {effect: none}}", ["a"]),
        ("irreversible", 0, "b", "tools: {act: {ignore: [what]}}", ["a"]),
        ("irreversible", 0, "a b", "tools: {act: {effect: idempotent}}", None),
        ("irreversible", 1, "a", "tools: {act: {did_not_happen: [ConnectionError]}}", ["a", "a"]),
    ],
)
def test_the_escalations_policy_line_settles_it(supervise, kind, fails, second, line, log):
    world = World(fails)
    graph, options = planned(world, "a", second), declared(world, kind)
    if fails:
        options = declared(world, kind, "work", do=["retry"]) | {"verify": None}
    run = supervise(graph, **options).run({"log": []})
    assert run.escalation.policy_line == line
    assert line in run.escalation.question

    tools = options["policy"]["tools"]
    tools["act"] = tools.get("act", {}) | YAML(typ="safe").load(line)["tools"]["act"]
    world.log, world.fails = [], fails
    assert supervise(graph, **options).run({"log": []}).status == "recovered"
    assert world.log == (log or ["a", "a", "b"])


def test_blamed_undeclared_call_gives_its_recorded_result(supervise):
    world = World()
    work = lambda state: {"text": world.act.invoke({"what": "a"})}  # noqa: E731
    options = blaming("work", tool="act", do=["retry"])
    driver = supervise(chain(("work", work)), verify=lambda s: "2" in s["text"], **options)
    run = driver.run({"log": []})
    assert (run.status, world.log) == ("failed", ["a"])


@pytest.mark.parametrize(
    ("decision", "status", "log"),
    [
        ("run_anyway", "recovered", ["a", "b"]),
        ("happened", "recovered", ["a"]),
        ("give_up", "failed", ["a"]),
    ],
)
def test_changed_irreversible_call_waits_for_a_person(supervise, decision, status, log):
    world = World()
    graph, options = planned(world, "a", "b"), declared(world, "irreversible")
    run = supervise(graph, **options).run({"log": []})
    assert (run.status, run.escalation.kind, world.log) == ("escalated", "changed_effect", ["a"])
    assert '"what": "a"' in run.escalation.question
    assert '"what": "b"' in run.escalation.question

    later = supervise(graph, **options)
    assert later.resume(run).status == "escalated"
    assert later.resume(run, decision=decision).status == status
    assert world.log == log


def test_person_can_guide_the_step_that_changed_the_call(supervise):
    world = World()
    model = scripted(lambda p: "good a" if "Keep a" in p else "good b" if HINT in p else "bad a")
    graph = chain(
        ("plan", lambda s: {"text": model.invoke("plan").text}),
        ("work", lambda s: {"log": [world.act.invoke({"what": s["text"].split()[1]})]}),
    )
    driver = supervise(graph, **declared(world, "irreversible"))
    run = driver.run({"log": []})
    with pytest.raises(UsageError, match="needs its text"):
        driver.resume(run, decision="guidance")
    with pytest.raises(UsageError, match="Choose from: happened"):
        driver.resume(run, decision="approve")
    run = driver.resume(run, decision=Decision("guidance", guidance="Keep a."))
    assert (run.status, world.log) == ("recovered", ["a"])


@pytest.mark.parametrize("kind", ["none", "idempotent"])
def test_unknown_outcome_runs_again_unless_guarded(supervise, kind):
    world = World(fails=1)
    options = declared(world, kind, "work", do=["retry"]) | {"verify": None}
    run = supervise(planned(world, "a", "a"), **options).run({"log": []})
    assert (run.status, world.log) == ("recovered", ["a", "a"])


@pytest.mark.parametrize("kind", [None, "reversible", "irreversible"])
@pytest.mark.parametrize(
    ("decision", "log", "receipt"),
    [
        (Decision("happened", result="by phone"), ["a"], "by phone"),
        ("run-anyway", ["a", "a"], "receipt 2"),
    ],
)
def test_unknown_outcome_of_a_guarded_call_escalates(supervise, kind, decision, log, receipt):
    world = World(fails=1)
    graph = planned(world, "a", "a")
    options = declared(world, kind, "work", do=["retry"]) | {"verify": None}
    run = supervise(graph, **options).run({"log": []})
    assert (run.status, run.escalation.kind, world.log) == ("escalated", "unknown_outcome", ["a"])
    assert "the line dropped" in run.escalation.question
    run = supervise(graph, **options).resume(run, decision=decision)
    assert (run.status, world.log, run.output["log"]) == ("recovered", log, [receipt])


def test_workflow_that_retries_an_unknown_call_itself_is_stopped(supervise):
    world = World(fails=1)

    def work(state):
        for _ in range(3):
            try:
                return {"log": [world.act.invoke({"what": "a"})]}
            except BaseException:
                continue
        return {"log": ["gave up"]}

    driver = supervise(chain(work), **declared(world, "irreversible"))
    run = driver.run({"log": []})
    assert (run.status, world.log) == ("escalated", ["a"])
    run = driver.resume(run, decision=Decision("happened", result="yes"))
    assert (run.status, run.output["log"], world.log) == ("succeeded", ["yes"], ["a"])


def test_failed_run_undoes_and_escalated_run_keeps(supervise):
    world = World()
    graph = planned(world, "a b", "a b")
    driver = supervise(graph, **declared(world, "reversible", do=["escalate"]))
    run = driver.run({"log": []})
    assert (run.status, world.log) == ("escalated", ["a", "b"])
    run = driver.resume(run, decision="give_up")
    assert (run.status, world.log[2:]) == ("failed", ["undo b (receipt 2)", "undo a (receipt 1)"])
    assert [each.state for each in run.effects] == ["undone", "undone"]


@pytest.mark.parametrize(("decision", "undos"), [("happened", 1), ("run_anyway", 2)])
def test_failed_undo_escalates(supervise, decision, undos):
    world, tries = World(), []

    async def cancel(arguments, result):
        tries.append(arguments)
        assert len(tries) > 1, "the desk is closed"

    options = declared(world, "reversible") | {"undo": [cancel]}
    driver = supervise(planned(world, "a", "b"), **options)
    run = driver.run({"log": []})
    assert (run.status, run.escalation.kind, world.log) == ("escalated", "undo_failed", ["a"])
    run = driver.resume(run, decision=decision)
    assert (run.status, world.log, len(tries)) == ("recovered", ["a", "b"], undos)


def test_retry_policy_does_not_repeat_a_declared_effect(supervise, nodes):
    world = World()

    def work(state):
        receipt = world.act.invoke({"what": "a"})
        if nodes.ran["work"] < 3:
            raise ConnectionError
        return {"log": [receipt]}

    retry = RetryPolicy(initial_interval=0, jitter=False)
    builder = StateGraph(State).add_node(nodes("work", work), retry_policy=retry)
    graph = builder.add_edge(START, "work").compile()
    run = supervise(graph, **declared(world, "irreversible")).run({"log": []})
    assert (run.status, run.output["log"], world.log) == ("succeeded", ["receipt 1"], ["a"])


def test_new_parallel_payment_does_not_pass_for_a_changed_one(supervise):
    world = World()
    model = scripted(lambda prompt: "good c a b" if HINT in prompt else "bad x a b")

    def pay(item):
        return {"log": [] if item["what"] == "x" else [world.act.invoke(item)]}

    builder = StateGraph(State).add_node("plan", lambda s: {"text": model.invoke("go").text})
    builder.add_node(pay).add_edge(START, "plan")
    builder.add_conditional_edges(
        "plan", lambda s: [Send("pay", {"what": what}) for what in s["text"].split()[1:]]
    )
    driver = supervise(builder.compile(), **declared(world, "irreversible"))
    run = driver.run({"log": []})
    assert (run.escalation.kind, run.escalation.arguments["what"]) == ("repeated_effect", "c")
    run = driver.resume(run, decision="run_anyway")
    assert (run.status, sorted(world.log)) == ("recovered", ["a", "b", "c"])


def test_replayed_tool_message_answers_the_new_call_id(supervise):
    world = World()

    def script(prompt, messages):
        if messages[-1].type == "tool":
            return "good" if HINT in prompt else "bad"
        return calls("act", messages * (1 + (HINT in prompt)), what="a")

    agent = create_agent(scripted(script), [world.act])
    driver = supervise(agent, **declared(world, "irreversible", "model"))
    run = driver.run({"messages": [HumanMessage("go")]})
    assert (run.status, world.log) == ("recovered", ["a"])
    if not isinstance(run.output["messages"][1], dict):
        assert run.output["messages"][2].tool_call_id == "call-act-2"


@pytest.mark.parametrize("tools", [{}, {"delegate": "irreversible"}])
def test_tool_around_the_blamed_step_runs_unless_declared_to_act(supervise, nodes, tools):
    world = World()
    inner = chain(
        ("pay", lambda s: {"log": [world.act.invoke({"what": "a"})]}),
        nodes.asking("write", scripted(lambda prompt: "good" if HINT in prompt else "bad")),
    )

    @tool
    def delegate() -> str:
        """Hand the work over."""
        return inner.invoke({"log": []})["log"][-1]

    graph = chain(("boss", lambda s: {"text": delegate.invoke({})}))
    driver = supervise(graph, verify=nothing_bad, **blaming("write", tools=tools))
    run = driver.run({"log": []})
    if tools:
        assert "the step to repair lies inside it" in run.escalation.question
        run = driver.resume(run, decision="run_anyway")
    assert (run.status, run.output["text"], world.log) == ("recovered", "write:good", ["a"])


def test_blocked_tool_does_not_run_even_if_it_is_asked_for(supervise):
    world = World()

    def script(prompt, messages):
        return "bad" if messages[-1].type == "tool" else calls("act", messages, what="a")

    options = declared(world, "none", "model", tool="act", do=["block_tool"])
    agent = create_agent(scripted(script), [world.act])
    run = supervise(agent, **options).run({"messages": [HumanMessage("go")]})
    assert world.log == ["a"]
    assert run.attempts[1].failure.kind == "rejected_call"


def test_effect_that_outlives_its_failed_step_is_waited_for(nodes):
    async def scenario():
        diagnosed, loop = asyncio.Event(), asyncio.get_running_loop()
        paying = asyncio.Event()

        @effect("irreversible")
        async def pay():
            paying.set()
            await diagnosed.wait()
            nodes.count("pay")
            return "paid"

        async def flaky():
            await paying.wait()
            if not diagnosed.is_set():
                raise ConnectionError

        async def work(state):
            return {"log": await asyncio.gather(pay(), flaky())}

        def on_event(event):
            if event.type == "diagnosis":
                loop.call_soon_threadsafe(loop.call_later, 0.2, diagnosed.set)

        supervisor = Supervisor(chain(work), on_event=on_event, sleep=lambda seconds: None)
        return await supervisor.arun({"log": []})

    run = asyncio.run(scenario())
    assert (run.status, run.output, nodes.ran) == ("recovered", {"log": ["paid", None]}, {"pay": 1})


def test_code_that_looks_one_thing_up_for_each_item_is_no_loop(supervise):
    rate = effect("none", name="rate")(lambda currency: 2)
    graph = chain(("convert", lambda s: {"log": [n * rate("EUR") for n in range(8)]}))
    assert supervise(graph).run({"log": []}).status == "succeeded"
