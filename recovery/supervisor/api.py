"""The public face of the package: a supervisor around a graph."""

from __future__ import annotations

import asyncio
import copy
import inspect
import os
import time
from collections.abc import AsyncGenerator, Callable, Collection, Generator, Mapping, Sequence
from contextlib import aclosing
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Literal, Self, overload

from recovery.attribution import Judge
from recovery.engines.protocol import Call, Source
from recovery.errors import UsageError
from recovery.policy import Policy
from recovery.rubric import Rubric
from recovery.runtime.bridge import Bridge
from recovery.suggestions import Progress, Suggestions
from recovery.suggestions.search import SAMPLES, TOKENS, Limits
from recovery.supervisor import replaying, rerunning, suggesting
from recovery.supervisor.complaints import Complaint
from recovery.supervisor.database import Database
from recovery.supervisor.drivers import Loop, Work, adrive, aresult_of, drive, result_of
from recovery.supervisor.job import Job
from recovery.supervisor.settings import Function, Functions, Settings
from recovery.values import Decision, Event, ReplayResult, RerunPlan, Run

if TYPE_CHECKING:
    from langchain_core.runnables import RunnableConfig

    from recovery.engines.langgraph.workflow import Graph

_Path = str | os.PathLike[str]
_Listener = Callable[[Event], object]


