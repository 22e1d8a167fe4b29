"""Finds prompts, replies and results in what a span recorded as its input and output."""

from __future__ import annotations

from typing import Any

from recovery.logs import parts
from recovery.logs.files import as_dict, as_list, decoded, first, label, objects, text_of
from recovery.logs.messages import LoggedMessage, finish_reason, is_message, read_message
from recovery.logs.parts import Result
from recovery.values import Usage

_PROMPT_KEYS = ("messages", "contents", "input", "prompts", "prompt")
_REPLY_KEYS = ("generations", "choices", "candidates", "message", "output", "messages", "content")
_MCP_RESULT_KEYS = {"content", "isError", "structuredContent", "meta", "_meta"}


def read_prompt(value: Any) -> list[LoggedMessage]:
    value = decoded(value)
    value = pair_as_message(value) or value
    if is_message(value):
        return [] if _is_tool_definition(value) else [read_message(value)]
    if isinstance(value, list):
        return _with_tool_roles([message for item in value for message in read_prompt(item)])
    if isinstance(value, dict) and (inner := first(value, *_PROMPT_KEYS)):
        system = first(value, "system", "instructions")
        system = system or as_dict(value.get("config")).get("system_instruction")
        return system_prompt(system) + read_prompt(inner)
    return [LoggedMessage(role="user", text=text_of(value))] if value else []


def pair_as_message(value: Any) -> dict[str, Any] | None:
    """LangChain takes `("user", text)` for a message."""
    match value:
        case ["user" | "human" | "assistant" | "ai" | "system" as role, content]:
            return {"role": role, "content": content}
    return None


def _with_tool_roles(prompt: list[LoggedMessage]) -> list[LoggedMessage]:
    """Langfuse's handler for LangChain.js writes a tool's name as the role of its result."""
    asked: set[str] = set()
    for message in prompt:
        if message.role in asked - {"user", "assistant", "system", "tool"}:
            message.results = [Result(tool=message.role, text=message.text)]
            message.role, message.name, message.text = "tool", message.role, ""
        elif message.requests:
            asked = {request.call.name for request in message.requests}
    return prompt


def system_prompt(content: Any) -> list[LoggedMessage]:
    return [read_message({"role": "system", "content": decoded(content)})] if content else []


def is_response(data: dict[str, Any]) -> bool:
    """Whether this is a model's response, in any provider's form."""
    holds_reply = any(_holds_reply(data.get(key)) for key in _REPLY_KEYS)
    return holds_reply or is_message(data) or finish_reason(data) is not None


def read_reply(value: Any) -> LoggedMessage:
    """The reply in a provider's response. Several output items are joined into one message."""
    data = decoded(value)
    if is_message(data):
        return _joined([read_message(data)])
    if isinstance(data, list) and data and all(map(_holds_reply, data)):
        return _joined([read_reply(item) for item in data])
    if isinstance(data, list) and data and all(isinstance(item, dict) for item in data):
        return read_message({"role": "assistant", "content": data})
    if not isinstance(data, dict):
        return LoggedMessage(role="assistant", text=text_of(data), unlogged=data is None)
    reason = finish_reason(data)
    key = next((key for key in _REPLY_KEYS if _holds_reply(data.get(key))), None)
    if key:
        alternatives = key in ("choices", "candidates") and isinstance(data[key], list)
        reply = read_reply(data[key][0] if alternatives else data[key])
    elif data.keys() & {"content", "text", "tool_calls"} and not data.keys() & {"output"}:
        reply = read_message({**data, "role": "assistant"})
    else:
        # A response that was stopped before it began has a reason, and no message.
        text = text_of(value) if data and not reason else ""
        reply = LoggedMessage(role="assistant", text=text, unlogged=not data)
    if reply.finish_reason != "refusal":
        reply.finish_reason = reason or reply.finish_reason
    return reply


