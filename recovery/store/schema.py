"""The journal's tables. A released migration never changes: add another below it.

Migrations also run on PostgreSQL, and may use what `recovery.store.postgres.schema` offers.

After adding a migration, run `python -m tests.store.fixtures.generate`. The tests open the sample
store of every format and resume its runs.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from sqlite_utils import Database

MIGRATION_SET = "recovery"

RUN_TABLES = (
    "attempts",
    "attempt_states",
    "steps",
    "model_calls",
    "tool_calls",
    "checks",
    "contents",
    "ledger",
    "launches",
    "piece_roots",
    "label_index",
)
"""The tables whose rows belong to a run, by `run_id`."""


def _create_journal(db: Database) -> None:
    def create(name: str, pk: Any, /, **columns: type) -> None:
        db.table(name).create(columns, pk=pk)

    usage = {"model_calls": int, "input_tokens": int, "output_tokens": int, "cost_usd": float}
    step = {"run_id": str, "attempt": int, "step": int}

    # fmt: off
    create(
        "runs", "number",
        number=int, id=str, name=str, thread_id=str, status=str, reason=str, repairs=int,
        started_at=str, updated_at=str, escalation=str, warnings=str, output=str, extra=str,
        progress=str, inputs_type=str, inputs=bytes,
    )
    create(
        "attempts", ("run_id", "attempt"),
        run_id=str, attempt=int, **usage, kept_from=str, repair=str, failure=str, diagnosis=str,
        source=str, extra=str,
    )
    create(
        "attempt_states", ("run_id", "attempt"),
        run_id=str, attempt=int, inputs=str, output=str,
    )
    create(
        "steps", tuple(step),
        **step, node=str, path=str, agent=str, parent=int, lane=str, visit=int, turn=int,
        role=str, status=str, ran_in=int, kept=int, cached=int, seconds=float, reads=str,
        goto=str, error=str, input=str, input_id=int, output=str, output_id=int, site=str,
        extra=str,
    )
    create(
        "model_calls", (*step, "position"),
        **step, position=int, call_order=int, model=str, prompt=str, prompt_id=int, guidance=str,
        tools=str, reply=str, tool_requests=str, finish_reason=str, error=str, **usage,
        replayed=int, identity=str, recording=str, extra=str,
    )
    create(
        "tool_calls", (*step, "position"),
        **step, position=int, call_order=int, tool=str, arguments=str, result=str, error=str,
        effect=str, outcome=str, extra=str,
    )
    create("checks", None, **step, position=int, name=str, passed=int, message=str)
    create("contents", ("run_id", "id"), run_id=str, id=int, kind=str, base_id=int, data=str)
    create(
        "ledger", ("run_id", "id"),
        run_id=str, id=int, attempt=int, kind=str, tool=str, effect=str, state=str, arguments=str,
        result=str, key=str, detail=str, payload_type=str, payload=bytes, extra=str,
    )
    create("launches", "run_id", run_id=str, options=str)
    # fmt: on

    db.table("runs").create_index(["id"], unique=True)
    db.table("runs").create_index(["thread_id"])
    db.table("checks").create_index(list(step))
    totals = ",\n".join(
        f"(SELECT sum({column}) FROM attempts WHERE run_id = runs.id) AS {column}"
        for column in usage
    )
    db.create_view(
        "run_summaries",
        "SELECT number, id, name, thread_id, status, reason, repairs, started_at, updated_at,\n"
        f"{totals}\nFROM runs",
    )
    db.create_view(
        "effects",
        """SELECT run_id, id, attempt, kind, tool, effect, state, arguments, result FROM ledger
        WHERE kind IN ('tool', 'node', 'nested') AND state != 'void'""",
    )
    db.create_view(
        "suspects",
        """SELECT run_id, attempt, suspect.key + 1 AS rank,
            json_extract(suspect.value, '$.step') AS step,
            json_extract(suspect.value, '$.agent') AS agent,
            json_extract(suspect.value, '$.category') AS category,
            json_extract(suspect.value, '$.kind') AS kind,
            json_extract(suspect.value, '$.confidence') AS confidence,
            json_extract(suspect.value, '$.reason') AS reason
        FROM attempts, json_each(attempts.diagnosis, '$.suspects') AS suspect""",
    )


def _add_packing(db: Database) -> None:
    """Rows that exist stay as they are: a row whose `packed` is NULL has its cells in place."""
    tables = "runs attempts attempt_states steps model_calls tool_calls checks contents ledger"
    for table in (*tables.split(), "launches"):
        db.table(table).add_column("packed", bytes)
    # A run's inputs are written once, and its other cells again and again.
    db.table("runs").add_column("packed_inputs", bytes)
    db.table("runs").add_column("encrypted", int)
    db.table("runs").add_column("cancelled", int)
    piece = {"digest": bytes, "scope": bytes, "children": bytes, "data": bytes}
    db.table("pieces").create(piece, pk="digest")
    root = {"run_id": str, "root": bytes, "scope": bytes}
    db.table("piece_roots").create(root, pk=("run_id", "root"))
    db.table("piece_keys").create({"scope": bytes, "sealed": bytes}, pk=("scope", "sealed"))
    db.table("pieces").create_index(["scope"])
    db.table("piece_roots").create_index(["scope"])


def _add_operating(db: Database) -> None:
    """Labels, decisions, reruns, and indexes by which a large store is listed as a small one is."""
    db.table("tool_calls").add_column("recording", str)
    db.table("runs").add_column("parent", str)
    db.table("runs").add_column("family", str)
    db.execute("CREATE INDEX idx_runs_family ON runs (family) WHERE family IS NOT NULL")
    db.table("runs").add_column("labels", str)
    db.table("runs").add_column("decisions", str)
    db.table("runs").add_column("in_inbox", int)
    label = {"digest": bytes, "number": int, "run_id": str}
    db.table("label_index").create(label, pk=("digest", "number"))
    db.table("label_index").create_index(["run_id"])
    db.table("runs").create_index(["status", "number"])
    db.execute("CREATE INDEX idx_runs_inbox ON runs (number) WHERE in_inbox = 1")
    # Clear columns cannot tell a hand-off from an act, so the inbox looks at each of these again.
    db.execute(
        """UPDATE runs SET in_inbox = 1 WHERE status IN ('running', 'escalated') OR (
            status = 'failed' AND substr(coalesce(reason, ''), 1, 8) <> 'given up' AND id IN (
                SELECT run_id FROM ledger WHERE kind IN ('tool', 'node')
                AND state NOT IN ('undone', 'void') AND coalesce(effect, '') <> 'none'))"""
    )


MIGRATIONS: dict[str, Callable[[Database], None]] = {
    "0001_journal": _create_journal,
    "0002_packing": _add_packing,
    "0003_operating": _add_operating,
}
"""The store's format version is the number of its last migration."""
