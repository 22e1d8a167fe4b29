"""Reads the parts of a message's content: text, tool calls and their results."""

from __future__ import annotations

import json
from dataclasses import dataclass, field
from typing import Any

from recovery.logs.files import as_dict, decoded, first, label, text_of
from recovery.values import ToolRequest

_REQUESTS = ("tool_call", "tool-call", "tool_use", "function_call", "custom_tool_call")
_RESULTS = ("tool_result", "tool-result", "tool-error", "tool-return", "tool_call_response")
_CALL_PARTS = ("tool_call", "invalid_tool_call", "server_tool_call")
_ERROR_PARTS = ("tool-error", "error-text", "error-json", "result_error")
_HOSTED_REQUESTS = ("server_tool_call", "server_tool_use", "mcp_tool_use")
_HOSTED_RESULTS = ("server_tool_call_response", "_tool_result")
_CALL_IDS = ("tool_use_id", "tool_call_id", "call_id", "toolCallId", "toolUseId", "id")
_RESULT_KEYS = ("content", "response", "result", "output", "server_tool_call_response")
_PLAIN_TEXT_KEYS = {"text", "thought", "thought_signature", "thoughtSignature"}
_MEDIA = ("image", "audio", "video", "file", "document", "blob", "uri")
_UNTYPED_MEDIA = {"inline_data", "inlineData", "file_data", "fileData"}


@dataclass
class Request:
    """A tool call that a message asks for, with the id that its result will carry."""

    id: str | None
    call: ToolRequest


@dataclass
class Result:
    """A tool's result in a message, with the id of the request that it answers."""

    id: str | None = None
    tool: str | None = None
    text: str | None = None
    """None when the log does not hold it."""
    failed: bool = False


@dataclass
class Content:
    """What the parts of one message hold."""

    text: str = ""
    requests: list[Request] = field(default_factory=list)
    results: list[Result] = field(default_factory=list)
    hosted_requests: list[Request] = field(default_factory=list)
    """With `hosted_results`: calls of tools that the provider ran while it made the reply."""
    hosted_results: list[Result] = field(default_factory=list)


def read_content(value: Any, into: Content, *, may_be_data: bool = False) -> None:
    """Reads text or parts. Anything else, such as a structured answer, is kept as JSON.

    A part of an unknown type is only named, since it may hold a signature or other noise. With
    `may_be_data`, as for a tool's rows, one unknown item shows that none of them is a part.
    """
    parts = value if isinstance(value, list) else [value]
    texts = [_read_part(part, into, may_be_data) for part in parts]
    if None in texts and (may_be_data or set(texts) == {None}):
        into.text = text_of(value)
    else:
        named = (_name(p) if text is None else text for p, text in zip(parts, texts, strict=True))
        into.text = "\n".join(filter(None, named))


def is_request(data: Any) -> bool:
    """Whether this is a tool call that stands without a part's type around it."""
    return isinstance(data, dict) and (
        data.keys() >= {"toolCallId", "toolName"}
        or data.keys() >= {"tool.name", "tool.args"}
        or (data.get("type") == "function" and "arguments" in as_dict(data.get("function")))
    )


def is_call_item(data: dict[str, Any]) -> bool:
    """The Responses API lists each call as an item, with a `call_id` if the client must run it."""
    kind = label(data.get("type"))
    is_item = kind == "function_call" or not data.keys().isdisjoint(("id", "call_id", "status"))
    return is_item and kind.endswith("_call") and kind not in _CALL_PARTS


def is_output_item(data: dict[str, Any]) -> bool:
    return label(data.get("type")).endswith("_call_output")


def read_request(data: dict[str, Any]) -> Request:
    call = as_dict(data.get("function")) or as_dict(data.get("custom")) or data
    name = label(first(call, "name", "tool_name", "toolName", "tool.name"))
    if not name and is_call_item(data) and data["type"] not in _REQUESTS:
        name = data["type"].removesuffix("_call")  # A built-in tool, such as `web_search`.
    arguments = first(call, "arguments", "args", "input", "action", "tool.args", "server_tool_call")
    error = None if name else "the call names no tool"
    takes_text = "custom" in data or data.get("type") == "custom_tool_call"
    if isinstance(arguments, str) and not takes_text:
        raw, arguments = arguments, decoded(arguments)
        if not isinstance(arguments, dict):
            arguments, error = raw, _why_malformed(raw)
    arguments = {} if arguments is None else arguments
    return Request(_call_id(data), ToolRequest(name=name, arguments=arguments, error=error))


