"""Today's code against a stored run, and against a fixture of it."""

import gzip
import json
from contextlib import closing
from pathlib import Path

import httpx
import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import ModelFallbackMiddleware
from langchain_core.messages import ToolMessage
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.config import get_store
from langgraph.func import entrypoint, task
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolRuntime
from langgraph.store.memory import InMemoryStore
from langgraph.types import Command, interrupt

from recovery import Supervisor, UsageError, effect, testing
from recovery.store import open_journal
from tests.rerun.desk import ASK, Desk, said
from tests.store.fixtures import generate
from tests.supervisor.kit import (
    blaming,
    calls,
    chain,
    needs_hint,
    nothing_bad,
    scripted,
    thread,
)


def places(replay):
    return [(each.kind, each.node) for each in replay.divergences]


def test_it_gives_the_output_with_no_call_and_no_write(supervise, desk):
    graph = desk.graph(checkpointer=InMemorySaver())
    supervisor = supervise(graph)
    supervisor.run({"messages": [("user", "Hi.")]}, thread())
    run = supervisor.run(ASK, thread())
    supervisor.run({"messages": [("user", "Hi.")]}, thread())
    done, history = desk.done.copy(), list(graph.get_state_history(thread()))

    replay = supervisor.replay(run.id)
    assert (replay.divergence, replay.finished) == (None, True)
    assert [m.text for m in replay.output["messages"]] == [m.text for m in run.output["messages"]]
    assert (desk.done, desk.refunds) == (done, [40])
    assert list(graph.get_state_history(thread())) == history
    with closing(open_journal(None)) as journal:
        assert len(journal.runs()) == 3


def test_a_run_that_branched_off_an_older_checkpoint_starts_there(supervise, nodes):
    graph = chain(nodes("a"), checkpointer=InMemorySaver())
    supervisor = supervise(graph)
    supervisor.run({"log": ["first"]}, thread())
    older = graph.get_state(thread()).config
    supervisor.run({"log": ["second"]}, thread())
    run = supervisor.run({"log": ["other"]}, older)
    assert supervisor.replay(run.id).output == {"log": ["first", "a", "other", "a"]}


def test_a_hand_off_is_followed(supervise, nodes):
    @tool
    def transfer_to_billing(runtime: ToolRuntime) -> Command:
        """Hand over."""
        nodes.count("tool")
        answer = ToolMessage("Handed over.", tool_call_id=runtime.tool_call_id)
        update = {"messages": [*runtime.state["messages"], answer]}
        return Command(goto="billing", update=update, graph=Command.PARENT)

    model = scripted(lambda text, messages: calls("transfer_to_billing", messages))
    builder = StateGraph(MessagesState).add_edge(START, "triage")
    builder.add_node("triage", create_agent(model, [transfer_to_billing]))
    builder.add_node("billing", create_agent(scripted(lambda text: "Paid."), []))
    supervisor = supervise(builder.compile())
    replay = supervisor.replay(supervisor.run(ASK).id)
    assert (replay.divergences, said(replay.output), nodes.ran) == ([], "Paid.", {"tool": 1})


def test_a_changed_prompt_shows_at_each_place_and_gives_no_output(supervise, desk):
    run = supervise(desk.graph()).run(ASK)
    replay = supervise(desk.graph("You refund orders.\nBe brief.")).replay(run.id)
    assert [(each.kind, each.step) for each in replay.divergences] == [
        ("model_call", at) for at in (0, 2, 4)
    ]
    first = replay.divergence
    assert first.expected["prompt"][0]["content"] == "You refund orders."
    assert [line for line in first.diff.splitlines() if line[0] in "+-"] == [
        '+prompt[].system: "Be brief."'
    ]
    assert (replay.output, desk.done["model"]) == (None, 3)


def test_changed_code_shows_with_its_new_output(supervise, nodes):
    def graph(form):
        return chain(nodes.asking("write", model), nodes("format", lambda state: {"text": form}))

    model = needs_hint()
    run = supervise(graph("old")).run({})
    supervisor = supervise(graph("new"))
    replay = supervisor.replay(run.id)
    assert places(replay) == [("output", "format")]
    assert (replay.divergence.found, replay.output["text"]) == ({"text": "new"}, "new")
    assert supervisor.replay(run.id, ignore=["text"]).divergence is None


