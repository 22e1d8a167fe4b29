import os

import pytest

os.environ["LITELLM_LOCAL_MODEL_COST_MAP"] = "True"
os.environ["LANGSMITH_TRACING"] = "false"


@pytest.fixture(autouse=True)
def own_database(tmp_path, monkeypatch):
    """No test sees the developer's database or judge."""
    monkeypatch.setenv("RECOVERY_DB", str(tmp_path / "default-runs.db"))
    monkeypatch.delenv("RECOVERY_MODEL", raising=False)
