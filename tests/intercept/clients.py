"""Every way to call a model that is reached, behind one signature, on the real libraries.

Each client takes chat-completions messages and returns text, a `City`, or its tool calls.
"""

import asyncio
import json
import os
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

os.environ.setdefault("LITELLM_LOCAL_MODEL_COST_MAP", "True")

import anthropic
import litellm
import openai
from langchain_anthropic import ChatAnthropic
from langchain_litellm import ChatLiteLLM
from langchain_openai import ChatOpenAI
from litellm import acompletion, completion
from pydantic import BaseModel

from tests.intercept.server import Answer

GPT, CLAUDE, KEY = "gpt-4o-mini", "claude-haiku-4-5", "test-key"
SCHEMA = {"type": "object", "properties": {"name": {"type": "string"}}, "required": ["name"]}
NAMES = ("visit", "leave")
FUNCTIONS = [{"name": name, "description": name, "parameters": SCHEMA} for name in NAMES]
CHAT_TOOLS = [{"type": "function", "function": function} for function in FUNCTIONS]
RESPONSES_TOOLS = [{"type": "function", **function} for function in FUNCTIONS]
ANTHROPIC_TOOLS = [{"name": name, "input_schema": SCHEMA} for name in NAMES]


class City(BaseModel):
    name: str


def saying(request, name):
    """The answer `name`, in the form that the request asks for."""
    if request.tools:
        return Answer(calls=[(request.tools[0], {"name": name})])
    return json.dumps({"name": name}) if request.wants_json else name


class Clients:
    """The libraries' client objects, which are slow to make, for one server."""

    def __init__(self, server):
        self.at_openai = {"base_url": server.openai_url, "api_key": KEY, "max_retries": 0}
        self.at_anthropic = {**self.at_openai, "base_url": server.anthropic_url}
        self.lite = {"model": f"openai/{GPT}", "api_base": server.openai_url, "api_key": KEY}
        self.lite_claude = {"model": f"anthropic/{CLAUDE}", "api_base": server.anthropic_url}
        self.lite_claude["api_key"] = KEY
        self.openai = openai.OpenAI(**self.at_openai)
        self.aopenai = openai.AsyncOpenAI(**self.at_openai)
        self.anthropic = anthropic.Anthropic(**self.at_anthropic)
        self.aanthropic = anthropic.AsyncAnthropic(**self.at_anthropic)
        self.chat_openai = ChatOpenAI(model=GPT, **self.at_openai)
        self.chat_responses = ChatOpenAI(model=GPT, use_responses_api=True, **self.at_openai)
        self.chat_anthropic = ChatAnthropic(model=CLAUDE, **self.at_anthropic)
        once = {"max_retries": 0}
        self.chat_litellm = ChatLiteLLM(**self.lite, max_retries=1, model_kwargs=once)
        self.lite |= once

    @cached_property
    def router(self):
        groups = {"main": self.lite, "spare": {**self.lite, "model": "openai/gpt-4o"}}
        models = [{"model_name": name, "litellm_params": {**p}} for name, p in groups.items()]
        return litellm.Router(model_list=models, num_retries=0, disable_cooldowns=True)


@dataclass
class Way:
    name: str
    call: Callable
    is_async: bool

    def __call__(self, clients, messages):
        result = self.call(clients, messages)
        return asyncio.run(result) if self.is_async else result


WAYS: dict[str, Way] = {}


def way(name, call):
    WAYS[name] = Way(name, call, is_async=False)


def async_way(name, start, then=lambda result: result):
    """`start` gives an awaitable, a stream, or an awaitable of a stream; `then` reads it."""

    async def call(clients, messages):
        result = start(clients, messages)
        if not hasattr(result, "__aiter__"):
            result = await result
        if hasattr(result, "__aiter__"):
            result = [item async for item in result]
        return then(result)

    WAYS[name] = Way(name, call, is_async=True)


def message_says(message):
    return message.tool_calls[0]["args"]["name"] if message.tool_calls else str(message.text)


def chunks_say(chunks):
    first, *rest = chunks
    return message_says(first + rest if rest else first)


