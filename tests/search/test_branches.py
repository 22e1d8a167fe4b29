"""Parallel branches whose scripted model samples: redraws, the pool and the names in a failure."""

import asyncio
import operator
import time
from typing import Annotated, TypedDict

import pytest
from langgraph.graph import START, StateGraph
from langgraph.types import Send

from recovery import Supervisor, Verdict, supervised
from tests.search.models import Replying, sampling

TOWNS = ("Oslo", "Lima", "Cairo", "Perth")


class Sheet(TypedDict, total=False):
    answers: Annotated[dict, operator.or_]
    summary: str


def fan_out(model, style="send", delays=None, summarise=False, parse=str):
    def solve(at, town):
        time.sleep((delays or {}).get(town, 0))
        return parse(model.invoke(f"{town}\nHow far is it?").text)

    builder = StateGraph(Sheet)
    if style == "nodes":
        for at, town in enumerate(TOWNS):
            node = lambda state, at=at, town=town: {"answers": {town: solve(at, town)}}  # noqa: E731
            builder.add_node(f"leg_{at}", node).add_edge(START, f"leg_{at}")
    else:
        builder.add_node("leg", lambda job: {"answers": {job["town"]: solve(**job)}})
        jobs = [Send("leg", {"at": at, "town": town}) for at, town in enumerate(TOWNS)]
        builder.add_conditional_edges(START, lambda state: jobs)
    if summarise:
        builder.add_node("sum_up", lambda s: {"summary": model.invoke(f"Sum\n{s['answers']}").text})
        builder.add_edge("leg", "sum_up")
    return builder.compile()


def wrong(state):
    return [town for town in TOWNS if state["answers"][town] != "100"]


def draws(**own):
    return {town: own.get(town, ["100"]) for town in TOWNS} | {"Sum": ["done"]}


def run(graph, verify, tmp_path, **policy):
    with Supervisor(graph, verify=verify, policy=policy or None, db=tmp_path / "runs.db") as healer:
        return healer.run({})


def naming(state):
    return Verdict(not wrong(state), f"Wrong: {', '.join(wrong(state))}")


@pytest.mark.parametrize(
    ("style", "words"),
    [
        ("send", lambda towns, state: f"bad results for {towns}"),
        ("nodes", lambda towns, state: " and ".join(f"leg_{TOWNS.index(t)}" for t in towns)),
        ("nodes", lambda towns, state: f"legs {[TOWNS.index(t) for t in towns]} are wrong"),
        ("send", lambda towns, state: f"2 of 4 wrong: items {[TOWNS.index(t) for t in towns]}"),
        ("send", lambda towns, state: f"rejected: {[state['answers'][t] for t in towns]}"),
        (
            "send",
            lambda towns, state: "; ".join(f"{t} {'wrong' if t in towns else 'ok'}" for t in TOWNS),
        ),
    ],
)
def test_every_named_branch_is_drawn_again_at_once_and_no_other(tmp_path, style, words):
    model = sampling(draws(Lima=["71", "100"], Perth=["85", "100"]))

    def verify(state):
        return Verdict(not wrong(state), words(wrong(state), state))

    result = run(fan_out(model, style), verify, tmp_path)
    assert (result.status, result.repairs) == ("recovered", 1)
    assert model.asked() == {"Oslo": 1, "Lima": 2, "Cairo": 1, "Perth": 2}
    assert not model.guided()


def test_a_branch_that_was_mended_is_kept_while_another_is_drawn_on(tmp_path):
    model = sampling(draws(Lima=["71", "100"], Perth=["85", "86", "85", "100"]))
    assert run(fan_out(model), naming, tmp_path).status == "recovered"
    assert model.asked() == {"Oslo": 1, "Lima": 2, "Cairo": 1, "Perth": 4}


def test_a_check_that_names_one_branch_at_a_time_is_followed(tmp_path):
    model = sampling(draws(Lima=["71", "100"], Perth=["85", "100"]))

    def verify(state):
        return Verdict(not wrong(state), f"{wrong(state)[:1]} is wrong")

    assert run(fan_out(model), verify, tmp_path).repairs == 2
    assert model.asked().total() == 6


