"""Tools that a reply asked for and that we never saw run, as in a loop over bare functions.

Each is an effect under its name. Since we do not make the call, no recorded result can stand for
it: a repair that would make it again waits for a person.
"""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any, NamedTuple

from recovery.intercept.agents import Agent
from recovery.runtime import escalations
from recovery.runtime.effect_spec import EffectSpec, tool_spec
from recovery.runtime.effects import Effects
from recovery.runtime.halt import Halt
from recovery.runtime.ledger import Ledger
from recovery.runtime.outcomes import was_cut_off
from recovery.runtime.requests import Request
from recovery.runtime.session import Session
from recovery.store.journal import Entry
from recovery.values import Error, Message, ModelCall, Step, ToolRequest, Trace
from recovery.values.plain import digest

_CARRIES_REQUEST = re.compile(r'"(?:tool_calls": \[\{|tool_use"|function_call",)')
_CARRIES_RESULT = re.compile(r'"role": "tool"|"type": "(?:tool_result|function_call_output)"')
_ANSWER = re.compile(r"final_(answer|result\w*)")
"""How frameworks name the tool that carries an answer, which gets no result."""
_TURNED_DOWN = re.compile(
    r'error(?!"?: ?(null|false))|exception|invalid|malformed|unknown|no such|not (found|valid)',
    re.I,
)
_LOOK_AHEAD = 50
"""How many steps after a request, and how many of a prompt's last messages, may hold its result."""


class Asked(NamedTuple):
    """A reply's request, for which a tool may run."""

    position: int
    request: ToolRequest
    spec: EffectSpec
    is_unlikely: bool
    """It is malformed, names no tool on offer, or looks like a structured answer.

    Some loops run such a call all the same, which only its result shows.
    """


def tools_asked(session: Session, ledger: Ledger, call: ModelCall) -> Iterator[Asked]:
    for position, asked in enumerate(call.tool_requests):
        spec = tool_spec(session, asked.name)
        is_answer = asked.is_answer and spec.source != "declared"
        if is_answer and not asked.is_forced:
            continue
        is_unlikely = bool(
            is_answer or asked.error or (call.tools and asked.name not in call.tools)
        )
        if is_unlikely:
            rewound = ledger.unclaimed("tool", asked.name)
            is_unlikely = not any("asked" in entry.detail and entry.stands for entry in rewound)
        yield Asked(position, asked, spec, is_unlikely)


def shows_it_ran(result: Message | None) -> bool:
    """For an unlikely call. Most APIs have no flag for the error that a loop answers it with."""
    if result is None or result.get("error"):
        return False
    return not _TURNED_DOWN.search(str(result["content"])[:200])


def is_named_as_answer(asked: ToolRequest, spec: EffectSpec) -> bool:
    """Any other name may be a function's, even a class's, as in `SendEmail`."""
    return spec.source != "declared" and _ANSWER.fullmatch(asked.name) is not None


def request_for(
    asked: ToolRequest,
    spec: EffectSpec,
    step: Step,
    reply: ModelCall,
    check_may_go_on: Callable[[], None] = lambda: None,
) -> Request:
    named = isinstance(asked.arguments, dict) and set(spec.key or ()) <= asked.arguments.keys()
    key = spec.identity(asked.name, asked.arguments, {}) if named else digest(asked.arguments)
    return Request(
        *("tool", asked.name, key, asked.arguments, spec, step, check_may_go_on),
        replayable=False,
        reply=reply,
    )


def outcome_of(spec: EffectSpec, error: Error, *, was_raised: bool) -> dict[str, Any]:
    """The state and the detail of an entry whose call raised `error`, or answered with it."""
    raised = [error.type, *error.bases]
    refused = spec.effect is None and not was_cut_off(error)
    how = f"raised {error.type}" if was_raised else "answered with an error"
    return {
        "state": "void" if refused or spec.names_refusal(raised) else "unknown",
        "error": f"it {how}: {error.message[:300]}",
        "raised": raised,
    }


class _Ask(NamedTuple):
    """One request for a tool, and where it was made."""

    step: Step
    call: ModelCall
    position: int
    request: ToolRequest
    spec: EffectSpec
    is_unlikely: bool

    @property
    def id(self) -> tuple[Any, ...]:
        return (self.step.attempt, self.step.site["task"], self.call.order, self.position)


