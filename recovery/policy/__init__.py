"""Policies: which repair a failure gets. Functions of values, which run nothing."""

from recovery.policy.load import load_policy
from recovery.policy.model import Policy
from recovery.policy.situation import Action, Situation

__all__ = ["Action", "Policy", "Situation", "load_policy"]
