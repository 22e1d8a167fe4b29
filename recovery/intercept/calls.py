"""The life of one model call, whichever client makes it: plan, send or replay, finish."""

from __future__ import annotations

import contextlib
import json
import math
from collections.abc import (
    AsyncIterator,
    Awaitable,
    Callable,
    Hashable,
    Iterable,
    Iterator,
    Mapping,
)
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

from recovery.detect.errors import ErrorInReply, describe_error
from recovery.intercept import endpoints, estimates, prices
from recovery.intercept.agents import current_agent
from recovery.intercept.answers import forced_answer
from recovery.intercept.context import Setting, calling_model
from recovery.intercept.hosted import provider_side
from recovery.intercept.parameters import identity, temperature, tool_names
from recovery.intercept.resending import History
from recovery.intercept.scope import Scope, Stop
from recovery.intercept.written_calls import written_calls
from recovery.values import Message, ModelCall, ToolCall, ToolRequest, Usage
from recovery.values.endings import more_exact
from recovery.values.plain import plain

T = TypeVar("T")
# The finish reasons with which gateways, Anthropic and DeepSeek give a reply up half-way.
_SERVER_FAULTS = ("error", "network_error", "server_timeout", "insufficient_system_resource")
sending: ContextVar[Pending | None] = ContextVar("recovery_sending", default=None)
"""The model call whose request is being made."""
UNFINISHED = ("queued", "in_progress")
in_background: dict[str, ModelCall] = {}
"""The calls whose responses nobody has retrieved finished, by the id of the response."""
_MOST_IN_BACKGROUND = 1000


@dataclass
class Reply:
    """What a client's reply object says. Token counts are 0 where the provider gave none."""

    text: str = ""
    tool_requests: list[ToolRequest] = field(default_factory=list)
    finish_reason: str | None = None
    error: str | None = None
    """What the reply itself says went wrong."""
    certainty: float | None = None
    input_tokens: int = 0
    output_tokens: int = 0
    billing: prices.Billing = field(default_factory=prices.Billing)
    background_id: str | None = None
    """The id of a response that the provider is still working on."""
    model: str | None = None
    """The provider's own name for the model that answered."""
    recording: dict[str, Any] | None = None
    hosted: list[ToolCall] | None = None
    """The calls that the provider ran. None if this kind of reply would not show them."""


def tool_request(name: str | None, arguments: Any) -> ToolRequest:
    """A request whose arguments are JSON text, or are parsed already."""
    parsed, error = arguments, None
    if isinstance(arguments, str):
        try:
            parsed = json.loads(arguments.strip() or "{}", strict=False)
        except (ValueError, RecursionError) as problem:
            error = f"The arguments are not valid JSON: {problem}"
    if error is None and not isinstance(parsed, dict | None):
        parsed, error = arguments, "The arguments are not a JSON object."
    return ToolRequest(name=name or "", arguments=plain(parsed), error=error)


def certainty(tokens: Iterable[Mapping[str, Any]] | None) -> float | None:
    """The probability of the least likely of these tokens, each of which has a `logprob`."""
    logprobs = [
        float(token["logprob"]) for token in tokens or () if token.get("logprob") is not None
    ]
    return math.exp(min(*logprobs, 0.0)) if logprobs else None


