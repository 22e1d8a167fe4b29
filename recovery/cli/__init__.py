"""The `recovery` command."""

from __future__ import annotations

from collections.abc import Sequence


def main(arguments: Sequence[str] | None = None) -> None:
    """Run the command and exit with its status."""
    from recovery.cli.app import app

    app(args=arguments, prog_name="recovery")
