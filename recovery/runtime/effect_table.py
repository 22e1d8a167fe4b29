"""The effects table: whether a call runs, is answered from the ledger, or waits for a person.

Every call that may act comes here, whoever makes it. Whatever is not known to only read is taken
to act, and where a second call could be a repeat, a person is asked.
"""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import Any

from recovery.runtime import escalations
from recovery.runtime.halt import Halt
from recovery.runtime.ledger import Ledger
from recovery.runtime.places import (
    is_in_place_of_refusal,
    is_open,
    is_parallel,
    left_a_gap,
    outer_superstep,
    passed_over,
    round_of,
)
from recovery.runtime.requests import Request
from recovery.runtime.session import Session
from recovery.store.journal import Entry
from recovery.values import Attempt, Escalation, Trace

_HANDOFF_NAME = re.compile(r"transfer_(back|to)|hand_?off|delegate|route|assign_to|escalate", re.I)


@dataclass(frozen=True)
class Admission:
    """The call's entry, and whether its recorded result stands in for the call."""

    entry: Entry
    replayed: bool = False


Answer = Admission | list[Entry]
"""A list holds the entries to undo before asking again. A person is asked by raising `Halt`."""


def is_plain_handoff(name: str, arguments: Any, command: Any) -> bool:
    """Whether a tool that routed the graph is meant to do nothing else. It takes two signs."""
    goto = getattr(command, "goto", ())
    targets = [
        getattr(each, "node", each) for each in (goto if isinstance(goto, list | tuple) else [goto])
    ]
    names_target = any(str(each) in f"{name} {arguments}" for each in targets)
    leaves = names_target or bool(getattr(command, "graph", None))
    return sum([not arguments, _HANDOFF_NAME.search(name) is not None, leaves]) > 1


def ran_to_its_end(attempt: Attempt) -> bool:
    return attempt.trace.output is not None or bool(attempt.trace.checks)


