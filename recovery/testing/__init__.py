"""Test your own workflow, unedited: inject faults into it, or replay a recorded run."""

from recovery.supervisor.fixtures import export
from recovery.testing.assertions import assert_recovered
from recovery.testing.faults import (
    malformed_call,
    model_error,
    node_error,
    rate_limit,
    tool_error,
    wrong_reply,
)
from recovery.testing.injection import inject
from recovery.testing.replays import areplay, assert_replays, replay

__all__ = [
    "areplay",
    "assert_recovered",
    "assert_replays",
    "export",
    "inject",
    "malformed_call",
    "model_error",
    "node_error",
    "rate_limit",
    "replay",
    "tool_error",
    "wrong_reply",
]
