"""Reaches the model calls of the openai and anthropic SDKs, which share one design.

Requests are changed and replies recorded as the JSON that travels. A replay hands that JSON to
the SDK's own code, so parsers, stream helpers and raw responses all work on it.
"""

from __future__ import annotations

import datetime
import json
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from types import ModuleType
from typing import Any

from recovery.intercept import bodies, client_retries, endpoints
from recovery.intercept.background import Retrieval
from recovery.intercept.context import Setting, model_scope, not_acting
from recovery.intercept.health import probe
from recovery.intercept.patching import wrap
from recovery.intercept.providers import within
from recovery.intercept.scope import Scope
from recovery.intercept.sdk_responses import Listener

Original = Callable[..., Any]
_APIS = {
    "/chat/completions": bodies.CHAT,
    "/responses": bodies.RESPONSES,
    "/v1/messages": bodies.ANTHROPIC,
}
# These are POSTs that only read. Any other POST that is no model call is an act.
_READS = (
    "/completions",
    "/embeddings",
    "/moderations",
    "/responses/input_tokens",
    "/v1/complete",
    "/v1/messages/count_tokens",
    "/audio/transcriptions",
    "/audio/translations",
)
_RAW_HEADER = "X-Stainless-Raw-Response"
_listener: ContextVar[tuple[object, Listener] | None] = ContextVar("recovery_sdk", default=None)


def patch(module: ModuleType) -> None:
    for client, around in ((module.SyncAPIClient, _request), (module.AsyncAPIClient, _arequest)):
        wrap(client, "request", around)
        wrap(client, "_process_response", _process_response)
        probe(client, "post", "request", "_process_response")
    client_retries.patch(module)


def _api(options: Any) -> bodies.Api | None:
    if options.method.lower() != "post" or not isinstance(options.json_data, Mapping):
        return None
    return _APIS.get(str(options.url).partition("?")[0])


def _passing(scope: Scope | None, options: Any) -> Setting:
    """The context for a request that is no model call of ours to handle."""
    path = str(options.url).partition("?")[0]
    searches = path.startswith("/vector_stores/") and path.endswith("/search")
    return Setting(not_acting, scope if path in _READS or searches else not_acting.get())


@contextmanager
def _retrieving(scope: Scope | None, client: Any, options: Any) -> Iterator[Listener | None]:
    """Listens to the request if it retrieves a background response."""
    path = str(options.url).partition("?")[0]
    retrieval = (
        Retrieval.at(scope, path) if scope is not None and options.method.lower() == "get" else None
    )
    if retrieval is None:
        yield None
        return
    listener = Listener(retrieval, bodies.RESPONSES)
    with Setting(_listener, (client, listener)):
        yield listener


def _cloud_of(client: Any) -> str | None:
    """The SDKs have a client class for each cloud that serves their models."""
    clouds = {"Azure": "azure", "Foundry": "azure_ai", "Bedrock": "bedrock", "Vertex": "vertex_ai"}
    return next((name for word, name in clouds.items() if word in type(client).__name__), None)


