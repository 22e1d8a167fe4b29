"""Draws a workflow, its faults and how they show from a seed."""

from __future__ import annotations

import math
import random
from dataclasses import dataclass, replace

SHAPES = ("chain", "fan-out", "hub", "nested")
SHOWS = ("exception", "message", "bare False")

# fmt: off
_TOPICS = (
    "freight", "tariff", "margin", "lease", "payroll", "warranty", "rebate", "customs", "storage",
    "fuel", "licence", "royalty", "pension", "deposit", "catering", "venue", "insurance", "permit",
    "packaging", "transit", "staffing", "hosting", "printing", "survey", "training", "repair",
    "energy", "parking", "postage", "cleaning", "security", "travel", "marketing", "legal",
    "tooling", "testing", "support", "design", "rental", "courier", "laundry", "signage", "waste",
    "water", "lighting", "heating", "flooring", "roofing", "plumbing", "glazing",
)
_REQUIREMENTS = (
    "customer", "region", "deadline", "contract", "account", "site", "supplier", "cost centre",
)
# fmt: on
_TITLES = ("analyst", "desk", "clerk", "agent", "specialist")
_RESULTS = ("quote", "estimate", "figure", "total")
_MISTAKES = {
    "planning": ("drop", "alter", "miscalculate"),
    "coordination": ("drop", "alter", "miscalculate", "misroute"),
    "tool_call": ("bad argument", "bad argument", "misread", "outage"),
    "verification": ("rubber stamp", "invent"),
}


@dataclass(frozen=True)
class Job:
    """One agent's piece of work: pass on some requirements, and work out one result."""

    name: str
    role: str
    """`planner`, `worker`, `researcher` (uses a tool), `reviewer` or `router`."""
    result: str
    sources: tuple[str, ...]
    """The jobs whose replies it works from. The planner works from the task."""
    carries: tuple[str, ...]
    effect: str | None = None
    """`charge` is irreversible and depends on the task; `reserve` is undoable, on the result."""


@dataclass(frozen=True)
class Fault:
    """A mistake that is planted in one job."""

    job: str
    category: str
    mistake: str
    persistence: str
    """`transient`, `sticky`, or `permanent`, which nothing repairs."""
    requirement: str


@dataclass(frozen=True)
class Case:
    """One random workflow and its faults."""

    seed: int
    shape: str
    layers: tuple[tuple[Job, ...], ...]
    """Jobs in order; those of one layer run side by side."""
    requirements: tuple[str, ...]
    state: str
    """`keys`, one for each job; one `dict`; or `messages`, all of which each agent is shown."""
    replies: str
    varied: bool
    """Whether a new sample of a right answer is worded differently."""
    shows: str
    detail: str
    """What a message names: the wrong `value`, only its `field`, or a `symptom` at the end."""
    gate: int
    """When the failure shows as an exception, code checks the work after this layer too."""
    faults: tuple[Fault, ...] = ()
    suggestible: tuple[str, ...] = ()
    """Healthy agents that guidance may lead astray."""

    @property
    def jobs(self) -> list[Job]:
        return [job for layer in self.layers for job in layer]

    @property
    def repairable(self) -> bool:
        return all(fault.persistence != "permanent" for fault in self.faults)

    @property
    def steps(self) -> int:
        """LangGraph's tasks in a healthy run, at any depth."""
        inner = sum(job.role == "researcher" for job in self.jobs) * 3 * (self.shape == "nested")
        return len(self.jobs) + inner + 2


def draw_case(seed: int) -> Case:
    dice = random.Random(f"case {seed}")
    shape, shows = SHAPES[seed % len(SHAPES)], SHOWS[seed // len(SHAPES) % len(SHOWS)]
    while True:
        size = round(math.exp(dice.uniform(math.log(3), math.log(48))))
        requirements = tuple(dice.sample(_REQUIREMENTS, dice.randint(3, 5)))
        layers = _layers(dice, shape, size, requirements)
        case = Case(
            seed=seed,
            shape=shape,
            layers=layers,
            requirements=requirements,
            state=dice.choice(("keys", "dict", "messages")),
            replies=dice.choice(("prose", "json", "list")),
            varied=dice.random() < 0.5,
            shows=shows,
            detail=dice.choices(("value", "field", "symptom"), (2, 1, 2))[0],
            gate=dice.randrange(len(layers)),
        )
        if 5 <= case.steps <= 50:
            break
    faults = _faults(dice, case)
    healthy = [job.name for job in case.jobs if job.role != "router"]
    healthy = [name for name in healthy if all(fault.job != name for fault in faults)]
    suggestible = dice.sample(healthy, min(len(healthy), dice.choice((0, 0, 0, 1, 2))))
    return replace(case, faults=faults, suggestible=tuple(suggestible))


def _layers(
    dice: random.Random, shape: str, size: int, requirements: tuple[str, ...]
) -> tuple[tuple[Job, ...], ...]:
    topics = dice.sample(_TOPICS, len(_TOPICS))
    # Some workflows name their nodes for what they do, and some do not.
    telling = dice.random() < 0.6

    def job(role: str | None, sources: list[Job], carries: tuple[str, ...] = requirements) -> Job:
        topic = topics.pop()
        researchers = 5 if shape == "nested" else 2
        role = role or dice.choices(("worker", "researcher", "reviewer"), (5, researchers, 1))[0]
        title = role if role in ("planner", "reviewer") else dice.choice(_TITLES)
        name = f"{topic}_{title}" if telling else f"stage_{len(_TOPICS) - len(topics)}"
        effect = dice.choices((None, "charge", "reserve"), (18, 1, 1))[0]
        result = f"{topic} {dice.choice(_RESULTS)}"
        return Job(name, role, result, tuple(each.name for each in sources), carries, effect)

    layers = [[job("planner", [])]]
    if shape == "fan-out":
        width = dice.randint(2, len(requirements))
        shares = [requirements[branch::width] for branch in range(width)]
        layers.append([job(None, layers[0], share) for share in shares])
        for _ in range(int(size * 0.7) // width - 1):
            layers.append([job(None, [last], last.carries) for last in layers[-1]])
    left = size - sum(map(len, layers))
    for turn in range(max(left // (2 if shape in ("hub", "nested") else 1), 1)):
        work = job(None, layers[-1])
        if shape == "hub":
            layers.append([Job(f"supervisor {turn}", "router", work.name, (), ())])
        layers.append([work])
    return tuple(map(tuple, layers))


def _faults(dice: random.Random, case: Case) -> tuple[Fault, ...]:
    faults: dict[str, Fault] = {}
    wanted = 2 if dice.random() < 0.2 else 1
    while len(faults) < wanted:
        category = dice.choice(list(_MISTAKES))
        mistake = dice.choice(_MISTAKES[category])
        able = [job for job in case.jobs if job.role in _roles(category, mistake)]
        if not able or (mistake in ("misroute", "outage") and case.shows != "exception"):
            continue
        job = dice.choice(able)
        persistence = dice.choices(("transient", "sticky", "permanent"), (37, 55, 8))[0]
        if mistake == "outage" and persistence == "sticky":
            persistence = "transient"
        requirement = dice.choice(job.carries or case.requirements)
        faults[job.name] = Fault(job.name, category, mistake, persistence, requirement)
    return tuple(faults.values())


def _roles(category: str, mistake: str) -> tuple[str, ...]:
    if category == "planning":
        return ("planner",)
    if category == "coordination":
        return ("router",) if mistake == "misroute" else ("worker",)
    return ("reviewer",) if mistake == "rubber stamp" else ("researcher",)
