"""A model that judges traces, reached through LiteLLM. `JudgeSession` decides what to send it."""

from __future__ import annotations

import contextvars
import math
import os
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from recovery.errors import UsageError
from recovery.values import Message, Usage

UNKNOWN_WINDOW = 4096
SMALLEST_WINDOW = 1024
CHARS_PER_TOKEN = 3
# Tokenizers differ, and LiteLLM's default one is among the most compact.
_TOKENIZER_MARGIN = 1.3


@dataclass(frozen=True)
class Completion:
    """The reply to one request, and what it cost."""

    text: str
    usage: Usage
    cut_off: bool


class Judge:
    """A LiteLLM model for diagnosing failures and writing guidance. Runs may share one.

    `api_base` and `api_key` default to the provider's environment variables. `window` is the
    tokens that one request may hold, reply included: by default LiteLLM's figure for the model,
    else 4,096. A request gets `timeout` seconds and, after a transient error, `retries` more
    tries; then the diagnosis rests on evidence alone. One diagnosis has at most `concurrency`
    requests open. Other keywords, such as `seed`, go to `litellm.completion`.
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
        self._window = window
        self._options = options

    def __repr__(self) -> str:
        return f"Judge({self.model!r})"

    @property
    def window(self) -> int:
        return self._window or self._facts.get("max_input_tokens") or UNKNOWN_WINDOW

    def shrink(self, refused: int) -> bool:
        """Learn that a request of `refused` tokens was too long. False if none can be shorter."""
        self._window = max(SMALLEST_WINDOW, min(self.window, refused // 2))
        return self._window < refused

    @property
    def reasons(self) -> bool:
        """Whether hidden reasoning draws on the reply's tokens."""
        return bool(self._facts.get("supports_reasoning"))

    @property
    def longest_reply(self) -> int:
        return int(self._options.get("max_tokens") or self._facts.get("max_output_tokens") or 8192)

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
        """Send exactly one request. Raises what LiteLLM raises."""
        request = {
            "temperature": None if self.reasons else 0,
            "drop_params": True,
            **self._options,
            "model": self.model,
            "messages": messages,
            "api_base": self.api_base,
            "api_key": self._api_key or self._placeholder_key(),
            "response_format": response_format,
            "max_tokens": max_tokens,
            "timeout": timeout,
            "max_retries": 0,
            "num_retries": 0,
        }
        # In an empty context, an enclosing supervised run neither records nor guides this call.
        response = contextvars.Context().run(_litellm().completion, **request)
        choice = response.choices[0] if response.choices else None
        text = (choice.message.content if choice else None) or ""
        billed = getattr(response, "usage", None)
        usage = self.priced(
            getattr(billed, "prompt_tokens", 0)
            or sum(self.count(message["content"]) for message in messages),
            getattr(billed, "completion_tokens", 0) or min(self.count(text), max_tokens),
        )
        return Completion(text, usage, cut_off=bool(choice and choice.finish_reason == "length"))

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


def _litellm() -> Any:
    # Otherwise the import fetches a price list, and every error prints a help text.
    os.environ.setdefault("LITELLM_LOCAL_MODEL_COST_MAP", "True")
    import litellm

    litellm.suppress_debug_info = True
    return litellm
