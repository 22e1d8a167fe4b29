"""Reaches the calls of LangChain chat models.

The wrappers sit between LangChain's callbacks and the provider's code. Callbacks therefore see
the workflow's own prompt and every reply, replayed or not, and never see guidance.
"""

from __future__ import annotations

from collections.abc import AsyncIterator, Callable, Iterator
from types import FunctionType, ModuleType
from typing import Any, Literal

from langchain_core.language_models.chat_models import BaseChatModel
from langchain_core.messages import BaseMessage, HumanMessage, SystemMessage, ToolMessage
from langchain_core.outputs import ChatGenerationChunk, ChatResult

from recovery.intercept import chat_replies as replies
from recovery.intercept import endpoints, prompts
from recovery.intercept.answers import langchain_answers, note_structured_output
from recovery.intercept.calls import Pending
from recovery.intercept.chat_switch import model_name, switch
from recovery.intercept.context import model_scope
from recovery.intercept.health import probe
from recovery.intercept.hosted import continues_at_provider, provider_side
from recovery.intercept.pairing import UNKNOWN_OUTCOME, Dialect
from recovery.intercept.parameters import temperature, withhold
from recovery.intercept.patching import wrap
from recovery.intercept.placements import Spot
from recovery.intercept.scope import Scope, Stop

Original = Callable[..., Any]
_DIALECT = Dialect(
    lambda call: ToolMessage(UNKNOWN_OUTCOME, tool_call_id=call.id, name=call.name),
    HumanMessage,
    SystemMessage,
)


def patch(module: ModuleType) -> None:
    base = module.BaseChatModel
    wrap(base, "_generate_with_cache", _generate)
    wrap(base, "_agenerate_with_cache", _agenerate)
    wrap(base, "agenerate", _release_stop)
    wrap(module, "_format_ls_structured_output", note_structured_output)
    # These lead straight to `_stream`, which each model class defines for itself.
    for name in ("_should_stream", "_iter_v2_events", "_aiter_v2_events"):
        wrap(base, name, _reach_streams)
    probe(base, "invoke", "_generate_with_cache", "_format_ls_structured_output")
    probe(base, "ainvoke", "agenerate", "_agenerate_with_cache", "_format_ls_structured_output")
    probe(base, "stream", "_should_stream", "_stream")
    probe(base, "astream", "_should_stream", "_astream")


def _reach_streams(original: Original, model: BaseChatModel, /, *args: Any, **kwargs: Any) -> Any:
    if model_scope() is not None:
        for owner in type(model).__mro__:
            for name, around in (("_stream", _stream), ("_astream", _astream)):
                if owner is not BaseChatModel and isinstance(vars(owner).get(name), FunctionType):
                    wrap(owner, name, around)
    return original(model, *args, **kwargs)


class _Request:
    """A call, as the plan wants it made."""

    def __init__(
        self,
        scope: Scope,
        streamed: bool,
        model: BaseChatModel,
        /,
        messages: list[BaseMessage],
        stop: list[str] | None = None,
        run_manager: Any = None,
        **options: Any,
    ) -> None:
        name = model_name(model, options)
        parameters = {**_settings(model), **options, "stop": stop, "stream": streamed}
        if getattr(model, "use_previous_response_id", False):
            # The prompt holds no ids, and the provider answers from what this one stands for.
            parameters["continues"] = _last_response_id(messages)
        client = type(model).__name__
        prompt = prompts.from_langchain(messages)
        self.pending = Pending(scope, client, name or client, prompt, parameters)
        self.pending.address = lambda: endpoints.of_chat_model(model)
        if self.pending.call.temperature is None and "temperature" not in options:
            # Many classes leave it out of their settings, whose fingerprint is in recordings.
            self.pending.call.temperature = temperature(vars(model))
        self.pending.call.provider = str(model._get_ls_params().get("ls_provider") or "")
        self.pending.has_price = name is not None
        self.pending.is_answer = langchain_answers(scope)
        self.plan = self.pending.plan
        self._given = model, messages
        self.model, self.messages, self.options = model, messages, options
        self.stop, self.run_manager = stop, run_manager
        self.schema = options.get("response_format")
        self.lacks_parsed = False

    def prepare(self) -> dict[str, Any]:
        """Apply the plan to `model` and `messages`, and return the keywords to call with."""
        self.model, messages = self._given
        options = withhold(self.options, self.plan.blocked_tools)
        if self.plan.model:
            model, options = switch(self.pending, self.model, options)
            self.lacks_parsed = self.schema is not None and type(model) is not type(self.model)
            self.model = model
        # Any other class may be the workflow's own code, which looks for a tool's result last.
        spot: Spot = "end" if _is_a_providers_client(type(self.model)) else "user_or_system"
        # With this option the client sends only what follows its last reply.
        sends_tail = getattr(self.model, "use_previous_response_id", False)
        is_whole = not (sends_tail or continues_at_provider(self.options))
        revised = self.pending.history.revised(messages, _DIALECT, spot, is_whole=is_whole)
        self.messages = revised or messages
        if self.run_manager is not None:
            options["run_manager"] = self.run_manager
        return {**options, "stop": self.stop}

    def complete(self, result: ChatResult) -> ChatResult:
        if self.lacks_parsed:
            for generation in result.generations:
                replies.add_parsed(generation.message, self.schema)
        return result

    def replayed_chunks(self, result: ChatResult, *, async_api: bool) -> list[ChatGenerationChunk]:
        """The tokens that callbacks would have been shown."""
        shown = self._shows(async_api) == "tokens"
        return [replies.as_chunk(result.generations[0])] if shown else []

    def is_outvoted(self, result: ChatResult, *, async_api: bool) -> bool:
        """A reply that callbacks were shown as it came cannot be taken back."""
        if self.plan.vote is None or self._shows(async_api):
            return False
        return self.pending.is_outvoted(lambda: replies.read(result))

    def _shows(self, async_api: bool) -> Literal["events", "tokens"] | None:
        """What callbacks see of a reply while it is written."""
        if self.run_manager is None:
            return None
        asked = {"async_api": async_api, "run_manager": self.run_manager, **self.options}
        events = getattr(self.model, "_should_use_protocol_streaming", None)
        if events and events(**asked):
            return "events"
        return "tokens" if self.model._should_stream(**asked) else None


