"""Reads other systems' logs as traces, so that any attribution method can diagnose them."""

from recovery.logs.diagnosis import diagnose, failure_of
from recovery.logs.reader import read_log

__all__ = ["diagnose", "failure_of", "read_log"]
