"""Finds what is valid in a policy but cannot be what its author meant."""

from __future__ import annotations

from collections.abc import Collection, Iterator

from recovery.policy.document import Location, Problem
from recovery.policy.load import Chain
from recovery.policy.model import CONDITIONS, Policy, Rule, is_glob, matches, node_names
from recovery.policy.names import Inventory
from recovery.policy.search.ladder import STOPS
from recovery.policy.shadowing import hidden_globs, hidden_rules
from recovery.policy.spelling import nearest
from recovery.values import Category

Finding = tuple[Location, str]


def lint(chain: Chain, inventory: Inventory | None = None) -> list[Problem]:
    """Warnings for each valid file of the chain. With an inventory, also of names it lacks."""
    warnings = []
    for layer in chain.layers:
        if layer.built_in:
            continue
        findings = [*_rules(layer.policy), *_effects(layer.policy)]
        if inventory:
            findings += _missing_names(layer.policy, inventory)
        problems = [layer.document.problem(*finding) for finding in findings]
        warnings += sorted(problems, key=lambda problem: problem.line or 0)
    if not chain.problems:
        policy, document = chain.resolve(), chain.layers[0].document
        findings = [*_idle_guidance(policy), *(_undeclared(policy, inventory) if inventory else ())]
        warnings += [document.problem(*each) for each in findings]
    return warnings


def _idle_guidance(policy: Policy) -> Iterator[Finding]:
    for name, entry in policy.nodes.items():
        if entry.guidance and policy.mode == "observe":
            message = "is not given, because the mode `observe` changes no run. Use another mode."
            yield ("nodes", name, "guidance"), message


def _rules(policy: Policy) -> Iterator[Finding]:
    hiders = dict(hidden_rules(policy.rules))
    for index, rule in enumerate(policy.rules):
        if index in hiders:
            hider = policy.rules[hiders[index]]
            yield (
                ("rules", index),
                f"can never match, because {hider} matches first. Move it above that rule.",
            )
        for name in rule.when.error:
            may_be_misspelt = name.islower() and name.isidentifier() and name not in CONDITIONS
            if may_be_misspelt and (close := nearest(name, CONDITIONS)):
                yield (
                    ("rules", index, "when", "error"),
                    f"{name!r} looks like no exception or condition. Did you mean '{close}'?",
                )
        if set(rule.when.kind) & set(Category):
            yield (
                ("rules", index, "when", "kind"),
                "this is a category, which no kind matches. Write `category:` instead.",
            )
        for position, message in _ladder(rule):
            yield ("rules", index, "do", position), message


def _ladder(rule: Rule) -> Iterator[tuple[int, str]]:
    for position, rung in enumerate(rule.do):
        if position and (stop := rule.do[position - 1].action) in STOPS:
            yield position, f"is never reached, because {stop} ends the ladder. Put it before."
        if rung.action == "switch_model" and not rung.options.get("model"):
            yield position, "names no model, so it is skipped. Write `switch_model: MODEL`."
        if rung.action == "retry" and rule.when.error == ("context_overflow",):
            yield position, "is skipped: the same prompt would overflow again. Use trim_context."


def _effects(policy: Policy) -> Iterator[Finding]:
    for section in ("tools", "nodes"):
        declared: list[str] = []
        for name, entry in getattr(policy, section).items():
            if entry.undo and entry.effect not in (None, "reversible"):
                yield (
                    (section, name, "undo"),
                    f"is never called for the effect {entry.effect}. Write `effect: reversible`.",
                )
            if entry.effect and is_glob(name):
                declared.append(name)
        for at, wider in hidden_globs(declared):
            message = f"{declared[wider]!r} matches first. Move this entry above it."
            yield (section, declared[at]), message


def _missing_names(policy: Policy, inventory: Inventory) -> Iterator[Finding]:
    nodes = {name for path in inventory.nodes for name in node_names(path)}
    known = {"node": nodes, "tool": inventory.tools.keys(), "agent": nodes | inventory.agents}
    used: list[tuple[Location, str, str]] = [
        *((("tools", name), "tool", name) for name in policy.tools),
        *((("nodes", name), "node", name) for name in policy.nodes),
    ]
    if policy.planner and policy.planner not in inventory.agents:
        used.append((("planner",), "node", policy.planner))
    for index, rule in enumerate(policy.rules):
        for noun in known:
            used += [(("rules", index, "when", noun), noun, n) for n in getattr(rule.when, noun)]
        for position, rung in enumerate(rule.do):
            if rung.action == "block_tool" and (tool := rung.options.get("tool")):
                used.append((("rules", index, "do", position), "tool", tool))
    for location, noun, pattern in used:
        if not any(matches(pattern, name) for name in known[noun]):
            yield (
                location,
                f"no {noun} {pattern!r} was found in the graph. {_hint(pattern, known[noun])}",
            )
    for pattern, entry in policy.tools.items():
        for name, tool in inventory.tools.items():
            if tool.arguments is None or not matches(pattern, name):
                continue
            for part in entry.key or ():
                if part not in tool.arguments:
                    message = f"{name} has no argument {part!r}. {_hint(part, tool.arguments)}"
                    yield ("tools", pattern, "key"), message


def _hint(name: str, known: Collection[str]) -> str:
    if close := nearest(name, known):
        return f"Did you mean '{close}'?"
    return f"It has: {', '.join(sorted(known)[:20])}." if known else "Check the name."


def _undeclared(policy: Policy, inventory: Inventory) -> Iterator[Finding]:
    names = [
        name
        for name, tool in inventory.tools.items()
        if not (tool.effect or policy.undeclared or getattr(policy.tool(name), "effect", None))
        and not policy.reads.covers(name)
    ]
    if names:
        yield (
            ("tools",),
            f"no effect is declared for {', '.join(names)}, so a changed call waits for a person."
            " Give each an `effect`.",
        )
