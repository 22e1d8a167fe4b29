"""Tells the running step when its code is about to send mail, start a process or write over HTTP.

Mail and requests are announced once their connection stands, so a server that could not be
reached has not been acted on. urllib, urllib3 and requests all send through `http.client`.

Python's audit events show much the same. But a hook for them also runs at every `id()` in the
process, for ever, and even an empty one doubles the time of `copy.deepcopy`.
"""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import PurePath
from types import ModuleType
from typing import Any

from recovery.intercept.context import Setting, active_scope, calling_model, model_scope, not_acting
from recovery.intercept.health import probe
from recovery.intercept.patching import real_class, wrap, wrap_everywhere
from recovery.intercept.reads import is_exempt, is_reading_request
from recovery.intercept.scope import Read, Scope, Stop, current_scope

Original = Callable[..., Any]
_REQUEST_LINE = re.compile(rb"([A-Za-z-]+) (\S+) HTTP/1\.[01]\r\n")
# Webhooks and bots keep their secret in the path, so only plain words and small numbers are shown.
_PLAIN_SEGMENT = re.compile(r"[a-z_.-]{0,20}|[a-z]{1,12}[A-Z][a-z]{1,12}|v?\d{1,6}")
_DEFAULT_PORTS = {"http": 80, "https": 443}


def patch(module: ModuleType) -> None:
    real = partial(real_class, module)
    match module.__name__:
        case "os":
            # Each system has only some of these. `spawnl`, `execvp` and the like lead to them.
            present = {name: around for name, around in _OS_STARTS.items() if hasattr(os, name)}
            wrap_everywhere(os, present)
            if hasattr(os, "register_at_fork"):
                # A forked child must not write to the journal through its parent's connection.
                os.register_at_fork(after_in_child=lambda: not_acting.set(current_scope.get()))
        case "subprocess":
            wrap(real("Popen"), "__init__", _starting(_popen_program))
        case "http.client":
            wrap(real("HTTPConnection"), "send", _send_http_client)
        case "smtplib":
            wrap(real("SMTP"), "send", _send_smtplib)
        case "asyncio":
            # uvloop starts its processes without `subprocess`.
            for owner in (module, module.subprocess):
                wrap(owner, "create_subprocess_exec", _start_program)
                wrap(owner, "create_subprocess_shell", _start_shell)
        case "aiohttp":
            wrap(real("ClientRequest"), "send", _send_aiohttp, inherited=True)
            probe(real("ClientSession"), "_request", "send")
        case "aiosmtplib":
            wrap(real("SMTP"), "mail", _send_aiosmtplib)
            probe(real("SMTP"), "sendmail", "mail")
        case "langchain_core.retrievers":
            # The stack does not show the retriever to a task or a thread that it starts.
            wrap(module.BaseRetriever, "invoke", _retrieve)
            wrap(module.BaseRetriever, "ainvoke", _aretrieve)
        case _:
            wrap(real("HTTPTransport"), "handle_request", _send_httpx)
            wrap(real("AsyncHTTPTransport"), "handle_async_request", _asend_httpx)
            for transport in (real("WSGITransport"), real("MockTransport")):
                wrap(transport, "handle_request", _send_in_process)
            for transport in (real("ASGITransport"), real("MockTransport")):
                wrap(transport, "handle_async_request", _send_in_process)
            probe(real("Client"), "send", "handle_request")
            probe(real("AsyncClient"), "send", "handle_async_request")


def _acting_scope() -> Scope | None:
    """The running step, unless the running code is known to leave the world as it is."""
    scope = model_scope()
    if scope is None or not_acting.get() is scope or is_exempt(sys._getframe(1)):
        return None
    return scope


def _announce(what: str | None) -> None:
    if what is not None and (scope := _acting_scope()) is not None:
        # Storing the intent may itself send something, such as a span.
        with Setting(not_acting, scope):
            scope.before_act(what)


def _request(method: str, scheme: str, host: str, port: int | None, target: str) -> str | None:
    """How to name a request that may write. None for one that only reads."""
    # A request to a proxy has the whole address as its target.
    if proxied := re.match(r"(\w+)://(?:[^/]*@)?([^/?#]*)(.*)", target):
        (scheme, host, target), port = proxied.groups(), None
    path = re.split(r"[?#]", target)[0]
    if is_reading_request(method.upper(), path):
        return None
    shown = "/".join(part if _PLAIN_SEGMENT.fullmatch(part) else "*" for part in path.split("/"))
    address = host if port in (None, _DEFAULT_PORTS.get(scheme)) else f"{host}:{port}"
    return f"{method.upper()} {scheme}://{address}{shown}"


def _program(path: Any) -> str:
    # The arguments may hold secrets, and may come in one string with the program.
    name = os.fsdecode(path).partition(" ")[0] if isinstance(path, str | bytes | PurePath) else ""
    return f"subprocess {PurePath(name).name}".strip()


def _starting(program_of: Callable[..., Any]) -> Original:
    """A wrapper for a function that starts the program which `program_of` finds in its call."""

    def around(start: Original, /, *args: Any, **kwargs: Any) -> Any:
        if (scope := current_scope.get()) is None:
            return start(*args, **kwargs)
        _announce(_program(program_of(*args, **kwargs)))
        # One of these functions may call another.
        with Setting(not_acting, scope):
            return start(*args, **kwargs)

    return around


