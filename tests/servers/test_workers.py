"""Real worker processes on real servers, killed and frozen at chosen moments."""

import asyncio
import json
import signal
import subprocess
import uuid
from pathlib import Path

import psycopg
import pytest
from langgraph.checkpoint.postgres import PostgresSaver
from langgraph.types import interrupt
from typer.testing import CliRunner

from benchmarks.fleet.servers import free_port, wait_until
from recovery import Decision, QueueError, RunBusy, Supervisor, UsageError
from recovery.cli.app import app
from recovery.temporal import Client, Worker
from tests.store.samples import everything
from tests.supervisor.kit import chain

pytestmark = pytest.mark.servers

ADA = {"name": "ada"}
WHOLE = ["prepare ada", "pay ada", "write paid", "write PAID"]


def result(client, run_id):
    return client.result(run_id, timeout=240)


def cli(*arguments, status=0):
    done = CliRunner().invoke(app, arguments, catch_exceptions=False)
    assert done.exit_code == status, done.output
    return json.loads(done.stdout) if "--json" in arguments else done.output


def test_the_same_id_runs_once_before_and_after_its_end(fleet, client):
    run_id = uuid.uuid4().hex
    assert [client.submit(ADA, run_id=run_id) for _ in range(2)] == [run_id, run_id]
    fleet.start()
    assert result(client, run_id).status == "recovered"
    client.submit({"name": "bob"}, run_id=run_id)
    assert result(client, run_id).output["name"] == "ada"
    assert fleet.done() == WHOLE


def test_an_id_that_only_the_store_remembers_runs_once(fleet, client):
    with Supervisor(chain(("a", lambda state: {"log": ["local"]}))) as local:
        run = local.run({"log": []})
    fleet.start()
    assert result(client, client.submit(ADA, run_id=run.id)).output == {"log": ["local"]}
    assert not (fleet.folder / "done.txt").exists()


def test_a_killed_workers_run_goes_on_with_its_budget_and_ledger(fleet, client):
    fleet.set_trap("kill-writing-PAID")
    fleet.start()
    run_id = client.submit(ADA)
    fleet.trapped().wait()
    fleet.start()
    run = result(client, run_id)
    assert (run.status, run.repairs) == ("recovered", 1)
    assert fleet.done() == [*WHOLE, "write PAID"]


@pytest.mark.parametrize("moment", ["preparing", "before_intent", "before_checkpoint"])
def test_a_frozen_worker_that_wakes_neither_writes_nor_acts(fleet, client, moment):
    fleet.set_trap(f"freeze-{moment}")
    fleet.start()
    run_id = client.submit(ADA)
    frozen = fleet.trapped()
    fleet.start()
    run = result(client, run_id)
    assert run.status == "recovered"
    done = fleet.done()
    frozen.send_signal(signal.SIGCONT)
    fleet.wait_for_log("taken over run")
    frozen.terminate()
    assert frozen.wait(120) == 0
    assert fleet.done() == done
    assert done.count("pay ada") == 1
    assert everything(result(client, run_id)) == everything(run)


def test_a_worker_frozen_after_its_intent_does_not_make_the_call(fleet, client):
    fleet.set_trap("freeze-after_intent")
    fleet.start()
    run_id = client.submit(ADA)
    frozen = fleet.trapped()
    fleet.start()
    assert result(client, run_id).escalation.kind == "unknown_outcome"
    client.resume(run_id, decision="run_anyway")
    assert result(client, run_id).status == "recovered"
    frozen.send_signal(signal.SIGCONT)
    fleet.wait_for_log("taken over run")
    assert fleet.done() == WHOLE


def test_a_run_goes_on_once_an_outage_is_over(fleet, client):
    (fleet.folder / "down").touch()
    fleet.start()
    run_id = client.submit(ADA)
    assert result(client, run_id).status == "failed"
    (fleet.folder / "down").unlink()
    client.resume(run_id)
    assert (result(client, run_id).status, fleet.done()) == ("recovered", WHOLE)


def test_a_death_inside_an_effect_asks_a_person(fleet, client):
    fleet.set_trap("kill-paying")
    fleet.start()
    run_id = client.submit(ADA)
    fleet.trapped()
    fleet.start()
    assert result(client, run_id).status == "escalated"
    with pytest.raises(UsageError, match="Choose from"):
        client.resume(run_id, decision="approve")
    client.resume(run_id, decision=Decision("happened", result="by hand"))
    assert result(client, run_id).output["log"] == ["None:0", "by hand", "PAID"]
    assert fleet.done() == WHOLE


