import asyncio
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from recovery import RecoveryFailed, Supervisor
from tests.supervisor.kit import Nodes


@pytest.fixture
def nodes():
    return Nodes()


@pytest.fixture
def server():
    """A loopback server that notes what is posted, and answers with `server.answer`."""

    class Handler(BaseHTTPRequestHandler):
        def log_message(self, *arguments):
            pass

        def do_POST(self):
            body = self.rfile.read(int(self.headers.get("content-length", 0))).decode()
            made.posted.append(body)
            status, data = made.answer(body)
            self.send_response(status)
            self.send_header("content-type", "application/json")
            self.send_header("content-length", str(len(json.dumps(data))))
            self.end_headers()
            self.wfile.write(json.dumps(data).encode())

        do_GET = do_POST

    made = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    made.posted, made.answer = [], lambda body: (200, {})
    made.url = f"http://127.0.0.1:{made.server_port}"
    threading.Thread(target=made.serve_forever, args=(0.01,), daemon=True).start()
    yield made
    made.shutdown()
    made.server_close()


class Driver:
    """A supervisor behind one of its four ways to run, so that all are held to the same tests."""

    def __init__(self, way, graph, **options):
        self._way = way
        self.events = []
        self.slept = []
        options = {"sleep": self.slept.append, "on_event": self.events.append, **options}
        self.supervisor = Supervisor(graph, **options)

    def run(self, input, config=None, **options):
        if self._way == "sync":
            return self.supervisor.run(input, config, **options)
        if self._way == "async":
            return asyncio.run(self.supervisor.arun(input, config, **options))
        return self._streamed(input, config, options)

    def _streamed(self, input, config, options):
        async def drain():
            return [chunk async for chunk in self.supervisor.astream(input, config, **options)]

        try:
            if self._way == "stream":
                list(self.supervisor.stream(input, config, **options))
            else:
                asyncio.run(drain())
        except RecoveryFailed as failed:
            return failed.run
        except Exception as error:
            if not any(" failed: " in note for note in getattr(error, "__notes__", ())):
                raise
        return self.supervisor.get_run(self.events[-1].run_id)

    def resume(self, run, config=None, **options):
        if self._way in ("sync", "stream"):
            return self.supervisor.resume(run.id, config, **options)
        return asyncio.run(self.supervisor.aresume(run.id, config, **options))


@pytest.fixture(params=["sync", "async", "stream", "astream"])
def supervise(request):
    made = []

    def make(graph, **options):
        made.append(Driver(request.param, graph, **options))
        return made[-1]

    yield make
    for driver in made:
        driver.supervisor.close()
