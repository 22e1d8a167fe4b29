"""A tool that notes its calls, and what a scripted agent reads off its messages."""

from langchain_core.messages import HumanMessage
from langchain_core.tools import StructuredTool

TASK = {"messages": [HumanMessage("go")]}


def tool_named(name, made, body=lambda what: "done"):
    def function(what: str) -> str:
        made.append(what)
        return body(what)

    return StructuredTool.from_function(function, name=name, description="A tool.")


def is_guided(messages):
    return any(
        each.type == "system" or each.text != "go"
        for each in messages
        if each.type in ("human", "system")
    )


def results(messages):
    return [each.text for each in messages if each.type == "tool"]
