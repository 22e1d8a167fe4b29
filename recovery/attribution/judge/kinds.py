"""The kinds of mistake that a judge chooses from, each stated as a claim about a run.

Planning, coordination and verification follow MAST (arXiv 2503.13657); tool calls follow
arXiv 2601.16280.
"""

from recovery.values import Category

KINDS: dict[Category, dict[str, str]] = {
    Category.PLANNING: {
        "misread_task": "an agent misunderstood what was asked",
        "wrong_step": "the plan lacks a step or has a wrong one",
        "repeated_steps": "work was redone to no purpose",
        "no_stopping_rule": "work went on after it should have ended",
        "task_drift": "work moved away from the task",
    },
    Category.COORDINATION: {
        "dropped_context": "a hand-off left out something needed",
        "ignored_agent": "an agent ignored what another said",
        "wrong_routing": "work went to the wrong agent",
        "ping_pong": "agents passed work back and forth",
        "broken_role": "an agent acted outside its role",
        "contradicts_reasoning": "an agent said one thing and did another",
    },
    Category.TOOL_CALL: {
        "malformed_call": "a needed tool call is missing or malformed",
        "bad_arguments": "a tool was given wrong arguments",
        "execution_failed": "a tool or code failed to run",
        "misread_result": "a tool's result was misread",
    },
    Category.VERIFICATION: {
        "stopped_early": "an agent stopped before the task was done",
        "missing_check": "a result was never checked",
        "wrong_approval": "a wrong result was approved",
        "invented_result": "an agent stated what nothing supports",
    },
}
CATEGORY_OF = {kind: category for category, kinds in KINDS.items() for kind in kinds}
