"""Fires faults when a running step reaches their targets, and remembers which ones fired."""

from __future__ import annotations

import threading
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from functools import partial
from typing import Any

from recovery.intercept.scope import ModelPlan, ToolInvocation
from recovery.testing.faults import Fault
from recovery.testing.recordings import recording
from recovery.values import ModelCall, Step

_SEEN = {"model": "Models were called in", "tool": "Tools called", "node": "Nodes that ran"}


class Injector:
    """Applies one test's faults to the nodes, model calls and tool calls of its runs."""

    def __init__(self, faults: Sequence[Fault]) -> None:
        self._faults = faults
        self._fired: dict[Fault, Counter[str]] = {fault: Counter() for fault in faults}
        """How often each fault fired, by run."""
        self._seen: dict[str, set[str]] = defaultdict(set)
        self._lock = threading.Lock()

    def node(self, run_id: str, step: Step) -> None:
        if step.node != "__start__":
            for fault in self._matching("node", ["/".join(step.path), step.node]):
                if self._fires(fault, run_id):
                    raise fault.exception()

    def model_call(
        self, run_id: str, steps: Sequence[Step], call: ModelCall, plan: ModelPlan
    ) -> ModelPlan:
        if plan.model:
            return plan
        names = [name for step in steps for name in ("/".join(step.path), step.node, step.agent)]
        for fault in self._matching("model", names):
            if _is_mended(fault, plan) or not self._fires(fault, run_id):
                continue
            if fault.error is not None:
                return replace(plan, error=fault.exception())
            return replace(plan, stand_in=partial(recording, fault, call))
        return plan

    def tool_call(
        self, run_id: str, invocation: ToolInvocation, run: Callable[[], Any]
    ) -> tuple[ToolInvocation, Callable[[], Any]]:
        """The call, made to raise if it comes to run: one answered from the record does not."""
        raised: list[Exception] = []

        def run_or_raise() -> Any:
            for fault in self._matching("tool", [invocation.name]):
                if self._fires(fault, run_id):
                    raised.append(fault.exception())
                    raise raised[-1]
            return run()

        def started(error: BaseException) -> bool:
            # The supervisor must not know that the tool did nothing: of a real error it would not.
            return bool(raised) or invocation.started(error)

        return replace(invocation, started=started), run_or_raise

    def unfired(self) -> list[str]:
        """A line for each fault that never fired, with the names that it could have had."""
        return [
            f"{fault!r} never fired. {_SEEN[fault.target]}: "
            f"{', '.join(sorted(self._seen[fault.target])) or 'none'}."
            for fault in self._faults
            if not self._fired[fault]
        ]

    def _matching(self, target: str, names: list[str]) -> Iterator[Fault]:
        self._seen[target].add(names[0])
        for fault in self._faults:
            named = (name == fault.name or fnmatchcase(name, fault.name) for name in names)
            if fault.target == target and any(named):
                yield fault

    def _fires(self, fault: Fault, run_id: str) -> bool:
        fired = self._fired[fault]
        with self._lock:
            if fault.times is not None and fired[run_id] >= fault.times:
                return False
            fired[run_id] += 1
            return True


def _is_mended(fault: Fault, plan: ModelPlan) -> bool:
    if fault.error is not None:
        return False
    guided = plan.guidance is not None and fault.until in plan.guidance
    return guided or fault.tool in plan.blocked_tools
