"""A chat model that keeps each reply on disk, by request and seed."""

from __future__ import annotations

import json
import threading
import uuid
from collections import Counter
from pathlib import Path

from pydantic import PrivateAttr

from demos.chat import Json, LiteLLMChat
from recovery.values.plain import digest


class CachedChat(LiteLLMChat):
    """A chat model with a cache on disk. With one for each run, a repeated run costs nothing.

    A request that one client sends again gets the next seed, so that a retry draws a new
    sample, as it would from a provider. A cached reply reports the tokens that it first cost.
    """

    folder: Path
    seed: int = 0
    temperature: float = 0.7
    # A slow or unsteady server should neither cost a repair nor end a long benchmark.
    timeout: float = 3600
    retries: int = 3

    _sent: Counter[str] = PrivateAttr(default_factory=Counter)
    _lock: threading.Lock = PrivateAttr(default_factory=threading.Lock)

    def complete(self, request: Json) -> Json:
        request = {"temperature": self.temperature, **request}
        identity = digest(request)
        with self._lock:
            # Each `seed` has its own thousand, so that two of them share no sample.
            request["seed"] = self.seed * 1000 + self._sent[identity]
            self._sent[identity] += 1
        entry = self.folder / f"{digest(request)}.json"
        try:
            reply: Json = json.loads(entry.read_text(encoding="utf-8"))["reply"]
        except (FileNotFoundError, ValueError):
            reply = super().complete(request)
            write_whole(entry, json.dumps({"request": request, "reply": reply}, indent=1))
        return reply


def write_whole(path: Path, text: str) -> None:
    """Replace a file in one step, so that a killed process never leaves half of it."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{uuid.uuid4().hex}.part")
    partial.write_text(text, encoding="utf-8")
    partial.replace(path)
