"""Reads a LangChain chat model's reply, records it, and builds it again from the record."""

from __future__ import annotations

import contextlib
import copy
import json
import re
from typing import Any

from langchain_core.messages import AIMessage, AIMessageChunk, BaseMessage, message_chunk_to_message
from langchain_core.outputs import ChatGeneration, ChatGenerationChunk, ChatResult
from pydantic import BaseModel

from recovery.intercept.calls import UNFINISHED, Reply, certainty, tool_request
from recovery.intercept.hosted import hosted_calls
from recovery.intercept.prices import Billing
from recovery.values import ToolCall, ToolRequest
from recovery.values.endings import ending_of
from recovery.values.plain import plain

_FINISH_KEYS = ("finish_reason", "stop_reason", "stopReason", "done_reason", "status")
_REPEATED = re.compile(r"^(.+?)\1+$")


class _NotData(Exception):
    """The reply holds an object that JSON cannot stand in for."""


def read(result: ChatResult) -> Reply:
    reply = _describe(result.generations[0])
    with contextlib.suppress(_NotData):
        reply.recording = {"generations": [_record(each) for each in result.generations]}
        if result.llm_output:
            reply.recording["llm_output"] = plain(result.llm_output)
    return reply


def read_chunks(chunks: list[ChatGenerationChunk]) -> Reply:
    if not chunks:
        return Reply()
    return read(ChatResult.model_construct(generations=[_merge(chunks)]))


def _merge(chunks: list[ChatGenerationChunk]) -> ChatGenerationChunk:
    return chunks[0] + chunks[1:] if len(chunks) > 1 else chunks[0]


def _describe(generation: ChatGeneration) -> Reply:
    message = generation.message
    facts = {**(generation.generation_info or {}), **message.response_metadata}
    usage = getattr(message, "usage_metadata", None) or {}
    refusal = _refusal(message)
    return Reply(
        text=str(message.text) or refusal,
        tool_requests=_tool_requests(message),
        finish_reason="refusal" if refusal else _finish_reason(facts),
        certainty=_certainty(facts.get("logprobs")),
        input_tokens=usage.get("input_tokens") or 0,
        output_tokens=usage.get("output_tokens") or 0,
        billing=_billing(usage.get("input_token_details") or {}, facts.get("service_tier")),
        background_id=facts.get("id") if facts.get("status") in UNFINISHED else None,
        model=facts.get("model_name"),
        hosted=_hosted(message),
    )


def _billing(details: dict[str, Any], tier: str | None) -> Billing:
    # ChatOpenAI puts the service tier before these names.
    cached, caching = (
        details.get(name) or details.get(f"{tier}_{name}") or 0
        for name in ("cache_read", "cache_creation")
    )
    return Billing(cached, caching, details, tier)


def _refusal(message: BaseMessage) -> str:
    """The text with which one of OpenAI's models declined, wherever its client keeps that."""
    extras = message.additional_kwargs
    blocks = [block for block in message.content if isinstance(block, dict)]
    places = [extras, extras.get("provider_specific_fields"), *blocks]
    places += [block.get("value") for block in blocks if block.get("type") == "non_standard"]
    return "".join(str(each.get("refusal") or "") for each in places if isinstance(each, dict))


def _finish_reason(facts: dict[str, Any]) -> str | None:
    reasons = [
        (facts.get("incomplete_details") or {}).get("reason"),
        # Gemini gives no candidate, and so no finish reason, for a prompt that it blocks.
        (facts.get("prompt_feedback") or {}).get("block_reason"),
        *map(facts.get, _FINISH_KEYS),
    ]
    reason = next(filter(None, reasons), None)
    # Adding chunks up joins their texts, so a reason that two chunks gave is there twice.
    reason = _REPEATED.sub(r"\1", str(getattr(reason, "value", reason))) if reason else None
    # ChatOpenAI drops the text of a streamed refusal, and leaves only this mark of it.
    refused = facts.get("normalized_finish_reason") == "refusal"
    return "refusal" if refused and ending_of(reason) == "complete" else reason


def _certainty(logprobs: Any) -> float | None:
    # Ollama gives the list of tokens, and OpenAI an object around it.
    tokens = plain(logprobs)
    return certainty(tokens.get("content") if isinstance(tokens, dict) else tokens)


def _hosted(message: BaseMessage) -> list[ToolCall] | None:
    blocks = message.content if isinstance(message.content, list) else []
    # With `output_version="v0"`, ChatOpenAI keeps them outside the content.
    calls = hosted_calls([*blocks, *(message.additional_kwargs.get("tool_outputs") or ())])
    shows_them = message.response_metadata.get("model_provider") in ("openai", "anthropic")
    return calls if calls or shows_them else None


