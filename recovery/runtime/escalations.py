"""The wording of what a person is asked to decide."""

from __future__ import annotations

import glob
import io
import json
import sys
from collections.abc import Sequence
from typing import Any

from ruamel.yaml import YAML

from recovery.store.journal import Entry
from recovery.values import Choice, Escalation, Repair
from recovery.values.differences import Marked, differences, in_context

_LONG = 300
_MOST_DIFFERENCES = 3
_GIVE_UP = "End the run as failed, and undo its reversible effects."
_GUIDANCE = "Run the responsible step again with your guidance."
_SECOND_CALL: dict[Choice, str] = {
    "happened": "The earlier call stands for this one: go on without calling it.",
    "run_anyway": "Make the new call too.",
    "guidance": _GUIDANCE,
}


def describe_call(tool: str, arguments: Any) -> str:
    text = json.dumps(arguments, ensure_ascii=False)
    return f"{tool}({text if len(text) <= _LONG else text[:_LONG] + '…'})"


def _asks_again(old: Entry, arguments: Any) -> str:
    """How a question about a second call begins. Two long calls would be cut to look the same."""
    happened = f"already happened and {_nature(old)}. The workflow now asks for"
    found = differences(old.arguments, arguments)
    is_short = len(json.dumps([old.arguments, arguments], ensure_ascii=False)) <= _LONG
    if old.detail.get("own") or arguments == old.arguments or not found:
        other = "" if arguments == old.arguments else ", with another input"
        return f"{describe_entry(old)} {happened} it again{other}"
    if is_short:
        return f"{describe_entry(old)} {happened} {describe_call(old.tool, arguments)}"
    changes = [
        f"{path or 'the arguments'} changed from `{_excerpt(before)}` to `{_excerpt(after)}`"
        for path, before, after in found[:_MOST_DIFFERENCES]
    ]
    changes += [f"{len(found) - len(changes)} more changed"] * (len(found) > len(changes))
    return f"A call of {old.tool} {happened} it again, with {' and '.join(changes)}"


def _excerpt(text: Marked) -> str:
    return "".join(piece for _, piece in in_context(text, context=24, longest=80, most=3))


def describe_entry(entry: Entry) -> str:
    if act := entry.detail.get("own"):
        return f"The node {entry.tool} ({act})"
    return describe_call(entry.tool, entry.arguments)


def _nature(entry: Entry) -> str:
    return f"is {entry.effect}" if entry.effect else "has no declared effect"


def _about(
    entry: Entry,
    kind: Any,
    question: str,
    choices: dict[Choice, str],
    remedy: tuple[str, dict[str, Any]] | None = None,
) -> Escalation:
    """`remedy` has a condition, and what to declare if it holds."""
    if entry.effect is None or entry.detail.get("assumed"):
        remedy = (
            f"{entry.tool} only reads (or, with `idempotent` for `none`, may safely run twice)",
            {"effect": "none"},
        )
    line = None
    if remedy:
        section = "nodes" if entry.kind == "node" else "tools"
        line = f"{section}: {_flow({glob.escape(entry.tool): remedy[1]})}"
        question += f" If {remedy[0]}, this line in the policy settles it: {line}"
    return Escalation(
        kind=kind,
        question=question,
        choices={**choices, "give_up": _GIVE_UP},
        tool=entry.tool,
        arguments=entry.arguments,
        effects=(entry.id,),
        policy_line=line,
    )


def _flow(data: dict[str, Any]) -> str:
    yaml, text = YAML(typ="safe", pure=True), io.StringIO()
    yaml.default_flow_style, yaml.width = True, sys.maxsize
    yaml.dump(data, text)
    return text.getvalue().strip()


def unknown_outcome(entry: Entry) -> Escalation:
    why = entry.detail.get("error", "it was cut off before its result was stored")
    raised = entry.detail.get("raised", [])[:1]
    return _about(
        entry,
        "unknown_outcome",
        f"{describe_entry(entry)} {_nature(entry)}, and its outcome is unknown: {why}. "
        "Did it happen?",
        {
            "happened": "It did: go on without calling it again, with the result that you give.",
            "run_anyway": "It did not, or may happen twice: let the workflow call it again.",
        },
        ("that error always means that it did not", {"did_not_happen": raised}) if raised else None,
    )


def changed_effect(
    old: Entry, arguments: Any, differing: Sequence[str], ignored: Sequence[str] = ()
) -> Escalation:
    escalation = _about(
        old,
        "changed_effect",
        f"{_asks_again(old, arguments)}. Should that run as well?",
        _SECOND_CALL,
        ("the difference does not matter", {"ignore": [*ignored, *differing]})
        if differing
        else None,
    )
    escalation.arguments = arguments
    return escalation


def repeated_effect(old: Entry, arguments: Any, why: str) -> Escalation:
    escalation = _about(
        old,
        "repeated_effect",
        f"{_asks_again(old, arguments)}, {why}. Should that run as well?",
        _SECOND_CALL,
        ("a second call is harmless", {"effect": "idempotent"}),
    )
    escalation.arguments = arguments
    return escalation


def replaced_effect(old: Entry, tool: str, arguments: Any) -> Escalation:
    """`tool` is another tool, or another node."""
    new = describe_call(tool, arguments)
    escalation = _about(
        old,
        "changed_effect",
        f"{describe_entry(old)} already happened and {_nature(old)}. The workflow now asks for "
        f"{new}, which may be meant to take its place. Should that run as well?",
        {"run_anyway": _SECOND_CALL["run_anyway"], "guidance": _GUIDANCE},
        ("the earlier call may stand whatever follows", {"effect": "idempotent"}),
    )
    escalation.asked_tool, escalation.arguments = tool, arguments
    return escalation


def unreported_effect(entries: Sequence[Entry], how: str) -> Escalation:
    first, others = entries[0], len(entries) - 1
    happened = "may have happened" if first.state == "unknown" else "happened"
    more = f" The same goes for {others} more of the run's effects." if others else ""
    escalation = _about(
        first,
        "unreported_effect",
        f"{describe_entry(first)} {happened} and {_nature(first)}, but {how}.{more} "
        "Is the result acceptable?",
        {"happened": "It is: end the run with this result."},
        ("the call may stand whatever the result says", {"effect": "idempotent"}),
    )
    escalation.effects = tuple(entry.id for entry in entries)
    return escalation


def undo_failed(entry: Entry, why: str) -> Escalation:
    return _about(
        entry,
        "undo_failed",
        f"The undo of {describe_call(entry.tool, entry.arguments)} {why}. Is it undone?",
        {"happened": "It is undone now: go on.", "run_anyway": "Call the undo function again."},
    )


def approval(repair: Repair, agents: Sequence[str]) -> Escalation:
    return Escalation(
        kind="approval",
        question=f"Each repair needs approval. Go on with {repair.action} of {', '.join(agents)}?",
        choices={"approve": "Make this repair.", "guidance": _GUIDANCE, "give_up": _GIVE_UP},
        repair=repair,
    )


def by_policy(repair: Repair) -> Escalation:
    return Escalation(
        kind="policy",
        question=repair.reason or "The policy hands this failure to a person.",
        choices={
            "guidance": _GUIDANCE,
            "run_anyway": "Run that step again as it is, now that the cause is gone.",
            "give_up": _GIVE_UP,
        },
    )
