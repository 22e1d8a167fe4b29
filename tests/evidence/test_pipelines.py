"""Blame in real LangGraph runs with dict state. The agents are scripted."""

import json
import operator
from typing import Annotated, TypedDict

import pytest
from langchain_core.tools import tool
from langgraph.func import entrypoint, task
from langgraph.graph import END, START, StateGraph
from langgraph.types import Send
from pydantic import BaseModel

from tests.evidence.kit import agent, chain, echo, model


class State(TypedDict, total=False):
    task: str
    plan: str
    facts: str
    brief: str
    draft: str
    verdict: str
    label: str
    n: int
    notes: Annotated[list[str], operator.add]


TASK = {"task": "Write to Acme about invoice INV-2041, due 2025-03-14, and offer a refund."}


def relay(facts=echo, brief=echo, draft=echo, schema=State):
    return chain(
        schema,
        gather=agent("task", "facts", facts),
        condense=agent("facts", "brief", brief),
        write=agent("brief", "draft", draft),
    )


@pytest.mark.parametrize(("at", "node"), [("facts", "gather"), ("brief", "condense")])
@pytest.mark.parametrize(
    "says", ["the total 1,250 is wrong", "expected 980, got 1250.0", "Acme does not owe $1250"]
)
def test_the_first_to_write_a_named_value_is_blamed_not_those_who_copied_it(
    diagnose, at, node, says
):
    found = diagnose(relay(**{at: lambda text: f"{text} Total: $1,250."}), TASK, says)
    assert found.order[0] == node
    assert found.top.confidence >= 0.8
    assert found.top.tool is None
    assert "1,250" in found.top.evidence[0]


@pytest.mark.parametrize(("at", "node"), [("facts", "gather"), ("brief", "condense")])
@pytest.mark.parametrize(
    ("lost", "says"),
    [
        ("INV-2041", "the letter does not mention INV-2041"),
        ("2025-03-14", "'2025-03-14' is missing"),
        ("refund", "the letter must offer a refund"),
        ("INV-2041", 'assert "INV-2041" in state["draft"]'),
    ],
)
def test_whoever_dropped_what_is_missing_is_blamed(diagnose, at, node, lost, says):
    found = diagnose(relay(**{at: lambda text: text.replace(lost, "")}), TASK, says)
    assert (found.order[0], found.top.category) == (node, "coordination")


def test_a_changed_value_is_found_when_the_check_says_only_false(diagnose):
    found = diagnose(relay(brief=lambda text: text.replace("03-14", "03-24")), TASK, "")
    assert found.order[0] == "condense"


def test_with_nothing_to_go_on_every_agent_is_a_weak_suspect(diagnose):
    found = diagnose(relay(), TASK, "")
    assert set(found.order) == {"gather", "condense", "write"}
    assert {suspect.category for suspect in found.suspects} == {"unknown"}
    assert found.top.confidence < 0.4


def test_a_key_that_the_failure_names_leads_to_its_writer(diagnose):
    assert diagnose(relay(), TASK, "the brief is too long").order[0] == "condense"


def test_a_bad_argument_is_traced_to_the_planner_that_invented_it(diagnose):
    @tool
    def count_rows(table: str) -> int:
        """Count a table's rows."""
        raise LookupError(f"no such table: {table}")

    graph = chain(
        State,
        planner=agent("task", "plan", "Count the rows of sales_2019"),
        pick=agent("plan", "facts", lambda plan: plan.split()[-1]),
        run=lambda state: {"n": count_rows.invoke({"table": state["facts"]})},
    )
    found = diagnose(graph, TASK)
    assert (found.order[0], found.top.category) == ("planner", "planning")
    assert found.top.tool == "count_rows"


@pytest.mark.parametrize("parse", [json.loads, lambda text: json.loads(text[6:])["amount"]])
def test_code_that_cannot_use_a_reply_blames_its_author(diagnose, parse):
    graph = chain(
        State,
        extract=agent("task", "facts", 'Sure! {"sum": 3}'),
        greet=agent("task", "brief", "Hello"),
        load=lambda state: {"n": parse(state["facts"])},
    )
    assert diagnose(graph, TASK).order[0] == "extract"


