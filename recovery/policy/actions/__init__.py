"""The built-in actions. Their options are in `recovery.policy.options`."""

from recovery.policy.actions.block_tool import block_tool
from recovery.policy.actions.replan import replan
from recovery.policy.actions.restart import restart
from recovery.policy.actions.retry import retry
from recovery.policy.actions.revise_prompt import revise_prompt
from recovery.policy.actions.stop import abort, escalate
from recovery.policy.actions.switch_model import switch_model
from recovery.policy.actions.trim_context import trim_context
from recovery.policy.situation import Action

ACTIONS: dict[str, Action] = {
    "retry": retry,
    "revise_prompt": revise_prompt,
    "replan": replan,
    "switch_model": switch_model,
    "block_tool": block_tool,
    "trim_context": trim_context,
    "restart": restart,
    "escalate": escalate,
    "abort": abort,
}
