"""The stores, retrievers and threads that a node's own code reaches in a replay or a trial."""

import asyncio
import uuid
from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import dynamic_prompt
from langchain.tools import ToolRuntime
from langchain_core.documents import Document
from langchain_core.messages import ToolMessage
from langchain_core.retrievers import BaseRetriever
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.config import get_store
from langgraph.store.memory import InMemoryStore

from recovery import Supervisor, supervised
from recovery.testing import assert_replays, export
from tests.rerun.desk import ASK
from tests.supervisor.kit import calls, chain, scripted, thread

ECHO = scripted(lambda prompt: prompt.upper())


class Shelf(BaseRetriever):
    find: object

    def _get_relevant_documents(self, query, *, run_manager):
        return [Document(text) for text in self.find(query)]


def look(shelf, query="q"):
    return " ".join(each.page_content for each in shelf.invoke(query))


@pytest.mark.parametrize("is_async", [False, True])
def test_a_read_of_the_store_is_answered_as_it_was(is_async, tmp_path):
    def said(item, found, spaces):
        return {"text": ECHO.invoke(f"{item.dict()} {found} {spaces}").text}

    def greet(state):
        store = get_store()
        return said(store.get(("users",), "ann"), store.search(("users",)), store.list_namespaces())

    async def agreet(state):
        store = get_store()
        item, found = await store.aget(("users",), "ann"), await store.asearch(("users",))
        return said(item, found, await store.alist_namespaces())

    store = InMemoryStore()
    store.put(("users",), "ann", {"language": "fr"})
    supervisor = Supervisor(chain(("greet", agreet if is_async else greet), store=store))
    run = asyncio.run(supervisor.arun({}))
    store.put(("users",), "ann", {"language": "de"})
    store.put(("teams",), "a", {})
    replay = asyncio.run(supervisor.areplay(run.id))
    assert (replay.divergences, replay.output) == ([], run.output)

    export(replay, tmp_path / "run.json")
    elsewhere = chain(greet, store=InMemoryStore())
    assert assert_replays(elsewhere, tmp_path / "run.json") == run.output


def test_what_a_tool_stored_is_found_though_the_tool_does_not_run(supervise):
    @tool
    def remember(fact: str, runtime: ToolRuntime) -> str:
        """Keep a fact."""
        runtime.store.put(("facts",), "drink", {"is": fact})
        return "kept"

    @dynamic_prompt
    def known(request):
        return str([item.value for item in request.runtime.store.search(("facts",))])

    def script(text, messages):
        is_done = isinstance(messages[-1], ToolMessage)
        return "Noted." if is_done else calls("remember", messages, fact="tea")

    agent = create_agent(scripted(script), [remember], middleware=[known], store=InMemoryStore())
    supervisor = supervise(agent)
    assert supervisor.replay(supervisor.run(ASK).id).divergences == []


def test_changed_code_reads_back_what_it_now_writes(supervise):
    def note(state):
        get_store().put(("notes",), "n", {"is": word})
        return {"log": [get_store().get(("notes",), "n").value, get_store().search(())[0].value]}

    supervisor, word = supervise(chain(note, store=InMemoryStore())), "old"
    run, word = supervisor.run({}), "new"
    assert supervisor.replay(run.id).output == {"log": [{"is": "new"}] * 2}


def test_a_credential_in_the_store_is_not_copied(supervise):
    store = InMemoryStore()
    store.put(("users",), "ann", {"password": "hunter2hunter2"})
    graph = chain(
        ("use", lambda _: {"log": [*get_store().get(("users",), "ann").value]}), store=store
    )
    supervisor = supervise(graph)
    run = supervisor.get_run(supervisor.run({}).id)
    assert "hunter2" not in str(run.attempts[0].trace.steps[0].site)
    assert supervisor.replay(run.id).output == {"log": ["password"]}


def test_a_retriever_is_asked_again_only_for_another_query(supervise):
    asked, query = [], "q"
    shelf = Shelf(find=lambda query: asked.append(query) or [f"{query}{len(asked)}"])
    graph = chain(("find", lambda state: {"log": [look(shelf, query), look(shelf, query)]}))
    supervisor = supervise(graph)
    run = supervisor.run({})
    assert (supervisor.replay(run.id).output, len(asked)) == ({"log": ["q1", "q2"]}, 2)
    query = "r"
    assert supervisor.replay(run.id).divergence.found == {"log": ["r3", "r4"]}


def test_a_retriever_that_asks_a_model_has_that_request_compared(supervise):
    shelf, prompt = Shelf(find=lambda query: [ECHO.invoke(prompt).text]), "Reword."
    supervisor = supervise(chain(("find", lambda state: {"text": look(shelf)})))
    run = supervisor.run({})
    assert supervisor.replay(run.id).divergences == []
    prompt = "Rephrase."
    assert supervisor.replay(run.id).divergence.kind == "model_call"


def test_retrievers_that_are_asked_the_same_at_once_are_not_mixed_up():
    both = Barrier(2, timeout=10)
    shelves = [Shelf(find=lambda _, name=name: [name][: both.wait() + 1]) for name in "ab"]

    def find(state):
        with ThreadPoolExecutor(2) as pool:
            return {"log": sorted(map(list, zip(names, pool.map(look, shelves), strict=True)))}

    supervisor, names = Supervisor(chain(find)), ["a", "b"]
    run = supervisor.run({})
    names.reverse()
    shelves.reverse()
    assert supervisor.replay(run.id).output == {"log": [["a", "a"], ["b", "b"]]}


@pytest.mark.parametrize("engine", ["graph", "function"])
def test_no_other_thread_or_store_is_written(engine):
    def script(prompt):
        return f"{'2031-05-12' if 'YYYY' in prompt else 'May'} after {prompt.count('Hi')}"

    def is_iso(state):
        assert state["text"][:4].isdigit(), "dates must be YYYY-MM-DD"

    saver, store = InMemorySaver(), InMemoryStore()
    expert = create_agent(scripted(script), [], checkpointer=saver)

    def ask(state):
        store.put(("asked",), uuid.uuid4().hex, {})
        reply = expert.invoke({"messages": ["Hi"]}, thread(state["text"]))["messages"][-1]
        return {"text": reply.text}

    def world():
        return [*saver.list(None)], store.search((), limit=100)

    plain = Supervisor(chain(ask)) if engine == "graph" else supervised(ask).supervisor
    runs = [plain.run({"text": "expert"}) for _ in range(3)]
    before = world()
    replay = plain.replay(runs[1].id)
    assert (replay.divergences, replay.output, world()) == ([], runs[1].output, before)
    assert replay.output["text"] == "May after 2"

    checked = plain.with_options(verify=is_iso)
    assert [checked.run({"text": name}).status for name in "abc"] == ["recovered"] * 3
    before = world()
    assert ([each.fixed for each in checked.suggest()], world()) == ([3], before)


def test_no_other_thread_is_written_by_async_code():
    saver = InMemorySaver()
    expert = create_agent(ECHO, [], checkpointer=saver)

    async def ask(state):
        return {"text": str(len((await expert.ainvoke(ASK, thread("expert")))["messages"]))}

    supervisor = Supervisor(chain(ask))
    runs = [asyncio.run(supervisor.arun({})) for _ in range(3)]
    before = [*saver.list(None)]
    assert asyncio.run(supervisor.areplay(runs[1].id)).output["text"] == "4"
    assert [*saver.list(None)] == before
