import json
import os
import sys

import pytest
from typer.testing import CliRunner

from recovery.cli.app import app


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path[:])
    # `make test-servers` sets a PostgreSQL URL, which stays.
    if "://" not in os.environ["RECOVERY_DB"]:
        monkeypatch.delenv("RECOVERY_DB")
    return tmp_path


@pytest.fixture
def cli():
    """Runs a command and checks its exit status; with --json, gives the parsed output."""

    def call(*arguments, status=0, stdin=None):
        result = CliRunner().invoke(app, arguments, input=stdin, catch_exceptions=False)
        assert result.exit_code == status, result.output
        if status == 2:
            assert result.stdout == ""
            return result.stderr
        return json.loads(result.stdout) if "--json" in arguments else result.output

    return call
