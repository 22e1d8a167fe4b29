import json

import pytest
from langchain_core.load import dumpd
from langchain_core.messages import convert_to_messages, messages_to_dict

from recovery.logs import read_log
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
