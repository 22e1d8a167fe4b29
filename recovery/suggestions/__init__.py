"""Turns repairs that keep being needed into standing guidance, tested on the stored runs."""

from recovery.suggestions.results import Progress, Results, Suggestion, Suggestions

__all__ = ["Progress", "Results", "Suggestion", "Suggestions"]
