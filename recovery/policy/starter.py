"""The commented policy that `recovery policy init` writes."""

from __future__ import annotations

import json
import re
from importlib import resources
from pathlib import Path

from recovery.policy.load import load_policy
from recovery.policy.model import is_glob
from recovery.policy.names import Inventory, ToolFacts

_HEAD = """\
version: 1
extends: default  # or cautious, frugal, observe, or another file
# mode: repair    # approve: a person confirms each repair. observe: diagnose only.

# What all repairs of one run may spend together.
# budget: {repairs: 5, tokens: 200k, cost_usd: 1.00, seconds: 10m}

# The node that `replan` returns to. It is inferred when left out.
# planner: PLANNER

# Your rules come before the pack's, and the first match wins. `do` is a ladder: the next rung
# is tried when one fails.
#   when: category, kind, agent, node, tool, error, min_confidence
#   do:   retry, revise_prompt, replan, switch_model, block_tool, trim_context, restart,
#         escalate, abort
# rules:
#   - when: {category: tool_call}
#     do:
#       - revise_prompt: {guidance: "The last call failed: {failure}. Check its arguments."}
#       - escalate

# What each tool does to the world. Check these: they come from names and MCP annotations.
#   none          it only reads
#   idempotent    a second call does no harm
#   reversible    add `undo: NAME`, a function given to Supervisor(undo=...)
#   irreversible  it runs at most once, and a changed call waits for a person
# `key: [ARGUMENT]` names the arguments that tell one call from another, and
# `ignore: [ARGUMENT]` those that may be reworded.
tools:
"""
_NODES = """
# A node's own mail, HTTP and subprocesses are seen. Declare one that only reads by these means, or
# that acts in another way, as through a database driver.
nodes:
"""


def starter_policy(inventory: Inventory | None = None) -> str:
    """A valid policy, with a proposed effect for each tool that has no decorator."""
    inventory = inventory or Inventory()
    nodes = list(dict.fromkeys("/".join(path) for path in inventory.nodes))
    planner = next((node for node in nodes if "plan" in node.lower()), "plan")
    schema = Path(str(resources.files("recovery.policies") / "policy.schema.json"))
    tools = [_tool(name, facts) for name, facts in inventory.tools.items()]
    return "".join(
        [
            f"# yaml-language-server: $schema={schema.absolute().as_uri()}\n",
            _HEAD.replace("PLANNER", _key(planner)),
            *(tools or ["  # send_email: {effect: irreversible}\n"]),
            _NODES,
            *(f"  # {_key(node)}: {{effect: irreversible}}\n" for node in nodes or ["notify"]),
        ]
    )


def _tool(name: str, facts: ToolFacts) -> str:
    summary = facts.description.strip().partition("\n")[0]
    about = _comment(f"{name}({', '.join(facts.arguments or ())})  {summary}")
    if facts.effect:
        return f"  # {about}\n  #   Its decorator declares it {facts.effect}.\n"
    reads = load_policy().reads.covers(name) if facts.read_only is None else facts.read_only
    effect = "none" if reads else "irreversible"
    return f"  # {about}\n  {_key(name)}: {{effect: {effect}}}\n"


def _key(name: str) -> str:
    if is_glob(name):
        name = re.sub(r"[*?[]", r"[\g<0>]", name)
    return name if re.fullmatch(r"[A-Za-z_][\w/.-]*", name) else json.dumps(name)


def _comment(text: str) -> str:
    return "".join(char if char.isprintable() else " " for char in text)[:96].rstrip()
