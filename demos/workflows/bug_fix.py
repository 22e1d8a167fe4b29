"""A review cycle: a coder patches a bug, the tests run, and a reviewer merges or sends it back."""

from __future__ import annotations

import re
import shutil
from pathlib import Path
from typing import Any, Literal, NotRequired, TypedDict

from langchain_core.language_models import BaseChatModel
from langchain_core.tools import tool
from langgraph.graph import END, START, StateGraph
from pydantic import BaseModel

from ..sandbox import run_python
from .common import Graph, unfence

INPUTS = {"ticket": "The last page is lost: 25 items at 10 a page should make 3 pages."}
MAX_ROUNDS = 3

SOURCE = """\
def page_count(items, per_page):
    return items // per_page
"""
TESTS = """\
import unittest

from paging import page_count


class PageCount(unittest.TestCase):
    def test_partial_last_page(self):
        self.assertEqual(page_count(25, 10), 3)

    def test_full_last_page(self):
        self.assertEqual(page_count(20, 10), 2)

    def test_single_item(self):
        self.assertEqual(page_count(1, 10), 1)
"""

CODER = "You are the coder. Fix the bug. Reply with the whole new paging.py in one code block."
REVIEWER = (
    "You are the reviewer. Read the patch and its test run. Approve it, or request changes."
    " Comment in one sentence."
)
ANNOUNCER = "You are the announcer. Tell the ticket's reporter in one sentence that it is fixed."


class Review(BaseModel):
    """The decision on a patch."""

    comment: str
    decision: Literal["approve", "request_changes"]


class State(TypedDict):
    """A ticket, and the source that is being mended for it."""

    ticket: str
    source: str
    rounds: int
    test_run: str
    decision: str
    comment: NotRequired[str]
    merged: bool
    announcement: str


def prepare(folder: Path) -> None:
    (folder / "main").mkdir()
    (folder / "main" / "paging.py").write_text(SOURCE, encoding="utf-8")
    (folder / "main" / "test_paging.py").write_text(TESTS, encoding="utf-8")


def unit_tests(checkout: Path) -> tuple[bool, str]:
    """Whether the tests pass, and their log without the stack frames."""
    finished = run_python("-m", "unittest", "-q", folder=checkout)
    if finished.status is None:
        return False, "FAILED: the tests did not finish in time"
    wanted = r"^(?:(?:FAIL|ERROR): \w+|\w+Error.*|Ran \d+ tests?|OK|FAILED.*|    self\.assert.*)"
    lines = re.findall(wanted, finished.output, re.MULTILINE)
    # A module that exits while it is imported also ends with status 0.
    passed = finished.status == 0 and lines[-1:] == ["OK"]
    return passed, "\n".join(line.strip() for line in lines)[-2000:]


def build(llm: BaseChatModel, folder: Path) -> Graph:
    main, branch = folder / "main", folder / "branch"

    @tool
    def read_source() -> str:
        """Read paging.py on main."""
        return (main / "paging.py").read_text(encoding="utf-8")

    @tool
    def run_tests(source: str) -> str:
        """Run the unit tests on a copy of main that has this paging.py."""
        shutil.copytree(main, branch, dirs_exist_ok=True)
        (branch / "paging.py").write_text(source, encoding="utf-8")
        return unit_tests(branch)[1]

    @tool
    def merge_patch(source: str) -> str:
        """Put this paging.py on main."""
        (main / "paging.py").write_text(source, encoding="utf-8")
        return "Merged into main"

    def checkout(state: State) -> dict[str, Any]:
        return {"source": read_source.invoke({}), "rounds": 0}

    def coder(state: State) -> dict[str, Any]:
        brief = f"Ticket: {state['ticket']}\n\npaging.py:\n```python\n{state['source']}```"
        if "comment" in state:
            brief += f"\n\nReview: {state['comment']}\n\nTest run:\n{state['test_run']}"
        reply = llm.invoke([("system", CODER), ("user", brief)])
        return {"source": unfence(reply.text) + "\n", "rounds": state["rounds"] + 1}

    def ci(state: State) -> dict[str, Any]:
        return {"test_run": run_tests.invoke({"source": state["source"]})}

    def reviewer(state: State) -> dict[str, Any]:
        brief = (
            f"Ticket: {state['ticket']}\n\nPatch:\n```python\n{state['source']}```"
            f"\n\nTest run:\n{state['test_run']}"
        )
        review = llm.with_structured_output(Review).invoke([("system", REVIEWER), ("user", brief)])
        return Review.model_validate(review).model_dump()

    def after_review(state: State) -> str:
        if state["decision"] == "approve":
            return "merge"
        return "coder" if state["rounds"] < MAX_ROUNDS else END

    def merge(state: State) -> dict[str, Any]:
        merge_patch.invoke({"source": state["source"]})
        return {"merged": True}

    def announcer(state: State) -> dict[str, Any]:
        reply = llm.invoke([("system", ANNOUNCER), ("user", f"Ticket: {state['ticket']}")])
        return {"announcement": reply.text}

    graph = StateGraph(State)
    graph.add_sequence([checkout, coder, ci, reviewer])
    graph.add_sequence([merge, announcer])
    graph.add_edge(START, "checkout")
    graph.add_conditional_edges("reviewer", after_review, ["merge", "coder", END])
    return graph.compile()


def check(state: State, folder: Path) -> str:
    assert state.get("merged"), f"no patch was merged; the last test run said: {state['test_run']}"
    passed, log = unit_tests(folder / "main")
    assert passed, f"main is broken after the merge: {log}"
    return f"The patch is on main, and a fresh test run there says: {', '.join(log.splitlines())}."
