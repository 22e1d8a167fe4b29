"""Reads the final state out of a stream, and hands on the caller's chunks in their own shape."""

from __future__ import annotations

from typing import Any

from recovery.engines.langgraph import keys
from recovery.engines.langgraph.workflow import Workflow


class Chunks:
    """One execution's stream, which also carries the `values` mode for our own use."""

    def __init__(self, workflow: Workflow) -> None:
        self._graph, options = workflow.graph, workflow.call.options
        default = "values" if workflow.nested else self._graph.stream_mode
        asked = options.get("stream_mode") or default
        self._modes = [asked] if isinstance(asked, str) else list(asked)
        self._with_mode = isinstance(asked, list)
        self._with_ns = bool(options.get("subgraphs"))
        self._typed = options.get("version") == "v2"
        self._root = tuple(workflow.ns.split("|")) if workflow.ns else ()
        self._values: Any = None
        self._values_chunk: Any = None
        self.interrupted = False

    @property
    def modes(self) -> list[str]:
        """What to ask the graph for."""
        return list(dict.fromkeys([*self._modes, "values"]))

    def pass_on(self, chunk: Any) -> list[Any]:
        """The chunk as the caller asked for it, or nothing if only we asked."""
        if self._typed:
            ns, mode, data = chunk["ns"], chunk["type"], chunk["data"]
        else:
            ns, mode, data = chunk if self._with_ns else (self._root, *chunk)
        if mode == "values" and ns == self._root:
            self._values, self._values_chunk = data, chunk
        if mode in ("values", "updates"):
            in_data = isinstance(data, dict) and keys.INTERRUPT in data
            self.interrupted |= in_data or bool(self._typed and chunk.get("interrupts"))
        if mode not in self._modes:
            return []
        if not self._typed:
            return [self._shape(ns, mode, data)]
        # An update may be held back while LangGraph takes its interrupts out for the next chunk.
        return [
            {**chunk, "data": dict(data)} if mode == "updates" and type(data) is dict else chunk
        ]

    def last_values(self) -> list[Any]:
        """The chunk with the final state once more, if the caller asked for states."""
        return [] if self._values_chunk is None else self.pass_on(self._values_chunk)

    def custom(self, data: Any) -> list[Any]:
        if "custom" not in self._modes:
            return []
        if self._typed:
            return [{"type": "custom", "ns": self._root, "data": data}]
        return [self._shape(self._root, "custom", data)]

    def _shape(self, ns: tuple[str, ...], mode: str, data: Any) -> Any:
        parts = (*[ns] * self._with_ns, *[mode] * self._with_mode, data)
        return parts if len(parts) > 1 else data

    @property
    def output(self) -> Any:
        """What `invoke` would have returned: a stream's values also have the private keys."""
        channels = self._graph.output_channels
        if isinstance(channels, str) or not isinstance(self._values, dict):
            return self._values
        return {k: v for k, v in self._values.items() if k in channels or k == keys.INTERRUPT}
