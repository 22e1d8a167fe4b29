"""The planner puts schema changes before data changes, and so drops a column that it needs."""

from __future__ import annotations

from .model import Agent, Call, find


def planner(prompt: str) -> Call:
    steps = [
        "Create the table phones(customer_id, number).",
        "Drop the column phone from customers.",
        "Copy each customer's id and phone into phones.",
    ]
    if missing := find(r"no such column: (\w+)", prompt):
        steps.sort(key=lambda step: step.startswith(f"Drop the column {missing} "))
    return Call("Plan", {"steps": steps})


def sql_writer(prompt: str) -> str:
    return {
        "Create": "CREATE TABLE phones (customer_id INTEGER REFERENCES customers, number TEXT);",
        "Drop": "ALTER TABLE customers DROP COLUMN phone;",
        "Copy": "INSERT INTO phones SELECT id, phone FROM customers;",
    }[find(r"^Step: (\w+)", prompt)]


AGENTS: dict[str, Agent] = {"planner": planner, "SQL writer": sql_writer}
