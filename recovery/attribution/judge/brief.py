"""Asks a judge one question that is about no trace, with a session's retries and checks."""

from __future__ import annotations

from typing import Any

from recovery.attribution.context import Context
from recovery.attribution.judge.budget import NoAnswer
from recovery.attribution.judge.replies import json_schema, outline
from recovery.attribution.judge.session import _REASONING_TOKENS, JudgeSession, Question, _Request
from recovery.attribution.judge_client import Judge
from recovery.values import Diagnosis, Failure, Trace

_REPLY_TOKENS = 300
_LEAST_SHOWN = 200


class BriefSession(JudgeSession):
    """A session whose prompt is a role, what the question shows, and the question."""

    shows = "the question"
    """What an error says there was no room for."""

    def __init__(self, judge: Judge, role: str, *, tokens: int | None = None) -> None:
        context = Context(tokens=tokens)
        super().__init__(Trace(), Failure(kind="", message=""), context, judge, Diagnosis())
        self._role = role

    def _fit(self, question: Question[Any], reminder: str, reply_scale: int) -> _Request:
        judge, schema = self.judge, json_schema(question.shape, {})
        reasons = judge.reasons
        reply = (_REPLY_TOKENS + reasons * _REASONING_TOKENS) * reply_scale
        reply = min(reply, judge.longest_reply, self.window // 2)
        closing = f"{question.text}\nAnswer in JSON: {outline(schema)}{reminder}"
        room = self.window - reply
        chars = room * 4
        while chars >= _LEAST_SHOWN:
            shown = question.show(chars)
            messages = [
                {"role": "system", "content": self._role},
                {"role": "user", "content": f"{shown}\n\n{closing}"},
            ]
            if (tokens := self._count(messages)) <= room:
                most = judge.priced(tokens, reply)
                return _Request(messages, schema, reply, tokens + reply, most, reasons)
            chars = int(min(chars, len(shown)) * min(0.9, room / tokens))
        raise NoAnswer(f"has no room for {self.shows} in {self.window} tokens")
