"""The bare workflows, with no supervisor: each fails, and mends only on being told why."""

import ast
import sqlite3
from pathlib import Path

import pytest
from langchain_core.messages import HumanMessage
from langgraph.errors import GraphRecursionError

from recovery.demos import workflows
from recovery.demos.catalog import DEMOS, find_demo
from recovery.demos.scripted.model import ScriptedChat

FAULTS = {
    "planning": (sqlite3.OperationalError, "no such column: phone"),
    "coordination": (GraphRecursionError, "limit of 12"),
    "tool_call": (sqlite3.OperationalError, "no such column: total_eur"),
    "verification": (AssertionError, "main is broken after the merge: FAIL: test_full_last_page"),
    "effects": (AssertionError, "240 EUR a night, over the expense limit of 150 EUR"),
}
CURES = {
    "planning": ("planner", "no such column: phone", "All 3 numbers"),
    "coordination": ("editor", "The researcher gave the same answer 5 times.", "all 3 merged"),
    "tool_call": ("analyst", "no such column: total_eur", "sales 868, refunds 125, open tickets 4"),
    "verification": ("reviewer", FAULTS["verification"][1], "Ran 3 tests, OK"),
    "effects": ("booking agent", FAULTS["effects"][1], "Casa Azul (135 EUR) as confirmed"),
}
EMPTY_ADVICE = "Your last attempt failed. Do not repeat it. no such column: colour"


class Told(ScriptedChat):
    role: str = ""
    hint: str = ""

    def _generate(self, messages, stop=None, run_manager=None, **options):
        if messages[0].text.startswith(f"You are the {self.role}"):
            messages = [*messages, HumanMessage(self.hint)]
        return super()._generate(messages, stop, run_manager, **options)


def run_bare(name, folder, **told):
    demo = find_demo(name)
    demo.workflow.prepare(folder)
    graph = demo.workflow.build(Told(agents=demo.agents, **told), folder)
    return demo.workflow.check(graph.invoke(demo.workflow.INPUTS, {"recursion_limit": 12}), folder)


@pytest.mark.parametrize("hint", ["", EMPTY_ADVICE], ids=["untold", "told nothing of substance"])
@pytest.mark.parametrize("name", [demo.name for demo in DEMOS])
def test_the_workflow_fails(name, hint, tmp_path):
    error, message = FAULTS[name]
    with pytest.raises(error, match=message):
        run_bare(name, tmp_path, hint=hint)


@pytest.mark.parametrize("name", [demo.name for demo in DEMOS])
def test_it_passes_once_the_agent_at_fault_is_told_what_went_wrong(name, tmp_path):
    role, hint, found = CURES[name]
    assert found in run_bare(name, tmp_path, role=role, hint=hint)


def test_telling_the_sql_writer_does_not_mend_the_plan(tmp_path):
    with pytest.raises(sqlite3.OperationalError, match="no such column: phone"):
        run_bare("planning", tmp_path, role="SQL writer", hint="no such column: phone")


def test_the_booking_agent_heeds_the_limit_that_it_is_told(tmp_path):
    found = run_bare("effects", tmp_path, role="booking agent", hint="over the limit of 100 EUR")
    assert "Hostel Norte" in found


def test_workflows_know_neither_the_supervisor_nor_the_scripts():
    imported = set()
    for file in Path(workflows.__file__).parent.glob("*.py"):
        for node in ast.walk(ast.parse(file.read_text())):
            if isinstance(node, ast.Import):
                imported |= {alias.name.partition(".")[0] for alias in node.names}
            elif isinstance(node, ast.ImportFrom):
                imported.add(node.module.partition(".")[0])
    assert {"langgraph", "langchain_core"} <= imported
    assert not imported & {"recovery", "scripted", "catalog", "langchain", "langchain_litellm"}
