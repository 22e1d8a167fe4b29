"""The search never gambles on an effect, goes round a gate, or begins what it cannot pay for."""

import pytest
from langchain.agents import create_agent
from langchain_core.tools import tool

from recovery import Supervisor, effect
from tests.search.models import Replying, sampling
from tests.supervisor.kit import calls, chain, scripted


def asking(name, model):
    return name, lambda state: {"text": model.invoke(f"{name}\n{state.get('text', '')}").text}


def run(graph, verify, tmp_path, inputs=None, **options):
    with Supervisor(graph, verify=verify, db=tmp_path / "runs.db", **options) as healer:
        return healer.run(inputs or {})


@pytest.mark.parametrize("kind", ["idempotent", "reversible", "irreversible"])
def test_what_led_to_an_effect_is_not_drawn_again_on_the_off_chance(tmp_path, kind):
    model = sampling({"draft": list("abcdef"), "report": list("uvwxyz")}, temperature=1)

    @effect(kind, **{"undo": lambda *_, **__: None} if kind == "reversible" else {})
    def save(text):
        return "saved"

    graph = chain(
        asking("draft", model),
        ("save", lambda s: {"log": [save(s["text"])]}),
        asking("report", model),
    )
    run(graph, lambda state: False, tmp_path)
    plain = [prompt.split()[0] for prompt in model.prompts if prompt not in model.guided()]
    assert plain.count("draft") == 1
    assert plain.count("report") > 1


@pytest.mark.parametrize("policy", [None, {"rules": [{"do": [{"restart": 3}]}]}])
@pytest.mark.parametrize(
    ("gate", "no", "yes"),
    [("safety_guard", "unsafe", "safe"), ("reviewer", '{"approved": false}', '{"approved": true}')],
)
def test_a_gate_that_said_no_is_not_asked_the_same_again(tmp_path, policy, gate, no, yes):
    model = sampling({"write": ["the same text"], gate: [no, yes]}, temperature=1)
    graph = chain(asking("write", model), asking(gate, model))
    result = run(graph, lambda state: state["text"] == yes, tmp_path, policy=policy)
    assert (result.status, model.asked()[gate]) == ("failed", 1)
    assert model.asked()["write"] > 1


def test_a_gate_judges_new_work_afresh(tmp_path):
    writer = sampling({"write": ["rude", "polite"]}, temperature=1)
    guard = Replying(script=lambda prompt: "safe" if "polite" in prompt else "unsafe")
    graph = chain(asking("write", writer), asking("guard", guard))
    assert run(graph, lambda state: state["text"] == "safe", tmp_path).status == "recovered"


def test_no_attempt_is_begun_that_the_tokens_cannot_finish(tmp_path):
    model = sampling({name: [f"{name}{n}" for n in range(9)] for name in "abcd"}, temperature=1)
    graph = chain(*(asking(name, model) for name in "abcd"))
    whole = run(graph, lambda state: True, tmp_path).usage.tokens
    budget = round(1.6 * whole)
    result = run(graph, lambda state: False, tmp_path, policy={"budget": {"tokens": budget}})
    assert result.repairs > 1
    assert all(attempt.trace.output is not None for attempt in result.attempts)
    assert sum(attempt.usage.tokens for attempt in result.attempts[1:]) <= budget


def test_a_budget_too_small_for_any_repair_says_so_and_spends_nothing(tmp_path):
    model = sampling({"write": ["a long and wrong answer " * 10]})
    graph = chain(asking("write", model))
    result = run(graph, lambda state: False, tmp_path, policy={"budget": {"tokens": 20}})
    assert (result.status, len(model.prompts)) == ("failed", 1)
    assert "budget.tokens is 20" in result.reason


def test_a_step_that_repeats_its_result_in_other_words_costs_nothing_after_it(tmp_path):
    model = sampling({"count": ["It is 7", "I make it 7", "9"], "report": ["x"]}, temperature=1)
    count = ("count", lambda state: {"text": model.invoke("count").text[-1]})
    report = ("report", lambda state: {"log": [model.invoke(f"report\n{state['text']}").text]})

    def verify(state):
        assert state["text"] == "9", "count is wrong"

    policy = {"rules": [{"when": {"node": "count"}, "do": [{"retry": 2}]}], "extends": None}
    assert run(chain(count, report), verify, tmp_path, policy=policy).repairs == 2
    assert model.asked() == {"count": 3, "report": 2}


def test_a_reply_that_omits_a_figure_is_blamed_and_not_the_mail_before_it(tmp_path):
    sent = []

    @tool
    def send_email(body: str) -> str:
        """Mail the customer."""
        sent.append(body)
        return "sent"

    def script(prompt, messages):
        guided = "earlier attempt" in prompt
        if not any(message.type == "tool" for message in messages):
            return calls("send_email", messages, body="Done." if guided else "On its way.")
        return "It was $41.75." if guided else "It was $14.75."

    def verify(state):
        assert "41.75" in state["messages"][-1].text, "the reply should state the amount 41.75"

    agent = create_agent(scripted(script), [send_email])
    result = run(agent, verify, tmp_path, {"messages": [("user", "Confirm my $41.75 order.")]})
    assert (result.status, sent) == ("recovered", ["On its way."])
