import json
from collections import Counter
from dataclasses import replace

import pytest

from recovery.attribution import Context
from recovery.errors import UsageError
from recovery.evaluation import evaluate, fitting
from recovery.evaluation.cases import Label, load_cases
from recovery.evaluation.scores import wilson
from recovery.values import Category, Diagnosis, Suspect


def naming(*steps, rewind_to=None):
    def attributor(trace, failure, context):
        suspects = [
            Suspect(
                step=step,
                agent=trace.steps[step].agent,
                category="tool_call",
                reason="",
                confidence=0.5,
            )
            for step in steps
        ]
        return Diagnosis(suspects=suspects, rewind_to=rewind_to)

    return attributor


def scored(data, attributor, **options):
    return evaluate(data, method="mine", attributors={"mine": attributor}, **options)


def test_steps_are_compared_as_integers_and_agents_by_folded_name(data):
    result = scored(data, naming(1, 3, 5, 10))

    scores = result.overall.method
    assert [(subset.name, subset.cases) for subset in result.subsets] == [("one", 6), ("two", 6)]
    assert (scores.exact_step.hits, scores.top_3.hits, scores.agent.hits) == (4, 4, 4)
    assert (scores.rewind.hits, scores.category) == (12, None)


def test_the_rewind_point_is_the_diagnosis_own_else_its_best_suspect(data):
    plain = scored(data, naming(10, 1)).overall.method
    deeper = scored(data, naming(10, 1, rewind_to=0)).overall.method

    assert (plain.top_3.hits, plain.rewind.hits, plain.kept) == (12, 8, pytest.approx(10 / 12))
    assert (deeper.rewind.hits, deeper.kept) == (12, 0)


def test_abstaining_and_breaking_down_count_as_wrong(data):
    for attributor, cause in [(naming(), "abstained"), (naming(99), "no_answer")]:
        overall = scored(data, attributor).overall

        assert overall.missing == {cause: 12}
        assert (overall.method.top_3.hits, overall.method.top_3.of) == (0, 12)
        assert overall.method.rewind.hits == 0


def test_trivial_rules_are_scored_on_the_same_logs(data):
    result = scored(data, naming(1), limit=6)

    exact = {name: rule.exact_step.hits for name, rule in result.overall.trivial.items()}
    assert [subset.cases for subset in result.subsets] == [3, 3]
    assert exact == pytest.approx(
        {"random step": 0.5, "always step 1": 4, "first worker turn": 4, "last step": 0}
    )
    assert result.overall.trivial["last step"].top_3.hits == 2


@pytest.mark.parametrize(
    ("hits", "of", "low", "high"), [(0, 10, 0, 0.2775), (5, 10, 0.2366, 0.7634), (1, 1, 0.2065, 1)]
)
def test_wilson_intervals(hits, of, low, high):
    rate = wilson(hits, of)

    assert (rate.low, rate.high) == pytest.approx((low, high), abs=1e-4)


def test_agentrx_labels_are_joined_and_counted_from_zero(agentrx):
    cases = load_cases(agentrx)

    assert [(case.label, case.passed) for case in cases] == [
        (Label(2, "Assistant", Category.TOOL_CALL), False),
        (Label(1, "user", Category.UNKNOWN), False),
        (None, False),
        (None, True),
    ]
    assert load_cases(agentrx / "failed.json") == cases[:3]


def test_detectors_are_counted_on_passing_and_failed_runs(agentrx):
    result = scored(agentrx, naming(2))

    [found] = result.detection
    assert (found.passing_stopped.hits, found.passing_stopped.of) == (0, 1)
    assert (found.failed_caught.hits, found.failed_caught.of) == (1, 3)
    assert (result.overall.method.category.hits, result.overall.cases) == (1, 2)
    assert "no label" in result.warnings[0]


def test_a_label_outside_its_log_is_refused(data):
    path = data / "two" / "3.json"
    path.write_text(json.dumps({**json.loads(path.read_text()), "mistake_step": "12"}))

    with pytest.raises(UsageError, match=r"3\.json: `mistake_step` is '12'.*0 to 11"):
        load_cases(data)


def memorise(training, context):
    """A fit that is perfect on any question it was trained on, and abstains on the others."""
    known = {case.trace.inputs.partition(" of ")[0]: case.label.step for case in training}

    def recall(trace, failure, context):
        question = trace.inputs.partition(" of ")[0]
        return naming(*[known[question]] if question in known else [])(trace, failure, context)

    return replace(context, attributors={"mine": recall})


def test_no_question_is_scored_by_a_fit_that_saw_it(data, monkeypatch):
    fitter = fitting.Fitter("memory", memorise, lambda _: True)
    monkeypatch.setattr(fitting, "FITTERS", [fitter])
    shipped = memorise(load_cases(data), Context()).attributors["mine"]

    honest, leaky = scored(data, shipped), scored(data, shipped, folds=None)

    assert (honest.refitted, honest.folds) == (["memory"], 5)
    assert honest.overall.missing == {"abstained": 12}
    assert leaky.overall.method.exact_step.hits == 12
    assert "not cross-validated" in leaky.warnings[0]


def test_the_public_data_loads_whole(public_data):
    cases = load_cases(public_data / "who_and_when")
    cases += load_cases(public_data / "agentrx_tau_retail")

    assert Counter((case.subset, case.label is not None) for case in cases) == {
        ("Algorithm-Generated", True): 69,
        ("Hand-Crafted", True): 33,
        ("agentrx_tau_retail", True): 29,
        ("agentrx_tau_retail", False): 73,
    }
    assert len({case.id for case in cases}) == len(cases)
