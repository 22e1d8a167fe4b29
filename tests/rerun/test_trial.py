"""A trial tells whether a stored run would pass from a step on, and leaves everything as it is."""

from contextlib import closing

import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.config import get_store
from langgraph.store.memory import InMemoryStore

from recovery import Supervisor
from recovery.engines.protocol import Call
from recovery.policy import load_policy
from recovery.runtime.bridge import Bridge
from recovery.store import open_journal
from recovery.supervisor.drivers import result_of
from recovery.supervisor.trial import run_trial
from tests.rerun.desk import ASK, Desk, said
from tests.supervisor.kit import HINT, blaming, chain, needs_hint, nothing_bad, thread


def trial(supervisor, run, step, *, guidance=None, node="model", **options):
    policy = load_policy({"nodes": {node: {"guidance": guidance}}}) if guidance else None
    job = supervisor._job(Call(None, None), Bridge())
    return result_of(
        run_trial(job, run.id, attempt=1, steps=[step], policy=policy, **options), None
    )


def test_it_draws_afresh_without_the_runs_repairs_and_writes_nothing(nodes):
    store, model, events = InMemoryStore(), needs_hint(), []

    def note(state):
        get_store().put(("notes",), "first", {"runs": nodes.ran["note"]})

    def write(state):
        reply = model.invoke(f"Write {get_store().get(('notes',), 'first').value}.").text
        get_store().put(("notes",), "last", {"reply": reply})
        return {"log": [reply]}

    graph = chain(nodes("note", note), write, checkpointer=InMemorySaver(), store=store)
    options = {"verify": nothing_bad, "on_event": events.append, **blaming("write")}
    with Supervisor(graph, **options) as supervisor:
        run = supervisor.run({}, thread())
        before = (store.search(()), list(graph.get_state_history(thread())), len(events))
        control = trial(supervisor, run, 1)
        guided = trial(supervisor, run, 1, guidance=HINT, node="write")
    assert (control.passed, control.failure.kind, guided.passed) == (False, "verifier", True)
    assert (control.usage.tokens, nodes.ran["note"], len(model.prompts)) == (15, 1, 4)
    assert (store.search(()), list(graph.get_state_history(thread())), len(events)) == before
    with closing(open_journal(None)) as journal:
        assert len(journal.runs()) == 1


@pytest.mark.parametrize("declared", [None, "irreversible", "idempotent"])
def test_an_act_gets_its_recorded_result_or_there_is_no_verdict(declared):
    def is_iso(state, effects):
        return "2031" in said(state) and [each.tool for each in effects] == ["refund"]

    desk = Desk(declared=declared)
    with Supervisor(desk.graph()) as supervisor:
        run = supervisor.run(ASK)
    with Supervisor(desk.graph(), verify=is_iso) as supervisor:
        assert trial(supervisor, run, 0, guidance="Use ISO dates.").passed is True
        other = trial(supervisor, run, 2, guidance="Refund 35.")
        capped = trial(supervisor, run, 0, tokens=10)
    assert (other.passed, desk.refunds) == (None, [40])
    assert "would act anew: refund" in other.reason
    assert (capped.passed, capped.usage.model_calls) == (None, 1)


def test_a_run_that_cannot_be_tried_has_no_verdict(nodes):
    with Supervisor(chain(nodes("a"))) as old, Supervisor(chain(nodes("b"))) as new:
        assert "shape has changed" in trial(new, old.run({}), 0).reason
