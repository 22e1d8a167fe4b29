"""Finds prompts, replies and results in what a span recorded as its input and output."""

from __future__ import annotations

from typing import Any

from recovery.logs.files import as_dict, as_list, decoded, first, objects
from recovery.logs.messages import LoggedMessage, Result, is_message, read_message, text_of
from recovery.values import Usage

_PROMPT_KEYS = ("messages", "contents", "input", "prompts", "prompt")
_REPLY_KEYS = ("generations", "choices", "candidates", "message", "output", "messages", "content")


def read_prompt(value: Any) -> list[LoggedMessage]:
    value = decoded(value)
    if is_message(value):
        return [] if _is_tool_definition(value) else [read_message(value)]
    if isinstance(value, list):
        if len(value) == 2 and value[0] in ("user", "human", "assistant", "ai", "system"):
            return [read_message({"role": value[0], "content": value[1]})]
        return [message for item in value for message in read_prompt(item)]
    if isinstance(value, dict) and (inner := first(value, *_PROMPT_KEYS)):
        system = first(value, "system", "instructions")
        system = system or as_dict(value.get("config")).get("system_instruction")
        return system_prompt(system) + read_prompt(inner)
    return [LoggedMessage("user", text=text_of(value))] if value else []


def system_prompt(content: Any) -> list[LoggedMessage]:
    return [read_message({"role": "system", "content": decoded(content)})] if content else []


def read_reply(value: Any) -> LoggedMessage:
    """The reply in a provider's response. Several output items are joined into one message."""
    data = decoded(value)
    if is_message(data):
        return read_message(data)
    if isinstance(data, list) and data and all(map(_holds_reply, data)):
        parts = [read_reply(item) for item in data]
        return LoggedMessage(
            "assistant",
            text="\n".join(part.text for part in parts if part.text),
            requests=[request for part in parts for request in part.requests],
            finish_reason=parts[-1].finish_reason,
        )
    if not isinstance(data, dict):
        return LoggedMessage("assistant", text=text_of(data))
    key = next((key for key in _REPLY_KEYS if _holds_reply(data.get(key))), None)
    if key:
        alternatives = key in ("choices", "candidates") and isinstance(data[key], list)
        reply = read_reply(data[key][0] if alternatives else data[key])
    elif data.keys() & {"content", "text", "tool_calls"}:
        reply = read_message({**data, "role": "assistant"})
    else:
        reply = LoggedMessage("assistant", text=text_of(value) if data else "")
    if isinstance(reason := first(data, "finish_reason", "stop_reason"), str):
        reply.finish_reason = reason.lower()
    return reply


def read_result(value: Any) -> Result:
    """A tool's result, taken out of the message that frameworks wrap it in."""
    value = unwrapped(decoded(value))
    if is_message(value) and (message := read_message(value)).results:
        return message.results[0]
    return Result(None, None, text_of(value))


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
    return is_message(value) or (has_text and not is_content_block)


def _is_tool_definition(message: dict[str, Any]) -> bool:
    # Langfuse's LangChain handler appends the tools on offer to the prompt.
    content = message.get("content")
    return message.get("role") == "tool" and isinstance(content, dict) and "function" in content
