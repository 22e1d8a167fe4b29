import json

import pytest
from langchain_core.load import dumpd
from langchain_core.messages import convert_to_messages, messages_to_dict

from recovery.errors import UsageError
from recovery.logs import diagnose, read_log
from tests.logs.samples import CHAT, GROUP_CHAT, request


def test_each_message_is_a_step_at_its_own_index(write):
    trace = read_log(write(CHAT))

    assert (trace.source, trace.inputs) == ("openai", "Fares to Oslo and Tromsø?")
    assert [(step.index, step.role) for step in trace.steps] == [
        (index, message["role"]) for index, message in enumerate(CHAT)
    ]
    assert [step.visit for step in trace.steps if step.lane == "assistant"] == [0, 1]
    assert trace.output == trace.steps[5].model_calls[0].reply == "Both cost 120 EUR."


def test_results_are_joined_to_their_requests_by_id(write):
    failed, worked = (step.tool_calls[0] for step in read_log(write(CHAT)).steps[3:5])

    assert (failed.tool, failed.arguments) == ("fare", {"city": "Tromso"})
    assert "no airport" in failed.error.message
    assert (worked.arguments, worked.result, worked.error) == ({"city": "Oslo"}, "120 EUR", None)


@pytest.mark.parametrize("arguments", ['{"city": "Os', "[1]", "{'city': 'Oslo'}"])
def test_arguments_that_do_not_parse_are_marked(write, arguments):
    log = [{"role": "assistant", "tool_calls": [request("a", "fare", arguments)]}]

    [asked] = read_log(write(log)).steps[0].model_calls[0].tool_requests

    assert asked.arguments == arguments
    assert "JSON" in asked.error


@pytest.mark.parametrize(
    ("result", "is_error"),
    [
        ("Error: not found", True),
        ("KeyError: 'city'", True),
        ('{"error": {"code": 500}}', True),
        ("Traceback (most recent call last):\n  ...\nOSError: gone", True),
        ('{"error": null, "rows": 3}', False),
        ("Error rates fell by half", False),
        ("The log mentions a ValueError: see below", False),
        ("exit code: 0", False),
        ('{"response_status": "Error", "message": "No data"}', True),
        ('{"success": false}', True),
        ('{"result": "Error: not found"}', True),
        ('{"content": [], "isError": true}', True),
        ('{"order": 7, "status": "failed"}', False),
        ('{"error": "none", "ok": true}', False),
    ],
)
def test_only_a_result_that_announces_an_error_is_one(write, result, is_error):
    [call] = read_log(write([{"role": "tool", "content": result}])).steps[0].tool_calls

    assert (call.error is not None) is is_error


def _anthropic():
    uses = [
        {"type": "tool_use", "id": "a", "name": "fare", "input": {"city": "Oslo"}},
        {"type": "tool_use", "id": "b", "name": "fare", "input": {"city": "Tromso"}},
    ]
    results = [
        {
            "role": "user",
            "content": [
                {
                    "type": "tool_result",
                    "tool_use_id": message["tool_call_id"],
                    "content": [{"type": "text", "text": message["content"]}],
                }
            ],
        }
        for message in CHAT[3:5]
    ]
    answer = {"role": "assistant", "content": [{"type": "text", "text": CHAT[5]["content"]}]}
    return [*CHAT[:2], {"role": "assistant", "content": uses}, *results, answer]


@pytest.mark.parametrize(
    "shape",
    [
        lambda: {"model": "m", "messages": CHAT},
        lambda: {"messages": CHAT[:5], "choices": [{"message": CHAT[5]}]},
        lambda: {
            "request": {"messages": CHAT[:5]},
            "response": {"choices": [{"message": CHAT[5]}]},
        },
        lambda: {"values": {"messages": [m.model_dump() for m in convert_to_messages(CHAT)]}},
        lambda: messages_to_dict(convert_to_messages(CHAT)),
        lambda: dumpd(convert_to_messages(CHAT)),
        _anthropic,
    ],
)
def test_dialects_read_alike(write, shape):
    assert read_log(write(shape())) == read_log(write(CHAT))


