import json
from contextlib import closing
from pathlib import Path

import pytest
from typer.testing import CliRunner

from recovery.cli.app import app
from recovery.policy import load_policy
from recovery.store import open_journal
from recovery.values import Failure, Run
from tests.policy.runs import attempt, suspect, trace

WORKFLOW = """\
from tests.policy.test_inventory import agent, chain, pay_invoice, search
print("noise")
graph = chain(planner=lambda state: state, work=agent("worker", search, pay_invoice))
factory = lambda config: graph
needy = lambda config: config["configurable"]["tenant"]
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    Path("policy_flow.py").write_text(WORKFLOW)


def policy(*arguments):
    return CliRunner().invoke(app, ["policy", *arguments])


def test_check_exits_with_2_and_lists_every_problem():
    Path("p.yaml").write_text("version: 1\nmode: aprove\nrules: [do: page]\n")
    result = policy("check", "p.yaml")
    assert result.exit_code == 2
    assert "p.yaml:2" in result.output
    assert "p.yaml:3" in result.output
    report = json.loads(policy("check", "p.yaml", "--custom", "page", "--json").stdout)
    assert (report["valid"], [error["line"] for error in report["errors"]]) == (False, [2])


def test_check_warns_of_names_that_the_graph_lacks():
    text = """\
version: 1
planner: planer
rules: [{when: {agent: worker, node: work/tools, tool: "find_*"}, do: retry}]
tools:
  pay: {key: invoice}
"""
    Path("p.yaml").write_text(text)
    arguments = ("check", "p.yaml", "--graph", "policy_flow.py:graph")
    result = policy(*arguments, "--json")
    assert result.exit_code == 0
    expected = ["Did you mean 'planner'?", "'find_*'", "'invoice_id'"]
    for warning, words in zip(json.loads(result.stdout)["warnings"], expected, strict=True):
        assert words in warning["message"]
    assert policy(*arguments, "--strict").exit_code == 2


def test_init_lists_the_graph_and_proposes_an_effect_for_every_tool():
    assert policy("init", "policy_flow.py:graph").exit_code == 0
    text = Path("policy.yaml").read_text()
    assert "# work/model:" in text
    assert "decorator declares it irreversible" in text
    proposed = load_policy("policy.yaml")
    assert (proposed.rules, proposed.tool("search").effect) == (load_policy().rules, "none")
    checked = policy("check", "policy.yaml", "--graph", "policy_flow.py:graph", "--strict")
    assert checked.exit_code == 0


def test_init_calls_a_factory():
    assert "search(query)" in policy("init", "policy_flow.py:factory", "-o", "-").stdout
    refused = policy("init", "policy_flow.py:needy")
    assert (refused.exit_code, "tenant" in refused.output) == (2, True)


def test_init_keeps_an_existing_file():
    Path("policy.yaml").write_text("mine")
    assert policy("init").exit_code == 2
    assert Path("policy.yaml").read_text() == "mine"
    assert policy("init", "--force").exit_code == 0
    assert policy("check", "policy.yaml", "--strict").exit_code == 0


def test_explain_shows_the_rule_and_action_for_a_stored_failure():
    failure = Failure(kind="verifier", message="[red]wrong\x1b[2J")
    failed = attempt(trace("planner", "coder"), [suspect(1, category="planning")], failure)
    with closing(open_journal("runs.db")) as journal:
        writer = journal.create(Run(id="r1", attempts=[failed]), {}, None)
        writer.record(failed, failed.trace.steps)
    Path("p.yaml").write_text("version: 1\nmode: approve\nrules:\n  - do: [block_tool, replan]\n")
    shown = policy("explain", "p.yaml", "r1", "--db", "runs.db").output
    for words in ("p.yaml:4", "replan from step 0 (planner)", "[red]wrong", "would be asked"):
        assert words in shown
    assert "\x1b" not in shown
    [data] = json.loads(policy("explain", "p.yaml", "r1", "--db", "runs.db", "--json").stdout)
    assert data["repair"]["action"] == "replan"
    assert policy("explain", "p.yaml", "r2", "--db", "runs.db").exit_code == 2
