"""Tool calls that a reply writes as text, in a loop that reads them out of it.

ReAct loops and code agents offer their tools in the prompt. They run what the reply names, out of
our sight, so such a call must count as a request like any other.
"""

from __future__ import annotations

import json
import re
from collections.abc import Sequence

from recovery.values import Message, ToolRequest

_SIGN = "Observation"
"""Such a prompt tells the model that each result will come back under this word."""
_ACTION = re.compile(r'(?:\bAction|\bACTION|"action")[ \d*]*:[\s*"`]*([A-Za-z_][\w-]*)(.*)')
_INPUT = re.compile(r'action[ _]input[\s\d*"]*:[\s*]*(.*)', re.I | re.S)
_DEFINED = re.compile(r"^ *def (\w+)\(", re.M)
_NO_TOOL = re.compile(r"finish|final(_answer)?|answer|none", re.I)


def written_calls(prompt: Sequence[Message], reply: str) -> list[ToolRequest]:
    """The calls in the reply to a request that offered no tools through the API."""
    instructions = "\n".join(_text(message) for message in prompt[:2])
    if _SIGN not in instructions:
        return []
    calls = [
        ToolRequest(name=action[1], arguments=_arguments(action[2], reply[action.end() :]))
        for action in _ACTION.finditer(reply)
        if action[1] in instructions
    ]
    if not calls and (defined := set(_DEFINED.findall(instructions))):
        calls = [
            ToolRequest(name=call[1], arguments={"code": reply[call.start() :].partition("\n")[0]})
            for call in re.finditer(r"(?<![\w.])(?<!def )(\w+)\(", reply)
            if call[1] in defined
        ]
    return [call for call in calls if not _NO_TOOL.fullmatch(call.name)]


def _text(message: Message) -> str:
    content = message["content"]
    if isinstance(content, list):
        return "\n".join(str(block.get("text", "")) for block in content if isinstance(block, dict))
    return str(content)


def _arguments(same_line: str, below: str) -> dict[str, object]:
    labelled = _INPUT.search(same_line + below)
    text = (labelled[1] if labelled else same_line).strip(" :")
    try:
        value = json.JSONDecoder().raw_decode(text)[0]
    except (ValueError, RecursionError):
        value = None
    return value if isinstance(value, dict) else {"input": text.partition("\n")[0]}