def _joined(items: list[LoggedMessage]) -> LoggedMessage:
    texts = [item.text for item in items if item.text]
    are_tokens = any(text.startswith(" ") for text in texts[1:])
    return LoggedMessage(
        role="assistant",
        text=("" if are_tokens else "\n").join(texts),
        requests=[request for item in items for request in item.requests],
        hosted_requests=[request for item in items for request in item.hosted_requests],
        hosted_results=[result for item in items for result in item.hosted_results],
        finish_reason=items[-1].finish_reason,
        unlogged=all(item.unlogged for item in items),
    )


def read_result(value: Any) -> Result:
    """A tool's result, taken out of the message that frameworks wrap it in."""
    if value is None:
        return Result()
    value = unwrapped(decoded(value))
    if is_message(value) and (message := read_message(value)).results:
        return message.results[0]
    data = as_dict(value)
    if data.keys() >= {"name", "response"} and data.keys() <= {"id", "name", "response"}:
        inner = read_result(data["response"])  # Gemini's `FunctionResponse`.
        return Result(label(data.get("id")), label(data["name"]), inner.text, inner.failed)
    if (
        isinstance(data.get("content"), list)
        and data["content"]
        and data.keys() <= _MCP_RESULT_KEYS
    ):
        return parts.read_result(data)
    return Result(text=text_of(value))


def unwrapped(value: Any) -> Any:
    """LangChain's tracer puts whatever is not a dict under one key."""
    if isinstance(value, dict) and list(value) == ["output"]:
        return value["output"]
    return value


def simplified(value: Any) -> Any:
    """State with its messages as a live trace has them, without ids and provider metadata."""
    if isinstance(value, list):
        return [simplified(item) for item in value]
    if not isinstance(value, dict):
        return value
    # A user's record may have a `role` too, so a framework's mark must be there as well.
    marks = value.keys() & {"additional_kwargs", "lc", "parts"}
    if (marks or "additional_kwargs" in as_dict(value.get("data"))) and is_message(value):
        return read_message(value).plain()
    return {key: simplified(item) for key, item in value.items()}


def read_update(output: Any) -> tuple[Any, tuple[str, ...]]:
    """A LangGraph node's state change and the nodes it named, with `Command`s taken apart."""
    inner = unwrapped(output)
    commands = inner if isinstance(inner, list) else [inner]
    if not commands or not all(as_dict(item).keys() >= {"update", "goto"} for item in commands):
        return output, ()
    update: dict[str, Any] = {}
    goto: list[Any] = []
    for command in objects(commands):
        for key, value in as_dict(command["update"]).items():
            both_lists = isinstance(value, list) and isinstance(update.get(key), list)
            update[key] = update[key] + value if both_lists else value
        goto += as_list(command["goto"]) or [command["goto"]]
    return update, tuple(target for target in goto if isinstance(target, str))


def tool_names(definitions: Any) -> tuple[str, ...]:
    """The tools on offer; none if any is unnamed, since a partial list makes calls look wrong."""
    entries = [as_dict(entry) for entry in as_list(definitions)]
    names = [(as_dict(entry.get("function")) or entry).get("name") for entry in entries]
    return tuple(map(str, names)) if all(names) else ()


def usage(read: Any, written: Any, cost: Any = None) -> Usage:
    return Usage(
        model_calls=1,
        input_tokens=int(number(read)),
        output_tokens=int(number(written)),
        cost_usd=number(cost),
    )


def number(value: Any) -> float:
    """Exporters write numbers as text; whatever is no count at all is 0."""
    try:
        return float(value) if 0 <= float(value) < 1e30 else 0.0
    except (TypeError, ValueError, OverflowError):
        return 0.0


def _holds_reply(value: Any) -> bool:
    if isinstance(value, list):
        return bool(value) and _holds_reply(value[0])
    if not isinstance(value, dict):
        return False
    is_content_block = "type" in value and "generation_info" not in value and "message" not in value
    has_text = bool(value.keys() & {"message", "content", "text"})
    return is_message(value) or (not is_content_block and (has_text or bool(finish_reason(value))))


def _is_tool_definition(message: dict[str, Any]) -> bool:
    # Langfuse's LangChain handler appends the tools on offer to the prompt.
    content = message.get("content")
    return message.get("role") == "tool" and isinstance(content, dict) and "function" in content
