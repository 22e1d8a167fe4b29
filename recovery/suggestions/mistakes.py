"""Reads out of a stored run what its models did wrong, and where to run it again from."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from recovery.learning.labels import at_fault, signature
from recovery.learning.samples import StepId, model_calls, place
from recovery.masking import mask
from recovery.suggestions.wording import Message, RunData
from recovery.values import Attempt, Failure, Repair, Run, Status, Step, Trace
from recovery.values.waits import without_waits

_EXCERPT = 2000


@dataclass(frozen=True)
class Start:
    """Where a trial of a stored run begins."""

    run_id: str
    attempt: int
    steps: tuple[int, ...]
    tokens: int
    """What the attempt's model calls took from there on."""
    has_passed: bool = False
    failed_at: StepId | None = None
    """The step that raised or failed its own check, if one did."""


@dataclass(frozen=True)
class Mistake:
    """One failed check or error of one run, and the node that is to blame for it."""

    node: str
    source: tuple[str | None, ...]
    """What noticed it: the failure's kind, and the check, the error's type and the tool."""
    message: Message
    start: Start
    was_mended: bool
    advice: str | None
    """A detector's words for it, or else the guidance that mended it."""
    asked: str
    said: str
    said_once_mended: str


def node_name(step: Step) -> str:
    return "/".join(step.path) or step.node


def mistakes_of(run: Run, given: Any = None) -> Iterator[Mistake]:
    """Each at the first attempt that made it. No prompt cures an outage or a guard's refusal.

    `given` is the config and the context, as data. A check may quote them.
    """
    besides = [given, run.labels, run.thread_id]
    attempts = without_waits(run.attempts)
    positions: dict[str, list[int]] = defaultdict(list)
    for at, attempt in enumerate(attempts):
        if (failure := attempt.failure) and not (failure.error and failure.error.condition):
            positions[signature(failure)].append(at)
    for first, last in ((same[0], same[-1]) for same in positions.values()):
        span = attempts[first : last + 2]
        repair = span[-1].repair if last + 1 < len(attempts) else None
        was_mended = run.status == Status.RECOVERED and bool(repair)
        if repair and repair.action == "keep_result":
            was_mended = False
        yield from _mistakes(run.id, span if was_mended else span[:1], besides)


def _mistakes(run_id: str, attempts: Sequence[Attempt], besides: Any) -> Iterator[Mistake]:
    """`attempts` go from the one that failed to the one that mended it, if any did."""
    failed, mended = attempts[0], attempts[-1] if attempts[1:] else None
    trace, failure = failed.trace, failed.failure
    assert failure is not None
    by_node = defaultdict(list)
    for step in _blamed(attempts):
        by_node[node_name(step)].append(step)
    data, error = RunData(trace, besides), failure.error.type if failure.error else None
    for node, steps in by_node.items():
        later = [s for s in mended.trace.steps if place(s) == place(steps[0])] if mended else []
        prompt = model_calls(trace, steps[0])[0].prompt
        for check, text in _complaints(trace, failure):
            yield Mistake(
                node=node,
                source=(failure.kind, check, error, failure.tool),
                message=Message(text, data),
                start=_start(run_id, failed, steps),
                was_mended=mended is not None,
                advice=failure.advice or _own_guidance(mended.repair if mended else None),
                asked=_excerpt(
                    " | ".join(str(each["content"]) for each in prompt[:1] + prompt[1:][-1:])
                ),
                said=_said(trace, steps[0]),
                said_once_mended=_said(mended.trace, later[0]) if mended and later else "",
            )


def _blamed(attempts: Sequence[Attempt]) -> list[Step]:
    """The first attempt's steps that call a model, by the best evidence that names any."""
    first, repair = attempts[0], attempts[-1].repair
    evidence: list[set[StepId]] = []
    if attempts[1:] and repair:
        steps = attempts[-2].trace.steps
        guided = [each.step for each in repair.changes if each.guidance and each.step is not None]
        evidence = [
            set(at_fault(attempts)),
            *({place(steps[index]) for index in each} for each in (guided, repair.steps)),
        ]
    suspects = first.diagnosis.suspects if first.diagnosis else []
    evidence += [{place(first.trace.steps[suspect.step])} for suspect in suspects]
    for places in evidence:
        named = (step for step in first.trace.steps if place(step) in places)
        if blamed := [step for step in named if model_calls(first.trace, step)]:
            return blamed
    return []


def _complaints(trace: Trace, failure: Failure) -> list[tuple[str | None, str]]:
    """Checks that fail together are told apart."""
    verdicts = trace.checks if failure.step is None else trace.steps[failure.step].checks
    if failure.kind == "verifier" and not all(verdicts):
        return [(each.check, each.message) for each in verdicts if not each.passed]
    return [(None, failure.message)]


def _own_guidance(repair: Repair | None) -> str | None:
    """The default pack's wording only restates the failure."""
    return repair.guidance if repair and not repair.rule.startswith("default.yaml") else None


def _start(run_id: str, attempt: Attempt, steps: Sequence[Step]) -> Start:
    trace, failure = attempt.trace, attempt.failure
    where = trace.steps[failure.step] if failure and failure.step is not None else None
    later = trace.steps[steps[0].index :]
    return Start(
        run_id,
        attempt.number,
        tuple(step.index for step in steps),
        tokens=sum(call.usage.tokens for step in later for call in step.model_calls),
        has_passed=failure is None,
        failed_at=place(where) if where and not has_passed(where) else None,
    )


def has_passed(step: Step) -> bool:
    return step.status == "ok" and all(step.checks)


def start_of_passed(run: Run, node: str) -> Start | None:
    """The node's first visits, in a run that needed no repair. None if it called no model."""
    attempt = run.attempts[-1]
    visits = (step for step in attempt.trace.steps if node_name(step) == node)
    steps = [step for step in visits if not step.visit and model_calls(attempt.trace, step)]
    return _start(run.id, attempt, steps) if steps else None


def _said(trace: Trace, step: Step) -> str:
    calls = model_calls(trace, step)[-1:]
    asked = [f"{each.name}({each.arguments})" for call in calls for each in call.tool_requests]
    return _excerpt(" ".join([*(call.reply for call in calls), *asked]))


def _excerpt(text: str) -> str:
    text = mask(text[: 10 * _EXCERPT] + text[10 * _EXCERPT :][-10 * _EXCERPT :])
    return text[:_EXCERPT] + text[_EXCERPT:][-_EXCERPT:]
