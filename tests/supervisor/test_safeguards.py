"""A run goes on only under the checks and effect declarations that it began with."""

import gzip
from pathlib import Path

import pytest
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.store.memory import InMemoryStore
from langgraph.types import Command, interrupt

from recovery import Rubric, Supervisor, UsageError, effect
from tests.supervisor.fixtures import generate
from tests.supervisor.kit import blaming, chain, needs_hint, nothing_bad, thread

PAY = {"effect": "irreversible", "key": ["id"], "check": "is_small"}
POLICY = {
    "tools": {"pay": PAY, "send_*": "irreversible"},
    "nodes": {"ship": "irreversible"},
}


def ask(state):
    return {"log": [interrupt("go?")]}


def is_fine(state):
    return True


def is_small(arguments):
    return True


def is_rude(trace):
    return None


@pytest.fixture
def paused():
    supervisor = Supervisor(
        chain(ask, checkpointer=InMemorySaver()),
        verify=is_fine,
        node_checks={"ask": is_fine},
        detectors=[is_rude],
        tool_checks=[is_small],
        policy=POLICY,
    )
    supervisor.run({"log": []}, thread(), run_id="r")
    return supervisor


def with_tools(**tools):
    return {"policy": {**POLICY, "tools": {**POLICY["tools"], **tools}}}


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ({"verify": None}, r"verify=\[is_fine\]"),
        ({"verify": lambda state: True}, r"verify=\[is_fine\]"),
        ({"node_checks": None}, "node_checks={'ask'"),
        ({"detectors": ()}, "is_rude"),
        ({"policy": None}, '"pay": {"effect": "irreversible"'),
        ({"policy": {**POLICY, "nodes": {}}}, "ship"),
        ({"policy": {**POLICY, "undeclared": "none"}}, "undeclared"),
        ({"policy": {**POLICY, "trust_hints": True}}, "trust_hints"),
        ({"policy": {**POLICY, "reads": {"names": ["*"]}}}, "reads"),
        ({"policy": {**POLICY, "mode": "observe"}}, "mode: repair"),
        (with_tools(pay={**PAY, "effect": "idempotent"}), "pay"),
        (with_tools(pay={**PAY, "key": ["amount"]}), "pay"),
        (with_tools(pay={**PAY, "check": None}), "is_small"),
        (with_tools(send_mail="none"), "send_mail"),
    ],
)
def test_dropping_or_loosening_is_refused_and_loses_nothing(paused, options, named):
    weaker = paused.with_options(**options)
    with pytest.raises(UsageError, match=named):
        weaker.resume("r", answer="yes")
    with pytest.raises(UsageError, match=named):
        weaker.invoke(Command(resume="yes"), thread())
    assert paused.resume("r", answer="yes").status == "succeeded"


@pytest.mark.parametrize(
    "options",
    [
        {"verify": [is_fine, lambda state: True]},
        {"policy": {**POLICY, "undeclared": "irreversible", "budget": {"repairs": 1}}},
        with_tools(weather="none"),
    ],
)
def test_adding_is_accepted(paused, options):
    assert paused.with_options(**options).resume("r", answer="yes").status == "succeeded"


def test_escalated_run_tries_again_under_the_line_that_settles_it(nodes):
    quote = tool("quote", description="Quote.")(lambda word: nodes.count("quote"))
    model = needs_hint()

    def work(state):
        word = model.invoke("Which?").text
        quote.invoke(word)
        return {"text": word}

    options = blaming("work")
    supervisor = Supervisor(chain(work), verify=nothing_bad, **options)
    run = supervisor.run({"log": []})
    assert (supervisor.resume(run.id).status, nodes.ran) == ("escalated", {"quote": 1})
    declared = supervisor.with_options(policy={**options["policy"], "tools": {"quote": "none"}})
    assert (declared.resume(run.id).status, nodes.ran) == ("recovered", {"quote": 2})


@pytest.mark.parametrize(
    ("began_with", "same", "other"),
    [
        (lambda s: len(s["log"]) > 0, lambda state: len(state["log"]) > 0, lambda s: True),
        (lambda s: len(s["log"]) < 5, lambda s: len(s["log"]) < 5, lambda s: len(s["log"]) < 500),
        (lambda s: "yes" in s["log"], lambda s: "yes" in s["log"], lambda s: "yes" not in s["log"]),
        (Rubric("Polite.", model="m"), Rubric("Polite.", model="n"), Rubric("Short.", model="m")),
    ],
)
def test_nameless_check_does_not_pass_for_another(began_with, same, other):
    graph = chain(ask, ("again", ask), checkpointer=InMemorySaver())
    Supervisor(graph, verify=began_with).run({"log": []}, thread(), run_id="r")
    with pytest.raises(UsageError, match=r"verify=\[<(lambda|rubric) "):
        Supervisor(graph, verify=other).resume("r", answer="yes")
    assert Supervisor(graph, verify=same).resume("r", answer="yes").output["log"] == ["yes"]


def test_giving_up_needs_no_checks(paused):
    assert Supervisor(paused.graph).resume("r", decision="give_up").status == "failed"


def test_policy_may_not_loosen_what_a_decorator_declared():
    pay = effect("irreversible", name="pay_once")(lambda: None)
    supervisor = Supervisor(chain(("pay", lambda state: pay()), ask))
    run = supervisor.run({"log": []})
    with pytest.raises(UsageError, match="pay_once"):
        supervisor.with_options(policy={"tools": {"pay_once": "none"}}).resume(run.id, answer=1)


@pytest.fixture
def first_release(tmp_path):
    path = tmp_path / "old.db"
    path.write_bytes(
        gzip.decompress(Path(generate.__file__).with_name("format-1.db.gz").read_bytes())
    )
    return path


def test_first_releases_run_needs_what_its_verdicts_and_ledger_show(first_release):
    paid = []
    bare = Supervisor(generate.paying(paid), db=first_release, name="p")
    with pytest.raises(UsageError, match=r"verify=\[is_right\]"):
        bare.resume("checked", decision="run_anyway")
    checked = bare.with_options(verify=generate.is_right)
    with pytest.raises(UsageError, match=r'nodes: \{"pay"'):
        checked.resume("checked", decision="run_anyway")
    run = checked.with_options(policy=generate.POLICY).resume("checked", decision="run_anyway")
    assert (run.status, len(run.attempts), paid) == ("escalated", 2, [])


def test_first_releases_paused_run_gets_its_held_writes(first_release):
    store = InMemoryStore()
    supervisor = Supervisor(generate.remembering(store), db=first_release, name="m")
    assert supervisor.resume("held", answer="yes").output == {"log": ["yes", {"n": 1}]}
    assert store.get(("m",), "fact").value == {"n": 1}
