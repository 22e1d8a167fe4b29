import asyncio

import pytest

from recovery import Supervisor
from tests.intercept.conftest import running_server, server  # noqa: F401
from tests.rerun.desk import Desk
from tests.supervisor.kit import Nodes


@pytest.fixture
def desk():
    return Desk()


@pytest.fixture
def nodes():
    return Nodes()


class Async:
    """A supervisor whose methods go through their async twins."""

    def __init__(self, supervisor):
        self._supervisor = supervisor

    def __getattr__(self, name):
        if twin := getattr(self._supervisor, f"a{name}", None):
            return lambda *args, **options: asyncio.run(twin(*args, **options))
        return getattr(self._supervisor, name)


@pytest.fixture(params=["blocking", "async"])
def supervise(request):
    made = []

    def make(graph, **options):
        made.append(Supervisor(graph, sleep=lambda seconds: None, **options))
        return made[-1] if request.param == "blocking" else Async(made[-1])

    yield make
    for supervisor in made:
        supervisor.close()
