"""A library that changes under a hook is noticed, and never hides that a call has run."""

import functools
import inspect
import subprocess
import sys
import textwrap
from types import ModuleType
from typing import TypedDict

import pytest
from langchain_core.tools import base, tool
from langgraph.graph import START, StateGraph

from recovery import Supervisor
from recovery.engines.langgraph import hooks
from recovery.intercept import _patch, health, install, tools
from recovery.intercept.patching import wrap
from tests.intercept.stand_in import step


@pytest.fixture(autouse=True)
def own_findings(monkeypatch):
    install()
    monkeypatch.setattr(health, "_dead", dict(health._dead))


@pytest.fixture
def drifted(monkeypatch):
    """langchain-core, with `run` parsing its arguments through a method of another name."""
    parse, made = inspect.unwrap(base.BaseTool._to_args_and_kwargs), {}
    source = textwrap.dedent(inspect.getsource(base.BaseTool.run))
    source = source.replace("_to_args_and_kwargs", "_parse_anew")
    exec(f"from __future__ import annotations\n{source}", vars(base), made)
    monkeypatch.setattr(base.BaseTool, "_parse_anew", parse, raising=False)
    monkeypatch.setattr(base.BaseTool, "run", made["run"])
    tools.patch(base)


class State(TypedDict, total=False):
    out: str


def supervised(node, tmp_path):
    graph = StateGraph(State).add_node("only", node).add_edge(START, "only").compile()
    return Supervisor(graph, db=tmp_path / "runs.db").run({"out": ""})


def test_every_hook_is_alive_with_the_installed_libraries(clients):
    for library in ("aiohttp", "aiosmtplib", "langchain.agents", "langgraph.prebuilt"):
        __import__(library)
    hooks.install()

    assert health.dead_hooks() == []


def test_a_call_counts_as_started_when_the_parsing_hook_is_dead(drifted):
    @tool
    def pay(invoice: int) -> str:
        """Pay an invoice."""
        raise TimeoutError

    with step() as scope, pytest.raises(TimeoutError):
        pay.invoke({"invoice": 7})

    assert scope.started == [True]


def test_with_a_dead_hook_a_healthy_run_goes_on_and_a_failed_one_says_why(drifted, tmp_path):
    entered = []

    def fail(state):
        entered.append(1)
        raise TimeoutError

    failed = supervised(fail, tmp_path)

    assert supervised(lambda state: {"out": "done"}, tmp_path).status == "succeeded"
    assert (failed.status, entered) == ("failed", [1])
    assert "_to_args_and_kwargs" in failed.reason and "BaseTool.run no longer" in failed.reason


def test_a_run_whose_tasks_were_not_seen_is_not_repaired(monkeypatch, tmp_path):
    entered = []

    def fail(state):
        entered.append(1)
        raise TimeoutError

    hooks.install()
    monkeypatch.setattr(hooks, "_execution_of", lambda config: None)

    assert (supervised(fail, tmp_path).status, entered) == ("failed", [1])


def test_a_missing_function_and_a_failed_installation_are_dead_hooks(caplog):
    wrap(ModuleType("library"), "gone", print)
    _patch("sdk_calls", textwrap)

    gone, failed = health.dead_hooks()
    assert "library.gone" in gone and "SyncAPIClient" in failed and "library.gone" in caplog.text


def test_mocks_that_stand_at_installation_kill_no_hook():
    script = """
        import httpx, os, subprocess
        from unittest.mock import patch
        from recovery.intercept import health, install
        with (
            patch("smtplib.SMTP"), patch("subprocess.Popen"), patch("os.system"),
            patch("httpx.Client"), patch("httpx.AsyncClient.send"),
        ):
            install()
        from tests.intercept.stand_in import step
        with step() as scope:
            os.system("true")
            subprocess.run(["true"])
        assert health.dead_hooks() == [] and scope.acts == ["subprocess sh", "subprocess true"]
    """
    root = __file__.rsplit("tests", 1)[0]
    subprocess.run([sys.executable, "-c", textwrap.dedent(script)], check=True, cwd=root)


def test_a_probe_sees_through_helpers_and_other_libraries_wrappers():
    def traced(function):
        return lambda *args: function(*args)

    class Client:
        @traced
        @functools.wraps(print)
        def post(self):
            return self._retrying()

        def _retrying(self):
            return [self._send() for _ in range(2)]

    health.probe(Client, "post", "_send")
    assert health.dead_hooks() == []
    health.probe(Client, "post", "_sign")
    assert len(health.dead_hooks()) == 1
