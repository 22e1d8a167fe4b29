"""Where a call in a repair stands among the rewound ones: beside which, and in place of which."""

from __future__ import annotations

from collections.abc import Iterator

from recovery.runtime.ledger import Ledger
from recovery.runtime.requests import Request
from recovery.store.journal import Entry
from recovery.values import ModelCall, Step, Trace


def outer_superstep(step: Step, trace: Trace) -> int:
    return [step, *trace.enclosing(step)][-1].turn


def round_of(step: Step) -> list[int | None]:
    """Equal for the calls of one reply, and for those of one superstep's parallel steps."""
    return [step.attempt, step.parent, step.turn, len(step.model_calls)]


def is_parallel(entry: Entry, step: Step, trace: Trace) -> bool:
    """Whether a step beside this one may yet make that call again."""
    detail = entry.detail
    return bool(detail["lane"] != step.lane and detail["turn"] == outer_superstep(step, trace))


def left_a_gap(entry: Entry) -> bool:
    """A call that was refused or undone, and in whose place no other has run yet."""
    refused = entry.state == "void" and "error" in entry.detail
    return (refused or entry.state == "undone") and not entry.detail.get("replaced")


def is_open(gap: Entry, request: Request, standing: list[Entry]) -> bool:
    """False if the workflow may already have made good the call that it saw refused."""
    later = [entry for entry in standing if entry.id > gap.id and gap.state == "void"]
    if any(map(request.may_repeat, later)):
        return False
    rounds = [entry.detail.get("round") for entry in later if entry.attempt == gap.attempt]
    return all(each == gap.detail.get("round") for each in rounds) or request.may_repeat(gap)


def is_in_place_of_refusal(request: Request, rewound: list[Entry], trace: Trace) -> bool:
    """Whether one of the rewound calls that were due next was refused."""
    calls = [entry for entry in rewound if entry.state == "done" or left_a_gap(entry)]
    own = [entry for entry in calls if not is_parallel(entry, request.step, trace)]
    due = [e for e in calls if not own or e.detail.get("round") == own[0].detail.get("round")]
    done = [entry for entry in calls if entry.state == "done"]
    return any(map(left_a_gap, due)) and not any(map(request.may_repeat, done))


def passed_over(request: Request, ledger: Ledger, trace: Trace) -> Iterator[Entry]:
    """The lasting acts that the branch should have come to by now, and has not. Oldest first."""
    step = request.step
    rewound = [entry for entry in ledger.rewound() if _still_to_account_for(entry, ledger)]
    if not rewound:
        return
    at_work = {
        each.lane for each in trace.steps if each.parent is None and each.status == "running"
    }
    reply = request.reply or _reply_behind(step, trace)
    asked_too = {each.name for each in reply.tool_requests} if reply else set()
    for old in sorted(rewound, key=lambda entry: entry.id):
        lane = old.detail["lane"]
        to_come = old.detail["turn"] > outer_superstep(step, trace)
        to_come = to_come or lane.partition("/")[0] in at_work
        if old.tool not in asked_too and (step.lane in (lane, old.detail.get("by")) or not to_come):
            yield old


def _still_to_account_for(entry: Entry, ledger: Ledger) -> bool:
    lasting = entry.effect in (None, "irreversible") and entry.state in ("done", "unknown")
    settled = any(map(entry.detail.get, ("repeated", "accepted", "rerun_in")))
    return lasting and not settled and ledger.may_have_acted(entry)


def _reply_behind(step: Step, trace: Trace) -> ModelCall | None:
    """The latest reply in this step, or before it in the same graph."""
    earlier = (each for each in trace.steps[step.index :: -1] if each.parent == step.parent)
    before = (each for each in earlier if each is step or each.turn < step.turn)
    return next((each.model_calls[-1] for each in before if each.model_calls), None)