def test_responses_api_items(write):
    log = [
        {
            "role": "user",
            "content": [{"type": "input_text", "text": "Hi"}, {"type": "input_image"}],
        },
        {"type": "reasoning", "summary": []},
        {"type": "web_search_call", "status": "completed"},
        {
            "type": "function_call",
            "id": "f",
            "call_id": "a",
            "name": "fare",
            "arguments": '{"n":1}',
        },
        {"type": "function_call_output", "call_id": "a", "output": "120 EUR"},
    ]

    steps = read_log(write(log)).steps

    assert steps[0].output == "Hi\n[image]"
    assert steps[3].agent == "assistant"
    assert (steps[4].tool_calls[0].tool, steps[4].tool_calls[0].arguments) == ("fare", {"n": 1})


def test_a_tools_rows_are_kept_whole(write):
    rows = [{"type": "file", "name": "a.txt"}, {"text": "hello", "score": 1}]

    assert json.loads(read_log(write([{"role": "tool", "content": rows}])).steps[0].output) == rows


def test_group_chat_speakers(write):
    trace = read_log(write(GROUP_CHAT))

    assert (trace.source, trace.inputs) == ("who_and_when", GROUP_CHAT["question"])
    assert [(step.role, step.agent, step.goto) for step in trace.steps] == [
        ("user", "user", ()),
        ("assistant", "Manager", ()),
        ("assistant", "Manager", ("Coder",)),
        ("assistant", "Coder", ()),
        ("tool", "Shell", ()),
        ("assistant", "Assistant", ()),
    ]
    assert trace.steps[4].tool_calls[0].error.type == "NameError"


def test_speakers_are_named_alike_in_a_bare_list(write):
    history = GROUP_CHAT["history"][:3]

    assert read_log(write(history)).steps == read_log(write({"history": history})).steps


def test_labels_never_reach_a_trace(write):
    unlabelled = {key: GROUP_CHAT[key] for key in ("question", "history")}
    run = {"task_id": 1, "reward": 0, "info": {"answer": "SECRET"}, "traj": CHAT}

    assert read_log(write(GROUP_CHAT)) == read_log(write(unlabelled))
    assert read_log(write([run])) == read_log(write({"traj": CHAT}))


def answer(*parts):
    return [{"role": "assistant", "content": [*parts, {"type": "text", "text": "Oslo"}]}]


@pytest.mark.parametrize(
    ("part", "reply"),
    [
        ({"type": "Acme.TextReasoningContent", "content": {"protectedData": "CooKAY89"}}, "Oslo"),
        ({"type": "thinking", "thinking": "Hm.", "signature": "CooKAY89"}, "Hm.\nOslo"),
        ({"type": "compaction", "blob": "CooKAY89"}, "[compaction]\nOslo"),
        ({"inline_data": {"data": "CooKAY89"}}, "[file]\nOslo"),
    ],
)
def test_a_part_that_is_not_text_does_not_turn_a_reply_into_json(write, part, reply):
    assert read_log(write(answer(part))).output == reply


@pytest.mark.parametrize(
    ("parts", "result", "failed"),
    [
        (
            [
                {"type": "server_tool_call", "name": "search", "server_tool_call": {"q": "x"}},
                {"type": "server_tool_call_response", "server_tool_call_response": {"n": 1}},
            ],
            '{"n": 1}',
            False,
        ),
        ([{"type": "server_tool_call", "name": "search", "args": {"q": "x"}}], None, False),
        (
            [
                {"type": "server_tool_use", "id": "a", "name": "search", "input": {"q": "x"}},
                {
                    "type": "web_search_tool_result",
                    "tool_use_id": "a",
                    "content": [{"type": "web_search_result", "encrypted_content": "CooKAY89"}],
                },
            ],
            None,
            False,
        ),
        (
            [
                {
                    "type": "mcp_call",
                    "id": "a",
                    "name": "search",
                    "arguments": '{"q": "x"}',
                    "error": "down",
                }
            ],
            "down",
            True,
        ),
    ],
)
def test_a_tool_that_the_provider_ran_is_a_call_before_the_reply(write, parts, result, failed):
    ran, replied = read_log(write(answer(*parts))).steps[0].calls

    assert (ran.tool, ran.arguments, ran.result) == ("search", {"q": "x"}, result)
    assert (ran.unlogged, ran.error is not None) == (result is None, failed)
    assert (replied.reply, replied.tool_requests) == ("Oslo", [])


SAID = {"role": "assistant", "content": "It is"}


