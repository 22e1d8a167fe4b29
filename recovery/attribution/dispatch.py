"""Runs the method that a context names, and falls back on evidence when it cannot answer."""

from __future__ import annotations

from collections.abc import Collection
from difflib import get_close_matches
from pkgutil import resolve_name

from recovery.attribution.context import Attributor, Context
from recovery.errors import UsageError
from recovery.values import Diagnosis, Failure, Trace, Usage

# Methods are imported on first use. Each of these is a function from `JudgeSession` to `Opinion`.
_JUDGED = {
    "all-at-once": "recovery.attribution.research.all_at_once:all_at_once",
    "step-by-step": "recovery.attribution.research.step_by_step:step_by_step",
    "binary-search": "recovery.attribution.research.binary_search:binary_search",
    "hybrid": "recovery.attribution.research.hybrid:hybrid",
    "panel": "recovery.attribution.research.panel:panel",
    "hypotheses": "recovery.attribution.research.hypotheses:hypotheses",
    "causal": "recovery.attribution.research.causal:causal",
    "search": "recovery.attribution.research.search:search",
}
METHODS = ("auto", "evidence", *_JUDGED, "sequence")


def needs_judge(method: str) -> bool:
    return method in _JUDGED


def check_method(
    method: str, judge: object = None, attributors: Collection[str] | None = None
) -> None:
    """Raise `UsageError` unless `method` exists and has what it needs. Calls no model."""
    own = list(attributors or ())
    if method in own:
        return
    if method not in METHODS:
        close = get_close_matches(str(method), [*METHODS, *own], n=1)
        remedy = f"Did you mean {close[0]!r}? " if close else ""
        raise UsageError(
            f"There is no attribution method {method!r}. {remedy}"
            f"Choose from: {', '.join([*METHODS, *own])}."
        )
    if needs_judge(method) and judge is None:
        raise UsageError(
            f"The attribution method {method!r} needs a judge. Give a model (model=, --model or "
            "RECOVERY_MODEL), or use 'auto' or 'evidence', which need none."
        )
    if method == "sequence":
        resolve_name("recovery.attribution.research.sequence:check_ready")()


def attribute(trace: Trace, failure: Failure, context: Context = Context()) -> Diagnosis:  # noqa: B008
    """Rank the steps that may have caused `failure`, by `context.method`.

    Only misuse raises. When a method breaks down, the evidence ranking stands, with a warning.
    """
    from recovery.attribution.evidence import evidence

    check_method(context.method, context.judge, context.attributors)
    if context.coverage is not None and not 0 < context.coverage < 1:
        raise UsageError(f"coverage is {context.coverage}. Give a share between 0 and 1, like 0.8.")
    if not trace.steps:
        return Diagnosis(abstained="No step ran.")
    ranking = evidence(trace, failure, context)
    diagnosis = _diagnose(trace, failure, context, ranking)
    if context.coverage is None:
        return diagnosis
    from recovery.attribution.research.coverage import with_rewind_depth

    return with_rewind_depth(diagnosis, trace, failure, context, ranking)


def _diagnose(trace: Trace, failure: Failure, context: Context, ranking: Diagnosis) -> Diagnosis:
    method = context.method
    if method in context.attributors:
        return _guarded(context.attributors[method], trace, failure, context, ranking)
    # A provider's or the network's error says where it happened, and no agent caused it.
    if method == "evidence" or (failure.error and failure.error.condition):
        return ranking
    if method == "sequence":
        sequence = resolve_name("recovery.attribution.research.sequence:sequence")
        return _guarded(sequence, trace, failure, context, ranking)
    if context.judge is None:
        return ranking
    from recovery.attribution.judged import judged

    chosen = None if method == "auto" else resolve_name(_JUDGED[method])
    return judged(chosen, trace, failure, context, context.judge, ranking)


def _guarded(
    attributor: Attributor, trace: Trace, failure: Failure, context: Context, ranking: Diagnosis
) -> Diagnosis:
    """The attributor's diagnosis if it gives a valid one, else the evidence ranking."""
    from recovery.masking import mask

    usage = Usage()
    try:
        found = attributor(trace, failure, context)
    except Exception as error:
        problem = f"raised {type(error).__name__}: {mask(str(error))[:300].rstrip('.')}"
    else:
        if not isinstance(found, Diagnosis):
            problem = f"returned {type(found).__name__}, not a Diagnosis"
        elif missing := _missing_steps(found, trace):
            usage = found.usage
            problem = f"named step {missing[0]}, but the steps are 0 to {len(trace.steps) - 1}"
        elif "method" in found.model_fields_set:
            return found
        else:
            return found.model_copy(update={"method": context.method})
    warning = f"The attributor {context.method!r} {problem}. The evidence ranking stands."
    return ranking.model_copy(update={"usage": usage, "warnings": [*ranking.warnings, warning]})


def _missing_steps(diagnosis: Diagnosis, trace: Trace) -> list[int]:
    named = [*(suspect.step for suspect in diagnosis.suspects), diagnosis.rewind_to or 0]
    return [step for step in named if not 0 <= step < len(trace.steps)]
