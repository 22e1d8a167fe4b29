"""Reads a span's attributes in the OpenInference and OpenTelemetry GenAI conventions."""

from __future__ import annotations

import re
from typing import Any

from recovery.logs import payloads
from recovery.logs.files import MAX_DEPTH, as_dict, as_list, decoded, first, label, objects
from recovery.logs.messages import read_message, reason_word
from recovery.logs.spans import Kind, Span

OPENINFERENCE_KIND = "openinference.span.kind"

_KINDS: dict[str, Kind] = {
    "llm": "model",
    "chat": "model",
    "call_llm": "model",
    "text_completion": "model",
    "completion": "model",
    "generate_content": "model",
    "dogenerate": "model",
    "dostream": "model",
    "tool": "tool",
    "toolcall": "tool",
    "execute_tool": "tool",
    "retriever": "tool",
    "retrieval": "tool",
    "agent": "agent",
    "invoke_agent": "agent",
}
# The two conventions, then Traceloop, Google's ADK, Vercel's AI SDK, any-agent and Pydantic AI.
_INPUTS = (
    "gen_ai.tool.call.arguments",
    "input.value",
    "traceloop.entity.input",
    "gcp.vertex.agent.tool_call_args",
    "gcp.vertex.agent.llm_request",
    "ai.toolCall.args",
    "ai.prompt.messages",
    "ai.prompt",
    "gen_ai.tool.args",
    "tool_arguments",
    "input",
)
_OUTPUTS = (
    "gen_ai.tool.call.result",
    "output.value",
    "traceloop.entity.output",
    "gcp.vertex.agent.tool_response",
    "gcp.vertex.agent.llm_response",
    "ai.toolCall.result",
    "ai.response.text",
    "ai.response.object",
    "gen_ai.output",
    "tool_response",
    "output",
)
_AI_ATTRIBUTE = re.compile(r"(?:gen_ai|openinference|llm|traceloop)\.|ai\.operationId")
_REDACTED = "__REDACTED__"
# ADK writes these where it has no content, or is told to record none.
_ADK_BLANKS: tuple[Any, ...] = (
    "{}",
    {},
    "N/A",
    "<not serializable>",
    '{"result": "<not specified>"}',
)


def is_about_ai(attributes: dict[str, Any]) -> bool:
    return any(map(_AI_ATTRIBUTE.match, attributes))


def described(attributes: dict[str, Any]) -> Span:
    """A span with all that its attributes say. Its ids, times and status are left to fill in."""
    found = {key: value for key, value in attributes.items() if not _is_blank(key, value)}
    span = Span(
        kind=_kind(found),
        attributes=found,
        input=first(found, *_INPUTS),
        output=next((found[key] for key in _OUTPUTS if key in found), None),
        agent=label(first(found, "gen_ai.agent.name", "agent.name", "agent_name", "graph.node.id")),
        metadata=as_dict(found.get("metadata")),
        tool=label(first(found, "gen_ai.tool.name", "tool.name", "ai.toolCall.name")),
    )
    span.call_id = label(
        first(found, "gen_ai.tool.call.id", "tool.id", "ai.toolCall.id")
        or span.metadata.get("lc_tool_call_id")
    )
    if span.kind == "model":
        _describe_model_call(span, found)
        return span
    span.input = span.input or found.get("gen_ai.input.messages")
    if span.output is None:
        span.output = found.get("gen_ai.output.messages")
    return span


def _is_blank(key: str, value: Any) -> bool:
    return value in (None, _REDACTED) or (key.startswith("gcp.vertex.") and value in _ADK_BLANKS)


def _kind(found: dict[str, Any]) -> Kind:
    word = first(
        found,
        OPENINFERENCE_KIND,
        "gen_ai.operation.name",
        "traceloop.span.kind",
        "llm.request.type",
        "ai.operationId",
    )
    if word is not None:
        return _KINDS.get(label(word).lower().rpartition(".")[2], "other")
    if first(found, "gen_ai.tool.name", "tool.name"):
        return "tool"
    signs = (
        "gen_ai.request.model",
        "gen_ai.prompt",
        "gen_ai.input.",
        "llm.model_name",
        "llm.input",
    )
    return "model" if any(key.startswith(signs) for key in found) else "other"