@pytest.mark.parametrize(
    ("response", "ending"),
    [
        ({"choices": [{"message": SAID, "finish_reason": "length"}]}, "cut_off"),
        (
            {"choices": [{"message": {**SAID, "refusal": "No."}, "finish_reason": "stop"}]},
            "refused",
        ),
        ({"body": {"choices": [{"message": SAID, "finish_reason": "stop"}]}}, "complete"),
        ({**SAID, "stop_reason": "max_tokens"}, "cut_off"),
        ({**SAID, "response_metadata": {"stopReason": "guardrail_intervened"}}, "filtered"),
        ({"output": {"message": SAID}, "stopReason": "max_tokens"}, "cut_off"),
        ({"message": SAID, "done_reason": "length"}, "cut_off"),
        ({"output": [SAID], "incomplete_details": {"reason": "max_output_tokens"}}, "cut_off"),
        (
            {"output": [], "text": {}, "incomplete_details": {"reason": "content_filter"}},
            "filtered",
        ),
        ({"candidates": [{"finishReason": "MALFORMED_FUNCTION_CALL"}]}, "malformed"),
        ({"promptFeedback": {"blockReason": "SAFETY"}}, "filtered"),
        (
            {"generations": [[{"text": "It", "generation_info": {"finish_reason": "length"}}]]},
            "cut_off",
        ),
    ],
)
def test_how_a_reply_ended_is_read_in_every_providers_form(write, response, ending):
    trace = read_log(write({"request": {"messages": CHAT[:2]}, "response": response}))

    [call] = trace.steps[2].model_calls
    assert call.ending == ending
    assert call.reply in ("It is", "It", "")


ROWS = [
    ("s1", "user", "Refund my kettle."),
    ("s2", "user", "Where is my parcel?"),
    ("s1", "assistant", "Refunded."),
    ("s2", "assistant", "On its way."),
]


@pytest.mark.parametrize(
    "row",
    [
        lambda name, message: {"session_id": name, **message},
        lambda name, message: {"conversationId": name, **message},
        lambda name, message: {"metadata": {"thread_id": name}, **message},
        lambda name, message: {"session": {"id": name}, **message},
        lambda name, message: {"user_id": name, **message},
        lambda name, message: {"sessionId": name, "type": "entry", "message": message},
    ],
)
@pytest.mark.parametrize("wrap", [list, lambda rows: {"messages": rows}])
def test_interleaved_sessions_are_never_merged(write, row, wrap):
    path = write(wrap([row(name, {"role": role, "content": text}) for name, role, text in ROWS]))

    with pytest.raises(UsageError, match="#1 s1, #2 s2"):
        read_log(path)
    steps = read_log(path, trace="s2").steps

    assert [step.output for step in steps] == ["Where is my parcel?", "On its way."]


@pytest.mark.parametrize(
    "ids",
    [
        lambda number: {"session_id": "s1", "trace_id": number // 2},
        lambda number: {"session_id": "s1"} if number else {},
        lambda number: {"run_id": number},
    ],
)
def test_ids_within_one_session_do_not_split_it(write, ids):
    log = [message | ids(number) for number, message in enumerate(CHAT)]

    assert read_log(write(log)) == read_log(write(CHAT))


@pytest.mark.parametrize(
    ("returned", "stated", "invented"),
    [
        ("34.5", "$34.50", False),
        ("34", "$34.00", False),
        ("1234.5", "$1,234.50", False),
        ("1234.5", "1.234,50 €", False),
        ("34.5", "34.50EUR", False),
        ("16.629999999999995", "$16.63", False),
        ("34.567", "$34.57", False),
        ("34.5", "$34.05", True),
        ("340", "$34", True),
        (None, "$34.50", False),
    ],
)
def test_a_figure_in_another_spelling_is_not_invented(write, returned, stated, invented):
    result = {"role": "tool", "tool_call_id": "a", "content": f'{{"total": {returned}}}'}
    log = [
        {"role": "user", "content": "Please refund my kettle."},
        {"role": "assistant", "tool_calls": [request("a", "refund", "{}")]},
        *[result] * (returned is not None),
        {"role": "assistant", "content": f"I have refunded {stated} for your kettle."},
    ]

    suspects = diagnose(write(log)).suspects

    assert any("figures that nothing" in suspect.reason for suspect in suspects) is invented
