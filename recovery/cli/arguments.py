"""Reads what people type as option values."""

from __future__ import annotations

import json
import os
import re
import sys
from datetime import timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Any

from recovery.errors import UsageError

if TYPE_CHECKING:
    from recovery.values import Status

MAX_JSON_BYTES = 64 * 2**20
MAX_JSON_DEPTH = 100
_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800}


def read_json(option: str, given: str) -> Any:
    """JSON as it stands, from `@file`, or from standard input with `@-`."""
    where = option
    try:
        if given.startswith("@"):
            where = f"{option} {given}"
            value = json.loads(_read(where, given[1:]))
        else:
            value = json.loads(given)
    except json.JSONDecodeError as error:
        remedy = f"""Write JSON in single quotes, as in {option} '{{"key": "text"}}' or '"text"'."""
        if given.startswith("@"):
            remedy = "Correct the file."
        elif os.path.isfile(given):  # noqa: PTH113 (never raises)
            remedy = f"To read that file, write {option} @{given}."
        raise UsageError(
            f"{where} is not JSON: {error.msg} at line {error.lineno}, column {error.colno}. "
            + remedy
        ) from None
    except RecursionError:
        raise _too_deep(where) from None
    except UsageError:
        raise
    except ValueError as error:
        raise UsageError(f"{where} cannot be read as JSON: {error}.") from None
    level = [value]
    for _ in range(MAX_JSON_DEPTH + 1):
        nested = (item for item in level if isinstance(item, dict | list))
        level = [x for item in nested for x in (item.values() if isinstance(item, dict) else item)]
    if level:
        raise _too_deep(where)
    return value


def read_object(option: str, given: str | None) -> dict[str, Any] | None:
    if given is None:
        return None
    value = read_json(option, given)
    if not isinstance(value, dict):
        raise UsageError(f"""{option} must be a JSON object, such as '{{"key": "text"}}'.""")
    return value


def read_config(given: str | None, thread: str | None, label: list[str] | None) -> Any:
    """--config, with what --thread and --label add to it."""
    config = read_object("--config", given)
    for section, key, value in (
        ("configurable", "thread_id", thread),
        ("metadata", "recovery_labels", read_labels(label) or None),
    ):
        if not isinstance(own := (config or {}).get(section, {}), dict):
            raise UsageError(f'"{section}" in --config must be a JSON object.')
        if isinstance(value, dict) and isinstance(own.get(key), dict):
            value = own[key] | value
        if value is not None:
            config = {**(config or {}), section: {**own, key: value}}
    return config


def read_duration(option: str, given: str) -> timedelta:
    if match := re.fullmatch(r"(\d{1,8}(?:\.\d{1,8})?) ?([smhdw])", given.strip()):
        return timedelta(seconds=float(match[1]) * _SECONDS[match[2]])
    raise UsageError(
        f"{option} is {given!r}. Give a number and one of s, m, h, d or w, such as 30d or 12h."
    )


def read_labels(given: list[str] | None) -> dict[str, str]:
    labels: dict[str, str] = {}
    for key, has_value, value in (each.partition("=") for each in given or ()):
        if not has_value:
            raise UsageError(f"--label is {key!r:.80}. Give KEY=VALUE, such as customer=c-17.")
        if labels.setdefault(key, value) != value:
            raise UsageError(f"--label gives {key!r:.80} two values, and a run has one. Give one.")
    return labels


def read_statuses(given: list[str] | None) -> list[Status]:
    return [_read_status(word) for each in given or () for word in each.split(",")]


def _read_status(given: str) -> Status:
    from recovery.values import Status

    try:
        return Status(given.strip().lower())
    except ValueError:
        raise UsageError(f"--status is {given!r}. Give one of {', '.join(Status)}.") from None


def _read(where: str, name: str) -> bytes:
    """As bytes, from which `json` works out the encoding and skips a byte-order mark."""
    try:
        if name == "-":
            data = sys.stdin.buffer.read(MAX_JSON_BYTES + 1)
        else:
            with Path(name).expanduser().open("rb") as file:
                data = file.read(MAX_JSON_BYTES + 1)
    except (OSError, RuntimeError) as error:
        raise UsageError(f"{where} cannot be read: {error}. Check the path.") from None
    if len(data) > MAX_JSON_BYTES:
        raise UsageError(f"{where} is over {MAX_JSON_BYTES >> 20} MB. Pass a path in the input.")
    return data


def _too_deep(where: str) -> UsageError:
    return UsageError(f"{where} is nested over {MAX_JSON_DEPTH} levels deep. Flatten it.")
