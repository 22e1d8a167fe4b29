"""Calls the user's verifiers and tool checks, and tells a failed check from a broken one."""

from __future__ import annotations

import functools
import inspect
import traceback
from collections.abc import Callable, Mapping
from typing import Any

from pydantic import ValidationError

from recovery.errors import UsageError
from recovery.runtime.bridge import Bridge, off_loop
from recovery.runtime.check_identity import identity_of
from recovery.runtime.halt import Halt
from recovery.values import Verdict
from recovery.values.signature import signature_of

EXTRAS = ("inputs", "config", "context", "effects", "trace")


class Check:
    """A function of one value that returns a bool or a `Verdict`, or asserts."""

    is_async = False

    def __init__(self, function: Callable[..., Any], role: str = "verifier") -> None:
        if not callable(function):
            raise UsageError(
                f"A {role} must be a function, not {type(function).__name__}. "
                "Pass a function of the final state, or a list of them."
            )
        self._function = function
        self._role = role
        self.name = name_of(function)
        self.identity = identity_of(function, self.name)
        self._extras = self._extras_wanted()
        self.is_async = any(map(inspect.iscoroutinefunction, (function, type(function).__call__)))

    def _extras_wanted(self) -> list[str]:
        try:
            signature = signature_of(self._function)
        except (TypeError, ValueError):
            return []
        extras = [name for name in list(signature.parameters)[1:] if name in EXTRAS]
        try:
            signature.bind(None, **dict.fromkeys(extras))
        except TypeError as error:
            raise UsageError(
                f"The {self._role} {self.name}{signature} cannot be called: {error}. Give it one "
                f"parameter for what it checks, and after it any of {', '.join(EXTRAS)}."
            ) from None
        return extras

    def __call__(self, value: Any, extras: Mapping[str, Any], bridge: Bridge) -> Verdict:
        bridge.raise_if_cancelled()
        check = self._bound(value, extras)
        try:
            answer = bridge.call(check)
        except Exception as error:
            return self._verdict_from_error(error)
        return self._verdict_from_answer(answer)

    async def acall(self, value: Any, extras: Mapping[str, Any], bridge: Bridge) -> Verdict:
        """An async check runs on the event loop, and takes no thread however long it waits."""
        if not self.is_async:
            return await off_loop(self, value, extras, bridge)
        check = self._bound(value, extras)
        try:
            answer = await check()
        except Exception as error:
            return self._verdict_from_error(error)
        return self._verdict_from_answer(answer)

    def _bound(self, value: Any, extras: Mapping[str, Any]) -> Callable[[], Any]:
        wanted = {name: extras.get(name) for name in self._extras}
        if "effects" in wanted:
            wanted["effects"] = extras["ledger"].effects()
        if "trace" in wanted:
            wanted["trace"] = extras["session"].attempt.trace
        return functools.partial(self._function, value, **wanted)

    def _verdict_from_error(self, error: Exception) -> Verdict:
        if isinstance(error, AssertionError | ValidationError):
            return Verdict(False, str(error) or _failed_line(error), check=self.name)
        raise self._bug(f"raised {type(error).__name__}: {error}") from error

    def _verdict_from_answer(self, answer: Any) -> Verdict:
        if isinstance(answer, Verdict):
            return answer.model_copy(update={"check": answer.check or self.name})
        if answer is None and self.name != "<lambda>":
            return Verdict(True, check=self.name)
        # NumPy's bool is no subclass of Python's.
        if type(answer).__name__ in ("bool", "bool_"):
            return Verdict(bool(answer), check=self.name)
        raise self._bug(f"returned {type(answer).__name__}")

    def _bug(self, what: str) -> Halt:
        return Halt(
            f"the {self._role} {self.name} {what}. That is a bug in the {self._role}, which no "
            "repair can mend: return a bool or a Verdict, or use assert."
        )


def name_of(function: Callable[..., Any]) -> str:
    inner = getattr(function, "func", None) or function
    return str(getattr(inner, "__name__", type(inner).__name__))


def _failed_line(error: BaseException) -> str:
    """A bare `assert` has no message, but its source says what was expected."""
    return traceback.extract_tb(error.__traceback__)[-1].line or ""
