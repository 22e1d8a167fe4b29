"""One LangGraph task, run as a step of the attempt."""

from __future__ import annotations

from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import replace
from typing import Any

from langgraph.errors import GraphBubbleUp, GraphInterrupt, GraphRecursionError, ParentCommand
from langgraph.pregel._algo import task_path_str

from recovery.engines.langgraph import keys
from recovery.engines.langgraph.answers import Answers, is_refused_answer
from recovery.engines.langgraph.execution_state import ExecutionState, namespace_of
from recovery.engines.langgraph.node import WatchedNode
from recovery.engines.langgraph.reads import NodeReads
from recovery.engines.langgraph.state import (
    channels_of,
    split_writes,
    storable,
    take_live_ids,
    wrote_untracked,
)
from recovery.intercept.scope import Stop, current_scope
from recovery.runtime.bridge import current_worker
from recovery.runtime.running_step import Writes
from recovery.runtime.scope import StepScope
from recovery.runtime.timeout import StepTimeout
from recovery.runtime.tool_guard import enclosing_calls
from recovery.values import Step
from recovery.values.plain import plain

_AGENT_NODES = ("agent", "model", "tools", "pre_model_hook", "post_model_hook")
_CARRIED_OVER = ("asked", "answered", "entered", "base", "bases")


