"""Spans, through the real SDK."""

import asyncio
import json
import re
import time
from collections import Counter

import pytest
from google.protobuf.json_format import MessageToJson
from langgraph.graph import START, StateGraph
from langgraph.types import interrupt
from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.sdk.trace import SpanProcessor, TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from typer.testing import CliRunner

from recovery import Supervisor, effect, read_log
from recovery.cli.app import app
from recovery.otel import Spans
from tests.report.runs import KEY, PASSWORD, mended
from tests.supervisor.kit import HINT, Nodes, State, blaming, chain, scripted, thread


class Telemetry(SpanProcessor):
    def __init__(self):
        self.started = []
        self.exporter, self.provider = InMemorySpanExporter(), TracerProvider()
        self.provider.add_span_processor(SimpleSpanProcessor(self.exporter))
        self.provider.add_span_processor(self)

    def on_start(self, span, parent_context=None):
        self.started.append(span)

    def listener(self, **options):
        return Spans(self.provider, **options)

    def request(self, name="request"):
        return self.provider.get_tracer("test").start_as_current_span(name)

    def named(self, name):
        return [span for span in self.started if span.name == name]

    def tree(self, parent=None):
        inside = [s for s in self.started if (s.parent and s.parent.span_id) == parent]
        return [(s.name, *self.tree(s.context.span_id)) for s in inside]

    def otlp(self):
        return MessageToJson(encode_spans(self.exporter.get_finished_spans()))


@pytest.fixture
def telemetry(caplog):
    telemetry = Telemetry()
    yield telemetry
    assert [span.name for span in telemetry.started if span.end_time is None] == []
    complaints = [r.getMessage() for r in caplog.get_records("call") if r.levelname != "INFO"]
    assert [text for text in complaints if not re.match(r"run \w+: (failed|escalated)", text)] == []


def test_a_repaired_run_nests_under_the_caller_s_span(telemetry):
    with telemetry.request():
        run = mended(on_event=telemetry.listener(), name="news")
    plan, write, title = ((name, ("chat Scripted",)) for name in ("plan", "write", "title"))
    attempts = ("attempt", plan, write, title), ("diagnosis",), ("attempt", write, title)
    assert telemetry.tree() == [("request", ("invoke_workflow news", *attempts))]
    (whole,), (diagnosis,) = telemetry.named("invoke_workflow news"), telemetry.named("diagnosis")
    assert whole.status.is_ok
    assert whole.attributes["recovery.run.status"] == "recovered"
    assert [span.status.is_ok for span in telemetry.named("attempt")] == [False, True]
    assert diagnosis.attributes["recovery.suspect.agent"] == "write"
    counts = (v for s in telemetry.started for k, v in s.attributes.items() if ".usage." in k)
    assert sum(counts) == run.usage.tokens


def shop(name="shop", **options):
    """`choose` names an item that does not exist, and `buy` fails on it one step later."""
    model = scripted(lambda prompt: "kettle" if HINT in prompt else "teapot_xl")

    @effect("none")
    def price(item, password):
        time.sleep(0.01)
        return {"kettle": 30}[item]

    nodes = Nodes()
    graph = chain(
        nodes.asking("greet", scripted(lambda prompt: "Hello.")),
        nodes("choose", lambda state: {"text": model.invoke(f"Choose. {KEY} \ud800").text}),
        ("till", chain(nodes("buy", lambda state: {"log": [price(state["text"], PASSWORD)]}))),
    )
    return Supervisor(graph, name=name, **options)


@pytest.mark.parametrize("content", [False, True])
def test_content_is_recorded_only_when_asked_for_and_is_masked(telemetry, content):
    shop(on_event=telemetry.listener(content=content), **blaming("choose")).run({"log": []})
    exported = telemetry.otlp()
    for text in ("teapot_xl", "Choose.", HINT, "[masked]"):
        assert (text in exported) == content, text
    assert KEY not in exported
    assert PASSWORD not in exported
    (failed, worked), step = telemetry.named("execute_tool price"), telemetry.named("buy")[1]
    assert failed.attributes["error.type"] == "KeyError"
    assert step.start_time <= worked.start_time <= worked.end_time - 10**7 <= step.end_time
    assert step.parent.span_id == telemetry.named("till")[1].context.span_id


