"""Tells a demo's run in the terminal. Apart from the opening, every word comes from the run."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import groupby

from rich.console import Group
from rich.rule import Rule
from rich.table import Table
from rich.text import Text

from recovery.cli.output import STATUS_STYLES, printable, safe
from recovery.cli.render import Fact, counted, facts, step_name, step_path
from recovery.values import Attempt, Repair, Run, Step, Trace

from .catalog import Demo

_LONG = 420
_WORTH_NAMING = 0.2


def opening(demo: Demo) -> Group:
    title = Text.assemble((demo.name, "bold"), f": {demo.title}")
    return Group(Text(), Rule(title, align="left", style="dim"), Text(demo.story), Text())


def course(run: Run, *, tokens: bool) -> Table:
    """What failed, who was blamed, what was done about it, and how it ended."""
    rows: list[Fact] = []
    for position, attempt in enumerate(run.attempts):
        if position:
            rows += _repair(attempt, run.attempts[position - 1].trace)
        else:
            rows.append(("ran", _names(attempt.trace.steps)))
        rows += _failure(attempt)
    rows += _effects(run)
    rows += [("warning", safe(warning, "yellow", _LONG)) for warning in run.warnings]
    rows += [
        ("verified", safe(verdict.message, "green", _LONG))
        for attempt in run.attempts[-1:]
        for verdict in attempt.trace.checks
        if verdict.passed
    ]
    ending = Text(run.status, f"bold {STATUS_STYLES[run.status]}")
    detail = f" after {counted(run.repairs, 'repair')}" if run.repairs else " with no repair"
    if tokens:
        detail += f", {counted(run.usage.tokens, 'token')} in all"
    rows.append(("result", Text.assemble(ending, detail)))
    if run.reason:
        rows.append(("", safe(run.reason, limit=_LONG)))
    return facts(rows)


def summary(results: Sequence[tuple[Demo, Run]]) -> Group:
    table = Table(box=None, pad_edge=False, header_style="dim")
    for heading in ("demo", "result", "repairs", "steps kept", "run"):
        table.add_column(heading, overflow="fold")
    for demo, run in results:
        steps = run.attempts[-1].trace.steps
        table.add_row(
            demo.name,
            Text(run.status, STATUS_STYLES[run.status]),
            str(run.repairs),
            f"{sum(step.kept for step in steps)} of {len(steps)}" if run.repairs else "-",
            safe(run.id),
        )
    return Group(Text(), Rule(style="dim"), table)


def _failure(attempt: Attempt) -> Iterator[Fact]:
    failure, trace = attempt.failure, attempt.trace
    if failure is None:
        return
    if failure.step is not None:
        where = f"{failure.kind.replace('_', ' ')} at {step_name(failure.step, trace)}"
    else:
        where = "the final check" if failure.kind == "verifier" else failure.kind
    yield "failed", safe(where, "red")
    yield "", safe(failure.message, limit=_LONG)
    if attempt.diagnosis is None:
        return
    if not attempt.diagnosis.suspects:
        yield "blamed", safe(f"nobody: {attempt.diagnosis.abstained}", limit=_LONG)
    for rank, suspect in enumerate(attempt.diagnosis.suspects[:2]):
        who = step_name(suspect.step, trace)
        what = f": {suspect.category}, confidence {suspect.confidence:.2f}"
        if not rank:
            yield "blamed", Text.assemble(safe(who, "bold"), what)
            yield "why", safe(suspect.reason, limit=_LONG)
        elif suspect.confidence >= _WORTH_NAMING:
            yield "next suspect", safe(who + what)


def _repair(attempt: Attempt, failed: Trace) -> Iterator[Fact]:
    repair, trace = attempt.repair, attempt.trace
    if repair is None:
        return
    yield "", Text()
    yield "rule", safe(repair.rule)
    origin = f", from {_origin(repair, failed)}"
    yield "repair", Text.assemble(safe(repair.action, "bold cyan"), safe(origin))
    guided = [
        "every step" if change.step is None else step_path(failed.steps[change.step])
        for change in repair.changes
        if change.guidance
    ]
    if guided:
        yield "guided", safe(", ".join(dict.fromkeys(guided)))
    again = [step for step in trace.steps if not step.kept]
    yield "kept", _names([step for step in trace.steps if step.kept])
    yield "ran again", _names(again)
    replies = sum(call.replayed for step in again for call in step.model_calls)
    tools = [c.tool for step in again for c in step.tool_calls if c.outcome == "replayed"]
    if replayed := tools + ([counted(replies, "model call")] if replies else []):
        yield "not repeated", safe(f"{' and '.join(replayed)}: answered from the record")


def _origin(repair: Repair, failed: Trace) -> str:
    """The earliest step that ran afresh."""
    if repair.restart or not repair.steps:
        return "the start"
    return step_name(min(repair.steps), failed)


def _effects(run: Run) -> Iterator[Fact]:
    for effect in run.effects:
        if effect.effect in ("reversible", "irreversible"):
            subject = next(iter((effect.arguments or {}).values()), "")
            call = safe(f"{effect.tool} {printable(subject, 30)}, in attempt {effect.attempt}: ")
            yield "effect", Text.assemble(call, (effect.state, "bold"))


def _names(steps: Sequence[Step]) -> Text:
    return safe(_outline(steps) or "nothing", limit=_LONG)


def _outline(steps: Sequence[Step]) -> str:
    """The steps in order, with those inside a subgraph in brackets after its name."""
    inside: dict[str, list[str]] = {}
    names = []
    enclosing = {step.parent for step in steps}
    for step in steps:
        if step.index in enclosing:
            continue
        outer = "/".join(step.path[:-1])
        if outer not in inside:
            names.append(outer or step.node)
        if outer:
            inside.setdefault(outer, []).append(step.node)
    named = [f"{name} ({', '.join(inside[name])})" if name in inside else name for name in names]
    repeats = [(name, len(list(same))) for name, same in groupby(named)]
    return ", ".join(name if times == 1 else f"{name} x{times}" for name, times in repeats)
