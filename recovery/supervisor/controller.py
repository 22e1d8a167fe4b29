"""The verbs of the supervisor's loop, for one run."""

from __future__ import annotations

from collections.abc import Generator
from typing import Any

from recovery.attribution import Context, attribute
from recovery.detect.watch import warnings_of
from recovery.engines.protocol import Engine, Execution, Start, Workflow
from recovery.errors import StoreError
from recovery.intercept.health import dead_hooks
from recovery.intercept.scope import current_scope
from recovery.learning import HistoryReader, RunHistory
from recovery.policy.search.choose import decide
from recovery.runtime import crash_points, escalations
from recovery.runtime.halt import Halt
from recovery.runtime.node_checks import unmatched
from recovery.runtime.recorder import Recorder, Services
from recovery.supervisor import first_result
from recovery.supervisor.drivers import Await
from recovery.supervisor.judging import judge_attempt
from recovery.supervisor.settings import Settings
from recovery.supervisor.unfinished_turn import UnfinishedTurn
from recovery.values import Attempt, Failure, Repair, Status
from recovery.values.budget import Cost, in_allowance
from recovery.values.plain import plain
from recovery.values.waits import RESUMED, is_wait, without_waits

_REMEDY = "Install the versions that agent-recovery asks for; `pip check` lists them."


