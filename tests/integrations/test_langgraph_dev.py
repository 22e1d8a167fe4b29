"""`as_graph()` behind the real LangGraph server, on loopback."""

import json
import os
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import httpx
import pytest
from langgraph_sdk import get_sync_client

from recovery.store import open_journal

APP = """
from langgraph.types import interrupt
from recovery import Supervisor
from tests.supervisor.kit import chain, nothing_bad, scripted

model = scripted(lambda prompt: "good" if "the result is bad" in prompt else "bad")

async def write(state, *, store):
    text = (await model.ainvoke("Write.")).text
    await store.aput(("facts",), text, {"seen": True})
    return {"log": [text]}

def approve(state):
    return {"log": [interrupt("Send it?")] if state.get("text") == "ask" else []}

graph = Supervisor(chain(write, approve), verify=nothing_bad).as_graph()
"""


@pytest.fixture
def client(tmp_path):
    (tmp_path / "app.py").write_text(APP)
    manifest = {"dependencies": ["."], "graphs": {"agent": "./app.py:graph"}}
    (tmp_path / "langgraph.json").write_text(json.dumps(manifest))
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    env = {
        **os.environ,
        "PYTHONPATH": str(Path(__file__).parents[2]),
        "LANGGRAPH_CLI_NO_ANALYTICS": "1",
        "LANGGRAPH_NO_VERSION_CHECK": "true",
    }
    command = [Path(sys.executable).with_name("langgraph"), "dev", "--no-browser", "--no-reload"]
    command += ["--host", "127.0.0.1", "--port", str(port)]
    log = tmp_path / "server.log"
    with log.open("w") as output:
        server = subprocess.Popen(
            command, cwd=tmp_path, env=env, stdout=output, stderr=output, start_new_session=True
        )
    try:
        while not answers(f"http://127.0.0.1:{port}/ok"):
            assert server.poll() is None, log.read_text()
            time.sleep(0.2)
        yield get_sync_client(url=f"http://127.0.0.1:{port}", api_key=None)
    finally:
        if server.poll() is None:
            os.killpg(server.pid, signal.SIGKILL)
        server.wait()
        print(log.read_text()[-6000:])


def answers(url):
    try:
        return httpx.get(url, trust_env=False).is_success
    except httpx.TransportError:
        return False


def test_server_heals_and_keeps_its_own_threads_and_store(client):
    thread = client.threads.create()["thread_id"]
    assert client.runs.wait(thread, "agent", input={"log": []}) == {"log": ["good"]}

    paused = client.runs.wait(thread, "agent", input={"text": "ask"})
    assert paused["__interrupt__"][0]["value"] == "Send it?"
    assert client.threads.get(thread)["status"] == "interrupted"
    chunks = client.runs.stream(
        thread, "agent", command={"resume": "sent"}, stream_mode=["custom", "values"]
    )
    assert [c.data["recovery"]["type"] for c in chunks if c.event == "custom"] == ["rewind"]

    assert client.threads.get_state(thread)["values"]["log"] == ["good", "good", "sent"]
    assert [item["key"] for item in client.store.search_items(["facts"])["items"]] == ["good"]
    assert [run.status for run in open_journal().runs()] == ["recovered", "recovered"]