@pytest.mark.parametrize("options", [{"policy": "observe"}, blaming("choose")])
@pytest.mark.parametrize("form", ["otlp", "sdk"])
def test_diagnose_reads_the_spans(telemetry, tmp_path, form, options):
    with telemetry.request():
        shop(on_event=telemetry.listener(content=True), **options).run({"log": []})
    file = tmp_path / "spans.json"
    lines = (span.to_json(indent=None) for span in telemetry.exporter.get_finished_spans())
    file.write_text(telemetry.otlp() if form == "otlp" else "\n".join(lines))
    trace = read_log(file)
    assert [step.node for step in trace.steps] == ["greet", "choose", "till", "buy"]
    assert trace.steps[1].model_calls[0].reply == "teapot_xl"
    result = CliRunner().invoke(app, ["diagnose", str(file), "--json"])
    assert json.loads(result.stdout)["suspects"][0]["agent"] == "choose"


def test_concurrent_runs_keep_their_own_traces(telemetry):
    supervisor = shop(on_event=telemetry.listener(), **blaming("choose"))

    async def serve():
        with telemetry.request():
            return await supervisor.arun({"log": []})

    async def main():
        return await asyncio.gather(*(serve() for _ in range(4)))

    assert {run.status for run in asyncio.run(main())} == {"recovered"}
    first, *others = telemetry.tree()
    assert others == [first] * 3
    assert len(set(Counter(s.context.trace_id for s in telemetry.started).values())) == 1


def test_a_pause_ends_the_spans_and_a_resume_begins_new_ones(telemetry):
    graph = chain(Nodes()("ask", lambda state: {"text": interrupt("Ready?")}))
    supervisor = Supervisor(graph, name="w", on_event=telemetry.listener(content=True))
    run = supervisor.run({"log": []}, thread())
    assert all(span.end_time for span in telemetry.started)
    supervisor.resume(run.id, answer="yes")
    spans = telemetry.named("invoke_workflow w")
    assert [span.attributes["recovery.run.status"] for span in spans] == ["paused", "succeeded"]
    assert {span.attributes["recovery.run.id"] for span in spans} == {run.id}
    assert all(span.status.is_ok for span in telemetry.started)


def test_an_approved_repair_gets_its_attempt(telemetry):
    supervisor = shop(on_event=telemetry.listener(), **blaming("choose", mode="approve"))
    supervisor.resume(supervisor.run({"log": []}).id, decision="approve")
    parts = [[part[0] for part in run[1:]] for run in telemetry.tree()]
    assert parts == [["attempt", "diagnosis"], ["attempt"]]


def test_a_cancelled_run_leaks_no_span(telemetry):
    async def main():
        entered = asyncio.Event()

        async def wait(state):
            await scripted(lambda prompt: "Soon.").ainvoke("When?")
            entered.set()
            await asyncio.Event().wait()

        graph = StateGraph(State).add_node(wait).add_edge(START, "wait").compile()
        task = asyncio.create_task(Supervisor(graph, name="w", on_event=listener).arun({}))
        await entered.wait()
        task.cancel()
        await asyncio.wait([task])

    listener = telemetry.listener()
    asyncio.run(main())
    assert telemetry.tree() == [("invoke_workflow w", ("attempt", ("wait", ("chat Scripted",))))]
    assert telemetry.started[0].attributes["recovery.run.status"] == "stopped"
    assert listener._runs == {}


def test_spans_have_the_attributes_that_the_conventions_require(telemetry):
    shop(on_event=telemetry.listener(), **blaming("choose")).run({"log": []}, thread())
    required = {
        "invoke_workflow": {"gen_ai.workflow.name"},
        "chat": {"gen_ai.provider.name", "gen_ai.request.model", "gen_ai.conversation.id"},
        "execute_tool": {"gen_ai.tool.name"},
    }
    spans = [span for span in telemetry.started if span.name.split()[0] in required]
    assert {span.attributes["gen_ai.operation.name"] for span in spans} == required.keys()
    for span in spans:
        assert span.attributes.keys() >= required[span.name.split()[0]]
        assert ("error.type" in span.attributes) is not span.status.is_ok
