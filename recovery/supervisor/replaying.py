"""Runs today's code against a record, which answers every model call and tool call."""

from __future__ import annotations

import re
from collections.abc import Collection, Generator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any

from recovery.detect import describe_error
from recovery.errors import UsageError
from recovery.runtime.active_changes import ActiveChanges
from recovery.runtime.effect_table import ran_to_its_end
from recovery.runtime.halt import Halt
from recovery.runtime.playback import EndOfRecord, Playback, RecordEnding
from recovery.store.journal import Entry
from recovery.supervisor.controller import Controller
from recovery.supervisor.drivers import Work
from recovery.supervisor.job import Job
from recovery.supervisor.opening import Opener
from recovery.supervisor.stored import StoredRun, in_memory, pass_breakpoints, seal
from recovery.values import Attempt, ReplayResult, Step, Trace
from recovery.values.plain import plain

_DEFAULT_NAME = re.compile(r".+-[0-9a-f]{6}")
_RECORDED = ("superseded", "returned", "read")
"""What a record keeps of a step's `site`."""


@dataclass(frozen=True)
class Record:
    """All that a replay needs of one attempt of a run."""

    run_id: str
    thread_id: str | None
    inputs: Any
    trace: Trace
    ending: RecordEnding
    answers: list[tuple[str, str, Any]]
    """What people answered: the asking step's lane, the question's fingerprint, the answer."""
    thread: Any = None
    store: Any = None
    """These two are the engine's: what the run found in its thread and its store."""
    started_at: datetime | None = None
    ended_at: datetime | None = None
    warnings: Sequence[str] = ()


class OtherWorkflow(UsageError):
    """The run is not of the workflow that is to replay it."""


def read_record(job: Job, run_id: str, attempt: int | None) -> Record:
    """Raises `UsageError` if the stored run cannot be replayed."""
    stored = job.open_stored(run_id)
    if not _is_of_this_workflow(stored):
        raise OtherWorkflow(
            f"Run {run_id} belongs to the workflow {stored.run.name!r}, and this is "
            f"{stored.opener.name!r}. Replay it with its own, or give this one that name."
        )
    run, progress, source = stored.run, stored.progress, stored.attempt(attempt)
    past, held = stored.opener.workflow.past(), stored.held(source)
    try:
        _require_own_start(stored)
        thread = past.thread_at_start(held)
    except Halt as halt:
        raise _refusal(run.id, halt) from None
    failure = source.failure
    has_raised = failure is not None and failure.kind == "exception"
    has_ended = ran_to_its_end(source) or (progress.verified and failure is None)
    return Record(
        run_id=run.id,
        thread_id=run.thread_id,
        inputs=past.recorded_input(stored.opener.inputs_of(run)),
        trace=source.trace.model_copy(update={"steps": _steps(stored, source)}),
        ending="raised" if has_raised else "returned" if has_ended else "stopped",
        answers=_answers(stored, source),
        thread=thread,
        store=past.store_at_start(held, stored.entries),
        started_at=run.started_at,
        ended_at=run.updated_at,
        warnings=stored.warnings(),
    )


def _is_of_this_workflow(stored: StoredRun) -> bool:
    """A default name follows the graph's shape, and a changed shape is for the replay to show."""
    run, opener = stored.run, stored.opener
    trace = run.attempts[0].trace
    if trace.source != opener.workflow.kind:
        return False
    if run.name == opener.name:
        return True
    are_named = opener.settings.name and not _DEFAULT_NAME.fullmatch(run.name)
    nodes = set(opener.workflow.node_paths())
    return not are_named and any(step.path in nodes for step in trace.steps)


def _require_own_start(stored: StoredRun) -> None:
    progress = stored.progress
    if progress.adopted:
        raise Halt("it went on with work that had begun before it, of which there is no record")
    if progress.edited_at is not None:
        raise Halt("a person edited its state on the way")
    if progress.paused_at and progress.safeguards and progress.safeguards.observing:
        raise Halt("it was only observed, so the answers to its pauses were not kept")


