"""What a repair does with no policy: acts that nobody declared, guards, and dead dependencies."""

import json
import subprocess
import sys
import threading
import urllib.request
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx
import openai
import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import ToolCallLimitMiddleware
from langchain_core.messages import HumanMessage, ToolMessage
from langchain_core.tools import StructuredTool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import END, START, MessagesState, StateGraph
from langgraph.types import Command, RetryPolicy, interrupt
from pydantic import BaseModel

from recovery import Category, Diagnosis, Supervisor, Suspect, effect
from recovery.policy import load_policy
from tests.supervisor.catching import errors_as_results
from tests.supervisor.kit import (
    HINT,
    State,
    blaming,
    calls,
    chain,
    needs_hint,
    nothing_bad,
    scripted,
    thread,
)

TASK = {"messages": [HumanMessage("go")]}


def tool_named(name, made, body=lambda what: "done"):
    def function(what: str) -> str:
        made.append(what)
        return body(what)

    return StructuredTool.from_function(function, name=name, description="A tool.")


def is_guided(messages):
    return any(
        each.type == "system" or each.text != "go"
        for each in messages
        if each.type in ("human", "system")
    )


def results(messages):
    return [each.text for each in messages if each.type == "tool"]


@pytest.fixture
def server():
    """A loopback server that notes what is posted, and answers with `server.answer`."""

    class Handler(BaseHTTPRequestHandler):
        def log_message(self, *arguments):
            pass

        def do_POST(self):
            body = self.rfile.read(int(self.headers.get("content-length", 0))).decode()
            made.posted.append(body)
            status, data = made.answer(body)
            self.send_response(status)
            self.send_header("content-type", "application/json")
            self.send_header("content-length", str(len(json.dumps(data))))
            self.end_headers()
            self.wfile.write(json.dumps(data).encode())

        do_GET = do_POST

    made = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    made.posted, made.answer = [], lambda body: (200, {})
    made.url = f"http://127.0.0.1:{made.server_port}"
    threading.Thread(target=made.serve_forever, args=(0.01,), daemon=True).start()
    yield made
    made.shutdown()
    made.server_close()


@pytest.mark.parametrize(
    ("name", "reads"),
    [
        *[(n, True) for n in ("get_order", "getOrder", "search", "web-search", "check_inventory")],
        *[(n, False) for n in ("get_or_create", "search_and_replace", "save_search", "check_in")],
        *[(n, False) for n in ("pay", "getaway", "listen", "mark_read", "query_database")],
    ],
)
def test_reading_names(name, reads):
    assert load_policy().reads.covers(name) == reads


# Scenarios


def test_scenario_26_a_sites_403_is_no_fault_of_our_credentials(supervise, server):
    server.answer, made = lambda body: (403, {}), []

    def fetch(what):
        return httpx.get(server.url).raise_for_status().text if what == "closed" else "a page"

    def script(prompt, messages):
        site = "open" if "403" in prompt else "closed"
        return "read it" if results(messages) else calls("fetch_page", messages, what=site)

    agent = create_agent(scripted(script), [tool_named("fetch_page", made, fetch)])
    run = supervise(agent).run(TASK)
    assert (run.status, made) == ("recovered", ["closed", "open"])
    assert run.attempts[0].diagnosis.suspects[0].category == "tool_call"


@pytest.mark.parametrize("caught", [False, True])
def test_scenario_35_a_dead_dependency_is_waited_for_and_never_apologised_for(caught):
    def dead(what):
        raise ConnectionResetError("Connection closed")

    def script(prompt, messages):
        if is_guided(messages):
            return "Sorry, the stock cannot be told."
        return "No idea." if results(messages) else calls("get_stock", messages, what="rope")

    model, made = scripted(script), []
    middleware = [errors_as_results] * caught
    agent = create_agent(model, [tool_named("get_stock", made, dead)], middleware=middleware)
    check = lambda state: "stock" in state["messages"][-1].text  # noqa: E731
    run = Supervisor(agent, verify=check, sleep=lambda seconds: None).run(TASK)
    assert (run.status, len(made) > 1) == ("failed", True)
    assert not any(attempt.repair.changes for attempt in run.attempts[1:])


