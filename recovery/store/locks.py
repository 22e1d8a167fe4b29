"""Named locks that the operating system releases when their process dies."""

from __future__ import annotations

import hashlib
import os
import threading
from contextlib import suppress
from pathlib import Path

from filelock import FileLock, Timeout


class HeldLock:
    """A lock file that this process has locked. A forked child cannot release it."""

    def __init__(self, lock: FileLock) -> None:
        self._lock = lock
        self._pid = os.getpid()
        self._unreleased = threading.Lock()

    def release(self) -> None:
        if self._pid != os.getpid() or not self._unreleased.acquire(blocking=False):
            return
        # Removed while still held: filelock turns away whoever locks a file that has no name.
        with suppress(OSError):
            Path(self._lock.lock_file).unlink()
        self._lock.release()


def try_lock(folder: Path, name: str) -> HeldLock | None:
    folder.mkdir(mode=0o700, exist_ok=True)
    digest = hashlib.blake2b(name.encode(errors="surrogatepass"), digest_size=16).hexdigest()
    return _try_file(folder / f"{digest}.lock")


def sweep(folder: Path) -> None:
    """Remove the files that killed processes left."""
    for path in folder.glob("*.lock"):
        if lock := _try_file(path):
            lock.release()


def _try_file(path: Path) -> HeldLock | None:
    lock = FileLock(path, mode=0o600, thread_local=False)
    try:
        lock.acquire(blocking=False)
    except Timeout:
        return None
    return HeldLock(lock)
