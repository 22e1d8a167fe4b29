"""A DeltaChannel's value lives in a checkpoint's ancestors: reading them, and sparing them."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field

from langgraph.checkpoint.serde.base import SerializerProtocol

from recovery_checkpoints import _states
from recovery_checkpoints._chunks import Chunks
from recovery_checkpoints._encoding import decode
from recovery_checkpoints._states import Row, Write

# LangGraph's own triggers have a version and no value once they are consumed.
_TRIGGERS = ("branch:to:", "join:", "__start__", "__pregel_")


@dataclass
class History:
    """What a checkpoint's delta channels are rebuilt from."""

    writes: dict[str, list[Write]]
    """For each channel, newest first."""
    seeds: dict[str, bytes] = field(default_factory=dict)
    ancestor_ids: list[str] = field(default_factory=list)
    """The ancestors, up to the oldest that gave a write or a seed."""


def read_history(chunks: Chunks, row: Row | None, channels: Iterable[str]) -> History:
    history = History({channel: [] for channel in channels})
    unseeded = set(history.writes)
    if row is None or not unseeded:
        return history
    passed = []
    for ancestor in _states.ancestors(chunks, row):
        passed.append(ancestor.key.checkpoint_id)
        writes = _states.read_writes(chunks, ancestor.key, unseeded)
        for write in reversed(writes):
            history.writes[write.channel].append(write)
        outline = _states.read_outline(chunks, ancestor)
        if seeded := unseeded.intersection(outline.channels):
            values = _states.read_values(chunks, ancestor, outline)
            history.seeds.update({channel: values[channel] for channel in seeded})
            unseeded -= seeded
        if writes or seeded:
            history.ancestor_ids += passed
            passed = []
        if not unseeded:
            break
    return history


def needed_ancestors(chunks: Chunks, serde: SerializerProtocol, row: Row) -> list[str]:
    """The ids of the checkpoints without which `row` would silently lose state."""
    outline = _states.read_outline(chunks, row)
    channels = {
        channel
        for channel in decode(serde, outline.fields).get("channel_versions", ())
        if channel not in outline.channels and not channel.startswith(_TRIGGERS)
    }
    metadata = decode(serde, chunks.load(row.metadata))
    if metadata.get("source") == "loop":
        # The loop names its delta channels. Other writers may not, so there every channel counts.
        channels.intersection_update(metadata.get("counters_since_delta_snapshot") or ())
    return read_history(chunks, row, channels).ancestor_ids