class EffectTable:
    """Decides one request at a time. Callers hold the session's lock."""

    def __init__(self, session: Session, ledger: Ledger) -> None:
        self._session = session
        self._ledger = ledger

    @property
    def _trace(self) -> Trace:
        return self._session.attempt.trace

    def decide(self, request: Request, patience: float) -> Answer:
        """`patience` is the seconds for which a parallel step may yet settle the question."""
        ledger, spec = self._ledger, request.spec
        if self._session.is_sealed:
            return self._from_the_record(request)
        rewound = [
            entry
            for entry in ledger.unclaimed(request.kind, request.name)
            if entry.state != "undone" and not entry.detail.get("repeated")
        ]
        if not rewound and self._session.attempt.number == 1 and not self._is_users(request):
            return self._begin(request, new=True)
        same = self._same(request, rewound)
        if not spec.acts or self._is_control_flow(request):
            return self._run_again(request, same)
        undecided = same is not None and not same.detail.get("stands_for")
        if not undecided and (decided := self._as_a_person_decided(request)):
            return decided
        if same and (self.bare_graph_repeats(same) or spec.same_call_is_harmless):
            return self._run_again(request, same)
        if same:
            return self._decide_same(request, same, patience)
        rewound = [entry for entry in rewound if not self.bare_graph_repeats(entry)]
        return self._decide_other(request, rewound, patience)

    def _from_the_record(self, request: Request) -> Admission:
        """Not even a call that may run twice is made: the world has moved on since the record."""
        if self._is_control_flow(request):
            return self._begin(request, new=False)
        for entry in self._ledger.unclaimed(request.kind, request.name):
            differs = request.spec.key and request.differences(entry)
            is_same = entry.state == "done" and request.is_same_call(entry) and not differs
            if is_same and not self._why_no_replay(request, entry):
                return self._replay(request, entry)
        raise Halt.would_act(escalations.describe_call(request.name, request.arguments))

    def replay_if_possible(self, request: Request) -> Entry | None:
        """For a node, which may not act at all this time: the entry whose result stands for it."""
        for entry in self._ledger.named(request.kind, request.name):
            stands = request.is_named_by(entry.detail.get("stands_for"))
            if stands and entry.state == "done" and self._has_result(entry):
                return self._replay(request, entry).entry
        rewound = self._ledger.unclaimed(request.kind, request.name)
        same = self._same(request, [each for each in rewound if not each.detail.get("repeated")])
        if same is None or same.state != "done" or self.bare_graph_repeats(same):
            return None
        return None if self._why_no_replay(request, same) else self._replay(request, same).entry

    def bare_graph_repeats(self, entry: Entry) -> bool:
        """LangGraph itself runs a node again after a pause, and under its `RetryPolicy`."""
        number = self._session.attempt.number
        return entry.effect is None and entry.attempt == entry.detail.get("rerun_in") == number

    @staticmethod
    def _is_users(request: Request) -> bool:
        """Only the user's own word on a tool may stop a run that the bare graph would finish."""
        return request.spec.source in ("declared", "undeclared") and request.spec.acts

    def _is_control_flow(self, request: Request) -> bool:
        made = [e for e in self._ledger.named(request.kind, request.name) if e.state != "void"]
        if any(entry.detail.get("writes_state") for entry in made):
            # A file tool may keep some paths in the state and others on disk.
            return all(entry.is_control_flow for entry in made if entry.state == "done")
        known = any(entry.is_control_flow for entry in made)
        return known and not any(entry.detail.get("acted") for entry in made)

    def _same(self, request: Request, rewound: list[Entry]) -> Entry | None:
        """The earliest occurrence of this call that the branch has not come to yet."""
        same = [entry for entry in rewound if entry.state != "void" and request.is_same_call(entry)]
        own = (entry for entry in same if entry.detail["lane"] == request.step.lane)
        return next(own, same[0] if same else None)

    # Answers

    def begin(self, request: Request) -> Entry:
        """The entry of a call that is not put to the table, because it has already been made."""
        entry = self._begin(request, new=True).entry
        self._ledger.in_flight.discard(entry.id)
        return entry

    def _begin(self, request: Request, *, new: bool) -> Admission:
        step = request.step
        detail = {"lane": step.lane, "turn": outer_superstep(step, self._trace), "new": new}
        detail["round"] = round_of(step)
        if request.owner:
            detail["owner"] = request.owner
        if request.spec.source in ("undeclared", "hints"):
            detail["assumed"] = True
        entry = self._ledger.add(
            step,
            kind=request.kind,
            tool=request.name,
            key=request.key,
            effect=request.spec.effect,
            arguments=request.arguments,
            detail=detail,
        )
        self._ledger.in_flight.add(entry.id)
        return Admission(entry)

    def _run_again(self, request: Request, same: Entry | None) -> Admission:
        if same is None:
            return self._begin(request, new=True)
        self._ledger.update(same, repeated=True)
        return self._begin(request, new=self._acted_anew(same, request) is not None)

    def _replay(self, request: Request, entry: Entry) -> Admission:
        if not self._ledger.is_claimed(entry):
            self._ledger.claim_with_inner(entry, request.step)
        if entry.state == "abandoned":
            self._ledger.update(entry, "done")
        return Admission(entry, replayed=True)

    def _ask(self, request: Request, entry: Entry, question: Escalation) -> Halt:
        self._ledger.update(entry, wanted=request.fingerprint, **{"for": request.name})
        if not request.replayable or not self._has_result(entry):
            question.choices.pop("happened", None)
        return Halt.ask(question)

    def _wait_or_ask(self, request: Request, entry: Entry, patience: float) -> Answer:
        if entry.id in self._ledger.in_flight and patience > 0:
            self._ledger.changed.wait(patience)
            return []
        if entry.detail.get("undoing"):
            raise Halt.ask(escalations.undo_failed(entry, "did not finish"))
        question = escalations.unknown_outcome(entry)
        if not request.replayable and not entry.detail.get("own"):
            del question.choices["happened"]
        raise Halt.ask(question)

    def _as_a_person_decided(self, request: Request) -> Admission | None:
        for entry in self._ledger.entries.values():
            allowed = entry.detail.get("allowed")
            if request.is_named_by(allowed) and request.name == entry.detail.get("for", entry.tool):
                self._ledger.update(entry, allowed=None)
                return self._begin(request, new=True)
        for entry in self._ledger.named(request.kind, request.name):
            stands = request.is_named_by(entry.detail.get("stands_for"))
            if stands and request.replayable and entry.state in ("done", "abandoned"):
                return self._replay(request, entry)
        return None

    # The same call as one that was rewound

    def _decide_same(self, request: Request, same: Entry, patience: float) -> Answer:
        if same.state == "unknown" or same.detail.get("undoing"):
            return self._wait_or_ask(request, same, patience)
        differences = request.differences(same) if request.spec.key else []
        why = self._why_no_replay(request, same)
        if not differences and why is None:
            return self._replay(request, same)
        if request.spec.effect == "reversible" and same.state == "done":
            return [same]
        if differences:
            question = _changed(same, request)
        else:
            question = escalations.repeated_effect(same, request.arguments, why or "")
        raise self._ask(request, same, question)

    def _why_no_replay(self, request: Request, old: Entry) -> str | None:
        if not request.replayable:
            return "and its recorded result cannot be given in its place"
        if not self._has_result(old):
            return "and its result could not be stored"
        if self._encloses_rewind(old):
            return "and the step to repair lies inside it"
        if (request.guided or self._session.is_sealed) and old.detail.get("models"):
            return "and the model call to repair lies inside it"
        # A replay makes the call's store writes again, so only other effects count here.
        inner = (self._ledger.entries[id] for id in old.detail.get("inner", ()))
        if any(entry.is_effect and entry.state == "undone" for entry in inner):
            return "and an effect inside it was undone"
        if old.detail.get("history"):
            return "and its recorded result carries the messages of the failed attempt"
        if request.spec.effect is None and (newer := self._acted_anew(old, request)):
            return f"and its recorded result may be stale, since {newer.tool} has run anew"
        return None

    def _has_result(self, entry: Entry) -> bool:
        return "result" in self._ledger.values(entry)

    def _acted_anew(self, old: Entry, request: Request) -> Entry | None:
        """A new act since `old`. One of a parallel step does not come before this request."""
        for entry in reversed(self._ledger.entries.values()):
            if entry.attempt <= old.attempt:
                return None
            beside = entry.detail.get("round") == round_of(request.step) and (
                entry.detail["lane"] != request.step.lane
            )
            if entry.detail.get("new") and not beside and self._ledger.may_have_acted(entry):
                return entry
        return None

    def _encloses_rewind(self, entry: Entry) -> bool:
        *earlier, attempt = self._session.run.attempts
        # A function's model call is a step, but does not make its tool an agent.
        inside = [*entry.detail.get("steps", ()), *entry.detail.get("model_steps", ())]
        if attempt.repair is None or entry.kind != "tool" or not inside:
            return False
        trace = earlier[-1].trace
        blamed = [trace.steps[index] for index in attempt.repair.steps]
        tasks = {each.site["task"] for step in blamed for each in (step, *trace.enclosing(step))}
        return not tasks.isdisjoint(inside)

    # A call that matches no rewound one

    def _decide_other(self, request: Request, rewound: list[Entry], patience: float) -> Answer:
        if doubtful := self._unknown_outcome(request, rewound):
            return self._wait_or_ask(request, doubtful, patience)
        unmatched = [entry for entry in rewound if entry.state == "done"]
        own = [entry for entry in unmatched if not is_parallel(entry, request.step, self._trace)]
        if request.spec.effect == "reversible":
            return own[::-1] or self._decide_further(request)
        if not rewound and (answer := self._in_place_of_another(request, patience)) is not None:
            return answer
        if not unmatched or is_in_place_of_refusal(request, rewound, self._trace):
            return self._decide_further(request)
        if not own and patience > 0:
            self._ledger.changed.wait(patience)
            return []
        old = (own or unmatched)[0]
        raise self._ask(request, old, _changed(old, request))

    def _unknown_outcome(self, request: Request, rewound: list[Entry]) -> Entry | None:
        """A call that may have happened, and that this one would replace or repeat."""
        if unknown := next((entry for entry in rewound if entry.state == "unknown"), None):
            return unknown
        for entry in self._ledger.named(request.kind, request.name):
            # The workflow caught this call's error, and now makes the same call again.
            if entry.state != "unknown" or entry.id in self._ledger.in_flight:
                continue
            guarded = self._is_users(request) or entry.attempt < self._session.attempt.number
            if guarded and not entry.detail.get("repeated") and request.is_same_call(entry):
                return entry
        return None

    def _in_place_of_another(self, request: Request, patience: float) -> Answer | None:
        """Asks if this new call stands where another tool or node had acted, as after a block."""
        old = next(passed_over(request, self._ledger, self._trace), None)
        if old is None or (not request.arguments and _HANDOFF_NAME.search(request.name)):
            return None
        if old.state == "unknown":
            return self._wait_or_ask(request, old, patience)
        if old.detail["lane"] != request.step.lane and patience > 0:
            self._ledger.changed.wait(patience)
            return []
        question = escalations.replaced_effect(old, request.name, request.arguments)
        raise self._ask(request, old, question)

    def _decide_further(self, request: Request) -> Admission:
        """A call that replaces nothing that stands. It may still add to what has happened."""
        ledger, attempts = self._ledger, self._session.run.attempts
        made = ledger.named(request.kind, request.name)
        standing = [
            entry
            for entry in made
            if ledger.may_have_acted(entry)
            and (entry.state == "abandoned" or not entry.detail.get("repeated"))
            and not self.bare_graph_repeats(entry)
        ]
        gaps = [each for each in made if left_a_gap(each) and is_open(each, request, standing)]
        gap = next(filter(request.is_same_call, gaps), gaps[0] if gaps else None)
        ended = max((each.number for each in attempts[:-1] if ran_to_its_end(each)), default=0)
        if gap is None and (old := [entry for entry in standing if entry.attempt <= ended]):
            why = "and the failed attempt ran to its end without another such call"
            question = escalations.repeated_effect(old[-1], request.arguments, why)
            raise self._ask(request, old[-1], question)
        expected = gap is not None and (gap.state == "undone" or request.is_same_call(gap))
        expected = expected or self._was_repeating_itself(request, standing)
        if self.is_steered and not expected and (like := [*filter(request.may_repeat, standing)]):
            why = "and after a repair this call may be the same one again"
            question = escalations.repeated_effect(like[-1], request.arguments, why)
            raise self._ask(request, like[-1], question)
        if gap is not None:
            ledger.update(gap, replaced=True)
        return self._begin(request, new=True)

    def _was_repeating_itself(self, request: Request, standing: list[Entry]) -> bool:
        """Whether the bare graph would make this call: only our loop detector held it back."""
        failures = (attempt.failure for attempt in self._session.run.attempts[:-1])
        unguided = [each for each in standing if each.attempt == 1 and request.is_same_call(each)]
        only_looped = all(each and each.kind == "loop" and not each.error for each in failures)
        return only_looped and len(unguided) > 1 and not self._is_users(request)

    @property
    def is_steered(self) -> bool:
        """Whether a repair has done more than wait for a provider or the network."""
        attempts = self._session.run.attempts
        if any(each.repair and each.repair.changes for each in attempts):
            return True
        failures = (attempt.failure for attempt in attempts[:-1])
        waited = (each and each.error and each.error.condition for each in failures)
        return any(condition not in ("transient", "rate_limit") for condition in waited)


def _changed(old: Entry, request: Request) -> Escalation:
    differences = request.differences(old)
    return escalations.changed_effect(old, request.arguments, differences, request.spec.ignore)
