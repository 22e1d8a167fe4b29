"""Markers that can be set while the server is away, as one for a run that goes on without it.

A marker is a row, which every replica sees. Until the row can be written it is remembered by this
process and, in case that ends first, by an empty file in the user's state folder.
"""

from __future__ import annotations

import glob
import threading
from contextlib import suppress
from pathlib import Path

from platformdirs import user_state_path

from recovery.store.postgres.link import Link
from recovery.store.postgres.server import Server
from recovery.values.plain import digest

_SET = "INSERT INTO markers VALUES (%s) ON CONFLICT DO NOTHING"
_CLEAR = "DELETE FROM markers WHERE name = %s"


class Markers:
    """One store's markers. Changes wait for `deliver`, so that no caller waits for the server."""

    def __init__(self, server: Server) -> None:
        self._server = server
        self._folder = user_state_path("agent-recovery") / "markers"
        self._store = digest(server.address.shown)
        self._lock = threading.Lock()
        self._delivering = threading.Lock()
        self.pending = {path.stem: True for path in self._files(f"*.{self._store}")}
        """Whether each marker is to be set or cleared. Some are from a process that has ended."""

    def change(self, name: str, *, is_set: bool) -> None:
        with self._lock, suppress(OSError):
            self.pending[name] = is_set
            if is_set:
                self._folder.mkdir(0o700, parents=True, exist_ok=True)
                (self._folder / f"{name}.{self._store}").touch()
            else:
                self._remove_files(name)

    def is_set(self, name: str) -> bool:
        if (pending := self.pending.get(name)) is not None:
            return pending
        # The file goes only once the row is there, so it is looked for first.
        if self._files(f"{name}.*"):
            return True
        with self._server.faults():
            return self._server.query("SELECT FROM markers WHERE name = %s", [name]).rowcount > 0

    def deliver(self, link: Link) -> None:
        with self._delivering:
            for name, is_set in self.pending.copy().items():
                self._server.send(link, [(_SET if is_set else _CLEAR, [name])])
                with self._lock, suppress(OSError):
                    if self.pending[name] == is_set:
                        del self.pending[name]
                        self._remove_files(name)

    def _files(self, pattern: str) -> list[Path]:
        # Unlike `Path.glob`, this finds nothing in a folder that may not be read.
        return [self._folder / name for name in glob.glob(pattern, root_dir=self._folder)]  # noqa: PTH207

    def _remove_files(self, name: str) -> None:
        for path in self._files(f"{name}.*"):
            path.unlink(missing_ok=True)


class Marker:
    """One marker, with the methods of the file that is a SQLite store's."""

    def __init__(self, markers: Markers, name: str) -> None:
        self._markers = markers
        self._name = name

    def touch(self, mode: int = 0, exist_ok: bool = True) -> None:
        self._markers.change(self._name, is_set=True)

    def exists(self) -> bool:
        return self._markers.is_set(self._name)

    def unlink(self, missing_ok: bool = True) -> None:
        self._markers.change(self._name, is_set=False)
