"""What a tool may do to the world, from the policy, its decorator or its MCP annotations."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from recovery.intercept.scope import Declaration, ToolInvocation
from recovery.runtime.halt import Halt
from recovery.runtime.session import Session
from recovery.values import Effect, digest


@dataclass(frozen=True)
class EffectSpec:
    effect: Effect | None = None
    key: tuple[str, ...] | None = None
    undo: Callable[..., Any] | None = None
    check: Callable[..., Any] | None = None

    @property
    def guarded(self) -> bool:
        """Whether the call happens at most once."""
        return self.effect in ("reversible", "irreversible")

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


def tool_spec(session: Session, invocation: ToolInvocation) -> EffectSpec:
    policy = session.policy
    spec = rule_spec(session, policy.tool(invocation.name), invocation.declaration)
    if spec.effect is not None:
        return spec
    effect = _hinted(invocation.hints, policy.trust_hints) or policy.undeclared
    return EffectSpec(effect, spec.key, spec.undo, spec.check)


def rule_spec(session: Session, rule: Any, declared: Declaration | None = None) -> EffectSpec:
    """A policy's rule for a tool or node, filled in from the decorator where it is silent."""
    own = (
        EffectSpec(declared.effect, declared.key, declared.undo, declared.check)
        if declared
        else None
    )
    if rule is None:
        return own or EffectSpec()
    own = own or EffectSpec()
    check = getattr(rule, "check", None)
    return EffectSpec(
        rule.effect or own.effect,
        rule.key or own.key,
        session.hooks.undo[rule.undo] if rule.undo else own.undo,
        session.hooks.tool_checks[check] if check else own.check,
    )


def _hinted(hints: Mapping[str, bool], trusted: bool) -> Effect | None:
    """An untrusted server can make its tool safer to rewind, never freer to repeat."""
    read_only = hints.get("readOnlyHint")
    if trusted and read_only:
        return "none"
    if trusted and hints.get("idempotentHint"):
        return "idempotent"
    if hints.get("destructiveHint") or read_only is False:
        return "irreversible"
    return None
