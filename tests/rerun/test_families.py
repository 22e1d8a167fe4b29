"""A run and all its reruns have one ledger, whichever of them is deleted."""

import re
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from langgraph.checkpoint.memory import InMemorySaver

from recovery import Decision, UsageError, effect
from recovery.runtime import crash_points
from recovery.store import open_journal
from tests.supervisor.kit import chain, scripted, thread

PAY_5 = {"step": "settle", "guidance": "Pay 5."}


@pytest.fixture
def paid():
    return []


@pytest.fixture(params=["irreversible"])
def shop(request, paid):
    """It pays nothing unless it is told to."""
    model = scripted(lambda prompt: "".join(re.findall(r"Pay (\d+)", prompt)[-1:]))

    @effect(
        request.param, **({"undo": lambda *_: paid.pop()} if request.param == "reversible" else {})
    )
    def pay(amount):
        paid.append(amount)
        return f"paid {amount}"

    def settle(state):
        amount = model.invoke("Settle.").text
        return {"log": [pay(int(amount)) if amount else "nothing"]}

    return chain(settle, checkpointer=InMemorySaver())


@pytest.fixture
def journal():
    with closing(open_journal(None)) as opened:
        yield opened


def test_a_sibling_or_a_rerun_of_a_rerun_does_not_act_again(supervise, shop, paid):
    supervisor = supervise(shop)
    run = supervisor.run({}, thread())
    first = supervisor.rerun(run.id, **PAY_5)
    sibling, child = supervisor.rerun(run.id, **PAY_5), supervisor.rerun(first.id, **PAY_5)
    assert [each.output["log"] for each in (first, sibling, child)] == [["paid 5"]] * 3
    assert (paid, sibling.parent, child.parent) == ([5], run.id, first.id)

    other = supervisor.rerun(run.id, step="settle", guidance="Pay 6.")
    assert (other.escalation.kind, paid) == ("changed_effect", [5])
    forgetful = supervisor.rerun(run.id, step="settle")
    assert (forgetful.escalation.kind, paid) == ("unreported_effect", [5])


def test_reruns_at_the_same_time_act_once(supervise, shop, paid):
    run = supervise(shop).run({})
    supervisors = [supervise(shop) for _ in range(3)]
    with ThreadPoolExecutor() as pool:
        reruns = list(pool.map(lambda each: each.rerun(run.id, **PAY_5), supervisors))
    assert ([each.status for each in reruns], paid) == (["recovered"] * 3, [5])


def test_an_unfinished_sibling_cannot_act_once_another_has_taken_its_place(
    supervise, shop, paid, journal
):
    supervisor = supervise(shop)
    run = supervisor.run({}, thread())
    supervisor.rerun(run.id, **PAY_5)
    waiting, newer = (supervisor.rerun(run.id, step=0, guidance="Pay 6.") for _ in range(2))
    assert [item.id for item in journal.inbox()] == [newer.id]
    assert supervisor.resume(newer.id, decision=Decision("run_anyway")).status == "recovered"
    with pytest.raises(UsageError, match="cannot take the decision"):
        supervisor.resume(waiting.id, decision="run_anyway")
    assert (paid, shop.get_state(thread()).values) == ([5, 6], {"log": ["paid 6"]})


@pytest.mark.parametrize("shop", ["reversible"], indirect=True)
def test_a_siblings_reversible_act_is_undone_once(supervise, shop, paid):
    supervisor = supervise(shop)
    run = supervisor.run({})
    first = supervisor.rerun(run.id, **PAY_5)
    supervisor.rerun(run.id, step="settle", guidance="Pay 6.")
    assert paid == [6]
    supervisor.rerun(first.id, step="settle", guidance="Pay 7.")
    assert paid == [7]


def test_a_run_that_an_outage_stopped_does_not_go_on_beside_its_rerun(supervise, paid):
    down = [True]
    pay = effect("irreversible", name="pay")(lambda: paid.append(5))

    def settle(state):
        if down:
            raise ConnectionError("connection refused")
        return {"log": [pay()]}

    supervisor = supervise(chain(settle))
    run = supervisor.run({})
    down.clear()
    assert supervisor.rerun(run.id).status == "recovered"
    assert (supervisor.resume(run.id).status, paid) == ("failed", [5])


@pytest.mark.parametrize("how", ["delete", "prune"])
def test_a_rerun_outlives_its_parent(supervise, shop, paid, journal, how):
    supervisor = supervise(shop)
    run = supervisor.run({})
    first = supervisor.rerun(run.id, **PAY_5)
    waiting = supervisor.rerun(first.id, step="settle", guidance="Pay 6.")
    journal.delete([run.id, first.id]) if how == "delete" else journal.prune(keep=0)
    assert [each.id for each in journal.runs()] == [waiting.id]
    assert supervisor.resume(waiting.id, decision="happened").output["log"] == ["paid 5"]
    assert (supervisor.rerun(waiting.id, **PAY_5).status, paid) == ("recovered", [5])
    assert supervisor.replay(waiting.id).divergence is None


def test_deleting_a_rerun_that_acted_does_not_make_its_parent_forget(
    supervise, shop, paid, journal
):
    supervisor = supervise(shop)
    run = supervisor.run({})
    journal.delete([supervisor.rerun(run.id, step="settle").id])
    idle = supervisor.rerun(run.id, step="settle")
    acting = supervisor.rerun(idle.id, **PAY_5)
    journal.delete([idle.id, acting.id])
    with pytest.raises(UsageError, match=f"{acting.id} has been deleted"):
        supervisor.rerun(run.id, **PAY_5)
    assert paid == [5]


class Died(BaseException):
    pass


@pytest.mark.parametrize("point", ["run_created", "after_rewind", "after_result"])
def test_a_rerun_that_was_cut_off_loses_nothing(supervise, shop, paid, monkeypatch, point):
    def die(reached):
        if reached == point:
            raise Died

    supervisor = supervise(shop)
    run = supervisor.run({}, thread())
    with monkeypatch.context() as patch, pytest.raises(Died):
        patch.setattr(crash_points, "listeners", [die])
        supervisor.rerun(run.id, **PAY_5)
    assert (supervisor.rerun(run.id, **PAY_5).status, paid) == ("recovered", [5])
    assert shop.get_state(thread()).values == {"log": ["paid 5"]}
