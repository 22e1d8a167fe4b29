"""One question about the whole trace (Who&When, arXiv 2505.00212).

Ours asks for a ranking, derives the agent from the step, and shortens a trace that does not fit.
"""

from recovery.attribution.hearing import Hearing
from recovery.attribution.opinion import Opinion, rule

QUESTION = "Which step caused the failure?"


def all_at_once(hearing: Hearing) -> Opinion:
    return rule(hearing, QUESTION)
