"""Go back to the planner and ask for another plan."""

from __future__ import annotations

from collections.abc import Callable

from recovery.policy.guidance import guide
from recovery.policy.model import node_names
from recovery.policy.options import Replan
from recovery.policy.situation import Situation
from recovery.policy.spelling import canonical
from recovery.values import Category, Repair, Step

_PLANNING = {"plan", "plans", "planner", "planning", "replan", "replanner", "architect"}
_DIRECTING = {"supervisor", "orchestrator", "coordinator", "manager"}


def replan(situation: Situation) -> Repair | None:
    options = Replan.model_validate(dict(situation.options))
    planner = _find_planner(situation)
    if planner is None:
        return None
    change = guide(
        situation,
        planner,
        template=options.guidance,
        show_output=options.show_output,
        planning=True,
    )
    return Repair(action="replan", steps=(planner.index,), changes=[change])


def _find_planner(situation: Situation) -> Step | None:
    steps = situation.trace.steps
    end = situation.step.index + 1 if situation.step else len(steps)
    # The plan in force is the last one made before the fault.
    before = steps[:end][::-1]

    def first(among: list[Step], wanted: Callable[[Step], object]) -> Step | None:
        return next((step for step in among if wanted(step) and situation.model_calls(step)), None)

    if named := situation.policy.planner:
        ordered = before + steps[end:]
        return first(ordered, lambda step: named in node_names(step.path or (step.node,))) or first(
            ordered, lambda step: step.agent == named
        )
    misplanned = situation.suspect and situation.suspect.category == Category.PLANNING
    return (
        first(before, lambda step: _PLANNING & _words(step))
        or first(before, lambda step: isinstance(step.output, dict) and step.output.get("plan"))
        or (situation.model_step if misplanned else None)
        or first(before, lambda step: _DIRECTING & _words(step))
    )


def _words(step: Step) -> set[str]:
    return set(canonical(f"{step.node} {step.agent}").split("_"))
