"""Labels say whose a run is, so that runs can be listed, counted and deleted by them."""

from __future__ import annotations

from collections.abc import Mapping
from uuid import UUID

from recovery.errors import UsageError

MOST_LABELS = 32
LONGEST_KEY = 64
LONGEST_VALUE = 256

Labels = Mapping[str, str | int | UUID]
"""As a caller gives them. Each value is kept as text."""


def read_labels(given: object, where: str = "labels") -> dict[str, str]:
    """Check what was given as `where`. A refusal quotes no value, since one may be personal."""
    if given is None:
        return {}
    if not isinstance(given, Mapping):
        raise UsageError(
            f'{where} is a {type(given).__name__}. Give a dict, such as {{"customer": "c-17"}}.'
        )
    if len(given) > MOST_LABELS:
        raise UsageError(f"{where} has {len(given):,} labels. Give a run {MOST_LABELS} at most.")
    for key, value in given.items():
        if not (isinstance(key, str) and 0 < len(key) <= LONGEST_KEY and "=" not in key):
            raise UsageError(
                f"{where} has the key {key!r:.80}. Give text of 1 to {LONGEST_KEY} characters, "
                'without "=".'
            )
        if isinstance(value, bool) or not isinstance(value, str | int | UUID):
            raise UsageError(
                f"{where} has a {type(value).__name__} under {key!r}. Give text, an integer or a "
                "UUID."
            )
        if not 0 < len(str(value)) <= LONGEST_VALUE:
            raise UsageError(
                f"{where} has {len(str(value)):,} characters under {key!r}. Give 1 to "
                f"{LONGEST_VALUE}, such as an id."
            )
    return {key: str(value) for key, value in given.items()}
