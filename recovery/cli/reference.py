"""Prints the manual's command reference: `python -m recovery.cli.reference > docs/cli.md`."""

from __future__ import annotations

import inspect
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

from typer.main import get_command

from recovery.cli.app import app


def reference() -> str:
    """Every command and option as Markdown. An option that commands share is explained once."""
    root = get_command(app)
    commands = dict(_commands(root, "recovery"))
    shared = _shared(commands.values())
    parts = [
        "# Commands",
        "<!-- Generated: python -m recovery.cli.reference > docs/cli.md -->",
        inspect.cleandoc(root.epilog or ""),
        "## Shared options",
        "\n".join(shared),
    ]
    for name, command in commands.items():
        arguments = [each for each in command.params if each.param_type_name == "argument"]
        options = _options(command)
        also = ", ".join(f"`{each.opts[0]}`" for each in options if _entry(each) in shared)
        entries = [_entry(each) for each in arguments + options if _entry(each) not in shared]
        parts += [
            f"## {name}",
            inspect.cleandoc(command.help),
            "\n".join(entries + [f"- Shared: {also}"] * bool(also)),
        ]
    return "\n\n".join(parts) + "\n"


def _commands(group: Any, prefix: str) -> Iterator[tuple[str, Any]]:
    for name, command in group.commands.items():
        if hasattr(command, "commands"):
            yield from _commands(command, f"{prefix} {name}")
        else:
            yield f"{prefix} {name}", command


def _shared(commands: Iterable[Any]) -> list[str]:
    """The entries that several commands have. A flag with two meanings gives its commonest."""
    uses = Counter((each.opts[0], _entry(each)) for one in commands for each in _options(one))
    by_flag: dict[str, str] = {}
    for (flag, entry), count in uses.most_common():
        if count > 1:
            by_flag.setdefault(flag, entry)
    return sorted(by_flag.values())


def _options(command: Any) -> list[Any]:
    return [each for each in command.params if each.param_type_name == "option"]


def _entry(parameter: Any) -> str:
    if parameter.param_type_name == "argument":
        usage = parameter.metavar or parameter.name.upper()
    else:
        flags = "/".join([*parameter.opts, *parameter.secondary_opts])
        usage = f"{flags} {parameter.metavar or ''}".strip()
    has_default = parameter.default is not None and parameter.default is not False
    default = f" Default: `{parameter.default}`." if has_default else ""
    required = " Required." if parameter.required and usage.startswith("-") else ""
    return f"- `{usage}`: {parameter.help}{default}{required}"


if __name__ == "__main__":
    print(reference(), end="")
