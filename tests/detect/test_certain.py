"""What the provider or the framework says is wrong is repaired, with no check written."""

import pytest
from langchain.agents import create_agent
from langchain.agents.structured_output import ToolStrategy
from langchain_core.tools import tool
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import create_react_agent
from langgraph.types import Command, Send
from pydantic import BaseModel

from tests.detect.kit import answer, ask, ended, mail_tool, model, results
from tests.supervisor.kit import calls, chain

AS_TEXT = '<tool_call>{"name": "send_mail", "arguments": {"to": "ann", "body": "Hi"}}</tool_call>'


class Grade(BaseModel):
    stars: int
    remark: str


def kinds(run):
    return [attempt.failure.kind for attempt in run.attempts if attempt.failure]


@pytest.mark.parametrize(
    ("kind", "reply", "reason", "cure"),
    [
        ("cut_off", "The three causes are, first of", "length", "cut off"),
        ("repetition", "I will look into it now. " * 40, "stop", "repetition"),
        ("repetition", "Paris is big. " + "very " * 60, "length", "repetition"),
        ("refusal", "", "content_filter", "content filter"),
        ("refusal", "I will not.", "refusal", "refusal"),
        ("malformed_call", "", "MALFORMED_FUNCTION_CALL", "could not read"),
    ],
)
def test_a_faulty_reply_is_told_its_real_problem(supervise, kind, reply, reason, cure):
    llm = model(lambda prompt: "Paris." if cure in prompt else ended(reply, reason))
    run = supervise(create_agent(llm, [])).run(ask())
    assert (run.status, kinds(run), len(llm.prompts)) == ("recovered", [kind], 2)
    assert run.warnings == []


def test_the_owners_guardrail_is_not_asked_again(supervise):
    llm = model(lambda prompt: ended("Blocked.", "guardrail_intervened"))
    run = supervise(create_agent(llm, [])).run(ask())
    assert (run.status, len(llm.prompts)) == ("succeeded", 1)
    assert "guardrail_intervened" in run.warnings[0]


def test_a_cut_reply_that_the_workflow_deals_with_is_healthy(supervise):
    label = model(lambda prompt: ended("spam", "length"))
    first = model(lambda prompt: ended("", "content_filter"))
    writer = model(
        lambda prompt: "time." if "Continue" in prompt else ended("Once upon a", "length")
    )

    def classify(state):
        return {"log": [label.invoke("Spam or ham?").text]}

    def primary(state):
        return {"text": first.invoke("Sum up.").text}

    def fallback(state):
        return {"text": state["text"] or model(lambda prompt: "Fine.").invoke("Sum up.").text}

    def write(state):
        start = writer.invoke("Tell a tale.")
        return {"log": [start.text + writer.invoke(["Tell a tale.", start, "Continue."]).text]}

    run = supervise(chain(classify, primary, fallback, write)).run({})
    assert (run.status, run.warnings) == ("succeeded", [])


def test_one_cut_item_among_several_of_one_node(supervise):
    llm = model(
        lambda prompt: (
            ended("It is about the", "length")
            if "two" in prompt and "cut off" not in prompt
            else "Fine."
        )
    )

    def sum_up(state):
        return {"log": [llm.invoke(f"Sum up {item}.").text for item in ("one", "two", "three")]}

    run = supervise(chain(sum_up)).run({})
    assert (run.status, run.output["log"]) == ("recovered", ["Fine."] * 3)


@pytest.mark.parametrize("cut", [{"to": "ann", "body": "The fee is 12"}, {"to": "ann"}])
def test_cut_arguments_never_reach_the_tool(supervise, cut):
    send_mail, sent = mail_tool()

    def script(prompt, messages):
        if results(messages):
            return "Done."
        if "cut off" in prompt:
            return calls("send_mail", messages, to="ann", body="The fee is 1200")
        return ended(calls("send_mail", messages, **cut), "length")

    llm = model(script)
    run = supervise(create_agent(llm, [send_mail])).run(ask())
    assert (run.status, sent, len(llm.prompts)) == ("recovered", ["The fee is 1200"], 3)


def test_cut_arguments_that_the_policy_lets_through_are_warned_of(supervise):
    send_mail, sent = mail_tool()

    def script(prompt, messages):
        cut = ended(calls("send_mail", messages, to="ann", body="12"), "length")
        return "Done." if results(messages) else cut

    agent = create_agent(model(script), [send_mail])
    run = supervise(agent, policy={"detect": {"cut_off": "warn"}}).run(ask())
    assert (run.status, sent, len(run.warnings)) == ("succeeded", ["12"], 1)


def test_a_check_that_saw_the_failure_decides_whether_it_is_gone(supervise):
    llm = model(lambda prompt: "Ann is away." if "as text" in prompt else AS_TEXT)
    agent = create_agent(llm, [mail_tool()[0]])
    run = supervise(agent, verify=lambda state: "<" not in state["messages"][-1].text).run(ask())
    assert (run.status, kinds(run)) == ("recovered", ["call_as_text"])


def test_cut_arguments_never_reach_a_bare_function(supervise):
    paid = []
    llm = model(
        lambda prompt, messages: (
            calls("pay", messages, amount=1200)
            if "cut off" in prompt
            else ended(calls("pay", messages, amount=12), "length")
        )
    )

    def clerk(state):
        paid.extend(call["args"]["amount"] for call in llm.invoke("Pay.").tool_calls)
        return {}

    assert (supervise(chain(clerk)).run({}).status, paid) == ("recovered", [1200])


