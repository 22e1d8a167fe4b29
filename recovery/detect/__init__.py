"""Notices that an attempt has failed: errors, loops, malformed calls and users' own detectors."""

from recovery.detect.errors import describe_error, failure_from_error
from recovery.detect.watch import Detector, Watch, detect_in_log

__all__ = ["Detector", "Watch", "describe_error", "detect_in_log", "failure_from_error"]
