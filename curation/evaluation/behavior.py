"""Compare the writes and the output fields of two runs."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from itertools import combinations
from typing import Any

from curation._internal.text import format_single_line
from curation.evaluation.arguments import apply_defaults, apply_renames, find_differing_keys, get_identifiers
from curation.evaluation.results import Behavior, Trial, Write
from curation.sets.cases import RecordedTool
from curation.sets.json_values import encode_sorted, get_properties
from curation.traces.tool_lexicon import OVERWRITE_VERBS, TERMINAL_VERBS, TOGGLE_VERBS, is_handoff_name, split_name

ACTIONS, OUTPUT_FIELDS = BEHAVIOR_AXES = "actions", "output_fields"

type Parameters = Mapping[str, Collection[str]]
"""The current parameter names of each tool, from which renamed arguments are recognized."""


def get_parameters(tools: Iterable[RecordedTool]) -> Parameters:
    """Return the parameter names of `tools` by tool name."""
    return {tool.name: get_properties(tool.parameters, tool.parameters or {}).keys() for tool in tools}


def find_write_difference(
    expected: Sequence[Write],
    actual: Sequence[Write],
    parameters: Parameters,
    *,
    is_complete: bool = True,
    only_listed_arguments: bool = False,
) -> str | None:
    """Describe the first difference between two lists of writes, or return None if they have the same effect.

    Args:
        expected: The reference.
        actual: The trial's writes.
        parameters: The result of `get_parameters` for the trial's tools.
        is_complete: False if the trial ended early, so that a write may be missing without being wrong.
        only_listed_arguments: Ignore the arguments that `expected` omits.
    """

    def list_differences(expected_write: Write, actual_write: Write) -> list[tuple[str, Any, Any]]:
        reference = apply_renames(
            expected_write.arguments, actual_write.arguments, parameters.get(actual_write.name, ())
        )
        arguments = apply_defaults(actual_write.arguments, actual_write.defaults, reference | expected_write.defaults)
        reference = apply_defaults(reference, expected_write.defaults, arguments)
        if only_listed_arguments:
            arguments = _select_listed_keys(reference, arguments)
        return [(key, reference.get(key), arguments.get(key)) for key in find_differing_keys(reference, arguments)]

    unmatched_writes, missing_writes, positions = dict(enumerate(actual)), [], {}
    # The most specific first, so that a reference with few arguments does not take another's match.
    for index, write in sorted(enumerate(expected), key=lambda item: -len(item[1].arguments)):
        matches = (
            i
            for i, candidate_write in unmatched_writes.items()
            if candidate_write.name == write.name and not list_differences(write, candidate_write)
        )
        if (position := next(matches, None)) is None:
            missing_writes.append(write)
        else:
            positions[index] = position
            del unmatched_writes[position]
    for write in unmatched_writes.values():
        if candidates := [
            list_differences(candidate_write, write)
            for candidate_write in missing_writes
            if candidate_write.name == write.name
        ]:
            return f"{write.name}: {_describe_difference(*min(candidates, key=len)[0])}"
        return f"extra write: {_describe_write(write)}"
    if missing_writes and is_complete:
        return f"missing write: {_describe_write(missing_writes[0])}"
    for first, second in combinations(sorted(positions), 2):
        if positions[first] > positions[second] and _is_order_significant(expected[first], expected[second]):
            return f"{_describe_write(expected[first])} must come before {_describe_write(expected[second])}"
    return None


def remove_extra_handoffs(expected: Sequence[Write], actual: Sequence[Write]) -> list[Write]:
    """Return `actual` without the hand-offs to a person that `expected` lacks.

    That a run was correct without a hand-off does not make one wrong. It is still a change from a baseline.
    """
    expected_names = {write.name for write in expected}
    return [write for write in actual if write.name in expected_names or not is_handoff_name(write.name)]


def find_output_difference(expected: Behavior, actual: Behavior) -> str | None:
    """Describe the first output field in which `expected` and `actual` differ, or return None."""
    expected_fields, actual_fields = get_comparable_outputs(expected, actual)
    keys = find_differing_keys(expected_fields, actual_fields)
    return _describe_difference(keys[0], expected_fields.get(keys[0]), actual_fields.get(keys[0])) if keys else None


def get_comparable_outputs(expected: Behavior, actual: Behavior) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return the output fields of `expected` and `actual`, with the defaults of the fields that both have."""
    expected_fields = expected.output or {}
    actual_fields = apply_defaults(
        actual.output or {}, actual.output_defaults, expected_fields | expected.output_defaults
    )
    return apply_defaults(expected_fields, expected.output_defaults, actual_fields), actual_fields


