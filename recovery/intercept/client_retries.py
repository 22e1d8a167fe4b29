"""Paces the retries that the openai and anthropic SDKs make by themselves.

They still decide whether to retry, and sleep as they would. While their endpoint is throttled a
retry then stands in its queue like any call, and a refusal slows the others.
"""

from __future__ import annotations

import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any

from recovery.intercept.calls import sending
from recovery.intercept.patching import wrap

_HOOK = "_sleep_for_retry"


class _RefusedError(Exception):
    """A response that the SDK will not raise, in the shape of the errors that it does raise."""

    def __init__(self, response: Any) -> None:
        self.response = response


def patch(module: ModuleType) -> None:
    for client, around in ((module.SyncAPIClient, _sleep), (module.AsyncAPIClient, _asleep)):
        # Without this hook a storm takes more requests, which is no reason to stop repairs.
        if _HOOK in vars(client):
            wrap(client, _HOOK, around)


def _cause(keywords: dict[str, Any]) -> BaseException | None:
    """The SDKs pass the response, or sleep inside the handler of its error."""
    response = keywords.get("response")
    return sys.exception() if response is None else _RefusedError(response)


def _sleep(sleep: Callable[..., Any], /, *args: Any, **keywords: Any) -> None:
    if (pending := sending.get()) is not None:
        pending.note_client_retry(_cause(keywords))
    sleep(*args, **keywords)
    if pending is not None:
        pending.hold()


async def _asleep(sleep: Callable[..., Any], /, *args: Any, **keywords: Any) -> None:
    if (pending := sending.get()) is not None:
        pending.note_client_retry(_cause(keywords))
    await sleep(*args, **keywords)
    if pending is not None:
        await pending.ahold()
