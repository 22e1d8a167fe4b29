"""The policy format."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import lru_cache
from os import PathLike, fspath
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self, get_args

from pydantic import (
    AfterValidator,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    ValidationInfo,
    create_model,
    field_validator,
    model_serializer,
    model_validator,
)
from pydantic.json_schema import SkipJsonSchema

from recovery.detect.built_in import Level
from recovery.detect.detectors import DETECTORS
from recovery.policy.options import OPTIONS, Repeatable
from recovery.policy.spelling import (
    Count,
    Dollars,
    Many,
    Name,
    OrNone,
    Seconds,
    Section,
    Share,
    as_list,
    canonical,
    one_of,
    suggest,
)
from recovery.values import Category, Condition, Effect
from recovery.values.base import DeferredModel

Mode = Literal["repair", "approve", "observe"]
OnFailure = Literal["drop_turn", "keep_turn"]
Order = Literal["as_written", "best_first"]
CONDITIONS: tuple[str, ...] = get_args(Condition)
MAX_GUIDANCE = 10_000
"""Characters of standing guidance in one entry of `nodes`."""


@dataclass(frozen=True)
class Registered:
    """The names that were registered in Python. None where they are not to be checked."""

    actions: Collection[str] | None = None
    attributors: Collection[str] | None = None
    tool_checks: Collection[str] | None = None
    undo: Collection[str] | None = None


def _registered(name: str, info: ValidationInfo, keyword: str, built_in: Iterable[str] = ()) -> str:
    """The registered spelling of `name`."""
    names = getattr(info.context, keyword, None)
    if names is None:
        return name
    known = [*built_in, *names]
    if name in known:
        return name
    if same := next((each for each in known if canonical(each) == canonical(name)), None):
        return same
    hint = f"{suggest(name, known)} " if known else ""
    raise ValueError(
        f"{name[:80]!r} is not known. {hint}"
        f"To add your own, pass Supervisor({keyword}={{{name[:80]!r}: function}})."
    )


def is_glob(pattern: str) -> bool:
    return "*" in pattern or "?" in pattern or "[" in pattern


def matches(pattern: str, name: str) -> bool:
    return pattern == name or fnmatchcase(name, pattern)


def _condition_or_type(name: str) -> str:
    return canonical(name) if canonical(name) in CONDITIONS else name


def _mapping(value: Any) -> Any:
    return {} if value is None else value


_Effect = Annotated[Effect, one_of(*get_args(Effect))]
_Repeats = Annotated[Count, Field(ge=2)]


class Budget(Section):
    """What all repairs of one run may spend together, attribution included."""

    repairs: Count = 5
    tokens: OrNone[Count] = None
    cost_usd: OrNone[Dollars] = None
    seconds: OrNone[Seconds] = None


def _switch_as_level(value: Any, info: ValidationInfo) -> Any:
    """`swallowed_errors` is also a switch, and is warned of while that is off."""
    if isinstance(value, str) and value.lower() in _SWITCH:
        value = _SWITCH[value.lower()]
    if value in (True, False):
        return "repair" if value else "warn" if info.field_name == "swallowed_errors" else "off"
    return "" if value is None else value


_SWITCH = {"true": True, "yes": True, "on": True, "false": False, "no": False}
_Level = Annotated[
    Level,
    one_of(*get_args(Level)),
    BeforeValidator(_switch_as_level, json_schema_input_type=Level | bool),
]
if TYPE_CHECKING:
    _Levels = Section
else:
    _Levels = create_model(
        "_Levels",
        __base__=Section,
        **{
            name: (_Level, Field(each.level, description=each.summary))
            for name, each in DETECTORS.items()
        },
    )


class Detect(_Levels):
    """What counts as a failure, besides exceptions and failed checks."""

    repeats: _Repeats = 5
    """The same calls with the same results, this many times, are a loop."""
    step_timeout: OrNone[Annotated[Seconds, Field(gt=0)]] = None
    """How long one step may take. Setting it moves sync nodes to another thread."""

    @property
    def levels(self) -> dict[str, Level]:
        return {name: getattr(self, name) for name in DETECTORS}


class Attribution(Section):
    """How suspects are found."""

    method: Name = "auto"
    coverage: OrNone[Annotated[Share, Field(gt=0, lt=1)]] = None
    """Rewind far enough to cover the cause with this probability."""
    learn: bool = True
    """Use the workflow's earlier runs to rank suspects and to order repairs."""

    @field_validator("method")
    @classmethod
    def _known(cls, name: str, info: ValidationInfo) -> str:
        return _registered(name, info, "attributors", ["auto"])


class Store(Section):
    """LangGraph's long-term store, whose writes a rewind undoes."""

    exempt: Many[Name] = ()
    """Namespaces that no rewind undoes, such as `audit` or `cache/*`, and all below them."""

    def exempts(self, namespace: tuple[str, ...]) -> bool:
        for pattern in self.exempt:
            parts = pattern.strip("/").split("/")
            if len(parts) <= len(namespace) and all(map(matches, parts, namespace)):
                return True
        return False


