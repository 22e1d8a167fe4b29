"""Reads a chat message in any of the dialects that logs hold."""

from __future__ import annotations

import json
from dataclasses import dataclass, field
from typing import Any

from recovery.logs.files import as_dict, decoded, first, objects
from recovery.values import Message, ToolRequest

_ROLES = {
    "human": "user",
    "ai": "assistant",
    "model": "assistant",
    "developer": "system",
    "function": "tool",
}
_LANGCHAIN_TYPES = ("human", "ai", "system", "tool", "function")
_REQUEST_BLOCKS = ("tool_call", "tool-call", "tool_use", "server_tool_use", "function_call")
_RESULT_BLOCKS = (
    "tool_result",
    "tool-result",
    "tool-return",
    "tool_call_response",
    "function_call_output",
)
_PLAIN_TEXT_KEYS = {"text", "thought", "thought_signature", "thoughtSignature"}
_MEDIA = ("image", "audio", "video", "file", "document", "blob", "uri")


@dataclass
class Request:
    """A tool call that a message asks for, with the id that its result will carry."""

    id: str | None
    call: ToolRequest


@dataclass
class Result:
    """A tool's result in a message, with the id of the request that it answers."""

    id: str | None
    tool: str | None
    text: str
    failed: bool = False


@dataclass
class LoggedMessage:
    """A chat message, whatever dialect the log wrote it in."""

    role: str
    name: str | None = None
    text: str = ""
    to: str | None = None
    requests: list[Request] = field(default_factory=list)
    results: list[Result] = field(default_factory=list)
    finish_reason: str | None = None

    @property
    def content(self) -> str:
        return "\n".join(filter(None, [*(result.text for result in self.results), self.text]))

    def plain(self) -> Message:
        message: Message = {"role": self.role, "content": self.content}
        if self.name:
            message["name"] = self.name
        if self.requests:
            message["tool_calls"] = [
                {"name": request.call.name, "arguments": request.call.arguments}
                for request in self.requests
            ]
        if any(result.failed for result in self.results):
            message["error"] = True
        return message


def is_message(data: Any) -> bool:
    return isinstance(data, dict) and _role(_unwrap(data)) is not None


def read_message(data: dict[str, Any]) -> LoggedMessage:
    """Understands OpenAI (chat and responses), Anthropic, Gemini, LangChain and OpenTelemetry."""
    data = _unwrap(data)
    message = LoggedMessage(
        role=_role(data) or "assistant",
        name=_word(first(data, "name", "sender", "source", "agent")),
        to=_word(first(data, "recipient", "to")),
        finish_reason=_word(
            data.get("finish_reason") or as_dict(data.get("response_metadata")).get("finish_reason")
        ),
    )
    content = first(data, "content", "parts", "contents", "text", "refusal", "summary", "output")
    if data.get("type") in (*_REQUEST_BLOCKS, *_RESULT_BLOCKS):
        content, message.name = data, None
    _read_content(content, message)
    _read_requests(data, message)
    if message.role == "tool" and not message.results:
        failed = data.get("status") == "error" or bool(first(data, "is_error", "error"))
        call_id = _word(first(data, "tool_call_id", "call_id", "id"))
        message.results.append(Result(call_id, message.name, message.text, failed))
        message.text = ""
    elif message.results and not message.text and message.role == "user":
        message.role = "tool"
    return message


def text_of(value: Any) -> str:
    if value is None:
        return ""
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _word(value: Any) -> str | None:
    return str(value) if isinstance(value, str | int) and value != "" else None


def _unwrap(data: dict[str, Any]) -> dict[str, Any]:
    """Takes a message out of LangChain's two serialised forms."""
    if "lc" in data and isinstance(data.get("kwargs"), dict) and isinstance(data.get("id"), list):
        kind = str(data["id"][-1:]).strip("[]'").lower().partition("message")[0]
        return {**data["kwargs"], "type": kind}
    if data.get("type") in _LANGCHAIN_TYPES and isinstance(data.get("data"), dict):
        return {**data["data"], "type": data["type"]}
    return data


