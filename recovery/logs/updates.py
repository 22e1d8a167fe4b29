"""The chunks of LangGraph's `stream(..., stream_mode="updates")`, saved as JSON.

An update shows what a node wrote, and neither what it read nor what its model was asked. Its new
messages are the node's model calls and tool calls.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from functools import partial
from typing import Any

from recovery.logs import openai, payloads
from recovery.logs.assembly import span_trace
from recovery.logs.files import as_dict, as_list, check_length, label, text_of
from recovery.logs.importer import Found, LoggedTrace
from recovery.logs.messages import LoggedMessage, is_message, read_message
from recovery.logs.spans import Span

_MODES = ("updates", "values", "messages", "custom", "debug", "tasks", "checkpoints")
_NOT_NODES = ("__interrupt__", "__metadata__")

Namespace = tuple[str, ...]


def as_part(chunk: Any) -> dict[str, Any] | None:
    """A chunk of `subgraphs=True` or of several modes, in the form that `version="v2"` gives it."""
    match chunk:
        case [list() as ns, str() as mode, data] if mode in _MODES:
            return {"type": mode, "ns": ns, "data": data}
        case [str() as mode, data] if mode in _MODES:
            return {"type": mode, "ns": [], "data": data}
        case [list() as ns, dict() as data] if all(isinstance(name, str) for name in ns):
            return {"type": "updates", "ns": ns, "data": data}
    return None


def find(records: list[dict[str, Any]]) -> list[Found]:
    if all(record.keys() >= {"type", "ns", "data"} for record in records):
        chunks = records
    elif _are_bare_updates(records):
        chunks = [{"type": "updates", "ns": [], "data": record} for record in records]
    else:
        return []
    has_updates = any(chunk["type"] == "updates" for chunk in chunks)
    return [Found("", partial(_build, chunks))] if has_updates else []


def _are_bare_updates(records: list[dict[str, Any]]) -> bool:
    """Each names one node. A lone one could be any object, unless it holds messages."""
    updates = [[*_by_node(record).items()] for record in records]
    nodes = [pair for pairs in updates for pair in pairs]
    return (
        all(len(pairs) <= 1 for pairs in updates)
        and all(_is_update(update) for _, update in nodes)
        and any(node not in openai.HOLDERS for node, _ in nodes)
        and (len(records) > 1 or bool(_messages(nodes[0][1])))
    )


def _by_node(data: Any) -> dict[str, Any]:
    return {node: update for node, update in as_dict(data).items() if node not in _NOT_NODES}


def _is_update(value: Any) -> bool:
    # A node that returns several `Command`s has a list of updates.
    updates = value if isinstance(value, list) else [value]
    return all(isinstance(each, dict | None) and not is_message(each) for each in updates)


def _build(chunks: list[dict[str, Any]]) -> LoggedTrace:
    run = _Run()
    for chunk in chunks:
        if chunk["type"] == "updates":
            for node, update in _by_node(chunk["data"]).items():
                run.add(tuple(map(label, as_list(chunk["ns"]))), node, update)
    # With `values` among the modes, the first chunk is the graph's input.
    inputs = chunks[0]["data"] if chunks[0]["type"] == "values" else run.task
    trace = span_trace(run.spans, source="langgraph_updates", inputs=inputs)
    trace.inputs = payloads.simplified(inputs)
    if run.has_printed_messages:
        trace.warnings.append(
            "Its messages were saved with str(), so their tool calls could not be read. "
            "Save each chunk with langchain_core.load.dumps."
        )
    return trace


class _Run:
    """Makes spans of updates, which are added in the order in which they were streamed."""

    def __init__(self) -> None:
        self.spans: list[Span] = []
        self.task: str | None = None
        self.has_printed_messages = False
        # A subgraph's updates come before that of the node which ran it.
        self._open: dict[Namespace, dict[str, Span]] = defaultdict(dict)
        self._seen: Counter[str] = Counter()

    def add(self, ns: Namespace, node: str, update: Any) -> None:
        parent = self._enclosing(ns)
        task = next((task for task in self._open[ns] if task.partition(":")[0] == node), None)
        span = self._open[ns].pop(task) if task else self._node(node, parent)
        span.output = update
        listed = _messages(update)
        self.has_printed_messages |= any(
            isinstance(item, str) and item.startswith("content=") for item in listed
        )
        for message in self._new([read_message(item) for item in listed if is_message(item)], task):
            if message.role == "assistant":
                self._span(span, kind="model", reply=message)
            for result in message.results:
                self._span(span, kind="tool", result=result)

    def _new(self, messages: list[LoggedMessage], task: str | None) -> list[LoggedMessage]:
        """A subgraph, and a node without a reducer, hand back the history with what they added."""
        repeats = bool(task) or any(message.role in ("user", "system") for message in messages[:1])
        asked = [at for at, message in enumerate(messages) if message.role == "user"]
        if asked and not self._seen:
            self.task = messages[asked[-1]].text
        new = []
        listed: Counter[str] = Counter()
        for at, message in enumerate(messages):
            ids = [*(call.id for call in message.requests), *(one.id for one in message.results)]
            key = text_of([message.role, message.content, ids])
            listed[key] += 1
            if repeats and listed[key] <= self._seen[key]:
                continue
            self._seen[key] += 1
            # What stands before the user's last message is an earlier turn.
            if not (repeats and asked and at < asked[-1]):
                new.append(message)
        return new

    def _enclosing(self, ns: Namespace) -> Span | None:
        span = None
        for depth, task in enumerate(ns):
            # A bare number counts the subgraphs that one node calls.
            if not task.isdecimal():
                tasks = self._open[ns[:depth]]
                span = tasks[task] = tasks.get(task) or self._node(task.partition(":")[0], span)
        return span

    def _node(self, node: str, parent: Span | None) -> Span:
        metadata = {"langgraph_node": node, "langgraph_step": len(self.spans)}
        return self._span(parent, name=node, metadata=metadata)

    def _span(self, parent: Span | None, **fields: Any) -> Span:
        position = len(self.spans) + 1
        check_length(position, "updates and messages")
        above = parent.id if parent else ""
        self.spans.append(Span(str(position), above, start=position, end=position, **fields))
        return self.spans[-1]


def _messages(update: Any) -> list[Any]:
    """What an update wrote to `messages`, or to a key such as `agent_messages`."""
    found: list[Any] = []
    for each in update if isinstance(update, list) else [update]:
        for key, value in as_dict(each).items():
            if key.endswith("messages"):
                items = value if isinstance(value, list) else [value]
                found += [payloads.pair_as_message(item) or item for item in items]
    return found
