"""Checking a large policy does not compare every pair of rules, and finds what that would."""

import random
from fnmatch import fnmatchcase

import pytest

from benchmarks.large_inputs import policy
from recovery.errors import PolicyError
from recovery.policy import document, load_policy, shadowing, validate
from recovery.policy.lint import lint
from recovery.policy.load import read_chain
from recovery.policy.model import Registered, Rule

NAMES = ["a", "ab", "b", "a*", "*b", "*", "auth"]


def hides(first, second):
    """The definition, for globs whose only wildcard is the star."""

    def covers(wide, narrow):
        matched = (any(fnmatchcase(name, glob) for glob in wide) for name in narrow)
        return not wide or (narrow and all(matched))

    return (
        first.min_confidence <= second.min_confidence
        and ("auth" in first.error or "auth" not in second.error)
        and all(covers(getattr(first, key), getattr(second, key)) for key in ("node", "error"))
    )


@pytest.mark.parametrize("seed", range(20))
def test_hidden_rules_are_those_that_comparing_every_pair_finds(seed):
    dice = random.Random(seed)

    def when():
        names = {key: dice.sample(NAMES, dice.choice([0, 1, 1, 2])) for key in ("node", "error")}
        return names | {"min_confidence": dice.choice([0, 0.3, 0.6])}

    rules = [Rule(when=when(), do="retry") for _ in range(30)]
    expected = {
        later: earlier
        for later in range(30)
        for earlier in reversed(range(later))
        if hides(rules[earlier].when, rules[later].when)
    }
    assert expected
    assert dict(shadowing.hidden_rules(rules)) == expected


def test_each_glob_is_matched_against_few_names(tmp_path, monkeypatch):
    matched = []
    matches = shadowing.matches
    monkeypatch.setattr(shadowing, "matches", lambda *pair: matched.append(pair) or matches(*pair))
    path = tmp_path / "policy.yaml"
    path.write_text(policy(300, "*_{}_*") + "- {when: {node: a_7_b}, do: retry}\n")
    [warning] = lint(read_chain(path, Registered()))
    assert warning.line == 303
    assert "policy.yaml:10 " in warning.message
    assert len(matched) < 2 * 300


@pytest.mark.parametrize(
    ("text", "words"),
    [("[" + "1, " * 1000, "values, aliases"), ("- " * 30 + "\n" * 2000 + "- [", "nested")],
)
def test_parsing_stops_at_a_limit_before_a_later_syntax_error(text, words, tmp_path, monkeypatch):
    monkeypatch.setattr(document, "MAX_VALUES", 50)
    (path := tmp_path / "policy.yaml").write_text(text)
    with pytest.raises(PolicyError, match=words):
        load_policy(path)


def test_problems_past_the_limit_are_counted(monkeypatch):
    monkeypatch.setattr(validate, "MAX_PROBLEMS", 3)
    problems = read_chain({f"key{n}": 1 for n in range(10)}, Registered()).problems
    assert len(problems) == 4
    assert "7 more problems" in problems[-1].message
