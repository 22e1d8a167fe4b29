"""Reaches the model and tool calls of a graph that is already built.

When one client calls through another, as ChatLiteLLM does, the outermost records the call. A
replayed call gives the workflow the client's usual object with the original ids; credentials,
message ids and tool-call ids are no part of what makes two requests the same. A client counts as a
gateway's, for `switch_model`, when its current model's name starts with a provider.
"""

from __future__ import annotations

import importlib
import threading
from functools import partial
from types import ModuleType

from recovery.intercept.decorator import effect
from recovery.intercept.frameworks import ADAPTERS
from recovery.intercept.health import report_dead
from recovery.intercept.patching import wrap_postponed

__all__ = ["effect", "install"]

# A library's module, and the module here whose `patch` is given it once it is imported.
_PATCHES = {
    "os": "acts",
    "subprocess": "acts",
    "http.client": "acts",
    "smtplib": "acts",
    "asyncio": "acts",
    "aiohttp": "acts",
    "aiosmtplib": "acts",
    "httpx": "acts",
    "httpx2": "acts",
    "langchain_core.retrievers": "acts",
    "langchain.agents.middleware.types": "answers",
    "threading": "threads",
    "concurrent.futures.thread": "threads",
    "multiprocessing.pool": "threads",
    "langchain_core.language_models.chat_models": "chat_models",
    "langchain_core.tools.base": "tools",
    "langgraph.prebuilt.chat_agent_executor": "resending",
    "mcp.client.session": "mcp_calls",
    "litellm": "litellm_calls",
    "openai._base_client": "sdk_calls",
    "anthropic._base_client": "sdk_calls",
    **dict.fromkeys(ADAPTERS, "frameworks"),
}
_lock = threading.Lock()
_installed = False


def install() -> None:
    """Wrap the client libraries, whether they are imported already or later.

    Imports none of them. Outside a supervised step the wrappers do nothing.
    """
    global _installed
    if _installed:
        wrap_postponed()
        return
    with _lock:
        if _installed:
            return
        from wrapt import register_post_import_hook

        for library, ours in _PATCHES.items():
            register_post_import_hook(partial(_patch, ours), library)
        _installed = True


def _patch(ours: str, library: ModuleType) -> None:
    # Another thread may be half-way through the library's import; this waits for it.
    importlib.import_module(library.__name__)
    try:
        importlib.import_module(f"{__name__}.{ours}").patch(library)
    except Exception as error:
        # This runs inside the user's own import, which must not fail on our account.
        report_dead(library.__name__, f"installing it raised {error!r}")
