"""Finds and removes the signed thinking blocks of a message, in the form of any client."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

from recovery.intercept.prompts import as_dict
from recovery.values.plain import digest, plain

# Anthropic's two types, and the one that LangChain gives to Bedrock's.
_SIGNED_TYPES = ("thinking", "redacted_thinking", "reasoning_content")
_BESIDE_CONTENT = "thinking_blocks"
"""Where LiteLLM keeps them."""


def thinking_in(message: Any) -> set[str]:
    """A fingerprint of each block."""
    if hasattr(message, "additional_kwargs"):
        content, beside = message.content, message.additional_kwargs.get(_BESIDE_CONTENT)
    else:
        content, beside = map(as_dict(message).get, ("content", _BESIDE_CONTENT))
    blocks = [*(content if isinstance(content, list | tuple) else ()), *(beside or ())]
    return {digest(block) for block in plain(blocks) if _is_signed(block)}


def _is_signed(block: Any) -> bool:
    if not isinstance(block, dict):
        return False
    is_standard = block.get("type") == "reasoning" and "signature" in (block.get("extras") or ())
    return is_standard or block.get("type") in _SIGNED_TYPES


def without_thinking(messages: list[Any], refused: Collection[str]) -> list[Any]:
    """The messages without the thinking of those that hold a refused block."""
    stripped = (
        message if thinking_in(message).isdisjoint(refused) else _stripped(message)
        for message in messages
    )
    return [message for message in stripped if message is not None]


def _stripped(message: Any) -> Any:
    """None if nothing else is in it, since providers refuse an empty message."""
    is_langchain = hasattr(message, "additional_kwargs")
    fields = dict(message) if is_langchain else as_dict(message)
    content = fields.get("content")
    if isinstance(content, list | tuple):
        content = [block for block in content if not _is_signed(plain(block))]
    if not content and not fields.get("tool_calls"):
        return None
    extras = message.additional_kwargs if is_langchain else fields
    kept = {key: value for key, value in extras.items() if key != _BESIDE_CONTENT}
    if is_langchain:
        return message.model_copy(update={"content": content, "additional_kwargs": kept})
    return {**kept, "content": content}
