"""What a call cost, from the price table that ships with LiteLLM."""

from __future__ import annotations

import functools
import importlib.util
import json
import re
import sys
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from recovery.intercept.providers import split_model

_READ, _WRITTEN = "input_cost_per_token", "output_cost_per_token"
_CACHED, _CACHING = "cache_read_input_token_cost", "cache_creation_input_token_cost"
_LONG_PROMPT = re.compile(rf"{_READ}_above_(\d+)k_tokens")
# Anthropic, Bedrock and LiteLLM name a lifetime the first way, and OpenAI the second.
_LONG_LIVED = re.compile(r"(?:ephemeral|ttl)_(\d+)h_")


@dataclass(frozen=True)
class Billing:
    """What decides a call's price besides its model. The counts are parts of its input tokens."""

    cached: int = 0
    """Tokens that were read from the prompt cache."""
    caching: int = 0
    """Tokens that were written to it, if the provider gives their total."""
    lifetimes: Mapping[str, Any] = field(default_factory=dict)
    """The tokens written, under such names as `ephemeral_1h_input_tokens`."""
    service_tier: str | None = None


def cost(model: str, read: int, written: int, billing: Billing) -> float | None:
    """US dollars, or None for an unknown model."""
    rates = _rates(model)
    if rates is None:
        return None
    passed = [int(found[1]) for found in map(_LONG_PROMPT.fullmatch, rates) if found]
    passed = [thousands for thousands in passed if read > 1000 * thousands]
    size, tier = f"_above_{max(passed)}k_tokens" if passed else "", f"_{billing.service_tier}"

    def rate(*names: str) -> float:
        """The table's most exact rate under the first of these names that it has."""
        keys = (name + suffix for name in names for suffix in (size + tier, size, tier, ""))
        return float(next((rates[key] for key in keys if rates.get(key) is not None), 0.0))

    writes = _writes(billing)
    return (
        max(read - billing.cached - sum(writes.values()), 0) * rate(_READ)
        + written * rate(_WRITTEN)
        + billing.cached * rate(_CACHED, _READ)
        + sum(tokens * rate(name, _CACHING, _READ) for name, tokens in writes.items())
    )


def _writes(billing: Billing) -> dict[str, int]:
    """The tokens written to the cache, by the name of their rate."""
    parts = {k: v or 0 for k, v in billing.lifetimes.items() if k.startswith(("ephemeral", "ttl"))}
    long_lived = {
        f"{_CACHING}_above_{hours[1]}hr": tokens
        for name, tokens in parts.items()
        if (hours := _LONG_LIVED.match(name))
    }
    # LangChain sets the total to 0 once it has the parts.
    total = max(billing.caching, sum(parts.values()))
    return {_CACHING: total - sum(long_lived.values()), **long_lived}


def _rates(model: str) -> dict[str, Any] | None:
    # Importing LiteLLM takes seconds. If the workflow did, its table also has the user's prices.
    table = getattr(sys.modules.get("litellm"), "__dict__", {}).get("model_cost") or _bundled()
    provider, bare = split_model(model)
    entries = (table.get(name) or {} for name in (model, f"{provider}/{bare}", bare))
    return next((each for each in entries if isinstance(each.get(_READ), int | float)), None)


@functools.cache
def _bundled() -> dict[str, dict[str, Any]]:
    def only_rates(entry: dict[str, Any]) -> dict[str, Any]:
        rates = (_READ, _WRITTEN, _CACHED, _CACHING)
        return {k: v for k, v in entry.items() if k.startswith(rates) or isinstance(v, dict)}

    try:
        spec = importlib.util.find_spec("litellm")
        if spec is None or spec.origin is None:
            return {}
        table = Path(spec.origin).with_name("model_prices_and_context_window_backup.json")
        return dict(json.loads(table.read_bytes(), object_hook=only_rates))
    except (OSError, ValueError):
        return {}
