"""Prints a stored run as JSON a step at a time, so that memory does not grow with the output."""

from __future__ import annotations

import json
import sys
from collections.abc import Iterable, Iterator
from typing import Any

from recovery.cli.output import json_data
from recovery.masking.secrets import DataMasker
from recovery.store.contents import Contents, Kind
from recovery.store.deferred import resolved
from recovery.values import Attempt, Run, Step


def print_streamed(value: Run | Attempt | Step, *, deltas: bool) -> None:
    """Print what `print_json` would. The value's steps may have `Deferred` parts."""
    # Indenting is several times slower, and only a person needs it.
    encoder = _Encoder(indent=2 if sys.stdout.isatty() else None, deltas=deltas)
    for piece in encoder.pieces(value, 0):
        sys.stdout.write(piece)
    sys.stdout.write("\n")
    sys.stdout.flush()


class _Encoder:
    """Makes masked JSON of one run, attempt or step, in pieces no larger than a step."""

    def __init__(self, *, indent: int | None, deltas: bool) -> None:
        self._indent = indent
        self._masker = DataMasker()
        self._contents = Contents([]) if deltas else None

    def pieces(self, value: Any, depth: int) -> Iterator[str]:
        if isinstance(value, Run):
            fields = self._fields(value.model_copy(update={"attempts": []}))
            yield from self._object(fields | {"attempts": iter(value.attempts)}, depth)
        elif isinstance(value, Attempt):
            trace = value.trace.model_copy(update={"steps": []})
            fields = self._fields(value.model_copy(update={"trace": trace}))
            fields["trace"] = _Nested(fields["trace"], steps=iter(value.trace.steps))
            yield from self._object(fields, depth)
        elif isinstance(value, _Nested):
            yield from self._object(value, depth)
        elif isinstance(value, Iterator):
            yield from self._enclosed("[]", (("", item) for item in value), depth)
        else:
            data = self._step(value) if isinstance(value, Step) else value
            text = json.dumps(data, indent=self._indent)
            yield text.replace("\n", self._new_line(depth)) if self._indent else text

    def _object(self, fields: dict[str, Any], depth: int) -> Iterator[str]:
        members = ((f"{json.dumps(key)}: ", item) for key, item in fields.items())
        return self._enclosed("{}", members, depth)

    def _enclosed(
        self, brackets: str, members: Iterable[tuple[str, Any]], depth: int
    ) -> Iterator[str]:
        yield brackets[0]
        separator = ""
        for label, item in members:
            yield f"{separator}{self._new_line(depth + 1)}{label}"
            yield from self.pieces(item, depth + 1)
            separator = "," if self._indent else ", "
        yield f"{self._new_line(depth) if separator else ''}{brackets[1]}"

    def _new_line(self, depth: int) -> str:
        return "\n" + " " * self._indent * depth if self._indent else ""

    def _fields(self, value: Run | Attempt | Step) -> dict[str, Any]:
        return dict(self._masker.mask(json_data(value)))

    def _step(self, step: Step) -> dict[str, Any]:
        # Pydantic would copy the history that steps share, and it would then be masked anew.
        calls = [call.model_copy(update={"prompt": []}) for call in step.model_calls]
        emptied = {"input": None, "output": None, "model_calls": calls}
        fields = self._fields(step.model_copy(update=emptied))
        return fields | {
            "input": self._content("input", step.input, step),
            "output": self._content("output", step.output, step),
            "model_calls": [
                dumped | {"prompt": self._content("prompt", call.prompt, step)}
                for dumped, call in zip(fields["model_calls"], step.model_calls, strict=True)
            ],
        }

    def _content(self, kind: Kind, value: Any, step: Step) -> Any:
        # Masking comes first, because a delta may split a secret or part it from its name.
        masked = self._masker.mask(resolved(value))
        if self._contents is None:
            return masked
        _, id_ = self._contents.add(kind, masked, step.node)
        if id_ is None:
            return {"is": masked}
        for row in self._contents.take_new():
            if row.base_id is None:
                return {"id": id_, "is": masked}
            return {"id": id_, "base": row.base_id, **json.loads(row.data)}
        return {"base": id_}


class _Nested(dict[str, Any]):
    """An object that is written member by member, because one of them is an iterator."""
