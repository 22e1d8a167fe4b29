"""Made-up logs, policies and stored runs of any size, for `benchmarks.commands`."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

from recovery.store import open_journal
from recovery.values import (
    Attempt,
    Category,
    Diagnosis,
    Failure,
    ModelCall,
    Run,
    Status,
    Step,
    Suspect,
)

Record = dict[str, Any]


def chat(size: int) -> Iterator[Record]:
    """OpenAI messages: a question, a tool call, its result and an answer, over and over."""
    for n in range(size // 4):
        function = {"name": "find_order", "arguments": json.dumps({"order": f"W{n}"})}
        result = f"Error: no order W{n}" if n % 10 == 9 else f"order W{n}: total {n + 100}"
        yield {"role": "user", "content": f"What did order W{n} cost?"}
        yield {"role": "assistant", "tool_calls": [{"id": f"c{n}", "function": function}]}
        yield {"role": "tool", "tool_call_id": f"c{n}", "content": result}
        yield {"role": "assistant", "content": f"The total is {n + 101}, and I have sent it."}


def group_chat(size: int) -> Iterator[Record]:
    """A Who&When log in which 50 agents speak, one after the other."""
    history = [
        {"name": f"reviewer_{n % 50}", "content": f"Approved: the sum for part {n} is {n * 7}."}
        for n in range(size)
    ]
    yield {"question": "Add up the parts.", "history": history}


def spans(size: int) -> Iterator[Record]:
    """OpenTelemetry spans of model calls and tool calls under one root."""
    yield {"traceId": "t", "spanId": "root", "name": "agent", "attributes": {"input": "Go."}}
    for n in range(size - 1):
        function = {"name": "find_order", "arguments": {"order": f"W{n}"}}
        reply = [{"role": "assistant", "tool_calls": [{"id": f"c{n}", "function": function}]}]
        model = {
            "gen_ai.operation.name": "chat",
            "gen_ai.input.messages": [{"role": "user", "content": f"Order W{n}?"}],
            "gen_ai.output.messages": reply,
        }
        tool = {"gen_ai.tool.name": "find_order", "gen_ai.tool.call.result": f"total {n}"}
        attributes = tool if n % 2 else model
        yield {
            "traceId": "t",
            "spanId": f"s{n}",
            "parentSpanId": "root",
            "name": "call",
            "startTimeUnixNano": n + 1,
            "attributes": attributes,
        }


def graph_runs(size: int) -> Iterator[Record]:
    """LangSmith runs of a graph's nodes, each with one model call."""
    for n in range(size // 2):
        node = ("plan", "write", "review")[n % 3]
        shared = {"trace_id": "t", "start_time": n + 1}
        yield shared | {
            "id": f"n{n}",
            "name": node,
            "run_type": "chain",
            "inputs": {"notes": [f"total: {n}"]},
            "outputs": {"notes": [f"total: {n + 1}"]},
            "extra": {"metadata": {"langgraph_node": node, "langgraph_step": n}},
        }
        yield shared | {
            "id": f"m{n}",
            "parent_run_id": f"n{n}",
            "run_type": "llm",
            "inputs": {"prompt": f"total: {n}"},
            "outputs": {"content": f"total: {n + 1}"},
        }


def observations(size: int) -> Iterator[Record]:
    """Langfuse generations of one trace."""
    for n in range(size):
        yield {
            "id": f"o{n}",
            "traceId": "t",
            "type": "GENERATION",
            "startTime": n + 1,
            "name": f"agent_{n}",
            "input": f"total: {n}",
            "output": f"total: {n + 1}",
        }


def parallel_calls(size: int) -> Iterator[Record]:
    """One message that asks for all the tool calls, and their results in reverse."""
    calls = [{"id": f"c{n}", "name": "find", "arguments": {"n": n}} for n in range(size - 1)]
    yield {"role": "assistant", "tool_calls": calls}
    for call in reversed(calls):
        yield {"role": "tool", "tool_call_id": call["id"], "content": f"Found {call['id']}."}


def fan_outs(size: int) -> Iterator[Record]:
    """LangSmith runs of two nodes side by side in each superstep, which ask for unrun tools."""
    for n in range(size // 3):
        node, shared = ("notes", "check")[n % 2], {"trace_id": "t", "start_time": n + 1}
        inside = shared | {"parent_run_id": f"n{n}", "inputs": {"prompt": f"{node} {n}"}}
        reply = {"content": f"Part {n}.", "tool_calls": [{"id": f"c{n}", "name": "answer"}]}
        yield shared | {
            "id": f"n{n}",
            "name": node,
            "run_type": "chain",
            "outputs": {node: n},
            "extra": {"metadata": {"langgraph_node": node, "langgraph_step": n // 2 + 1}},
        }
        yield inside | {"id": f"m{n}", "run_type": "llm", "outputs": reply}
        yield inside | {"id": f"t{n}", "run_type": "tool", "name": "find", "outputs": {"n": n}}


LOGS: dict[str, Callable[[int], Iterator[Record]]] = {
    "OpenAI": chat,
    "Who&When": group_chat,
    "OpenTelemetry": spans,
    "LangSmith": graph_runs,
    "Langfuse": observations,
    "parallel calls": parallel_calls,
    "fan-outs": fan_outs,
}

JUNK = {
    "`{}` lines": ("", "{}\n", ""),
    "an array of `{}`": ("[", "{},", "{}]"),
    "numbers": ("", "1\n", ""),
    "numbers in one message": ('{"role": "user", "content": [', "1,", "1]}"),
    "a server's log": ("", '{"level": "info", "message": "request served", "ms": 12}\n', ""),
    "a server's long lines": ("", json.dumps({"level": "info", "message": "x" * 300}) + "\n", ""),
    "one long message": ('{"role": "assistant", "content": "', "word, ", '"}'),
    "empty spans": ('{"spans": [', "{}" + " " * 30 + ",", "{}]}"),
    "short messages": ("", '{"role": "user", "content": "hi"}\n', ""),
    "text": ("", "not JSON\n", ""),
}
"""What opens each file, what is repeated, and what closes it."""


def write_log(path: Path, records: Iterator[Record]) -> None:
    path.write_text("".join(f"{json.dumps(record)}\n" for record in records), encoding="utf-8")


def write_junk(path: Path, kind: str, size: int) -> None:
    opening, repeated, closing_ = JUNK[kind]
    path.write_text(opening + repeated * (size // len(repeated)) + closing_, encoding="utf-8")


def policy(rules: int, node: str = "n{}", action: str = "retry") -> str:
    lines = (f"- {{when: {{node: '{node.format(n)}'}}, do: {action}}}\n" for n in range(rules))
    return "version: 1\nrules:\n" + "".join(lines)


POLICIES = {
    "2,400 rules": policy(2400),
    "2,400 rules with globs": policy(2400, "*_{}_*"),
    "2,400 hidden rules": policy(2400, "same"),
    "2,400 misspelt rules": policy(2400, action="rerty"),
    "3,000 globs of tools": "version: 1\ntools:\n"
    + "".join(f"  t{n}_*: none\n" for n in range(3000)),
    "9,000 unknown keys": "".join(f"key{n}: 1\n" for n in range(9000)),
    "250 kB of numbers": "[" + "1," * 125_000 + "]",
    "250 kB of brackets": "[" * 250_000,
}


def write_run(db: Path, steps: int) -> None:
    """A failed run with the id `long`, whose every step has the whole history in its state."""
    attempt = Attempt()
    run = Run(id="long", attempts=[attempt])
    history: list[str] = []
    with closing(open_journal(db)) as journal:
        writer = journal.create(run, {}, None)
        for n in range(steps):
            reply = f"This is reply {n:,}."
            prompt = [{"role": "user", "content": text} for text in history[-1:]]
            call = ModelCall(prompt=prompt, reply=reply)
            step = Step(index=n, node="chat", lane="chat", visit=n, turn=n, model_calls=[call])
            step.input, step.output = {"messages": history}, {"messages": [reply]}
            attempt.trace.steps.append(step)
            history = [*history, reply]
        writer.record(attempt, attempt.trace.steps)
        run.status, attempt.failure = Status.FAILED, Failure(kind="verifier", message="Wrong.")
        suspects = [
            Suspect(
                step=n, agent="chat", category=Category.UNKNOWN, reason="It ran.", confidence=0.01
            )
            for n in range(min(steps, 64))
        ]
        attempt.diagnosis = Diagnosis(suspects=suspects)
        writer.save(run, {}, [attempt])
