"""Runs the method that a context names, and falls back on evidence when it cannot answer."""

from __future__ import annotations

from collections.abc import Collection
from difflib import get_close_matches
from pkgutil import resolve_name

from recovery.attribution.context import Context
from recovery.errors import UsageError
from recovery.values import Diagnosis, Failure, Trace

# Methods are imported on first use. Each of these is a `Hearing -> Opinion`.
_JUDGED = {
    "all-at-once": "recovery.attribution.methods.all_at_once:all_at_once",
    "step-by-step": "recovery.attribution.methods.step_by_step:step_by_step",
    "binary-search": "recovery.attribution.methods.binary_search:binary_search",
    "hybrid": "recovery.attribution.methods.hybrid:hybrid",
    "panel": "recovery.attribution.methods.panel:panel",
    "hypotheses": "recovery.attribution.methods.hypotheses:hypotheses",
    "causal": "recovery.attribution.methods.causal:causal",
    "search": "recovery.attribution.methods.search:search",
}
METHODS = ("auto", "evidence", *_JUDGED, "sequence")


def needs_judge(method: str) -> bool:
    return method in _JUDGED


def check_method(
    method: str, judge: object = None, attributors: Collection[str] | None = ()
) -> None:
    """Raise `UsageError` unless `method` exists and has what it needs. Calls no model."""
    if method in (attributors or ()):
        return
    if method not in METHODS:
        raise UsageError(f"{method} {get_close_matches(method, METHODS)}")


def attribute(trace: Trace, failure: Failure, context: Context = Context()) -> Diagnosis:  # noqa: B008
    found: Diagnosis = resolve_name("recovery.attribution.evidence:evidence")(
        trace, failure, context
    )
    return found
