"""An attempt is dropped when its repair changed nothing, and no recovery is lost by that."""

import itertools
from contextlib import closing

import pytest

from recovery import Supervisor, effect
from recovery.store import open_journal
from tests.supervisor.kit import Nodes, blaming, chain, needs_hint, nothing_bad, scripted


@pytest.fixture
def db(tmp_path):
    return tmp_path / "runs.db"


def supervise(db, graph, verify=nothing_bad, **options):
    with Supervisor(graph, verify=verify, db=db, sleep=lambda seconds: None, **options) as runner:
        return runner.run({})


def steady():
    return scripted(lambda prompt: "fine")


def twice(*choices):
    return blaming(*choices, do=[{"revise_prompt": {"times": 2, "guidance": "Use the word good."}}])


@pytest.mark.parametrize("nested", [False, True])
def test_the_rest_is_not_run_and_can_still_be_repaired(db, nested):
    nodes, models = Nodes(), {"a": steady(), "b": steady(), "c": needs_hint()}
    a, b, c = (nodes.asking(name, model) for name, model in models.items())
    graph = (
        chain(("team", chain(a, b, c)), nodes("end")) if nested else chain(a, b, c, nodes("end"))
    )

    run = supervise(db, graph, **twice("a", "c"))

    assert (run.status, run.repairs) == ("recovered", 2)
    assert run.output["log"] == ["a:fine", "b:fine", "c:good", "end"]
    assert [nodes.ran[name] for name in ("b", "c", "end")] == [2, 2, 2]
    assert [len(model.prompts) for model in models.values()] == [2, 1, 2]
    dropped = run.attempts[1]
    assert dropped.failure == run.attempts[0].failure
    assert "a gave the same output again" in dropped.repair.notes[0]
    assert [step.node for step in dropped.trace.steps if step.kept][-3:] == ["b", "c", "end"]
    with closing(open_journal(db)) as journal:
        assert journal.load(run.id).attempts[1].model_dump() == dropped.model_dump()


def test_an_effect_beyond_the_drop_happens_once(db):
    nodes, sent = Nodes(), []

    @effect("irreversible")
    def send(to):
        sent.append(to)

    graph = chain(
        nodes.asking("a", steady()),
        nodes("mail", lambda state: send("ann") or {}),
        nodes.asking("c", needs_hint()),
    )
    run = supervise(db, graph, **twice("a", "c"))
    assert (run.status, sent, nodes.ran["mail"]) == ("recovered", ["ann"], 2)


def test_a_dropped_attempt_can_be_resumed_by_another_owner(db):
    nodes = Nodes()
    graph = chain(nodes.asking("a", steady()), nodes.asking("c", needs_hint()))
    options = {**twice("a", "c"), "verify": nothing_bad, "db": db}
    options["policy"]["mode"] = "approve"
    with Supervisor(graph, **options) as first:
        run = first.resume(first.run({}).id, decision="approve")
    assert nodes.ran["c"] == 1
    with Supervisor(graph, **options) as second:
        assert second.resume(run.id, decision="approve").output["log"] == ["a:fine", "c:good"]


def test_a_later_visit_of_the_repaired_node_is_waited_for(db):
    from langgraph.graph import END, START, StateGraph

    from tests.supervisor.kit import State

    model = scripted(lambda prompt: "fine" if "0" in prompt or "good" in prompt else "bad")
    builder = StateGraph(State)
    builder.add_node("a", lambda state: {"log": [model.invoke(str(len(state["log"]))).text]})
    builder.add_edge(START, "a")
    builder.add_conditional_edges("a", lambda state: END if state["log"][1:] else "a")
    run = supervise(db, builder.compile(), **twice("a"))
    assert (run.status, run.repairs) == ("recovered", 1)


@pytest.mark.parametrize("flaky", ["exception", "tool"])
def test_what_may_pass_by_itself_is_run_again(db, flaky):
    nodes, tries = Nodes(), itertools.count()

    @effect("none")
    def fetch():
        return "fine" if next(tries) else "bad"

    def later(state):
        result = fetch()
        if flaky == "exception" and result == "bad":
            raise RuntimeError("not ready")
        return {"log": [result]}

    run = supervise(db, chain(nodes.asking("a", steady()), later), **twice("a"))
    assert (run.status, run.repairs) == ("recovered", 1)


@pytest.mark.parametrize("times", [1, 2, 5, 9])
def test_a_runs_last_attempt_is_never_dropped(db, times):
    nodes, verdicts = Nodes(), iter([False, True])
    graph = chain(nodes.asking("a", steady()), nodes.asking("b", steady()))
    options = blaming("a", do=[{"revise_prompt": times}])
    run = supervise(db, graph, verify=lambda state: next(verdicts), **options)
    assert (run.status, run.repairs, nodes.ran["b"]) == ("recovered", min(times, 5), 2)


def test_an_exception_that_has_recurred_is_not_waited_for_again(db):
    nodes = Nodes()
    graph = chain(nodes.asking("a", steady()), nodes("b", lambda state: {}["total"]))
    options = blaming("a", do=[{"revise_prompt": 5}])
    with Supervisor(graph, db=db, **options) as runner, pytest.raises(KeyError):
        runner.invoke({})
    assert (nodes.ran["a"], nodes.ran["b"]) == (6, 3)
