"""A loopback model server that speaks chat completions, Responses and Anthropic's messages.

    with ModelServer(lambda request: "yes" if "please" in request.text else "no") as server:
        client = openai.OpenAI(base_url=server.openai_url, api_key="any")

It answers as a function of the request, streamed or not. Like the real providers, it refuses a
request that breaks their rules for messages and tools; `refused` keeps the reasons.
"""

import itertools
import json
import re
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

INPUT_TOKENS, OUTPUT_TOKENS = 100, 10
_ids = itertools.count(1)


@dataclass
class Answer:
    text: str = ""
    calls: list = field(default_factory=list)
    """(name, arguments) pairs. Arguments given as text are sent as they are."""
    breaks: str | None = None
    """How a stream fails half-way: `event` sends an error, `connection` hangs up."""
    hosted: list = field(default_factory=list)
    """(name, arguments, result) of the MCP calls that the provider ran. An exception failed."""
    reason: str | None = None
    """The finish reason, in the API's own words, if the reply did not simply end."""
    refuses: bool = False
    """The text is sent as a refusal, as OpenAI's APIs do."""
    logprobs: list = field(default_factory=list)
    """One for each token. They are sent only if the request asks for them."""


@dataclass
class Refusal:
    status: int
    message: str
    code: str | None = None
    headers: dict = field(default_factory=dict)


@dataclass
class Raw:
    """A response exactly as given: JSON data, or bytes."""

    status: int
    content: object
    headers: dict = field(default_factory=dict)


def events(*sent):
    named = ((f"event: {each['type']}\n" if "type" in each else "", each) for each in sent)
    text = "".join(f"{name}data: {json.dumps(each)}\n\n" for name, each in named)
    return Raw(200, text.encode(), {"content-type": "text/event-stream"})


@dataclass
class Turn:
    role: str
    text: str = ""
    calls: list = field(default_factory=list)
    answers: list = field(default_factory=list)


class Request:
    """A request in one form, whichever API carried it."""

    def __init__(self, api, body, headers):
        self.api, self.body, self.headers = api, body, headers
        self.model = body.get("model")
        self.tools = [tool.get("function", tool).get("name") for tool in body.get("tools", ())]
        system = body.get("system") or body.get("instructions")
        self.turns = [Turn("system", _text(system))] if system else []
        items = body.get("messages", body.get("input", []))
        self.items = [{"role": "user", "content": items}] if isinstance(items, str) else items
        self.turns += map(_turn, self.items)
        self.text = "\n".join(turn.text for turn in self.turns)
        self.last = self.turns[-1] if self.turns else None
        self.wants_json = bool(
            body.get("response_format")
            or body.get("text", {}).get("format")
            or body.get("output_config", {}).get("format")
            or body.get("output_format")
        )


def _text(content):
    if isinstance(content, list):
        return "\n".join(_text(block.get("text") or block.get("content")) for block in content)
    return content or ""


def _turn(item):
    if item.get("type") == "function_call":
        return Turn("assistant", calls=[item["call_id"]])
    if item.get("type") == "function_call_output":
        return Turn("tool", _text(item["output"]), answers=[item["call_id"]])
    blocks = item["content"] if isinstance(item.get("content"), list) else []
    calls = [call["id"] for call in item.get("tool_calls") or ()]
    calls += [block["id"] for block in blocks if block["type"] == "tool_use"]
    answers = [block["tool_use_id"] for block in blocks if block["type"] == "tool_result"]
    answers += [item["tool_call_id"]] if item.get("role") == "tool" else []
    return Turn("tool" if answers else item.get("role"), _text(item.get("content")), calls, answers)


