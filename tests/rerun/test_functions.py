"""Rerun and replay of a supervised function, on the real openai SDK against a loopback model."""

import threading

import pytest

from recovery import UsageError, supervised, testing
from tests.functions.shop import RIGHT, TASK, WRONG, Shop, model


@pytest.fixture
def shop(server):
    server.reset(model)
    return Shop(server)


def test_a_complaint_costs_one_request_and_no_second_call(shop):
    agent = supervised(shop.agent)
    run = agent.run(TASK)
    plan = agent.supervisor.rerun(run.id, step="refund", dry_run=True)
    assert [each.tool for each in plan.crosses] == ["refund"]
    again = agent.supervisor.rerun(run.id, failure='"All done." must state the amount')
    assert (run.output, again.output, again.parent) == (WRONG, RIGHT, run.id)
    assert (again.usage.model_calls, len(shop.lookups), len(shop.refunds)) == (1, 1, 1)
    assert agent.supervisor.replay(again.id).output == RIGHT


def test_a_replay_and_a_fixture_call_nothing(shop, server, tmp_path):
    def login(task, password, lock, *, tone=""):
        return shop.agent(task + tone)

    agent, lock = supervised(login), threading.Lock()
    run = agent.run(TASK, "open-sesame", lock)
    server.reset()
    with pytest.raises(UsageError, match="lock"):
        agent.supervisor.rerun(run.id, step=0)
    replay = agent.supervisor.replay(run.id, lock=lock)
    assert (replay.output, replay.divergences) == (WRONG, [])

    testing.export(replay, path := tmp_path / "refund.json")
    assert "sesame" not in path.read_text()
    assert testing.assert_replays(agent, path, lock=lock) == WRONG
    login.__kwdefaults__["tone"] = " Be brief."
    changed = testing.replay(agent, path, lock=lock)
    assert ([each.step for each in changed.divergences], changed.output) == ([0, 1, 2], None)
    assert (len(shop.lookups), len(shop.refunds)) == (1, 1)


def test_a_bare_function_is_not_made_to_act_again(server):
    server.reset(model)
    shop = Shop(server, declared=False)
    agent = supervised(shop.agent)
    run = agent.run(TASK)
    with pytest.raises(UsageError, match=r"cannot be replayed.*refund"):
        agent.supervisor.replay(run.id)
    assert agent.supervisor.rerun(run.id, step=2, guidance="Be brief.").status == "escalated"
    assert len(shop.refunds) == 1