class UnseenCalls:
    """Reads such calls off the trace, and stops their repeats."""

    def __init__(self, session: Session, ledger: Ledger, effects: Effects) -> None:
        self._session = session
        self._ledger = ledger
        self._effects = effects
        self._all_seen: set[tuple[str, int]] = set()
        """The model calls, by task and order, that need no second look."""
        self.graph_tools: Callable[[], Collection[str]] = frozenset
        """The tools whose calls we would see, each after the path of its graph."""

    def _entries(self) -> list[Entry]:
        return [entry for entry in self._ledger.entries.values() if "asked" in entry.detail]

    def _may_act(self, call: ModelCall) -> Iterator[Asked]:
        for each in tools_asked(self._session, self._ledger, call):
            if each.spec.effect != "none" and not each.request.is_adapted:
                yield each

    def _likely_acts(self, call: ModelCall) -> list[tuple[ToolRequest, EffectSpec]]:
        return [(each.request, each.spec) for each in self._may_act(call) if not each.is_unlikely]

    def sees(self, step: Step, tool: str) -> bool:
        """Whether a call of this tool is known to pass through us as it begins."""
        return "/".join((*step.path[:-1], tool)) in self.graph_tools()

    def offers_unseen(
        self, step: Step, call: ModelCall, agent: Agent | None, answers: Sequence[str]
    ) -> bool:
        """Whether the model is offered a tool that may act out of our sight."""
        for name in call.tools:
            spec = tool_spec(self._session, name)
            is_answer = name in answers and spec.source != "declared"
            is_adapted = agent is not None and agent.knows(name)
            if spec.effect != "none" and not (is_answer or is_adapted or self.sees(step, name)):
                return True
        # A provider that holds the conversation may hold its tools too.
        return not call.tools

    def record(self, *, cut_short: bool) -> None:
        """Put them in the ledger. `cut_short`: the workflow did not reach its end."""
        trace = self._session.attempt.trace
        if self._session.observing:
            return
        known = {tuple(entry.detail["asked"]): entry for entry in self._entries()}
        for step in trace.steps:
            if step.kept or step.status == "paused" or step.site.get("superseded"):
                continue
            for call in step.model_calls:
                where = (step.site["task"], call.order)
                if where in self._all_seen or call.order == step.site.get("unused_reply"):
                    continue
                asks = [_Ask(step, call, *each) for each in self._may_act(call)]
                unseen = [ask for ask in asks if not _was_seen(trace, ask, self._ledger)]
                if not unseen:
                    self._all_seen.add(where)
                for ask in asks:
                    entry = known.get(ask.id)
                    if ask not in unseen and entry is not None:
                        self._ledger.update(entry, "void", open=False)
                    elif ask in unseen and (entry is None or entry.detail["open"]):
                        self._record(trace, ask, entry, cut_short=cut_short)

    def _record(self, trace: Trace, ask: _Ask, entry: Entry | None, *, cut_short: bool) -> None:
        step, call, _, asked, spec, is_unlikely = ask
        reader, result = shown_result(trace, step, call, asked)
        if is_unlikely and not shows_it_ran(result):
            return
        if result is None and is_named_as_answer(asked, spec):
            return
        if (result is None or result.get("error")) and self.sees(step, asked.name):
            return
        runners = _runners(trace, step, reader, cut_short=cut_short)
        if not runners:
            return
        if entry is None:
            entry = self._effects.table.begin(request_for(asked, spec, runners[-1], call))
        else:
            self._ledger.unclaim(entry)
            self._ledger.claim(entry, runners[-1])
        entry.result = result["content"] if result else None
        detail: dict[str, Any] = {"asked": ask.id, "open": result is None, "by": step.lane}
        detail["runners"] = [[each.lane, each.visit] for each in runners if each is not step]
        detail["state"], error = "done", runners[-1].error if result is None else None
        if result and result.get("error"):
            said = Error(type="ToolError", message=str(result["content"]))
            detail |= outcome_of(spec, said, was_raised=False)
        elif error and f", in {asked.name}\n" in error.traceback:
            detail |= outcome_of(spec, error, was_raised=True)
        self._ledger.update(entry, **detail)

    def before_reply_is_used(self, step: Step, call: ModelCall) -> None:
        """The workflow is about to make the calls that this reply asks for. May raise `Halt`."""
        with self._session.lock:
            if self._session.attempt.number > 1:
                self.record(cut_short=True)
            elif not self._ledger.rewound():
                return
            asks = [each for each in self._likely_acts(call) if self._goes_unseen(*each, step)]
        for asked, spec in asks:
            entry = self._effects.admit(request_for(asked, spec, step, call)).entry
            # The table has no objection. The call's own entry is read off the trace later.
            with self._session.lock:
                self._ledger.in_flight.discard(entry.id)
                self._ledger.update(entry, "void")

    def may_run_unseen(self, step: Step, call: ModelCall) -> bool:
        """Whether this reply asks for a tool that we might not be able to stop as it begins."""
        return any(
            not (asked.error or asked.is_answer or asked.is_adapted or self.sees(step, asked.name))
            for asked in call.tool_requests
        )

    def unguarded(self, step: Step, call: ModelCall) -> Iterator[str]:
        """The tools that this reply asks for, that may act, and that we may not see run."""
        for asked, spec in self._likely_acts(call):
            made = [e for e in self._ledger.named("tool", asked.name) if e.state != "void"]
            is_seen = made and not self._goes_unseen(asked, spec, step)
            if not (is_seen or self.sees(step, asked.name) or is_named_as_answer(asked, spec)):
                yield asked.name

    def _goes_unseen(self, asked: ToolRequest, spec: EffectSpec, step: Step) -> bool:
        made = [entry for entry in self._ledger.named("tool", asked.name) if entry.state != "void"]
        askers = [entry.detail["by"] for entry in made if "asked" in entry.detail]
        if askers and (step.lane in askers or len(askers) == len(made)):
            return True
        # One name may stand for a tool that we see in one agent, and a bare function in another.
        # An agent that has made one call unseen likely makes them all so.
        seen_here = any(entry.detail["lane"] == step.lane for entry in made)
        habit = any(e.detail["by"] == step.lane for e in self._entries() if e.state != "void")
        return habit and not seen_here and not is_named_as_answer(asked, spec)

    def before_step(self, step: Step, is_kept: Callable[[str], bool]) -> None:
        """Raise `Halt` if this step would once more make a call that a kept reply asked for."""
        with self._session.lock:
            for entry in self._ledger.rewound():
                runs_it = [step.lane, step.visit] in entry.detail.get("runners", ())
                if not runs_it or not is_kept(entry.detail["asked"][1]):
                    continue
                acted = entry.state in ("done", "unknown") and entry.effect not in (
                    "none",
                    "idempotent",
                )
                if acted and not self._effects.table.bare_graph_repeats(entry):
                    why = f"since {step.node} runs again and we cannot answer for that call"
                    question = escalations.repeated_effect(entry, entry.arguments, why)
                    del question.choices["happened"]
                    raise Halt.ask(question)


