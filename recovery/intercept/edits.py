"""Changes a prompt as a repair asks. Each edit makes copies and leaves its input alone.

A message here is a LangChain message, or a dict of any provider's API.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any

from recovery.intercept.pairing import calls_in, results_in
from recovery.intercept.prompts import as_dict, role
from recovery.values.plain import plain

_MARKER = "\n[... {} characters left out ...]\n"
_SHORTEST = 60
_TEXT_KEYS = {"text": "text", "input_text": "text", "output_text": "text", "tool_result": "content"}


def _editable(message: Any) -> Any:
    """An SDK's own object becomes a dict."""
    return message if hasattr(message, "additional_kwargs") else as_dict(message)


def _content(message: Any) -> Any:
    if isinstance(message, dict):
        return message.get("output" if "output" in message else "content")
    return message.content


def _with_content(message: Any, content: Any) -> Any:
    if isinstance(message, dict):
        return {**message, "output" if "output" in message else "content": content}
    return message.model_copy(update={"content": content})


def extend(message: Any, text: str) -> Any:
    """A copy of the message with `text` at its end."""
    message = _editable(message)
    content = _content(message)
    if not content or isinstance(content, str):
        return _with_content(message, f"{content}\n\n{text}" if content else text)
    kinds = (str(block.get("type")) for block in content if isinstance(block, dict))
    responses = any(kind in ("input_text", "input_image", "input_file") for kind in kinds)
    block = {"type": "input_text" if responses else "text", "text": text}
    return _with_content(message, [*content, block])


def trim(given: Sequence[Any], limit: int) -> Sequence[Any]:
    """The messages in about so many characters. If they fit, the very sequence that was given."""
    messages = list(map(_editable, given))
    if sum(map(_size, messages)) <= limit:
        return given
    # The floors keep a long run of small messages from being cut to stubs; those are dropped.
    short = _shorten(messages, limit, {"tool"}, floor=limit // 8)
    short = _shorten(short, limit, {"user", "assistant"}, floor=limit // 4)
    # With old exchanges gone there may be room again, so what is kept is cut afresh.
    kept = [messages[index] for index in _keep_exchanges(short, limit)]
    kept = _shorten(kept, limit, {"tool"}, floor=limit // 8)
    kept = _shorten(kept, limit, {"user", "assistant"}, floor=limit // 4)
    return _shorten(kept, limit, {"system", "user", "assistant", "tool"}, floor=0)


def _shorten(messages: list[Any], limit: int, roles: set[str], floor: int) -> list[Any]:
    """Cut the longest texts of these roles to one length, just short enough to fit."""
    excess = sum(map(_size, messages)) - limit
    lengths = [len(text) for m in messages if role(m) in roles for text in _texts(_content(m))]
    if excess <= 0 or not lengths:
        return messages
    low, high = max(floor, _SHORTEST), max(lengths)
    while low < high:
        middle = (low + high + 1) // 2
        if sum(length - middle for length in lengths if length > middle) >= excess:
            low = middle
        else:
            high = middle - 1
    return [
        _with_content(message, _cut(_content(message), low))
        if role(message) in roles and any(len(text) > low for text in _texts(_content(message)))
        else message
        for message in messages
    ]


def _texts(content: Any) -> Iterator[str]:
    """The texts that may be cut. Thinking blocks are signed, so they are not among them."""
    if isinstance(content, str):
        yield content
    elif isinstance(content, list):
        for block in content:
            yield from _texts(block)
    elif isinstance(content, dict) and (key := _TEXT_KEYS.get(content.get("type", ""))):
        yield from _texts(content.get(key))


def _cut(content: Any, length: int) -> Any:
    if isinstance(content, str) and len(content) > length:
        room = length - len(_MARKER.format(len(content)))
        tail = room // 4
        marker = _MARKER.format(len(content) - room)
        return content[: room - tail] + marker + content[len(content) - tail :]
    if isinstance(content, list):
        return [_cut(block, length) for block in content]
    if isinstance(content, dict) and (key := _TEXT_KEYS.get(content.get("type", ""))) in content:
        return {**content, key: _cut(content[key], length)}
    return content


def _size(message: Any) -> int:
    content = _content(message)
    if isinstance(message, dict):
        blocks = content if isinstance(content, list) else []
        arguments = [message.get("arguments")]
        arguments += [block.get("input") for block in blocks if isinstance(block, dict)]
        calls = plain(message.get("tool_calls") or ())
        arguments += [call.get("function", {}).get("arguments") for call in calls]
    else:
        arguments = [call["args"] for call in getattr(message, "tool_calls", ())]
    return sum(map(len, _texts(content))) + sum(len(str(part)) for part in arguments if part)


def _between_call_and_result(messages: list[Any]) -> set[int]:
    asked_at: dict[str, int] = {}
    within: set[int] = set()
    for index, message in enumerate(messages):
        for result in results_in(message):
            within.update(range(asked_at.get(result.call_id, index) + 1, index))
        asked_at.update({call.id: index for call in calls_in(message)})
    return within


def _keep_exchanges(messages: list[Any], limit: int) -> list[int]:
    """Indexes of the messages that stay once enough of the oldest exchanges are dropped.

    An exchange is what the model said and all that answered it, so calls keep their results. The
    opening, the last exchange, the user's latest words and system messages always stay.
    """
    roles = [role(message) for message in messages]
    within = _between_call_and_result(messages)
    starts = [
        index
        for index, name in enumerate(roles)
        if name == "assistant" and (index == 0 or roles[index - 1] != "assistant")
        if index not in within
    ]
    asked = [index for index, name in enumerate(roles) if name == "user"]
    tasks = {*asked[:1], *asked[-1:]}
    excess = sum(map(_size, messages)) - limit
    dropped: set[int] = set()
    for start, end in pairwise(starts):
        if excess <= 0:
            break
        exchange = [i for i in range(start, end) if roles[i] != "system" and i not in tasks]
        dropped.update(exchange)
        excess -= sum(_size(messages[index]) for index in exchange)
    return [index for index in range(len(messages)) if index not in dropped]
