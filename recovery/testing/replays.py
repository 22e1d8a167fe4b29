"""Replays a fixture against today's code."""

from __future__ import annotations

from typing import Any, cast

from recovery.supervisor import Supervisor
from recovery.supervisor.fixtures import FilePath, load
from recovery.values import ReplayResult


def replay(workflow: Any, fixture: FilePath, config: Any = None, **options: Any) -> ReplayResult:
    """As `Supervisor.replay`, of a file that `export` wrote. No database is opened.

    Args:
        workflow: A `Supervisor`, a graph or a supervised function.
        options: `ignore`, and the graph's own, such as `context`.
    """
    return _supervisor(workflow).replay(cast(str, load(fixture)), config, **options)


async def areplay(
    workflow: Any, fixture: FilePath, config: Any = None, **options: Any
) -> ReplayResult:
    """See `replay`."""
    return await _supervisor(workflow).areplay(cast(str, load(fixture)), config, **options)


def assert_replays(workflow: Any, fixture: FilePath, config: Any = None, **options: Any) -> Any:
    """The workflow's output, if it does just what the fixture shows. Else fails with diffs."""
    __tracebackhide__ = True
    result = replay(workflow, fixture, config, **options)
    if result.divergences:
        diffs = "\n\n".join(map(str, result.divergences))
        raise AssertionError(f"The workflow diverges from {fixture}:\n\n{diffs}")
    return result.output


def _supervisor(workflow: Any) -> Supervisor:
    found = getattr(workflow, "supervisor", workflow)
    return found if isinstance(found, Supervisor) else Supervisor(workflow)
