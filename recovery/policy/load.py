"""Loads a policy together with those that it extends."""

from __future__ import annotations

import functools
import os
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from importlib import resources
from pathlib import Path
from typing import Any, TypeVar

from recovery.errors import PolicyError
from recovery.policy.document import Document, Problem, read_document
from recovery.policy.model import EffectRule, Policy, Registered
from recovery.policy.spelling import Section, canonical, nearest
from recovery.policy.validate import validate

PACKS = ("default", "cautious", "frugal", "observe")
MAX_EXTENDS = 20
MAX_SHOWN = 50

Source = str | os.PathLike[str] | Mapping[str, Any] | Policy | None
_S = TypeVar("_S", bound=Section)


@dataclass(frozen=True)
class Layer:
    """One file of a chain of `extends`, and what it says by itself."""

    document: Document
    policy: Policy
    built_in: bool = False


@dataclass
class Chain:
    """A policy and those that it extends, with the problems of them all."""

    layers: list[Layer] = field(default_factory=list)
    """The policy that was asked for comes first."""
    problems: list[Problem] = field(default_factory=list)

    def resolve(self) -> Policy:
        if self.problems:
            raise PolicyError(_listing(self.problems))
        policy = self.layers[-1].policy
        for layer in reversed(self.layers[:-1]):
            policy = _extend(policy, layer.policy)
        return policy.model_copy(update={"extends": None})


def load_policy(
    source: Source = None,
    *,
    actions: Collection[str] = (),
    attributors: Collection[str] | None = None,
    tool_checks: Collection[str] | None = None,
    undo: Collection[str] | None = None,
) -> Policy:
    """Read a file, a built-in pack, a dict or a `Policy`, and merge in what it extends.

    The keywords hold the names that were registered in Python; None leaves those unchecked.
    `PolicyError` lists every problem, each with its file, line and remedy.
    """
    return read_chain(source, Registered(actions, attributors, tool_checks, undo)).resolve()


def read_chain(source: Source, registered: Registered) -> Chain:
    chain = Chain()
    if source is None:
        source = "default"
    if isinstance(source, Policy):
        document = Document("<policy>", source.model_dump(exclude_unset=True))
    elif isinstance(source, Mapping):
        document = Document("<policy>", dict(source))
    elif isinstance(source, str | os.PathLike):
        return _follow(chain, source, [], registered)
    else:
        raise PolicyError(
            f"policy= was given a {type(source).__name__}."
            f" Pass a path, a dict, a Policy or one of: {', '.join(PACKS)}."
        )
    return _add(chain, [document], registered)


def _add(chain: Chain, documents: list[Document], registered: Registered) -> Chain:
    document = documents[-1]
    policy, problems = validate(document, registered)
    chain.problems += sorted(problems, key=lambda problem: problem.line or 0)
    if policy is not None:
        chain.layers.append(Layer(document, policy))
        parent = policy.extends
    else:
        # The parent's problems are reported together with this file's.
        parent = document.data.get("extends") if isinstance(document.data, dict) else None
    if not isinstance(parent, str) or canonical(parent) in ("", "none"):
        return chain
    return _follow(chain, parent, documents, registered)


def _follow(
    chain: Chain, name: str | os.PathLike[str], children: list[Document], registered: Registered
) -> Chain:
    if isinstance(name, str) and canonical(name) in PACKS:
        chain.layers += _pack(canonical(name))
        return chain
    child = children[-1] if children else None
    folder = child.path.parent if child and child.path else Path()
    path = folder / os.path.expanduser(name)  # noqa: PTH111 (Path's raises for an unknown user)
    visited = [os.path.realpath(each.path) for each in children if each.path]
    if not os.path.exists(path):  # noqa: PTH110 (Path's raises for a name that is too long)
        message = _not_found(path)
    elif os.path.realpath(path) in visited:
        cycle = " -> ".join([*(each.name for each in children), str(path)])
        message = f"these files extend each other: {cycle}. Let one of them extend a pack."
    elif len(children) >= MAX_EXTENDS:
        message = f"more than {MAX_EXTENDS} files extend one another. Merge some."
    else:
        return _add(chain, [*children, read_document(path, str(path))], registered)
    chain.problems.append(
        child.problem(("extends",), message) if child else Problem(file="policy", message=message)
    )
    return chain


def _not_found(path: Path) -> str:
    try:
        beside = [each.name for each in path.parent.glob("*.y*ml")]
    except (OSError, ValueError):
        beside = []
    close = nearest(path.name, [*PACKS, *beside])
    hint = f"Did you mean '{close}'? " if close else ""
    return (
        f"there is no file or pack {str(path)[:300]!r}. {hint}"
        f"Give the path of a YAML file, or one of: {', '.join(PACKS)}."
    )


@functools.cache
def _pack(name: str) -> tuple[Layer, ...]:
    with resources.as_file(resources.files("recovery.policies") / f"{name}.yaml") as path:
        document = read_document(path, path.name)
    policy, problems = validate(document, Registered(actions=()))
    if policy is None or problems:
        raise PolicyError(_listing(problems))
    return (Layer(document, policy, True), *(_pack(policy.extends) if policy.extends else ()))


def _extend(parent: Policy, child: Policy) -> Policy:
    merged: dict[str, Any] = {"rules": child.rules + parent.rules}
    for name in ("tools", "nodes"):
        own, inherited = getattr(child, name), getattr(parent, name)
        # Own entries stay in front, because the first glob that matches wins.
        merged[name] = {
            key: _override(inherited[key], entry) if key in inherited else entry
            for key, entry in own.items()
        } | {key: entry for key, entry in inherited.items() if key not in own}
    return _override(parent, child).model_copy(update=merged)


def _override(parent: _S, child: _S) -> _S:
    changed = {}
    for name in child.model_fields_set:
        value = getattr(child, name)
        if value is None and isinstance(child, EffectRule):
            continue  # A blank that is not filled in yet must not undeclare an effect.
        nested = isinstance(value, Section)
        changed[name] = _override(getattr(parent, name), value) if nested else value
    return parent.model_copy(update=changed)


def _listing(problems: list[Problem]) -> str:
    lines = list(dict.fromkeys(map(str, problems)))
    if len(lines) > MAX_SHOWN:
        lines[MAX_SHOWN:] = [f"... and {len(lines) - MAX_SHOWN} more."]
    return "\n".join(lines)
