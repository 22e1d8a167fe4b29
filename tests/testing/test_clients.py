"""Injected replies and errors reach the workflow through every client, and send no request."""

import asyncio
import re

import pytest

from recovery.testing import assert_recovered, inject, malformed_call, rate_limit, wrong_reply
from tests.intercept.clients import WAYS, Clients, saying
from tests.intercept.server import ModelServer
from tests.supervisor.kit import chain

MESSAGES = [{"role": "user", "content": "Which city?"}]


@pytest.fixture(scope="module")
def endpoint():
    asked = []
    with ModelServer(lambda request: asked.append(request) or saying(request, "Oslo")) as server:
        yield Clients(server), asked


@pytest.mark.parametrize("way", WAYS.values(), ids=WAYS)
def test_every_client(endpoint, way):
    clients, asked = endpoint
    asked.clear()
    seen = []

    def choose(state):
        return {"text": way.call(clients, MESSAGES)}

    async def achoose(state):
        return {"text": await way.call(clients, MESSAGES)}

    def check(state):
        seen.append(state["text"])
        assert state["text"] == "Oslo", f"{state['text']} is not in Norway"

    if "tools" in way.name:
        fault = malformed_call("choose", "visit", {"name": "Rome"})
    else:
        structured = re.search(
            "typed|parse|structured|openai-raw|(openai|responses)-a?helper", way.name
        )
        fault = wrong_reply("choose", {"name": "Rome"} if structured else "Rome")
    graph = chain(("choose", achoose if way.is_async else choose))
    policy = {"tools": {"visit": "none"}}
    with inject(graph, rate_limit(), fault, verify=check, policy=policy) as supervisor:
        run = asyncio.run(supervisor.arun({})) if way.is_async else supervisor.run({})
    assert_recovered(run, within=2)
    assert run.attempts[0].failure.error.condition == "rate_limit"
    assert (seen, len(asked)) == (["Rome", "Oslo"], 1)
