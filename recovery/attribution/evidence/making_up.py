"""Finds where a text admits to assuming or making up what it needed."""

from __future__ import annotations

import re

# A text may be about a placeholder or an assumption, so such a word needs its speaker or its data.
_ADMISSION = re.compile(
    r"\b(?:I|we|so|let's|let us|let me)(?:'ll|'ve|'m| will| have| am| can)? (?:just )?"
    r"(?:assum|guess|simulat|(?:us|add|put)\w* (?:an? |some )?(?:placeholder|hypothetical))\w*"
    r"|(?:^|(?<=[.!?,#] ))assum(?:e|ing)\b|\blorem ipsum\b|[\[<(]placeholder\b"
    r"|\b(?:sample|dummy|mock|made-up|placeholder|hypothetical|simulated|synthetic) "
    r"(?:data|dataset|values?|figures?|numbers?|results?)\b",
    re.I | re.M,
)


def making_up(text: str) -> re.Match[str] | None:
    return _ADMISSION.search(text)
