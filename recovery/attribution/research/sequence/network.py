"""The network: a bidirectional gated recurrence, attention that knows who spoke, and a score.

As in StepFinder, a step gains from an abrupt change in the state and loses from lateness, and
next-state prediction is a second training signal. Ours is far smaller, to suit a hundred examples;
it also reads a dozen structural traits, and learns the sizes of the bonus and the penalty.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import autograd.numpy as anp  # type: ignore[import-untyped]
import numpy as np

from recovery.attribution.research.sequence.embedder import Array
from recovery.attribution.research.sequence.features import TRAITS, Encoded

Weights = dict[str, Any]
"""Arrays, or autograd's stand-ins for them while a gradient is taken."""

WIDTH = 8
_NEVER = -1e4


@dataclass(frozen=True)
class Batch:
    """Traces padded to one length. `present` is 0 on the padding."""

    text: Array
    agent: Array
    traits: Array
    same_agent: Array
    blamable: Array
    present: Array


def batch(traces: Sequence[Encoded]) -> Batch:
    longest = max(len(trace.steps) for trace in traces)

    def stack(arrays: list[Array], axes: int = 1) -> Array:
        return np.stack(
            [
                np.pad(a, [(0, (longest - len(a)) * (axis < axes)) for axis in range(a.ndim)])
                for a in arrays
            ]
        )

    return Batch(
        # What all of a trace's steps share is its topic, which says nothing of the fault.
        text=stack([trace.text - trace.text.mean(axis=0) for trace in traces]),
        agent=stack([trace.agent - trace.agent.mean(axis=0) for trace in traces]),
        traits=stack([trace.traits for trace in traces]),
        same_agent=stack([trace.same_agent for trace in traces], axes=2),
        blamable=stack([trace.blamable for trace in traces]),
        present=stack([np.ones_like(trace.blamable) for trace in traces]),
    )


def shapes(embedding: int) -> dict[str, tuple[int, ...]]:
    return {
        "text": (embedding, WIDTH),
        "agent": (embedding, WIDTH),
        "traits": (TRAITS, WIDTH),
        "gate": (WIDTH, 2 * WIDTH),
        "update": (WIDTH, 2 * WIDTH),
        "query": (2 * WIDTH, WIDTH),
        "key": (2 * WIDTH, WIDTH),
        "next": (WIDTH, WIDTH),
        "score": (5 * WIDTH + TRAITS,),
        "kinship": (1,),
        "surprise": (1,),
        "lateness": (1,),
    }


def forward(weights: Weights, traces: Batch) -> tuple[Any, Any]:
    """Each step's log-probability of being the cause, and the next-state prediction error."""
    present = traces.present[..., None]
    read = anp.tanh(
        anp.dot(traces.text, weights["text"])
        + anp.dot(traces.agent, weights["agent"])
        + anp.dot(traces.traits, weights["traits"])
    )
    gate = present * (1 + anp.tanh(anp.dot(read, weights["gate"]))) / 2
    update = gate * anp.tanh(anp.dot(read, weights["update"]))
    past = _recur(1 - gate[..., :WIDTH], update[..., :WIDTH])
    future = _recur(1 - gate[:, ::-1, WIDTH:], update[:, ::-1, WIDTH:])[:, ::-1]
    state = anp.concatenate([past, future], axis=-1)

    keys = anp.swapaxes(anp.dot(state, weights["key"]), 1, 2)
    affinity = anp.matmul(anp.dot(state, weights["query"]), keys) / WIDTH**0.5
    affinity += weights["kinship"] * traces.same_agent + _NEVER * (1 - traces.present[:, None])
    attended = anp.matmul(anp.exp(_log_softmax(affinity)), state)

    change = anp.sqrt(anp.sum((past - _delay(past, 1, 0.0)) ** 2, axis=-1) + 1e-6)
    lateness = np.cumsum(traces.present, axis=1) / traces.present.sum(axis=1, keepdims=True)
    seen = anp.concatenate([read, state, attended, traces.traits], axis=-1)
    scores = anp.dot(seen, weights["score"]) + _NEVER * (1 - traces.blamable)
    scores += weights["surprise"] * change - weights["lateness"] * lateness

    missed = (anp.dot(_delay(past, 1, 0.0), weights["next"]) - read) * present
    return _log_softmax(scores), anp.sum(missed**2) / (present.sum() * WIDTH)


def _recur(keep: Any, add: Any) -> Any:
    """state[t] = keep[t] * state[t - 1] + add[t], in log(length) passes over the whole array."""
    reach = 1
    while reach < keep.shape[1]:
        add = add + keep * _delay(add, reach, 0.0)
        keep = keep * _delay(keep, reach, 1.0)
        reach *= 2
    return add


def _delay(values: Any, steps: int, fill: float) -> Any:
    start = np.full((values.shape[0], steps, values.shape[2]), fill, dtype=np.float32)
    return anp.concatenate([start, values[:, :-steps]], axis=1)


def _log_softmax(scores: Any) -> Any:
    shifted = scores - anp.max(scores, axis=-1, keepdims=True)
    return shifted - anp.log(anp.sum(anp.exp(shifted), axis=-1, keepdims=True))
