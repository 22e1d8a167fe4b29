"""A fan-out: three analysts, each a subgraph, query a database at once, and a writer joins them."""

from __future__ import annotations

import operator
import re
from pathlib import Path
from typing import Annotated, Any, TypedDict

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AnyMessage
from langchain_core.tools import tool
from langgraph.graph import START, StateGraph, add_messages
from langgraph.prebuilt import ToolNode
from langgraph.types import Send

from ..sandbox import run_sql
from .common import Graph, create_database, execute, schema_of

INPUTS = {
    "questions": {
        "sales": "What is the total value of all orders, in euros?",
        "refunds": "How many euros were refunded in all?",
        "support": "How many tickets have the status 'open'?",
    }
}

ANALYST = "You are the analyst. Answer the question with one SQLite query.\n\n{schema}"
EXPLAINER = "You are the explainer. Answer the question in one sentence, from the query's result."
WRITER = "You are the report writer. Put the findings in a short report. Keep every figure."


class Findings(TypedDict):
    """What the analysts hand back."""

    findings: Annotated[list[str], operator.add]


class Analysis(Findings):
    """One analyst's work on one question."""

    messages: Annotated[list[AnyMessage], add_messages]
    question: str
    schema: str


class State(Findings):
    """The report's questions, and the report."""

    questions: dict[str, str]
    schema: str
    report: str


def prepare(folder: Path) -> None:
    create_database(
        folder / "week.db",
        """
        CREATE TABLE orders (id INTEGER PRIMARY KEY, total_eur INTEGER);
        CREATE TABLE refunds (order_id INTEGER, refunded_eur INTEGER);
        CREATE TABLE tickets (id INTEGER PRIMARY KEY, status TEXT);
        INSERT INTO orders (total_eur) VALUES (120), (85), (240), (64), (310), (49);
        INSERT INTO refunds VALUES (2, 85), (5, 40);
        INSERT INTO tickets (status) VALUES ('open'), ('closed'), ('open'), ('open'), ('open');
        """,
    )


def build_analyst(llm: BaseChatModel, database: Path) -> Graph:
    @tool
    def query_database(sql: str) -> str:
        """Run one read-only SQLite query and return its rows."""
        return str(run_sql(database, [sql]))

    def write_query(state: Analysis) -> dict[str, Any]:
        prompt = [("system", ANALYST.format(schema=state["schema"])), ("user", state["question"])]
        return {"messages": [llm.bind_tools([query_database], tool_choice="any").invoke(prompt)]}

    def explain(state: Analysis) -> dict[str, Any]:
        brief = f"Question: {state['question']}\nResult: {state['messages'][-1].text}"
        return {"findings": [llm.invoke([("system", EXPLAINER), ("user", brief)]).text]}

    graph = StateGraph(Analysis, output_schema=Findings)
    graph.add_node(write_query)
    graph.add_node("run_query", ToolNode([query_database]))
    graph.add_node(explain)
    graph.add_edge(START, "write_query")
    graph.add_edge("write_query", "run_query")
    graph.add_edge("run_query", "explain")
    return graph.compile()


def build(llm: BaseChatModel, folder: Path) -> Graph:
    database = folder / "week.db"

    @tool
    def read_schema() -> str:
        """Describe the database's tables."""
        return schema_of(database)

    @tool
    def save_report(text: str) -> str:
        """Write the weekly report."""
        (folder / "report.md").write_text(text, encoding="utf-8")
        return "Saved report.md"

    def inspect(state: State) -> dict[str, Any]:
        return {"schema": read_schema.invoke({})}

    def assign(state: State) -> list[Send]:
        return [
            Send(analyst, {"question": question, "schema": state["schema"]})
            for analyst, question in state["questions"].items()
        ]

    def writer(state: State) -> dict[str, Any]:
        report = llm.invoke([("system", WRITER), ("user", "\n".join(state["findings"]))]).text
        save_report.invoke({"text": report})
        return {"report": report}

    analysts = ["sales", "refunds", "support"]
    graph = StateGraph(State)
    graph.add_node(inspect)
    graph.add_node(writer)
    graph.add_edge(START, "inspect")
    for name in analysts:
        graph.add_node(name, build_analyst(llm, database))
        graph.add_edge(name, "writer")
    graph.add_conditional_edges("inspect", assign, analysts)
    return graph.compile()


def check(state: State, folder: Path) -> str:
    books = {
        "sales": "SELECT SUM(total_eur) FROM orders",
        "refunds": "SELECT SUM(refunded_eur) FROM refunds",
        "open tickets": "SELECT COUNT(*) FROM tickets WHERE status = 'open'",
    }
    figures = {topic: execute(folder / "week.db", sql)[0][0] for topic, sql in books.items()}
    stated = re.findall(r"\d+", (folder / "report.md").read_text(encoding="utf-8"))
    wrong = [topic for topic, figure in figures.items() if str(figure) not in stated]
    assert not wrong, f"the report does not agree with the books on {' and '.join(wrong)}"
    listed = ", ".join(f"{topic} {figure}" for topic, figure in figures.items())
    return f"report.md agrees with the database: {listed}."
