"""Makes an unfinished turn on the user's thread fit for the next turn to build on.

New input makes LangGraph drop the writes of a superstep that was cut short, and providers refuse
a tool call that has no result. One more checkpoint on the thread settles both.
"""

from __future__ import annotations

from typing import Any

from langgraph.channels import AnyValue, LastValue, Topic
from langgraph.checkpoint.base.id import uuid6
from langgraph.constants import END
from langgraph.types import Overwrite, StateSnapshot

from recovery.engines.langgraph import keys
from recovery.engines.langgraph.message_formats import (
    MessageFormat,
    ToolCall,
    format_of,
    is_message,
    latest_format,
)
from recovery.engines.langgraph.thread import parent_id
from recovery.engines.langgraph.tool_results import ToolResults
from recovery.engines.langgraph.workflow import Workflow


def mend_messages(workflow: Workflow, results: ToolResults, *, with_subgraphs: bool) -> None:
    """Give each tool call its true result. A thread that needs nothing is left as it is.

    `with_subgraphs` also takes in the conversation of an agent that a node was still running.
    """
    assert workflow.thread is not None
    state = workflow.bridge.call_either(
        workflow.graph, "get_state", workflow.thread.at(""), subgraphs=with_subgraphs
    )
    changed = {}
    conversations = _conversations(state)
    if not conversations and isinstance(state.values, dict) and state.values.get("messages") == []:
        conversations = {"messages": []}
    for channel, messages in conversations.items():
        mended = _paired(_furthest(state, channel, messages), results)
        if channel == "messages" or len(conversations) == 1:
            form = latest_format(mended)
            mended += [each for pair in results.left_out() for each in form.exchange(*pair)]
        # Results that are still pending writes would be lost to a next turn on the bare graph.
        pending = any(isinstance(t.result, dict) and channel in t.result for t in state.tasks)
        needed = mended != messages or (
            pending and any(format_of(m).answered(m) for m in mended[-1:])
        )
        if needed and not isinstance(workflow.graph.channels[channel], Topic):
            changed[channel] = mended
    if changed:
        end_superstep(workflow, changed)


def calls_since(workflow: Workflow, checkpoint_id: str | None) -> list[ToolCall]:
    """The tool calls that the thread's conversations have gained since this checkpoint."""

    def calls(at: str | None) -> dict[str, ToolCall]:
        assert workflow.thread is not None
        state = workflow.bridge.call_either(workflow.graph, "get_state", workflow.thread.at("", at))
        messages = (message for each in _conversations(state).values() for message in each)
        return {call["id"]: call for m in messages for call in format_of(m).calls(m)}

    earlier = calls(checkpoint_id) if checkpoint_id else {}
    return [call for id, call in calls(None).items() if id not in earlier]


def end_superstep(workflow: Workflow, replaced: dict[str, Any]) -> None:
    """Apply what the head's finished tasks wrote to the state, and these whole values."""
    thread, graph = workflow.thread, workflow.graph
    if thread is None or (head := thread.get("")) is None:
        return
    # Writes that trigger nodes are left out: half of a join must not count in the next turn.
    kept = set(graph.stream_channels_list) - set(replaced) - {END}
    writes = [
        (channel, value)
        for task, channel, value in head.pending_writes or ()
        if channel in kept and task != keys.NO_TASK
    ]
    for channel, value in replaced.items():
        reduces = not isinstance(graph.channels[channel], LastValue | AnyValue)
        writes.append((channel, Overwrite(value) if reduces else value))
    if not writes:
        return
    # The run may yet go on from the head, so the writes go to a copy of it. Clearing the tasks
    # as END applies them without running any router.
    head.checkpoint["id"] = copy_id = str(uuid6(clock_seq=head.metadata.get("step", 0)))
    thread.put("", parent_id(head), head, head.checkpoint["channel_versions"])
    thread.put_writes("", copy_id, writes, keys.NO_TASK, "")
    workflow.bridge.call_either(graph, "update_state", thread.at(""), None, as_node=END)


def _conversations(state: StateSnapshot) -> dict[str, list[Any]]:
    # A state that is one list, and has no keys, is held in a channel of this name.
    values = state.values if isinstance(state.values, dict) else {"__root__": state.values}
    return {
        channel: value
        for channel, value in values.items()
        if isinstance(value, list) and any(map(is_message, value))
    }


def _furthest(state: StateSnapshot, channel: str, messages: list[Any]) -> list[Any]:
    """These messages, and those that unfinished subgraphs have added to them."""
    added: list[Any] = []
    for task in state.tasks:
        if isinstance(task.state, StateSnapshot) and task.result is None:
            inner = _conversations(task.state).get(channel, [])
            if inner[: len(messages)] == messages:
                added += _furthest(task.state, channel, inner)[len(messages) :]
    return [*messages, *added]


def _paired(messages: list[Any], results: ToolResults) -> list[Any]:
    paired: list[Any] = []
    waiting: dict[str, ToolCall] = {}
    asked_in = MessageFormat()
    for message in messages:
        form = format_of(message)
        answered = form.answered(message)
        for id in answered:
            if id in waiting and (correction := results.correction(waiting.pop(id))):
                message = form.corrected(message, correction)
        if not answered:
            # Calls that an earlier message left open are the workflow's own way of keeping history.
            waiting, asked_in = waiting if form.calls_are_messages else {}, form
            waiting |= {call["id"]: call for call in form.calls(message)}
        paired.append(message)
    return [*paired, *asked_in.results([results.answer(call) for call in waiting.values()])]
