"""Which steps can be blamed, and which steps fed which."""

from __future__ import annotations

from recovery.values import Step, Trace


def is_live(trace: Trace) -> bool:
    """Whether the trace is of a supervised run, whose steps can run again."""
    return trace.source in ("langgraph", "function")


def candidates(trace: Trace) -> list[int]:
    """The steps at which an agent decided something: those that guidance can reach."""
    parents = {step.parent for step in trace.steps}
    deciding = [step.index for step in trace.steps if step.model_calls]
    return deciding or [step.index for step in trace.steps if step.index not in parents]


def decider(trace: Trace, index: int) -> int:
    """The step whose model asked for this step's tool calls, else the step itself."""
    step = trace.steps[index]
    if step.model_calls or not step.tool_calls:
        return index
    tools = {call.tool for call in step.tool_calls}
    for earlier in reversed(trace.steps[:index]):
        if earlier.parent == step.parent and tools & requested_tools(earlier):
            return earlier.index
    return index


def requested_tools(step: Step) -> set[str]:
    return {request.name for call in step.model_calls for request in call.tool_requests}


def sources(trace: Trace, index: int) -> list[int]:
    """The earlier steps that last wrote what this one read, or sent control to it."""
    step = trace.steps[index]
    unwritten = set(step.reads) if step.reads is not None else None
    if unwritten is None and isinstance(step.input, dict):
        unwritten = set(step.input)
    around = {outer.index for outer in trace.enclosing(step)}
    found, sent = [], False
    for earlier in reversed(trace.steps[:index]):
        beside = earlier.parent == step.parent and earlier.turn == step.turn
        if earlier.index in around or beside:
            continue
        if unwritten is None:
            return [earlier.index]
        written = unwritten & earlier.output.keys() if isinstance(earlier.output, dict) else set()
        sends = not sent and step.node in earlier.goto
        if written or sends:
            found.append(earlier.index)
            unwritten -= written
            sent = sent or sends
    return found
