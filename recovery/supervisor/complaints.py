"""What a person asks of a rerun, as the failure of its first attempt and perhaps the repair."""

from __future__ import annotations

from dataclasses import dataclass

from recovery.errors import UsageError
from recovery.policy import Policy
from recovery.policy.model import Rule
from recovery.values import (
    Attempt,
    Category,
    Change,
    Diagnosis,
    Failure,
    Repair,
    Run,
    Status,
    Step,
    Suspect,
    Trace,
    Verdict,
)

MAX_CHARACTERS = 20_000
_MOST_LISTED = 20


@dataclass(frozen=True)
class Complaint:
    """The arguments of `rerun` that say what is wrong, and where."""

    failure: str | None = None
    step: str | int | None = None
    guidance: str | None = None

    def __post_init__(self) -> None:
        for name, text in (("failure", self.failure), ("guidance", self.guidance)):
            if text is not None and not (isinstance(text, str) and text.strip()):
                raise UsageError(f"`{name}` is {text!r:.80}. Give some text, or leave it out.")
            if len(text or "") > MAX_CHARACTERS:
                raise UsageError(f"`{name}` is over {MAX_CHARACTERS:,} characters. Shorten it.")
        if isinstance(self.step, bool) or not isinstance(self.step, str | int | None):
            raise UsageError(f"`step` is {self.step!r:.80}. Give a node, a tool or an index.")
        if self.guidance is not None and self.step is None:
            raise UsageError(
                "`guidance` needs the `step` that is to read it. To have that step found, say "
                "what is wrong in `failure` instead."
            )

    def lodge(self, attempt: Attempt, parent: Run) -> Repair | None:
        """Give the copy of the parent's attempt its failure. The repair, if the person chose it."""
        if parent.status != Status.FAILED:
            attempt.failure = None
        elif attempt.failure is None:
            open_steps = (step.index for step in attempt.trace.steps[::-1] if step.status != "ok")
            reason, step = parent.reason or "", next(open_steps, None)
            attempt.failure = Failure(kind="escalation", message=reason, step=step)
        if self.failure is not None:
            attempt.trace.checks.append(Verdict(False, self.failure, check="complaint"))
            own = attempt.failure or Failure(kind="verifier", message="")
            message = f"{own.message}\n{self.failure}".strip()
            attempt.failure = own.model_copy(update={"message": message})
        if self.step is not None:
            return self._by_hand(attempt, parent)
        if attempt.failure is None:
            raise UsageError(
                f"Run {parent.id} is {parent.status}, so say what is wrong with it in `failure`, "
                "or name the `step` to run again."
            )
        return None

    def _by_hand(self, attempt: Attempt, parent: Run) -> Repair:
        assert self.step is not None
        guidance = self.guidance
        if guidance is None and self.failure is not None:
            guidance = (
                f"An earlier result was found to be wrong: {self.failure}\nAvoid that mistake."
            )
        step = find_step(attempt.trace, self.step, parent.id)
        if guidance is not None:
            step = _asker(attempt.trace, step)
        reason = "A person named this step."
        suspect = Suspect(
            step=step.index,
            agent=step.agent,
            category=Category.UNKNOWN,
            reason=reason,
            confidence=1,
        )
        attempt.diagnosis = Diagnosis(suspects=[suspect], method="a person's choice")
        attempt.failure = attempt.failure or Failure(
            kind="requested", message="A person asked for this step to run again.", step=step.index
        )
        return Repair(
            action="revise_prompt" if guidance else "retry",
            rule="a person's request",
            suspect=suspect,
            steps=(step.index,),
            changes=[Change(step=step.index, guidance=guidance)] if guidance else [],
        )


def find_step(trace: Trace, name: str | int, run_id: str) -> Step:
    """By index, else by path, node, tool or agent: the first of these ways that finds any."""
    steps = [s for s in trace.steps if s.node and not s.site.get("superseded")]
    ways = (
        [step for step in steps if step.index == name],
        [step for step in steps if "/".join(step.path) == name],
        [step for step in steps if step.node == name],
        [step for step in steps if any(call.tool == name for call in step.tool_calls)],
        [step for step in steps if step.agent == name and step.model_calls],
        [step for step in steps if str(step.index) == name],
    )
    found = next(filter(None, ways), [])
    if len(found) == 1:
        return found[0]
    problem = (
        f"has {len(found)} steps that {name!r} could mean" if found else f"has no step {name!r:.80}"
    )
    choices = found or steps
    listed = [_choice(step) for step in choices[:_MOST_LISTED]]
    more = f"; `recovery show {run_id} --attempt N` has the rest" * (len(choices) > _MOST_LISTED)
    raise UsageError(
        f"Run {run_id} {problem}. Give one of these indexes: {', '.join(listed)}{more}."
    )


def _choice(step: Step) -> str:
    tools = " and ".join(dict.fromkeys(call.tool for call in step.tool_calls))
    return f"{step.index} ({'/'.join(step.path)}{f', which called {tools}' * bool(tools)})"


def _asker(trace: Trace, step: Step) -> Step:
    """Guidance for a step that only ran tools is for the model that asked for them."""
    if any(each.model_calls for each in (step, *trace.within(step))):
        return step
    tools = {call.tool for call in step.tool_calls}
    askers = (
        each
        for each in trace.steps[step.index :: -1]
        if each.parent == step.parent
        and any(asked.name in tools for call in each.model_calls for asked in call.tool_requests)
    )
    return next(askers, step)


def without_blind_redraws(policy: Policy) -> Policy:
    """No check can tell whether a complaint is met, so each repair must at least be told of it."""

    def told(rule: Rule) -> Rule:
        ladder = tuple(rung for rung in rule.do if rung.options.get("guided", True))
        return rule.model_copy(update={"do": ladder or rule.do})

    return policy.model_copy(update={"rules": tuple(map(told, policy.rules))})
