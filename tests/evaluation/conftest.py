import json
import os
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from recovery.evaluation import saved
from tests.logs.samples import CHAT


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    # An edit to the product while the tests run would rightly discard the saved results.
    monkeypatch.setattr(saved, "_PACKAGE", tmp_path / "package")
    for name in [name for name in os.environ if name.startswith("RECOVERY_")]:
        monkeypatch.delenv(name)


@pytest.fixture
def data(tmp_path):
    """Six questions in each of two subsets. Each log has 12 steps; the label is 1 or 10."""
    for subset in ("one", "two"):
        folder = tmp_path / "data" / subset
        folder.mkdir(parents=True)
        for number in range(6):
            history = [
                {"role": "Web_Surfer" if step % 2 else "Boss (thought)", "content": f"turn {step}"}
                for step in range(12)
            ]
            log = {
                "question": f"question {number} of {subset}",
                "question_ID": f"q{number}",
                "history": history,
                "mistake_step": "1" if number < 2 else "10",
                "mistake_agent": "websurfer" if number < 2 else "Boss",
            }
            (folder / f"{number}.json").write_text(json.dumps(log))
    return tmp_path / "data"


@pytest.fixture
def agentrx(tmp_path):
    folder = tmp_path / "retail"
    folder.mkdir()
    looping = [*CHAT[:2], *CHAT[2:5] * 6]
    failures = [
        {"failure_id": 1, "step_number": 2, "failure_category": "Underspecified User Intent"},
        {
            "failure_id": 2,
            "step_number": 3,
            "failure_category": "invalid invocation",
            "failed_agent": "Assistant",
        },
    ]
    files = {
        "failed": [
            {"task_id": 1, "reward": 0.0, "traj": looping},
            {"task_id": 2, "reward": 0.0, "traj": CHAT},
            {"task_id": 3, "reward": 0.0, "traj": CHAT},
        ],
        "passed": [{"task_id": 1, "reward": 1.0, "traj": CHAT}],
        "labels": [
            {"trajectory_id": "1", "failures": failures, "root_cause": {"failure_id": "2"}},
            {"trajectory_id": 2, "failures": failures, "root_cause": {"failure_id": 1}},
        ],
    }
    for name, records in files.items():
        (folder / f"{name}.json").write_text(json.dumps(records))
    return folder


@pytest.fixture
def server():
    """A mock OpenAI endpoint. `answer` maps a prompt to a reply's text, or to a status."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            prompt = request["messages"][-1]["content"]
            server.prompts.append(prompt)
            answer = server.answer(prompt)
            choice = {"index": 0, "message": {"role": "assistant", "content": answer}}
            usage = {"prompt_tokens": 90, "completion_tokens": 10, "total_tokens": 100}
            failed = isinstance(answer, int)
            body = {"error": {"message": "no"}} if failed else {"choices": [choice], "usage": usage}
            self.send_response(answer if failed else 200)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            self.wfile.write(json.dumps(body).encode())

        def log_message(self, *arguments):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.prompts, server.url = [], f"http://127.0.0.1:{server.server_port}/v1"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()
