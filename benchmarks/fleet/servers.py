"""Throwaway PostgreSQL, PgBouncer and Temporal servers on loopback, for tests and benchmarks.

`python -m benchmarks.fleet.servers` starts PostgreSQL and Temporal, prints their settings and
runs until Ctrl-C.
"""

from __future__ import annotations

import os
import secrets
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, Self, TypeVar

T = TypeVar("T")
ROOT = Path(__file__).parents[2]
PATIENCE_SECONDS = 180


def wait_until(
    condition: Callable[[], T | None], what: str, seconds: float = PATIENCE_SECONDS
) -> T:
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"Waited {seconds:g} seconds for {what}.")
        time.sleep(0.1)
    return result


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


def _program(name: str, *folders: Path) -> Path:
    path = os.pathsep.join([*map(str, folders), os.environ.get("PATH", "")])
    if found := shutil.which(name, path=path):
        return Path(found).resolve()
    raise FileNotFoundError(f"{name} is not installed. Run .ci/install-servers.")


class _Server:
    """A server process on a free port, with a temporary folder of its own."""

    stop_signal = signal.SIGINT
    process: subprocess.Popen[bytes] | None = None

    def __init__(self) -> None:
        self.folder = Path(tempfile.mkdtemp(prefix="recovery-server-"))
        self.port = free_port()

    def __enter__(self) -> Self:
        try:
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *exception: object) -> None:
        self.stop()
        shutil.rmtree(self.folder, ignore_errors=True)

    def start(self) -> None:
        raise NotImplementedError

    def stop(self, how: signal.Signals | None = None) -> None:
        if self.process is not None:
            self.process.send_signal(how or self.stop_signal)
            try:
                self.process.wait(PATIENCE_SECONDS)
            finally:
                self.process.kill()
                self.process = None

    def _unprivileged(self) -> dict[str, Any]:
        """Options for `subprocess`, since PostgreSQL and PgBouncer refuse to run as root."""
        if os.geteuid() != 0:
            return {"cwd": self.folder}
        shutil.chown(self.folder, "postgres")
        return {"cwd": self.folder, "user": "postgres"}

    def _launch(self, command: list[Any], probe: list[Any], **options: Any) -> None:
        log = self.folder / "log"
        with log.open("ab") as output:
            process = subprocess.Popen(command, stdout=output, stderr=output, **options)
        self.process = process

        def is_ready() -> bool:
            if process.poll() is not None:
                raise RuntimeError(f"{command[0]} ended:\n{log.read_text()[-2000:]}")
            return subprocess.run(probe, capture_output=True).returncode == 0

        wait_until(is_ready, f"{command[0]} to start")


class Postgres(_Server):
    """A PostgreSQL server. `settings` are its own, such as `fsync="off"`."""

    def __init__(self, **settings: object) -> None:
        debian = sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True)
        self._programs = _program("initdb", *debian).parent
        super().__init__()
        self.password = secrets.token_hex(8)
        self._settings = {
            "listen_addresses": "127.0.0.1",
            "port": self.port,
            "unix_socket_directories": "",
            **settings,
        }
        self._as_owner = self._unprivileged()

    @property
    def url(self) -> str:
        return self.url_at(self.port)

    def url_at(self, *ports: int) -> str:
        hosts = ",".join(f"127.0.0.1:{port}" for port in ports)
        return f"postgresql://agents:{self.password}@{hosts}/postgres"

    def start(self) -> None:
        data = self.folder / "data"
        if not data.exists():
            (self.folder / "password").write_text(self.password)
            (self.folder / "password").chmod(0o644)
            options = "-U agents --pwfile password -A scram-sha-256 -E UTF8 --no-locale --no-sync"
            command = [str(self._programs / "initdb"), "-D", str(data), *options.split()]
            subprocess.run(command, check=True, stdout=subprocess.DEVNULL, **self._as_owner)
        settings = [f"--{name}={value}" for name, value in self._settings.items()]
        self._launch(
            [self._programs / "postgres", "-D", data, *settings],
            self.probe(self.port),
            **self._as_owner,
        )

    def probe(self, port: int) -> list[Any]:
        return [self._programs / "pg_isready", "-h", "127.0.0.1", "-p", str(port), "-U", "agents"]

    def standby(self) -> Postgres:
        """A streaming replica of this server, which is still to be started."""
        standby = Postgres(fsync="off")
        standby.password = self.password
        options = ["-d", self.url, "-D", "data", "-R", "--checkpoint=fast", "--no-sync"]
        subprocess.run(
            [self._programs / "pg_basebackup", *options], check=True, **standby._as_owner
        )
        return standby

    def crash(self) -> None:
        """Stop with no checkpoint, so that the next start has to replay the log."""
        self.stop(signal.SIGQUIT)


class PgBouncer(_Server):
    """A pooler in front of a server. `settings` are its own, such as `pool_mode="session"`."""

    # It keeps no state, and its gentler signals differ by version or wait for clients.
    stop_signal = signal.SIGKILL

    def __init__(self, postgres: Postgres, **settings: object) -> None:
        self._program = _program("pgbouncer", Path("/usr/sbin"))
        super().__init__()
        self._postgres = postgres
        self.url = postgres.url_at(self.port)
        self._settings = {
            "listen_addr": "127.0.0.1",
            "listen_port": self.port,
            "unix_socket_dir": "",
            "auth_type": "plain",
            "auth_file": "users",
            **settings,
        }

    def start(self) -> None:
        lines = ["[databases]", f"postgres = host=127.0.0.1 port={self._postgres.port}"]
        lines += ["[pgbouncer]", *(f"{name} = {value}" for name, value in self._settings.items())]
        files = {"users": f'"agents" "{self._postgres.password}"', "ini": "\n".join(lines)}
        for name, text in files.items():
            (self.folder / name).write_text(text + "\n")
            (self.folder / name).chmod(0o644)
        self._launch(
            [self._program, "ini"], self._postgres.probe(self.port), **self._unprivileged()
        )


class Temporal(_Server):
    """Temporal's development server, which keeps its state in memory."""

    def __init__(self) -> None:
        self.program = _program("temporal", ROOT / ".servers/bin")
        super().__init__()
        self.address = f"127.0.0.1:{self.port}"

    def start(self) -> None:
        options = f"--headless --ip 127.0.0.1 --port {self.port} --log-level error"
        self._launch(
            [self.program, "server", "start-dev", *options.split()],
            [self.program, "workflow", "count", "--address", self.address],
        )


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt), Postgres() as postgres, Temporal() as temporal:
        print(f"export RECOVERY_DB={postgres.url} TEMPORAL_ADDRESS={temporal.address}", flush=True)
        signal.pause()