@pytest.mark.parametrize(
    ("error", "status", "paid"),
    [
        (TimeoutError("read timed out"), "escalated", 1),
        (ConnectionResetError(), "escalated", 1),
        (ConnectionRefusedError(), "recovered", 2),
        (ValueError("The bank is busy."), "recovered", 2),
    ],
)
def test_scenario_36_only_a_refusal_lets_a_payment_run_again(supervise, error, status, paid):
    made = []

    def first_fails(what):
        if len(made) == 1:
            raise error
        return "paid"

    model = scripted(lambda _, m: "done" if results(m) else calls("pay", m, what="A"))
    run = supervise(create_agent(model, [tool_named("pay", made, first_fails)])).run(TASK)
    assert (run.status, len(made)) == (status, paid)


def test_scenario_37_a_changed_search_runs_and_the_same_payment_does_not(supervise):
    searched, paid, model = [], [], needs_hint()
    search, pay = tool_named("search_web", searched, str), tool_named("pay", paid)
    graph = chain(
        ("look", lambda s: {"text": search.invoke({"what": model.invoke("query?").text})}),
        ("settle", lambda s: {"log": [pay.invoke({"what": "A"})]}),
    )
    run = supervise(graph, verify=nothing_bad, **blaming("look")).run({"log": []})
    assert (run.status, searched, paid) == ("recovered", ["bad", "good"], ["A"])


def test_scenario_38_a_call_limit_ends_the_run(supervise):
    sent = []
    model = scripted(lambda prompt, m: calls("send_sms", m, what=f"hi {len(prompt)}"))
    limit = ToolCallLimitMiddleware(run_limit=2, exit_behavior="error")
    agent = create_agent(model, [tool_named("send_sms", sent)], middleware=[limit])
    run = supervise(agent).run(TASK)
    assert (run.status, run.repairs, len(sent)) == ("failed", 0, 2)


@pytest.mark.parametrize("rules", [[], [{"do": ["revise_prompt", {"switch_model": "openai/m"}]}]])
def test_scenario_38_a_verdict_is_not_redrawn(nodes, rules):
    reviewer = scripted(lambda prompt: "deny" if prompt == "May they?" else "allow")

    def gate(state):
        if state["text"] == "deny":
            raise PermissionError("The reviewer denied access.")

    graph = chain(
        ("review", lambda s: {"text": reviewer.invoke("May they?").text}), gate, nodes("act")
    )
    with pytest.raises(PermissionError):
        Supervisor(graph, policy={"rules": rules}).invoke({"log": []})
    assert (len(reviewer.prompts), nodes.ran["act"]) == (1, 0)


def test_bug_in_plain_code_costs_two_repairs(supervise, nodes):
    model = scripted(lambda prompt: f"draft {len(prompt)}")
    graph = chain(nodes.asking("write", model), ("file", lambda state: state["folder"]))
    run = supervise(graph).run({"log": []})
    assert (run.status, run.repairs) == ("failed", 2)
    assert "looks like a bug in code" in run.reason


def test_gate_that_raises_value_error_is_no_bug(supervise, nodes):
    def gate(state):
        if "good" not in state["log"][-1]:
            raise ValueError("The customer turned the draft down.")

    model = scripted(lambda prompt: "good" if len(model.prompts) > 3 else f"v{len(prompt)}")
    run = supervise(chain(nodes.asking("write", model), gate)).run({"log": []})
    assert (run.status, run.repairs) == ("recovered", 3)


# Repairs that ask nobody