def _is_a_providers_client(model: type[BaseChatModel]) -> bool:
    """Whether the class names its provider, as LangChain asks, or comes from an integration."""
    packages = {base.__module__.partition(".")[0] for base in model.__mro__} - {"langchain_core"}
    names_provider = model._get_ls_params is not BaseChatModel._get_ls_params
    return names_provider or any(package.startswith("langchain_") for package in packages)


def _settings(model: BaseChatModel) -> dict[str, Any]:
    try:
        settings = {**getattr(model, "_default_params", {}), **model._identifying_params}
    except Exception:  # `_default_params` is a convention only; some classes differ.
        settings = dict(model._identifying_params)
    # A class may leave out of those the very fields that let the provider act.
    fields = {name: vars(model).get(name) for name in ("mcp_servers", "model_kwargs", "extra_body")}
    return {**fields, **settings} if provider_side(fields, None) else settings


def _last_response_id(messages: list[BaseMessage]) -> str | None:
    ids = (message.response_metadata.get("id") for message in reversed(messages))
    return next(filter(None, ids), None)


def _generate(generate: Original, /, *args: Any, **kwargs: Any) -> Any:
    if (scope := model_scope()) is None:
        return generate(*args, **kwargs)
    request = _Request(scope, False, *args, **kwargs)

    def send() -> ChatResult:
        if request.plan.recording is None:
            keywords = request.prepare()
            return request.complete(generate(request.model, request.messages, **keywords))
        result = replies.rebuild(request.plan.recording, request.schema)
        for chunk in request.replayed_chunks(result, async_api=False):
            request.run_manager.on_llm_new_token(chunk.text, chunk=chunk)
        if announce := getattr(request.model, "_replay_v2_events_for_cache_hit", None):
            announce(result.generations, run_manager=request.run_manager, **request.options)
        return result

    result = request.pending.send(send)
    while request.is_outvoted(result, async_api=False):
        result = request.pending.send(send)
    request.pending.finish(lambda: replies.read(result))
    return result


class _Stopped(Exception):
    """Carries a `Stop` through `agenerate`, which would mistake it for a model's reply."""


async def _release_stop(agenerate: Original, /, *args: Any, **kwargs: Any) -> Any:
    try:
        return await agenerate(*args, **kwargs)
    except _Stopped as stopped:
        raise stopped.args[0] from None


async def _agenerate(generate: Original, /, *args: Any, **kwargs: Any) -> Any:
    if (scope := model_scope()) is None:
        return await generate(*args, **kwargs)
    try:
        return await _asend(generate, _Request(scope, False, *args, **kwargs))
    except Stop as stop:
        raise _Stopped(stop) from None


async def _asend(generate: Original, request: _Request) -> ChatResult:
    async def send() -> ChatResult:
        if request.plan.recording is None:
            keywords = request.prepare()
            return request.complete(await generate(request.model, request.messages, **keywords))
        result = replies.rebuild(request.plan.recording, request.schema)
        for chunk in request.replayed_chunks(result, async_api=True):
            await request.run_manager.on_llm_new_token(chunk.text, chunk=chunk)
        if announce := getattr(request.model, "_areplay_v2_events_for_cache_hit", None):
            await announce(result.generations, run_manager=request.run_manager, **request.options)
        return result

    result = await request.pending.asend(send)
    while request.is_outvoted(result, async_api=True):
        result = await request.pending.asend(send)
    await request.pending.afinish(lambda: replies.read(result))
    return result


def _stream(stream: Original, /, *args: Any, **kwargs: Any) -> Any:
    if (scope := model_scope()) is None:
        return stream(*args, **kwargs)
    request = _Request(scope, True, *args, **kwargs)

    def chunks() -> Iterator[ChatGenerationChunk]:
        if request.plan.recording is not None:
            yield from replies.rebuild_chunks(request.plan.recording, request.schema)
            return
        keywords = request.prepare()
        seen = []
        for chunk in request.model._stream(request.messages, **keywords):
            seen.append(chunk)
            yield chunk
        if request.lacks_parsed:
            yield from replies.parsed_chunks(seen, request.schema)

    return request.pending.follow(chunks, replies.read_chunks)


def _astream(stream: Original, /, *args: Any, **kwargs: Any) -> Any:
    if (scope := model_scope()) is None:
        return stream(*args, **kwargs)
    request = _Request(scope, True, *args, **kwargs)

    async def chunks() -> AsyncIterator[ChatGenerationChunk]:
        if request.plan.recording is not None:
            for chunk in replies.rebuild_chunks(request.plan.recording, request.schema):
                yield chunk
            return
        keywords = request.prepare()
        seen = []
        async for chunk in request.model._astream(request.messages, **keywords):
            seen.append(chunk)
            yield chunk
        if request.lacks_parsed:
            for chunk in replies.parsed_chunks(seen, request.schema):
                yield chunk

    return request.pending.afollow(chunks, replies.read_chunks)
