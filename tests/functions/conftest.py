from tests.intercept.conftest import running_server, server  # noqa: F401
