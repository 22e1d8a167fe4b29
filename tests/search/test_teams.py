"""Faults that only guidance mends must stay cheap. The agents are scripted."""

from recovery import Supervisor
from tests.search.teams import team

SEEDS = range(30)


def guided_restart_calls(seed):
    told = []
    members = team(seed, note=lambda: "".join(told[-1:]))
    totals = []
    while len(totals) <= 5 and len(told) == len(totals):
        try:
            members.verify(members.graph.invoke({"notes": {}}))
        except (AssertionError, ValueError) as failure:
            told.append(f"\nAn earlier attempt failed: {failure}. This is try {len(told) + 2}.")
        totals.append(len(members.model.prompts))
    return totals[-1] - totals[0]


def supervise(seed, tmp_path, **options):
    members = team(seed, **options)
    with Supervisor(members.graph, verify=members.verify, db=tmp_path / f"{seed}.db") as healer:
        return healer.run({"notes": {}})


def test_a_failure_with_a_message_costs_far_less_than_a_guided_restart(tmp_path):
    runs = [supervise(seed, tmp_path) for seed in SEEDS]
    calls = sum(attempt.usage.model_calls for run in runs for attempt in run.attempts[1:])
    baseline = sum(map(guided_restart_calls, SEEDS))
    assert sum(run.status == "recovered" for run in runs) >= 0.95 * len(runs)
    assert calls <= 0.7 * baseline


def test_a_bare_false_is_mended_once_the_model_is_seen_to_repeat_itself(tmp_path):
    runs = [supervise(seed, tmp_path, wordless=True) for seed in SEEDS[:10]]
    assert sum(run.status == "recovered" for run in runs) >= 9
