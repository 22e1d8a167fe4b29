"""The base of our pydantic models."""

from __future__ import annotations

import threading
from typing import Any

from pydantic import BaseModel, ConfigDict

_building = threading.RLock()


class DeferredModel(BaseModel):
    """A model that builds its validator on first use, so that the command line starts quickly."""

    model_config = ConfigDict(defer_build=True)

    @classmethod
    def model_rebuild(cls, **options: Any) -> bool | None:
        # Before 2.14, pydantic corrupts a model that two threads build at once. CrewAI needs 2.12.
        with _building:
            return super().model_rebuild(**options)
