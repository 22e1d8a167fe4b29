"""A run's story for the terminal: what failed, who was blamed, what was done about it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import groupby
from typing import cast

from rich.console import Console, ConsoleOptions, Group, RenderableType, RenderResult
from rich.segment import Segment
from rich.table import Table
from rich.text import Text

from recovery.cli.escalation import call_facts, decision_facts
from recovery.cli.output import (
    STATUS_STYLES,
    command,
    console,
    labels_text,
    printable,
    safe,
)
from recovery.masking import mask_data
from recovery.runtime.progress import stopped_by_outage
from recovery.values import Attempt, Diagnosis, Repair, Run, Status, Step, Trace, Usage
from recovery.values.budget import count_repairs
from recovery.values.plain import plain

Fact = tuple[str, RenderableType]

_LONG = 600
_MOST_LISTED = 12
_MOST_SUSPECTS = 3
_DECISION_OPTIONS = {"guidance": " --guidance TEXT", "happened": " --result JSON"}


class _Unpadded(Table):
    """A table without the spaces that fill out its lines, which spoil pasted output."""

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        padded = cast("Iterable[Segment]", super().__rich_console__(console, options))
        for segments in Segment.split_lines(padded):
            line = Text.assemble(*((segment.text, segment.style or "") for segment in segments))
            line.rstrip()
            yield line


def facts(rows: Iterable[Fact]) -> Table:
    """Labels on the left, and wrapped text on the right."""
    table = _Unpadded.grid(padding=(0, 1))
    table.add_column(style="dim", no_wrap=True, min_width=12)
    table.add_column(overflow="fold")
    for label, content in rows:
        table.add_row(safe(f"  {label}"), content)
    return table


def run_view(run: Run) -> Group:
    parts: list[RenderableType] = [
        Text.assemble(
            safe(f"Run {run.id}  ", "bold"), (run.status, f"bold {STATUS_STYLES[run.status]}")
        ),
        facts(_overview(run)),
    ]
    for attempt in run.attempts:
        parts += [Text(), attempt_view(run, attempt)]
    if run.effects:
        parts += [Text("\nEffects", "bold"), facts(_effects(run))]
    if run.decisions:
        parts += [Text("\nDecisions", "bold"), facts(decision_facts(run))]
    if run.warnings:
        warnings = [("warning", safe(warning, "yellow", _LONG)) for warning in run.warnings]
        parts += [Text("\nWarnings", "bold"), facts(warnings)]
    return Group(*parts, Text("\nResult", "bold"), facts(_result(run)))


def attempt_view(run: Run, attempt: Attempt, *, full: bool = False) -> Group:
    """One attempt. Unless `full`, long texts and lists are cut short."""
    limit = None if full else _LONG
    title = f"Attempt {attempt.number}"
    rows: list[Fact] = []
    if run.parent and attempt.number == 1:
        title += f": as run {run.parent} ended"
    if attempt.repair:
        title += f": {attempt.repair.action}"
        earlier = (a.trace for a in run.attempts if a.number == attempt.number - 1)
        rows += repair_facts(attempt.repair, next(earlier, None), limit)
    rows += _work(attempt)
    if failure := attempt.failure:
        where = "" if failure.step is None else f" at {step_name(failure.step, attempt.trace)}"
        rows.append(("failed", safe(f"{failure.kind}{where}", "red")))
        if failure.message:
            rows.append(("", safe(failure.message, limit=limit)))
    if passed := [check.check or "check" for check in attempt.trace.checks if check.passed]:
        rows.append(("passed", safe(", ".join(passed), "green")))
    if attempt.diagnosis:
        rows += diagnosis_facts(attempt.diagnosis, attempt.trace, full=full)
    return Group(safe(title, "bold"), facts(rows))


def diagnosis_view(diagnosis: Diagnosis, trace: Trace | None = None) -> Table:
    return facts(diagnosis_facts(diagnosis, trace, full=True))


def resume_commands(run: Run, db: str | None, *, has_target: bool) -> Iterator[Text]:
    """How to go on with a run that has not ended, or that still needs a person."""
    resume = command("resume", run.id, db, has_target=has_target)
    if run.status is Status.ESCALATED and run.escalation:
        yield Text("\nTo decide", "bold")
        for choice, outcome in run.escalation.choices.items():
            decision = choice.replace("_", "-") + _DECISION_OPTIONS.get(choice, "")
            yield safe(f"  {outcome}")
            # Only an undo needs the graph, and giving up says so if there is one.
            undoes = any(each.stands and each.effect == "reversible" for each in run.effects)
            start = command("resume", run.id, db) if choice == "give_up" and not undoes else resume
            yield safe(f"    {start} --decision {decision}", "cyan")
    elif run.status is Status.PAUSED:
        yield Text("\nTo answer", "bold")
        yield safe(f"  {resume} --answer JSON", "cyan")
    elif stopped_by_outage(run):
        yield Text("\nOnce the cause is mended", "bold")
        yield safe(f"  {resume}", "cyan")
    elif run.status.resumable:
        yield Text("\nIf its process has ended", "bold")
        yield safe(f"  {resume}", "cyan")
    if run.status is Status.FAILED and run.has_unattended_effects:
        yield Text("\nOnce you have dealt with its effects", "bold")
        yield safe(f"  {command('dismiss', run.id, db)} --note TEXT", "cyan")


def step_name(index: int, trace: Trace | None) -> str:
    if trace is None or not 0 <= index < len(trace.steps):
        return f"step {index}"
    return f"step {index} ({step_path(trace.steps[index])})"


def step_path(step: Step) -> str:
    return "/".join(step.path) or step.node


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def usage_text(usage: Usage) -> str:
    text = f"{counted(usage.model_calls, 'model call')}, {counted(usage.tokens, 'token')}"
    return f"{text}, ${usage.cost_usd:.4f}" if usage.cost_usd else text


def _overview(run: Run) -> Iterator[Fact]:
    yield "workflow", safe(run.name)
    if run.parent:
        yield "rerun of", safe(run.parent)
    if run.thread_id:
        yield "thread", safe(run.thread_id)
    if run.labels:
        yield "labels", safe(labels_text(run.labels))
    yield "started", Text(f"{run.started_at.astimezone():%Y-%m-%d %H:%M:%S %Z}")
    repairs = count_repairs(run.attempts)
    waits = f"{counted(run.repairs - repairs, 'wait')}, " if run.repairs > repairs else ""
    yield "used", Text(f"{counted(repairs, 'repair')}, {waits}{usage_text(run.usage)}")


def repair_facts(repair: Repair, failed: Trace | None, limit: int | None) -> Iterator[Fact]:
    if repair.rule:
        yield "rule", safe(repair.rule)
    if repair.restart:
        yield "rewound to", Text("the start")
    elif repair.steps:
        yield "rewound to", safe(_listed([step_name(index, failed) for index in repair.steps]))
    if repair.wait:
        yield "waited", Text(f"{repair.wait:.1f} s")
    # Several steps often get the same change, which is said once.
    changes: dict[tuple[str, str], list[str]] = defaultdict(list)
    for change in repair.changes:
        whom = "every step" if change.step is None else step_name(change.step, failed)
        for label, what in (
            ("guidance", change.guidance),
            ("model", change.model),
            ("blocked", ", ".join(change.blocked_tools)),
            ("trimmed", change.trim_to and f"to {change.trim_to:,} characters"),
        ):
            if what:
                changes[label, what].append(whom)
    for (label, what), steps in changes.items():
        yield label, safe(f"for {_listed(steps)}:")
        yield "", safe(what, limit=limit)
    for note in repair.notes:
        yield "note", safe(note, limit=limit)


def _work(attempt: Attempt) -> Iterator[Fact]:
    steps = attempt.trace.steps
    ran = [step for step in steps if not step.kept]
    if attempt.repair:
        yield "kept", steps_text([step for step in steps if step.kept])
    yield "ran again" if attempt.repair else "ran", steps_text(ran)
    replies = sum(call.replayed for step in ran for call in step.model_calls)
    tools = [c.tool for step in ran for c in step.tool_calls if c.outcome == "replayed"]
    if replayed := ([counted(replies, "model call")] if replies else []) + tools:
        yield "replayed", safe(f"{_listed(replayed)} (answered from the record)")


def steps_text(steps: list[Step]) -> Text:
    if not steps:
        return Text("nothing")
    return safe(f"{counted(len(steps), 'step')}: {_listed([step_path(step) for step in steps])}")


def _listed(names: list[str]) -> str:
    repeats = [(name, len(list(same))) for name, same in groupby(names)]
    items = [name if times == 1 else f"{name} x{times}" for name, times in repeats]
    if len(items) > _MOST_LISTED:
        items = [*items[: _MOST_LISTED - 4], "…", *items[-3:]]
    return ", ".join(items)


def diagnosis_facts(diagnosis: Diagnosis, trace: Trace | None, *, full: bool) -> Iterator[Fact]:
    shown = diagnosis.suspects if full else diagnosis.suspects[:_MOST_SUSPECTS]
    if level := diagnosis.about_level:
        steps = _listed([step_name(suspect.step, trace) for suspect in level])
        yield "about level", safe(f"{steps}: no one of them stands out", "bold")
    for rank, suspect in enumerate(shown):
        leads = not (rank or level)
        category = f"{suspect.category}/{suspect.kind}" if suspect.kind else suspect.category
        who = safe(f"{suspect.agent}, {step_name(suspect.step, trace)}", "bold" if leads else "")
        what = safe(f": {category}, confidence {suspect.confidence:.2f}")
        yield "blamed" if leads else "suspect", Text.assemble(who, what)
        yield "", safe(suspect.reason, limit=None if full else _LONG)
        if full or not rank:
            for quotation in suspect.evidence[: None if full else 2]:
                yield "", safe(f"> {quotation}", "dim", _LONG if full else 200)
    if hidden := len(diagnosis.suspects) - len(shown):
        yield "", Text(f"and {counted(hidden, 'weaker suspect')}", "dim")
    if not shown:
        yield "blamed", safe(f"no step: {diagnosis.abstained or 'the evidence names none'}")
    if diagnosis.rewind_to is not None:
        yield "rewind to", safe(step_name(diagnosis.rewind_to, trace))
    cost = f" ({usage_text(diagnosis.usage)})" if diagnosis.usage.model_calls else ""
    yield "method", safe(diagnosis.method + cost)
    for warning in diagnosis.warnings:
        yield "warning", safe(warning, "yellow", _LONG)


def _effects(run: Run) -> Iterator[Fact]:
    # Settled calls of undeclared tools can run to thousands; the rest may need a person.
    routine = [e.id for e in run.effects if e.state == "done" and e.effect is None]
    hidden = set(routine[_MOST_LISTED:])
    for effect in run.effects:
        if effect.id not in hidden:
            call = safe(f"{effect.tool} {printable(effect.arguments, 160)}")
            note = f"  {effect.effect or 'not declared'}, attempt {effect.attempt}"
            yield effect.state, Text.assemble(call, (note, "dim"))
    if hidden:
        yield "done", Text(f"{counted(len(hidden), 'more call')} of undeclared tools", "dim")


def _result(run: Run) -> Iterator[Fact]:
    yield "status", Text(run.status, STATUS_STYLES[run.status])
    escalation = run.escalation if run.status is Status.ESCALATED else None
    if run.reason and not (escalation and escalation.question == run.reason):
        yield "reason", safe(run.reason, limit=_LONG)
    if escalation:
        yield "question", safe(escalation.question, "bold")
        yield from call_facts(run, escalation)
        if escalation.repair:
            yield "proposed", safe(escalation.repair.action)
            yield from repair_facts(escalation.repair, run.attempts[-1].trace, None)
    yield from output_facts(run.output)


def output_facts(output: object) -> Iterator[Fact]:
    output = plain(output)
    if isinstance(output, dict):
        for pause in output.pop("__interrupt__", ()):
            yield "asks", safe(pause.get("value") if isinstance(pause, dict) else pause, "bold")
        for position, (key, value) in enumerate(output.items()):
            yield "" if position else "output", _state_entry(key, value)
    elif output is not None:
        yield "output", safe(output, limit=_LONG)


def _state_entry(key: str, value: object) -> Text:
    (value,) = mask_data({key: value}).values()
    if isinstance(value, list) and value and isinstance(value[-1], dict) and "role" in value[-1]:
        key, value = f"{key} (last of {len(value)})", value[-1].get("content")
    return Text.assemble(safe(f"{key}: ", "cyan"), safe(value, limit=300))


def print_diagnosis(diagnosis: Diagnosis, trace: Trace | None = None) -> None:
    """Print the suspects, best first. With the trace, steps are also named by their path."""
    console.print(diagnosis_view(diagnosis, trace))


def print_run(run: Run, *, db: str | None = None, has_target: bool = False) -> None:
    """Print a run's story. An unfinished one ends with the command that resumes it.

    `has_target` says that the store remembers where the run's graph is.
    """
    console.print(run_view(run))
    for line in resume_commands(run, db, has_target=has_target):
        # Unwrapped, so that it can be pasted.
        console.print(line, soft_wrap=True)
