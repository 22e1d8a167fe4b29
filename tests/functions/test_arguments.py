"""The function is called again with its arguments as they first were."""

import asyncio
import io
import itertools
import threading
from dataclasses import dataclass, field
from types import SimpleNamespace

import pytest

from recovery import RecoveryFailed, UsageError, effect, supervised
from recovery.intercept import agents
from tests.functions.shop import RIGHT, TASK, WRONG, Shop, model, states_amount

APPROVE = {"extends": "default", "mode": "approve"}


@pytest.fixture
def shop(server):
    server.answer = model
    return Shop(server)


def asked():
    return [{"role": "user", "content": TASK}]


def said(messages):
    return [
        each["content"] for each in messages if each["role"] == "assistant" and "content" in each
    ]


def test_a_message_list_ends_with_the_winning_attempt_alone(shop, server):
    messages = asked()
    assert supervised(shop.converse, verify=states_amount)(messages) == RIGHT
    assert (len(messages), said(messages), len(server.requests)) == (6, [RIGHT], 4)


def test_fields_are_put_back_but_what_a_tool_wrote_stays(shop):
    @dataclass(slots=True)
    class Case:
        messages: list = field(default_factory=asked)
        turns: int = 0
        paid: list = field(default_factory=list)

    case = Case()
    refund = effect("irreversible", name="refund")(lambda order, amount: case.paid.append(amount))
    shop.tools["refund"] = refund

    @supervised(verify=states_amount)
    def agent(case):
        case.turns += 1
        return shop.converse(case.messages)

    assert agent(case) == RIGHT
    assert (case.turns, case.paid, said(case.messages)) == (1, [40], [RIGHT])


@pytest.mark.parametrize("replaces", [False, True])
def test_a_method_has_its_conversation_put_back_and_nothing_else(shop, replaces):
    class Desk:
        def __init__(self):
            self.history, self.visitors = [], []

        @supervised(verify=states_amount)
        def answer(self, task):
            self.visitors.append("written by anyone")
            self.history = self.history[:] if replaces else self.history
            self.history.append({"role": "user", "content": task})
            return shop.converse(self.history)

    desk = Desk()
    run = desk.answer.run(TASK)
    assert (run.status, len(desk.history), run.attempts[0].trace.inputs) == ("recovered", 6, TASK)
    assert len(desk.visitors) == 2


def test_a_failed_run_leaves_them_alone_unless_an_effect_stands(shop, server):
    agent = supervised(
        shop.converse, verify=lambda answer: False, policy={"budget": {"repairs": 0}}
    )
    with pytest.raises(RecoveryFailed):
        agent(messages := asked())
    assert said(messages) == [WRONG]
    server.answer = lambda request: "Hello."
    with pytest.raises(RecoveryFailed):
        agent(messages := asked())
    assert messages == asked()


def test_an_escalation_leaves_the_attempt_that_acted(server):
    server.answer, shop, messages = model, Shop(server, declared=False), asked()
    assert supervised(shop.converse, verify=states_amount).run(messages).status == "escalated"
    assert said(messages) == [WRONG]


@pytest.mark.parametrize("goes_on", [False, True])
def test_resuming_drops_nothing_that_the_caller_has_added_since(shop, goes_on):
    agent, messages = supervised(shop.converse, verify=states_amount, policy=APPROVE), asked()
    run = agent.run(messages)
    messages += [{"role": "assistant", "content": "Later."}] * goes_on
    assert agent.supervisor.resume(run.id, decision="approve").output == RIGHT
    assert said(messages) == ([WRONG, "Later."] if goes_on else [RIGHT])


def test_an_argument_that_cannot_be_stored_is_asked_for_again(shop):
    def agent(task, client):
        assert client is shop.client
        return shop.agent(task)

    options = {"verify": states_amount, "policy": APPROVE}
    run = supervised(agent, **options).run(TASK, shop.client)
    elsewhere = supervised(agent, **options).supervisor
    with pytest.raises(UsageError, match=r"client, which could not be stored"):
        elsewhere.resume(run.id, decision="approve")
    assert elsewhere.resume(run.id, decision="approve", client=shop.client).output == RIGHT


def test_what_another_run_is_using_is_not_put_back(shop):
    began, may_end, log = threading.Event(), threading.Event(), []

    @supervised
    def other(log):
        began.set()
        may_end.wait()

    @supervised(verify=states_amount)
    def agent(log):
        log.append("entry")
        return shop.agent(TASK)

    thread = threading.Thread(target=other, args=[log])
    thread.start()
    began.wait()
    run = agent.run(log)
    may_end.set()
    thread.join()
    assert log == ["entry", "entry"]
    assert "another run is using it" in run.warnings[0]


def test_a_session_that_the_function_opens_is_put_back(shop):
    stored = asked()

    async def write(items):
        stored[:] = items

    @supervised(verify=states_amount)
    async def agent():
        await agents.put_back_between_attempts(agents.Rewindable("s", lambda: stored[:], write))
        return shop.converse(stored)

    assert asyncio.run(agent()) == RIGHT
    assert said(stored) == [RIGHT]


