"""Runs on many machines: a `Client` submits them to Temporal, and each `Worker` takes some."""

from recovery.errors import require_extra

require_extra("temporal", "A worker or a submitted run", ["temporalio"])

from recovery.temporal.client import Client  # noqa: E402
from recovery.temporal.worker import Worker  # noqa: E402

__all__ = ["Client", "Worker"]
