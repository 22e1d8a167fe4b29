"""What needs a person, and how it stops needing one."""

import logging
from datetime import UTC, datetime, timedelta

import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.config import get_store
from langgraph.store.memory import InMemoryStore

from recovery import Decision, RunBusy, Supervisor, UsageError
from recovery.runtime.giving_up import give_up
from recovery.values import Status
from tests.operating.shop import Shop
from tests.store.samples import start
from tests.supervisor.kit import blaming, chain, thread

OUTCOMES = ["succeeded", "recovered", "failed", "failed-late", "escalated", "crashed"]


def needs(journal, **selection):
    return {item.id: item.need for item in journal.inbox(**selection)}


def test_the_inbox_has_what_needs_a_person_and_the_next_command(shop, journal, cli):
    assert cli("inbox").strip() == "Nothing needs a person."
    for outcome in OUTCOMES:
        shop.run(outcome, config=thread(f"t-{outcome}"), labels={"customer": "c-17"})
    items = cli("inbox", "--json", status=1)
    assert [(each["id"], each["need"], each["next"]) for each in items] == [
        ("crashed", "crashed", "recovery resume crashed FILE.py:SUPERVISOR"),
        ("escalated", "escalated", "recovery show escalated"),
        ("failed-late", "effects_stand", "recovery show failed-late"),
    ]
    assert all([effect["tool"] for effect in each["effects"]] == ["send_mail"] for each in items)
    assert all(0 <= each["age_seconds"] < 600 for each in items)
    shown = " ".join(cli("inbox", status=1).split())
    assert "thread t-failed-late labels customer=c-17 reason" in shown
    assert "effects send_mail x1 next recovery show failed-late" in shown
    assert "more are waiting" in cli("inbox", "--limit", "2", status=1)
    assert cli("inbox", "--limit", "0", "--json", status=1) == []
    assert cli("inbox", "--label", "customer=c-18", "--json") == []


def test_a_run_with_a_live_owner_has_not_crashed(journal):
    start(journal, "live")
    owner = journal.try_lock("run/live")
    assert needs(journal) == {}
    with pytest.raises(RunBusy):
        give_up(journal, "live", by=None)
    owner.release()
    assert needs(journal) == {"live": "crashed"}


def test_a_failed_run_whose_effects_were_undone_needs_nobody():
    shop = Shop(kind="reversible")
    with shop.supervisor, shop.journal() as journal:
        assert shop.run("failed-late").status == "failed"
        assert (shop.sent, needs(journal)) == ([], {})


@pytest.mark.parametrize(("steps", "need"), [(1, []), (2, ["effects_stand"])])
def test_a_cancelled_run_needs_a_person_only_if_it_has_acted(shop, journal, steps, need):
    stream = shop.supervisor.stream({"log": ["succeeded", "a@example.com"]})
    for _ in range(steps):
        next(stream)
    stream.close()
    assert (journal.runs()[0].status, len(shop.sent)) == ("running", steps - 1)
    assert [*needs(journal).values()] == need


def test_dismissing_empties_the_inbox_and_is_recorded(shop, journal, cli):
    before = shop.run("failed-late")
    shop.run("escalated")
    assert "only a failed run" in cli("dismiss", "escalated", status=2)
    assert "recovery dismiss failed-late" in cli("show", "failed-late")
    cli("dismiss", "failed-l", "--by", "kim", "--note", "Called the customer.")
    assert needs(journal) == {"escalated": "escalated"}
    run = journal.load("failed-late")
    [record] = run.decisions
    assert (record.choice, record.by, record.note) == ("dismiss", "kim", "Called the customer.")
    assert (run.reason, run.effects, run.usage) == (before.reason, before.effects, before.usage)
    assert "Called the customer." in cli("show", "failed-late")


def test_a_decision_is_kept_with_its_question_actor_and_time(shop, journal, cli):
    question = shop.run("escalated").escalation.question
    with pytest.raises(UsageError):
        shop.supervisor.resume("escalated", decision="approve")
    run = shop.supervisor.resume("escalated", decision=Decision("run_anyway", by="ops"))
    [record] = journal.load(run.id).decisions
    assert (run.status, len(shop.sent), run.decisions) == ("recovered", 2, [record])
    assert (record.choice, record.by, record.question) == ("run_anyway", "ops", question)
    assert "129.50" in record.escalation.arguments["body"]
    assert datetime.now(UTC) - record.at < timedelta(minutes=10)
    assert "decided run_anyway by ops" in " ".join(cli("show", run.id).split())
    assert needs(journal) == {}


def test_a_question_that_a_new_policy_settles_is_kept_too(shop):
    shop.run("escalated")
    mended = Shop(
        **blaming("draft", tools={"send_mail": {"effect": "irreversible", "ignore": ["body"]}})
    )
    with mended.supervisor:
        run = mended.supervisor.resume("escalated")
    assert [(each.choice, bool(each.question)) for each in run.decisions] == [
        ("policy_changed", True)
    ]


@pytest.mark.parametrize("outcome", ["escalated", "crashed"])
def test_giving_up_with_nothing_to_undo_needs_no_application(shop, journal, cli, outcome):
    shop.run(outcome)
    cli("resume", outcome, "--decision", "give-up", "--by", "kim", status=1)
    run = shop.supervisor.resume(outcome)
    assert (run.status, run.escalation, run.reason[:8]) == ("failed", None, "given up")
    assert [(each.choice, each.by) for each in run.decisions] == [("give_up", "kim")]
    assert (len(shop.sent), needs(journal)) == (1, {})


def test_the_next_turn_knows_what_a_run_that_was_given_up_so_has_done():
    shop = Shop(checkpointer=InMemorySaver())
    with shop.supervisor, shop.journal() as journal:
        shop.run("crashed", config=thread())
        assert give_up(journal, "crashed", by=None).status == Status.FAILED
        with pytest.raises(UsageError, match="send_mail"):
            shop.supervisor.run(None, thread())
    assert len(shop.sent) == 1


def test_giving_up_asks_for_the_application_if_it_must_undo(cli):
    shop = Shop(kind="reversible")
    with shop.supervisor:
        shop.run("crashed")
        assert "something to undo" in cli("resume", "crashed", "--decision", "give-up", status=2)
        assert shop.supervisor.resume("crashed", decision="give_up").status == "failed"
    assert shop.sent == []


def test_a_write_to_the_long_term_store_is_something_to_undo(journal):
    def remember(state):
        get_store().put(("facts",), "a", {"is": 1})

    graph = chain(remember, store=InMemoryStore())
    with Supervisor(graph, verify=lambda state: False, policy={"mode": "approve"}) as supervisor:
        run = supervisor.run({"log": []})
    assert (run.status, give_up(journal, run.id, by=None)) == ("escalated", None)


@pytest.mark.parametrize("outcome", OUTCOMES[:-1])
def test_only_a_run_that_fails_or_escalates_logs_its_end_as_a_warning(shop, caplog, outcome):
    with caplog.at_level(logging.WARNING, "recovery"):
        run = shop.run(outcome, "the-id")
    ends = [line for line in caplog.messages if line.startswith(f"run the-id: {run.status}")]
    assert len(ends) == (run.status in ("failed", "escalated"))
