"""The wording of what a person is asked to decide."""

from __future__ import annotations

import json
from collections.abc import Sequence
from typing import Any

from recovery.store.journal import Entry
from recovery.values import Choice, Escalation, Repair

_GIVE_UP = "End the run as failed, and undo its reversible effects."
_GUIDANCE = "Run the responsible step again with your guidance."


def describe_call(tool: str, arguments: Any) -> str:
    text = json.dumps(arguments, ensure_ascii=False)
    return f"{tool}({text if len(text) <= 300 else text[:300] + '…'})"


def _about(entry: Entry, kind: Any, question: str, choices: dict[Choice, str]) -> Escalation:
    return Escalation(
        kind=kind,
        question=question,
        choices={**choices, "give_up": _GIVE_UP},
        tool=entry.tool,
        arguments=entry.arguments,
        effects=(entry.id,),
    )


def unknown_outcome(entry: Entry) -> Escalation:
    call = describe_call(entry.tool, entry.arguments)
    why = entry.detail.get("error", "it was cut off before its result was stored")
    return _about(
        entry,
        "unknown_outcome",
        f"{call} is {entry.effect}, and its outcome is unknown: {why}. Did it happen?",
        {
            "happened": "It did: go on without calling it again, with the result that you give.",
            "run_anyway": "It did not, or may happen twice: let the workflow call it again.",
        },
    )


def changed_effect(old: Entry, arguments: Any) -> Escalation:
    escalation = _about(
        old,
        "changed_effect",
        f"{describe_call(old.tool, old.arguments)} already happened and is irreversible. The "
        f"workflow now asks for {describe_call(old.tool, arguments)}. Should that run as well?",
        {
            "happened": "The earlier call stands for this one: go on without calling it.",
            "run_anyway": "Make the new call too.",
            "guidance": _GUIDANCE,
        },
    )
    escalation.arguments = arguments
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
