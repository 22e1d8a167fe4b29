"""One question about the whole trace (Who&When, arXiv 2505.00212).

Ours asks for a ranking, derives the agent from the step, and shortens a trace that does not fit.
"""

from recovery.attribution.judge.opinion import Opinion, ask_for_suspects
from recovery.attribution.judge.session import JudgeSession

QUESTION = "Which step caused the failure?"


def all_at_once(session: JudgeSession) -> Opinion:
    return ask_for_suspects(session, QUESTION)