class Supervisor:
    """Runs a LangGraph workflow with a checkpoint at each step, and repairs it when it fails.

    One supervisor serves any number of runs at once, in threads or tasks.

    Args:
        graph: A compiled graph, or a function that makes one for each run. It is never changed.
        verify: A function of the final state, or a list of them, sync or async. It returns a bool
            or a `Verdict`, or asserts; it may also ask for `inputs`, `config`, `context` or
            `effects`. A `Rubric` may stand in place of a function.
        node_checks: Checks like `verify`, by a node's name, `outer/inner` path or glob. Each sees
            the state as that node leaves it.
        policy: A path, a built-in pack's name, a dict or a `Policy`. Default: the pack `default`.
        model: A LiteLLM model, or a `Judge`, that diagnoses and writes guidance. Default:
            `RECOVERY_MODEL`, else none: evidence and templates do both.
        db: A SQLite file or a `postgresql://` URL. Default: `RECOVERY_DB`, else
            `.recovery/runs.db`.
        name: Identifies the workflow across runs. Default: from the graph's name and shape.
        on_event: A function, or a list of them, called with each `Event` in the thread where it
            happens.
        actions, attributors, tool_checks, undo: Your own functions that the policy may name.
        detectors: Functions of a finished `Trace` that return a `Failure` or None.
        sleep: Waits between attempts, in seconds.
        clock: Monotonic seconds, for the budget and for timeouts.

    Raises:
        UsageError: If an argument or the policy is refused.
    """

    def __init__(
        self,
        graph: Any,
        *,
        verify: Function | Rubric | Sequence[Function | Rubric] | None = None,
        node_checks: Mapping[str, Any] | None = None,
        policy: _Path | Mapping[str, Any] | Policy | None = None,
        model: str | Judge | None = None,
        db: _Path | None = None,
        name: str | None = None,
        on_event: _Listener | Sequence[_Listener] | None = None,
        actions: Functions = None,
        attributors: Functions = None,
        tool_checks: Functions = None,
        undo: Functions = None,
        detectors: Sequence[Function] = (),
        sleep: Callable[[float], object] | None = None,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self._options = {k: v for k, v in locals().items() if k not in ("self", "graph")}
        self._source = graph if isinstance(graph, Source) else _graph_source(graph)
        self._settings = Settings.of(self._options)
        self._database = Database(db, observing=self.policy.mode == "observe")
        self._sleep = sleep
        # A thread may be deleted before this process makes its first run.
        self._source.follow_deletions(db, name)

    @property
    def graph(self) -> Any:
        """The graph, factory or function that is supervised."""
        return self._source.target

    @property
    def policy(self) -> Policy:
        return self._settings.policy

    def with_options(self, **options: Any) -> Supervisor:
        """A supervisor of the same graph, with these arguments in place of this one's."""
        return Supervisor(self._source, **{**self._options, **options})

    # As the graph's own methods

    def invoke(self, input: Any, config: RunnableConfig | None = None, **options: Any) -> Any:
        """As `graph.invoke`.

        Raises:
            Exception: The workflow's own, if it could not be repaired, with a note naming the run.
            RecoveryFailed: For any other failure, and for an escalation.
        """
        if options.get("stream_mode", "values") != "values":
            return list(self.stream(input, config, **options))
        job = self._job(Call(input, config, options), Bridge())
        result_of(job.start(None), self._sleep)
        return job.result()

    async def ainvoke(
        self, input: Any, config: RunnableConfig | None = None, **options: Any
    ) -> Any:
        """As `graph.ainvoke`; see `invoke`."""
        if options.get("stream_mode", "values") != "values":
            return [chunk async for chunk in self.astream(input, config, **options)]
        job = await self._arun(Call(input, config, options), lambda job: job.start(None))
        return job.result()

    def stream(
        self, input: Any, config: RunnableConfig | None = None, **options: Any
    ) -> Generator[Any, None, None]:
        """As `graph.stream`, over all attempts. The `custom` mode announces each rewind."""
        job = self._job(Call(input, config, options, streaming=True), Bridge())
        yield from drive(job.start(None), self._sleep)
        yield from job.last_chunks()
        job.result()

    async def astream(
        self, input: Any, config: RunnableConfig | None = None, **options: Any
    ) -> AsyncGenerator[Any, None]:
        """As `graph.astream`; see `stream`."""
        bridge = Bridge(asyncio.get_running_loop())
        job = self._job(Call(input, config, options, streaming=True), bridge)
        async with aclosing(adrive(job.start(None), self._sleep, bridge)) as chunks:
            async for chunk in chunks:
                yield chunk
        for chunk in job.last_chunks():
            yield chunk
        job.result()

    def astream_events(
        self,
        input: Any,
        config: RunnableConfig | None = None,
        *,
        version: str = "v2",
        **options: Any,
    ) -> AsyncGenerator[Any, None]:
        """As `graph.astream_events`. A custom event named `recovery` announces each rewind."""
        from recovery.engines.langgraph.events import events_of

        return events_of(self.astream, input, config, version, **options)

    def as_graph(self) -> Graph:
        """The supervised workflow as a graph, for `langgraph.json` or as a node of another."""
        from recovery.engines.langgraph.deploy import supervised_graph

        def supervise(graph: object) -> Supervisor:
            supervisor = copy.copy(self)
            supervisor._source = _graph_source(graph)
            return supervisor

        return supervised_graph(self.graph, supervise)

    # Returning the run

    def run(
        self,
        input: Any,
        config: RunnableConfig | None = None,
        *,
        run_id: str | None = None,
        **options: Any,
    ) -> Run:
        """As `invoke`, but returns the `Run`, whatever became of the workflow.

        Like every method that runs the graph, it takes `labels={"customer": "c-17"}`, which may
        also stand in `config["metadata"]["recovery_labels"]`.

        Raises:
            StoreError: If a declared effect's intent cannot be stored. The effect has not run.
        """
        return self._run(Call(input, config, options), lambda job: job.start(run_id))

    async def arun(
        self,
        input: Any,
        config: RunnableConfig | None = None,
        *,
        run_id: str | None = None,
        **options: Any,
    ) -> Run:
        """See `run`."""
        return _run_of(
            await self._arun(Call(input, config, options), lambda job: job.start(run_id))
        )

    def resume(
        self,
        run_id: str,
        config: RunnableConfig | None = None,
        *,
        decision: Decision | str | None = None,
        answer: Any = None,
        **options: Any,
    ) -> Run:
        """Go on with a run after a crash, a cancellation, a pause, an escalation or an outage.

        A run that has ended for good is returned as it is.

        Args:
            config: With `context=`, what the run was given; neither is stored.
            decision: For an escalated run, one of `run.escalation.choices`, or a `Decision`.
                `give_up` ends any unfinished run.
            answer: For a paused run, what its `interrupt` returns, or a whole `Command`.

        Raises:
            RunBusy: If the run's owner is alive.
            UsageError: If a check or an effect declaration that the run began with is missing.
        """
        call = Call(self._as_input(answer, decision), config, options)
        return self._run(call, lambda job: job.resume(run_id, decision))

    async def aresume(
        self,
        run_id: str,
        config: RunnableConfig | None = None,
        *,
        decision: Decision | str | None = None,
        answer: Any = None,
        **options: Any,
    ) -> Run:
        """See `resume`."""
        call = Call(self._as_input(answer, decision), config, options)
        return _run_of(await self._arun(call, lambda job: job.resume(run_id, decision)))

    # Going back into a stored run

    @overload
    def rerun(
        self, run_id: str, config: Any = None, *, dry_run: Literal[False] = False, **options: Any
    ) -> Run: ...
    @overload
    def rerun(
        self, run_id: str, config: Any = None, *, dry_run: Literal[True], **options: Any
    ) -> RerunPlan: ...
    def rerun(
        self,
        run_id: str,
        config: RunnableConfig | None = None,
        *,
        failure: str | None = None,
        step: str | int | None = None,
        guidance: str | None = None,
        dry_run: bool = False,
        **options: Any,
    ) -> Any:
        """Repair a run that has ended, as a new `Run` that names it and inherits its effects.

        The thread gets the new result, unless it has gone on. A failed run needs no argument.

        Args:
            failure: What is wrong with the result. The step to blame is then diagnosed.
            step: Where to go back to: a node, a path, a tool, an agent or an index.
            guidance: What to tell that step's model.
            dry_run: Run and store nothing, and return a `RerunPlan`.

        Raises:
            UsageError: If the step is ambiguous, or this workflow cannot go back into that run.
        """
        job = self._job(Call(None, config, options), Bridge())
        begin = rerunning.plan if dry_run else rerunning.rerun
        return result_of(begin(job, run_id, Complaint(failure, step, guidance)), self._sleep)

    @overload
    async def arerun(
        self, run_id: str, config: Any = None, *, dry_run: Literal[False] = False, **options: Any
    ) -> Run: ...
    @overload
    async def arerun(
        self, run_id: str, config: Any = None, *, dry_run: Literal[True], **options: Any
    ) -> RerunPlan: ...
    async def arerun(
        self,
        run_id: str,
        config: RunnableConfig | None = None,
        *,
        failure: str | None = None,
        step: str | int | None = None,
        guidance: str | None = None,
        dry_run: bool = False,
        **options: Any,
    ) -> Any:
        """See `rerun`."""
        bridge = Bridge(asyncio.get_running_loop())
        job = self._job(Call(None, config, options), bridge)
        begin = rerunning.plan if dry_run else rerunning.rerun
        loop = begin(job, run_id, Complaint(failure, step, guidance))
        return await aresult_of(loop, self._sleep, bridge)

    def replay(
        self,
        run_id: str,
        config: RunnableConfig | None = None,
        *,
        attempt: int | None = None,
        ignore: Collection[str] = (),
        **options: Any,
    ) -> ReplayResult:
        """Run today's code against a stored run, which answers every model call and tool call.

        Nothing is stored, nothing is written to the thread or the store, and no check runs.

        Args:
            attempt: Its number. Default: the one that the run ended with.
            ignore: Keys to leave out of every comparison, such as a timestamp's.

        Raises:
            UsageError: If the record does not hold enough to stand for the run.
        """
        job = self._job(Call(None, config, options), Bridge())
        return result_of(replaying.replay(job, run_id, attempt, ignore), self._sleep)

    async def areplay(
        self,
        run_id: str,
        config: RunnableConfig | None = None,
        *,
        attempt: int | None = None,
        ignore: Collection[str] = (),
        **options: Any,
    ) -> ReplayResult:
        """See `replay`."""
        bridge = Bridge(asyncio.get_running_loop())
        job = self._job(Call(None, config, options), bridge)
        return await aresult_of(replaying.replay(job, run_id, attempt, ignore), self._sleep, bridge)

    def suggest(
        self,
        config: RunnableConfig | None = None,
        *,
        tokens: int = TOKENS,
        samples: int = SAMPLES,
        on_progress: Callable[[Progress], object] | None = None,
        **options: Any,
    ) -> Suggestions:
        """Standing guidance against recurring mistakes, tested on the stored runs. Best first.

        It calls models and the tools that read, and none that acts. It stores and applies nothing.
        `labels=` and `since=` choose among the runs.

        Args:
            config: With `context=`, what every trial is given.
            tokens: The budget for drafts and trials. The last model call can overshoot it.
            samples: Each draft is tried on so many runs that failed, and as many that passed.
        """
        limits = Limits(tokens, samples, on_progress)
        return result_of(self._suggesting(config, limits, options, Bridge()), self._sleep)

    async def asuggest(
        self,
        config: RunnableConfig | None = None,
        *,
        tokens: int = TOKENS,
        samples: int = SAMPLES,
        on_progress: Callable[[Progress], object] | None = None,
        **options: Any,
    ) -> Suggestions:
        """See `suggest`."""
        limits, bridge = Limits(tokens, samples, on_progress), Bridge(asyncio.get_running_loop())
        loop = self._suggesting(config, limits, options, bridge)
        return await aresult_of(loop, self._sleep, bridge)

    def get_run(self, run_id: str) -> Run:
        """Read a stored run without resuming it."""
        return self._job(Call(None, None), Bridge()).load(run_id)

    def close(self) -> None:
        """Close the database. The next run opens it again."""
        self._database.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _as_input(self, answer: Any, decision: object) -> Any:
        if answer is not None and decision is not None:
            raise UsageError(
                "Pass `answer` to a paused run or `decision` to an escalated one, not both."
            )
        return self._source.answering(answer)

    def _job(self, call: Call, bridge: Bridge) -> Job:
        options = dict(call.options)
        labels, call = options.pop("labels", None), replace(call, options=options)
        return Job(self._source, self._settings, self._database.journal, call, bridge, labels)

    def _suggesting(
        self, config: Any, limits: Limits, options: dict[str, Any], bridge: Bridge
    ) -> Generator[Work, None, Suggestions]:
        chosen: Any = {name: options.pop(name, None) for name in ("labels", "since")}
        return suggesting.suggest(
            lambda config: self._job(Call(None, config, options), bridge),
            config,
            options.get("context"),
            self._settings,
            self._database.journal,
            chosen,
            limits,
        )

    def _run(self, call: Call, begin: Callable[[Job], Loop]) -> Run:
        job = self._job(call, Bridge())
        result_of(begin(job), self._sleep)
        return _run_of(job)

    async def _arun(self, call: Call, begin: Callable[[Job], Loop]) -> Job:
        bridge = Bridge(asyncio.get_running_loop())
        job = self._job(call, bridge)
        await aresult_of(begin(job), self._sleep, bridge)
        return job


def _run_of(job: Job) -> Run:
    job.pass_signal_on()
    return job.run


def _graph_source(graph: object) -> Source:
    # Imported here, so that a supervised function does not pay for LangGraph.
    from recovery.engines.langgraph.source import GraphSource

    if isinstance(getattr(graph, "supervisor", None), Supervisor) and inspect.isfunction(graph):
        raise UsageError(
            f"{graph.__name__} is already supervised. Use its `supervisor`, or for other options "
            "`supervisor.with_options(…)`."
        )
    return GraphSource(graph)
