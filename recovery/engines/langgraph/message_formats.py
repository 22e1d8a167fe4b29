"""How the conversations that graphs keep in their state spell tool calls and their results."""

from __future__ import annotations

import json
import uuid
from collections.abc import Mapping, Sequence
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, ToolMessage

ToolCall = dict[str, Any]
"""Has `id`, `name` and `args`."""


class MessageFormat:
    """Messages of `role` and `content` that show no tool call. Subclasses know a way to."""

    calls_are_messages = False
    """Parallel calls follow one another, and do not share a message."""

    def calls(self, message: Any) -> list[ToolCall]:
        return []

    def answered(self, message: Any) -> list[str]:
        """The ids of the calls whose results this message holds."""
        return []

    def results(self, results: Sequence[ToolMessage]) -> list[Any]:
        return []

    def corrected(self, message: Any, result: ToolMessage) -> Any:
        """The message with this result in place of its own for that call."""
        return self.results([result])[0]

    def exchange(self, call: ToolCall, result: ToolMessage) -> list[Any]:
        """A request and its result."""
        said = f"I called {call['name']} with {_json(call['args'])}. Its result: {result.text}"
        return [{"role": "assistant", "content": said}]


class _LangChain(MessageFormat):
    """LangChain's message objects."""

    def calls(self, message: Any) -> list[ToolCall]:
        if not isinstance(message, AIMessage):
            return []
        return [dict(c) for c in (*message.tool_calls, *message.invalid_tool_calls) if c["id"]]

    def answered(self, message: Any) -> list[str]:
        return [message.tool_call_id] if isinstance(message, ToolMessage) else []

    def results(self, results: Sequence[ToolMessage]) -> list[Any]:
        return list(results)

    def corrected(self, message: Any, result: ToolMessage) -> Any:
        return result.model_copy(update={"id": message.id})

    def exchange(self, call: ToolCall, result: ToolMessage) -> list[Any]:
        return [AIMessage("", id=str(uuid.uuid4()), tool_calls=[call]), result]


class _ChatCompletions(MessageFormat):
    """OpenAI's and LiteLLM's, as dicts or as their objects."""

    def calls(self, message: Any) -> list[ToolCall]:
        if _get(message, "role") != "assistant":
            return []
        return [
            _call(_get(call, "id"), _get(call, "function") or call)
            for call in _list(message, "tool_calls")
            if _get(call, "id")
        ]

    def answered(self, message: Any) -> list[str]:
        return [_get(message, "tool_call_id")] if _get(message, "role") == "tool" else []

    def results(self, results: Sequence[ToolMessage]) -> list[Any]:
        return [
            {"role": "tool", "tool_call_id": r.tool_call_id, "content": r.text} for r in results
        ]

    def exchange(self, call: ToolCall, result: ToolMessage) -> list[Any]:
        function = {"name": call["name"], "arguments": _json(call["args"])}
        asked = {"id": call["id"], "type": "function", "function": function}
        request = {"role": "assistant", "content": None, "tool_calls": [asked]}
        return [request, *self.results([result])]


class _Responses(MessageFormat):
    """The items of OpenAI's Responses API."""

    calls_are_messages = True

    def calls(self, message: Any) -> list[ToolCall]:
        is_call = _get(message, "type") == "function_call"
        return [_call(_get(message, "call_id"), message)] if is_call else []

    def answered(self, message: Any) -> list[str]:
        return [_get(message, "call_id")] if _get(message, "type") == "function_call_output" else []

    def results(self, results: Sequence[ToolMessage]) -> list[Any]:
        kind = "function_call_output"
        return [{"type": kind, "call_id": r.tool_call_id, "output": r.text} for r in results]

    def exchange(self, call: ToolCall, result: ToolMessage) -> list[Any]:
        function = {"name": call["name"], "arguments": _json(call["args"])}
        request = {"type": "function_call", "call_id": call["id"], **function}
        return [request, *self.results([result])]


class _Anthropic(MessageFormat):
    """Anthropic's content blocks."""

    def calls(self, message: Any) -> list[ToolCall]:
        return [_call(_get(block, "id"), block) for block in _blocks(message, "tool_use")]

    def answered(self, message: Any) -> list[str]:
        return [_get(block, "tool_use_id") for block in _blocks(message, "tool_result")]

    def results(self, results: Sequence[ToolMessage]) -> list[Any]:
        return [{"role": "user", "content": [*map(self._block, results)]}] if results else []

    def corrected(self, message: Any, result: ToolMessage) -> Any:
        blocks = [
            self._block(result) if _get(block, "tool_use_id") == result.tool_call_id else block
            for block in _list(message, "content")
        ]
        return {"role": "user", "content": blocks}

    def exchange(self, call: ToolCall, result: ToolMessage) -> list[Any]:
        block = {"type": "tool_use", "id": call["id"], "name": call["name"], "input": call["args"]}
        return [{"role": "assistant", "content": [block]}, *self.results([result])]

    def _block(self, result: ToolMessage) -> dict[str, Any]:
        block = {"type": "tool_result", "tool_use_id": result.tool_call_id, "content": result.text}
        return {**block, "is_error": result.status == "error"}


_LANGCHAIN, _TEXT_ONLY = _LangChain(), MessageFormat()
_PROVIDERS = (_ChatCompletions(), _Responses(), _Anthropic())


def format_of(message: Any) -> MessageFormat:
    if isinstance(message, BaseMessage):
        return _LANGCHAIN
    found = (each for each in _PROVIDERS if each.calls(message) or each.answered(message))
    return next(found, _TEXT_ONLY)


def latest_format(messages: Sequence[Any]) -> MessageFormat:
    """The format in which to add to this conversation."""
    formats = (format_of(message) for message in reversed(messages))
    return next((f for f in formats if f is not _TEXT_ONLY), _TEXT_ONLY if messages else _LANGCHAIN)


def is_message(value: Any) -> bool:
    has_text = _get(value, "role") in ("user", "assistant") and _get(value, "content") is not None
    return has_text or format_of(value) is not _TEXT_ONLY


def _get(value: Any, field: str) -> Any:
    return value.get(field) if isinstance(value, Mapping) else getattr(value, field, None)


def _list(value: Any, field: str) -> list[Any]:
    found = _get(value, field)
    return found if isinstance(found, list) else []


def _blocks(message: Any, kind: str) -> list[Any]:
    return [block for block in _list(message, "content") if _get(block, "type") == kind]


def _call(id: str, function: Any) -> ToolCall:
    arguments = _get(function, "arguments") or _get(function, "input") or _get(function, "args")
    if isinstance(arguments, str):
        try:
            arguments = json.loads(arguments)
        except ValueError:
            arguments = None
    return {"id": id, "name": _get(function, "name"), "args": arguments}


def _json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)