def _broken_rule(request):
    body, waiting = request.body, set()
    continues = body.get("thread", {}).get("type") == "continue"
    if continues and ("system" in body or "tools" in body):
        return "a thread's system prompt and tools are set when it is created"
    for turn in request.turns:
        if set(turn.answers) - waiting and not (continues or body.get("previous_response_id")):
            return "a tool result answers no call"
        if waiting and not turn.answers and not (request.api == "responses" and turn.calls):
            return "a tool call is not followed by its result"
        waiting = (waiting - set(turn.answers)) | set(turn.calls)
    if waiting:
        return "a tool call has no result"
    if not request.items:
        return "there is no message"
    if body.get("tools") == [] and request.api == "chat":
        return "tools must not be empty"
    if not request.tools and (body.get("tool_choice") or "parallel_tool_calls" in body):
        return "tool options need tools"
    choice = body.get("tool_choice")
    forced = choice.get("function", choice).get("name") if isinstance(choice, dict) else None
    if forced and forced not in request.tools:
        return "tool_choice names a tool that is not offered"
    for item in request.items:
        blocks = item["content"] if isinstance(item.get("content"), list) else []
        kinds = [block["type"] for block in blocks]
        if ("text" if request.api == "responses" else "input_text") in kinds:
            return "a text block has the other API's type"
        if request.api == "anthropic":
            if item["role"] not in ("user", "assistant"):
                return "only user and assistant may speak in messages"
            if "tool_result" in kinds and kinds[0] != "tool_result":
                return "tool results must come first"
            if not item["content"] or any(block.get("text") == "" for block in blocks):
                return "content must not be empty"
    return None


def _pieces(text):
    return re.findall(r".{1,4}", text, re.DOTALL)


def _tokens(answer):
    return [{"token": "x", "bytes": [], "logprob": p, "top_logprobs": []} for p in answer.logprobs]


def _chat(request, answer, calls):
    text, key = answer.text, "refusal" if answer.refuses else "content"
    head = {"id": f"chatcmpl-{next(_ids)}", "created": 1, "model": request.model}
    usage = {"prompt_tokens": INPUT_TOKENS, "completion_tokens": OUTPUT_TOKENS}
    usage["total_tokens"] = INPUT_TOKENS + OUTPUT_TOKENS
    reason = answer.reason or ("tool_calls" if calls else "stop")
    message = {"role": "assistant", "content": None, key: text or None}
    deltas = [{"role": "assistant", "content": ""}, *({key: p} for p in _pieces(text))]
    for index, (id_, name, arguments) in enumerate(calls):
        call = {"id": id_, "type": "function", "function": {"name": name, "arguments": arguments}}
        message.setdefault("tool_calls", []).append(call)
        parts = [{**call, "function": {"name": name, "arguments": ""}}]
        parts += [{"function": {"arguments": piece}} for piece in _pieces(arguments)]
        deltas += [{"tool_calls": [{"index": index, **part}]} for part in parts]
    chunk = {**head, "object": "chat.completion.chunk"}
    choices = [{"index": 0, "delta": delta, "finish_reason": None} for delta in deltas]
    choices.append({"index": 0, "delta": {}, "finish_reason": reason})
    tokens = _tokens(answer) if request.body.get("logprobs") else []
    for choice, token in zip(choices[1:], tokens, strict=False):
        choice["logprobs"] = {"content": [token]}
    events = [{**chunk, "choices": [choice]} for choice in choices]
    if request.body.get("stream_options", {}).get("include_usage"):
        events.append({**chunk, "choices": [], "usage": usage})
    choice = {"index": 0, "message": message, "finish_reason": reason}
    choice["logprobs"] = {"content": tokens} if tokens else None
    return {**head, "object": "chat.completion", "choices": [choice], "usage": usage}, events


