"""Turns a list of messages into a trace with one step for each."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence
from typing import Any

from recovery.errors import UsageError
from recovery.logs.calls import add_reply, add_tool_call
from recovery.logs.files import check_length
from recovery.logs.importer import LoggedTrace
from recovery.logs.messages import LoggedMessage, is_message, read_message
from recovery.logs.parts import Request, Result
from recovery.logs.pending import Pending
from recovery.values import Step

_ADDRESSEE = re.compile(r"\(\s*(?:->|→)([^()]+)\)\s*$")

_MOST_PASSED_OVER = 100
_Waiting = Pending[tuple[str, Request]]


def read_messages(items: Sequence[Any]) -> list[LoggedMessage]:
    """Every item as a message. Skipping one would shift the index of all that follow."""
    check_length(len(items), "messages")
    for index, item in enumerate(items):
        if not is_message(item):
            raise UsageError(f'message {index} has no role. Give it a "role", or remove it.')
    return [_with_speaker(read_message(item)) for item in items]


def agent_name(speaker: str) -> str:
    """The name without a note such as ` (thought)` or ` (-> Coder)`."""
    return speaker.partition(" (")[0].strip() or speaker


def _with_speaker(message: LoggedMessage) -> LoggedMessage:
    if message.role not in ("system", "user", "assistant", "tool"):
        message.name, message.role = message.name or message.role, "assistant"
    if message.name:
        if addressee := _ADDRESSEE.search(message.name):
            message.to = addressee[1].strip()
        message.name = agent_name(message.name)
    return message


def conversation_trace(
    messages: Sequence[LoggedMessage], *, source: str, task: Any = None
) -> LoggedTrace:
    steps: list[Step] = []
    visits: Counter[str] = Counter()
    waiting: _Waiting = Pending()
    for index, message in enumerate(messages):
        agent = node = message.name or message.role
        answered = [(result, _claim(result, waiting)) for result in message.results]
        if message.role == "tool" and answered:
            node = _tool(*answered[0])
            agent = answered[0][1][0] if answered[0][1] else node
        if message.requests:
            # An unanswered request without an id must not be matched with this message's results.
            waiting.trim(("no id", None), 0)
            waiting.trim(("tool", None), _MOST_PASSED_OVER)
        for request in message.requests:
            waiting.add((agent, request), _keys(request))
        step = Step(
            index=index,
            node=node,
            path=(node,),
            agent=agent,
            lane=node,
            visit=visits[node],
            turn=index,
            role=message.role,
            output=message.content,
            goto=(message.to,) if message.to else (),
        )
        if message.role not in ("user", "system", "tool") or message.requests:
            add_reply(step, message)
        for result, asked in answered:
            arguments = asked[1].call.arguments if asked else None
            add_tool_call(step, _tool(result, asked), arguments, result)
        steps.append(step)
        visits[node] += 1
    if not task:
        task = next((step.output for step in steps if step.role == "user"), None)
    replies = (step.output for step in reversed(steps) if step.model_calls and step.output)
    return LoggedTrace(steps=steps, inputs=task, output=next(replies, None), source=source)


def _claim(result: Result, waiting: _Waiting) -> tuple[str, Request] | None:
    """The agent and request that a result answers: by id, else the oldest of its tool."""
    if not result.id:
        return waiting.take(("tool", result.tool))
    return waiting.take(("id", result.id)) or waiting.take(("no id", result.tool))


def _keys(request: Request) -> list[tuple[str, str | None]]:
    """What `_claim` finds a request by. A result that names no tool looks under None."""
    tools = (request.call.name, None)
    by_id: list[tuple[str, str | None]] = (
        [("id", request.id)] if request.id else [("no id", tool) for tool in tools]
    )
    return by_id + [("tool", tool) for tool in tools]


def _tool(result: Result, asked: tuple[str, Request] | None) -> str:
    return (asked[1].call.name if asked else None) or result.tool or "tool"
