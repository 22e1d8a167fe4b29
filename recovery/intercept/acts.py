"""Tells the running step when its code is about to send mail, start a process or write over HTTP.

Python's audit events show smtplib, subprocesses and http.client, on which urllib, urllib3 and
requests are built. The other libraries are wrapped. Mail and requests are announced once their
connection stands, so a server that could not be reached has not been acted on.
"""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Callable
from pathlib import PurePath
from types import ModuleType
from typing import Any

from recovery.intercept.context import Setting, calling_model, model_scope, not_acting
from recovery.intercept.health import probe
from recovery.intercept.patching import wrap
from recovery.intercept.reads import is_exempt, is_reading_request
from recovery.intercept.scope import Scope, Stop, current_scope

Original = Callable[..., Any]
_REQUEST_LINE = re.compile(rb"([A-Za-z-]+) (\S+) HTTP/1\.[01]\r\n")
# Webhooks and bots keep their secret in the path, so only plain words and small numbers are shown.
_PLAIN_SEGMENT = re.compile(r"[a-z_.-]{0,20}|[a-z]{1,12}[A-Z][a-z]{1,12}|v?\d{1,6}")
_DEFAULT_PORTS = {"http": 80, "https": 443}


def patch(module: ModuleType) -> None:
    match module.__name__:
        case "sys":
            sys.addaudithook(_audit)
            if hasattr(os, "register_at_fork"):
                # A forked child must not write to the journal through its parent's connection.
                os.register_at_fork(after_in_child=lambda: not_acting.set(current_scope.get()))
        case "asyncio":
            # uvloop starts its processes without an audit event.
            for owner in (module, module.subprocess):
                wrap(owner, "create_subprocess_exec", _start_program)
                wrap(owner, "create_subprocess_shell", _start_shell)
        case "aiohttp":
            wrap(module.ClientRequest, "send", _send_aiohttp, inherited=True)
            probe(module.ClientSession, "_request", "send")
        case "aiosmtplib":
            wrap(module.SMTP, "mail", _send_aiosmtplib)
            probe(module.SMTP, "sendmail", "mail")
        case "langchain_core.retrievers":
            # The stack does not show the retriever to a task or a thread that it starts.
            wrap(module.BaseRetriever, "invoke", _retrieve)
            wrap(module.BaseRetriever, "ainvoke", _aretrieve)
        case _:
            wrap(module.HTTPTransport, "handle_request", _send_httpx)
            wrap(module.AsyncHTTPTransport, "handle_async_request", _asend_httpx)
            for transport in (module.WSGITransport, module.MockTransport):
                wrap(transport, "handle_request", _send_in_process)
            for transport in (module.ASGITransport, module.MockTransport):
                wrap(transport, "handle_async_request", _send_in_process)
            probe(module.Client, "send", "handle_request")
            probe(module.AsyncClient, "send", "handle_async_request")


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
    # The arguments may hold secrets. On Windows they come in one string with the program.
    name = os.fsdecode(path).partition(" ")[0] if isinstance(path, str | bytes | PurePath) else ""
    return f"subprocess {PurePath(name).name}".strip()


# Audit events


def _audit(event: str, arguments: tuple[Any, ...]) -> None:
    # Python calls this for every event in the process, and it cannot be removed.
    if event in _EVENTS and current_scope.get() is not None:
        _EVENTS[event](*arguments)


def _on_http_send(connection: Any, data: Any) -> None:
    if not isinstance(data, bytes) or not (line := _REQUEST_LINE.match(data)):
        return
    method, target = line[1].decode(), line[2].decode("latin-1")
    scheme = "https" if connection.default_port == _DEFAULT_PORTS["https"] else "http"
    host = connection._tunnel_host or connection.host
    port = connection._tunnel_port or connection.port
    try:
        _announce(_request(method, scheme, host, port, target))
    except Stop:
        connection.close()  # Otherwise it would wait for a response, and refuse the next request.
        raise


def _on_smtp_send(client: Any, data: bytes) -> None:
    if data[:10].lower() == b"mail from:":
        _announce("mail over SMTP")


def _on_popen(executable: Any, arguments: Any, *rest: Any) -> None:
    _announce(_program(executable or arguments))


def _on_spawn(path: Any, *rest: Any) -> None:
    # `subprocess` may start its process this way, and has announced it already.
    if sys._getframe(2).f_globals.get("__name__") != "subprocess":
        _announce(_program(path))


def _on_fork() -> None:
    # On POSIX, `os.spawnv` and its kin fork, and only the child sees the `os.exec` event.
    caller = sys._getframe(2)
    if caller.f_globals.get("__name__") == "os":
        _announce(_program(caller.f_locals.get("file")))


_EVENTS: dict[str, Callable[..., None]] = {
    "http.client.send": _on_http_send,
    "smtplib.send": _on_smtp_send,
    "subprocess.Popen": _on_popen,
    "os.system": lambda command: _announce(_program("sh")),
    "os.exec": _on_spawn,
    "os.posix_spawn": _on_spawn,
    "os.spawn": lambda mode, path, *rest: _announce(_program(path)),
    "os.fork": _on_fork,
    "pty.spawn": lambda arguments: _announce(_program(arguments[0])),
}


# Wrappers


async def _start_program(start: Original, /, *args: Any, **kwargs: Any) -> Any:
    _announce(_program(args[0] if args else kwargs.get("program")))
    with Setting(not_acting, current_scope.get()):
        return await start(*args, **kwargs)


async def _start_shell(start: Original, /, *args: Any, **kwargs: Any) -> Any:
    _announce(_program("sh"))
    with Setting(not_acting, current_scope.get()):
        return await start(*args, **kwargs)


def _send_aiohttp(send: Original, request: Any, /, *args: Any, **kwargs: Any) -> Any:
    if current_scope.get() is not None:
        url = request.url
        _announce(_request(request.method, url.scheme, url.host, url.port, url.path))
    return send(request, *args, **kwargs)


def _send_aiosmtplib(mail: Original, /, *args: Any, **kwargs: Any) -> Any:
    _announce("mail over SMTP")
    return mail(*args, **kwargs)


def _retrieve(invoke: Original, /, *args: Any, **kwargs: Any) -> Any:
    with Setting(not_acting, current_scope.get()):
        return invoke(*args, **kwargs)


async def _aretrieve(ainvoke: Original, /, *args: Any, **kwargs: Any) -> Any:
    with Setting(not_acting, current_scope.get()):
        return await ainvoke(*args, **kwargs)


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
