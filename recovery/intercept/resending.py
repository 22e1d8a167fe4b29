"""Decides when a history is sent well paired: only once the run has had one refused.

Until then each request is the bare workflow's, since some providers accept an unpaired history.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from types import ModuleType
from typing import Any
from weakref import WeakSet

from recovery.detect import describe_error
from recovery.intercept.context import active_scope
from recovery.intercept.pairing import Dialect, pair
from recovery.intercept.patching import wrap
from recovery.intercept.scope import Scope

_refused_runs: WeakSet[object] = WeakSet()


def patch(module: ModuleType) -> None:
    # A release without this check refuses nothing, and then there is nothing to wrap.
    if hasattr(module, "_validate_chat_history"):
        wrap(module, "_validate_chat_history", _validate_history)


def _validate_history(validate: Callable[..., None], /, *args: Any, **kwargs: Any) -> None:
    """`create_react_agent` refuses an unpaired history itself, before any provider can."""
    try:
        validate(*args, **kwargs)
    except ValueError:
        if (scope := active_scope()) is None:
            raise
        _refused_runs.add(scope.run_token)


class History:
    """The messages of one model call, as they are to be sent."""

    def __init__(self, scope: Scope) -> None:
        self._scope = scope
        self._sent_unmended: tuple[Sequence[Any], Dialect] | None = None

    def mended(self, messages: Sequence[Any], dialect: Dialect) -> list[Any] | None:
        """None if the messages are to be sent as they are."""
        if self._scope.run_token not in _refused_runs:
            self._sent_unmended = (messages, dialect)
            return None
        self._sent_unmended = None
        paired, faults = pair(messages, dialect)
        for fault in faults:
            self._scope.warn(
                f"A model's history was mended in the request, because {fault}. "
                "Keep each tool call beside its result where messages are stored or trimmed."
            )
        return paired if faults else None

    def may_cure(self, error: Exception) -> bool:
        """Whether to send the request once more. If so, `mended` mends from now on."""
        sent, self._sent_unmended = self._sent_unmended, None
        is_refusal = describe_error(error, from_model=True).condition == "bad_request"
        if sent is None or not is_refusal or not pair(*sent)[1]:
            return False
        _refused_runs.add(self._scope.run_token)
        return True
