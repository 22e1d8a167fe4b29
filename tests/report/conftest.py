import pytest

from recovery.report import render
from tests.report import runs


@pytest.fixture(scope="session")
def long_page():
    return render(runs.debate(1000))
