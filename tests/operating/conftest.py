import pytest

from tests.cli.conftest import cli, folder  # noqa: F401
from tests.operating.shop import Shop


@pytest.fixture
def shop():
    shop = Shop()
    with shop.supervisor:
        yield shop


@pytest.fixture
def journal(shop):
    with shop.journal() as journal:
        yield journal
