"""What commands print with. Whatever comes from a run is masked and stays plain text."""

from __future__ import annotations

import contextlib
import json
import os
import re
import shlex
import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from rich.console import Console
from rich.text import Text

from recovery.masking import mask, mask_data

if TYPE_CHECKING:
    from recovery.values import Run

console = Console(markup=False, emoji=False, highlight=False)
error_console = Console(markup=False, emoji=False, highlight=False, stderr=True)

STATUS_STYLES = {
    "running": "cyan",
    "succeeded": "green",
    "recovered": "green",
    "paused": "yellow",
    "escalated": "yellow",
    "failed": "red",
}

# Terminal controls, characters that reorder a line, and surrogates, which cannot be encoded.
_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(value: object, limit: int | None = None) -> str:
    """Text or JSON data, masked, with control characters spelled out.

    With `limit`, it is one line of at most that many characters.
    """
    text = mask(value) if isinstance(value, str) else _dumps(value, ensure_ascii=False)
    if limit is not None:
        text = " ".join(text.split())
        if len(text) > limit:
            text = text[: max(limit - 1, 0)] + "…"
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], text.replace("\r\n", "\n"))


def safe(value: object, style: str = "", limit: int | None = None) -> Text:
    """`printable`, as rich text in which no markup is interpreted."""
    return Text(printable(value, limit), style=style)


def print_json(value: Any) -> None:
    """Print values, or lists and dicts of them, as masked JSON on stdout."""
    # Indenting is several times slower, and only a person needs it.
    indent = 2 if sys.stdout.isatty() else None
    sys.stdout.write(_dumps(json_data(value), indent=indent) + "\n")
    sys.stdout.flush()


def json_data(value: Any) -> Any:
    """`value` with each pydantic model in it replaced by its JSON form."""
    if hasattr(value, "model_dump"):
        try:
            return value.model_dump(mode="json")
        except ValueError:  # Pydantic refuses a lone surrogate in a key.
            from recovery.store.encoding import storable

            return storable(value.model_dump())
    if isinstance(value, dict):
        return {key: json_data(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [json_data(item) for item in value]
    return value


def _dumps(data: Any, **options: Any) -> str:
    try:
        return json.dumps(mask_data(data), **options)
    except (TypeError, ValueError):
        from recovery.store.encoding import storable

        return json.dumps(mask_data(storable(data)), **options)


def print_error(message: str) -> None:
    error_console.print(Text.assemble(("error: ", "bold red"), safe(message)), soft_wrap=True)


def print_warning(message: str) -> None:
    error_console.print(Text.assemble(("warning: ", "yellow"), safe(message)), soft_wrap=True)


def labels_text(labels: dict[str, str]) -> str:
    """On one line, as `--label` takes them."""
    pairs = (printable(f"{key}={value}", 400) for key, value in mask_data(labels).items())
    return " ".join(map(shlex.quote, pairs))


def command(name: str, run_id: str, db: str | None, *, has_target: bool = True) -> str:
    """A command about a run, to be pasted. Without `has_target` it asks for the run's graph."""
    from recovery.store.location import shown

    run = shlex.quote(run_id)
    where = f" --db {shlex.quote(shown(db))}" if db else ""
    return f"recovery {name} {run}{'' if has_target else ' FILE.py:SUPERVISOR'}{where}"


def exit_status(run: Run) -> int:
    return 1 if run.status in ("failed", "escalated") else 0


@contextlib.contextmanager
def stdout_to_stderr() -> Iterator[None]:
    """Keep what a workflow prints, also from child processes, off stdout."""
    sys.stdout.flush()
    original = os.dup(1)
    os.dup2(2, 1)
    try:
        with contextlib.redirect_stdout(sys.stderr):
            yield
    finally:
        sys.stdout.flush()
        os.dup2(original, 1)
        os.close(original)
