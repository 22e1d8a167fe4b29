"""Says how to install an optional extra that is missing."""

from __future__ import annotations

from collections.abc import Iterable
from importlib.util import find_spec

from recovery.errors import UsageError


def require_extra(extra: str, what: str, modules: Iterable[str]) -> None:
    """Raise `UsageError` unless all these modules are installed."""
    if not all(map(_is_installed, modules)):
        raise UsageError(
            f"{what} needs the extra `{extra}`. In the folder of agent-recovery, install it with: "
            f"pip install '.[{extra}]'"
        )


def _is_installed(module: str) -> bool:
    try:
        return find_spec(module) is not None
    except ImportError:
        return False
