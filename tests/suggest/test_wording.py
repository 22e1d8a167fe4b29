"""A draft keeps a check's own words, and no run's values."""

import pytest
from ruamel.yaml import YAML

from recovery.suggestions import Suggestion, Suggestions
from recovery.suggestions.groups import recurring
from recovery.suggestions.mistakes import Mistake, Start
from recovery.suggestions.wording import Message, RunData, in_common
from recovery.values import ModelCall, Step, Trace


def message(text, inputs, reply=""):
    step = Step(index=0, node="write", model_calls=[ModelCall(reply=reply)])
    return Message(text, RunData(Trace(inputs=inputs, steps=[step])))


@pytest.mark.parametrize(
    ("template", "general"),
    [
        ("use at most 50 words, found {n}", "use at most 50 words"),
        (
            "{city} costs {n} EUR, over the limit of 150 EUR",
            "… costs … EUR, over the limit of 150 EUR",
        ),
        ("the order of acme lacks a currency", "the order of … lacks a currency"),
        ("mail ann@example.com only in English", "mail … only in English"),
        ("no JSON object in: Sure, here you go {n}", "no JSON object in"),
        ("the key 'total' is missing", "the key 'total' is missing"),
        ("expected {n}, got {city}", ""),
        ("", ""),
    ],
)
def test_what_messages_have_in_common(template, general):
    messages = [
        message(
            template.format(n=n, city=city),
            {"customer": "acme", "text": f"Book {city} and tell ann@example.com of it."},
            f"Sure, here you go {n}",
        )
        for n, city in [(61, "Oslo"), (72, "San Remo"), (83, "Lima")]
    ]
    assert in_common(messages) == general


def test_one_task_that_is_repeated_lends_no_figure_or_secret():
    text = "the sum must be 480 for the key sk-" + "a1B2" * 10
    general = in_common([message(text, "the same task")] * 3)
    assert general.startswith("the sum must be … for the key")
    assert "a1B2" not in general


def kinds(texts):
    mistakes = [
        Mistake(
            "write", (), message(text, given), Start(str(at), 1, (0,), 0), True, None, "", "", ""
        )
        for at, (text, given) in enumerate(texts)
    ]
    return sorted(in_common([m.message for m in group.kinds[0]]) for group in recurring(mistakes))


def test_messages_that_differ_in_their_rule_are_two_mistakes():
    texts = [(f"the report lacks a {part}", n) for part in ("title", "summary") for n in range(3)]
    assert kinds(texts) == ["the report lacks a summary", "the report lacks a title"]


def test_messages_that_differ_in_a_value_are_one_mistake():
    texts = [
        (f"the report must cover {city}", f"please write report {n} on {city} today")
        for city in ("oslo", "lima")
        for n in range(3)
    ]
    assert kinds(texts) == ["the report must cover …"]


def test_policy_lines_keep_any_text_and_the_guidance_that_is_there():
    text = 'Say "no": #1 {x} \\ \u2028 \x85 é\n- two'
    found = Suggestions(
        Suggestion(node="a: b/*", guidance=each, drafted_from="judge", in_policy="Old.")
        for each in (text, "New.")
    )
    loaded = YAML(typ="safe").load(found.policy_lines)
    assert loaded == {"nodes": {"a: b/*": {"guidance": ["Old.", text, "New."]}}}
