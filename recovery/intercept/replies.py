"""Reads the JSON that providers answer with, whole or as a stream's events."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from typing import Any

from recovery.intercept.bodies import ANTHROPIC, CHAT, Api
from recovery.intercept.calls import UNFINISHED, Reply, certainty, tool_request
from recovery.intercept.hosted import hosted_calls
from recovery.intercept.prices import Billing
from recovery.values import ToolRequest
from recovery.values.endings import more_exact

Json = dict[str, Any]
_RESPONSE_ENDS = ("response.completed", "response.incomplete")
_REASONING = ("reasoning", "reasoning_content", "thinking")
_PIECES = ("content", "arguments", "text", "partial_json", "delta", *_REASONING)
_PER_EVENT = ("sequence_number", "obfuscation", "created")
_LOCAL_CALLS = ("shell_call", "local_shell_call", "apply_patch_call", "computer_call")
_LOCAL_ARGUMENTS = ("action", "actions", "operation")


def read_body(api: Api, body: Json) -> Reply:
    reply = _read(api, body)
    reply.recording, reply.error = {"body": body}, error_in(body)
    return reply


def read_events(api: Api, events: Sequence[Json]) -> Reply:
    """Only a stream that came to its end is recorded."""
    fold = _fold_chat if api is CHAT else _fold_anthropic if api is ANTHROPIC else _fold_responses
    joined = _join(events)
    reply = _read(api, fold(joined))
    if reply.finish_reason:
        reply.recording = {"events": joined}
    elif events and (begun := events[0].get("response") or {}).get("background"):
        # It goes on without its stream.
        reply.background_id = begun.get("id")
    return reply


def is_last(event: Json) -> bool:
    return event.get("type") in (*_RESPONSE_ENDS, "message_stop")


def error_in(event: Json) -> str | None:
    """What an event or a whole body says went wrong, if it says so."""
    if event.get("type") == "response.failed":
        return str(event.get("response", {}).get("error"))
    # OpenRouter puts the error of the provider behind it in the choice.
    for holder in (event, *(event.get("choices") or ())[:1]):
        if holder.get("error"):
            return str(holder["error"])
    return f"{event.get('code')}: {event.get('message')}" if event.get("type") == "error" else None


def _read(api: Api, body: Json) -> Reply:
    read = _read_chat if api is CHAT else _read_anthropic if api is ANTHROPIC else _read_responses
    reply = read(body, body.get("usage") or {})
    reply.model = body.get("model")
    return reply


def _read_chat(body: Json, usage: Json) -> Reply:
    choice = (body.get("choices") or [{}])[0]
    message = choice.get("message") or {}
    calls = [*(message.get("tool_calls") or ())]
    if message.get("function_call"):
        calls.append({"function": message["function_call"]})
    # LiteLLM keeps a refusal among the fields that it has no name for.
    refusal = {**(message.get("provider_specific_fields") or {}), **message}.get("refusal")
    content = message.get("content") or refusal or ""
    reason = _finish_reason(choice)
    return Reply(
        text=content if isinstance(content, str) else _text(content),
        tool_requests=[_request(call.get("function") or call["custom"]) for call in calls],
        finish_reason="refusal" if reason and refusal else reason,
        certainty=certainty((choice.get("logprobs") or {}).get("content")),
        input_tokens=usage.get("prompt_tokens") or 0,
        output_tokens=usage.get("completion_tokens") or 0,
        billing=_openai_billing(body, {**usage, **(usage.get("prompt_tokens_details") or {})}),
    )


def _openai_billing(body: Json, details: Json) -> Billing:
    # The second name of each pair is LiteLLM's.
    lifetimes = details.get("cache_write_tokens_details")
    return Billing(
        cached=details.get("cached_tokens") or 0,
        caching=details.get("cache_write_tokens")
        or details.get("cache_creation_input_tokens")
        or 0,
        lifetimes=lifetimes or details.get("cache_creation_token_details") or {},
        service_tier=body.get("service_tier"),
    )


def _finish_reason(choice: Json) -> str | None:
    # OpenRouter keeps the provider's own word in the choice, and LiteLLM one level down.
    fields = {**choice, **(choice.get("provider_specific_fields") or {})}
    return more_exact(choice.get("finish_reason"), fields.get("native_finish_reason"))


def _read_responses(body: Json, usage: Json) -> Reply:
    items = body.get("output") or ()
    calls = [item for item in items if item.get("type") in ("function_call", "custom_tool_call")]
    calls += _local_calls(items)
    parts = [part for item in items if item.get("type") == "message" for part in item["content"]]
    reason = (body.get("incomplete_details") or {}).get("reason") or body.get("status")
    return Reply(
        text=_text(parts),
        tool_requests=[_request(call) for call in calls],
        finish_reason="refusal" if any(part.get("refusal") for part in parts) else reason,
        certainty=certainty(token for part in parts for token in part.get("logprobs") or ()),
        input_tokens=usage.get("input_tokens") or 0,
        output_tokens=usage.get("output_tokens") or 0,
        billing=_openai_billing(body, usage.get("input_tokens_details") or {}),
        background_id=body.get("id") if body.get("status") in UNFINISHED else None,
        hosted=hosted_calls(items),
    )


def _local_calls(items: Sequence[Json]) -> list[Json]:
    """Calls of OpenAI's own tools that the caller is to run. One that it ran has its output."""
    answered = {item.get("call_id") for item in items if item.get("type") == "shell_call_output"}
    return [
        {
            "name": item["type"].removesuffix("_call"),
            "arguments": {key: item[key] for key in _LOCAL_ARGUMENTS if item.get(key)},
        }
        for item in items
        if item.get("type") in _LOCAL_CALLS and item.get("call_id") not in answered
    ]


