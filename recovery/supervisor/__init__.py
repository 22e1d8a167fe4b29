"""The public methods, and the loop behind them. Start reading at `loop`."""

from recovery.supervisor.api import Supervisor

__all__ = ["Supervisor"]
