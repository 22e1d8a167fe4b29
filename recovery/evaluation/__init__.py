"""Scores attribution methods on labelled logs.

Agents are compared without case, spaces, `_`, `-` and notes such as ` (thought)`. Only AgentRx has
categories, and their mapping to ours is this project's, not its authors'. Tokens and milliseconds
are means for a trace, and leave out reading the file and fitting. A limit shortens the scoring, not
the training.
"""

from recovery.evaluation.report import Evaluation
from recovery.evaluation.runner import evaluate

__all__ = ["Evaluation", "evaluate"]
