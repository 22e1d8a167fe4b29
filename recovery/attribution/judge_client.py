"""A model that judges traces, reached through LiteLLM. `JudgeSession` decides what to send it."""

from __future__ import annotations

import contextvars
import math
import os
import re
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from recovery.detect import describe_error
from recovery.errors import UsageError
from recovery.values import Message, Usage
from recovery.values.endings import ending_of

UNKNOWN_WINDOW = 4096
SMALLEST_WINDOW = 1024
CHARS_PER_TOKEN = 3
# Tokenizers differ, and LiteLLM's default one is among the most compact.
_TOKENIZER_MARGIN = 1.3
# Ollama sets memory aside for the whole window, so a model's trained length is no default.
_OLLAMA_WINDOW = 8192
_NAMED_PARAMETER = re.compile(r"\b(max_completion_tokens|temperature)\b")


@dataclass(frozen=True)
class Completion:
    """The reply to one request, and what it cost."""

    text: str
    usage: Usage
    cut_off: bool
    prompt_cut: bool = False
    """The server read only a part of the prompt, and reported no error."""


class Judge:
    """A LiteLLM model for diagnosing failures and writing guidance. Runs may share one.

    `api_base` and `api_key` default to the provider's environment variables. `window` is the
    tokens that one request may hold, reply included: by default LiteLLM's figure for the model,
    else 4,096. Ollama is asked to serve that window, which there is at most 8,192 by default.
    A request gets `timeout` seconds and, after a transient error, `retries` more tries; then the
    diagnosis rests on evidence alone. One diagnosis has at most `concurrency` requests open.
    Other keywords, such as `seed`, go to `litellm.completion`.
    """

    def __init__(
        self,
        model: str,
        *,
        api_base: str | None = None,
        api_key: str | None = None,
        window: int | None = None,
        timeout: float = 120.0,
        retries: int = 2,
        concurrency: int = 4,
        sleep: Callable[[float], None] = time.sleep,
        clock: Callable[[], float] = time.monotonic,
        **options: Any,
    ) -> None:
        if not isinstance(model, str) or not model.strip():
            raise UsageError(
                f"Judge: the model is {model!r}. Give a LiteLLM name such as 'openai/gpt-4.1'."
            )
        if window is not None and window < SMALLEST_WINDOW:
            raise UsageError(
                f"Judge: a window of {window} tokens cannot hold a question and its answer. "
                f"Give at least {SMALLEST_WINDOW}."
            )
        if timeout <= 0 or retries < 0 or concurrency < 1:
            raise UsageError(
                "Judge: timeout must be above 0, retries at least 0 and concurrency at least 1."
            )
        self.model = model.strip()
        self.api_base = api_base
        self.timeout = timeout
        self.retries = retries
        self.concurrency = concurrency
        self.sleep = sleep
        self.clock = clock
        self.reply_format = "json_schema"
        """The strictest `response_format` that the endpoint is not known to refuse."""
        self._api_key = api_key
        self._window = min(filter(None, [window, options.get("num_ctx")]), default=None)
        self._options = options
        self._seen_to_reason = False
        self._objections: frozenset[str] = frozenset()
        """The parameters that the endpoint has named in refusing a request."""

    def __repr__(self) -> str:
        return f"Judge({self.model!r})"

    @property
    def window(self) -> int:
        if self._window:
            return self._window
        listed: int = self._facts.get("max_input_tokens") or UNKNOWN_WINDOW
        return min(listed, _OLLAMA_WINDOW) if self._is_ollama else listed

    @property
    def _is_ollama(self) -> bool:
        provider = self._options.get("custom_llm_provider") or self.model.partition("/")[0]
        return provider in ("ollama", "ollama_chat")

    def shrink(self, refused: int) -> bool:
        """Learn that a request of `refused` tokens was too long. False if none can be shorter."""
        self._window = max(SMALLEST_WINDOW, min(self.window, refused // 2))
        return self._window < refused

    @property
    def reasons(self) -> bool:
        """Whether hidden reasoning draws on the reply's tokens.

        LiteLLM does not list a deployment's or a gateway's name, so this is also learnt.
        """
        return self._seen_to_reason or bool(self._facts.get("supports_reasoning"))

    @property
    def longest_reply(self) -> int:
        given = self._options.get("max_completion_tokens") or self._options.get("max_tokens")
        return int(given or self._facts.get("max_output_tokens") or 8192)

    @property
    def prices(self) -> tuple[float, float] | None:
        """Dollars for a token read and for a token written, where known."""
        for source in (self._options, self._facts):
            read, written = source.get("input_cost_per_token"), source.get("output_cost_per_token")
            if read or written:
                return read or 0.0, written or 0.0
        return None

    def priced(self, input_tokens: int, output_tokens: int) -> Usage:
        read, written = self.prices or (0.0, 0.0)
        return Usage(
            model_calls=1,
            input_tokens=input_tokens,
            output_tokens=output_tokens,
            cost_usd=input_tokens * read + output_tokens * written,
        )

    def count(self, text: str) -> int:
        """A high estimate of the tokens in `text`."""
        # Naming the model would make LiteLLM download a tokenizer for some.
        tokens: int = _litellm().token_counter(text=text)
        return math.ceil(max(tokens * _TOKENIZER_MARGIN, len(text) / CHARS_PER_TOKEN))

    def complete(
        self,
        messages: list[Message],
        response_format: dict[str, Any] | None,
        max_tokens: int,
        timeout: float,
    ) -> Completion:
        """Get one reply. Raises what LiteLLM raises."""
        request = {"messages": messages, "response_format": response_format, "timeout": timeout}
        response = self._send(request, max_tokens)
        choice = response.choices[0] if response.choices else None
        text = (choice.message.content if choice else None) or ""
        cut_off = choice is not None and ending_of(choice.finish_reason) == "cut_off"
        if _shows_reasoning(response, text, cut_off):
            self._seen_to_reason = True
        prompt = "\n".join(message["content"] for message in messages)
        billed = getattr(response, "usage", None)
        read = getattr(billed, "prompt_tokens", 0)
        usage = self.priced(
            read or self.count(prompt),
            getattr(billed, "completion_tokens", 0) or min(self.count(text), max_tokens),
        )
        prompt_cut = SMALLEST_WINDOW <= read < _fewest_tokens(prompt)
        return Completion(text, usage, cut_off, prompt_cut)

    def _send(self, request: dict[str, Any], max_tokens: int) -> Any:
        """Send the request, and again without a parameter that reasoning models refuse."""
        while True:
            objections = self._objections
            keywords = {**self._keywords(max_tokens, objections), **request}
            try:
                # In an empty context, an enclosing supervised run neither records nor guides this.
                return contextvars.Context().run(_litellm().completion, **keywords)
            except Exception as raised:
                error = describe_error(raised)
                named = set(_NAMED_PARAMETER.findall(error.message)) - objections
                if error.condition != "bad_request" or not named:
                    raise
                self._objections |= named

    def _keywords(self, max_tokens: int, objections: frozenset[str]) -> dict[str, Any]:
        newer = "max_completion_tokens" in {*objections, *self._options}
        return {
            "temperature": None if self.reasons or "temperature" in objections else 0,
            "drop_params": True,
            # Ollama cuts a prompt in silence to the context that it serves, by default 4,096.
            **({"num_ctx": self.window} if self._is_ollama else {}),
            **self._options,
            "model": self.model,
            "api_base": self.api_base,
            "api_key": self._api_key or self._placeholder_key(),
            "max_tokens": None if newer else max_tokens,
            "max_completion_tokens": max_tokens if newer else None,
            "max_retries": 0,
            "num_retries": 0,
        }

    def _placeholder_key(self) -> str | None:
        """The OpenAI client insists on a key, even for a local server that wants none."""
        own_server = (
            self.api_base or os.environ.get("OPENAI_BASE_URL") or os.environ.get("OPENAI_API_BASE")
        )
        has_key = os.environ.get("OPENAI_API_KEY") or _litellm().api_key or _litellm().openai_key
        return "none" if self.model.startswith("openai/") and own_server and not has_key else None

    @cached_property
    def _facts(self) -> dict[str, Any]:
        try:
            return dict(_litellm().get_model_info(self.model, api_base=self.api_base))
        except Exception:  # LiteLLM raises a bare Exception for a model that it does not list.
            return {}


def _fewest_tokens(prompt: str) -> float:
    """A count that no tokenizer goes below, in any language."""
    return min(len(prompt) / 6, 0.6 * int(_litellm().token_counter(text=prompt)))


def _shows_reasoning(response: Any, text: str, cut_off: bool) -> bool:
    details = getattr(getattr(response, "usage", None), "completion_tokens_details", None)
    thoughts = (getattr(choice.message, "reasoning_content", None) for choice in response.choices)
    # Some servers report no reasoning. The reply's tokens then run out before its JSON begins.
    never_began = cut_off and not text.lstrip().startswith(("{", "```"))
    return bool(getattr(details, "reasoning_tokens", 0)) or any(thoughts) or never_began


def _litellm() -> Any:
    # Otherwise the import fetches a price list, and every error prints a help text.
    os.environ.setdefault("LITELLM_LOCAL_MODEL_COST_MAP", "True")
    import litellm

    litellm.suppress_debug_info = True
    return litellm
