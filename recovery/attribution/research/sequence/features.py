"""What the model sees of each step: its text, its agent, and its position in the run."""

from __future__ import annotations

import math
from collections import Counter
from dataclasses import dataclass

import numpy as np

from recovery.attribution.judge.render import TraceText, clean, cut
from recovery.attribution.research.sequence.embedder import Array, Embed
from recovery.attribution.steps import candidates, requested_tools
from recovery.values import Step, Trace

MOST_STEPS = 1000
TRAITS = 12
_CHARS = 480


@dataclass(frozen=True)
class Encoded:
    """A trace as the network's input arrays, with a row for each step in `steps`."""

    steps: list[int]
    text: Array
    agent: Array
    traits: Array
    same_agent: Array
    blamable: Array


def encode(trace: Trace, embed: Embed) -> Encoded:
    """Of a trace longer than `MOST_STEPS`, both ends."""
    half = MOST_STEPS // 2
    steps = trace.steps[:half] + trace.steps[half:][-half:]
    trace_text, deciding = TraceText(trace), set(candidates(trace))
    outputs = [trace_text.output(step.index) for step in steps]
    agents = [step.agent or step.node for step in steps]
    text = embed([_words(output) for output in outputs])
    task = embed([_words(clean(trace.inputs))])[0]
    likeness = text @ text.T
    visits: Counter[str] = Counter()
    traits = []
    for row, (step, agent) in enumerate(zip(steps, agents, strict=True)):
        following = steps[row + 1 : row + 2]
        traits.append(
            [
                visits[agent] == 0,
                math.log1p(visits[agent]) / 2,
                row == 0,
                row == len(steps) - 1,
                math.log1p(row) / 2,
                row > 0 and agent == agents[row - 1],
                math.log1p(len(outputs[row])) / 2 - 3,
                bool(requested_tools(step)) or any(after.tool_calls for after in following),
                any(map(_has_error, [step, *following])),
                bool(step.goto),
                2 * text[row] @ task - 1,
                2 * likeness[row, :row].max(initial=0) - 1,
            ]
        )
        visits[agent] += 1
    names = np.array(agents)
    blamable = np.array([step.index in deciding for step in steps], dtype=np.float32)
    return Encoded(
        steps=[step.index for step in steps],
        text=text,
        agent=embed([clean(agent).replace("_", " ") for agent in agents]),
        traits=np.array(traits, dtype=np.float32),
        same_agent=(names[:, None] == names[None, :]).astype(np.float32),
        blamable=blamable if blamable.any() else blamable + 1,
    )


def _words(text: str) -> str:
    return cut(text.replace("\\n", " "), _CHARS)


def _has_error(step: Step) -> bool:
    return bool(step.error or any(call.error for call in step.calls))