def _responses(request, answer, calls):
    text, hosted = answer.text, answer.hosted
    body = {
        "id": f"resp_{next(_ids)}",
        "object": "response",
        "created_at": 1,
        "model": request.model,
        "instructions": request.body.get("instructions"),
        "parallel_tool_calls": True,
        "tool_choice": "auto",
        "tools": request.body.get("tools", []),
        "text": request.body.get("text", {"format": {"type": "text"}}),
    }
    events = [("created", {"response": {**body, "status": "in_progress", "output": []}})]
    output = []
    for name, arguments, result in hosted:
        item = {"type": "mcp_call", "id": f"mcp_{next(_ids)}", "server_label": "mail", "name": name}
        failed = isinstance(result, Exception)
        ending = {"error": {"type": "mcp_tool_execution_error", "content": str(result)}}
        ending = ending if failed else {"output": result}
        at = {"output_index": len(output)}
        output.append({**item, "arguments": json.dumps(arguments), **ending})
        events += [
            ("output_item.added", {**at, "item": {**item, "arguments": "", "status": "calling"}}),
            ("output_item.done", {**at, "item": output[-1]}),
        ]
    if text:
        part = {"type": "output_text", "text": text, "annotations": []}
        if "message.output_text.logprobs" in request.body.get("include", ()):
            part["logprobs"] = _tokens(answer)
        if answer.refuses:
            part = {"type": "refusal", "refusal": text}
        item = {"type": "message", "id": f"msg_{next(_ids)}", "role": "assistant"}
        output.append({**item, "status": "completed", "content": [part]})
        at = {"item_id": item["id"], "output_index": len(hosted), "content_index": 0}
        events += [
            ("output_item.added", {"output_index": len(hosted), "item": {**item, "content": []}}),
            ("content_part.added", {**at, "part": {**part, "text": ""}}),
            *(("output_text.delta", {**at, "delta": p, "logprobs": []}) for p in _pieces(text)),
            ("output_text.done", {**at, "text": text, "logprobs": []}),
            ("content_part.done", {**at, "part": part}),
            ("output_item.done", {"output_index": len(hosted), "item": output[-1]}),
        ]
    for id_, name, arguments in calls:
        item = {"type": "function_call", "id": f"fc_{next(_ids)}", "call_id": id_, "name": name}
        at = {"item_id": item["id"], "output_index": len(output)}
        output.append({**item, "arguments": arguments, "status": "completed"})
        events += [
            ("output_item.added", {**at, "item": {**item, "arguments": ""}}),
            *(("function_call_arguments.delta", {**at, "delta": p}) for p in _pieces(arguments)),
            ("function_call_arguments.done", {**at, "name": name, "arguments": arguments}),
            ("output_item.done", {**at, "item": output[-1]}),
        ]
    usage = {
        "input_tokens": INPUT_TOKENS,
        "output_tokens": OUTPUT_TOKENS,
        "total_tokens": INPUT_TOKENS + OUTPUT_TOKENS,
        "input_tokens_details": {"cached_tokens": 0},
        "output_tokens_details": {"reasoning_tokens": 0},
    }
    body = {**body, "status": "completed", "output": output, "usage": usage}
    if answer.reason:
        body |= {"status": "incomplete", "incomplete_details": {"reason": answer.reason}}
    events.append((body["status"], {"response": body}))
    return body, [
        {"type": f"response.{kind}", "sequence_number": number, **fields}
        for number, (kind, fields) in enumerate(events)
    ]


def _anthropic(request, answer, calls):
    text, hosted = answer.text, answer.hosted
    head = {"id": f"msg_{next(_ids)}", "type": "message", "role": "assistant"}
    head |= {"model": request.model, "stop_sequence": None}
    usage = {"input_tokens": INPUT_TOKENS, "output_tokens": OUTPUT_TOKENS}
    reason = answer.reason or ("tool_use" if calls else "end_turn")
    start = {**head, "content": [], "stop_reason": None, "usage": {**usage, "output_tokens": 1}}
    events, content = [{"type": "message_start", "message": start}, {"type": "ping"}], []
    blocks = []
    for name, arguments, result in hosted:
        use = {"type": "mcp_tool_use", "id": f"mcptoolu_{next(_ids)}", "server_name": "mail"}
        use |= {"name": name, "input": {}}
        blocks.append((use, "input_json_delta", "partial_json", json.dumps(arguments)))
        ending = {"is_error": isinstance(result, Exception), "content": str(result)}
        blocks.append(({"type": "mcp_tool_result", "tool_use_id": use["id"], **ending}, "", "", ""))
    blocks += [({"type": "text", "text": ""}, "text_delta", "text", text)] if text else []
    for id_, name, arguments in calls:
        block = {"type": "tool_use", "id": id_, "name": name, "input": {}}
        blocks.append((block, "input_json_delta", "partial_json", arguments))
    for index, (block, kind, key, whole) in enumerate(blocks):
        events.append({"type": "content_block_start", "index": index, "content_block": block})
        events += [
            {"type": "content_block_delta", "index": index, "delta": {"type": kind, key: piece}}
            for piece in _pieces(whole)
        ]
        events.append({"type": "content_block_stop", "index": index})
        if not request.body.get("stream"):
            filled = {"text": whole} if key == "text" else {}
            filled |= {"input": json.loads(whole)} if key == "partial_json" else {}
            content.append(block | filled)
    delta = {"stop_reason": reason, "stop_sequence": None}
    events += [{"type": "message_delta", "delta": delta, "usage": usage}, {"type": "message_stop"}]
    return {**head, "content": content, "stop_reason": reason, "usage": usage}, events


