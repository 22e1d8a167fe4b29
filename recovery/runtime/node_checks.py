"""Checks attached to single nodes, so that a fault is caught where it happens."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from fnmatch import fnmatchcase
from typing import Any

from recovery.intercept.scope import current_scope
from recovery.policy.model import matches, node_names
from recovery.runtime.checks import Check
from recovery.runtime.halt import Halt
from recovery.runtime.scope import StepScope
from recovery.values import Failure, Verdict


def checks_for(checks: Mapping[str, Sequence[Check]], path: tuple[str, ...]) -> list[Check]:
    names = node_names(path) if checks and path[-1] != "__start__" else []
    matching = (
        own for pattern, own in checks.items() if any(fnmatchcase(name, pattern) for name in names)
    )
    return [check for own in matching for check in own]


def unmatched(patterns: Iterable[str], paths: Iterable[tuple[str, ...]]) -> list[str]:
    """The patterns that name none of these nodes."""
    names = {name for path in paths for name in node_names(path)}
    return [each for each in patterns if not any(matches(each, name) for name in names)]


def check_node(scope: StepScope, result: Any, checks: Sequence[Check]) -> None:
    """Blocks. A failed check stops the attempt before anything uses the result."""
    services = scope.recorder.services
    with _checking(scope):
        _conclude(scope, [check(result, services.extras, services.bridge) for check in checks])


async def acheck_node(scope: StepScope, result: Any, checks: Sequence[Check]) -> None:
    services = scope.recorder.services
    with _checking(scope):
        _conclude(scope, [await c.acall(result, services.extras, services.bridge) for c in checks])


@contextmanager
def _checking(scope: StepScope) -> Iterator[None]:
    # A check's own model calls are not the node's, to be guided or replayed.
    token = current_scope.set(None)
    try:
        yield
    except Halt as bug:
        if not scope.recorder.session.observing:
            scope.stop(bug)
        scope.warn(bug.reason)
    finally:
        current_scope.reset(token)


def _conclude(scope: StepScope, verdicts: list[Verdict]) -> None:
    services, step = scope.recorder.services, scope.step
    step.checks += verdicts
    if failed := [verdict for verdict in verdicts if not verdict.passed]:
        message = "\n".join(verdict.message for verdict in failed if verdict.message)
        failure = Failure(kind="verifier", message=message, step=step.index)
        if not services.session.observing:
            scope.stop(failure)
        scope.recorder.notice(failure)
