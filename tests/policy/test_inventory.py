from functools import partial
from typing import TypedDict

from langchain.agents import create_agent
from langchain_core.language_models import GenericFakeChatModel
from langchain_core.tools import tool
from langgraph.func import entrypoint, task
from langgraph.graph import START, StateGraph

from recovery.engines.langgraph.inventory import take_inventory
from recovery.intercept.decorator import effect


class State(TypedDict):
    text: str


@tool
def search(query: str) -> str:
    """Look something up."""
    return query


@tool("pay")
@effect("irreversible")
def pay_invoice(invoice_id: str) -> str:
    """Pay."""
    return invoice_id


@effect("idempotent")
def save(path):
    return path


def chain(**nodes):
    builder = StateGraph(State).add_sequence(list(nodes.items()))
    return builder.add_edge(START, next(iter(nodes))).compile()


def agent(name, *tools):
    return create_agent(GenericFakeChatModel(messages=iter([])), list(tools), name=name)


def test_tools_are_found_however_a_node_reaches_them():
    class Clerk:
        def __call__(self, state):
            return {"text": save(state["text"])}

    found = take_inventory(
        chain(
            look=lambda state: {"text": search.invoke("x")},
            settle=partial(lambda state, tools: None, tools={"pay": pay_invoice}),
            file=Clerk(),
        )
    )
    assert found.nodes == [("look",), ("settle",), ("file",)]
    assert {name: facts.effect for name, facts in found.tools.items()} == {
        "search": None,
        "pay": "irreversible",
        "save": "idempotent",
    }
    assert found.tools["pay"].arguments == ("invoice_id",)


def test_subgraphs_and_agents_used_as_tools_are_entered():
    researcher = agent("researcher", search)

    @tool
    def research(topic: str) -> str:
        """Delegate."""
        return researcher.invoke({"messages": topic})

    found = take_inventory(chain(team=agent("boss", research)))
    assert ("team", "tools", "model") in found.nodes
    assert set(found.tools) == {"research", "search"}
    assert {"boss", "researcher"} <= found.agents


def test_tasks_of_an_entrypoint_are_nodes():
    @task
    def look(text):
        return search.invoke(text)

    @entrypoint()
    def flow(text):
        return look(text).result()

    found = take_inventory(flow)
    assert (found.nodes, list(found.tools)) == ([("flow",), ("flow", "look")], ["search"])
