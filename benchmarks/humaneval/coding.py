"""A planner, a coder and a reviewer write one function. The workflow never sees the tests."""

from __future__ import annotations

import ast
import re
from typing import Any, NotRequired, TypedDict

from langchain_core.language_models import BaseChatModel
from langgraph.graph import END, START, StateGraph

from demos.workflows.common import Graph, unfence

PLANNER = "You are the planner. Say in two short sentences how to compute the result. No code."
CODER = "You are the coder. Write the function in one Python code block. No docstring, no tests."
REVIEWER = "You are the reviewer. Answer Yes, or answer No and name the bug in one sentence."


class State(TypedDict):
    """The programming task, and what each agent has made of it."""

    task: str
    plan: str
    code: str
    review: NotRequired[str]


def build(llm: BaseChatModel, *, reply_scale: int = 1) -> Graph:
    """The graph takes `task` and leaves `code`. The reviewer may send the code back once.

    `reply_scale` multiplies the caps on reply length, which suit short tasks and a slow model.
    """

    def ask(role: str, brief: str, max_tokens: int) -> str:
        prompt = [("system", role), ("user", brief)]
        return llm.invoke(prompt, max_tokens=max_tokens * reply_scale).text.strip()

    def planner(state: State) -> dict[str, Any]:
        brief = f"{state['task'].strip()}\n\nDescribe the method in words."
        return {"plan": ask(PLANNER, brief, 80)}

    def coder(state: State) -> dict[str, Any]:
        brief = f"{state['task'].strip()}\n\nPlan: {state['plan']}"
        if "review" in state:
            brief += f"\n\nYour draft:\n{state['code']}\n\nReview: {state['review']}"
        return {"code": definitions(unfence(ask(CODER, brief, 256)))}

    def reviewer(state: State) -> dict[str, Any]:
        brief = f"{state['task'].strip()}\n\nCode:\n{state['code']}\n\nIs the code correct?"
        return {"review": ask(REVIEWER, brief, 32)}

    def after_coder(state: State) -> str:
        return END if "review" in state else "reviewer"

    def after_review(state: State) -> str:
        return "coder" if re.match(r"\W*no\b", state["review"], re.IGNORECASE) else END

    graph = StateGraph(State)
    graph.add_sequence([planner, coder])
    graph.add_node(reviewer)
    graph.add_edge(START, "planner")
    graph.add_conditional_edges("coder", after_coder, ["reviewer", END])
    graph.add_conditional_edges("reviewer", after_review, ["coder", END])
    return graph.compile()


def definitions(code: str) -> str:
    """The code without the examples that models like to put after their last function."""
    try:
        statements = ast.parse(code).body
    except (SyntaxError, ValueError):
        return code
    ends = [s.end_lineno or 0 for s in statements if isinstance(s, ast.FunctionDef | ast.ClassDef)]
    if not ends:
        return code
    # A constant may follow the function that uses it.
    ends += [s.end_lineno or 0 for s in statements if _is_constant(s)]
    return "\n".join(code.split("\n")[: max(ends)])


def _is_constant(statement: ast.stmt) -> bool:
    return isinstance(statement, ast.Assign) and ast.unparse(statement.targets[0]).isupper()
