"""Notices that an attempt has failed: errors, the built-in detectors and users' own."""

from recovery.detect.built_in import Finding
from recovery.detect.errors import describe_error as describe_error
from recovery.detect.errors import failure_from_error as failure_from_error
from recovery.detect.in_log import detect_in_log, findings_in_log

__all__ = ["Finding", "detect_in_log", "findings_in_log"]
