"""Transform every string in a nested structure, including strings in embedded JSON."""

import json
import re
from collections.abc import Callable
from operator import is_
from typing import Any

from msgspec import Struct
from msgspec.structs import astuple, replace

from curation.traces.run import Part

KEY_FIELD = "\0key"
"""Sentinel passed as the field name when the string is a dictionary key."""
MAX_DEPTH = 100
_BASE64 = re.compile(r"[A-Za-z0-9+/_-]{16,}={0,2}")
_MEDIA_TYPES = ("binary", "blob", "media", "image", "audio", "base64")
_STRUCTURAL_FIELDS = frozenset({"role", "type", "kind", "status", "cause", "agent", "deferral", "approval"})

TextTransform = Callable[[str, str], str]


def transform_strings(value: Any, transform: TextTransform, field: str = "", depth: int = 0) -> Any:
    """Return `value` with `transform` applied to every string. Unchanged objects are returned by identity.

    The base64 data of inline media is skipped, because a replacement would corrupt it.

    Args:
        value: A string, or a structure of dicts, lists, tuples and msgspec structs.
        transform: Called with each string, or integer field as a string, and its field name.
        field: The name of the field that contains `value`.
        depth: The current recursion depth.
    """
    if isinstance(value, str):
        if value[:1] not in "{[" or depth > MAX_DEPTH or (document := parse_json_container(value)) is None:
            return value if (text := transform(value, field)) == value else text
        new_value = transform_strings(document, transform, field, depth + 1)
        return value if new_value is document else dump_json_like(value, new_value)
    if type(value) is int and field:  # a postcode or a birth date can be a number
        text = transform(str(value), field)
        return value if text == str(value) or not text.isdigit() else int(text)
    if not value or depth > 2 * MAX_DEPTH:
        return value
    if isinstance(value, dict):
        result: dict[Any, Any] = {}
        media_keys, has_changed = get_media_keys(value), False
        for key, old_value in value.items():
            if key in media_keys and isinstance(old_value, str) and _BASE64.fullmatch(old_value):
                result[key] = old_value
                continue
            new_key = transform(key, KEY_FIELD) if isinstance(key, str) else key
            new_key = f"{new_key} ({len(result)})" if new_key in result else new_key
            result[new_key] = new_value = transform_strings(old_value, transform, str(key), depth + 1)
            has_changed = has_changed or new_value is not old_value or new_key != key
        return result if has_changed else value
    if isinstance(value, (list, tuple)):
        items = [transform_strings(item, transform, field, depth + 1) for item in value]
        return value if all(map(is_, items, value, strict=True)) else type(value)(items)
    if isinstance(value, Struct):
        is_media = isinstance(value, Part) and value.type == "media"
        changes = {
            name: new_value
            for name, old_value in zip(value.__struct_fields__, astuple(value), strict=True)
            if old_value is not None
            and name not in _STRUCTURAL_FIELDS
            and not (is_media and name == "content")
            and (new_value := transform_strings(old_value, transform, "", depth + 2)) is not old_value
        }
        return replace(value, **changes) if changes else value
    return value


def get_media_keys(mapping: dict[Any, Any]) -> tuple[str, ...]:
    """Return the keys of `mapping` that can hold base64 data, or none if it does not describe inline media."""
    is_media = mapping.get("kind") == "binary" or "blob" in mapping or mapping.get("type") in _MEDIA_TYPES
    has_media_type = is_media and not mapping.keys().isdisjoint(("media_type", "mime_type", "mimeType"))
    return ("data", "content", "blob") if has_media_type else ()


def collect_strings(value: Any) -> set[str]:
    """Return all strings in `value`, including dictionary keys and integer fields."""
    texts: set[str] = set()

    def collect_text(text: str, _field: str) -> str:
        texts.add(text)
        return text

    transform_strings(value, collect_text)
    return texts


def parse_json_container(text: str) -> Any:
    """Parse `text` as a JSON object or array. Return None if it is neither, or has duplicate keys."""
    if not text.startswith(("{", "[")):
        return None
    try:
        return json.loads(text, object_pairs_hook=_reject_duplicate_keys)
    except ValueError, RecursionError:
        return None


def dump_json_like(original: str, value: Any) -> str:
    """Serialize `value` with the separators, indentation and ASCII escaping of the JSON string `original`."""
    separators = None if '": ' in original else (",", ":")
    indent = 2 if "\n " in original else None
    return json.dumps(value, ensure_ascii=original.isascii(), separators=separators, indent=indent)


def _reject_duplicate_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(members := dict(pairs)) < len(pairs):
        raise ValueError("duplicate JSON key: its first value would not be redacted")
    return members
