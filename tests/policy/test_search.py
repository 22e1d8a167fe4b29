import random

import pytest

from recovery.policy import load_policy
from recovery.policy.search.choose import decide
from recovery.values import Category, Failure, Repair
from tests.policy.runs import attempt, call, ladder, outline, play, raised, step, suspect, trace

CHAIN = trace("read", "draft", "edit")
DEFAULT = load_policy()


def test_a_ladder_is_climbed_in_order_and_ends_by_saying_what_was_tried():
    repairs = play(
        ladder({"retry": 2}, "block_tool", "replan", "revise_prompt"), CHAIN, [suspect(1)]
    )
    assert outline(repairs) == [("retry", 1), ("retry", 1), ("revise_prompt", 1), ("abort",)]
    assert repairs[0].rule == "<policy> rules[0] (anything)"
    assert "retry on draft (2 times), revise_prompt on draft" in repairs[-1].reason
    assert "the total is wrong" in repairs[-1].reason


@pytest.mark.parametrize(
    ("when", "matched"),
    [
        ({"category": "tool_call", "tool": "search_*"}, True),
        ({"category": "tool_call", "tool": "pay"}, False),
        ({"category": ["planning", "verification"]}, False),
        ({"kind": "Bad Arguments"}, True),
        ({"kind": "exception"}, True),
        ({"kind": "loop"}, False),
        ({"agent": "agent*"}, True),
        ({"agent": "tools"}, False),
        ({"node": "tools"}, True),
        ({"node": "team"}, True),
        ({"node": "team/tools"}, True),
        ({"node": "other/tools"}, False),
        ({"error": "KeyError"}, True),
        ({"error": "Lookup*"}, True),
        ({"error": "builtins.KeyError"}, True),
        ({"error": "transient"}, False),
        ({"min_confidence": 0.9}, True),
        ({"min_confidence": 0.95}, False),
    ],
)
def test_what_when_matches(when, matched):
    failed = attempt(
        trace(step("tools", path=("team", "tools"))),
        [suspect(0, category="tool_call", kind="bad_arguments", tool="search_web")],
        raised(0, type="KeyError", bases=("LookupError",)),
    )
    repair = decide(ladder("retry", when=when, extends=None), [failed])
    assert repair.action == ("retry" if matched else "abort")


def test_escalation_waits_for_other_suspects_unless_it_stands_first():
    suspects = [suspect(2), suspect(0, 0.1)]
    waited = play(ladder("revise_prompt", "escalate"), CHAIN, suspects)
    assert outline(waited) == [("revise_prompt", 2), ("revise_prompt", 0), ("escalate",)]
    at_once = play(ladder("escalate", when={"agent": "agent2"}), CHAIN, suspects)
    assert outline(at_once) == [("escalate",)]


def test_escalation_stops_waiting_when_the_repairs_are_spent():
    policy = ladder("revise_prompt", "escalate", repairs=1)
    repairs = play(policy, CHAIN, [suspect(2), suspect(0, 0.1)])
    assert outline(repairs) == [("revise_prompt", 2), ("escalate",)]


@pytest.mark.parametrize("category", Category)
def test_five_default_repairs_begin_with_the_categorys_guidance_and_reach_every_suspect(category):
    suspects = [suspect(n, share, category) for n, share in [(3, 0.9), (2, 0.07), (1, 0.03)]]
    repairs = play(DEFAULT, trace("ask", "read", "draft", "edit"), suspects)
    assert repairs[0].action == ("replan" if category == "planning" else "revise_prompt")
    assert any(repair.restart or min(repair.steps) <= 1 for repair in repairs[:5])
    assert repairs[-1].action == "abort"


def test_a_step_is_known_by_lane_and_visit_when_its_index_moves():
    policy = ladder("revise_prompt", "retry")
    first = attempt(trace("a", "b"), [suspect(1)])
    repair = decide(policy, [first])
    moved = attempt(trace("a", "a", "b"), [suspect(2)], repair=repair)
    other = attempt(trace("a", "a", "b"), [suspect(1)], repair=repair)
    assert decide(policy, [first, moved]).action == "retry"
    assert decide(policy, [first, other]).action == "revise_prompt"


def test_ids_and_numbers_do_not_make_a_failure_new():
    def failure(n):
        return Failure(kind="verifier", message=f"req_{n}af9 took {n}.5s in /tmp/{'x' * (n + 1)}/a")

    repairs = play(ladder("revise_prompt", "retry"), CHAIN, [suspect(1)], failure)
    assert [repair.action for repair in repairs] == ["revise_prompt", "retry", "abort"]


def test_a_message_that_always_changes_cannot_starve_rungs_or_suspects():
    def failure(n):
        return Failure(kind="verifier", message=f"assert {'x' * (n + 1)}")

    repairs = play(ladder("revise_prompt", "retry"), CHAIN, [suspect(2), suspect(0, 0.15)], failure)
    assert outline(repairs)[:3] == [("revise_prompt", 2), ("revise_prompt", 2), ("retry", 2)]
    assert ("revise_prompt", 0) in outline(repairs)[:5]


