"""Writes to the long-term `Store` land at once, and a rewind undoes them."""

import asyncio
import sqlite3

import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.config import get_store
from langgraph.store.base import PutOp
from langgraph.store.memory import InMemoryStore
from langgraph.store.sqlite import SqliteStore
from langgraph.types import Command, interrupt

from recovery import Supervisor, effect
from recovery.intercept.scope import current_scope
from tests.supervisor.kit import blaming, chain, needs_hint, nothing_bad, thread

NO_REPAIRS = {"budget": {"repairs": 0}}


@pytest.fixture(params=["memory", "sqlite"])
def store(request):
    if request.param == "memory":
        yield InMemoryStore()
        return
    connection = sqlite3.connect(":memory:", check_same_thread=False, isolation_level=None)
    made = SqliteStore(connection)
    made.setup()
    yield made
    connection.close()


def contents(store, namespace=("m",)):
    return {item.key: item.value for item in store.search(namespace)}


def add_fact(fact):
    """Changes the value that it read in place, as nodes often do."""
    item = get_store().get(("m",), "profile")
    profile = item.value if item else {"facts": []}
    profile["facts"].append(fact)
    get_store().put(("m",), "profile", profile)


def guessing(then):
    model = needs_hint()

    def guess(state):
        word = model.invoke("Which?").text
        then(word)
        return {"text": word}

    return guess


def test_paused_run_does_not_overwrite_what_another_wrote_meanwhile(store):
    def confirm(state):
        return {"log": [interrupt("?")] if state["text"] == "vegan" else []}

    remember = ("remember", lambda state: add_fact(state["text"]))
    supervisor = Supervisor(chain(remember, confirm, checkpointer=InMemorySaver(), store=store))
    supervisor.invoke({"text": "vegan"}, thread("1"))
    supervisor.invoke({"text": "allergic"}, thread("2"))
    supervisor.invoke(Command(resume="yes"), thread("1"))
    assert contents(store) == {"profile": {"facts": ["vegan", "allergic"]}}


def test_rewind_undoes_only_the_writes_of_the_steps_that_run_again(supervise, store):
    def write(word):
        add_fact(word)
        add_fact(f"{word} again")
        get_store().batch([PutOp(("m",), word, {})])
        get_store().put(("audit",), word, {})
        if word == "bad":
            get_store().delete(("m",), key="old")

    store.put(("m",), "old", {"n": 1})
    graph = chain(("first", lambda state: add_fact("kept")), guessing(write), store=store)
    options = blaming("guess")
    options["policy"]["store"] = {"exempt": ["audit"]}
    run = supervise(graph, verify=nothing_bad, **options).run({"log": []})
    assert (run.status, run.effects) == ("recovered", [])
    facts = {"facts": ["kept", "good", "good again"]}
    assert contents(store) == {"old": {"n": 1}, "profile": facts, "good": {}}
    assert set(contents(store, ("audit",))) == {"bad", "good"}


def test_async_writes_are_undone(nodes):
    async def remember(state):
        await get_store().aput(("m",), state["text"], {})
        await get_store().abatch([PutOp(("m",), f"{state['text']} too", {})])

    store = InMemoryStore()
    graph = chain(guessing(lambda word: None), remember, store=store)
    supervisor = Supervisor(graph, verify=nothing_bad, **blaming("guess"))
    asyncio.run(supervisor.ainvoke({"log": []}))
    assert set(contents(store)) == {"good", "good too"}


def test_item_that_another_has_changed_is_not_overwritten(supervise, store):
    def check(state):
        if state["text"] == "bad":
            store.put(("m",), "bad", {"by": "another"})
        nothing_bad(state)

    graph = chain(guessing(lambda word: get_store().put(("m",), word, {})), store=store)
    run = supervise(graph, verify=check, **blaming("guess")).run({"log": []})
    assert contents(store)["bad"] == {"by": "another"}
    assert [(e.tool, e.effect, e.arguments["key"]) for e in run.effects] == [
        ("store.put", "irreversible", "bad")
    ]


