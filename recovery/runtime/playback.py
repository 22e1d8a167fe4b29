"""Answers a replay's calls from the record, and notes where they differ from it."""

from __future__ import annotations

import threading
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from typing import Any, Literal, NoReturn, TypeVar

from recovery.intercept.scope import ModelPlan, ToolInvocation
from recovery.masking import mask_data
from recovery.runtime.halt import Halt
from recovery.runtime.tool_recordings import (
    NotRecorded,
    play_back,
    recorded_error,
    recorded_value,
    recorded_writes,
)
from recovery.values import Divergence, Error, ModelCall, Step, ToolCall, Trace
from recovery.values.plain import plain

_Call = TypeVar("_Call", ModelCall, ToolCall)
_Place = tuple[str, int]
"""A lane and a visit, which name a step in any execution."""
_AFTER_CALLS = 2**31

RecordEnding = Literal["returned", "raised", "stopped"]
"""How the recorded attempt ended. One that paused was `stopped`."""


class EndOfRecord(Halt):
    """The replay has come to where the record has no answer."""


class Unreplayable(Halt):
    """The record does not hold enough to stand for what happened."""


@dataclass
class _Visit:
    """A step of the replay, with the recorded step that it stands for."""

    live: Step
    recorded: Step | None
    unused: list[ModelCall | ToolCall] = field(default_factory=list)
    is_skipped: bool = False
    """Its recorded result stood for it."""
    played: list[ToolCall] = field(default_factory=list)

    def passed_over(self, call: ModelCall | ToolCall) -> bool:
        """Whether this call was made while a tool ran that the replay has only answered for."""
        return any(0 < call.started_at - each.started_at < each.seconds for each in self.played)