@pytest.mark.parametrize("nested", [False, True])
def test_loop_over_an_act_is_repaired_forward(supervise, nested):
    made = []
    model = scripted(lambda _, m: "done" if is_guided(m) else calls("ping", m, what="A"))
    agent = create_agent(model, [tool_named("ping", made)])
    outer = StateGraph(MessagesState).add_node("team", agent).add_edge(START, "team").compile()
    run = supervise(outer if nested else agent).run(TASK)
    assert (run.status, run.repairs) == ("recovered", 1)
    assert (
        len(made) == len(run.effects) == sum(len(s.tool_calls) for s in run.attempts[0].trace.steps)
    )
    assert len(run.output["messages"]) == 2 + 2 * len(made)


def test_mail_after_a_mended_one_goes_out(supervise):
    sent = []

    def send(what):
        if "@" not in what:
            sent.pop()
            raise ValueError(f"{what!r} is no address")
        return "sent"

    def script(prompt, messages):
        to = ["ann@a.org", "bob@a.org" if is_guided(messages) else "bob", "cy@a.org"]
        left = to[len(results(messages)) :]
        return calls("send_mail", messages, what=left[0]) if left else "done"

    run = supervise(create_agent(scripted(script), [tool_named("send_mail", sent, send)])).run(TASK)
    assert (run.status, sent) == ("recovered", ["ann@a.org", "bob@a.org", "cy@a.org"])


def test_search_first_tries_the_suspect_behind_the_act(supervise, nodes):
    paid, amounts = [], scripted(lambda prompt: f"A{len(prompt)}")
    pay = tool_named("pay", paid)
    writer = scripted(lambda prompt: "bad" if prompt == "You are write." else "good")

    def level(trace, failure, context):
        shared = {"category": Category.UNKNOWN, "reason": "It may be."}
        first = Suspect(step=0, agent="plan", confidence=0.45, **shared)
        return Diagnosis(
            suspects=[first, Suspect(step=2, agent="write", confidence=0.35, **shared)]
        )

    graph = chain(
        ("plan", lambda s: {"text": amounts.invoke("Which invoice?").text}),
        ("settle", lambda s: {"log": [pay.invoke({"what": s["text"]})]}),
        nodes.asking("write", writer),
    )
    policy = {"attribution": {"method": "level"}}
    run = supervise(graph, verify=nothing_bad, attributors=[level], policy=policy).run({"log": []})
    assert (run.status, run.repairs, len(paid)) == ("recovered", 1, 1)


def test_reply_that_is_guided_into_misreporting_an_act_is_not_recovered(supervise):
    paid = []

    def script(prompt, messages):
        if not results(messages):
            return calls("pay", messages, what="192")
        return "Paid 129." if HINT in prompt else "Paid 192."

    def check(state):
        assert "129" in state["messages"][-1].text, "129 was due"

    agent = create_agent(scripted(script), [tool_named("pay", paid)])
    run = supervise(agent, verify=check, **blaming(lambda step: step.index == 2)).run(TASK)
    assert (run.escalation.kind, paid) == ("unreported_effect", ["192"])
    assert "says 129 where it said 192" in run.escalation.question


def test_check_may_ask_what_really_happened(supervise):
    pay, model = tool_named("pay", []), needs_hint()

    def work(state):
        return {"log": [pay.invoke({"what": "A"})] if model.invoke("go").text == "good" else []}

    def was_paid(state, effects):
        return [(each.tool, each.state) for each in effects] == [("pay", "done")]

    assert supervise(chain(work), verify=was_paid, **blaming("work")).run({}).status == "recovered"


def test_healthy_run_repeats_what_the_bare_graph_repeats(supervise):
    def run(wrap):
        made = []
        act = tool_named("act", made, lambda what: str(len(made)))

        def work(state):
            receipt = act.invoke({"what": f"try {min(len(made), 1)}"})
            if len(made) == 1:
                raise ConnectionError
            return {"log": [receipt, interrupt("Go on?")]}

        retry = RetryPolicy(initial_interval=0, jitter=False)
        builder = StateGraph(State).add_node(work, retry_policy=retry).add_edge(START, "work")
        call = wrap(builder.compile(InMemorySaver()))
        call({"log": []}, thread())
        return call(Command(resume="yes"), thread()), made

    def supervised(graph):
        driver = supervise(graph)
        return lambda *arguments: driver.run(*arguments).output

    assert run(supervised) == run(lambda graph: graph.invoke)


