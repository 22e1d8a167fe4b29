"""The values that a failure's message names, and whether it wanted them or objects to them."""

from __future__ import annotations

import re
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from recovery.learning.words import COMMON
from recovery.values.text import clip, fold, plain_figure

Stance = Literal["wanted", "found", "named"]

_MAX_TERMS = 16
_NOISE = re.compile(
    r"For (?:further information|troubleshooting),? visit:? \S+|File \"[^\"]*\"|\b0x[0-9a-f]+"
    r"|\b(?:line|column|char|position|index) \d+|\d+ validation errors? for \w+"
    r"|\b(?:input_)?type=\w+|with base \d+|\b\w+(?:Error|Exception)\b:?|\bassert\b"
    # A text's length is not a value that the text should hold.
    r"|\b\d+ (?:char(?:acter)?|word|sentence|line|paragraph|token)s?\b"
)
_PIECE = re.compile(
    r"(?<!\w)(?P<mark>['\"`])(?P<quoted>[^\n]{1,300}?)(?P=mark)(?!\w)"
    r"|(?P<token>(?<![\w.])-?\w(?:[\w@+]|[-./:](?=\w)|(?<=\d),(?=\d{3}\b))*)"
)
_CUE = re.compile(
    r"\b(?:(?P<found>got|but|actual|found|received|says|gave|returned|unknown|invalid"
    r"|unexpected|unsupported|no such|(?:must|should|may) not|forbidden|input_value"
    r"|(?:wrong|incorrect|bad) \w+(?=:))"
    r"|(?P<wanted>expected|expects?|wanted|should|must|missing|lacks?|omit\w*|without|needs?"
    r"|requires?|required|le(?:aves?|ft) out|forg[eo]t\w*|ignor\w+|instead of|one of|limit|budget"
    r"|(?:not|n't|never) (?:mention|include|contain|cover|cite|name|list|state|use)\w*|no))\b",
    re.I,
)
_CUE_AFTER = re.compile(
    r"\W{0,3}(?:(?:is|are|was|were) )?(?:(?P<wanted>missing|absent|required|field required"
    r"|left out|omitted|dropped|lost|ignored|not (?:mentioned|included|covered|in the))"
    r"|(?P<found>not (?:found|valid|allowed|an? )|does not exist|invalid|unknown|wrong))",
    re.I,
)
# A bare `assert` is reported as its source, and pytest's with the values filled in.
_ASSERTED = re.compile(r"(?P<wanted>(?<=['\"]) in )|(?P<found> == | not in )")
_CLAUSE_END = re.compile(r"[;\n]|\. ")
_NUMBER = re.compile(r"-?\d+(?:\.\d+)?")


@dataclass(frozen=True)
class Term:
    """A word, number or quoted text from a failure's message, to search the steps for."""

    text: str
    weight: float
    """From 0 to 1: how unlikely it is that a text holds this term by chance."""
    stance: Stance = "named"

    @cached_property
    def folded(self) -> str:
        folded = fold(self.text).strip()
        return plain_figure(folded) if self.is_number else folded

    @property
    def is_number(self) -> bool:
        return _NUMBER.fullmatch(fold(self.text)) is not None

    @cached_property
    def _pattern(self) -> re.Pattern[str]:
        if self.is_number:
            zeros = "0*" if "." in self.folded else r"(?:\.0+)?"
            return re.compile(rf"(?<![\d.])(?<!\w[-_]){re.escape(self.folded)}{zeros}(?![.-]?\d)")
        return re.compile(rf"(?<![^\W_]){re.escape(self.folded)}s?(?![^\W_])")

    def within(self, folded_text: str) -> bool:
        at = folded_text.find(self.folded)
        return at >= 0 and self._pattern.search(folded_text, at) is not None


def terms_in(message: str) -> list[Term]:
    """The most telling terms of a message."""
    message = _NOISE.sub(" ", clip(message, 4000)).replace("\\n", "\n")
    cues = [(cue.end(), cue) for cue in _CUE.finditer(message)]
    found: dict[str, Term] = {}
    for piece in _PIECE.finditer(message):
        stance = _stance(message, piece, [cue for end, cue in cues if end <= piece.start()][-1:])
        if quoted := (piece["quoted"] or "").strip():
            # A long quotation is usually the whole output, of which only a part is wrong.
            terms = [Term(quoted, 1.0 if 1 < len(quoted) <= 40 else 0.4, stance)]
            inner = [part["token"] for part in _PIECE.finditer(quoted) if part["token"]]
            terms += [Term(text, weight_of(text) * 0.7, stance) for text in inner]
        else:
            terms = [Term(text, weight_of(text), stance) for text in [piece["token"]] if text]
        for term in terms:
            known = found.get(term.folded)
            if term.weight and (known is None or known.weight < term.weight):
                found[term.folded] = term
    return sorted(found.values(), key=lambda term: -term.weight)[:_MAX_TERMS]


def weight_of(token: str) -> float:
    if token.lower() in COMMON:
        return 0.0
    if _NUMBER.fullmatch(fold(token)):
        return 0.3 if len(token) == 1 else 0.85 if len(token) == 2 else 1.0
    if len(token) < 3:
        return 0.6 if token.isupper() and len(token) == 2 else 0.0
    if not token.replace("-", "").isalpha() or not token[1:].islower():
        return 1.0
    return 0.8 if token[0].isupper() else 0.3


def _stance(message: str, piece: re.Match[str], before: list[re.Match[str]]) -> Stance:
    if message.endswith("== ", 0, piece.start()):
        return "wanted"
    cue = _CUE_AFTER.match(message, piece.end())
    if not cue and re.search(r"==| in (?:\w+[\[.]|['\"\[])", message):
        cue = _ASSERTED.match(message, piece.end())
    if not cue and before and not _CLAUSE_END.search(message, before[0].end(), piece.start()):
        cue = before[0]
    if not cue:
        return "named"
    return "wanted" if cue["wanted"] else "found"
