"""What a step costs PostgreSQL, counted by the server."""

from __future__ import annotations

import random
import uuid
from contextlib import chdir
from pathlib import Path
from typing import Any

import psycopg
from langchain_core.messages import AIMessage
from langgraph.graph import END, START, MessagesState, StateGraph

from benchmarks.fleet import workflow
from benchmarks.fleet.servers import Postgres
from recovery import Supervisor

CHAT_STEPS = 200
_COUNTERS = """
SELECT pg_snapshot_xmax(pg_current_snapshot())::text::bigint,
    sum((xpath('//n/text()', query_to_xml(
        format('SELECT count(*) AS n FROM %%I.%%I', schemaname, tablename), false, true, ''
    )))[1]::text::bigint),
    pg_current_wal_insert_lsn() - '0/0',
    sum(pg_total_relation_size(format('%%I.%%I', schemaname, tablename)))
FROM pg_tables WHERE schemaname = %s
"""
_NAMES = ("commits", "rows", "WAL bytes", "stored bytes")


def writes(postgres: Postgres, folder: Path, runs: int) -> dict[str, Any]:
    orders = [{"order": str(number), "fault": "none"} for number in range(runs + 1)]
    with chdir(folder):
        return {
            "order desk": _per_step(postgres, workflow.supervisor(), orders),
            "growing chat": _per_step(postgres, _chat(), [{"messages": ["Hello."]}] * 3),
        }


def _per_step(postgres: Postgres, supervisor: Supervisor, inputs: list[Any]) -> dict[str, float]:
    schema = f"writes_{uuid.uuid4().hex}"
    with (
        supervisor.with_options(db=f"{postgres.url}?schema={schema}") as ours,
        psycopg.connect(postgres.url, autocommit=True) as link,
    ):
        ours.invoke(inputs[0])
        before: Any = link.execute(_COUNTERS, [schema]).fetchone()
        steps = sum(len(ours.run(each).attempts[0].trace.steps) for each in inputs[1:])
        after: Any = link.execute(_COUNTERS, [schema]).fetchone()
    counts = zip(_NAMES, before, after, strict=True)
    return {name: round(float(now - then) / steps, 1) for name, then, now in counts}


def _chat() -> Supervisor:
    """Each step sends the whole history to a scripted model, and adds 1 kB of random text."""
    chance = random.Random(0)

    def speak(state: MessagesState) -> MessagesState:
        reply = workflow.Scripted(reply=chance.randbytes(500).hex()).invoke(state["messages"])
        return {"messages": [AIMessage(reply.content)]}

    graph = StateGraph(MessagesState).add_node(speak).add_edge(START, "speak")
    graph.add_conditional_edges(
        "speak", lambda state: END if len(state["messages"]) > CHAT_STEPS else "speak"
    )
    return Supervisor(graph.compile().with_config(recursion_limit=2 * CHAT_STEPS))
