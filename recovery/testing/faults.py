"""The faults that a test can inject."""

from __future__ import annotations

import contextlib
import copy
import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

from recovery.errors import UsageError

Raised = Exception | type[Exception]


class RateLimitError(Exception):
    """What `rate_limit` raises. It has the marks by which a provider's own is recognised."""

    status_code = 429
    retry_after: float | None = None


@dataclass(frozen=True, eq=False)
class Fault:
    """An error or a wrong reply to inject. It has no state, so tests may share one."""

    description: str
    target: Literal["model", "tool", "node"]
    name: str
    """Of the tool, or of the node; `*` and `?` are wildcards."""
    error: Raised | None = None
    times: int | None = None
    reply: str | Mapping[str, Any] = ""
    tool: str | None = None
    """The tool that the reply calls, with `reply` as its arguments."""
    until: str = ""

    def __post_init__(self) -> None:
        if not isinstance(self.name, str) or not self.name:
            raise UsageError(f"{self!r}: give the name of a node or a tool, as text.")
        if self.times is not None and (type(self.times) is not int or self.times < 1):
            raise UsageError(f"{self!r}: times is {self.times!r}. Give 1 or more, or None.")
        try:
            json.dumps(self.reply if isinstance(self.reply, str) else {**self.reply})
        except (TypeError, ValueError):
            raise UsageError(f"{self!r}: give text, or a dict of JSON data.") from None

    def __repr__(self) -> str:
        return self.description

    def exception(self) -> Exception:
        """A fresh one where possible, since raising adds a traceback and notes to it."""
        assert self.error is not None
        if isinstance(self.error, type):
            return self.error("injected by recovery.testing")
        with contextlib.suppress(Exception):
            fresh = copy.copy(self.error)
            if fresh.args == self.error.args:
                return fresh
        return self.error


def wrong_reply(node: str, reply: str | Mapping[str, Any], *, until: str = "") -> Fault:
    """Each model call in `node` is answered with `reply`, until a repair reaches that call.

    `node` is a node, a path such as `team/writer`, or an agent's name. A dict stands for
    structured output. Guidance ends the fault if it contains `until`; so does a switch of model.
    """
    return Fault(f"wrong_reply({node!r})", "model", node, reply=reply, until=until)


def malformed_call(
    node: str, tool: str, arguments: str | Mapping[str, Any] = "{not json", *, until: str = ""
) -> Fault:
    """Each model call in `node` asks for `tool` with these arguments, until a repair reaches it.

    Text is passed on as the model's raw JSON. The fault ends as `wrong_reply` does, and also
    when the tool is blocked.
    """
    description = f"malformed_call({node!r}, {tool!r})"
    return Fault(description, "model", node, reply=arguments, tool=tool, until=until)


def model_error(node: str, error: Raised, *, times: int | None = 1) -> Fault:
    """A run's first `times` model calls in `node` raise `error`; with None, all do.

    Calls that a repair switched to another model are spared.
    """
    return _raising("model_error", "model", node, error, times)


def tool_error(tool: str, error: Raised, *, times: int | None = 1) -> Fault:
    """A run's first `times` calls of `tool` raise `error` and do nothing; with None, all do."""
    return _raising("tool_error", "tool", tool, error, times)


def node_error(node: str, error: Raised, *, times: int | None = 1) -> Fault:
    """A run's first `times` executions of `node` raise `error` at once; with None, all do."""
    return _raising("node_error", "node", node, error, times)


def rate_limit(
    node: str | None = None,
    *,
    tool: str | None = None,
    times: int | None = 1,
    retry_after: float | None = None,
) -> Fault:
    """An HTTP 429 for the model calls in `node`, for the calls of `tool`, or for any model call.

    `retry_after` is the seconds that the provider asks to wait.
    """
    if node is not None and tool is not None:
        raise UsageError("rate_limit: name a node or a tool, not both. Inject two for both.")
    error = RateLimitError("429 Too Many Requests (injected by recovery.testing)")
    error.retry_after = retry_after
    return _raising("rate_limit", "tool" if tool else "model", tool or node or "*", error, times)


def _raising(maker: str, target: Any, name: str, error: Raised, times: int | None) -> Fault:
    fault = Fault(f"{maker}({name!r})", target, name, error=error, times=times)
    if not issubclass(error if isinstance(error, type) else type(error), Exception):
        raise UsageError(f"{fault!r}: {error!r} is no Exception. Give one, such as TimeoutError().")
    try:
        fault.exception()
    except TypeError as problem:
        raise UsageError(f"{fault!r}: {problem}. Give an instance of the exception.") from None
    return fault