@pytest.mark.parametrize("has_later_turn", [False, True])
def test_another_owner_puts_the_session_back_unless_it_has_gone_on(shop, has_later_turn):
    session = SimpleNamespace(items=[])

    def write(items):
        session.items = items

    def agent():
        state = agents.Rewindable("s", lambda: session.items, write)
        agents.put_back_between_attempts_sync(state)
        session.items += asked()
        return shop.converse(session.items)

    options = {"verify": states_amount, "policy": APPROVE}
    run = supervised(agent, **options).run()
    later = [{"role": "user", "content": "And another thing."}] * has_later_turn
    session.items += later
    supervised(agent, **options).supervisor.resume(run.id, decision="approve")
    assert said(session.items)[0] == (WRONG if has_later_turn else RIGHT)
    assert all(each in session.items for each in later)


def test_a_conversation_that_the_code_names_is_put_back_and_a_log_is_not(shop):
    history, log = [], []

    @supervised(verify=states_amount)
    def agent(task):
        log.append(task)
        history.append({"role": "user", "content": task})
        return shop.converse(history)

    assert agent(TASK) == RIGHT
    assert (len(history), log) == (6, [TASK, TASK])


@pytest.mark.parametrize(
    ("given", "keywords", "expected"),
    [
        ("x", {}, ("x", 1)),
        ("x", {"count": 2}, ("x", 2)),
        ({"task": "x", "count": 3}, {}, ("x", 3)),
        ({"order": 7}, {}, ({"order": 7}, 1)),
    ],
)
def test_a_supervisor_takes_the_first_argument_or_all_by_name(given, keywords, expected):
    agent = supervised(lambda task, count=1: (task, count))
    assert agent.supervisor.run(given, run_id="r", **keywords).output == expected


def test_an_input_that_does_not_fit_is_refused():
    agent = supervised(lambda task, user: task)
    with pytest.raises(UsageError, match="missing a required argument: 'user'"):
        agent.supervisor.run({"task": "x"})


def test_a_misspelt_name_is_not_taken_for_the_text():
    def agent(task: str): ...

    with pytest.raises(UsageError, match="missing a required argument: 'task'"):
        supervised(agent).supervisor.run({"tsak": "x"})


class Desk:
    """Serves many users, each with a conversation."""

    def __init__(self, shop, chats):
        self.shop, self.chats = shop, chats

    def __call__(self, user):
        history = self.chats.setdefault(user, [])
        history += asked()
        return self.shop.converse(history)


@pytest.mark.parametrize("is_first_turn", [True, False])
@pytest.mark.parametrize("holder", ["self", "method", "dict", "object"])
def test_only_this_users_conversation_is_put_back(shop, server, holder, is_first_turn):
    hello = {"role": "user", "content": "Hello."}
    chats = {"bob": [hello]} if is_first_turn else {"ann": [hello], "bob": [hello]}
    desk = Desk(shop, chats)

    def others_write_meanwhile(request):
        if len(server.requests) == 1:
            chats["bob"].append({"role": "user", "content": "Are you there?"})
            chats["eve"] = [{"role": "user", "content": "I am new here."}]
        return model(request)

    server.answer = others_write_meanwhile
    agent = {
        "self": desk,
        "method": desk.__call__,
        "dict": lambda user: Desk(shop, chats)(user),
        "object": lambda user: desk(user),
    }[holder]
    run = supervised(agent, verify=states_amount).run("ann")
    assert (run.status, run.warnings, len(server.requests)) == ("recovered", [], 4)
    assert (said(chats["ann"]), len(chats["bob"]), len(chats["eve"])) == ([RIGHT], 2, 1)


@pytest.mark.parametrize("kind", ["text", "lines", "upload"])
def test_a_file_is_read_again_from_where_it_stood(shop, server, tmp_path, kind):
    class Upload(threading.local):
        """Stands for a library's object."""

    def read(given):
        return (given.file.read() if kind == "upload" else next(given)).strip()

    (path := tmp_path / "tasks").write_text(f"Skipped.\n{TASK}\n")
    with path.open() as opened:
        file = io.StringIO(path.read_text()) if kind == "text" else opened
        file.readline()
        (upload := Upload()).file, log = file, io.StringIO()

        @supervised(verify=states_amount)
        def agent(given, log):
            log.write("called ")
            return shop.agent(read(given))

        run = agent.run(upload if kind == "upload" else file, log)
    assert (run.status, run.warnings, len(server.requests)) == ("recovered", [], 4)
    assert log.getvalue() == "called called "


def test_a_run_is_not_repaired_on_what_is_left_of_an_iterator(shop, server):
    @supervised(verify=states_amount)
    def agent(lines, ids):
        return shop.agent("".join(lines))

    run = agent.run(iter([TASK]), itertools.count())
    assert (run.status, len(server.requests)) == ("failed", 3)
    assert "lines can be read only once" in run.reason
    assert agent.run([TASK], itertools.count()).status == "recovered"


def test_a_class_method(shop):
    class Agent:
        @supervised(verify=states_amount)
        @classmethod
        def answer(cls, task):
            return f"{cls.__name__}: {shop.agent(task)}"

    assert Agent.answer(TASK) == Agent().answer.run(TASK).output == f"Agent: {RIGHT}"