class Controller:
    """Holds one run, and does what each line of the loop asks for."""

    def __init__(
        self,
        settings: Settings,
        workflow: Workflow,
        services: Services,
        engine: Engine,
        history: HistoryReader,
    ) -> None:
        self._settings = settings
        self._workflow = workflow
        self._history = history
        self.services = services
        self.session = services.session
        self.engine = engine
        self.start: Start = "call"
        self.input: Any = workflow.call.input
        self.chosen: Repair | None = None
        """A repair that a person chose or approved."""
        self.giving_up = False
        self.unfinished = UnfinishedTurn(services, engine)
        self._announcement: list[Any] = []
        self.execution: Execution | None = None
        self._usable: dict[int, Execution] = {}
        """By attempt, the executions whose results the run may yet end with."""
        self._has_result = False
        self.error: Exception | None = None
        """What the workflow raised, if that is the latest failure."""
        self.cause: BaseException | None = None
        """The exception behind the run's end, which may also be a check's or an undo's."""

    @property
    def failure(self) -> Failure | None:
        return self.session.attempt.failure

    @property
    def needs_execution(self) -> bool:
        if self.session.progress.failing is not None:
            raise Halt(self.session.progress.failing)
        return self.failure is None and not self._has_result

    def prepare_to_go_on(self) -> None:
        """Tell a reply to the run's pause from the takeover of a run that was cut off."""
        session = self.session
        session.progress.cancelled = False
        has_answer = self.input is not None
        still_open = has_answer and session.progress.paused_at == self._position()
        if session.run.status == Status.PAUSED or still_open or session.observing:
            self.start = "answer"
            session.stop_metering()
            return
        if has_answer and not self._workflow.nested and session.run.status == Status.RUNNING:
            session.warn("The answer was not used: the run had already gone on from its pause.")
        self.start, self.input = "takeover", None

    def go_on_after_failure(self) -> None:
        """Run the failed step again, with a fresh allowance of repairs and of time.

        The failure undid reversible effects and store writes, so their steps run again too.
        """
        session, failure = self.session, self.failure
        assert failure is not None
        entries = self.services.ledger.entries
        steps = [
            step.index
            for step in session.attempt.trace.steps
            if step.index == failure.step
            or any(entries[id].state == "undone" for id in step.site.get("entries", ()))
        ]
        self.chosen = Repair(action="retry", rule=RESUMED, steps=tuple(steps), restart=not steps)
        session.progress.failing, session.progress.seconds = None, 0.0

    def _position(self) -> list[int]:
        """Changes once an answer is used or a step finishes."""
        attempt, entries = self.session.attempt, self.services.ledger.entries.values()
        answers = sum(entry.kind == "answer" and entry.state == "done" for entry in entries)
        return [attempt.number, answers, sum(step.status == "ok" for step in attempt.trace.steps)]

    def begin_execution(self) -> Execution:
        self.execution = self.engine.execution(self.start, self.input)
        self.execution.buffer_chunks(self._announcement)
        return self.execution

    def detect(self, execution: Execution) -> Generator[Await, None, None]:
        """Set the attempt's failure, if it has one."""
        session, progress, recorder = self.session, self.session.progress, execution.recorder
        if not isinstance(recorder.cause, StoreError):
            execution.finish()
        recorder.close()
        if isinstance(recorder.cause, Halt | StoreError):
            raise recorder.cause
        if execution.error is not None and execution.refused_answer:
            self.end(Status.PAUSED)
            raise execution.error
        self._note_unreached_changes(recorder)
        self.engine.complete_memory()
        self.error = execution.error if recorder.cause is None else None
        failure = recorder.cause
        if failure is None and execution.error is not None:
            failure = execution.failure_from(execution.error)
        elif failure is None:
            session.run.output = execution.output
            if execution.paused:
                return
            recorder.trace.output = plain(self._workflow.storable(execution.traced_output))
            if not (progress.verified or progress.kept_result or execution.signal is not None):
                failure = yield from judge_attempt(recorder, execution.output, self._settings)
                self._warn_of_unknown_nodes()
            if session.attempt.number in progress.usable:
                self._usable[session.attempt.number] = execution
        for warning in warnings_of(recorder.watch.passed_over(recorder.trace)):
            session.warn(warning)
        if failure is not None:
            session.start_clock()
            session.attempt.failure = failure
            session.save()
            crash_points.reached("after_failure")
            session.emit("failure", _describe(failure), failure=failure)

    def _warn_of_unknown_nodes(self) -> None:
        """A misspelt name must not pass for a check that passed, or for guidance that was given."""
        session = self.session
        guided = [name for name, rule in session.policy.nodes.items() if rule.guidance]
        named = {"node_checks": list(session.hooks.node_checks), "The policy's guidance": guided}
        if not any(named.values()):
            return
        paths = {*(step.path for step in session.attempt.trace.steps), *self._workflow.node_paths()}
        for where, patterns in named.items():
            for name in unmatched(patterns, paths):
                session.warn(f"{where} names {name!r}, which is no node of this workflow.")

    def _note_unreached_changes(self, recorder: Recorder) -> None:
        repair, trace = recorder.attempt.repair, recorder.trace
        for target, agent in recorder.active_changes.newest if repair else ():
            steps = [step for step in trace.steps if not step.kept and target.covers(trace, step)]
            ended = all(step.status in ("ok", "error") for step in steps)
            note = f"{agent} made no model call that the repair could reach, and ran unchanged."
            if repair and steps and ended and not any(step.model_calls for step in steps):
                repair.notes = list(dict.fromkeys([*repair.notes, note]))
                self.session.warn(note)

    def attribute(self) -> None:
        session, settings = self.session, self._settings
        attempt = session.attempt
        if attempt.diagnosis is not None or attempt.failure is None:
            return
        *earlier, whole = without_waits(session.run.attempts)
        left = session.balance()
        # A judge costs money, so it is asked only if the budget still allows a repair.
        affordable = session.observing or left.refusal(Cost(repairs=1)) is None
        context = Context(
            method=session.policy.attribution.method if affordable else "evidence",
            judge=settings.judge if affordable else None,
            earlier=earlier,
            repair=whole.repair,
            planner=session.policy.planner,
            coverage=session.policy.attribution.coverage,
            attributors=settings.attributors,
            experience=self._experience(attempt.failure),
            tokens=left.tokens,
            cost_usd=left.cost_usd,
            seconds=left.seconds,
        )
        # If this run is a step of another, the judge's calls must stay out of that step's trace.
        token = current_scope.set(None)
        try:
            diagnosis = attempt.diagnosis = attribute(whole.trace, attempt.failure, context)
        finally:
            current_scope.reset(token)
        attempt.usage += diagnosis.usage
        for warning in diagnosis.warnings:
            session.warn(warning)
        session.save()
        crash_points.reached("after_diagnosis")
        top = diagnosis.suspects[0] if diagnosis.suspects else None
        blame = f"{top.agent} ({top.category}): {top.reason}" if top else "no step is suspected"
        session.emit("diagnosis", blame, diagnosis=diagnosis)

    def _experience(self, failure: Failure) -> RunHistory:
        learning = self.session.policy.attribution.learn
        return self._history.recall(failure) if learning else RunHistory()

    def decide(self) -> Repair:
        """The next repair. Raises `Halt` when there is none, or a person must choose."""
        session, failure = self.session, self.failure
        assert failure is not None
        if self.chosen is not None:
            repair, self.chosen = self.chosen, None
            return repair
        if session.observing:
            raise Halt(_describe(failure))
        if session.unrepairable:
            raise Halt(f"{_describe(failure)}. No repair is possible: {session.unrepairable}.")
        if dead := dead_hooks():
            raise Halt(f"{_describe(failure)}. No repair is safe. {' '.join(dead)} {_REMEDY}")
        if not session.attempt.trace.steps:
            raise Halt(f"{_describe(failure)} (no step had run, so there is nothing to repair)")
        if first_result.has_tried_enough(session):
            raise Halt("guidance did not mend it")
        try:
            repair = decide(
                session.policy,
                in_allowance(session.run.attempts),
                actions=self._settings.actions,
                effects=self.services.ledger.effects(),
                past=self._experience(failure),
                balance=session.balance(),
            )
        except Exception as error:
            raise Halt(f"choosing a repair raised {type(error).__name__}: {error}") from error
        if repair.action == "escalate":
            raise Halt.ask(escalations.by_policy(repair))
        if repair.action == "abort":
            raise Halt(repair.reason or _describe(failure))
        if spent := session.balance().refusal_of(repair, failure):
            raise Halt(f"{spent}. The last failure: {_describe(failure)}")
        if session.policy.mode == "approve":
            raise Halt.ask(escalations.approval(repair, self._agents(repair)))
        return repair

    def begin_wait(self, repair: Repair) -> float:
        """The seconds to let pass before this repair."""
        if is_wait(self.failure, repair):
            self.session.begin_wait(repair.wait)
        return repair.wait

    def _agents(self, repair: Repair) -> list[str]:
        steps = self.session.attempt.trace.steps
        # A repair that goes forward rewinds no step, and only guides one.
        aimed_at = repair.steps or [each.step for each in repair.changes if each.step is not None]
        agents = [] if repair.restart else [steps[index].agent for index in aimed_at]
        return list(dict.fromkeys(agents)) or ["the whole run"]

    def rewind(self, repair: Repair) -> list[Any]:
        """Begin the next attempt, and return the chunks that announce it."""
        agents = self._agents(repair)
        if not repair.restart:
            repair.steps += tuple(at for at in self._undone_steps() if at not in repair.steps)
        self.services.effects.await_in_flight()
        self.engine.rewind(repair)
        return self._announce(repair, agents)

    def _undone_steps(self) -> list[int]:
        """In a rerun, the steps whose acts were undone by the parent's failure or by a sibling."""
        entries = self.services.ledger.entries.values()
        undone = {entry.id for entry in entries if entry.is_act and entry.state == "undone"}
        steps = self.session.attempt.trace.steps if undone else ()
        return [step.index for step in steps if undone.intersection(step.site.get("entries", ()))]

    def _announce(self, repair: Repair, agents: list[str]) -> list[Any]:
        session = self.session
        self.start, self.input = "rewind", None
        crash_points.reached("after_rewind")
        session.emit("rewind", f"{repair.action}: {', '.join(agents)}", repair=repair)
        announcement = {
            "type": "rewind",
            "run_id": session.run.id,
            "attempt": session.attempt.number,
            "action": repair.action,
            "agents": agents,
            "kept_steps": len(session.attempt.trace.steps),
            "discarded": self._discarded_tasks(),
        }
        held = self.execution.release_chunks() if self.execution else []
        chunks = [*held, *self._workflow.announce(announcement)]
        if self._workflow.is_tapped:
            self._announcement, chunks = chunks, []
        return chunks

    def _discarded_tasks(self) -> list[str]:
        """Those whose output the latest rewind has voided, or that will stream it again."""
        failed, attempt = self.session.run.attempts[-2:]
        kept, reopened = set(attempt.kept_from), self.session.progress.cuts[-1].reopened
        voided = (step.site["task"] for step in failed.trace.steps if step.index not in kept)
        return list(dict.fromkeys([*voided, *reopened]))

    def result_to_keep(self, halt: Halt) -> Attempt | None:
        return first_result.result_to_keep(self.services, halt)

    def keep_result(self, earlier: Attempt, halt: Halt) -> list[Any]:
        """Go on from the end of that attempt, as if it had passed. Returns as `rewind` does."""
        session, execution = self.session, self._usable.get(earlier.number)
        first_result.warn_of_result(session, earlier, halt)
        session.progress.kept_result, self.error = earlier.number, None
        if earlier is session.attempt:
            earlier.failure, chunks = None, []
        else:
            repair = Repair(action="keep_result", reason=halt.reason)
            self.engine.return_to(earlier, repair)
            chunks = self._announce(repair, ["the whole run"])
            # A tapped stream ends with the events of the last execution, so it needs a new one.
            execution = None if self._workflow.is_tapped else execution
            if execution is not None:
                execution.restate_output()
        # Without the live result, the graph is executed once more, and has no step left to run.
        if execution is not None:
            self.execution, self._has_result = execution, True
            session.run.output, session.attempt.trace.output = (
                execution.output,
                earlier.trace.output,
            )
        return chunks

    def pause(self) -> None:
        self.session.progress.paused_at = self._position()
        self.engine.commit()
        self.end(Status.PAUSED)

    def win(self) -> None:
        session = self.session
        self.services.effects.settle(won=True)
        session.progress.verified = True
        self.engine.commit()
        if self.execution is not None:
            self.execution.recorder.won = True
        winner = session.progress.kept_result or session.attempt.number
        self.end(Status.RECOVERED if winner > 1 else Status.SUCCEEDED)

    def stop(self, halt: Halt) -> None:
        session = self.session
        self.cause = halt.__cause__ or self.error
        if halt.escalation is None and not session.observing:
            session.progress.failing = halt.reason
            session.save()
            try:
                self.services.effects.settle(won=False, giving_up=self.giving_up)
            except Halt as unsettled:
                halt = unsettled
            else:
                self.unfinished.leave(keep=session.policy.on_failure == "keep_turn")
        session.run.escalation = halt.escalation
        self.end(Status.ESCALATED if halt.escalation else Status.FAILED, halt.reason)

    def end(self, status: Status, reason: str | None = None) -> None:
        session, run = self.session, self.session.run
        run.status, run.reason = status, reason
        run.effects = self.services.ledger.effects()
        session.save_at_end()
        session.emit("run_finished", f"{status}: {reason}" if reason else status, status=status)


def _describe(failure: Failure) -> str:
    message = failure.message or "the check said only False"
    return f"{failure.kind}: {message if len(message) <= 500 else message[:500] + '…'}"
