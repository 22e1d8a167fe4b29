"""One failed attempt, as the signals read it: what each step saw, said and wrote."""

from __future__ import annotations

import re
from collections import defaultdict
from functools import cached_property
from typing import Any

from recovery.attribution.context import Context
from recovery.attribution.evidence.mentions import Term, terms_in
from recovery.values import Failure, ModelCall, Step, ToolCall, Trace
from recovery.values.text import fold, is_plain_message, text_of

# Of a long history only the start and the end are read, so that work grows with steps alone.
_HEAD, _TAIL = 4, 16
_MAX_SEEN = 16_000
# A bare `load()` only names a function, so a call needs arguments or a comparison after it.
_CALLED = re.compile(r"\b([A-Za-z_]\w{0,80})\((?!\)(?! ?[=!<>]))")
_DEFINED = re.compile(r"\b(?:def|fn|func|function) ([A-Za-z_]\w{0,80})\(")


class TraceView:
    """A failed attempt with its failure and context, and cached readings of its steps."""

    def __init__(self, trace: Trace, failure: Failure, context: Context) -> None:
        self.trace = trace
        self.failure = failure
        self.context = context
        inside = failure.step is not None and 0 <= failure.step < len(trace.steps)
        self.failed_step = trace.steps[failure.step or 0] if inside else None
        """The step where the failure showed; None when a check found it at the end."""
        self.children: dict[int | None, list[Step]] = defaultdict(list)
        for step in trace.steps:
            self.children[step.parent].append(step)
        self._texts: dict[int, StepTexts] = {}

    def texts(self, step: Step) -> StepTexts:
        if step.index not in self._texts:
            self._texts[step.index] = StepTexts(step, encloses=bool(self.children.get(step.index)))
        return self._texts[step.index]

    @cached_property
    def terms(self) -> list[Term]:
        """What the failure names. A loop's or a provider's message names nothing of the work."""
        failure = self.failure
        if failure.kind in ("loop", "timeout", "malformed_call"):
            return []
        if failure.error and failure.error.condition:
            return []
        message = failure.error.message if failure.error else failure.message
        for verdict in self.trace.checks:
            message = message.replace(f"{verdict.check}: ", "") if verdict.check else message
        return terms_in(message)

    @cached_property
    def program(self) -> tuple[Step, str] | None:
        """A function that the failure calls, and the last step whose model defined it."""
        called = set(_CALLED.findall(self.failure.message[:_MAX_SEEN]))
        for step in reversed(self.trace.steps) if called else ():
            for function in _DEFINED.findall(self.texts(step).reply):
                if function in called:
                    return step, function
        return None

    @cached_property
    def given(self) -> str:
        """The user's input, folded."""
        first = self.trace.steps[0].input
        return fold(f"{text_of(self.trace.inputs)}\n{text_of(ends(first), keys=False)}")

    @cached_property
    def askers(self) -> dict[int, tuple[Step, ModelCall]]:
        """For each tool call that a model asked for, by `id`, the step and call that asked."""
        found = {}
        waiting: dict[str, list[tuple[Step, ModelCall, Any]]] = defaultdict(list)
        for step in self.trace.steps:
            for call in step.calls:
                if isinstance(call, ModelCall):
                    for request in call.tool_requests:
                        waiting[request.name].append((step, call, request.arguments))
                elif asked := waiting[call.tool]:
                    # Parallel agents ask for the same tool: arguments, then nesting, tell who.
                    at = max(
                        range(max(len(asked) - 50, 0), len(asked)),
                        key=lambda n: (
                            asked[n][0].parent == step.parent,
                            asked[n][2] == call.arguments,
                            n,
                        ),
                    )
                    found[id(call)] = asked.pop(at)[:2]
        return found

    def was_obeyed(self, call: ModelCall) -> bool:
        """Whether a tool ran for this reply. A request for structured output runs none."""
        return id(call) in self._obeyed

    @cached_property
    def _obeyed(self) -> set[int]:
        return {id(call) for _, call in self.askers.values()}

    def within(self, outer: Step) -> list[Step]:
        """As `Trace.within`, in time that does not grow with the rest of the trace."""
        inside = list(self.children.get(outer.index, ()))
        for step in inside:
            inside += self.children.get(step.index, ())
        return sorted(inside, key=lambda step: step.index)

    def asker(self, call: ToolCall) -> Step | None:
        asked = self.askers.get(id(call))
        return asked[0] if asked else None


class StepTexts:
    """One step's texts. `said`, `results`, `wrote`, `made` and `saw` have been through `fold`."""

    def __init__(self, step: Step, *, encloses: bool) -> None:
        self.step = step
        self.encloses = encloses

    @cached_property
    def change(self) -> dict[str, Any]:
        """What the step wrote that was not already there, by key."""
        step = self.step
        if not isinstance(step.output, dict) or is_plain_message(step.output):
            return {} if step.output is None else {"": step.output}
        before = step.input if isinstance(step.input, dict) else {}
        changed = {}
        for key, value in step.output.items():
            old = before.get(key)
            if key in before and value == old:
                continue
            if type(old) is type(value) is list and old and value[: len(old)] == old:
                value = value[len(old) :]
            elif type(old) is type(value) is dict:
                value = {name: item for name, item in value.items() if old.get(name) != item}
            elif type(old) is type(value) is str and len(old) > 40:
                value = value.removeprefix(old)
            changed[key] = value
        return changed

    @cached_property
    def reply(self) -> str:
        """What the step's models said and asked for, as they wrote it."""
        return "\n".join(map(reply_text, self.step.model_calls[-_TAIL:]))

    @cached_property
    def output(self) -> str:
        """The step's work as it was written: its replies, or else its change to the state."""
        return self.reply or text_of(self.change, keys=False)

    @cached_property
    def said(self) -> str:
        return fold(self.reply)

    @cached_property
    def results(self) -> str:
        return fold("\n".join(text_of(call.result) for call in self.step.tool_calls[-_TAIL:]))

    @cached_property
    def wrote(self) -> str:
        return fold(text_of(list(self.change.values())))

    @cached_property
    def made(self) -> str:
        """All that began in this step. What an enclosing step writes began in the steps inside."""
        return "\n".join([self.said, self.results, "" if self.encloses else self.wrote])

    @cached_property
    def shown(self) -> str:
        """What its models were shown; for plain code, the state that it read."""
        step = self.step
        if prompts := [ends(call.prompt) for call in ends(step.model_calls)[-3:] if call.prompt]:
            parts = [part for prompt in prompts for part in prompt]
        elif isinstance(step.input, dict):
            keys = step.input if step.reads is None else step.reads
            parts = [ends(step.input[key]) for key in keys if key in step.input]
        else:
            parts = [ends(step.input)]
        limit = _MAX_SEEN // min(max(len(parts), 1), 4)
        return "\n".join(text_of(part, limit=limit) for part in parts)

    @cached_property
    def saw(self) -> str:
        return fold(self.shown)


def reply_text(call: ModelCall) -> str:
    asked = [f"{request.name}\n{text_of(request.arguments)}" for request in call.tool_requests]
    return "\n".join([text_of(call.reply), *asked]).strip()


def ends(data: Any) -> Any:
    """`data` with the middle of its long lists left out."""
    if isinstance(data, dict):
        return {key: ends(value) for key, value in data.items()}
    if isinstance(data, list) and len(data) > _HEAD + _TAIL:
        return data[:_HEAD] + data[-_TAIL:]
    return data


def name(step: Step) -> str:
    return step.agent or step.node
