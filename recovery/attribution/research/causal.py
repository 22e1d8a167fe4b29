"""Follows the error back to a step with good input and bad output.

After DCFA (arXiv 2609.04749), EMFA (2610.11600) and CHIEF (2602.23701). Ours explores the graph
from the symptom instead of building all of it, and never sees the right answer. In a live run the
edges are the recorded data flow, and the repair is the real counterfactual; in a log the judge
estimates both.
"""

from functools import partial
from typing import Annotated, Literal

from pydantic import BaseModel, Field

from recovery.attribution.judge.budget import NoAnswer
from recovery.attribution.judge.opinion import FOCUS, Opinion, explain, find_obstacle
from recovery.attribution.judge.replies import InvalidReply, StepNumber, Text, Word, text
from recovery.attribution.judge.session import JudgeSession, Question
from recovery.attribution.steps import is_live, sources

_MOST_EXAMINED = 12
_MOST_SOURCES = 4


class Link(BaseModel):
    """The judge's verdict on one step's output, and the steps that it relies on."""

    reason: Text = text(120)
    output: Annotated[Literal["sound", "own_mistake", "inherited_mistake", "corrected_later"], Word]
    relies_on: list[StepNumber] = Field(default_factory=list, json_schema_extra={"maxItems": 3})


def causal(session: JudgeSession) -> Opinion:
    unit = _loops(session)
    symptom = len(session.trace.steps) - 1 if session.failure.step is None else session.failure.step
    last = [step for step in session.candidates if step <= symptom][-1:] or session.candidates[:1]
    start = _deciders(session, [symptom]) if is_live(session.trace) else []
    frontier = sorted({unit[step] for step in start or last})
    links: dict[int, Link] = {}
    asked: set[int] = set()
    while frontier := frontier[: _MOST_EXAMINED - len(asked)]:
        asked.update(frontier)
        try:
            answers = session.each(partial(_examine, session), frontier)
        except NoAnswer as problem:
            if not links:
                raise
            session.warnings.append(f"The error was followed only part way: the judge {problem}.")
            break
        links.update(answers)
        upstream = {unit[up] for step, link in answers for up in _upstream(session, step, link)}
        frontier = sorted(upstream - asked, reverse=True)

    order = ("own_mistake", "inherited_mistake")
    faulty = [step for step, link in links.items() if link.output in order]
    faulty.sort(key=lambda step: (order.index(links[step].output), step))
    if not faulty:
        return find_obstacle(session)
    return explain(
        session,
        {step: links[step].reason for step in faulty[:3]},
        "Imagine that step done right and all else the same: would the run have succeeded? Let "
        "your confidence say how likely that is.",
    )


def _examine(session: JudgeSession, step: int) -> Link:
    fed_by = _deciders(session, sources(session.trace, step)) if is_live(session.trace) else []
    inputs = f" It used the output of step {', '.join(map(str, fed_by))}." if fed_by else ""

    def check(link: Link) -> None:
        if any(not 0 <= source < len(session.trace.steps) for source in link.relies_on):
            raise InvalidReply("named a step that does not exist")

    question = Question(
        f"Examine step {step}.{inputs} Is its output sound, wrong by its own mistake, wrong "
        "because its input was, or wrong but corrected later? Which earlier steps does it rely on?",
        Link,
        show=partial(session.trace_text.render, weights=dict.fromkeys(fed_by, 4.0) | {step: FOCUS}),
        patches={"relies_on": {"items": {"type": "integer", "minimum": 0, "maximum": step}}},
        check=check,
        requests=min(_MOST_EXAMINED, len(session.candidates)) + 1,
    )
    return session.ask(question)


def _upstream(session: JudgeSession, step: int, link: Link) -> list[int]:
    """Where to look next. A step's own mistake ends the path; a sound step may relay one."""
    if link.output == "own_mistake":
        return []
    named = [source for source in link.relies_on if source < step]
    edges = sources(session.trace, step) if is_live(session.trace) else []
    previous = [earlier for earlier in session.candidates if earlier < step][-1:]
    # A history of messages is one key with many writers, so the judge may add to recorded edges.
    return _deciders(session, [*edges, *named]) or previous


def _deciders(session: JudgeSession, steps: list[int]) -> list[int]:
    """These steps, with each that decided nothing replaced by the steps behind it."""
    trace, deciding = session.trace, set(session.candidates)
    found: list[int] = []
    queue = list(dict.fromkeys(steps))
    for step in queue:
        if step in deciding:
            found.append(step)
        else:
            inner = [inside.index for inside in trace.within(trace.steps[step])][-1:]
            behind = inner or (sources(trace, step) if is_live(trace) else [max(0, step - 1)])
            queue += [source for source in behind if source not in queue]
        if len(found) == _MOST_SOURCES:
            break
    return found


def _loops(session: JudgeSession) -> dict[int, int]:
    """Each step's unit: the first step at which its agent did the very same thing."""
    first: dict[tuple[str, str], int] = {}
    return {
        step: first.setdefault(
            (session.trace.steps[step].agent, session.trace_text.output(step)), step
        )
        for step in session.candidates
    }
