"""Builds one attempt's trace as its steps begin and end, and stops the attempt when it must."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NoReturn

from recovery.detect import describe_error
from recovery.detect.watch import Watch
from recovery.errors import StoreError
from recovery.intercept.scope import Stop
from recovery.runtime import crash_points
from recovery.runtime.active_changes import ActiveChanges
from recovery.runtime.bridge import Bridge
from recovery.runtime.effects import Effects
from recovery.runtime.halt import Halt
from recovery.runtime.ledger import Ledger
from recovery.runtime.replay import Replay
from recovery.runtime.session import Session
from recovery.runtime.snapshots import Snapshots
from recovery.runtime.unseen_calls import UnseenCalls
from recovery.values import Failure, Step
from recovery.values.budget import Cost
from recovery.values.waits import faulted_steps, is_wait, may_pass, without_waits

Cause = Halt | Failure | StoreError


@dataclass
class Services:
    """What outlasts an attempt."""

    session: Session
    ledger: Ledger
    effects: Effects
    bridge: Bridge
    extras: dict[str, Any]
    """The run's `inputs`, `config` and `context`, for checks that ask for them."""


class Recorder:
    """Lasts for one execution of the graph; a paused attempt goes on with a new recorder."""

    def __init__(self, services: Services) -> None:
        self.services = services
        self.session = session = services.session
        self.attempt = session.attempt
        self.trace = self.attempt.trace
        self.snapshots = Snapshots()
        self.active_changes = ActiveChanges(
            session.run.attempts, session.progress.inherited_changes
        )
        self.cause: Cause | None = None
        """Why the attempt was stopped. The first cause stands, whatever nodes catch."""
        self.noticed: Failure | None = None
        """A failure that stops the attempt only if the workflow tries to go on."""
        self.closed = False
        self.won = False
        self.blocked_requests: set[str] = set()
        self.raised: list[tuple[BaseException, Step]] = []
        live = [step for step in self.trace.steps if not step.site.get("superseded")]
        self._by_task = {step.site["task"]: step for step in live if step.site}
        self._visits = Counter(step.lane for step in live)
        self.can_repair: Callable[[], bool] = lambda: True
        """Whether the engine could run the workflow again, were a repeat to stop it now."""
        self.watch = self._new_watch()
        self.unseen = UnseenCalls(session, services.ledger, services.effects)

    def _new_watch(self) -> Watch:
        session, policy = self.session, self.session.policy
        watch = Watch(
            repeats=policy.detect.repeats,
            tool_repeats=lambda tool: getattr(policy.tool(tool), "repeats", None),
            levels=policy.detect.levels,
            detectors=session.hooks.detectors,
            attempts=without_waits(session.run.attempts),
            is_last_attempt=not session.balance().repairs,
            can_repair=lambda: session.unrepairable is None and self.can_repair(),
        )
        watch.seen(self.trace)
        return watch

    @cached_property
    def replay(self) -> Replay:
        return Replay(self.session.run.attempts)

    def recorded(self, task: str) -> Step | None:
        """The step that this task has begun before, on this branch."""
        return self._by_task.get(task)

    def visits(self, lane: str) -> int:
        return self._visits[lane]

    def has_kept(self, task: str) -> bool:
        step = self.recorded(task)
        return step is not None and step.status == "ok" and step.kept

    def is_new_fault(self, step: Step) -> bool:
        """Whether, in an attempt that a wait began, this step met a passing fault of its own."""
        if self._retried is None or step.status != "error" or not may_pass(step.error):
            return False
        return (step.lane, step.visit) not in self._retried

    @cached_property
    def _retried(self) -> set[tuple[str, int]] | None:
        """The steps that this attempt waited for, and those around them. None if it is no wait."""
        failed = self.session.run.attempts[max(self.attempt.number - 2, 0)]
        if not is_wait(failed.failure, self.attempt.repair):
            return None
        lineages = ((step, *failed.trace.enclosing(step)) for step in faulted_steps(failed))
        return {(step.lane, step.visit) for lineage in lineages for step in lineage}

    # Stopping

    def stop(self, cause: Cause) -> NoReturn:
        with self.session.lock:
            if self.cause is None and not self.closed:
                self.cause = cause
        raise Stop(str(cause))

    def notice(self, failure: Failure | None) -> None:
        # A replay goes as far as its record does.
        if self.session.hooks.playback is None:
            self.noticed = self.noticed or failure

    def check_may_go_on(self) -> None:
        if self.session.observing:
            return
        if self.closed:
            raise Stop("This attempt is over.")
        if (cause := self.cause or self.noticed) is not None:
            self.stop(cause)

    def check_budget(self) -> None:
        if self.session.repairing and (reason := self.session.balance().refusal(Cost())):
            self.stop(Halt(reason))

    def flush(self, *, durable: bool = False) -> None:
        try:
            self.session.flush(durable=durable)
        except StoreError as error:
            self.stop(error)

    def close(self) -> None:
        """Fence off every step that is still running."""
        with self.session.lock:
            if not self.closed:
                unfinished = any(step.status != "ok" for step in self.trace.steps)
                self.unseen.record(cut_short=unfinished or self.cause is not None)
            self.closed = True
            for step in self.trace.steps:
                if step.status == "running":
                    step.status = "stopped"
                    self.session.touch_step(step)

    # Steps

    def begin_step(self, step: Step) -> None:
        """Put `step` in the trace: in a new place, or in its old one if it runs again."""
        with self.session.lock:
            if earlier := self.recorded(step.site["task"]):
                self._reopen(earlier)
                step.index, step.visit = earlier.index, earlier.visit
                self.trace.steps[step.index] = step
            else:
                step.index, step.visit = len(self.trace.steps), self._visits[step.lane]
                self._visits[step.lane] += 1
                self.trace.steps.append(step)
            self._by_task[step.site["task"]] = step
            self.session.touch_step(step)

    def _reopen(self, step: Step) -> None:
        paused = step.status == "paused"
        self._give_back(step, by_the_graph=paused)
        # Steps that left no checkpoint come again as new tasks.
        inner = self.trace.within(step)
        unsaved = (each for each in inner if each.parent == step.index and each.site.get("unsaved"))
        self.supersede(unsaved, by_the_graph=paused)

    def _give_back(self, step: Step, *, by_the_graph: bool) -> None:
        if not self.session.observing:
            self.replay.add(step)
        self.services.ledger.release(step, by_the_graph=by_the_graph)

    def supersede(self, steps: Iterable[Step], *, by_the_graph: bool = False) -> None:
        """Set aside steps that will run again under other task ids, freeing their entries."""
        with self.session.lock:
            inside = [each for step in steps for each in (step, *self.trace.within(step))]
            for step in reversed(inside):
                if self._by_task.get(step.site.get("task")) is not step:
                    continue
                del self._by_task[step.site["task"]]
                step.site = {**step.site, "superseded": True}
                step.status = "stopped"
                self._give_back(step, by_the_graph=by_the_graph)
                self._visits[step.lane] -= 1
                self.session.touch_step(step)

    def drop(self, steps: Sequence[Step]) -> None:
        """Supersede steps that will not come again, and take them off the end of the trace."""
        if not steps:
            return
        with self.session.lock:
            self.supersede(steps)
            trace = self.trace.steps
            while trace and trace[-1].site.get("superseded"):
                # Its stored row stays until another step takes its place.
                trace[-1].site["dropped"] = True
                self.session.touch_step(trace.pop())
            self.attempt.kept_from = self.attempt.kept_from[: len(trace)]
            self.watch = self._new_watch()

    def end_step(self, step: Step, error: BaseException | None) -> None:
        with self.session.lock:
            if error is not None and step.status == "error":
                step.error = describe_error(error)
                self.raised.append((error, step))
            self.session.touch_step(step)
            self.notice(self.watch.after_step(step))

    def store(self) -> None:
        crash_points.reached("before_step_record")
        self.flush()
        crash_points.reached("after_step_record")

    def store_step(self, step: Step) -> None:
        """Blocks. A step is stored before LangGraph stores its writes."""
        self.store()
        self.session.emit("step_finished", f"{'/'.join(step.path)} {step.status}", step=step)

    def origin(self, error: BaseException) -> Step | None:
        """The innermost step that raised this exception, or one that caused it."""
        chain: list[BaseException] = [error]
        for link in chain:
            causes = [link.__cause__ or link.__context__, *getattr(link, "exceptions", ())]
            chain += [c for c in causes if c is not None and all(c is not seen for seen in chain)]
        raised = (step for exception, step in self.raised if any(exception is e for e in chain))
        return next(raised, None)
