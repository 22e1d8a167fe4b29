"""How wide a repair goes, and what it tells a model."""

import pytest

from recovery.attribution import attribute
from recovery.policy import load_policy
from recovery.policy.model import Budget
from recovery.policy.search.choose import decide
from recovery.values import Failure
from recovery.values.budget import Balance
from tests.policy.runs import attempt, call, play, step, suspect, trace

DEFAULT = load_policy()
NAMES = [f"agent{number}" for number in range(20)]


def test_when_nothing_points_anywhere_every_try_guides_every_agent():
    suspects = [suspect(number, 0.035, "unknown") for number in range(20)]
    repairs = play(DEFAULT, trace(*NAMES), suspects)[:3]
    assert all(len(repair.changes) == 20 for repair in repairs)
    assert len({repair.guidance for repair in repairs}) == 3


def test_the_search_widens_once_the_lead_has_failed():
    suspects = [suspect(15, 0.6), *(suspect(number, 0.02, "unknown") for number in range(15))]
    first, second = play(DEFAULT, trace(*NAMES), suspects)[:2]
    assert (first.steps, second.steps) == ((15,), tuple(range(16)))


@pytest.mark.parametrize(
    ("fields", "told"),
    [({}, True), ({"circumstantial": True}, False), ({"confidence": 0.05}, False)],
)
def test_a_model_is_told_only_a_reason_that_it_can_use(fields, told):
    repair = decide(DEFAULT, [attempt(trace("a", "b"), [suspect(1, **fields)])])
    assert ("reason 1" in repair.guidance) is told


def test_a_planner_sees_its_old_plan_only_when_all_else_has_failed():
    repairs = play(DEFAULT, trace("planner", "coder"), [suspect(0, category="planning")])
    assert ["planner said this" in each.guidance for each in repairs[:4]] == [0, 0, 0, 1]


def test_a_reviewer_that_only_approved_is_spared_the_first_two_repairs():
    approved = suspect(2, 0.25, "verification", kind="wrong_approval", circumstantial=True)
    suspects = [suspect(1, 0.3), suspect(0, 0.3), approved]
    first, second, third = play(DEFAULT, trace("outline", "coder", "reviewer"), suspects)[:3]
    assert (first.steps, second.steps, 2 in third.steps) == ((0, 1), (0, 1), True)


def relay(*replies):
    given = ["city: Lisbon; hotel: Altis", *replies]
    return trace(
        *(
            step(
                name, call(reply, prompt=[{"role": "user", "content": shown}]), output={name: reply}
            )
            for name, shown, reply in zip("abcd", given, replies, strict=False)
        )
    )


@pytest.mark.parametrize(
    ("later", "message", "words"),
    [
        ("city: Porto; hotel: Altis", "", "wrote Porto"),
        ('{"hotel": "Altis"}', "", "left it out"),
        ("city: Lisbon; hotel: Altis; room rate: 140", "check the room rate", "room rate"),
    ],
)
def test_a_labelled_value_is_followed_across_hand_offs(later, message, words):
    steps = relay(
        "The city is Lisbon. The hotel is Altis.", "city: Lisbon; hotel: Altis", later, later
    )
    top = attribute(steps, Failure(kind="verifier", message=message)).suspects[0]
    assert top.agent == "c"
    assert words in top.reason


@pytest.mark.parametrize(("tokens", "start"), [(None, 0), (300, 0), (150, 2), (10, 0)])
def test_a_repair_that_can_finish_on_the_tokens_left_goes_first(tokens, start):
    failed = attempt(trace("a", "b", "c"), [suspect(0, 0.9), suspect(2, 0.05)])
    assert decide(DEFAULT, [failed], balance=Balance(Budget(tokens=tokens))).steps == (start,)


def test_a_hint_is_given_only_to_a_step_whose_input_stays_the_same():
    suspects = [suspect(number, 0.4, hint=f"Keep to {number}.") for number in (0, 1)]
    first, second = decide(DEFAULT, [attempt(trace("a", "b"), suspects)]).changes
    assert ("Keep to 0." in first.guidance, "reason 0" in first.guidance) == (True, False)
    assert ("Keep to 1." in second.guidance, "reason 1" in second.guidance) == (False, True)


def test_a_hint_that_was_ignored_is_not_given_in_the_same_words_again():
    suspects = [suspect(1, hint="Keep to 7.")]
    repairs = play(DEFAULT, trace("a", "b"), suspects, Failure(kind="verifier", message=""))[:3]
    assert all("Keep to 7." in repair.guidance for repair in repairs)
    assert len({repair.guidance for repair in repairs}) == 3


def test_a_later_step_with_a_mistake_of_its_own_is_guided_in_the_same_repair():
    seen = {"confidence": 0.03, "hint": "Keep to it."}
    suspects = [suspect(1), suspect(0, **seen), suspect(2, 0.03), suspect(3, **seen)]
    assert decide(DEFAULT, [attempt(trace(*"abcd"), suspects)]).steps == (1, 3)


def test_suspects_that_lead_jointly_are_not_parted_because_one_is_cheaper():
    suspects = [suspect(19, 0.48), suspect(0, 0.48), suspect(5, 0.01)]
    assert decide(DEFAULT, [attempt(trace(*NAMES), suspects)]).steps == (0, 19)