def _was_seen(trace: Trace, ask: _Ask, ledger: Ledger) -> bool:
    """Whether a tool ran for it before the same agent's model was next asked."""
    asker, asked = ask.step, ask.request
    if any(call.order > ask.call.order for call in asker.model_calls):
        steps = [asker, *trace.within(asker)]
    else:
        steps = trace.steps[asker.index :]
    for step in steps:
        if step is not asker and step.lane == asker.lane and step.model_calls:
            break
        calls = (c for c in step.tool_calls if step is not asker or c.order > ask.call.order)
        # The tool may have another name in the code, but a read is a helper of the bare function.
        ran = any(
            c.tool == asked.name or (c.effect != "none" and asked.arguments == (c.arguments or ()))
            for c in calls
        )
        # A call that is under way, or was cut off, is in the ledger but not on the trace.
        entries = (ledger.entries[id] for id in step.site.get("entries", ()))
        begun = sum(
            e.tool == asked.name and "asked" not in e.detail for e in entries if e.state != "void"
        )
        ran = ran or begun > sum(c.tool == asked.name for c in step.tool_calls)
        if ran and _follows(trace, step, asker):
            return True
    return False


def _follows(trace: Trace, step: Step, asker: Step) -> bool:
    """Whether `step` lies inside `asker`, or comes after it in the same graph."""
    return any(
        each is asker or (each.parent == asker.parent and _is_later(each, asker))
        for each in (step, *trace.enclosing(step))
    )


def _is_later(step: Step, asker: Step) -> bool:
    return (step.turn, step.site.get("wave", 0)) > (asker.turn, asker.site.get("wave", 0))


def _later(trace: Trace, step: Step) -> list[Step]:
    following = trace.steps[step.index + 1 : step.index + 1 + _LOOK_AHEAD]
    return [each for each in following if each.parent == step.parent and _is_later(each, step)]


def shown_result(
    trace: Trace, step: Step, call: ModelCall, asked: ToolRequest
) -> tuple[Step | None, Message | None]:
    """The first step that showed a model the call's result, and that result."""
    wanted = {"name": asked.name, "arguments": asked.arguments}
    for reader in (step, *_later(trace, step)):
        for other in reader.model_calls:
            if reader is step and other.order <= call.order:
                continue
            recent = other.prompt[-_LOOK_AHEAD:]
            for at in reversed(range(len(recent))):
                requests = recent[at].get("tool_calls", [])
                if wanted in requests:
                    results = [each for each in recent[at + 1 :] if each["role"] == "tool"]
                    if len(results) > requests.index(wanted):
                        return reader, results[requests.index(wanted)]
    return None, None


def _runners(trace: Trace, step: Step, reader: Step | None, *, cut_short: bool) -> list[Step]:
    """The steps that may have made a call that `step` was asked for."""
    written = json.dumps(step.output)
    if reader is step or _CARRIES_RESULT.search(written):
        return [step]
    later = [each for each in _later(trace, step) if reader is None or each.index <= reader.index]
    if answering := [each for each in later if _CARRIES_RESULT.search(json.dumps(each.output))]:
        return answering[:1]
    if reader is None:
        later = [each for each in later if each.turn == later[0].turn]
    if not _CARRIES_REQUEST.search(written):
        return [step, *(each for each in later if not each.model_calls)]
    runners = [each for each in later if not each.model_calls] or later
    return runners or ([] if cut_short else [step])
