"""What a repair does with no policy: acts that nobody declared, guards, and dead dependencies."""

import httpx
import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import ToolCallLimitMiddleware
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import Command, RetryPolicy, interrupt

from recovery import Category, Diagnosis, Supervisor, Suspect, effect
from recovery.policy import load_policy
from tests.supervisor.acting import TASK, is_guided, results, tool_named
from tests.supervisor.catching import errors_as_results
from tests.supervisor.kit import (
    HINT,
    State,
    blaming,
    calls,
    chain,
    needs_hint,
    nothing_bad,
    scripted,
    thread,
)


@pytest.mark.parametrize(
    ("name", "reads"),
    [
        *[(n, True) for n in ("get_order", "getOrder", "search", "web-search", "check_inventory")],
        *[(n, False) for n in ("get_or_create", "search_and_replace", "save_search", "check_in")],
        *[(n, False) for n in ("pay", "getaway", "listen", "mark_read", "query_database")],
    ],
)
def test_reading_names(name, reads):
    assert load_policy().reads.covers(name) == reads


# Scenarios


def test_scenario_26_a_sites_403_is_no_fault_of_our_credentials(supervise, server):
    server.answer, made = lambda body: (403, {}), []

    def fetch(what):
        return httpx.get(server.url).raise_for_status().text if what == "closed" else "a page"

    def script(prompt, messages):
        site = "open" if "403" in prompt else "closed"
        return "read it" if results(messages) else calls("fetch_page", messages, what=site)

    agent = create_agent(scripted(script), [tool_named("fetch_page", made, fetch)])
    run = supervise(agent).run(TASK)
    assert (run.status, made) == ("recovered", ["closed", "open"])
    assert run.attempts[0].diagnosis.suspects[0].category == "tool_call"


@pytest.mark.parametrize("caught", [False, True])
def test_scenario_35_a_dead_dependency_is_waited_for_and_never_apologised_for(caught):
    def dead(what):
        raise ConnectionResetError("Connection closed")

    def script(prompt, messages):
        if is_guided(messages):
            return "Sorry, the stock cannot be told."
        return "No idea." if results(messages) else calls("get_stock", messages, what="rope")

    model, made = scripted(script), []
    middleware = [errors_as_results] * caught
    agent = create_agent(model, [tool_named("get_stock", made, dead)], middleware=middleware)
    check = lambda state: "stock" in state["messages"][-1].text  # noqa: E731
    run = Supervisor(agent, verify=check, sleep=lambda seconds: None).run(TASK)
    assert (run.status, len(made) > 1) == ("failed", True)
    assert not any(attempt.repair.changes for attempt in run.attempts[1:])


@pytest.mark.parametrize(
    ("error", "status", "paid"),
    [
        (TimeoutError("read timed out"), "escalated", 1),
        (ConnectionResetError(), "escalated", 1),
        (ConnectionRefusedError(), "recovered", 2),
        (ValueError("The bank is busy."), "recovered", 2),
    ],
)
def test_scenario_36_only_a_refusal_lets_a_payment_run_again(supervise, error, status, paid):
    made = []

    def first_fails(what):
        if len(made) == 1:
            raise error
        return "paid"

    model = scripted(lambda _, m: "done" if results(m) else calls("pay", m, what="A"))
    run = supervise(create_agent(model, [tool_named("pay", made, first_fails)])).run(TASK)
    assert (run.status, len(made)) == (status, paid)


def test_scenario_37_a_changed_search_runs_and_the_same_payment_does_not(supervise):
    searched, paid, model = [], [], needs_hint()
    search, pay = tool_named("search_web", searched, str), tool_named("pay", paid)
    graph = chain(
        ("look", lambda s: {"text": search.invoke({"what": model.invoke("query?").text})}),
        ("settle", lambda s: {"log": [pay.invoke({"what": "A"})]}),
    )
    run = supervise(graph, verify=nothing_bad, **blaming("look")).run({"log": []})
    assert (run.status, searched, paid) == ("recovered", ["bad", "good"], ["A"])


def test_scenario_38_a_call_limit_ends_the_run(supervise):
    sent = []
    model = scripted(lambda prompt, m: calls("send_sms", m, what=f"hi {len(prompt)}"))
    limit = ToolCallLimitMiddleware(run_limit=2, exit_behavior="error")
    agent = create_agent(model, [tool_named("send_sms", sent)], middleware=[limit])
    run = supervise(agent).run(TASK)
    assert (run.status, run.repairs, len(sent)) == ("failed", 0, 2)


@pytest.mark.parametrize("rules", [[], [{"do": ["revise_prompt", {"switch_model": "openai/m"}]}]])
def test_scenario_38_a_verdict_is_not_redrawn(nodes, rules):
    reviewer = scripted(lambda prompt: "deny" if prompt == "May they?" else "allow")

    def gate(state):
        if state["text"] == "deny":
            raise PermissionError("The reviewer denied access.")

    graph = chain(
        ("review", lambda s: {"text": reviewer.invoke("May they?").text}), gate, nodes("act")
    )
    with pytest.raises(PermissionError):
        Supervisor(graph, policy={"rules": rules}).invoke({"log": []})
    assert (len(reviewer.prompts), nodes.ran["act"]) == (1, 0)


def test_bug_in_plain_code_costs_two_repairs(supervise, nodes):
    model = scripted(lambda prompt: f"draft {len(prompt)}")
    graph = chain(nodes.asking("write", model), ("file", lambda state: state["folder"]))
    run = supervise(graph).run({"log": []})
    assert (run.status, run.repairs) == ("failed", 2)
    assert "looks like a bug in code" in run.reason


