from datetime import date

import pytest
from langchain.agents import create_agent
from langchain_core.messages import ToolMessage
from langchain_core.tools import tool
from pydantic import BaseModel

from recovery.checks import called, fits, grounded
from recovery.errors import UsageError
from recovery.values import ModelCall, Step, ToolCall, Trace
from tests.detect.kit import answer, ask, mail_tool, model, results
from tests.supervisor.kit import calls, chain


class Invoice(BaseModel):
    total: int
    due: date


def test_fits_names_each_field():
    assert fits(Invoice)({"total": 5, "due": "2031-01-02", "other": 1})
    assert fits(Invoice, "text")({"text": '{"total": 5, "due": "2031-01-02"}'})
    assert fits(list[int], "total")(Invoice.model_construct(total=[1]))
    assert fits(Invoice, "bill")({"bill": {"total": "five"}}).message.splitlines() == [
        "bill.total: Input should be a valid integer, unable to parse string as an integer, "
        "got 'five'.",
        "bill.due is missing.",
    ]
    assert not fits(Invoice)(Invoice.model_construct(total="five", due=date.today()))
    assert fits(Invoice, "bill")({}).message == "The result lacks 'bill'."


def test_fits_leads_to_the_step_that_wrote_the_field(supervise, nodes):
    llm = model(lambda prompt: "5" if "valid integer" in prompt else "five")
    write = nodes("write", lambda state: {"text": llm.invoke("Total?").text})
    graph = chain(nodes.asking("plan", model(lambda prompt: "Add up.")), write)
    run = supervise(graph, verify=fits(int, "text")).run({})
    assert (run.status, nodes.ran) == ("recovered", {"plan": 1, "write": 2})


def made_up(reply, result, task="Sum up.", **options):
    steps = [
        Step(index=0, node="tools", tool_calls=[ToolCall(tool="search", result=result)]),
        Step(index=1, node="model", model_calls=[ModelCall(reply=reply)], output={"text": reply}),
    ]
    verdict = grounded("text", **options)({"text": reply}, Trace(steps=steps, inputs=task))
    return verdict.message.split("'")[1::2]


@pytest.mark.parametrize(
    ("reply", "result", "expected"),
    [
        ("It costs $1,250.00, or 980 used.", {"price": 1250}, ["980"]),
        ("About 12.3, up 25%, to 4.2 million.", [12.34, 0.25, 4_210_000], []),
        ("It is 12.5.", 12.34, ["12.5"]),
        ("It is 250.", "1250", ["250"]),
        ("12. There are 3, on May 20, 2031 at 2:30.", "2031-05-20T14:30", []),
        (
            "See https://example.org/a and https://example.org/b.",
            "example.org/a",
            ["example.org/b"],
        ),
        ("Orders W204 and W205.", "#W204", ["W205"]),
        ("So [1] and [2] say.", [{"id": 1, "pages": 2}], ["[2]"]),
        ("Okafor et al. agree (Lindqvist, 2021).", "Okafor 2021", ["Lindqvist"]),
    ],
)
def test_grounded(reply, result, expected):
    assert made_up(reply, result) == expected


def test_grounded_takes_the_input_and_its_options():
    assert made_up("It is 480.", "", task="Is it 480?") == []
    assert made_up("480 in W204", "", figures=False) == ["W204"]
    assert made_up("480 in W204", "", citations=False) == ["480"]


def test_a_figure_that_one_agent_made_up_and_another_passed_on(supervise, nodes):
    @tool
    def get_price() -> int:
        """Look the price up."""
        return 480

    def research(prompt, messages):
        if not results(messages):
            return calls("get_price", messages)
        return "It is 480." if "attempt" in prompt or "480" in messages[0].text else "It is 735."

    researcher = create_agent(model(research), [get_price])
    writer = model(lambda prompt: f"Dear Ann: {prompt.splitlines()[0]}")
    graph = chain(
        nodes("research", lambda state: {"text": researcher.invoke(ask())["messages"][-1].text}),
        nodes("write", lambda state: {"text": writer.invoke(state["text"]).text}),
    )
    run = supervise(graph, verify=grounded("text")).run({})
    assert "'735'" in run.attempts[0].failure.message
    assert (run.status, run.output["text"]) == ("recovered", "Dear Ann: It is 480.")


def test_called_mends_a_claim_that_no_tool_backs(supervise):
    send_mail, sent = mail_tool()

    def script(prompt, messages):
        wanted = "send_mail" in prompt and not results(messages)
        return calls("send_mail", messages, to="ann", body="Hi") if wanted else "I have sent it."

    checks = [called(send_mail, to="ann"), grounded()]
    run = supervise(create_agent(model(script), [send_mail]), verify=checks).run(ask())
    assert (run.status, run.repairs, sent, answer(run)) == (
        "recovered",
        1,
        ["Hi"],
        "I have sent it.",
    )


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"result": "Sent."}, ""),
        ({"tool": "search"}, "send was never called."),
        ({"result": {"ok": False}}, 'The call of send failed: {"ok": false}'),
        ({"arguments": {"to": "bob"}}, "send was called wrongly: expected to 'ann', got 'bob'."),
    ],
)
def test_called(fields, message):
    call = ToolCall(**{"tool": "send", "arguments": {"to": "ann"}, **fields})
    verdict = called("send", to="ann")(
        {}, Trace(steps=[Step(index=0, node="n", tool_calls=[call])])
    )
    assert (verdict.passed, verdict.message) == (not message, message)


def test_called_sees_a_bare_function_by_its_result(supervise):
    llm = model(lambda prompt, messages: "Done." if results(messages) else calls("get", messages))

    def agent(state):
        asked = llm.invoke("Get it.")
        result = ToolMessage("Here.", tool_call_id=asked.tool_calls[0]["id"])
        return {"text": llm.invoke(["Get it.", asked, result]).text}

    assert supervise(chain(agent), verify=called("get")).run({}).status == "succeeded"


@pytest.mark.parametrize(
    "make",
    [
        lambda: fits("Invoice"),
        lambda: fits(Invoice, key=3),
        lambda: called(None),
        lambda: grounded(figures=False, citations=False),
    ],
)
def test_misuse_is_refused_at_once(make):
    with pytest.raises(UsageError):
        make()
