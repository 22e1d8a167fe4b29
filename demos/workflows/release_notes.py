"""A hub: an editor hands work to a researcher and a writer until the release notes are done."""

from __future__ import annotations

from pathlib import Path
from typing import Any, Literal, NotRequired, TypedDict

from langchain_core.language_models import BaseChatModel
from langchain_core.tools import tool
from langgraph.graph import END, START, StateGraph
from langgraph.types import Command
from pydantic import BaseModel

from .common import Graph

INPUTS = {"request": "Publish the release notes for version 2.4."}

CHANGES = {
    "208": "Invoices can be exported as CSV.\nTeam: billing",
    "211": "Search no longer ignores accented letters.\nTeam: search",
    "215": "Sessions now expire after 12 hours.",
}

EDITOR = (
    "You are the editor of the release notes. Choose who works next: the researcher, who lists"
    " the merged changes; the writer, who turns that list into notes; or nobody, once the notes"
    " are written."
)
RESEARCHER = (
    "You are the researcher. List each merged change on one line, with its #number and team."
)
WRITER = (
    "You are the writer. Turn the findings into short release notes, one bullet for each change."
    " Keep each #number."
)


class Assignment(BaseModel):
    """Who works next, and on what."""

    worker: Literal["researcher", "writer", "nobody"]
    task: str


class State(TypedDict):
    """A request for release notes, and the work done on it so far."""

    request: str
    task: NotRequired[str]
    findings: NotRequired[str]
    notes: NotRequired[str]


def prepare(folder: Path) -> None:
    (folder / "changes").mkdir()
    for number, text in CHANGES.items():
        (folder / "changes" / f"{number}.txt").write_text(text, encoding="utf-8")


def build(llm: BaseChatModel, folder: Path) -> Graph:
    @tool
    def read_changes() -> str:
        """Read the description of every merged change."""
        files = sorted((folder / "changes").iterdir())
        return "\n\n".join(f"#{file.stem} {file.read_text(encoding='utf-8')}" for file in files)

    @tool
    def save_notes(text: str) -> str:
        """Write the release notes."""
        (folder / "RELEASE_NOTES.md").write_text(text, encoding="utf-8")
        return "Saved RELEASE_NOTES.md"

    def editor(state: State) -> Command[str]:
        board = (
            f"{state['request']}\n\nFindings:\n{state.get('findings', '(none yet)')}"
            f"\n\nNotes:\n{state.get('notes', '(none yet)')}"
        )
        reply = llm.with_structured_output(Assignment).invoke([("system", EDITOR), ("user", board)])
        assignment = Assignment.model_validate(reply)
        if assignment.worker == "nobody":
            return Command(goto=END)
        return Command(goto=assignment.worker, update={"task": assignment.task})

    def researcher(state: State) -> dict[str, Any]:
        brief = f"{state['task']}\n\nMerged changes:\n{read_changes.invoke({})}"
        return {"findings": llm.invoke([("system", RESEARCHER), ("user", brief)]).text}

    def writer(state: State) -> dict[str, Any]:
        brief = f"{state['task']}\n\nFindings:\n{state.get('findings', '(none yet)')}"
        notes = llm.invoke([("system", WRITER), ("user", brief)]).text
        save_notes.invoke({"text": notes})
        return {"notes": notes}

    graph = StateGraph(State)
    graph.add_node(editor, destinations=("researcher", "writer", END))
    graph.add_node(researcher)
    graph.add_node(writer)
    for source in (START, "researcher", "writer"):
        graph.add_edge(source, "editor")
    return graph.compile()


def check(state: State, folder: Path) -> str:
    notes = folder / "RELEASE_NOTES.md"
    assert state.get("notes") and notes.exists(), "no release notes were written"
    text = notes.read_text(encoding="utf-8")
    missing = [f"#{number}" for number in CHANGES if number not in text]
    assert not missing, f"the release notes leave out {', '.join(missing)}"
    return f"{notes.name} covers all {len(CHANGES)} merged changes."
