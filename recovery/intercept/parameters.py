"""A request's parameters: the tools on offer, and the fingerprint of the rest."""

from __future__ import annotations

import functools
import re
from collections.abc import Collection, Mapping
from typing import Any

from pydantic import BaseModel

from recovery.values.plain import digest, plain

# Credentials, and settings that change how a request travels but not what it asks.
_NOT_IDENTITY = re.compile(
    r"(^|_)(key|keys|key_id|secret|password|token|credentials?|authorization|headers)$"
    r"|^(litellm_.*|.*timeout|.*retries|(async_)?client|metadata|callbacks|logger_fn|run_manager)$"
)
_EXTRA_FIELDS = ("extra_body", "options", "generation_config", "inferenceConfig")
_TOOL_OPTIONS = ("tool_choice", "parallel_tool_calls", "function_call")


def identity(client: str, parameters: Mapping[str, Any]) -> str:
    """Fingerprint of all that decides a reply, besides the prompt."""
    return digest([client, _settings(parameters)])


def _settings(parameters: Mapping[str, Any]) -> dict[str, Any]:
    return {
        name: _settings(value)
        if name in ("model_kwargs", "extra_body") and isinstance(value, Mapping)
        else _setting(value)
        for name, value in parameters.items()
        if value is not None and _is_identity(name)
    }


@functools.lru_cache(maxsize=1024)
def _is_identity(name: str) -> bool:
    return not _NOT_IDENTITY.search(str(name))


def _setting(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return [_setting(item) for item in value]
    if isinstance(value, type) and issubclass(value, BaseModel):
        return _schema(value)
    if hasattr(value, "tool_call_schema"):
        return [value.name, value.description, _setting(value.tool_call_schema)]
    if isinstance(value, dict) and value.get("type") in ("mcp", "url"):  # An MCP server.
        return _settings(value)
    return plain(value)


@functools.lru_cache(maxsize=256)
def _schema(model: type[BaseModel]) -> str:
    try:
        return digest(plain(model.model_json_schema()))
    except Exception:
        return repr(model)


def temperature(parameters: Mapping[str, Any]) -> float | None:
    """The request's temperature. Where a client takes extra fields, those override its own."""
    places = [parameters.get(name) for name in _EXTRA_FIELDS]
    for place in (*places, parameters):
        if isinstance(place, Mapping) and isinstance(place.get("temperature"), int | float):
            return float(place["temperature"])
    return None


def tool_name(tool: Any) -> str:
    """The name in a tool's definition, or in a `tool_choice`, in any provider's format."""
    if isinstance(tool, str):
        return tool
    if not isinstance(tool, Mapping):
        name = getattr(tool, "name", None)
        return name if isinstance(name, str) else getattr(tool, "__name__", "")
    inner = tool.get("function") or tool.get("custom") or tool.get("toolSpec") or tool
    kind = str(tool.get("type") or "").replace("computer_use_preview", "computer")
    return str(inner.get("name") or inner.get("title") or kind)


def _offered(parameters: Mapping[str, Any], key: str) -> list[Any]:
    tools = parameters.get(key)
    return list(tools) if isinstance(tools, list | tuple) else []


def tool_names(parameters: Mapping[str, Any]) -> tuple[str, ...]:
    tools = _offered(parameters, "tools") + _offered(parameters, "functions")
    return tuple(name for tool in tools if (name := tool_name(tool)))


def withhold(parameters: Mapping[str, Any], blocked: Collection[str]) -> dict[str, Any]:
    """The parameters without these tools, and without options that would then be refused."""
    result = dict(parameters)
    if not blocked or not any(name in blocked for name in tool_names(parameters)):
        return result
    for key in ("tools", "functions"):
        result.pop(key, None)
        if kept := [tool for tool in _offered(parameters, key) if tool_name(tool) not in blocked]:
            result[key] = kept
    offering = "tools" in result or "functions" in result
    for option in _TOOL_OPTIONS:
        if not offering or _chosen(result.get(option)) & set(blocked):
            result.pop(option, None)
    return result


def _chosen(choice: Any) -> set[str]:
    if isinstance(choice, Mapping) and choice.get("type") == "allowed_tools":
        return set(tool_names(choice.get("allowed_tools", choice)))
    return {tool_name(choice)}
