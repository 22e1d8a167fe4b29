"""What the supervisor needs of a database."""

from __future__ import annotations

import re
from collections.abc import Sequence
from contextlib import AbstractContextManager, ExitStack
from datetime import timedelta
from pathlib import Path
from typing import Any, Literal, NamedTuple, Protocol, Unpack

from pydantic import Field

from recovery.errors import RunBusy, StoreError, UsageError
from recovery.store.labels import Labels
from recovery.store.selection import Selection
from recovery.values import Attempt, EffectRecord, InboxItem, Run, RunSummary, Status, Step

_RUN_ID = re.compile(r"[\w.:@-]{1,128}")

Blob = tuple[str, bytes]
"""A live value as LangGraph's serializer writes it: a type tag and the bytes."""


class Entry(EffectRecord):
    """A row of the ledger. Tool calls and nodes are the run's `effects`."""

    kind: Literal["tool", "node", "answer", "memory"] = "tool"
    key: str = ""
    """With the tool's name, the call's identity."""
    detail: dict[str, Any] = Field(default_factory=dict)
    """Private JSON data."""
    payload: Blob | None = None
    """The live arguments and result, for undo and replay."""

    @property
    def is_effect(self) -> bool:
        return self.kind in ("tool", "node")

    @property
    def is_control_flow(self) -> bool:
        """An agent, a hand-off, or a tool that writes to memory or the state. Rewinds cover it."""
        signs = ("steps", "agents", "handoff", "remembers", "writes_state")
        routes = self.kind == "tool" and any(map(self.detail.get, signs))
        declared = self.effect is not None and not self.detail.get("assumed")
        return routes and not (declared or self.detail.get("acted"))

    @property
    def is_act(self) -> bool:
        """Whether it may have changed the world."""
        reads = self.effect == "none" or self.is_control_flow
        return self.is_effect and self.state != "void" and not reads

    @property
    def is_listed(self) -> bool:
        """A rerun knows of later turns' acts too, and lists one only if it comes to that call."""
        is_foreign = "elsewhere" in self.detail and self.state == "abandoned"
        return self.is_act and not (is_foreign and "wanted" not in self.detail)

    def record(self) -> EffectRecord:
        return EffectRecord(**{name: getattr(self, name) for name in EffectRecord.model_fields})


class Deleted(NamedTuple):
    """What became of the runs that a deletion chose, by their ids."""

    deleted: list[str]
    busy: list[str]
    """These stay, because a live process is working on them."""


class EncryptedRun(StoreError):
    """A run was read without the cipher of its graph's checkpointer."""

    def __init__(self, message: str, thread_id: str | None = None) -> None:
        super().__init__(message)
        self.thread_id = thread_id


def check_run_id(run_id: object) -> None:
    if run_id is not None and not (isinstance(run_id, str) and _RUN_ID.fullmatch(run_id)):
        raise UsageError(
            f"{run_id!r} cannot be a run's id. Use up to 128 letters, digits and `_.:@-`."
        )


def own_run(journal: Locking, run_id: str, until: ExitStack) -> None:
    lock = journal.try_lock(f"run/{run_id}")
    if lock is None:
        raise RunBusy(f"Run {run_id} has a live owner. Wait for it to end, or stop its process.")
    until.callback(lock.release)


def branch_thread(run_id: str, attempt: int) -> str:
    """The checkpointer's thread that holds an attempt's checkpoints."""
    return f"recovery/{run_id}/{attempt}"


def run_of_branch(thread_id: str) -> str | None:
    """The reverse of `branch_thread`; None for any other thread."""
    found = re.fullmatch(r"recovery/(.+)/\d+", thread_id, re.DOTALL)
    return found[1] if found else None


class Lock(Protocol):
    """A named lock that its holder has taken."""

    def release(self) -> None:
        """Give the lock up. Any thread may call it, more than once."""


class RunWriter(Protocol):
    """Writes one run for its owner. Thread-safe; each method is one transaction."""

    def save(self, run: Run, progress: dict[str, Any], attempts: Sequence[Attempt] = ()) -> None:
        """Store the run's own fields, private JSON `progress`, and these attempts but no steps."""

    def record(
        self,
        attempt: Attempt,
        steps: Sequence[Step] = (),
        entries: Sequence[Entry] = (),
        *,
        durable: bool = False,
    ) -> None:
        """Add or replace steps (by index) and entries (by id), and store the attempt's usage.

        All writes survive the death of the process; `durable` ones also survive a power cut.
        """

    def confirm(self) -> None:
        """Raise `StoreError` if another owner has taken the run over, or its record is gone."""


