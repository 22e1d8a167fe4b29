"""A loopback server that speaks the OpenAI protocol, and a scripted judge to put behind it."""

import json
import re
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

MISTAKE = "2 + 2 = 5"


@dataclass
class Refusal:
    status: int
    message: str
    headers: dict = field(default_factory=dict)


@dataclass
class Thinking:
    """A reply that follows so many tokens of thought, which count against the request's limit."""

    tokens: int
    answer: dict
    shown: str = ""
    """What the server sends of thoughts that were cut off."""


class Request:
    def __init__(self, body):
        self.body = body
        self.prompt = "\n".join(message["content"] for message in body["messages"])
        self.tokens = len(self.prompt) // 3
        self.limit = body.get("max_tokens") or body.get("max_completion_tokens") or 0
        self.format = (body.get("response_format") or {}).get("type")
        self.shown, _, self.question = self.prompt.partition("\nSteps:\n")[2].rpartition("\n\n")


class Server(ThreadingHTTPServer):
    """`answer(request)` returns text, JSON data or a `Refusal`."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.answer = careful_reader
        self.window = 10**9
        self.reads = 10**9
        """How many tokens of a prompt are read. The rest is dropped in silence, as by Ollama."""
        self.requests = []
        self.billed = []
        threading.Thread(target=self.serve_forever, args=(0.005,), daemon=True).start()

    def handle_error(self, request, client_address):
        """A client that timed out has hung up."""


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if self.path.endswith("/api/show"):
            return self._reply(200, {"model_info": {"qwen3.context_length": 131072}}, {})
        request = Request(body)
        self.server.requests.append(request)
        if request.tokens + request.limit > self.server.window:
            answer = Refusal(400, "the request exceeds the available context size")
        else:
            answer = self.server.answer(request)
        if isinstance(answer, Refusal):
            return self._reply(
                answer.status, {"error": {"message": answer.message}}, answer.headers
            )
        reason = "stop"
        if isinstance(answer, Thinking):
            fits = answer.tokens + 100 < request.limit
            answer, reason = (answer.answer, reason) if fits else (answer.shown, "length")
        text = answer if isinstance(answer, str) else json.dumps(answer)
        read = min(request.tokens, self.server.reads)
        usage = {"prompt_tokens": read, "completion_tokens": len(text) // 3 + 1}
        self.server.billed.append(sum(usage.values()))
        message = {"role": "assistant", "content": text}
        if self.path.endswith("/api/chat"):
            return self._reply(200, {"message": message, "prompt_eval_count": read}, {})
        choices = [{"index": 0, "message": message, "finish_reason": reason}]
        return self._reply(200, {"id": "1", "model": "m", "choices": choices, "usage": usage}, {})

    def _reply(self, status, data, headers):
        body = json.dumps(data).encode()
        self.send_response(status)
        for name, value in {"Content-Type": "application/json", **headers}.items():
            self.send_header(name, value)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *args):
        pass


def reply(*steps, obstacle="none", **fields):
    finding = {
        "quote": MISTAKE,
        "reason": "The sum is wrong.",
        "kind": "invented_result",
        "confidence": 0.9,
        "guidance": "Add the numbers again.",
    }
    return {"suspects": [{"step": s, **finding, **fields} for s in steps], "obstacle": obstacle}


def careful_reader(request):
    """Answers every kind of question from the prompt alone: the culprit is who says MISTAKE."""
    blocks = re.findall(r"^\[(\d+)\] (.*(?:\n .*)*)", request.shown, re.M)
    matches = re.findall(r"^Match in step (\d+): (.*)", request.shown, re.M)
    culprits = [int(step) for step, text in blocks + matches if MISTAKE in text][:1]
    question = request.question
    numbers = [int(number) for number in re.findall(r"\d+", question)]
    if '"mistake"' in question:
        return {"reason": "Checked the sums.", "mistake": numbers[0] in culprits}
    if '"half"' in question:
        early = any(step <= numbers[1] for step in culprits)
        return {"reason": "Checked the sums.", "half": "first" if early else "second"}
    if '"relies_on"' in question:
        if culprits and numbers[0] > culprits[0]:
            return {
                "reason": "It uses a bad sum.",
                "output": "inherited_mistake",
                "relies_on": culprits,
            }
        return {"reason": "", "output": "own_mistake" if numbers[0] in culprits else "sound"}
    if '"supported"' in question:
        return {
            kind: "supported" if culprits and kind == "invented_result" else "contradicted"
            for kind in re.findall(r'"(\w+)": "supported"', question)
        }
    return reply(*culprits) | ({"grep": "2 + 2", "read": []} if '"grep"' in question else {})
