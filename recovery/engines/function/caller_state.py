"""What the caller holds, which a failed attempt must not carry into the next.

That is the function's arguments, and outside state such as a framework's session. What a tool has
changed in them stays, since a kept tool does not run again. So does what another run is using.
"""

from __future__ import annotations

import copy
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from contextvars import ContextVar
from typing import Any, NamedTuple

from recovery.engines.function.callers import UserCode
from recovery.engines.function.contents import MOST_CONTAINERS, Contents, Place
from recovery.intercept.agents import Rewindable
from recovery.runtime.bridge import Bridge

enclosing_states: ContextVar[tuple[CallerState, ...]] = ContextVar("recovery_callers", default=())
"""Of the supervised functions that the running code lies inside."""

_in_use: set[CallerState] = set()
_lock = threading.Lock()


class _Moment(NamedTuple):
    """The caller's state at one time."""

    contents: Contents
    outside: dict[str, Any]


class CallerState:
    """Takes note of that state as each attempt ends, and puts any of those moments back."""

    def __init__(self, roots: Sequence[Any], code: UserCode, bridge: Bridge) -> None:
        """Blocks."""
        self._roots, self._code, self.bridge = roots, code, bridge
        contents = Contents(roots, code)
        self._outside = {each.key: each for each in contents.outside}
        self._first = _Moment(contents, self._read_outside())
        self._endings: dict[int, _Moment] = {}
        self._left: _Moment | None = None
        self._by_tools: set[Place] = set()
        self._shared: set[int] = set()
        self._as_at_first = set(self._first.outside)
        """The outside states that this attempt has found as the first one did."""

    def open(self) -> None:
        with _lock:
            for other in _in_use.difference(enclosing_states.get()):
                common = self._first.contents.held.keys() & other._first.contents.held.keys()
                self._shared |= common
                other._shared |= common
            _in_use.add(self)

    def close(self) -> None:
        with _lock:
            _in_use.discard(self)

    # While an attempt runs

    def watch_tool(self) -> Callable[[], None]:
        """Call before a tool runs, and call the result after it."""
        if not self._first.contents.held:
            return lambda: None
        before = Contents(self._roots, self._code, messages=False)

        def after() -> None:
            changed = (place for place in before.changes() if not before.is_conversation(place[0]))
            self._by_tools.update(changed)

        return after

    def must_look_at(self, state: Rewindable) -> bool:
        """A session that the function opens is another object in each attempt."""
        self._outside[state.key] = state
        is_as_at_first = state.key in self._as_at_first
        self._as_at_first.add(state.key)
        return not is_as_at_first

    def to_write(self, state: Rewindable, now: Any) -> list[Any]:
        """What it first held, in a list, if it holds something else now."""
        first = self._first.outside.setdefault(state.key, copy.deepcopy(now))
        return [] if now == first else [copy.deepcopy(first)]

    # Between attempts. These block.

    def end_attempt(self, number: int) -> None:
        if number not in self._endings:
            self._endings[number] = self._now()

    def put_back(self, attempt: int | None = None) -> list[str]:
        """To the end of that attempt, or else to the run's beginning. Returns warnings."""
        if attempt is not None and attempt not in self._endings:
            return []
        moment = self._first if attempt is None else self._endings[attempt]
        contents, warnings = moment.contents, []
        changed = [place for place in contents.changes() if place not in self._by_tools]
        contents.put_back(place for place in changed if place[0] not in self._shared)
        if any(place[0] in self._shared for place in changed):
            warnings.append(
                "An argument was changed in place, and was not put back, because another run is "
                "using it too. Give each run its own."
            )
        if not contents.is_whole:
            warnings.append(
                f"The arguments hold over {MOST_CONTAINERS:,} objects. Changes to the rest of "
                "them are not put back between attempts."
            )
        self._as_at_first = set()
        now = self._read_outside()
        for key, state in moment.outside.items():
            # A session that the function has closed is put back when it is opened again.
            with suppress(Exception):
                if now[key] != state:
                    self.bridge.call(self._outside[key].write, copy.deepcopy(state))
                self._as_at_first.add(key)
        return warnings

    def leave(self) -> None:
        """The run waits for a decision, or for its owner to come back."""
        self._left = self._now()

    def is_as_left(self) -> bool:
        """False if the caller has gone on with it since, which a rewind would undo."""
        left = self._left
        if left is None or next(left.contents.changes(), None) is not None:
            return False
        return self._read_outside() == left.outside

    def forget_attempt(self, number: int) -> None:
        """That attempt is about to go on, so it has not ended."""
        self._endings.pop(number, None)

    def _now(self) -> _Moment:
        # What has since been taken out of the arguments is still the caller's.
        earlier = (container for container, _ in self._first.contents.held.values())
        return _Moment(Contents([*self._roots, *earlier], self._code), self._read_outside())

    def _read_outside(self) -> dict[str, Any]:
        states = {}
        for key, state in self._outside.items():
            with suppress(Exception):
                states[key] = copy.deepcopy(self.bridge.call(state.read))
        return states
