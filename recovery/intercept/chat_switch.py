"""Sends a LangChain chat model's call to another model, of its own provider or of another."""

from __future__ import annotations

import importlib
from collections.abc import Mapping
from typing import Any, cast

from langchain_core.language_models.chat_models import BaseChatModel

from recovery.intercept.calls import Pending
from recovery.intercept.parameters import tool_name
from recovery.intercept.providers import (
    ENDPOINT,
    LANGCHAIN_NAMES,
    for_litellm,
    same_provider,
    split_model,
    within,
)

_NAME_FIELDS = ("model_name", "model", "model_id")
Call = tuple[BaseChatModel, dict[str, Any]]


def model_name(model: BaseChatModel, options: Mapping[str, Any]) -> str | None:
    fields = vars(model)
    names = (options.get("model"), *map(fields.get, (*_NAME_FIELDS, "deployment_name")))
    return next((name for name in names if name and isinstance(name, str)), None)


def switch(pending: Pending, model: BaseChatModel, options: dict[str, Any]) -> Call:
    """The model and options to call instead; the same ones, with a warning, if there are none."""
    target, current = str(pending.plan.model), model_name(model, options) or ""
    provider = model._get_ls_params().get("ls_provider")
    if provider == "litellm":
        return _through_litellm(pending, model, options, for_litellm(target))
    name = within(provider, current, target)
    if name is not None and not getattr(model, "deployment_name", None):
        return _renamed(pending, model, options, name)
    try:
        call = _rebind(_create(target if name is None else f"{provider}/{name}"), options)
    except Exception as error:
        if not _is_published(model) and current:
            return _renamed(pending, model, options, target)
        pending.cannot_switch(f"{error} Install that provider's LangChain package and set its key.")
        return model, options
    pending.switched(split_model(target)[1])
    pending.call.provider = split_model(target)[0] or pending.call.provider
    return call


def _is_published(model: BaseChatModel) -> bool:
    return type(model).__module__.startswith("langchain_")


def _renamed(pending: Pending, model: BaseChatModel, options: dict[str, Any], name: str) -> Call:
    fields = {key: name for key in _NAME_FIELDS if isinstance(vars(model).get(key), str)}
    # A class of the user's own may read the name from either place.
    if "model" in options or not fields or not _is_published(model):
        options = {**options, "model": name}
    if not fields:
        pending.scope.warn(
            f"{type(model).__name__} has no model name to change. It was passed model={name!r}, "
            "which it may ignore."
        )
    pending.switched(name)
    return model.model_copy(update=fields) if fields else model, options


def _through_litellm(
    pending: Pending, model: BaseChatModel, options: dict[str, Any], target: str
) -> Call:
    current = model_name(model, options) or ""
    if not hasattr(model, "router"):
        target, same = same_provider(current, target, getattr(model, "custom_llm_provider", None))
        if not same:
            cleared: dict[str, Any] = dict.fromkeys(vars(model).keys() & set(ENDPOINT) - {"client"})
            extras = getattr(model, "model_kwargs", None) or {}
            cleared["model_kwargs"] = {k: v for k, v in extras.items() if k not in ENDPOINT}
            model = model.model_copy(update=cleared)
            options = {key: value for key, value in options.items() if key not in ENDPOINT}
    return _renamed(pending, model, options, target)


def _create(target: str) -> BaseChatModel:
    """A client with the provider's default settings, and its key from the environment."""
    provider, name = split_model(target)
    try:
        create = importlib.import_module("langchain.chat_models").init_chat_model
        model = create(name, model_provider=LANGCHAIN_NAMES[str(provider)])
    except ImportError:
        model = importlib.import_module("langchain_litellm").ChatLiteLLM(model=for_litellm(target))
    return cast(BaseChatModel, model)


def _rebind(model: BaseChatModel, options: dict[str, Any]) -> Call:
    """Carry over what every provider understands: the tools and the shape of the reply."""
    from langchain_core.utils.function_calling import convert_to_openai_tool

    carried: dict[str, Any] = {}
    if tools := options.get("tools"):
        tools = [convert_to_openai_tool(tool) for tool in tools]
        bound = model.bind_tools(tools, tool_choice=_tool_choice(options.get("tool_choice")))
        carried.update(getattr(bound, "kwargs", {}))
    shape = (options.get("output_config") or {}).get("format") or options.get("output_format")
    if options.get("response_format") is not None:
        carried["response_format"] = options["response_format"]
    elif isinstance(shape, dict) and "schema" in shape:
        schema = {"name": "reply", "schema": shape["schema"]}
        carried["response_format"] = {"type": "json_schema", "json_schema": schema}
    return model, carried


def _tool_choice(choice: Any) -> str | None:
    name = "any" if choice is True else tool_name(choice)
    return None if name in ("", "auto", "none") else "any" if name == "required" else name
