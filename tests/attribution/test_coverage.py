import random

import pytest

from recovery.attribution import Context, attribute
from recovery.attribution.examples import Example
from recovery.attribution.research.coverage import calibrate, dump_calibration, threshold
from recovery.errors import UsageError
from recovery.evaluation.cases import Case, Label
from recovery.evaluation.fitting import refit
from tests.attribution.traces import WRONG, chat


def late_failures(seed, count):
    pick = random.Random(seed)
    lengths = [pick.randrange(10, 30) for _ in range(count)]
    return [Example(chat(n, None, words=2), WRONG, pick.randrange(n // 2, n), "") for n in lengths]


def test_the_threshold_is_the_conformal_quantile():
    scores = [n / 10 for n in range(9, 0, -1)]
    assert [threshold(scores, share) for share in (0.5, 0.7, 0.9, 0.91)] == [0.5, 0.7, 0.9, None]
    assert threshold([], 0.5) is None


def test_fresh_failures_are_covered_without_rewinding_everything():
    context = Context(coverage=0.8, calibration=calibrate(late_failures(0, 100)))
    fresh = late_failures(1, 100)
    points = [attribute(example.trace, WRONG, context).rewind_to for example in fresh]
    assert sum(point <= e.step for point, e in zip(points, fresh, strict=True)) >= 72


def test_the_rewind_never_starts_after_the_methods_first_suspect(diagnose):
    assert diagnose(chat(), coverage=0.5, calibration=[0.0] * 9).rewind_to == 4
    assert diagnose(chat(), coverage=0.5, calibration=[1.0] * 9).rewind_to == 0
    assert diagnose(chat()).rewind_to is None


def test_too_little_calibration_rewinds_to_the_start_and_says_so():
    diagnosis = attribute(chat(), WRONG, Context(coverage=0.999))
    assert diagnosis.rewind_to == 0
    assert "too few" in diagnosis.warnings[-1]


def test_the_environment_names_another_calibration(tmp_path, monkeypatch, diagnose):
    file = tmp_path / "mine.json"
    monkeypatch.setenv("RECOVERY_CALIBRATION", str(file))
    file.write_bytes(dump_calibration([0.0] * 9))
    assert diagnose(chat(culprit=8), coverage=0.9).rewind_to == 8
    file.write_text("{}")
    with pytest.raises(UsageError, match=r"mine\.json.*recovery train coverage"):
        attribute(chat(), WRONG, Context(coverage=0.9))


def test_evaluation_calibrates_on_the_training_folds_alone():
    cases = [Case(str(n), chat(), Label(0, "planner"), str(n), "") for n in range(3)]
    assert refit(cases, Context(coverage=0.5)).calibration == [1.0] * 3