class Locking(Protocol):
    """The part of a journal that gives out locks."""

    def try_lock(self, name: str) -> Lock | None:
        """Take a lock that dies with its process; None while any other holder lives.

        A run's owner holds `run/<id>`.
        """


class Journal(Locking, Protocol):
    """The store of runs. Thread-safe. Every fault of the database is raised as `StoreError`."""

    location: Path | str
    """What `open_journal` takes to open this store again. A URL may hold a password."""

    def encrypted_like(self, serde: Any) -> Journal:
        """A view that encrypts what it stores, if this checkpointer's serializer encrypts.

        It need not be closed. Without the cipher, an encrypted run is listed with its name,
        thread, status, times and usage, and loading it raises `EncryptedRun`.
        """

    def create(self, run: Run, progress: dict[str, Any], inputs: Blob | None) -> RunWriter:
        """Store a new run with its first attempt. `UsageError` if the id is taken."""

    def writer(self, run_id: str) -> RunWriter:
        """Go on writing a stored run."""

    def load(self, run_id: str, *, deferred: bool = False) -> Run:
        """The whole run, private fields included. `UnknownRun` if there is none.

        With `deferred`, the large inputs, outputs and prompts of its steps are `Deferred`.
        """

    def load_progress(self, run_id: str) -> tuple[dict[str, Any], Blob | None]:
        """The run's last `progress`, and its `inputs`."""

    def load_entries(self, run_id: str) -> list[Entry]:
        """The run's ledger, by id."""

    def runs(self, *, limit: int | None = None, **selection: Unpack[Selection]) -> list[RunSummary]:
        """Runs, the most recently created first."""

    def outlines(self, *, limit: int | None = None, **selection: Unpack[Selection]) -> list[Run]:
        """As `runs`, with each run's attempts and decisions but no traces, output or effects."""

    def inbox(self, *, limit: int | None = None, **selection: Unpack[Selection]) -> list[InboxItem]:
        """As `runs`, for those that are escalated, have crashed, or stopped with effects standing.

        A run leaves it when it is resumed, given up or dismissed.
        """

    def dismiss(self, run_id: str, *, by: str | None = None, note: str | None = None) -> Run:
        """Record that a person has dealt with the effects of a failed run."""

    def amending(self, run_id: str) -> AbstractContextManager[tuple[Run, dict[str, Any]]]:
        """Own a run without its graph. Changes to its own fields and its `progress` are stored."""

    def find(self, prefix: str) -> str:
        """The id that is `prefix`, else the only one that begins with it; or a `UsageError`."""

    def save_launch(self, run_id: str, options: dict[str, Any]) -> None:
        """Remember how the command line started a run: JSON data, without secrets.

        An encrypted run's is stored only if its cipher is at hand.
        """

    def load_launch(self, run_id: str) -> dict[str, Any] | None:
        """What `save_launch` stored, if anything."""

    def ranked(self, run_id: str, rank: int) -> Journal:
        """A view for one owner of this run, which is not to be closed.

        Where writes can be fenced, its `try_lock` takes over from a live owner of a lower rank.
        """

    def checkpointer(self) -> Any:
        """The LangGraph checkpointer in the same database."""

    def prune(
        self,
        *,
        older_than: timedelta | None = None,
        statuses: Sequence[Status] = (),
        keep: int | None = None,
        dry_run: bool = False,
    ) -> list[str]:
        """Delete the finished or cancelled runs that meet every condition; return their ids.

        `keep` spares that many of the newest such runs with one of the `statuses`. A run whose
        owner died can be resumed, so it goes only if `statuses` names `running`.
        """

    def delete(
        self,
        run_ids: Sequence[str] | None = None,
        *,
        thread_id: str | None = None,
        labels: Labels | None = None,
        dry_run: bool = False,
    ) -> Deleted:
        """Delete the runs that meet every condition, whatever their status, unless one is owned.

        Each run goes whole or not at all. If the call is cut short, repeat it.
        """

    def delete_thread(self, name: str, thread_id: str, *, but: Sequence[str] = ()) -> list[str]:
        """Delete a workflow's runs on a thread, `but` these and any under way; return their ids."""

    def close(self) -> None: ...
