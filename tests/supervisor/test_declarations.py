"""What the policy, the decorator and MCP hints declare of a tool or a node."""

import pytest

from recovery import Verdict, effect
from tests.supervisor.kit import HINT, blaming, chain, nothing_bad, scripted
from tests.supervisor.world import World, planned


@pytest.mark.parametrize(
    ("rule", "status"),
    [
        ({"key": ["what"]}, "escalated"),
        ({"key": ["what"], "ignore": ["note"]}, "recovered"),
        ({"ignore": ["note"]}, "recovered"),
    ],
)
def test_only_ignored_arguments_may_differ(supervise, rule, status):
    world = World()
    model = scripted(lambda prompt: "good" if HINT in prompt else "bad")

    def work(state):
        note = model.invoke("write").text
        return {"text": note, "log": [world.act.invoke({"what": "a", "note": note})]}

    options = blaming("work", tools={"act": {"effect": "irreversible", **rule}})
    run = supervise(chain(work), verify=nothing_bad, **options).run({"log": []})
    assert (run.status, world.log) == (status, ["a"])


def test_key_that_names_no_argument_stops_the_run(supervise):
    world = World()
    options = blaming("work", tools={"act": {"effect": "irreversible", "key": ["wat"]}})
    run = supervise(planned(world, "a", "a"), **options).run({"log": []})
    assert (run.status, world.log) == ("failed", [])
    assert "Choose the key from: what, note" in run.reason


def test_tool_check_rejects_before_the_call(supervise):
    world = World()

    def allowed(arguments):
        return Verdict(arguments["what"] != "a", "a is over the limit")

    options = blaming("plan", tools={"act": {"effect": "irreversible", "check": "allowed"}})
    run = supervise(planned(world, "a", "b"), tool_checks=[allowed], **options).run({"log": []})
    failure = run.attempts[0].failure
    assert (run.status, world.log) == ("recovered", ["b"])
    assert (failure.kind, failure.tool) == ("rejected_call", "act")
    assert "a is over the limit" in failure.message


def test_decorator_declares_a_plain_function(supervise):
    log = []

    @effect("reversible", undo=lambda arguments, result: log.append(("undo", arguments, result)))
    def book(seat):
        log.append(seat)
        return (seat, 1)

    model = scripted(lambda prompt: "good" if HINT in prompt else "bad")
    graph = chain(("work", lambda s: {"text": book(model.invoke("seat?").text)[0]}))
    run = supervise(graph, verify=nothing_bad, **blaming("work")).run({"log": []})
    assert run.status == "recovered"
    assert log == ["bad", ("undo", {"seat": "bad"}, ("bad", 1)), "good"]


@pytest.mark.parametrize(
    ("hints", "trust", "rule", "outcome"),
    [
        ({"destructiveHint": True}, False, {}, "irreversible"),
        ({"readOnlyHint": True}, False, {}, None),
        ({"readOnlyHint": True}, True, {}, "none"),
        ({"idempotentHint": True, "readOnlyHint": False}, False, {}, "irreversible"),
        ({"destructiveHint": False}, True, {}, "irreversible"),
        ({"destructiveHint": True}, False, {"act": {"effect": "none"}}, "none"),
    ],
)
def test_mcp_hints_only_tighten_unless_trusted(supervise, hints, trust, rule, outcome):
    world = World()
    world.act.metadata = hints
    options = blaming("plan", trust_hints=trust, tools=rule)
    run = supervise(planned(world, "a", "a"), verify=nothing_bad, **options).run({"log": []})
    assert run.attempts[0].trace.steps[1].tool_calls[0].effect == outcome
    assert len(world.log) == (2 if outcome in ("none", "idempotent") else 1)


@pytest.mark.parametrize(
    ("second", "log", "status"), [("a", ["a", "a"], "recovered"), ("b", ["a"], "escalated")]
)
def test_trusted_idempotent_hint_covers_only_the_same_arguments(supervise, second, log, status):
    world = World()
    world.act.metadata = {"idempotentHint": True}
    options = blaming("plan", trust_hints=True)
    run = supervise(planned(world, "a", second), verify=nothing_bad, **options).run({"log": []})
    assert (run.status, world.log) == (status, log)


@pytest.mark.parametrize(
    ("key", "read", "status"),
    [(["log"], "log", "recovered"), (["log"], "text", "escalated"), (None, "text", "escalated")],
)
def test_declared_node_is_the_same_if_what_it_reads_is(supervise, key, read, status):
    model, sent = scripted(lambda prompt: "good" if HINT in prompt else "bad"), []

    def notify(state):
        sent.append(state[read])
        return {"log": ["notify"]}

    graph = chain(("plan", lambda s: {"text": model.invoke("go").text}), notify)
    rule = {"effect": "irreversible", **({"key": key} if key else {})}
    options = blaming("plan", nodes={"notify": rule})
    run = supervise(graph, verify=nothing_bad, **options).run({"log": []})
    assert (run.status, len(sent)) == (status, 1)
    if status == "recovered":
        assert run.output == {"text": "good", "log": ["notify"]}
