"""The provider that a chat span names, through real clients."""

import openai
import pytest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from recovery import Supervisor
from recovery.otel import Spans
from tests.intercept.clients import GPT, WAYS
from tests.supervisor.kit import Nodes, chain

ASK = [{"role": "user", "content": "Go."}]


def provider_of(ask):
    exporter, provider = InMemorySpanExporter(), TracerProvider()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    graph = chain(Nodes()("ask", lambda state: {"text": str(ask())}))
    Supervisor(graph, on_event=Spans(provider)).run({"log": []})
    [chat] = [span for span in exporter.get_finished_spans() if span.name.startswith("chat")]
    return chat.attributes["gen_ai.provider.name"]


@pytest.mark.parametrize(
    ("way", "name"),
    [
        ("responses-create", "openai"),
        ("chat_openai-invoke", "openai"),
        ("litellm-create", "openai"),
        ("chat_litellm-invoke", "openai"),
        ("anthropic-create", "anthropic"),
        ("chat_anthropic-invoke", "anthropic"),
    ],
)
def test_each_client_names_its_provider(way, name, server, clients):
    assert provider_of(lambda: WAYS[way](clients, ASK)) == name


def test_a_cloud_has_the_conventions_name_for_it(server):
    client = openai.AzureOpenAI(api_key="key", api_version="v1", base_url=server.openai_url)

    name = provider_of(lambda: client.responses.create(model=GPT, input=ASK))

    assert name == "azure.ai.openai"
