"""What the detectors make of single replies: those that are faulty, and their healthy twins."""

import pytest

from recovery.detect import detect_in_log, findings_in_log
from recovery.errors import UsageError
from recovery.values import ModelCall, Step, ToolCall, Trace

CALL = '{"name": "get_depot", "arguments": {"town": "Malmo"}}'


def trace_of(reply, task="Which gate?", tools=("get_depot",), **fields):
    prompt = [{"role": "user", "content": task}]
    call = ModelCall(reply=reply, prompt=prompt, tools=tools, **fields)
    return Trace(steps=[Step(index=0, node="model", model_calls=[call])])


def found(*arguments, **options):
    return [finding.detector for finding in findings_in_log(trace_of(*arguments, **options))]


@pytest.mark.parametrize(
    "reply",
    [
        # As granite-3.3-2b-instruct wrote them.
        '[{"call": {"name": "get_depot", "arguments": {"town": "Malmo"}}}]',
        '{"calls": [{"type": "get_depot", "parameters": {"town": "Malmo"}}]}',
        '[{"call": {"function": "get_depot", "parameters": {"town": "Malmo"}}, "data": {"depot": ',
        # The chat templates of open models.
        f"<tool_call>\n{CALL}\n</tool_call>",
        f"<|tool_call|>[{CALL}]",
        f"<|python_tag|>{CALL}",
        f"[TOOL_CALLS] [{CALL}]",
        '[TOOL_CALLS]get_depot[ARGS]{"town": "Malmo"}',
        '<function=get_depot>{"town": "Malmo"}</function>',
        '<function_calls><invoke name="get_depot"><parameter name="town">Malmo</parameter>',
        'commentary to=functions.get_depot json{"town": "Malmo"}',
        "<tool_call>get_depot\n<arg_key>town</arg_key><arg_value>Malmo</arg_value></tool_call>",
        '```tool_code\nprint(default_api.get_depot(town="Malmo"))\n```',
        '[get_depot(town="Malmo")]',
        # Plainer forms.
        CALL,
        f"```json\n{CALL}\n```",
        f"{'The depot matters here. ' * 12}Let me call it:\n{CALL}",
        '{"action": "get_depot", "town": "Malmo"}',
        '{"get_depot": {"town": "Malmo"}}',
        'get_depot {"town": "Malmo"}',
        'Looking it up: get_depot(town="Malmo")',
        "<get_depot><town>Malmo</town></get_depot>",
        "Thought: I need the depot.\nAction: get_depot\nAction Input: Malmo",
    ],
)
def test_a_call_written_as_text(reply):
    failure = detect_in_log(trace_of(reply))
    assert (failure.kind, failure.tool) == ("call_as_text", "get_depot")


@pytest.mark.parametrize(
    ("reply", "options"),
    [
        ("I used get_depot, and the gate is 12.", {}),
        ('I called get_depot(town="Malmo"), and it says gate 12.', {}),
        (f"For example, you can send:\n```json\n{CALL}\n```", {}),
        ('```python\ndef main():\n    get_depot(town="Malmo")\n```', {}),
        ('{"name": "get_depot", "description": "Look up a depot."}', {}),
        ('{"tool": "get_depot", "result": "gate 12"}', {}),
        ('{"name": "Ann", "arguments": {"town": "Malmo"}}', {}),
        ("Models wrap a call of get_depot in `<tool_call>`, for example.", {}),
        (CALL, {"task": "Show me the JSON for a look-up of Malmo."}),
        (f"<tool_call>{CALL}</tool_call>", {"tools": ()}),
        ("Action: get_depot\nAction Input: Malmo", {"task": "Reply with Action: and a tool."}),
    ],
)
def test_talk_of_a_tool_is_no_call(reply, options):
    assert found(reply, **options) == []


def test_a_written_call_that_the_workflow_makes_itself():
    trace = trace_of(CALL)
    trace.steps.append(Step(index=1, node="run", turn=1, tool_calls=[ToolCall(tool="get_depot")]))
    assert findings_in_log(trace) == []


@pytest.mark.parametrize(
    "reply",
    [
        "The gate is the gate of the depot. " * 30,
        "Here it is. " + "no " * 200,
        "Intro.\n" + "First look here.\nThen look there.\n" * 20 + "That is all.",
    ],
)
def test_repetition(reply):
    assert found(reply) == ["repetition"]


@pytest.mark.parametrize(
    ("reply", "task"),
    [
        ("I must not talk in class.\n" * 50, "Write that line 50 times."),
        ("positive\n" * 200, "Label each review."),
        ("[" + "0, " * 300 + "0]", "Give the vector."),
        ("Title\n" + "=" * 400, "Make a heading."),
        ("| a | n/a | n/a |\n" * 40, "Make a table."),
        ("```\n" + "x = x + 1\n" * 40 + "```", "Unroll the loop."),
        ("".join(f"Row {n} has no issues that I found.\n" for n in range(60)), "Check each row."),
        (
            "retrying the connection now\n" * 40,
            "Quote this:\n" + "retrying the connection now\n" * 40,
        ),
    ],
)
def test_what_repeats_by_right(reply, task):
    assert found(reply, task) == []


@pytest.mark.parametrize(
    ("task", "warned"),
    [
        ("Save the note.", True),
        ("Save the note. Reply with nothing but its id.", True),
        ("Save the note and say nothing.", False),
        ("Save the note. Do not reply.", False),
        ("Save the note silently.", False),
    ],
)
def test_an_empty_reply(task, warned):
    assert found(" ", task) == ["empty_reply"] * warned
    assert detect_in_log(trace_of(" ", task)) is None


def test_a_reply_that_a_log_lacks_is_not_empty():
    assert found("", unlogged=True) == []


def test_levels_and_bad_arguments():
    assert detect_in_log(trace_of(""), levels={"empty_reply": "repair"}).kind == "empty_reply"
    assert findings_in_log(trace_of(CALL), levels={"call_as_text": "off"}) == []
    with pytest.raises(UsageError, match="read_log"):
        detect_in_log("log.json")
    with pytest.raises(UsageError, match="no detector"):
        detect_in_log(Trace(), levels={"emtpy": "off"})
    with pytest.raises(UsageError, match="off, warn or repair"):
        detect_in_log(Trace(), levels={"loop": "stop"})
