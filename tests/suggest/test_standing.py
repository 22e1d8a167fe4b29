"""Which calls a policy's standing guidance reaches."""

import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import interrupt

from recovery import PolicyError, Supervisor
from recovery.policy import load_policy
from tests.supervisor.kit import HINT, Nodes, blaming, chain, needs_hint, nothing_bad, thread


def guided(**nodes):
    return {"nodes": {name: {"guidance": text} for name, text in nodes.items()}}


def test_it_applies_from_the_first_attempt_to_its_node_alone():
    nodes, model = Nodes(), needs_hint()
    graph = chain(nodes.asking("a", model), nodes.asking("b", model))
    with Supervisor(graph, policy=guided(b=HINT)) as supervisor:
        run = supervisor.get_run(supervisor.run({"log": []}).id)
    assert (run.status, run.output) == ("succeeded", {"log": ["a:bad", "b:good"]})
    call = run.attempts[0].trace.steps[1].model_calls[0]
    assert (call.standing_guidance, call.guidance) == (HINT, None)
    assert HINT not in str(call.prompt)


@pytest.mark.parametrize("name", ["team", "team/a", "a", "t*"])
def test_it_reaches_the_steps_inside_a_node(name):
    graph = chain(("team", chain(Nodes().asking("a", needs_hint()))))
    with Supervisor(graph, policy=guided(**{name: HINT})) as supervisor:
        assert supervisor.invoke({"log": []}) == {"log": ["a:good"]}


def test_it_reaches_a_node_that_has_a_supervisor_of_its_own():
    with Supervisor(chain(Nodes().asking("a", needs_hint()))) as inner:
        graph = chain(("team", inner.as_graph()))
        with Supervisor(graph, policy=guided(team=HINT)) as outer:
            assert outer.invoke({"log": []}) == {"log": ["a:good"]}


def test_it_stays_in_force_in_a_repair():
    model = needs_hint()
    options = blaming("a", **guided(a="Be brief."))
    with Supervisor(chain(Nodes().asking("a", model)), verify=nothing_bad, **options) as supervisor:
        assert supervisor.run({"log": []}).status == "recovered"
    assert model.prompts == ["You are a.\n\nBe brief.", f"You are a.\n\nBe brief.\n\n{HINT}"]


def test_a_paused_run_goes_on_under_changed_guidance():
    nodes = Nodes()
    ask = nodes("ask", lambda state: {"text": interrupt("Go on?")})
    graph = chain(ask, nodes.asking("a", needs_hint()), checkpointer=InMemorySaver())
    with Supervisor(graph, policy=guided(a="Be brief.")) as before:
        paused = before.run({"log": []}, thread())
    with Supervisor(graph, policy=guided(a=HINT)) as after:
        assert after.resume(paused.id, answer="yes").output["log"] == ["a:good"]


def test_a_misspelt_node_is_warned_of():
    with Supervisor(chain(Nodes()("write")), policy=guided(wirte=HINT, write=HINT)) as supervisor:
        (warning,) = supervisor.run({"log": []}).warnings
    assert "guidance names 'wirte'" in warning


def test_an_observer_gives_none():
    graph = chain(Nodes().asking("a", needs_hint()))
    with Supervisor(graph, policy={"mode": "observe", **guided(a=HINT)}) as supervisor:
        assert supervisor.invoke({"log": []}) == {"log": ["a:bad"]}


def test_entries_add_up_and_a_file_overrides_the_one_that_it_extends(tmp_path):
    base = tmp_path / "base.yaml"
    base.write_text("version: 1\nnodes:\n  a: {guidance: Old., effect: none}\n  b: {guidance: B.}")
    own = guided(a=["One.", "Two."], b="", **{"*": "All."})
    policy = load_policy({"extends": base, **own})
    assert policy.standing_guidance(("a",)) == "One.\nTwo.\nAll."
    assert policy.standing_guidance(("b",)) == "All."
    assert policy.node(("a",)).effect == "none"


@pytest.mark.parametrize(
    ("policy", "remedy"),
    [
        (guided(a="x" * 10_001), "longer than 10,000 characters"),
        (guided(a={"say": "this"}), "expected text"),
        ({"nodes": {"a": {"guidence": "x"}}}, "Did you mean 'guidance'"),
        ({"tools": {"a": {"guidance": "x"}}}, "belongs under `nodes:`"),
    ],
)
def test_bad_guidance_is_refused(policy, remedy):
    with pytest.raises(PolicyError, match=remedy):
        load_policy(policy)
