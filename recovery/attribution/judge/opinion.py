"""Asks the judge to name suspects, and turns its words into checked `Suspect`s."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from recovery.attribution.judge.budget import NoAnswer
from recovery.attribution.judge.kinds import CATEGORY_OF
from recovery.attribution.judge.render import clean, cut
from recovery.attribution.judge.replies import Finding, SuspectsReply, check_steps
from recovery.attribution.judge.session import JudgeSession, Question
from recovery.attribution.steps import decider, is_live, requested_tools
from recovery.masking import mask
from recovery.values import Category, Suspect

FOCUS = 16.0
"""The rendering weight of a step that a question is about."""
HOW_TO_ANSWER = (
    "For each suspect, likeliest first, quote its words, give the reason, and as guidance tell "
    "its agent what to do differently. List none if you cannot tell. Set obstacle only if no "
    "agent could have succeeded."
)
_LARGEST_ENUM = 200
_OBSTACLES = {
    "guardrail": "a guardrail stopped the work",
    "unclear_intent": "the request does not say enough to be carried out",
    "unsupported_request": "the workflow has no means to do what was asked",
}


@dataclass(frozen=True)
class Opinion:
    """What a judged method concluded. With no suspects and no obstacle, the judge is unsure."""

    suspects: list[Suspect] = field(default_factory=list)
    obstacle: str | None = None
    """Why no rewind can mend the run."""


def ask_for_suspects(
    session: JudgeSession,
    question: str,
    *,
    among: Sequence[int] | None = None,
    weights: Mapping[int, float] | None = None,
    kinds: Sequence[str] = (),
    requests: int = 1,
) -> Opinion:
    """Show the whole trace and ask for suspects, `among` some steps or of some `kinds`."""
    allowed = range(len(session.trace.steps)) if among is None else among
    patches = step_choices(session.candidates if among is None else among)
    if kinds:
        patches["kind"] = {"enum": list(kinds)}
    asked = Question(
        f"{question} {HOW_TO_ANSWER}",
        SuspectsReply,
        show=partial(session.trace_text.render, weights=weights),
        patches=patches,
        check=partial(check_steps, allowed=allowed),
        requests=requests,
    )
    return opinion(session, session.ask(asked))


def explain(session: JudgeSession, located: Mapping[int, str], question: str = "") -> Opinion:
    """Have the judge rank and describe the steps that a method located, each with its reason.

    If the judge fails now, what was located still stands.
    """
    steps = list(located)
    question = question or "What went wrong there?"
    try:
        return ask_for_suspects(
            session,
            f"The cause was narrowed to step {' or '.join(map(str, steps))}. {question}",
            among=steps,
            weights=dict.fromkeys(steps, FOCUS),
        )
    except NoAnswer as problem:
        session.warnings.append(f"The suspects have no category: the judge {problem}.")
        return unexplained(session, located)


def unexplained(session: JudgeSession, located: Mapping[int, str]) -> Opinion:
    """The steps that a method located, in its order and with no category."""
    findings = [
        Finding(step=step, reason=reason, confidence=0.5 / rank)
        for rank, (step, reason) in enumerate(located.items(), 1)
    ]
    return opinion(session, SuspectsReply(suspects=findings))


def find_obstacle(session: JudgeSession) -> Opinion:
    """With every mistake ruled out, what remains to ask is whether the task could be done."""
    question = "No agent seems to have made a mistake. Was there an obstacle?"
    return Opinion(obstacle=ask_for_suspects(session, question).obstacle)


def step_choices(steps: Sequence[int]) -> dict[str, dict[str, Any]]:
    """Schema patches that keep a model to these steps."""
    few = len(steps) <= _LARGEST_ENUM
    return {
        "step": {"enum": list(steps)} if few else {"minimum": min(steps), "maximum": max(steps)},
        "suspects": {"maxItems": len(steps)},
    }


def opinion(session: JudgeSession, reply: SuspectsReply) -> Opinion:
    suspects = [_suspect(session, finding) for finding in reply.suspects if finding.confidence]
    if is_live(session.trace):
        guidable = set(session.candidates)
        suspects.sort(key=lambda suspect: suspect.step not in guidable)
    # A judge that blames an agent has not found that no agent could have succeeded.
    return Opinion(ranked(suspects), None if suspects else _OBSTACLES.get(reply.obstacle))


def ranked(suspects: Iterable[Suspect]) -> list[Suspect]:
    """In the order given, each step once, and none more confident than the one before."""
    by_step: dict[int, Suspect] = {}
    ceiling = 1.0
    for suspect in suspects:
        if suspect.step not in by_step:
            ceiling = min(ceiling, suspect.confidence)
            by_step[suspect.step] = suspect.model_copy(update={"confidence": ceiling})
    return list(by_step.values())


def _suspect(session: JudgeSession, finding: Finding) -> Suspect:
    trace = session.trace
    step = trace.steps[decider(trace, finding.step)]
    category = CATEGORY_OF.get(finding.kind, Category.UNKNOWN)
    tools = requested_tools(step) | {call.tool for call in step.tool_calls}
    named = [tool for tool in sorted(tools) if len(tools) == 1 or tool in finding.reason]
    tool = session.failure.tool if session.failure.tool in tools else next(iter(named), None)
    return Suspect(
        step=step.index,
        agent=step.agent or step.node,
        category=category,
        kind=finding.kind if finding.kind in CATEGORY_OF else "",
        reason=cut(clean(finding.reason), 400) or "The judge gave no reason.",
        confidence=finding.confidence,
        tool=tool if category is Category.TOOL_CALL else None,
        evidence=_quotation(session, finding),
        guidance=cut(mask(finding.guidance.strip()), 800) or None,
    )


def _quotation(session: JudgeSession, finding: Finding) -> tuple[str, ...]:
    """The judge's quotation if the step really holds it, else an excerpt of our own."""
    words = clean(finding.quote.strip("«»\"'… "))
    genuine = len(words) >= 4 and words in session.trace_text.text(finding.step)
    excerpt = cut(words, 200) if genuine else session.trace_text.excerpt(finding.step)
    return (excerpt,) if excerpt else ()
