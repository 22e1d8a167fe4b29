"""Says where a model call goes, so that calls under one rate limit can back off together.

A provider limits each model for each account, so the credentials are part of an address. They
are kept only as a hash.
"""

from __future__ import annotations

import re
from collections.abc import Hashable, Mapping
from typing import Any

from pydantic import SecretStr

_LOCATES = re.compile(r"url|api_base|endpoint|host|region|location|project|deployment|api_key")


def of_sdk(client: Any) -> Hashable:
    """The address of an openai or anthropic client."""
    return hash((str(client.base_url), str(client.api_key)))


def of_settings(settings: Mapping[str, Any]) -> Hashable:
    """The address in a call's options or a model's fields. None if they show none."""
    found = [
        (name, value.get_secret_value() if isinstance(value, SecretStr) else value)
        for name, value in settings.items()
        if isinstance(value, str | SecretStr) and _LOCATES.search(name)
    ]
    return hash(frozenset(found)) if found else None


def of_chat_model(model: Any) -> Hashable:
    """The address of a LangChain chat model. One that shows none shares its limit with no other."""
    fields = vars(model)
    client = fields.get("root_client")
    if hasattr(client, "base_url") and hasattr(client, "api_key"):
        return of_sdk(client)
    return of_settings(fields) or id(model)
