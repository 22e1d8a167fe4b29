"""All-at-once picks the agent, and step-by-step examines its steps (Who&When, arXiv 2505.00212).

Ours keeps the first ranking behind the step that it finds, or in its place if it finds none.
"""

from recovery.attribution.budget import NoAnswer
from recovery.attribution.hearing import Hearing
from recovery.attribution.methods.all_at_once import QUESTION
from recovery.attribution.methods.step_by_step import first_mistakes
from recovery.attribution.opinion import Opinion, explain, ranked, rule


def hybrid(hearing: Hearing) -> Opinion:
    overall = rule(hearing, QUESTION, requests=3)
    if not overall.suspects:
        return overall
    best, steps = overall.suspects[0], hearing.trace.steps
    own = [i for i in hearing.candidates if (steps[i].agent or steps[i].node) == best.agent]
    if own == [best.step]:
        return overall
    try:
        found = first_mistakes(hearing, own)
    except NoAnswer as problem:
        hearing.warnings.append(f"The agent's steps were not examined: the judge {problem}.")
        return overall
    if not found or min(found) == best.step:
        return overall
    return Opinion(ranked([*explain(hearing, found).suspects, *overall.suspects]))
