"""What a tool call returned or raised, as the `recording` from which it can be given again.

Part of the stored format. A recording has one of these:

| key | the call |
|---|---|
| `returned` | Returned this, in the form of `recovery.values.exact` |
| `as_result` | Returned exactly what its `result` shows |
| `raised` | Raised this exception |
| `lost` | Returned what no data can hold, such as a connection. This says what |

`writes` has what the call also wrote to the state.
"""

from __future__ import annotations

import copy
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from pydantic import ValidationError

from recovery.intercept.scope import ToolInvocation
from recovery.values import Error, ToolCall
from recovery.values.classes import loaded_class, subclasses
from recovery.values.exact import Inexact, decode, encode

Recording = dict[str, Any]

UNTRACKED: Recording = {"lost": "an untracked value"}


class NotRecorded(Exception):
    """The record cannot stand for a call. The message says why, as in "it returned a Lock"."""


def record_return(value: Any, result: Any = None, writes: Sequence[Any] = ()) -> Recording:
    """`result` is what the trace shows of the value, which is not stored twice. Never raises."""
    try:
        data = encode(value, result)
        also = {"writes": encode([list(write) for write in writes])} if writes else {}
    except Exception as problem:
        return {
            "lost": str(problem) if isinstance(problem, Inexact) else f"a {type(value).__name__}"
        }
    return {"as_result": True, **also} if data == result else {"returned": data, **also}


def record_error(error: Exception) -> Recording:
    """Arguments and attributes that no data can hold, such as a response, are left out."""
    kind = type(error)
    raised: dict[str, Any] = {"class": [kind.__module__, kind.__qualname__], "attributes": {}}
    with suppress(Exception):
        if isinstance(error, ValidationError):
            raised["arguments"] = encode([error.title, [*map(_validation_detail, error.errors())]])
        else:
            raised["arguments"] = encode(list(_built_in(kind).__reduce__(error)[1]))
    for name, value in vars(error).items():
        with suppress(Exception):
            raised["attributes"][name] = encode(value)
    with suppress(Exception):
        raised["text"] = str(error)
    return {"raised": raised}


def _validation_detail(detail: Any) -> dict[str, Any]:
    context = {
        k: str(v) if isinstance(v, Exception) else v for k, v in detail.get("ctx", {}).items()
    }
    return {name: detail[name] for name in ("type", "loc", "input")} | {"ctx": context}


def _built_in(kind: type) -> Any:
    return next(base for base in kind.__mro__ if base.__module__ == "builtins")


def play_back(call: ToolCall, invocation: ToolInvocation) -> Any:
    """What that call returned, fit to be returned by this one. Raises what that call raised.

    Raises:
        NotRecorded: If the recording cannot stand for the call.
    """
    if call.recording and "raised" in call.recording:
        raise recorded_error(call.error, call.recording)
    return invocation.restore(recorded_value(call.recording, call.result))


def recorded_value(recording: Recording | None, result: Any = None) -> Any:
    """Raises `NotRecorded`."""
    if recording is None:
        raise NotRecorded("it was stored by an earlier release, which kept only a description")
    if "lost" in recording:
        raise NotRecorded(f"it held {recording['lost']}, which cannot be stored")
    if "as_result" in recording:
        return copy.deepcopy(result)
    try:
        return decode(recording["returned"], result)
    except Inexact as problem:
        raise NotRecorded(f"it held {problem}") from None


def recorded_writes(call: ToolCall) -> list[tuple[str, Any]]:
    """Raises `NotRecorded`."""
    writes = (call.recording or {}).get("writes", [])
    return [(channel, value) for channel, value in recorded_value({"returned": writes})]


def recorded_error(described: Error | None, recording: Recording | None = None) -> Exception:
    """An exception that handlers catch as they did the real one, and that reads the same."""
    described = described or Error(type="Exception", message="")
    raised = (recording or {}).get("raised", {})
    text = raised.get("text", described.message)
    kind = _error_class(described, raised.get("class"))
    with suppress(Exception):
        if str(error := _build(kind, raised, text)) == text:
            return error
    members = {"__str__": lambda _: text, "__module__": kind.__module__}
    with suppress(Exception):
        return _build(type(described.type, (kind,), members), raised, text)
    return _build(type(described.type, (Exception,), members), {}, text)


def _error_class(described: Error, name: list[str] | None) -> Any:
    if name and (found := loaded_class(name[0], name[1], Exception)):
        return found
    lineage = [described.type, *described.bases]
    loaded = {tuple(b.__name__ for b in cls.__mro__[:-2]): cls for cls in subclasses(Exception)}
    nearest = (loaded.get(tuple(lineage[at:])) for at in range(len(lineage)))
    base = next(filter(None, nearest), Exception)
    return base if base.__name__ == described.type else type(described.type, (base,), {})


def _build(kind: Any, raised: dict[str, Any], text: str) -> Exception:
    """The class's own `__init__` may want what was not stored, so it does not run."""
    arguments = decode(raised.get("arguments", [text]))
    if kind is ValidationError:
        return ValidationError.from_exception_data(*arguments)
    error: Exception = _built_in(kind).__new__(kind, *arguments)
    _built_in(kind).__init__(error, *arguments)
    vars(error).update(decode(raised.get("attributes", {})))
    return error
