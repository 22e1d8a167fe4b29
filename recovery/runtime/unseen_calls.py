"""Tools that a reply asked for and that we never saw run, as in a loop over bare functions.

Each is an effect under its name. Since we do not make the call, no recorded result can stand for
it: a repair that would make it again waits for a person.
"""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Collection, Iterator
from typing import Any

from recovery.runtime import escalations
from recovery.runtime.effect_spec import EffectSpec, tool_spec
from recovery.runtime.effects import Effects
from recovery.runtime.halt import Halt
from recovery.runtime.ledger import Ledger
from recovery.runtime.requests import Request
from recovery.runtime.session import Session
from recovery.store.journal import Entry
from recovery.values import Message, ModelCall, Step, ToolRequest, Trace, digest

_CARRIES_REQUEST = re.compile(r'"(?:tool_calls": \[\{|tool_use"|function_call",)')
_CARRIES_RESULT = re.compile(r'"role": "tool"|"type": "(?:tool_result|function_call_output)"')
_LOOK_AHEAD = 50
"""How many steps after a request, and how many of a prompt's last messages, may hold its result."""


class UnseenCalls:
    """Reads such calls off the trace, and stops their repeats."""

    def __init__(self, session: Session, ledger: Ledger, effects: Effects) -> None:
        self._session = session
        self._ledger = ledger
        self._effects = effects
        self.graph_tools: Callable[[], Collection[str]] = frozenset
        """The names of the graph's tools whose calls we would see."""

    def _entries(self) -> list[Entry]:
        return [entry for entry in self._ledger.entries.values() if "asked" in entry.detail]

    def _unseen(
        self, call: ModelCall, seen: Collection[str]
    ) -> Iterator[tuple[int, ToolRequest, EffectSpec]]:
        for position, asked in enumerate(call.tool_requests):
            if asked.name in seen or asked.error or (call.tools and asked.name not in call.tools):
                continue
            spec = tool_spec(self._session, asked.name)
            is_answer = asked.is_answer and spec.source != "declared"
            if spec.effect != "none" and not is_answer and asked.name not in self.graph_tools():
                yield position, asked, spec

    def _seen(self) -> set[str]:
        steps = (step for attempt in self._session.run.attempts for step in attempt.trace.steps)
        return {call.tool for step in steps for call in step.tool_calls}

    def _request(self, asked: ToolRequest, spec: EffectSpec, step: Step) -> Request:
        named = isinstance(asked.arguments, dict) and set(spec.key or ()) <= asked.arguments.keys()
        key = spec.identity(asked.name, asked.arguments, {}) if named else digest(asked.arguments)
        return Request(
            "tool", asked.name, key, asked.arguments, spec, step, lambda: None, replayable=False
        )

    def record(self, *, cut_short: bool) -> None:
        """Put them in the ledger. `cut_short`: the workflow did not reach its end."""
        trace = self._session.attempt.trace
        asking = [s for s in trace.steps if any(call.tool_requests for call in s.model_calls)]
        if not asking or self._session.observing:
            return
        seen = self._seen()
        known = {tuple(entry.detail["asked"]): entry for entry in self._entries()}
        for step in asking:
            if step.status == "paused" or step.site.get("superseded"):
                continue
            for call in step.model_calls:
                for position, asked, spec in self._unseen(call, seen):
                    where = (step.attempt, step.site["task"], call.order, position)
                    entry = known.get(where)
                    if (entry is None and call.order != step.site.get("unused_reply")) or (
                        entry and entry.detail["open"]
                    ):
                        self._record(trace, step, call, asked, spec, where, entry, cut_short)

    def _record(
        self,
        trace: Trace,
        step: Step,
        call: ModelCall,
        asked: ToolRequest,
        spec: EffectSpec,
        where: tuple[Any, ...],
        entry: Entry | None,
        cut_short: bool,
    ) -> None:
        if step.kept:
            return
        reader, result = _answer(trace, step, call, asked)
        if result is None and spec.source != "declared" and _is_schema(asked, step):
            return
        runners = _runners(trace, step, reader, cut_short=cut_short)
        if not runners:
            return
        if entry is None:
            entry = self._effects.table.begin(self._request(asked, spec, runners[-1]))
        else:
            self._ledger.unclaim(entry)
            self._ledger.claim(entry, runners[-1])
        entry.result = result["content"] if result else None
        detail: dict[str, Any] = {"asked": where, "open": result is None}
        detail["runners"] = [[each.lane, each.visit] for each in runners if each is not step]
        state, error = "done", runners[-1].error if result is None else None
        if result and result.get("error"):
            state, detail["error"] = (
                "unknown" if spec.effect else "void",
                "it answered with an error",
            )
        elif error and f", in {asked.name}\n" in error.traceback:
            raised = [error.type, *error.bases]
            refused = spec.effect is None and error.condition != "transient"
            state = "void" if refused or spec.names_refusal(raised) else "unknown"
            detail |= {"error": f"it raised {error.type}: {error.message[:300]}", "raised": raised}
        self._ledger.update(entry, state, **detail)

    def before_reply_is_used(self, step: Step, call: ModelCall) -> None:
        """The workflow is about to make the calls that this reply asks for. May raise `Halt`."""
        with self._session.lock:
            names = {entry.tool for entry in self._entries()}
            if self._session.attempt.number == 1 and not names:
                return
            if self._session.attempt.number > 1:
                self.record(cut_short=True)
                names = {entry.tool for entry in self._entries()}
            asks = [each for each in self._unseen(call, ()) if each[1].name in names]
        for _, asked, spec in asks:
            entry = self._effects.admit(self._request(asked, spec, step)).entry
            # The table has no objection. The call's own entry is read off the trace later.
            with self._session.lock:
                self._ledger.in_flight.discard(entry.id)
                self._ledger.update(entry, "void")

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


def _is_schema(asked: ToolRequest, step: Step) -> bool:
    """A class that was bound as a tool, and that no result answers, only carries data."""
    structured = isinstance(step.output, dict) and "structured_response" in step.output
    return structured or re.fullmatch(r"[A-Z][A-Za-z0-9]*", asked.name) is not None


def _later(trace: Trace, step: Step) -> list[Step]:
    following = trace.steps[step.index + 1 : step.index + 1 + _LOOK_AHEAD]
    return [each for each in following if each.parent == step.parent and each.turn > step.turn]


def _answer(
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
