"""What the caller holds, which a failed attempt must not carry into the next.

That is the function's arguments, the conversations that its object holds or its code names, and
outside state such as a framework's session. What a tool has changed in them stays, since a kept
tool does not run again. So does what another run is using, and another user's conversation.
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
from recovery.engines.function.inputs import position_of
from recovery.engines.function.run_texts import RunTexts
from recovery.intercept.agents import Rewindable
from recovery.runtime.recorder import Services
from recovery.values.plain import digest, plain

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

    def __init__(
        self,
        roots: Sequence[Any],
        owner: Any,
        named: Sequence[Any],
        code: UserCode,
        services: Services,
    ) -> None:
        """Blocks. In a method's `owner` and what the code has `named`, only conversations count."""
        self._roots, self._code, self.services = list(roots), code, services
        self._around = owner, named
        contents = Contents(code).add(roots).add_conversations(owner, named)
        outside = (*contents.outside, *filter(None, map(position_of, contents.files)))
        self._outside = {each.key: each for each in outside}
        self._has_new_marks = False
        found = self._read_outside()
        self._first = _Moment(contents, {key: self._as_found(key, found[key]) for key in found})
        self.save_marks()
        self._endings: dict[int, _Moment] = {}
        self._left: _Moment | None = None
        self._by_tools: set[Place] = set()
        self._shared: set[int] = set()
        self._as_at_first = set(self._first.outside)
        """The outside states that this attempt has found as the first one did."""

    def open(self) -> None:
        with _lock:
            for other in _in_use.difference([self], enclosing_states.get()):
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
        if len(self._first.contents.held) == len(self._first.contents.loose):
            return lambda: None
        before = Contents(self._code).add(self._roots, conversations=False)

        def after() -> None:
            changed = (place for place in before.changes() if not before.is_conversation(place[0]))
            self._by_tools.update(changed)

        return after

    def add(self, value: object) -> None:
        self._first.contents.add([value])
        self.open()

    def must_look_at(self, state: Rewindable) -> bool:
        """A session that the function opens is another object in each attempt."""
        self._outside[state.key] = state
        is_as_at_first = state.key in self._as_at_first
        self._as_at_first.add(state.key)
        return not is_as_at_first

    def to_write(self, state: Rewindable, now: Any) -> list[Any]:
        """What it first held, in a list, if it holds something else now."""
        if state.key not in self._first.outside:
            self._first.outside[state.key] = self._as_found(state.key, copy.deepcopy(now))
        first = self._first.outside[state.key]
        return [] if now == first else [copy.deepcopy(first)]

    def _as_found(self, key: str, now: Any) -> Any:
        """A session as the run first found it, even if an earlier owner has added to it since.

        It is taken as it is if it has later turns too, which must not be dropped.
        """
        session = self.services.session
        if not isinstance(now, list):
            return now
        if key not in session.progress.outside:
            session.progress.outside[key] = len(now), digest(plain(now))
            self._has_new_marks = True
            return now
        length, fingerprint = session.progress.outside[key]
        steps = (step for attempt in session.run.attempts for step in attempt.trace.steps)
        sent = (_turns(call.prompt) for step in steps for call in step.model_calls)
        is_own = _turns(now) <= max([_turns(now[:length]) + 1, *sent])
        return now[:length] if is_own and digest(plain(now[:length])) == fingerprint else now

    def save_marks(self) -> None:
        """Blocks."""
        if self._has_new_marks:
            self._has_new_marks = False
            self.services.session.save()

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
        texts = RunTexts(self.services.session.run)
        changed = [
            place
            for place in contents.changes()
            if place not in self._by_tools
            if place[0] not in contents.loose or texts.has(contents.changed_messages(place))
        ]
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
                    self.services.bridge.call(self._outside[key].write, copy.deepcopy(state))
                self._as_at_first.add(key)
        return warnings

    def leave(self) -> None:
        """The run waits for a decision, or for its owner to come back."""
        self._left = self._now()

    def is_as_left(self) -> bool:
        """False if the caller has gone on with it since, which a rewind would undo."""
        left = self._left
        if left is None or any(left.contents.changes()):
            return False
        return self._read_outside() == left.outside

    def forget_attempt(self, number: int) -> None:
        """That attempt is about to go on, so it has not ended."""
        self._endings.pop(number, None)

    def _now(self) -> _Moment:
        # What has since been taken out of the arguments is still the caller's.
        first = self._first.contents
        earlier = [each for id_, (each, _) in first.held.items() if id_ not in first.loose]
        contents = (
            Contents(self._code).add([*self._roots, *earlier]).add_conversations(*self._around)
        )
        return _Moment(contents, self._read_outside())

    def _read_outside(self) -> dict[str, Any]:
        states = {}
        for key, state in self._outside.items():
            with suppress(Exception):
                states[key] = copy.deepcopy(self.services.bridge.call(state.read))
        return states


def _turns(messages: list[Any]) -> int:
    return sum(isinstance(each, dict) and each.get("role") == "user" for each in messages)