def test_a_paused_run_holds_no_slot_and_takes_each_answer_once(fleet, client):
    worker = fleet.start("supervisor", "--slots", "1")
    paused = client.submit({**ADA, "asks": 2})
    assert result(client, paused).status == "paused"
    assert result(client, client.submit({"name": "bob"})).status == "recovered"
    worker.terminate()
    worker.wait(120)
    client.resume(paused, answer="first")
    with pytest.raises(RunBusy, match="has its reply"):
        client.resume(paused, answer="rival")
    # The worker dies with the answer used, and the retry must not give it to the next question.
    fleet.set_trap("kill-after_writes")
    fleet.start()
    fleet.trapped()
    fleet.start()
    assert result(client, paused).status == "paused"
    client.resume(paused, answer="second")
    assert result(client, paused).output["log"] == ["None:0", "first", "second", "receipt", "PAID"]


def test_an_answer_outlives_a_worker_that_dies_before_storing_it(fleet, client):
    fleet.start()
    run_id = client.submit({**ADA, "asks": 1})
    assert result(client, run_id).status == "paused"
    fleet.set_trap("kill-asking")
    client.resume(run_id, answer="yes")
    fleet.trapped()
    fleet.start()
    assert result(client, run_id).output["log"] == ["None:0", "yes", "receipt", "PAID"]


def test_a_stopping_worker_finishes_its_effect_and_hands_the_run_over(fleet, client):
    fleet.set_trap("hold-paying")
    fleet.start("supervisor", "--grace", "120")
    run_id = client.submit(ADA)
    leaving = fleet.trapped()
    leaving.terminate()
    fleet.wait_for_log("Stopping")
    (fleet.folder / f"sprung-{leaving.pid}").unlink()
    assert leaving.wait(120) == 0
    assert fleet.done() == WHOLE[:2]
    fleet.start()
    assert result(client, run_id).status == "recovered"
    assert fleet.done() == WHOLE


def test_a_step_that_outlasts_the_grace_does_not_keep_the_worker(fleet, client):
    fleet.set_trap("hold-preparing")
    fleet.start("supervisor", "--grace", "0.5")
    run_id = client.submit(ADA)
    leaving = fleet.trapped()
    leaving.terminate()
    assert leaving.wait(120) == 0
    assert f"to resume: {run_id}" in fleet.log()


def test_a_cancelled_run_stops_after_its_step_and_can_be_given_up(fleet, client, temporal):
    fleet.set_trap("hold-preparing")
    worker = fleet.start()
    run_id = client.submit(ADA)
    fleet.trapped()
    with pytest.raises(RunBusy, match="workflow cancel"):
        client.resume(run_id, decision="give_up")
    subprocess.run([temporal.program, "workflow", "cancel", "-w", f"recovery/{run_id}"], check=True)
    with pytest.raises(QueueError, match="stopped working"):
        result(client, run_id)
    (fleet.folder / f"sprung-{worker.pid}").unlink()
    fleet.wait_for_log("was left after a step")
    client.resume(run_id, decision="give_up")
    assert result(client, run_id).status == "failed"
    assert fleet.done() == ["prepare ada"]


@pytest.mark.parametrize("action", ["kill", "freeze"])
def test_a_threads_next_run_waits_for_the_one_that_lost_its_worker(fleet, client, postgres, action):
    with PostgresSaver.from_conn_string(postgres.url) as saver:
        saver.setup()
    thread = {"configurable": {"thread_id": uuid.uuid4().hex}}
    fleet.set_trap(f"{action}-writing-paid")
    fleet.start("with_threads")
    fleet.start("with_threads")
    wait_until(lambda: fleet.log().count("Serving") == 2, "both workers")
    first = client.submit(ADA, thread)
    fleet.trapped()
    second = client.submit({"name": "bob"}, thread)
    assert result(client, first).status == "succeeded"
    assert result(client, second).output["log"] == ["None:0", "receipt", "paid"] * 2


def test_a_node_that_blocks_the_event_loop_does_not_stop_heartbeats(fleet, client):
    fleet.start("blocking")
    assert result(client, client.submit({"asks": 6})).output["log"] == ["awaited"]
    assert fleet.done() == ["block"]
    assert "resumed" not in fleet.log()


def test_credentials_reach_the_graph_and_nothing_else(fleet, client, temporal, postgres, url):
    secret = "hunter2hunter2"
    with pytest.raises(UsageError, match=r"config\.configurable\.api_key") as refusal:
        client.submit(ADA, {"configurable": {"region": "eu", "api_key": secret}})
    fleet.start("supervisor", "--config", json.dumps({"configurable": {"api_key": secret}}))
    run_id = client.submit({**ADA, "asks": 1}, {"configurable": {"region": "eu"}})
    assert result(client, run_id).output["log"] == [f"eu:{len(secret)}"]
    show = ["workflow", "show", "-w", f"recovery/{run_id}", "--detailed"]
    history = subprocess.check_output([temporal.program, *show], text=True)
    with psycopg.connect(postgres.url) as link:
        query = "SELECT schemaname || '.' || tablename FROM pg_tables WHERE schemaname = %s"
        tables = link.execute(query, [url.rpartition("=")[2]]).fetchall()
        rows = repr([link.execute(f"SELECT * FROM {table}").fetchall() for (table,) in tables])
    assert "region" in history
    assert "region" in rows
    for text in (history, rows, fleet.log(), str(refusal.value)):
        assert secret not in text
        assert postgres.password not in text


