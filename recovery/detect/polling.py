"""Tells repeats that may be waiting for the world to change from repeats that ask for nothing new.

It reads English words. A poll that it misses is guided as a loop, and goes on if its agent insists.
"""

from __future__ import annotations

import re
from collections.abc import Sequence

from recovery.values import ModelCall, ToolCall

_UNFINISHED = (
    r"pending|queued|running|processing|provisioning|building|deploying|starting|initiali[sz]ing"
    r"|scheduled|submitted|busy|wait(?:ing)?|in[ _-]?progress|under ?way|still working"
    r"|not[ _-](?:yet|ready|done|finished|completed?)|(?:again|back|retry) (?:later|in \d+)"
)
_SAYS_UNFINISHED = re.compile(rf"(?<![a-z])(?:{_UNFINISHED})(?![a-z])|\byet\b", re.IGNORECASE)
_FIELD_SAYS_UNFINISHED = re.compile(
    rf"(?:status|state|phase)\W{{1,6}}(?:{_UNFINISHED})"
    r"|(?:done|ready|finished|completed?)\W{1,6}false",
    re.IGNORECASE,
)
_WAITING_TOOL = re.compile(r"status|poll(?![a-z])|wait|sleep|progress|(?<![a-z])ready", re.I)
_SHORT_TEXT = 200
"""In a longer text, such as a page that a search found, a word like "running" means little."""


def may_be_polling(calls: Sequence[ModelCall | ToolCall]) -> bool:
    """Whether one round of repeated calls looks like waiting for something to finish."""
    tools = [call for call in calls if isinstance(call, ToolCall)]
    if any(_WAITING_TOOL.search(call.tool) and call.error is None for call in tools):
        return True
    # Where the poll itself is plain code, all that shows is a model that says to wait.
    texts = [call.error.message if call.error else str(call.result) for call in tools] or [
        call.reply for call in calls if isinstance(call, ModelCall) and not call.tool_requests
    ]
    texts += [
        str(call.prompt[-1].get("content"))
        for call in calls
        if isinstance(call, ModelCall) and call.prompt and call.prompt[-1].get("role") == "tool"
    ]
    return any(map(_says_unfinished, texts))


def _says_unfinished(text: str) -> bool:
    is_short = len(text) <= _SHORT_TEXT
    return bool(_FIELD_SAYS_UNFINISHED.search(text) or (is_short and _SAYS_UNFINISHED.search(text)))
