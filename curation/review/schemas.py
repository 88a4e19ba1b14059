"""Describe JSON schemas to a reviewer, and validate label values against them, formats included."""

import json
import re
from collections.abc import Callable, Iterable, Iterator
from datetime import date, datetime, time, timedelta
from ipaddress import IPv4Address, IPv6Address
from typing import Any
from uuid import UUID

from jsonschema import Draft202012Validator, ValidationError, validators
from pydantic import AnyUrl, TypeAdapter
from referencing import Registry
from referencing.exceptions import Unresolvable

from curation._internal.text import format_single_line
from curation.evaluation.validation.staleness import build_partial_schema
from curation.privacy.placeholders import ANY_PLACEHOLDER, is_placeholder
from curation.sets.cases import Recording
from curation.sets.json_values import Schema, resolve_schema

MAX_LISTED_VALUES = 30

_DATE = r"\d{4}-\d\d-\d\d"
# Seconds and the UTC offset are optional, as they are in Pydantic.
_TIME = r"\d\d:\d\d(:\d\d(\.\d+)?)?(Z|[+-]\d\d:\d\d)?"
_HOSTNAME = r"[^\W_]([\w-]*[^\W_])?(\.[^\W_]([\w-]*[^\W_])?)*"
_UUID = (
    "a UUID (such as 123e4567-e89b-12d3-a456-426614174000)",
    r"[\da-fA-F]{8}(-[\da-fA-F]{4}){3}-[\da-fA-F]{12}",
    UUID,
)
# By format name: the description, the syntax, and a parser that raises ValueError. jsonschema's own checkers depend on
# optional packages, and accept any value without them.
FORMATS: dict[str, tuple[str, str, Callable[[str], object]]] = {
    "date": ("a date (such as 2027-01-05)", _DATE, date.fromisoformat),
    "date-time": ("a date and time (such as 2027-01-05T14:30:00Z)", f"{_DATE}T{_TIME}", datetime.fromisoformat),
    "time": ("a time (such as 14:30:00)", _TIME, time.fromisoformat),
    "duration": ("a duration (such as PT1H30M)", r"-?P.*\d[YMWDHS]", TypeAdapter(timedelta).validate_python),
    "uri": ("a URL (such as https://example.com/page)", r"\S+", AnyUrl),
    "uri-reference": ("a URL or a path, without spaces", r"\S*", str),
    "hostname": ("a host name (such as example.com)", rf"{_HOSTNAME}\.?", str),
    "ipv4": ("an IPv4 address (such as 192.0.2.1)", ".+", IPv4Address),
    "ipv6": ("an IPv6 address (such as 2001:db8::1)", ".+", IPv6Address),
    **dict.fromkeys(
        ("email", "idn-email"), ("an email address (such as name@example.com)", rf"[^@\s]+@(?=.+\.){_HOSTNAME}", str)
    ),
    **dict.fromkeys(("uuid", *(f"uuid{version}" for version in range(1, 9))), _UUID),
}
TYPE_DESCRIPTIONS = {
    "string": "text",
    "integer": "a whole number",
    "number": "a number",
    "boolean": "true or false",
    "array": "a JSON list",
    "object": "a JSON object",
    "null": "null",
}
LIMIT_DESCRIPTIONS = {
    "minimum": "at least {}",
    "exclusiveMinimum": "above {}",
    "maximum": "at most {}",
    "exclusiveMaximum": "below {}",
    "multipleOf": "a multiple of {}",
    "minLength": "length at least {}",
    "maxLength": "length at most {}",
    "pattern": "matching {}",
    "minItems": "length at least {}",
    "maxItems": "length at most {}",
}
_DESCRIBED_KEYWORDS = {"type", "enum", "const", "format", "anyOf", *LIMIT_DESCRIPTIONS}


def get_output_schema(recording: Recording) -> Schema:
    """Return the output schema, without the `response` object in which Pydantic AI wraps a non-object output."""
    schema = recording.output_schema or {}
    if list(schema.get("properties", ())) == ["response"] and "title" not in schema:
        return {"$defs": schema.get("$defs", {}), **schema["properties"]["response"]}
    return schema


def get_field_schemas(schema: Schema) -> dict[str, Schema]:
    """Return the schema of each property of `schema`. For a union, it allows what any variant allows."""
    field_schemas: dict[str, Schema] = {}
    for shape in resolve_schema(schema, schema):
        for name, field_schema in (shape.get("properties") or {}).items():
            field_schemas.setdefault(name, {"anyOf": []})["anyOf"].append(field_schema)
    return field_schemas


def list_types(schema: Any, root: Schema) -> set[str]:
    """Return the JSON type names that `schema` declares. `root` holds the definitions."""
    return {name for shape in resolve_schema(schema, root) for name in _list_declared_types(shape)}


def describe_schema(schema: Any, root: Schema, *, is_nested: bool = False) -> str:
    """Return the values that `schema` allows, as in "a number (at least 1) or null", or "" if it allows any.

    `root` holds the definitions. With `is_nested`, list items and object fields are not described.
    """
    descriptions = (text for shape in resolve_schema(schema, root) for text in _describe_shape(shape, root, is_nested))
    return " or ".join(dict.fromkeys(descriptions))