def test_a_failure_that_says_what_is_wanted_is_passed_on(tmp_path):
    model = sampling(draws(Lima=["far", "100"]))

    def verify(state):
        return Verdict(not wrong(state), "Lima should be a number")

    assert run(fan_out(model), verify, tmp_path).repairs == 1
    assert ["Lima should be a number" in prompt for prompt in model.guided()] == [True]


def test_an_outvoted_sample_is_taken_from_the_pool_for_no_tokens(tmp_path):
    model = sampling(draws(Oslo=["71", "100", "71"]))
    result = run(fan_out(model), lambda state: not wrong(state), tmp_path)
    assert (result.status, result.output["answers"]) == ("recovered", dict.fromkeys(TOWNS, "100"))
    assert model.asked()["Oslo"] == 3
    assert result.attempts[-1].usage.tokens == 0
    assert "gets its result from attempt" in " ".join(result.attempts[-1].repair.notes)


def test_log_probabilities_point_at_the_branch_to_draw_again(tmp_path):
    model = sampling(draws(Lima=["71", "100"]), certainty=lambda text: 0.2 + 0.79 * (text == "100"))
    result = run(fan_out(model), lambda state: not wrong(state), tmp_path)
    assert (result.status, result.repairs) == ("recovered", 1)
    assert model.asked() == {"Oslo": 1, "Lima": 2, "Cairo": 1, "Perth": 1}


def test_under_a_mute_check_each_branch_is_asked_until_an_answer_comes_twice(tmp_path):
    model = sampling(draws(Oslo=["71", "100"], Lima=["100", "85", "100"]))
    result = run(fan_out(model), lambda state: not wrong(state), tmp_path)
    assert (result.status, result.repairs) == ("recovered", 1)
    assert model.asked() == {"Oslo": 3, "Lima": 3, "Cairo": 2, "Perth": 2}
    assert result.usage.model_calls == 10


def test_a_refuted_answer_is_drawn_again_before_a_check_is_spent_on_it(tmp_path):
    model = sampling(draws(Lima=["71", "71", "71", "71", "100", "85"]), temperature=1)
    result = run(fan_out(model), naming, tmp_path)
    assert (result.status, result.repairs, model.asked()["Lima"]) == ("recovered", 1, 5)


def test_drawing_past_a_refuted_answer_keeps_to_the_budget(tmp_path):
    whole = run(fan_out(sampling(draws())), lambda state: True, tmp_path).usage.tokens
    model = sampling(draws(Lima=["71"]), temperature=1)
    result = run(fan_out(model), naming, tmp_path, budget={"tokens": whole})
    assert (result.status, model.asked()["Lima"]) == ("failed", 5)
    assert result.usage.tokens <= 2 * whole


def test_a_model_that_may_be_deterministic_is_not_asked_over_and_over(tmp_path):
    def script(prompt):
        return "71" if prompt.startswith("Lima") and "earlier attempt" not in prompt else "100"

    model = Replying(script=script)
    result = run(fan_out(model), naming, tmp_path)
    assert (result.status, model.asked()["Lima"]) == ("recovered", 1 + result.repairs)


def reasoned(*figures):
    padding = "Going by the map and the road signs, and allowing for the bends on the way"
    return [f"{padding}, try {at} makes it {figure} km." for at, figure in enumerate(figures)]


def last_word_but_one(reply):
    return reply.split()[-2].removesuffix(".0")


@pytest.mark.parametrize("check", [naming, lambda state: not wrong(state)])
def test_two_wordings_of_the_figure_that_a_step_keeps_are_one_answer(tmp_path, check):
    replies = dict.fromkeys(TOWNS, reasoned(100, "100.0", 100))
    replies["Lima"] = reasoned(71, 71, 100, 85) if check is naming else reasoned(71, 100, 100, 85)
    model = sampling(replies, temperature=1)
    result = run(fan_out(model, parse=last_word_but_one), check, tmp_path)
    assert (result.status, result.repairs, model.asked()["Lima"]) == ("recovered", 1, 3)
    assert model.asked()["Oslo"] == (1 if check is naming else 2)


