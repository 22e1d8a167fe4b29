"""Keeps each finished prediction, so that an interrupted evaluation goes on where it stopped.

A prediction is reused only if the log, its training folds, the method, the model, the options and
the package's files are unchanged.
"""

from __future__ import annotations

import contextlib
import hashlib
import os
from pathlib import Path

from pydantic import ValidationError

from recovery.attribution import Context
from recovery.evaluation.scores import Prediction
from recovery.values.plain import digest, plain

_PACKAGE = Path(__file__).parent.parent
_LEARNT_WHILE_JUDGING = ("reply_format", "_facts", "_seen_to_reason", "_objections")


def default_folder() -> Path:
    return Path(
        os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "agent-recovery", "eval"
    )


class Saved:
    """The predictions made with one method, model, set of options and version of the code."""

    def __init__(self, folder: Path, context: Context) -> None:
        self.path = folder / f"{_fingerprint(context)}.jsonl"
        self.problem: str | None = None
        """Why predictions could not be saved. The evaluation goes on without."""
        self._known: dict[str, Prediction] = {}
        with contextlib.suppress(OSError):
            for line in self.path.read_text(encoding="utf-8", errors="replace").splitlines():
                key, _, data = line.partition(" ")
                with contextlib.suppress(ValidationError):  # A kill may have cut the line.
                    self._known[key] = Prediction.model_validate_json(data)

    def get(self, key: str) -> Prediction | None:
        return self._known.get(key)

    def put(self, key: str, prediction: Prediction) -> None:
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            with self.path.open("a", encoding="utf-8") as file:
                file.write(f"\n{key} {prediction.model_dump_json()}")
        except OSError as error:
            self.problem = (
                f"Results cannot be saved in {self.path.parent} ({error.strerror}), so this "
                "evaluation cannot be resumed. Name another folder with --cache."
            )


def _fingerprint(context: Context) -> str:
    judge = {
        name: value
        for name, value in (vars(context.judge) if context.judge else {}).items()
        if name not in _LEARNT_WHILE_JUDGING and name != "_api_key"
    }
    options = {**vars(context), "judge": [type(context.judge).__qualname__, judge]}
    return digest([plain(options), _environment(), _code()])


def _environment() -> dict[str, str]:
    """Variables that choose an endpoint, or a file of weights, whose content then counts."""
    return {
        name: _content([Path(value)]) if os.path.isfile(value) else value  # noqa: PTH113
        for name, value in os.environ.items()
        if name.endswith(("_API_BASE", "_BASE_URL"))
        or (name.startswith("RECOVERY_") and name != "RECOVERY_DB")
    }


def _code() -> str:
    files = (file for file in _PACKAGE.rglob("*") if "__pycache__" not in file.parts)
    return _content(sorted(file for file in files if file.is_file()))


def _content(files: list[Path]) -> str:
    fingerprint = hashlib.blake2b(digest_size=12)
    for file in files:
        with contextlib.suppress(OSError):
            fingerprint.update(file.read_bytes())
    return fingerprint.hexdigest()
