import pytest

from tests.intercept.server import ModelServer


@pytest.fixture(scope="session")
def running_server():
    with ModelServer() as server:
        yield server


@pytest.fixture
def server(running_server, monkeypatch):
    # A client that is made for a switch of provider finds its address here.
    monkeypatch.setenv("OPENAI_BASE_URL", running_server.openai_url)
    monkeypatch.setenv("OPENAI_API_BASE", running_server.openai_url)
    monkeypatch.setenv("ANTHROPIC_BASE_URL", running_server.anthropic_url)
    monkeypatch.setenv("ANTHROPIC_API_URL", running_server.anthropic_url)
    monkeypatch.setenv("ANTHROPIC_API_BASE", running_server.anthropic_url)
    monkeypatch.setenv("OPENAI_API_KEY", "openai-key-from-environment")
    monkeypatch.setenv("ANTHROPIC_API_KEY", "anthropic-key-from-environment")
    running_server.reset()
    yield running_server
    assert running_server.refused == []


@pytest.fixture(scope="session")
def clients(running_server):
    from tests.intercept.clients import Clients

    return Clients(running_server)
