"""The JSON Schema for editors. `python -m recovery.policy.schema` prints it."""

from __future__ import annotations

import json
import sys
from typing import Any

from pydantic import BaseModel
from pydantic.json_schema import GenerateJsonSchema, models_json_schema

from recovery.policy.model import Policy
from recovery.policy.options import OPTIONS

_TEXT = {"type": "string"}
# Pydantic keeps its own names for bounds that follow a validator.
_BOUNDS = {"ge": "minimum", "gt": "exclusiveMinimum", "lt": "exclusiveMaximum"}


class _Untitled(GenerateJsonSchema):
    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


def policy_schema() -> dict[str, Any]:
    """The models' schema, widened to the short forms that the loader accepts."""
    models: list[type[BaseModel]] = [Policy, *dict.fromkeys(OPTIONS.values())]
    _, generated = models_json_schema(
        [(model, "validation") for model in models], schema_generator=_Untitled
    )
    definitions = _widen(generated["$defs"])
    definitions["Rung"] = _rung(definitions)
    for name in ("EffectRule", "NodeRule"):
        entry = definitions[name]
        definitions[name] = {"anyOf": [entry, entry["properties"]["effect"]]}
    root = definitions.pop("Policy")
    for section in ("tools", "nodes"):
        root["properties"][section]["type"] = ["object", "null"]
    return {
        "$schema": GenerateJsonSchema.schema_dialect,
        **root,
        "required": ["version"],
        "$defs": definitions,
    }


def _rung(definitions: dict[str, Any]) -> dict[str, Any]:
    with_options = {}
    for action, model in OPTIONS.items():
        options = definitions[model.__name__]
        forms = [{"$ref": f"#/$defs/{model.__name__}"}, options["properties"][model.shorthand]]
        with_options[action] = {
            "description": options["description"],
            "anyOf": [*forms, {"type": "null"}],
        }
    return {
        "description": "A built-in action, or one that you register.",
        "anyOf": [
            {"enum": list(OPTIONS)},
            _TEXT,
            {"type": "object", "properties": with_options, "minProperties": 1, "maxProperties": 1},
        ],
    }


def _widen(schema: Any) -> Any:
    """Let a single value stand for a list of one."""
    if isinstance(schema, list):
        return [_widen(item) for item in schema]
    if not isinstance(schema, dict):
        return schema
    widened = {_BOUNDS.get(key, key): _widen(value) for key, value in schema.items()}
    if widened.get("type") != "array":
        return widened
    del widened["type"]
    item = widened.pop("items")
    return {**widened, "anyOf": [{"type": "array", "items": item}, item]}


if __name__ == "__main__":
    sys.stdout.write(json.dumps(policy_schema(), indent=2) + "\n")
