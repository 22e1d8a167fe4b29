"""What the supervisor needs of an engine.

A `Source` is what the user hands over. With one call it makes a `Workflow`, whose `Engine` serves
one run and gives an `Execution` each time that the workflow is to run. The defaults are those of
a workflow with no threads, pauses or streams.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from recovery.engines.past import Past
from recovery.policy.names import Inventory
from recovery.runtime.bridge import Bridge
from recovery.runtime.ledger import Serializer
from recovery.runtime.progress import Progress, RewindPoint
from recovery.runtime.recorder import Recorder, Services
from recovery.store.journal import Blob, Journal
from recovery.values import Attempt, Failure, Repair, RunSummary, Trace

Start = Literal["call", "answer", "rewind", "takeover"]
"""What sets an execution off: a new call, a reply to a pause, a repair, or a new owner."""


@dataclass(frozen=True)
class Call:
    """The arguments of `invoke` or `stream`."""

    input: Any
    config: Any
    options: dict[str, Any] = field(default_factory=dict)
    streaming: bool = False


class Source(ABC):
    """What is supervised."""

    target: Any
    """The graph, factory or function itself."""

    @property
    @abstractmethod
    def is_async(self) -> bool:
        """Whether it has no sync form."""

    @abstractmethod
    def workflow(self, call: Call, bridge: Bridge) -> Workflow: ...

    @abstractmethod
    def inventory(self) -> Inventory:
        """Its nodes and tools, as far as they show without running it."""

    def answering(self, answer: Any) -> Any:
        """The input that gives this answer to a pause."""
        return answer

    def follow_deletions(self, db: Any, name: str | None) -> None:
        """From now on, deleting a thread also deletes its runs."""


class Workflow(ABC):
    """A source together with one call of it."""

    kind: str
    """The `source` of its traces."""
    call: Call
    bridge: Bridge
    nested = False
    """Its run continues with a step of another graph."""

    @property
    @abstractmethod
    def name(self) -> str:
        """Identifies the workflow across runs, unless the user names it."""

    @abstractmethod
    def serializer(self, journal: Journal) -> Serializer:
        """Stores the run's input and the ledger's live values."""

    @abstractmethod
    def engine(self, services: Services, journal: Journal) -> Engine: ...

    def turns(self, journal: Journal, name: str, *, observing: bool) -> Turns:
        return Turns()

    def past(self) -> Past:
        return Past()

    def first_progress(self, given: Any, journal: Journal) -> Progress:
        """Where a new run with this input begins. Raises what must keep it from being stored."""
        return Progress()

    def first_warnings(self) -> list[str]:
        return []

    def traced_input(self, given: Any) -> Any:
        return self.storable(given)

    def stored_input(self, given: Any, journal: Journal) -> Blob:
        return self.serializer(journal).dumps_typed(self.storable(given))

    def storable(self, value: Any) -> Any:
        """An input or an output, less what must never be stored."""
        return value

    def configs(self) -> list[Mapping[str, Any] | None]:
        """Where the run's labels may stand. A later one overrides an earlier."""
        return [self.call.config]

    def given(self) -> list[str]:
        """Names what this call has besides its input and its thread."""
        conf = (self.call.config or {}).get("configurable") or {}
        own = (key for key in map(str, conf) if not key.startswith(("__", "checkpoint_")))
        keys = [f'config["configurable"]["{key}"]' for key in own if key != "thread_id"]
        return keys + ["context"] * (self.context is not None)

    def node_paths(self) -> list[tuple[str, ...]]:
        """The nodes that are known before they have run."""
        return []

    def announce(self, data: Any) -> list[Any]:
        """Tell this call's readers of `data`. Returns the chunks that do so in its stream."""
        return []

    @property
    def thread_id(self) -> str | None:
        return None

    @property
    def serde(self) -> Any:
        """The user's own serializer. If it encrypts, so does the journal."""
        return None

    @property
    def context(self) -> Any:
        return self.call.options.get("context")

    @property
    def is_tapped(self) -> bool:
        """Whether the stream's reader takes chunks only while an execution is under way."""
        return False


