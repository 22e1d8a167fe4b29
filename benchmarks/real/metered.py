"""The model as one arm sees it on one task. Every arm's tokens are counted here, alike."""

from __future__ import annotations

import math

from benchmarks.real.client import CachedChat
from demos.chat import Json
from recovery.values.plain import digest


class OutOfTokens(Exception):
    """The arm has spent its budget."""


class MeteredChat(CachedChat):
    """For calls made one at a time."""

    suite_seed: int = 0
    note: str = ""
    """Added to the end of every prompt."""
    token_limit: float = math.inf
    tokens: int = 0
    calls: int = 0
    outage: str | None = None
    """Why the model gave no reply, which is no mistake of an agent's."""

    def complete(self, request: Json) -> Json:
        if self.tokens >= self.token_limit:
            raise OutOfTokens
        *earlier, last = request["messages"]
        if self.note:
            last = {**last, "content": f"{last['content']}\n\n{self.note}"}
        request = {**request, "messages": [*earlier, last]}
        # Under one seed a slightly changed prompt tends to get its old reply: no fresh sample.
        self.seed = int(digest([self.suite_seed, request])[:5], 16)
        try:
            reply = super().complete(request)
        except Exception as error:
            self.outage = f"{type(error).__name__}: {error}"
            raise
        spent = reply["input_tokens"] + reply["output_tokens"]
        if not spent:
            self.outage = "its reply reports no tokens, so that no budget can be kept"
        self.tokens += spent
        self.calls += 1
        return reply
