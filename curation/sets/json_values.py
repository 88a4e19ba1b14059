"""Traverse JSON values and JSON schemas."""

import json
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

type Schema = dict[str, Any]


def encode_sorted(value: Any) -> str:
    """Return `value` as JSON text with sorted keys, for use as a key."""
    return json.dumps(value, sort_keys=True, ensure_ascii=False, default=str)


def decode_json_text(value: Any) -> Any:
    """Return the object or array that the string `value` encodes. Return any other `value` unchanged."""
    if isinstance(value, str) and value.startswith(("{", "[")):
        with suppress(ValueError, RecursionError):
            return json.loads(value)
    return value


def iterate_leaves(value: Any, name: str = "") -> Iterator[tuple[str, Any]]:
    """Yield each scalar in `value` with the nearest key above it, which at the top is `name`."""
    if isinstance(value, dict):
        for key, item in value.items():
            yield from iterate_leaves(item, key)
    elif isinstance(value, list):
        for item in value:
            yield from iterate_leaves(item, name)
    else:
        yield name, value


def iterate_objects(value: Any) -> Iterator[dict[str, Any]]:
    """Yield each object in `value`, outermost first."""
    if isinstance(value, dict):
        yield value
    for item in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        yield from iterate_objects(item)


def iterate_properties(schema: Schema) -> Iterator[tuple[str, Any]]:
    """Yield the name and the schema of each property in `schema`, at any depth."""
    for node in iterate_objects(schema):
        if isinstance(properties := node.get("properties"), dict):
            yield from properties.items()


def resolve_schema(schema: Any, root: Schema, visited_references: tuple[str, ...] = ()) -> list[Schema]:
    """Return `schema` and each schema that it refers to or allows. `root` holds the definitions."""
    if not isinstance(schema, dict):
        return []
    options = [option for key in ("anyOf", "oneOf", "allOf") for option in schema.get(key) or ()]
    if isinstance(reference := schema.get("$ref"), str) and reference not in visited_references:
        options.append(root.get("$defs", {}).get(reference.rpartition("/")[2]))
        visited_references = (*visited_references, reference)
    return [schema, *(shape for option in options for shape in resolve_schema(option, root, visited_references))]


def get_properties(schema: Any, root: Schema) -> dict[str, Any]:
    """Return the schemas of the direct properties of `schema` by name. `root` holds the definitions."""
    shapes = resolve_schema(schema, root)
    return {key: item for shape in shapes for key, item in (shape.get("properties") or {}).items()}
