"""Ranks the turns of an imported log, which shows no data flow and seldom says what failed."""

from recovery.attribution.evidence.logs.scoring import likely_turns

__all__ = ["likely_turns"]
