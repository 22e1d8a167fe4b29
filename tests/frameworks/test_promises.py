"""Every adapter keeps the same promises, in a supervised function and in a graph's node."""

import pytest

from recovery import effect, supervised
from tests.frameworks.shop import (
    FRAMEWORKS,
    LOOK_UP,
    REFUND,
    RIGHT,
    TASK,
    WRONG,
    as_function,
    guided,
    reply_of,
    results,
    speakers,
    tool_calls,
)
from tests.intercept.server import Answer, Refusal


def test_a_healthy_run_sends_what_the_bare_run_sends(framework, supervise, shop, server):
    desk = FRAMEWORKS[framework](shop.tools)
    assert desk(TASK) == WRONG
    bare = [(request.text, request.body["tools"]) for request in server.requests]
    server.requests.clear()

    run = supervise(desk, verify=lambda reply: True)

    assert (run.status, reply_of(run), run.warnings) == ("succeeded", WRONG, [])
    assert [(request.text, request.body["tools"]) for request in server.requests] == bare
    assert [(call.tool, call.arguments, call.result) for call in tool_calls(run)] == [
        ("get_order", {"order": 7}, "Order 7 cost 30."),
        ("refund", {"order": 7, "amount": 30, "note": ""}, "Paid 30 back."),
    ]


def test_a_wrong_last_reply_costs_one_request(framework, shop, server):
    run = as_function(FRAMEWORKS[framework](shop.tools))

    assert (run.status, run.output) == ("recovered", RIGHT)
    assert len(server.requests) == 4
    assert shop.calls == {"get_order": 1, "refund": 1}
    assert speakers(run) == ["billing"] * 3


@pytest.mark.parametrize("declared", [False, True])
def test_a_repair_does_not_refund_again(framework, supervise, shop, declared):
    refund = effect("irreversible", key="order")(shop.refund) if declared else shop.refund

    run = supervise(FRAMEWORKS[framework]([shop.get_order, refund]))

    assert (run.status, reply_of(run), shop.calls["refund"]) == ("recovered", RIGHT, 1)
    assert [(each.tool, each.effect) for each in run.effects] == [
        ("refund", "irreversible" if declared else None)
    ]


def test_a_replay_calls_no_model_and_no_tool(framework, shop, server):
    desk = supervised(FRAMEWORKS[framework](shop.tools))

    replay = desk.supervisor.replay(desk.run(TASK).id)

    assert (replay.output, replay.divergence, len(server.requests)) == (WRONG, None, 3)
    assert shop.calls == {"get_order": 1, "refund": 1}


RESTART = {"rules": [{"do": ["restart"]}]}


def changes_its_mind(server):
    """Refunds 20 in the first conversation, and 30 in every later one."""

    def model(request):
        first = sum(not results(each) for each in server.requests) == 1
        if not results(request):
            return Answer(calls=[("refund", {"order": 7, "amount": 20 if first else 30})])
        return WRONG if first else RIGHT

    return model


def test_another_refund_in_a_repair_waits_for_a_person(framework, supervise, shop, server):
    server.answer = changes_its_mind(server)

    run = supervise(FRAMEWORKS[framework](shop.tools), policy=RESTART)

    assert (run.status, run.escalation.kind) == ("escalated", "changed_effect")
    assert shop.calls["refund"] == 1


def test_a_reversible_refund_is_undone_first(framework, supervise, shop, server):
    server.answer, undone = changes_its_mind(server), []
    declare = effect("reversible", undo=lambda given, result: undone.append((given, result)))

    run = supervise(FRAMEWORKS[framework]([declare(shop.refund)]), policy=RESTART)

    assert (run.status, shop.calls["refund"]) == ("recovered", 2)
    assert undone == [({"order": 7, "amount": 20, "note": ""}, "Paid 20 back.")]


def test_the_same_call_in_other_words_is_the_same_call(framework, supervise, shop, server):
    def model(request):
        first = len(server.requests) <= 2
        if results(request):
            return WRONG if first else RIGHT
        return Answer(
            calls=[REFUND if first else ("refund", {"note": "", "amount": 30, "order": 7})]
        )

    server.answer = model
    run = supervise(FRAMEWORKS[framework](shop.tools), policy=RESTART)

    assert (run.status, shop.calls["refund"]) == ("recovered", 1)


def test_a_refund_that_timed_out_is_not_made_again(framework, supervise, shop):
    shop.refund_fails_with = TimeoutError("The bank did not answer.")

    run = supervise(FRAMEWORKS[framework](shop.tools), policy=RESTART)

    assert (run.status, run.escalation.kind) == ("escalated", "unknown_outcome")
    assert shop.calls["refund"] == 1
    assert tool_calls(run)[1].error.type == "TimeoutError"


def test_invalid_arguments_are_no_act(framework, supervise, shop, server):
    calls = [("refund", {"order": 7, "amount": "all"}), REFUND]
    server.answer = lambda r: (
        Answer(calls=[calls[len(results(r))]]) if len(results(r)) < 2 else RIGHT
    )
    refund = effect("irreversible", key="order")(shop.refund)

    run = supervise(FRAMEWORKS[framework]([refund]))

    assert (run.status, shop.calls["refund"]) == ("succeeded", 1)


def test_a_tools_check_stops_the_call_and_no_framework_hides_it(framework, supervise, shop, server):
    def small(arguments):
        assert arguments["amount"] <= 30, "At most 30."

    def model(request):
        amount = 30 if "At most 30" in request.text else 300
        return (
            RIGHT
            if results(request)
            else Answer(calls=[("refund", {"order": 7, "amount": amount})])
        )

    server.answer = model
    declare = effect("irreversible", check=small)

    run = supervise(FRAMEWORKS[framework]([declare(shop.refund)]))

    assert (run.status, shop.calls["refund"]) == ("recovered", 1)
    assert tool_calls(run, -1)[-1].result == "Paid 30 back."


def test_calls_side_by_side_are_each_made_once(framework, supervise, shop, server):
    def model(request):
        if not results(request):
            return Answer(calls=[LOOK_UP, REFUND, ("refund", {"order": 8, "amount": 30})])
        return RIGHT if guided(request) else WRONG

    server.answer = model
    run = supervise(FRAMEWORKS[framework](shop.tools))

    assert (run.status, shop.calls["refund"]) == ("recovered", 2)


def test_a_permission_error_ends_the_run(framework, supervise, shop):
    shop.refund_fails_with = PermissionError("Refunds need a manager.")

    run = supervise(FRAMEWORKS[framework](shop.tools))

    assert (run.status, len(run.attempts), shop.calls["refund"]) == ("failed", 1, 1)


def test_bad_credentials_end_the_run(framework, supervise, shop, server):
    server.answer = lambda request: Refusal(401, "Incorrect API key provided.")

    run = supervise(FRAMEWORKS[framework](shop.tools))

    assert (run.status, len(run.attempts)) == ("failed", 1)
    assert run.attempts[0].failure.error.condition == "auth"