# A node's own acts


def posts(server, how):
    return {
        "httpx": lambda text: httpx.post(server.url, content=text),
        "urllib": lambda text: urllib.request.urlopen(server.url, text.encode()).close(),
        "process": lambda text: server.posted.append(
            subprocess.check_output(
                [sys.executable, "-SI", "-c", f"print({text!r}, end='')"], text=True
            )
        ),
    }[how]


@pytest.mark.parametrize("how", ["httpx", "urllib", "process"])
def test_node_that_posts_and_then_fails_posts_once(supervise, server, how):
    def mail(state):
        posts(server, how)(state["text"])
        raise KeyError("id")

    model = scripted(lambda prompt: f"draft {len(prompt)}")
    run = supervise(chain(("write", lambda s: {"text": model.invoke("Write.").text}), mail)).run({})
    assert (run.status, server.posted) == ("escalated", ["draft 6"])
    assert run.escalation.policy_line == "nodes: {mail: {effect: none}}"


@pytest.mark.parametrize(
    ("read", "nodes_rule", "status", "posted"),
    [
        ("to", {}, "recovered", ["ann"]),
        ("text", {}, "escalated", ["bad"]),
        ("text", {"notify": "none"}, "recovered", ["bad", "good"]),
    ],
)
def test_node_with_the_same_input_gives_its_recorded_result(
    supervise, server, read, nodes_rule, status, posted
):
    class Addressed(State, total=False):
        to: str

    def notify(state):
        httpx.post(server.url, content=state[read])
        return {"log": ["notified"]}

    model = needs_hint()
    graph = chain(("write", lambda s: {"text": model.invoke("go").text}), notify, state=Addressed)
    driver = supervise(graph, verify=nothing_bad, **blaming("write", nodes=nodes_rule))
    run = driver.run({"to": "ann"})
    assert (run.status, server.posted) == (status, posted)
    if status == "escalated":
        run = driver.resume(run, decision="happened")
    assert (run.status, run.output["log"], server.posted) == ("recovered", ["notified"], posted)


def test_node_whose_one_request_was_turned_away_tries_again(supervise, server):
    server.answer = lambda body: (429 if len(server.posted) == 1 else 200, {})
    graph = chain(("post", lambda s: {"text": httpx.post(server.url).raise_for_status().text}))
    run = supervise(graph).run({})
    assert (run.status, len(server.posted)) == ("recovered", 2)


# Tools that we never see run


def bare_loop(model, made):
    def act(what):
        made.append(what)
        return "done"

    def tools(state):
        asked = state["messages"][-1].tool_calls
        return {"messages": [ToolMessage(act(**c["args"]), tool_call_id=c["id"]) for c in asked]}

    builder = StateGraph(MessagesState).add_node(tools).add_edge("tools", "model")
    builder.add_node("model", lambda s: {"messages": [model.invoke(s["messages"])]})
    route = lambda state: "tools" if state["messages"][-1].tool_calls else END  # noqa: E731
    return builder.add_edge(START, "model").add_conditional_edges("model", route).compile()


@pytest.mark.parametrize(
    ("name", "blamed", "status", "times"),
    [
        ("refund", 0, "escalated", 1),
        ("refund", 1, "escalated", 1),
        ("refund", 2, "recovered", 1),
        ("get_order", 0, "recovered", 2),
    ],
)
def test_bare_function_that_a_reply_asked_for_is_an_effect(supervise, name, blamed, status, times):
    def script(prompt, messages):
        if not results(messages):
            return calls(name, messages, what="A")
        return "good" if HINT in prompt else "bad"

    made = []
    options = blaming(lambda step: step.index == blamed, do=["retry"] if blamed == 1 else None)
    driver = supervise(bare_loop(scripted(script), made), verify=nothing_bad, **options)
    run = driver.run(TASK)
    assert (run.status, len(made)) == (status, times)
    if status == "escalated":
        assert "happened" not in run.escalation.choices
        run = driver.resume(run, decision="run_anyway")
        assert (run.status, len(made)) == ("failed" if blamed else "recovered", 2)


