"""Holds one diagnosis, with its concurrent requests, to what is left of the run's budget.

A request is sent only if its prompt, at a high estimate, and its longest reply both fit. A provider
that counts over 30% more tokens than the `cl100k` tokenizer can overrun once. Failed requests and
unusable replies are paid for too.
"""

from __future__ import annotations

import math
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from recovery.attribution.context import Context
from recovery.attribution.judge_client import Judge
from recovery.values import Usage


class NoAnswer(Exception):
    """The judge gave no usable answer. The message completes "The judge ..."."""


class OutOfBudget(NoAnswer):
    """The next request would cost more than the run has left."""

    def __init__(self, what: str) -> None:
        super().__init__(f"needs more {what} than the budget has left")


class Budget:
    """The tokens, money and time that one diagnosis may still spend."""

    def __init__(self, judge: Judge, context: Context) -> None:
        self.spent = Usage()
        self._judge = judge
        self._tokens = math.inf if context.tokens is None else context.tokens
        self._cost = math.inf if context.cost_usd is None else context.cost_usd
        self._deadline = judge.clock() + (math.inf if context.seconds is None else context.seconds)
        self._reserved: list[Usage] = []
        self._settled = threading.Condition()

    @property
    def seconds(self) -> float:
        return self._deadline - self._judge.clock()

    def affordable(self, reply: int, requests: int = 1) -> float:
        """The tokens, prompt and `reply` together, that each of so many requests may take."""
        tokens = (self._tokens - self.spent.tokens) / requests
        if prices := self._judge.prices:
            for_prompt = (self._cost - self.spent.cost_usd) / requests - reply * prices[1]
            tokens = min(tokens, reply + for_prompt / max(prices[0], 1e-15))
        return tokens

    @contextmanager
    def reserve(self, most: Usage) -> Iterator[None]:
        """Set aside the most that a request can cost, waiting for open ones if need be."""
        with self._settled:
            while short := self._shortage(Usage.total([self.spent, most, *self._reserved])):
                if not self._reserved:
                    raise OutOfBudget(short)
                self._settled.wait()
            self._reserved.append(most)
        try:
            yield
        finally:
            with self._settled:
                self._reserved.remove(most)
                self._settled.notify_all()

    def charge(self, usage: Usage) -> None:
        with self._settled:
            self.spent += usage

    def _shortage(self, total: Usage) -> str | None:
        if self.seconds <= 0:
            return "time"
        if total.tokens > self._tokens:
            return "tokens"
        return "money" if self._judge.prices and total.cost_usd > self._cost else None
