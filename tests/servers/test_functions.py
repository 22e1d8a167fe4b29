"""A supervised function on workers, with its runs in PostgreSQL."""

from pathlib import Path

import pytest

from recovery import Decision
from tests.functions.shop import RIGHT, TASK, model
from tests.intercept.conftest import running_server, server  # noqa: F401

pytestmark = pytest.mark.servers


def test_another_worker_takes_over_and_repeats_no_refund(fleet, client, server, monkeypatch):  # noqa: F811
    server.answer = model
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parents[2]))
    fleet.set_trap("die-in-refund")
    fleet.start("tests.functions.agent:agent")
    run_id = client.submit(TASK)
    fleet.trapped()
    fleet.start("tests.functions.agent:agent")
    assert client.result(run_id).escalation.kind == "unknown_outcome"
    client.resume(run_id, decision=Decision("happened", result="refunded"))
    run = client.result(run_id)
    assert (run.status, run.output, fleet.done()) == ("recovered", RIGHT, ["refund"])
    assert len(server.requests) == 4
