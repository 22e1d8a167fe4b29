import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from recovery.demos.scripted.model import Call


class Refusal(Exception):
    """Raised by a server's `answer` with an HTTP status and a message."""


class ModelServer(ThreadingHTTPServer):
    """Speaks OpenAI's protocol on loopback. `answer(prompt, request)` plays the model."""

    Refusal = Refusal

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.requests = []
        self.answer = None

    def completion(self, request):
        self.requests.append(request)
        reply = self.answer("\n\n".join(m["content"] or "" for m in request["messages"]), request)
        message = {"role": "assistant", "content": reply}
        if isinstance(reply, Call) and "tools" in request:
            function = {"name": reply.name, "arguments": json.dumps(reply.arguments)}
            call = {"id": f"call_{len(self.requests)}", "type": "function", "function": function}
            message |= {"content": None, "tool_calls": [call]}
        elif isinstance(reply, Call):
            message["content"] = json.dumps({"tool": reply.name, "arguments": reply.arguments})
        return {
            "id": "reply",
            "object": "chat.completion",
            "created": 0,
            "model": request["model"],
            "choices": [{"index": 0, "message": message, "finish_reason": "stop"}],
            "usage": {"prompt_tokens": 7, "completion_tokens": 3, "total_tokens": 10},
        }


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        try:
            status, reply = 200, self.server.completion(request)
        except Refusal as refusal:
            status, reply = refusal.args[0], {"error": {"message": refusal.args[1]}}
        body = json.dumps(reply).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *arguments):
        pass


@pytest.fixture
def server(monkeypatch):
    monkeypatch.delenv("OPENAI_API_KEY", raising=False)
    with ModelServer() as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()