class _Exchange:
    """One request and its response."""

    def __init__(self, scope: Scope, api: bodies.Api, client: Any, options: Any) -> None:
        self.api, self.client, self.options = api, client, options.model_copy()
        # An iterator can be read only once.
        self.body = {
            key: list(value) if isinstance(value, Iterator) else value
            for key, value in options.json_data.items()
        }
        self.provider = "anthropic" if api is bodies.ANTHROPIC else "openai"
        described = {**self.body, "extra_body": options.extra_json}
        self.pending = bodies.begin(scope, self.provider, api, described)
        self.pending.call.provider = _cloud_of(client) or self.provider
        self.pending.address = lambda: endpoints.of_sdk(client)
        self.listener = Listener(self.pending, api)

    def send(self, request: Original, cast_to: Any, keywords: dict[str, Any]) -> Any:
        """The SDK's return value, or in an async client an awaitable of it."""
        if self.pending.plan.recording is not None:
            return self._replay(cast_to, keywords)
        body = bodies.revise(self.pending, self.api, self.body)
        if self.pending.plan.model:
            body["model"] = self._switch(self.pending.plan.model)
        if body.get("instructions") is not self.body.get("instructions"):
            self.listener.echo = {"instructions": self.body.get("instructions") or None}
        self.options.json_data = body
        return request(self.client, cast_to, self.options, **keywords)

    def _switch(self, target: str) -> str:
        current = self.pending.call.model
        provider = "azure" if "Azure" in type(self.client).__name__ else self.provider
        name = within(provider, current, target)
        if name is None:
            self.pending.cannot_switch(
                f"the {self.provider} SDK reaches only its own provider. "
                "Name one of that provider's models, or call through LangChain or LiteLLM."
            )
        elif "/deployments/" in str(self.client.base_url):
            self.pending.cannot_switch("the client is tied to one deployment by its address.")
        else:
            self.pending.switched(name)
            return name
        return current

    def _replay(self, cast_to: Any, keywords: dict[str, Any]) -> Any:
        client, options, recording = self.client, self.options, self.pending.plan.recording
        cast_to = client._maybe_override_cast_to(cast_to, options)
        raw = (options.headers or {}).get(_RAW_HEADER)
        request = client._client.build_request(
            "POST", str(client._prepare_url(options.url)), headers={_RAW_HEADER: raw} if raw else {}
        )
        if "events" in recording:
            kind, content = "text/event-stream", "".join(map(_event_text, recording["events"]))
            content += "data: [DONE]\n\n" if self.api is bodies.CHAT else ""
        else:
            kind, content = "application/json", json.dumps(recording["body"])
        # Which HTTP library an SDK uses depends on its version and on its caller.
        http = sys.modules[type(request).__module__.partition(".")[0]]
        response = http.Response(
            200, headers={"content-type": kind}, content=content.encode(), request=request
        )
        response.elapsed = datetime.timedelta()
        return client._process_response(
            cast_to=cast_to,
            options=options,
            response=response,
            stream=keywords.get("stream", False),
            stream_cls=keywords.get("stream_cls"),
        )


def _event_text(event: dict[str, Any]) -> str:
    name = f"event: {event['type']}\n" if "type" in event else ""
    return f"{name}data: {json.dumps(event)}\n\n"


def _request(request: Original, client: Any, cast_to: Any, options: Any, **keywords: Any) -> Any:
    if (scope := model_scope()) is None or (api := _api(options)) is None:
        with _passing(scope, options), _retrieving(scope, client, options) as retrieved:
            result = request(client, cast_to, options, **keywords)
        if retrieved and not retrieved.waiting:
            retrieved.pending.finish(retrieved.read)
        return result
    exchange = _Exchange(scope, api, client, options)
    pending, listener = exchange.pending, exchange.listener
    send = partial(exchange.send, request, cast_to, keywords)
    with Setting(_listener, (client, listener)):
        result = pending.send(send, listener.read)
        while listener.is_outvoted():
            result = pending.send(send, listener.read)
    if not listener.waiting:
        pending.finish(listener.read)
    return result


async def _arequest(
    request: Original, client: Any, cast_to: Any, options: Any, **keywords: Any
) -> Any:
    if (scope := model_scope()) is None or (api := _api(options)) is None:
        with _passing(scope, options), _retrieving(scope, client, options) as retrieved:
            result = await request(client, cast_to, options, **keywords)
        if retrieved and not retrieved.waiting:
            await retrieved.pending.afinish(retrieved.read)
        return result
    exchange = _Exchange(scope, api, client, options)
    pending, listener = exchange.pending, exchange.listener
    send = partial(exchange.send, request, cast_to, keywords)
    with Setting(_listener, (client, listener)):
        result = await pending.asend(send, listener.read)
        while listener.is_outvoted():
            result = await pending.asend(send, listener.read)
    if not listener.waiting:
        await pending.afinish(listener.read)
    return result


def _process_response(process: Original, client: Any, /, **keywords: Any) -> Any:
    if (current := _listener.get()) is not None and current[0] is client:
        current[1].attach(keywords["response"], streamed=keywords["stream"])
    return process(client, **keywords)
