"""Reads a chat message in any of the dialects that logs hold."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from recovery.logs import parts
from recovery.logs.files import as_dict, as_list, first, label, objects
from recovery.logs.parts import Content, Result
from recovery.values import Message

_ROLES = {
    "human": "user",
    "ai": "assistant",
    "model": "assistant",
    "developer": "system",
    "function": "tool",
}
_LANGCHAIN_TYPES = ("human", "ai", "system", "tool", "function")
_CONTENT_KEYS = ("content", "parts", "contents", "text", "refusal", "summary", "output", "message")
_REASON_KEYS = ("finish_reason", "finishReason", "stop_reason", "stopReason", "done_reason")


@dataclass(kw_only=True)
class LoggedMessage(Content):
    """A chat message, whatever dialect the log wrote it in."""

    role: str
    name: str | None = None
    to: str | None = None
    finish_reason: str | None = None
    unlogged: bool = False
    """The log has the message, but not what it said."""
    is_aside: bool = False
    """An item that the Responses API lists before a reply, and that says nothing itself."""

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
        name=label(first(data, "name", "sender", "source", "agent")) or None,
        to=label(first(data, "recipient", "to")) or None,
        finish_reason=finish_reason(data),
    )
    content = first(data, *_CONTENT_KEYS)
    if parts.is_call_item(data) or parts.is_output_item(data):
        content, message.name = data, None
    elif requests := _requests_as_text(content, message):
        content, message.role = requests, "assistant"
    if message.role == "tool" and not _holds_results(content):
        message.results.append(_own_result(data, message))
        return message
    parts.read_content(content, message)
    _read_requests(data, message)
    if message.results and not message.text and message.role == "user":
        message.role = "tool"
    if not (message.text or message.requests or message.results):
        message.is_aside = data.get("type") == "reasoning" or content is data
        message.unlogged = data.keys().isdisjoint(_CONTENT_KEYS) and not message.is_aside
    return message


def finish_reason(data: dict[str, Any]) -> str | None:
    """Why a reply ended, in its provider's words, from a message or from a response around it."""
    extra = as_dict(data.get("additional_kwargs"))
    content = data.get("content")
    refuses = isinstance(content, list) and any(
        part.get("type") == "refusal" for part in objects(content)
    )
    if refuses or first(data, "refusal") or first(extra, "refusal"):
        return "refusal"
    for holder in (data, *map(as_dict, map(data.get, ("response_metadata", "generation_info")))):
        feedback = as_dict(first(holder, "prompt_feedback", "promptFeedback"))
        reason = (
            first(holder, *_REASON_KEYS)
            or as_dict(holder.get("incomplete_details")).get("reason")
            or first(feedback, "block_reason", "blockReason")
        )
        if reason and isinstance(reason, str):
            return reason_word(reason)
    return None


def reason_word(reason: Any) -> str | None:
    """Vercel writes `content-filter`, and a Python enum is logged as `FinishReason.STOP`."""
    return label(reason).rpartition(".")[2].lower().replace("-", "_") or None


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
    if kind in ("reasoning", "AIMessageChunk") or parts.is_call_item(data):
        return "assistant"
    return "tool" if parts.is_output_item(data) else None


def _requests_as_text(content: Any, message: LoggedMessage) -> list[Any]:
    """Koog logs calls as JSON in the content. A call that a model wrote as text stays text."""
    if message.role != "tool" and message.finish_reason != "tool_calls":
        return []
    calls = as_list(content) if not isinstance(content, str) or '"function"' in content else []
    has_form = all(parts.is_request(call) and "function" in call for call in calls)
    return calls if has_form else []


def _holds_results(content: Any) -> bool:
    found = Content()
    if not isinstance(content, str):
        parts.read_content(content, found)
    return bool(found.results)


def _own_result(data: dict[str, Any], message: LoggedMessage) -> Result:
    """The result in a tool's message that has no parts for it."""
    content = first(data, *_CONTENT_KEYS)
    result = parts.read_result(data if content is None else {**data, "content": content})
    result.tool = message.name or result.tool
    return result


def _read_requests(data: dict[str, Any], message: LoggedMessage) -> None:
    calls = objects(first(data, "tool_calls", "toolCalls")) + objects(
        data.get("invalid_tool_calls")
    )
    extra = as_dict(data.get("additional_kwargs"))
    calls = calls or objects(extra.get("tool_calls"))
    calls = calls or objects([data.get("function_call") or extra.get("function_call")])
    if calls:  # LangChain repeats a provider's content blocks here.
        message.requests = [parts.read_request(call) for call in calls]
