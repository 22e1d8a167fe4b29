"""Shows a trace to a judge in any number of characters.

All text from the trace is masked and stands on one line between «marks», so that it can pass
neither for a step's heading nor for our own words.

Long texts lose their middles, and the steps in question lose the least. If a line a step is still
too much, steps are left out evenly and the gaps are marked.
"""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from recovery.masking import mask, mask_data
from recovery.values import Message, ModelCall, Step, ToolCall, Trace

Part = tuple[str, str]
"""A label of ours, and masked text from the trace."""

_LONGEST_PART = 100_000
_LEAST_TEXT = 36
_LAST_ITEMS = 20
_LAST_MESSAGES = 3
_UNLOGGED = "(unknown: the log does not hold it)"
_ONE_LINE = str.maketrans(
    {"«": '"', "»": '"', "\t": " ", "\r": None}
    | dict.fromkeys("\n\v\f\x1c\x1d\x1e\x85\u2028\u2029", "\\n")
)
_UNPRINTABLE = re.compile("[\x00-\x08\x0e-\x1b\x7f\ud800-\udfff]")


def clean(value: Any) -> str:
    """Any JSON data as masked text on one line."""
    if not isinstance(value, str):
        value = json.dumps(mask_data(value), ensure_ascii=False, default=str)
    text = cut(mask(value.strip()), _LONGEST_PART)
    return _UNPRINTABLE.sub("?", text.translate(_ONE_LINE))


def cut(text: str, chars: int) -> str:
    """At most `chars` characters, from both ends: conclusions and errors tend to come last."""
    if len(text) <= chars:
        return text
    tail = (chars - 1) // 3 if chars >= 60 else 0
    return f"{text[: max(0, chars - 1 - tail)]}…{text[len(text) - tail :]}"


def quote(value: Any, chars: int) -> str:
    return f"«{cut(clean(value), chars)}»"


def name(text: str) -> str:
    """The name of an agent, a node, a tool or a key, safe to show without marks."""
    return cut(re.sub(r"[^\w ./()>-]", "_", clean(text)), 40)


def share(lengths: Sequence[int], weights: Sequence[float], total: int) -> list[int]:
    """Divide `total` by weight, giving nobody more than its length."""
    given = [0] * len(lengths)
    weight_left = sum(weights)
    for i in sorted(range(len(lengths)), key=lambda i: lengths[i] / weights[i]):
        given[i] = max(0, min(lengths[i], total, round(total * weights[i] / weight_left)))
        total -= given[i]
        weight_left = max(weight_left - weights[i], 1e-9)
    return given


