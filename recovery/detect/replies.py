"""Finds the faulty replies that a workflow was left with, as against those it got over."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from recovery.values import Failure, ModelCall, Step, Trace

_ASKS_TO_CONTINUE = re.compile(r"\W*(?:please )?(?:continue|go on|keep going)\b", re.I)
_EXCERPT = 80


class Reply(NamedTuple):
    """A model call that was answered, with its step."""

    step: Step
    call: ModelCall

    @property
    def agent(self) -> str:
        return self.step.agent or self.step.node

    @property
    def speaker(self) -> str:
        """The same for each visit of one node, and different for parallel tasks."""
        return self.step.lane or self.agent

    def failure(
        self, kind: str, message: str, advice: str | None, tool: str | None = None
    ) -> Failure:
        return Failure(kind=kind, message=message, step=self.step.index, tool=tool, advice=advice)


def replies_of(trace: Trace) -> list[Reply]:
    return [Reply(s, call) for s in trace.steps for call in s.model_calls if call.error is None]


def unmended(trace: Trace, is_faulty: Callable[[ModelCall], object]) -> Iterator[Reply]:
    """The faulty replies that are their speaker's last, or that reached the output unrevised.

    One that the workflow asked for again, as of a fallback model, or had continued, is mended.
    """
    replies = replies_of(trace)
    following: dict[str, Reply] = {}
    found = []
    for at in reversed(range(len(replies))):
        reply = replies[at]
        if is_faulty(reply.call):
            own_next = following.get(reply.speaker)
            stands = own_next is None or _reached_output(trace, reply.call, own_next.call)
            if stands and not any(_redoes(each, reply) for each in replies[at + 1 : at + 3]):
                found.append(reply)
        following[reply.speaker] = reply
    return reversed(found)


def _redoes(later: Reply, reply: Reply) -> bool:
    beside = later.step is not reply.step and later.step.turn == reply.step.turn
    prompt = later.call.prompt
    if not prompt or (beside and later.step.parent == reply.step.parent):
        return False
    return prompt == reply.call.prompt or bool(_ASKS_TO_CONTINUE.match(text_in(prompt[-1])))


def _reached_output(trace: Trace, call: ModelCall, own_next: ModelCall) -> bool:
    """As when one node works through a list of items, and never sees its earlier replies."""
    excerpt = call.reply.strip()[-_EXCERPT:]
    if not (excerpt and own_next.prompt) or any(excerpt in t for t in texts_in(own_next.prompt)):
        return False
    return any(excerpt in text for text in texts_in(trace.output))


def texts_in(data: Any) -> Iterator[str]:
    """Every string among the values of JSON data."""
    if isinstance(data, str):
        yield data
    elif isinstance(data, dict | list):
        for item in data.values() if isinstance(data, dict) else data:
            yield from texts_in(item)


def text_in(message: Any) -> str:
    """The words of a message, whether its content is a text or a list of blocks."""
    content = message.get("content") if isinstance(message, dict) else None
    if not isinstance(content, list):
        return content if isinstance(content, str) else ""
    blocks = (each.get("text") if isinstance(each, dict) else each for each in content)
    return "\n".join(block for block in blocks if isinstance(block, str))


def instructions(trace: Trace, call: ModelCall) -> str:
    """What the workflow and its user told the model. A chat log has that in steps of its own."""
    roles = ("system", "developer", "user")
    if call.prompt:
        return "\n".join(text_in(each) for each in call.prompt if each.get("role") in roles)
    return "\n".join(texts_in([step.output for step in trace.steps if step.role in roles]))


def written_messages(step: Step) -> list[dict[str, Any]]:
    """The messages that a step added to the state, or the one that it is in a chat log."""
    if step.role:
        return [{"role": step.role, "content": step.output}]
    written = step.output.get("messages") if isinstance(step.output, dict) else None
    messages = written if isinstance(written, list) else [written]
    return [each for each in messages if isinstance(each, dict)]