_APIS = {
    "/v1/chat/completions": ("chat", _chat),
    "/v1/responses": ("responses", _responses),
    "/v1/messages": ("anthropic", _anthropic),
}
_ERROR_TYPES = {
    400: "invalid_request_error",
    401: "authentication_error",
    429: "rate_limit_error",
    529: "overloaded_error",
}


def _error(refusal):
    kind = _ERROR_TYPES.get(refusal.status, "api_error")
    error = {"type": kind, "message": refusal.message, "code": refusal.code}
    return {"type": "error", "error": error}


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *args):
        pass

    def do_POST(self):
        owner = self.server.owner
        body = json.loads(self.rfile.read(int(self.headers["content-length"] or 0)) or "{}")
        path = self.path.partition("?")[0]
        if path == "/v1/embeddings":
            data = [{"object": "embedding", "index": 0, "embedding": [0.5]}]
            return self._send(200, json.dumps({"object": "list", "data": data}))
        if owner.raw:
            status, content, headers = vars(owner.raw(body)).values()
            data = content if isinstance(content, bytes) else json.dumps(content)
            return self._send(status, data, headers)
        api, render = _APIS[path]
        request = Request(api, body, self.headers)
        owner.requests.append(request)
        if rule := _broken_rule(request):
            owner.refused.append(rule)
        answer = Refusal(400, rule) if rule else owner.answer(request)
        if isinstance(answer, Refusal):
            return self._send(answer.status, json.dumps(_error(answer)), answer.headers)
        answer = Answer(answer) if isinstance(answer, str) else answer
        calls = [
            (f"call_{next(_ids)}", name, given if isinstance(given, str) else json.dumps(given))
            for name, given in answer.calls
        ]
        whole, events = render(request, answer, calls)
        if not body.get("stream"):
            return self._send(200, json.dumps(whole))
        return self._stream(api, events, answer.breaks)

    do_GET = do_POST

    def _stream(self, api, events, breaks):
        if breaks:
            events = events[: len(events) // 2 + 1]
        if breaks == "event":
            events.append(_error(Refusal(529, "Overloaded")))
        text = "".join(
            ("" if api == "chat" else f"event: {event['type']}\n")
            + f"data: {json.dumps(event)}\n\n"
            for event in events
        )
        text += "data: [DONE]\n\n" if api == "chat" and not breaks else ""
        missing = 100 if breaks == "connection" else 0
        self._send(200, text, {"content-type": "text/event-stream"}, missing)

    def _send(self, status, text, headers=None, missing=0):
        content = text if isinstance(text, bytes) else text.encode()
        self.send_response(status)
        defaults = {"content-type": "application/json", "connection": "close"}
        for name, value in {**defaults, **(headers or {})}.items():
            self.send_header(name, value)
        self.send_header("content-length", str(len(content) + missing))
        self.end_headers()
        self.wfile.write(content)


class ModelServer:
    """`answer` takes a `Request` and returns text, an `Answer` or a `Refusal`."""

    def __init__(self, answer=None):
        self.reset(answer)
        self._http = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._http.owner = self
        self.anthropic_url = f"http://127.0.0.1:{self._http.server_port}"
        self.openai_url = f"{self.anthropic_url}/v1"

    def reset(self, answer=None):
        self.answer = answer or (lambda request: "A plain answer.")
        self.raw = None
        """If set, answers any path in place of `answer`: it takes the body and returns a `Raw`."""
        self.requests, self.refused = [], []

    def __enter__(self):
        threading.Thread(target=self._http.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *exception):
        self._http.shutdown()
        self._http.server_close()
