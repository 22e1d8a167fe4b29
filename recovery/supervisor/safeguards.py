"""A run goes on only under the checks and effect declarations that it began with, or more."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from typing import Any

from recovery.errors import UsageError
from recovery.intercept.decorator import find_declarations
from recovery.policy import Policy, load_policy
from recovery.policy.model import Reads, is_glob, matches
from recovery.runtime.check_identity import identity_of
from recovery.runtime.checks import name_of
from recovery.runtime.progress import Safeguards
from recovery.store.journal import Entry
from recovery.supervisor.settings import Settings
from recovery.values import Run

_CAUTION: dict[str | None, int] = {
    "none": 0,
    "idempotent": 1,
    None: 2,
    "reversible": 3,
    "irreversible": 4,
}
"""How much each effect keeps a call from running again."""
_Rules = Mapping[str, Mapping[str, Any]]


def safeguards_of(settings: Settings) -> Safeguards:
    policy, hooks = settings.policy, settings.hooks
    return Safeguards(
        observing=policy.mode == "observe",
        verifiers=[check.identity for check in settings.verifiers],
        node_checks={
            node: [c.identity for c in checks] for node, checks in hooks.node_checks.items()
        },
        detectors=[identity_of(detector, name_of(detector)) for detector in hooks.detectors],
        tools=_declarations(policy, "tools"),
        nodes=_declarations(policy, "nodes"),
        undeclared=policy.undeclared,
        trust_hints=policy.trust_hints,
        reads=None if policy.reads == _default_reads() else policy.reads.model_dump(mode="json"),
    )


@cache
def _default_reads() -> Reads:
    return load_policy(None).reads


def _declarations(policy: Policy, section: str) -> dict[str, dict[str, Any]]:
    """Each entry as it applies, with what globs add to it."""
    rules = {
        name: policy.tool(name) if section == "tools" else policy.node(tuple(name.split("/")))
        for name in getattr(policy, section)
    }
    dumped = {
        name: rule.model_dump(mode="json", exclude_none=True, exclude={"repeats", "guidance"})
        for name, rule in rules.items()
        if rule is not None
    }
    return {name: fields for name, fields in dumped.items() if fields}


def declares_more(began_with: Safeguards | None, now: Safeguards) -> bool:
    """Whether the effect declarations have changed, given that `require` has accepted them."""
    old = began_with or Safeguards()
    return (old.tools, old.nodes, old.undeclared) != (now.tools, now.nodes, now.undeclared)


def require(
    run: Run, began_with: Safeguards | None, entries: Sequence[Entry], settings: Settings
) -> None:
    """Raise `UsageError` if these settings drop or loosen anything that guarded the run."""
    now = safeguards_of(settings)
    # An escalation's own policy line may call its tool idempotent.
    asked = run.escalation
    offered = asked.tool if asked and "idempotent}" in (asked.policy_line or "") else None
    entries = [entry for entry in entries if entry.tool != offered]
    if began_with is None:
        lacking = [*_checks_seen_and_lacking(run, settings)]
    else:
        rules = _rules_lacking(began_with, now, settings, offered)
        lacking = [*_checks_lacking(began_with, now), *rules]
    if not lacking:
        lacking = [*_effects_lacking(entries, settings.policy, unrecorded=began_with is None)]
    if lacking:
        raise UsageError(
            f"Run {run.id} goes on only under the checks and effect declarations that it began "
            f"with. Missing here: {'; '.join(dict.fromkeys(lacking))}. Use the Supervisor that "
            "began the run (on the command line, name it as FILE.py:NAME), or pass those as its "
            'arguments (or with --verify and --policy). The decision "give_up" needs none of them.'
        )


def _checks_lacking(old: Safeguards, now: Safeguards) -> Iterator[str]:
    def gone(before: list[str], after: list[str]) -> str:
        return ", ".join((Counter(before) - Counter(after)).elements())

    if names := gone(old.verifiers, now.verifiers):
        yield f"verify=[{names}]"
    for node, checks in old.node_checks.items():
        if names := gone(checks, now.node_checks.get(node, [])):
            yield f"node_checks={{{node!r}: [{names}]}}"
    if names := gone(old.detectors, now.detectors):
        yield f"detectors=[{names}]"


def _rules_lacking(
    old: Safeguards, now: Safeguards, settings: Settings, offered: str | None
) -> Iterator[str]:
    if now.observing and not old.observing:
        yield "the policy's `mode: repair`"
    if _CAUTION[now.undeclared] < _CAUTION[old.undeclared]:
        yield f"the policy's `undeclared: {old.undeclared or 'null'}`"
    if now.trust_hints and not old.trust_hints:
        yield "the policy's `trust_hints: false`"
    policy = settings.policy
    reads = Reads.model_validate(old.reads) if old.reads else _default_reads()
    if set(policy.reads.names) - set(reads.names) or set(reads.but) - set(policy.reads.but):
        yield (
            f"the policy's `reads: {json.dumps(old.reads)}`" if old.reads else "the default `reads`"
        )
    for section in ("tools", "nodes"):
        before: _Rules = getattr(old, section)
        for name in (*before, *getattr(now, section)):
            rule = policy.tool(name) if section == "tools" else policy.node(tuple(name.split("/")))
            fields = rule.model_dump(mode="json") if rule else {}
            for pattern, was in _governing(before, name):
                taken_up = name == offered and fields.get("effect") == "idempotent"
                if _is_looser(fields, {**was, "effect": "idempotent"} if taken_up else was):
                    yield _policy_line(section, pattern, was)


def _governing(rules: _Rules, name: str) -> list[tuple[str, Mapping[str, Any]]]:
    """The entry that applied to this name: its own, or else the first glob that covers it."""
    if name in rules:
        return [(name, rules[name])]
    covering = [
        (each, rule) for each, rule in rules.items() if is_glob(each) and matches(each, name)
    ]
    return [(name, rule) for _, rule in covering[:1]]


def _is_looser(now: Mapping[str, Any], was: Mapping[str, Any]) -> bool:
    if any(field in was and now.get(field) != was[field] for field in ("key", "check")):
        return True
    if "effect" not in was:
        return False
    effect = now.get("effect")
    return effect is None or _CAUTION[effect] < _CAUTION[was["effect"]]


def _policy_line(section: str, name: str, fields: Mapping[str, Any]) -> str:
    return f"the policy's `{section}: {json.dumps({name: fields}, ensure_ascii=False)}`"


def _effects_lacking(
    entries: Sequence[Entry], policy: Policy, *, unrecorded: bool
) -> Iterator[str]:
    """The ledger shows what decorators declared, and what governed a run of an earlier release."""
    for entry in entries:
        if not entry.is_effect or entry.effect not in ("reversible", "irreversible"):
            continue
        is_tool = entry.kind == "tool"
        rule = policy.tool(entry.tool) if is_tool else policy.node(tuple(entry.tool.split("/")))
        effect = rule.effect if rule else None
        if unrecorded:
            decorated = [each.effect for each in find_declarations(entry.tool) if is_tool]
            effect = effect or max(decorated, key=_CAUTION.__getitem__, default=policy.undeclared)
        elif effect is None or entry.detail.get("assumed") or not find_declarations(entry.tool):
            continue
        if _CAUTION[effect] < _CAUTION[entry.effect]:
            yield _policy_line(f"{entry.kind}s", entry.tool, {"effect": entry.effect})


def _checks_seen_and_lacking(run: Run, settings: Settings) -> Iterator[str]:
    """An earlier release stored only verdicts, and a verdict may not bear its check's name."""
    verdicts = max((attempt.trace.checks for attempt in run.attempts), key=len)
    if len(verdicts) > len(settings.verifiers):
        yield f"verify=[{', '.join(verdict.check for verdict in verdicts)}]"
    hooks, policy = settings.hooks, settings.policy
    if hooks.node_checks or any(r.check for r in (*policy.tools.values(), *policy.nodes.values())):
        return
    for step in (step for attempt in run.attempts for step in attempt.trace.steps):
        declared = (each for call in step.tool_calls for each in find_declarations(call.tool))
        if step.checks and not any(each.check for each in declared):
            yield f"the check {step.checks[0].check} of the node {step.node!r} or of its tools"
