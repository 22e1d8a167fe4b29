"""A node that runs again sees the values that it saw the first time, whatever they are."""

import dataclasses
import enum
import operator
import threading
import uuid
from collections import Counter, OrderedDict, defaultdict, deque
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from fractions import Fraction
from functools import cached_property
from pathlib import Path, PurePosixPath
from types import SimpleNamespace
from typing import Annotated, Any, NamedTuple, TypedDict
from zoneinfo import ZoneInfo

import pytest
from langchain.agents import AgentState, create_agent
from langchain.tools import ToolRuntime, tool
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage
from langgraph.channels import UntrackedValue
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, StateGraph
from langgraph.types import Command, Send, interrupt
from pydantic import BaseModel, Field, PrivateAttr, RootModel, field_validator

from recovery import Supervisor
from recovery.engines.langgraph.packing import TAG
from recovery_checkpoints import RecoverySaver
from tests.supervisor.kit import blaming, calls, chain, needs_hint, scripted, thread

PARIS = ZoneInfo("Europe/Paris")


class Holder(TypedDict, total=False):
    value: Any
    reply: str
    seen: Annotated[list, operator.add]


class Colour(enum.StrEnum):
    RED = "red"


class Access(enum.Flag):
    READ = 1
    WRITE = 2


class Point(NamedTuple):
    x: int
    rest: tuple


class Name(str):
    pass


class Basket(list):
    def __init__(self, owner, items):
        super().__init__(items)
        self.owner = owner


@dataclasses.dataclass(frozen=True, slots=True)
class Slot:
    at: datetime
    tags: frozenset = frozenset()


class Order(BaseModel):
    price: int = Field(alias="cost")
    anything: Any = None

    @field_validator("price")
    @classmethod
    def add_tax(cls, price):
        return price + 1


def local_instance():
    @dataclasses.dataclass
    class Local:
        n: tuple

    return Local((1,))


VALUES = {
    "zoned": datetime(2030, 10, 27, 2, 30, tzinfo=PARIS, fold=1),
    "times": [datetime(2030, 1, 1, tzinfo=UTC), time(9, tzinfo=PARIS), date.max, timedelta(1)],
    "tuple": (1, [2, (3,)], ()),
    "counter": Counter("aab"),
    "ordered": OrderedDict(b=1, a=(2,)),
    "defaults": defaultdict(list, a=[(1,)]),
    "deque": deque([1, (2,)], maxlen=2),
    "sets": [{(1, 2)}, frozenset({3}), {"a"}],
    "keys": {1: "a", (2, 3): "b", Colour.RED: "c", None: "d", "é": "e"},
    "enums": [Colour.RED, Access.READ | Access.WRITE],
    "named": Point(1, (2,)),
    "subclasses": [Name("x"), Basket("ann", [(1,)])],
    "dataclass": Slot(datetime(2030, 3, 29, 9, tzinfo=PARIS), frozenset({1})),
    "model": Order(cost=1, anything=Order(cost=5, anything=(1,))),
    "flat models": [Order(cost=1), Order(cost=2, anything=["a"])],
    "deep models": [Order(cost=1), Order(cost=2, anything=(1,)), Order(cost=3, anything={TAG: 1})],
    "root": RootModel[tuple[int, ...]]((1, 2)),
    "local": local_instance(),
    "numbers": [2**80, 1j, Fraction(1, 3), Decimal("1.10"), range(3), True],
    "others": [uuid.UUID(int=1), Path("a/b"), SimpleNamespace(a=(1,)), "\ud800"],
    "messages": [HumanMessage("a"), ToolMessage("b", tool_call_id="1", artifact=(1, 2))],
    "parsed": [AIMessage("a", additional_kwargs={"parsed": Order(cost=1)})],
    "tag": {TAG: ["integer", "0x1"]},
}


def described(value):
    """Tells apart whatever a node could tell apart."""
    if isinstance(value, enum.Enum):
        return repr(value)
    attributes = (
        described(dict(getattr(value, "__dict__", {}))) if type(value) is not dict else None
    )
    if isinstance(value, dict):
        items = [(described(key), described(item)) for key, item in value.items()]
    else:
        items = [*map(described, value)] if isinstance(value, list | tuple | deque) else None
    return type(value).__qualname__, ascii(value), items, attributes


def failing_once(*first, state=Holder, **options):
    """A graph whose last node needs a repair, and what that node saw each time."""
    seen, model = [], needs_hint()

    def use(state):
        seen.append(state.get("value"))
        return {"reply": model.invoke("go").text}

    return chain(*first, use, state=state, **options), seen


def is_good(state):
    return state["reply"] == "good"


def repairing(graph, **policy):
    return Supervisor(graph, verify=is_good, **blaming("use", **policy))


