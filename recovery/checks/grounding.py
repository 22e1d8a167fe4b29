"""The check that no model made up a figure or a citation of the answer."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from recovery.checks.facts import Fact, Source, facts_in
from recovery.checks.parts import MISSING, ReadyCheck, lacks, named, part_of, require_key
from recovery.detect.replies import replies_of, text_in
from recovery.errors import UsageError
from recovery.values import ToolCall, Trace, Verdict
from recovery.values.plain import plain

_MOST_NAMED = 8


def grounded(key: str | None = None, *, figures: bool = True, citations: bool = True) -> ReadyCheck:
    """A check that each figure and citation in the answer came from a tool, the input or code.

    A figure may be rounded. One that a model worked out fails, so give it a tool for sums. Whole
    numbers under 10 are taken for counts, and pass.

    Args:
        key: Where the state holds the answer. Default: its last message, else the last reply.
        figures: Whether to check numbers.
        citations: Whether to check links, addresses, ids such as `INV-204` or a DOI, and
            references such as `[3]` or `(Okafor, 2021)`.
    """
    require_key("grounded", key)
    if not (figures or citations):
        raise UsageError("grounded: with neither figures nor citations there is nothing to check.")

    def check(state: Any, trace: Trace) -> Verdict:
        if (answer := _answer(state, key, trace)) is MISSING:
            return lacks(key)
        facts = [each for each in facts_in(answer) if (figures if each.is_figure else citations)]
        made_up = list(dict.fromkeys(fact.text for fact in _made_up(facts, trace)))
        listed = ", ".join(f"'{text}'" for text in made_up[:_MOST_NAMED])
        message = f"The answer says {listed}, which came from neither a tool nor the input."
        return Verdict(not made_up, message if made_up else "")

    only = None if figures and citations else "figures" if figures else "citations"
    return named(check, "grounded", key, only)


def _answer(state: Any, key: str | None, trace: Trace) -> Any:
    value = part_of(state, key)
    if key is None and not isinstance(state, str):
        value = part_of(state, "structured_response")
        if value is MISSING or value is None:
            value = part_of(state, "messages")
        if value is MISSING:
            return [reply.call.reply for reply in replies_of(trace)[-1:]]
    if value is MISSING:
        return MISSING
    data = plain(value)
    last = data[-1] if isinstance(data, list) and data else data
    return text_in(last) if isinstance(last, dict) and {"role", "content"} <= last.keys() else data


def _made_up(facts: list[Fact], trace: Trace) -> list[Fact]:
    """Those that no source holds. A step or prompt that only passes a model's words on is none."""
    unsourced, said = dict.fromkeys(facts), set()
    for origin, data in _history(trace) if facts else ():
        source = Source(data)
        for fact in [fact for fact in unsourced if source.holds(fact)]:
            if origin == "model":
                said.add(fact)
            elif origin == "tool" or fact not in said:
                del unsourced[fact]
        if not unsourced:
            break
    return list(unsourced)


def _history(trace: Trace) -> Iterator[tuple[str, Any]]:
    """All that the run was given and said, in order, each from a `tool`, `model` or `code`."""
    yield "code", trace.inputs
    enclosing = {step.parent for step in trace.steps}
    shown: dict[str, list[Any]] = {}
    for step in trace.steps:
        for call in step.calls:
            if isinstance(call, ToolCall):
                if step.index not in enclosing:
                    yield "tool", [call.result, call.error and call.error.message]
                continue
            before, shown[step.lane] = shown.get(step.lane, []), call.prompt
            new = (
                call.prompt[len(before) :] if call.prompt[: len(before)] == before else call.prompt
            )
            yield "code", [each.get("content") for each in new if each.get("role") != "assistant"]
            yield "model", [call.reply, *(each.arguments for each in call.tool_requests)]
        if step.index not in enclosing and not (step.role and step.model_calls):
            yield "code", step.output
    # A subgraph, or an agent used as a tool, returns what the steps inside it said.
    for step in trace.steps:
        if step.index in enclosing:
            yield "code", [step.output, *(call.result for call in step.tool_calls)]
