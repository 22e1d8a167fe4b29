"""A run's record as a JSON file without secrets, to replay in a test with no store and no model.

Each call in it has the same `recording` as in the store.
"""

from __future__ import annotations

import json
import os
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ValidationError

from recovery.errors import UsageError
from recovery.masking.secrets import MASK, mask, mask_data
from recovery.runtime.playback import RecordEnding
from recovery.supervisor.replaying import Record
from recovery.values import ReplayResult, Step, Trace
from recovery.values.exact import Inexact, decode, encode

FilePath = str | os.PathLike[str]

MAX_BYTES = 256 * 2**20
_LIVE = ("inputs", "answers", "thread", "store")
_SHORTEST_SECRET = 6
_STREAMED = ("content", "text", "delta", "arguments", "partial_json", "thinking", "refusal")
_STREAM_IDS = ("index", "output_index", "content_index")


class _Fixture(BaseModel):
    """The file. Its live values are in the form of `recovery.values.exact`."""

    recovery_fixture: Literal[1]
    run_id: str
    source: str
    thread_id: str | None
    ending: RecordEnding
    values: dict[str, Any]
    output: Any = None
    steps: list[Step]


def export(replay: ReplayResult, path: FilePath) -> None:
    """Write the record that was replayed as a fixture, with its secrets masked.

    Raises:
        UsageError: If the run's input or state holds an object that no file can.
    """
    record: Record = replay.record
    live = {name: getattr(record, name) for name in _LIVE}
    try:
        values = {name: encode(value) for name, value in live.items()}
    except Inexact as problem:
        raise UsageError(
            f"Run {record.run_id} cannot be exported: its input or state holds {problem}."
        ) from None
    data = {
        "recovery_fixture": 1,
        "run_id": record.run_id,
        "source": record.trace.source,
        "thread_id": record.thread_id,
        "ending": record.ending,
        "values": values,
        "output": record.trace.output,
        "steps": [_step(step) for step in record.trace.steps],
    }
    text = json.dumps(_masked(data), indent=1) + "\n"
    try:
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        Path(path).write_text(text, encoding="ascii")
    except OSError as error:
        raise UsageError(f"{path} cannot be written: {error}. Choose another path.") from None


def _step(step: Step) -> dict[str, Any]:
    """Less what a replay does not read. A traceback would show the paths of its machine."""

    def fields(value: BaseModel, *left_out: str) -> dict[str, Any]:
        exclude: Any = {"error": {"traceback"}, **dict.fromkeys(left_out, True)}
        return value.model_dump(exclude_defaults=True, exclude=exclude, warnings=False)

    unread = () if step.site.get("acts") else ("input",)
    return fields(step, "model_calls", "tool_calls", "checks", "seconds", *unread) | {
        "site": step.site,
        "model_calls": [
            fields(call, "usage")
            | {"identity": call.identity, "recording": _with_whole_secrets(call.recording)}
            for call in step.model_calls
        ],
        "tool_calls": [fields(call) | {"recording": call.recording} for call in step.tool_calls],
    }


def _with_whole_secrets(recording: Any) -> Any:
    """A stream cuts a secret into pieces that no mask knows. Such a text goes in its first."""
    if not isinstance(recording, dict) or "events" not in recording:
        return recording
    recording = json.loads(json.dumps(recording))
    texts: dict[tuple[Any, ...], list[tuple[dict[str, Any], str]]] = defaultdict(list)
    for place, holder, key in _pieces(recording["events"], ()):
        texts[place].append((holder, key))
    for pieces in texts.values():
        whole = "".join(holder[key] for holder, key in pieces)
        if mask(whole) != whole:
            for position, (holder, key) in enumerate(pieces):
                holder[key] = "" if position else whole
    return recording


def _pieces(data: Any, place: tuple[Any, ...]) -> Iterator[tuple[tuple[Any, ...], Any, str]]:
    if isinstance(data, list):
        for item in data:
            yield from _pieces(item, place)
    elif isinstance(data, dict):
        place = (*place, *(str(data[name]) for name in _STREAM_IDS if name in data))
        kind = data.get("type") if str(data.get("type")).startswith("response.") else None
        for key, item in data.items():
            if isinstance(item, str) and key.endswith(_STREAMED):
                yield (*place, kind, key), data, key
            else:
                yield from _pieces(item, (*place, key))


def _masked(data: Any) -> Any:
    """A value that is a secret by its name in one place is masked wherever else it stands."""
    masked = mask_data(data)
    secrets = sorted(set(_hidden(data, masked)), key=len, reverse=True)
    return _replaced(masked, secrets) if secrets else masked


def _hidden(data: Any, masked: Any) -> Iterator[str]:
    if isinstance(data, str) and masked == MASK and len(data) >= _SHORTEST_SECRET:
        yield data
    elif isinstance(data, dict) and isinstance(masked, dict):
        for key in data.keys() & masked.keys():
            yield from _hidden(data[key], masked[key])
    elif isinstance(data, list | tuple) and isinstance(masked, list):
        for pair in zip(data, masked, strict=True):
            yield from _hidden(*pair)


def _replaced(data: Any, secrets: list[str]) -> Any:
    if isinstance(data, dict):
        return {key: _replaced(item, secrets) for key, item in data.items()}
    if isinstance(data, list):
        return [_replaced(item, secrets) for item in data]
    for secret in secrets if isinstance(data, str) else ():
        data = data.replace(secret, MASK)
    return data


def load(path: FilePath) -> Record:
    """Raises `UsageError` if the file is no fixture, or names a class that is not loaded."""
    remedy = "Write it with `recovery replay RUN --export FILE`."
    try:
        if Path(path).stat().st_size > MAX_BYTES:
            raise UsageError(f"{path} is over {MAX_BYTES >> 20} MB, the most that a fixture is.")
        fixture = _Fixture.model_validate(json.loads(Path(path).read_bytes()))
        live = {name: decode(fixture.values[name]) for name in _LIVE}
    except ValidationError as error:
        first = error.errors()[0]
        where = ".".join(map(str, first["loc"])) or "the top"
        raise UsageError(f"{path} is no fixture ({where}: {first['msg']}). {remedy}") from None
    except UsageError:
        raise
    except (OSError, ValueError, KeyError, RecursionError) as error:
        raise UsageError(f"{path} cannot be read as a fixture: {error}. {remedy}") from None
    except Inexact as problem:
        raise UsageError(f"{path} holds {problem}. Import the workflow's module first.") from None
    trace = Trace(steps=fixture.steps, output=fixture.output, source=fixture.source)
    return Record(fixture.run_id, fixture.thread_id, trace=trace, ending=fixture.ending, **live)