class Reads(Section):
    """The names that mark a tool as only reading, where nothing declares its effect.

    A name is matched in snake case, so `getWeather` and `get-weather` are `get_weather`.
    """

    names: Many[Name] = ()
    but: Many[Name] = ()
    """Exceptions to `names`."""

    def covers(self, tool: str) -> bool:
        return _is_reading_name(tool, self.names, self.but)


@lru_cache(maxsize=4096)
def _is_reading_name(tool: str, names: tuple[str, ...], but: tuple[str, ...]) -> bool:
    name = re.sub(r"(?<=[a-z0-9])(?=[A-Z])|[\W_]+", "_", tool).lower()
    return any(matches(each, name) for each in names) and not any(matches(e, name) for e in but)


class When(Section):
    """Every key that is given must match. A list matches if any of its entries does."""

    category: Many[Annotated[Category, one_of(*Category)]] = ()
    kind: Many[Annotated[Name, AfterValidator(canonical)]] = ()
    """The suspect's kind or the failure's."""
    agent: Many[Name] = ()
    node: Many[Name] = ()
    """The suspect's node or one around it, by name or as `outer/inner`."""
    tool: Many[Name] = ()
    error: Many[Annotated[Name, AfterValidator(_condition_or_type)]] = ()
    """The exception's type or a base of it, or a condition such as `rate_limit`."""
    min_confidence: Share = 0.0

    def __str__(self) -> str:
        given = self.model_dump(mode="json", exclude_defaults=True)
        shown = (f"{key}: {' | '.join(map(str, as_list(value)))}" for key, value in given.items())
        return ", ".join(shown) or "anything"


class Rung(DeferredModel):
    """An action with its options. It is written as `retry` or `{retry: {times: 2}}`."""

    model_config = ConfigDict(frozen=True)

    action: str
    options: dict[str, Any] = Field(default_factory=dict)

    @property
    def times(self) -> int:
        return int(self.options.get("times", 1))

    @model_validator(mode="before")
    @classmethod
    def _read(cls, data: Any, info: ValidationInfo) -> Any:
        if isinstance(data, dict) and "action" in data and data.keys() <= {"action", "options"}:
            data = {data["action"]: data.get("options")}
        if isinstance(data, str):
            data = {data: None}
        if not isinstance(data, dict) or len(data) != 1:
            raise ValueError(
                "a rung is one action. Write `- retry` or `- retry: {times: 2}`,"
                " with options indented under the action and a dash before each action."
            )
        [(written, options)] = data.items()
        name = canonical(str(written))
        if name not in OPTIONS:
            name = _registered(str(written), info, "actions", OPTIONS)
        try:
            return {"action": name, "options": _read_options(name, options)}
        except ValidationError as error:
            # Put the action's name in each location, as it stands in the file.
            details: Any = [{**each, "loc": (name, *each["loc"])} for each in error.errors()]
            raise ValidationError.from_exception_data("Rung", details) from None

    @model_serializer
    def _write(self) -> str | dict[str, Any]:
        return {self.action: self.options} if self.options else self.action


def _read_options(action: str, options: Any) -> dict[str, Any]:
    model = OPTIONS.get(action)
    if options is None:
        return {}
    if not isinstance(options, dict):
        options = {model.shorthand if model else "times": options}
    if model is None:
        times = Repeatable.model_validate({"times": options.get("times", 1)}).times
        return {**options, "times": times} if "times" in options else options
    return model.model_validate(options).model_dump(exclude_unset=True)


class Rule(Section):
    """Which failures get which repairs."""

    when: When = Field(default_factory=When)
    do: Many[Rung]
    """A ladder: the next rung is tried when one fails."""
    order: Annotated[Order, one_of(*get_args(Order))] = "as_written"
    """With `best_first`, a `retry` or a `restart` goes ahead whenever it is the better bet."""
    source: SkipJsonSchema[str] = ""
    """Where the rule stands; `load_policy` fills it in."""

    @field_validator("do")
    @classmethod
    def _not_empty(cls, ladder: tuple[Rung, ...]) -> tuple[Rung, ...]:
        if not ladder:
            raise ValueError("the ladder is empty. Name an action, or `abort` to repair nothing.")
        return ladder

    def __str__(self) -> str:
        return f"{self.source} ({self.when})".strip()