class TraceText:
    """A trace as text. Each step is a heading and labelled parts, which shrink to fit."""

    def __init__(self, trace: Trace) -> None:
        self.trace = trace
        said: set[str] = set()
        self._parts = [_parts(step, said) for step in trace.steps]
        self._headings = [_heading(step) for step in trace.steps]
        self._lengths = [sum(map(_length, parts)) for parts in self._parts]

    @property
    def chars(self) -> int:
        """The room that the whole trace takes uncut."""
        return sum(self._lengths) + sum(len(heading) + 1 for heading in self._headings)

    def text(self, step: int) -> str:
        return " ".join(text for _, text in self._parts[step])

    def output(self, step: int) -> str:
        """What the step did, without what it was given."""
        return " ".join(part[1] for part in self._parts[step] if _importance(part) > 1)

    def excerpt(self, step: int) -> str:
        """A few of the step's own words."""
        return cut(max(self._parts[step], key=_importance, default=("", ""))[1], 200)

    def grep(self, words: str) -> Iterator[tuple[int, str]]:
        """Each step that holds these very words, in any case, with the text around them."""
        if not (wanted := clean(words)):
            return
        pattern = re.compile(re.escape(wanted), re.IGNORECASE)
        for step in range(len(self._parts)):
            if found := pattern.search(text := self.text(step)):
                yield step, text[max(0, found.start() - 100) : found.end() + 140]

    def render(
        self,
        chars: int,
        steps: Sequence[int] | None = None,
        weights: Mapping[int, float] | None = None,
    ) -> str:
        """The steps in at most `chars` characters, shared by weight (1 unless given).

        When there is no room even for a line each, the lightest steps are left out.
        """
        wanted = list(range(len(self._parts)) if steps is None else steps)
        weight = {step: (weights or {}).get(step, 1.0) for step in wanted}
        # The heaviest steps must stay readable, however many others there are.
        heavy = sum(self._lengths[step] for step in wanted if weight[step] > 1)
        shown = self._choose(wanted, weight, chars - min(heavy, chars // 2))
        gaps = _gaps(wanted, shown)
        least = [min(self._lengths[step], _LEAST_TEXT) for step in shown]
        fixed = sum(len(self._headings[step]) + 1 for step in shown) + sum(map(len, gaps.values()))
        more = share(
            [self._lengths[step] - floor for step, floor in zip(shown, least, strict=True)],
            [weight[step] for step in shown],
            chars - fixed - sum(least),
        )
        lines = [
            f"{gaps.get(step, '')}{self._headings[step]}{self._body(step, floor + extra)}\n"
            for step, floor, extra in zip(shown, least, more, strict=True)
        ]
        return "".join([*lines, gaps.get(None, "")]).rstrip()[: max(0, chars)]

    def _choose(self, wanted: list[int], weight: dict[int, float], chars: int) -> list[int]:
        cost = {
            step: len(self._headings[step]) + 1 + min(self._lengths[step], _LEAST_TEXT)
            for step in wanted
        }
        if not wanted or sum(cost.values()) <= chars:
            return wanted
        ends = {*wanted[:2], *wanted[-2:]}
        # Multiples of high powers of two come first, which spreads the choice evenly.
        order = sorted(wanted, key=lambda i: (-weight[i], i not in ends, -(i & -i), i))
        chosen: list[int] = []
        gap = len(_gap(len(wanted)))
        for step in order:
            chars -= cost[step] + gap
            if chars < gap and chosen:
                break
            chosen.append(step)
        return sorted(chosen)

    def _body(self, step: int, chars: int) -> str:
        parts = self._parts[step]
        if chars < self._lengths[step] and len(parts) > 1:
            room_for = max(1, chars // 70)
            kept = sorted(range(len(parts)), key=lambda i: -_importance(parts[i]))[:room_for]
            parts = [parts[i] for i in sorted(kept)]
        sizes = share(
            [len(text) for _, text in parts],
            [_importance(part) for part in parts],
            chars - sum(_length((label, "")) for label, _ in parts),
        )
        body = "".join(
            f"\n {label} «{cut(text, size)}»"
            for (label, text), size in zip(parts, sizes, strict=True)
        )
        return body if len(body) <= chars else f" «{cut(parts[0][1], chars - 3)}»"


def _length(part: Part) -> int:
    return len(part[0]) + len(part[1]) + 5


def _importance(part: Part) -> float:
    kind = part[0].partition(" ")[0]
    return {"error": 4, "prompt": 1, "given": 1, "returned": 2}.get(kind, 3)


def _gap(count: int) -> str:
    return f"({count} not shown)\n"


def _gaps(wanted: list[int], shown: list[int]) -> dict[int | None, str]:
    """Notes for the steps left out, under the shown step that follows them."""
    gaps: dict[int | None, str] = {}
    visible, hidden = set(shown), 0
    for step in [*wanted, None]:
        if step is not None and step not in visible:
            hidden += 1
        elif hidden:
            gaps[step], hidden = _gap(hidden), 0
    return gaps


def _heading(step: Step) -> str:
    heading = f"[{step.index}] {name(step.agent or step.node)}"
    if step.agent and step.node != step.agent and step.role is None:
        heading += f"/{name(step.node)}"
    return heading if step.parent is None else f"{heading} (inside {step.parent})"


def _parts(step: Step, said: set[str]) -> list[Part]:
    """What the step was given and did. `said` holds earlier texts, which prompts repeat."""
    parts: list[Part] = []

    def add(label: str, value: Any, *, only_new: bool = False) -> None:
        if value is None or value == "":
            return
        text = clean(value)
        repeats = text in said if only_new else len(text) > 40 and any(text == t for _, t in parts)
        if not repeats:
            parts.append((label, text))
        said.add(text)

    if step.input is not None and not step.calls and not isinstance(step.input, dict | list):
        add("given", step.input, only_new=True)
    if isinstance(step.input, dict) and step.error:
        for key in [key for key in step.reads or () if key in step.input][:_LAST_ITEMS]:
            add(f"given {name(key)}", _newest(key, step.input[key]))
    for call in step.calls:
        if isinstance(call, ModelCall):
            for message in [*call.prompt[:1], *call.prompt[1:][-_LAST_MESSAGES:]]:
                add("prompt", _content(message), only_new=True)
        for label, value in _model(call) if isinstance(call, ModelCall) else _tool(call):
            add(label, value)
    if isinstance(step.output, dict):
        for key, value in step.output.items():
            newest = _newest(key, value)
            # Messages that a call made are on show already.
            add(f"wrote {name(key)}", newest, only_new=bool(step.calls) and _is_chat(value))
    else:
        add("said", step.output, only_new=bool(step.calls))
    if step.goto:
        add("sent to", ", ".join(step.goto))
    if step.error:
        add("error", f"{step.error.type}: {step.error.message}")
    for check in step.checks:
        if not check.passed:
            add(f"error of check {name(check.check)}", check.message or "failed")
    return parts


def _model(call: ModelCall) -> Iterator[tuple[str, Any]]:
    yield "prompt guidance", call.guidance
    yield "said", _UNLOGGED if call.unlogged else call.reply
    for request in call.tool_requests:
        yield f"asked for {name(request.name)}", request.arguments
        yield "error in request", request.error
    if call.cut_off:
        yield "error", "the reply was cut off"
    if call.error:
        yield "error", f"{call.error.type}: {call.error.message}"


def _tool(call: ToolCall) -> Iterator[tuple[str, Any]]:
    outcome = "" if call.outcome in ("ran", "replayed") else f" ({call.outcome})"
    yield f"called {name(call.tool)}{outcome}", call.arguments or {}
    yield "returned", _UNLOGGED if call.unlogged else call.result
    if call.error:
        yield "error", f"{call.error.type}: {call.error.message}"


def _is_chat(value: Any) -> bool:
    last = value[-1] if isinstance(value, list) and value else value
    return isinstance(last, dict) and "role" in last and "content" in last


def _content(message: Message) -> Any:
    content = message.get("content")
    if isinstance(content, list):
        # Images and audio would fill the window with base64.
        return " ".join(
            str(block.get("text", f"({block.get('type')})") if isinstance(block, dict) else block)
            for block in content
        )
    return content


def _newest(key: str, value: Any) -> Any:
    """A state value without its history: nodes often write back a whole growing list."""
    if _is_chat(value):
        return _content(value[-1] if isinstance(value, list) else value)
    if isinstance(value, list) and len(value) > _LAST_ITEMS:
        value = [*value[:3], f"({len(value) - _LAST_ITEMS} more)", *value[3 - _LAST_ITEMS :]]
    # The key alone may be what marks its value as a secret.
    (masked,) = mask_data({key: value}).values()
    return json.dumps(masked) if masked is None or masked == "" else masked
