"""Reads off the stack who in the user's code is making a call."""

from __future__ import annotations

import functools
import itertools
import re
import sys
from collections.abc import Callable, Hashable, Iterator, Mapping
from types import CodeType, FrameType
from typing import Any, NamedTuple

from recovery.engines.references import LIBRARIES

_WORD = re.compile(r"[a-z]+")
_PLUMBING = re.compile(
    r"a?(ask|call|chat|complete|completion|create|generate|invoke|query|request|run|send|stream)"
    r"|llm|model|gpt|openai|claude|anthropic|litellm|prompt|reply|response|message|json|text|get"
    r"|with|retry|retries|backoff|sync|async|once|one|do|make|next|step|turn|loop|main"
    r"|wrapper|wrapped|inner|lambda|listcomp|dictcomp|setcomp|genexpr|"
)
"""A function that is named with these words alone says nothing of whose work a call is."""
_STACK_BASES = ("recovery.engines.function.execution", "asyncio.events", "threading")
"""Beneath these lies the code that called the function, or that runs its event loop."""


class Caller(NamedTuple):
    """The code that makes a call."""

    name: str
    """The innermost function whose name says something, else the supervised one."""
    site: tuple[Hashable, ...]
    """The calls in the user's code that led to the call."""
    worker: FrameType | None
    """The same for calls that one thread or task makes in a row."""
    functions: tuple[str, ...]


class UserCode:
    """Tells the user's code from libraries. The function's own package may be an installed one."""

    def __init__(self, function: Callable[..., Any], name: str) -> None:
        self._package = str(getattr(function, "__module__", "")).partition(".")[0]
        self._name = name
        self._owned: dict[tuple[Any, Any], bool] = {}

    def owns(self, module: Mapping[str, Any]) -> bool:
        """`module` is a module's globals."""
        key = name, file = module.get("__name__"), module.get("__file__")
        if (owned := self._owned.get(key)) is None:
            package = str(name).partition(".")[0]
            is_library = package == "recovery" or file is None or file.startswith(LIBRARIES)
            is_own = package in (self._package, "__main__") and package != "recovery"
            owned = self._owned[key] = is_own or not (is_library or "site-packages" in str(file))
        return owned

    def locals_on_stack(self) -> list[Any]:
        frames = (each for each in _stack(sys._getframe(1)) if self.owns(each.f_globals))
        return [value for frame in frames for value in list(frame.f_locals.values())]

    def caller(self, coroutine: Any) -> Caller:
        """`coroutine` is the supervised one. It tells of a call that a library makes in a task."""
        frames = [each for each in _stack(sys._getframe(1)) if self.owns(each.f_globals)]
        if not frames:
            frames = [each for each in _awaiting(coroutine) if self.owns(each.f_globals)][::-1]
        functions = tuple(frame.f_code.co_name for frame in frames)
        name = next((each for each in functions if _says_something(each)), self._name)
        site = tuple(_position(frame.f_code, frame.f_lasti) for frame in frames)
        return Caller(name, site, frames[-1] if frames else None, functions)


@functools.lru_cache(maxsize=4096)
def _position(code: CodeType, offset: int) -> Hashable:
    """With its columns, since one line may make two calls."""
    return code.co_filename, next(itertools.islice(code.co_positions(), offset // 2, None), None)


def _stack(frame: FrameType | None) -> Iterator[FrameType]:
    while frame is not None and frame.f_globals.get("__name__") not in _STACK_BASES:
        yield frame
        frame = frame.f_back


def _awaiting(coroutine: Any) -> Iterator[FrameType]:
    while (frame := getattr(coroutine, "cr_frame", None)) is not None:
        yield frame
        coroutine = coroutine.cr_await


@functools.lru_cache(maxsize=4096)
def _says_something(name: str) -> bool:
    return not all(map(_PLUMBING.fullmatch, _WORD.findall(name.lower())))


def graph_node() -> str | None:
    """The agent or node that is running, if the function has called a LangGraph graph."""
    configs = sys.modules.get("langchain_core.runnables.config")
    config = configs.var_child_runnable_config.get() if configs else None
    metadata = (config or {}).get("metadata") or {}
    return metadata.get("lc_agent_name") or metadata.get("langgraph_node")
