from contextlib import contextmanager

import pytest
from fastapi.testclient import TestClient

from examples.fastapi_app import app, create_app, graph
from recovery import Supervisor
from recovery.testing import inject, node_error, tool_error

SMALL, LARGE = {"order": "A1", "amount": 20}, {"order": "A2", "amount": 900}


@contextmanager
def serving(*faults):
    with inject(graph, *faults) as supervisor, TestClient(create_app(supervisor)) as client:
        yield client


def test_the_app_as_it_stands():
    with TestClient(app) as client:
        response = client.post("/refunds", json=SMALL)
        assert response.status_code == 200
        assert response.json()["output"]["receipt"] == "refunded 20 for A1"
        assert client.get(response.headers["Location"]).json() == response.json()


def test_a_repair_is_no_concern_of_the_client():
    with serving(node_error("review", ConnectionError)) as client:
        response = client.post("/refunds", json=SMALL)
    assert (response.status_code, response.json()["status"]) == (200, "recovered")


@pytest.mark.parametrize("answer", [True, False])
def test_a_pause_outlasts_the_server(answer):
    with TestClient(create_app(Supervisor(graph))) as client:
        paused = client.post("/refunds", json=LARGE)
    assert (paused.status_code, paused.json()["question"]) == (202, "Refund 900?")
    url = paused.headers["Location"]
    with TestClient(create_app(Supervisor(graph))) as client:
        assert client.get(url).json() == paused.json()
        done = client.post(f"{url}/answer", json={"answer": answer})
        assert (done.status_code, "receipt" in done.json()["output"]) == (200, answer)
        assert client.post(f"{url}/answer", json={"answer": True}).status_code == 409


def test_a_transfer_of_unknown_outcome_waits_for_an_operator():
    with serving(tool_error("transfer", TimeoutError)) as client:
        waiting = client.post("/refunds", json=SMALL)
        assert (waiting.status_code, waiting.json()["status"]) == (202, "escalated")
        url = f"{waiting.headers['Location']}/decision"
        assert client.post(url, json={"choice": "approve"}).status_code == 409
        assert client.post(url, json={}).status_code == 422
        done = client.post(url, json={"choice": "happened", "result": "seen at the bank"})
    assert done.json()["output"]["receipt"] == "seen at the bank"


def test_failures_and_unknown_runs():
    with serving(node_error("review", ConnectionError, times=None)) as client:
        failed = client.post("/refunds", json=SMALL)
        assert (failed.status_code, failed.json()["status"]) == (500, "failed")
        assert client.get("/refunds/nope").status_code == 404
        assert client.post("/refunds/nope/answer", json={"answer": True}).status_code == 404