def _steps(stored: StoredRun, source: Attempt) -> list[Step]:
    """Each node that acted says so, and each request whose settings cannot be compared."""
    attempts = stored.run.attempts[: source.number]
    active = ActiveChanges(attempts, stored.progress.inherited_changes)
    nodes = {entry.id for entry in stored.entries if entry.kind == "node"}
    asking = {e.detail["asked"][1] for e in stored.entries if "asked" in e.detail and e.stands}
    steps = []
    for step in source.trace.steps:
        if "task" not in step.site:
            # It only holds the place of a step whose process died before it was stored.
            steps.append(step.model_copy(update={"site": {"superseded": True}}))
            continue
        site = {name: item for name, item in step.site.items() if name in _RECORDED}
        if "returned" in site or not nodes.isdisjoint(step.site.get("entries", ())):
            site["acts"] = True
        if step.site["task"] in asking:
            site["asks_unseen"] = True
        changes = active.changes(source.trace, step)
        calls = step.model_calls
        altered = any(each.model or each.blocked_tools or each.trim_to for each in changes)
        if altered or stored.progress.safeguards is None:
            calls = [call.model_copy(update={"identity": ""}) for call in calls]
        steps.append(step.model_copy(update={"site": site, "model_calls": calls}))
    return steps


def _answers(stored: StoredRun, source: Attempt) -> list[tuple[str, str, Any]]:
    serializer = stored.opener.workflow.serializer(stored.journal)
    used = {id for step in source.trace.steps for id in step.site.get("entries", ())}
    given = [e for e in stored.entries if e.kind == "answer" and e.state == "done" and e.id in used]
    kept = [(entry, serializer.loads_typed(entry.payload)) for entry in given if entry.payload]
    return [(entry.tool, entry.key, values["answer"]) for entry, values in kept if values]


def replay(
    job: Job, run: str | Record, attempt: int | None, ignore: Collection[str]
) -> Generator[Work, None, ReplayResult]:
    """`run` is a stored run's id, or a fixture's record."""
    with job.owned:
        record = run if isinstance(run, Record) else read_record(job, run, attempt)
        ignore = [ignore] if isinstance(ignore, str) else ignore
        playback = Playback(record.trace, record.ending, ignore)
        controller = _begin(job.open_unstored(record.thread_id), record, playback)
        with closing(pass_breakpoints(controller, record.trace)) as executions:
            for execution in executions:
                yield execution
                execution.finish()
        cause, trace = execution.recorder.cause, controller.session.attempt.trace
        if isinstance(cause, Halt) and not isinstance(cause, EndOfRecord):
            raise _refusal(record.run_id, cause)
        finished = not (cause or execution.error or execution.paused)
        if finished:
            trace.output = plain(controller.session.storable(execution.traced_output))
        error = describe_error(execution.error) if execution.error and not cause else None
        return ReplayResult(
            run_id=record.run_id,
            output=execution.output
            if finished and not playback.answered_a_changed_request
            else None,
            error=error,
            finished=finished,
            divergences=playback.divergences(trace, finished=finished, error=error),
            warnings=[*record.warnings, *playback.warnings()],
            record=record,
        )


def _begin(opener: Opener, record: Record, playback: Playback) -> Controller:
    past, settings = opener.workflow.past(), opener.settings
    past.shield_store(record.store, as_of=record.ended_at)
    past.replace_thread(record.thread, opener.owned)
    # A check may ask a model, and a detector would stop what the record may go on from.
    hooks = replace(settings.hooks, node_checks={}, detectors=(), injector=None, playback=playback)
    policy = settings.policy.model_copy(update={"mode": "repair"})
    opener = replace(opener, settings=replace(settings, hooks=hooks, policy=policy))
    if opener.workflow.kind != record.trace.source:
        raise UsageError(
            f"Run {record.run_id} is of a {record.trace.source} workflow, and this is a "
            f"{opener.workflow.kind} one. Replay it with its own."
        )
    controller = in_memory(opener).create(None, past.replayed_input(record.inputs), {})
    seal(controller, record.started_at, record.ended_at)
    ledger = controller.services.ledger
    with controller.session.lock:
        for lane, question, answer in record.answers:
            entry: Entry = ledger.add(None, kind="answer", tool=lane, key=question, state="done")
            ledger.keep(entry, answer=answer)
    return controller


def _refusal(run_id: str, halt: Halt) -> UsageError:
    return UsageError(f"Run {run_id} cannot be replayed: {halt.reason}.")
