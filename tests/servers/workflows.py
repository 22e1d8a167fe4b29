"""Workflows for workers. They note what they do in files, and hold still where a test says so."""

import asyncio
import operator
import os
import signal
import time
import zlib
from pathlib import Path
from typing import Annotated, TypedDict

from langchain_core.language_models import SimpleChatModel
from langgraph.graph import START, StateGraph
from langgraph.types import interrupt
from temporalio.api.common.v1 import Payload
from temporalio.converter import PayloadCodec

import recovery
from recovery.runtime import crash_points


class State(TypedDict, total=False):
    name: str
    asks: int
    log: Annotated[list, operator.add]


def note(word):
    with Path("done.txt").open("a") as file:
        file.write(f"{word}\n")


def trap(place):
    """A file named `kill-PLACE`, `freeze-PLACE` or `hold-PLACE` springs once."""
    for action in ("kill", "freeze", "hold"):
        try:
            Path(f"{action}-{place}").rename(f"sprung-{os.getpid()}")
        except FileNotFoundError:
            continue
        if action == "hold":
            while Path(f"sprung-{os.getpid()}").exists():
                time.sleep(0.05)
        else:
            os.kill(os.getpid(), signal.SIGKILL if action == "kill" else signal.SIGSTOP)
            time.sleep(0.5)  # Another thread may take the signal, a moment later.


crash_points.listeners.append(trap)


class Scripted(SimpleChatModel):
    """Writes in capitals only when its prompt mentions them."""

    @property
    def _llm_type(self):
        return "scripted"

    def _call(self, messages, *args, **kwargs):
        return "PAID" if any("capitals" in str(m.content) for m in messages) else "paid"


@recovery.effect("irreversible")
def pay(name):
    note(f"pay {name}")
    trap("paying")
    return "receipt"


def prepare(state, config):
    note(f"prepare {state['name']}")
    trap("preparing")
    given = config["configurable"]
    return {"log": [f"{given.get('region')}:{len(given.get('api_key', ''))}"]}


def ask(state):
    trap("asking")
    return {"log": [interrupt("Go on?") for _ in range(state.get("asks", 0))]}


def settle(state):
    return {"log": [pay(state["name"])]}


def write(state):
    if Path("down").exists():
        raise ConnectionError("the provider is down")
    reply = Scripted().invoke("Report.").content
    note(f"write {reply}")
    trap(f"writing-{reply}")
    return {"log": [reply]}


def is_loud(state):
    assert state["log"][-1].isupper(), f"{state['log'][-1]} is not in capitals"


def line(*nodes):
    return StateGraph(State).add_sequence(nodes).add_edge(START, nodes[0].__name__)


def supervisor():
    return recovery.Supervisor(
        line(prepare, ask, settle, write), verify=is_loud, sleep=lambda seconds: None
    )


def with_threads():
    import psycopg
    from langgraph.checkpoint.postgres import PostgresSaver

    link = psycopg.connect(os.environ["RECOVERY_DB"].partition("?")[0], autocommit=True)
    return supervisor().graph.builder.compile(checkpointer=PostgresSaver(link))


async def block(state):
    time.sleep(state["asks"])
    await asyncio.sleep(0)
    note("block")
    return {"log": ["awaited"]}


blocking = line(block)


class Packing(PayloadCodec):
    """Stands for encryption: what it packs cannot be read in Temporal's history."""

    async def encode(self, payloads):
        packed = (zlib.compress(each.SerializeToString()).hex().encode() for each in payloads)
        return [Payload(metadata={"encoding": b"binary/packed"}, data=data) for data in packed]

    async def decode(self, payloads):
        unpacked = (zlib.decompress(bytes.fromhex(each.data.decode())) for each in payloads)
        return [Payload.FromString(data) for data in unpacked]
