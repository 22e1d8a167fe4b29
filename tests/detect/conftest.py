from tests.supervisor.conftest import supervise  # noqa: F401
