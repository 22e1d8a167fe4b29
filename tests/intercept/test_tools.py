"""LangChain tools and the `effect` decorator, against a stand-in scope."""

import asyncio
import inspect
from typing import Annotated

import pytest
from langchain_core.messages import AIMessage, ToolMessage
from langchain_core.runnables import RunnableConfig
from langchain_core.tools import (
    BaseTool,
    InjectedToolCallId,
    StructuredTool,
    Tool,
    ToolException,
    tool,
)
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import InjectedState, InjectedStore, ToolNode, ToolRuntime
from langgraph.store.memory import InMemoryStore
from langgraph.types import Command
from pydantic import BaseModel, ValidationError, field_validator

from recovery.errors import UsageError
from recovery.intercept import effect
from tests.intercept.fakes import Scripted
from tests.intercept.stand_in import step


def request(name, id_="new", **args):
    return {"type": "tool_call", "name": name, "id": id_, "args": args}


def pay(invoice: str, amount: float = 5.0):
    """Pay an invoice."""
    return {"paid": invoice, "amount": amount}


async def apay(invoice: str, amount: float = 5.0):
    """Pay an invoice."""
    return pay(invoice, amount)


def test_equal_calls_look_equal_and_the_result_is_the_functions_own():
    with step() as scope:
        tool(pay).invoke({"invoice": "a"})
        tool(pay).invoke("a")
        message = tool(pay).invoke(request("pay", amount="5", invoice="a"))
        asyncio.run(tool(pay).ainvoke(request("pay", invoice="a", amount=5)))

    assert [repr(sorted(call.arguments.items())) for call in scope.invocations] == [
        "[('amount', 5.0), ('invoice', 'a')]"
    ] * 4
    assert [report.result for report in scope.reports] == [pay("a")] * 4
    assert isinstance(message, ToolMessage)


def test_injected_arguments_are_left_out():
    @tool
    def look(
        query: str,
        state: Annotated[dict, InjectedState],
        store: Annotated[object, InjectedStore()],
        call_id: Annotated[str, InjectedToolCallId],
        runtime: ToolRuntime,
        config: RunnableConfig,
    ):
        """Look."""
        return f"{query} {call_id} {len(state['messages'])}"

    builder = StateGraph(MessagesState).add_node("tools", ToolNode([look]))
    graph = builder.add_edge(START, "tools").compile(store=InMemoryStore())
    with step() as scope:
        state = graph.invoke({"messages": AIMessage("", tool_calls=[request("look", query="q")])})

    assert state["messages"][-1].content == "q new 1"
    assert [call.arguments for call in scope.invocations] == [{"query": "q"}]


def test_the_users_validators_run_once():
    class Arguments(BaseModel):
        invoice: str

        @field_validator("invoice")
        @classmethod
        def count(cls, value):
            seen.append(value)
            return value

    seen = []
    with step():
        tool(pay, args_schema=Arguments).invoke({"invoice": "a"})

    assert seen == ["a"]


def test_tools_without_a_schema():
    class Shout(BaseTool):
        name: str = "shout"
        description: str = "Shout."

        @effect("idempotent")
        def _run(self, text: str, times: int = 2):
            return text * times

    with step() as scope:
        assert Shout().invoke({"text": "a"}) == asyncio.run(Shout().ainvoke("a")) == "aa"
        assert Tool("upper", str.upper, "Upper.").invoke("a") == "A"

    assert [call.arguments for call in scope.invocations] == [
        {"text": "a", "times": 2},
        {"text": "a", "times": 2},
        {"tool_input": "a"},
    ]
    assert scope.invocations[0].declaration.effect == "idempotent"


@pytest.mark.parametrize(
    "metadata",
    [
        {"readOnlyHint": False, "destructiveHint": True, "idempotentHint": None, "title": "Pay"},
        {"read_only_hint": False, "destructive_hint": True},
        {"mcp": {"tool": {"annotations": {"read_only_hint": False, "destructive_hint": True}}}},
    ],
)
def test_mcp_annotations_become_hints(metadata):
    schema = {"type": "object", "properties": {"invoice": {}, "amount": {"default": 5.0}}}
    remote = StructuredTool(name="pay", func=pay, args_schema=schema, metadata=metadata)
    with step() as scope:
        remote.invoke({"invoice": "a"})

    assert scope.invocations[0].hints == {"readOnlyHint": False, "destructiveHint": True}
    assert scope.invocations[0].arguments == {"invoice": "a", "amount": 5.0}


def test_invalid_arguments_never_entered_the_function():
    class Inner(BaseModel):
        number: int

    @tool
    def careless(number: str):
        """Fail inside, with the same kind of error."""
        return Inner(number=number)

    with step() as scope:
        for arguments in ({}, {"number": "x"}):
            with pytest.raises(ValidationError):
                careless.invoke(arguments)
        careless.handle_validation_error = True
        careless.invoke({})
        careless.invoke(request("careless", number="x"))

    assert scope.started == [report.started for report in scope.reports] == [False, True]
    assert [report.error.type for report in scope.reports] == ["ValidationError"] * 2


def test_errors_that_become_return_values_are_reported():
    def refuse():
        raise ToolException("No funds.")

    handled = StructuredTool.from_function(refuse, description="-", handle_tool_error=True)
    failed = ToolMessage("No funds.", tool_call_id="new", status="error")
    direct = StructuredTool.from_function(lambda: failed, name="direct", description="-")
    with step() as scope:
        assert handled.invoke({}) == "No funds."
        handled.invoke(request("refuse"))
        direct.invoke(request("direct"))

    assert [(r.error.message, r.started) for r in scope.reports] == [("No funds.", True)] * 3


