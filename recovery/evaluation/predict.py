"""Has a method diagnose one case, and tells its own answer from a fallback or an outage."""

from __future__ import annotations

import copy
import time
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from recovery.attribution import Context, Judge, attribute
from recovery.detect import describe_error
from recovery.errors import RecoveryError
from recovery.evaluation.cases import Case
from recovery.evaluation.fitting import refit
from recovery.evaluation.scores import Prediction
from recovery.logs.diagnosis import failure_of
from recovery.values import Error, Failure, Message, Step, Trace
from recovery.values.plain import digest


class Predictor:
    """Diagnoses cases with one method, and notes the requests that never reached the judge."""

    def __init__(self, context: Context) -> None:
        self._unanswered: dict[str, Error] = {}
        self.context = replace(context, judge=context.judge and self._watched(context.judge))
        # The first diagnosis imports the method, which is no part of the time for a trace.
        attribute(Trace(steps=[Step(index=0, node="")]), Failure(kind="log", message=""))

    @property
    def outage(self) -> Error | None:
        """The error of a request in the latest diagnosis that never got through."""
        return next(iter(self._unanswered.values()), None)

    def refitted(self, training: Sequence[Case]) -> Context:
        self._unanswered.clear()
        context = refit(training, self.context)
        if self.outage:
            raise self.gave_up("while fitting")
        return context

    def gave_up(self, when: str) -> RecoveryError:
        cause = f" ({self.outage.type}: {self.outage.message[:300]})" if self.outage else ""
        return RecoveryError(
            f"The judge failed {when}{cause}. Check the model, its address and its key, then run "
            "this again: finished logs are not repeated."
        )

    def predict(self, trace: Trace, context: Context) -> Prediction:
        self._unanswered.clear()
        started = time.perf_counter()
        diagnosis = attribute(trace, failure_of(trace), context)
        ms = round((time.perf_counter() - started) * 1000, 2)
        if self.outage:
            return Prediction(missing="judge_down", usage=diagnosis.usage, ms=ms)
        # The product falls back on evidence, but that must not flatter the method being scored.
        named = context.method not in ("auto", "evidence")
        if named and diagnosis.method == "evidence" and diagnosis.warnings:
            return Prediction(missing="no_answer", usage=diagnosis.usage, ms=ms)
        return Prediction.of(diagnosis, ms)

    def _watched(self, judge: Judge) -> Judge:
        watched = copy.copy(judge)

        def complete(messages: list[Message], *arguments: Any, **options: Any) -> Any:
            request = digest(messages)
            self._unanswered.pop(request, None)
            try:
                return type(judge).complete(watched, messages, *arguments, **options)
            except Exception as raised:
                error = describe_error(raised)
                # These two are answers: asking again would get the same.
                if error.condition not in ("context_overflow", "refusal"):
                    self._unanswered[request] = error
                raise

        vars(watched)["complete"] = complete
        return watched
