"""The structural diff of an expected and an actual JSON value, which every report format shows."""

import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import zip_longest
from typing import Any

from curation._internal.text import format_single_line
from curation.evaluation.arguments import apply_defaults, are_values_equal, find_differing_keys
from curation.privacy.outputs import redact_output

MAX_VALUE_CHARS = 300
CONTEXT_CHARS = 40
MISSING = "(missing)"
REDACTED = "(redacted)"

_ABSENT: Any = object()

type _RawDifference = tuple[str, Any, Any]
type _Differ = Callable[[Any, Any], Iterator[_RawDifference]]


@dataclass(frozen=True)
class Difference:
    """The two values at `path`, each as one redacted line. An empty `path` is the whole value."""

    path: str
    expected: str
    actual: str


def diff_values(expected: Any, actual: Any) -> list[Difference]:
    """Return the paths at which the JSON values `expected` and `actual` are not identical."""
    return _compute_diff(expected, actual, lambda first, second: _diff_nodes("", first, second, _are_identical))


def diff_fields(expected: Any, actual: Any) -> list[Difference]:
    """Return the paths at which the normalized values `expected` and `actual` differ. Free text equals any value."""
    return _compute_diff(expected, actual, lambda first, second: _diff_nodes("", first, second, are_values_equal))


def diff_calls(expected: list[dict[str, Any]], actual: list[dict[str, Any]]) -> list[Difference]:
    """Return the differing arguments, missing calls and extra calls of `actual`, compared with `expected`.

    Each call has a `name` and normalized `arguments`. Order is reported only if nothing else differs.
    """

    def get_arguments(call: dict[str, Any], other_calls: list[dict[str, Any]]) -> dict[str, Any]:
        same_tool_calls = (other for other in other_calls if other["name"] == call["name"])
        names = {
            name for other in same_tool_calls for key in ("arguments", "defaults") for name in other.get(key) or ()
        }
        return apply_defaults(call.get("arguments") or {}, call.get("defaults", {}), names)

    # As pairs, because redaction can take a `name` key for a person's name.
    pairs = [
        [[call["name"], get_arguments(call, other_calls)] for call in calls]
        for calls, other_calls in ((expected, actual), (actual, expected))
    ]
    return _compute_diff(pairs[0], pairs[1], _diff_call_pairs)


def format_json_line(value: Any) -> str:
    """Return the redacted `value` as one line of JSON, truncated to `MAX_VALUE_CHARS`."""
    return _cut_window(_encode(redact_output(value)), 0)


def _compute_diff(expected: Any, actual: Any, diff_function: _Differ) -> list[Difference]:
    redacted_values = redact_output([expected, actual])
    differences = [_format_difference(*difference) for difference in diff_function(*redacted_values)]
    # A new private value can get the placeholder that the other side already has.
    if redacted_values != [expected, actual] and len(differences) < len(list(diff_function(expected, actual))):
        differences.append(Difference("a private value", REDACTED, REDACTED))
    return differences


def _are_identical(expected: Any, actual: Any) -> bool:
    if isinstance(expected, dict | list):
        return _encode(expected) == _encode(actual)
    return isinstance(expected, bool) == isinstance(actual, bool) and bool(expected == actual)


def _diff_nodes(
    path: str, expected: Any, actual: Any, are_equal: Callable[[Any, Any], bool]
) -> Iterator[_RawDifference]:
    if isinstance(expected, dict) and isinstance(actual, dict):
        for key in expected | actual:
            child_path = f"{path}.{format_single_line(key, 60)}" if path else format_single_line(key, 60)
            if key in expected and key in actual:
                yield from _diff_nodes(child_path, expected[key], actual[key], are_equal)
            elif are_equal is _are_identical or not are_equal(expected.get(key), actual.get(key)):
                yield child_path, expected.get(key, _ABSENT), actual.get(key, _ABSENT)
    elif isinstance(expected, list) and isinstance(actual, list):
        # Without the common suffix, one inserted item is one difference and does not shift the later items.
        suffix_length = 0
        for first, second in zip(reversed(expected), reversed(actual), strict=False):
            if not are_equal(first, second):
                break
            suffix_length += 1
        prefixes = (items[: len(items) - suffix_length] for items in (expected, actual))
        for index, (first, second) in enumerate(zip_longest(*prefixes, fillvalue=_ABSENT)):
            if first is _ABSENT or second is _ABSENT:
                yield f"{path}[{index}]", first, second
            else:
                yield from _diff_nodes(f"{path}[{index}]", first, second, are_equal)
    elif not are_equal(expected, actual):
        yield path, expected, actual


def _diff_call_pairs(expected: list[list[Any]], actual: list[list[Any]]) -> Iterator[_RawDifference]:
    missing_calls, extra_calls = [], list(actual)
    for call in expected:
        if match := next((extra_call for extra_call in extra_calls if are_values_equal(call, extra_call)), None):
            extra_calls.remove(match)
        else:
            missing_calls.append(call)
    if not missing_calls and not extra_calls:
        for number, (first, second) in enumerate(zip(expected, actual, strict=True), 1):
            if not are_values_equal(first, second):
                yield f"order of calls, at call {number}", {first[0]: first[1]}, {second[0]: second[1]}
                break
    for name, arguments in missing_calls:
        if candidates := [call for call in extra_calls if call[0] == name]:
            closest_call = min(candidates, key=lambda call: len(find_differing_keys(arguments, call[1])))
            extra_calls.remove(closest_call)
            yield from _diff_nodes(
                _format_call_path(name, arguments, expected), arguments, closest_call[1], are_values_equal
            )
        else:
            yield f"missing call of {format_single_line(name, 60)}", arguments, _ABSENT
    for name, arguments in extra_calls:
        yield f"extra call of {format_single_line(name, 60)}", _ABSENT, arguments


def _format_call_path(name: str, arguments: Any, calls: list[list[Any]]) -> str:
    """Return the tool's name, with the call's index if `calls` has several calls of that tool."""
    all_arguments = [call[1] for call in calls if call[0] == name]
    return format_single_line(name, 60) + (f"[{all_arguments.index(arguments)}]" if all_arguments[1:] else "")


def _format_difference(path: str, expected: Any, actual: Any) -> Difference:
    texts = [MISSING if value is _ABSENT else _encode(value) for value in (expected, actual)]
    first_index = next((index for index, (first, second) in enumerate(zip_longest(*texts)) if first != second), 0)
    start = max(0, first_index - CONTEXT_CHARS) if max(map(len, texts)) > MAX_VALUE_CHARS else 0
    return Difference(path, _cut_window(texts[0], start), _cut_window(texts[1], start))


def _cut_window(text: str, start: int) -> str:
    end = start + MAX_VALUE_CHARS
    # Escapes make invisible differences visible, and keep control characters out of terminals.
    window = "".join(character if character.isprintable() else ascii(character)[1:-1] for character in text[start:end])
    return ("…" if start else "") + window + ("…" if end < len(text) else "")


def _encode(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, default=str)
