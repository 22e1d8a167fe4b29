"""A step hears of its code's mail, subprocesses and HTTP writes, and of nothing that only reads."""

import asyncio
import http.client
import json
import logging.handlers
import os
import platform
import smtplib
import socket
import socketserver
import subprocess
import sys
import threading
import urllib.request
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from os import system as imported_before_install

import aiohttp
import aiosmtplib
import httpx
import httpx2
import langsmith
import openai
import pytest
import requests
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.embeddings import Embeddings
from langchain_core.language_models import LLM
from langchain_core.retrievers import BaseRetriever
from langchain_core.runnables import RunnableLambda
from langchain_core.tools import tool
from langchain_core.vectorstores import InMemoryVectorStore
from langgraph.store.memory import InMemoryStore
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor

from recovery.intercept.scope import Stop
from tests.intercept.clients import WAYS, anthropic, litellm, saying
from tests.intercept.fakes import Scripted
from tests.intercept.stand_in import step


class Shop(BaseHTTPRequestHandler):
    def log_message(self, *args):
        pass

    def do_POST(self):
        self.rfile.read(int(self.headers.get("content-length", 0)))
        self.server.seen.append(self.command)
        found = [{"index": 0, "embedding": [0.5], "relevance_score": 1}]
        body = json.dumps({"data": found, "results": found, "input_tokens": 1}).encode()
        self.send_response(200)
        self.send_header("content-type", "application/json")
        self.send_header("content-length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    do_GET = do_DELETE = do_POST


class PostOffice(socketserver.StreamRequestHandler):
    def handle(self):
        self.wfile.write(b"220 ready\r\n")
        for line in self.rfile:
            if line.lower().startswith(b"data"):
                self.wfile.write(b"354 go on\r\n")
                self.server.seen.append(b"".join(iter(self.rfile.readline, b".\r\n")))
            self.wfile.write(b"221 bye\r\n" if line.lower().startswith(b"quit") else b"250 ok\r\n")


def serving(server):
    server.seen, server.daemon_threads = [], True
    server.port = server.server_address[1]
    server.url = f"http://127.0.0.1:{server.port}"
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    yield server
    server.shutdown()
    server.server_close()


@pytest.fixture
def shop():
    yield from serving(ThreadingHTTPServer(("127.0.0.1", 0), Shop))


@pytest.fixture
def post_office():
    yield from serving(socketserver.ThreadingTCPServer(("127.0.0.1", 0), PostOffice))


def in_session(session):
    async def send(method, url):
        async with session() as client:
            await client.request(method, url)

    return lambda method, url: asyncio.run(send(method, url))


def with_urllib(method, url):
    urllib.request.urlopen(urllib.request.Request(url, method=method)).close()


SENDERS = {
    "urllib": with_urllib,
    "requests": requests.request,
    "httpx": httpx.request,
    "httpx2": httpx2.request,
    "httpx-async": in_session(httpx.AsyncClient),
    "httpx2-async": in_session(httpx2.AsyncClient),
    "aiohttp": in_session(aiohttp.ClientSession),
}


@pytest.mark.parametrize("send", SENDERS.values(), ids=SENDERS)
def test_a_request_that_may_write_is_announced_and_can_be_stopped(shop, send):
    send("POST", shop.url)
    with step() as scope:
        send("GET", f"{shop.url}/orders")
        send("POST", f"{shop.url}/v1/orders?token=hunter2")
        scope.stops_acts = True
        with pytest.raises(Stop):
            send("DELETE", f"{shop.url}/hooks/T0AB12/x9Yz81kQ")

    assert scope.acts == [f"POST {shop.url}/v1/orders", f"DELETE {shop.url}/hooks/*/*"]
    assert shop.seen == ["POST", "GET", "POST"]


@pytest.mark.parametrize("send", SENDERS.values(), ids=SENDERS)
def test_a_server_that_could_not_be_reached_was_not_acted_on(send):
    with socket.socket() as closed, step() as scope:
        closed.bind(("127.0.0.1", 0))
        with pytest.raises((OSError, httpx.ConnectError, httpx2.ConnectError)):
            send("POST", f"http://127.0.0.1:{closed.getsockname()[1]}")

    assert scope.acts == []


def test_credentials_in_an_address_are_left_out_also_through_a_proxy(shop):
    address = f"http://ada:hunter2@127.0.0.1:{shop.port}/orders"
    with step() as scope:
        httpx.post(address)
        requests.post(address, proxies={"http": shop.url})

    assert scope.acts == [f"POST {shop.url}/orders"] * 2


def test_clients_still_work_after_a_stop_and_keep_their_own_trace(shop):
    events = []
    bare = http.client.HTTPConnection("127.0.0.1", shop.port)
    with httpx.Client(limits=httpx.Limits(max_connections=1)) as pooled, step() as scope:
        scope.stops_acts = True
        for send in (lambda: bare.request("POST", "/"), lambda: pooled.post(shop.url)):
            with pytest.raises(Stop):
                send()
        scope.stops_acts = False
        bare.request("POST", "/")
        bare.getresponse().close()
        pooled.post(shop.url, extensions={"trace": lambda event, details: events.append(event)})

    assert shop.seen == ["POST", "POST"]
    assert "http11.send_request_headers.started" in events


def test_an_application_in_the_same_process_is_acted_on_too():
    client = httpx.Client(transport=httpx.MockTransport(lambda request: httpx.Response(200)))
    with step() as scope:
        client.put("https://shop.test/orders/7")

    assert scope.acts == ["PUT https://shop.test/orders/7"]


def with_smtplib(port):
    with smtplib.SMTP("127.0.0.1", port, "here") as client:
        client.sendmail("a@shop.test", "b@shop.test", "Hello")


def with_aiosmtplib(port):
    to = {"sender": "a@shop.test", "recipients": "b@shop.test", "local_hostname": "here"}
    asyncio.run(aiosmtplib.send("Hello", hostname="127.0.0.1", port=port, **to))


@pytest.mark.parametrize("send", [with_smtplib, with_aiosmtplib])
def test_mail_is_announced_and_can_be_stopped(post_office, send):
    with step() as scope:
        send(post_office.port)
        scope.stops_acts = True
        with pytest.raises(Stop):
            send(post_office.port)

    assert scope.acts == ["mail over SMTP"] * 2 and len(post_office.seen) == 1


def waiting_for(start):
    async def run(path):
        await (await start(path)).wait()

    return lambda path: asyncio.run(run(path))


STARTERS = {
    "run": ("touch", lambda path: subprocess.run(["touch", path])),
    "shell": ("sh", lambda path: subprocess.run(f"touch {path}", shell=True)),
    "system": ("sh", lambda path: os.system(f"touch {path}")),
    "imported": ("sh", lambda path: imported_before_install(f"touch {path}")),
    "popen": ("sh", lambda path: os.popen(f"touch {path}").close()),
    "spawn": ("touch", lambda path: os.spawnlp(os.P_WAIT, "touch", "touch", path)),
    "posix": ("touch", lambda p: os.waitpid(os.posix_spawnp("touch", ["t", p], os.environ), 0)),
    "async": ("touch", waiting_for(lambda path: asyncio.create_subprocess_exec("touch", path))),
    "async-shell": ("sh", waiting_for(lambda p: asyncio.create_subprocess_shell(f"touch {p}"))),
}


@pytest.mark.parametrize(("program", "start"), STARTERS.values(), ids=STARTERS)
def test_a_subprocess_is_announced_without_its_arguments(tmp_path, program, start):
    with step() as scope:
        start(str(tmp_path / "first"))
        scope.stops_acts = True
        with pytest.raises(Stop):
            start(str(tmp_path / "second"))

    assert scope.acts == [f"subprocess {program}"] * 2
    assert [path.name for path in tmp_path.iterdir()] == ["first"]


def test_imports_and_questions_about_the_platform_are_no_acts(tmp_path, monkeypatch):
    (tmp_path / "probing.py").write_text("import subprocess; code = subprocess.call(['true'])")
    monkeypatch.syspath_prepend(tmp_path)
    with step() as scope:
        assert __import__("probing").code == 0
        platform.architecture(sys.executable)

    assert scope.acts == []


def test_what_only_reads_or_only_watches_is_no_act(shop):
    def post(*args, **kwargs):
        return requests.post(shop.url).text

    class Remote(Embeddings):
        def embed_documents(self, texts):
            return [self.embed_query(text) for text in texts]

        def embed_query(self, text):
            return [float(len(post()))]

    class Index(InMemoryVectorStore):
        def similarity_search(self, query):
            return post()

    class Finder(BaseRetriever):
        def _get_relevant_documents(self, query):
            return [post()]

        async def _aget_relevant_documents(self, query):
            async with httpx.AsyncClient() as client:
                return await asyncio.gather(client.post(shop.url))

    class Memory(InMemoryStore):
        def batch(self, operations):
            return [post()]

    class Watcher(BaseCallbackHandler):
        def on_chain_end(self, outputs, **kwargs):
            post()

    class Completer(LLM):
        _llm_type = "completer"

        def _call(self, prompt, stop=None):
            return post()

    logger = logging.Logger("shipping")
    logger.addHandler(logging.handlers.HTTPHandler(f"127.0.0.1:{shop.port}", "/", "POST"))
    spans = TracerProvider(shutdown_on_exit=False)
    spans.add_span_processor(SimpleSpanProcessor(OTLPSpanExporter(shop.url)))
    smith = langsmith.Client(shop.url, api_key="any", auto_batch_tracing=False, info={})
    watched = {"callbacks": [Watcher()]}
    reads = [
        lambda: Remote().embed_query("a"),
        lambda: asyncio.run(Remote().aembed_documents(["a"])),
        lambda: Index(Remote()).similarity_search("a"),
        lambda: Finder().invoke("a"),
        lambda: asyncio.run(Finder().ainvoke("a")),
        lambda: Memory().put(("notes",), "a", {}),
        lambda: RunnableLambda(str).invoke("a", watched),
        lambda: asyncio.run(RunnableLambda(str).ainvoke("a", watched)),
        lambda: Completer().invoke("a"),
        lambda: Scripted(answer=post).invoke("a"),
        lambda: logger.error("a"),
        lambda: spans.get_tracer("a").start_span("a").end(),
        lambda: smith.create_run("a", {}, "chain"),
    ]
    with step() as scope:
        for read in reads:
            read()

    assert scope.acts == [] and shop.seen.count("POST") == len(reads)


def test_an_act_is_still_seen_beside_what_reads(shop):
    def post(text):
        return httpx.post(shop.url).text

    class Index(InMemoryVectorStore):
        def add_texts(self, texts):
            post(texts)

    spans = TracerProvider(shutdown_on_exit=False).get_tracer("a")
    acts = [
        lambda: Index(None).add_texts(["a"]),
        lambda: langsmith.traceable(post)("a"),
        lambda: spans.start_as_current_span("a")(post)("a"),
        lambda: list((RunnableLambda(post) | Scripted()).stream("a")),
        lambda: tool(post, description="Post.").invoke("a"),
    ]
    with step() as scope:
        for act in acts:
            act()

    assert len(scope.acts) == len(acts)


def test_of_an_sdks_other_requests_only_those_that_write_are_acts(shop):
    at = {"base_url": shop.url, "api_key": "any"}
    lite = {"api_base": shop.url, "api_key": "any"}
    client = openai.OpenAI(**at)
    with step() as scope:
        client.embeddings.create(model="small", input="a")
        asyncio.run(openai.AsyncOpenAI(**at).moderations.create(input="a"))
        client.vector_stores.search("vs_1", query="a")
        anthropic.Anthropic(**at).messages.count_tokens(model="small", messages=[])
        litellm.embedding("openai/small", ["a"], **lite)
        asyncio.run(litellm.aembedding("openai/small", ["a"], **lite))
        litellm.rerank("cohere/small", "a", ["b"], **lite)
        asyncio.run(litellm.arerank("cohere/small", "a", ["b"], **lite))
        client.files.create(file=b"a", purpose="batch")

    assert scope.acts == [f"POST {shop.url}/files"] and len(shop.seen) == 9


def test_no_model_call_is_an_act(server, clients):
    server.answer = lambda request: saying(request, "Oslo")
    with step() as scope:
        for way in WAYS.values():
            way(clients, [{"role": "user", "content": "Where?"}])

    assert scope.acts == [] and len(scope.calls) == len(WAYS)