@pytest.mark.parametrize("name", VALUES)
def test_a_repair_sees_and_returns_the_same_value(name):
    value = VALUES[name]
    graph, seen = failing_once(("load", lambda s: {"value": value}))
    with repairing(graph) as supervisor:
        run = supervisor.run({})
    assert (run.status, run.warnings, len(run.attempts[1].kept_from)) == ("recovered", [], 1)
    assert seen[1] is not value
    assert described(seen[1]) == described(run.output["value"]) == described(value)
    assert type(seen[1]) is type(value)


def test_a_repair_that_is_approved_later_sees_the_same_values():
    graph, seen = failing_once(("load", lambda s: {}))
    with repairing(graph, mode="approve") as supervisor:
        run = supervisor.run({"value": VALUES})
    with repairing(graph, mode="approve") as supervisor:
        assert supervisor.resume(run.id, decision="approve").status == "recovered"
    assert described(seen[1]) == described(VALUES)


def test_kept_writes_and_sends_keep_their_types():
    model, given = needs_hint(), []

    def use(argument):
        given.append(argument)
        return {"reply": model.invoke("go").text}

    builder = StateGraph(Holder).add_node(use).add_node("other", lambda s: {"seen": [Counter("a")]})
    builder.add_conditional_edges(START, lambda s: [Send("use", (1, {2})), "other"])
    with repairing(builder.compile()) as supervisor:
        run = supervisor.run({})
    assert (run.status, given) == ("recovered", [(1, {2})] * 2)
    assert described(run.output["seen"]) == described([Counter("a")])


def test_a_default_factory_of_the_users_still_works():
    graph, seen = failing_once(("load", lambda s: {"value": defaultdict(lambda: 7)}))
    with repairing(graph) as supervisor:
        supervisor.run({})
    assert seen[1]["missing"] == 7


def test_the_thread_and_a_resumed_node_get_what_the_bare_graph_would():
    value = {name: VALUES[name] for name in ("zoned", "tuple", "counter", "dataclass")}
    pause = ("pause", lambda s: {"seen": [interrupt("?")]})
    graph, seen = failing_once(pause, checkpointer=InMemorySaver())
    with repairing(graph) as supervisor:
        for runner, name in ((graph, "bare"), (supervisor, "ours")):
            runner.invoke({"value": value}, thread(name))
            runner.invoke(Command(resume="yes"), thread(name))
    bare, first, repaired = map(described, seen)
    assert bare == first == repaired != described(value)
    held = [described(graph.get_state(thread(name)).values["value"]) for name in ("bare", "ours")]
    assert held[0] == held[1]


# Live objects


class Cart:
    def __init__(self):
        self.items = []


def test_a_live_object_that_a_node_wrote_is_made_anew(supervise, nodes):
    def fill(state):
        state["value"].items.append("tea")

    graph, seen = failing_once(
        nodes("a", lambda s: {}), ("make", lambda s: {"value": Cart()}), fill
    )
    run = supervise(graph, verify=is_good, **blaming("use")).run({})
    assert (run.status, nodes.ran["a"], seen[1].items) == ("recovered", 1, ["tea"])
    assert seen[0] is not seen[1]
    assert all(part in run.warnings[0] for part in ("'make'", "'value'", "Cart", "starts at"))


def test_a_live_object_in_the_input_is_handed_to_the_repair(supervise):
    lock = threading.Lock()
    graph, seen = failing_once(("a", lambda s: {}))
    run = supervise(graph, verify=is_good, **blaming("use")).run({"value": {"lock": lock}})
    assert (run.status, seen) == ("recovered", [{"lock": lock}] * 2)
    assert run.warnings[0].startswith("The input put a lock")
    assert "'value'" in run.warnings[0]


def test_a_live_input_that_was_changed_in_place_is_not_repaired():
    cart = Cart()
    graph, _ = failing_once(("fill", lambda s: s["value"].items.append("tea")))
    with Supervisor(graph, verify=is_good, **blaming("fill")) as supervisor:
        run = supervisor.run({"value": cart})
    assert (run.status, cart.items) == ("failed", ["tea"])
    assert "changed in place" in run.reason


def test_a_run_does_not_go_on_without_its_live_object():
    graph, seen = failing_once(("pause", lambda s: {"seen": [interrupt("?")]}))
    with Supervisor(graph) as supervisor:
        run = supervisor.resume(supervisor.run({"value": Cart()}).id, answer="yes")
    assert (run.status, seen) == ("failed", [])
    assert "no longer in memory" in run.reason


def cyclic():
    items = []
    items.append(items)
    return items


@pytest.mark.parametrize(
    "value", [cyclic(), iter([1]), len, object(), ValueError("x"), PurePosixPath("a")], ids=type
)
def test_any_value_reaches_the_output_of_a_graph_with_no_checkpointer(value):
    graph, _ = failing_once(("load", lambda s: {"value": value}))
    with repairing(graph) as supervisor:
        assert supervisor.invoke({})["value"] is value


