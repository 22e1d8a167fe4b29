"""Chooses the next repair: which suspect, which rung of its ladder, and how far back."""
