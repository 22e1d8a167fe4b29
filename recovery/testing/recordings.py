"""An injected reply, as the recording from which each client builds its own reply object."""

from __future__ import annotations

import json
import uuid
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from recovery.intercept.calls import tool_request
from recovery.testing.faults import Fault
from recovery.values import ModelCall

Json = dict[str, Any]


@dataclass
class _Answer:
    """An injected reply, before it is put in one client's format."""

    model: str
    text: str
    """The reply, or with `tool` the raw arguments."""
    tool: str | None
    id: str = field(default_factory=lambda: f"injected_{uuid.uuid4().hex[:16]}")


def recording(fault: Fault, call: ModelCall, client: str, parameters: Mapping[str, Any]) -> Json:
    reply, tool = fault.reply, fault.tool
    forced = parameters.get("tool_choice") not in (None, "auto", "none", {"type": "auto"})
    if tool is None and not isinstance(reply, str) and forced and call.tools:
        # Structured output by way of a tool, which stands after the agent's own.
        tool = call.tools[-1]
    answer = _Answer(call.model, reply if isinstance(reply, str) else json.dumps({**reply}), tool)
    # LangChain's clients go by their class, and the others by library and API.
    api = client.partition(" ")[2]
    if not api:
        return _langchain(answer, parsed=parameters.get("response_format") is not None)
    body, events = _APIS[api](answer)
    return {"events": events} if parameters.get("stream") else {"body": body}


def _langchain(answer: _Answer, *, parsed: bool) -> Json:
    request = tool_request(answer.tool, answer.text)
    call = {"name": answer.tool, "args": request.arguments, "id": answer.id}
    record: Json
    if answer.tool and request.error:
        record = {"message": {"invalid_tool_calls": [{**call, "error": request.error}]}}
    elif answer.tool:
        record = {"message": {"tool_calls": [call]}}
    elif parsed:
        extras = {"parsed": request.arguments}
        record = {"message": {"content": answer.text, "additional_kwargs": extras}, "typed": True}
    else:
        record = {"message": {"content": answer.text}}
    return {"generations": [record]}


def _chat(answer: _Answer) -> tuple[Json, list[Json]]:
    message: Json = {"role": "assistant", "content": None if answer.tool else answer.text}
    if answer.tool:
        function = {"name": answer.tool, "arguments": answer.text}
        call = {"index": 0, "id": answer.id, "type": "function", "function": function}
        message["tool_calls"] = [call]
    head = {"id": answer.id, "created": 0, "model": answer.model}
    ending = {"index": 0, "finish_reason": "tool_calls" if answer.tool else "stop"}
    choices = [{"index": 0, "delta": message, "finish_reason": None}, {**ending, "delta": {}}]
    usage = {"prompt_tokens": 0, "completion_tokens": 0, "total_tokens": 0}
    whole = {"object": "chat.completion", "choices": [{**ending, "message": message}]}
    return {**head, **whole, "usage": usage}, [
        {**head, "object": "chat.completion.chunk", "choices": [choice]} for choice in choices
    ]


def _responses(answer: _Answer) -> tuple[Json, list[Json]]:
    at = {"item_id": answer.id, "output_index": 0}
    item: Json = {"id": answer.id, "status": "completed"}
    empty: Json
    if answer.tool:
        empty = {"arguments": ""}
        item |= {"type": "function_call", "call_id": answer.id, "name": answer.tool}
        item["arguments"] = answer.text
        pieces = [{"type": "response.function_call_arguments.delta", **at, "delta": answer.text}]
    else:
        empty, part = {"content": []}, {"type": "output_text", "text": "", "annotations": []}
        item |= {"type": "message", "role": "assistant", "content": [{**part, "text": answer.text}]}
        at |= {"content_index": 0, "logprobs": []}
        pieces = [
            {"type": "response.content_part.added", **at, "part": part},
            {"type": "response.output_text.delta", **at, "delta": answer.text},
            {"type": "response.output_text.done", **at, "text": answer.text},
        ]
    head = {"id": answer.id, "object": "response", "created_at": 0, "model": answer.model}
    body = {**head, "status": "completed", "output": [item]}
    events: list[Json] = [
        {"type": "response.created", "response": {**head, "status": "in_progress", "output": []}},
        {"type": "response.output_item.added", "output_index": 0, "item": {**item, **empty}},
        *pieces,
        {"type": "response.output_item.done", "output_index": 0, "item": item},
        {"type": "response.completed", "response": body},
    ]
    return body, [{**event, "sequence_number": number} for number, event in enumerate(events)]


def _anthropic(answer: _Answer) -> tuple[Json, list[Json]]:
    empty: Json
    if answer.tool:
        empty = {"type": "tool_use", "id": answer.id, "name": answer.tool, "input": {}}
        block = {**empty, "input": tool_request(answer.tool, answer.text).arguments}
        delta = {"type": "input_json_delta", "partial_json": answer.text}
    else:
        empty, block = {"type": "text", "text": ""}, {"type": "text", "text": answer.text}
        delta = {"type": "text_delta", "text": answer.text}
    usage = {"input_tokens": 0, "output_tokens": 0}
    head = {"id": answer.id, "type": "message", "role": "assistant", "model": answer.model}
    ending = {"stop_reason": "tool_use" if answer.tool else "end_turn"}
    return {**head, **ending, "content": [block], "usage": usage}, [
        {"type": "message_start", "message": {**head, "content": [], "usage": usage}},
        {"type": "content_block_start", "index": 0, "content_block": empty},
        {"type": "content_block_delta", "index": 0, "delta": delta},
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": ending, "usage": usage},
        {"type": "message_stop"},
    ]


_APIS = {"chat": _chat, "responses": _responses, "anthropic": _anthropic}