def _popen_program(process: Any, args: Any = None, *rest: Any, **options: Any) -> Any:
    if options.get("shell"):
        return "sh"
    return args[0] if isinstance(args, list | tuple) and args else args


_OS_STARTS = {
    "system": _starting(lambda *args, **kwargs: "sh"),
    **dict.fromkeys(
        ("execv", "execve", "posix_spawn", "posix_spawnp", "forkpty", "startfile"),
        _starting(lambda path=None, *args, **kwargs: path),
    ),
    **dict.fromkeys(
        ("spawnv", "spawnve", "spawnvp", "spawnvpe"),
        _starting(lambda mode=None, file=None, *args, **kwargs: file),
    ),
}


async def _start_program(start: Original, /, *args: Any, **kwargs: Any) -> Any:
    _announce(_program(args[0] if args else kwargs.get("program")))
    with Setting(not_acting, current_scope.get()):
        return await start(*args, **kwargs)


async def _start_shell(start: Original, /, *args: Any, **kwargs: Any) -> Any:
    _announce(_program("sh"))
    with Setting(not_acting, current_scope.get()):
        return await start(*args, **kwargs)


def _send_http_client(send: Original, connection: Any, data: Any) -> Any:
    watched = current_scope.get() is not None and isinstance(data, bytes)
    if watched and (line := _REQUEST_LINE.match(data)):
        method, target = line[1].decode(), line[2].decode("latin-1")
        scheme = "https" if connection.default_port == _DEFAULT_PORTS["https"] else "http"
        host = connection._tunnel_host or connection.host
        port = connection._tunnel_port or connection.port
        if connection.sock is None and connection.auto_open:
            connection.connect()
        try:
            _announce(_request(method, scheme, host, port, target))
        except Stop:
            connection.close()  # Otherwise it would await a response, and refuse the next request.
            raise
    return send(connection, data)


def _send_smtplib(send: Original, client: Any, s: str | bytes) -> Any:
    if client.sock and s[:10].lower() == ("mail from:" if isinstance(s, str) else b"mail from:"):
        _announce("mail over SMTP")
    return send(client, s)


def _send_aiohttp(send: Original, request: Any, /, *args: Any, **kwargs: Any) -> Any:
    if current_scope.get() is not None:
        url = request.url
        _announce(_request(request.method, url.scheme, url.host, url.port, url.path))
    return send(request, *args, **kwargs)


def _send_aiosmtplib(mail: Original, /, *args: Any, **kwargs: Any) -> Any:
    _announce("mail over SMTP")
    return mail(*args, **kwargs)


@contextmanager
def _retrieving(
    retriever: Any, /, input: Any = None, config: Any = None, **options: Any
) -> Iterator[Read]:
    if (scope := active_scope()) is None:
        yield Read()
        return
    settings = getattr(retriever, "search_kwargs", None)
    request = [type(retriever).__name__, settings, input, options]
    with Setting(not_acting, scope), scope.reading(request) as read:
        yield read


def _retrieve(invoke: Original, /, *args: Any, **kwargs: Any) -> Any:
    with _retrieving(*args, **kwargs) as read:
        read.result = read.result or [invoke(*args, **kwargs)]
    return read.result[0]


async def _aretrieve(ainvoke: Original, /, *args: Any, **kwargs: Any) -> Any:
    with _retrieving(*args, **kwargs) as read:
        read.result = read.result or [await ainvoke(*args, **kwargs)]
    return read.result[0]


def _httpx_request(request: Any) -> str | None:
    if current_scope.get() in (None, calling_model.get()):
        return None
    url = request.url
    return _request(request.method, url.scheme, url.host, url.port, url.path)


def _send_in_process(send: Original, transport: Any, request: Any) -> Any:
    _announce(_httpx_request(request))
    return send(transport, request)


class _Departure:
    """Announces an httpx request when httpcore's `trace` extension says that it is leaving."""

    def __init__(self, request: Any, what: str) -> None:
        self._request, self._extensions = request, request.extensions
        self._what: str | None = what
        self._their_trace = request.extensions.get("trace")
        self._traced = False

    def trace(self, event: str, details: dict[str, Any]) -> Any:
        self._traced = True
        leaving = event.endswith("send_request_headers.started")
        if leaving and details["request"].method != b"CONNECT":
            self._announce()
        return self._their_trace(event, details) if self._their_trace else None

    async def atrace(self, event: str, details: dict[str, Any]) -> None:
        if (theirs := self.trace(event, details)) is not None:
            await theirs

    def _announce(self) -> None:
        what, self._what = self._what, None
        _announce(what)

    def end(self, *, answered: bool) -> None:
        self._request.extensions = self._extensions
        # Without a sign from httpcore, the request may have left all the same.
        if answered or not self._traced:
            self._announce()


def _send_httpx(send: Original, transport: Any, request: Any) -> Any:
    if (what := _httpx_request(request)) is None:
        return send(transport, request)
    departure, response = _Departure(request, what), None
    request.extensions = {**request.extensions, "trace": departure.trace}
    try:
        response = send(transport, request)
    finally:
        departure.end(answered=response is not None)
    return response


async def _asend_httpx(send: Original, transport: Any, request: Any) -> Any:
    if (what := _httpx_request(request)) is None:
        return await send(transport, request)
    departure, response = _Departure(request, what), None
    request.extensions = {**request.extensions, "trace": departure.atrace}
    try:
        response = await send(transport, request)
    finally:
        departure.end(answered=response is not None)
    return response