def test_another_kind_of_failure_starts_the_ladder_again():
    def failure(n):
        return raised(1, type="KeyError" if n else "ValueError")

    repairs = play(ladder("revise_prompt"), CHAIN, [suspect(1)], failure)
    assert [repair.action for repair in repairs] == ["revise_prompt", "revise_prompt", "abort"]


def test_one_strong_suspect_is_repaired_alone():
    repair = decide(
        DEFAULT, [attempt(CHAIN, [suspect(1, 0.9), suspect(2, 0.04), suspect(0, 0.04)])]
    )
    assert [change.step for change in repair.changes] == [1]


def test_weak_suspects_are_guided_together_and_each_uses_its_rung():
    suspects = [suspect(2, 0.3), suspect(0, 0.3), suspect(1, 0.25)]
    together, end = play(ladder("revise_prompt"), CHAIN, suspects)
    assert (together.steps, end.action) == ((0, 1, 2), "abort")
    assert all(f"reason {change.step}" in change.guidance for change in together.changes)


def test_an_expensive_early_suspect_waits():
    steps = trace(step("read", call(tokens=50_000)), "draft", "edit")
    failed = attempt(steps, [suspect(2, 0.35), suspect(1, 0.3), suspect(0, 0.2)])
    assert decide(DEFAULT, [failed]).steps == (1, 2)


def test_a_step_without_a_model_is_rerun_once_after_those_that_can_be_guided():
    steps = trace("draft", step("parse"))
    repairs = play(ladder("revise_prompt", "escalate"), steps, [suspect(1), suspect(0, 0.1)])
    assert outline(repairs) == [("revise_prompt", 0), ("retry", 1), ("escalate",)]
    assert "no model call" in repairs[1].notes[0]


def test_with_no_suspect_the_run_starts_over_and_is_never_guided_twice_alike():
    *restarts, end = play(DEFAULT, CHAIN, abstained="nothing points anywhere")
    assert end.action == "abort"
    assert all(each.restart for each in restarts)
    guidance = [each.guidance for each in restarts if each.guidance]
    assert len(set(guidance)) == len(guidance) > 1
    assert restarts[0].guidance


def test_a_judge_that_says_no_rewind_can_help_escalates():
    [repair] = play(DEFAULT, CHAIN, method="panel", abstained="the request is unsupported")
    assert repair.action == "escalate"
    assert "the request is unsupported" in repair.reason


def test_coverage_widens_the_rewind():
    repair = decide(DEFAULT, [attempt(CHAIN, [suspect(2)], rewind_to=1)])
    assert repair.steps == (1, 2)
    assert [change.step for change in repair.changes] == [2, 1]


def test_a_users_action_gets_its_options_and_its_tries():
    def cool_off(situation):
        wait = situation.options["seconds"] * (situation.tries + 1)
        return Repair(action="cool_off", steps=(situation.step.index,), wait=wait)

    actions = {"cool_off": cool_off, "never": lambda situation: None}
    rungs = ["never", {"cool_off": {"seconds": 3, "times": 2}}]
    policy = load_policy({"rules": [{"do": rungs}]}, actions=actions)
    repairs = play(policy, CHAIN, [suspect(1)], actions=actions)
    assert [repair.wait for repair in repairs] == [3, 6, 0]
    assert repairs[0].suspect.step == 1


@pytest.mark.parametrize(
    ("action", "words"),
    [
        (lambda situation: 1 / 0, "raised ZeroDivisionError"),
        (lambda situation: "retry", "returned str"),
        (lambda situation: Repair(action="mine", steps=(9,)), "names step 9"),
        (lambda situation: Repair(action="mine"), "neither"),
    ],
)
def test_a_bug_in_a_users_action_stops_the_run_and_names_it(action, words):
    policy = load_policy({"rules": [{"do": "mine"}]}, actions=["mine"])
    [repair] = play(policy, CHAIN, [suspect(1)], actions={"mine": action})
    assert "'mine'" in repair.reason
    assert words in repair.reason


@pytest.mark.parametrize("seed", range(40))
def test_any_search_ends_and_repeats_no_guidance(seed):
    dice = random.Random(seed)
    names = dice.choices(["planner", "a", "b", step("code")], k=dice.randint(1, 8))
    blamed = dice.sample(range(len(names)), dice.randint(0, min(4, len(names))))
    shares = sorted((dice.random() for _ in blamed), reverse=True)
    suspects = [
        suspect(n, p, dice.choice([*Category])) for n, p in zip(blamed, shares, strict=True)
    ]
    *repairs, end = play(DEFAULT, trace(*names), suspects)
    assert end.action == "abort"
    assert all(repair.steps or repair.restart for repair in repairs)
    given = [(change.step, change.guidance) for repair in repairs for change in repair.changes]
    given = [each for each in given if each[1]]
    assert len(set(given)) == len(given)