def _role(data: dict[str, Any]) -> str | None:
    role, kind = data.get("role"), data.get("type")
    if isinstance(role, str) and (role := role.strip()):
        # Any other word, such as `Developer`, is an agent's name.
        if role.lower() in ("user", "assistant", "system", "tool", "human", "ai"):
            role = role.lower()
        return _ROLES.get(role, role)
    if kind in _LANGCHAIN_TYPES and "content" in data:
        return _ROLES.get(kind, str(kind))
    if kind in ("reasoning", "AIMessageChunk") or _is_call_item(data):
        return "assistant"
    return "tool" if str(kind).endswith("_call_output") else None


def _is_call_item(data: dict[str, Any]) -> bool:
    """The Responses API lists calls, also of its built-in tools, between the messages."""
    kind = str(data.get("type"))
    return kind.endswith("_call") and kind != "tool_call"


def _read_content(content: Any, message: LoggedMessage) -> None:
    blocks = content if isinstance(content, list) else [content]
    texts = [_read_block(block, message) for block in blocks]
    if None in texts:  # Not content blocks, but data such as a tool's list of rows.
        message.text = text_of(content)
    else:
        message.text = "\n".join(text for text in texts if text)


def _read_block(block: Any, message: LoggedMessage) -> str | None:
    """The block's text; calls and results go to `message`. None if it is no content block."""
    if not isinstance(block, dict):
        return (block or "") if isinstance(block, str | None) else None
    block = {key: value for key, value in block.items() if value is not None}
    kind = str(first(block, "type", "part_kind") or "")
    if call := first(block, "function_call", "functionCall", "toolUse"):
        message.requests.append(_request(as_dict(call)))
    elif result := first(block, "function_response", "functionResponse", "toolResult"):
        message.results.append(_result(as_dict(result)))
    elif kind in _REQUEST_BLOCKS:
        message.requests.append(_request(block))
    elif kind in _RESULT_BLOCKS:
        message.results.append(_result(block))
    elif kind.endswith("text") or kind in ("thinking", "reasoning", "refusal"):
        return text_of(first(block, "text", "content", kind))
    elif isinstance(block.get("text"), str) and block.keys() <= _PLAIN_TEXT_KEYS:
        return str(block["text"])
    elif medium := next((name for name in _MEDIA if name in kind.split("_")), None):
        return None if message.role == "tool" and "name" in block else f"[{medium}]"
    elif kind != "redacted_thinking":
        return None
    return ""


def _read_requests(data: dict[str, Any], message: LoggedMessage) -> None:
    calls = objects(first(data, "tool_calls", "toolCalls")) + objects(
        data.get("invalid_tool_calls")
    )
    extra = as_dict(data.get("additional_kwargs"))
    calls = calls or objects(extra.get("tool_calls"))
    calls = calls or objects([data.get("function_call") or extra.get("function_call")])
    if calls:  # LangChain repeats a provider's content blocks here.
        message.requests = [_request(call) for call in calls]


def _request(data: dict[str, Any]) -> Request:
    call = as_dict(data.get("function")) or as_dict(data.get("custom")) or data
    name = _word(first(call, "name", "tool_name", "toolName")) or ""
    arguments = first(call, "arguments", "args", "input")
    error = None if name else "the call names no tool"
    if isinstance(arguments, str) and "custom" not in data:
        raw, arguments = arguments, decoded(arguments)
        if not isinstance(arguments, dict):
            arguments, error = raw, _why_malformed(raw)
    call_id = _word(first(data, "call_id", "tool_call_id", "toolCallId", "toolUseId", "id"))
    arguments = {} if arguments is None else arguments
    return Request(call_id, ToolRequest(name=name, arguments=arguments, error=error))


def _why_malformed(arguments: str) -> str:
    try:
        json.loads(arguments)
    except (ValueError, RecursionError) as error:
        return f"arguments are not valid JSON: {error}"
    return "arguments are not a JSON object"


def _result(data: dict[str, Any]) -> Result:
    inner = LoggedMessage("tool")
    _read_content(first(data, "content", "response", "result", "output"), inner)
    return Result(
        id=_word(
            first(data, "tool_use_id", "tool_call_id", "call_id", "toolCallId", "toolUseId", "id")
        ),
        tool=_word(first(data, "name", "tool_name", "toolName")),
        text=inner.content,
        failed=bool(first(data, "is_error", "isError")) or data.get("status") == "error",
    )