class EffectRule(Section):
    """What a policy says of a tool."""

    effect: _Effect | None = None
    """What a call does to the world."""
    key: Many[Name] | None = None
    """The arguments that identify a call. By default, all of them."""
    ignore: Many[Name] | None = None
    """The arguments that may be reworded in what is still the same call."""
    did_not_happen: Many[Name] | None = None
    """The exception classes that leave no doubt that the call did nothing."""
    undo: Name | None = None
    """The registered function that reverses a call."""
    check: Name | None = None
    """The registered function that sees the arguments before a call runs."""
    repeats: _Repeats | None = None
    """Overrides `detect.repeats`, as for a tool that is polled."""

    @model_validator(mode="before")
    @classmethod
    def _bare_effect(cls, data: Any) -> Any:
        return {"effect": data} if isinstance(data, str) else data

    @field_validator("effect", mode="before")
    @classmethod
    def _not_blank(cls, effect: Any) -> Any:
        if effect is None:
            raise ValueError(
                "the effect is blank. Write none, idempotent, reversible or irreversible,"
                " or remove the key."
            )
        return effect

    @field_validator("undo", "check")
    @classmethod
    def _known(cls, name: str | None, info: ValidationInfo) -> str | None:
        keyword = "undo" if info.field_name == "undo" else "tool_checks"
        return name and _registered(name, info, keyword)

    @model_validator(mode="after")
    def _can_be_undone(self) -> Self:
        if self.effect == "reversible" and not self.undo:
            raise ValueError(
                "a reversible effect needs `undo`. Name the function that reverses it,"
                " or declare it irreversible."
            )
        return self


def _as_lines(value: Any) -> Any:
    is_list = isinstance(value, list | tuple) and all(isinstance(each, str) for each in value)
    return "\n".join(value) if is_list else value


_Guidance = Annotated[
    str,
    Field(max_length=MAX_GUIDANCE),
    BeforeValidator(_as_lines, json_schema_input_type=str | list[str]),
]


class NodeRule(EffectRule):
    """What a policy says of a node: what its own code does, and what its models are told."""

    guidance: _Guidance | None = None
    """Told to every model call in the node, in every run. A list gives one line for each entry."""


class Policy(Section):
    """How a workflow's failures are repaired, and what its tools do to the world."""

    version: Literal[1] = 1
    extends: OrNone[Name] = "default"
    """A built-in pack, a file relative to this one, or null. Our rules come before its rules."""
    mode: Annotated[Mode, one_of(*get_args(Mode))] = "repair"
    """`approve` asks a person before each repair; `observe` only diagnoses."""
    budget: Budget = Field(default_factory=Budget)
    detect: Detect = Field(default_factory=Detect)
    attribution: Attribution = Field(default_factory=Attribution)
    on_failure: Annotated[OnFailure, one_of(*get_args(OnFailure))] = "drop_turn"
    """Whether a failed turn with no effect standing stays on the user's thread."""
    planner: Name | None = None
    """The node that `replan` returns to. It is inferred when left out."""
    rules: Many[Rule] = ()
    """The first match wins."""
    tools: Annotated[dict[str, EffectRule], BeforeValidator(_mapping)] = Field(default_factory=dict)
    """By name or glob."""
    nodes: Annotated[dict[str, NodeRule], BeforeValidator(_mapping)] = Field(default_factory=dict)
    """By name, `outer/inner` path or glob."""
    undeclared: Annotated[
        Literal["none", "idempotent", "irreversible"] | None,
        one_of("none", "idempotent", "irreversible"),
    ] = None
    """The effect assumed for whatever nothing declares. It overrides `reads`."""
    reads: Reads = Field(default_factory=Reads)
    trust_hints: bool = False
    """Whether an MCP server's annotations may loosen a tool's effect."""
    store: Store = Field(default_factory=Store)

    @field_validator("version", mode="before")
    @classmethod
    def _version(cls, version: Any) -> int:
        if str(version) not in ("1", "1.0"):
            raise ValueError(
                f"this release reads version 1, not {str(version)[:20]}."
                " Write `version: 1`, or upgrade agent-recovery."
            )
        return 1

    @field_validator("extends", mode="before")
    @classmethod
    def _path_as_text(cls, parent: Any) -> Any:
        return fspath(parent) if isinstance(parent, PathLike) else parent

    def tool(self, name: str) -> EffectRule | None:
        return _look_up(self.tools, (name,))

    def node(self, path: tuple[str, ...]) -> EffectRule | None:
        return _look_up(self.nodes, node_names(path))

    def standing_guidance(self, path: Sequence[str]) -> str | None:
        """That of every entry for this node or one around it, the outermost first."""
        texts = (
            rule.guidance.strip()
            for depth in range(1, len(path) + 1)
            for pattern, rule in self.nodes.items()
            if rule.guidance and any(matches(pattern, name) for name in node_names(path[:depth]))
        )
        return "\n".join(dict.fromkeys(filter(None, texts))) or None


def node_names(path: Sequence[str]) -> list[str]:
    """What a policy may call a node: `a/b/c`, `b/c` or `c`."""
    return ["/".join(path[start:]) for start in range(len(path))]


def _look_up(entries: Mapping[str, EffectRule], names: Sequence[str]) -> EffectRule | None:
    found = [entries[name] for name in names if name in entries]
    found += [
        entry
        for pattern, entry in entries.items()
        if is_glob(pattern) and any(fnmatchcase(name, pattern) for name in names)
    ]
    if len(found) <= 1:
        return found[0] if found else None
    # An entry that only adds a check must not hide the effect that a glob declares.
    fields: dict[str, Any] = {}
    for entry in found:
        settled = ("key", "ignore", "undo") if "effect" in fields else ()
        for field, value in entry:
            if value is not None and field not in settled:
                fields.setdefault(field, value)
    return type(found[0]).model_construct(**fields)
