import pytest

from recovery.attribution import Context, Judge, attribute
from tests.attribution.server import Server
from tests.attribution.traces import WRONG


@pytest.fixture
def server():
    server = Server()
    yield server
    server.shutdown()
    server.server_close()


@pytest.fixture
def waits():
    return []


@pytest.fixture
def judge(server, waits):
    def make(model="openai/scripted", **options):
        return Judge(model, api_base=server.url, api_key="test", sleep=waits.append, **options)

    return make


@pytest.fixture
def diagnose(judge):
    default = judge

    def run(trace, method="all-at-once", failure=WRONG, judge=None, **context):
        return attribute(
            trace, failure, Context(method=method, judge=judge or default(), **context)
        )

    return run
