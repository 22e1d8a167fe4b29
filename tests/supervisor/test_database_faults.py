"""A fault of our database costs the ability to repair, and never the run."""

import sqlite3
from contextlib import closing

import pytest
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command, interrupt

from recovery import StoreError, Supervisor, UsageError, effect
from recovery.supervisor import database
from tests.supervisor.kit import blaming, chain, needs_hint, nothing_bad, thread


@pytest.fixture
def db(tmp_path):
    path = tmp_path / "runs.db"
    with Supervisor(chain(("a", lambda state: None)), db=path) as supervisor:
        supervisor.invoke({"log": []})
    return path


def sql(db, statement):
    with closing(sqlite3.connect(db)) as connection, connection:
        connection.execute(statement)


def breaking(db, table):
    def fault(state):
        action = "begin select raise(abort, 'x'); end"
        sql(db, f"create trigger if not exists fault before insert on {table} {action}")

    return fault


def test_run_pauses_and_goes_on_without_a_database(supervise, nodes, tmp_path):
    ask = ("ask", lambda state: {"log": [interrupt("?")]})
    graph = chain(nodes("a"), ask, checkpointer=InMemorySaver())
    supervisor = supervise(graph, db=tmp_path).supervisor
    assert "not stored" in supervisor.run({"log": []}, thread()).warnings[0]
    supervisor.invoke(Command(resume="yes"), thread())
    assert (graph.get_state(thread()).values, nodes.ran) == ({"log": ["a", "yes"]}, {"a": 1})


@pytest.mark.parametrize("policy", ["default", "observe"])
def test_lock_of_another_connection_does_not_stop_a_run(db, nodes, monkeypatch, policy):
    monkeypatch.setattr(database, "_WAIT_SECONDS", 0.05)
    monkeypatch.setattr(database, "_OBSERVER_WAIT_SECONDS", 0.05)
    with closing(sqlite3.connect(db)) as other:
        other.execute("begin immediate")
        run = Supervisor(chain(nodes("a")), db=db, policy=policy).run({"log": []})
    assert (run.status, run.output) == ("succeeded", {"log": ["a"]})
    assert "not stored" in run.warnings[0]


def test_winner_reaches_the_thread_and_an_undeclared_call_runs(db, nodes):
    notify = tool("notify", description="Notify.")(lambda to: nodes.count("notify"))
    work = ("work", lambda state: {"log": [notify.invoke("me")]})
    graph = chain(breaking(db, "steps"), work, checkpointer=InMemorySaver())
    run = Supervisor(graph, db=db).run({"log": []}, thread())
    assert (run.status, nodes.ran) == ("succeeded", {"notify": 1})
    assert graph.get_state(thread()).values == run.output


def test_failure_is_not_repaired(db, nodes):
    graph = chain(breaking(db, "steps"), nodes.asking("a", needs_hint()))
    run = Supervisor(graph, db=db, verify=nothing_bad, **blaming("a")).run({"log": []})
    assert (run.status, nodes.ran) == ("failed", {"a": 1})
    assert "No repair is possible" in run.reason


def test_declared_effect_does_not_run_until_its_intent_can_be_stored(db, nodes):
    pay = effect("irreversible", name="pay")(lambda: nodes.count("pay"))
    supervisor = Supervisor(chain(breaking(db, "ledger"), ("pay", lambda state: pay())), db=db)
    with pytest.raises(StoreError):
        supervisor.run({"log": []}, run_id="r")
    assert nodes.ran["pay"] == 0
    sql(db, "drop trigger fault")
    assert (supervisor.resume("r").status, nodes.ran["pay"]) == ("succeeded", 1)


def test_database_that_comes_back_gets_the_whole_run(db, nodes):
    mend = ("mend", lambda state: sql(db, "drop trigger fault"))
    supervisor = Supervisor(chain(breaking(db, "steps"), nodes("a"), mend), db=db)
    stored = supervisor.get_run(supervisor.run({"log": []}).id)
    assert (stored.status, len(stored.attempts[0].trace.steps)) == ("succeeded", 3)


@pytest.mark.parametrize("way", ["resume", "none"])
def test_run_that_acted_unstored_does_not_pass_for_a_crashed_one(db, nodes, way):
    notify = tool("notify", description="Notify.")(lambda to: nodes.count("notify"))

    def work(state):
        notify.invoke("me")
        raise KeyboardInterrupt

    supervisor = Supervisor(chain(breaking(db, "steps"), work), db=db)
    with pytest.raises(KeyboardInterrupt):
        supervisor.run({"log": []}, thread(), run_id="r")
    sql(db, "drop trigger fault")
    with pytest.raises(UsageError, match="after its database had failed"):
        supervisor.resume("r") if way == "resume" else supervisor.run(None, thread())
    assert supervisor.resume("r", decision="give_up").status == "failed"
    assert (nodes.ran["notify"], list(db.parent.glob("*/*.unrecorded"))) == (1, [])
