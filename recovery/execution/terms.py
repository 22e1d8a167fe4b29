"""What a tool may do to the world, from the policy, its decorator or its MCP annotations."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from recovery.execution.session import Halt, Session
from recovery.intercept.scope import Declaration, ToolInvocation
from recovery.values import Effect, digest


@dataclass(frozen=True)
class Terms:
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


def tool_terms(session: Session, invocation: ToolInvocation) -> Terms:
    policy = session.policy
    terms = rule_terms(session, policy.tool(invocation.name), invocation.declaration)
    if terms.effect is not None:
        return terms
    effect = _hinted(invocation.hints, policy.trust_hints) or policy.undeclared
    return Terms(effect, terms.key, terms.undo, terms.check)


def rule_terms(session: Session, rule: Any, declared: Declaration | None = None) -> Terms:
    """A policy's rule for a tool or node, filled in from the decorator where it is silent."""
    own = Terms(declared.effect, declared.key, declared.undo, declared.check) if declared else None
    if rule is None:
        return own or Terms()
    own = own or Terms()
    check = getattr(rule, "check", None)
    return Terms(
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