class Playback:
    """One replay of a recorded trace. Thread-safe. Its methods raise `Halt` to end the replay."""

    def __init__(self, record: Trace, ending: RecordEnding, ignore: Collection[str] = ()) -> None:
        self._record = record
        self._is_cut_short = ending == "stopped"
        self._has_raised = ending == "raised"
        self._ignore = frozenset(ignore)
        self._steps = {_place(s): s for s in record.steps if not s.site.get("superseded")}
        self._tools = {call.tool for step in record.steps for call in step.tool_calls}
        self._visits: dict[_Place, _Visit] = {}
        self._found: list[tuple[tuple[int, ...], Divergence]] = []
        self._lock = threading.RLock()
        self.answered_a_changed_request = False

    @property
    def steps(self) -> list[Step]:
        return self._record.steps

    # Answering

    def node(self, step: Step, *, acts: bool) -> list[Any]:
        """Before a node runs: what it returned, in a list, if it acts and so must not run."""
        with self._lock:
            visit = self._visit(step)
            recorded = visit.recorded
            if recorded is None and self._is_cut_short:
                raise EndOfRecord("the record ends here")
            if not (acts or (recorded and recorded.site.get("acts"))):
                return []
            if recorded is None or not recorded.site.get("acts"):
                self.act(step, f"the node {_path(step)}")
            visit.is_skipped = True
            given = [part_read(each.input, step.reads) for each in (recorded, step)]
            self.answered_a_changed_request |= self._compare("act", visit, 0, *given)
        if recorded.status == "error" and "returned" not in recorded.site:
            raise recorded_error(recorded.error)
        if recorded.status != "ok" and "returned" not in recorded.site:
            raise EndOfRecord("the record ends here")
        try:
            return [recorded_value(recorded.site.get("returned"))]
        except NotRecorded as why:
            raise Unreplayable(f"the node {_path(step)} acts, and {why}") from None

    def model_call(self, step: Step, call: ModelCall) -> ModelPlan:
        with self._lock:
            visit = self._visit(step)
            offers = [each for each in visit.unused if isinstance(each, ModelCall)]
            same = [each for each in offers if each.prompt == call.prompt]
            same.sort(key=lambda each: each.identity != call.identity)
            alike = (e for e in offers if not self._differ(e.prompt, call.prompt))
            old = self._take(visit, same or alike, offers)
            if old is None:
                self._stop_at("model_call", visit, call.order, _request(call))
            expected, found = _request(old), _request(call)
            if old.identity and "settings" not in self._ignore and expected == found:
                expected["settings"], found["settings"] = old.identity, call.identity
            if not old.identity:
                # A repair chose this call's model or tools, or an earlier release stored it.
                expected, found = {"prompt": old.prompt}, {"prompt": call.prompt}
            changed = self._compare("model_call", visit, old.order, expected, found)
            self.answered_a_changed_request |= changed
        if old.error is not None:
            return ModelPlan(error=recorded_error(old.error))
        if old.recording is None:
            self._lacks(visit, f"the reply of {old.model or 'a model'} was not read to its end")
        return ModelPlan(recording=old.recording)

    def reads_of(self, step: Step) -> dict[str, Any]:
        """The recordings of what the step's own code read, as `own_reads` names them."""
        recorded = self._steps.get(_place(step))
        return dict(recorded.site.get("read", ())) if recorded else {}

    def can_answer(self, step: Step, tool: str) -> bool:
        """Whether this tool, which the step's model asks for, was seen when it ran."""
        recorded = self._steps.get(_place(step))
        return tool in self._tools and not (recorded and recorded.site.get("asks_unseen"))

    def tool_call(
        self, step: Step, invocation: ToolInvocation, order: int
    ) -> tuple[ToolCall, list[tuple[str, Any]]]:
        """The recorded call that answers this one, and what it wrote to the state."""
        found = {"tool": invocation.name, "arguments": plain(invocation.arguments)}
        with self._lock:
            visit = self._visit(step)
            calls = [each for each in visit.unused if isinstance(each, ToolCall)]
            offers = [each for each in calls if each.tool == invocation.name]
            same = (e for e in offers if not self._differ(e.arguments, found["arguments"]))
            old = self._take(visit, same, offers)
            if old is None:
                self._stop_at("tool_call", visit, order, found, next(map(_asked, calls), None))
            changed = self._compare("tool_call", visit, old.order, _asked(old), found)
            self.answered_a_changed_request |= changed
            visit.played.append(old)
        if old.recording is None and old.outcome in ("held", "blocked", "rejected"):
            raise EndOfRecord("the record ends here")
        try:
            return old, recorded_writes(old)
        except NotRecorded as why:
            raise Unreplayable(f"{_path(step)} called {old.tool}, and {why}") from None

    @staticmethod
    def result_of(step: Step, old: ToolCall, invocation: ToolInvocation) -> Any:
        try:
            return play_back(old, invocation)
        except NotRecorded as why:
            raise Unreplayable(f"{_path(step)} called {old.tool}, and {why}") from None

    def act(self, step: Step, what: str) -> NoReturn:
        """The step is about to do something that the record cannot answer for."""
        with self._lock:
            visit = self._visit(step)
            if visit.recorded is not None and visit.recorded.site.get("acts"):
                raise Unreplayable(f"the code of {_path(step)} acts by itself ({what})")
            self._stop_at("act", visit, _AFTER_CALLS - 1, what)

    def _visit(self, step: Step) -> _Visit:
        visit = self._visits.get(_place(step))
        # A step that goes on after a pause starts from its top.
        if visit is None or visit.live is not step:
            recorded = self._steps.get(_place(step))
            visit = _Visit(step, recorded, recorded.calls if recorded else [])
            self._visits[_place(step)] = visit
        return visit

    def _take(self, visit: _Visit, same: Iterable[_Call], offers: list[_Call]) -> _Call | None:
        """The same call, or else the one that was due."""
        due = (each for each in offers if not visit.passed_over(each))
        if (old := next(iter(same), None) or next(due, None)) is not None:
            visit.unused = [each for each in visit.unused if each is not old]
        return old

    def _stop_at(
        self, kind: Any, visit: _Visit, order: int, found: Any, expected: Any = None
    ) -> NoReturn:
        recorded = visit.recorded
        if recorded is not None and recorded.cached:
            self._lacks(visit, "the node cache answered for it")
        is_open = self._is_cut_short or self._has_raised
        if not (is_open and (recorded is None or recorded.status not in ("ok", "error"))):
            self._note(kind, visit, order, expected, found)
        raise EndOfRecord("the record has no answer")

    def _lacks(self, visit: _Visit, why: str) -> NoReturn:
        if visit.recorded is not None and visit.recorded.status not in ("ok", "error"):
            raise EndOfRecord("the record ends here")
        raise Unreplayable(f"at {_path(visit.live)}, {why}")

    # Comparing

    def divergences(self, trace: Trace, *, finished: bool, error: Error | None) -> list[Divergence]:
        """Once the replay is over, with this trace of its own."""
        steps = [step for step in trace.steps if not step.site.get("superseded")]
        # Inner steps come first, since those around one that raised only pass its exception on.
        for step in reversed(steps):
            self._compare_step(self._visit(step))
        for place, step in self._steps.items() if finished else ():
            if place not in self._visits and step.status == "ok" and self._is_due(step):
                self._note("step", _Visit(step, step), -1, step.node, None)
        if self._found:
            return [each for _, each in sorted(self._found, key=lambda pair: pair[0])]
        # What no step shows: a reducer or a schema has changed.
        expected = self._record.output
        if error is not None and expected is not None:
            return [Divergence(kind="ending", expected="returned", found=_raising(error))]
        if finished and self._has_raised:
            return [Divergence(kind="ending", expected="raised an exception", found="returned")]
        if finished and expected is not None and self._differ(expected, trace.output):
            return [Divergence(kind="result", expected=expected, found=trace.output)]
        return []

    def warnings(self) -> list[str]:
        """A replay that hides a changed prompt must say so."""
        skipped = (v.recorded for v in self._visits.values() if v.is_skipped and v.recorded)
        asking = (s for s in skipped if any(e.model_calls for e in (s, *self._record.within(s))))
        return [
            f"The node {path} acts, so it did not run, and its model calls were not compared."
            for path in dict.fromkeys(map(_path, asking))
        ]

    def _compare_step(self, visit: _Visit) -> None:
        step, old = visit.live, visit.recorded
        if old is None:
            if not (self._is_cut_short or self._has_raised):
                self._note("step", visit, -1, None, step.node)
        elif step.status == "stopped" or old.status not in ("ok", "error"):
            return
        elif (step.status, old.status) != ("ok", "ok"):
            if not any(each.kind == "ending" for _, each in self._found) or step.status == "ok":
                self._compare("ending", visit, _AFTER_CALLS, _ending(old), _ending(step))
        else:
            for call in () if visit.is_skipped else visit.unused:
                if call.recording is not None and not visit.passed_over(call):
                    is_model = isinstance(call, ModelCall)
                    kind = "model_call" if is_model else "tool_call"
                    self._note(kind, visit, call.order, _asked(call), None)
            self._compare("output", visit, _AFTER_CALLS, old.output, step.output)
            self._compare("route", visit, _AFTER_CALLS + 1, list(old.goto), list(step.goto))

    def _is_due(self, step: Step) -> bool:
        """Whether the replay should have come to this step, which no skipped code encloses."""
        if step.parent is None:
            return True
        outer = self._visits.get(_place(self._record.steps[step.parent]))
        if outer is None or outer.recorded is None:
            return False
        return not (outer.is_skipped or outer.recorded.tool_calls)

    def _differ(self, expected: Any, found: Any) -> bool:
        """A fixture is masked, so secrets take no part."""
        if expected == found:
            return False
        old, new = (mask_data(_without(each, self._ignore)) for each in (expected, found))
        return bool(old != new)

    def _compare(self, kind: Any, visit: _Visit, order: int, expected: Any, found: Any) -> bool:
        if differ := self._differ(expected, found):
            shown = (_without(each, self._ignore) for each in (expected, found))
            self._note(kind, visit, order, *shown)
        return differ

    def _note(self, kind: Any, visit: _Visit, order: int, expected: Any, found: Any) -> None:
        old = visit.recorded
        divergence = Divergence(
            kind=kind,
            step=old.index if old else None,
            node=_path(visit.live),
            expected=expected,
            found=found,
        )
        position = old.index if old else visit.live.index
        if old is not None and order >= _AFTER_CALLS:
            # A step ends after the steps inside it.
            position = max(each.index for each in (old, *self._record.within(old)))
        self._found.append(
            ((position, order >= _AFTER_CALLS, -len(visit.live.path), order), divergence)
        )