@pytest.mark.parametrize(
    ("changes", "decision", "left"),
    [(False, None, "theirs"), (True, "happened", "theirs"), (True, "run_anyway", "good")],
)
def test_repair_does_not_write_over_anothers_change_unasked(store, changes, decision, left):
    def check(state):
        if state["text"] == "bad":
            store.put(("m",), "k", {"v": "theirs"})
        nothing_bad(state)

    write = guessing(lambda word: get_store().put(("m",), "k", {"v": changes and word}))
    supervisor = Supervisor(chain(write, store=store), verify=check, **blaming("guess"))
    run = supervisor.run({"log": []})
    assert contents(store) == {"k": {"v": "theirs"}}
    if changes:
        assert run.escalation.kind == "changed_effect"
        run = supervisor.resume(run.id, decision=decision)
    assert (run.status, contents(store)) == ("recovered", {"k": {"v": left}})


def test_write_inside_a_replayed_call_is_made_again(supervise, store, nodes):
    @effect("irreversible")
    def enrol():
        nodes.count("enrol")
        add_fact("enrolled")

    graph = chain(guessing(lambda word: (enrol(), add_fact(word))), store=store)
    supervise(graph, verify=nothing_bad, **blaming("guess")).run({"log": []})
    assert (contents(store), nodes.ran) == (
        {"profile": {"facts": ["enrolled", "good"]}},
        {"enrol": 1},
    )


@pytest.mark.parametrize("why_kept", [None, "effect", "keep_turn"])
def test_failed_run_leaves_its_memories_only_with_its_turn(store, why_kept):
    pay = effect("irreversible", name="pay")(lambda: None)

    def work(state):
        add_fact("new")
        return pay() if why_kept == "effect" else None

    graph = chain(work, store=store, checkpointer=InMemorySaver())
    policy = NO_REPAIRS | ({"on_failure": "keep_turn"} if why_kept == "keep_turn" else {})
    Supervisor(graph, verify=lambda state: False, policy=policy).run({"text": "in"}, thread())
    assert bool(contents(store)) == bool(graph.get_state(thread()).values) == bool(why_kept)


def test_failure_after_a_pause_keeps_the_memories_of_the_pause(store):
    graph = chain(
        ("before", lambda state: add_fact("before")),
        ("after", lambda state: add_fact(interrupt("?"))),
        store=store,
        checkpointer=InMemorySaver(),
    )
    supervisor = Supervisor(graph, verify=lambda state: False, policy=NO_REPAIRS)
    supervisor.run({"log": []}, thread())
    supervisor.run(Command(resume="after"), thread())
    assert contents(store) == {"profile": {"facts": ["before"]}}


def test_memories_that_an_outage_undid_come_back_when_the_run_goes_on(store, nodes):
    def call(state):
        if nodes.ran["call"] == 1:
            raise ConnectionError

    graph = chain(("remember", lambda state: add_fact("new")), nodes("call", call), store=store)
    supervisor = Supervisor(graph, policy=NO_REPAIRS)
    run = supervisor.run({"log": []})
    assert contents(store) == {}
    store.put(("m",), "profile", {"facts": ["theirs"]})
    supervisor.resume(run.id)
    assert contents(store) == {"profile": {"facts": ["theirs", "new"]}}


def test_nodes_see_the_store_as_it_is_and_its_backend_is_outside_their_step():
    class Own(InMemoryStore):
        def batch(self, ops):
            scopes.append(current_scope.get())
            return super().batch(ops)

    def look(state, *, store):
        store.put(("m",), "far", {"text": "x"})
        store.put(("m",), "near", {"text": "xxxxxxxx"})
        store.put(("m",), "hidden", {"text": "xxxxxxxx"}, index=False)
        with pytest.raises(NotImplementedError, match="TTL is not supported by Own"):
            store.put(("m",), "brief", {}, ttl=1)
        found = store.search(("m",), query="xxxxxxxx")
        return {"log": [isinstance(store, Own), *((item.key, item.score) for item in found)]}

    def graph():
        index = {"dims": 2, "embed": lambda texts: [[1, len(text)] for text in texts]}
        return chain(look, store=Own(index={**index, "fields": ["text"]}))

    scopes = []
    assert Supervisor(graph()).invoke({"log": []}) == graph().invoke({"log": []})
    assert set(scopes) == {None}
