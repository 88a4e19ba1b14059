"""Express a shape in the JSON Schema subset of Bedrock's structured output, and decode what the model fills in."""

import json
import re
from typing import Any

from curation.evaluation.simulation.shapes import Shape
from curation.sets.json_values import Schema

# Claude allows 24 optional and 16 union parameters in a request. These limits apply to a result and to an error.
MAX_OPTIONAL_PROPERTIES = 12
MAX_UNIONS = 7
MAX_PROPERTIES = 150

_PROPERTY_NAME = re.compile(r"[A-Za-z0-9_.-]{1,64}")


def is_expressible(shape: Shape) -> bool:
    """Return whether Bedrock accepts the schema of `shape`, and a value of that schema can be decoded."""
    nodes = [shape]
    for node in nodes:
        nodes += filter(None, [*node.properties.values(), node.items, node.map_values])
    names = [name for node in nodes for name in node.properties]
    return (
        len(names) <= MAX_PROPERTIES
        and all(map(_PROPERTY_NAME.fullmatch, names))
        and len(names) - sum(len(node.required) for node in nodes) <= MAX_OPTIONAL_PROPERTIES
        and sum(len(node.types) > 1 for node in nodes) <= MAX_UNIONS
        and not any(node.items and node.map_values for node in nodes)  # both would be arrays
    )


def build_schema(shape: Shape) -> Schema:
    """Return the schema of `shape`.

    Bedrock can express neither a map nor an arbitrary value, so they become an array of entries and JSON text.
    """
    if not shape.types:
        return {"type": "string", "description": "JSON text."}
    options = [_build_type_schema(shape, type_name) for type_name in shape.types]
    return options[0] if len(options) == 1 else {"anyOf": options}


def build_object_schema(properties: dict[str, Schema]) -> Schema:
    """Return the schema of an object that has exactly `properties`."""
    return {"type": "object", "properties": properties, "required": [*properties], "additionalProperties": False}


def decode_value(value: Any, shape: Shape) -> Any:
    """Return the value that `value`, which was written for the schema of `shape`, encodes.

    Raises:
        ValueError: If JSON text or a map entry is malformed.
    """
    if not shape.types:
        return _parse_json_or_text(value) if isinstance(value, str) else value
    if shape.map_values and isinstance(value, list):
        if not all(isinstance(entry, dict) and entry.keys() == {"key", "value"} for entry in value):
            raise ValueError("Each map entry must be an object with `key` and `value`.")
        return {str(entry["key"]): decode_value(entry["value"], shape.map_values) for entry in value}
    if shape.items and isinstance(value, list):
        return [decode_value(item, shape.items) for item in value]
    if isinstance(value, dict):
        return {key: decode_value(value[key], item) for key, item in shape.properties.items() if key in value} | {
            key: item for key, item in value.items() if key not in shape.properties
        }
    return value


def parse_json(text: str) -> Any:
    """Parse `text` as standard JSON, without NaN or Infinity. Raise `ValueError` if it is invalid."""
    value = json.loads(text)
    json.dumps(value, allow_nan=False, ensure_ascii=False).encode()  # also rejects a lone surrogate
    return value


def _parse_json_or_text(text: str) -> Any:
    try:
        return parse_json(text)
    except ValueError:
        if text.lstrip().startswith(("{", "[")):
            raise ValueError("The JSON text is malformed.") from None
        return text


def _build_type_schema(shape: Shape, type_name: str) -> Schema:
    if type_name == "array" and shape.items:
        return {"type": "array", "items": build_schema(shape.items)}
    if type_name == "object" and shape.map_values:
        entry = build_object_schema({"key": {"type": "string"}, "value": build_schema(shape.map_values)})
        return {"type": "array", "description": "The entries of a map.", "items": entry}
    if type_name == "object":
        # Sorted, so that all cases send one schema for a tool: Bedrock compiles each new schema, which is slow.
        properties = {key: build_schema(item) for key, item in sorted(shape.properties.items())}
        return build_object_schema(properties) | {"required": sorted(shape.required)}
    return {"type": type_name}
