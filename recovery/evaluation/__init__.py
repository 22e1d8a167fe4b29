"""Scores attribution methods on labelled logs."""

from recovery.evaluation.cases import Case, Label, load_cases
from recovery.evaluation.fitting import assign_folds

__all__ = ["Case", "Label", "assign_folds", "load_cases"]
