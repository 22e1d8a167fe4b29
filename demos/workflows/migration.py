"""Plan and execute: a planner orders a schema migration, and a writer does each step in SQL."""

from __future__ import annotations

import operator
import shutil
from pathlib import Path
from typing import Annotated, Any, TypedDict

from langchain_core.language_models import BaseChatModel
from langchain_core.tools import tool
from langgraph.graph import END, START, StateGraph
from pydantic import BaseModel, Field

from ..sandbox import run_sql
from .common import Graph, create_database, execute, schema_of, unfence

INPUTS = {
    "request": "Move the phone numbers out of customers, into a new table"
    " phones(customer_id, number)."
}

PLANNER = (
    "You are the planner of a SQLite migration. List its steps in order, in plain words."
    " Each step must need exactly one SQL statement."
)
SQL_WRITER = (
    "You are the SQL writer. Reply with one SQLite statement that does the given step,"
    " and nothing else."
)


class Plan(BaseModel):
    """The steps of the migration, in order."""

    steps: list[str] = Field(min_length=1, max_length=5)


class State(TypedDict):
    """A requested migration, and its plan."""

    request: str
    schema: str
    plan: list[str]
    statements: Annotated[list[str], operator.add]
    new_schema: str


def prepare(folder: Path) -> None:
    create_database(
        folder / "shop.db",
        """
        CREATE TABLE customers (id INTEGER PRIMARY KEY, name TEXT, phone TEXT);
        INSERT INTO customers VALUES
            (1, 'Harbour Cafe', '555-0101'),
            (2, 'Mill Bakery', '555-0134'),
            (3, 'Corner Books', '555-0177');
        """,
    )


def build(llm: BaseChatModel, folder: Path) -> Graph:
    live, staging = folder / "shop.db", folder / "staging.db"

    @tool
    def read_schema() -> str:
        """Describe the live database's tables."""
        return schema_of(live)

    @tool
    def rehearse_migration(statements: list[str]) -> str:
        """Run the statements on a fresh copy of the database, and describe its tables."""
        shutil.copyfile(live, staging)
        run_sql(staging, statements, write=True)
        return schema_of(staging)

    def inspect(state: State) -> dict[str, Any]:
        return {"schema": read_schema.invoke({})}

    def planner(state: State) -> dict[str, Any]:
        brief = f"Schema:\n{state['schema']}\n\nGoal: {state['request']}"
        plan = llm.with_structured_output(Plan).invoke([("system", PLANNER), ("user", brief)])
        return {"plan": Plan.model_validate(plan).steps}

    def sql_writer(state: State) -> dict[str, Any]:
        written = state["statements"]
        brief = "\n".join(
            ["So far:", state["schema"], *written, "", f"Step: {state['plan'][len(written)]}"]
        )
        reply = llm.invoke([("system", SQL_WRITER), ("user", brief)])
        return {"statements": [unfence(reply.text)]}

    def next_step(state: State) -> str:
        return "sql_writer" if len(state["statements"]) < len(state["plan"]) else "rehearse"

    def rehearse(state: State) -> dict[str, Any]:
        return {"new_schema": rehearse_migration.invoke({"statements": state["statements"]})}

    graph = StateGraph(State)
    graph.add_sequence([inspect, planner, sql_writer])
    graph.add_node(rehearse)
    graph.add_edge(START, "inspect")
    graph.add_conditional_edges("sql_writer", next_step, ["sql_writer", "rehearse"])
    graph.add_edge("rehearse", END)
    return graph.compile()


def check(state: State, folder: Path) -> str:
    staging = folder / "staging.db"

    def columns(table: str) -> set[str]:
        return {row[0] for row in execute(staging, "SELECT name FROM pragma_table_info(?)", table)}

    assert columns("phones") >= {"customer_id", "number"}, (
        "there is no table phones(customer_id, number)"
    )
    before = execute(folder / "shop.db", "SELECT id, phone FROM customers ORDER BY 1")
    after = execute(staging, "SELECT customer_id, number FROM phones ORDER BY 1")
    assert after == before, f"phones holds {after}, but the customers had {before}"
    assert columns("customers") == {"id", "name"}, (
        f"customers should keep id and name only, but has {sorted(columns('customers'))}"
    )
    return f"All {len(after)} numbers are in the new table, and the old column is gone."
