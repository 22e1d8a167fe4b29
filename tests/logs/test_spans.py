import json

import pytest

from recovery.errors import UsageError
from recovery.logs import diagnose, read_log
from recovery.logs.diagnosis import failure_of
from tests.logs import workflow
from tests.logs.samples import ASKS, GENAI_SPANS, LANGFUSE, batch, span

CHAT_SPAN = {"gen_ai.operation.name": "chat"}


def flat(run):
    yield {key: value for key, value in run.items() if key != "child_runs"}
    for child in run["child_runs"]:
        yield from flat(child)


@pytest.fixture(scope="module")
def exports():
    """One failing run of a real graph, as each kind of exporter writes it."""
    spans = workflow.openinference_spans("Osloo")
    root = workflow.langsmith_run("Osloo")
    ties = ("trace_id", "dotted_order")
    return {
        "otlp": [workflow.otlp(spans)],
        "otlp batches, one sent twice": [workflow.otlp([one]) for one in (*spans, spans[0])],
        "sdk json": [json.loads(one.to_json()) for one in spans],
        "langsmith tree": [root],
        "langsmith flat": list(flat(root))[::-1],
        "langsmith parent ids": [
            {key: value for key, value in run.items() if key not in ties} for run in flat(root)
        ],
    }


def test_a_real_graph_reads_alike_from_every_exporter(write, exports):
    for name, records in exports.items():
        trace = read_log(write(records, lines=True))

        assert trace.source == ("langsmith" if "langsmith" in name else "openinference")
        assert [(step.lane, step.parent, step.agent, step.status) for step in trace.steps] == [
            ("plan", None, "plan", "ok"),
            ("booker", None, "booker", "error"),
            ("booker/model", 1, "booker", "ok"),
            ("booker/tools", 1, "booker", "error"),
        ], name
        assert trace.inputs["city"] == "Osloo"
        assert trace.steps[0].goto == ("booker",)
        [asked], [called] = trace.steps[2].model_calls, trace.steps[3].tool_calls
        assert asked.usage.tokens == 14
        assert asked.tool_requests[0].arguments == called.arguments == {"city": "Osloo"}
        failure = failure_of(trace)
        assert (failure.step, failure.error.type) == (3, "ValueError")
        assert failure.error.message == "no airport is called Osloo"
        assert "Osloo" in diagnose(trace).model_dump_json()


def test_one_of_several_traces_is_chosen(write):
    spans = workflow.openinference_spans("Osloo", "Oslo")
    health_check = span(1, None, "GET /health", {"http.method": "GET"})
    path = write([batch(health_check), workflow.otlp(spans)], lines=True)

    with pytest.raises(UsageError, match=r"holds 2 traces.*--trace"):
        read_log(path)
    trace = read_log(path, trace="#2")

    assert trace.steps[3].tool_calls[0].result == "120 EUR"
    assert trace.steps[4].output["messages"][0]["content"] == "The fare is 120 EUR."
    assert trace.steps[4].visit == 1


def test_spans_recorded_with_content_hidden_are_refused(write):
    spans = workflow.openinference_spans("Oslo", hide_inputs=True, hide_outputs=True)

    with pytest.raises(UsageError, match="no content"):
        read_log(write(workflow.otlp(spans)))


@pytest.mark.parametrize(
    ("log", "source"),
    [
        (batch(*GENAI_SPANS), "otel_genai"),
        (GENAI_SPANS, "otel_genai"),
        (LANGFUSE, "langfuse"),
        ({**LANGFUSE["trace"], "observations": LANGFUSE["observations"]}, "langfuse"),
        ({"data": LANGFUSE["observations"]}, "langfuse"),
    ],
)
def test_calls_are_steps_in_the_order_in_which_they_ran(write, log, source):
    trace = read_log(write(log))

    model, tool = trace.steps
    assert (trace.source, trace.inputs) == (source, "Fare to Oslo?")
    assert (model.agent, model.model_calls[0].model) == ("booker", "small")
    assert model.model_calls[0].usage.tokens == 25
    assert model.model_calls[0].tool_requests[0].name == tool.node == "fare"
    assert tool.tool_calls[0].arguments == {"city": "Osloo"}
    assert (tool.error.type, tool.error.message) == ("LookupError", "no airport is called Osloo")


def test_messages_in_numbered_attributes_keep_their_order(write):
    attributes = {"gen_ai.completion.0.role": "assistant", "gen_ai.completion.0.content": "done"}
    for number in (10, 2, 1):
        attributes |= {f"gen_ai.prompt.{number}.role": "user"}
        attributes |= {f"gen_ai.prompt.{number}.content": str(number)}

    [call] = read_log(write(attributes)).steps[0].model_calls

    assert [message["content"] for message in call.prompt] == ["1", "2", "10"]
    assert call.reply == "done"


