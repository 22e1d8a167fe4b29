"""Reaches LiteLLM's `completion` and `acompletion`, on the module and on a `Router`."""

from __future__ import annotations

import contextlib
import copy
import functools
import inspect
from collections.abc import Callable, Iterator
from types import FunctionType, ModuleType
from typing import Any, cast

import litellm
from litellm.litellm_core_utils import core_helpers
from litellm.litellm_core_utils.streaming_handler import CustomStreamWrapper
from litellm.types.utils import ModelResponse, ModelResponseStream

from recovery.intercept import bodies, replies
from recovery.intercept.calls import Pending, Reply, sending
from recovery.intercept.context import Setting, model_scope
from recovery.intercept.health import report_dead
from recovery.intercept.patching import wrap, wrap_in_place
from recovery.intercept.providers import ENDPOINT, for_litellm, same_provider, split_model
from recovery.intercept.scope import Scope
from recovery.values.plain import plain

Original = Callable[..., Any]


def patch(module: ModuleType) -> None:
    for name, around, routed in (
        ("completion", _completion, _routed),
        ("acompletion", _acompletion, _arouted),
    ):
        # A mock or a tracer's wrapper may be there for a moment only, so look beneath it.
        found = (inspect.unwrap(getattr(m, name), stop=_is_litellm) for m in (module, module.main))
        functions = set(filter(_is_litellm, found))
        for function in functions:
            names = tuple(inspect.signature(function).parameters)
            wrap_in_place(function, functools.partial(around, names))
        if not functions:
            report_dead(f"litellm.{name}", "something else has taken that function's place")
        wrap(module.Router, name, routed, inherited=True)
    # Without this function a reason is recorded as LiteLLM gives it, which harms no repair.
    if _is_litellm(translate := getattr(core_helpers, "map_finish_reason", None)):
        wrap_in_place(cast(FunctionType, translate), _note_native_reason)


def _note_native_reason(translate: Original, finish_reason: Any) -> Any:
    """LiteLLM calls a paused turn `length` and a malformed call `stop`, and may keep no trace."""
    translated = translate(finish_reason)
    pending = sending.get()
    if pending is not None and isinstance(finish_reason, str) and translated != finish_reason:
        pending.native_reason = (finish_reason, translated)
    return translated


def _is_litellm(function: Any) -> bool:
    module = function.__globals__.get("__name__") if type(function) is FunctionType else None
    return str(module).startswith("litellm.")


class _Request:
    """One call of `completion`, on the module or on a router."""

    def __init__(self, scope: Scope, send: Original, body: dict[str, Any], router: Any) -> None:
        self._send, self._body, self._router = send, body, router
        self.pending = bodies.begin(scope, "litellm", bodies.CHAT, body)
        self.pending.call.provider = body.get("custom_llm_provider") or "litellm"

    def send(self, direct: Original) -> Any:
        """`direct` calls a model without a router."""
        body, send = bodies.revise(self.pending, bodies.CHAT, self._body), self._send
        if not self.pending.plan.model:
            return send(**body)
        target, same = for_litellm(self.pending.plan.model), True
        if self._router is None:
            target, same = same_provider(body["model"], target, body.get("custom_llm_provider"))
        elif group := _group(self._router, target):
            target = group
        elif split_model(target)[0]:
            send, same = direct, False
        else:
            self.pending.cannot_switch("the router has no such model. Add it to its model_list.")
            return send(**body)
        self.pending.switched(target)
        kept = {key: value for key, value in body.items() if same or key not in ENDPOINT}
        return send(**{**kept, "model": target})

    def replay(self) -> Any:
        recording = copy.deepcopy(self.pending.plan.recording)
        if "events" in recording:
            return _Replayed(ModelResponseStream(**event) for event in recording["events"])
        response = ModelResponse(**recording["body"])
        response._hidden_params = {**recording.get("hidden", {}), "response_cost": 0.0}
        return response

    def follow(self, response: Any) -> _Stream | None:
        return _Stream(self.pending, response) if _is_stream(response) else None

    def is_outvoted(self, response: Any) -> bool:
        return not _is_stream(response) and self.pending.is_outvoted(lambda: _read(response))


def _is_stream(response: Any) -> bool:
    return hasattr(response, "__next__") or hasattr(response, "__anext__")


def _group(router: Any, target: str) -> str | None:
    """The router's name for the model, which may be given by that name or by its own."""
    # Later releases of LiteLLM deprecate `get_model_list`, and earlier ones have no `registry`.
    find = router.registry().deployments if hasattr(router, "registry") else router.get_model_list
    for deployment in find() or ():
        names = (deployment["model_name"], deployment["litellm_params"].get("model"))
        if target in names or split_model(target)[1] in names:
            return str(deployment["model_name"])
    return target if find(model_name=target) else None


def _data(reply: Any) -> replies.Json:
    data: replies.Json = plain(reply.model_dump(exclude_none=True, warnings=False))
    return data


def _read(response: Any) -> Reply:
    reply = replies.read_body(bodies.CHAT, _data(response))
    # `litellm.completion_cost` needs the provider.
    if reply.recording and (provider := response._hidden_params.get("custom_llm_provider")):
        reply.recording["hidden"] = {"custom_llm_provider": provider}
    return reply


