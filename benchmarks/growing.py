"""A graph that adds one 200-character message at each step."""

from __future__ import annotations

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
    messages: Annotated[list[str], operator.add]


def text(number: int) -> str:
    """Random letters, so that no store gains by compressing them."""
    return "".join(random.Random(number).choices(string.ascii_letters, k=200))


class Scripted(BaseChatModel):
    @property
    def _llm_type(self) -> str:
        return "scripted"

    def _generate(self, messages: Any, *args: Any, **kwargs: Any) -> ChatResult:
        return ChatResult(generations=[ChatGeneration(message=AIMessage(text(len(messages))))])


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