class Turns:
    """How a call relates to the earlier runs on its thread. The caller holds the thread's lock."""

    has_thread = False
    """Whether this call can reach a thread."""
    is_new_input = True
    memory_id: str | None = None
    """Tells one checkpointer in memory from the next."""

    def follow_deletions(self) -> None:
        """From now on, deleting a thread also deletes its runs."""

    def was_deleted(self, run_id: str | None = None) -> bool:
        """Whether the user has deleted the thread of this run, or else of the last one."""
        return False

    def erase(self) -> None:
        """Delete the runs of the deleted thread."""

    def to_continue(self) -> RunSummary | None:
        """The unfinished run that this call goes on with."""
        return None

    def to_pass_over(self) -> RunSummary | None:
        """The last run, if it did not win and may have left something that a new run must know."""
        return None

    def failed_turn_to_repeat(self) -> str | None:
        """The failed run whose input this call means."""
        return None

    def decision(self) -> Any:
        """A decision on an escalation that came as the call's input."""
        return None

    def was_edited(self, progress: Progress) -> bool:
        """Whether a person has edited the thread since the run last wrote it."""
        return False

    def has_moved(self, progress: Progress) -> bool:
        """Whether something besides this run, or a person's edit, has changed the thread."""
        return False

    def is_elsewhere(self, progress: Progress) -> bool:
        """Whether this checkpointer lacks the thread that the run wrote or began from."""
        return False


class Engine(ABC):
    """One run over all its attempts. Every method blocks."""

    def __init__(self, services: Services) -> None:
        self._services = services
        self._session = services.session

    def check_can_execute(self) -> None:
        """Raise `UsageError` if this call lacks something that the stored run needs."""

    @abstractmethod
    def execution(self, start: Start, input: Any) -> Execution: ...

    @abstractmethod
    def rewind(self, repair: Repair) -> None:
        """Begin the attempt that makes this repair."""

    def return_to(self, earlier: Attempt, repair: Repair) -> None:
        """Begin an attempt that stands where an earlier one ended, and so runs no step."""
        trace = earlier.trace.branch(range(len(earlier.trace.steps)))
        trace.checks = earlier.trace.checks
        self._begin_attempt(repair, trace, (), RewindPoint(returns_to=earlier.number))

    def _begin_attempt(
        self, repair: Repair, trace: Trace, kept: tuple[int, ...], cut: RewindPoint
    ) -> None:
        session = self._session
        number = session.attempt.number + 1
        attempt = Attempt(number=number, repair=repair, trace=trace, kept_from=kept)
        session.begin_attempt(attempt, cut)
        with session.lock:
            self._services.ledger.follow(trace)

    # What the caller holds: a graph's thread and store, or a function's arguments.

    @abstractmethod
    def commit(self) -> None:
        """Give the caller the state of the attempt that has won or paused."""

    @abstractmethod
    def keep_turn(self) -> None:
        """Leave the caller an unfinished turn, as the bare workflow would."""

    @abstractmethod
    def drop_turn(self) -> None:
        """Leave the caller's state as it was before the run."""

    def stand_by(self) -> None:
        """The run waits for a person, and has left no turn on a thread."""

    def close(self, *, may_go_on: bool) -> None:
        """The run's owner is leaving it."""

    def complete_memory(self) -> None:
        """Make the store writes of the calls that were answered from the record."""

    def add_missing_calls(self) -> None:
        """Tell a thread that has gone on without this run's turn of the calls that stand."""

    def make_way(self) -> None:
        """Ready a thread that holds a kept turn for new input."""

    def _attempt_whose_effects_stand(self) -> Attempt:
        """Of the attempts that account for the most standing effects, the latest."""
        standing = {entry.id for entry in self._services.ledger.standing()}

        def accounted_for(attempt: Attempt) -> int:
            claimed = (id for step in attempt.trace.steps for id in step.site.get("entries", ()))
            return len(standing.intersection(claimed))

        return max(reversed(self._session.run.attempts), key=accounted_for)


class Execution(ABC):
    """The workflow running once, to its next stop, and what came of it."""

    recorder: Recorder
    result: Any = None
    """What the workflow returned."""
    error: Exception | None = None
    signal: Exception | None = None
    """A pause or a command that the graph around this run must receive."""
    paused = False

    @abstractmethod
    def chunks(self) -> Iterator[Any]:
        """Run the workflow for a sync caller, and yield what it streams."""

    @abstractmethod
    def achunks(self) -> AsyncGenerator[Any, None]: ...

    @abstractmethod
    def finish(self) -> None:
        """Blocks. Settles what was left open, once the workflow has returned or raised."""

    @abstractmethod
    def fence_off(self) -> None:
        """The caller is leaving. Save the steps that have finished, and stop the others."""

    @abstractmethod
    def failure_from(self, error: Exception) -> Failure: ...

    @property
    def output(self) -> Any:
        """What the checks are given."""
        return self.result

    @property
    def traced_output(self) -> Any:
        return self.output

    @property
    def refused_answer(self) -> bool:
        """The reply to a pause was not accepted, which is the caller's to mend."""
        return False

    def buffer_chunks(self, chunks: list[Any]) -> None:
        """Hold these back until `release_chunks`."""

    def release_chunks(self) -> list[Any]:
        return []

    def restate_output(self) -> None:
        """Make this execution's output the stream's last word."""
