"""An order desk of scripted agents with simulated latency, injected faults and real effects.

Effects are lines in a file that no store knows of, so the file is the judge of what happened.
"""

from __future__ import annotations

import os
import time
from pathlib import Path
from typing import Any, TypedDict

from langchain_core.language_models import SimpleChatModel
from langgraph.graph import START, StateGraph

import recovery

FAULTS = ("none", "none", "none", "none", "timeout", "timeout", "room", "room", "tone", "hopeless")
"""Order n has fault n modulo ten."""
STEPS = 7
WORLD = "effects.txt"
_EFFECT_SECONDS = 0.02


class Order(TypedDict, total=False):
    """The workflow's state: one order, and the fault to inject in it."""

    order: str
    fault: str
    request: str
    rate: int
    room: str
    booking: str
    receipt: str
    letter: str
    subject: str


class Scripted(SimpleChatModel):
    """Gives `slip` until its prompt has the word `cue`, which only guidance brings."""

    reply: str
    slip: str | None = None
    cue: str = ""

    @property
    def _llm_type(self) -> str:
        return "scripted"

    def _call(self, messages: Any, *args: Any, **kwargs: Any) -> str:
        time.sleep(float(os.environ.get("FLEET_LATENCY", "0")))
        guided = any(self.cue in str(message.content) for message in messages)
        return self.reply if self.slip is None or guided else self.slip


def _act(*words: str) -> str:
    """Takes a while on either side of the act, so that a kill can leave its outcome unknown."""
    time.sleep(_EFFECT_SECONDS)
    with Path(WORLD).open("a") as world:
        world.write(" ".join(words) + "\n")
    time.sleep(_EFFECT_SECONDS)
    return "-".join(words)


def release(arguments: dict[str, Any], result: object) -> None:
    _act("release", arguments["order"], arguments["room"])


@recovery.effect("reversible", undo=release)
def reserve(order: str, room: str) -> str:
    return _act("reserve", order, room)


@recovery.effect("irreversible")
def charge(order: str) -> str:
    return _act("charge", order)


def read(state: Order) -> Order:
    return {"request": Scripted(reply="Two nights for one guest.").invoke(state["order"]).text}


def quote(state: Order) -> Order:
    timed_out = Path(f"timed-out-{state['order']}")
    if state["fault"] == "timeout" and not timed_out.exists():
        timed_out.touch()
        raise TimeoutError("the rate service timed out")
    return {"rate": 120}


def choose(state: Order) -> Order:
    slip = "cellar-13" if state["fault"] == "room" else None
    return {"room": Scripted(reply="suite-7", slip=slip, cue="window").invoke("Pick a room.").text}


def book(state: Order) -> Order:
    return {"booking": reserve(state["order"], state["room"])}


def bill(state: Order) -> Order:
    return {"receipt": charge(state["order"])}


def write(state: Order) -> Order:
    slip = "Pay up, stranger." if state["fault"] == "tone" else None
    model = Scripted(reply="Thank you.", slip=slip, cue="polite")
    return {"letter": model.invoke("Write to the guest.").text}


def title(state: Order) -> Order:
    return {"subject": Scripted(reply="Your stay").invoke("Give the letter a subject.").text}


def is_acceptable(state: Order) -> None:
    assert state["room"] == "suite-7", f"the room {state['room']!r} has no window"
    assert state["letter"] == "Thank you.", f"the letter {state['letter']!r} is not polite"
    assert state["fault"] != "hopeless", "the guest is not satisfied"


def supervisor() -> recovery.Supervisor:
    nodes: Any = [read, quote, choose, book, bill, write, title]
    graph = StateGraph(Order).add_sequence(nodes).add_edge(START, "read")
    return recovery.Supervisor(graph, verify=is_acceptable, name="orders")
