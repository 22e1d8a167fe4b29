"""What became of the tool calls of a turn that did not finish, as messages for its thread."""

from __future__ import annotations

import json
import uuid
from collections.abc import Sequence
from typing import Any

from langchain_core.messages import ToolMessage

from recovery.runtime.ledger import Ledger
from recovery.store.journal import Entry
from recovery.values import Attempt, Step, Trace
from recovery.values.plain import plain

_NOT_RUN = "This call has no result and changed nothing: the turn ended first."
_UNKNOWN = "This call began, but its outcome is unknown. It may have taken effect."
_UNDONE = "This call was undone when its turn failed, and has no effect now."


class ToolResults:
    """Finds a model's tool calls in one branch's trace and in the ledger."""

    def __init__(
        self,
        trace: Trace,
        ledger: Ledger,
        attempts: Sequence[Attempt],
        *,
        shown: Sequence[Any] = (),
    ) -> None:
        """`shown` are calls of this run that the thread may have from elsewhere than the trace."""
        self._attempts = attempts
        self._ledger = ledger
        # The thread already has the results of a step that finished.
        unfinished = [step for step in trace.steps if step.status != "ok"]
        self._calls = [call for step in unfinished for call in step.tool_calls]
        self._cut_off = self._entries(unfinished)
        self._shown = {entry.id for entry in self._entries(trace.steps)}
        standing = ledger.standing()
        for call in shown:
            if entry := _take(standing, _matching(standing, call)):
                self._shown.add(entry.id)
        self._undone = [e for e in self._entries(trace.steps) if e.state == "undone"]
        self._replayed = {
            entry.id
            for step in trace.steps
            for entry in self._entries([step])
            if entry.attempt != step.attempt or not isinstance(self._result(entry), ToolMessage)
        }

    def _result(self, entry: Entry) -> Any:
        return self._ledger.values(entry).get("result")

    def _entries(self, steps: list[Step]) -> list[Entry]:
        entries = (self._ledger.entries[id] for s in steps for id in s.site.get("entries", ()))
        return [entry for entry in entries if entry.kind == "tool" and entry.state != "void"]

    def correction(self, call: Any) -> ToolMessage | None:
        """What takes the place of this call's result, if the call has been undone."""
        own = any(self._own_message(entry, call) for entry in self._undone)
        # A replayed call has another id than the one that its record answers.
        replayed = [e for e in _matching(self._undone, call) if e.id in self._replayed]
        return _message(call, _UNDONE, "error") if own or replayed else None

    def answer(self, call: Any) -> ToolMessage:
        """The result of a call that the thread has no answer to."""
        own = [entry for entry in self._cut_off if self._own_message(entry, call)]
        entry = _take(self._cut_off, own or _matching(self._cut_off, call))
        if entry is not None and entry.state == "undone":
            return _message(call, _UNDONE, "error")
        if entry is not None and _is_in_doubt(entry):
            error = entry.detail.get("error")
            return _message(call, f"{_UNKNOWN} ({error})" if error else _UNKNOWN, "error")
        if entry is not None:
            return self._own_message(entry, call) or _message(call, entry.result, "success")
        ran = [each for each in _matching(self._calls, call) if each.outcome in ("ran", "replayed")]
        if (made := _take(self._calls, ran)) is None:
            return _message(call, _NOT_RUN, "error")
        if made.error is not None:
            return _message(call, f"{made.error.type}: {made.error.message}", "error")
        return _message(call, made.result, "success")

    def left_out(self) -> list[tuple[Any, ToolMessage]]:
        """A request and a result for each standing call that only another attempt's model made."""
        asked = {
            request.name
            for attempt in self._attempts
            for step in attempt.trace.steps
            for call in step.model_calls
            for request in call.tool_requests
        }
        exchanges = []
        for entry in self._ledger.standing():
            if entry.id in self._shown or entry.kind != "tool" or entry.tool not in asked:
                continue
            call = {"name": entry.tool, "args": entry.arguments, "id": uuid.uuid4().hex}
            outcome = (_UNKNOWN, "error") if _is_in_doubt(entry) else (entry.result, "success")
            exchanges.append((call, _message(call, *outcome)))
        return exchanges

    def _own_message(self, entry: Entry, call: Any) -> ToolMessage | None:
        """The message with which the entry's tool answered this call, if it is that call."""
        if entry.tool != call["name"]:
            return None
        result = self._result(entry)
        if isinstance(result, ToolMessage) and result.tool_call_id == call["id"]:
            return result
        return None


def _is_in_doubt(entry: Entry) -> bool:
    """An `open` call is one that we could not watch, and whose result no model has been shown."""
    return entry.state == "unknown" or bool(entry.detail.get("open"))


def _matching(records: list[Any], call: Any) -> list[Any]:
    """The records of this tool whose arguments agree with the call's."""
    asked = plain(call["args"]) if isinstance(call["args"], dict) else {}
    return [
        record
        for record in records
        if record.tool == call["name"]
        # A tool's schema may add defaults and convert types.
        and all(
            str(record.arguments.get(name, value)) == str(value) for name, value in asked.items()
        )
    ]


def _take(records: list[Any], found: list[Any]) -> Any:
    """The first that was found, which then answers no other call."""
    if found:
        records.remove(found[0])
    return found[0] if found else None


def _message(call: Any, result: Any, status: Any) -> ToolMessage:
    content = result if isinstance(result, str) else json.dumps(result, ensure_ascii=False)
    return ToolMessage(
        content, id=str(uuid.uuid4()), name=call["name"], tool_call_id=call["id"], status=status
    )