def test_a_call_or_a_step_that_is_new_or_gone(supervise, nodes):
    paid, model = [], needs_hint()
    pay = effect("irreversible", name="pay")(lambda amount: paid.append(amount))

    def replayed(*steps):
        return places(supervise(chain(*steps)).replay(run.id))

    def paying(*amounts):
        return nodes("a", lambda state: {"log": ["a", *filter(None, map(pay, amounts))]})

    run = supervise(chain(paying(5), nodes("b"))).run({})
    assert replayed(paying(6), nodes("b")) == [("tool_call", "a")]
    assert replayed(paying(5, 5), nodes("b")) == [("tool_call", "a")]
    assert replayed(paying(), nodes("b")) == [("tool_call", "a")]
    assert replayed(paying(5), nodes.asking("b", model)) == [("model_call", "b")]
    assert replayed(paying(5)) == [("route", "a"), ("step", "b")]
    assert replayed(paying(5), nodes("b"), nodes("c")) == [("route", "b"), ("step", "c")]
    assert (paid, model.prompts) == ([5], [])


def test_a_recovered_run_replays_any_of_its_attempts(supervise, nodes):
    model = needs_hint()
    supervisor = supervise(
        chain(nodes("a"), nodes.asking("write", model)), verify=nothing_bad, **blaming("write")
    )
    run = supervisor.run({})
    last, first = supervisor.replay(run.id), supervisor.replay(run.id, attempt=1)
    assert (last.output["log"][-1], first.output["log"][-1]) == ("write:good", "write:bad")
    assert (last.divergences, first.divergences, len(model.prompts)) == ([], [], 2)
    with pytest.raises(UsageError, match="no attempt 3"):
        supervisor.replay(run.id, attempt=3)


def test_a_failure_happens_again_until_the_code_is_mended(supervise):
    model = scripted(lambda prompt: "12 euros")

    def graph(parse):
        def total(state):
            return {"log": [parse(model.invoke("How much?").text)]}

        return chain(total)

    run = supervise(graph(int)).run({})
    same = supervise(graph(int)).replay(run.id)
    assert (run.status, same.divergence, same.error.type) == ("failed", None, "ValueError")
    mended = supervise(graph(lambda text: int(text.split()[0]))).replay(run.id)
    assert (mended.output, mended.divergence.found) == ({"log": [12]}, "returned")


def test_errors_that_the_workflow_met_and_got_past_come_again(supervise):
    ran = []

    @tool
    def get_price(item: int) -> str:
        """Look a price up."""
        ran.append(item)
        return "4"

    def script(text, messages):
        results = sum(isinstance(message, ToolMessage) for message in messages)
        return calls("get_price", messages, item=["one", 1][results]) if results < 2 else "It is 4."

    def overloaded(prompt):
        raise TimeoutError("overloaded")

    fallback = ModelFallbackMiddleware(scripted(script))
    supervisor = supervise(create_agent(scripted(overloaded), [get_price], middleware=[fallback]))
    replay = supervisor.replay(supervisor.run(ASK).id)
    assert (replay.divergences, said(replay.output), ran) == ([], "It is 4.", [1])


def test_an_agent_in_a_tool_is_answered_whole(supervise):
    desk, looked = Desk(), needs_hint()

    @tool
    def delegate(request: str) -> str:
        """Hand over to the desk."""
        return looked.invoke("Look.").text + said(desk.graph().invoke(ASK))

    def script(text, messages):
        return calls("delegate", messages, request="go") if len(messages) == 1 else "Done."

    supervisor = supervise(create_agent(scripted(script), [delegate]))
    replay = supervisor.replay(supervisor.run(ASK).id)
    assert (replay.divergences, desk.refunds, len(looked.prompts)) == ([], [40], 1)


def test_tasks_and_answers(supervise):
    def flow(question):
        @task
        def draft(number):
            return model.invoke(f"Draft {number}.").text

        @entrypoint(checkpointer=InMemorySaver())
        def main(count):
            drafts = [each.result() for each in [draft(number) for number in range(count)]]
            return [*drafts, interrupt(question)]

        return main

    model = scripted(lambda prompt: prompt.upper())
    supervisor = supervise(flow("Send?"))
    run = supervisor.run(2, thread())
    paused = supervisor.replay(run.id)
    assert (paused.divergence, paused.finished) == (None, False)
    supervisor.resume(run.id, answer="yes")
    assert supervisor.replay(run.id).output == ["DRAFT 0.", "DRAFT 1.", "yes"]
    assert supervise(flow("Post?")).replay(run.id).divergence.found == "paused to ask a person"


