"""What a run does about values that its checkpoints cannot hold as they are."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any

from langgraph.checkpoint.base import CheckpointTuple

from recovery.engines.langgraph import keys
from recovery.engines.langgraph.state_codec import Findings, StateCodec
from recovery.runtime.halt import Halt
from recovery.runtime.session import Session
from recovery.values import Step

INPUT_CHANNEL = "__start__"
ADVICE = "Pass locks, clients and other live objects in `context`, not in the state."


class CheckpointValues:
    """Encodes a run's channel values, warns of live objects, and refuses an unsafe restore."""

    def __init__(self, session: Session, codec: StateCodec, *, has_thread: bool) -> None:
        self._session = session
        self._has_thread = has_thread
        self._warned_of: set[str] = set()
        self.codec = codec
        self.untracked: dict[str, Collection[str]] = {}
        """The untracked keys of each graph that has any, by namespace."""
        self._untracked_in_sends: dict[str, list[str]] = {}

    def keep_sends_whole(self, ns: str, tasks: Iterable[Any], channels: Mapping[str, Any]) -> None:
        """LangGraph stores a `Send` without its untracked keys. A repair gets them back."""
        for task in tasks:
            if task.path[0] != keys.PUSH or type(task.input) is not dict:
                continue
            given = [key for key in self.untracked[ns] if key in task.input]
            for key in self._untracked_in_sends.setdefault(task.id, given):
                if key not in task.input and channels[key].is_available():
                    task.input[key] = channels[key].get()

    def encode(
        self, ns: str, channel: str, value: Any, step: Step | None, *, is_write: bool
    ) -> Any:
        if value is None or channel in keys.CONTROL_CHANNELS:
            return value
        if channel == INPUT_CHANNEL:
            stored, findings = self.codec.encode_input(value, self.untracked.get(ns, ()))
        else:
            series = None if is_write else channel
            stored, findings = self.codec.encode(value, series, from_node=step is not None)
        if findings is None:
            return stored
        if findings.refused and self._has_thread:
            # The user's checkpointer must take it too, so its serializer has the last word.
            return value
        if findings.new and step is not None:
            # A repair then starts no later than this step, which makes the object anew.
            step.site["untracked"] = True
            self._session.touch_step(step)
        if findings.refused and not (channel == INPUT_CHANNEL and isinstance(value, dict)):
            self._warn_of_live_object(channel, findings.refused, step)
        return stored

    def _warn_of_live_object(self, channel: str, kind: str, step: Step | None) -> None:
        if channel in self._warned_of:
            return
        self._warned_of.add(channel)
        what = f"a {kind}, which no checkpoint can hold"
        if step is None:
            place = "the state" if channel == INPUT_CHANNEL else describe_channel(channel)
            fact = f"The input put {what}, in {place}"
            cost = "A repair gets the same object, or is refused if that has changed in place"
        else:
            node = "/".join(step.path)
            fact = f"Node {node!r} put {what}, in {describe_channel(channel)}"
            cost = f"A repair of any later step starts at {node!r}"
        self._session.warn(f"{fact}. {cost}. The run cannot be resumed once it stops. {ADVICE}")

    def decode(self, saved: CheckpointTuple) -> tuple[CheckpointTuple, dict[str, Findings]]:
        """The checkpoint unpacked, and what was found in each channel that had packed values."""
        unpacked: dict[str, Findings] = {}

        def decode(channel: str, stored: Any) -> Any:
            value, findings = self.codec.decode(stored)
            if findings and (channel not in unpacked or findings != Findings()):
                unpacked[channel] = findings
            return value

        return with_values(saved, decode), unpacked

    def check_restored(self, unpacked: dict[str, Findings], *, is_repair: bool) -> None:
        """Raises `Halt` unless the run can go on from these values."""
        for channel, findings in unpacked.items():
            what = describe_channel(channel)
            if findings.gone:
                raise Halt(
                    f"{what} held a {findings.gone}, which no checkpoint can hold and which is "
                    f"no longer in memory, so the run cannot go on. {ADVICE}"
                )
            if findings.changed and is_repair:
                raise Halt(
                    f"{what} holds a {findings.changed}, which no checkpoint can hold and which "
                    f"the failed attempt changed in place, so no repair is safe. {ADVICE}"
                )
            for name in findings.classes_gone:
                self._session.warn(
                    f"{what} held a {name}, a class that this process has not loaded or that its "
                    "serializer does not allow. It was restored as plain data."
                )


def describe_channel(channel: str) -> str:
    names = {INPUT_CHANNEL: "the input", keys.TASKS: "a Send", keys.RETURN: "a task's result"}
    return names.get(channel, f"state key {channel!r}")


def with_values(saved: CheckpointTuple, convert: Callable[[str, Any], Any]) -> CheckpointTuple:
    """The checkpoint with each channel's value, and each write's, converted."""
    checkpoint = saved.checkpoint.copy()
    checkpoint["channel_values"] = {
        channel: convert(channel, value) for channel, value in checkpoint["channel_values"].items()
    }
    writes = [(task, to, convert(to, value)) for task, to, value in saved.pending_writes or ()]
    return saved._replace(checkpoint=checkpoint, pending_writes=writes)
