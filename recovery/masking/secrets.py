"""Hides secrets in text and data that leave the database.

A secret is known by its shape, by the name that it is stored under, or by being the value of an
environment variable with such a name. Every pattern is anchored or bounded, so time is linear.

A variable's value counts if it has 8 characters or more and is no short lowercase word. A value
named only `token`, `auth` or `cookie` is masked when it looks generated.
"""

from __future__ import annotations

import os
import re
from collections import defaultdict
from functools import lru_cache
from itertools import compress, count, repeat
from operator import is_
from typing import Any, Literal

MASK = "[masked]"
_MAX_DEPTH = 200
# A `DataMasker` estimates its cache in bytes, and lets it grow to at least this size.
_LEAST_CACHE = 16 * 2**20
_ENTRY_BYTES = 200

_PROVIDER_KEY = re.compile(
    r"""
    # After a literal backslash-n, as in a repr, a key starts a line.
    (?:(?<![A-Za-z0-9_-])|(?<=\\[nt]))
    (?: (?P<generic>(?:sk|csk|xai|pplx|tvly|glpat|nvapi|pypi)-[\w-]{16,}+)
      | (?:sk|rk)_(?:live|test)_\w{10,}+
      | (?:gh[pousr]|gsk|hf|r8|npm|whsec)_[A-Za-z0-9]{20,}+
      | (?:github_pat|lsv2|pcsk)_\w{20,}+
      | (?:xox[abeprs]|xapp)-[\w-]{10,}+
      | (?:AKIA|ASIA)[A-Z0-9]{16}\b
      | AIza[\w-]{30,}+
      | ya29\.[\w.-]{20,}+
      | SG\.[\w-]{16,}+\.[\w-]{16,}+
      | eyJ[\w-]{6,}+\.[\w-]{2,}+\.[\w-]*+
    )""",
    re.VERBOSE | re.ASCII,
)
# A key that was cut short has no END line, so its body is matched instead.
_PRIVATE_KEY = re.compile(
    r"-----BEGIN [A-Z ]{0,30}PRIVATE KEY(?: BLOCK)?-----"
    r"(?:(?:(?!-----).)*+-----END [A-Z ]{0,40}-----|(?:(?:\s|\\[nr])*+[A-Za-z0-9+/=]{16,}+)*+)",
    re.DOTALL,
)
_URL_PASSWORD = re.compile(r"(://[^\s/:?#\"']{0,128}+:)[^\s/\"']{1,256}(?=@)")
_WEBHOOK = re.compile(r"(hooks\.slack\.com/services/|discord\.com/api/webhooks/)[\w/-]{16,}+")
_HEADER = re.compile(
    r"(authorization\\?[\"']?[ \t]?[:=][ \t]?\\?[\"']?)?"
    r"\b(bearer|basic|token)[ \t]{1,4}([\w.~+/=-]{4,}+)",
    re.IGNORECASE | re.ASCII,
)
_ASSIGNMENT = re.compile(
    r"(?:(?<![\w-])|(?<=\\[nt]))"
    r"(?P<name>[\w-]{0,60}?(?:key|secret|token|pass|password|passwd|passphrase|pwd|cookie|sig))"
    r"(?P<sign>(?:\\?[\"'])?\]?[ \t]{0,8}(?:=>|[:=])[ \t]{0,8}|[ ](?=[\w-]))",
    re.IGNORECASE | re.ASCII,
)
_VALUE = re.compile(
    r"""\\"(?P<escaped>[^"\\\n]{1,4096}+)
      | "(?P<double>(?:[^"\\\n]|\\.){1,4096}+)
      | '(?P<single>(?:[^'\\\n]|\\.){1,4096}+)
      | (?P<bare>[^\s"'`,;&()\[\]{}<>\\=][^\s"'`,;&()\[\]{}<>\\]{0,4096}+)""",
    re.VERBOSE,
)
_HINT = re.compile(r"key|secret|token|pass|pwd|cookie|sig")

