"""Run the step again without a tool."""

from __future__ import annotations

from recovery.policy.guidance import remark, write_guidance
from recovery.policy.options import BlockTool
from recovery.policy.situation import Situation
from recovery.values import Change, Repair


def block_tool(situation: Situation) -> Repair | None:
    options = BlockTool.model_validate(dict(situation.options))
    tool, step = options.tool or situation.tool, situation.model_step
    if tool is None or step is None:
        return None
    blocked = [name for _, old in situation.earlier_changes(step) for name in old.blocked_tools]
    guidance = write_guidance(situation, step, template=options.guidance)
    if options.guidance is None:
        guidance += f"\nThe tool {remark(tool, 100)} is not available now. Do not call it."
    change = Change(
        step=step.index, guidance=guidance, blocked_tools=tuple(dict.fromkeys([*blocked, tool]))
    )
    return Repair(action="block_tool", steps=(step.index,), changes=[change])
