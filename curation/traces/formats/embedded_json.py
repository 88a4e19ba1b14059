"""Extract the Pydantic AI messages that an application formatted into a log message."""

import ast
import json
import re
import warnings
from typing import Any

from curation._internal.json_repair import encode_with_repair
from curation.traces.messages import parse_json

PART_KEY = "part_kind"
PART_KEY_PATTERN = re.compile(rb"""part_kind\\*["']\s*:""")
MAX_FAILED_PARSES = 16  # Each takes linear time.
MAX_LITERAL_CHARACTERS = 8 * 2**20  # A syntax tree is about 100 times as large as its source.
_VALUE_START_PATTERN = re.compile(r"""(?:b?')?(?:\[\s*)?\{\s*(["'])""")
_STRING_LITERAL_PATTERN = re.compile(r"b?'(?:[^'\\]++|\\.)*+'")
_decode_prefix = json.JSONDecoder().raw_decode


def extract_values(text: str) -> list[Any]:
    """Return the values in `text` that contain message parts, up to the first that is truncated.

    A value is JSON, the `repr` of JSON text or bytes, or the `repr` of parsed JSON.
    """
    if text.startswith('"'):
        try:
            return [parse_json(text)]
        except ValueError:
            pass
    values, position, failure_count = [], 0, 0
    while failure_count < MAX_FAILED_PARSES and (start_match := _VALUE_START_PATTERN.search(text, position)):
        try:
            value, position = _parse_value(text, start_match)
        except ValueError, SyntaxError, TypeError, MemoryError:
            # Skip other data that precedes the messages, but never resume inside a truncated history.
            if "parts" in text[start_match.end() : start_match.end() + 32] or "[" in start_match[0]:
                break
            position, failure_count = start_match.end(), failure_count + 1
            continue
        if PART_KEY in text[start_match.start() : position]:
            values.append(parse_json(encode_with_repair(value)))
    return values


def _parse_value(text: str, start_match: re.Match[str]) -> tuple[Any, int]:
    """Return the value that starts at `start_match` in `text`, and the index of its end."""
    start = start_match.start()
    if text[start] in "b'":
        if not (literal_match := _STRING_LITERAL_PATTERN.match(text, start)):
            raise ValueError("The string literal is not closed.")
        return json.loads(_evaluate_literal(literal_match[0])), literal_match.end()
    if start_match[1] == '"':
        return _decode_prefix(text, start)
    end = text.rindex("]" if text[start] == "[" else "}", start) + 1
    if end - start > MAX_LITERAL_CHARACTERS:
        raise ValueError("The literal exceeds MAX_LITERAL_CHARACTERS.")
    return _evaluate_literal(text[start:end]), end


def _evaluate_literal(text: str) -> Any:
    with warnings.catch_warnings(action="ignore", category=SyntaxWarning):  # The warning would quote trace text.
        return ast.literal_eval(text)
