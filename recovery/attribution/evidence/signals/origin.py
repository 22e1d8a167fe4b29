"""The step that first produced a value that the failure names."""

from __future__ import annotations

import re
from collections.abc import Iterator

from recovery.attribution.evidence.clue import Clue, shared
from recovery.attribution.evidence.data_flow import DataFlow
from recovery.attribution.evidence.mentions import Term
from recovery.attribution.evidence.provenance import Origin, blame_origin, origin_of
from recovery.attribution.evidence.roles import routes
from recovery.values.text import leaves

_ROUTING = re.compile(
    r"_branch\.py|\bin \w*(?:rout|dispatch)\w*$|\b(?:route|router|label|branch|destination)\b"
    r"|unknown (?:node|channel|target|agent|worker)",
    re.I | re.M,
)


def origin(view: DataFlow) -> Iterator[Clue]:
    if view.failure.tool:
        return  # `raised` and `caught` follow the arguments of the call.
    best: dict[int, tuple[float, Origin]] = {}
    for term in view.terms:
        found = origin_of(view, term) if _is_objected_to(view, term) else None
        if found and (weight := _weight(view, found)) > best.get(found.step.index, (0.0,))[0]:
            best[found.step.index] = (weight, found)
    for weight, found in best.values():
        kind = "wrong_routing" if _is_label(view, found) else ""
        role = "which leads to no node" if kind else "which the failure names"
        yield from blame_origin(view, found, shared(0.92, weight), role, kind=kind)


def _is_objected_to(view: DataFlow, term: Term) -> bool:
    # Any program holds small numbers, and a test's results are computed, not copied.
    if view.program and term.is_number and term.weight < 1:
        return False
    # "No price for X" reads as if X were missing. If the work contains X, then X is the bad value.
    if term.stance == "wanted" and not (term.weight > 0.5 and term.within(view.product)):
        return False
    # The name of a node or a key locates the failure, and is not a wrong value.
    return term.folded not in view.names or term.weight == 1.0


def _weight(view: DataFlow, found: Origin) -> float:
    term, texts = found.term, view.texts(found.step)
    weight = term.weight**3
    if term.stance == "found":
        weight = max(weight, term.weight / 2)
    elif any(other.stance == "found" and other.weight > 0.5 for other in view.terms):
        weight *= 0.2
    elif term.stance == "wanted":
        weight *= 0.5
    if term.folded in (value.strip().lower() for value in leaves(texts.change)):
        weight = max(weight, 0.6)  # It is the step's whole answer, however common a word.
    if not term.within(view.outcome):
        weight *= 0.25
    return weight * (1.0 if found.step.index in view.distance else 0.4)


def _is_label(view: DataFlow, found: Origin) -> bool:
    error = view.failure.error
    if (
        error is None
        or found.term.is_number
        or (found.term.weight < 1 and error.type == "KeyError")
    ):
        return False
    if _ROUTING.search(f"{error.message}\n{error.traceback}"):
        return True
    return error.type in ("KeyError", "ValueError") and routes(view, found.step)