_SECRET_NAME = re.compile(
    r"(?:password|passwd|passphrase|(?:^|_)secret|apikey|(?:db|smtp|user)_(?:pass|pwd)"
    r"|(?:^|_)(?:api|secret|private|access|account|master|signing|encryption|subscription)_?key"
    r"|(?:^|_)(?:access|refresh|auth|api|bearer|session|id|bot|security|github|hf)_?token)$"
)
# These also name ordinary things: a lexer's token, a recipe, a manager's sign-off.
_DOUBTFUL_NAME = re.compile(
    r"(?:^|_)(?:token|authorization|auth|cookies?|credentials?|pwd|sig"
    r"|secrets|passwords|api_keys)$"
)
_PAGING = re.compile(r"page|next|continuation|cursor")
_NOT_A_VALUE = re.compile(
    r"(?i:none|null|nil|true|false|str|string|bytes|secretstr|required|missing|invalid|incorrect"
    r"|empty|expired|unset)\.?|\*+|\.+|\$\{?[A-Z_]+\}?|\{+\w*\}+|<[\w -]*>|%s"
)
_CODE = re.compile(r"[A-Za-z_]+(?:\.[A-Za-z_]+)*[.:]?")

_Secrecy = Literal["secret", "doubtful", "ordinary"]


def mask(text: str) -> str:
    """`text` with each secret replaced by `[masked]`."""
    return _mask(text, _environment_secrets())


def mask_data(data: Any) -> Any:
    """A masked copy of JSON data. Values under names such as `password` are masked whole."""
    return DataMasker().mask(data)


class DataMasker:
    """Masks one value after another, and what they have in common only once.

    A trace repeats the same state and history at every step. Neither the values nor their masked
    copies, which share parts, may be changed while the masker is in use.
    """

    def __init__(self) -> None:
        self._environment = _environment_secrets()
        self._texts: dict[str, str] = {}
        self._copies: dict[_Secrecy, dict[int, Any]] = defaultdict(dict)
        """By the id of the original, which is kept so that the id is not used again."""
        self._originals: list[Any] = []
        self._size = 0
        self._room = _LEAST_CACHE

    def mask(self, data: Any) -> Any:
        if self._size > self._room:
            self._texts.clear()
            self._copies.clear()
            self._originals.clear()
            self._size = 0
        before = self._size
        masked = self._walk(data, "ordinary", 0)
        # A cache that one value fills would be emptied before it was of any use.
        self._room = max(self._room, 4 * (self._size - before))
        return masked

    def _walk(self, value: Any, secrecy: _Secrecy, depth: int) -> Any:
        if isinstance(value, str):
            return self._text(value, secrecy)
        if not isinstance(value, dict | list | tuple):
            return MASK if secrecy == "secret" and type(value) is int else value
        if depth >= _MAX_DEPTH:
            return "<nested too deeply>"
        copies = self._copies[secrecy]
        if id(value) in copies:
            return copies[id(value)]
        copy: Any = {}
        if isinstance(value, dict):
            inherited: _Secrecy = "ordinary" if secrecy == "ordinary" else "doubtful"
            for key, item in value.items():
                masked = self._walk(item, _secrecy(key, inherited), depth + 1)
                copy[self._walk(key, "ordinary", depth)] = masked
        else:
            # Most items of a history were met at the last step, and these scans run in C.
            copy = list(map(copies.get, map(id, value)))
            for at in compress(count(), map(is_, copy, repeat(None))):
                copy[at] = self._walk(item := value[at], secrecy, depth + 1)
                if isinstance(item, str | int | float):
                    copies[id(item)] = copy[at]
        copies[id(value)] = copy
        self._originals.append(value)
        self._size += _ENTRY_BYTES + 16 * len(value)
        return copy

    def _text(self, text: str, secrecy: _Secrecy) -> str:
        if secrecy == "secret" and text:
            return MASK
        if (masked := self._texts.get(text)) is None:
            masked = self._texts[text] = _mask(text, self._environment)
            self._size += _ENTRY_BYTES + len(text)
        return MASK if secrecy == "doubtful" and masked == text and _is_credential(text) else masked