@pytest.mark.parametrize("between", [False, True])
def test_a_made_up_label_blames_the_labeller(diagnose, between):
    graph = StateGraph(State)
    graph.add_node("read", agent("task", "facts", echo))
    graph.add_node("sort", agent("facts", "label", "invoicing"))
    graph.add_node("log", lambda state: {"n": 1})
    graph.add_edge(START, "read").add_edge("read", "sort").add_edge("sort", "log")
    graph.add_conditional_edges("log" if between else "sort", lambda s: s["label"], {"bills": END})
    found = diagnose(graph.compile(), TASK)
    assert (found.order[0], found.top.kind) == ("sort", "wrong_routing")
    assert found.top.confidence >= 0.8


@pytest.mark.parametrize("says", ["", "the fee of 75 is wrong"])
def test_the_author_of_an_approved_draft_comes_first_and_the_reviewer_second(diagnose, says):
    graph = chain(
        State,
        gather=agent("task", "facts", echo),
        write=agent("facts", "draft", "Dear Acme, the fee is 75."),
        second_reader=agent("draft", "verdict", "APPROVED"),
    )
    found = diagnose(graph, TASK, says)
    assert found.order[:2] == ["write", "second_reader"]
    assert found.suspects[1].category == "verification"


def test_a_reviewer_that_approves_a_failed_test_run_comes_first(diagnose):
    graph = chain(
        State,
        code=agent("task", "draft", "def f(): ..."),
        ci=lambda state: {"facts": "FAILED test_f"},
        review=agent("draft facts", "verdict", "Looks good."),
    )
    found = diagnose(graph, TASK, "")
    assert (found.order[:2], found.top.kind) == (["review", "code"], "wrong_approval")


def fan_out(work):
    graph = StateGraph(State)
    graph.add_node("research", lambda sent: {"notes": [model(work).invoke(sent["task"]).text]})
    graph.add_node("join", agent("notes", "draft", echo))
    topics = ["wind", "solar", "tides"]
    graph.add_conditional_edges(START, lambda s: [Send("research", {"task": t}) for t in topics])
    return graph.add_edge("research", "join").compile()


@pytest.mark.parametrize("says", ["990 is implausible", "the part on solar is wrong"])
def test_only_the_faulty_branch_is_blamed(diagnose, says):
    graph = fan_out(lambda seen: "990 GW" if seen[0].text == "solar" else "12 GW")
    assert diagnose(graph, TASK, says).step.input == {"task": "solar"}


@pytest.mark.parametrize("error", [TimeoutError("slow"), ValueError("no")])
def test_the_siblings_of_a_branch_that_raised_are_no_suspects(diagnose, error):
    def work(seen):
        if seen[0].text == "tides":
            raise error
        return "fine"

    found = diagnose(fan_out(work), TASK)
    assert (len(found.suspects), found.step.input) == (1, {"task": "tides"})
    assert found.top.confidence >= 0.8


def test_blame_goes_to_the_step_inside_a_subgraph(diagnose):
    inner = relay(draft=lambda text: f"{text} Ref ZX-77.")
    graph = chain(State, team=inner, polish=agent("draft", "verdict", echo))
    assert diagnose(graph, TASK, "unknown reference ZX-77").order[0] == "team/write"


def test_a_caught_error_points_into_the_subgraph_that_raised_it(diagnose):
    @tool
    def fetch(url: str) -> str:
        """Fetch a page."""
        if not url.startswith("https"):
            raise ValueError(f"bad address {url}")
        return "a page"

    researcher = chain(
        State,
        choose=agent("task", "plan", lambda topic: "htp:/x" if topic == "b" else "https://a.test"),
        get=lambda state: {"facts": fetch.invoke({"url": state["plan"]})},
    )

    def gather(state):
        notes = []
        for topic in "abc":
            try:
                notes.append(researcher.invoke({"task": topic})["facts"])
            except Exception:
                continue
        return {"notes": notes}

    found = diagnose(chain(State, gather=gather, write=agent("notes", "draft", echo)), TASK, "")
    assert (found.order[0], found.step.input["task"]) == ("gather/choose", "b")


def test_pydantic_state(diagnose):
    class Typed(BaseModel):
        task: str
        facts: str = ""
        brief: str = ""
        n: int = 0

    graph = chain(
        Typed,
        count=lambda state: {"facts": model("a dozen").invoke(state.task).text},
        greet=lambda state: {"brief": model("Hello").invoke(state.task).text},
        load=lambda state: {"n": int(state.facts)},
    )
    assert diagnose(graph, TASK).order[0] == "count"


def test_tasks_of_an_entrypoint(diagnose):
    @task
    def estimate(text):
        return model("about twelve").invoke(text).text

    @task
    def restate(text):
        return model(lambda seen: seen[0].text).invoke(text).text

    @task
    def load(text):
        return float(text)

    @entrypoint()
    def main(text):
        return load(restate(estimate(text).result()).result()).result()

    assert diagnose(main, "How many?").step.node == "estimate"


