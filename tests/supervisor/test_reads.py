"""What a node is given, and which of its keys the step is known to read."""

import asyncio
from dataclasses import dataclass
from functools import partial
from typing import TypedDict

import pytest
import yaml
from langchain_core.runnables import RunnableLambda
from pydantic import BaseModel

from recovery import Supervisor
from tests.supervisor.kit import chain

KEY = "b"
INPUT = {"a": "b", "b": "x", "c": "y"}


class Keys(TypedDict, total=False):
    a: str
    b: str
    c: str


class Model(BaseModel):
    a: str
    b: str
    c: str

    @property
    def both(self):
        return self.a + self.b


@dataclass
class Data:
    a: str
    b: str
    c: str


def run_with(node, state=Keys):
    with Supervisor(chain(("node", node), state=state)) as supervisor:
        run = asyncio.run(supervisor.arun(INPUT))
    assert run.status == "succeeded", run.reason
    return run


def reading(key):
    return lambda s: {"c": s[key]}


async def awaiting(state):
    return {"c": state["a"]}


def renaming(state):
    state = {"a": state["a"], **state}
    return {"c": state["a"]}


def moving_its_key():
    key = "a"

    def move():
        nonlocal key
        key = "b"

    return lambda s: move() or {"c": s[key]}


class Agent:
    def answer(self, prefix, state):
        return {"c": prefix + state["b"]}


@pytest.mark.parametrize(
    ("node", "reads"),
    [
        (lambda s: {"c": s["a"] + s.get("b") + s.get("z", "")}, {"a", "b", "z"}),
        (lambda s: {"c": str(s.get("z", []))}, {"z"}),
        (lambda s: {"c": str("a" in s)}, {"a"}),
        (lambda s: {"c": "".join([s["a"] for _ in "12"]) + (lambda: s["b"])()}, {"a", "b"}),
        (lambda s: {"c": s[KEY]}, {"b"}),
        (lambda s: {"c": "fixed"}, set()),
        (reading("a"), {"a"}),
        (awaiting, {"a"}),
        (partial(Agent().answer, ">"), {"b"}),
    ],
)
def test_keys_that_the_function_names_are_its_reads(node, reads):
    assert set(run_with(node).attempts[0].trace.steps[0].reads) == reads


@pytest.mark.parametrize(
    "node",
    [
        lambda s: {"c": s["a"] + str(s)},
        lambda s: {"c": s["a"] + f"{s}"},
        lambda s: {"c": "{b}".format(**s)},
        lambda s: {"c": s[s["a"]]},
        lambda s: {"c": s["a" if KEY == "a" else "b"]},
        lambda s: {"c": s.get("" + KEY)},
        lambda s: {"c": s.get("B".lower())},
        lambda s: {"c": str((KEY if KEY else "a") in s)},
        lambda s: {"c": "".join([s[KEY] for KEY in "ac"])},
        lambda s: {"c": "".join(s.values())},
        lambda s: {"c": s.copy()["b"]},
        lambda s: {"c": locals()["s"]["b"]},
        lambda s: {"c": s["a"] + (lambda: str(s))()},
        lambda *args: {"c": args[0]["b"]},
        lambda s: s,
        lambda s: RunnableLambda(reading("b")),
        renaming,
        moving_its_key(),
    ],
)
def test_reads_are_unknown_once_the_state_is_used_in_any_other_way(node):
    assert run_with(node).attempts[0].trace.steps[0].reads is None


@pytest.mark.parametrize(
    ("state", "node", "reads"),
    [
        (Model, lambda s: {"c": s.a}, ("a",)),
        (Data, lambda s: {"c": s.b.upper()}, ("b",)),
        (Model, lambda s: {"c": s.both}, None),
        (Model, lambda s: {"c": s.model_dump_json()}, None),
        (Data, lambda s: {"c": s.__dict__["a"]}, None),
    ],
)
def test_fields_of_a_typed_state_are_reads_and_its_methods_are_not(state, node, reads):
    assert run_with(node, state).attempts[0].trace.steps[0].reads == reads


def test_a_node_gets_a_plain_dict():
    assert run_with(lambda s: {"c": yaml.safe_dump(s)}).output["c"] == yaml.safe_dump(INPUT)
