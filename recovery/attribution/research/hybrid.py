"""All-at-once picks the agent, and step-by-step examines its steps (Who&When, arXiv 2505.00212).

Ours lists the step that it finds first, followed by the all-at-once ranking.
"""

from recovery.attribution.judge.budget import NoAnswer
from recovery.attribution.judge.opinion import Opinion, ask_for_suspects, explain, ranked
from recovery.attribution.judge.session import JudgeSession
from recovery.attribution.research.all_at_once import QUESTION
from recovery.attribution.research.step_by_step import first_mistakes


def hybrid(session: JudgeSession) -> Opinion:
    overall = ask_for_suspects(session, QUESTION, requests=3)
    if not overall.suspects:
        return overall
    best, steps = overall.suspects[0], session.trace.steps
    own = [i for i in session.candidates if (steps[i].agent or steps[i].node) == best.agent]
    if own == [best.step]:
        return overall
    try:
        found = first_mistakes(session, own)
    except NoAnswer as problem:
        session.warnings.append(f"The agent's steps were not examined: the judge {problem}.")
        return overall
    if not found or min(found) == best.step:
        return overall
    return Opinion(ranked([*explain(session, found).suspects, *overall.suspects]))
