"""Ready checks for `verify=` and `node_checks=`. Each names what is wrong, for the diagnosis."""

from recovery.checks.calls import called
from recovery.checks.grounding import grounded
from recovery.checks.schema import fits

__all__ = ["called", "fits", "grounded"]
