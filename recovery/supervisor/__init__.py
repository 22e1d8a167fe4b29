"""The public methods, and the loop behind them. Start reading at `loop`."""

from recovery.supervisor.api import Supervisor
from recovery.supervisor.decorator import supervised

__all__ = ["Supervisor", "supervised"]
