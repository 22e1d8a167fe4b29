"""What a call cost, from the price table that ships with LiteLLM."""

from __future__ import annotations

import functools
import importlib.util
import json
import sys
from pathlib import Path
from typing import Any

from recovery.intercept.providers import split_model

_RATES = (
    "input_cost_per_token",
    "output_cost_per_token",
    "cache_read_input_token_cost",
    "cache_creation_input_token_cost",
)


def cost(model: str, read: int, written: int, cached: int = 0, caching: int = 0) -> float | None:
    """US dollars, or None for an unknown model. `cached` and `caching` are parts of `read`."""
    rates = _rates(model) if model else None
    if rates is None:
        return None
    per_read, per_written, per_cached, per_caching = rates
    return float(
        max(read - cached - caching, 0) * per_read
        + written * (per_written or 0)
        + cached * (per_read if per_cached is None else per_cached)
        + caching * (per_read if per_caching is None else per_caching)
    )


def _rates(model: str) -> tuple[Any, ...] | None:
    # Importing LiteLLM takes seconds. If the workflow did, its table also has the user's prices.
    live = getattr(sys.modules.get("litellm"), "__dict__", {}).get("model_cost")
    provider, bare = split_model(model)
    for name in (model, f"{provider}/{bare}", bare):
        rates = _priced(live.get(name) or {}) if live else _bundled().get(name)
        if rates is not None:
            return rates
    return None


def _priced(entry: dict[str, Any]) -> tuple[Any, ...] | None:
    known = isinstance(entry.get(_RATES[0]), int | float)
    return tuple(entry.get(rate) for rate in _RATES) if known else None


@functools.cache
def _bundled() -> dict[str, tuple[Any, ...]]:
    def shrink(entry: dict[str, Any]) -> Any:
        return _priced(entry) or {k: v for k, v in entry.items() if isinstance(v, tuple)} or None

    try:
        spec = importlib.util.find_spec("litellm")
        if spec is None or spec.origin is None:
            return {}
        table = Path(spec.origin).with_name("model_prices_and_context_window_backup.json")
        return json.loads(table.read_bytes(), object_hook=shrink) or {}
    except (OSError, ValueError):
        return {}
