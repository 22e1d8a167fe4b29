"""Faults that the checkpointer and the journal each report in their own words."""


class Unusable(Exception):
    """A problem and its remedy, from code that does not know the file's path."""


def corrupt(detail: str) -> Unusable:
    return Unusable(f"it is corrupt ({detail}). Restore it from a backup, or use another path.")
