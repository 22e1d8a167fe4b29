"""What `suggest` returns, and what it says while it works."""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping, Sequence
from typing import Literal

from pydantic import Field, computed_field

from recovery.values.trace import Usage, Value


class Results(Value):
    """What came of running a sample of stored runs again."""

    fixed_runs: list[str] = Field(default_factory=list)
    """The ids of the runs that had failed, and now passed."""
    broke_runs: list[str] = Field(default_factory=list)
    """The ids of the runs that had passed, and now failed."""
    usage: Usage = Field(default_factory=Usage)

    @computed_field  # type: ignore[prop-decorator]
    @property
    def fixed(self) -> int:
        return len(self.fixed_runs)

    @computed_field  # type: ignore[prop-decorator]
    @property
    def broke(self) -> int:
        return len(self.broke_runs)


class Suggestion(Results):
    """Standing guidance for one node, with the results that it had."""

    node: str
    """As a policy names it."""
    guidance: str
    drafted_from: Literal["judge", "message"]
    failed_runs: list[str] = Field(default_factory=list)
    """The sample that `fixed` is out of."""
    passed_runs: list[str] = Field(default_factory=list)
    """The sample that `broke` is out of."""
    control: Results = Field(default_factory=Results)
    """The same sample, drawn again without this guidance."""
    untested: dict[str, str] = Field(default_factory=dict)
    """Why a run gave no verdict, by its id. Such runs are in neither sample."""
    partly_tested: list[str] = Field(default_factory=list)
    """Runs that count as fixed for passing the step that had failed, and were stopped later."""
    share: float = 0.0
    """Of the workflow's recent runs, those that made this mistake."""
    gain: float = 0.0
    """Estimates by how much it raises the share of runs that pass at their first attempt."""
    p_value: float = 1.0
    """How often useless guidance would beat the control by this much: a one-sided sign test."""
    reason: str | None = None
    """Why it is not offered."""
    in_policy: str | None = None
    """The guidance that the node's entry has already."""

    @computed_field  # type: ignore[prop-decorator]
    @property
    def policy_lines(self) -> str:
        """The YAML that applies it."""
        return _policy_lines([self])


class Suggestions(list[Suggestion]):
    """The suggestions that beat their control, best first."""

    def __init__(self, offered: Iterable[Suggestion] = ()) -> None:
        super().__init__(offered)
        self.rejected: list[Suggestion] = []
        """The drafts that were tested and are not offered, each with its `reason`."""
        self.notes: list[str] = []
        """What could not be drafted or tested, and why."""
        self.usage = Usage()
        """All that was spent, on drafts and on trials."""

    @property
    def policy_lines(self) -> str:
        """The YAML that applies them all. Each was tested without the others."""
        return _policy_lines(self) if self else ""


class Progress(Value):
    """How far `suggest` has come."""

    node: str
    trials: int
    """Those that have run."""
    planned: int
    """The trials in all, as far as that is known by now."""
    usage: Usage
    budget: int
    """In tokens."""


def _policy_lines(suggestions: Sequence[Suggestion]) -> str:
    by_node: dict[str, list[str]] = {}
    for each in suggestions:
        by_node.setdefault(each.node, [each.in_policy] if each.in_policy else []).append(
            each.guidance
        )
    return _yaml(by_node)


def _yaml(guidance: Mapping[str, Sequence[str]]) -> str:
    lines = ["nodes:"]
    for node, texts in guidance.items():
        lines.append(f"  {_quoted(node)}:")
        if len(texts) == 1:
            lines.append(f"    guidance: {_quoted(texts[0])}")
        else:
            lines += ["    guidance:", *(f"      - {_quoted(text)}" for text in texts)]
    return "\n".join(lines)


def _quoted(text: str) -> str:
    """A JSON string is a YAML one, once all that cannot be printed is escaped."""
    escaped = json.dumps(text, ensure_ascii=False)
    return "".join(char if char.isprintable() else f"\\U{ord(char):08x}" for char in escaped)
