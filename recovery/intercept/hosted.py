"""What a model request may change at its provider, and the hosted tool calls that its reply shows.

Only MCP servers count. A provider's own tools, such as web search and its code sandbox, read.
"""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from recovery.intercept.scope import ProviderSide
from recovery.values import Error, ToolCall
from recovery.values.plain import plain

Block = Mapping[str, Any]


def provider_side(parameters: Mapping[str, Any], prompt: Any) -> ProviderSide | None:
    """None for a request that changes nothing at the provider."""
    servers: list[str] = []
    conversation = None
    for layer in _layers(parameters):
        for tool in _mappings(layer.get("tools")):
            if tool.get("type") == "mcp" and _may_run(tool, prompt):
                servers.append(str(tool.get("server_label") or "mcp"))
        servers += [str(each.get("name") or "mcp") for each in _mappings(layer.get("mcp_servers"))]
        if held := layer.get("conversation"):
            conversation = (
                held.get("id") if isinstance(held, Mapping) else getattr(held, "id", held)
            )
    if not servers and conversation is None:
        return None
    return ProviderSide(tuple(dict.fromkeys(servers)), conversation and str(conversation))


def continues_at_provider(parameters: Mapping[str, Any]) -> bool:
    """Whether the provider holds the history, of which the request has only the end."""
    return any(
        layer.get("previous_response_id") or layer.get("conversation") or _continues_thread(layer)
        for layer in _layers(parameters)
    )


def _continues_thread(layer: Mapping[str, Any]) -> bool:
    thread = layer.get("thread")
    return isinstance(thread, Mapping) and bool(thread.get("previous_message_id"))


def _layers(parameters: Mapping[str, Any]) -> Iterator[Mapping[str, Any]]:
    """The parameters, and the dicts among them that a client merges into its request."""
    yield parameters
    for name in ("model_kwargs", "extra_body"):
        if isinstance(inner := parameters.get(name), Mapping):
            yield from _layers(inner)


def _mappings(values: Any) -> list[Block]:
    listed = values if isinstance(values, list | tuple) else ()
    dumped = (each.model_dump() if hasattr(each, "model_fields_set") else each for each in listed)
    return [each for each in dumped if isinstance(each, Mapping)]


def _may_run(tool: Block, prompt: Any) -> bool:
    # OpenAI asks for approval by default, but other providers of its API do not.
    return tool.get("require_approval") != "always" or _approves(prompt)


def _approves(value: Any) -> bool:
    if isinstance(value, Mapping):
        if value.get("type") == "mcp_approval_response":
            return bool(value.get("approve"))
        return any(map(_approves, value.values()))
    return isinstance(value, list | tuple) and any(map(_approves, value))


def hosted_calls(content: Iterable[Any]) -> list[ToolCall]:
    """The MCP calls among OpenAI's output items, or Anthropic's or LangChain's content blocks."""
    blocks = [block for block in content if isinstance(block, Mapping)]
    results = {
        block.get("tool_use_id") or block.get("tool_call_id"): block
        for block in blocks
        if block.get("type") in ("mcp_tool_result", "server_tool_result")
    }
    calls = []
    for block in blocks:
        kind, result = str(block.get("type")), results.get(block.get("id"))
        if kind == "mcp_call":
            ended = block.get("status") not in ("in_progress", "calling", "incomplete")
            calls.append(_call(block.get("name"), block.get("arguments"), block if ended else None))
        elif kind == "mcp_tool_use":
            arguments = block.get("partial_json") or block.get("input")
            calls.append(_call(block.get("name"), arguments, result))
        elif kind.startswith("server_tool_call") and block.get("name") == "remote_mcp":
            name = (block.get("extras") or {}).get("tool_name")
            calls.append(_call(name, block.get("args"), result))
    return calls


def _call(name: str | None, arguments: Any, result: Block | None) -> ToolCall:
    call = ToolCall(tool=name or "mcp", arguments=plain(_parsed(arguments)))
    if result is None:
        message = "The reply ended before this call's result."
        call.error = Error(type="TimeoutError", message=message, condition="transient")
        return call
    call.result = plain(result.get("output", result.get("content")))
    reason = result.get("error") or (result.get("extras") or {}).get("error")
    if reason or result.get("is_error") or result.get("status") in ("error", "failed"):
        call.error = Error(type="ToolError", message=str(reason or call.result))
    return call


def _parsed(arguments: Any) -> Any:
    try:
        return json.loads(arguments or "{}") if isinstance(arguments, str) else arguments
    except (ValueError, RecursionError):
        return arguments
