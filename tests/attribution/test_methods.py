"""Every method that asks a judge, against a scripted one that knows only its prompt."""

import threading

import pytest

from recovery.attribution import Context, attribute
from recovery.attribution.dispatch import METHODS, needs_judge
from recovery.values import Category, ModelCall, Step, ToolCall, ToolRequest, Trace
from tests.attribution.server import MISTAKE, careful_reader, reply
from tests.attribution.traces import WRONG, chat

every_method = pytest.mark.parametrize("method", list(filter(needs_judge, METHODS)))


@every_method
@pytest.mark.parametrize(("live", "culprit"), [(False, 0), (False, 7), (True, 4)])
def test_finds_the_planted_mistake(diagnose, method, live, culprit):
    trace = chat(culprit=culprit, live=live)
    diagnosis = diagnose(trace, method)
    best = diagnosis.suspects[0]
    assert (diagnosis.method, diagnosis.warnings) == (method, [])
    assert (best.step, best.agent) == (culprit, trace.steps[culprit].agent)
    assert (best.category, best.kind) == (Category.VERIFICATION, "invented_result")
    assert (best.evidence, best.guidance) == ((MISTAKE,), "Add the numbers again.")


@every_method
def test_a_log_of_76000_tokens_fits_a_window_of_4096(server, judge, diagnose, method):
    server.window, trace, small = 4096, chat(130, 10, words=590), judge()
    assert diagnose(trace, method, judge=small).suspects[0].step == 10
    assert small.window == 4096


@every_method
def test_an_unsure_judge_abstains_on_a_log_but_not_on_a_live_run(diagnose, method):
    of_log = diagnose(chat(4, None), method)
    assert (of_log.suspects, of_log.method) == ([], method)
    assert of_log.abstained
    live = chat(4, None, live=True)
    of_run = diagnose(live, method)
    assert of_run.suspects == attribute(live, WRONG).suspects != []
    assert of_run.abstained is None


@every_method
def test_an_obstacle_that_no_rewind_mends_leaves_no_suspects(server, diagnose, method):
    blocked = reply(obstacle="guardrail")
    server.answer = lambda r: blocked if '"suspects"' in r.question else careful_reader(r)
    diagnosis = diagnose(chat(4, None, live=True), method)
    assert (diagnosis.suspects, diagnosis.method) == ([], method)
    assert "guardrail" in diagnosis.abstained


@every_method
def test_nonsense_leaves_the_evidence_ranking(server, diagnose, method):
    server.answer = lambda request: "Forty-two."
    diagnosis = diagnose(chat(), method)
    assert diagnosis.suspects == attribute(chat(), WRONG).suspects
    assert "evidence ranking stands" in diagnosis.warnings[-1]


@every_method
def test_a_trace_of_one_step(diagnose, method):
    assert diagnose(chat(1, 0), method).suspects[0].step == 0


@pytest.mark.parametrize(
    ("method", "width"), [("panel", 3), ("hypotheses", 4), ("step-by-step", 4)]
)
def test_independent_questions_are_open_at_once(server, diagnose, method, width):
    together = threading.Barrier(width, timeout=20)

    def answer(request):
        if request in server.requests[:width]:
            together.wait()
        return careful_reader(request)

    server.answer = answer
    assert diagnose(chat(culprit=1), method).suspects[0].step == 1
    assert not together.broken


def test_step_by_step_hides_the_future_and_stops_at_the_first_mistake(server, judge, diagnose):
    diagnose(chat(culprit=2), "step-by-step", judge=judge(concurrency=1))
    assert [request.shown.count("\n[") for request in server.requests] == [0, 1, 2, 8]


def test_binary_search_asks_a_logarithm_of_questions(diagnose):
    diagnosis = diagnose(chat(64, 41), "binary-search")
    assert (diagnosis.suspects[0].step, diagnosis.usage.model_calls) == (41, 7)


def test_a_located_step_survives_a_failed_explanation(server, diagnose):
    server.answer = lambda r: "?" if '"suspects"' in r.question else careful_reader(r)
    diagnosis = diagnose(chat(), "binary-search")
    assert (diagnosis.suspects[0].step, diagnosis.suspects[0].category) == (4, Category.UNKNOWN)
    assert "no category" in diagnosis.warnings[0]


def test_hybrid_corrects_the_step_within_the_agent(server, diagnose):
    server.answer = lambda r: reply(7) if "Which step" in r.question else careful_reader(r)
    assert [suspect.step for suspect in diagnose(chat(), "hybrid").suspects] == [4, 7]


def test_the_panel_weighs_votes_drops_faint_ones_and_flags_dissent(server, diagnose):
    def answer(request):
        if "Trust no claim" in request.question:
            return reply(1, confidence=0.9)
        return {
            "suspects": reply(4, confidence=0.6)["suspects"] + reply(2, confidence=0.2)["suspects"]
        }

    server.answer = answer
    diagnosis = diagnose(chat(), "panel")
    assert [(s.step, round(s.confidence, 2)) for s in diagnosis.suspects] == [(4, 0.4), (1, 0.3)]
    assert "disagrees" in diagnosis.warnings[0]


def test_search_finds_what_the_overview_cuts(diagnose):
    trace = chat(60, 33, words=400, buried=True)
    assert diagnose(trace, "all-at-once").suspects == []
    assert diagnose(trace, "search").suspects[0].step == 33


def test_causal_follows_recorded_data_flow_past_unrelated_steps(server, diagnose):
    trace = chat(6, 1, live=True)
    for step in trace.steps[2:5]:
        step.output = {"aside": step.output["notes"]}

    server.answer = lambda request: careful_reader(request) | {"relies_on": []}
    assert diagnose(trace, "causal").suspects[0].step == 1
    assert [request.question[:14] for request in server.requests[:-1]] == [
        "Examine step 5",
        "Examine step 1",
    ]


def test_blame_on_a_tool_step_goes_to_the_model_that_asked(server, diagnose):
    asks = ModelCall(tool_requests=[ToolRequest(name="add", arguments={"a": 2})])
    steps = [
        Step(index=0, node="model", agent="clerk", model_calls=[asks]),
        Step(index=1, node="tools", turn=1, tool_calls=[ToolCall(tool="add", result=MISTAKE)]),
    ]
    server.answer = lambda request: reply(1, kind="bad_arguments")
    best = diagnose(Trace(steps=steps)).suspects[0]
    assert (best.step, best.agent, best.tool, best.category) == (0, "clerk", "add", "tool_call")


def test_an_invented_quotation_is_replaced_by_the_steps_own_words(server, diagnose):
    server.answer = lambda request: reply(2, quote="I never said this")
    assert diagnose(chat()).suspects[0].evidence == (chat().steps[2].output,)


def test_a_live_run_keeps_evidences_suspects_in_reserve(diagnose):
    trace = chat(live=True)
    leads = {suspect.step for suspect in attribute(trace, WRONG, Context()).suspects}
    assert {suspect.step for suspect in diagnose(trace).suspects} == leads | {4}
