"""A thread's runs share their large values, and deleting one run damages no other."""

import base64
import random
from concurrent.futures import ThreadPoolExecutor

import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph

from recovery import Supervisor
from recovery.errors import StoreError
from recovery.store import pieces
from recovery.values import Status
from tests.store.samples import size, start

THREAD = {"configurable": {"thread_id": "t"}}


def noise(seed, length):
    return base64.b64encode(random.Random(seed).randbytes(length * 3 // 4)).decode()


def chat():
    def reply(state):
        return {"messages": [("ai", noise(-len(state["messages"]), 1500))]}

    builder = StateGraph(MessagesState).add_node(reply).add_edge(START, "reply")
    return builder.compile(InMemorySaver())


def turn(journal, run_id, output, thread="t"):
    start(journal, run_id, thread_id=thread, status=Status.SUCCEEDED, output=output)


def stored_pieces(journal):
    with journal._database.read() as connection:
        return {digest for (digest,) in connection.execute("SELECT digest FROM pieces")}


@pytest.mark.sqlite
def test_a_later_turn_costs_no_more_than_an_early_one(path):
    sizes = []
    with Supervisor(chat(), db=path) as supervisor:
        for number in range(60):
            run = supervisor.run({"messages": [noise(number, 500)]}, THREAD)
            sizes.append(size(path))
        assert supervisor.get_run(run.id).model_dump(mode="json") == run.model_dump(mode="json")
    assert sizes[59] - sizes[39] < 1.25 * (sizes[29] - sizes[9])


@pytest.mark.sqlite
def test_an_image_is_stored_once_in_the_journal_and_once_in_the_checkpoints(path):
    url = f"data:image/png;base64,{noise(0, 1_500_000)}"
    content = [{"type": "image_url", "image_url": {"url": url}}]
    with Supervisor(chat(), db=path) as supervisor:
        supervisor.run({"messages": [{"role": "user", "content": content}]}, THREAD)
        run = supervisor.run({"messages": ["And the colour?"]}, THREAD)
        assert supervisor.get_run(run.id).output["messages"][0]["content"] == content
    assert size(path) < 2.5 * len(url)


@pytest.mark.parametrize("seed", range(3))
def test_runs_are_pruned_in_any_order_and_leave_the_others_whole(journal, seed):
    pick, history, outputs = random.Random(seed), [], {}
    for number in range(8):
        history = [*history[-3:], noise(number, 9000) + "é\0\ud800" + "x" * 20_000]
        outputs[f"run-{number}"] = history
        turn(journal, f"run-{number}", history)
    while outputs:
        spared = {id_: journal.try_lock(f"run/{id_}") for id_ in outputs}
        spared.pop(gone := pick.choice(sorted(outputs))).release()
        assert journal.prune(keep=0) == [gone]
        del outputs[gone]
        assert {id_: journal.load(id_).output for id_ in outputs} == outputs
        for lock in spared.values():
            lock.release()
    assert stored_pieces(journal) == set()


def test_what_only_a_pruned_run_held_goes_with_it(journal):
    turn(journal, "first", [noise(1, 50_000), noise(2, 50_000)])
    turn(journal, "second", [noise(2, 50_000)])
    journal.prune(keep=1)
    left = stored_pieces(journal)
    journal.prune(keep=0)
    turn(journal, "second", [noise(2, 50_000)])
    assert left == stored_pieces(journal) != set()


def test_a_value_stays_in_its_cell_while_its_threads_pieces_are_swept(journal):
    turn(journal, "first", noise(1, 50_000))
    with journal._database.read() as connection:
        [scope] = pieces.scopes_of(connection, "first")
    lock = journal.try_lock(pieces.lock_name(scope))
    turn(journal, "second", noise(1, 50_000))
    lock.release()
    assert journal.prune(keep=1) == ["first"]
    assert (journal.load("second").output, stored_pieces(journal)) == (noise(1, 50_000), set())


def test_turns_go_on_beside_prunes(journal):
    def talk():
        for number in range(25):
            lock = journal.try_lock(f"run/{number}")
            output = [noise(n, 5000) for n in range(number + 2)]
            turn(journal, str(number), output)
            assert journal.load(str(number)).output == output
            lock.release()

    with ThreadPoolExecutor(1) as pool:
        talking = pool.submit(talk)
        while not talking.done():
            journal.prune(keep=0)
        talking.result()


@pytest.mark.parametrize(
    "damage",
    ["DELETE FROM pieces WHERE children IS NULL", "UPDATE pieces SET data = scope"],
)
def test_damaged_pieces_are_reported(journal, damage):
    turn(journal, "first", noise(1, 50_000))
    with journal._database.write() as connection:
        connection.execute(damage)
    with pytest.raises(StoreError, match=r"damaged|corrupt"):
        journal.load("first")
