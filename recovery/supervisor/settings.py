"""A supervisor's options, checked before any run starts."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from recovery.attribution import Attributor, Judge
from recovery.attribution.dispatch import METHODS, check_method
from recovery.errors import UsageError
from recovery.policy import Action, Policy, load_policy
from recovery.rubric import Rubric, RubricCheck
from recovery.runtime.checks import Check, name_of
from recovery.runtime.hooks import Hooks

Function = Callable[..., Any]
Functions = Mapping[str, Function] | Iterable[Function] | None
"""Functions by the names that a policy uses; in a list, each goes by its own name."""


@dataclass(frozen=True)
class Settings:
    """What every run of one supervisor shares."""

    policy: Policy
    verifiers: list[Check]
    judge: Judge | None
    name: str | None
    actions: Mapping[str, Action]
    attributors: Mapping[str, Attributor]
    hooks: Hooks
    backs_off: bool
    """Runs back off with the process's others. Not with a `sleep`, which must see every wait."""
    must_store: bool = False
    """A fault of the database stops the run. A worker's result exists nowhere else."""

    @classmethod
    def of(cls, options: Mapping[str, Any]) -> Settings:
        actions, attributors, tool_checks, undo = (
            _by_name(name, options[name])
            for name in ("actions", "attributors", "tool_checks", "undo")
        )
        for check in tool_checks.values():
            Check(check, "tool check")
        policy = load_policy(
            options["policy"],
            actions=actions,
            attributors=[*METHODS, *attributors],
            tool_checks=tool_checks,
            undo=undo,
        )
        judge = _judge(options["model"])
        check_method(policy.attribution.method, judge, attributors)
        detectors = list(_by_name("detectors", _listed(options["detectors"]), named=False).values())
        listeners = list(_by_name("on_event", _listed(options["on_event"]), named=False).values())
        node_checks = _node_checks(options["node_checks"] or {}, judge)
        hooks = Hooks(listeners, tool_checks, undo, detectors, options["clock"], node_checks)
        verifiers = [_check(given, judge) for given in _listed(options["verify"])]
        name, backs_off = options["name"], options["sleep"] is None and policy.mode != "observe"
        return cls(policy, verifiers, judge, name, actions, attributors, hooks, backs_off)


def _check(given: Any, judge: Judge | None) -> Check:
    return RubricCheck(given, judge) if isinstance(given, Rubric) else Check(given)


def _node_checks(given: Any, judge: Judge | None) -> dict[str, list[Check]]:
    if not isinstance(given, Mapping) or not all(isinstance(name, str) for name in given):
        raise UsageError('`node_checks` maps node names to checks, as in {"planner": has_steps}.')
    return {name: [_check(each, judge) for each in _listed(own)] for name, own in given.items()}


def _listed(given: Any) -> list[Any]:
    if given is None:
        return []
    return list(given) if isinstance(given, list | tuple) else [given]


def _by_name(option: str, given: Any, *, named: bool = True) -> dict[str, Any]:
    if not isinstance(given, Mapping):
        listed = enumerate(_listed(given))
        given = {name_of(each) if named else str(position): each for position, each in listed}
    for function in given.values():
        if not callable(function):
            raise UsageError(
                f"`{option}` holds {function!r}, which is no function. Pass functions."
            )
    return dict(given)


def _judge(model: Any) -> Judge | None:
    model = os.environ.get("RECOVERY_MODEL") if model is None else model
    if isinstance(model, Judge):
        return model
    if model and not isinstance(model, str):
        raise UsageError(
            f"`model` is {type(model).__name__}. Pass a LiteLLM model's name, such as "
            '"openai/gpt-4o-mini", or a recovery.Judge.'
        )
    return Judge(model) if model else None
