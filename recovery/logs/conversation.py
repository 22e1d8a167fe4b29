"""Turns a list of messages into a trace with one step for each."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence
from typing import Any

from recovery.errors import UsageError
from recovery.logs.files import check_length
from recovery.logs.messages import LoggedMessage, Request, Result, is_message, read_message
from recovery.logs.pending import Pending
from recovery.logs.results import reported_error
from recovery.values import ModelCall, Step, ToolCall, Trace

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
) -> Trace:
    steps: list[Step] = []
    visits: Counter[str] = Counter()
    waiting: _Waiting = Pending()
    for index, message in enumerate(messages):
        agent = node = message.name or message.role
        answered = [(result, _claim(result, waiting)) for result in message.results]
        tool_calls = [
            _tool_call(result, asked[1] if asked else None, order)
            for order, (result, asked) in enumerate(answered)
        ]
        if message.role == "tool" and answered:
            node = tool_calls[0].tool
            agent = answered[0][1][0] if answered[0][1] else node
        if message.requests:
            # An unanswered request without an id must not be matched with this message's results.
            waiting.trim(("no id", None), 0)
            waiting.trim(("tool", None), _MOST_PASSED_OVER)
        for request in message.requests:
            waiting.add((agent, request), _keys(request))
        steps.append(
            Step(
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
                model_calls=_model_calls(message),
                tool_calls=tool_calls,
            )
        )
        visits[node] += 1
    if not task:
        task = next((step.output for step in steps if step.role == "user"), None)
    replies = (step.output for step in reversed(steps) if step.model_calls and step.output)
    return Trace(steps=steps, inputs=task, output=next(replies, None), source=source)


def _model_calls(message: LoggedMessage) -> list[ModelCall]:
    if message.role in ("user", "system", "tool") and not message.requests:
        return []
    requests = [request.call for request in message.requests]
    return [
        ModelCall(reply=message.text, tool_requests=requests, finish_reason=message.finish_reason)
    ]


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


def _tool_call(result: Result, request: Request | None, order: int) -> ToolCall:
    return ToolCall(
        tool=(request.call.name if request else None) or result.tool or "tool",
        arguments=request.call.arguments if request else None,
        result=result.text,
        error=reported_error(result.text, failed=result.failed),
        order=order,
    )
