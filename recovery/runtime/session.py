"""A run in the hands of its owner: what is stored of it, its budget and its events."""

from __future__ import annotations

import copy
import logging
import threading
from collections.abc import Callable, Sequence
from datetime import UTC, datetime
from typing import Any

from recovery.errors import OwnershipLost, StoreError
from recovery.masking import mask
from recovery.policy import Policy
from recovery.runtime.hooks import Hooks
from recovery.runtime.progress import Progress, RewindPoint
from recovery.store.journal import Entry, RunWriter
from recovery.values import Attempt, Event, Run, Step, Usage

log = logging.getLogger("recovery")
log.addHandler(logging.NullHandler())

_LEVELS = {
    "step_started": logging.DEBUG,
    "step_finished": logging.DEBUG,
    "warning": logging.WARNING,
}


class Session:
    """One owner's hold on a run: it stores the run, meters its budget and sends its events."""

    def __init__(
        self, run: Run, progress: Progress, writer: RunWriter, policy: Policy, hooks: Hooks
    ) -> None:
        self.run = run
        self.progress = progress
        self.policy = policy
        self.hooks = hooks
        self.observing = policy.mode == "observe"
        self.storable: Callable[[Any], Any] = lambda output: output
        """Takes out of the run's output what the workflow says must never be stored."""
        self.lock = threading.RLock()
        """Guards the trace and the ledger. Never held while a user's code runs."""
        self.unrepairable: str | None = None
        """Why this run can no longer be repaired, if a limit of ours has cost it that."""
        self.must_store = False
        """Whether any fault of the database stops the run."""
        self._is_storing = True
        self._was_taken_over = False
        self._writer: RunWriter | None = writer
        self._write_lock = threading.RLock()
        self._unsaved_steps: dict[int, Step] = {}
        self._unsaved_entries: dict[int, Entry] = {}
        self._timed_at = hooks.clock()
        self._under_way = False

    @property
    def attempt(self) -> Attempt:
        return self.run.attempts[-1]

    def as_of(self, attempt: Attempt) -> Session:
        """A view for reading, in which an earlier attempt is the last one."""
        view = copy.copy(self)
        view.run = self.run.model_copy(update={"attempts": self.run.attempts[: attempt.number]})
        cuts = self.progress.cuts[: attempt.number - 1]
        view.progress = self.progress.model_copy(update={"cuts": cuts})
        return view

    def close(self) -> None:
        """Stop writing: a step that lives on in its thread must not touch the next owner's run."""
        with self._write_lock:
            self._writer = None
        if self._under_way:
            self.emit("run_stopped", "stopped before its end; it can be resumed")

    def lose_repair(self, reason: str) -> None:
        """Let the run go on as the bare graph would, with no repair. The first reason is kept."""
        with self.lock:
            if self.unrepairable is not None:
                return
            self.unrepairable = reason = reason.rstrip(".")
        self.warn(f"This run goes on, but cannot be repaired: {reason}.")

    # Storage

    def touch_step(self, step: Step) -> None:
        with self.lock:
            self._unsaved_steps[step.index] = step

    def touch_entry(self, entry: Entry) -> None:
        with self.lock:
            self._unsaved_entries[entry.id] = entry

    def flush(self, *, durable: bool = False, required: bool = True) -> None:
        """Store the steps and entries that changed, in one transaction.

        Raises:
            StoreError: If a write that is `durable` and `required` fails, as an effect's intent
                is. Any other fault only costs the ability to repair.
            OwnershipLost: If another owner has the run.
        """
        required = required and durable
        with self._write_lock:
            if not (self._is_storing or required):
                return
            with self.lock:
                attempt = self.attempt
                unsaved = self._unsaved_steps, self._unsaved_entries
                steps = [_as_of_now(step) for _, step in sorted(self._unsaved_steps.items())]
                entries = [entry.model_copy() for entry in self._unsaved_entries.values()]
                self._unsaved_steps, self._unsaved_entries = {}, {}

            def record(writer: RunWriter) -> None:
                try:
                    writer.record(attempt, steps, entries, durable=durable)
                except StoreError:
                    # They go with the next write, in case the database comes back.
                    with self.lock:
                        self._unsaved_steps = unsaved[0] | self._unsaved_steps
                        self._unsaved_entries = unsaved[1] | self._unsaved_entries
                    raise

            if steps or entries:
                self._write(record, required=required)
            if attempt.number > 1 and self.hooks.clock() - self._timed_at > 1:
                self._save_run(())

    def save(self) -> None:
        """Store everything, the run's own fields and its last two attempts included."""
        with self._write_lock:
            self.flush()
            self._save_run(self.run.attempts[-2:])

    def save_at_end(self) -> None:
        """Try a database that has failed once more, lest a finished run pass for a crashed one."""
        with self._write_lock:
            self._is_storing = True
            self.save()

    def stop_storing(self, fault: StoreError) -> None:
        """Later writes are skipped, so that a database that hangs holds the run up only once."""
        self._is_storing = False
        if self.observing:
            self.warn(f"The rest of this run is not stored: {fault}")
        else:
            self.lose_repair(f"the rest of it is not stored. {fault}")

    def confirm_ownership(self, *, required: bool = False) -> None:
        """The last thing before an effect: a process that was frozen may have lost the run.

        With `required`, a database that cannot answer is a `StoreError` too.
        """
        self._write(lambda to: to.confirm(), required=required)

    def begin_attempt(self, attempt: Attempt, cut: RewindPoint) -> None:
        with self._write_lock:
            self.flush()
            self.run.attempts.append(attempt)
            self.progress.cuts.append(cut)
            self.save()

    def _save_run(self, attempts: Sequence[Attempt]) -> None:
        run = self.run
        self.progress.seconds = self._seconds()
        self._timed_at = self.hooks.clock()
        run.repairs = len(run.attempts) - 1
        run.usage = Usage.total(attempt.usage for attempt in run.attempts)
        run.updated_at = datetime.now(UTC)
        stored = run.model_copy(update={"output": self.storable(run.output)})
        self._write(lambda to: to.save(stored, self.progress.model_dump(), attempts))

    def _write(self, write: Callable[[RunWriter], None], *, required: bool = False) -> None:
        writer = self._writer
        if writer is None or not (self._is_storing or required):
            return
        try:
            write(writer)
        except StoreError as error:
            self._was_taken_over = self._was_taken_over or isinstance(error, OwnershipLost)
            if self.must_store or self._was_taken_over:
                raise
            self.stop_storing(error)
            if required:
                raise

    # Budget

    def start_clock(self) -> None:
        """Repairs are timed from the first failure."""
        if not self.repairing:
            self._timed_at = self.hooks.clock()

    def stop_metering(self) -> None:
        """A repair that has reached a person is done; what follows is the workflow's own work."""
        if self.attempt.number > 1:
            self.progress.metered.setdefault(str(self.attempt.number), self.attempt.usage)

    @property
    def repairing(self) -> bool:
        attempt = self.attempt
        is_repair = attempt.number > 1 and str(attempt.number) not in self.progress.metered
        return is_repair or attempt.failure is not None

    def _seconds(self) -> float:
        running = self.hooks.clock() - self._timed_at if self.repairing else 0.0
        return self.progress.seconds + running

    def left(self) -> dict[str, Any]:
        """What remains of the budget's `tokens`, `cost_usd` and `seconds`; None is no limit."""
        metered, usages = {**self.progress.metered, "1": Usage()}, []
        for attempt in self.run.attempts:
            if (part := metered.get(str(attempt.number))) is None:
                usages.append(attempt.usage)
            else:
                usages += [part, attempt.diagnosis.usage] if attempt.diagnosis else [part]
        spent = {
            "tokens": sum(usage.tokens for usage in usages),
            "cost_usd": sum(usage.cost_usd for usage in usages),
            "seconds": self._seconds(),
        }
        limits = {name: getattr(self.policy.budget, name) for name in spent}
        return {
            name: None if limit is None else max(0, limit - spent[name])
            for name, limit in limits.items()
        }

    def overdrawn(self, *, after_seconds: float = 0.0) -> str | None:
        """Why nothing more may be spent on repairs, if so."""
        for name, left in self.left().items():
            if left is not None and left <= (after_seconds if name == "seconds" else 0):
                limit = getattr(self.policy.budget, name)
                return f"the repair budget is spent (budget.{name} is {limit:g})"
        return None

    # Events

    def emit(self, type: Any, message: str, **fields: Any) -> None:
        if type.startswith("run_"):
            self._under_way = type in ("run_started", "run_resumed")
        level = _LEVELS.get(type, logging.INFO)
        if log.isEnabledFor(level):
            log.log(level, "run %s: %s", self.run.id, mask(message))
        if not self.hooks.listeners:
            return
        event = Event(
            type=type,
            run_id=self.run.id,
            attempt=self.attempt.number,
            message=mask(message),
            run=self.run,
            **fields,
        )
        for listener in self.hooks.listeners:
            try:
                listener(event)
            except Exception as error:
                # Failing on this very warning must not raise another, and so on without end.
                if not message.startswith("on_event raised"):
                    self.warn(f"on_event raised {error!r}; the run went on.")

    def warn(self, message: str) -> None:
        with self.lock:
            if message in self.run.warnings:
                return
            self.run.warnings.append(message)
        self.emit("warning", message)


def _as_of_now(step: Step) -> Step:
    """A running step goes on changing in its own thread while it is written."""
    if step.status != "running":
        return step
    calls = {"model_calls": step.model_calls[:], "tool_calls": step.tool_calls[:]}
    return step.model_copy(update={"site": dict(step.site), **calls})
