"""What each tracing service and framework writes, and what happens where a log holds too little."""

import json

import pytest
from langsmith.types import Run as LangSmithRun

from recovery.errors import UsageError
from recovery.logs import diagnose, read_log
from recovery.logs.diagnosis import failure_of
from tests.logs.samples import ASKS, GENAI_SPANS, LANGFUSE, batch, request, span

QUESTION = json.dumps([{"role": "user", "content": "Fare to Oslo?"}])
CHAT = {"gen_ai.operation.name": "chat"}
TOOL = {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": "fare"}
ASKING = {**CHAT, "gen_ai.input.messages": QUESTION, "gen_ai.output.messages": ASKS}


def saying(text, **attributes):
    reply = [{"role": "assistant", "parts": [{"type": "text", "content": text}]}]
    return {**CHAT, "gen_ai.output.messages": json.dumps(reply), **attributes}


def siblings(*attributes):
    return [span(number, None, "call", each) for number, each in enumerate(attributes, 1)]


def model_calls(trace):
    return [call for step in trace.steps for call in step.model_calls]


def tool_calls(trace):
    return [call for step in trace.steps for call in step.tool_calls]


def reasons(path, **options):
    return " ".join(f"{each.kind} {each.reason}" for each in diagnose(path, **options).suspects)


def observation(number, parent, name, kind="SPAN", **fields):
    return {
        "id": f"o{number}",
        "traceId": "t1",
        "parentObservationId": f"o{parent}" if parent else None,
        "name": name,
        "type": kind,
        "startTime": f"2025-01-01T00:00:{number:02}Z",
        **fields,
    }


# Results and replies that a log does not hold


@pytest.mark.parametrize(
    "recorded",
    [
        {"gen_ai.tool.call.result": '{"eur": 120}'},
        {"gcp.vertex.agent.tool_response": '{"eur": 120}', "gcp.vertex.agent.llm_response": "{}"},
        {"gen_ai.output": '{"eur": 120}'},
        {"ai.toolCall.result": '{"eur": 120}'},
        {"output.value": '{"id": "a", "name": "fare", "response": {"eur": 120}}'},
        {"output.value": json.dumps({"content": [{"type": "text", "text": '{"eur": 120}'}]})},
    ],
)
def test_a_result_is_read_wherever_its_framework_puts_it(write, recorded):
    path = write(siblings(ASKING, TOOL | recorded, saying("It costs 120 EUR.")))

    [call] = tool_calls(read_log(path))

    assert (call.result, call.unlogged) == ('{"eur": 120}', False)
    assert "invented" not in reasons(path)


@pytest.mark.parametrize(
    "recorded",
    [
        {},
        {"acme.tool.answer": "120"},
        {"gcp.vertex.agent.tool_response": "{}"},
        {"output.value": "__REDACTED__"},
    ],
)
@pytest.mark.parametrize("failure", [None, "The fare 120 is wrong"])
def test_a_result_that_cannot_be_read_is_no_evidence(write, recorded, failure):
    path = write(siblings(ASKING, TOOL | recorded, saying("It costs 120 EUR.")))

    assert tool_calls(read_log(path))[0].unlogged
    assert "step 1" in diagnose(path).warnings[0]
    for charge in ("invented", "empty", "nothing before", "first to write"):
        assert charge not in reasons(path, failure=failure)


@pytest.mark.parametrize("result", ["", "[]"])
def test_a_result_that_was_empty_is_evidence(write, result):
    recorded = {"gen_ai.tool.call.result": result}
    path = write(siblings(ASKING, TOOL | recorded, saying("It costs 120 EUR.")))

    assert diagnose(path).warnings == []
    assert "came back empty" in reasons(path)
    assert "nothing before" in reasons(path)


@pytest.mark.parametrize(("tool", "is_empty"), [("get_fare", True), ("save_fare", False)])
def test_none_is_an_empty_result_only_of_a_look_up(write, tool, is_empty):
    asking = {**ASKING, "gen_ai.output.messages": ASKS.replace("fare", tool)}
    ran = {**TOOL, "gen_ai.tool.name": tool, "gen_ai.tool.call.result": "null"}

    assert ("came back empty" in reasons(write(siblings(asking, ran)))) is is_empty


def test_a_call_without_a_time_among_timed_ones_is_reported(write):
    asked, answered = siblings(ASKING, saying("Hi"))

    trace = read_log(write([asked, {**answered, "startTimeUnixNano": None}]))

    assert "out of order" in trace.warnings[0]


def test_a_result_that_its_span_lacks_is_taken_from_the_next_prompt(write):
    shown = json.dumps([{"role": "tool", "tool_call_id": "a", "content": "Error: no such city"}])
    last = saying("Sorry.", **{"gen_ai.input.messages": shown})

    trace = read_log(write(siblings(ASKING, TOOL, last)))

    [call] = tool_calls(trace)
    assert (call.error.message, call.unlogged, trace.warnings) == (call.result, False, [])


def test_unknown_replies_are_neither_empty_nor_a_loop(write):
    silent = {**CHAT, "gen_ai.input.messages": QUESTION}
    path = write(siblings(*[ASKING, TOOL] * 12, silent))

    assert failure_of(read_log(path)).message == ""
    assert "empty" not in reasons(path)


def test_a_reply_whose_first_attributes_were_dropped_is_unknown(write):
    attributes = {"openinference.span.kind": "LLM", "input.value": "Hi"}
    attributes["llm.output_messages.7.message.content"] = "the end."

    assert model_calls(read_log(write(attributes)))[0].unlogged


def test_a_figure_from_the_prompt_is_not_invented(write):
    prompt = [{"role": "system", "content": "Fares are 120 EUR."}, *json.loads(QUESTION)]
    shown = {"gen_ai.input.messages": json.dumps(prompt)}

    assert "invented" not in reasons(write(saying("A single ticket costs 120 EUR.", **shown)))
    assert "invented" in reasons(write(saying("A single ticket costs 130 EUR.", **shown)))


# Jaeger and Tempo


def jaeger(*spans):
    def tags(pairs):
        return [{"key": key, "type": "string", "value": value} for key, value in pairs.items()]

    return {
        "traceID": "t1",
        "spans": [
            {
                "traceID": "t1",
                "spanID": f"s{number}",
                "operationName": name,
                "references": [
                    {"refType": "FOLLOWS_FROM", "traceID": "other", "spanID": "elsewhere"},
                    *[{"refType": "CHILD_OF", "traceID": "t1", "spanID": "s1"}] * (number > 1),
                ],
                "startTime": 1_700_000_000_000_000 + number * 10**6,
                "duration": 250_000,
                "tags": tags(attributes),
                "logs": [{"timestamp": 1, "fields": tags(fields)} for fields in logs],
            }
            for number, (name, attributes, *logs) in reversed([*enumerate(spans, 1)])
        ],
    }


@pytest.mark.parametrize("wrap", [lambda trace: {"data": [trace], "errors": None}, dict])
def test_jaeger(write, wrap):
    raised = {"event": "exception", "exception.type": "LookupError", "exception.message": "Osloo"}
    log = jaeger(
        ("invoke_agent booker", {"gen_ai.operation.name": "invoke_agent"}),
        ("GET", {"http.method": "GET", "http.status_code": 404, "error": True}),
        ("chat", ASKING),
        ("execute_tool fare", {**TOOL, "error": True}, raised),
    )

    trace = read_log(write(wrap(log)))

    assert [(step.node, step.agent, step.seconds) for step in trace.steps] == [
        ("chat", "booker", 0.25),
        ("fare", "booker", 0.25),
    ]
    error = tool_calls(trace)[0].error
    assert (error.type, error.message, trace.warnings) == ("LookupError", "Osloo", [])


@pytest.mark.parametrize("key", ["trace", "result"])
def test_otlp_from_a_query_api(write, key):
    assert read_log(write({key: batch(*GENAI_SPANS)})) == read_log(write(GENAI_SPANS))


# Pages


def langsmith_runs():
    node = {"langgraph_node": "booker", "langgraph_step": 1}
    runs = [("root", "CHAIN", [], None), ("booker", "CHAIN", ["root"], node)]
    runs.append(("fare", "TOOL", ["root", "booker"], node))
    return [
        LangSmithRun(
            id=name,
            name=name,
            run_type=kind,
            parent_run_ids=above,
            metadata=metadata,
            inputs={"city": "Osloo"},
            status="ERROR" if kind == "TOOL" else "SUCCESS",
            error_preview="LookupError: no airport" if kind == "TOOL" else None,
        ).model_dump(mode="json")
        for name, kind, above, metadata in runs
    ]


def page(runs, cursor=None):
    return {"items": runs, "next_cursor": cursor}


def test_langsmith_pages_make_one_trace(write):
    runs = langsmith_runs()

    trace = read_log(write([page(runs[2:], "more"), page(runs[:2])], lines=True))

    [step] = trace.steps
    assert (step.node, step.tool_calls[0].error.type) == ("booker", "LookupError")
    assert trace.warnings == []
    assert trace == read_log(write(runs))


@pytest.mark.parametrize(
    "log",
    [
        lambda runs: page(runs[:2], "more"),
        lambda runs: {"runs": runs[:2], "cursors": {"next": "more"}},
        lambda runs: page(runs[1:]),
        lambda runs: [page(runs[:1], "more"), page(runs[2:])],
        lambda _: {"data": LANGFUSE["observations"], "meta": {"page": 1, "totalPages": 2}},
        lambda _: {"data": LANGFUSE["observations"], "meta": {"cursor": "more"}},
    ],
)
def test_a_missing_page_is_reported(write, log):
    assert "every page" in diagnose(write(log(langsmith_runs()))).warnings[0]


def three_nodes(sign):
    """A page for each node; the first also holds the root. One `sign` tells of all three."""
    totals = {"children": {"child_run_ids": ["n1", "n2", "n3"]}, "tokens": {"total_tokens": 30}}
    pages = [[{"id": "root", "run_type": "CHAIN", **totals.get(sign, {})}], [], []]
    for at, runs in enumerate(pages, 1):
        metadata = {"langgraph_node": "ask", "langgraph_step": at} if sign == "steps" else {}
        run = {"id": f"n{at}", "name": "ask", "run_type": "LLM", "parent_run_ids": ["root"]}
        runs.append({**run, "metadata": metadata, "total_tokens": 10, "outputs": {"text": "Hi."}})
    return [page(pages[0], "second"), page(pages[1], "third"), page(pages[2])]


@pytest.mark.parametrize("sign", ["children", "tokens", "steps"])
def test_a_lost_middle_page_is_told_by_what_the_others_say_of_it(write, sign):
    pages = three_nodes(sign)

    assert read_log(write(pages)).warnings == []
    assert "every page" in read_log(write([pages[0], pages[2]])).warnings[0]


def test_a_query_that_selected_no_fields_is_told_which(write):
    with pytest.raises(UsageError, match=r"selects.*RUN_TYPE"):
        read_log(write(page([{"id": "root"}])))


# Frameworks


@pytest.mark.parametrize(
    ("counts", "tokens"),
    [
        ({"input": 20, "input_cache_read": 80, "output": 5, "output_reasoning": 60}, (100, 65)),
        ({"input": 100, "input_cache_read": 80, "output": 65, "total": 165}, (100, 65)),
    ],
)
def test_langfuse_counts_cached_and_reasoning_tokens_once(write, counts, tokens):
    log = [observation(1, None, "chat", "GENERATION", output="Hi", usageDetails=counts)]

    usage = model_calls(read_log(write(log)))[0].usage

    assert (usage.input_tokens, usage.output_tokens) == tokens


def test_langgraph_js_in_langfuse(write):
    result = {"content": "120 EUR", "tool_call_id": "a", "name": "fare"}
    serialised = {"lc": 1, "id": ["langchain_core", "messages", "ToolMessage"], "kwargs": result}
    start, tools = ({"langgraph_node": node} for node in ("__start__", "tools"))
    asked = {"role": "assistant", "tool_calls": [request("a", "fare", "{}")]}
    prompt = [asked, {"role": "fare", "content": "120 EUR"}]
    log = [
        observation(1, None, "LangGraph", input="Fare?"),
        observation(2, 1, "ChannelWrite<...>", input="Fare?", metadata=start),
        observation(3, 1, "tools", metadata=tools),
        observation(4, 3, "fare", input={"city": "Oslo"}, output=serialised, metadata=tools),
        observation(5, 1, "chat", "GENERATION", input=prompt, output="120 EUR"),
    ]

    trace = read_log(write(log))

    assert [step.node for step in trace.steps] == ["tools", "chat"]
    assert [(call.tool, call.result) for call in tool_calls(trace)] == [("fare", "120 EUR")]
    assert model_calls(trace)[0].prompt[-1]["role"] == "tool"


@pytest.mark.parametrize(
    "output",
    [
        [{"toolCallId": "a", "toolName": "fare", "input": '{"city": "Oslo"}'}],
        [{"tool.name": "fare", "tool.args": {"city": "Oslo"}}],
        [{"type": "tool_use", "id": "a", "name": "fare", "input": {"city": "Oslo"}}],
        {
            "role": "assistant",
            "content": json.dumps([request("a", "fare", '{"city": "Oslo"}')]),
            "finish_reason": "tool_calls",
        },
    ],
)
def test_a_reply_that_is_only_a_list_of_calls(write, output):
    [call] = model_calls(read_log(write([observation(1, None, "x", "GENERATION", output=output)])))

    assert call.reply == ""
    assert [(each.name, each.arguments) for each in call.tool_requests] == [
        ("fare", {"city": "Oslo"})
    ]


def test_each_step_of_vercels_loop_is_a_call(write):
    def generated(**response):
        return {"ai.operationId": "ai.generateText.doGenerate", "ai.prompt.messages": QUESTION} | {
            f"ai.response.{key}": value for key, value in response.items()
        }

    whole = {"gen_ai.operation.name": "chat", "ai.prompt": "Fare?", "ai.response.text": "120"}
    asked = json.dumps([{"toolCallId": "a", "toolName": "fare", "input": "{}"}])
    ran = {"ai.operationId": "ai.toolCall", "ai.toolCall.name": "fare", "ai.toolCall.result": "120"}
    log = [
        span(1, None, "ai.generateText", whole),
        span(2, 1, "first", generated(toolCalls=asked, finishReason="tool-calls")),
        span(3, 1, "tool", ran),
        span(4, 1, "second", generated(text="It co", finishReason="content-filter")),
    ]

    trace = read_log(write(log))

    assert [step.node for step in trace.steps] == ["first", "fare", "second"]
    assert [(call.reply, call.ending) for call in model_calls(trace)] == [
        ("", "complete"),
        ("It co", "filtered"),
    ]


def test_an_agent_inside_a_model_calls_span_makes_calls_of_its_own(write):
    agent = {"gen_ai.operation.name": "invoke_agent"}
    log = [span(1, None, "hand over", ASKING), span(2, 1, "billing", agent)]

    trace = read_log(write([*log, span(3, 2, "answer", ASKING)]))

    assert [(step.node, step.agent) for step in trace.steps] == [
        ("hand over", "hand over"),
        ("answer", "billing"),
    ]


def test_a_frameworks_error_survives_the_client_span_inside_it(write):
    failed = span(1, None, "outer", ASKING, status={"code": 2, "message": "could not parse"})

    [call] = model_calls(read_log(write([failed, span(2, 1, "inner", ASKING)])))

    assert call.error.message == "could not parse"


def test_adk_spans_without_a_client_instrumented(write):
    asked = {"contents": [{"role": "user", "parts": [{"text": "Fare to Oslo?"}]}]}
    said = {"content": {"role": "model", "parts": [{"text": "It"}]}, "finish_reason": "MAX_TOKENS"}
    call = {
        "gen_ai.request.model": "gemini",
        "gcp.vertex.agent.llm_request": json.dumps(asked),
        "gcp.vertex.agent.llm_response": json.dumps(said),
    }
    batch_of_calls = {**TOOL, "gen_ai.tool.name": "(merged tools)"}
    log = [span(1, None, "agent_run [booker]", {}), span(2, 1, "call_llm", call)]

    trace = read_log(write([*log, span(3, 1, "execute_tool", batch_of_calls)]))

    [step] = trace.steps
    assert (step.agent, trace.inputs, step.model_calls[0].cut_off) == (
        "booker",
        "Fare to Oslo?",
        True,
    )


def test_beeais_events_make_one_call_each(write):
    model, tool = ({"openinference.span.kind": kind} for kind in ("LLM", "TOOL"))
    tokens = {
        f"llm.output_messages.{n}.message.content": t for n, t in enumerate(["Os", "lo", " it"])
    }
    events = [
        ("backend.chat.start-1", {**model, "input.value": "Fare?"}),
        ("backend.chat.success-1", model | tokens),
        ("backend.chat.finish-1", model),
        ("tool.fare.start-1", {**tool, "tool.parameters": '{"city": "Oslo"}'}),
        ("tool.fare.finish-1", tool),
        ("tool.fare.success-1", {**tool, "output.value": "120"}),
        ("agent.react.update-1", {"openinference.span.kind": "AGENT", "output.value": "120"}),
    ]
    log = [span(1, None, "beeai-framework-main", {})]

    trace = read_log(write(log + [span(n, 1, *event) for n, event in enumerate(events, 2)]))

    asked, ran = trace.steps
    assert asked.model_calls[0].reply == "Oslo it"
    assert (ran.tool_calls[0].arguments, ran.tool_calls[0].result) == ({"city": "Oslo"}, "120")


def test_spans_without_a_trace_id_are_told_apart_by_their_conversation(write):
    log = [saying("Hi", **{"gen_ai.conversation.id": name}) for name in ("c1", "c2")]

    with pytest.raises(UsageError, match="#1 c1, #2 c2"):
        read_log(write(log))
