"""`auto` and users' attributors. Evidence is fixed here, so that its tuning changes nothing."""

import pytest

import recovery.attribution.evidence
from recovery.attribution import Context, attribute
from recovery.attribution.dispatch import check_method
from recovery.errors import UsageError
from recovery.values import Attempt, Category, Change, Diagnosis, Repair, Suspect, Trace, Usage
from tests.attribution.server import reply
from tests.attribution.traces import WRONG, chat


def suspect(step, confidence=0.4, category=Category.PLANNING):
    return Suspect(step=step, agent="a", category=category, reason="Odd.", confidence=confidence)


@pytest.fixture
def leads(monkeypatch):
    found = [suspect(7), suspect(2, 0.2)]
    monkeypatch.setattr(
        recovery.attribution.evidence, "evidence", lambda *_: Diagnosis(suspects=list(found))
    )
    return found


def steps(diagnosis):
    return [suspect.step for suspect in diagnosis.suspects]


def test_without_a_judge_it_is_evidence(leads):
    assert attribute(chat(), WRONG) == Diagnosis(suspects=leads)


def test_decisive_evidence_costs_nothing(server, diagnose, leads):
    leads[0] = suspect(7, 0.8)
    assert diagnose(chat(live=True), "auto") == Diagnosis(suspects=leads)
    assert server.requests == []


def test_a_failed_repair_ends_decisiveness_and_the_judge_hears_of_it(server, diagnose, leads):
    leads[0] = suspect(7, 0.9)
    # The earlier trace lacked a step, so the same step had another index there.
    before = chat(live=True).branch([1, 2, 3, 4, 5, 6, 7, 8])
    changes = [Change(step=6, guidance="Round to cents.")]
    repair = Repair(action="revise_prompt", suspect=suspect(6), changes=changes)
    found = diagnose(chat(live=True), "auto", earlier=[Attempt(trace=before)], repair=repair)
    assert steps(found) == [4, 7, 2]
    assert (
        "revise_prompt of step 7, with the guidance «Round to cents.»" in server.requests[0].prompt
    )


def test_the_judge_weighs_the_leads_and_they_stay_behind_its_own(server, diagnose, leads):
    diagnosis = diagnose(chat(live=True), "auto")
    assert "Checks suspect step 7 (40%)" in server.requests[0].prompt
    assert (steps(diagnosis), diagnosis.method) == ([4, 7, 2], "evidence+all-at-once")
    assert diagnosis.suspects[0].guidance == "Add the numbers again."
    assert diagnosis.suspects[0].confidence < 0.8


def test_in_a_log_the_judge_decides_a_close_call_and_overturns_no_clear_lead(diagnose, leads):
    leads[1] = suspect(4, 0.3)
    close = diagnose(chat(), "auto")
    assert (steps(close), close.warnings) == ([4, 7], [])

    leads[1] = suspect(4, 0.15)
    clear = diagnose(chat(), "auto")
    assert steps(clear) == [7, 4] and clear.suspects[1].confidence > 0.15
    assert "blames step 4" in clear.warnings[0]


def test_in_a_live_run_strong_evidence_stays_ahead_of_the_judge_alone(diagnose, leads):
    leads[0] = suspect(7, 0.75)
    assert steps(diagnose(chat(live=True), "auto")) == [7, 4, 2]


def test_agreement_raises_confidence_and_keeps_an_observed_category(diagnose, leads):
    leads[0] = suspect(4, 0.6, Category.TOOL_CALL)
    best = diagnose(chat(live=True), "auto").suspects[0]
    assert (best.category, best.guidance) == (Category.TOOL_CALL, "Add the numbers again.")
    assert best.confidence > 0.8


@pytest.mark.parametrize("live", [True, False])
def test_a_judges_obstacle_counts_only_if_evidence_has_nothing(server, diagnose, leads, live):
    server.answer = lambda request: reply(obstacle="unclear_intent")
    kept = diagnose(chat(live=live), "auto")
    assert (steps(kept), kept.abstained) == ([7, 2], None)
    assert "does not say enough" in kept.warnings[0]
    leads.clear()
    assert "does not say enough" in diagnose(chat(live=live), "auto").abstained


def test_a_long_trace_is_searched_if_the_budget_allows(server, diagnose, leads):
    trace = chat(60, 33, live=True, words=400, buried=True)
    searched = diagnose(trace, "auto")
    assert (searched.method, steps(searched)[0]) == ("evidence+search", 33)
    server.answer = lambda request: reply(2)
    frugal = diagnose(trace, "auto", tokens=6000)
    assert (frugal.method, frugal.usage.model_calls) == ("evidence+all-at-once", 1)
    assert frugal.usage.tokens <= 3000


def own(attributor):
    return attribute(chat(), WRONG, Context(method="mine", attributors={"mine": attributor}))


def test_a_users_attributor_is_used_and_named(leads):
    found = own(lambda trace, failure, context: Diagnosis(suspects=[suspect(len(trace.steps) - 1)]))
    assert (steps(found), found.method) == ([8], "mine")


@pytest.mark.parametrize(
    ("attributor", "saying"),
    [
        (lambda *_: 1 / 0, "ZeroDivisionError"),
        (lambda *_: None, "returned NoneType"),
        (lambda *_: Diagnosis(suspects=[suspect(9)]), "step 9"),
        (lambda *_: Diagnosis(suspects=[suspect(1)], rewind_to=-1), "step -1"),
    ],
)
def test_a_broken_attributor_leaves_evidence_in_force(leads, attributor, saying):
    found = own(attributor)
    assert steps(found) == [7, 2]
    assert saying in found.warnings[0]


def test_a_broken_attributors_usage_still_counts(leads):
    spent = Usage(model_calls=1, input_tokens=5)
    assert own(lambda *_: Diagnosis(suspects=[suspect(9)], usage=spent)).usage == spent


def test_misuse_is_refused_with_a_remedy():
    with pytest.raises(UsageError, match="Did you mean 'all-at-once'"):
        check_method("all_at_once")
    with pytest.raises(UsageError, match=r"needs a judge.*RECOVERY_MODEL"):
        attribute(chat(), WRONG, Context(method="panel"))
    with pytest.raises(UsageError, match="between 0 and 1"):
        attribute(chat(), WRONG, Context(coverage=80))


def test_an_empty_trace_has_no_suspects(server, diagnose):
    assert diagnose(Trace(), "panel").abstained == "No step ran."
    assert server.requests == []
