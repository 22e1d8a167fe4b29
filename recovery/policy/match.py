"""Which rule a suspect falls under."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence

from recovery.policy.actions.stop import BEYOND_REPAIR
from recovery.policy.model import Rule, When, matches, node_names
from recovery.policy.situation import Situation
from recovery.policy.spelling import canonical
from recovery.values import Category


def find_rule(situation: Situation) -> Rule | None:
    """The first rule that matches. After an error that no rewind mends, only what can help."""
    for rule in situation.policy.rules:
        if not applies(rule.when, situation):
            continue
        condition, named = situation.condition, rule.when.error
        if condition not in BEYOND_REPAIR or condition in named:
            return rule
        helpful = ["escalate", "abort"] if named else []
        if condition != "denied":
            helpful.append("switch_model")
        elif situation.failure.error and situation.failure.error.type in named:
            return rule
        if ladder := tuple(rung for rung in rule.do if rung.action in helpful):
            return rule.model_copy(update={"do": ladder})
    return None


def applies(when: When, situation: Situation) -> bool:
    suspect, failure, step = situation.suspect, situation.failure, situation.step
    error = failure.error
    path = (step.path or (step.node,)) if step else ()
    nodes = (name for end in range(len(path)) for name in node_names(path[: end + 1]))
    return (
        (suspect.confidence if suspect else 0.0) >= when.min_confidence
        and _any(when.category, [suspect.category if suspect else Category.UNKNOWN])
        and _any(when.kind, map(canonical, [failure.kind, suspect.kind if suspect else ""]))
        and _any(when.agent, [suspect.agent if suspect else step.agent if step else None])
        and _any(when.node, nodes)
        and _any(when.tool, [situation.tool])
        and _any(
            # `openai.RateLimitError` means the class; an error records only its bare name.
            [re.sub(r"^.*\.(?=\w)", "", pattern) for pattern in when.error] + list(when.error),
            [error.type, *error.bases, error.condition] if error else [],
        )
    )


def _any(patterns: Sequence[str], names: Iterable[str | None]) -> bool:
    return not patterns or any(matches(each, name) for name in names if name for each in patterns)
