"""How far to rewind so as to reach the cause in a chosen share of failures.

Split conformal prediction over suffixes of the trace, after arXiv 2605.06788. Ours normalises step
scores by their sum, not by the trace's length. The scores are always evidence's, so one calibration
serves every method; a method's own first suspect can only move the rewind earlier.

The shipped calibration is reproduced by:

    recovery train coverage WHO_AND_WHEN AGENTRX --out calibration.json
"""

from __future__ import annotations

import json
import math
import os
from collections.abc import Iterable, Sequence
from itertools import accumulate
from pathlib import Path
from typing import Annotated, Literal

from pydantic import BaseModel, Field, ValidationError

from recovery.attribution.context import Context
from recovery.attribution.evidence import evidence
from recovery.attribution.examples import Example
from recovery.attribution.steps import candidates
from recovery.errors import UsageError
from recovery.values import Diagnosis, Failure, Trace

SHIPPED = Path(__file__).with_name("calibration.json")
_DIGITS = 6


class _Calibration(BaseModel):
    """The file that `recovery train coverage` writes."""

    version: Literal[1]
    scores: list[Annotated[float, Field(ge=0, le=1)]]


def with_rewind_depth(
    diagnosis: Diagnosis, trace: Trace, failure: Failure, context: Context, ranking: Diagnosis
) -> Diagnosis:
    """`diagnosis` with a `rewind_to` for `context.coverage`. `ranking` is evidence's diagnosis."""
    no_cause_to_cover = not diagnosis.suspects or (failure.error and failure.error.condition)
    if context.coverage is None or diagnosis.rewind_to is not None or no_cause_to_cover:
        return diagnosis
    scores = load_calibration() if context.calibration is None else context.calibration
    warnings = list(diagnosis.warnings)
    if (limit := threshold(scores, context.coverage)) is None:
        warnings.append(
            f"{len(scores)} calibration failures are too few for a coverage of "
            f"{context.coverage}, so the rewind goes back to the start."
        )
    depth = min(rewind_point(trace, ranking, limit), diagnosis.suspects[0].step)
    return diagnosis.model_copy(update={"rewind_to": depth, "warnings": warnings})


def suffix_scores(trace: Trace, ranking: Diagnosis) -> list[float]:
    """For each step, the share of all suspicion that lies on it and on later steps."""
    # Evidence may be wrong, so half of the suspicion is spread evenly over the deciding steps.
    deciding = candidates(trace)
    scores = [0.1 / len(trace.steps)] * len(trace.steps)
    for step in deciding:
        scores[step] += 1 / len(deciding)
    for suspect in ranking.suspects:
        scores[suspect.step] += suspect.confidence
    total = sum(scores)
    return [round(part / total, _DIGITS) for part in accumulate(reversed(scores))][::-1]


def threshold(scores: Sequence[float], coverage: float) -> float | None:
    """None when there are too few scores to promise this coverage."""
    rank = math.ceil(round((len(scores) + 1) * coverage, 9))
    return sorted(scores)[max(rank, 1) - 1] if 0 < len(scores) >= rank else None


def rewind_point(trace: Trace, ranking: Diagnosis, limit: float | None) -> int:
    """The start of the longest suffix within the limit, which has at least the last step."""
    if limit is None:
        return 0
    within = (step for step, score in enumerate(suffix_scores(trace, ranking)) if score <= limit)
    return next(within, len(trace.steps) - 1)


def calibrate(examples: Iterable[Example], context: Context | None = None) -> list[float]:
    """Each example's suffix score at its true step."""
    scores = []
    for example in examples:
        ranking = evidence(example.trace, example.failure, context or Context())
        scores.append(suffix_scores(example.trace, ranking)[example.step])
    return sorted(scores)


def dump_calibration(scores: Sequence[float]) -> bytes:
    return f"{json.dumps({'version': 1, 'scores': list(scores)})}\n".encode()


def load_calibration() -> list[float]:
    path = Path(os.environ.get("RECOVERY_CALIBRATION") or SHIPPED).expanduser()
    try:
        return _Calibration.model_validate_json(path.read_text(encoding="utf-8-sig")).scores
    except (OSError, UnicodeError, ValidationError) as error:
        why = error.strerror if isinstance(error, OSError) else "it is not a calibration"
        raise UsageError(
            f"{path} cannot be used: {why}. Set RECOVERY_CALIBRATION to a file that "
            "`recovery train coverage` wrote, or unset it."
        ) from None
