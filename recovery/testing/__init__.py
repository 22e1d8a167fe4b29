"""Inject faults into your own graph, unedited, and assert that your policy heals them."""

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

__all__ = [
    "assert_recovered",
    "inject",
    "malformed_call",
    "model_error",
    "node_error",
    "rate_limit",
    "tool_error",
    "wrong_reply",
]