def test_messages_in_events(write):
    events = [
        {"name": "gen_ai.user.message", "attributes": {"content": "Hi"}},
        {"name": "gen_ai.choice", "attributes": {"message": '{"content": "Hello"}'}},
    ]

    trace = read_log(write(span(1, None, "chat", CHAT_SPAN, events=events)))

    assert (trace.inputs, trace.output) == ("Hi", "Hello")


def test_a_tool_without_a_span_is_found_in_the_next_prompt(write):
    answer = '[{"role": "tool", "tool_call_id": "a", "content": "Error: no such city"}]'
    spans = [
        span(1, None, "chat", {**CHAT_SPAN, "gen_ai.output.messages": ASKS}),
        span(2, None, "chat", {**CHAT_SPAN, "gen_ai.input.messages": answer}),
    ]

    [call] = read_log(write(spans)).steps[0].tool_calls

    assert (call.tool, call.arguments) == ("fare", {"city": "Osloo"})
    assert call.error


def test_a_call_recorded_by_two_libraries_counts_once(write):
    said = {**CHAT_SPAN, "gen_ai.output.messages": ASKS}

    trace = read_log(write([span(1, None, "outer", said), span(2, 1, "inner", said)]))

    assert [len(step.model_calls) for step in trace.steps] == [1]


@pytest.mark.parametrize(
    ("raised", "failure"),
    [
        ("GraphRecursionError('too many steps')", "too many steps"),
        ("GraphInterrupt(())", ""),
    ],
)
def test_the_whole_runs_error_is_its_failure_unless_it_paused(write, raised, failure):
    node = {"run_type": "chain", "name": "work", "outputs": {"n": 1}}

    trace = read_log(write({"run_type": "chain", "error": raised, "child_runs": [node]}))

    assert [step.node for step in trace.steps] == ["work"]
    assert failure in failure_of(trace).message
    assert bool(failure_of(trace).message) is bool(failure)


def test_a_providers_error_keeps_its_meaning(write):
    attributes = {**CHAT_SPAN, "gen_ai.prompt": "Hi", "error.type": "openai.RateLimitError"}

    assert failure_of(read_log(write(attributes))).error.condition == "rate_limit"


@pytest.mark.parametrize(
    ("name", "nodes", "tools", "tokens"),
    [
        ("exports/any-agent", 6, ["get_current_time", "write_file"], 1387),
        ("exports/jaeger", 3, ["helm_list_releases"], 3906),
        ("exports/tempo", 3, ["helm_list_releases"], 4777),
        ("langfuse/autogen", 1, [], 44),
        ("langfuse/beeai", 5, ["tool.search.wikipedia", "OpenMeteoTool"], 5542),
        ("langfuse/csharp", 5, ["get_custom_report", "final_result"], 8461),
        ("langfuse/koog", 4, ["HelloTool", "ByeTool"], 340),
        ("langfuse/langgraph-js", 3, ["get_weather"], 444),
        ("langfuse/vercel", 2, ["getWeather"], 147),
        ("langfuse/crewai", 3, [], 354),
        ("langfuse/google-adk", 4, ["say_hello"], 76),
        ("langfuse/langgraph-python", 3, ["Web-Search"], 234),
        ("langfuse/openai-agents", 3, ["get_weather"], 184),
        ("langfuse/pydantic-ai", 2, [], 127),
        ("otel/openinference_client_span_input", 1, [], 149),
        ("otel/openinference_client_span_tool", 1, [], 149),
        ("otel/otel_genai_client", 1, [], 149),
        ("otel/otel_genai_deprecated", 1, [], 149),
        ("otel/otel_genai_tool", 1, ["get_weather"], 0),
    ],
)
def test_public_exports(public_data, name, nodes, tools, tokens):
    [path] = (public_data / "traces").glob(f"{name}*.json")

    trace = read_log(path)

    calls = [call for step in trace.steps for call in step.model_calls]
    assert len(trace.steps) == nodes
    assert [call.tool for step in trace.steps for call in step.tool_calls] == tools
    assert sum(call.usage.tokens for call in calls) == tokens
    assert all(call.prompt for call in calls[:1])
    assert all(call.reply or call.tool_requests or "beeai" in name for call in calls)
    assert all(call.result for step in trace.steps for call in step.tool_calls)
    # These runs have no known fault, so only the ranking's form has a right answer.
    suspects = diagnose(path).suspects
    assert suspects
    assert [each.agent for each in suspects] == [trace.steps[each.step].agent for each in suspects]
    assert len({each.step for each in suspects}) == len(suspects)
    confidences = [each.confidence for each in suspects]
    assert confidences == sorted(confidences, reverse=True)
    assert 0 < sum(confidences) <= 1