class Pending:
    """A model call that the scope has planned, and that is finished exactly once."""

    def __init__(
        self,
        scope: Scope,
        client: str,
        model: str,
        prompt: list[Message],
        parameters: Mapping[str, Any],
    ) -> None:
        self.scope = scope
        self.call = ModelCall(
            model=model,
            tools=tool_names(parameters),
            temperature=temperature(parameters),
            identity=identity(client, parameters),
        )
        self.call.prompt = prompt  # Passed to the constructor, every message would be copied.
        self._provider = provider_side(parameters, prompt)
        self._hosted: list[ToolCall] = []
        self._forced = forced_answer(client, parameters)
        self._agent = current_agent.get()
        self.is_answer: Callable[[str], bool] = lambda name: False
        """Says of a requested tool whether a framework reads it as the structured answer."""
        self.plan = plan = scope.plan_model_call(self.call, self._provider)
        self.call.guidance = plan.guidance
        self.history = History(scope, plan, prompt)
        self.call.replayed = plan.recording is not None
        if plan.stand_in is not None:
            self.plan = replace(plan, recording=plan.stand_in(client, parameters))
        self.call.tools = tuple(name for name in self.call.tools if name not in plan.blocked_tools)
        self.requests = 1
        """What it adds to the count of model calls."""
        self.has_price = True
        """False for a client whose model has no name to look up."""
        self.address: Callable[[], Hashable] = lambda: endpoints.of_settings(parameters)
        """Where the client sends its calls, and as whom."""
        self._model = plan.model or model
        is_sent = self.plan.recording is None and plan.error is None
        self._pacer = plan.pacer if is_sent else None
        self.native_reason: tuple[str, str] | None = (plan.recording or {}).get("native_reason")
        """The provider's finish reason and what LiteLLM made of it, where those differ."""
        self._vote = plan.vote if is_sent and self._provider is None else None
        self._outvoted: list[tuple[Any, Usage]] = []
        self._switched = False
        self._finished = self._is_holding = False
        if plan.recording is not None and "switched_to" in plan.recording:
            self.switched(plan.recording["switched_to"])

    def switched(self, model: str) -> None:
        self.call.model, self._switched, self.has_price = model, True, True

    def cannot_switch(self, reason: str) -> None:
        self.scope.warn(
            f"Calls to {self.call.model} could not be switched to {self.plan.model}: {reason}"
        )

    def outermost(self) -> Setting:
        """Makes the layers beneath this one pass the call through."""
        return Setting(calling_model, self.scope)

    def _endpoint(self) -> Hashable:
        return self.address(), self._model

    def hold(self) -> None:
        """Wait while the endpoint is throttled."""
        if self._pacer is not None:
            self._pacer.hold(self._endpoint)

    async def ahold(self) -> None:
        if self._pacer is not None:
            await self._pacer.ahold(self._endpoint)

    def note_client_retry(self, cause: BaseException | None) -> None:
        if self._pacer is not None and cause is not None:
            self._pacer.report(self._endpoint, describe_error(cause, from_model=True))

    def _raise_injected(self) -> None:
        if self.plan.error is not None:
            raise self.plan.error

    def send(self, request: Callable[[], T], read: Callable[[], Reply] | None = None) -> T:
        """Make the request, and again if its history was refused and can be mended.

        The call is finished only if that fails, with what `read` finds.
        """
        try:
            self._raise_injected()
            self.hold()
            with self.outermost(), Setting(sending, self):
                while True:
                    try:
                        return request()
                    except Exception as refusal:
                        if not self.history.may_cure(refusal):
                            raise
        except BaseException as error:
            self.finish(read, error)
            raise

    async def asend(
        self, request: Callable[[], Awaitable[T]], read: Callable[[], Reply] | None = None
    ) -> T:
        try:
            self._raise_injected()
            await self.ahold()
            with self.outermost(), Setting(sending, self):
                while True:
                    try:
                        return await request()
                    except Exception as refusal:
                        if not self.history.may_cure(refusal):
                            raise
        except BaseException as error:
            await self.afinish(read, error)
            raise

    def is_outvoted(self, read: Callable[[], Reply]) -> bool:
        """Whether to leave this reply unused and send the request again. See `Vote`."""
        vote, call = self._vote, self.call
        if vote is None or len(call.outvoted) + 1 >= vote.draws:
            return False
        try:
            reply = read()
        except Exception:
            return False  # `finish` reports it.
        is_answer = reply.text and reply.recording and not reply.tool_requests
        if not is_answer or vote.accepts(reply.text, call.outvoted):
            return False
        call.outvoted += (reply.text,)
        self._count(reply)
        self._outvoted.append((reply.recording, call.usage))
        return True

    def holds_back(self, has_tool_call: Callable[[], object]) -> bool:
        """Whether this piece of a stream, like all after it, must wait for the stream's end.

        A loop may run a bare function as soon as it has the call, and stop reading there.
        """
        if not self._is_holding and (must := self.plan.must_see_calls_first) and has_tool_call():
            self._is_holding = must(self._answer_tools())
        return self._is_holding

    def follow(
        self, start: Callable[[], Iterator[T]], read: Callable[[list[T]], Reply]
    ) -> Iterator[T]:
        """Pass a stream on, and finish the call however the stream ends."""
        seen: list[T] = []
        held: list[T] = []
        chunks = start()
        try:
            self._raise_injected()
            self.hold()
            while True:
                with self.outermost(), Setting(sending, self):
                    try:
                        seen.append(next(chunks))
                    except StopIteration:
                        break
                    except Exception as refusal:
                        if seen or not self.history.may_cure(refusal):
                            raise
                        chunks = start()
                        continue
                if self.holds_back(lambda: _has_tool_call(seen[-1])):
                    held.append(seen[-1])
                else:
                    yield seen[-1]
        except BaseException as error:
            self.finish(lambda: read(seen), error)
            raise
        finally:
            if hasattr(chunks, "close"):
                chunks.close()
        self.finish(lambda: read(seen))
        yield from held

    async def afollow(
        self, start: Callable[[], AsyncIterator[T]], read: Callable[[list[T]], Reply]
    ) -> AsyncIterator[T]:
        seen: list[T] = []
        held: list[T] = []
        chunks = start()
        try:
            self._raise_injected()
            await self.ahold()
            while True:
                with self.outermost(), Setting(sending, self):
                    try:
                        seen.append(await anext(chunks))
                    except StopAsyncIteration:
                        break
                    except Exception as refusal:
                        if seen or not self.history.may_cure(refusal):
                            raise
                        chunks = start()
                        continue
                if self.holds_back(lambda: _has_tool_call(seen[-1])):
                    held.append(seen[-1])
                else:
                    yield seen[-1]
        except BaseException as error:
            await self.afinish(lambda: read(seen), error)
            raise
        finally:
            if hasattr(chunks, "aclose"):
                await chunks.aclose()
        await self.afinish(lambda: read(seen))
        for chunk in held:
            yield chunk

    def finish(self, read: Callable[[], Reply] | None, error: BaseException | None = None) -> None:
        """End the call. An `error` that is no `Exception` says that the call was abandoned."""
        if self._finished:
            return
        priced = self._fill(read, error)
        # A stop must not replace a cancellation, nor be raised inside a finaliser.
        with contextlib.suppress(*([Stop] if _abandons(error) else [])):
            self.scope.finish_model_call(self.call, priced=priced, hosted=self._hosted)

    async def afinish(
        self, read: Callable[[], Reply] | None, error: BaseException | None = None
    ) -> None:
        if _abandons(error):
            self.finish(read, error)  # A cancelled task may not get to wait again.
        elif not self._finished:
            priced = self._fill(read, error)
            await self.scope.afinish_model_call(self.call, priced=priced, hosted=self._hosted)

    def _fill(self, read: Callable[[], Reply] | None, error: BaseException | None) -> bool:
        """Complete the `ModelCall`, and say whether its cost is known."""
        self._finished = True
        call = self.call
        try:
            reply = read() if read else Reply()
        except Exception as problem:
            # The workflow may well understand a reply that we do not.
            self.scope.warn(f"A reply of {call.model} could not be recorded: {problem!r}")
            reply = Reply()
        call.reply, call.finish_reason = reply.text, reply.finish_reason
        call.certainty = reply.certainty
        if self.native_reason and self.native_reason[1] == reply.finish_reason:
            call.finish_reason = more_exact(reply.finish_reason, self.native_reason[0])
            if reply.recording is not None:
                reply.recording["native_reason"] = list(self.native_reason)
        self._hosted = reply.hosted or []
        if self._provider and (_abandons(error) or (error is None and _may_hide_calls(reply))):
            # Nothing will say what else ran, so each server is taken to have acted.
            self._hosted += [ToolCall(tool=server) for server in self._provider.servers]
        error = error or _error_in(reply.error, call.finish_reason)
        if error is None:
            call.tool_requests = reply.tool_requests
            if not (call.tools or call.tool_requests):
                call.tool_requests = written_calls(call.prompt, reply.text)
            call.answer_tools = self._answer_tools()
            for request in call.tool_requests:
                is_known = self._is_known_answer(request.name)
                request.is_forced = not is_known and request.name in self._forced
                request.is_answer = is_known or request.is_forced
                request.is_adapted = self._agent is not None and self._agent.knows(request.name)
            call.recording = self.plan.recording if call.replayed else reply.recording
            if self._switched and call.recording is not None:
                call.recording = {**call.recording, "switched_to": call.model}
        elif isinstance(error, Exception):
            call.error = describe_error(error, from_model=True)
        if self._pacer is not None and not _abandons(error):
            self._pacer.report(self._endpoint, call.error)
        if call.replayed:
            return True
        call.usage, priced = Usage(model_calls=self.requests), True
        if reply.background_id:
            in_background[reply.background_id] = call
            for stale in list(in_background)[:-_MOST_IN_BACKGROUND]:
                in_background.pop(stale, None)
        elif error is None or reply.text or reply.tool_requests or reply.input_tokens:
            priced = self._count(reply)
        if self._outvoted:
            recordings, usages = zip(*self._outvoted, strict=True)
            call.usage += Usage.total(usages)
            call.recording = call.recording and {**call.recording, "outvoted": list(recordings)}
        return priced

    def _answer_tools(self) -> tuple[str, ...]:
        tools = self.call.tools
        return tuple(tool for tool in tools if tool in self._forced or self._is_known_answer(tool))

    def _is_known_answer(self, tool: str) -> bool:
        return (self._agent is not None and tool in self._agent.answers) or self.is_answer(tool)

    def _count(self, reply: Reply) -> bool:
        call = self.call
        usage = call.usage = Usage(model_calls=self.requests)
        usage.input_tokens = reply.input_tokens or estimates.input_tokens(call, self.plan.trim_to)
        usage.output_tokens = reply.output_tokens or estimates.output_tokens(
            reply.text, reply.tool_requests
        )
        counts = usage.input_tokens, usage.output_tokens, reply.billing
        for name in (call.model if self.has_price else None, reply.model):
            if name and (cost := prices.cost(name, *counts)) is not None:
                usage.cost_usd = cost
                return True
        return False


def _has_tool_call(chunk: Any) -> object:
    return getattr(chunk.message, "tool_call_chunks", None)


def _error_in(said: str | None, finish_reason: str | None) -> ErrorInReply | None:
    if not said and finish_reason in _SERVER_FAULTS:
        said = f"server_error: the reply ended with {finish_reason!r}"
    return ErrorInReply(said) if said else None


def _may_hide_calls(reply: Reply) -> bool:
    # A background response is returned while the provider still works on it.
    is_unfinished = reply.finish_reason in UNFINISHED
    return reply.hosted is None or is_unfinished or not (reply.finish_reason or reply.hosted)


def _abandons(error: BaseException | None) -> bool:
    return error is not None and not isinstance(error, Exception)
