import gc
import os
import shutil
import zlib
from pathlib import Path

import pytest

os.environ["LITELLM_LOCAL_MODEL_COST_MAP"] = "True"
os.environ["LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS"] = "True"
os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
os.environ["LANGSMITH_TRACING"] = "false"

DRIVERS = ("sync", "async", "stream", "astream")


def pytest_addoption(parser):
    parser.addoption(
        "--one-driver",
        action="store_true",
        help="run each test of the `supervise` fixture with one of its four drivers",
    )


def pytest_configure():
    """The SDKs define a million objects, which the garbage collector would keep scanning."""
    gc.set_threshold(50_000)


def pytest_collection_finish():
    gc.freeze()


def pytest_sessionfinish():
    gc.freeze()


def pytest_collection_modifyitems(config, items):
    if config.getoption("--one-driver"):
        config.hook.pytest_deselected(items=list(filter(_has_other_driver, items)))
        items[:] = [item for item in items if not _has_other_driver(item)]


def _has_other_driver(item):
    """A test's name picks its driver, so that a suite still covers all four."""
    driver = item.callspec.params.get("supervise") if hasattr(item, "callspec") else None
    if driver not in DRIVERS:
        return False
    return driver != DRIVERS[zlib.crc32(item.originalname.encode()) % len(DRIVERS)]


@pytest.fixture(autouse=True)
def own_database(tmp_path, monkeypatch):
    """No test sees the developer's database or judge."""
    monkeypatch.setenv("RECOVERY_DB", str(tmp_path / "default-runs.db"))
    monkeypatch.delenv("RECOVERY_MODEL", raising=False)


@pytest.fixture
def public_data():
    """The folder of public data sets, which the repository does not hold."""
    if not (folder := os.environ.get("RECOVERY_TEST_DATA")):
        pytest.skip("set RECOVERY_TEST_DATA to the folder of public data sets")
    return Path(folder)


@pytest.fixture
def unprivileged():
    """The start of a command that must obey file modes, which do not bind root.

    Root stays root and loses only that power, since another user may not read its clone.
    """
    if os.geteuid() != 0:
        return []
    if not shutil.which("setpriv"):
        pytest.skip("file modes bind root only under util-linux's setpriv")
    return ["setpriv", "--bounding-set=-dac_override", "--inh-caps=-dac_override"]