@pytest.mark.parametrize(
    ("command", "handoff"),
    [
        (Command(goto="next"), True),
        (Command(graph=Command.PARENT, update={"a": 1}), True),
        (Command(update={"a": 1}), False),
    ],
)
def test_a_command_that_routes_is_a_handoff(command, handoff):
    with step() as scope:
        StructuredTool.from_function(lambda: command, name="go", description="-").invoke({})

    assert scope.reports[0].handoff is handoff


def test_a_recorded_result_is_made_to_answer_the_new_call():
    old = ToolMessage("Paid.", tool_call_id="old", id="m1", artifact=[1])
    earlier = ToolMessage("Other.", tool_call_id="other")

    def replay(recorded, given=None):
        with step(recorded):
            return tool(pay).invoke(given or request("pay", invoice="a"))

    assert replay(old) == ToolMessage("Paid.", tool_call_id="new", artifact=[1])
    assert replay(old, request("pay", "old", invoice="a")) == old
    assert replay(old, {"invoice": "a"}) == "Paid."
    assert replay({"ok": 1}, {"invoice": "a"}) == {"ok": 1}
    bare = replay({"ok": 1})
    assert (bare.content, bare.tool_call_id, bare.name) == ('{"ok": 1}', "new", "pay")
    update = replay(Command(update={"messages": [earlier, old], "paid": True})).update
    assert [message.tool_call_id for message in update["messages"]] == ["other", "new"]
    as_dict = {"role": "tool", "content": "Paid.", "tool_call_id": "old"}
    assert replay(Command(update={"log": [as_dict]})).update["log"][0]["tool_call_id"] == "new"
    assert update["paid"] and old.tool_call_id == as_dict["tool_call_id"] == "old"


def test_calls_inside_tools_and_tools_inside_models_are_their_own():
    @tool
    def outer(text: str):
        """Ask a model, and pay."""
        tool(pay).invoke(text)
        return Scripted(model_name="inner").invoke(text).content

    with step() as scope:
        Scripted(answer=lambda messages: outer.invoke("a")).invoke("Go.")

    assert [call.name for call in scope.invocations] == ["outer", "pay"]
    assert [call.model for call in scope.calls] == ["inner", "small"]


@pytest.mark.parametrize("function", [pay, apay])
@pytest.mark.parametrize("order", ["tool outside", "effect outside"])
def test_effect_and_tool_give_one_declared_call(function, order):
    declare = effect("irreversible", key="invoice")
    both = tool(declare(function)) if order == "tool outside" else declare(tool(function))
    with step() as scope:
        assert asyncio.run(both.ainvoke({"invoice": "a"})) == pay("a")

    (call,) = scope.invocations
    assert (call.name, call.arguments) == (function.__name__, {"invoice": "a", "amount": 5.0})
    assert (call.declaration.effect, call.declaration.key) == ("irreversible", ("invoice",))
    assert both.args == tool(function).args


def test_decorating_a_tool_leaves_the_original_undeclared():
    original = tool(pay)
    effect("irreversible")(original)
    with step() as scope:
        original.invoke("a")

    assert scope.invocations[0].declaration is None


def test_a_declared_tool_that_calls_itself_makes_a_second_call():
    @effect("irreversible")
    def count_down(n: int):
        """Count."""
        return n and count_down(n - 1)

    with step() as scope:
        tool(count_down).invoke({"n": 1})

    assert [call.arguments for call in scope.invocations] == [{"n": 1}, {"n": 0}]


def test_functions_and_methods():
    class Mailer:
        @effect("irreversible", name="mail")
        def send(self, to, *copies, urgent=False, config: RunnableConfig = None, **headers):
            return to

        @effect("idempotent")
        @classmethod
        async def ping(cls, host):
            return host

    assert Mailer().send("outside") == "outside"
    with step() as scope:
        Mailer().send("a", "b", config={"run": 1}, tag="x")
        assert asyncio.run(Mailer.ping("h")) == "h"
        with pytest.raises(TypeError, match="missing 1 required"):
            Mailer().send()
    with step("recorded"):
        assert Mailer().send("a") == "recorded"

    assert inspect.iscoroutinefunction(Mailer.ping)
    assert [(call.name, call.arguments) for call in scope.invocations] == [
        ("mail", {"to": "a", "copies": ("b",), "urgent": False, "tag": "x"}),
        ("ping", {"host": "h"}),
    ]


def generator():
    yield


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (lambda: effect("permanent"), "Pass one of none, idempotent"),
        (lambda: effect(pay), "given a function"),
        (lambda: effect("reversible"), "Pass undo="),
        (lambda: effect("reversible", undo="cancel"), r"function of \(arguments, result\)"),
        (lambda: effect("reversible", undo=lambda result: None), "cannot call undo"),
        (lambda: effect("none", check=True), "cannot call check"),
        (lambda: effect("none", key=[]), "Pass parameter names"),
        (lambda: effect("none", key=["id"])(pay), "Choose from: invoice, amount"),
        (lambda: effect("none", key=["id"])(tool(pay)), "Choose from: invoice, amount"),
        (lambda: effect("none")(generator), "generator"),
        (lambda: effect("none")(dict), "a function, a method or a LangChain tool"),
    ],
)
def test_a_bad_declaration_is_refused_at_once(misuse, message):
    with pytest.raises(UsageError, match=message):
        misuse()
