"""Estimates a call's tokens where its provider gives no count."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from recovery.values import Message, ModelCall, ToolRequest

_CHARACTERS_PER_TOKEN = 4


def input_tokens(call: ModelCall, trim_to: int | None) -> int:
    characters = _length(call.prompt)
    if trim_to is not None:
        characters = min(characters, trim_to)
    return _tokens(characters + len(call.guidance or "") + len(call.standing_guidance or ""))


def output_tokens(text: str, requests: Sequence[ToolRequest]) -> int:
    return _tokens(len(text) + sum(len(f"{each.name}{each.arguments}") for each in requests))


def _tokens(characters: int) -> int:
    return -(-characters // _CHARACTERS_PER_TOKEN)


def _length(prompt: list[Message]) -> int:
    return sum([len(c) if type(c := m["content"]) is str else _text_length(c) for m in prompt])


def _text_length(content: Any) -> int:
    """Characters of text in content blocks; an image's bytes say nothing of its tokens."""
    if isinstance(content, list):
        return sum(map(_text_length, content))
    if isinstance(content, dict):
        return _text_length(content.get("text") or content.get("content"))
    return len(content) if isinstance(content, str) else 0
