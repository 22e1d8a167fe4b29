"""Agents that share a tool are compared with each other. They are scripted; the check is bare."""

import re
from typing import TypedDict

import pytest
from langchain.agents import create_agent
from langchain_core.tools import tool

from recovery import Supervisor
from tests.evidence.kit import call, chain, model

FARES = {"2031-05-12": 410, "2031-05-13": 520, "2031-05-14": 630, "2031-05-15": 740}


class Trip(TypedDict):
    fares: list


@tool
def fare(date: str = "", password: str = "") -> str:
    """The fare on a date."""
    return str(FARES.get(date, 999))


def desks(tmp_path, slips, *, told="Price day {day} of May.", count=4, repairs=5, effect="none"):
    """A desk for each day. `slips` has what a desk does in place of its look-up, until guided."""
    notes = []

    def desk(day):
        def script(seen):
            note = "\n".join(each.text for each in seen if each.type != "tool")
            note = note.replace(told.format(day=day), "").strip()
            if seen[-1].type == "tool":
                return f"The fare is {seen[-1].text}."
            notes.append((day, note))
            slip = slips.get(day) if not note else None
            return slip() if slip else call("fare", date=f"2031-05-{day}")

        agent = create_agent(model(script), [fare], name=f"desk{day}")

        def node(state):
            reply = agent.invoke({"messages": [("user", told.format(day=day))]})["messages"][-1]
            return {"fares": [*state["fares"], *map(int, re.findall(r"\d+", reply.text))]}

        return node

    graph = chain(Trip, **{f"desk{day}": desk(day) for day in range(12, 12 + count)})
    with Supervisor(
        graph,
        verify=lambda state: state["fares"] == [*FARES.values()][:count],
        policy={
            "budget": {"repairs": repairs},
            "tools": {"fare": {"effect": effect}} if effect else {},
        },
        db=tmp_path / "runs.db",
    ) as supervisor:
        run = supervisor.run({"fares": []})
    return run, notes[count:]


def compared(run):
    suspects = run.attempts[0].diagnosis.suspects
    return [each.agent for each in suspects if "other" in each.reason]


def test_the_one_agent_that_skips_the_tool_is_repaired_alone(tmp_path):
    run, [(day, note)] = desks(tmp_path, {13: lambda: "The fare is 777."})
    assert (run.status, run.repairs, day) == ("recovered", 1, 13)
    assert ("Call fare for the fare" in note, "777" in note) == (True, False)


def test_a_tool_that_may_have_an_effect_is_never_urged(tmp_path):
    run, notes = desks(tmp_path, {13: lambda: "The price is 777."}, effect=None)
    assert (run.escalation.kind, compared(run)) == ("changed_effect", ["desk13"])
    assert "Do not make up the price." in dict(notes)[13]
    assert not any("fare" in note for _, note in notes)


def test_the_one_argument_in_another_form_is_repaired_alone(tmp_path):
    run, [(day, note)] = desks(tmp_path, {14: lambda: call("fare", date="14/05/2031")})
    assert (run.status, run.repairs, day) == ("recovered", 1, 14)
    assert "Check the form of the date that you give fare." in note


def test_two_mistakes_are_mended_by_one_repair(tmp_path):
    slips = {12: lambda: "The fare is 777.", 14: lambda: call("fare", date="14/05/2031")}
    run, notes = desks(tmp_path, slips)
    assert (run.status, run.repairs) == ("recovered", 1)
    assert ("Call fare" in dict(notes)[12], "Check the form" in dict(notes)[14]) == (True, True)


@pytest.mark.parametrize(
    ("slips", "options"),
    [
        pytest.param({13: lambda: "Nothing to price."}, {}, id="it states no figure"),
        pytest.param({13: lambda: "It is day 13."}, {}, id="it was given the figure"),
        pytest.param(
            {13: lambda: "The fare is 777."},
            {"effect": "irreversible"},
            id="the tool has an effect",
        ),
        pytest.param(
            {13: lambda: "In all 820."},
            {"told": "Price day {day}; the last cost 410.", "count": 2},
            id="it was shown every answer",
        ),
        pytest.param({13: lambda: "Sold out until 2031-06-01."}, {}, id="a date is no figure"),
        pytest.param(
            dict.fromkeys((12, 13, 14), lambda: "The fare is 777."), {}, id="most go without"
        ),
        pytest.param(
            {13: lambda: call("fare", date="13/05/2031")}, {"count": 2}, id="no form is usual"
        ),
        pytest.param(
            {13: lambda: call("fare", date="13/05/2031")},
            {"told": "Price {day}/05/2031."},
            id="it was given the form",
        ),
    ],
)
def test_a_difference_that_proves_nothing_is_no_clue(tmp_path, slips, options):
    run, _ = desks(tmp_path, slips, repairs=0, **options)
    assert (run.status, compared(run)) == ("failed", [])


def test_a_secret_in_another_form_is_not_quoted(tmp_path):
    keys = {12: "abcd-1001", 13: "abcd-1002", 14: "hunter2000", 15: "abcd-1004"}
    slips = {day: lambda key=key: call("fare", password=key) for day, key in keys.items()}
    run, _ = desks(tmp_path, slips, repairs=0)
    assert not any("hunter2000" in each.reason for each in run.attempts[0].diagnosis.suspects)
