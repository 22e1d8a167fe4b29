"""What may be wrong is warned of, and a repeat is guided once it is plainly a loop."""

import itertools
import logging
import subprocess
import sys
import uuid

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import ModelRetryMiddleware
from langchain_core.tools import StructuredTool, ToolException, tool
from langgraph.graph import END, START, MessagesState, StateGraph
from langgraph.types import Command

from recovery import Supervisor
from tests.detect.kit import answer, ask, mail_tool, model, results
from tests.supervisor.kit import calls

GUIDED = "An earlier attempt failed"


@pytest.mark.parametrize(("task", "warnings"), [("Mail Ann.", 1), ("Mail Ann. Say nothing.", 0)])
def test_an_empty_last_reply(supervise, task, warnings):
    send_mail, sent = mail_tool()
    llm = model(lambda _, said: "" if results(said) else calls("send_mail", said, to="a", body="b"))
    run = supervise(create_agent(llm, [send_mail])).run(ask(task))
    assert (run.status, len(run.warnings)) == ("succeeded", warnings)
    assert (len(llm.prompts), sent) == (2, ["b"])


def poster(error, report, posted):
    @tool
    def post(room: str):
        """Post to a room."""
        if room != "ops":
            return error
        posted.append(room)
        return {"ok": True}

    def script(prompt, messages):
        if "Say that it failed" in prompt:
            return "It failed."
        room = "ops" if "Correct the call" in prompt else "operations"
        return report if results(messages) else calls("post", messages, room=room)

    return create_agent(model(script), [post])


@pytest.mark.parametrize(
    ("result", "report", "warned"),
    [
        ({"ok": False}, "I have posted the message.", True),
        ('{"success": false, "reason": "no room"}', "Done!", True),
        ({"status": "error"}, "Your message has been posted.", True),
        ("Error: no such room", "All set.", True),
        ({"ok": False}, "I could not post the message.", False),
        ({"ok": True, "error": None}, "I have posted the message.", False),
        ({"id": 7, "error": 0.02}, "I have posted the message.", False),
        ("Errors are posted to ops.", "I have posted the message.", False),
    ],
)
def test_success_claimed_after_an_error_that_came_as_a_result(supervise, result, report, warned):
    run = supervise(poster(result, report, [])).run(ask())
    assert run.status == "succeeded"
    assert ["after post failed" in warning for warning in run.warnings] == [True] * warned


@pytest.mark.parametrize(
    ("tools", "ending"), [({"post": "idempotent"}, (["ops"], "Posted.")), ({}, ([], "It failed."))]
)
def test_a_doubtful_detector_that_is_set_to_repair(supervise, tools, ending):
    posted, policy = [], {"detect": {"false_success": "repair"}, "tools": tools}
    run = supervise(poster({"ok": False}, "Posted.", posted), policy=policy).run(ask())
    assert (run.status, (posted, answer(run)), run.warnings) == ("recovered", ending, [])


@pytest.mark.parametrize("swallowed_errors", [False, True])
def test_an_agent_that_corrects_itself_is_healthy(supervise, swallowed_errors):
    def find_order(order_id: str) -> str:
        """Find an order."""
        if order_id != "ORD-48":
            raise ToolException("no such order; did you mean ORD-48?")
        return "shipped"

    def script(prompt, messages):
        if "shipped" in prompt:
            return "It has shipped."
        return calls("find_order", messages, order_id="ORD-48" if results(messages) else "48")

    finder = StructuredTool.from_function(find_order, handle_tool_error=True)
    policy = {"detect": {"swallowed_errors": swallowed_errors}}
    run = supervise(create_agent(model(script), [finder]), policy=policy).run(ask())
    assert (run.status, run.warnings) == ("succeeded", [])


def test_an_error_that_middleware_returns_as_the_answer(supervise):
    def script(prompt):
        raise ValueError("bad day")

    retry = ModelRetryMiddleware(max_retries=0, on_failure="continue")
    run = supervise(create_agent(model(script), [], middleware=[retry])).run(ask())
    assert run.status == "succeeded"
    assert any("The answer is the text of an error" in warning for warning in run.warnings)


def repeating(name, result, *, times=10_000, obeys=True):
    """An agent that calls one tool `times` times. `result` gets the number of the call."""
    made = []

    def run_tool() -> str:
        """Run."""
        made.append(1)
        return result(len(made))

    def script(prompt, messages):
        stops = len(results(messages)) >= times or (obeys and GUIDED in prompt)
        return "Finished." if stops else calls(name, messages)

    return create_agent(model(script), [StructuredTool.from_function(run_tool, name=name)]), made


@pytest.mark.parametrize(
    ("name", "result", "stopped_at"),
    [
        ("run_tests", lambda n: f"1 failed in 0.{n + 10}s", 5),
        ("get_page", lambda n: f"Error: forbidden (request id {uuid.uuid4()})", 5),
        (
            "search",
            lambda n: f'{{"hits": [], "took_ms": {n}, "at": "2031-01-01T10:00:{n:02}Z"}}',
            10,
        ),
    ],
)
def test_results_that_differ_only_by_a_time_or_an_id(supervise, name, result, stopped_at):
    agent, made = repeating(name, result)
    run = supervise(agent).run(ask())
    assert (run.status, run.attempts[0].failure.kind) == ("recovered", "loop")
    assert len(made) == stopped_at


