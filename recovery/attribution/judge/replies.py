"""The shapes in which a judge answers, and how its text is checked against them."""

from __future__ import annotations

import json
import re
from collections.abc import Collection, Mapping
from typing import Annotated, Any, Literal, TypeVar

from pydantic import BaseModel, BeforeValidator, Field, ValidationError

from recovery.attribution.judge.budget import NoAnswer
from recovery.attribution.judge.kinds import CATEGORY_OF

Reply = TypeVar("Reply", bound=BaseModel)
_MOST_BRACES = 50


class InvalidReply(NoAnswer):
    """The reply is not what was asked for."""


def _word(value: Any) -> Any:
    if value is None:
        return "none"
    return re.sub(r"[\s-]+", "_", value.strip().lower()) if isinstance(value, str) else value


def _not_a_flag(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("a step is a number")
    return value


def _fraction(value: Any) -> Any:
    if not (isinstance(value, int | float) and 1 < value <= 100):
        return value
    # Small models write full confidence as 1.0000000000000002, which is no percentage.
    return 1.0 if value < 2 else value / 100


def text(chars: int) -> Any:
    """A field of free text. The limit steers the model; a longer text is cut, not refused."""
    return Field("", json_schema_extra={"maxLength": chars})


Word = BeforeValidator(_word)
Text = Annotated[str, BeforeValidator(lambda value: "" if value is None else value)]
StepNumber = Annotated[int, BeforeValidator(_not_a_flag)]
Obstacle = Literal["none", "guardrail", "unclear_intent", "unsupported_request"]


class Finding(BaseModel):
    """One suspect, in the judge's own words."""

    step: StepNumber
    quote: Text = text(100)
    reason: Text = text(200)
    kind: Annotated[str, Word] = Field("other", json_schema_extra={"enum": [*CATEGORY_OF, "other"]})
    confidence: Annotated[float, BeforeValidator(_fraction)] = Field(0.5, ge=0, le=1)
    guidance: Text = text(300)


class SuspectsReply(BaseModel):
    """The judge's suspects, or the obstacle that no agent could have overcome."""

    suspects: list[Finding]
    obstacle: Annotated[Obstacle, Word] = "none"


def json_schema(shape: type[BaseModel], patches: Mapping[str, Mapping[str, Any]]) -> dict[str, Any]:
    """The schema in the subset that strict providers take, with `patches` on named fields."""
    whole = shape.model_json_schema()
    definitions = whole.pop("$defs", {})

    def strict(node: dict[str, Any]) -> dict[str, Any]:
        if "$ref" in node:
            node = definitions[node["$ref"].rpartition("/")[2]]
        node = {k: v for k, v in node.items() if k not in ("title", "default", "description")}
        if "items" in node:
            node["items"] = strict(node["items"])
        if fields := node.get("properties"):
            node["properties"] = {k: {**strict(v), **patches.get(k, {})} for k, v in fields.items()}
            node |= {"required": list(fields), "additionalProperties": False}
        return node

    return strict(whole)


def outline(schema: Mapping[str, Any], field: str = "") -> str:
    """The schema in a line, for models that are not held to it."""
    if "properties" in schema:
        fields = (f'"{key}": {outline(value, key)}' for key, value in schema["properties"].items())
        return "{" + ", ".join(fields) + "}"
    if "items" in schema:
        return f"[{outline(schema['items'])}]"
    if schema["type"] == "string" and "enum" in schema and field != "kind":
        return "|".join(f'"{choice}"' for choice in schema["enum"])
    return "0 to 1" if schema["type"] == "number" else str(schema["type"])


def parse(shape: type[Reply], reply: str) -> Reply:
    """The first object of this shape in the reply, whatever prose or fences surround it."""
    # A draft among the model's thoughts is no answer, even if they were cut off.
    reply = reply.rpartition("</think>")[2].partition("<think>")[0]
    problem, end = "no JSON object", 0
    for _ in range(_MOST_BRACES):
        if (start := reply.find("{", end)) < 0:
            break
        try:
            data, end = json.JSONDecoder(strict=False).raw_decode(reply, start)
            return shape.model_validate(data)
        except ValidationError as error:
            first = error.errors()[0]
            problem = f"a wrong `{'.'.join(map(str, first['loc']))}` ({first['msg']})"
        except (ValueError, RecursionError):
            end = start + 1
    raise InvalidReply(f"answered with {problem}")


def check_steps(reply: SuspectsReply, allowed: Collection[int]) -> None:
    for finding in reply.suspects:
        if finding.step not in allowed:
            raise InvalidReply(
                f"named step {finding.step}, which is not one that it was asked about"
            )