def test_a_breakpoint_is_passed_only_if_a_person_did(supervise, nodes):
    graph = chain(nodes("a"), nodes("b"), interrupt_before=["b"], checkpointer=InMemorySaver())
    supervisor = supervise(graph)
    run = supervisor.run({}, thread())
    assert (supervisor.replay(run.id).divergences, nodes.ran["b"]) == ([], 0)
    supervisor.resume(run.id)
    assert supervisor.replay(run.id).output == {"log": ["a", "b"]}


@pytest.mark.parametrize("reach", ["runtime", "global"])
def test_the_store_is_read_as_it_was_and_not_written(supervise, reach):
    store = InMemoryStore()
    store.put(("visits",), "count", {"n": 1})

    def count(state):
        seen = get_store().get(("visits",), "count").value["n"]
        get_store().put(("visits",), "count", {"n": seen + 1})
        (store if reach == "global" else get_store()).put(("marks",), mark, {"n": seen})
        return {"log": [item.value for item in get_store().search(("visits",))]}

    supervisor, mark = supervise(chain(count, store=store)), "real"
    run = supervisor.run({})
    store.put(("visits",), "later", {"n": 9})
    before, mark = store.search(()), "replayed"
    assert supervisor.replay(run.id).output == run.output == {"log": [{"n": 2}]}
    assert store.search(()) == before


@pytest.mark.parametrize("declared", [None, "irreversible", "idempotent"])
def test_a_node_that_acts_does_not_run(supervise, nodes, declared):
    sent = []
    transport = httpx.MockTransport(lambda request: sent.append(request) or httpx.Response(200))

    def post(state):
        httpx.Client(transport=transport).post("http://desk.test/notes")
        return {"log": [("posted", len(sent))]}

    policy = declared and {"nodes": {"notify": {"effect": declared}}}
    supervisor = supervise(chain(nodes("notify", post), nodes("b")), policy=policy)
    run = supervisor.run({})
    assert supervisor.replay(run.id).output == {"log": [("posted", 1), "b"]}
    newly = supervise(chain(nodes("notify", post), nodes("b", post)), policy=policy).replay(run.id)
    assert (places(newly), len(sent)) == ([("act", "b")], 1)


def test_a_bare_function_that_acts_is_never_asked_for(supervise):
    paid = []

    def script(text, messages):
        return calls("pay", messages, amount=5) if len(messages) == 1 else "Paid."

    def loop(state):
        reply = model.invoke(["Pay."])
        paid.append(reply.tool_calls[0]["args"])
        answer = ToolMessage("ok", tool_call_id=reply.tool_calls[0]["id"])
        return {"text": model.invoke(["Pay.", reply, answer]).text}

    model = scripted(script)
    supervisor = supervise(chain(loop))
    with pytest.raises(UsageError, match="calls pay where no record"):
        supervisor.replay(supervisor.run({}).id)
    assert len(paid) == 1


def test_a_supervised_run_inside_does_not_start(supervise, nodes):
    model = needs_hint()
    inner = supervise(chain(nodes.asking("write", model)))
    inner = getattr(inner, "_supervisor", inner)
    supervisor = supervise(chain(nodes("outer", lambda state: inner.invoke({}))))
    with pytest.raises(UsageError, match="supervised run of its own"):
        supervisor.replay(supervisor.run({}).id)
    assert len(model.prompts) == 1


@pytest.mark.sqlite
def test_a_run_of_the_first_release_can_be_rerun_and_says_why_it_cannot_be_replayed(tmp_path):
    sample = Path(generate.__file__).with_name("format-1.db.gz")
    (db := tmp_path / "old.db").write_bytes(gzip.decompress(sample.read_bytes()))
    with generate.supervisor(generate.write, db) as supervisor:
        with pytest.raises(UsageError, match=r"settle called pay.*earlier release"):
            supervisor.replay("succeeded")
        again = supervisor.rerun("succeeded", step="write", guidance="Use capitals.")
    assert (again.output["answer"], [each.tool for each in again.effects]) == ("DONE", ["pay"])


# Fixtures