class TaskScope(StepScope):
    """Ties a LangGraph task to its step in the trace, and to its checkpoint."""

    def __init__(self, execution: ExecutionState, task: Any) -> None:
        self.execution = execution
        self.task = task
        self._conf = task.config["configurable"]
        recorder = execution.recorder
        around = current_scope.get()
        parent = around if isinstance(around, TaskScope) and around.recorder is recorder else None
        self.is_called = task.path[0] == keys.PUSH and task.path[-1] is True
        """A `@task`, whose errors go to its caller."""
        self._earlier = recorder.recorded(task.id)
        self._began = recorder.session.hooks.clock()
        self._tries = 0
        self._answers: Answers | None = None
        self._reads: NodeReads | None = None
        self._wave = 0
        self._waves: list[int] = []
        self._callers: set[object] = set()
        self._foreign: dict[int, tuple[str, object]] = {}
        super().__init__(recorder, self._describe(parent), parent, execution.host)
        self.send, self.skip = self._conf[keys.SEND], self._skip
        site = self.step.site
        # Neither the bare graph nor an earlier release noted which subgraphs a step had called.
        self._knows_calls = not execution.adopting and ("bases" in site or "entered" not in site)

    def is_storable(self, update: Any) -> bool:
        parts = update if isinstance(update, list) else [update]
        return all(storable(self.task, part) is part for part in parts)

    def fit_to_state(self, recorded: Any) -> Any:
        take_live_ids(self.task, recorded)
        return recorded

    # Describing the step

    def _describe(self, parent: TaskScope | None) -> Step:
        task = self.task
        if parent is not None:
            parent.enlist()
        path = (*parent.step.path, task.name) if parent else (task.name,)
        tool = self._enclosing_tool(parent)
        lane = task.name
        if task.path[0] == keys.PUSH:
            lane += f"[{task.path[2] if self.is_called else task.path[1]}]"
        if parent is not None:
            lane = "/".join(filter(None, (parent.step.lane, tool, lane)))
        return Step(
            index=-1,
            node=task.name,
            path=path,
            agent=self._agent(parent, tool),
            parent=parent.step.index if parent else None,
            lane=lane,
            turn=self._conf[keys.SCRATCHPAD].step,
            status="running",
            attempt=self.execution.recorder.attempt.number,
            site=self._site(parent),
        )

    def _enclosing_tool(self, parent: TaskScope | None) -> str | None:
        calls = enclosing_calls(self.execution.recorder)
        return calls[-1].name if calls and calls[-1].scope is parent else None

    def _agent(self, parent: TaskScope | None, tool: str | None) -> str:
        name: str = self.task.name
        named = self.task.config["metadata"].get("lc_agent_name")
        inherited = parent.task.config["metadata"].get("lc_agent_name") if parent else None
        generic = name in _AGENT_NODES or "." in name
        if named and (named != inherited or not (generic and tool)):
            return str(named)
        if not generic:
            return name
        return (tool or parent.step.agent) if parent else self.execution.agent_name or name

    def _site(self, parent: TaskScope | None) -> dict[str, Any]:
        task, conf, saver = self.task, self._conf, self.execution.saver
        site: dict[str, Any] = {"task": task.id, "task_path": task_path_str(task.path)}
        if self.is_called and parent is not None:
            site |= {key: parent.step.site[key] for key in ("ns", "checkpoint", "unsaved", "base")}
            site["wave"] = parent.wave_of(task.path[2])
        else:
            ns = conf["checkpoint_ns"].rpartition("|")[0]
            ours = saver is not None and conf.get(keys.CHECKPOINTER) is saver and ns in saver.loaded
            site |= {"ns": ns, "checkpoint": conf["checkpoint_map"][ns], "unsaved": not ours}
            site["base"] = parent.base_of(ns) if parent and ours else None
            if parent and not ours:
                site["ns"] = parent.name_for(channels_of(task))
        if failed := conf.get(keys.NODE_ERROR):
            site["handles"] = failed.node
        if self._earlier is not None:
            site |= {k: self._earlier.site[k] for k in _CARRIED_OVER if k in self._earlier.site}
        return site

    def base_of(self, ns: str) -> str | None:
        """Where the namespace stood when this step first called its subgraph."""
        assert self.execution.saver is not None
        with self.recorder.session.lock:
            bases: dict[str, str | None] = self.step.site.get("bases", {})
            if ns not in bases:
                inner = self.recorder.trace.within(self.step) if self._earlier else ()
                earlier = (step.site["base"] for step in inner if step.site["ns"] == ns)
                bases = {**bases, ns: next(earlier, self.execution.saver.loaded[ns])}
                self.step.site = {**self.step.site, "bases": bases}
                if self.listed:
                    self.recorder.session.touch_step(self.step)
        return bases[ns]

    def enter_subgraph(self, loop: Any) -> None:
        """Called before the subgraph takes its input, since it may pause before its first step."""
        saver, ns = self.execution.saver, namespace_of(loop)
        if saver is None or loop.checkpointer is not saver or ns not in saver.loaded:
            return
        conf = loop.config["configurable"]
        is_first_call = self._knows_calls and ns not in self.step.site.get("bases", ())
        if is_first_call and conf.get(keys.RESUMING):
            # LangGraph resumes all of a node's subgraphs, even one whose last call was a turn ago.
            loop.config = {**loop.config, "configurable": {**conf, keys.RESUMING: False}}
        self.base_of(ns)

    def name_for(self, channels: object) -> str:
        """A stand-in namespace for a graph that this step runs on no checkpointer of ours."""
        with self.recorder.session.lock:
            name = f"{self.task.id}~{len(self._foreign)}"
            # Holding on to the channels keeps their id from being used again.
            name, _ = self._foreign.setdefault(id(channels), (name, channels))
            graphs = max(self.step.site.get("graphs", 0), len(self._foreign))
            self.step.site = {**self.step.site, "graphs": graphs}
        return name

    def wave_of(self, position: int) -> int:
        """Tasks of one wave were all started before any of their results was seen."""
        return self._waves[position] if position < len(self._waves) else self._wave

    # Beginning and ending

    def begin(self) -> None:
        step, recorder = self.step, self.recorder
        self.check_may_go_on(paying=True)
        if self.task.name == "__start__":
            return
        self._check_recursion_limit()
        self.execution.has_run_a_step = True
        step.input = recorder.snapshots.take(step.path[:-1], storable(self.task, self.task.input))
        self.enlist()
        with self.stopping_on_halt():
            recorder.unseen.before_step(step, recorder.has_kept)
        for guard in enclosing_calls(recorder):
            if guard.scope is self.parent:
                guard.note_among("steps", self.task.id)
        if isinstance(self.parent, TaskScope):
            self.parent.child_began(step)
        recorder.session.emit("step_started", "/".join(step.path), step=step)

    def _check_recursion_limit(self) -> None:
        """LangGraph gives each resume a new recursion limit; a repair does not get one."""
        if self.parent is not None:
            return
        progress, scratchpad = self.recorder.session.progress, self._conf[keys.SCRATCHPAD]
        if self.execution.by_caller or progress.turn_limit is None:
            progress.turn_limit = scratchpad.stop
        elif scratchpad.step > progress.turn_limit:
            raise GraphRecursionError("The recursion limit was reached without a stop condition.")

    def child_began(self, child: Step) -> None:
        with self.recorder.session.lock:
            self.running_inside += 1
            self.has_inner_steps = True
            if not child.site["unsaved"] and not self.step.site.get("entered"):
                self.step.site = {**self.step.site, "entered": True}
                self.recorder.session.touch_step(self.step)

    def child_ended(self) -> None:
        with self.recorder.session.lock:
            self.running_inside -= 1
            self.idle_since = self.recorder.session.hooks.clock()

    def end(self, error: BaseException | None) -> bool:
        """Finish the step's record. True if there is a record to store."""
        has_record = self._finish_record(error)
        if error is None:
            self._break_cycles()
        return has_record

    def _break_cycles(self) -> None:
        """Else each step's task, config and state would wait for the garbage collector."""
        self.send, self.skip, self._answers = _ignore, _ignore, None
        vars(self).pop("own_acts", None)
        vars(self).pop("_own_reads", None)

    def _finish_record(self, error: BaseException | None) -> bool:
        step, recorder = self.step, self.recorder
        if self.listed and self.task.name != "__start__" and isinstance(self.parent, TaskScope):
            self.parent.child_ended()
        if recorder.closed or any(scope.abandoned for scope in self.lineage()[1:]):
            return False
        step.status = _status(error)
        if self._answers is not None and is_refused_answer(error):
            self._answers.withdraw_latest()
        if step.status == "error" and self.task.name == "__start__":
            self.enlist()
        if not self.listed:
            return False
        if step.status == "paused" and self.parent is None:
            self.execution.paused = True
        if step.status == "stopped":
            self.abandoned = True
        output, step.goto = split_writes([*self.task.writes])
        if isinstance(error, ParentCommand):
            command = error.args[0]
            goto: Any = command.goto
            targets = goto if isinstance(goto, list | tuple) else [goto]
            output, step.goto = (
                command.update,
                tuple(str(getattr(to, "node", to)) for to in targets),
            )
        step.output = recorder.snapshots.take((step.path, "output"), storable(self.task, output))
        step.reads = self._reads.keys() if self._reads else None
        if step.input is None:
            step.input = plain(storable(self.task, self.task.input))
        step.seconds = recorder.session.hooks.clock() - self._began
        if wrote_untracked(self.task):
            step.site["untracked"] = True
        elif error is None and not step.cached:
            self.execution.expect_writes(step, self.task.writes)
        recorder.end_step(step, error)
        return True

    def seconds_left(self) -> float:
        """Steps inside this one have their own limit, so the time that they take does not count."""
        limit = self.execution.step_timeout
        assert limit is not None
        if self.running_inside:
            return limit
        left = self.idle_since + limit - self.recorder.session.hooks.clock()
        if left <= 0:
            self.abandoned = True
            raise StepTimeout(f"{self.step.node} did not finish within step_timeout ({limit:g} s)")
        return left

    def check_finished(self) -> None:
        """A node that caught `Stop` has not finished its work, whatever it returned."""
        if self.stopped or self.abandoned:
            raise Stop("This step was stopped.")

    # What LangGraph runs

    def watched_task(self) -> Any:
        reads = self._reads = NodeReads(self.task)
        self.step.reads = reads.keys()
        node = WatchedNode(self, self.task, reads.runnable(), self.config_for_try)
        return replace(self.task, proc=node)

    def config_for_try(self, config: Any) -> Any:
        """The node's config with our hooks in it. `RetryPolicy` asks once for each try."""
        conf = dict(config["configurable"])
        self._tries += 1
        if self._tries > 1:
            self._give_back_effects()
        elif conf.get(keys.RESUMING) and not self._resumes_subgraph():
            # Else a subgraph that remembers earlier turns would return its last result.
            conf[keys.RESUMING] = False
        self.send = conf[keys.SEND] = self._sender(conf[keys.SEND])
        scratchpad = conf[keys.SCRATCHPAD]
        if self.execution.saver is not None:
            counter = self._subgraph_counter(scratchpad.subgraph_counter)
            self._answers = Answers(self, scratchpad, edited=self.execution.edited)
            conf[keys.SCRATCHPAD] = self._answers.scratchpad(subgraph_counter=counter)
        if keys.CALL in conf:
            conf[keys.CALL] = self._caller(conf[keys.CALL])
        if injector := self.recorder.session.hooks.injector:
            injector.node(self.recorder.session.run.id, self.step)
        return {**config, "configurable": conf}

    def _resumes_subgraph(self) -> bool:
        if self.execution.saver is None or self.execution.adopting:
            return True
        return bool(self.step.site.get("entered"))

    def _give_back_effects(self) -> None:
        with self.recorder.session.lock:
            if self.listed:
                for step in (self.step, *self.recorder.trace.within(self.step)):
                    if step is self.step or "wave" not in step.site:
                        self.recorder.services.ledger.release(step, by_the_graph=True)

    def _sender(self, send: Callable[[Writes], None]) -> Callable[[Writes], None]:
        def watched(writes: Writes) -> None:
            if self.abandoned:
                return
            for guard in enclosing_calls(self.recorder):
                if guard.scope is self:
                    guard.state_writes += [each for each in writes if each[0] != keys.RESUME]
            send(writes)

        return watched

    def _note_started(self, what: str) -> None:
        for guard in enclosing_calls(self.recorder):
            if guard.scope is self:
                guard.note_started(what)

    def _subgraph_counter(self, count: Callable[[], int]) -> Callable[[], int]:
        def watched() -> int:
            self._note_started("graphs")
            with self.recorder.session.lock:
                position = count()
                # Namespaces are numbered in call order, which only one caller keeps fixed.
                self._callers.add(current_worker())
                site = {"graphs": position + 1, "concurrent": len(self._callers) > 1}
                self.step.site = {**self.step.site, **site}
            return position

        return watched

    def _caller(self, call: Callable[..., Any]) -> Callable[..., Any]:
        def watched(*args: Any, **kwargs: Any) -> Any:
            self._note_started("tasks")
            self._waves.append(self._wave)
            future = call(*args, **kwargs)
            if isinstance(future, Future):
                future.result = self._then_next_wave(future.result)  # type: ignore[method-assign]
            else:
                future.add_done_callback(self._then_next_wave(lambda _: None))
            return future

        return watched

    def _then_next_wave(self, function: Callable[..., Any]) -> Callable[..., Any]:
        def watched(*args: Any, **kwargs: Any) -> Any:
            self._wave += 1
            return function(*args, **kwargs)

        return watched

    def _skip(self, graphs: int, tasks: int) -> None:
        scratchpad = self._conf[keys.SCRATCHPAD]
        for _ in range(graphs):
            scratchpad.subgraph_counter()
        for _ in range(tasks):
            scratchpad.call_counter()
            self._waves.append(self._wave)


def _ignore(*_: Any) -> None:
    """What a step that has returned does about the writes of work that it left running."""


def _status(error: BaseException | None) -> Any:
    if error is None or isinstance(error, ParentCommand):
        return "ok"
    if isinstance(error, GraphInterrupt) or is_refused_answer(error):
        return "paused"
    if isinstance(error, Exception) and not isinstance(error, GraphBubbleUp):
        return "error"
    return "stopped"
