"""Any run of a seeded random graph replays as it went, and can be rerun from any step.

`RECOVERY_TEST_SEEDS=100:2000` runs another range of seeds.
"""

import asyncio
import os
import random

import pytest
from langgraph.types import Command

from recovery import Supervisor
from recovery.values.plain import plain
from tests.differential.graphs import Workflow
from tests.supervisor.kit import thread

SEEDS = range(*map(int, os.environ.get("RECOVERY_TEST_SEEDS", "0:12").split(":")))
# These pause inside a subgraph that remembers earlier turns.
REMEMBERING = [29, 72, 147, 217, 602]


def stored(output):
    data = plain(output)
    return (
        {key: item for key, item in data.items() if key != "token"} if type(data) is dict else data
    )


@pytest.mark.parametrize("seed", sorted({*SEEDS, *REMEMBERING}))
def test_random_workflow(seed):
    workflow = Workflow(seed)
    config = thread() if workflow.saver else None

    def call(method, *args, **options):
        if workflow.is_async:
            return asyncio.run(getattr(supervisor, f"a{method}")(*args, **options))
        return getattr(supervisor, method)(*args, **options)

    def to_its_end(run):
        for _ in range(15):
            if run.status != "paused":
                break
            asked = run.output.get("__interrupt__", ()) if isinstance(run.output, dict) else ()
            answer = Command(resume={each.id: "yes" for each in asked}) if asked else None
            run = call("resume", run.id, answer=answer)
        return run

    def notes():
        return {item.key: item.value for item in workflow.store.search((), limit=1000)}

    with Supervisor(workflow.graph) as supervisor:
        if (first := to_its_end(call("run", workflow.input(0), config))).status == "paused":
            # A subgraph with no checkpointer stops at its breakpoint for ever, as it does bare.
            assert not call("replay", first.id).finished
            return
        tries = workflow._tries.copy()
        run = to_its_end(call("run", workflow.input(1), config))
        assert run.status == "succeeded", run.reason
        before = notes()

        workflow._tries = tries.copy()
        replay = call("replay", run.id)
        assert [str(each) for each in replay.divergences] == []
        assert (stored(replay.output), notes()) == (stored(run.output), before)

        step = random.Random(seed).choice(run.attempts[0].trace.steps)
        if not step.site.get("superseded"):
            state = config and plain(workflow.graph.get_state(config).values)
            again = to_its_end(call("rerun", run.id, step=step.index))
            assert again.status == "recovered", again.reason
            assert (stored(again.output), notes()) == (stored(run.output), before)
            assert (config and plain(workflow.graph.get_state(config).values)) == state
