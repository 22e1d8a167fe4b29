"""`suggest` on real graphs and stored runs. Each scripted model is a function of its prompt."""

import asyncio
import json
import random
from typing import TypedDict

import pytest
from langchain.agents import create_agent
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.store.memory import InMemoryStore
from ruamel.yaml import YAML

from recovery import Judge, Supervisor, Usage, UsageError, Verdict, effect
from recovery.attribution.judge_client import Completion
from recovery.store import open_journal
from tests.supervisor.kit import Nodes, calls, chain, scripted, thread

RULE = "YYYY-MM-DD"
HARD = ["Ada 3 March", "Bo 4 April", "Cy 5 May", "Di 6 June"]
EASY = ["Ed 2027-01-01", "Flo 2027-01-02", "Gus 2027-01-03"]


class State(TypedDict, total=False):
    task: str
    date: str
    sent: str


def clerk(prompt):
    written = prompt.split("\n")[0].split(" ", 1)[1]
    return "2027-02-02" if RULE in prompt and " " in written else written


def is_iso(state):
    who = state["task"].split()[0]
    message = f"the date for {who} must be {RULE}, got {state['date']!r}"
    return Verdict(" " not in state["date"], message)


def intake(script=clerk, *later, nodes=None, **options):
    nodes, model = nodes or Nodes(), scripted(script)
    write = nodes("write", lambda state: {"date": model.invoke(state["task"]).text})
    return chain(nodes("read", lambda state: {}), write, *later, state=State, **options)


@pytest.fixture
def after_runs():
    """A supervisor that has run these tasks, each under its first word as the run's id."""
    made = []

    def make(graph, tasks=(*HARD, *EASY), **options):
        made.append(supervisor := Supervisor(graph, **{"verify": is_iso, **options}))
        for task in tasks:
            name = task.split()[0]
            supervisor.run({"task": task}, thread(name), run_id=name, labels={"by": name})
        return supervisor

    yield make
    for supervisor in made:
        supervisor.close()


@pytest.mark.parametrize("is_async", [False, True])
def test_a_recurring_mistake_gets_guidance_that_passes_new_tasks(after_runs, is_async):
    nodes, seen = Nodes(), []
    supervisor = after_runs(intake(nodes=nodes))
    nodes.ran.clear()
    ask = supervisor.asuggest if is_async else supervisor.suggest
    found = asyncio.run(ask(on_progress=seen.append)) if is_async else ask(on_progress=seen.append)

    (best,) = found
    assert (best.node, best.fixed, best.broke, best.control.fixed) == ("write", 4, 0, 0)
    assert f'"the date for … must be {RULE}"' in best.guidance
    assert sorted(best.fixed_runs) == sorted(best.failed_runs) == ["Ada", "Bo", "Cy", "Di"]
    assert sorted(best.passed_runs) == ["Ed", "Flo", "Gus"]
    assert (best.usage.tokens, best.control.usage.tokens, found.usage.tokens) == (105, 105, 210)
    assert nodes.ran == {"write": 14}
    assert (seen[0].trials, seen[0].planned, seen[-1].trials) == (0, 14, 14)
    assert supervisor.run({"task": "Hal 7 July"}).status == "recovered"
    with supervisor.with_options(policy=YAML(typ="safe").load(found.policy_lines)) as fixed:
        assert fixed.run({"task": "Ivy 8 July"}).status == "succeeded"
        again = fixed.suggest()
    assert (again, again.usage.tokens) == ([], 0)
    assert "already" in again.notes[0]


def test_trials_act_on_nothing_and_leave_no_trace(after_runs):
    sent, events, store = [], [], InMemoryStore()
    send = effect("irreversible", name="send")(lambda date: sent.append(date) or "ok")

    def notify(state, *, store):
        store.put(("dates",), state["task"], {"count": len(sent)})
        return {"sent": send(state["date"])}

    graph = intake(clerk, notify, checkpointer=InMemorySaver(), store=store)
    checks = {"verify": None, "node_checks": {"write": is_iso}}
    supervisor = after_runs(graph, on_event=events.append, **checks)

    def world():
        with supervisor:
            journal = open_journal(None)
            runs = [journal.load(run.id).model_dump() for run in journal.runs()]
            journal.close()
        threads = [list(graph.get_state_history(thread(run["id"]))) for run in runs]
        memory = [item.dict() for item in store.search(("dates",))]
        return sent[:], len(events), runs, threads, memory

    before = world()
    (best,) = supervisor.suggest()
    assert (best.fixed, len(best.passed_runs), best.partly_tested) == (4, 3, [])
    assert world() == before


@pytest.mark.parametrize("checked", ["before the act", "after the act"])
def test_a_trial_that_would_act_anew_counts_only_if_it_passed_what_had_failed(after_runs, checked):
    sent = []
    send = effect("idempotent", name="send")(lambda number: sent.append(number) or "ok")
    graph = intake(clerk, ("notify", lambda state: {"sent": send(len(sent))}))
    early = {"verify": None, "node_checks": {"write": is_iso}}
    supervisor = after_runs(graph, HARD, **(early if checked == "before the act" else {}))
    count = len(sent)
    found = supervisor.suggest()
    assert len(sent) == count
    if checked == "before the act":
        assert found[0].fixed == len(found[0].partly_tested) == 4
    else:
        assert (found, found.rejected[0].failed_runs) == ([], [])
        assert all("send" in reason for reason in found.rejected[0].untested.values())


