"""A log as its agents' messages, each with the answers that it got."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from functools import cached_property

from recovery.attribution.evidence.gaps import first_gap
from recovery.attribution.evidence.trace_view import ends, name, reply_text
from recovery.learning.words import COMMON
from recovery.values import Step, Trace
from recovery.values.text import clip, fold, name_parts, plain_figure, text_of

_MAX_TEXT = 6000
_WORD = re.compile(r"\d+(?:\.\d+)?|[^\W\d]{3,}")
_CODE = re.compile(r"```(?:python|py|sh|bash|shell|sql|javascript|js)\b", re.I)
_LOOKUPS = {"get", "list", "find", "search", "read", "lookup", "fetch", "query", "think", "check"}
_FEWEST_WORDS = 4


@dataclass
class AgentMessage:
    """One message of an agent, and what others answered before an agent spoke again."""

    step: Step
    text: str
    directs: bool
    """Its speaker hands out work to others."""
    answers: list[Step] = field(default_factory=list)
    follows_result: bool = False
    unsourced: int = 0
    """How many of its figures are in nothing that came before it."""

    @cached_property
    def words(self) -> set[str]:
        return words_of(self.text)

    @cached_property
    def tools(self) -> list[str]:
        return [request.name for call in self.step.model_calls for request in call.tool_requests]

    @property
    def unlogged(self) -> bool:
        return any(call.unlogged for call in self.step.model_calls)

    @cached_property
    def code(self) -> bool:
        return _CODE.search(self.text) is not None

    @cached_property
    def looks_up(self) -> bool:
        return bool(self.tools) and all(_LOOKUPS & set(name_parts(tool)) for tool in self.tools)

    @cached_property
    def idle(self) -> bool:
        """It says next to nothing, or only asks a person for something."""
        if self.tools or self.code or self.unlogged:
            return False
        asks = any(step.role == "user" for step in self.answers) and not self.follows_result
        return asks or (len(self.words) < _FEWEST_WORDS and not self.follows_result)

    @property
    def acts(self) -> bool:
        return not (self.directs or self.idle or self.looks_up)


@dataclass(frozen=True)
class Log:
    """An imported log's agent messages, and where each word first appeared."""

    messages: list[AgentMessage]
    task: set[str]
    first_said: dict[str, int]
    """For each word, the step in which it first appears; -1 for the task."""
    answer: set[str]
    """The words of the final answer that the task does not hold."""


def words_of(text: str) -> set[str]:
    return set(map(plain_figure, _WORD.findall(fold(text)))) - COMMON


def read(trace: Trace) -> Log:
    agents = {name(step) for step in trace.steps if step.role == "assistant"}
    directors = {name(step) for step in trace.steps if step.role and step.goto}
    if directors >= agents:
        directors = set()  # Peers that address each other all do the work.
    task = words_of(text_of(trace.inputs, keys=False))
    first_said = dict.fromkeys(task, -1)
    messages: list[AgentMessage] = []
    has_models = any(step.model_calls for step in trace.steps)
    parents = {step.parent for step in trace.steps}
    after_result = False
    gap = first_gap(trace)
    known = _with_roundings(task)
    for step in trace.steps:
        if step.model_calls or (not has_models and _speaks(step) and step.index not in parents):
            text = "\n".join(map(reply_text, step.model_calls)) or text_of(step.output)
            message = AgentMessage(
                step, clip(text, _MAX_TEXT), name(step) in directors, [], after_result
            )
            messages.append(message)
            words = message.words
            known |= _with_roundings(_given(step))
            if step.model_calls and step.index < gap:
                message.unsourced = sum(_is_figure(word) and word not in known for word in words)
            words = words | words_of(text_of([call.result for call in step.tool_calls]))
        elif step.index in parents:
            continue  # Its output was made by the steps inside it.
        else:
            words = words_of(text_of(step.output, limit=_MAX_TEXT))
            if messages:
                messages[-1].answers.append(step)
        after_result = bool(step.tool_calls)
        known |= _with_roundings(words)
        for word in words:
            first_said.setdefault(word, step.index)
    return Log(messages, task, first_said, _final_answer(messages) - task)


def _given(step: Step) -> set[str]:
    """The words of a step's prompts, and of the results that came in before its last reply."""
    last = max((call.order for call in step.model_calls), default=0)
    prompts = [ends(call.prompt) for call in ends(step.model_calls)]
    results = [call.result for call in step.tool_calls if call.order < last]
    return words_of(text_of(prompts)) | words_of(text_of(results))


def _is_figure(word: str) -> bool:
    return word[0].isdigit() and len(word) > 1


def _with_roundings(words: set[str]) -> set[str]:
    """The figures among these words, also as a reply may round them."""
    figures = set(filter(_is_figure, words))
    return figures | {
        plain_figure(f"{float(figure):.{places}f}")
        for figure in figures
        if "." in figure
        for places in range(3)
    }


def _speaks(step: Step) -> bool:
    return step.role not in ("user", "system")


def _final_answer(messages: list[AgentMessage]) -> set[str]:
    """The words after the last mention of an answer, else those of the last working message."""
    for message in messages[:-4:-1]:
        stated = re.findall(r"\banswer\b(?: is|\W*:)\W*(.{1,200})", message.text, re.I)
        if stated:
            return words_of(stated[-1])
    return next(
        (message.words for message in reversed(messages) if message.acts and not message.code),
        set(),
    )
