"""Small things that several workflows need."""

from __future__ import annotations

import re
import sqlite3
from contextlib import closing
from pathlib import Path
from typing import Any, TypeAlias

from langgraph.graph.state import CompiledStateGraph

Graph: TypeAlias = CompiledStateGraph[Any, Any, Any, Any]


def unfence(reply: str) -> str:
    """The first fenced block of a reply, even if it was cut short; else the whole reply."""
    block = re.search(r"```[\w+-]*[ \t]*\n(.*?)(?:```|\Z)", reply, re.DOTALL)
    return (block[1] if block else reply).strip("\n").rstrip()


def create_database(path: Path, script: str) -> None:
    with closing(sqlite3.connect(path)) as db:
        db.executescript(script)


def execute(path: Path, sql: str, *parameters: object) -> list[Any]:
    """Run and commit one of the workflow's own statements. A model's go to the sandbox."""
    with closing(sqlite3.connect(path)) as db, db:
        return db.execute(sql, parameters).fetchall()


def schema_of(path: Path) -> str:
    return "\n".join(sql for (sql,) in execute(path, "SELECT sql FROM sqlite_master"))
