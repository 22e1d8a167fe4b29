"""Reads and revises request bodies of chat completions, Responses and Anthropic's messages."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from recovery.intercept import pairing, prompts
from recovery.intercept.calls import Pending
from recovery.intercept.hosted import continues_at_provider
from recovery.intercept.parameters import withhold
from recovery.intercept.placements import Spot
from recovery.intercept.scope import Scope


@dataclass(frozen=True)
class Api:
    """Where an API keeps its messages, and its system prompt if that is not among them."""

    name: str
    messages: str
    dialect: pairing.Dialect
    system: str | None = None


CHAT = Api("chat", "messages", pairing.CHAT)
RESPONSES = Api("responses", "input", pairing.RESPONSES, "instructions")
ANTHROPIC = Api("anthropic", "messages", pairing.ANTHROPIC, "system")


def begin(scope: Scope, client: str, api: Api, body: Mapping[str, Any]) -> Pending:
    parameters = {k: v for k, v in body.items() if k not in (api.messages, api.system)}
    parameters["stream"] = bool(body.get("stream"))
    prompt = prompts.from_wire(_system(api, body) + _messages(api, body))
    return Pending(scope, f"{client} {api.name}", str(body.get("model") or ""), prompt, parameters)


def _system(api: Api, body: Mapping[str, Any]) -> list[Any]:
    content = body.get(api.system) if api.system else None
    if isinstance(content, tuple):
        content = list(content)
    return [{"role": "system", "content": content}] if content else []


def _messages(api: Api, body: Mapping[str, Any]) -> list[Any]:
    given = body.get(api.messages) or ()
    return [{"role": "user", "content": given}] if isinstance(given, str) else list(given)


def revise(pending: Pending, api: Api, body: Mapping[str, Any]) -> dict[str, Any]:
    """A copy of the body: well paired, guided, trimmed and without the blocked tools."""
    revised = withhold(body, pending.plan.blocked_tools)
    system, continues = _system(api, body), continues_at_provider(body)
    # The provider would show guidance in `input` to every later call of the conversation.
    # Anthropic's thread takes a system prompt only in its first request.
    is_held = continues and api is ANTHROPIC
    spot: Spot = "system" if continues and not is_held else "end"
    plan = pending.plan
    needs_system = (continues and plan.guidance) or (api.system and plan.standing_guidance)
    if needs_system and not (system or is_held):
        system = [{"role": "system", "content": ""}]
    given = [*system, *_messages(api, body)]
    messages = pending.history.revised(given, api.dialect, spot, is_whole=not continues)
    if messages is None:
        return revised
    if api.system and (system or (api is ANTHROPIC and prompts.role(messages[0]) == "system")):
        revised[api.system] = messages.pop(0)["content"]
    if isinstance(body.get(api.messages), str) and len(messages) == 1:
        revised[api.messages] = messages[0]["content"]
    elif messages:
        revised[api.messages] = messages
    return revised