def completion_says(response):
    message = response.choices[0].message
    if message.tool_calls:
        return json.loads(message.tool_calls[0].function.arguments)["name"]
    return message.content


def deltas_say(chunks):
    deltas = [chunk.choices[0].delta for chunk in chunks if chunk.choices]
    calls = [delta.tool_calls[0].function.arguments for delta in deltas if delta.tool_calls]
    if calls:
        return json.loads("".join(calls))["name"]
    return "".join(delta.content or "" for delta in deltas)


def _langchain(name):
    def model(clients):
        return getattr(clients, name)

    def tools(clients):
        return model(clients).bind_tools(CHAT_TOOLS)

    def typed(clients):
        return model(clients).with_structured_output(City)

    async def events(clients, messages):
        return await (await model(clients).astream_events(messages, version="v3"))

    way(f"{name}-invoke", lambda c, m: message_says(model(c).invoke(m)))
    way(f"{name}-batch", lambda c, m: message_says(model(c).batch([m])[0]))
    way(f"{name}-stream", lambda c, m: chunks_say(model(c).stream(m)))
    way(f"{name}-events", lambda c, m: message_says(model(c).stream_events(m, version="v3").output))
    way(f"{name}-tools", lambda c, m: message_says(tools(c).invoke(m)))
    way(f"{name}-tools-stream", lambda c, m: chunks_say(tools(c).stream(m)))
    way(f"{name}-typed", lambda c, m: typed(c).invoke(m).name)
    way(f"{name}-typed-stream", lambda c, m: list(typed(c).stream(m))[-1].name)
    async_way(f"{name}-ainvoke", lambda c, m: model(c).ainvoke(m), message_says)
    async_way(f"{name}-astream", lambda c, m: model(c).astream(m), chunks_say)
    async_way(f"{name}-aevents", events, message_says)
    async_way(f"{name}-atools-stream", lambda c, m: tools(c).astream(m), chunks_say)
    async_way(f"{name}-atyped", lambda c, m: typed(c).ainvoke(m), lambda city: city.name)


def _completions(name, create, acreate):
    for suffix, options, read in (
        ("create", {}, completion_says),
        ("tools", {"tools": CHAT_TOOLS}, completion_says),
        ("stream", {"stream": True}, deltas_say),
        ("tools-stream", {"tools": CHAT_TOOLS, "stream": True}, deltas_say),
    ):
        way(f"{name}-{suffix}", lambda c, m, o=options, r=read: r(create(c, m, **o)))
        async_way(f"{name}-a{suffix}", lambda c, m, o=options: acreate(c, m, **o), read)


def _within(manager, read):
    with manager as entered:
        return read(entered)


async def _awithin(manager, read):
    async with manager as entered:
        return await read(entered)


def _parsed(response):
    return response.choices[0].message.parsed.name


def _openai():
    def chat(client):
        return client.chat.completions

    _completions(
        "openai",
        lambda c, m, **o: chat(c.openai).create(model=GPT, messages=m, **o),
        lambda c, m, **o: chat(c.aopenai).create(model=GPT, messages=m, **o),
    )
    typed = {"model": GPT, "response_format": City}
    way("openai-parse", lambda c, m: _parsed(chat(c.openai).parse(messages=m, **typed)))
    async_way("openai-aparse", lambda c, m: chat(c.aopenai).parse(messages=m, **typed), _parsed)
    way(
        "openai-raw",
        lambda c, m: _parsed(chat(c.openai).with_raw_response.parse(messages=m, **typed).parse()),
    )
    way(
        "openai-lazy-body",
        lambda c, m: _within(
            chat(c.openai).with_streaming_response.create(model=GPT, messages=m),
            lambda response: completion_says(response.parse()),
        ),
    )
    way(
        "openai-helper",
        lambda c, m: _within(
            chat(c.openai).stream(messages=m, **typed), lambda s: _parsed(s.get_final_completion())
        ),
    )
    async_way(
        "openai-ahelper",
        lambda c, m: _awithin(
            chat(c.aopenai).stream(messages=m, **typed), lambda s: s.get_final_completion()
        ),
        _parsed,
    )