@pytest.mark.parametrize(
    ("name", "result"),
    [
        ("run_tests", lambda n: f"{20 - n} failed in 0.{n}s"),
        ("get_job", lambda n: f"running for {n} s" if n < 12 else "done"),
        ("clock", lambda n: f"10:00:{n:02}"),
        ("new_id", lambda n: str(uuid.uuid4())),
        ("next_page", lambda n: f"ids: {[str(uuid.uuid4()) for _ in range(10)]}"),
    ],
)
def test_repeats_that_get_somewhere(supervise, name, result):
    agent, made = repeating(name, result, times=12)
    run = supervise(agent).run(ask())
    assert (run.status, len(made), run.warnings) == ("succeeded", 12, [])


def test_an_agent_that_insists_goes_on(supervise):
    agent, made = repeating(
        "create_ticket", lambda n: f"Made {uuid.uuid4()}", times=16, obeys=False
    )
    run = supervise(agent).run(ask())
    assert (answer(run), len(made)) == ("Finished.", 16)


@pytest.mark.parametrize("detector", ["loop", "near_loop"])
@pytest.mark.parametrize(("level", "warnings"), [("off", 0), ("warn", 1)])
def test_a_loop_that_is_not_to_be_repaired(supervise, detector, level, warnings):
    took = itertools.count() if detector == "near_loop" else itertools.repeat(1)
    agent, made = repeating("run_tests", lambda n: f"1 failed in {next(took)}s", times=7)
    run = supervise(agent, policy={"detect": {detector: level}}).run(ask())
    assert (run.status, len(made), len(run.warnings)) == ("succeeded", 7, warnings)


def team(boss, worker):
    def manager(state):
        reply = boss.invoke(state["messages"])
        return Command(
            goto="writer" if "writer" in reply.text else END, update={"messages": [reply]}
        )

    def writer(state):
        return Command(goto="manager", update={"messages": [worker.invoke(state["messages"])]})

    builder = StateGraph(MessagesState).add_node(manager).add_node(writer)
    return builder.add_edge(START, "manager").compile()


def test_delegation_without_end_in_ever_new_words(supervise):
    boss = model(lambda prompt, said: "Here." if GUIDED in prompt else f"writer, try {len(said)}")
    worker = model(lambda prompt, said: f"Back to you, manager ({len(said)}).")
    run = supervise(team(boss, worker)).run(ask())
    assert (run.status, run.attempts[0].failure.kind) == ("recovered", "loop")
    assert len(boss.prompts) + len(worker.prompts) <= 12


def test_hand_off_tools_that_pass_the_work_back_and_forth(supervise):
    def member(name, other):
        @tool(f"transfer_to_{other}")
        def transfer(note: str):
            """Hand over."""
            return Command(goto=other, graph=Command.PARENT)

        def script(prompt, messages):
            if GUIDED in prompt:
                return "I will answer it myself."
            return calls(transfer.name, messages, note=uuid.uuid4().hex)

        return create_agent(model(script), [transfer], name=name)

    builder = StateGraph(MessagesState).add_edge(START, "sales")
    builder.add_node("sales", member("sales", "support"))
    builder.add_node("support", member("support", "sales"))
    run = supervise(builder.compile()).run(ask())
    assert run.status == "recovered"
    assert "handing the work on" in run.attempts[0].failure.message


def test_delegation_that_gets_work_done_is_healthy(supervise):
    boss = model(lambda prompt, said: "writer" if len(said) < 26 else "The book is ready.")
    worker = model(lambda prompt, said: f"Chapter {len(said)}.")
    run = supervise(team(boss, worker)).run(ask())
    assert (run.status, run.warnings, len(worker.prompts)) == ("succeeded", [], 13)


@pytest.mark.parametrize("name", ["transfer_to_savings", "delegate"])
def test_a_tool_that_only_sounds_like_a_hand_off_or_that_gets_answers(supervise, name):
    labeller = create_agent(model(lambda prompt: "spam"), [], name="labeller")

    @tool(name)
    def work(item: str) -> str:
        """Work on an item."""
        return labeller.invoke(ask(item))["messages"][-1].text if name == "delegate" else "ok"

    def script(prompt, said):
        return calls(name, said, item=f"item {len(said)}") if len(results(said)) < 13 else "Over."

    run = supervise(create_agent(model(script), [work])).run(ask())
    assert (run.status, run.warnings) == ("succeeded", [])


def test_warnings_reach_logging(caplog):
    with Supervisor(create_agent(model(lambda prompt: ""), [])) as supervisor:
        supervisor.invoke(ask())
    [record] = caplog.records
    assert (record.name, record.levelno) == ("recovery", logging.WARNING)
    assert "is empty" in record.getMessage()


def test_a_program_that_sets_up_no_logging_sees_them():
    code = "from recovery.runtime.session import log; log.warning('seen')"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True).stderr == b"seen\n"