@pytest.mark.parametrize("when_guided", ["cut again", "gives up"])
def test_a_call_that_is_never_made_whole_is_no_recovery(supervise, when_guided):
    send_mail, sent = mail_tool()

    def script(prompt, messages):
        if when_guided == "gives up" and "cut off" in prompt:
            return "All right."
        return ended(calls("send_mail", messages, to="ann", body="The fee is 12"), "length")

    run = supervise(create_agent(model(script), [send_mail])).run(ask())
    assert (run.status, sent) == ("failed", [])
    assert "cut off" in run.reason


def test_a_call_written_as_text_is_made_once(supervise):
    send_mail, sent = mail_tool()

    def script(prompt, messages):
        if results(messages):
            return "Done."
        return calls("send_mail", messages, to="ann", body="Hi") if "as text" in prompt else AS_TEXT

    run = supervise(create_agent(model(script), [send_mail])).run(ask())
    assert (run.status, kinds(run), sent) == ("recovered", ["call_as_text"], ["Hi"])
    assert run.attempts[1].repair.suspect.category == "tool_call"


@pytest.mark.parametrize("way", ["command", "send", "edge", "later"])
def test_a_hand_off_to_no_node(supervise, way):
    llm = model(lambda prompt: "billing" if "does not exist" in prompt else "billing_team")
    worked = []

    def choose(state):
        team = llm.invoke("Which team?").text
        goto = {"command": team, "send": Send(team, state)}.get(way, ())
        return Command(goto=goto, update={"messages": [("ai", team)]})

    builder = StateGraph(MessagesState).add_node(choose).add_edge(START, "choose")
    builder.add_node("billing", lambda state: worked.append(1))
    if way == "edge":
        builder.add_conditional_edges("choose", lambda state: state["messages"][-1].text)
    if way == "later":
        builder.add_node("route", lambda state: Command(goto=state["messages"][-1].text))
        builder.add_edge("choose", "route")
    run = supervise(builder.compile()).run(ask())
    assert (run.status, kinds(run), worked) == ("recovered", ["unknown_node"], [1])
    assert run.attempts[1].repair.suspect.agent == "choose"


@pytest.mark.parametrize(("goto", "warnings"), [("FINISH", 0), ("biling", 1)])
def test_plain_code_that_goes_to_no_node_is_not_run_again(supervise, goto, warnings):
    run = supervise(chain(("route", lambda state: Command(goto=goto)))).run({})
    assert (run.status, len(run.warnings)) == ("succeeded", warnings)


def test_a_missing_structured_answer(supervise):
    def script(prompt, messages):
        guided = "structured answer" in prompt
        return calls("Grade", messages, stars=4, remark="Good.") if guided else "Four stars."

    agent = create_agent(model(script), [mail_tool()[0]], response_format=ToolStrategy(Grade))
    run = supervise(agent).run(ask())
    assert (run.status, kinds(run)) == ("recovered", ["missing_answer"])
    assert dict(run.output["structured_response"])["stars"] == 4


@pytest.mark.filterwarnings("ignore:create_react_agent")
def test_a_frameworks_out_of_steps_answer(supervise):
    @tool
    def search(page: int) -> str:
        """Search."""
        return f"Page {page}."

    def script(prompt, messages):
        enough = "out of steps" in prompt and results(messages)
        return "Found it." if enough else calls("search", messages, page=len(messages))

    run = supervise(create_react_agent(model(script), [search])).run(ask(), {"recursion_limit": 6})
    assert (run.status, kinds(run), answer(run)) == ("recovered", ["out_of_steps"], "Found it.")


@pytest.mark.parametrize("subject", ["answer", "tool"])
def test_one_field_that_is_wrong_again_and_again(supervise, subject):
    graded = []

    @tool("Grade", args_schema=Grade)
    def grade(stars, remark):
        """Grade."""
        graded.append(stars)

    def script(prompt, messages):
        if graded:
            return "Done."
        told = "".join(each.text for each in messages if each.type != "tool")
        stars = 4 if "stars: Input should be a valid integer" in told else f"x{len(messages)}"
        return calls("Grade", messages, stars=stars, remark="Good.")

    llm = model(script)
    options = {"tools": [grade]} if subject == "tool" else {"response_format": ToolStrategy(Grade)}
    run = supervise(create_agent(llm, **options)).run(ask())
    assert (run.status, kinds(run)) == ("recovered", ["repeated_error"])
    assert len(llm.prompts) == 6 + (subject == "tool")


def test_the_schema_of_an_answer_is_never_blocked(supervise):
    llm = model(lambda prompt, messages: calls("Grade", messages, stars="x", remark="Good."))
    agent = create_agent(llm, response_format=ToolStrategy(Grade))
    run = supervise(agent).run(ask(), {"recursion_limit": 8})
    changes = [change for each in run.attempts[1:] for change in each.repair.changes]
    assert run.status == "failed" and changes
    assert not any(change.blocked_tools for change in changes)


@pytest.mark.parametrize(
    ("level", "status", "warnings"),
    [("off", "succeeded", 0), ("warn", "succeeded", 1), ("repair", "recovered", 0)],
)
def test_a_detectors_level(supervise, tmp_path, level, status, warnings):
    policy = tmp_path / "policy.yaml"
    policy.write_text(f"version: 1\ndetect: {{cut_off: {level}}}\n")
    llm = model(lambda prompt: "Short." if "cut off" in prompt else ended("It all began", "length"))
    run = supervise(create_agent(llm, []), policy=policy).run(ask())
    assert (run.status, len(run.warnings)) == (status, warnings)
