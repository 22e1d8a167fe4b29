"""What part a step plays, as far as its name and its output tell."""

from __future__ import annotations

import re

from recovery.attribution.evidence.trace_view import TraceView
from recovery.values import Step
from recovery.values.text import leaves, name_parts

_PLANS = re.compile(r"(?:re)?plan(?:s|ner|ning)?|decompos\w+|architect|outlin\w+|subtasks|todos")
_ROUTES = re.compile(
    r"rout\w+|supervis\w+|orchestrat\w+|dispatch\w*|coordinat\w+|manager|triage|classif\w+"
    r"|next|goto|intent|label|transfer|handoff"
)
_REVIEWS = re.compile(
    r"review\w*|critic\w*|critique|verif\w+|check\w*|judge|validat\w+|approv\w+|audit\w*|qa"
    r"|grad(?:e|er|ing)|evaluat\w+|verdict"
)
_LABEL = 40


def plans(view: TraceView, step: Step) -> bool:
    if planner := view.context.planner:
        return planner in (step.node, step.agent, "/".join(step.path), *step.path)
    return _named(_PLANS, step.node, step.agent, *view.texts(step).change)


def routes(view: TraceView, step: Step) -> bool:
    asked = [request.name for call in step.model_calls for request in call.tool_requests]
    if _named(_ROUTES, step.node, step.agent, *asked):
        return True
    return any(
        _named(_ROUTES, key) and isinstance(value, str) and len(value) < _LABEL
        for key, value in view.texts(step).change.items()
    )


def reviews(view: TraceView, step: Step) -> bool:
    return _named(_REVIEWS, step.node, step.agent, *view.texts(step).change)


def only_decides(view: TraceView, step: Step) -> bool:
    """Whether the step chooses or approves, and is not meant to carry the work on."""
    if reviews(view, step):
        return True
    return routes(view, step) and all(
        len(value.split()) <= 2 for value in leaves(view.texts(step).change)
    )


def _named(role: re.Pattern[str], *names: str) -> bool:
    return any(role.fullmatch(part) for name in names for part in name_parts(name))