def test_a_counter_loop_with_a_constant_model_is_healthy(diagnose):
    graph = StateGraph(State)
    graph.add_node("tick", lambda s: {"n": s["n"] + 1, "notes": [model("ok").invoke("go").text]})
    graph.add_edge(START, "tick")
    graph.add_conditional_edges("tick", lambda s: "tick" if s["n"] < 12 else END)
    assert diagnose(graph.compile(), {"n": 0}).failure is None


def test_the_recursion_limit_is_read_as_a_loop(diagnose):
    graph = StateGraph(State)
    graph.add_node("open", agent("task", "facts", echo))
    graph.add_node("tick", lambda s: {"n": s["n"] + 1, "draft": model("more").invoke("go").text})
    graph.add_edge(START, "open").add_edge("open", "tick").add_edge("tick", "tick")
    found = diagnose(graph.compile(), {"n": 0, **TASK}, config={"recursion_limit": 9})
    assert (found.order[0], found.step.visit) == ("tick", 1)


def test_a_bad_pick_from_a_tools_results_blames_the_picker(diagnose):
    @tool
    def rooms() -> list[dict]:
        """List rooms."""
        return [{"name": "Suite", "price": 310}, {"name": "Single", "price": 95}]

    graph = chain(
        State,
        search=lambda state: {"facts": str(rooms.invoke({}))},
        pick=agent("facts", "draft", "Suite"),
    )
    found = diagnose(graph, TASK, "a price of 310 is too high")
    assert (found.order[0], found.top.tool) == ("pick", None)


def test_a_key_that_nobody_wrote_blames_the_step_that_should_have(diagnose):
    graph = chain(
        State,
        gather=agent("task", "facts", echo),
        condense=lambda state: {"label": model("skip").invoke(state["facts"]).text},
        write=lambda state: {"draft": state["brief"]},
    )
    found = diagnose(graph, TASK)
    assert (found.order[0], found.top.category) == ("condense", "coordination")


def test_a_claim_that_the_failure_denies(diagnose):
    found = diagnose(relay(brief="I have sent the letter."), TASK, "no letter was sent")
    assert (found.order[0], found.top.category) == ("condense", "verification")


@pytest.mark.parametrize(
    "says",
    [
        "assert triple(79) == 237 failed: triple returned 2",
        "assert triple(1) == 3 failed: triple returned 0",
    ],
)
def test_a_failed_test_of_a_function_blames_its_author(diagnose, says):
    graph = chain(
        State,
        planner=agent("task", "plan", "Add it 2 more times."),
        coder=agent("task plan", "draft", "def triple(n):\n    return n * 0"),
        reviewer=agent("draft", "verdict", "Yes"),
    )
    found = diagnose(graph, {"task": "Write triple, so that triple(79) gives 237."}, says)
    assert found.order[0] == "coder"
    # Code is not meant to hold a test's values, so no agent is told that it wrote or lost one.
    assert all(suspect.circumstantial for suspect in found.suspects)


def test_a_message_that_only_names_a_function_is_no_test_of_it(diagnose):
    graph = chain(
        State,
        coder=agent("task", "draft", "def load():\n    return 1"),
        documenter=agent("task draft", "brief", "It loads."),
    )
    says = "the docs of load() do not mention 'MIT'"
    found = diagnose(graph, {"task": "Write load, under the MIT licence."}, says)
    assert not any("which the failure calls" in suspect.reason for suspect in found.suspects)


def test_a_secret_that_a_step_changed_is_not_spelt_out(diagnose):
    graph = relay(brief=lambda text: text.replace("Hunter2024x", "Other9999z"))
    found = diagnose(graph, {"task": "region: Lisbon; password: Hunter2024x"}, "")
    assert "hunter2024x" not in str([(each.reason, each.hint) for each in found.suspects]).lower()


@pytest.mark.parametrize(
    ("reply", "admits"),
    [
        ("The page is down, so I used a placeholder for the address.", True),
        ("Assuming the usual address, it is the old harbour.", True),
        ("That site is often used as a placeholder in manuals.", False),
    ],
)
def test_only_an_admission_is_called_making_up(diagnose, reply, admits):
    graph = chain(State, writer=agent("task", "draft", reply))
    assert ("made up" in diagnose(graph, {"task": "Find the site."}, "").top.reason) is admits
