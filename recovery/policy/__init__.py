"""Policies: which repair a failure gets. Functions of values, which run nothing."""

from recovery.policy.load import PACKS, load_policy
from recovery.policy.model import EffectRule, Policy, Rule
from recovery.policy.search.choose import decide
from recovery.policy.situation import Action, Situation

__all__ = ["PACKS", "Action", "EffectRule", "Policy", "Rule", "Situation", "decide", "load_policy"]
