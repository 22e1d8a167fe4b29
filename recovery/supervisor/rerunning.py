"""A rerun: a new run that begins as a copy of a finished one, and is repaired from there."""

from __future__ import annotations

from collections.abc import Generator
from dataclasses import dataclass, replace

from recovery.errors import UsageError
from recovery.runtime import crash_points
from recovery.runtime.active_changes import ActiveChanges, AimedChange
from recovery.runtime.halt import Halt
from recovery.runtime.progress import Inheritance, can_go_on
from recovery.store.journal import Entry
from recovery.store.labels import read_labels
from recovery.supervisor import forking, safeguards
from recovery.supervisor.complaints import Complaint, without_blind_redraws
from recovery.supervisor.controller import Controller
from recovery.supervisor.drivers import Work
from recovery.supervisor.family import Family
from recovery.supervisor.job import Job
from recovery.supervisor.opening import Opener
from recovery.supervisor.stored import StoredRun, in_memory
from recovery.values import Attempt, RerunPlan, Run, Status

_HALF_MADE = "it was cut off before it had begun. Rerun its parent again"
_IDENTIFYING = ("lane", "turn", "owner", "own", "assumed", "at", "request", "call")
"""The details by which an entry of another run is matched with a call."""


def rerun(job: Job, parent_id: str, complaint: Complaint) -> Generator[Work, None, Run]:
    with job.owned:
        stored = _open(job, parent_id)
        opener = stored.opener
        thread = stored.run.thread_id and f"thread/{opener.name}/{stored.run.thread_id}"
        yield from Family(stored).own(job.owned, thread=thread)
        # It may have been resumed or deleted in the meantime.
        stored = _open(job, parent_id)
        family = Family(stored)
        labels = read_labels(stored.run.labels | job.labels, f"A rerun of {parent_id}")
        controller = _Rerun(stored, family, complaint).begin(opener, labels)
        session = controller.session
        crash_points.reached("run_created")
        family.hand_over(session.run)
        before = _states(controller)
        session.progress.failing, session.progress.is_half_made = None, False
        session.run.effects = controller.services.ledger.effects()
        # Nothing may run while the store still says that this run is no part of its family.
        session.must_store = True
        session.save()
        session.must_store = opener.settings.must_store
        session.emit("run_started", f"started {opener.name} again from run {parent_id}")
        yield from job.supervise(controller)
        if not can_go_on(session.run) and _states(controller) == before:
            family.take_back()
        return session.run


def plan(job: Job, parent_id: str, complaint: Complaint) -> Generator[Work, None, RerunPlan]:
    """The same first steps in memory, up to where the workflow would run."""
    yield from ()
    with job.owned:
        stored = _open(job, parent_id)
        controller = _Rerun(stored, Family(stored), complaint).begin(in_memory(stored.opener))
        session = controller.session
        first, found = session.attempt, RerunPlan(parent=parent_id)
        controller.attribute()
        try:
            found.repair = controller.decide()
        except Halt as halt:
            found.repair = halt.escalation.repair if halt.escalation else None
            found.reason = halt.reason
        if found.repair is not None:
            controller.rewind(found.repair)
            kept = set(session.attempt.kept_from)
            reopened = session.progress.cuts[-1].reopened
            for step in first.trace.steps:
                is_whole = step.status == "ok" and step.site.get("task") not in reopened
                if not step.site.get("superseded"):
                    (found.kept if step.index in kept and is_whole else found.runs).append(step)
            claimed = {id for step in found.kept for id in step.site.get("entries", ())}
            effects = controller.services.ledger.effects()
            found.crosses = [e for e in effects if e.stands and e.id not in claimed]
        found.diagnosis, found.warnings = first.diagnosis, session.run.warnings
        return found


def _open(job: Job, run_id: str) -> StoredRun:
    stored = job.open_stored(run_id)
    run, opener = stored.run, stored.opener
    if opener.settings.policy.mode == "observe":
        raise UsageError("A rerun is a repair, and this policy only observes. Use `mode: repair`.")
    if run.status.resumable:
        raise UsageError(
            f"Run {run.id} is {run.status}, and only a run that has ended can be rerun. Resume "
            'it, or end it with the decision "give_up".'
        )
    if stored.progress.is_half_made:
        raise UsageError(f"Run {run.id} cannot be rerun: {_HALF_MADE}.")
    turns = opener.workflow.turns(opener.journal, opener.name, observing=False)
    if turns.was_deleted(run.id):
        raise UsageError(
            f"Run {run.id} cannot be rerun: its thread {run.thread_id!r} was deleted from its "
            "checkpointer. Start a new run."
        )
    stored.require_way_back(stored.attempt(None), "rerun")
    return stored


