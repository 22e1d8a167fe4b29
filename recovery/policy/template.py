"""Guidance templates. They fill named fields and do nothing else."""

from __future__ import annotations

import re
from collections.abc import Mapping

from recovery.policy.spelling import suggest

FIELDS = (
    "failure",
    "reason",
    "advice",
    "output",
    "effects",
    "agent",
    "node",
    "tool",
    "category",
    "kind",
)
# Braces around anything with a space or a quote, such as a JSON example, are text.
_TOKEN = re.compile(r"""\{\{|\}\}|\{ *(\w[^{}\s"']*) *\}""")


def check_template(template: str) -> str:
    unknown = [
        f"{{{name}}} is not a field. {suggest(name, FIELDS)}"
        for name in dict.fromkeys(_TOKEN.findall(template))
        if name and name not in FIELDS
    ]
    if unknown:
        raise ValueError(f"{' '.join(unknown)} Double the braces to keep them as text.")
    return template


def fill(template: str, fields: Mapping[str, str]) -> str:
    """One pass, so that braces in the filled text stay text."""
    doubled = "{{" in template

    def replace(token: re.Match[str]) -> str:
        if token[1]:
            return fields[token[1]]
        return token[0][0] if doubled else token[0]

    return _TOKEN.sub(replace, template)
