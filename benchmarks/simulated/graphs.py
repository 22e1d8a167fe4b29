"""Builds a case as a real LangGraph graph."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Annotated, Any, TypedDict

from langgraph.graph import END, START, StateGraph
from langgraph.types import RetryPolicy

from benchmarks.simulated.cases import Job
from benchmarks.simulated.checks import problem
from benchmarks.simulated.world import World

State = dict[str, Any]


class Workflow:
    """Set `world` before each run; the compiled graph serves them all."""

    def __init__(self, world: World, retry: RetryPolicy | None = None) -> None:
        self.world, self.case, self._retry = world, world.case, retry
        self._workers = [job for job in self.case.jobs if job.role != "router"]
        builder = StateGraph(self._schema())
        for job in self._workers:
            nested = self.case.shape == "nested" and job.role == "researcher"
            self._add(builder, job.name, self._team(job) if nested else self._worker(job))
        self._add(builder, "gate", self._check)
        self._add(builder, "publish", self._check)
        (self._wire_hub if self.case.shape == "hub" else self._wire_layers)(builder)
        builder.add_edge("publish", END)
        self.graph = builder.compile()

    def verify(self, state: State) -> bool:
        found = problem(self.case, self._replies(state), self.world.truth)
        if found and self.case.shows == "message":
            raise AssertionError(found)
        return found is None

    # State

    def _schema(self) -> Any:
        keys: dict[str, Any] = {"task": str, "next": str, "status": str}
        if self.case.state == "keys":
            keys |= {_key(job): str for job in self._workers}
        elif self.case.state == "dict":
            keys["results"] = Annotated[dict, operator.or_]
        else:
            keys["messages"] = Annotated[list, operator.add]
        return TypedDict("State", keys, total=False)  # type: ignore[operator]

    def _replies(self, state: State, only: tuple[str, ...] | None = None) -> dict[str, str]:
        if self.case.state == "messages":
            return {message["name"]: message["content"] for message in state.get("messages", [])}
        jobs = [job for job in self._workers if only is None or job.name in only]
        held = state if self.case.state == "keys" else state.get("results", {})
        return {job.name: text for job in jobs if (text := held.get(_key(job)))}

    def _material(self, job: Job, state: State) -> str:
        replies = self._replies(state, job.sources)
        if not job.sources or self.case.state == "messages":
            replies = {"task": state["task"], **replies}
        return "\n".join(f"[{name}] {text}" for name, text in replies.items())

    def _finish(self, job: Job, reply: str) -> State:
        self.world.act(job, reply)
        if self.case.state == "messages":
            return {"messages": [{"role": "assistant", "name": job.name, "content": reply}]}
        return {_key(job): reply} if self.case.state == "keys" else {"results": {_key(job): reply}}

    # Nodes

    def _add(self, builder: Any, name: str, node: Callable[[Any], State]) -> None:
        builder.add_node(name, node, retry_policy=self._retry)

    def _worker(self, job: Job) -> Callable[[Any], State]:
        def work(state: Any) -> State:
            material = self._material(job, state)
            reply = self.world.ask(job, material)
            if reply.lookup:
                record = self.world.look_up(job.name, reply.lookup)
                reply = self.world.ask(job, material, (reply.lookup, record))
            return self._finish(job, reply.text)

        return work

    def _team(self, job: Job) -> Callable[[Any], State]:
        """The same work as an agent of its own: a subgraph that loops over a model and a tool."""

        def model(state: _Desk) -> State:
            exchange = (state["lookup"], state["record"]) if "record" in state else None
            reply = self.world.ask(job, state["material"], exchange)
            return {"lookup": reply.lookup} if reply.lookup else {"answer": reply.text}

        def tools(state: _Desk) -> State:
            return {"record": self.world.look_up(job.name, state["lookup"])}

        inner = StateGraph(_Desk)
        self._add(inner, "model", model)
        self._add(inner, "tools", tools)
        inner.add_edge(START, "model")
        inner.add_conditional_edges("model", lambda state: END if "answer" in state else "tools")
        inner.add_edge("tools", "model")
        agent = inner.compile(name=job.name)

        def team(state: Any) -> State:
            return self._finish(
                job, agent.invoke({"material": self._material(job, state)})["answer"]
            )

        return team

    def _check(self, state: Any) -> State:
        raises = self.case.shows == "exception"
        if raises and (found := problem(self.case, self._replies(state), self.world.truth)):
            raise ValueError(found)
        return {"status": "filed"}

    # Edges

    def _wire_layers(self, builder: Any) -> None:
        last = [START]
        for number, layer in enumerate(self.case.layers):
            for job in layer:
                builder.add_edge(last if len(last) > 1 else last[0], job.name)
            last = [job.name for job in layer]
            if number == self.case.gate:
                builder.add_edge(last if len(last) > 1 else last[0], "gate")
                last = ["gate"]
        builder.add_edge(last[0], "publish")

    def _wire_hub(self, builder: Any) -> None:
        routers = [job for job in self.case.jobs if job.role == "router"]

        def supervisor(state: Any) -> State:
            replies = self._replies(state)
            latest = list(replies)[-1]
            material = f"Finished: {', '.join(replies)}\n[{latest}] {replies[latest]}"
            return {"next": self.world.ask(routers[len(replies) - 1], material).text}

        self._add(builder, "supervisor", supervisor)
        builder.add_edge(START, self._workers[0].name)
        names = [job.name for job in self._workers]
        builder.add_conditional_edges("supervisor", lambda state: state["next"], names[1:])
        for number, name in enumerate(names):
            following = "publish" if name == names[-1] else "supervisor"
            if number == self.case.gate // 2:
                builder.add_edge(name, "gate")
                name = "gate"
            builder.add_edge(name, following)


class _Desk(TypedDict, total=False):
    material: str
    lookup: str
    record: str
    answer: str


def _key(job: Job) -> str:
    return job.result.replace(" ", "_")
