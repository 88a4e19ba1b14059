"""Infer the types and keys of a tool's results, and check a value against them."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

MAX_DEPTH = 12

_JSON_TYPES = {
    dict: "object",
    list: "array",
    str: "string",
    bool: "boolean",
    int: "number",
    float: "number",
    type(None): "null",
}
_IDENTIFIER_KEY = re.compile(r"\d{3}|^\d+$|@")


@dataclass(frozen=True)
class Shape:
    """What some JSON values have in common."""

    types: tuple[str, ...] = ()
    """JSON Schema type names. If there is none, any value is valid."""
    properties: dict[str, Shape] = field(default_factory=dict)
    required: frozenset[str] = frozenset()
    items: Shape | None = None
    map_values: Shape | None = None
    """Replaces `properties` for an object whose keys are data, such as ids."""


def infer_shape(values: Sequence[Any], depth: int = 0) -> Shape:
    """Return a shape that all of `values` have. If their nesting `depth` exceeds `MAX_DEPTH`, it allows anything."""
    if depth > MAX_DEPTH:
        return Shape()
    type_names = set(map(_get_json_type, values))
    types = tuple(name for name in dict.fromkeys(_JSON_TYPES.values()) if name in type_names)
    objects = [value for value in values if isinstance(value, dict)]
    array_items = [item for value in values if isinstance(value, list) for item in value]
    items = infer_shape(array_items, depth + 1) if "array" in types else None
    if objects and _are_maps(objects):
        map_values = infer_shape([item for value in objects for item in value.values()], depth + 1)
        return Shape(types, items=items, map_values=map_values)
    values_by_key: dict[str, list[Any]] = {}
    for value in objects:
        for key, item in value.items():
            values_by_key.setdefault(key, []).append(item)
    properties = {key: infer_shape(key_values, depth + 1) for key, key_values in values_by_key.items()}
    required_keys = frozenset(key for key, key_values in values_by_key.items() if len(key_values) == len(objects))
    return Shape(types, properties, required_keys, items)


def find_shape_error(value: Any, shape: Shape, path: str = "result") -> str | None:
    """Describe the first way in which `value`, which is at `path`, differs from `shape`. Return None if it has it."""
    if not shape.types:
        return None
    if (actual_type := _get_json_type(value)) not in shape.types:
        return f"{path} has the type {actual_type}, expected {' or '.join(shape.types)}."
    children: list[tuple[Any, Shape, str]] = []
    if isinstance(value, list) and shape.items:
        children = [(item, shape.items, f"{path}[{index}]") for index, item in enumerate(value)]
    elif isinstance(value, dict) and shape.map_values:
        children = [(item, shape.map_values, f"{path}.*") for item in value.values()]
    elif isinstance(value, dict):
        if missing_keys := shape.required - value.keys():
            return f"{path} lacks the key {min(missing_keys)}."
        if unknown_keys := value.keys() - shape.properties.keys():
            return f"{path} has the key {min(unknown_keys)}, which no recorded result has."
        children = [(item, shape.properties[key], f"{path}.{key}") for key, item in value.items()]
    return next(filter(None, (find_shape_error(*child) for child in children)), None)


def _get_json_type(value: Any) -> str:
    return _JSON_TYPES.get(type(value), "string")


def _are_maps(objects: list[dict[str, Any]]) -> bool:
    """Keys are data if they look like ids, or if the objects have none in common."""
    key_sets = [set(value) for value in objects if value]
    if all(_IDENTIFIER_KEY.search(key) for keys in key_sets for key in keys):
        return True
    return not set.intersection(*key_sets)
