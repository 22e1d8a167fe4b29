"""The built-in detectors. A new one is a file and a line here.

Where two find fault with one step, the one that stands first names the cause.
"""

from recovery.detect.built_in import BuiltIn
from recovery.detect.detectors import (
    call_as_text,
    cut_off,
    empty_reply,
    endless_delegation,
    error_as_answer,
    false_success,
    loop,
    malformed_call,
    missing_answer,
    near_loop,
    out_of_steps,
    refusal,
    repeated_error,
    repetition,
    swallowed_errors,
    unknown_node,
)

_MODULES = (
    repetition,
    call_as_text,
    cut_off,
    refusal,
    malformed_call,
    out_of_steps,
    missing_answer,
    unknown_node,
    repeated_error,
    loop,
    near_loop,
    endless_delegation,
    error_as_answer,
    false_success,
    empty_reply,
    swallowed_errors,
)
DETECTORS: dict[str, BuiltIn] = {module.DETECTOR.name: module.DETECTOR for module in _MODULES}
