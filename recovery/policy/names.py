"""The names in a workflow that a policy can speak of."""

from __future__ import annotations

from dataclasses import dataclass, field

from recovery.values import Effect


@dataclass(frozen=True)
class ToolFacts:
    """What a tool's definition says of it."""

    description: str = ""
    arguments: tuple[str, ...] | None = None
    """None where they cannot be told."""
    effect: Effect | None = None
    """As its decorator declares."""
    read_only: bool | None = None
    """True of a retriever. Otherwise as its MCP annotations say, if it has any."""


@dataclass
class Inventory:
    """The nodes, tools and agents that were found in a graph."""

    nodes: list[tuple[str, ...]] = field(default_factory=list)
    """Paths, from the outermost graph down."""
    tools: dict[str, ToolFacts] = field(default_factory=dict)
    agents: set[str] = field(default_factory=set)
    """The names of the graph and of those inside it."""
