"""Which runs a listing or a deletion is about, as SQL on `runs`."""

from __future__ import annotations

import hashlib
import json
import re
from collections.abc import Sequence
from datetime import datetime
from typing import Any, TypedDict

from recovery.errors import UsageError
from recovery.store.connection import Statement
from recovery.store.encoding import text_cell, time_cell
from recovery.store.labels import Labels, read_labels
from recovery.values import Status

_LABELLED = "number IN (SELECT number FROM label_index WHERE digest = ?)"


class Selection(TypedDict, total=False):
    """Conditions that a run must all meet."""

    name: str | None
    thread_id: str | None
    status: Status | Sequence[Status] | None
    """Any one of these."""
    labels: Labels | None
    """Every one of these."""
    since: datetime | None
    """It started at this time or later."""
    family: str | None
    """Private: what a run shares with its reruns, and theirs."""


def label_digest(key: str, value: str) -> bytes:
    """The index holds no label's text, so an encrypted run is found without its key."""
    return hashlib.blake2b(json.dumps([key, value]).encode(), digest_size=16).digest()


def condition(selection: Selection) -> Statement:
    if unknown := selection.keys() - Selection.__annotations__:
        known = ", ".join(Selection.__annotations__)
        raise UsageError(f"Runs cannot be chosen by `{min(unknown)}`. Give any of {known}.")
    tests: list[str] = []
    cells: list[Any] = []
    for column in ("name", "thread_id", "family"):
        if (value := selection.get(column)) is not None:
            tests.append(f"{column} = ?")
            cells.append(text_cell(str(value)))
    if status := selection.get("status"):
        statuses = [status] if isinstance(status, str) else status
        tests.append(f"status IN ({', '.join('?' * len(statuses))})")
        cells += map(str, statuses)
    for label in read_labels(selection.get("labels")).items():
        tests.append(_LABELLED)
        cells.append(label_digest(*label))
    if since := selection.get("since"):
        if not isinstance(since, datetime):
            raise UsageError(f"since is a {type(since).__name__}. Give a datetime.")
        tests.append("started_at >= ?")
        cells.append(time_cell(since))
    return " AND ".join(tests) or "1 = 1", tuple(cells)


def near_thread(thread_id: str) -> Statement:
    """A condition that the index can answer. `is_on` tells which of its runs are on the thread."""
    # The range holds all that begins with the thread and "|", which "}" follows.
    cells = map(text_cell, (thread_id, f"{thread_id}|", f"{thread_id}}}"))
    return "(thread_id = ? OR thread_id BETWEEN ? AND ?)", tuple(cells)


def is_on(stored: str, thread_id: str) -> bool:
    """A run that is a node of another graph is stored under its thread, its node and its task."""
    return bool(re.fullmatch(r"(\|[^|]*:[0-9a-f-]{36}.*)?", stored.removeprefix(thread_id)))
