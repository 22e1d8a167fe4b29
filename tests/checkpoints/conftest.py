import pytest

from recovery_checkpoints import RecoverySaver


@pytest.fixture
def path(tmp_path):
    return tmp_path / "store.db"


@pytest.fixture
def saver(path):
    with RecoverySaver(path) as saver:
        yield saver
