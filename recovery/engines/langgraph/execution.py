"""One execution of the graph, from the head of the attempt's branch to its next stop."""

from __future__ import annotations

from collections.abc import AsyncGenerator, Iterator
from contextlib import aclosing, closing, contextmanager, suppress
from dataclasses import replace
from typing import Any, cast

from langchain_core.runnables import RunnableConfig
from langgraph.errors import GraphBubbleUp, GraphInterrupt, GraphRecursionError, ParentCommand
from langgraph.types import GraphOutput

from recovery import intercept
from recovery.detect import describe_error, failure_from_error
from recovery.engines import protocol
from recovery.engines.langgraph import hooks, keys
from recovery.engines.langgraph.answers import is_refused_answer
from recovery.engines.langgraph.branch import Branch
from recovery.engines.langgraph.chunks import Chunks
from recovery.engines.langgraph.execution_state import ExecutionState
from recovery.engines.langgraph.watched_store import WatchedStore
from recovery.engines.langgraph.workflow import Workflow, copy_graph
from recovery.engines.protocol import Start
from recovery.intercept.scope import Stop
from recovery.runtime.recorder import Recorder
from recovery.runtime.timeout import StepTimeout
from recovery.values import Failure


class Execution(ExecutionState, protocol.Execution):
    """One call of the graph's `invoke` or `stream`, and what came of it."""

    def __init__(
        self,
        workflow: Workflow,
        recorder: Recorder,
        branch: Branch | None,
        input: Any,
        start: Start,
    ) -> None:
        """With no branch the graph is only observed, on its own checkpointer and store."""
        hooks.install()
        intercept.install()
        super().__init__(workflow, recorder, branch, start)
        self._input = input
        self._chunks = Chunks(workflow)
        self._buffered: list[Any] = []
        self._graph, self._config = self._prepare()

    def _prepare(self) -> tuple[Any, RunnableConfig]:
        workflow = self._workflow
        config = cast(dict[str, Any], dict(workflow.call.config or {}))
        conf = config["configurable"] = {**workflow.configurable, keys.EXECUTION: self}
        if self.saver is None:
            return workflow.graph, cast(RunnableConfig, config)
        store = WatchedStore(workflow.store, self.recorder) if workflow.store is not None else None
        if keys.CHECKPOINTER in conf:
            conf[keys.CHECKPOINTER] = self.saver
        if keys.RUNTIME in conf:
            conf[keys.RUNTIME] = replace(conf[keys.RUNTIME], store=store)
        if self._start != "call":
            for key in ("checkpoint_id", keys.REPLAY_STATE):
                conf.pop(key, None)
            if workflow.nested and (self._input is None or self._start == "answer"):
                conf[keys.RESUMING] = True
        if self._start == "rewind":
            conf.pop(keys.RESUME_MAP, None)
            if not workflow.is_tapped:
                # It names one trace, and this is another.
                config.pop("run_id", None)
        graph = copy_graph(workflow.graph, {"checkpointer": self.saver, "store": store})
        return graph, cast(RunnableConfig, config)

    def _options(self) -> dict[str, Any]:
        options = dict(self._workflow.call.options)
        if self.saver is not None:
            # Otherwise a node that mutates the state in place spoils the checkpoint before it.
            options["durability"] = "sync"
        if self._workflow.call.streaming:
            options["stream_mode"] = self._chunks.modes
        return options

    # Running

    def chunks(self) -> Iterator[Any]:
        with self._outcome():
            if not self._workflow.call.streaming:
                self.result = self._graph.invoke(self._input, self._config, **self._options())
                return
            with closing(
                self._graph.stream(self._input, self._config, **self._options())
            ) as stream:
                for chunk in stream:
                    yield from self._pass_on(chunk)

    async def achunks(self) -> AsyncGenerator[Any, None]:
        with self._outcome():
            options = self._options()
            if not self._workflow.call.streaming:
                self.result = await self._graph.ainvoke(self._input, self._config, **options)
                return
            async with aclosing(
                self._graph.astream(self._input, self._config, **options)
            ) as stream:
                async for chunk in stream:
                    for own in self._pass_on(chunk):
                        yield own

    def _pass_on(self, chunk: Any) -> list[Any]:
        """Callers often stop reading, or answer, at an interrupt or at the last chunk.

        So those wait until the run is committed, as they do with the bare graph.
        """
        own = self._chunks.pass_on(chunk)
        if self._workflow.is_tapped:
            return [*self.release_chunks(), *own]
        ended = self.loop is not None and self.loop.status != "pending"
        if ended or self._chunks.interrupted:
            self._buffered += own
            return []
        return own

    def buffer_chunks(self, chunks: list[Any]) -> None:
        self._buffered += chunks

    def restate_output(self) -> None:
        """A caller takes a stream's last state for the result, and has seen others since this."""
        self.buffer_chunks(self._chunks.last_values())

    def release_chunks(self) -> list[Any]:
        buffered, self._buffered = self._buffered, []
        return buffered

    @contextmanager
    def _outcome(self) -> Iterator[None]:
        """Keep what the workflow raised. Cancellation is no failure, and passes."""
        try:
            yield
        except (GraphInterrupt, ParentCommand) as signal:
            self.signal, self.paused = signal, isinstance(signal, GraphInterrupt)
        except GraphBubbleUp:
            raise
        except Exception as error:
            self.error = error
        except (Stop, BaseExceptionGroup):
            if self.recorder.cause is None:
                raise

    def finish(self) -> None:
        self.loop = None
        ran_through = self.error is None and self.recorder.cause is None
        if self.saver is not None and not ran_through:
            self.saver.save_stragglers()
        workflow = self._workflow
        has_state = self.saver is not None or workflow.thread is not None
        if ran_through and has_state and workflow.has_static_pauses and not workflow.nested:
            conf = {"thread_id": "", **self._config["configurable"]}
            conf.pop("checkpoint_id", None)
            state = workflow.bridge.call_either(self._graph, "get_state", {"configurable": conf})
            self.paused = self.paused or bool(state.next)

    def fence_off(self) -> None:
        if self.saver is not None:
            with suppress(Stop):
                self.saver.save_stragglers()
        self.recorder.close()

    def failure_from(self, error: Exception) -> Failure:
        recorder = self.recorder
        # No step raised what a reducer or the state's schema refuses, but the last one wrote it.
        last = recorder.trace.steps[-1] if recorder.trace.steps else None
        failure = failure_from_error(describe_error(error), recorder.origin(error) or last)
        if isinstance(error, StepTimeout):
            failure.kind = "timeout"
        elif isinstance(error, GraphRecursionError):
            failure.kind = "loop"
        return failure

    @property
    def refused_answer(self) -> bool:
        if self._start != "answer" or self.error is None:
            return False
        return is_refused_answer(self.error) or not self.has_run_a_step

    @property
    def output(self) -> Any:
        if self._workflow.call.streaming:
            return self._chunks.output
        return self.result.value if isinstance(self.result, GraphOutput) else self.result