def _states(controller: Controller) -> dict[int, str]:
    entries = controller.services.ledger.entries.values()
    return {e.id: e.state for e in entries if e.is_act or e.kind == "memory"}


@dataclass(frozen=True)
class _Rerun:
    """What a rerun takes over from its parent and its family."""

    stored: StoredRun
    family: Family
    complaint: Complaint

    def begin(self, opener: Opener, labels: dict[str, str] | None = None) -> Controller:
        stored, source = self.stored, self.stored.attempt(None)
        attempt = forking.first_attempt(source)
        repair = self.complaint.lodge(attempt, stored.run)
        later = self.family.later_turns()
        entries = self._ledger(source)
        safeguards.require(stored.run, stored.progress.safeguards, entries, opener.settings)
        entries += self._acts_of(later, entries)
        if self.complaint.failure is not None:
            policy = without_blind_redraws(opener.settings.policy)
            opener = replace(opener, settings=replace(opener.settings, policy=policy))

        why_off_thread = self._why_off_thread(later)
        inheritance = Inheritance(
            changes=self._changes(source),
            complaint=self.complaint.failure,
            is_off_thread=why_off_thread is not None,
        )
        progress = forking.first_progress(stored, opener, inheritance)
        progress.family, progress.is_half_made, progress.failing = (
            self.family.name,
            True,
            _HALF_MADE,
        )
        progress.committed_writes = [e.id for e in entries if e.kind == "memory" and e.stands]
        controller = forking.fork(
            stored,
            source,
            opener,
            attempt=attempt,
            progress=progress,
            entries=entries,
            labels=labels,
        )
        controller.chosen = repair
        controller.session.run.warnings += stored.warnings()
        if why_off_thread and stored.progress.has_thread:
            controller.session.run.warnings.append(
                f"The thread {stored.run.thread_id!r} {why_off_thread}, so this rerun leaves it "
                "as it is. The result, and whatever the rerun does, are in the run alone."
            )
        return controller

    def _why_off_thread(self, later: list[str]) -> str | None:
        stored, members = self.stored, self.family.members
        opener = stored.opener
        turns = opener.workflow.turns(opener.journal, opener.name, observing=False)
        if stored.progress.has_thread and not turns.has_thread:
            return "is on a checkpointer that this graph does not have"
        if turns.is_elsewhere(stored.progress):
            return "is empty in this checkpointer"
        head = opener.workflow.past().thread_head()
        is_ours = head is None or any(head == each.progress.thread_head for each in members)
        has_gone_on = later or not is_ours or any(each.progress.is_off_thread for each in members)
        return "has gone on" if has_gone_on else None

    def _changes(self, source: Attempt) -> list[AimedChange]:
        """The repairs that made the parent pass stay in force. A failed one's did not help."""
        run, inherited = self.stored.run, self.stored.progress.inherited_changes
        if run.status == Status.FAILED:
            return inherited
        return ActiveChanges(run.attempts[: source.number], inherited).in_force()

    def _ledger(self, source: Attempt) -> list[Entry]:
        has_ended = not self.family.members[0].run.status.resumable
        entries = forking.as_of_first_attempt(self.family.ledger(), self.stored, source)
        for entry in entries:
            settled = any(map(entry.detail.get, ("repeated", "accepted", "elsewhere")))
            if entry.is_effect and entry.state == "abandoned" and not settled:
                # A failure left it behind, and nobody has said that a result may leave it out.
                entry.state = "done"
            # What an unfinished sibling has done becomes this run's own, to undo if it fails.
            is_old = has_ended or entry.detail.get("inherited", False)
            entry.detail["inherited"] = is_old and entry.is_act and entry.stands
        return entries

    def _acts_of(self, later_turns: list[str], known: list[Entry]) -> list[Entry]:
        """A turn that failed is often sent again, and has then done what this rerun would do."""
        seen = {tuple(entry.detail["elsewhere"]) for entry in known if "elsewhere" in entry.detail}
        acts: list[Entry] = []
        for run_id in later_turns:
            for entry in self.stored.journal.load_entries(run_id):
                is_own = not entry.detail.get("inherited") and (run_id, entry.id) not in seen
                if entry.is_act and entry.stands and entry.effect != "idempotent" and is_own:
                    detail = {k: v for k, v in entry.detail.items() if k in _IDENTIFYING}
                    fields = {
                        "id": len(known) + len(acts) + 1,
                        "attempt": 1,
                        "state": "abandoned",
                        "effect": entry.effect and "irreversible",
                        "detail": {**detail, "elsewhere": [run_id, entry.id], "inherited": True},
                    }
                    acts.append(entry.model_copy(update=fields))
        return acts
