"""Runs a stored run again from a step, once, to see whether it would pass.

A trial is repaired by nothing and stored nowhere. It calls models and tools that read. It writes
neither to the thread nor to the store, and a call that acts gets its recorded result or ends it.
"""

from __future__ import annotations

from collections.abc import Generator, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace

from recovery.errors import UsageError
from recovery.policy import Policy
from recovery.runtime.halt import Halt
from recovery.runtime.progress import Inheritance
from recovery.store.journal import EncryptedRun
from recovery.supervisor import forking, safeguards
from recovery.supervisor.controller import Controller
from recovery.supervisor.drivers import Work
from recovery.supervisor.job import Job
from recovery.supervisor.stored import StoredRun, in_memory, pass_breakpoints, seal
from recovery.values import Failure, Repair, Trace, Usage

_NO_FAULT_OF_THE_WORKFLOW = ("transient", "rate_limit", "quota", "auth")


@dataclass(frozen=True)
class Trial:
    """What came of a trial."""

    passed: bool | None
    """None if there is no verdict."""
    failure: Failure | None = None
    reason: str | None = None
    """Why there is no verdict."""
    usage: Usage = field(default_factory=Usage)
    trace: Trace | None = None


def run_trial(
    job: Job,
    run_id: str,
    *,
    attempt: int,
    steps: Sequence[int],
    policy: Policy | None = None,
    tokens: int | None = None,
) -> Generator[Work, None, Trial]:
    """The `steps` of that attempt, and their nodes' later visits, call their models afresh.

    No repair of the stored run is in force. `tokens` is checked before each step and model call.
    """
    with job.owned:
        try:
            stored = job.open_stored(run_id)
            controller = _begin(stored, attempt, steps, policy, tokens)
        except (UsageError, EncryptedRun) as refusal:
            return Trial(None, reason=str(refusal))
        session = controller.session
        try:
            yield from _execute(controller)
        except Halt as halt:
            trial = Trial(None, reason=halt.reason)
        else:
            trial = _verdict(controller, stored)
        return replace(trial, usage=session.attempt.usage, trace=session.attempt.trace)


def _begin(
    stored: StoredRun, number: int, steps: Sequence[int], policy: Policy | None, tokens: int | None
) -> Controller:
    source, opener = stored.attempt(number), stored.opener
    stored.require_way_back(source, "tried again")
    # Without a node's declaration it would act, and without a check any draw would pass.
    safeguards.require(stored.run, stored.progress.safeguards, stored.entries, opener.settings)
    if not steps or not all(0 <= index < len(source.trace.steps) for index in steps):
        raise UsageError(f"Attempt {number} of run {stored.run.id} has no steps {list(steps)}.")
    past = opener.workflow.past()
    past.shield_store(past.store_at_start(stored.held(source), stored.entries))

    policy = policy or opener.settings.policy
    limits = {"repairs": 1, "tokens": tokens, "cost_usd": None, "seconds": None}
    budget = policy.budget.model_copy(update=limits)
    scratch = in_memory(
        opener, policy=policy.model_copy(update={"mode": "repair", "budget": budget})
    )
    first = forking.first_attempt(source)
    first.failure = Failure(kind="requested", message="")
    entries = forking.as_of_first_attempt(stored.entries, stored, source)
    for entry in entries:
        if entry.kind == "memory":
            # The shielded store begins without them, and the rewind makes those that it keeps.
            entry.state = "undone" if entry.state in ("done", "undone") else "void"
        elif entry.state in ("undone", "abandoned"):
            entry.state = "done"
    progress = forking.first_progress(stored, scratch, Inheritance(is_off_thread=True))
    controller = forking.fork(
        stored, source, scratch, attempt=first, progress=progress, entries=entries
    )
    seal(controller, stored.run.started_at)
    earlier = (step for each in stored.run.attempts for step in each.trace.steps)
    controller.session.refused_calls = [
        call for step in earlier for call in step.tool_calls if call.error and call.recording
    ]
    controller.rewind(Repair(action="retry", steps=tuple(steps)))
    return controller


def _execute(controller: Controller) -> Generator[Work, None, None]:
    recorded = controller.session.run.attempts[0].trace
    with closing(pass_breakpoints(controller, recorded)) as executions:
        for execution in executions:
            yield execution
            yield from controller.detect(execution)
            if controller.failure is not None or not execution.paused:
                return
    raise Halt("it paused for an answer that the stored run does not hold")


def _verdict(controller: Controller, stored: StoredRun) -> Trial:
    failure = controller.failure
    if failure and failure.error and failure.error.condition in _NO_FAULT_OF_THE_WORKFLOW:
        return Trial(None, reason=f"{failure.error.condition}: {failure.message}")
    if failure and failure.error and (lacks := stored.warnings()):
        earlier = (each.failure.error for each in stored.run.attempts if each.failure)
        if all(error is None or error.type != failure.error.type for error in earlier):
            return Trial(None, reason=f"it raised {failure.error.type}. {lacks[0]}")
    return Trial(failure is None, failure)