def test_a_value_that_the_users_checkpointer_refuses_fails_at_once(nodes):
    connect = nodes("connect", lambda s: {"text": threading.Lock()})
    with Supervisor(chain(connect, nodes("after"), checkpointer=InMemorySaver())) as supervisor:
        run = supervisor.run({"log": []}, thread())
    assert (run.status, run.repairs, nodes.ran["after"]) == ("failed", 0, 0)
    assert "node 'connect' wrote state key 'text'" in run.reason


# What must not be stored


class WithToken(Holder):
    value: Annotated[str, UntrackedValue]


class Account(BaseModel):
    password: str = Field(exclude=True)
    _session: str = PrivateAttr("hunter2-session")


def stored_in(folder):
    return b"".join(file.read_bytes() for file in folder.glob("runs.db*") if file.is_file())


@pytest.mark.parametrize("source", ["input", "node", "subgraph"])
@pytest.mark.parametrize("checkpointer", [None, InMemorySaver])
def test_an_untracked_value_reaches_the_repair_and_is_never_stored(tmp_path, source, checkpointer):
    secret, given = {"value": "hunter2"}, {"seen": ["visible"]}
    first = ("a", lambda s: secret if source == "node" else {})
    graph, seen = failing_once(first, state=WithToken)
    if source == "subgraph":
        graph = chain(("team", graph), state=WithToken)
    graph.checkpointer = checkpointer and checkpointer()
    db = tmp_path / "runs.db"
    with Supervisor(graph, db=db, verify=is_good, **blaming("use")) as supervisor:
        run = supervisor.run(given if source == "node" else given | secret, thread())
        assert "hunter2" not in supervisor.get_run(run.id).model_dump_json()
    assert (run.status, seen, run.output["value"]) == ("recovered", ["hunter2"] * 2, "hunter2")
    assert b"visible" in stored_in(tmp_path)
    assert b"hunter2" not in stored_in(tmp_path)


def test_an_untracked_value_in_a_send_reaches_the_repair(tmp_path):
    inner, seen = failing_once(state=WithToken)
    builder = StateGraph(WithToken).add_node("use", inner.builder.nodes["use"].runnable)
    builder.add_node("a", lambda s: {}).add_edge(START, "a")
    graph = builder.add_conditional_edges("a", lambda s: Send("use", s)).compile()
    with Supervisor(graph, db=tmp_path / "runs.db", verify=is_good, **blaming("use")) as supervisor:
        run = supervisor.run({"value": "hunter2"})
    assert (run.status, seen) == ("recovered", ["hunter2"] * 2)
    assert b"hunter2" not in stored_in(tmp_path)


def test_an_untracked_value_that_a_tool_or_an_effect_uses_is_never_stored(tmp_path):
    class Signed(AgentState):
        token: Annotated[str, UntrackedValue]

    used = []

    @tool
    def send(runtime: ToolRuntime) -> str:
        """Send."""
        used.append(runtime.state["token"])
        return "sent"

    model = scripted(lambda prompt, messages: "ok" if "sent" in prompt else calls("send", messages))
    agent = create_agent(model, [send], state_schema=Signed)
    graph = chain(("agent", agent), ("pay", lambda s: used.append(s["token"])), state=Signed)
    policy = {"version": 1, "nodes": {"pay": {"effect": "irreversible"}}}
    with Supervisor(graph, db=tmp_path / "runs.db", policy=policy) as supervisor:
        run = supervisor.run({"messages": [("user", "visible")], "token": "hunter2"})
    assert (run.status, used) == ("succeeded", ["hunter2"] * 2)
    assert b"visible" in stored_in(tmp_path)
    assert b"hunter2" not in stored_in(tmp_path)


class Client(BaseModel):
    user: str

    @cached_property
    def token(self):
        return "hunter2-token"


def test_a_list_of_models_stores_their_fields_and_nothing_else(tmp_path):
    def load(state):
        clients = [Client(user="ann"), Client(user="bob")]
        assert clients[1].token
        return {"value": clients}

    graph, _ = failing_once(("load", load))
    with Supervisor(graph, db=tmp_path / "runs.db", verify=is_good, **blaming("use")) as supervisor:
        assert supervisor.run({}).status == "recovered"
    with RecoverySaver(tmp_path / "runs.db") as saver:
        stored = repr([*saver.list(None)])
    assert "bob" in stored
    assert "hunter2" not in stored


def test_what_a_model_keeps_out_of_its_dumps_stays_out_of_checkpoints(tmp_path):
    graph, seen = failing_once(("load", lambda s: {"value": Account(password="hunter2")}))
    with Supervisor(graph, db=tmp_path / "runs.db", verify=is_good, **blaming("use")) as supervisor:
        supervisor.run({})
    assert (seen[1].password, seen[1]._session) == ("hunter2", "hunter2-session")
    assert b"hunter2-session" not in stored_in(tmp_path)
