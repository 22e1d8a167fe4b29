import os

import pytest

from recovery.store import open_journal


@pytest.fixture
def path(tmp_path):
    return tmp_path / "store" / "runs.db"


@pytest.fixture
def db(path):
    """`make test-servers` sets a PostgreSQL URL."""
    return os.environ["RECOVERY_DB"] if "://" in os.environ["RECOVERY_DB"] else path


@pytest.fixture
def journal(db):
    journal = open_journal(db)
    yield journal
    journal.close()
