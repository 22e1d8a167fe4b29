"""A verifier for tasks that no program can check: a model grades the result."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from recovery.attribution import Judge
from recovery.attribution.judge.budget import NoAnswer
from recovery.attribution.judge.grading import Grading
from recovery.errors import UsageError
from recovery.runtime.bridge import Bridge
from recovery.runtime.checks import Check
from recovery.runtime.halt import Halt
from recovery.runtime.session import Session
from recovery.values import Verdict
from recovery.values.plain import digest, plain


class Rubric:
    """Criteria in words, for `verify=`. Each check is a model call, counted in the run's usage.

    If the model gives no usable answer the run fails with that reason, and no step is blamed.

    Args:
        criteria: What the result must satisfy: a text, or a list of them.
        keys: The keys of the state that the model is shown. Default: all.
        model: A LiteLLM model or a `Judge`. Default: the supervisor's.
        name: What traces and reports call this check.
    """

    def __init__(
        self,
        criteria: str | Sequence[str],
        *,
        keys: str | Sequence[str] | None = None,
        model: str | Judge | None = None,
        name: str = "rubric",
    ) -> None:
        self.criteria = _texts("criteria", criteria)
        self.keys = None if keys is None else _texts("keys", keys)
        self.judge = model if model is None or isinstance(model, Judge) else Judge(model)
        self.name = name

    def __repr__(self) -> str:
        return f"Rubric({self.criteria!r})"


def _texts(option: str, given: Any) -> list[str]:
    texts = list(given) if isinstance(given, list | tuple) else [given]
    if not texts or not all(isinstance(text, str) and text.strip() for text in texts):
        raise UsageError(f"Rubric: `{option}` is {given!r}. Give a text, or a list of them.")
    return texts


class RubricCheck(Check):
    """A `Rubric` bound to its judge, as one of a run's checks."""

    def __init__(self, rubric: Rubric, judge: Judge | None) -> None:
        if (judge := rubric.judge or judge) is None:
            raise UsageError(
                "A Rubric needs a model to grade with. Pass model= to the Rubric or to the "
                "Supervisor, or set RECOVERY_MODEL."
            )
        self._rubric = rubric
        self._judge = judge
        self.name = rubric.name
        self.identity = f"<{self.name} {digest([rubric.criteria, rubric.keys])[:6]}>"

    def __call__(self, value: Any, extras: Mapping[str, Any], bridge: Bridge) -> Verdict:
        bridge.raise_if_cancelled()
        session: Session = extras["session"]
        result = self._chosen(plain(value))
        grading = Grading(self._judge, self._rubric.criteria, plain(extras["inputs"]), result)
        try:
            grade = grading.grade()
        except NoAnswer as problem:
            raise Halt(
                f"the result could not be graded: the judge of {self.name} {problem}. No agent is "
                "at fault. Check the judge's model, address, key and window."
            ) from problem
        finally:
            with session.lock:
                session.attempt.usage += grading.budget.spent
        if grading.shortened:
            session.warn(
                f"The judge of {self.name} saw only a part of the result, which is too long for "
                "it. Name the keys that matter with Rubric(keys=…)."
            )
        unexplained = "" if grade.passed else f"Not met: {'; '.join(self._rubric.criteria)}"
        return Verdict(grade.passed, grade.reason.strip() or unexplained, check=self.name)

    def _chosen(self, state: Any) -> Any:
        if (keys := self._rubric.keys) is None:
            return state
        present = list(state) if isinstance(state, dict) else []
        if not set(keys) & set(present):
            raise Halt(
                f"{self.name} grades {', '.join(keys)}, but the result has "
                f"{', '.join(present) or 'no keys'}. Correct the Rubric's `keys`."
            )
        return {key: state.get(key) for key in keys}
