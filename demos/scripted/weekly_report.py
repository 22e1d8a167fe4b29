"""The refunds analyst sums a column that only the orders table has."""

from __future__ import annotations

import difflib
import re

from .model import Agent, Call, find


def analyst(prompt: str) -> Call:
    if "How many tickets" in prompt:
        return Call("query_database", {"sql": "SELECT COUNT(*) FROM tickets WHERE status = 'open'"})
    table = "refunds" if "were refunded" in prompt else "orders"
    column = "total_eur"
    if find(r"no such column: (\w+)", prompt) == column:
        columns = re.findall(r"(\w+) INTEGER", find(rf"^CREATE TABLE {table} (.*)", prompt))
        [column] = difflib.get_close_matches(column, columns, n=1, cutoff=0)
    return Call("query_database", {"sql": f"SELECT SUM({column}) FROM {table}"})


def explainer(prompt: str) -> str:
    figure = find(r"^Result: \D*(\d+)", prompt)
    if "How many tickets" in prompt:
        return f"{figure} tickets are still open."
    return f"{'Refunds' if 'were refunded' in prompt else 'Orders'} came to {figure} EUR."


def writer(prompt: str) -> str:
    findings = re.findall(r"^.*(?:came to \d+ EUR|are still open)\.$", prompt, re.MULTILINE)
    return "# This week\n\n" + "".join(f"- {finding}\n" for finding in findings)


AGENTS: dict[str, Agent] = {"analyst": analyst, "explainer": explainer, "report writer": writer}
