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
from langgraph.graph import END, START, MessagesState, StateGraph

WORKLOADS = ("messages", "agent", "strings")
"""LangChain messages; the same from a scripted model that is sent the whole history; plain text."""


class Strings(TypedDict):
    """A state whose history is plain text."""

    messages: Annotated[list[str], operator.add]


def text(number: int, length: int = 200) -> str:
    """Random letters, so that no store gains by compressing them."""
    return "".join(random.Random(number).choices(string.ascii_letters, k=length))


class Scripted(BaseChatModel):
    """A scripted model, whose reply is random letters."""

    @property
    def _llm_type(self) -> str:
        return "scripted"

    def _generate(self, messages: Any, *args: Any, **kwargs: Any) -> ChatResult:
        return ChatResult(generations=[ChatGeneration(message=AIMessage(text(len(messages))))])


def image() -> list[dict[str, Any]]:
    """A message's content: 5 MB of base64, of random bytes as in a compressed picture."""
    data = base64.b64encode(random.Random(0).randbytes(3_750_000)).decode()
    return [{"type": "image_url", "image_url": {"url": f"data:image/png;base64,{data}"}}]


def chat_graph() -> Any:
    def reply(state: MessagesState) -> Any:
        return {"messages": [AIMessage(text(len(state["messages"]), 490))]}

    return StateGraph(MessagesState).add_node(reply).add_edge(START, "reply")


def start(workload: str) -> Any:
    return {"messages": [text(0) if workload == "strings" else HumanMessage(text(0))]}


def growing_graph(workload: str, steps: int, fail_once_at: int | None = None) -> Any:
    model = Scripted() if workload == "agent" else None
    pending_faults = [fail_once_at]

    def speak(state: Any) -> Any:
        history = state["messages"]
        if len(history) in pending_faults:
            pending_faults.clear()
            raise ConnectionError("a simulated fault")
        if model is not None:
            return {"messages": [model.invoke(history)]}
        said = text(len(history))
        return {"messages": [said if workload == "strings" else AIMessage(said)]}

    builder: Any = StateGraph(Strings if workload == "strings" else MessagesState)
    builder.add_node("speak", speak).add_edge(START, "speak")
    builder.add_conditional_edges(
        "speak", lambda s: "speak" if len(s["messages"]) <= steps else END
    )
    return builder