def find_label_error(value: Any, schema: Schema, subject: str) -> str | None:
    """Describe each invalid field of `value`, or return None. Any field of `schema` may be absent.

    `subject` names `value` in an error that concerns no single field.
    """
    # An empty registry, so that a `$ref` in a recorded schema is never fetched.
    validator = _LabelValidator(build_partial_schema(schema), registry=Registry())
    try:
        errors = list(_expand_union_errors(validator.iter_errors(value)))
    except Unresolvable:
        return "The recorded schema refers to a definition that it does not contain."
    return " ".join(dict.fromkeys(_describe_error(error, schema, subject) for error in errors)) or None


def _list_declared_types(shape: Schema) -> list[str]:
    types = shape.get("type") or []
    return [types] if isinstance(types, str) else types


def _describe_shape(shape: Schema, root: Schema, is_nested: bool) -> Iterator[str]:
    if values := [shape["const"]] if "const" in shape else shape.get("enum"):
        texts = [json.dumps(value, ensure_ascii=False) for value in values[:MAX_LISTED_VALUES]]
        suffix = f" and {len(values) - len(texts)} more" if len(values) > len(texts) else ""
        yield f"one of {', '.join(texts)}{suffix}" if len(values) > 1 else texts[0]
        return
    limits = ", ".join(text.format(shape[key]) for key, text in LIMIT_DESCRIPTIONS.items() if key in shape)
    for type_name in _list_declared_types(shape) or (["string"] if shape.get("format") in FORMATS else []):
        text = TYPE_DESCRIPTIONS.get(type_name, type_name)
        if type_name == "string" and shape.get("format") in FORMATS:
            text = FORMATS[shape["format"]][0]
        elif type_name == "array" and not is_nested:
            item_text = describe_schema(shape.get("items"), root, is_nested=True)
            text += f", each item {item_text}" if item_text else ""
        elif type_name == "object" and shape.get("properties"):
            text += f" with any of {', '.join(shape['properties'])}"
        yield f"{text} ({limits})" if limits and type_name != "null" else text


def _expand_union_errors(errors: Iterable[ValidationError]) -> Iterator[ValidationError]:
    """Replace the error of a union on an object or a list with the errors of the closest variant of that type."""
    for error in errors:
        errors_by_variant: dict[Any, list[ValidationError]] = {}
        for variant_error in error.context if isinstance(error.instance, dict | list) else ():
            errors_by_variant.setdefault(variant_error.relative_schema_path[0], []).append(variant_error)
        variants = [
            variant_errors
            for variant_errors in errors_by_variant.values()
            if not any(item.validator == "type" and not item.relative_path for item in variant_errors)
        ]
        yield from _expand_union_errors(min(variants, key=_rank_variant)) if variants else [error]


def _rank_variant(errors: list[ValidationError]) -> tuple[int, int]:
    """A wrong discriminator or an unknown field shows that another variant was intended."""
    return sum(error.validator in ("const", "additionalProperties") for error in errors), len(errors)


def _describe_error(error: ValidationError, root: Schema, subject: str) -> str:
    path = "".join(f"[{key}]" if isinstance(key, int) else f".{key}" for key in error.absolute_path).removeprefix(".")
    name = format_single_line(path) if path else subject
    if (
        error.validator == "additionalProperties"
        and isinstance(error.schema, dict)
        and isinstance(error.instance, dict)
    ):
        known_names = error.schema.get("properties", {})
        unknown_names = ", ".join(format_single_line(key) for key in error.instance if key not in known_names)
        return f"{name} has no field {unknown_names}. Its fields are: {', '.join(known_names) or 'none'}."
    if error.validator in _DESCRIBED_KEYWORDS and (description := describe_schema(error.schema, root)):
        return f"{name} must be {description}."
    if error.validator == "uniqueItems":
        return f"{name} must not repeat an item."
    return f"{name} violates the `{error.validator}` rule of the recorded schema."


def _check_format(_validator: Any, format_name: Any, instance: Any, _schema: Any) -> Iterator[ValidationError]:
    if not isinstance(instance, str) or (is_placeholder(instance) and instance.startswith("redacted-")):
        return  # Other placeholders keep the format of the value that they replace.
    if format_name in FORMATS:
        _, pattern, parse_text = FORMATS[format_name]
        try:
            is_valid = bool(re.fullmatch(pattern, instance)) and parse_text(instance) is not None
        except ValueError:
            is_valid = False
        if not is_valid:
            yield ValidationError(format_name)


def _exempt_placeholders(check_keyword: Callable[..., Any]) -> Callable[..., Any]:
    """Wrap `check_keyword` to accept redacted text, which no longer has the syntax or length of the original."""

    def check_unless_redacted(validator: Any, rule: Any, instance: Any, schema: Any) -> Any:
        is_redacted = isinstance(instance, str) and ANY_PLACEHOLDER.search(instance)
        return () if is_redacted else check_keyword(validator, rule, instance, schema)

    return check_unless_redacted


_STRING_CHECKS = {
    keyword: _exempt_placeholders(Draft202012Validator.VALIDATORS[keyword])
    for keyword in ("pattern", "minLength", "maxLength")
}
_LabelValidator = validators.extend(  # type: ignore[no-untyped-call]
    Draft202012Validator, _STRING_CHECKS | {"format": _check_format}
)
