"""A node whose own code posts or starts a process is an undeclared effect."""

import subprocess
import sys
import urllib.request

import httpx
import pytest

from tests.supervisor.kit import (
    State,
    blaming,
    chain,
    needs_hint,
    nothing_bad,
    scripted,
)


def posts(server, how):
    return {
        "httpx": lambda text: httpx.post(server.url, content=text),
        "urllib": lambda text: urllib.request.urlopen(server.url, text.encode()).close(),
        "process": lambda text: server.posted.append(
            subprocess.check_output(
                [sys.executable, "-SI", "-c", f"print({text!r}, end='')"], text=True
            )
        ),
    }[how]


@pytest.mark.parametrize("how", ["httpx", "urllib", "process"])
def test_node_that_posts_and_then_fails_posts_once(supervise, server, how):
    def mail(state):
        posts(server, how)(state["text"])
        raise KeyError("id")

    model = scripted(lambda prompt: f"draft {len(prompt)}")
    run = supervise(chain(("write", lambda s: {"text": model.invoke("Write.").text}), mail)).run({})
    assert (run.status, server.posted) == ("escalated", ["draft 6"])
    assert run.escalation.policy_line == "nodes: {mail: {effect: none}}"


@pytest.mark.parametrize(
    ("read", "nodes_rule", "status", "posted"),
    [
        ("to", {}, "recovered", ["ann"]),
        ("text", {}, "escalated", ["bad"]),
        ("text", {"notify": "none"}, "recovered", ["bad", "good"]),
    ],
)
def test_node_with_the_same_input_gives_its_recorded_result(
    supervise, server, read, nodes_rule, status, posted
):
    class Addressed(State, total=False):
        to: str

    def notify(state):
        httpx.post(server.url, content=state[read])
        return {"log": ["notified"]}

    model = needs_hint()
    graph = chain(("write", lambda s: {"text": model.invoke("go").text}), notify, state=Addressed)
    driver = supervise(graph, verify=nothing_bad, **blaming("write", nodes=nodes_rule))
    run = driver.run({"to": "ann"})
    assert (run.status, server.posted) == (status, posted)
    if status == "escalated":
        run = driver.resume(run, decision="happened")
    assert (run.status, run.output["log"], server.posted) == ("recovered", ["notified"], posted)


def test_node_whose_one_request_was_turned_away_tries_again(supervise, server):
    server.answer = lambda body: (429 if len(server.posted) == 1 else 200, {})
    graph = chain(("post", lambda s: {"text": httpx.post(server.url).raise_for_status().text}))
    run = supervise(graph).run({})
    assert (run.status, len(server.posted)) == ("recovered", 2)
