"""Tells one checkpointer's database from another, since a thread is also empty in a wrong one."""

from __future__ import annotations

import socket
import sys
from pathlib import Path
from typing import Any

from langgraph.checkpoint.memory import InMemorySaver

from recovery.engines.langgraph.backends import backend_call
from recovery.runtime.bridge import Bridge
from recovery.values.plain import digest
from recovery_checkpoints import RecoverySaver

IN_MEMORY = "memory"

_SQLITE_FILE = "SELECT file FROM pragma_database_list WHERE name = 'main'"
# A copy of a cluster has the same identifier and table, but another address.
_POSTGRES_TABLE = """SELECT system_identifier::text, current_database()::text,
    to_regclass('checkpoints')::oid::text, inet_server_addr()::text, inet_server_port()
    FROM pg_control_system()"""


def place_of(saver: Any, bridge: Bridge) -> str | None:
    """Equal only for the same database. None if that cannot be told. Blocks."""
    try:
        with backend_call():
            return _place_of(saver, bridge)
    except Exception:
        return None


def _place_of(saver: Any, bridge: Bridge) -> str | None:
    if isinstance(saver, InMemorySaver):
        return IN_MEMORY
    if isinstance(saver, RecoverySaver):
        return _file(saver.path)
    if _is(saver, "sqlite", "SqliteSaver"):
        with saver.lock:
            return _file(saver.conn.execute(_SQLITE_FILE).fetchall()[0][0])
    if _is(saver, "postgres", "PostgresSaver"):
        with saver._cursor() as cursor:
            return digest(cursor.execute(_POSTGRES_TABLE).fetchall())
    for module, name, ask in _ASYNC:
        if _is(saver, module, name):
            on_its_loop = bridge if bridge.reaches_loop else Bridge(saver.loop)
            return str(on_its_loop.call(ask, saver))
    return None


async def _async_sqlite(saver: Any) -> str:
    await saver.setup()  # It connects at its first use.
    async with saver.lock:
        return _file((await saver.conn.execute_fetchall(_SQLITE_FILE))[0][0])


async def _async_postgres(saver: Any) -> str:
    async with saver._cursor() as cursor:
        await cursor.execute(_POSTGRES_TABLE)
        return digest(await cursor.fetchall())


_ASYNC = (
    ("sqlite.aio", "AsyncSqliteSaver", _async_sqlite),
    ("postgres.aio", "AsyncPostgresSaver", _async_postgres),
)


def _is(saver: object, module: str, name: str) -> bool:
    """These packages are optional, and one that is not imported has no instances."""
    loaded = sys.modules.get(f"langgraph.checkpoint.{module}")
    return isinstance(saver, getattr(loaded, name, ()))


def _file(path: str) -> str:
    """A path alone proves nothing: containers share paths, and a file can be moved aside."""
    if path in ("", ":memory:"):
        return IN_MEMORY
    file = Path(path).resolve()
    return digest([socket.gethostname(), str(file), file.stat().st_ino])
