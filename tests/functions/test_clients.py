"""A wrong last reply costs one more request, whichever client the function calls."""

import asyncio

import pytest

from recovery import supervised
from tests.functions.shop import RIGHT, TASK, Shop, model, states_amount


def assert_recovered_cheaply(run, shop, server):
    assert (run.status, run.output, run.warnings) == ("recovered", RIGHT, [])
    assert (len(server.requests), shop.lookups, shop.refunds) == (4, ["A17"], [("A17", 40)])
    assert [step.kept for step in run.attempts[-1].trace.steps] == [True, True, False]


@pytest.mark.parametrize("form", ["agent", "async_agent"])
@pytest.mark.parametrize("way", ["run", "arun"])
def test_openai_sdk(server, form, way):
    server.answer, shop = model, Shop(server)
    agent = supervised(getattr(shop, form), verify=states_amount)
    run = agent.run(TASK) if way == "run" else asyncio.run(agent.arun(TASK))
    assert_recovered_cheaply(run, shop, server)
