"""What a call may do to the world: from the policy, a decorator, MCP annotations or its name."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal

from recovery.intercept.scope import Declaration
from recovery.policy.model import EffectRule, matches
from recovery.runtime.halt import Halt
from recovery.runtime.session import Session
from recovery.values import Effect
from recovery.values.plain import digest


@dataclass(frozen=True)
class EffectSpec:
    """All that is known of a tool's or a node's effect. With no `effect`, it is taken to act."""

    effect: Effect | None = None
    key: tuple[str, ...] | None = None
    ignore: tuple[str, ...] = ()
    did_not_happen: tuple[str, ...] = ()
    undo: Callable[..., Any] | None = None
    check: Callable[..., Any] | None = None
    source: Literal["declared", "undeclared", "hints", "name"] | None = None
    """What gave the `effect`: its own entry or decorator, the policy's `undeclared`, or a guess."""
    same_call_is_harmless: bool = False
    """MCP's `idempotentHint`, which says nothing of a call with other arguments."""

    @property
    def guarded(self) -> bool:
        """Whether the call is known to act, so that it must not run unless its intent is stored."""
        return self.effect in ("reversible", "irreversible")

    @property
    def acts(self) -> bool:
        """Whether a second call may do harm."""
        return self.effect not in ("none", "idempotent")

    def identity(self, name: str, arguments: Any, owner: Mapping[str, str]) -> str:
        if not self.key:
            return digest([arguments, owner] if owner else arguments)
        given = arguments if isinstance(arguments, dict) else {}
        if missing := [field for field in self.key if field not in given]:
            raise Halt(
                f"the key of {name} names {', '.join(missing)}, which this call does not have. "
                f"Choose the key from: {', '.join(given) or '(it has no named arguments)'}."
            )
        return digest({field: given[field] for field in self.key})

    def names_refusal(self, classes: Iterable[str]) -> bool:
        """Whether `did_not_happen` lists one of these exception classes."""
        listed = [pattern.rpartition(".")[2] for pattern in self.did_not_happen]
        return any(matches(pattern, name) for name in classes for pattern in listed)


def tool_spec(
    session: Session,
    name: str,
    declaration: Declaration | None = None,
    hints: Mapping[str, bool] | None = None,
) -> EffectSpec:
    policy = session.policy
    spec = _declared(session, policy.tool(name), declaration)
    if spec.effect is not None:
        return spec
    # An untrusted server can make its tool safer to rewind, never freer to repeat.
    if hints and not hints.get("readOnlyHint"):
        harmless = policy.trust_hints and hints.get("idempotentHint", False)
        return replace(spec, effect="irreversible", source="hints", same_call_is_harmless=harmless)
    if hints and policy.trust_hints:
        return replace(spec, effect="none", source="hints")
    if policy.undeclared is None and policy.reads.covers(name):
        return replace(spec, effect="none", source="name")
    return _assumed(session, spec)


def node_spec(session: Session, path: tuple[str, ...]) -> EffectSpec:
    return _assumed(session, _declared(session, session.policy.node(path), None))


def _assumed(session: Session, spec: EffectSpec) -> EffectSpec:
    assumed = session.policy.undeclared
    if spec.effect is not None or assumed is None:
        return spec
    return replace(spec, effect=assumed, source="undeclared")


def _declared(session: Session, rule: EffectRule | None, own: Declaration | None) -> EffectSpec:
    """A policy's entry, filled in from the decorator where it is silent."""

    def given(field: str) -> Any:
        return getattr(rule, field, None) or getattr(own, field, None)

    hooks = session.hooks
    return EffectSpec(
        effect=given("effect"),
        key=given("key"),
        ignore=given("ignore") or (),
        did_not_happen=given("did_not_happen") or (),
        undo=hooks.undo[rule.undo] if rule and rule.undo else given("undo"),
        check=hooks.tool_checks[rule.check] if rule and rule.check else given("check"),
        source="declared" if given("effect") else None,
    )
