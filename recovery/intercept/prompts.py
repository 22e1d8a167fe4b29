"""Turns any client's messages into the trace's `Message` dicts, which hold no ids.

An agent sends its whole history with every call. So a message that was seen before costs one
look-up, and gives the same dict again: time stays small and memory linear. Look-ups go by value,
which keeps them right when a message is changed in place.
"""

from __future__ import annotations

import json
from collections.abc import Hashable, Iterable, Mapping
from typing import Any

from pydantic import BaseModel

from recovery.values import Message
from recovery.values.plain import digest, plain

_CALL_BLOCKS = {"tool_use", "tool_call", "function_call", "invalid_tool_call", "custom_tool_call"}
_ROLES = {"human": "user", "ai": "assistant"}
_VOLATILE = {"id", "call_id", "tool_use_id", "index", "signature", "encrypted_content"}
# These blocks keep their ids, because there an id says which content is meant.
_REFERENCES = {"image", "audio", "video", "file", "item_reference"}


class _Memo:
    """Remembers the messages in recent use, in two generations of bounded size."""

    GENERATION = 16_000_000  # Roughly, bytes.
    OVERHEAD = 500

    def __init__(self) -> None:
        self.recent: dict[Hashable, Any] = {}
        self._older: dict[Hashable, Any] = {}
        self._size = 0

    def get(self, key: Hashable) -> Any:
        return self.recent.get(key) or self._older.get(key)

    def put(self, key: Hashable, value: Any, message: Message) -> None:
        content = message["content"]
        self._size += self.OVERHEAD + len(content if type(content) is str else str(content))
        if self._size > self.GENERATION:
            self._older, self.recent, self._size = self.recent, {}, 0
        self.recent[key] = value

    def share(self, key: Hashable, source: Any, message: Message) -> Message:
        """Note that `source` reads as `message`; return an equal dict in use, if there is one."""
        fingerprint = digest(message)
        message = self.get(fingerprint) or message
        self.put(fingerprint, message, message)
        self.put(key, (_snapshot(source), message), message)
        return message


_memo = _Memo()


def _snapshot(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _snapshot(item) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(map(_snapshot, value))
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, BaseModel):
        return value.model_copy(deep=True)
    return object()  # An object of another type could change unseen, so it matches nothing.


def from_langchain(messages: Iterable[Any]) -> list[Message]:
    prompt = []
    key: Hashable
    seen = _memo.recent.get
    for message in messages:
        fields = message.__dict__
        get = fields.get
        content, calls, invalid = fields["content"], get("tool_calls"), get("invalid_tool_calls")
        head = (fields["type"], fields["name"], get("role") or get("status"))
        if type(content) is str and not calls and not invalid:
            key = (head, content)
            if (normal := seen(key)) is None:
                normal = _memo.get(key) or plain(message)
                _memo.put(key, normal, normal)
        else:
            source = (content, calls, invalid)
            key = (head, fields["id"] or (calls and calls[0].get("id")) or id(message), None)
            if (entry := seen(key)) is not None and entry[0] == source:
                normal = entry[1]
            else:
                normal = plain(message)
                normal["content"] = _content(normal["content"])
                normal = _memo.share(key, source, normal)
        prompt.append(normal)
    return prompt


def from_wire(messages: Iterable[Any]) -> list[Message]:
    """Read messages of chat completions or of Anthropic's API, or items of the Responses API."""
    prompt = []
    seen = _memo.recent.get
    for given in messages:
        message = given if type(given) is dict else as_dict(given)
        key = (message.get("role"), _distinctive_text(message))
        if (entry := seen(key)) is not None and entry[0] == message:
            prompt.append(entry[1])
        else:
            prompt.append(_memo.share(key, message, _wire_message(plain(message))))
    return prompt


def as_dict(message: Any) -> dict[str, Any]:
    """Callers often append a reply object to their history as it is."""
    if isinstance(message, BaseModel):
        return message.model_dump(exclude_none=True, warnings=False)
    return dict(message) if isinstance(message, Mapping) else {"content": message}


def _distinctive_text(message: dict[str, Any]) -> str | None:
    """Some text that few other messages have, to look the message up by."""
    get = message.get
    value = get("tool_call_id") or get("tool_calls") or get("content") or get("call_id")
    if type(value) is list and type(block := value[-1]) is dict:
        value = block.get("id") or block.get("tool_use_id") or block.get("text")
    if type(value) is not str:
        return None
    return value + "=" if "output" in message else value


def role(message: Any) -> str:
    """The same as `role_of`, for a LangChain message or an SDK's object too."""
    if not hasattr(message, "additional_kwargs"):
        return role_of(message if isinstance(message, dict) else as_dict(message))
    kind = getattr(message, "role", None) or message.type.removesuffix("MessageChunk").lower()
    return role_of({"role": _ROLES.get(kind, kind), "content": message.content})


def role_of(message: Mapping[str, Any]) -> str:
    """`system`, `user`, `assistant` or `tool`, whichever API the message belongs to."""
    role, content = message.get("role"), message.get("content")
    if role is None:
        return (
            "tool" if str(message.get("type")).endswith(("_output", "_response")) else "assistant"
        )
    if role == "user" and any(block.get("type") == "tool_result" for block in _blocks(content)):
        return "tool"
    return {"developer": "system", "function": "tool"}.get(role, str(role))


def _blocks(content: Any) -> list[dict[str, Any]]:
    return [b for b in content if isinstance(b, dict)] if isinstance(content, list) else []


def _wire_message(message: dict[str, Any]) -> Message:
    content = message.get("content", message.get("output"))
    parts = [c.get("function") or c.get("custom") for c in _blocks(message.get("tool_calls"))]
    parts += [message.get("function_call")]
    parts += [part for part in (message, *_blocks(content)) if part.get("type") in _CALL_BLOCKS]
    calls = _blocks(parts)
    if content is None and not calls and "role" not in message:
        content = [message]
    normal: Message = {"role": role_of(message), "content": _content(content)}
    if "role" in message and message.get("name"):
        normal["name"] = message["name"]
    if calls:
        normal["tool_calls"] = [
            {"name": call.get("name", ""), "arguments": _arguments(call)} for call in calls
        ]
    if any(block.get("is_error") for block in _blocks(content)):
        normal["error"] = True
    return normal


def _arguments(call: dict[str, Any]) -> Any:
    if not isinstance(text := call.get("arguments"), str):
        return call.get("input", text)
    try:
        return plain(json.loads(text))
    except (ValueError, RecursionError):
        return text


def _content(content: Any) -> Any:
    """Content without ids and tool calls; as text where it is one piece of text."""
    if not isinstance(content, list):
        return "" if content is None else content
    blocks = [
        _block(block) if isinstance(block, dict) else block
        for block in content
        if not (isinstance(block, dict) and block.get("type") in _CALL_BLOCKS)
    ]
    if len(blocks) == 1 and isinstance(only := blocks[0], dict):
        if only.get("type") == "tool_result":
            return _content(only.get("content"))
        if only.get("type") in ("text", "input_text", "output_text"):
            return only.get("text", "")
    return blocks or ""


def _block(block: dict[str, Any]) -> dict[str, Any]:
    if block.get("type") in _REFERENCES or "type" not in block:
        return block
    return {key: value for key, value in block.items() if key not in _VOLATILE}
