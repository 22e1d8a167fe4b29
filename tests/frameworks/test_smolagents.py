"""A framework that has no adapter recovers or escalates, and never acts twice."""

from smolagents import CodeAgent, OpenAIModel, ToolCallingAgent, tool

from recovery import effect
from tests.frameworks.shop import LOOK_UP, REFUND, RIGHT, WRONG, guided, reply_of
from tests.intercept.server import Answer


def desk_of(shop, kind=ToolCallingAgent):
    @tool
    def get_order(order: int) -> str:
        """Look an order up.

        Args:
            order: Its number.
        """
        return shop.get_order(order)

    @tool
    def refund(order: int, amount: int) -> str:
        """Pay an order back.

        Args:
            order: Its number.
            amount: How much.
        """
        return shop.refund(order, amount)

    agent = kind([get_order, refund], OpenAIModel("gpt-4o-mini"), verbosity_level=-1)
    return lambda task: str(agent.run(task))


def model_that_calls(*calls):
    """smolagents shows a model its tools' results as plain text."""

    def model(request):
        made = sum(turn.role == "assistant" for turn in request.turns)
        answer = ("final_answer", {"answer": RIGHT if guided(request) else WRONG})
        return Answer(calls=[(*calls, answer)[made]])

    return model


def test_a_wrong_answer_after_a_look_up_recovers(supervise, shop, server):
    server.answer = model_that_calls(LOOK_UP)

    run = supervise(desk_of(shop))

    assert (run.status, reply_of(run)) == ("recovered", RIGHT)


def test_a_wrong_answer_after_a_refund_waits_for_a_person(supervise, shop, server):
    server.answer = model_that_calls(LOOK_UP, REFUND)

    run = supervise(desk_of(shop))

    assert (run.status, shop.calls["refund"]) == ("escalated", 1)
    assert "refund" in run.escalation.question


def test_a_declared_refund_is_replayed_and_nobody_is_asked(supervise, shop, server):
    server.answer = model_that_calls(LOOK_UP, REFUND)
    shop.refund = effect("irreversible")(shop.refund)

    run = supervise(desk_of(shop))

    assert (run.status, reply_of(run), shop.calls["refund"]) == ("recovered", RIGHT, 1)


def test_code_that_the_model_wrote_does_not_refund_twice(supervise, shop, server):
    def model(request):
        paid = "Paid 30" in request.text
        code = f"final_answer({RIGHT if guided(request) else WRONG!r})"
        return f"<code>{code if paid else 'print(refund(order=7, amount=30))'}</code>"

    server.answer = model
    run = supervise(desk_of(shop, CodeAgent))

    assert (run.status, shop.calls["refund"]) == ("escalated", 1)