def is_repetition(behavior: Behavior, recorded_behavior: Behavior) -> bool:
    """Return whether `behavior` does what `recorded_behavior` did: the same writes or, without any, the same output."""
    parameters = {write.name: write.arguments | write.defaults for write in behavior.writes}
    if find_write_difference(recorded_behavior.writes, behavior.writes, parameters):
        return False
    return bool(recorded_behavior.writes) or not find_output_difference(recorded_behavior, behavior)


def describe_departure(recorded_behavior: Behavior, trial: Trial) -> str | None:
    """Describe the first write or output field in which `trial` differs from `recorded_behavior`, or return None."""
    behavior, parameters = trial.behavior or Behavior(), get_parameters(trial.trajectory.tools)
    difference = find_write_difference(recorded_behavior.writes, behavior.writes, parameters)
    difference = difference or find_output_difference(recorded_behavior, behavior)
    return difference and difference.replace(": expected ", ": was ", 1)


def _select_listed_keys(reference: Any, value: Any) -> Any:
    if isinstance(reference, dict) and isinstance(value, dict):
        return {key: _select_listed_keys(reference[key], item) for key, item in value.items() if key in reference}
    if isinstance(reference, list) and isinstance(value, list) and len(reference) == len(value):
        return list(map(_select_listed_keys, reference, value, strict=True))
    return value


def _is_order_significant(first: Write, second: Write) -> bool:
    """Two writes to one record commute unless the later one overwrites or reverses the other, or one closes it."""
    if first == second or not _is_same_record(first, second):
        return False
    name_words = [set(split_name(write.name)) for write in (first, second)]
    if first.name == second.name:
        return bool(name_words[0] & OVERWRITE_VERBS)
    if any(words & {"send", "notify", "log"} for words in name_words):
        return False
    return any(words & TERMINAL_VERBS for words in name_words) or all(words & TOGGLE_VERBS for words in name_words)


def _is_same_record(first: Write, second: Write) -> bool:
    shared_names = first.arguments.keys() & second.arguments.keys()
    first_values, second_values = ({name: write.arguments[name] for name in shared_names} for write in (first, second))
    if get_identifiers(first.arguments) or get_identifiers(second.arguments):
        # Sharing a tenant is not enough if another identifier differs.
        has_conflict = get_identifiers(first_values) != get_identifiers(second_values)
        return not has_conflict and not get_identifiers(first.arguments).isdisjoint(get_identifiers(second.arguments))
    if first.name == second.name and len(shared_names) == 1:  # the only argument is the new value
        return True
    string_names = [name for name, value in first_values.items() if isinstance(value, str)]
    is_related = bool(string_names) or split_name(first.name)[1:] == split_name(second.name)[1:]
    return is_related and all(first_values[name] == second_values[name] for name in string_names)


def _describe_difference(path: str, expected: Any, actual: Any) -> str:
    if isinstance(expected, list) and isinstance(actual, list) and len(expected) == len(actual):
        expected, actual = ({str(index): item for index, item in enumerate(items)} for items in (expected, actual))
    if isinstance(expected, dict) and isinstance(actual, dict):
        key = find_differing_keys(expected, actual)[0]
        return _describe_difference(f"{path}.{key}", expected.get(key), actual.get(key))
    expected_text, actual_text = (
        "no value or the default" if value is None else format_single_line(encode_sorted(value))
        for value in (expected, actual)
    )
    return f"{path}: expected {expected_text}, got {actual_text}"


def _describe_write(write: Write) -> str:
    return format_single_line(f"{write.name}({encode_sorted(write.arguments)})", 200)