def _mask(text: str, environment: list[str]) -> str:
    for secret in environment:
        text = text.replace(secret, MASK)
    text = _PRIVATE_KEY.sub(MASK, text)
    text = _PROVIDER_KEY.sub(_mask_provider_key, text)
    if "://" in text:
        text = _URL_PASSWORD.sub(rf"\1{MASK}", text)
        text = _WEBHOOK.sub(rf"\1{MASK}", text)
    lowered = text.lower()
    if "bearer" in lowered or "authorization" in lowered:
        text = _HEADER.sub(_mask_header, text)
    return _mask_assignments(text) if _HINT.search(lowered) else text


def _mask_provider_key(match: re.Match[str]) -> str:
    words = match["generic"] and re.fullmatch(r"[a-z]{1,15}(?:-[a-z]{1,15})++", match[0])
    return match[0] if words else MASK


def _mask_header(match: re.Match[str]) -> str:
    header, scheme, value = match.groups()
    if header or (scheme.lower() == "bearer" and _is_credential(value.rstrip("."))):
        return match[0][: -len(value)] + MASK
    return match[0]


def _mask_assignments(text: str) -> str:
    parts, done = [], 0
    for name in _ASSIGNMENT.finditer(text):
        if name.start() < done:
            continue
        secrecy = _secrecy(name["name"], "ordinary")
        if name["name"] == "key" and text[name.start() - 1 : name.start()] in ("?", "&"):
            secrecy = "doubtful"
        if secrecy == "ordinary" or not (value := _VALUE.match(text, name.end())):
            continue
        quoting = value.lastgroup or "bare"
        start, end = value.span(quoting)
        if _assigns_secret(name, secrecy, value[quoting], quoting == "bare", text[end : end + 1]):
            parts += [text[done:start], MASK]
            done = end
    return "".join([*parts, text[done:]])


def _assigns_secret(
    name: re.Match[str], secrecy: _Secrecy, value: str, bare: bool, following: str
) -> bool:
    """Tell `password=hunter2` from prose and source code that only mention a password."""
    if _NOT_A_VALUE.fullmatch(value) or (bare and following in ("(", "[")):
        return False
    if name["sign"] == " ":
        return name["name"].startswith("--") and secrecy == "secret" and value[0] != "-"
    if secrecy == "doubtful":
        return _is_credential(value)
    if not bare or not _CODE.fullmatch(value):
        return True
    if value.lower().rpartition(".")[2] == name["name"].lower():
        return False
    return name["sign"] == "=" or (":" in name["sign"] and following in ("", "\n", "\r"))


def _is_credential(value: str) -> bool:
    """Whether a value looks generated rather than written."""
    if len(value) < 8 or " " in value.replace("; ", ";") or not value.isascii():
        return False
    letters, digits = re.search("[A-Za-z]", value), re.search("[0-9]", value)
    return bool(letters and (digits or (len(value) >= 24 and "_" not in value)))


@lru_cache(maxsize=4096)
def _secrecy(name: object, otherwise: _Secrecy) -> _Secrecy:
    if not isinstance(name, str) or len(name) > 100:
        return otherwise
    words = re.sub(r"(?<=[a-z0-9])(?=[A-Z])|[-. ]", "_", name).lower()
    if _SECRET_NAME.search(words):
        return "secret"
    if _DOUBTFUL_NAME.search(words) and not _PAGING.search(words) and name != "PWD":
        return "doubtful"
    return otherwise


def _environment_secrets() -> list[str]:
    """Longest first, since one may contain another."""
    found = set()
    for name in list(os.environ):
        secrecy: _Secrecy = "doubtful" if name.endswith("_KEY") else "ordinary"
        if (secrecy := _secrecy(name, secrecy)) == "ordinary":
            continue
        value = os.environ.get(name, "").strip()
        if len(value) < 8 or value.startswith(("/", "./", "~")):
            continue
        # A stand-in such as `password` or `not-needed` would blank ordinary words.
        stand_in = len(value) < 12 and re.fullmatch("[a-z-]+", value)
        if _is_credential(value) or (secrecy == "secret" and not stand_in):
            found.add(value)
    return sorted(found, key=len, reverse=True)
