"""What runs cost. Each scripted model call is 15 tokens."""

import pytest

from recovery import Supervisor
from recovery.learning.stats import summarize
from recovery.report import render
from recovery.report.tokens import tokens
from tests.supervisor.kit import Nodes, blaming, chain, nothing_bad, scripted


def test_tries_that_ended_with_a_person_are_counted_and_paid_for(shop, cli):
    for run_id, outcome in enumerate(["succeeded", "recovered", "escalated", "escalated"]):
        shop.run(outcome, str(run_id))
    shop.supervisor.resume("3", decision="run_anyway")
    [found] = cli("stats", "--json")
    [row] = found["repairs"]
    assert (row["tried"], row["worked"], row["escalated"]) == (3, 1, 2)
    assert (found["usage"]["tokens"], found["repair_usage"]["tokens"]) == (105, 45)
    assert (found["repaired"], found["assisted"], found["tokens_per_recovery"]) == (2, 1, 22.5)
    shown = cli("stats")
    assert "Spent in all: 7 model calls, 105 tokens" in shown
    assert "recovered (2): 22 tokens" in shown


@pytest.mark.parametrize(
    ("replies", "on_repairs", "headline"),
    [
        (["down", "good"], 0, "after 1 wait"),
        (["down", "bad", "good"], 15, "after 1 repair and 1 wait"),
        (["bad", "down", "good"], 15, "after 1 repair and 1 wait"),
    ],
)
def test_work_after_a_wait_is_a_repairs_only_if_it_carries_one_on(
    journal, replies, on_repairs, headline
):
    left = iter(replies)

    def answer(prompt):
        if (reply := next(left)) == "down":
            raise ConnectionError("the provider is down")
        return reply

    graph = chain(Nodes().asking("write", scripted(answer)))
    options = blaming("write")
    options["policy"]["rules"].insert(0, {"when": {"error": "ConnectionError"}, "do": ["retry"]})
    with Supervisor(graph, verify=nothing_bad, sleep=lambda seconds: None, **options) as supervisor:
        run = supervisor.run({"log": []})
    [found] = summarize(journal.outlines())
    assert found.repair_usage.tokens == tokens(run)["repairs"] == on_repairs
    assert found.usage.tokens == tokens(run)["spent"] == 15 + on_repairs
    worked = [(row.action, row.tried, row.worked) for row in found.repairs]
    assert worked == [("revise_prompt", 1, 1)] * bool(on_repairs)
    assert headline in render(run)
