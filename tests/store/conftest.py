import pytest

from recovery.store import open_journal


@pytest.fixture
def path(tmp_path):
    return tmp_path / "store" / "runs.db"


@pytest.fixture
def journal(path):
    journal = open_journal(path)
    yield journal
    journal.close()
