"""Storage is linear in the number of steps, whatever shape a history takes."""

import copy
import json
import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from recovery.store.contents import Contents, rebuild
from recovery.store.deltas import Comparison, apply
from recovery.store.encoding import to_json
from recovery.values import ModelCall, Step
from tests.store.samples import size, start


def words(seed, size=200):
    return random.Random(seed).randbytes(size // 2).hex()


def message(content, role="user"):
    return {"role": role, "content": content}


SYSTEM = words("system", 3000)
SHAPES = {
    "messages": lambda said, n: [message(text) for text in said],
    "changing system message": lambda said, n: [
        message(f"Turn {n}. {SYSTEM}"),
        *map(message, said),
    ],
    "closing instruction": lambda said, n: [*map(message, said), message(f"Answer turn {n}.")],
    "newest first": lambda said, n: [message(text) for text in reversed(said)],
    "sliding window": lambda said, n: [message(SYSTEM), *map(message, said[-40:])],
    "one string": lambda said, n: [message("\n".join(said))],
    "string in a template": lambda said, n: [message(f"Turn {n}\n{''.join(said)}\n{SYSTEM} {n}")],
    "repetitive string": lambda said, n: [message(f"{n}:" + "x" * 200 * len(said) + f":{n}")],
    "content blocks": lambda said, n: [message([{"text": f"{n} " + " ".join(said)}])],
    "shared system message": lambda said, n: [message(SYSTEM), *map(message, said)],
}


@pytest.mark.parametrize("agents", [1, 5])
@pytest.mark.parametrize("shape", SHAPES)
def test_prompts_cost_what_is_new_in_them(shape, agents):
    contents, histories = Contents([]), [[] for _ in range(agents)]
    stored = []
    for n in range(150):
        histories[n % agents].append(words(n))
        prompt = SHAPES[shape](histories[n % agents], n)
        stored.append((prompt, contents.add("prompt", prompt, "one node")))
    rows = contents.take_new()
    values = rebuild(rows)
    for prompt, (inline, id_) in stored:
        assert (json.loads(inline) if id_ is None else values[id_]) == prompt
    assert sum(len(row.data) for row in rows[-50:]) < 50 * 500


def converse(journal, run_id, steps, *, resume_every=None):
    run, writer = start(journal, run_id)
    history = []
    for n in range(steps):
        if resume_every and n % resume_every == 0:
            writer = journal.writer(run_id)
        reply = message(words(n), "assistant")
        step = Step(index=n, node="talk", status="running", input={"messages": history, "n": n})
        writer.record(run.attempts[0], [step])
        call = ModelCall(reply=reply["content"])
        call.prompt = history
        step.model_calls, step.output, step.status = [call], {"messages": [reply]}, "ok"
        writer.record(run.attempts[0], [step])
        history = [*history, reply]
    return history


@pytest.mark.sqlite
def test_a_thousand_steps_are_small_and_load_sharing_their_messages(journal, path):
    history = converse(journal, "long", 1100)
    assert size(path) < 2_500_000
    steps = journal.load("long").attempts[0].trace.steps
    assert steps[-1].input == {"messages": history[:-1], "n": 1099}
    assert steps[-1].model_calls[0].prompt == history[:-1]
    assert steps[-1].input["messages"][50] is steps[100].input["messages"][50]
    assert steps[-1].model_calls[0].prompt[50] is steps[100].model_calls[0].prompt[50]


@pytest.mark.sqlite
def test_resuming_does_not_store_the_history_again(journal, path):
    history = converse(journal, "chat", 120, resume_every=3)
    assert size(path) < 400_000
    assert journal.load("chat").attempts[0].trace.steps[-1].input["messages"] == history[:-1]


@pytest.mark.parametrize(
    ("base", "value"),
    [
        ([{"a": 1}, 0], [{"a": True}, 0.0]),
        ({"a": [1, 2]}, {"a": [1.0, 2, 3]}),
        ({"a": 1, "b": 2}, {"b": 2, "a": 1}),
        ({1: "a"}, {1: "b"}),
        ("\ud83d\ude42" + words(1, 400), "é" + words(1, 400) + "!"),
    ],
)
def test_look_alikes_are_told_apart(base, value):
    delta = json.loads(to_json(Comparison(base, value).delta))
    assert json.dumps(apply(json.loads(to_json(base)), delta)) == json.dumps(value)


TEXTS = st.lists(st.sampled_from(["a" * 70, words(1, 100), words(2, 60), "é", "\0"]), max_size=8)
DATA = st.recursive(
    st.sampled_from([None, 0, 1, True, False, 1.0]) | TEXTS.map("".join),
    lambda inner: st.lists(inner, max_size=6) | st.dictionaries(st.sampled_from("abc"), inner),
    max_leaves=12,
)


@settings(derandomize=True, deadline=None, database=None, max_examples=60)
@given(st.lists(DATA, min_size=1, max_size=4), st.integers(0, 99))
def test_any_delta_gives_the_value_back(pool, seed):
    pick = random.Random(seed)
    for _ in range(20):
        base = pick.choices(pool, k=pick.randrange(6))
        value = [
            pick.choice([x, copy.deepcopy(x)]) for x in pick.choices(pool, k=pick.randrange(6))
        ]
        before = json.dumps(base)
        delta = Comparison(base, value).delta
        result = base if delta is None else apply(base, json.loads(to_json(delta)))
        assert (json.dumps(result), json.dumps(base)) == (json.dumps(value), before)