def _place(step: Step) -> _Place:
    return step.lane, step.visit


def _path(step: Step) -> str:
    return "/".join(step.path) or step.node


def _request(call: ModelCall) -> dict[str, Any]:
    fields = {
        "model": call.model,
        "temperature": call.temperature,
        "tools": list(call.tools),
        "standing_guidance": call.standing_guidance,
    }
    return {name: value for name, value in fields.items() if value not in (None, "", [])} | {
        "prompt": call.prompt
    }


def _asked(call: ModelCall | ToolCall) -> dict[str, Any]:
    if isinstance(call, ModelCall):
        return _request(call)
    return {"tool": call.tool, "arguments": call.arguments}


def _ending(step: Step) -> str:
    if step.error is not None:
        return _raising(step.error)
    return "paused to ask a person" if step.status == "paused" else "returned"


def _raising(error: Error) -> str:
    return f"raised {error.type}: {error.message}"


def part_read(state: Any, keys: Collection[str] | None) -> Any:
    """What a node reads of its state. `remaining_steps` says nothing of what it does."""
    if not isinstance(state, dict):
        return state
    wanted = state if keys is None else keys
    return {key: state.get(key) for key in wanted if key != "remaining_steps"}


def _without(data: Any, keys: Collection[str]) -> Any:
    if keys and isinstance(data, dict):
        return {key: _without(item, keys) for key, item in data.items() if key not in keys}
    return [_without(item, keys) for item in data] if keys and isinstance(data, list) else data
