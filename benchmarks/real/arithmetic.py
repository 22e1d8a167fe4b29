"""A planner, a solver with a calculator, and a reporter answer one word problem."""

from __future__ import annotations

import ast
import json
import operator
from collections.abc import Callable
from typing import Any, TypedDict

from langchain_core.language_models import BaseChatModel
from langchain_core.tools import tool
from langgraph.graph import START, StateGraph

from demos.workflows.common import Graph, unfence

PLANNER = "Work it out in two short sentences."
SOLVER = 'Give the calculation as JSON: {"expression": ...}'
REPORTER = 'Give the result as JSON: {"answer": ...}'
MAX_EXPRESSION = 200

_EXPRESSION = {"type": "string", "pattern": "^[0-9(][0-9+*/(). -]*$"}
_OPERATORS: dict[type, Callable[..., float]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.USub: operator.neg,
}


class State(TypedDict):
    """The word problem, and what each agent has made of it."""

    task: str
    plan: str
    expression: str
    result: str
    answer: str


@tool
def calculator(expression: str) -> str:
    """Evaluate numbers joined by + - * / and brackets."""
    if len(expression) > MAX_EXPRESSION:
        raise ValueError(f"the expression is longer than {MAX_EXPRESSION} characters")
    try:
        return f"{_value(ast.parse(expression.strip(), mode='eval').body):.12g}"
    except SyntaxError:
        raise ValueError(f"cannot evaluate {expression}") from None


def _value(node: ast.expr) -> float:
    match node:
        case ast.Constant(value=int() | float() as number):
            return number
        case ast.BinOp(left, op, right) if type(op) in _OPERATORS:
            return _OPERATORS[type(op)](_value(left), _value(right))
        case ast.UnaryOp(op, operand) if type(op) in _OPERATORS:
            return _OPERATORS[type(op)](_value(operand))
    raise SyntaxError


def _form(field: str, kind: dict[str, str]) -> dict[str, Any]:
    """Holds a reply to one field, which a weak model would otherwise bury in prose."""
    schema = {
        "type": "object",
        "properties": {field: kind},
        "required": [field],
        "additionalProperties": False,
    }
    return {"type": "json_schema", "json_schema": {"name": field, "schema": schema}}


def build(llm: BaseChatModel, *, reply_scale: int = 1) -> Graph:
    """The graph takes `task` and leaves `answer`. A bad call of the calculator raises."""

    def ask(state: State, brief: str, max_tokens: int, **options: Any) -> str:
        # The task comes first, so that a server can reuse what it has read of it.
        prompt = [("system", state["task"]), ("user", brief)]
        return llm.invoke(prompt, max_tokens=max_tokens * reply_scale, **options).text.strip()

    def planner(state: State) -> dict[str, Any]:
        return {"plan": ask(state, PLANNER, 80)}

    def solver(state: State) -> dict[str, Any]:
        form = _form("expression", _EXPRESSION)
        reply = ask(state, f"{state['plan']}\n\n{SOLVER}", 40, response_format=form)
        arguments = json.loads(unfence(reply))
        result = calculator.invoke(arguments)
        return {"expression": arguments["expression"], "result": result}

    def reporter(state: State) -> dict[str, Any]:
        brief = f"Calculator: {state['expression']} = {state['result']}\n\n{REPORTER}"
        return {
            "answer": ask(state, brief, 24, response_format=_form("answer", {"type": "number"}))
        }

    graph = StateGraph(State)
    graph.add_sequence([planner, solver, reporter])
    graph.add_edge(START, "planner")
    return graph.compile()