def _describe_model_call(span: Span, found: dict[str, Any]) -> None:
    span.model = label(
        first(found, "llm.model_name", "gen_ai.response.model", "gen_ai.request.model")
    )
    span.usage = payloads.usage(
        first(
            found,
            "llm.token_count.prompt",
            "gen_ai.usage.input_tokens",
            "gen_ai.usage.prompt_tokens",
        ),
        first(
            found,
            "llm.token_count.completion",
            "gen_ai.usage.output_tokens",
            "gen_ai.usage.completion_tokens",
        ),
        first(found, "llm.cost.total", "gen_ai.usage.cost"),
    )
    offered = [as_dict(tool.get("tool")).get("json_schema") for tool in _items(found, "llm.tools")]
    span.tools = payloads.tool_names(
        offered
        or _items(found, "llm.request.functions")
        or first(found, "gen_ai.tool.definitions", "ai.prompt.tools")
    )
    prompt = _messages(found, "llm.input_messages", "gen_ai.input.messages", "gen_ai.prompt")
    span.prompt = payloads.read_prompt(prompt)
    if span.prompt and span.prompt[0].role != "system":
        span.prompt[:0] = payloads.system_prompt(found.get("gen_ai.system_instructions"))
    reasons = found.get("gen_ai.response.finish_reasons")
    span.finish_reason = reason_word(
        next(iter(as_list(reasons)), reasons)
        or first(found, "llm.finish_reason", "ai.response.finishReason")
        or found.get("gen_ai.completion.0.finish_reason")
    )
    reply = _messages(found, "llm.output_messages", "gen_ai.output.messages", "gen_ai.completion")
    if calls := as_list(found.get("ai.response.toolCalls")):
        reply = {"role": "assistant", "content": span.output, "tool_calls": calls}
    if reply and not _lost_its_start(found, "llm.output_messages"):
        span.reply = payloads.read_reply(reply)


def _lost_its_start(found: dict[str, Any], name: str) -> bool:
    """An SDK keeps only a span's last 128 attributes by default."""
    keys = [key for key in found if key.startswith(f"{name}.")]
    return bool(keys) and not any(key.startswith(f"{name}.0.") for key in keys)


def _messages(found: dict[str, Any], *names: str) -> Any:
    """Messages under the first of these names, whole or flattened into numbered keys."""
    for name in names:
        if whole := decoded(found.get(name)):
            return whole
        flattened = [_unnested(item) for item in _items(found, name)]
        if any(read_message(message).content or message["tool_calls"] for message in flattened):
            return flattened
    return None


def _unnested(item: dict[str, Any]) -> dict[str, Any]:
    """OpenInference repeats each list's name inside its items."""
    message = as_dict(item.get("message")) or item
    calls = [call.get("tool_call", call) for call in objects(message.get("tool_calls"))]
    blocks = [block.get("message_content", block) for block in objects(message.get("contents"))]
    if name := message.get("function_call_name"):
        calls.append({"name": name, "arguments": message.get("function_call_arguments_json")})
    return {"role": "assistant", **message, "tool_calls": calls, "contents": blocks}


def _items(found: dict[str, Any], name: str) -> list[dict[str, Any]]:
    """The list that was flattened into `name.0.key`, `name.1.key` and so on."""
    tree: dict[str, Any] = {}
    for key, value in found.items():
        if key.startswith(f"{name}."):
            *folders, leaf = key.removeprefix(f"{name}.").split(".", MAX_DEPTH // 10)
            branch = tree
            for folder in folders:
                if not isinstance(branch.get(folder), dict):
                    branch[folder] = {}
                branch = branch[folder]
            branch[leaf] = value
    return objects(_with_lists(tree))


def _with_lists(tree: Any) -> Any:
    if not isinstance(tree, dict):
        return tree
    if tree and all(key.isdecimal() for key in tree):
        return [_with_lists(tree[key]) for key in sorted(tree, key=lambda key: (len(key), key))]
    return {key: _with_lists(value) for key, value in tree.items()}
