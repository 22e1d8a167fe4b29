"""A rejected figure is followed back, and a hint lasts only as long as the input that it is about.

The agents are scripted. The check says only pass or fail.
"""

import re
from typing import TypedDict

import pytest
from langchain.agents import create_agent
from langchain_core.messages import AIMessage
from langchain_core.tools import tool

from recovery import Supervisor
from tests.evidence.kit import call, chain, model, tool_user


class State(TypedDict, total=False):
    task: str
    plan: str
    result: str
    answer: str


@tool
def multiply(left: int, right: int) -> int:
    """Multiply two numbers."""
    return left * right


def last_figure(text):
    return re.findall(r"\d+", text)[-1]


class Team:
    """Each script gets its input and its guidance. A sound one follows the last figure."""

    def __init__(self, **scripts):
        self.asked = []
        self.scripts = {
            "planner": lambda given, note: "There are 6 * 7 = 42 eggs.",
            "solver": lambda given, note: last_figure(f"{given} {note}"),
            "reporter": lambda given, note: f"Answer: {last_figure(f'{given} {note}')}",
            **scripts,
        }

    def ask(self, name, given):
        def script(seen):
            note = seen[0].text.removeprefix(given).strip()
            self.asked.append((name, note))
            return self.scripts[name](given, note)

        return model(script).invoke(given).text

    def solver(self, state):
        left = int(self.ask("solver", state["plan"]))
        return {"result": str(multiply.invoke({"left": left, "right": 1}))}

    def run(self, tmp_path, **policy):
        graph = chain(
            State,
            planner=lambda state: {"plan": self.ask("planner", state["task"])},
            solver=self.solver,
            reporter=lambda state: {"answer": self.ask("reporter", f"It is {state['result']}.")},
        )
        with Supervisor(
            graph,
            verify=lambda state: state["answer"] == "Answer: 42",
            policy=policy or None,
            db=tmp_path / "runs.db",
        ) as supervisor:
            run = supervisor.run({"task": "How many eggs are in 6 boxes of 7?"})
        self.repaired = self.asked[3:]
        return run


def unless_guided(wrong, right):
    return lambda given, note: right(f"{given} {note}") if note else wrong


def test_a_reporter_that_misreads_its_tool_is_repaired_alone(tmp_path):
    team = Team(reporter=unless_guided("Answer: 91", lambda text: f"Answer: {last_figure(text)}"))
    run = team.run(tmp_path)
    assert (run.status, run.attempts[1].repair.suspect.kind) == ("recovered", "misread_result")
    assert team.repaired == [("reporter", "Keep to the result that you were given: 42.")]


def test_a_right_plan_is_kept_when_the_solver_set_it_aside(tmp_path):
    team = Team(solver=unless_guided("13", last_figure))
    run = team.run(tmp_path)
    assert (run.status, run.attempts[1].repair.suspect.kind) == ("recovered", "ignored_agent")
    assert [name for name, _ in team.repaired] == ["solver", "reporter"]


def test_steps_that_only_passed_the_figure_on_are_not_guided_however_often_it_is_wrong(tmp_path):
    def planner(given, note):
        figure = 42 if "different" in note else 50 + len(note)
        return f"There are {figure} eggs."

    team = Team(planner=planner)
    run = team.run(tmp_path)
    assert (run.status, [each.repair.steps for each in run.attempts[1:]]) == (
        "recovered",
        [(0,), (0,), (0,)],
    )
    assert not any(note for name, note in team.asked if name != "planner")
    # The calculation would give the old plan away, and a weak model copies it.
    assert "multiply" in team.repaired[0][1]
    assert "50" not in team.repaired[0][1]


def test_a_hint_lapses_when_an_earlier_step_is_redone(tmp_path):
    team = Team(
        planner=unless_guided("There are 50 eggs.", lambda text: "There are 42 eggs."),
        solver=unless_guided("13", last_figure),
    )
    run = team.run(tmp_path)
    assert (run.status, [each.repair.steps for each in run.attempts[1:]]) == (
        "recovered",
        [(1,), (0,)],
    )
    first, second = (note for name, note in team.repaired if name == "solver")
    assert ("50" in first, "50" in second, bool(second)) == (True, False, True)


def test_a_figure_that_was_already_rejected_is_not_urged_on_the_next_step(tmp_path):
    team = Team(
        planner=lambda given, note: f"There are 50 eggs{' indeed' * bool(note)}.",
        solver=lambda given, note: "13" if "indeed" in given else "50",
    )
    run = team.run(tmp_path, budget={"repairs": 2})
    assert run.attempts[1].diagnosis.suspects[0].agent == "planner"
    assert not any("50" in note for _, note in team.asked)


def test_a_plan_that_was_cut_off_has_no_result_to_keep_to(tmp_path):
    cut = AIMessage("First there are 12", response_metadata={"finish_reason": "length"})
    team = Team(
        planner=unless_guided(cut, lambda text: "42 eggs."),
        solver=lambda given, note: "42" if "42" in given else "13",
    )
    assert team.run(tmp_path).status == "recovered"
    assert team.repaired[0] == ("planner", "Be brief: a long reply is cut off.")


@pytest.mark.parametrize(("steps", "hinted"), [(2, True), (5, False)])
def test_steps_whose_job_is_to_make_a_new_figure_get_no_hint(tmp_path, steps, hinted):
    def stage(number):
        llm = model(f"That makes {100 + number}.")
        return lambda state: {"result": llm.invoke(state["result"]).text}

    graph = chain(State, **{f"stage{number}": stage(number) for number in range(steps)})
    options = {"policy": {"budget": {"repairs": 0}}, "db": tmp_path / "runs.db"}
    with Supervisor(graph, verify=lambda state: False, **options) as supervisor:
        suspects = supervisor.run({"result": "Begin."}).attempts[0].diagnosis.suspects
    assert any("Keep to the result" in (each.hint or "") for each in suspects) is hinted


def test_an_agent_that_misreports_its_tool_is_told_the_result_and_not_its_mistake(tmp_path):
    llm = tool_user(lambda: call("multiply", left=6, right=7), lambda result: "There are 91.")
    options = {"policy": {"budget": {"repairs": 1}}, "db": tmp_path / "runs.db"}
    with Supervisor(create_agent(llm, [multiply]), verify=lambda state: False, **options) as runner:
        repair = runner.run({"messages": [("user", "Six sevens?")]}).attempts[1].repair
    assert (repair.steps, "42" in repair.guidance, "91" in repair.guidance) == ((2,), True, False)
