"""Our checkpoint store may fail at any moment, and a healthy run still ends as the bare one."""

import itertools
import operator
from typing import Annotated, TypedDict

import pytest
from langgraph.channels import DeltaChannel
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, StateGraph
from langgraph.types import Command, interrupt

from recovery import Supervisor
from recovery_checkpoints import CheckpointStoreError, RecoverySaver
from tests.supervisor.kit import Nodes, State, blaming, chain, needs_hint, nothing_bad, thread

WRITES = ("put", "put_writes")


class Outage:
    """A simulated fault: from the nth call of the store on, the named methods raise."""

    def __init__(self, monkeypatch, methods):
        self.begin_at(float("inf"))
        for method in (*WRITES, "get_tuple"):
            faulty = self._faulty(getattr(RecoverySaver, method), method in methods)
            monkeypatch.setattr(RecoverySaver, method, faulty)

    def begin_at(self, call):
        self._first, self._calls, self.struck = call, itertools.count(), False

    def _faulty(self, original, fails):
        def method(*args, **kwargs):
            if next(self._calls) >= self._first and fails:
                self.struck = True
                raise CheckpointStoreError("the disk is gone")
            return original(*args, **kwargs)

        return method


class Deltas(TypedDict):
    log: Annotated[list, DeltaChannel(lambda log, writes: sum(writes, log))]


class Sums(TypedDict):
    log: Annotated[list, operator.add]


def pausing(nodes, state):
    """Pauses inside a subgraph, beside a sibling that has finished."""
    ask = nodes("ask", lambda s: {"log": [interrupt("?")]})
    builder = StateGraph(state).add_node("team", chain(nodes("b"), ask, state=state))
    for name in ("a", "beside", "z"):
        builder.add_node(nodes(name))
    builder.add_edge(START, "a").add_edge("a", "team").add_edge("a", "beside")
    return builder.add_edge("team", "z").compile(InMemorySaver())


def converse(runner, graph, outage=None):
    seen = []
    for given in ({"log": ["hi"]}, Command(resume="yes")):
        output = runner.invoke(given, thread())
        state = graph.get_state(thread())
        # Older savers replay the writes of parallel tasks to a delta channel in any order.
        held = sorted(state.values["log"])
        seen.append((output["log"], held, state.next, len(state.interrupts)))
        if outage and outage.struck:
            outage.begin_at(float("inf"))
    return seen


@pytest.mark.parametrize(
    ("methods", "state", "comes_back", "first"),
    [
        (WRITES, Sums, True, 0),
        ((*WRITES, "get_tuple"), Sums, False, 1),
        ((*WRITES, "get_tuple"), Deltas, True, 2),
    ],
)
def test_a_pause_and_its_answer_reach_the_thread(
    monkeypatch, tmp_path, methods, state, comes_back, first
):
    bare_nodes = Nodes()
    bare = pausing(bare_nodes, state)
    expected, outage = converse(bare, bare), Outage(monkeypatch, methods)
    for moment in itertools.count(first, 3):
        nodes, events = Nodes(), []
        graph = pausing(nodes, state)
        outage.begin_at(moment)
        with Supervisor(graph, db=tmp_path / f"{moment}.db", on_event=events.append) as supervisor:
            assert converse(supervisor, graph, outage if comes_back else None) == expected, moment
        assert nodes.ran == bare_nodes.ran, moment
        if not any("the disk is gone" in event.message for event in events):
            break
    assert moment > 15


def test_a_graph_with_no_checkpointer_finishes(monkeypatch, tmp_path, supervise, nodes):
    Outage(monkeypatch, (*WRITES, "get_tuple")).begin_at(3)
    graph = chain(nodes("a"), ("team", chain(nodes("b"))), nodes("c"), state=State)
    run = supervise(graph, db=tmp_path / "runs.db").run({"log": []})
    assert (run.status, nodes.ran) == ("succeeded", {"a": 1, "b": 1, "c": 1})
    assert run.warnings == ["This run goes on, but cannot be repaired: the disk is gone."]


def test_a_failure_is_then_not_repaired(monkeypatch, tmp_path, nodes):
    Outage(monkeypatch, WRITES).begin_at(3)
    graph = chain(nodes("a"), nodes.asking("b", needs_hint()))
    with Supervisor(
        graph, db=tmp_path / "runs.db", verify=nothing_bad, **blaming("b")
    ) as supervisor:
        run = supervisor.run({"log": []})
    assert (run.status, run.repairs) == ("failed", 0)
    assert "the disk is gone" in run.reason
