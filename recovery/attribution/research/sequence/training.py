"""Fits the sequence model. When to stop is chosen on a held-out part of the training examples."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from autograd import grad  # type: ignore[import-untyped]

from recovery.attribution.examples import Example
from recovery.attribution.research.sequence import embedder
from recovery.attribution.research.sequence.features import Encoded, encode
from recovery.attribution.research.sequence.model import SequenceModel
from recovery.attribution.research.sequence.network import Batch, Weights, batch, forward, shapes
from recovery.errors import UsageError
from recovery.values.plain import digest

MEMBERS = 4
_MOST_EPOCHS = 60
_PATIENCE = 8
_BATCH = 16
_RATE = 0.01
_DROPOUT = 0.3
_NEXT_STATE = 0.1
_DECAY = 1e-3
# The text and agent matrices are nearly all of the weights, and could memorise every example.
_EMBEDDING_DECAY = 1e-2

_Labelled = tuple[Encoded, int]
_Batches = list[tuple[Batch, list[int]]]


def train(
    examples: Sequence[Example], embedder_name: str = embedder.DEFAULT_EMBEDDER, seed: int = 0
) -> SequenceModel:
    """Each member of the ensemble holds out its own share of the questions."""
    embed = embedder.load_embedder(embedder_name)
    by_group: dict[str, list[_Labelled]] = {}
    for example in examples:
        encoded = encode(example.trace, embed)
        rows = [row for row, step in enumerate(encoded.steps) if step == example.step]
        if rows and encoded.blamable[rows[0]]:
            by_group.setdefault(example.group, []).append((encoded, rows[0]))
    if len(by_group) < MEMBERS:
        raise UsageError(
            f"Training needs failures on at least {MEMBERS} different inputs, each blamed on a "
            f"step with a model call, and there are {len(by_group)}. Add labelled logs or runs."
        )
    groups = [by_group[group] for group in sorted(by_group, key=digest)]
    members = []
    for member in range(MEMBERS):
        held_out = [one for group in groups[member::MEMBERS] for one in group]
        rest = [one for n, group in enumerate(groups) if n % MEMBERS != member for one in group]
        members.append(_fit(rest, held_out, np.random.default_rng([seed, member])))
    return SequenceModel(members, embedder_name)


def _fit(
    training: list[_Labelled], held_out: list[_Labelled], random: np.random.Generator
) -> Weights:
    batches, checks = _batches(training), _batches(held_out)
    weights: Weights = {
        name: (random.normal(size=shape) * (len(shape) - 1) / shape[0] ** 0.5).astype(np.float32)
        for name, shape in shapes(training[0][0].text.shape[1]).items()
    }
    weights["lateness"] += 1
    optimiser = _Adam()
    best, best_loss, best_epoch = weights, _held_out_loss(weights, checks), 0
    for epoch in range(1, _MOST_EPOCHS + 1):
        for index in random.permutation(len(batches)):
            traces, causes = batches[index]
            noisy = replace(
                traces, text=_drop(traces.text, random), agent=_drop(traces.agent, random)
            )
            weights = optimiser.step(weights, grad(_loss)(weights, noisy, causes))
        if (loss := _held_out_loss(weights, checks)) < best_loss:
            best, best_loss, best_epoch = weights, loss, epoch
        elif epoch - best_epoch >= _PATIENCE:
            break
    return best


def _batches(labelled: list[_Labelled]) -> _Batches:
    """Traces of like length go together, which wastes the least on padding."""
    ordered = sorted(labelled, key=lambda one: len(one[0].steps))
    parts = [ordered[start : start + _BATCH] for start in range(0, len(ordered), _BATCH)]
    return [(batch([trace for trace, _ in part]), [row for _, row in part]) for part in parts]


def _drop(values: embedder.Array, random: np.random.Generator) -> embedder.Array:
    kept = random.random(values.shape, dtype=np.float32) >= _DROPOUT
    return values * kept / np.float32(1 - _DROPOUT)


def _loss(weights: Weights, traces: Batch, causes: list[int]) -> Any:
    log_chances, next_state_error = forward(weights, traces)
    decay = sum(
        (_EMBEDDING_DECAY if name in ("text", "agent") else _DECAY) * (values**2).sum()
        for name, values in weights.items()
    )
    surprise = -log_chances[np.arange(len(causes)), np.array(causes)].sum() / _BATCH
    return surprise + _NEXT_STATE * next_state_error + decay


def _held_out_loss(weights: Weights, batches: _Batches) -> float:
    return -sum(
        float(forward(weights, traces)[0][np.arange(len(causes)), causes].sum())
        for traces, causes in batches
    )


class _Adam:
    """The Adam optimiser, a step at a time. autograd's own cannot stop early."""

    def __init__(self) -> None:
        self._steps = 0
        self._mean: Weights = {}
        self._square: Weights = {}

    def step(self, weights: Weights, slopes: Weights) -> Weights:
        self._steps += 1
        rate = _RATE * (1 - 0.999**self._steps) ** 0.5 / (1 - 0.9**self._steps)
        moved = {}
        for name, slope in slopes.items():
            mean = self._mean[name] = 0.9 * self._mean.get(name, 0) + 0.1 * slope
            square = self._square[name] = 0.999 * self._square.get(name, 0) + 0.001 * slope**2
            moved[name] = (weights[name] - rate * mean / (square**0.5 + 1e-8)).astype(np.float32)
        return moved
