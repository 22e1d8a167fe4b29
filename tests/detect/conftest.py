from tests.supervisor.conftest import nodes, supervise  # noqa: F401
