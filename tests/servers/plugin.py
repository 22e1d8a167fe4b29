"""Loaded by `make test-servers`: every test's store is in PostgreSQL, and a skip is a failure."""

import signal
import uuid

import psycopg
import pytest

from benchmarks.fleet.servers import Postgres, Temporal


def pytest_configure():
    """A cancelled job stops its servers too."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)


@pytest.fixture(scope="session")
def postgres():
    with Postgres(fsync="off", max_connections=300) as server:
        yield server


@pytest.fixture(scope="session")
def temporal():
    with Temporal() as server:
        yield server


@pytest.fixture(autouse=True)
def url(postgres, own_database, monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    url = f"{postgres.url}?schema=test_{uuid.uuid4().hex}"
    monkeypatch.setenv("RECOVERY_DB", url)
    yield url
    # Tests that never close their supervisor would use up the server's connections.
    with psycopg.connect(postgres.url) as link:
        link.execute(
            "SELECT pg_terminate_backend(pid) FROM pg_stat_activity"
            " WHERE application_name = 'agent-recovery'"
        )


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    return _fail_if_skipped((yield))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector):
    return _fail_if_skipped((yield))


def _fail_if_skipped(report):
    if report.skipped and not hasattr(report, "wasxfail"):
        report.outcome, report.longrepr = "failed", f"Nothing may be skipped: {report.longrepr}"
    return report
