"""A person sees what differs between the call that happened and the one that is asked for."""

import random

import pytest

from recovery import Supervisor, effect
from recovery.report import render
from recovery.values.differences import differences, in_context, marked
from tests.operating.shop import Shop
from tests.report.runs import KEY
from tests.supervisor.kit import HINT, blaming, chain, scripted


def changes(difference):
    return [[text for differs, text in side if differs] for side in difference[1:]]


def test_the_question_the_terminal_and_the_report_show_the_amounts(shop, cli):
    run = shop.run("escalated")
    assert "body changed from" in run.escalation.question
    assert "refund 192.50 today" in run.escalation.question
    assert "refund 129.50 today" in run.escalation.question
    lines = [line.strip() for line in cli("show", run.id).splitlines()]
    assert any(line.startswith("- …") and "192.50" in line for line in lines)
    assert any(line.startswith("+ …") and "129.50" in line for line in lines)
    assert "recovery resume escalated --decision give-up" in lines
    top = render(run).split("<main>")[0]
    assert all(
        part in top for part in ("<del>192.50</del>", "<ins>129.50</ins>", "really happened")
    )


def test_the_report_does_not_take_a_persons_decision_for_self_healing(shop):
    shop.run("escalated")
    page = render(
        shop.supervisor.resume("escalated", decision={"choice": "run_anyway", "by": "<kim>"})
    )
    assert "after 1 repair and 1 human decision" in page
    assert "<b>&lt;kim&gt;</b> decided" in page


def test_each_argument_that_differs_is_named_by_its_path():
    before = {"to": "a", "items": [{"price": 1}, {"price": 2}], "gone": None, "n": 1}
    after = {"to": "a", "items": [{"price": 1}, {"price": 3}], "new": "x", "n": True}
    found = {each.path: changes(each) for each in differences(before, after)}
    assert found == {
        "items[1].price": [["2"], ["3"]],
        "gone": [["null"], ["(left out)"]],
        "n": [["1"], ["true"]],
        "new": [["(left out)"], ['"x"']],
    }


def test_changes_far_apart_in_a_huge_text_are_all_found():
    lines = [f"Line {number} is as it was." for number in range(1200)]
    edited = [line.replace("was", "is") if at % 500 == 7 else line for at, line in enumerate(lines)]
    [found] = differences(" ".join(lines), " ".join(edited))
    assert changes(found) == [["was"] * 3, ["is"] * 3]
    shown = "".join(text for _, text in in_context(found.after, context=30, longest=50, most=2))
    assert all(part in shown for part in ("Line 7 ", "Line 507 ", "1 more"))
    assert len(shown) < 200


def test_no_part_of_a_secret_is_shown():
    other = KEY.replace("A1b2", "Z9y8", 1)
    assert differences({"body": f"Use {KEY} now"}, {"body": f"Use {other} now"}) == []


@pytest.mark.parametrize("seed", range(30))
def test_marking_loses_no_text(seed):
    draw = random.Random(seed)
    words = draw.choices(["a", "12.5", " ", ". ", "\n", "語"], k=draw.choice([0, 5, 200]))
    before, after = "".join(words), "".join(word for word in words if draw.random() < 0.9)
    sides = marked(before, after)
    assert ["".join(text for _, text in side) for side in sides] == [before, after]
    same = [[text for differs, text in side if not differs] for side in sides]
    assert same[0] == same[1]


def test_a_check_sees_what_happened_and_not_what_the_state_claims():
    def was_mailed(state, effects):
        assert [each.tool for each in effects if each.state == "done"] == ["send_mail"]

    shop = Shop(verify=was_mailed)
    with shop.supervisor:
        assert shop.run("succeeded").status == "succeeded"
        assert shop.run("recovered").status == "failed"


def test_a_tool_check_with_the_inputs_stops_a_wrong_recipient_before_the_mail():
    sent, model = [], scripted(lambda prompt: "ada" if HINT in prompt else "bo")

    @effect("irreversible")
    def send_mail(to):
        sent.append(to)

    def to_the_customer(arguments, inputs, effects):
        assert (arguments["to"], effects) == (inputs["text"], [])

    def write(state):
        send_mail(model.invoke("To whom?").text)

    options = blaming("write", tools={"send_mail": {"check": "to_the_customer"}})
    with Supervisor(chain(write), tool_checks=[to_the_customer], **options) as supervisor:
        assert (supervisor.run({"text": "ada"}).status, sent) == ("recovered", ["ada"])