def _tool_requests(message: BaseMessage) -> list[ToolRequest]:
    requests = [tool_request(c["name"], c["args"]) for c in getattr(message, "tool_calls", ())]
    for call in getattr(message, "invalid_tool_calls", ()):
        request = tool_request(call.get("name"), call.get("args"))
        request.error = request.error or call.get("error") or "The call is malformed."
        requests.append(request)
    return requests


def _record(generation: ChatGeneration) -> dict[str, Any]:
    message = generation.message
    if type(message) not in (AIMessage, AIMessageChunk):
        raise _NotData
    fields = {name: value for name, value in message if value and name != "type"}
    record: dict[str, Any] = {}
    if isinstance(message.additional_kwargs.get("parsed"), BaseModel):
        record["typed"] = True
    if metadata := fields.pop("response_metadata", None):
        record["metadata"] = plain(metadata)
    if info := generation.generation_info:
        record["info"] = plain(info)
    if message.content == []:
        fields["content"] = []
    return {"message": _data(fields), **record}


def _data(value: Any) -> Any:
    if value is None or isinstance(value, str | int | float):
        return plain(value)
    if isinstance(value, dict):
        return {str(key): _data(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_data(item) for item in value]
    if isinstance(value, BaseModel):
        return value.model_dump(mode="json", by_alias=True, warnings=False)
    raise _NotData


def _rebuild_message(record: dict[str, Any], schema: Any) -> AIMessage:
    # The id is kept, so that a reducer treats the message as it treated the original.
    fields = {"content": "", **record["message"], "response_metadata": record.get("metadata", {})}
    streamed = "tool_call_chunks" in fields or "chunk_position" in fields
    message = (AIMessageChunk if streamed else AIMessage)(**fields)
    if record.get("typed") and _is_model(schema):
        extras = message.additional_kwargs
        try:
            # From the text, so that validators see what they saw the first time.
            extras["parsed"] = schema.model_validate_json(str(message.text))
        except ValueError:
            extras["parsed"] = schema.model_validate(extras["parsed"])
    return message


def rebuild(recording: dict[str, Any], schema: Any) -> ChatResult:
    recording = copy.deepcopy(recording)  # The workflow may change what it is given.
    generations = [
        ChatGeneration(
            message=message_chunk_to_message(_rebuild_message(record, schema)),
            generation_info=record.get("info"),
        )
        for record in recording["generations"]
    ]
    return ChatResult(generations=generations, llm_output=recording.get("llm_output"))


def rebuild_chunks(recording: dict[str, Any], schema: Any) -> list[ChatGenerationChunk]:
    record = copy.deepcopy(recording["generations"][0])
    message = _rebuild_message(record, schema)
    return [as_chunk(ChatGeneration(message=message, generation_info=record.get("info")))]


def as_chunk(generation: ChatGeneration) -> ChatGenerationChunk:
    """The whole reply as one chunk."""
    fields = {name: value for name, value in generation.message if name != "type"}
    if "tool_call_chunks" not in fields:
        calls = [
            {**call, "args": json.dumps(call["args"])} for call in fields.pop("tool_calls", ())
        ]
        calls += fields.pop("invalid_tool_calls", ())
        fields["tool_call_chunks"] = [
            {"name": call["name"], "args": call["args"], "id": call["id"], "index": index}
            for index, call in enumerate(calls)
        ]
    message = AIMessageChunk(**{**fields, "chunk_position": "last"})
    return ChatGenerationChunk(message=message, generation_info=generation.generation_info)


def _is_model(schema: Any) -> bool:
    return isinstance(schema, type) and issubclass(schema, BaseModel)


def add_parsed(message: BaseMessage, schema: Any) -> None:
    """Give another provider's reply the field that ChatOpenAI's structured output reads."""
    if _is_model(schema) and not getattr(message, "tool_calls", None):
        message.additional_kwargs["parsed"] = schema.model_validate_json(str(message.text))


def parsed_chunks(chunks: list[ChatGenerationChunk], schema: Any) -> list[ChatGenerationChunk]:
    """The same for a stream: one more chunk, if there is something to add."""
    if not chunks:
        return []
    whole = _merge(chunks).message.model_copy(update={"additional_kwargs": {}})
    add_parsed(whole, schema)
    if not whole.additional_kwargs:
        return []
    last = AIMessageChunk(content="", additional_kwargs=whole.additional_kwargs)
    return [ChatGenerationChunk(message=last)]
