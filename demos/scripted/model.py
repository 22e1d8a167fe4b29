"""A chat model that hands each prompt to the scripted agent that the prompt addresses."""

from __future__ import annotations

import re
import uuid
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage
from langchain_core.outputs import ChatGeneration, ChatResult

from ..chat import ToolCallingChat


@dataclass(frozen=True)
class Call:
    """A reply that calls a tool, or fills in a structured output."""

    name: str
    arguments: dict[str, Any]


Agent = Callable[[str], str | Call]


class ScriptedChat(ToolCallingChat):
    """A chat model whose replies come from scripted agents."""

    model: str = "scripted"
    agents: Mapping[str, Agent]
    """By the role that a prompt opens with: "You are the <role>"."""

    @property
    def _llm_type(self) -> str:
        return "scripted"

    def _generate(
        self,
        messages: list[BaseMessage],
        stop: list[str] | None = None,
        run_manager: Any = None,
        **options: Any,
    ) -> ChatResult:
        prompt = "\n\n".join(message.text for message in messages)
        reply = self._addressed_by(prompt)(prompt)
        if isinstance(reply, Call):
            call = {"name": reply.name, "args": reply.arguments, "id": uuid.uuid4().hex}
            message = AIMessage("", tool_calls=[call])
        else:
            message = AIMessage(reply)
        return ChatResult(generations=[ChatGeneration(message=message)])

    def _addressed_by(self, prompt: str) -> Agent:
        for role, agent in self.agents.items():
            if prompt.startswith(f"You are the {role}"):
                return agent
        raise LookupError(f"No scripted agent answers a prompt that begins {prompt[:40]!r}.")


def find(pattern: str, prompt: str) -> str:
    """What the pattern's group first matches in the prompt; empty if it matches nowhere."""
    match = re.search(pattern, prompt, re.MULTILINE)
    return match[1] if match else ""
