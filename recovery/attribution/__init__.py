"""Finds the steps that caused a failure. `attribute` is the way in."""

from recovery.attribution.context import Attributor, Context
from recovery.attribution.dispatch import METHODS, attribute, check_method, needs_judge
from recovery.attribution.judge_client import Judge

__all__ = ["METHODS", "Attributor", "Context", "Judge", "attribute", "check_method", "needs_judge"]
