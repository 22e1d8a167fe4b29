"""A real LangGraph workflow with a scripted model, recorded by the real instrumentations."""

import contextlib
import json
from typing import Annotated, TypedDict

from google.protobuf.json_format import MessageToDict
from langchain.agents import create_agent
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.tools import tool
from langchain_core.tracers.run_collector import RunCollectorCallbackHandler
from langgraph.graph import END, START, StateGraph, add_messages
from openinference.instrumentation import TraceConfig
from openinference.instrumentation.langchain import LangChainInstrumentor
from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter


class ScriptedModel(BaseChatModel):
    """Asks for the fare to the prompt's last word, then repeats the tool's answer."""

    @property
    def _llm_type(self):
        return "scripted"

    def bind_tools(self, tools, **options):
        return self

    def _generate(self, messages, stop=None, run_manager=None, **options):
        usage = {"input_tokens": 11, "output_tokens": 3, "total_tokens": 14}
        last = messages[-1]
        if last.type == "tool":
            reply = AIMessage(f"The fare is {last.content}.", usage_metadata=usage)
        else:
            call = {"name": "fare", "args": {"city": last.content.split()[-1]}, "id": "call-1"}
            reply = AIMessage("", tool_calls=[call], usage_metadata=usage)
        return ChatResult(generations=[ChatGeneration(message=reply)])


@tool
def fare(city: str) -> str:
    """The fare to a city."""
    if city != "Oslo":
        raise ValueError(f"no airport is called {city}")
    return "120 EUR"


class State(TypedDict):
    messages: Annotated[list, add_messages]
    city: str


def graph():
    def plan(state):
        return {"messages": [("user", f"Find the fare to {state['city']}")]}

    def route(state):
        return "booker"

    builder = StateGraph(State)
    builder.add_node("plan", plan)
    builder.add_node("booker", create_agent(ScriptedModel(), [fare], name="booker"))
    builder.add_edge(START, "plan")
    builder.add_conditional_edges("plan", route, ["booker"])
    builder.add_edge("booker", END)
    return builder.compile()


def run(city, callbacks=()):
    inputs = {"messages": [("user", "Book my trip")], "city": city}
    with contextlib.suppress(ValueError):
        graph().invoke(inputs, {"callbacks": list(callbacks)})


def openinference_spans(*cities, **config):
    exporter = InMemorySpanExporter()
    provider = TracerProvider()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    instrumentor = LangChainInstrumentor()
    instrumentor.instrument(tracer_provider=provider, config=TraceConfig(**config))
    try:
        for city in cities:
            run(city)
    finally:
        instrumentor.uninstrument()
    return exporter.get_finished_spans()


def otlp(spans):
    return MessageToDict(encode_spans(spans))


def langsmith_run(city):
    """The root run with its `child_runs`, serialised as the LangSmith client sends runs."""
    from langsmith._internal._serde import dumps_json

    def nested(node):
        fields = json.loads(dumps_json(node._get_dicts_safe()))
        return {**fields, "child_runs": [nested(child) for child in node.child_runs]}

    collector = RunCollectorCallbackHandler()
    run(city, [collector])
    return nested(collector.traced_runs[0])
