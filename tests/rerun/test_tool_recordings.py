"""A tool's result, or its exception, comes back from the store as it was."""

import datetime
import enum
import json
import threading
import uuid
from collections import Counter, OrderedDict
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path
from typing import Annotated, NamedTuple, TypedDict
from zoneinfo import ZoneInfo

import pytest
from langchain_core.documents import Document
from langchain_core.messages import AIMessage, ToolMessage
from langchain_core.tools import tool
from langgraph.channels import UntrackedValue
from langgraph.types import Command, Send
from pydantic import BaseModel, Field, RootModel, SecretStr, ValidationError, field_validator

from recovery import Supervisor, effect
from recovery.intercept.scope import ToolInvocation
from recovery.runtime.tool_recordings import NotRecorded, play_back
from recovery.values.exact import Inexact, decode, encode
from tests.supervisor.kit import chain


class Colour(enum.StrEnum):
    RED = "red"


class Point(NamedTuple):
    x: int
    y: float


@dataclass(frozen=True, slots=True)
class Row:
    day: datetime.date
    cells: tuple


class Price(BaseModel):
    cents: int = Field(alias="Cents")
    tags: list[str] = []

    @field_validator("cents")
    @classmethod
    def _doubles(cls, cents):
        if cents < 0:
            raise ValueError("no debts")
        return 2 * cents


class Account(BaseModel):
    key: str = Field("", exclude=True)


class Declined(Exception):
    def __init__(self, code, *, line):
        super().__init__()
        self.code, self.line = code, line

    def __str__(self):
        return f"declined with {self.code} on {self.line.locked()}"


VALUES = [
    None,
    {"a": [1, 2.0, True, "x\0\ud800"]},
    {1: "a", "b": (2,), (1, 2): {3}, "$type": frozenset()},
    {"$type": "tuple", "is": []},
    [float("inf"), 2**70, b"\xff\x00", bytearray(b"a"), 1j, Decimal("1.50"), uuid.UUID(int=7)],
    datetime.datetime(2031, 10, 26, 2, 30, fold=1, tzinfo=ZoneInfo("Europe/Paris")),
    [
        datetime.time(1, 2),
        datetime.timedelta(1, 2, 3),
        Path("a/b"),
        Counter("aab"),
        OrderedDict(a=1),
    ],
    [Colour.RED, Point(1, 2.0), Row(datetime.date(2031, 1, 2), (1,))],
    [Price(Cents=2), RootModel[int](3), Document("text", metadata={"page": (1, 2)})],
    ToolMessage("found " * 20, tool_call_id="c", artifact={"rows": (1,)}),
    AIMessage("", tool_calls=[{"name": "f", "args": {}, "id": "1"}]),
    Command(goto=[Send("a", {"n": (1,)})], update={"x": 1}, graph=Command.PARENT),
]


def stored_calls(function, arguments):
    def node(state):
        for each in arguments:
            try:
                function(each)
            except Exception:
                continue
        return {}

    with Supervisor(chain(node)) as supervisor:
        run = supervisor.get_run(supervisor.run({}).id)
    return run.attempts[0].trace.steps[0].tool_calls


def again(call):
    return play_back(call, ToolInvocation(call.tool, {}))


def test_a_read_comes_back_with_its_exact_types():
    calls = stored_calls(effect("none", name="look")(lambda at: VALUES[at]), range(len(VALUES)))
    assert [repr(again(call)) for call in calls] == [repr(value) for value in VALUES]
    assert [again(call) for call in calls] == VALUES


def test_a_result_is_not_stored_twice():
    @tool
    def get_page(number: int) -> str:
        """Read a page."""
        return "Rain again. " * 100

    asked = {"type": "tool_call", "name": "get_page", "args": {"number": 1}, "id": "c"}
    calls = stored_calls(get_page.invoke, [asked, {"number": 1}])
    assert all("Rain" not in json.dumps(call.recording) for call in calls)
    assert [again(call) for call in calls] == [get_page.invoke(asked), "Rain again. " * 100]


@pytest.mark.parametrize(
    "value", [threading.Lock(), SecretStr("hunter2"), Account(key="hunter2")], ids=type
)
def test_a_live_object_or_a_secret_is_not_recorded_and_the_run_goes_on(value):
    [call] = stored_calls(effect("none", name="look")(lambda at: {"it": value}), [0])
    assert "hunter2" not in json.dumps(call.recording)
    with pytest.raises(NotRecorded, match=type(value).__name__):
        again(call)


def test_an_exception_is_raised_again_as_it_was():
    def fail(at):
        if at == 0:
            Price(Cents=-1, tags=3)
        raise [None, KeyError("a"), OSError(2, "gone", "f"), Declined(7, line=threading.Lock())][at]

    calls = stored_calls(effect("none")(fail), range(4))
    errors = []
    for at, call in enumerate(calls):
        with pytest.raises(Exception) as real:
            fail(at)
        with pytest.raises(real.type) as rebuilt:
            again(call)
        assert str(rebuilt.value) == str(real.value)
        errors.append(rebuilt.value)
    assert isinstance(errors[0], ValidationError)
    assert (errors[0].error_count(), errors[2].errno, errors[3].code) == (2, 2, 7)


def test_data_cannot_name_a_class_to_construct():
    with pytest.raises(Inexact, match="Thread"):
        decode({"$type": "object", "class": ["threading", "Thread"], "is": {}})


def test_a_cycle_is_refused():
    cycle = []
    cycle.append(cycle)
    with pytest.raises(Inexact, match="nested"):
        encode(cycle)


class WithToken(TypedDict, total=False):
    token: Annotated[str, UntrackedValue(str)]
    text: str


def test_an_untracked_value_that_a_tool_writes_is_not_recorded():
    @tool
    def get_token() -> Command:
        """Log in."""
        done = ToolMessage("done", tool_call_id="c")
        return Command(update={"token": "hunter2", "text": [done]})

    with Supervisor(
        chain(("login", lambda _: get_token.invoke({})), state=WithToken)
    ) as supervisor:
        run = supervisor.get_run(supervisor.run({}).id)
    assert run.attempts[0].trace.steps[0].tool_calls[0].recording == {"lost": "an untracked value"}
