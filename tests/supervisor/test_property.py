"""Seeded random graphs, faults and effects, checked against the bare graph."""

import asyncio
import random
from collections import Counter
from itertools import count
from typing import Annotated, TypedDict

import pytest
from langgraph.channels import DeltaChannel
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.func import entrypoint, task
from langgraph.graph import START, StateGraph
from langgraph.types import Command, Send, interrupt

from recovery import Failure, Supervisor, effect
from tests.supervisor.kit import HINT, State, blaming, said_bad, scripted, thread


class Deltas(TypedDict):
    log: Annotated[list, DeltaChannel(lambda log, writes: sum(writes, log), snapshot_frequency=3)]


class Workflow:
    """The same seed gives the same graph. Leaves in `faulty` answer badly until guided."""

    def __init__(self, seed, faulty=()):
        self.chance = random.Random(seed)
        self.names = (f"n{number}" for number in count())
        self.leaves = []
        self.paid, self.booked = Counter(), Counter()
        self.model = scripted(
            lambda prompt: "bad" if prompt.split()[0] in faulty and HINT not in prompt else "ok"
        )
        self.pay = effect("irreversible", name="pay")(lambda leaf: self.paid.update([leaf]))
        cancel = lambda arguments, _: self.booked.subtract([arguments["what"]])  # noqa: E731
        book = lambda what: self.booked.update([what])  # noqa: E731
        self.book = effect("reversible", name="book", undo=cancel)(book)
        self.graph = self.build(0).compile(checkpointer=InMemorySaver())

    def leaf(self, may_ask=False):
        name = next(self.names)
        self.leaves.append(name)
        act = self.chance.choice(["", "", "pay", "book", "ask" * may_ask])

        def work(state):
            # What a leaf is asked depends on all that came before it.
            heard = sum("bad" in line for line in state["log"])
            reply = self.model.invoke(f"{name} after {len(state['log'])} with {heard} wrong").text
            if act == "pay":
                self.pay(name)
            elif act == "book":
                self.book(f"{name} {reply} {heard}")
            elif act == "ask":
                reply += interrupt(f"{name} {reply}?")
            return {"log": [f"{name}:{reply} after {len(state['log'])}, {heard}"]}

        return work

    def node(self, depth):
        kind = self.chance.choice(["leaf"] * 3 + ["graph", "calls", "tasks"] * (depth < 2))
        if kind == "graph":
            return self.build(depth + 1).compile()
        if kind == "calls":
            savers = [self.chance.choice([None, None, False]) for _ in range(2)]
            graphs = [self.build(depth + 2).compile(saver) for saver in savers]
            return lambda s: {"log": [g.invoke({"log": s["log"][-1:]})["log"][-1] for g in graphs]}
        if kind == "tasks":
            first, second, last = (task(name=f"t{n}")(self.leaf()) for n in range(3))

            @entrypoint()
            def tasks(state):
                futures = [first(state), second(state)]
                log = [line for future in futures for line in future.result()["log"]]
                return {"log": log + last({"log": log}).result()["log"]}

            return lambda state: tasks.invoke({"log": state["log"]})
        return self.leaf(may_ask=depth < 2)

    def build(self, depth):
        builder, last = StateGraph(self.chance.choice([State, Deltas])), START
        for _ in range(self.chance.randint(1, 3) if depth else self.chance.randint(2, 4)):
            shape = self.chance.choice(["edge", "edge", "parallel", "send", "goto"])
            name, join = next(self.names), next(self.names)
            if shape == "parallel":
                builder.add_node(name, self.node(depth)).add_node(f"{name}b", self.leaf())
                builder.add_edge(last, name).add_edge(last, f"{name}b").add_node(join, self.leaf())
                builder.add_edge([name, f"{name}b"], join)
            elif shape == "send":
                leaves = [self.leaf(), self.leaf()]
                builder.add_node(name, lambda item, leaves=leaves: leaves[item["n"]](item))
                builder.add_conditional_edges(
                    last, lambda s, to=name: [Send(to, {"log": s["log"], "n": n}) for n in (0, 1)]
                )
                builder.add_node(join, self.leaf()).add_edge(name, join)
            elif shape == "goto":
                builder.add_node(name, lambda s, to=join: Command(goto=to)).add_edge(last, name)
                builder.add_node(join, self.node(depth))
            else:
                builder.add_node(join, self.node(depth)).add_edge(last, join)
            last = join
        return builder

    def converse(self, invoke):
        output = invoke({"log": ["in"]}, thread())
        while asked := output.get("__interrupt__"):
            output = invoke(Command(resume={asked[0].id: "!"}), thread())
        assert self.graph.get_state(thread()).values == output
        return output


def finished_badly(step):
    return said_bad(step) and step.status == "ok"


def any_bad_reply(trace):
    """Also sees the replies that a subgraph's caller drops from the output."""
    return Failure(kind="bad", message="") if any(map(finished_badly, trace.steps)) else None


@pytest.mark.parametrize("seed", range(40))
def test_healthy_equals_bare_and_repaired_equals_fault_free(seed):
    bare = Workflow(seed)
    expected = bare.converse(bare.graph.invoke)
    chance = random.Random(seed)
    for faults in (0, chance.choice([1, 1, 2])):
        faulty = chance.sample(bare.leaves, faults)
        ours, runs = Workflow(seed, faulty), []

        options = blaming(finished_badly)
        supervisor = Supervisor(ours.graph, detectors=[any_bad_reply], **options)

        def invoke(input, config, supervisor=supervisor, runs=runs):
            call = supervisor.arun if seed % 2 else supervisor.run
            run = call(input, config)
            runs.append(asyncio.run(run) if seed % 2 else run)
            assert runs[-1].reason is None
            return runs[-1].output

        assert ours.converse(invoke) == expected
        assert runs[-1].status == ("recovered" if faults else "succeeded")
        assert ours.paid == Counter(set(bare.paid))
        assert +ours.booked == Counter(set(bare.booked))
        assert all(p.split()[0] in faulty for p in ours.model.prompts if HINT in p)
        assert len(set(ours.model.prompts)) == len(ours.model.prompts), "a call was paid for twice"
