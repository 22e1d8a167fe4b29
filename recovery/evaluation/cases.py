"""Loads labelled logs: Who&When files, and AgentRx runs with their labels."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from recovery.attribution.examples import Example
from recovery.errors import UsageError
from recovery.logs import agentrx, who_and_when
from recovery.logs.conversation import agent_name
from recovery.logs.diagnosis import failure_of
from recovery.logs.files import as_dict, first, objects, read_records
from recovery.values import Category, Trace
from recovery.values.plain import digest

_SUFFIXES = (".json", ".jsonl")
# AgentRx's categories, by a word that their spellings share. The rest (unclear or unsupported
# intent, guardrails, inconclusive) are no fault of the agents, and count as `unknown`.
_CATEGORIES = {
    "adherence": Category.PLANNING,
    "misalign": Category.PLANNING,
    "invocation": Category.TOOL_CALL,
    "misinterpret": Category.TOOL_CALL,
    "system": Category.TOOL_CALL,
    "invent": Category.VERIFICATION,
}

_Record = tuple[Path, dict[str, Any]]


@dataclass(frozen=True)
class Label:
    """The root cause, as the data set's annotators gave it."""

    step: int
    """A 0-based index into the trace."""
    agent: str
    category: Category | None = None
    """None where the data set has no categories."""


@dataclass(frozen=True)
class Case:
    """One log of a data set, with its label if it has one."""

    id: str
    trace: Trace
    label: Label | None
    """None for a run that passed, and for a failed one that nobody labelled."""
    group: str
    """The question. Cases of one group are never split between training and scoring."""
    subset: str
    """The folder that holds the file."""
    passed: bool = False


def load_cases(path: str | os.PathLike[str]) -> list[Case]:
    """Every Who&When and AgentRx case in a file, or in a folder at any depth, in a fixed order."""
    path = Path(path).expanduser()
    records = _records(_files(path))
    labels = _agentrx_labels(records)
    if path.is_file() and not labels and any("traj" in record for _, record in records):
        labels = _agentrx_labels(_records(sorted(path.parent.glob("*label*.json"))))
    cases = list(_cases(records, labels))
    if not cases:
        raise UsageError(
            f"{path} holds no labelled logs. Name a folder of Who&When files (with `history` and "
            "`mistake_step`), or of AgentRx runs (with `traj`) and their labels."
        )
    return cases


def _files(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    files = [
        file
        for file in path.rglob("*")
        if file.suffix.lower() in _SUFFIXES
        and not any(part.startswith(".") for part in file.relative_to(path).parts)
        and file.is_file()
    ]
    return sorted(files, key=lambda file: (file.parent, len(file.name), file.name))


def _records(files: list[Path]) -> list[_Record]:
    return [(file, record) for file in files for record in objects(read_records(file))]


def _agentrx_labels(records: list[_Record]) -> dict[tuple[Path, str], dict[str, Any]]:
    return {
        (file.parent, str(record["trajectory_id"])): record
        for file, record in records
        if "trajectory_id" in record and "failures" in record
    }


def _cases(
    records: list[_Record], labels: dict[tuple[Path, str], dict[str, Any]]
) -> Iterator[Case]:
    seen: dict[str, int] = {}
    for file, record in records:
        subset = file.absolute().parent.name
        name = "/".join(
            map(str, [subset, file.stem, *([record["task_id"]] if "task_id" in record else [])])
        )
        seen[name] = seen.get(name, 0) + 1
        name += f"#{seen[name]}" if seen[name] > 1 else ""
        try:
            if isinstance(record.get("history"), list):
                yield _who_and_when(record, name, subset)
            elif isinstance(record.get("traj"), list):
                label = labels.get((file.parent, str(record.get("task_id"))))
                yield _agentrx(record, label, name, subset)
        except UsageError as error:
            raise UsageError(f"{file}: {error}") from None


def _who_and_when(record: dict[str, Any], name: str, subset: str) -> Case:
    trace = who_and_when.build(record)
    label = None
    if record.get("mistake_step") is not None:
        step = _step(record["mistake_step"], "mistake_step", trace, base=0)
        agent = str(record.get("mistake_agent") or trace.steps[step].agent)
        label = Label(step, agent_name(agent))
    group = str(first(record, "question_ID", "question_id") or digest(trace.inputs))
    return Case(name, trace, label, group, subset)


def _agentrx(record: dict[str, Any], labels: dict[str, Any] | None, name: str, subset: str) -> Case:
    trace = agentrx.build(record)
    passed = record.get("reward") in (1, "1", "1.0")
    label = _root_cause(labels, trace) if labels and not passed else None
    return Case(name, trace, label, f"task {record.get('task_id', name)}", subset, passed)


def _root_cause(labels: dict[str, Any], trace: Trace) -> Label:
    wanted = str(as_dict(labels.get("root_cause")).get("failure_id"))
    for failure in objects(labels["failures"]):
        if str(failure.get("failure_id")) == wanted:
            step = _step(failure.get("step_number"), "step_number", trace, base=1)
            spelled = str(failure.get("failure_category", "")).lower()
            category = next((c for w, c in _CATEGORIES.items() if w in spelled), Category.UNKNOWN)
            agent = str(failure.get("failed_agent") or trace.steps[step].agent)
            return Label(step, agent, category)
    raise UsageError(
        f"the root cause of trajectory {labels['trajectory_id']} is failure {wanted}, which its "
        "labels do not list. Correct `root_cause`."
    )


def _step(value: Any, field: str, trace: Trace, *, base: int) -> int:
    text = str(value).strip().removesuffix(".0")
    if text.isdecimal() and len(text) < 10 and 0 <= int(text) - base < len(trace.steps):
        return int(text) - base
    raise UsageError(
        f"`{field}` is {value!r}, but the log's steps are {base} to "
        f"{len(trace.steps) - 1 + base}. Correct the label."
    )


def examples_of(cases: Iterable[Case]) -> list[Example]:
    """The labelled ones among a data set's cases."""
    return [
        Example(case.trace, failure_of(case.trace), case.label.step, case.group)
        for case in cases
        if case.label
    ]
