"""Finds the same calls with the same results, over and over, in a stream of steps or calls.

These are loops:

- An agent that repeats a tool call, whatever it says around it and whatever counts its visits.
- A cycle of several calls, across steps or inside one node.
- A supervisor that sends work back and gets the same reply.
- One prompt sent from one node 10 times `repeats`, with one reply. Fewer may be a vote.
- One tool call made 20 times `repeats` by a node that calls no model. Fewer may be code that looks
  one thing up for each item.

These are not:

- Polling whose result changes, and a debate that says new things.
- The same lookup between different pieces of work.
- Equal calls in parallel branches, or asked for in one reply.
- Equal replies while the prompt or the state moves on: a counter, a queue, a new item.
- A node's own retries of a transient error, and cycles that make no call.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any

from recovery.detect.built_in import Call
from recovery.detect.progress import progresses, words
from recovery.values import Failure, ModelCall, Step, ToolCall
from recovery.values.plain import digest

# Asking one prompt many times is also how a node samples answers for a vote.
_SAMPLING_ALLOWANCE = 10
# Examining a round takes time in its length, so a longer one than this is examined once a round.
_LONG_ROUND = 64


@dataclass(frozen=True, slots=True)
class _Entry:
    """One step of an attempt, or one call of a step."""

    signature: Hashable
    step: Step
    calls: Sequence[Call]
    state: Any

    @property
    def data(self) -> list[Any]:
        return [self.state, [call.prompt for call in self.calls if isinstance(call, ModelCall)]]


class Cycles:
    """Finds the loops in an attempt's steps or in one step's calls, as they are added."""

    def __init__(
        self,
        limit: Callable[[Sequence[Call]], int],
        patience: Callable[[Sequence[Call], Failure], int | None],
    ) -> None:
        """`limit` says how many rounds of some calls make a repeat.

        `patience` is told of each repeat, and says how many times that limit make it a loop, or
        None if nothing does.
        """
        self._limit = limit
        self._patience = patience
        self._entries: list[_Entry] = []
        self._long_round_examined_at = 0
        self._of_steps = False
        self._places: dict[Hashable, list[int]] = defaultdict(list)

    def __len__(self) -> int:
        return len(self._entries)

    def add_step(self, step: Step) -> Failure | None:
        calls, self._of_steps = step.calls, True
        # The lane keeps equal parallel tasks apart; a set, because parallel calls have no order.
        signature = (step.lane or step.node, frozenset(map(call_signature, calls)))
        # In a function each call is a step, and the allowances for one node's calls apply.
        is_lone = len(calls) == 1 and step.input is None and "task" in step.site
        return self._add(
            _Entry(signature, step, calls, None if is_lone else [step.input, step.output])
        )

    def add_call(self, step: Step, call: Call) -> Failure | None:
        return self._add(_Entry(call_signature(call), step, [call], None))

    def _add(self, entry: _Entry) -> Failure | None:
        self._places[entry.signature].append(len(self._entries))
        self._entries.append(entry)
        last = self._last_round(entry)
        calls = [call for member in last for call in member.calls]
        if not calls:
            return None
        limit = self._limit(calls) * (_SAMPLING_ALLOWANCE if self._samples(last) else 1)
        if (repeat := self._repeat(last, calls, limit)) is None:
            return None
        patience = self._patience(calls, repeat)
        if patience is None:
            return None
        return repeat if patience == 1 else self._repeat(last, calls, limit * patience)

    def _repeat(self, last: Sequence[_Entry], calls: Sequence[Call], limit: int) -> Failure | None:
        """The last round, if it has come `limit` times with nothing new in between."""
        places = {member.signature: self._places[member.signature][-limit:] for member in last}
        if any(len(found) < limit for found in places.values()):
            return None
        window = self._entries[min(found[0] for found in places.values()) :]
        if any(member.signature not in places for member in window):
            return None
        # A model that asks again for a result that it has is stuck, whatever counts its visits.
        asked = bool(_tools_asked_for(calls))
        echoes = _echoes(window)
        for found in places.values():
            if progresses([self._entries[at].data for at in found], echoes, counters=not asked):
                return None
        return _failure(window, calls, limit)

    def _last_round(self, entry: _Entry) -> list[_Entry]:
        """The entries since this one last happened; none unless each of them is a repeat too."""
        places = self._places[entry.signature]
        if len(places) < 2:
            return []
        if (length := places[-1] - places[-2]) > _LONG_ROUND:
            if places[-1] - self._long_round_examined_at < length:
                return []
            self._long_round_examined_at = places[-1]
        members = []
        for at in range(places[-1], places[-2], -1):
            if len(self._places[self._entries[at].signature]) < 2:
                return []
            members.append(self._entries[at])
        return members[::-1]

    def _samples(self, last: Sequence[_Entry]) -> bool:
        return all(
            member.state is None
            and (isinstance(member.calls[0], ModelCall) or self._of_steps)
            and member.data == self._entries[self._places[member.signature][-2]].data
            for member in last
        )


def call_signature(call: Call) -> Hashable:
    """Equal for the same call with the same result. Words around a tool request do not count."""
    if call.unlogged:
        return f"unlogged {id(call)}"  # Nothing shows that it equals another.
    error = call.error and (call.error.type, call.error.message)
    if isinstance(call, ToolCall):
        return digest([call.tool, call.arguments, call.result, error])
    requests = sorted(digest([request.name, request.arguments]) for request in call.tool_requests)
    return tuple(requests) or call.reply.strip(), error


def _echoes(window: Sequence[_Entry]) -> set[str]:
    texts = {
        call.reply if isinstance(call, ModelCall) else f"{call.result} {call.error}"
        for entry in window
        for call in entry.calls
    }
    return words(" ".join(texts))


def _failure(window: Sequence[_Entry], calls: Sequence[Call], times: int) -> Failure:
    seen: set[Hashable] = set()
    first_repeat = window[-1]
    for entry in window:
        if entry.calls and entry.signature in seen:
            first_repeat = entry
            break
        seen.add(entry.signature)
    speakers = {entry.step.lane: entry.step for entry in window if entry.step.model_calls}
    ran = [call.tool for call in calls if isinstance(call, ToolCall)]
    tools = list(dict.fromkeys([*_tools_asked_for(calls), *ran])) if len(speakers) < 2 else []
    if tools:
        what = f"{' and '.join(tools)} {'was' if len(tools) == 1 else 'were'} called {times} times"
        message = f"{what} with the same arguments and the same result"
    else:
        agents = dict.fromkeys(step.agent or step.node for step in speakers.values())
        message = f"{' and '.join(agents)} gave the same reply {times} times, and nothing changed"
    return Failure(
        kind="loop",
        message=message,
        step=first_repeat.step.index,
        tool=next((tool for tool in tools if tool in tool_names(calls)), None),
        related=tuple(sorted({entry.step.index for entry in window})),
    )


def _tools_asked_for(calls: Sequence[Call]) -> list[str]:
    """The tools that a model asked for and that answered. Structured output gets no answer."""
    ran = {call.tool for call in calls if isinstance(call, ToolCall)}
    return [
        request.name
        for call in calls
        if isinstance(call, ModelCall)
        for request in call.tool_requests
        if request.name in ran or (call.prompt and call.prompt[-1].get("role") == "tool")
    ]


def tool_names(calls: Sequence[Call]) -> list[str]:
    """The tools that these calls ran or asked for. The schema of an answer is no tool."""
    names: list[str] = []
    for call in calls:
        if isinstance(call, ToolCall):
            names.append(call.tool)
        else:
            names += [request.name for request in call.tool_requests if not request.is_answer]
    return names
