"""Reads and revises request bodies of chat completions, Responses and Anthropic's messages."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from recovery.intercept import edits, pairing, prompts
from recovery.intercept.calls import Pending
from recovery.intercept.hosted import continues_at_provider
from recovery.intercept.parameters import withhold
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
    plan = pending.plan
    continues = continues_at_provider(body)
    if not continues and (mended := pending.history.mended(_messages(api, body), api.dialect)):
        body = {**body, api.messages: mended}
    revised = withhold(body, plan.blocked_tools)
    if not pending.edits_prompt:
        return revised
    system = _system(api, body)
    messages = [*system, *map(prompts.as_dict, _messages(api, body))]
    if api is RESPONSES and continues:
        # The provider would show guidance in `input` to every later call of the conversation.
        if plan.guidance and not system:
            messages.insert(0, {"role": "system", "content": ""})
        messages = edits.revise(messages, plan, in_system=True)
        has_system = bool(system or plan.guidance)
    else:
        messages = edits.revise(messages, plan)
        added = api is ANTHROPIC and bool(messages) and messages[0].get("role") == "system"
        has_system = bool(system) or added
    if api.system and has_system:
        revised[api.system] = messages.pop(0)["content"]
    if isinstance(body.get(api.messages), str) and len(messages) == 1:
        revised[api.messages] = messages[0]["content"]
    elif messages:
        revised[api.messages] = messages
    return revised