def read_result(data: dict[str, Any]) -> Result:
    value = next((data[key] for key in (*_RESULT_KEYS, "error") if data.get(key) is not None), None)
    kinds = label(data.get("type"))
    if isinstance(value, dict):
        kinds += f" {label(value.get('type'))}"
        if value.keys() == {"type", "value"}:  # Vercel's AI SDK.
            value = value["value"]
    flagged = first(data, "is_error", "isError") or first(data, "error")
    return Result(
        id=_call_id(data),
        tool=label(first(data, "name", "tool_name", "toolName")) or None,
        text=None if value is None else result_text(value),
        failed=bool(flagged)
        or data.get("status") in ("error", "failed")
        or any(mark in kinds for mark in _ERROR_PARTS),
    )


def result_text(value: Any) -> str:
    content = Content()
    read_content(value, content, may_be_data=True)
    return text_of(value) if value == [] else content.text


def _read_part(part: Any, into: Content, may_be_data: bool) -> str | None:
    """The part's text; calls and results go to `into`. None if it is no known part."""
    if not isinstance(part, dict):
        return (part or "") if isinstance(part, str | None) else None
    part = {key: value for key, value in part.items() if value is not None}
    kind = label(first(part, "type", "part_kind"))
    if not may_be_data and _read_call(part, kind, into):
        return ""
    thinks = "reasoning" in kind.lower() or kind.endswith("thinking") or "reasoningContent" in part
    if thinks and not may_be_data:
        thought = first(part, "text", "content", "thinking", "reasoning")
        return text_of(thought.get("text") if isinstance(thought, dict) else thought)
    if kind.rpartition("_")[2] in ("text", "refusal"):
        return text_of(first(part, "text", "content", kind))
    if part and part.keys() <= _PLAIN_TEXT_KEYS and isinstance(part.get("text", ""), str):
        return str(part.get("text", ""))
    if part.keys() & _UNTYPED_MEDIA:
        return "[file]"
    medium = next((name for name in _MEDIA if name in kind.split("_")), None)
    return f"[{medium}]" if medium and not (may_be_data and "name" in part) else None


def _read_call(part: dict[str, Any], kind: str, into: Content) -> bool:
    """Adds the part to `into` if it is a tool's call or result, and says whether it was."""
    if call := first(part, "function_call", "functionCall", "toolUse"):
        into.requests.append(read_request(as_dict(call)))
    elif result := first(part, "function_response", "functionResponse", "toolResult"):
        into.results.append(read_result(as_dict(result)))
    elif kind in _RESULTS or is_output_item(part):
        into.results.append(read_result(part))
    elif kind in _REQUESTS or is_request(part) or (is_call_item(part) and "call_id" in part):
        into.requests.append(read_request(part))
    elif kind in _HOSTED_REQUESTS:
        into.hosted_requests.append(read_request(part))
    elif kind.endswith(_HOSTED_RESULTS):
        into.hosted_results.append(_readable(read_result(part)))
    elif is_call_item(part):
        into.hosted_requests.append(read_request(part))
        into.hosted_results.append(read_result(part))
    else:
        return False
    return True


def _readable(result: Result) -> Result:
    # Anthropic returns the pages that a search found in a form that only its models can read.
    if '"encrypted_content"' in (result.text or ""):
        result.text = None
    return result


def _name(part: Any) -> str:
    if not isinstance(part, dict):
        return text_of(part)
    return f"[{label(part.get('type')) or next(iter(part), 'part')}]"


def _call_id(data: dict[str, Any]) -> str | None:
    return label(first(data, *_CALL_IDS)) or None


def _why_malformed(arguments: str) -> str:
    try:
        json.loads(arguments)
    except (ValueError, RecursionError) as error:
        return f"arguments are not valid JSON: {error}"
    return "arguments are not a JSON object"
