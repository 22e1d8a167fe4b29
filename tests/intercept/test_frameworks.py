"""What the adapters share, and what needs none. tests/frameworks has the real frameworks."""

import json
import sys
from dataclasses import dataclass, field
from types import ModuleType

import openai
import pytest

from recovery import Verdict, supervised
from recovery.intercept import frameworks
from recovery.intercept.bodies import RESPONSES
from recovery.intercept.frameworks import context_writes
from recovery.intercept.replies import read_body
from recovery.intercept.written_calls import written_calls

REACT = "Tools: refund, get_order. Write Thought and Action, and wait for the Observation."
CODE = "Write code and read the Observation.\ndef refund(order: int):\ndef final_answer(text):"


def test_a_users_own_package_named_agents_is_left_alone(caplog):
    frameworks.patch(ModuleType("agents"))

    assert not caplog.records
    assert "recovery.intercept.frameworks.openai_agents" not in sys.modules


def test_an_old_release_is_treated_as_an_unknown_framework(caplog):
    old = ModuleType("pydantic_ai")
    old.__version__ = "1.107.0"

    frameworks.patch(old)

    assert "pydantic_ai 1.107.0 has no adapter" in caplog.text


@pytest.mark.parametrize(
    ("instructions", "reply", "calls"),
    [
        (REACT, 'Action: refund\nAction Input: {"order": 7}\n', [("refund", {"order": 7})]),
        (REACT, "Thought: Pay.\nAction 2: refund[7]", [("refund", {"input": "[7]"})]),
        (REACT, '{"action": "refund", "action_input": {"order": 7}}', [("refund", {"order": 7})]),
        (REACT, "Action: launch\nAction Input: 7", []),
        (REACT, "Final Answer: No action: refund is done.", []),
        (CODE, "r = refund(order=7)\nfinal_answer(r)", [("refund", {"code": "refund(order=7)"})]),
        (CODE, "print(bank.refund(7))", []),
        ("Complete this.\ndef refund(order):", "refund(7)\nAction: refund", []),
    ],
)
def test_calls_that_a_reply_writes_as_text(instructions, reply, calls):
    found = written_calls([{"role": "system", "content": instructions}], reply)

    assert [(call.name, call.arguments) for call in found] == calls


def test_a_react_loop_over_bare_functions_does_not_act_twice(server):
    client, refunds = openai.OpenAI(), []
    server.answer = lambda r: (
        "Done." if "Paid" in r.text else 'Action: refund\nAction Input: {"n": 7}'
    )

    @supervised(verify=lambda reply: Verdict(False, "It must state the amount."))
    def desk(prompt):
        while True:
            said = client.responses.create(model="m", input=prompt).output_text
            if "Action" not in said:
                return said
            refunds.append(json.loads(said.partition("Input:")[2]))
            prompt += f"\n{said}\nObservation: Paid."

    assert (desk.run(REACT).status, refunds) == ("escalated", [{"n": 7}])


def test_openais_own_tools_are_requests_unless_it_ran_them():
    output = [
        {"type": "shell_call", "call_id": "a", "action": {"commands": ["ls"]}},
        {"type": "shell_call_output", "call_id": "a"},
        {"type": "apply_patch_call", "call_id": "b", "operation": {"path": "x"}},
    ]

    [request] = read_body(RESPONSES, {"output": output}).tool_requests

    assert (request.name, request.arguments) == ("apply_patch", {"operation": {"path": "x"}})


@dataclass
class Case:
    status: str = "open"
    log: list = field(default_factory=list)
    seen: set = field(default_factory=set)
    notes: dict = field(default_factory=lambda: {"draft": 1})


def work_on(case):
    with context_writes.watching(case) as writes:
        case.status = "paid"
        case.log.append(7)
        case.seen.add(7)
        case.notes["receipt"] = case.notes.pop("draft")
    return writes


def test_a_tools_writes_are_repeated_on_a_new_context():
    worked, new = Case(), Case(log=(log := []))

    context_writes.repeat(new, work_on(worked))

    assert new == worked == Case("paid", [7], {7}, {"receipt": 1}) and new.log is log


def test_a_context_that_has_moved_on_loses_nothing():
    writes = work_on(shared := Case())
    shared.status = "closed"
    shared.log.append(8)
    shared.seen.add(8)

    context_writes.repeat(shared, writes)

    assert shared == Case("closed", [7, 8], {7, 8}, {"receipt": 1})


@pytest.mark.parametrize("order", [1, -1])
def test_appends_of_tools_side_by_side_are_repeated_in_any_order(order):
    case, new = Case(), Case()
    with context_writes.watching(case) as slow:
        with context_writes.watching(case) as quick:
            case.log.append("quick")
        case.log.append("slow")

    for writes in [quick, slow][::order]:
        context_writes.repeat(new, writes)

    assert new.log == ["quick", "slow"]
