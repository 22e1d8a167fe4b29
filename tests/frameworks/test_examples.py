"""The examples recover as they stand, from a scripted model's slip."""

import os
import re
import subprocess
import sys
from pathlib import Path

from recovery.store import open_journal
from tests.frameworks.shop import results
from tests.intercept.server import Answer

EXAMPLES = {
    "agents": ("openai_agents_desk.py", ["triage", "billing", "billing"]),
    "pydantic_ai": ("pydantic_ai_desk.py", ["clerk", "clerk", "writer"]),
    "crewai": ("crewai_desk.py", ["clerk", "clerk", "writer"]),
}


def model(request):
    """Leaves the reference out of the customer's text, unless it is told of the failed check."""
    reference = re.search(r"RF-\d+", request.text)
    if "transfer_to_billing" in request.tools:
        return Answer(calls=[("transfer_to_billing", {})])
    if not reference:
        return Answer(calls=[("refund", {"order": 7})])
    if "70 characters" not in request.text:
        return results(request)[-1]
    return f"Refunded, {reference[0]}." if "must quote" in request.text else "You are refunded."


def test_a_two_agent_example_recovers(framework, server, tmp_path):
    file, agents = EXAMPLES[framework]
    server.answer = model
    example = Path(__file__).parents[2] / "examples" / file

    done = subprocess.run([sys.executable, example], cwd=tmp_path, capture_output=True, text=True)

    assert done.stdout == "Paying order 7 back.\nrecovered: Refunded, RF-4407.\n", done.stderr
    journal = open_journal(os.environ["RECOVERY_DB"])
    [summary] = journal.runs()
    first, *_, last = journal.load(summary.id).attempts
    assert [step.agent for step in first.trace.steps] == agents
    assert last.trace.steps[0].kept
