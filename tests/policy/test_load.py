import json
from pathlib import Path

import jsonschema
import pytest
from ruamel.yaml import YAML

from recovery.errors import PolicyError
from recovery.policy import Policy, load_policy
from recovery.policy.lint import lint
from recovery.policy.load import PACKS, read_chain
from recovery.policy.model import Registered, Rule
from recovery.policy.schema import policy_schema

PACK_FOLDER = Path(__file__).parents[2] / "policies"
CLEAN = """\
version: 1
mode: approve
budget: {repairs: 4, tokens: 200000, cost_usd: 1.50, seconds: 600}
detect: {step_timeout: 90, swallowed_errors: true}
rules:
  - when: {category: [tool_call], error: [rate_limit], min_confidence: 0.5}
    do:
      - revise_prompt: {guidance: "Café: {failure}"}
  - when: {}
    do: [retry: {times: 2}, abort]
tools:
  pay: {effect: irreversible, key: [id]}
"""
TYPED = """\
Version: "1"
Mode: Approve
budget: {repairs: "4", tokens: 200k, Cost USD: $1.50, seconds: 10m}
detect: {step-timeout: 1m 30s, swallowedErrors: yes}
rules:
  - when: {category: Tool Call, error: Rate-Limit, min-confidence: 50%}
    do:
      Revise Prompt: {guidance: "Café: {failure}"}
  - when:
    do: [retry: 2, ABORT]
tools:
  pay: {effect: Irreversible, key: id}
"""