def _responses():
    def create(client, messages, **options):
        return client.responses.create(model=GPT, input=messages, **options)

    def says(response):
        item = response.output[0]
        return response.output_text or json.loads(item.arguments)["name"]

    def streamed(events):
        return "".join(e.delta for e in events if e.type == "response.output_text.delta")

    typed = {"model": GPT, "text_format": City}
    way("responses-create", lambda c, m: says(create(c.openai, m)))
    way("responses-tools", lambda c, m: says(create(c.openai, m, tools=RESPONSES_TOOLS)))
    way("responses-stream", lambda c, m: streamed(create(c.openai, m, stream=True)))
    way(
        "responses-parse",
        lambda c, m: c.openai.responses.parse(input=m, **typed).output_parsed.name,
    )
    way(
        "responses-helper",
        lambda c, m: _within(
            c.openai.responses.stream(input=m, **typed),
            lambda stream: stream.get_final_response().output_parsed.name,
        ),
    )
    async_way("responses-acreate", lambda c, m: create(c.aopenai, m), says)
    async_way("responses-astream", lambda c, m: create(c.aopenai, m, stream=True), streamed)


def _anthropic():
    def asking(messages):
        system = [m["content"] for m in messages if m["role"] == "system"]
        rest = [m for m in messages if m["role"] != "system"]
        base = {"model": CLAUDE, "max_tokens": 99, "messages": rest}
        return {**base, "system": system[0]} if system else base

    def create(client, messages, **options):
        return client.messages.create(**asking(messages), **options)

    def says(message):
        block = message.content[0]
        return block.text if block.type == "text" else block.input["name"]

    def streamed(events):
        return "".join(e.delta.text for e in events if e.type == "content_block_delta")

    way("anthropic-create", lambda c, m: says(create(c.anthropic, m)))
    way("anthropic-beta", lambda c, m: says(create(c.anthropic.beta, m)))
    way("anthropic-tools", lambda c, m: says(create(c.anthropic, m, tools=ANTHROPIC_TOOLS)))
    way("anthropic-stream", lambda c, m: streamed(create(c.anthropic, m, stream=True)))
    way(
        "anthropic-raw",
        lambda c, m: says(c.anthropic.messages.with_raw_response.create(**asking(m)).parse()),
    )
    way(
        "anthropic-parse",
        lambda c, m: c.anthropic.messages.parse(**asking(m), output_format=City).parsed_output.name,
    )
    way(
        "anthropic-tools-helper",
        lambda c, m: _within(
            c.anthropic.messages.stream(**asking(m), tools=ANTHROPIC_TOOLS),
            lambda stream: says(stream.get_final_message()),
        ),
    )
    async_way("anthropic-acreate", lambda c, m: create(c.aanthropic, m), says)
    async_way("anthropic-astream", lambda c, m: create(c.aanthropic, m, stream=True), streamed)
    async_way(
        "anthropic-ahelper",
        lambda c, m: _awithin(
            c.aanthropic.messages.stream(**asking(m)), lambda s: s.get_final_text()
        ),
    )


for _name in ("chat_openai", "chat_responses", "chat_anthropic", "chat_litellm"):
    _langchain(_name)
_completions(
    "litellm",
    lambda c, m, **o: completion(messages=m, **c.lite, **o),
    lambda c, m, **o: acompletion(messages=m, **c.lite, **o),
)
_completions(
    "litellm_claude",
    lambda c, m, **o: litellm.completion(messages=m, **c.lite_claude, **o),
    lambda c, m, **o: litellm.acompletion(messages=m, **c.lite_claude, **o),
)
_completions(
    "router",
    lambda c, m, **o: c.router.completion("main", m, **o),
    lambda c, m, **o: c.router.acompletion("main", m, **o),
)
way(
    "litellm-typed",
    lambda c, m: (
        City.model_validate_json(
            completion_says(completion(messages=m, response_format=City, **c.lite))
        ).name
    ),
)
_openai()
_responses()
_anthropic()
