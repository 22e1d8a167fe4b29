"""Trained weights as an attributor, and their file."""

from __future__ import annotations

import io
import os
import zipfile
from dataclasses import dataclass

import numpy as np

from recovery.attribution.context import Context
from recovery.attribution.evidence import evidence
from recovery.attribution.judge.opinion import ranked
from recovery.attribution.judge.render import TraceText
from recovery.attribution.research.sequence import embedder
from recovery.attribution.research.sequence.features import MOST_STEPS, encode
from recovery.attribution.research.sequence.network import Weights, batch, forward, shapes
from recovery.attribution.steps import is_live
from recovery.errors import UsageError
from recovery.values import Category, Diagnosis, Failure, Suspect, Trace

_VERSION = 1
_MOST_SUSPECTS = 5
# The best step must be this many times likelier than a blind pick among three or more.
_LEAST_LIFT = 1.1


@dataclass(frozen=True)
class SequenceModel:
    """An `Attributor`: the average of several networks over one embedder."""

    members: list[Weights]
    embedder: str

    def probabilities(self, trace: Trace) -> dict[int, float]:
        """For each step that can be blamed, its chance of being the cause."""
        encoded = encode(trace, embedder.load_embedder(self.embedder))
        if encoded.text.shape[1] != len(self.members[0]["text"]):
            raise UsageError(
                f"These weights were trained on {self.embedder}, whose vectors have another size. "
                "Unset RECOVERY_EMBEDDER, or point it at a copy of that embedder."
            )
        one = batch([encoded])
        mean = np.mean([np.exp(forward(weights, one)[0][0]) for weights in self.members], axis=0)
        rows = np.flatnonzero(encoded.blamable)
        return {encoded.steps[row]: min(1.0, float(mean[row])) for row in rows}

    def __call__(self, trace: Trace, failure: Failure, context: Context) -> Diagnosis:
        chances = self.probabilities(trace)
        best = sorted(chances, key=lambda step: -chances[step])[:_MOST_SUSPECTS]
        ranking = evidence(trace, failure, context)
        if len(chances) > 2 and chances[best[0]] * len(chances) < _LEAST_LIFT:
            if not is_live(trace):
                return Diagnosis(method="sequence", abstained="No step stands out.")
            warning = "No step stands out to the sequence model. The evidence ranking stands."
            return ranking.model_copy(update={"warnings": [*ranking.warnings, warning]})
        trace_text = TraceText(trace)
        known = {
            ranked_suspect.step: ranked_suspect for ranked_suspect in reversed(ranking.suspects)
        }
        suspects = [_suspect(trace_text, step, chances[step], known.get(step)) for step in best]
        warnings = []
        if len(trace.steps) > MOST_STEPS:
            warnings.append(f"Only the first and last {MOST_STEPS // 2} steps were scored.")
        fallbacks = ranking.suspects if is_live(trace) else []
        return Diagnosis(
            method="sequence", suspects=ranked([*suspects, *fallbacks]), warnings=warnings
        )

    def dump(self) -> bytes:
        arrays = {
            name: np.stack([member[name] for member in self.members]).astype(np.float16)
            for name in self.members[0]
        }
        file = io.BytesIO()
        np.savez_compressed(
            file, allow_pickle=False, version=_VERSION, embedder=self.embedder, **arrays
        )
        return file.getvalue()

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> SequenceModel:
        try:
            with np.load(path, allow_pickle=False) as file:
                count, embedding, _ = file["text"].shape
                expected = shapes(embedding)
                arrays = {name: file[name].astype(np.float32) for name in expected}
                fits = all(arrays[name].shape == (count, *expected[name]) for name in expected)
                if count and fits and file["version"] == _VERSION:
                    members = [{name: arrays[name][i] for name in arrays} for i in range(count)]
                    return cls(members, str(file["embedder"]))
            why = "another version wrote it"
        except OSError as error:
            why = str(error.strerror)
        except (ValueError, KeyError, TypeError, EOFError, zipfile.BadZipFile):
            why = "it holds no sequence weights"
        raise UsageError(
            f"{path} cannot be used: {why}. Set RECOVERY_SEQUENCE_WEIGHTS to a file that "
            "`recovery train sequence` wrote, or unset it."
        )


def _suspect(
    trace_text: TraceText, index: int, chance: float, ranked_suspect: Suspect | None
) -> Suspect:
    """The model only locates the fault; what kind it is comes from evidence."""
    reason = f"The sequence model gives this step a {chance:.0%} chance of being the cause."
    excerpt = tuple(filter(None, [trace_text.excerpt(index)]))
    if ranked_suspect:
        return ranked_suspect.model_copy(
            update={
                "confidence": chance,
                "reason": f"{reason} {ranked_suspect.reason}",
                "evidence": ranked_suspect.evidence or excerpt,
            }
        )
    step = trace_text.trace.steps[index]
    return Suspect(
        step=index,
        agent=step.agent or step.node,
        category=Category.UNKNOWN,
        reason=reason,
        confidence=chance,
        evidence=excerpt,
    )
