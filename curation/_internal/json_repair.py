"""Repair of JSON that JavaScript and Python serializers emit, but that msgspec rejects."""

import json
import re
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import msgspec
from msgspec import Raw

_SURROGATE_PATTERN = re.compile(
    rb"\\(?:\\|u[dD][89abAB][0-9a-fA-F]{2}\\u[dD][c-fC-F][0-9a-fA-F]{2}|(u[dD][89a-fA-F][0-9a-fA-F]{2}))"
)
"""Matches an escaped backslash, a surrogate pair or, as group 1, a lone surrogate."""


def replace_lone_surrogates(text: bytes) -> bytes:
    """Replace each lone surrogate escape in the JSON `text` with that of U+FFFD. Byte offsets are preserved."""
    return _SURROGATE_PATTERN.sub(lambda match: rb"\ufffd" if match[1] else match[0], text)


def repair_json(text: bytes) -> bytes:
    """Return the JSON `text` with lone surrogates as U+FFFD, and NaN and Infinity as null."""
    text = replace_lone_surrogates(text)
    if b"NaN" in text or b"Infinity" in text:
        with suppress(ValueError, RecursionError):
            return msgspec.json.encode(json.loads(text))
    return text


def decode_with_repair[T](decode: Callable[[Any], T], text: str | bytes | Raw) -> T:
    """Return `decode(text)`. If the JSON `text` is rejected, repair it and retry, so that other input costs nothing."""
    try:
        return decode(text)
    except msgspec.DecodeError:
        encoded_text = text.encode() if isinstance(text, str) else bytes(text)
        if (repaired_text := repair_json(encoded_text)) == encoded_text:
            raise
    return decode(Raw(repaired_text) if isinstance(text, Raw) else repaired_text)


def encode_with_repair(value: Any) -> bytes:
    """Encode `value` as JSON, with lone surrogates as U+FFFD."""
    try:
        return msgspec.json.encode(value)
    except UnicodeEncodeError:
        return repair_json(json.dumps(value, default=msgspec.to_builtins).encode())
