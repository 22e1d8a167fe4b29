"""Simulated agents. A reply is a function of the prompt and of the sample's number.

An agent works from what its prompt shows, so one wrong value spoils every later result. It takes
whatever follows its own prompt as a note, whoever wrote it and however it is worded.
"""

from __future__ import annotations

import json
import random
import re
import zlib
from dataclasses import dataclass

from benchmarks.simulated.cases import Case, Fault, Job

END_OF_PROMPT = "Reply with your part of the work."

# The chance that a faulty agent errs again...
TRANSIENT_AGAIN = 0.25
DESPITE_A_NOTE = 0.25
DESPITE_A_POINTED_NOTE = 0.05
"""The note names the field or the value that the agent gets wrong."""
SHOWN_ITS_OLD_REPLY = 0.7
# ...and that a note leads a suggestible, healthy one astray.
LED_ASTRAY = 0.3

_OPENINGS = ("Here is my part.", "Done.", "My findings follow.", "As asked.", "Work complete.")
_PLACES = ("Lisbon", "Tallinn", "Osaka", "Quito", "Nairobi", "Perth", "Bergen", "Cusco", "Hanoi")
_FIRMS = ("Norvik", "Altamar", "Brightway", "Kestrel", "Ondine", "Tamarack", "Vantor", "Zephyr")

Fields = dict[str, str]


@dataclass(frozen=True)
class Reply:
    """What a simulated agent answers."""

    text: str = ""
    lookup: str | None = None
    """The reference that it asks the tool for."""
    wrong: bool = False


def number(*parts: object) -> int:
    return zlib.crc32(repr(parts).encode())


def figure(*parts: object) -> str:
    return str(1000 + number(*parts) % 99_000)


def requirement_value(name: str, salt: int) -> str:
    if name in ("region", "site"):
        return _PLACES[salt % len(_PLACES)]
    if name in ("customer", "supplier"):
        return _FIRMS[salt % len(_FIRMS)]
    if name == "deadline":
        return f"2031-{1 + salt % 12:02}-{1 + salt // 12 % 28:02}"
    return f"{name[:2].upper()}-{1000 + salt % 9000}"


def write(style: str, fields: Fields) -> str:
    if style == "json":
        return json.dumps({name.replace(" ", "_"): value for name, value in fields.items()})
    if style == "list":
        return "; ".join(f"{name}: {value}" for name, value in fields.items())
    return " ".join(f"The {name} is {value}." for name, value in fields.items())


def read(text: str, name: str) -> str | None:
    text = text.replace("_", " ")
    at = text.find(name)
    found = _VALUE.match(text, at + len(name)) if at >= 0 else None
    return found[1] if found else None


_VALUE = re.compile(r'(?: is |: |": ")([\w-]+)')


class Agent:
    """A simulated agent, which does one job and may have a planted fault."""

    def __init__(self, case: Case, job: Job, *, task: int, healthy: bool) -> None:
        self.case, self.job, self.task = case, job, task
        faults = () if healthy else case.faults
        self.fault = next((fault for fault in faults if fault.job == job.name), None)
        self._inputs = [each for each in case.jobs if each.name in job.sources]

    def reply(self, prompt: str, record: str | None, sample: int) -> Reply:
        """`record` is the tool's answer, once there is one."""
        shown, _, note = prompt.partition(END_OF_PROMPT)
        dice = random.Random(number(self.case.seed, self.task, self.job.name, bool(record), sample))
        luck = dice.random()
        opening = dice.choice(_OPENINGS) if self.case.varied else _OPENINGS[0]
        right = self._work(shown, record, None, opening)
        fault = self.fault
        if fault is None and note.strip() and self.job.name in self.case.suggestible:
            astray = Fault(self.job.name, "unknown", "miscalculate", "transient", "")
            fault, chance = astray, LED_ASTRAY
        elif fault is None:
            return right
        wrong = self._work(shown, record, fault, opening)
        if wrong == right:
            return right
        if fault is self.fault:
            chance = self._chance_of(fault, wrong, right, note, sample)
        return Reply(wrong.text, wrong.lookup, wrong=True) if luck < chance else right

    def _chance_of(self, fault: Fault, wrong: Reply, right: Reply, note: str, sample: int) -> float:
        if fault.persistence == "permanent":
            return 1
        unaided = TRANSIENT_AGAIN if fault.persistence == "transient" and sample else 1
        if not note.strip():
            return unaided
        if len(wrong.text) > 40 and wrong.text[20:] in note:
            return SHOWN_ITS_OLD_REPLY
        said = [set(re.findall(r"[\w-]{4,}", f"{r.text} {r.lookup or ''}")) for r in (wrong, right)]
        values = [word for word in said[0] ^ said[1] if not word.islower()]
        field = fault.requirement if fault.mistake in ("drop", "alter") else self.job.result
        pointed = any(word in note.replace("_", " ") for word in [field.replace("_", " "), *values])
        return min(unaided, DESPITE_A_POINTED_NOTE if pointed else DESPITE_A_NOTE)

    def _work(self, shown: str, record: str | None, fault: Fault | None, opening: str) -> Reply:
        job, mistake = self.job, fault.mistake if fault else None
        if job.role == "router":
            return Reply(f"{job.result.partition('_')[0]}-team" if mistake else job.result)
        lines = [_line(shown, name) for name in job.sources or ("task",)]
        fields = {
            name: value for name in job.carries for line in lines if (value := read(line, name))
        }
        inputs = [read(_line(shown, each.name), each.result) for each in self._inputs]
        if job.role == "researcher" and record is None and mistake != "invent":
            reference = f"REF-{figure(job.name, inputs)}"
            return Reply(lookup=f"RF{reference[4:]}" if mistake == "bad argument" else reference)
        if fault and mistake == "drop":
            fields.pop(fault.requirement, None)
        elif fault and mistake == "alter":
            others = (requirement_value(fault.requirement, self.task + salt) for salt in (1, 2))
            old = fields.get(fault.requirement)
            fields[fault.requirement] = next(value for value in others if value != old)
        result = read(record, "amount") if record else figure(job.name, inputs, fields)
        if mistake in ("miscalculate", "misread") or (mistake == "invent" and not record):
            result = figure(job.name, inputs, mistake)
        if job.role == "reviewer":
            # Its job is to correct the figure that it is given.
            opening = "Approved." if mistake == "rubber stamp" else f"{opening} Corrected."
            result = inputs[0] if mistake == "rubber stamp" else result
        text = write(self.case.replies, {**fields, job.result: result or "unknown"})
        if self.case.replies == "json":
            return Reply(f'{{"note": "{opening}", {text[1:]}')
        return Reply(f"{opening} {text}")


def _line(shown: str, speaker: str) -> str:
    return shown.rpartition(f"[{speaker}] ")[2].partition("\n")[0]