def test_a_step_that_keeps_more_than_the_figure_has_each_wording_checked(tmp_path):
    model = sampling(draws(Lima=["100 mi", "100 km", "85 km"]), temperature=1)

    def verify(state):
        return Verdict(state["answers"]["Lima"] == ["100", "km"], "Wrong: Lima")

    result = run(fan_out(model, parse=str.split), verify, tmp_path)
    assert (result.status, model.asked()["Lima"]) == ("recovered", 2)


def test_a_vote_is_not_begun_on_a_budget_that_pays_for_one_draw(tmp_path):
    whole = run(fan_out(sampling(draws())), lambda state: True, tmp_path).usage.tokens
    model = sampling(draws(Oslo=["71", "100"], Lima=["100", "85", "100"]))
    result = run(fan_out(model), lambda s: not wrong(s), tmp_path, budget={"tokens": whole})
    assert max(model.asked().values()) == 2
    assert result.usage.tokens <= 2 * whole


def test_a_step_after_the_branches_reads_the_combined_samples(tmp_path):
    others = [str(n) for n in range(20)]
    model = sampling(draws(Oslo=["71", "100", *others], Lima=["100", *others]), temperature=1)
    graph = fan_out(model, summarise=True)
    result = run(graph, lambda state: not wrong(state), tmp_path, budget={"repairs": 12})
    assert result.status == "recovered"
    assert model.prompts[-1].startswith("Sum")
    assert model.prompts[-1].count("'100'") == len(TOWNS)


def test_the_pool_outlives_the_process(tmp_path):
    model = sampling(draws(Oslo=["71", "100", "71"]))
    options = {"verify": lambda s: not wrong(s), "policy": {"mode": "approve"}}
    with Supervisor(fan_out(model), db=tmp_path / "runs.db", **options) as healer:
        result = healer.run({})
    while result.status == "escalated":
        with Supervisor(fan_out(model), db=tmp_path / "runs.db", **options) as healer:
            result = healer.resume(result.id, decision="approve")
    assert (result.status, result.attempts[-1].usage.tokens) == ("recovered", 0)


def test_the_repairs_do_not_depend_on_which_branch_finishes_first(tmp_path):
    def asked(order, folder):
        model = sampling(draws(Oslo=["71", "72", "100"], Cairo=["100", "85", "100"]))
        delays = {town: 0.01 * at for at, town in enumerate(order)}
        result = run(fan_out(model, delays=delays), lambda s: not wrong(s), tmp_path / folder)
        return model.asked(), [attempt.trace.output for attempt in result.attempts]

    assert asked(TOWNS, "one") == asked(TOWNS[::-1], "other")


def test_a_functions_last_branch_is_no_more_suspect_than_the_others(tmp_path):
    model = sampling(draws(Lima=["71", "100"]))

    @supervised(verify=lambda state: not wrong(state), db=tmp_path / "runs.db")
    async def ask_all():
        replies = await asyncio.gather(*(model.ainvoke(f"{town}\nHow far?") for town in TOWNS))
        return {"answers": {town: reply.text for town, reply in zip(TOWNS, replies, strict=True)}}

    result = asyncio.run(ask_all.arun())
    assert len({each.confidence for each in result.attempts[0].diagnosis.suspects}) == 1
    assert (result.status, result.repairs) == ("recovered", 1)


def test_at_temperature_zero_nothing_is_drawn_again_without_guidance(tmp_path):
    model = sampling(draws(Lima=["71", "100"]), temperature=0)
    assert run(fan_out(model), naming, tmp_path).status == "recovered"
    assert (len(model.prompts), len(model.guided())) == (5, 1)


def test_a_users_ladder_is_followed_even_where_a_redraw_is_the_better_bet(tmp_path):
    model = sampling(draws(Lima=["71", "72", "100"]), temperature=1)
    result = run(fan_out(model), naming, tmp_path, rules=[{"do": ["revise_prompt", "retry"]}])
    assert [each.repair.action for each in result.attempts[1:]] == ["revise_prompt", "retry"]
