"""Reads a person's reply to a pause or an escalation from a command's options."""

from __future__ import annotations

import getpass
from contextlib import suppress
from typing import TYPE_CHECKING, Any, get_args

from recovery.cli.arguments import read_json
from recovery.errors import UsageError

if TYPE_CHECKING:
    from recovery.values import Decision


def read_decision(
    choice: str | None, guidance: str | None, result: str | None, by: str | None
) -> Decision | None:
    from recovery.values import Choice, Decision

    word: Any = "guidance" if choice is None and guidance is not None else choice
    word = word and word.strip().lower().replace("-", "_")
    if word is not None and word not in get_args(Choice):
        raise UsageError(f"--decision is {choice!r}. Give one of {spelled(get_args(Choice))}.")
    if result is not None and word != "happened":
        raise UsageError("--result says what a call returned. Give it with --decision happened.")
    if (word == "guidance") != bool(guidance and guidance.strip()):
        raise UsageError("--decision guidance and --guidance TEXT go together. Give both.")
    if by is not None and word is None:
        raise UsageError("--by says who decides. Give it with --decision.")
    returned = None if result is None else read_json("--result", result)
    return (
        None if word is None else Decision(word, guidance=guidance, result=returned, by=actor(by))
    )


def actor(given: str | None) -> str | None:
    """Who decides: the name given, else the login name, which a container may lack."""
    with suppress(KeyError, OSError):
        return given or getpass.getuser()
    return None


def read_answer(given: str | None) -> Any:
    if given is None:
        return None
    if (answer := read_json("--answer", given)) is None:
        raise UsageError("LangGraph takes null for no answer. Give --answer another value.")
    return answer


def spelled(choices: Any) -> str:
    return ", ".join(choices).replace("_", "-")