def test_structured_answer_is_no_effect(supervise):
    class Verdict(BaseModel):
        text: str

    model = scripted(
        lambda prompt, m: calls("Verdict", m, text="good" if HINT in prompt else "bad")
    )
    agent = create_agent(model, response_format=Verdict)
    graph = chain(("judge", lambda s: agent.invoke(TASK)["structured_response"].model_dump()))
    run = supervise(graph, verify=nothing_bad, **blaming("judge")).run({})
    assert (run.status, run.effects) == ("recovered", [])


# What the provider does


def response(text, *before):
    content = [{"type": "output_text", "text": text, "annotations": []}]
    message = {"type": "message", "id": "m", "role": "assistant", "content": content}
    return 200, {
        "id": "r",
        "object": "response",
        "status": "completed",
        "output": [*before, message],
    }


@pytest.mark.parametrize(
    ("tool", "blamed", "status", "times"),
    [
        ("send_mail", "mail", "escalated", 1),
        ("send_mail", "write", "recovered", 1),
        ("search_mail", "mail", "recovered", 2),
    ],
)
def test_hosted_call_is_replayed_or_not_crossed(supervise, server, tool, blamed, status, times):
    hosted = {
        "type": "mcp_call",
        "id": "c",
        "server_label": "mail",
        "name": tool,
        "arguments": "{}",
    }
    server.answer = lambda body: response(
        "good" if HINT in body or blamed == "write" else "bad", hosted
    )
    client, model = openai.OpenAI(base_url=server.url, api_key="none"), needs_hint()
    offer = [
        {
            "type": "mcp",
            "server_label": "mail",
            "server_url": server.url,
            "require_approval": "never",
        }
    ]

    def write(state):
        return {"text": model.invoke("go").text if blamed == "write" else ""}

    def mail(state):
        return {"log": [client.responses.create(model="m", input="Mail.", tools=offer).output_text]}

    run = supervise(chain(write, mail), verify=nothing_bad, **blaming(blamed)).run({"log": []})
    assert (run.status, len(server.posted)) == (status, times)


def test_rewind_does_not_cross_a_providers_conversation(supervise, server):
    def answer(body):
        said.append(said[-1] if "Repeat" in body else "good" if HINT in body else "bad")
        return response(said[-1])

    said, server.answer = [], answer
    client = openai.OpenAI(base_url=server.url, api_key="none")

    def say(text):
        return client.responses.create(model="m", conversation="conv_1", input=text).output_text

    graph = chain(
        ("find", lambda s: {"text": say("Find.")}), ("tell", lambda s: {"log": [say("Repeat.")]})
    )
    driver = supervise(graph, verify=nothing_bad, **blaming("find"))
    run = driver.run({"log": []})
    assert (run.status, said) == ("escalated", ["bad", "bad"])
    run = driver.resume(run, decision="run_anyway")
    assert (run.status, run.output) == ("recovered", {"text": "good", "log": ["good"]})


def test_another_functions_declaration_does_not_free_a_tool_of_the_same_name(supervise):
    paid, model = [], needs_hint()
    namesake = effect("none", name="settle_up")(lambda: None)
    pay = tool_named("settle_up", paid)
    graph = chain(
        (
            "work",
            lambda s: {"log": [pay.invoke({"what": "A"})] * (model.invoke("go").text == "bad")},
        )
    )
    options = blaming("work", mode="approve")
    driver = supervise(graph, verify=lambda state: not state["log"], **options)
    run = driver.resume(driver.run({"log": []}), decision="approve")
    assert [each.effect for each in run.effects] == [None]
    assert (paid, namesake()) == (["A"], None)
