"""Finds the steps that caused a failure. `attribute` is the way in."""

from recovery.attribution.context import Attributor, Context
from recovery.attribution.dispatch import attribute
from recovery.attribution.judge_client import Judge

__all__ = ["Attributor", "Context", "Judge", "attribute"]