def test_a_fixture_replays_with_no_store_and_holds_no_secret(desk, tmp_path, monkeypatch):
    key, path = "sk-" + "a1B2" * 8, tmp_path / "fixtures" / "refund.json"
    with Supervisor(desk.graph(f"Your key is {key}.", checkpointer=InMemorySaver())) as supervisor:
        supervisor.run({"messages": [("user", "Hi. My password=hunter2x")]}, thread())
        run = supervisor.run(ASK, thread())
        testing.export(supervisor.replay(run.id), path)
    assert not any(secret in path.read_text() for secret in (key, "hunter2x", str(Path.cwd())))

    monkeypatch.setenv("RECOVERY_DB", str(tmp_path / "none" / "runs.db"))
    fresh = Desk()
    assert said(testing.assert_replays(fresh.graph(f"Your key is {key}."), path)) == said(
        run.output
    )
    with pytest.raises(AssertionError, match=r'step 0 \(model\)[\s\S]*\+prompt.*"Be brief."'):
        testing.assert_replays(fresh.graph("Be brief."), path)
    assert (fresh.done, (tmp_path / "none").exists()) == ({}, False)


def test_a_secret_is_masked_in_a_stream_and_wherever_else_it_stands(tmp_path):
    import openai

    key, path = "sk-" + "a1B2" * 8, tmp_path / "login.json"
    head = {"id": "1", "object": "chat.completion.chunk", "created": 0, "model": "m"}
    deltas = [{"content": text} for text in ("Use ", key[:9], key[9:20], key[20:])]
    choices = [{"index": 0, "delta": delta} for delta in deltas]
    choices.append({"index": 0, "delta": {}, "finish_reason": "stop"})
    body = "".join(f"data: {json.dumps({**head, 'choices': [each]})}\n\n" for each in choices)
    transport = httpx.MockTransport(lambda request: httpx.Response(200, text=body))
    client = openai.OpenAI(
        api_key="none", base_url="http://model.test", http_client=httpx.Client(transport=transport)
    )

    @entrypoint()
    def login(given):
        messages = [{"role": "user", "content": f"Log in with {given['password']} please."}]
        stream = client.chat.completions.create(model="m", messages=messages, stream=True)
        return "".join(chunk.choices[0].delta.content or "" for chunk in stream)

    with Supervisor(login) as supervisor:
        testing.export(supervisor.replay(supervisor.run({"password": "open-sesame"}).id), path)
    assert not any(part in path.read_text() for part in ("a1B2", "sesame"))
    assert testing.assert_replays(login, path) == "Use [masked]"


@pytest.mark.parametrize(
    "content", [None, b"\xff", b"[]", b'{"recovery_fixture": 2}', b"[" * 10**5], ids=range(5)
)
def test_what_is_no_fixture_is_refused(desk, tmp_path, content):
    if content is not None:
        (tmp_path / "f.json").write_bytes(content)
    with pytest.raises(UsageError, match=r"f\.json .*--export"):
        testing.replay(desk.graph(), tmp_path / "f.json")


def test_a_models_text_can_be_what_a_tool_returns(supervise):
    @tool
    def get_summary(topic: str) -> list:
        """Sum a topic up."""
        return [model.invoke(topic).text]

    model = scripted(lambda prompt: prompt.upper())
    supervisor = supervise(chain(("ask", lambda state: {"log": get_summary.invoke("tea")})))
    run = supervisor.run({})
    [text] = supervisor.replay(run.id).output["log"]
    assert (text, type(text), len(model.prompts)) == ("TEA", type(run.output["log"][0]), 1)


def test_it_says_which_prompts_it_could_not_compare(supervise, nodes):
    policy = {"nodes": {"write": {"effect": "idempotent"}}}
    supervisor = supervise(chain(nodes.asking("write", needs_hint())), policy=policy)
    [warning] = supervisor.replay(supervisor.run({}).id).warnings
    assert warning.startswith("The node write acts, so it did not run")


def test_a_config_or_a_context_that_is_not_given_again_is_named(supervise, nodes):
    supervisor, config = supervise(chain(nodes("a"))), {"configurable": {"user": "ann"}}
    run = supervisor.run({}, config, context={"team": "a"})
    assert supervisor.replay(run.id, config, context={}).warnings == []
    for result in (supervisor.replay(run.id), supervisor.rerun(run.id, step="a", dry_run=True)):
        assert 'had config["configurable"]["user"], context, and' in result.warnings[0]


@pytest.mark.parametrize("names", [(None, None), ("one", "two")])
def test_another_workflows_run_is_refused(supervise, nodes, names):
    run = supervise(chain(nodes("a")), name=names[0]).run({})
    with pytest.raises(UsageError, match="belongs to the workflow"):
        supervise(chain(nodes("a" if names[0] else "b")), name=names[1]).replay(run.id)
