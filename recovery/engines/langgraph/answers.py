"""Reuses a person's answer to `interrupt` only for the very question that it answered."""

from __future__ import annotations

import itertools
import sys
from dataclasses import replace
from typing import Any

from langgraph import errors

from recovery.engines.langgraph import keys
from recovery.runtime.scope import StepScope
from recovery.store.journal import Entry
from recovery.values.plain import digest, plain


def is_refused_answer(error: BaseException | None) -> bool:
    """Whether an answer did not fit its interrupt's schema. Older LangGraphs have none."""
    return bool(getattr(errors, "is_invalid_resume", lambda _: False)(error))


class Answers:
    """Stands in a task's scratchpad. LangGraph itself matches answers by position alone."""

    def __init__(self, scope: StepScope, scratchpad: Any, *, edited: bool) -> None:
        """`edited`: new answers come with a person's edit of the state."""
        self._edited = edited
        self._scope = scope
        self._original = scratchpad
        self._positions = itertools.count()
        self._withheld = False
        self._latest: Entry | None = None

    def scratchpad(self, **changes: Any) -> Any:
        return replace(
            self._original,
            interrupt_counter=self._on_interrupt,
            get_null_resume=self._unaddressed,
            **changes,
        )

    def _unaddressed(self, consume: bool = False) -> Any:
        return None if self._withheld else self._original.get_null_resume(consume)

    def _on_interrupt(self) -> int:
        # `interrupt` is imported by name and offers no hook, but this is the first thing it calls.
        value = plain(sys._getframe(1).f_locals.get("value", object()))
        position = next(self._positions)
        self._scope.enlist()
        with self._scope.recorder.session.lock:
            changed = self._prepare(position, value)
        if changed:
            self._scope.warn(
                f"The interrupt in {self._scope.step.node} changed its value between the pause "
                "and the answer. Compute what is approved in an earlier node."
            )
        return position

    def _prepare(self, position: int, value: Any) -> bool:
        """Arrange the scratchpad's answers. True if a new one goes to a changed question."""
        step, answers = self._scope.step, self._original.resume
        asked, answered = step.site.get("asked", []), step.site.get("answered", 0)
        question = digest(value)
        changed = position < len(asked) and asked[position] != question
        if changed and position < answered:
            self._ask_again(position, asked, answered)
            asked, answered, changed = asked[:position], position, False

        ledger, recorded = self._scope.recorder.services.ledger, self._recorded(question)
        was_waiting = answered <= position < len(asked)
        wants_one = position == len(answers) and (was_waiting or recorded is None)
        # Only taking it shows whether another interrupt already has.
        if wants_one and (given := self._unaddressed(True)) is not None:
            answers.append(given)
        is_new = answered <= position < len(answers)
        if recorded is not None and not is_new:
            ledger.claim(recorded, step)
            if position == len(answers):
                answers.append(ledger.values(recorded).get("answer"))
        elif position < len(answers):
            self._latest = self._record(question, value, answers[position], held=True)
        if position < len(answers):
            answered = max(answered, position + 1)
        asked = [*asked[:position], question, *asked[position + 1 :]]
        step.site = {**step.site, "asked": asked, "answered": answered}
        return changed and is_new

    def withdraw_latest(self) -> None:
        """The interrupt's schema refused the answer, so its question is open again."""
        step = self._scope.step
        with self._scope.recorder.session.lock:
            if self._latest is not None:
                self._scope.recorder.services.ledger.update(self._latest, "void")
                step.site = {**step.site, "answered": step.site["answered"] - 1}

    def _ask_again(self, position: int, asked: list[str], answered: int) -> None:
        answers = self._original.resume
        # The answer that came with this resume is for a later question. Keep it for that one.
        latest = answers[answered] if answered < len(answers) else self._unaddressed(True)
        if latest is not None and answered < len(asked):
            self._record(asked[answered], None, latest, held=False)
        self._withheld = True
        del answers[position:]
        self._scope.send([(keys.RESUME, answers[:])])

    def _recorded(self, question: str) -> Entry | None:
        """The first answer to this question that no step of the branch has used."""
        ledger = self._scope.recorder.services.ledger
        unclaimed = ledger.unclaimed("answer", self._scope.step.lane)
        same = (entry for entry in unclaimed if entry.key == question and entry.state == "done")
        # An answer that came with an edit was given for a state that a repair may not have.
        attempt = self._scope.recorder.attempt.number
        valid = (
            entry for entry in same if entry.attempt == attempt or not entry.detail.get("edited")
        )
        return next((entry for entry in valid if "answer" in ledger.values(entry)), None)

    def _record(self, question: str, value: Any, answer: Any, *, held: bool) -> Entry:
        ledger, step = self._scope.recorder.services.ledger, self._scope.step
        entry = ledger.add(
            step if held else None,
            kind="answer",
            tool=step.lane,
            key=question,
            arguments=value,
            result=plain(answer),
            state="done",
            detail={"edited": self._edited},
        )
        ledger.keep(entry, answer=answer)
        return entry
