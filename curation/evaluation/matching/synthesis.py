"""Derive the result of an unrecorded call from the same tool's results for other arguments."""

import json
import random
import re
import string
from collections.abc import Sequence
from typing import Any

from curation.evaluation.matching.calls import NormalizedCall
from curation.sets.json_values import decode_json_text, encode_sorted, get_properties, iterate_objects
from curation.sets.shared_calls import has_placeholder
from curation.traces.tool_lexicon import is_identifier_name, split_name

MIN_DISTINCT_CALLS = 3
MAX_EXAMPLES = 50
MIN_GENERATED_NUMBER = 10
"""A smaller number is a count or a flag. A larger one, such as a price, belongs to the example's record."""
STATUS_WORDS = frozenset({"currency", "kind", "outcome", "result", "state", "status", "type", "unit"})

_DATE = re.compile(r"\d{4}-\d\d-\d\d")
_GENERATED_ID = re.compile(r"[A-Za-z\d]*\d[A-Za-z\d]*")


def derive_fixed_result(call: NormalizedCall, examples: Sequence[NormalizedCall]) -> tuple[Any] | None:
    """Return a tuple of the result of `call`, if `examples` show that the tool's result is constant or an echo."""
    required_count = MIN_DISTINCT_CALLS if call.has_values else MIN_DISTINCT_CALLS - 1
    # Rewordings of one lookup say nothing about another record.
    keys = {example.values_key for example in examples} if call.has_values else {example.key for example in examples}
    if len(keys if call.values else examples) < required_count:
        return None
    first_example = examples[0]
    if not is_constant_or_echo(examples) or has_placeholder(first_example.call.result):
        return None
    if all(example.call.result == first_example.call.result for example in examples):
        return (first_example.call.result,)
    # A renamed argument leaves the example's value in the result.
    is_complete = _get_arguments(first_example).keys() <= _get_arguments(call).keys()
    return (substitute_arguments(first_example, call),) if is_complete else None


def is_constant_or_echo(examples: Sequence[NormalizedCall]) -> bool:
    """Return whether the results of `examples` have no content, and differ at most where they repeat an argument."""
    return not any(example.call.content for example in examples) and (
        all(example.call.result == examples[0].call.result for example in examples)
        or all(substitute_arguments(examples[0], example) == example.call.result for example in examples)
    )


def substitute_arguments(example: NormalizedCall, call: NormalizedCall) -> Any:
    """Return the result of `example`, with the arguments of `call` wherever it repeats its own."""
    old_arguments, new_arguments = _get_arguments(example), _get_arguments(call)
    changes = [
        (name, value, new_arguments[name])
        for name, value in old_arguments.items()
        if name in new_arguments and value != new_arguments[name]
    ]

    def substitute_value(value: Any, key: str) -> Any:
        matches = [
            (name != key, new_value)
            for name, old_value, new_value in changes
            if _is_echo(value, old_value, is_same_name=name == key)
        ]
        if matches:
            return min(matches, key=lambda match: match[0])[1]
        if isinstance(value, dict):
            return {item_key: substitute_value(item, item_key) for item_key, item in value.items()}
        if isinstance(value, list):
            return [substitute_value(item, key) for item in value]
        if isinstance(value, str):
            return _replace_tokens(
                value, {_format_value(old_value): _format_value(new_value) for _, old_value, new_value in changes}
            )
        return value

    if not changes:
        return example.call.result
    return _encode_result(example.call.result, substitute_value(decode_json_text(example.call.result), ""))


def synthesize_write_result(call: NormalizedCall, examples: Sequence[NormalizedCall], known_results: list[Any]) -> Any:
    """Return a success for the write `call`, shaped like `examples`, without the data of their records.

    Args:
        call: The unrecorded write.
        examples: Successful calls of its tool, at least one. Earlier ones are preferred.
        known_results: What the trial has read so far. An object that has one of the call's identifiers supplies
            the fields of the same name.
    """
    identifiers = call.identifiers
    template = max(examples, key=lambda example: len(example.identifiers & identifiers))
    known_fields: dict[str, Any] = {}
    for result in known_results:
        for candidate in iterate_objects(decode_json_text(result)):
            if any(isinstance(value, str | int) and str(value) in identifiers for value in candidate.values()):
                known_fields |= candidate
    other_results = [
        decode_json_text(example.call.result) for example in examples[:MAX_EXAMPLES] if example is not template
    ]
    builder = _ResultBuilder(call, template, known_fields)
    template_result, substituted_result = map(
        decode_json_text, (template.call.result, substitute_arguments(template, call))
    )
    return _encode_result(
        template.call.result, builder.build_value("", template_result, substituted_result, other_results)
    )