def test_the_command_line_submits_and_answers(fleet, postgres, url):
    fleet.start()
    queue = ("--queue", fleet.queue)
    run_id = cli("submit", *queue, "--input", '{"name": "ada", "asks": 2}').strip()
    shown = cli("submit", *queue, "--run-id", run_id, "--wait", "--db", url)
    assert f"recovery resume {run_id} --db" in shown
    assert postgres.password not in shown
    assert "worker's options" in cli("resume", run_id, "--answer", "1", "--model", "x", status=2)
    assert cli("resume", run_id[:8], "--answer", "1", "--json")["status"] == "paused"
    run = cli("submit", "--run-id", run_id, "--answer", "2", "--wait", "--json")
    assert run["output"]["log"] == ["None:0", 1, 2, "receipt", "PAID"]
    assert "waits for no answer" in cli("submit", "--run-id", run_id, "--answer", "3", status=2)


def test_a_worker_in_python_refuses_another_workflows_run_and_leaves_it_resumable(fleet, client):
    def serve(graph, act, **options):
        async def main():
            with Supervisor(graph) as supervisor:
                worker = Worker(supervisor, fleet.address, queue=fleet.queue, **options)
                serving = asyncio.create_task(worker.serve())
                try:
                    return await act()
                finally:
                    worker.stop()
                    await serving

        return asyncio.run(main())

    async def answer():
        await client.aresume(run.id)
        return await client.aresult(run.id, timeout=240)

    def greet(state, config):
        return {"log": [config["configurable"]["greeting"]]}

    graph = chain(("a", lambda state: {"log": ["a"]}), ("b", greet), interrupt_before=["b"])
    with Supervisor(graph) as local:
        run = local.run({"log": []})
    with pytest.raises(UsageError, match="belongs to the workflow"):
        serve(chain(("other", greet)), answer)
    given = lambda submitted: {"configurable": {"greeting": "hello"}}  # noqa: E731
    assert serve(graph, answer, config=given).output == {"log": ["a", "hello"]}


def test_bad_submissions_are_refused_before_they_are_queued(fleet, client):
    for arguments, message in [
        ({"input": {"lock": object()}}, "holds a object"),
        ({"input": "x" * 600_000}, "the limit is 500,000"),
        ({"input": None}, "needs an input"),
        ({"input": {}, "run_id": "a/b"}, "cannot be a run's id"),
        ({"input": {}, "config": {"configurable": 1}}, "must be a JSON object"),
    ]:
        with pytest.raises(UsageError, match=message):
            client.submit(**arguments)
    with pytest.raises(QueueError, match="namespace"):
        Client(fleet.address, namespace="missing").submit({})
    with pytest.raises(QueueError, match="cannot be reached"):
        Client(f"127.0.0.1:{free_port()}").submit({})
    with pytest.raises(TimeoutError, match="Is a worker serving"):
        client.result(client.submit({}), timeout=0.2)


def test_workers_also_serve_a_sqlite_store(fleet, monkeypatch):
    monkeypatch.setenv("RECOVERY_DB", str(fleet.folder / "runs.db"))
    fleet.set_trap("kill-writing-paid")
    fleet.start()
    with Client(fleet.address, queue=fleet.queue, failover_seconds=4) as client:
        run_id = client.submit(ADA)
        fleet.trapped()
        fleet.start()
        assert result(client, run_id).status == "recovered"
    assert fleet.done().count("pay ada") == 1
    assert "SQLite" in fleet.log()


def test_the_manuals_example(fleet):
    page = Path(__file__).parents[2] / "docs/deployment.md"
    example = {}
    exec(page.read_text("utf-8").split("```python\n")[1].partition("```")[0], example)

    def ask(state, config):
        return {"log": [interrupt("Book it?"), config["configurable"]["api_key"]]}

    async def main():
        with Supervisor(chain(ask)) as supervisor:
            working = asyncio.create_task(example["work"](supervisor, "key"))
            try:
                return await asyncio.to_thread(example["plan_trip"], uuid.uuid4().hex)
            finally:
                working.cancel()
                await asyncio.wait([working])

    assert asyncio.run(main()).output["log"] == ["yes", "key"]
