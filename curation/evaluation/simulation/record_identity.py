"""Keep a simulated result about the record that its call names."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from curation.evaluation.matching.calls import NormalizedCall
from curation.sets.json_values import decode_json_text, encode_sorted, iterate_leaves
from curation.traces.tool_lexicon import is_identifier_name

MIN_RECORD_FIELDS = 4
MIN_RECORD_CHARS = 80
"""A smaller result, such as a status, is often the same for two records."""

_GENERATED_ID = re.compile(r"(?!\d{4}-\d\d-\d\d)(?=.*\d)[\w#@-]{5,}")

type FieldPath = tuple[str | None, ...]
"""The keys above a scalar. None stands for any array index."""


def find_identity_error(
    call: NormalizedCall, result: Any, examples: Sequence[NormalizedCall], case_calls: Sequence[NormalizedCall]
) -> str | None:
    """Describe how `result` is another record's, or return None if it is not.

    Args:
        call: The simulated call.
        result: Its simulated result.
        examples: Successful recorded calls of the same tool.
        case_calls: The recorded calls of the case, of any tool.
    """
    if not (identifiers := call.identifiers):
        return None
    value = decode_json_text(result)
    other_identifiers = {
        item for recorded_call in (*examples, *case_calls) for item in recorded_call.identifiers
    } - identifiers
    identity_paths = {(name,) for name in _get_identifier_arguments(call)} | _find_echo_paths(call, examples).keys()
    for path, leaf in _iterate_fields(value):
        if path in identity_paths and str(leaf) in other_identifiers:
            return "The result has the id of another record. Return the record that the call names."
    other_examples = [example for example in examples if not identifiers <= example.identifiers]
    if isinstance(value, str) and not any(_contains_token(value, item) for item in identifiers):
        for example in other_examples:
            for item in example.identifiers - identifiers:
                if len(item) > 2 and _contains_token(value, item) and _contains_token(str(example.call.result), item):
                    return "The result names another record. Return the record that the call names."
    if _is_copy(call, value, other_examples):
        return "The result is a copy of another record. Return different data for the record that the call names."
    return None


def restore_identifiers(call: NormalizedCall, result: Any, examples: Sequence[NormalizedCall]) -> Any:
    """Return `result` with the identifiers of `call` in the fields in which all `examples` repeat their own."""
    arguments = _get_identifier_arguments(call)
    values_by_path = {path: arguments[name] for path, name in _find_echo_paths(call, examples).items()}

    def restore_value(value: Any, path: FieldPath) -> Any:
        if isinstance(value, dict):
            return {key: restore_value(item, (*path, key)) for key, item in value.items()}
        if isinstance(value, list):
            return [restore_value(item, (*path, None)) for item in value]
        if path not in values_by_path:
            return value
        identifier = values_by_path[path]
        return str(identifier) if isinstance(value, str) else identifier if isinstance(identifier, int) else value

    decoded_result = decode_json_text(result)
    restored_result = restore_value(decoded_result, ())
    return restored_result if decoded_result is result else json.dumps(restored_result, ensure_ascii=False)


def _get_identifier_arguments(call: NormalizedCall) -> dict[str, Any]:
    identifiers = call.identifiers
    return {
        name: value for name, value in call.values.items() if is_identifier_name(name) and str(value) in identifiers
    }


def _find_echo_paths(call: NormalizedCall, examples: Sequence[NormalizedCall]) -> dict[FieldPath, str]:
    """Map each field that always equals an identifier argument to that argument's name."""
    names, names_by_path = _get_identifier_arguments(call).keys(), dict[FieldPath, set[str]]()
    for example in examples:
        for path, leaf in _iterate_fields(decode_json_text(example.call.result)):
            # A small number equals an unrelated field too often to count without an identifier's name.
            is_candidate = is_identifier_name(next(filter(None, reversed(path)), "")) or len(str(leaf)) > 3
            echoed_names = {name for name in names if is_candidate and str(example.values.get(name)) == str(leaf)}
            names_by_path[path] = names_by_path.get(path, echoed_names) & echoed_names
    return {path: min(echoed_names) for path, echoed_names in names_by_path.items() if path and echoed_names}


def _is_copy(call: NormalizedCall, value: Any, other_examples: Sequence[NormalizedCall]) -> bool:
    """Whether `value`, apart from its identifiers, is what the tool returned for exactly one other record."""
    content = _remove_identifiers(value, call.identifiers)
    leaves = [leaf for _, leaf in content]
    is_identifier = len(leaves) == 1 and _GENERATED_ID.fullmatch(str(leaves[0]))
    is_record = len(leaves) >= MIN_RECORD_FIELDS or sum(len(str(leaf)) for leaf in leaves) >= MIN_RECORD_CHARS
    if not (is_identifier or (is_record and not call.is_write)):
        return False
    records_by_content = defaultdict(set)
    for example in other_examples:
        example_content = _remove_identifiers(decode_json_text(example.call.result), example.identifiers)
        records_by_content[encode_sorted(example_content)].add(frozenset(example.identifiers))
    return len(records_by_content[encode_sorted(content)]) == 1


def _remove_identifiers(value: Any, identifiers: set[str]) -> list[tuple[str, Any]]:
    def remove_from_leaf(leaf: Any) -> Any:
        for identifier in sorted(identifiers) if isinstance(leaf, str) else ():
            leaf = re.sub(_build_token_pattern(identifier), "", leaf)
        return float(leaf) if type(leaf) is int and abs(leaf) < 2**53 else leaf

    leaves = ((name, remove_from_leaf(leaf)) for name, leaf in iterate_leaves(value) if str(leaf) not in identifiers)
    return sorted(leaves, key=encode_sorted)


def _iterate_fields(value: Any, path: FieldPath = ()) -> Iterator[tuple[FieldPath, Any]]:
    if isinstance(value, dict):
        for key, item in value.items():
            yield from _iterate_fields(item, (*path, key))
    elif isinstance(value, list):
        for item in value:
            yield from _iterate_fields(item, (*path, None))
    else:
        yield path, value


def _contains_token(text: str, token: str) -> bool:
    return token in text and re.search(_build_token_pattern(token), text) is not None


def _build_token_pattern(token: str) -> str:
    return rf"(?<!\w){re.escape(token)}(?!\w)"
