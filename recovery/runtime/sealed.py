"""A sealed run leaves the world as it is: a replay, or a trial of a stored run.

Where it would act, it gets the recorded result of the same call, or it stops.
"""

from __future__ import annotations

import time
from typing import Any

from recovery.intercept.scope import ToolInvocation, current_scope
from recovery.runtime.effect_spec import EffectSpec, node_spec
from recovery.runtime.halt import Halt
from recovery.runtime.running_step import Host, RunningStep
from recovery.runtime.tool_guard import enclosing_calls
from recovery.values import ModelCall


def play(scope: RunningStep, invocation: ToolInvocation, node: EffectSpec | None) -> list[Any]:
    """A replay's answer to a call, in a list. Empty for a node that is only checked."""
    playback = scope.recorder.session.hooks.playback
    assert playback is not None
    scope.check_may_go_on()
    scope.enlist()
    with scope.stopping_on_halt():
        if node is not None:
            recorded = playback.node(scope.step, acts=True) if node.guarded else []
            return [*map(scope.fit_to_state, recorded)]
        order = scope.next_order()
        old, writes = playback.tool_call(scope.step, invocation, order)
        if writes:
            scope.send(writes)
        fields = {"order": order, "outcome": "replayed", "started_at": time.time()}
        scope.add_call(old.model_copy(update=fields))
        return [scope.fit_to_state(playback.result_of(scope.step, old, invocation))]


def refuse_act(scope: RunningStep, what: str) -> None:
    """Stop a request or a process, unless it lies in a tool or a node that only reads."""
    session = scope.recorder.session
    nodes = (node_spec(session, each.step.path).effect for each in scope.lineage())
    if any(call.only_reads for call in enclosing_calls(scope.recorder)) or "none" in nodes:
        return
    with scope.stopping_on_halt():
        if playback := session.hooks.playback:
            playback.act(scope.step, what)
        raise Halt.would_act(what)


def unseen_act(scope: RunningStep, call: ModelCall) -> Halt | None:
    """Why the reply must not be used: the workflow would run a tool that we cannot answer for."""
    playback = scope.recorder.session.hooks.playback
    for name in scope.recorder.unseen.unguarded(scope.step, call):
        if playback is None:
            return Halt.would_act(name)
        if not playback.can_answer(scope.step, name):
            return Halt.cannot_replay(name)
    return None


def refuse_inner_run() -> None:
    """A supervised run inside a sealed one would call models, and write its own thread."""
    scope = current_scope.get()
    if isinstance(scope, Host) and scope.recorder.session.is_sealed:
        name = scope.step.node if isinstance(scope, RunningStep) else "the function"
        scope.recorder.stop(Halt(f"{name} starts a supervised run of its own"))
