"""A PostgreSQL URL, taken apart so that its password is never shown."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from urllib.parse import unquote

from recovery.errors import UsageError

DEFAULT_SCHEMA = "agent_recovery"

# SQLAlchemy's form, with a driver's name, is common in DATABASE_URL.
_SCHEME = re.compile(r"\s*postgres(?:ql)?(?:\+\w+)?://", re.IGNORECASE)
_PARTS = re.compile(
    r"(?:(?P<user>[^:@/?]*)(?::[^@/]*)?@)?(?P<place>[^@?]*)(?:\?(?P<query>[^@]*))?", re.DOTALL
)
_SCHEMA = re.compile(r"(?!pg_)[a-z_][a-z0-9_]{0,62}")
_SECRET_OPTION = re.compile(r"password|secret|_key$")


@dataclass(frozen=True)
class Address:
    """Where a store is: a server's database, and a schema in it."""

    conninfo: str = field(repr=False)
    """For libpq, and for nothing else."""
    schema: str
    shown: str
    """The same store without a password, which can come from `PGPASSWORD` instead."""


def is_url(db: object) -> bool:
    return isinstance(db, str) and _SCHEME.match(db) is not None


def parse(url: str) -> Address:
    rest = _SCHEME.sub("", url, count=1).strip()
    # libpq would take part of such a password for the host or the database, and quote it.
    if not (parts := _PARTS.fullmatch(rest)):
        raise malformed()
    options = [option for option in (parts["query"] or "").split("&") if option]
    if not all("=" in option for option in options):
        raise malformed()
    named = [(unquote(option.partition("=")[0]), option) for option in options]
    schemas = [unquote(option.partition("=")[2]) for name, option in named if name == "schema"]
    if schemas and not _SCHEMA.fullmatch(schemas[-1]):
        raise UsageError(
            "The schema in the PostgreSQL URL cannot be used. Name it with up to 63 lower-case "
            "letters, digits and underscores."
        )
    for_libpq = [option for name, option in named if name != "schema"]
    public = [option for name, option in named if not _SECRET_OPTION.search(name.lower())]
    user = f"{parts['user']}@" if parts["user"] else ""
    return Address(
        conninfo=_url(rest[: parts.end("place")], for_libpq),
        schema=schemas[-1] if schemas else DEFAULT_SCHEMA,
        shown=_url(user + parts["place"], public),
    )


def malformed() -> UsageError:
    return UsageError(
        "db is not a valid PostgreSQL URL. Write postgresql://USER:PASSWORD@HOST:PORT/DATABASE, "
        "with libpq's options after a `?`, and percent-encode any @ / % & or space in its parts."
    )


def _url(body: str, options: list[str]) -> str:
    return f"postgresql://{body}" + ("?" + "&".join(options) if options else "")