def _read_anthropic(body: Json, usage: Json) -> Reply:
    blocks = body.get("content") or ()
    cached = usage.get("cache_read_input_tokens") or 0
    caching = usage.get("cache_creation_input_tokens") or 0
    return Reply(
        text=_text(blocks),
        tool_requests=[
            tool_request(block.get("name"), block.get("partial_json") or block.get("input"))
            for block in blocks
            if block.get("type") == "tool_use"
        ],
        finish_reason=body.get("stop_reason"),
        input_tokens=(usage.get("input_tokens") or 0) + cached + caching,
        output_tokens=usage.get("output_tokens") or 0,
        billing=Billing(cached, caching, usage.get("cache_creation") or {}),
        hosted=hosted_calls(blocks),
    )


def _text(blocks: Sequence[Json]) -> str:
    return "".join(block.get("text") or block.get("refusal") or "" for block in blocks)


def _request(call: Json) -> ToolRequest:
    if "input" in call:  # A custom tool takes free text.
        return ToolRequest(name=call.get("name") or "", arguments=call["input"])
    return tool_request(call.get("name"), call.get("arguments"))


def _append(whole: Json, piece: Json, keys: Sequence[str]) -> None:
    for key in keys:
        if isinstance(piece.get(key), str):
            whole[key] = (whole.get(key) or "") + piece[key]


def _fold_chat(events: Sequence[Json]) -> Json:
    body: Json = {}
    message: Json = {}
    calls: dict[Any, Json] = {}
    finish_reason = None
    tokens: list[Json] = []
    for event in events:
        body.update(
            {key: event[key] for key in ("model", "usage", "service_tier") if event.get(key)}
        )
        for choice in event.get("choices") or ():
            if choice.get("index"):
                continue
            delta = choice.get("delta") or {}
            finish_reason = _finish_reason(choice) or finish_reason
            tokens += (choice.get("logprobs") or {}).get("content") or ()
            _append(message, delta, ("content", "refusal"))
            legacy = [{"function": delta["function_call"]}] if delta.get("function_call") else []
            for call in delta.get("tool_calls") or legacy:
                whole = calls.setdefault(call.get("index", call.get("id")), {"name": ""})
                piece = call.get("function") or call.get("custom") or {}
                whole["name"] = piece.get("name") or whole["name"]
                _append(whole, piece, ("arguments", "input"))
    message["tool_calls"] = [{"function": call} for call in calls.values()]
    choice = {"message": message, "finish_reason": finish_reason, "logprobs": {"content": tokens}}
    return {**body, "choices": [choice]}


def _fold_responses(events: Sequence[Json]) -> Json:
    if events and events[-1].get("type") in _RESPONSE_ENDS:
        return dict(events[-1]["response"])
    pieces = [{"text": e["delta"]} for e in events if e.get("type") == "response.output_text.delta"]
    items = {event.get("output_index"): event["item"] for event in events if "item" in event}
    hosted = [item for item in items.values() if item.get("type") == "mcp_call"]
    return {"output": [*hosted, {"type": "message", "content": pieces}]}


def _fold_anthropic(events: Sequence[Json]) -> Json:
    body: Json = {}
    usage: Json = {}
    blocks: dict[int, Json] = {}
    for event in events:
        kind = event.get("type")
        if kind == "message_start":
            body.update(event["message"])
            usage.update(body.get("usage") or {})
        elif kind == "content_block_start":
            blocks[event["index"]] = dict(event["content_block"])
        elif kind == "content_block_delta":
            _append(blocks[event["index"]], event["delta"], ("text", "partial_json"))
        elif kind == "message_delta":
            body.update(event["delta"])
            usage.update({k: v for k, v in (event.get("usage") or {}).items() if v is not None})
    return {**body, "usage": usage, "content": list(blocks.values())}


def _join(events: Sequence[Json]) -> list[Json]:
    """The same stream in few events: neighbours that differ only in their piece of text join."""
    runs: list[tuple[Json, tuple[Json, str] | None, list[str]]] = []
    previous = None
    for original in events:
        event = copy.deepcopy(original)
        slot, shape, piece = _slot(event), None, ""
        if slot is not None:
            holder, key = slot
            piece, holder[key] = holder[key], ""
            shape = key, {name: value for name, value in event.items() if name not in _PER_EVENT}
        if shape is not None and shape == previous:
            runs[-1][2].append(piece)
        else:
            runs.append((event, slot, [piece]))
        previous = shape
    for _, slot, pieces in runs:
        if slot is not None:
            slot[0][slot[1]] = "".join(pieces)
    return [event for event, _, _ in runs]


def _slot(event: Json) -> tuple[Json, str] | None:
    """Where an event keeps its one piece of text, if it holds nothing else that adds up."""
    holder = event
    if len(event.get("choices") or ()) == 1:
        holder = event["choices"][0]
    if holder.get("logprobs") or "delta" not in holder:
        return None
    if isinstance(holder["delta"], dict):
        holder = holder["delta"]
        # Fields such as `reasoning` add up too, and two equal pieces of one are not the same piece.
        if sum(bool(value) for key, value in holder.items() if key not in ("role", "type")) > 1:
            return None
    if calls := holder.get("tool_calls"):
        if len(calls) > 1:
            return None
        holder = calls[0].get("function") or {}
    keys = [key for key in _PIECES if holder.get(key) and isinstance(holder[key], str)]
    return (holder, keys[0]) if len(keys) == 1 else None
