"""Workflows for the command line to run. The agent is scripted: a function of its prompt."""

import os
import subprocess
import sys
from pathlib import Path
from typing import TypedDict

from langchain_core.language_models import SimpleChatModel
from langgraph.graph import START, StateGraph
from langgraph.types import interrupt

import recovery


class State(TypedDict, total=False):
    task: str
    answer: object


class Scripted(SimpleChatModel):
    @property
    def _llm_type(self):
        return "scripted"

    def _call(self, messages, *args, **kwargs):
        return "PARIS" if any("capitals" in str(m.content) for m in messages) else "paris"


def note(word):
    with Path("executions.txt").open("a") as file:
        file.write(f"{word}\n")


def look_up(state):
    note("look_up")
    return {"task": state["task"] + "?"}


def write(state):
    note("write")
    return {"answer": Scripted().invoke(state["task"]).content}


def is_loud(state):
    assert state["answer"].isupper(), f"{state['answer']} is not in capitals"


def never(state):
    return False


def line(*nodes):
    return StateGraph(State).add_sequence(nodes).add_edge(START, nodes[0].__name__)


builder = line(look_up, write)
graph = builder.compile()


def factory():
    return graph


def configured(config):
    return graph


def supervisor():
    return recovery.Supervisor(
        graph, verify=is_loud, db="own.db", on_event=lambda event: note(event.type)
    )


async def wait(state):
    return {"answer": "awaited"}


def ask(state, config):
    return {"answer": [interrupt("Go on?"), config["configurable"].get("region")]}


@recovery.effect("irreversible")
def pay(amount):
    note("pay")
    if os.environ.get("DIE_WHILE_PAYING"):
        os._exit(9)
    return "receipt-1"


def settle(state):
    return {"answer": pay(5)}


def chatter(state):
    print("from Python")
    subprocess.run([sys.executable, "-c", "print('from a child')"], check=True)
    return {}


def interrupted(state):
    raise KeyboardInterrupt


def reach_provider(state):
    if Path("down").exists():
        raise ConnectionError("the provider is down")
    return {}


through_outage = recovery.Supervisor(
    line(settle, reach_provider, write), verify=is_loud, sleep=lambda seconds: None
)
bare_through_outage = through_outage.graph
awaiting = line(look_up, wait)
asking = line(look_up, ask)
paying = line(look_up, chatter, settle)
stopping = line(interrupted)
