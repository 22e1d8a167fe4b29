"""One adapter for each agent framework. Its `patch` is called once the framework is imported.

A framework's model calls are already seen in the SDK beneath it. An adapter adds what no request
shows: which agent speaks, when a tool runs, and what the framework keeps between runs.
"""

from __future__ import annotations

import importlib
import logging
import re
import sys
from types import ModuleType

# Each framework's package, its adapter, and the oldest release that the adapter fits.
ADAPTERS = {
    "agents": ("openai_agents", (0, 20)),
    "pydantic_ai": ("pydantic_ai", (2, 31)),
    # Its text mode hides tool calls from us, so an old release needs the adapter or a dead hook.
    "crewai": ("crewai", (0, 0)),
}


def patch(framework: ModuleType) -> None:
    # Many programs have a package of their own with the name of OpenAI's.
    if framework.__name__ == "agents" and "agents.function_schema" not in sys.modules:
        return
    adapter, oldest = ADAPTERS[framework.__name__]
    if tuple(map(int, re.findall(r"\d+", framework.__version__)[:2])) >= oldest:
        importlib.import_module(f"{__name__}.{adapter}").patch(framework)
    else:
        logging.getLogger("recovery").warning(
            "%s %s has no adapter, so a repair that would call a tool again waits for a person. "
            "Upgrade it to %d.%d or later.",
            framework.__name__,
            framework.__version__,
            *oldest,
        )