def test_a_run_is_not_tried_without_the_declarations_that_it_had(after_runs):
    nodes = Nodes()
    graph = intake(clerk, nodes("save", lambda state: {}))
    checks = {"verify": None, "node_checks": {"write": is_iso}}
    supervisor = after_runs(graph, HARD, policy={"nodes": {"save": "irreversible"}}, **checks)
    assert supervisor.suggest()[0].fixed == 4
    with supervisor.with_options(policy=None) as forgetful:
        (draft,) = forgetful.suggest().rejected
    assert "irreversible" in draft.untested["Di"]
    assert nodes.ran["save"] == 4


def test_guidance_that_does_no_better_than_a_redraw_is_not_offered(after_runs):
    asked = set()

    def right_when_asked_again(prompt):
        task, known = prompt.split("\n")[0], len(asked)
        asked.add(task)
        return "3 March" if len(asked) > known else "2027-03-03"

    found = after_runs(intake(right_when_asked_again), HARD).suggest()
    (draft,) = found.rejected
    assert found == []
    assert draft.fixed == draft.control.fixed == 2, "testing stops once it cannot win"
    assert "no more runs than drawing again" in draft.reason


def test_luck_is_seldom_offered(after_runs):
    dice = random.Random(0)
    graph = intake(lambda prompt: dice.choice(["3 March", "2027-03-03"]))
    supervisor = after_runs(graph, [f"N{number}x task" for number in range(12)])
    outcomes = [supervisor.suggest(samples=4) for _ in range(8)]
    assert all(len(each) + len(each.rejected) == 1 for each in outcomes)
    assert sum(map(len, outcomes)) <= 1


def test_guidance_that_breaks_more_than_it_fixes_is_not_offered(after_runs):
    def confused(prompt):
        return "no idea" if RULE in prompt and prompt.startswith("Odd") else clerk(prompt)

    hard = [f"Hard{number} 3 March" for number in range(5)]
    easy = [f"Easy{number} 2027-01-01" for number in range(28)]
    found = after_runs(intake(confused), [*hard, *easy, "Odd 2027-01-01"]).suggest(samples=5)
    (draft,) = found.rejected
    assert (found, draft.fixed, draft.broke_runs, draft.control.broke) == ([], 5, ["Odd"], 0)
    assert "would break" in draft.reason


@pytest.mark.parametrize(("tokens", "offered"), [(20, 0), (100, 0), (160, 1)])
def test_it_keeps_to_its_budget(after_runs, tokens, offered):
    found = after_runs(intake()).suggest(tokens=tokens)
    assert (len(found), found.usage.tokens) == (offered, tokens // 30 * 30)
    assert all("budget" in draft.reason for draft in found.rejected)


def test_two_mistakes_of_the_same_runs_make_one_suggestion(after_runs):
    def careless(prompt):
        return clerk(prompt) + "!" * ("exclamation" not in prompt)

    def is_calm(state):
        assert "!" not in state["date"], "leave out exclamation marks"

    (best,) = after_runs(intake(careless), HARD, verify=[is_iso, is_calm]).suggest()
    assert (best.fixed, len(best.guidance.splitlines())) == (4, 2)


def test_an_agent_is_guided_at_its_model_node():
    @tool
    def get_rate(currency: str) -> str:
        """Look up a rate."""
        return "7"

    def answer(prompt, messages):
        if not any(message.type == "tool" for message in messages):
            return calls("get_rate", messages, currency="NOK")
        return "7 (source: get_rate)" if "its source" in prompt else "7"

    def cites(state):
        assert "source" in state["messages"][-1].text, "the answer must name its source"

    with Supervisor(create_agent(scripted(answer), [get_rate]), verify=cites) as supervisor:
        for number in range(3):
            supervisor.run({"messages": [("user", f"Rate {number}?")]})
        assert [(each.node, each.fixed) for each in supervisor.suggest()] == [("model", 3)]


class ScriptedJudge(Judge):
    def __init__(self, *replies):
        super().__init__("scripted", window=4096)
        self.replies, self.prompts, self._facts = list(replies), [], {}

    def count(self, text):
        return len(text) // 3

    def complete(self, messages, *rest):
        self.prompts.append(messages[-1]["content"])
        reply = json.dumps({"instruction": self.replies.pop(0)})
        return Completion(reply, Usage(model_calls=1, input_tokens=1000), cut_off=False)


@pytest.mark.parametrize(
    ("replies", "source", "rejected"),
    [
        ([f"Write dates as {RULE}."], "judge", 0),
        ([f"Write 3 March as {RULE}.", f"Write dates as {RULE}."], "judge", 0),
        ([f"Give Ada a date as {RULE}."] * 2, "message", 0),
        (["Try harder."], "message", 1),
    ],
)
def test_the_judge_drafts_if_it_is_general_and_works(after_runs, replies, source, rejected):
    judge, policy = ScriptedJudge(*replies), {"attribution": {"method": "evidence"}}
    found = after_runs(intake(), HARD, model=judge, policy=policy).suggest()
    assert (found[0].drafted_from, len(found.rejected), judge.replies) == (source, rejected, [])
    assert "Wrong reply: «6 June»" in judge.prompts[0]
    assert found.usage.tokens // 1000 == len(replies)


def test_it_says_why_there_is_nothing(after_runs):
    supervisor = after_runs(intake())
    assert ": 1, of which 1 met" in supervisor.suggest(labels={"by": "Ada"}).notes[0]
    with supervisor.with_options(name="other") as other:
        assert "'other': 0," in other.suggest().notes[0]


@pytest.mark.parametrize("options", [{"tokens": 0}, {"samples": 2}, {"on_progress": True}])
def test_bad_options_are_refused(options):
    with pytest.raises(UsageError, match=f"`{next(iter(options))}`"):
        Supervisor(intake()).suggest(**options)
