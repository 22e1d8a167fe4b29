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
from recovery.runtime.backoff import Backoff
from recovery.runtime.hooks import Hooks
from recovery.runtime.progress import Progress, RewindPoint
from recovery.store.journal import Entry, RunWriter
from recovery.values import Attempt, Event, Run, Status, Step, ToolCall, Usage
from recovery.values.budget import Balance, is_charged

log = logging.getLogger("recovery")

_LEVELS = {
    "step_started": logging.DEBUG,
    "step_finished": logging.DEBUG,
    "warning": logging.WARNING,
}


class Session:
    """One owner's hold on a run: it stores the run, meters its budget and sends its events."""

    def __init__(
        self, run: Run, progress: Progress, writer: RunWriter | None, policy: Policy, hooks: Hooks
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
        self.is_sealed = False
        """Whether nothing may act: see `recovery.runtime.sealed`."""
        self.refused_calls: Sequence[ToolCall] = ()
        """In a sealed run, the recorded calls that ended in an error."""
        self.backoff: Backoff | None = None
        """None for a run that neither holds others up nor is held."""
        self._is_waiting = False
        self._is_storing = True
        self._was_taken_over = False
        self._writer = writer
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
        if self.backoff is not None:
            self.backoff.close()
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
            if self.repairing and self.hooks.clock() - self._timed_at > 1:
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
            self.flush()
            # The run's own row is written even if its steps cannot be.
            self._is_storing = True
            self._save_run(self.run.attempts[-2:])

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
            self._bank_time()
            self._is_waiting = False
            self.run.attempts.append(attempt)
            self.progress.cuts.append(cut)
            # The store finds a kept step in the attempt before. These come from another.
            for step in attempt.trace.steps if cut.returns_to else ():
                self.touch_step(step)
            self.save()

    def _save_run(self, attempts: Sequence[Attempt]) -> None:
        run = self.run
        self._bank_time()
        run.repairs = sum(cut.returns_to is None for cut in self.progress.cuts)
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
        """Call before the attempt is given a failure, whose diagnosis is timed."""
        self._bank_time()

    def begin_wait(self, seconds: float) -> None:
        """Stop the clock until the next attempt, and have other runs back off too."""
        self._bank_time()
        self._is_waiting = True
        if self.backoff is not None:
            self.backoff.begin_wait(seconds)

    def stop_metering(self) -> None:
        """A repair that has reached a person is done; what follows is the workflow's own work."""
        if is_charged(self.run.attempts, self.progress.metered):
            self.progress.metered[str(self.attempt.number)] = self.attempt.usage

    @property
    def repairing(self) -> bool:
        """Whether what the run does now is charged to its budget."""
        if self.attempt.failure is not None:
            return not self._is_waiting
        return is_charged(self.run.attempts, self.progress.metered)

    def _seconds(self) -> float:
        running = self.hooks.clock() - self._timed_at if self.repairing else 0.0
        return self.progress.seconds + running

    def _bank_time(self) -> None:
        self.progress.seconds = self._seconds()
        self._timed_at = self.hooks.clock()

    def balance(self) -> Balance:
        attempts, metered = self.run.attempts, self.progress.metered
        return Balance.of(self.policy.budget, attempts, seconds=self._seconds(), metered=metered)

    # Events

    def emit(self, type: Any, message: str, **fields: Any) -> None:
        if type.startswith("run_"):
            self._under_way = type in ("run_started", "run_resumed")
        needs_attention = fields.get("status") in (Status.FAILED, Status.ESCALATED)
        level = logging.WARNING if needs_attention else _LEVELS.get(type, logging.INFO)
        if log.isEnabledFor(level) and not self.hooks.is_quiet:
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