def _body(names: tuple[str, ...], args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
    return {**dict(zip(names, args, strict=False)), **kwargs}


def _call(request: _Request) -> Any:
    pending = request.pending
    if pending.plan.recording is not None:
        response = pending.send(request.replay)
    else:
        send = functools.partial(request.send, litellm.completion)
        response = pending.send(send)
        while request.is_outvoted(response):
            response = pending.send(send)
    if (stream := request.follow(response)) is not None:
        return stream
    pending.finish(lambda: _read(response))
    return response


async def _acall(request: _Request) -> Any:
    pending = request.pending
    if pending.plan.recording is not None:
        response = pending.send(request.replay)
    else:
        send = functools.partial(request.send, litellm.acompletion)
        response = await pending.asend(send)
        while request.is_outvoted(response):
            response = await pending.asend(send)
    if (stream := request.follow(response)) is not None:
        return stream
    await pending.afinish(lambda: _read(response))
    return response


def _completion(names: tuple[str, ...], send: Original, /, *args: Any, **kwargs: Any) -> Any:
    if (scope := model_scope()) is None or kwargs.get("acompletion"):
        return send(*args, **kwargs)
    return _call(_Request(scope, send, _body(names, args, kwargs), None))


async def _acompletion(names: tuple[str, ...], send: Original, /, *args: Any, **kwargs: Any) -> Any:
    if (scope := model_scope()) is None:
        return await send(*args, **kwargs)
    return await _acall(_Request(scope, send, _body(names, args, kwargs), None))


_ROUTER_NAMES = ("model", "messages", "stream")


def _routed(send: Original, router: Any, /, *args: Any, **kwargs: Any) -> Any:
    if (scope := model_scope()) is None:
        return send(router, *args, **kwargs)
    body = _body(_ROUTER_NAMES, args, kwargs)
    return _call(_Request(scope, functools.partial(send, router), body, router))


async def _arouted(send: Original, router: Any, /, *args: Any, **kwargs: Any) -> Any:
    if (scope := model_scope()) is None:
        return await send(router, *args, **kwargs)
    body = _body(_ROUTER_NAMES, args, kwargs)
    return await _acall(_Request(scope, functools.partial(send, router), body, router))


class _Replayed:
    """Recorded chunks, which like LiteLLM's own can be read with `for` or `async for`."""

    def __init__(self, chunks: Iterator[ModelResponseStream]) -> None:
        self.chunks = list(chunks)
        self._rest = iter(self.chunks)
        self._hidden_params = {"response_cost": 0.0}

    def __next__(self) -> ModelResponseStream:
        return next(self._rest)

    async def __anext__(self) -> ModelResponseStream:
        for chunk in self._rest:
            return chunk
        raise StopAsyncIteration


class _Stream(CustomStreamWrapper):
    """Stands in for LiteLLM's stream, and finishes the call when that ends."""

    def __init__(self, pending: Pending, inner: Any) -> None:
        self._inner, self._pending = inner, pending
        self._events: list[replies.Json] = []
        self._held: list[Any] = []
        self._has_ended = False

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_inner"), name)

    def _read(self) -> Reply:
        return replies.read_events(bodies.CHAT, self._events)

    def _note(self, chunk: Any) -> Any:
        with contextlib.suppress(AttributeError):
            self._events.append(_data(chunk))
        return chunk

    def _holds_back(self) -> bool:
        choices = self._events[-1].get("choices") if self._events else None
        deltas = (choice.get("delta") or {} for choice in choices or ())
        return self._pending.holds_back(lambda: any(each.get("tool_calls") for each in deltas))

    def __next__(self) -> Any:
        if not self._held:
            self._held.append(self._take())
            with contextlib.suppress(StopIteration):
                while self._holds_back():
                    self._held.append(self._take())
        return self._held.pop(0)

    async def __anext__(self) -> Any:
        if not self._held:
            self._held.append(await self._atake())
            with contextlib.suppress(StopAsyncIteration):
                while self._holds_back():
                    self._held.append(await self._atake())
        return self._held.pop(0)

    def _take(self) -> Any:
        if self._has_ended:
            raise StopIteration
        try:
            with self._pending.outermost(), Setting(sending, self._pending):
                return self._note(next(self._inner))
        except BaseException as end:
            self._has_ended = isinstance(end, StopIteration)
            self._pending.finish(self._read, None if self._has_ended else end)
            raise

    async def _atake(self) -> Any:
        if self._has_ended:
            raise StopAsyncIteration
        try:
            with self._pending.outermost(), Setting(sending, self._pending):
                return self._note(await anext(self._inner))
        except BaseException as end:
            self._has_ended = isinstance(end, StopAsyncIteration)
            error = None if self._has_ended else end
            await self._pending.afinish(self._read, error)
            raise

    def __del__(self) -> None:
        self._pending.finish(self._read, GeneratorExit())

    def close(self) -> None:
        self._pending.finish(self._read, GeneratorExit())
        if hasattr(self._inner, "close"):
            self._inner.close()

    async def aclose(self) -> None:
        self._pending.finish(self._read, GeneratorExit())
        if hasattr(self._inner, "aclose"):
            await self._inner.aclose()
