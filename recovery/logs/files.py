"""Reads a file of JSON or JSON Lines, within stated limits, and says what is wrong with it."""

from __future__ import annotations

import json
import re
from pathlib import Path
from typing import Any

from recovery.errors import UsageError

MAX_BYTES = 64 * 2**20
MAX_DEPTH = 200
MAX_STEPS = 20_000
MAX_ENTRIES = 200_000
"""Of a file, or of one list of spans or runs in it. They may belong to many traces."""
MAX_VALUES = 5_000_000

_NOT_STRUCTURE = bytes(set(range(256)) - set(b'",[{'))
_SPACE = re.compile(r"\s*")
_OPENS_AS_JSON = re.compile(r'[\s\[]*(?:[{"\]]|$)')
_SURROGATE = re.compile(r"\\u[dD][89a-fA-F]")
# What is left of a number, a literal or an escape when the file stops in the middle of one.
_UNFINISHED = re.compile(r"[-+.\w\\]{0,12}\s*")


def read_records(path: Path) -> list[Any]:
    """The file's top-level values. A lone array counts as its items, like JSON Lines."""
    text = _text(path)
    decoder = json.JSONDecoder(strict=False)
    records: list[Any] = []
    position = _skip_space(text, 0)
    if position == len(text):
        raise UsageError(f"{path} is empty. Export the log again.")
    if _has_too_many_values(text):
        if not _OPENS_AS_JSON.match(text):
            raise UsageError(f"{path} {_not_json(text)}")
        raise UsageError(
            f"{path} holds too many JSON values: the limit is {MAX_VALUES:,}. "
            "Export the one trace alone."
        )
    while position < len(text) and len(records) <= MAX_ENTRIES:
        try:
            value, position = decoder.raw_decode(text, position)
        except json.JSONDecodeError as error:
            raise UsageError(f"{path} {_explain(error)}") from None
        except RecursionError:
            raise _too_deep(path) from None
        except ValueError:
            raise UsageError(f"{path} holds a number too long to read. Quote it.") from None
        records.append(value)
        position = _skip_space(text, position)
    if len(records) == 1 and isinstance(records[0], list):
        records = records[0]
    try:
        check_entries(records)
    except UsageError as error:
        raise UsageError(f"{path}: {error}") from None
    if _deeper_than(records, MAX_DEPTH):
        raise _too_deep(path)
    return _repair_surrogates(records, text)  # type: ignore[no-any-return]


def decoded(value: Any) -> Any:
    """The object or array that a string holds as JSON; anything else as it is."""
    if not isinstance(value, str) or value.lstrip()[:1] not in ("{", "[", '"'):
        return value
    if _has_too_many_values(value):
        return value
    try:
        inner = json.loads(value, strict=False)
    except (ValueError, RecursionError):
        return value
    if _deeper_than([inner], MAX_DEPTH):
        return value
    return decoded(_repair_surrogates(inner, value))


def as_dict(value: Any) -> dict[str, Any]:
    """`value` if it is an object, or a string that holds one; else an empty one."""
    if isinstance(value, str):
        value = decoded(value)
    return value if isinstance(value, dict) else {}


def as_list(value: Any) -> list[Any]:
    """`value` if it is an array, or a string that holds one; else an empty one."""
    value = decoded(value)
    return value if isinstance(value, list) else []


def objects(value: Any) -> list[dict[str, Any]]:
    if not value:
        return []
    return [item for item in check_entries(as_list(value)) if isinstance(item, dict)]


def first(data: dict[str, Any], *keys: str) -> Any:
    """The value of the first of these keys that has one."""
    for key in keys:
        if key in data and data[key] not in (None, ""):
            return data[key]
    return None


def label(value: Any) -> str:
    """A name or an id, whatever type the exporter gave it."""
    return str(value).strip() if isinstance(value, str | int) else ""


def text_of(value: Any) -> str:
    if value is None:
        return ""
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def check_entries(entries: list[Any]) -> list[Any]:
    if len(entries) > MAX_ENTRIES:
        raise UsageError(
            f"it lists too many entries: the limit is {MAX_ENTRIES:,}. Export the one trace alone."
        )
    return entries


def check_length(count: int, unit: str) -> None:
    if count > MAX_STEPS:
        raise UsageError(
            f"the trace has {count:,} {unit}, and the limit is {MAX_STEPS:,}. "
            "Keep the part that leads to the failure."
        )


def no_content() -> UsageError:
    return UsageError(
        "the log has no content: no step holds a message, an input or an output. "
        "Turn on content capture where it is recorded, and export it again."
    )


def _text(path: Path) -> str:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except FileNotFoundError:
        raise UsageError(f"{path} does not exist. Check the path.") from None
    except OSError as error:
        cause = "is a folder" if path.is_dir() else f"cannot be read ({error.strerror})"
        raise UsageError(f"{path} {cause}. Name a log file that you can read.") from None
    if len(data) > MAX_BYTES:
        raise UsageError(
            f"{path} is too large: the limit is {MAX_BYTES >> 20} MiB. Export the one trace alone."
        )
    if data.startswith((b"\x1f\x8b", b"PK\x03\x04")):
        raise UsageError(f"{path} is compressed. Unpack it first.")
    try:
        return data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        if error.reason in ("unexpected end of data", "truncated data"):
            raise UsageError(
                f"{path} is truncated: it ends inside a character. Export the log again."
            ) from None
        raise UsageError(
            f"{path} is not UTF-8 or UTF-16 text (see byte {error.start}). Save it as UTF-8."
        ) from None


def _has_too_many_values(text: str) -> bool:
    """Counts commas and opening brackets outside strings, which is far quicker than parsing."""
    if len(text) <= MAX_VALUES:
        return False
    unescaped = text.encode(errors="replace").replace(b"\\\\", b"").replace(b'\\"', b"")
    structure = unescaped.translate(None, _NOT_STRUCTURE).replace(b'""', b"")
    return sum(map(len, structure.split(b'"')[::2])) > MAX_VALUES


def _skip_space(text: str, position: int) -> int:
    space = _SPACE.match(text, position)
    return space.end() if space else position


def _explain(error: json.JSONDecodeError) -> str:
    if not _OPENS_AS_JSON.match(error.doc):
        return _not_json(error.doc)
    if error.msg.startswith("Unterminated string") or _UNFINISHED.fullmatch(error.doc, error.pos):
        line = error.doc.rstrip().count("\n") + 1
        return f"is truncated: the JSON stops unfinished at line {line}. Export the log again."
    return (
        f"is not valid JSON at line {error.lineno}, column {error.colno} "
        f"({error.msg.removesuffix(' at')}). Correct it, or export the log again."
    )


def _not_json(text: str) -> str:
    return (
        f"is not JSON, so its format is unknown (it opens with {text.lstrip()[:12]!r}). "
        "Export the log as JSON or JSON Lines, with nothing around it."
    )


def _too_deep(path: Path) -> UsageError:
    return UsageError(
        f"{path} is nested too deeply: the limit is {MAX_DEPTH} levels. Export it as a flat list."
    )


def _deeper_than(level: list[Any], limit: int) -> bool:
    for _ in range(limit + 1):
        level = [
            child
            for item in level
            if isinstance(item, (dict, list))
            for child in (item.values() if isinstance(item, dict) else item)
        ]
        if not level:
            return False
    return True


def _repair_surrogates(value: Any, source: str) -> Any:
    """Loggers that cut text by UTF-16 units leave half an emoji, which cannot be printed."""
    if not _SURROGATE.search(source):
        return value
    return json.loads(json.dumps(value, ensure_ascii=False).encode(errors="replace"))
