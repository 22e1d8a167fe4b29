"""These tests need the frameworks, so `make test-frameworks` runs them and `make test` does not."""

import os
import ssl
import tempfile
from importlib.util import find_spec

import pytest

from recovery.intercept import install
from tests.frameworks.shop import ENGINES, FRAMEWORKS, Shop
from tests.intercept.server import ModelServer

# The frameworks must talk to nothing but the tests' own server.
os.environ |= {
    "OPENAI_AGENTS_DISABLE_TRACING": "1",
    "PYDANTIC_AI_NO_BANNER": "1",
    "PYDANTIC_AI_NO_VERSION_CHECK": "1",
    "CREWAI_DISABLE_TELEMETRY": "true",
    "CREWAI_DISABLE_TRACKING": "true",
    "CREWAI_DISABLE_VERSION_CHECK": "true",
    "CREWAI_TRACING_ENABLED": "false",
    "CREWAI_TESTING": "true",
    "CREWAI_STORAGE_DIR": (_storage := tempfile.TemporaryDirectory()).name,
    "OTEL_SDK_DISABLED": "true",
    "HF_HUB_OFFLINE": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
}

# Here a framework is imported after our hooks are set. In the examples it is imported before.
install()

# CrewAI and the others need different releases of the openai SDK, so no environment has them all.
INSTALLED = [name for name in FRAMEWORKS if find_spec(name)]
collect_ignore = [f"test_{name}.py" for name in (*FRAMEWORKS, "smolagents") if not find_spec(name)]


def pytest_generate_tests(metafunc):
    if "framework" in metafunc.fixturenames:
        metafunc.parametrize("framework", INSTALLED)


@pytest.fixture(scope="session")
def running_server():
    with ModelServer() as server, pytest.MonkeyPatch.context() as patch:
        # Each new client would read every root certificate, which is most of a test's time.
        patch.setattr(ssl.SSLContext, "load_verify_locations", lambda *given, **named: None)
        yield server


@pytest.fixture
def server(running_server, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", running_server.openai_url)
    monkeypatch.setenv("OPENAI_API_KEY", "any")
    running_server.reset()
    yield running_server
    assert running_server.refused == []


@pytest.fixture
def shop(server):
    shop = Shop()
    server.answer = shop.model
    return shop


@pytest.fixture(params=ENGINES)
def supervise(request):
    """Runs a function of a task under each engine, and returns the `Run`."""
    return ENGINES[request.param]
