"""What a replay found, and what a rerun would do."""

from __future__ import annotations

import difflib
import json
from collections.abc import Iterator
from itertools import islice, takewhile
from typing import Any, Literal

from pydantic import Field, computed_field, field_serializer

from recovery.masking import mask_data
from recovery.values.diagnosis import Diagnosis
from recovery.values.plain import plain
from recovery.values.repair import Repair
from recovery.values.run import EffectRecord
from recovery.values.trace import Error, Step, Value

_MOST_LINES = 60
_LONGEST_LINE = 300
# Matching takes time in the square of this.
_MOST_COMPARED = 4000


class Divergence(Value):
    """A place where today's code does something else than the record shows."""

    kind: Literal["model_call", "tool_call", "act", "step", "output", "route", "ending", "result"]
    step: int | None = None
    """An index into the recorded trace. None for the result, and for a step that it lacks."""
    node: str = ""
    """The step's path, as in `outer/inner`."""
    expected: Any = None
    """What the record has there, as JSON data. None if it has nothing."""
    found: Any = None

    @computed_field  # type: ignore[prop-decorator]
    @property
    def diff(self) -> str:
        """A unified diff from `expected` to `found`, masked and of bounded length."""
        old, new = (list(_lines("", mask_data(side))) for side in (self.expected, self.found))
        shared = sum(takewhile(bool, map(str.__eq__, old, new)))
        window = slice(max(shared - 2, 0), shared + _MOST_COMPARED)
        lines = islice(difflib.unified_diff(old[window], new[window], n=2, lineterm=""), 3, None)
        shown = ["…" if line[0] == "@" else line for line in islice(lines, _MOST_LINES)]
        return "\n".join(shown + ["…"] * (next(lines, None) is not None))

    def __str__(self) -> str:
        where = self.node if self.step is None else f"step {self.step} ({self.node})"
        return f"{where or 'the end'}: {self.kind.replace('_', ' ')} differs\n{self.diff}"


def _lines(path: str, value: Any) -> Iterator[str]:
    """A line for each scalar, and for each line of a text. No index shifts the lines after it."""
    if isinstance(value, dict) and value:
        is_message = value.keys() >= {"role", "content"}
        for key, item in value.items():
            if not (is_message and key == "role"):
                name = value["role"] if is_message and key == "content" else key
                yield from _lines(f"{path}.{name}" if path else str(name), item)
    elif isinstance(value, list) and value:
        for item in value:
            yield from _lines(f"{path}[]", item)
    elif path or value is not None:
        for line in value.split("\n") if isinstance(value, str) else [value]:
            text = json.dumps(line, ensure_ascii=False, default=str)
            for start in range(0, len(text), _LONGEST_LINE):
                yield f"{path}: " * bool(path) + text[start : start + _LONGEST_LINE]


class ReplayResult(Value):
    """What today's code did when every model call and tool call was answered from a record."""

    run_id: str
    output: Any = None
    """What the workflow returned. None if it did not end, or was answered a changed request."""
    error: Error | None = None
    """What the workflow raised."""
    finished: bool = False
    """Whether it ran to its end. It stops where the record has no answer."""
    divergences: list[Divergence] = Field(default_factory=list)
    """In the order of the record."""
    warnings: list[str] = Field(default_factory=list)
    """What the call lacked, and what could not be compared."""
    record: Any = Field(default=None, exclude=True, repr=False)
    """Private: what `recovery.testing.export` writes."""

    @property
    def divergence(self) -> Divergence | None:
        """Where it first differs."""
        return next(iter(self.divergences), None)

    @field_serializer("output")
    def _plain_output(self, output: Any) -> Any:
        return plain(output)


class RerunPlan(Value):
    """What a rerun would do first. Nothing has run, and nothing is stored."""

    parent: str
    diagnosis: Diagnosis | None = None
    repair: Repair | None = None
    """None if the policy has no repair for the failure."""
    reason: str | None = None
    """Why the rerun would stop, or wait for a person, before any step ran."""
    kept: list[Step] = Field(default_factory=list)
    runs: list[Step] = Field(default_factory=list)
    """The parent's steps that would run again, if the workflow took the same route."""
    crosses: list[EffectRecord] = Field(default_factory=list)
    """The effects that stand, and that no kept step accounts for."""
    warnings: list[str] = Field(default_factory=list)