@pytest.fixture
def write(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def write(content, name="p.yaml"):
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
        return name

    return write


def refusal(source, **names):
    with pytest.raises(PolicyError) as caught:
        load_policy(source, **names)
    return str(caught.value)


@pytest.mark.parametrize(
    "content",
    [
        TYPED,
        CLEAN.encode("utf-8-sig"),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r\n").encode("utf-16"),
        ("\ufeff" + CLEAN).encode("utf-16-be"),
    ],
)
def test_a_file_as_people_type_it_means_what_the_clean_one_means(write, content):
    clean = load_policy(write(CLEAN))
    assert (clean.budget.seconds, clean.rules[1].do[0].times) == (600, 2)
    assert load_policy(write(content)) == clean


def test_all_problems_are_reported_at_once_with_line_and_spelling(write):
    text = """\
version: 1
budgett: {}
budget: {seconds: soon}
rules:
  - when: {catgory: planning}
    do:
      - retyr
      - retry:
          tims: 2
      - revise_prompt: {guidance: "{falure}"}
  - when: {category: planing}
    do: replan
tools:
  book: {effect: reversible}
  pay: {effect: irreversable}
repairs: 3
version: 1
"""
    expected = [
        (2, "Did you mean 'budget'?"),
        (3, "10m"),
        (5, "Did you mean 'category'?"),
        (7, "Did you mean 'retry'?"),
        (9, "Did you mean 'times'?"),
        (10, "Did you mean 'failure'?"),
        (11, "Did you mean 'planning'?"),
        (14, "needs `undo`"),
        (15, "Did you mean 'irreversible'?"),
        (16, "belongs under `budget:`"),
        (17, "duplicate key 'version', first on line 1"),
    ]
    for line, (number, words) in zip(refusal(write(text)).splitlines(), expected, strict=True):
        assert line.startswith(f"p.yaml:{number}: ")
        assert words in line


BOMB = "a0: &a0 [x, x]\n" + "".join(
    f"a{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 9)}]\n" for n in range(1, 12)
)
REFUSED = {
    "is empty": "# nothing\n",
    "`version` is missing": "mode: repair",
    "`extends` is blank": "version: 1\nextends:\n",
    "no-break spaces": "version:\u00a01\nmode: repair",
    "reads version 1, not 2": "version: 2",
    "expected a mapping": "- version: 1",
    "never runs code": "version: 1\nplanner: !!python/object/apply:os.mkdir [made]",
    "aliases expanded": BOMB,
    "no alias may contain itself": "version: 1\nrules: &a [*a]",
    "levels deep": "rules: " + "[" * 600 + "]" * 600,
    "larger than": "#" * 300_000,
    "p.yaml:3: not valid YAML": "version: 1\nbudget:\n\trepairs: 1",
    "in quotes": "version: 1\nrules:\n- when: {tool: *search}\n  do: retry",
    "Save the file as UTF-8": b"version: 1\nplanner: caf\xe9 x",
    "given twice": "version: 1\nbudget: {cost_usd: 1, cost-usd: 2}",
    "greater than or equal to 0": "version: 1\nbudget: {repairs: -1}",
    "greater than or equal to 2": "version: 1\ndetect: {repeats: 1}",
    "expected a number, not true": "version: 1\nbudget: {repairs: true}",
    "finite": "version: 1\nbudget: {cost_usd: .inf}",
    "ladder is empty": "version: 1\nrules: [{do: []}]",
    "Add `do:`": "version: 1\nrules: [{when: {}}]",
    "a rung is one action": "version: 1\nrules:\n- do:\n  - retry:\n    times: 2",
    "is not a field": "version: 1\nrules: [do: {replan: {guidance: '{failure.__class__}'}}]",
}


@pytest.mark.parametrize("words", REFUSED)
def test_a_bad_file_is_refused_with_its_cause(write, words):
    assert words in refusal(write(REFUSED[words]))
    assert not Path("made").exists()


def test_a_missing_file_suggests_a_pack_or_a_neighbour(write):
    write(CLEAN, "policy.yaml")
    assert "Did you mean 'cautious'?" in refusal("cautius")
    assert "Did you mean 'policy.yaml'?" in refusal("polcy.yaml")
    assert "cannot be read" in refusal(".")
    assert "Pass a path" in refusal(7)


def test_extends_puts_own_rules_first_and_overrides_key_by_key(write):
    write("version: 1\nextends: frugal\ntools: {pay: {effect: irreversible}}", "team/base.yaml")
    own = "extends: base.yaml\nbudget: {tokens: null}\ntools: {pay: {repeats: 9}}"
    policy = load_policy(write(f"version: 1\n{own}\nrules: [do: retry]", "team/p.yaml"))
    assert (policy.budget.repairs, policy.budget.tokens) == (2, None)
    assert (policy.tool("pay").effect, policy.tool("pay").repeats) == ("irreversible", 9)
    assert policy.rules[0].source == "team/p.yaml:5"
    assert policy.rules[1:] == load_policy().rules
    assert load_policy({"extends": None}).rules == ()


def test_a_blank_effect_is_refused_with_its_line(write):
    message = refusal(write("version: 1\ntools:\n  pay:\n    effect:  # to do"))
    assert "p.yaml:4: tools.pay.effect: the effect is blank" in message


def test_a_cycle_of_extends_is_named(write):
    write("version: 1\nextends: p.yaml", "q.yaml")
    message = refusal(write("version: 1\nextends: q.yaml"))
    assert message.startswith("q.yaml:2:")
    assert "p.yaml -> q.yaml -> p.yaml" in message


def test_an_object_works_as_a_dict_does_and_loading_twice_changes_nothing():
    settings = {"extends": "cautious", "budget": {"tokens": 9}}
    policy = load_policy(Policy(**settings, rules=[Rule(do=[{"retry": {"times": 2}}])]))
    assert policy == load_policy({**settings, "rules": [{"do": {"retry": 2}}]})
    assert (policy.mode, policy.budget.repairs, policy.undeclared) == ("approve", 3, "irreversible")
    assert load_policy(policy) == policy
    assert load_policy(json.loads(policy.model_dump_json())) == policy


def test_names_registered_in_python_are_checked():
    source = {
        "attribution": {"method": "All At Once"},
        "rules": [{"do": {"page": {"who": "ops"}}}],
        "tools": {"book": {"effect": "reversible", "undo": "cancel", "check": "limit"}},
    }
    message = refusal(source, attributors=["evidence"], undo=["cancels"], tool_checks=[])
    for keyword in ("actions", "attributors", "undo", "tool_checks"):
        assert f"Supervisor({keyword}=" in message
    policy = load_policy(source, actions={"page": print}, attributors=["all-at-once"])
    assert policy.attribution.method == "all-at-once"
    assert policy.rules[0].do[0].options == {"who": "ops"}


def test_exact_names_beat_globs_and_own_entries_beat_inherited_ones(write):
    base = write('version: 1\ntools: {"get_*": none, get_paid: irreversible}')
    own = {"g*": {"effect": "idempotent", "key": "id"}, "get_status": {"repeats": 50}}
    policy = load_policy({"extends": base, "tools": own})
    assert policy.tool("get_time").effect == "idempotent"
    assert (policy.tool("get_paid").effect, policy.tool("get_paid").key) == ("irreversible", None)
    status = policy.tool("get_status")
    assert (status.effect, status.repeats) == ("idempotent", 50)
    assert policy.tool("other") is None


def test_nodes_are_found_by_name_or_path():
    policy = load_policy({"nodes": {"notify": "irreversible", "test/notify": "none"}})
    assert policy.node(("billing", "notify")).effect == "irreversible"
    assert policy.node(("test", "notify")).effect == "none"
    assert policy.node(("notify", "inner")) is None


def test_store_namespaces_are_exempt_by_prefix():
    exempts = load_policy({"store": {"exempt": ["audit", "cache/*"]}}).store.exempts
    assert exempts(("audit", "2024"))
    assert exempts(("cache", "a", "b"))
    assert not any(map(exempts, [("cache",), ("auditor",), ("user", "audit"), ()]))


def test_what_can_never_apply_is_warned_of(write):
    text = """\
version: 1
rules:
  - {when: {tool: "search_*"}, do: [escalate, retry]}
  - {when: {tool: search_web, category: planning}, do: retry}
  - {when: {tool: "s*"}, do: switch_model}
  - {when: {error: rate_limt}, do: retry}
  - {do: retry}
  - {when: {error: quota}, do: escalate}
tools:
  "*": irreversible
  "get_*": none
"""
    warnings = lint(read_chain(write(text), Registered()))
    expected = {3: "never reached", 4: "never match", 5: "no model", 6: "'rate_limit'", 11: "first"}
    assert [warning.line for warning in warnings] == list(expected)
    assert all(expected[warning.line] in warning.message for warning in warnings)


@pytest.mark.parametrize("pack", PACKS)
def test_each_pack_fits_the_schema_and_draws_no_warning(pack):
    path = PACK_FOLDER / f"{pack}.yaml"
    jsonschema.validate(YAML(typ="safe").load(path), policy_schema())
    assert lint(read_chain(path, Registered())) == []
    assert load_policy(pack).detect.step_timeout is None


def test_the_schema_is_current_and_tells_good_from_bad():
    stored = json.loads((PACK_FOLDER / "policy.schema.json").read_text())
    assert stored == policy_schema(), (
        "python -m recovery.policy.schema > policies/policy.schema.json"
    )
    validator = jsonschema.Draft202012Validator(stored)
    assert validator.is_valid(YAML(typ="safe").load(CLEAN))
    assert validator.is_valid({"version": 1, "rules": [{"do": "retry"}], "tools": {"a": "none"}})
    assert not validator.is_valid({"version": 1, "rules": [{"do": [{"retry": {"tims": 1}}]}]})
    assert not validator.is_valid({"version": 1, "detect": {"repeats": 1}})
