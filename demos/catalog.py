"""The demos, and the one place where their workflows meet the supervisor."""

from __future__ import annotations

import tempfile
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from difflib import get_close_matches
from functools import partial
from pathlib import Path
from typing import Any, Protocol

from langchain_core.language_models import BaseChatModel

from recovery import Judge, Supervisor
from recovery.errors import UsageError
from recovery.values import Event, Run, Verdict

from .scripted import bug_fix as bug_fix_agents
from .scripted import migration as migration_agents
from .scripted import release_notes as release_notes_agents
from .scripted import trip as trip_agents
from .scripted import weekly_report as weekly_report_agents
from .scripted.model import Agent, ScriptedChat
from .workflows import bug_fix, migration, release_notes, trip, weekly_report
from .workflows.common import Graph

# A model that wanders without repeating itself should not run to LangGraph's 10,007 steps.
MAX_STEPS = 25
SUGGEST = "suggest"
"""The demo that takes many runs, and so stands apart, in `lasting_fix`."""


class Workflow(Protocol):
    """A module of `workflows`."""

    @property
    def INPUTS(self) -> Mapping[str, Any]: ...
    def prepare(self, folder: Path) -> None: ...
    def build(self, llm: BaseChatModel, folder: Path) -> Graph: ...
    def check(self, state: Any, folder: Path) -> str: ...


@dataclass(frozen=True)
class Demo:
    """One demo: a workflow, its scripted agents, and what its policy declares."""

    name: str
    """What the demo shows. The supervisor is never told."""
    title: str
    """The workflow's name in the store."""
    story: str
    workflow: Workflow
    agents: Mapping[str, Agent]
    tools: Mapping[str, Mapping[str, Any]]
    """The `tools` section of its policy. The rules are the default pack's."""
    undo: Mapping[str, Callable[..., None]] = field(default_factory=dict)
    """Undo functions, which take the demo's folder first."""


def _cancel_booking(folder: Path, arguments: dict[str, Any], result: dict[str, Any]) -> None:
    trip.cancel_booking(folder, result["booking_id"])


_READS = {"effect": "none"}
_OVERWRITES = {"effect": "idempotent"}

DEMOS = (
    Demo(
        "planning",
        "schema-migration",
        "A planner orders the steps of a migration, a writer turns each into SQL, and the script"
        " is rehearsed on a copy of a SQLite database.",
        migration,
        migration_agents.AGENTS,
        {"read_schema": _READS, "rehearse_migration": _OVERWRITES},
    ),
    Demo(
        "coordination",
        "release-notes",
        "An editor hands work to a researcher, who reads the merged changes from files, and to a"
        " writer, who saves the release notes.",
        release_notes,
        release_notes_agents.AGENTS,
        {"read_changes": _READS, "save_notes": _OVERWRITES},
    ),
    Demo(
        "tool_call",
        "weekly-report",
        "Three analysts, each a subgraph, query a SQLite database side by side, and a writer joins"
        " their findings in a report.",
        weekly_report,
        weekly_report_agents.AGENTS,
        {"read_schema": _READS, "query_database": _READS, "save_report": _OVERWRITES},
    ),
    Demo(
        "verification",
        "bug-fix",
        "A coder patches a bug, the unit tests run in a subprocess, and a reviewer either merges"
        " the patch or sends it back.",
        bug_fix,
        bug_fix_agents.AGENTS,
        {"read_source": _READS, "run_tests": _READS, "merge_patch": _OVERWRITES},
    ),
    Demo(
        "effects",
        "business-trip",
        "One agent books a hotel and another emails the team, before the expense rules are"
        " checked. The policy says that a booking can be cancelled and an email cannot.",
        trip,
        trip_agents.AGENTS,
        {
            "search_hotels": _READS,
            "book_hotel": {"effect": "reversible", "undo": "cancel_booking"},
            "send_email": {"effect": "irreversible", "key": ["to"]},
        },
        undo={"cancel_booking": _cancel_booking},
    ),
)


def find_demo(name: str) -> Demo:
    """The demo of this name, or with this workflow."""
    known = {word.replace("-", "_"): demo for demo in DEMOS for word in (demo.name, demo.title)}
    wanted = name.strip().lower().replace("-", "_")
    if wanted in known:
        return known[wanted]
    hint = "".join(f" Did you mean {known[w].name}?" for w in get_close_matches(wanted, known, n=1))
    names = ", ".join([*(demo.name for demo in DEMOS), SUGGEST])
    raise UsageError(f"There is no demo {name!r}.{hint} Choose from {names}.")


def run_demo(
    demo: Demo,
    *,
    llm: BaseChatModel | None = None,
    judge: Judge | None = None,
    db: str | Path | None = None,
    on_event: Callable[[Event], None] | None = None,
) -> Run:
    """Supervise the demo's workflow in a temporary folder. Without `llm`, agents are scripted."""
    policy: dict[str, Any] = {
        "version": 1,
        "budget": {"seconds": 3600},  # A model on a CPU can take minutes over each step.
        "tools": demo.tools,
    }
    if judge is None:
        # Keeps $RECOVERY_MODEL from making a scripted demo call a model.
        policy["attribution"] = {"method": "evidence"}
    with tempfile.TemporaryDirectory(prefix="recovery-demo-") as temporary:
        folder = Path(temporary)
        demo.workflow.prepare(folder)

        def check(state: Any) -> Verdict:
            return Verdict(True, demo.workflow.check(state, folder))

        supervisor = Supervisor(
            demo.workflow.build(llm or ScriptedChat(agents=demo.agents), folder),
            verify=check,
            policy=policy,
            model=judge,
            db=db,
            name=demo.title,
            on_event=on_event,
            undo={name: partial(undo, folder) for name, undo in demo.undo.items()},
        )
        try:
            return supervisor.run(dict(demo.workflow.INPUTS), {"recursion_limit": MAX_STEPS})
        finally:
            supervisor.close()
