"""Puts a person's decision on an escalated run into effect."""

from __future__ import annotations

from typing import Any

from pydantic import ValidationError

from recovery.errors import UsageError
from recovery.runtime.giving_up import reason_given_up
from recovery.store.journal import Entry
from recovery.supervisor.controller import Controller
from recovery.values import Change, Decision, Escalation, Failure, Repair, Run, Step, Trace
from recovery.values.plain import plain


def read_decision(run: Run, given: Any) -> Decision:
    """Check that the run waits for a decision, and that this is one of its choices."""
    if not run.status.resumable:
        raise UsageError(f"Run {run.id} is {run.status} and waits for no decision. Leave it out.")
    offered = run.escalation.choices if run.escalation else {"give_up": "End the run as failed."}
    choices = "; ".join(f"{name}: {what}" for name, what in offered.items())
    fields = (
        {"choice": given.strip().lower().replace("-", "_")} if isinstance(given, str) else given
    )
    try:
        decision = Decision.model_validate(fields)
    except ValidationError:
        decision = None
    if decision is None or decision.choice not in offered:
        raise UsageError(f"Run {run.id} cannot take the decision {given!r}. Choose from: {choices}")
    if decision.choice == "guidance" and not (decision.guidance or "").strip():
        raise UsageError(
            'The decision "guidance" needs its text: Decision("guidance", guidance="…"), '
            "or --guidance on the command line."
        )
    return decision


def apply_decision(
    controller: Controller, escalation: Escalation | None, decision: Decision
) -> None:
    session = controller.session
    if escalation is None or decision.choice == "give_up":
        controller.giving_up = True
        session.progress.failing = session.progress.failing or reason_given_up(escalation)
    elif decision.choice == "approve":
        controller.chosen = escalation.repair
    elif decision.choice == "guidance" or escalation.kind == "policy":
        controller.chosen = _own_repair(controller, escalation, decision.guidance)
    else:
        with session.lock:
            for id in escalation.effects:
                _settle(controller, controller.services.ledger.entries[id], escalation, decision)


def _settle(controller: Controller, entry: Entry, asked: Escalation, decision: Decision) -> None:
    ledger, happened = controller.services.ledger, decision.choice == "happened"
    if asked.kind == "undo_failed":
        ledger.update(entry, "undone" if happened else None, undoing=False)
    elif asked.kind == "unreported_effect":
        ledger.update(entry, accepted=True)
    elif asked.kind != "unknown_outcome" and happened:
        ledger.update(entry, stands_for=entry.detail["wanted"])
    elif asked.kind != "unknown_outcome":
        # The new call takes the place of a rewound one, which no later call must be answered from.
        replaced = not ledger.is_claimed(entry) and entry.detail.get("for") in (None, entry.tool)
        state = "abandoned" if replaced else None
        ledger.update(entry, state, allowed=entry.detail.get("wanted"), repeated=replaced)
    elif happened:
        entry.result = plain(decision.result)
        ledger.keep(entry, result=decision.result, value=decision.result)
        ledger.update(entry, "done")
        # The call that was held up takes this result, even if an earlier step saw it fail.
        ledger.unclaim(entry)
    else:
        ledger.update(entry, "void", error=entry.detail.get("error", "it did not happen"))


def _own_repair(controller: Controller, escalation: Escalation, guidance: str | None) -> Repair:
    attempt = controller.session.attempt
    trace = attempt.trace
    if attempt.failure is None:
        held = [s for s in trace.steps if any(call.outcome == "held" for call in s.tool_calls)]
        stopped = (held or trace.steps)[-1]
        attempt.failure = Failure(
            kind="escalation", message=escalation.question, step=stopped.index, tool=escalation.tool
        )
    suspects = attempt.diagnosis.suspects if attempt.diagnosis else []
    suspect = escalation.repair.suspect if escalation.repair else next(iter(suspects), None)
    index = suspect.step if suspect else attempt.failure.step
    action, rule = "revise_prompt" if guidance else "retry", "a person's decision"
    if index is None:
        changes = [Change(step=None, guidance=guidance)] if guidance else []
        return Repair(action="restart", rule=rule, restart=True, changes=changes)
    step = _last_to_call_model(trace, trace.steps[index]) if guidance else trace.steps[index]
    changes = [Change(step=step.index, guidance=guidance)] if guidance else []
    return Repair(action=action, rule=rule, suspect=suspect, steps=(step.index,), changes=changes)


def _last_to_call_model(trace: Trace, step: Step) -> Step:
    """Guidance needs a model to read it: this step's, or that of the nearest one before it."""
    if any(each.model_calls for each in (step, *trace.within(step))):
        return step
    return next((each for each in trace.steps[step.index :: -1] if each.model_calls), step)
