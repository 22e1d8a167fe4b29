"""A failed repair changes the ranking."""

import pytest

from recovery import Supervisor
from recovery.attribution import Context
from recovery.attribution.evidence import evidence
from recovery.values import Attempt, Change, Failure, ModelCall, Repair, Step, Trace
from tests.evidence.kit import agent, chain, model
from tests.evidence.test_pipelines import State

WRONG = Failure(kind="verifier", message="")


def pipeline(*replies):
    steps = [
        Step(
            index=n,
            node=f"n{n}",
            lane=f"n{n}",
            turn=n + 1,
            input={f"k{n - 1}": replies[n - 1]} if n else {},
            output={f"k{n}": reply},
            model_calls=[ModelCall(reply=reply)],
        )
        for n, reply in enumerate(replies)
    ]
    return Trace(steps=steps)


def after_guiding(step, before, after, failures=(WRONG, WRONG)):
    repair = Repair(
        action="revise_prompt", steps=(step,), changes=[Change(step=step, guidance="!")]
    )
    context = Context(earlier=[Attempt(trace=before, failure=failures[0])], repair=repair)
    return evidence(after, failures[1], context).suspects


@pytest.mark.parametrize(("first", "note"), [("a", "same output"), ("other", "output changed")])
def test_a_repaired_step_drops_behind_the_others(first, note):
    before = pipeline("a", "b", "c")
    assert evidence(before, WRONG, Context()).suspects[0].step == 0
    suspects = after_guiding(0, before, pipeline(first, "b", "c"))
    assert suspects[-1].step == 0
    assert note in suspects[-1].evidence[-1]


def test_strong_evidence_survives_one_failed_repair_but_is_no_longer_decisive():
    trace, failure = pipeline("a", "fee 75", "fee 75"), Failure(kind="verifier", message="got 75")
    assert evidence(trace, failure, Context()).suspects[0].confidence >= 0.8
    top = after_guiding(1, trace, trace, (failure, failure))[0]
    assert top.step == 1
    assert top.confidence < 0.8


def test_when_the_failure_moves_on_so_does_the_blame():
    failures = [Failure(kind="verifier", message=text) for text in ("fee 75", "city Sydney")]
    before, after = pipeline("75", "Sydney", "75 Sydney"), pipeline("60", "Sydney", "60 Sydney")
    top = after_guiding(0, before, after, failures)[0]
    assert (top.step, top.confidence >= 0.8) == (1, True)


def test_a_run_recovers_when_the_first_suspect_was_only_fed_a_bad_input(tmp_path):
    measure = model(lambda seen: "7" if "rejected" in str(seen) else "seven")
    graph = chain(
        State,
        measure=lambda state: {"facts": measure.invoke(state["task"]).text},
        double=agent("facts", "brief", lambda facts: "14" if facts.startswith("7") else "99"),
        report=agent("brief", "draft", lambda brief: brief.split()[0]),
    )

    def verify(state):
        assert state["draft"] == "14", f"rejected: got {state['draft']}"

    run = Supervisor(graph, verify=verify, db=tmp_path / "runs.db").run({"task": "Measure it."})
    assert run.attempts[0].diagnosis.suspects[0].agent == "double"
    assert run.status == "recovered"