class _ResultBuilder:
    def __init__(self, call: NormalizedCall, template: NormalizedCall, known_fields: dict[str, Any]) -> None:
        self._template_arguments = _get_arguments(template)
        self._arguments, self._known_fields = _get_arguments(call), known_fields
        self._argument_tokens = set(_GENERATED_ID.findall(encode_sorted(self._arguments)))
        self._seed = encode_sorted([call.call.name, call.values])  # so that rewording keeps the generated ids

    def build_value(self, key: str, template_value: Any, substituted_value: Any, other_values: list[Any]) -> Any:
        """Return the value under `key`, given the template's before and after substitution, and other examples'."""
        if key in self._arguments:
            return self._arguments[key]
        for name, argument in self._template_arguments.items():
            if name in self._arguments and _is_echo(template_value, argument, is_same_name=False):
                return self._arguments[name]
        if (
            other_values
            and all(other_value == template_value for other_value in other_values)
            and not has_placeholder(template_value)
        ):
            return template_value
        is_status = not STATUS_WORDS.isdisjoint(split_name(key)[-1:])
        # A field that was null before the write and has a value after it is one that the write sets.
        if (
            key in self._known_fields
            and not is_status
            and (self._known_fields[key] is not None or template_value is None)
        ):
            return self._known_fields[key]
        if isinstance(template_value, dict) and isinstance(substituted_value, dict):
            objects = [other_value for other_value in other_values if isinstance(other_value, dict)]
            return {
                name: self.build_value(
                    name,
                    item,
                    substituted_value[name],
                    [other_value[name] for other_value in objects if name in other_value],
                )
                for name, item in template_value.items()
                if not (
                    _GENERATED_ID.search(name) and objects and all(name not in other_value for other_value in objects)
                )
            }
        if isinstance(template_value, list):
            return []
        if type(template_value) in (int, float) and MIN_GENERATED_NUMBER <= abs(template_value) < 2**63:
            return type(template_value)(self._generate_digits(str(int(template_value))))
        if not isinstance(substituted_value, str) or _DATE.match(substituted_value):
            return substituted_value
        if substituted_value == template_value and has_placeholder(template_value):
            return ""
        if (
            is_status
            or not key
            or substituted_value != template_value
            or (is_identifier_name(key) and _GENERATED_ID.search(template_value))
        ):
            return _GENERATED_ID.sub(self._generate_id, substituted_value)
        return ""

    def _generate_id(self, match: re.Match[str]) -> str:
        if match[0] in self._argument_tokens or len(match[0]) < 3:
            return match[0]
        return self._generate_digits(match[0])

    def _generate_digits(self, text: str) -> str:
        rng = random.Random(f"{self._seed} {len(text)}")
        return "".join(rng.choice(string.digits[1:]) if character.isdigit() else character for character in text)


def _get_arguments(call: NormalizedCall) -> dict[str, Any]:
    """The arguments as written, with the defaults of those that were omitted."""
    schema, arguments = call.tool.parameters or {}, call.call.arguments
    properties = get_properties(schema, schema).items()
    defaults = {name: item["default"] for name, item in properties if isinstance(item, dict) and "default" in item}
    return defaults | (arguments if isinstance(arguments, dict) else {})


def _is_echo(value: Any, argument: Any, *, is_same_name: bool) -> bool:
    """A flag, a null or a small number equals an unrelated field too often to count without the same name."""
    is_distinctive = argument not in (None, "", [], {}, 0, 1, 2)
    if isinstance(value, list) and isinstance(argument, list):
        value, argument = sorted(value, key=encode_sorted), sorted(argument, key=encode_sorted)
    return bool(value == argument) and (is_same_name or is_distinctive)


def _format_value(value: Any) -> str:
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


def _replace_tokens(text: str, replacements: dict[str, str]) -> str:
    tokens = sorted((token for token in replacements if len(token) > 1 and token in text), key=len, reverse=True)
    if not tokens:
        return text
    return re.sub(rf"(?<!\w)(?:{'|'.join(map(re.escape, tokens))})(?!\w)", lambda match: replacements[match[0]], text)


def _encode_result(recorded_result: Any, value: Any) -> Any:
    """A tool that returned JSON as text keeps returning text."""
    is_json_text = isinstance(recorded_result, str) and decode_json_text(recorded_result) is not recorded_result
    return json.dumps(value, ensure_ascii=False) if is_json_text else value
