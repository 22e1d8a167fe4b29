"""Reads other systems' logs as traces, so that any attribution method can diagnose them."""

from recovery.logs.diagnosis import diagnose
from recovery.logs.reader import read_log

__all__ = ["diagnose", "read_log"]
