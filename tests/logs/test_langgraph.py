"""Dumps of a real graph's stream, and of a supervised run."""

import json

import pytest
from langchain_core.load import dumps
from typer.testing import CliRunner

from recovery import Supervisor
from recovery.cli.app import app
from recovery.errors import UsageError
from recovery.logs import diagnose, read_log, shown
from recovery.logs.diagnosis import failure_of
from tests.logs import workflow
from tests.report.runs import mended

INPUTS = {"messages": [("user", "Book my trip")], "city": "Oslo"}
SAVERS = [dumps, lambda chunk: json.dumps(chunk, default=lambda value: value.model_dump())]


def stream(write, save=dumps, **options):
    chunks = workflow.graph().stream(INPUTS, **{"stream_mode": "updates", **options})
    return write("\n".join(map(save, chunks)))


def calls(trace):
    return [
        (step.lane, getattr(call, "result", None) or call.reply or call.tool_requests[0].arguments)
        for step in trace.steps
        for call in step.calls
    ]


@pytest.mark.parametrize("save", SAVERS)
@pytest.mark.parametrize(
    "options", [{}, {"version": "v2"}, {"stream_mode": ["updates", "values"]}], ids=str
)
def test_updates_of_subgraphs_are_steps_inside_their_node(write, save, options):
    trace = read_log(stream(write, save, subgraphs=True, **options))

    assert trace.source == "langgraph_updates"
    assert [step.parent for step in trace.steps] == [None, None, 1, 1, 1]
    assert calls(trace) == [
        ("booker/model", {"city": "Oslo"}),
        ("booker/tools", "120 EUR"),
        ("booker/model", "The fare is 120 EUR."),
    ]
    assert trace.steps[3].tool_calls[0].arguments == {"city": "Oslo"}
    assert {suspect.agent for suspect in diagnose(trace).suspects} == {"booker"}


@pytest.mark.parametrize("options", [{}, {"stream_mode": ["updates"]}], ids=str)
def test_a_subgraphs_one_update_holds_its_calls(write, options):
    trace = read_log(stream(write, **options))

    assert [step.node for step in trace.steps] == ["plan", "booker"]
    assert [said for _, said in calls(trace)] == [
        {"city": "Oslo"},
        "120 EUR",
        "The fare is 120 EUR.",
    ]


def test_messages_that_were_printed_are_reported(write):
    path = stream(write, lambda chunk: json.dumps(chunk, default=str))

    assert "str()" in diagnose(path).warnings[0]


def test_plain_updates_and_pauses(write):
    log = [
        {"plan": {"city": "Oslo"}},
        {"__interrupt__": [{}]},
        {"price": {"eur": 999}},
        {"x": None},
    ]

    assert [step.node for step in read_log(write(log)).steps] == ["plan", "price", "x"]
    assert diagnose(write(log), failure="The fare 999 is wrong").suspects[0].agent == "price"


def test_a_node_that_says_the_same_again_made_another_call(write):
    log = [{"agent": {"messages": [{"role": "assistant", "content": "Thinking."}]}}] * 3

    assert len(calls(read_log(write(log)))) == 3


@pytest.fixture(scope="module")
def show(tmp_path_factory):
    db = tmp_path_factory.mktemp("shown") / "runs.db"
    run = mended(db=db)

    def show(*options):
        arguments = ["show", run.id, "--db", str(db), "--json", *options]
        return json.loads(CliRunner().invoke(app, arguments).stdout)

    show.run = run
    return show


@pytest.mark.parametrize("options", [(), ("--deltas",), ("--attempt", "1")], ids=str)
def test_a_shown_run_reads_as_the_attempt_that_failed(write, show, options):
    trace, first = read_log(write(show(*options))), show.run.attempts[0]

    assert failure_of(trace) == first.failure
    assert [step.model_dump() for step in trace.steps] == [
        step.model_dump() for step in first.trace.steps
    ]
    assert ("attempt 1 of 2" in " ".join(diagnose(trace).warnings)) is ("--attempt" not in options)


def test_deltas_of_a_long_history_expand_to_what_was_shown_whole(write, tmp_path):
    long = {**INPUTS, "messages": [("user", f"Book trip {n}. " * 40) for n in range(6)]}
    run = Supervisor(workflow.graph(), db=tmp_path / "runs.db").run(long)
    arguments = ["show", run.id, "--db", str(tmp_path / "runs.db"), "--json"]
    whole, deltas = (
        CliRunner().invoke(app, arguments + more).stdout for more in ([], ["--deltas"])
    )

    assert '"parts"' in deltas
    assert read_log(write(deltas)) == read_log(write(whole))


def test_another_attempt_can_be_chosen(write, show):
    trace = read_log(write(show("--deltas")), trace="#2")

    assert trace.steps == read_log(write(show("--attempt", "2"))).steps
    assert trace.steps[0].kept


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"index": 7}, "step 0 has index 7"),
        ({"parent": 0}, "parent 0"),
        ({"node": None}, "steps.0.node"),
        ({"input": {"base": 999}}, "delta does not fit"),
        ({"input": {"base": 1, "parts": [[0, shown.MAX_BYTES * 5]]}}, "expand too far"),
    ],
)
def test_an_altered_run_is_refused(write, show, change, cause):
    run = show("--deltas")
    run["attempts"][0]["trace"]["steps"][0] |= change

    with pytest.raises(UsageError, match=cause):
        read_log(write(run))


def test_one_shown_step_is_refused(write, show):
    with pytest.raises(UsageError, match="without --step"):
        read_log(write(show("--step", "0")))
