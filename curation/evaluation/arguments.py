"""Normalize and compare the arguments of tool calls."""

import math
import re
from collections import defaultdict
from collections.abc import Collection
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

from curation.sets.json_values import Schema, encode_sorted, get_properties, iterate_leaves, resolve_schema
from curation.traces.tool_lexicon import ORDERED_WORDS, is_identifier_name, split_name

FREE_TEXT = "<free text>"
"""Replaces a value whose wording does not matter. It equals any value, and a missing one."""

_NUMBER = re.compile(r"-?(?:0|[1-9]\d{0,14})(?:\.\d+)?")
_ID_VALUE = re.compile(r"(?=.*\d)(?=.*[^\W\d])(?!\d{4}-\d\d-)[\w#-]{2,64}")
_DATETIME = re.compile(r"\d{4}-\d\d-\d\d[T ]\d\d:")


def normalize_arguments(arguments: Any, schema: Schema | None, free_text: Collection[str] = ()) -> dict[str, Any]:
    """Return `arguments` in a form in which calls with the same meaning are equal.

    Values that equal their default in `schema` are dropped, each number and time has one spelling, lists of
    identifiers are sorted, and the arguments named in `free_text` become `FREE_TEXT`.
    """
    value = _normalize_value(arguments or {}, schema, schema or {}, free_text)
    return value if isinstance(value, dict) else {"arguments": value}


def are_values_equal(expected: Any, actual: Any) -> bool:
    """Compare two normalized values. A number equals its decimal string, and a missing key equals null."""
    if FREE_TEXT in (expected, actual):
        return True
    if isinstance(expected, dict) and isinstance(actual, dict):
        return all(are_values_equal(expected.get(key), actual.get(key)) for key in expected.keys() | actual.keys())
    if isinstance(expected, list) and isinstance(actual, list):
        return len(expected) == len(actual) and all(map(are_values_equal, expected, actual, strict=True))
    if {type(expected), type(actual)} & {int, float}:
        expected_number, actual_number = _parse_number(expected), _parse_number(actual)
        if expected_number is None or actual_number is None:
            return False
        # Normalization turns an integral float into an int, so only small numbers need a tolerance.
        is_small = max(abs(expected_number), abs(actual_number)) < 2**53
        return expected_number == actual_number or (
            is_small
            and float in (type(expected_number), type(actual_number))
            and math.isclose(expected_number, actual_number)
        )
    return type(expected) is type(actual) and bool(expected == actual)


def apply_renames(
    recorded_arguments: dict[str, Any], current_arguments: dict[str, Any], parameters: Collection[str]
) -> dict[str, Any]:
    """Return `recorded_arguments` with each key that is no longer among `parameters` renamed to its match in
    `current_arguments`.

    A key is renamed only to one that `recorded_arguments` lacks and that has an equal value.
    """
    renamed_arguments = dict(recorded_arguments)
    for old_name in sorted(recorded_arguments.keys() - {*parameters, *current_arguments}) if parameters else ():
        for new_name, value in current_arguments.items():
            if new_name not in renamed_arguments and encode_sorted(value) == encode_sorted(
                recorded_arguments[old_name]
            ):
                renamed_arguments[new_name] = renamed_arguments.pop(old_name)
                break
    return renamed_arguments


def find_differing_keys(expected: dict[str, Any], actual: dict[str, Any]) -> list[str]:
    """Return the keys at which the normalized objects `expected` and `actual` differ."""
    return [key for key in expected | actual if not are_values_equal(expected.get(key), actual.get(key))]


def get_identifiers(arguments: Any) -> set[str]:
    """Return the values in `arguments` that select a record, by their name or by their form."""
    return {
        str(value)
        for name, value in iterate_leaves(arguments)
        if is_id_value(value)
        or (is_identifier_name(name) and value not in (None, "", FREE_TEXT) and not isinstance(value, bool))
    }


def is_id_value(value: Any) -> bool:
    """Return whether `value` has the form of an id, as `P-17` does."""
    return isinstance(value, str) and bool(_ID_VALUE.fullmatch(value))


def get_omitted_defaults(values: Collection[str], schema: Schema | None) -> dict[str, Any]:
    """Return the normalized defaults of the properties of `schema` that `values` lacks, except null ones."""
    root = schema or {}
    return {
        name: _normalize_value(item["default"], item, root, ())
        for name, item in get_properties(root, root).items()
        if name not in values and isinstance(item, dict) and item.get("default") is not None
    }


def apply_defaults(values: dict[str, Any], defaults: dict[str, Any], other_names: Collection[str]) -> dict[str, Any]:
    """Return `values` with those `defaults` whose names the other side of a comparison has, in `other_names`.

    A changed default is thereby a difference, and a new or removed optional parameter is not.
    """
    return {name: value for name, value in defaults.items() if name in other_names} | values


def _normalize_value(value: Any, schema: Any, root: Schema, free_text: Collection[str]) -> Any:
    shapes = resolve_schema(schema, root)
    if isinstance(value, dict):
        properties, normalized_fields = get_properties(schema, root), {}
        for key, item in value.items():
            item_schema = properties.get(key)
            if key in free_text and all(isinstance(leaf, str | None) for _, leaf in iterate_leaves(item)):
                normalized_fields[key] = FREE_TEXT
                continue
            item = _normalize_value(item, item_schema, root, free_text)
            default = item_schema.get("default") if isinstance(item_schema, dict) else None
            if encode_sorted(item) != encode_sorted(_normalize_value(default, item_schema, root, free_text)):
                normalized_fields[key] = item
        return _sort_identifier_lists(normalized_fields)
    if isinstance(value, list):
        item_schema = next((shape["items"] for shape in shapes if "items" in shape), None)
        items = [_normalize_value(item, item_schema, root, free_text) for item in value]
        return sorted(items, key=encode_sorted) if any(shape.get("uniqueItems") for shape in shapes) else items
    if isinstance(value, str):
        if any(shape.get("type") in ("number", "integer") for shape in shapes) and _NUMBER.fullmatch(value):
            value = float(value)
        elif _DATETIME.match(value) or any(shape.get("format") in ("date", "date-time") for shape in shapes):
            return _normalize_time(value, is_date=any(shape.get("format") == "date" for shape in shapes))
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _normalize_time(text: str, *, is_date: bool) -> str:
    with suppress(ValueError, OverflowError):
        instant = datetime.fromisoformat(text)
        if is_date:
            return instant.date().isoformat()
        return (instant.astimezone(UTC) if instant.tzinfo else instant).isoformat()
    return text


def _sort_identifier_lists(arguments: dict[str, Any]) -> dict[str, Any]:
    """Lists of one length are sorted together, because their items may correspond by index."""
    names_by_length = defaultdict(list)
    for name, value in sorted(arguments.items()):
        if not isinstance(value, list) or len(value) < 2 or not ORDERED_WORDS.isdisjoint(split_name(name)):
            continue
        if all(isinstance(item, dict) and any(map(is_identifier_name, item)) for item in value):
            arguments[name] = sorted(value, key=encode_sorted)
        elif not any(isinstance(item, dict | list) for item in value):
            names_by_length[len(value)].append(name)
    for names in names_by_length.values():
        if any(map(is_identifier_name, names)):
            rows = sorted(zip(*(arguments[name] for name in names), strict=True), key=encode_sorted)
            arguments |= zip(names, map(list, zip(*rows, strict=True)), strict=True)
    return arguments


def _parse_number(value: Any) -> int | float | None:
    if isinstance(value, str) and _NUMBER.fullmatch(value):
        return float(value)
    return value if type(value) in (int, float) else None
