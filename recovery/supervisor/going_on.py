"""Decides whether a call may go on with a stored run, and readies the run for the loop."""

from __future__ import annotations

from typing import Any

from recovery.engines.protocol import Turns, Workflow
from recovery.errors import UsageError
from recovery.runtime.progress import Progress, Safeguards, stopped_by_outage
from recovery.supervisor import safeguards
from recovery.supervisor.controller import Controller
from recovery.supervisor.decisions import apply_decision, read_decision
from recovery.supervisor.settings import Settings
from recovery.values import Escalation, Run, Status
from recovery.values.plain import plain

_NOT_ABOUT_DECLARATIONS = ("policy", "approval")


def go_on(
    controller: Controller, given: Any, settings: Settings, workflow: Workflow, turns: Turns
) -> bool:
    """Take a decision, if one is `given`. False if the loop has nothing to do in this call."""
    session = controller.session
    run, progress, escalation = session.run, session.progress, session.run.escalation
    has_failed = run.status == Status.FAILED and (given is None or stopped_by_outage(run))
    waiting = run.model_copy(update={"status": Status.RUNNING}) if has_failed else run
    decision = None if given is None else read_decision(waiting, given)
    detached = _is_detached(progress, workflow, turns)

    if decision is not None and decision.choice == "give_up":
        controller.unfinished.thread_moved = turns.has_moved(progress)
    else:
        now = safeguards.safeguards_of(settings)
        if decision is None and escalation and not _may_be_settled(escalation, progress, now):
            return False
        entries = list(controller.services.ledger.entries.values())
        safeguards.require(run, progress.safeguards, entries, settings)
        if detached and decision is None:
            raise UsageError(
                f"Run {run.id} began on a checkpointer that this graph does not have. "
                "Continue it where it began, by invoking its thread with None as the input."
            )
        _check_resumable(run, progress, workflow, turns, observing=session.observing)
        controller.engine.check_can_execute()
        progress.verified = progress.verified and progress.safeguards in (None, now)
        progress.safeguards = now

    if not detached:
        progress.memory_id = turns.memory_id
    controller.prepare_to_go_on()
    if has_failed:
        controller.go_on_after_failure()
    if decision is not None:
        run.record_decision(**dict(decision) | {"result": plain(decision.result)})
    elif escalation is not None:
        run.record_decision("policy_changed")
    run.status, run.reason, run.escalation = Status.RUNNING, None, None
    if decision is not None:
        apply_decision(controller, escalation, decision)
    if detached and controller.chosen is not None and progress.failing is None:
        controller.rewind(controller.chosen)
    session.save()
    session.emit("run_resumed", f"resumed {run.name}")
    return not detached or progress.failing is not None


def _may_be_settled(escalation: Escalation, progress: Progress, now: Safeguards) -> bool:
    """Whether a person has answered a question about an effect by adding to the policy."""
    about_effect = escalation.kind not in _NOT_ABOUT_DECLARATIONS
    return about_effect and safeguards.declares_more(progress.safeguards, now)


def _is_detached(progress: Progress, workflow: Workflow, turns: Turns) -> bool:
    """Whether the run's thread is with a server or an outer graph, out of this call's reach."""
    if progress.nested:
        return not workflow.nested
    return progress.has_thread and not turns.has_thread


def _check_resumable(
    run: Run, progress: Progress, workflow: Workflow, turns: Turns, *, observing: bool
) -> None:
    if observing and not turns.has_thread:
        raise UsageError(
            f"Run {run.id} was only observed, and has no checkpointer to resume from. Run it again."
        )
    if progress.checkpoints_lost and (progress.turn_kept or run.status == Status.FAILED):
        raise UsageError(
            f"Run {run.id} lost its checkpoints ({progress.checkpoints_lost}). Invoke its thread "
            "with None as the input, or run it again."
        )
    if not workflow.nested and turns.has_moved(progress):
        raise UsageError(
            f"The thread {run.thread_id!r} has gone on since run {run.id} stopped, and "
            'resuming it would drop those turns. End it with the decision "give_up".'
        )
