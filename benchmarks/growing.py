"""Graphs whose state grows: by a message at each step, or by a reply at each turn."""

from __future__ import annotations

import base64
import operator
import random
import string
from typing import Annotated, Any, TypedDict

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, HumanMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.tools import tool
from langgraph.graph import END, START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode
from pydantic import BaseModel

WORKLOADS = ("messages", "agent", "tools", "strings", "models")


class Strings(TypedDict):
    """A state whose history is plain text."""

    messages: Annotated[list[str], operator.add]


class Note(BaseModel):
    """A model of the user's own."""

    number: int
    text: str
    tags: list[str]


class Notes(TypedDict):
    """A state whose history is the user's own models."""

    messages: Annotated[list[Note], operator.add]


def text(number: int, length: int = 200) -> str:
    """Random letters, so that no store gains by compressing them."""
    return "".join(random.Random(number).choices(string.ascii_letters, k=length))


class Scripted(BaseChatModel):
    """A scripted model, whose reply is random letters, or a call of `search` for some."""

    searches: bool = False

    @property
    def _llm_type(self) -> str:
        return "scripted"

    def _generate(self, messages: Any, *args: Any, **kwargs: Any) -> ChatResult:
        said = text(len(messages))
        call = {"name": "search", "args": {"query": said}, "id": f"call-{len(messages)}"}
        reply = AIMessage("", tool_calls=[call]) if self.searches else AIMessage(said)
        return ChatResult(generations=[ChatGeneration(message=reply)])


@tool
def search(query: str) -> str:
    """Gives the query backwards."""
    return query[::-1]


def image() -> list[dict[str, Any]]:
    """A message's content: 5 MB of base64, of random bytes as in a compressed picture."""
    data = base64.b64encode(random.Random(0).randbytes(3_750_000)).decode()
    return [{"type": "image_url", "image_url": {"url": f"data:image/png;base64,{data}"}}]


def chat_graph() -> Any:
    def reply(state: MessagesState) -> Any:
        return {"messages": [AIMessage(text(len(state["messages"]), 490))]}

    return StateGraph(MessagesState).add_node(reply).add_edge(START, "reply")


def _item(workload: str, number: int) -> Any:
    if workload == "models":
        return Note(number=number, text=text(number), tags=["draft"])
    if workload == "strings":
        return text(number)
    return (AIMessage if number else HumanMessage)(text(number))


def start(workload: str) -> Any:
    return {"messages": [_item(workload, 0)]}


def growing_graph(
    workload: str, steps: int, fail_once_at: int | None = None, *, is_async: bool = False
) -> Any:
    model = Scripted(searches=workload == "tools") if workload in ("agent", "tools") else None
    pending_faults = [fail_once_at]

    def speak(state: Any) -> Any:
        history = state["messages"]
        if len(history) in pending_faults:
            pending_faults.clear()
            raise ConnectionError("a simulated fault")
        return {"messages": [model.invoke(history) if model else _item(workload, len(history))]}

    def route(state: Any) -> str:
        if len(state["messages"]) > steps:
            return END
        return "tools" if workload == "tools" and state["messages"][-1].type == "ai" else "speak"

    async def aspeak(state: Any) -> Any:
        return speak(state)

    async def aroute(state: Any) -> str:
        return route(state)

    builder: Any = StateGraph({"strings": Strings, "models": Notes}.get(workload, MessagesState))
    builder.add_node("speak", aspeak if is_async else speak).add_edge(START, "speak")
    if workload == "tools":
        builder.add_node("tools", ToolNode([search]))
    for node in builder.nodes:
        builder.add_conditional_edges(node, aroute if is_async else route)
    return builder
