"""A small LangChain chat model over LiteLLM, which also gives tools to models that have none."""

from __future__ import annotations

import json
import os
import uuid
from collections.abc import Sequence
from typing import Any

from langchain_core.language_models import BaseChatModel, LanguageModelInput
from langchain_core.messages import (
    AIMessage,
    BaseMessage,
    InvalidToolCall,
    ToolCall,
    convert_to_openai_messages,
)
from langchain_core.messages.tool import default_tool_parser, invalid_tool_call, tool_call
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.runnables import Runnable
from langchain_core.utils.function_calling import convert_to_openai_tool

Json = dict[str, Any]


class ToolCallingChat(BaseChatModel):
    """Passes bound tools to `_generate` in OpenAI's format."""

    def bind_tools(
        self, tools: Sequence[Any], *, tool_choice: str | None = None, **options: Any
    ) -> Runnable[LanguageModelInput, AIMessage]:
        if tool_choice:
            options["tool_choice"] = "required" if tool_choice == "any" else tool_choice
        return self.bind(tools=[convert_to_openai_tool(tool) for tool in tools], **options)


class LiteLLMChat(ToolCallingChat):
    """Any LiteLLM model. One that is not known to call tools is asked for the call as JSON."""

    model: str
    api_base: str | None = None
    max_tokens: int = 4096
    timeout: float = 900
    retries: int = 0

    @property
    def _llm_type(self) -> str:
        return "litellm"

    def _generate(
        self,
        messages: list[BaseMessage],
        stop: list[str] | None = None,
        run_manager: Any = None,
        **options: Any,
    ) -> ChatResult:
        request = {
            "model": self.model,
            "messages": convert_to_openai_messages(messages),
            "max_tokens": self.max_tokens,
            **({"stop": stop} if stop else {}),
            **options,
        }
        tools = request.get("tools")
        as_json = tools and not load_litellm().supports_function_calling(request["model"])
        reply = self.complete(_without_native_tools(request) if as_json else request)
        text, required = reply["text"], request.get("tool_choice") == "required"
        valid, invalid = default_tool_parser(reply["tool_calls"])
        if tools and not reply["tool_calls"] and (as_json or required):
            text, valid, invalid = _read_json_call(text, tools, required)
        read, written = reply["input_tokens"], reply["output_tokens"]
        message = AIMessage(
            text,
            tool_calls=valid,
            invalid_tool_calls=invalid,
            response_metadata={
                "model_name": request["model"],
                "finish_reason": reply["finish_reason"],
            },
            usage_metadata={
                "input_tokens": read,
                "output_tokens": written,
                "total_tokens": read + written,
            },
        )
        return ChatResult(generations=[ChatGeneration(message=message)])

    def complete(self, request: Json) -> Json:
        """Send the request, and return what matters of the reply as JSON data."""
        litellm = load_litellm()
        connection = {
            "api_base": self.api_base,
            "api_key": self._placeholder_key(request["model"]),
            "timeout": self.timeout,
            "drop_params": True,
            "max_retries": self.retries,
        }
        try:
            response = litellm.completion(**request, **connection)
        except litellm.BadRequestError:
            if "response_format" not in request:
                raise
            # Not every server takes a schema, and the prompt asks for the same JSON.
            response = litellm.completion(**{**request, "response_format": None}, **connection)
        choice, usage = response.choices[0], getattr(response, "usage", None)
        return {
            "text": choice.message.content or "",
            "tool_calls": [call.model_dump() for call in choice.message.tool_calls or ()],
            "finish_reason": choice.finish_reason,
            "input_tokens": getattr(usage, "prompt_tokens", 0),
            "output_tokens": getattr(usage, "completion_tokens", 0),
        }

    def _placeholder_key(self, model: str) -> str | None:
        # The OpenAI client insists on a key, even for a local server that wants none.
        keyless = self.api_base and not os.environ.get("OPENAI_API_KEY")
        return "none" if keyless and model.startswith("openai/") else None


def load_litellm() -> Any:
    # Otherwise the import fetches a price list, and every error prints a help text.
    os.environ.setdefault("LITELLM_LOCAL_MODEL_COST_MAP", "True")
    import litellm

    litellm.suppress_debug_info = True
    return litellm


def _without_native_tools(request: Json) -> Json:
    """The same request, with the tools described in the prompt and the reply held to a schema."""
    request = dict(request)
    functions = [tool["function"] for tool in request.pop("tools")]
    forms = [_object(tool={"enum": [f["name"]]}, arguments=f["parameters"]) for f in functions]
    lines = ['Reply with JSON only: {"tool": NAME, "arguments": {...}}. The tools:']
    lines += [
        f"{f['name']}: {f.get('description', '')} Arguments: "
        + json.dumps(f["parameters"].get("properties", {}))
        for f in functions
    ]
    if request.pop("tool_choice", None) != "required":
        forms.append(_object(answer={"type": "string"}))
        lines.append('If you need no tool, reply {"answer": TEXT}.')
    messages = [_as_text(message) for message in request["messages"]]
    if messages[0]["role"] == "system":
        lines.insert(0, f"{messages.pop(0)['content']}\n")
    schema = forms[0] if len(forms) == 1 else {"anyOf": forms}
    return {
        **request,
        "messages": [{"role": "system", "content": "\n".join(lines)}, *messages],
        "response_format": {
            "type": "json_schema",
            "json_schema": {"name": "reply", "schema": schema},
        },
    }


def _object(**properties: Json) -> Json:
    return {
        "type": "object",
        "properties": properties,
        "required": list(properties),
        "additionalProperties": False,
    }


def _as_text(message: Json) -> Json:
    if message["role"] == "tool":
        return {"role": "user", "content": f"The tool returned: {message['content']}"}
    calls = [
        json.dumps({"tool": function["name"], "arguments": json.loads(function["arguments"])})
        for function in (call["function"] for call in message.get("tool_calls", ()))
    ]
    return {"role": message["role"], "content": "\n".join(calls) or message["content"]}


def _read_json_call(
    text: str, tools: list[Json], required: bool
) -> tuple[str, list[ToolCall], list[InvalidToolCall]]:
    """The reply's text, its tool call, and the call as malformed if it cannot be read."""
    try:
        found, _ = json.JSONDecoder().raw_decode(text, text.index("{"))
    except ValueError:
        found = {}
    if "tool" not in found and not required:
        return str(found.get("answer", text)), [], []
    name, call_id = str(found.get("tool", tools[0]["function"]["name"])), uuid.uuid4().hex
    # Asked for one tool, models often give just its arguments.
    arguments = found.get("arguments", {}) if "tool" in found else found or None
    if isinstance(arguments, dict):
        return "", [tool_call(name=name, args=arguments, id=call_id)], []
    error = "the reply holds no JSON object of arguments"
    return "", [], [invalid_tool_call(name=name, args=text, id=call_id, error=error)]