def test_gate_that_raises_value_error_is_no_bug(supervise, nodes):
    def gate(state):
        if "good" not in state["log"][-1]:
            raise ValueError("The customer turned the draft down.")

    model = scripted(lambda prompt: "good" if len(model.prompts) > 3 else f"v{len(prompt)}")
    run = supervise(chain(nodes.asking("write", model), gate)).run({"log": []})
    assert (run.status, run.repairs) == ("recovered", 3)


# Repairs that ask nobody


@pytest.mark.parametrize("nested", [False, True])
def test_loop_over_an_act_is_repaired_forward(supervise, nested):
    made = []
    model = scripted(lambda _, m: "done" if is_guided(m) else calls("ping", m, what="A"))
    agent = create_agent(model, [tool_named("ping", made)])
    outer = StateGraph(MessagesState).add_node("team", agent).add_edge(START, "team").compile()
    run = supervise(outer if nested else agent).run(TASK)
    assert (run.status, run.repairs) == ("recovered", 1)
    assert (
        len(made) == len(run.effects) == sum(len(s.tool_calls) for s in run.attempts[0].trace.steps)
    )
    assert len(run.output["messages"]) == 2 + 2 * len(made)


def test_mail_after_a_mended_one_goes_out(supervise):
    sent = []

    def send(what):
        if "@" not in what:
            sent.pop()
            raise ValueError(f"{what!r} is no address")
        return "sent"

    def script(prompt, messages):
        to = ["ann@a.org", "bob@a.org" if is_guided(messages) else "bob", "cy@a.org"]
        left = to[len(results(messages)) :]
        return calls("send_mail", messages, what=left[0]) if left else "done"

    run = supervise(create_agent(scripted(script), [tool_named("send_mail", sent, send)])).run(TASK)
    assert (run.status, sent) == ("recovered", ["ann@a.org", "bob@a.org", "cy@a.org"])


def test_search_first_tries_the_suspect_behind_the_act(supervise, nodes):
    paid, amounts = [], scripted(lambda prompt: f"A{len(prompt)}")
    pay = tool_named("pay", paid)
    writer = scripted(lambda prompt: "bad" if prompt == "You are write." else "good")

    def level(trace, failure, context):
        shared = {"category": Category.UNKNOWN, "reason": "It may be."}
        first = Suspect(step=0, agent="plan", confidence=0.45, **shared)
        return Diagnosis(
            suspects=[first, Suspect(step=2, agent="write", confidence=0.35, **shared)]
        )

    graph = chain(
        ("plan", lambda s: {"text": amounts.invoke("Which invoice?").text}),
        ("settle", lambda s: {"log": [pay.invoke({"what": s["text"]})]}),
        nodes.asking("write", writer),
    )
    policy = {"attribution": {"method": "level"}}
    run = supervise(graph, verify=nothing_bad, attributors=[level], policy=policy).run({"log": []})
    assert (run.status, run.repairs, len(paid)) == ("recovered", 1, 1)


def test_reply_that_is_guided_into_misreporting_an_act_is_not_recovered(supervise):
    paid = []

    def script(prompt, messages):
        if not results(messages):
            return calls("pay", messages, what="192")
        return "Paid 129." if HINT in prompt else "Paid 192."

    def check(state):
        assert "129" in state["messages"][-1].text, "129 was due"

    agent = create_agent(scripted(script), [tool_named("pay", paid)])
    run = supervise(agent, verify=check, **blaming(lambda step: step.index == 2)).run(TASK)
    assert (run.escalation.kind, paid) == ("unreported_effect", ["192"])
    assert "says 129 where it said 192" in run.escalation.question


def test_check_may_ask_what_really_happened(supervise):
    pay, model = tool_named("pay", []), needs_hint()

    def work(state):
        return {"log": [pay.invoke({"what": "A"})] if model.invoke("go").text == "good" else []}

    def was_paid(state, effects):
        return [(each.tool, each.state) for each in effects] == [("pay", "done")]

    assert supervise(chain(work), verify=was_paid, **blaming("work")).run({}).status == "recovered"


def test_healthy_run_repeats_what_the_bare_graph_repeats(supervise):
    def run(wrap):
        made = []
        act = tool_named("act", made, lambda what: str(len(made)))

        def work(state):
            receipt = act.invoke({"what": f"try {min(len(made), 1)}"})
            if len(made) == 1:
                raise ConnectionError
            return {"log": [receipt, interrupt("Go on?")]}

        retry = RetryPolicy(initial_interval=0, jitter=False)
        builder = StateGraph(State).add_node(work, retry_policy=retry).add_edge(START, "work")
        call = wrap(builder.compile(InMemorySaver()))
        call({"log": []}, thread())
        return call(Command(resume="yes"), thread()), made

    def supervised(graph):
        driver = supervise(graph)
        return lambda *arguments: driver.run(*arguments).output

    assert run(supervised) == run(lambda graph: graph.invoke)


def test_another_functions_declaration_does_not_free_a_tool_of_the_same_name(supervise):
    paid, model = [], needs_hint()
    namesake = effect("none", name="settle_up")(lambda: None)
    pay = tool_named("settle_up", paid)
    graph = chain(
        (
            "work",
            lambda s: {"log": [pay.invoke({"what": "A"})] * (model.invoke("go").text == "bad")},
        )
    )
    options = blaming("work", mode="approve")
    driver = supervise(graph, verify=lambda state: not state["log"], **options)
    run = driver.resume(driver.run({"log": []}), decision="approve")
    assert [each.effect for each in run.effects] == [None]
    assert (paid, namesake()) == (["A"], None)
