"""A model's real replies, saved by request, and a chat model that draws on them."""

from __future__ import annotations

import hashlib
import json
import random
import threading
from collections import Counter, defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, convert_to_openai_messages
from langchain_core.messages.tool import default_tool_parser
from langchain_core.outputs import ChatGeneration, ChatResult
from pydantic import Field, PrivateAttr

from demos.chat import Json, ToolCallingChat, load_litellm
from recovery.errors import UsageError

SAMPLES = 6
"""The replies to a request that each trial takes in its own order. Any more follow those."""
_SETTINGS = {"temperature": 0.7, "max_tokens": 80}

Server = Callable[[Json], Json]
"""Answers a request in OpenAI's format with a reply as the bank keeps it."""


def served(model: str, api_base: str | None) -> Server:
    def complete(request: Json) -> Json:
        key = {"api_key": "none"} if api_base else {}
        response = load_litellm().completion(
            model=model, api_base=api_base, logprobs=True, timeout=3600, **key, **request
        )
        choice = response.choices[0]
        calls = (call.function for call in choice.message.tool_calls or ())
        tokens = choice.logprobs.content if getattr(choice, "logprobs", None) else None
        return {
            "text": choice.message.content or "",
            "calls": [{"name": call.name, "arguments": call.arguments} for call in calls],
            "finish": choice.finish_reason,
            "read": response.usage.prompt_tokens,
            "written": response.usage.completion_tokens,
            "least_logprob": round(min((each.logprob for each in tokens or ()), default=0), 3),
        }

    return complete


class Bank:
    """A JSON Lines file with one reply on each line. With a server, it adds those that it lacks."""

    def __init__(self, path: Path, server: Server | None = None) -> None:
        self._path, self._server = path, server
        self._lock = threading.Lock()
        self._asking: dict[str, threading.Lock] = defaultdict(threading.Lock)
        lines = path.read_text(encoding="utf-8").splitlines() if path.exists() else []
        self._replies: dict[str, Json] = {each["id"]: each for each in map(json.loads, lines)}

    def reply(self, request: Json, sample: int) -> Json:
        id = f"{request_key(request)}/{sample}"
        with self._lock:
            asking = self._asking[id]
        with asking:
            if id not in self._replies:
                self._add(id, request)
        return self._replies[id]

    def _add(self, id: str, request: Json) -> None:
        if self._server is None:
            asked = json.dumps(request["messages"][-1]["content"])[:200]
            raise LookupError(f"{self._path} has no reply to {asked}")
        # Under one seed a slightly changed prompt tends to get its old reply.
        seed = random.Random(id).getrandbits(31)
        reply = {"id": id, **self._server({**request, "seed": seed})}
        self._path.parent.mkdir(parents=True, exist_ok=True)
        with self._lock, self._path.open("a", encoding="utf-8") as file:
            file.write(json.dumps(reply, separators=(",", ":")) + "\n")
        self._replies[id] = reply


def request_key(request: Json) -> str:
    return hashlib.sha256(json.dumps(request, sort_keys=True).encode()).hexdigest()[:12]


class BankedChat(ToolCallingChat):
    """The model as one arm meets it in one trial. Every arm's tokens are counted here, alike.

    A request that is sent again gets its next reply, as from a provider. The model does not say
    what its temperature is, so the search has to find out that it varies.
    """

    bank: Any = Field(exclude=True, repr=False)
    trial: int = 0
    first_sample: int = 0
    shuffled: frozenset[str] | None = None
    """The requests whose replies come in an order of the trial's own; None for all.

    The others are answered from their first reply on, so that trials share the replies to a
    repair's wording. Replies are independent samples, so neither order favours an arm.
    """
    note: str = ""
    """Added to the end of the last user message of every prompt."""
    logprobs: bool = False
    """Whether a reply tells how likely its least likely token was."""

    _sent: Counter[str] = PrivateAttr(default_factory=Counter)
    _spent: list[int] = PrivateAttr(default_factory=list)
    _lock: threading.Lock = PrivateAttr(default_factory=threading.Lock)
    _outage: str | None = PrivateAttr(None)

    @property
    def _llm_type(self) -> str:
        return "banked"

    @property
    def tokens(self) -> int:
        return sum(self._spent)

    @property
    def requests(self) -> set[str]:
        return set(self._sent)

    def check_answered(self) -> None:
        """A workflow takes a missing reply for a failure of its own, and that must not count."""
        if self._outage:
            raise UsageError(
                f"{self._outage.rstrip('.')}. Serve the model and name it with --model and "
                "--api-base. The same command then goes on."
            )

    def _generate(
        self,
        messages: list[BaseMessage],
        stop: list[str] | None = None,
        run_manager: Any = None,
        **options: Any,
    ) -> ChatResult:
        request = {"messages": self._prompt(messages), **_SETTINGS, **options}
        key = request_key(request)
        with self._lock:
            draw = self.first_sample + self._sent[key]
            self._sent[key] += 1
        if 0 <= draw < SAMPLES and (self.shuffled is None or key in self.shuffled):
            draw = random.Random(f"{key}/{self.trial}").sample(range(SAMPLES), SAMPLES)[draw]
        try:
            reply = self.bank.reply(request, draw)
        except Exception as error:
            self._outage = str(error)
            raise
        self._spent.append(reply["read"] + reply["written"])
        return ChatResult(generations=[ChatGeneration(message=self._message(reply, messages))])

    def _prompt(self, messages: list[BaseMessage]) -> list[Json]:
        prompt = convert_to_openai_messages(messages)
        if self.note:
            asking = [message for message in prompt if message["role"] == "user"][-1]
            asking["content"] += f"\n\n{self.note}"
        return prompt

    def _message(self, reply: Json, prompt: list[BaseMessage]) -> AIMessage:
        # A random id would make each later request of the conversation a new one.
        calls = [
            {"id": f"call-{len(prompt)}-{position}", "function": call}
            for position, call in enumerate(reply["calls"])
        ]
        valid, invalid = default_tool_parser(calls)
        metadata: Json = {"finish_reason": reply["finish"]}
        if self.logprobs:
            metadata["logprobs"] = {"content": [{"token": "", "logprob": reply["least_logprob"]}]}
        read, written = reply["read"], reply["written"]
        return AIMessage(
            reply["text"],
            tool_calls=valid,
            invalid_tool_calls=invalid,
            response_metadata=metadata,
            usage_metadata={
                "input_tokens": read,
                "output_tokens": written,
                "total_tokens": read + written,
            },
        )
