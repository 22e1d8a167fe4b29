"""Scores attribution methods on labelled logs."""

from recovery.evaluation.cases import Case, Label, load_cases
from recovery.evaluation.fitting import assign_folds
from recovery.evaluation.report import Evaluation
from recovery.evaluation.runner import evaluate
from recovery.evaluation.scores import wilson

__all__ = ["Case", "Evaluation", "Label", "assign_folds", "evaluate", "load_cases", "wilson"]
