"""Convert between label values and form text. Parsing is server-side because JavaScript rounds large integers."""

import json
import re
from typing import Any

import msgspec

from curation.errors import CurationError
from curation.review.schemas import get_field_schemas, get_output_schema, list_types
from curation.sets.cases import Recording
from curation.sets.labels import LabelKind, normalize_numbers

NO_CALLS = "[]"
_TOOL_NAME = re.compile(r"""[^\s,;{}\[\]()"]+""")
_CALL_SEPARATOR = re.compile(r"[\s,;]*")
_ARGUMENTS_START = re.compile(r"[ \t]*(?=\{)")
_CALL_SYNTAX_ERROR = 'Write one call per line: the tool name, then any arguments as JSON, as in book {"seats": 2}.'
_TYPE_NAMES = {
    bool: {"boolean"},
    int: {"integer", "number"},
    float: {"integer", "number"},
    list: {"array"},
    dict: {"object"},
}


def format_form_value(kind: LabelKind, value: Any) -> Any:
    """Return the form text for `value`, the value of a label of type `kind`.

    An expected output becomes a dict of strings, one per field, or a single string if it has no fields. Expected calls
    become one line per call. 38.0 becomes 38, so that equal numbers have equal text. Other kinds are
    returned unchanged.
    """
    if value is None or not kind.startswith("expected"):
        return value
    value = normalize_numbers(value)
    if kind == "expected_tools":
        return "\n".join(map(_format_call, value)) or NO_CALLS
    return (
        {name: _format_value(field_value) for name, field_value in value.items()}
        if isinstance(value, dict) and value
        else _format_value(value)
    )


def parse_form_value(
    kind: LabelKind, form: str | dict[str, str] | None, *, recording: Recording | None = None, current_value: Any = None
) -> Any:
    """Parse `form` into the value of a label of type `kind`. An empty result is None, which clears the label.

    Args:
        kind: Label type.
        form: The complete text, or the changed fields of an expected output. An empty field is removed.
        recording: Supplies the output schema, so that `12` in a string field is parsed as a string.
        current_value: The label's value, into which changed fields are merged.

    Raises:
        CurationError: If `form` contains invalid JSON, or is a dict and `kind` is not "expected_output".
    """
    schema = get_output_schema(recording) if recording else {}
    if isinstance(form, dict):
        if kind != "expected_output":
            raise CurationError("Only an expected output has fields.")
        fields, field_schemas = (
            dict(current_value) if isinstance(current_value, dict) else {},
            get_field_schemas(schema),
        )
        for name, text in form.items():
            if text.strip():
                fields[name] = _parse_typed_value(text, name, list_types(field_schemas.get(name), schema))
            else:
                fields.pop(name, None)
        return fields or None
    if form is None or not form.strip():
        return None
    if kind == "expected_tools":
        return _parse_calls(form.strip())
    if kind == "expected_output":
        return _parse_typed_value(form, "The expected output", list_types(schema, schema))
    return form


def format_for_display(value: Any) -> str:
    """Return `value` unchanged if it is a string, else as JSON."""
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _format_value(value: Any) -> str:
    """Return `value` as JSON, except that a string is unquoted if it round-trips through `_parse_value`."""
    try:
        if isinstance(value, str) and value and "\r" not in value and _parse_value(value, "") == value:
            return value
    except CurationError:
        pass
    return json.dumps(value, ensure_ascii=False)


def _parse_value(text: str, field_name: str) -> Any:
    try:
        return msgspec.json.decode(text)
    except msgspec.DecodeError:
        if text.lstrip().startswith(("{", "[")):
            raise CurationError(
                f"{field_name}: this is not valid JSON. If it is text, put it in double quotes."
            ) from None
        return text.strip()


def _parse_typed_value(text: str, field_name: str, types: set[str]) -> Any:
    """Parse `text` as JSON, or as a string if the field's JSON `types` allow a string but not the JSON value."""
    try:
        value = _parse_value(text, field_name)
    except CurationError:
        if "string" not in types or types & {"array", "object"}:
            raise
        return text.strip()
    return text.strip() if "string" in types and types.isdisjoint(_TYPE_NAMES.get(type(value), types)) else value


def _format_call(call: dict[str, Any]) -> str:
    if call.get("server") or not _TOOL_NAME.fullmatch(call["name"]):
        return format_for_display(call)
    return f"{call['name']} {format_for_display(call['arguments'])}" if call.get("arguments") else str(call["name"])


def _parse_calls(text: str) -> Any:
    """Parse a JSON list of calls, or a sequence of JSON calls and tool names with optional JSON arguments."""
    if text.startswith("["):
        return _parse_value(text, "The expected calls")
    calls, index = [], 0
    while index < len(text):
        if name := _TOOL_NAME.match(text, index):
            arguments, index = dict[str, Any](), name.end()
            if start := _ARGUMENTS_START.match(text, index):
                arguments, index = _parse_json_object(text, start.end())
            calls.append({"name": name[0], "arguments": arguments})
        else:
            call, index = _parse_json_object(text, index)
            calls.append(call)
        index = separator.end() if (separator := _CALL_SEPARATOR.match(text, index)) else index
    return calls


def _parse_json_object(text: str, start_index: int) -> tuple[dict[str, Any], int]:
    """Return the JSON object at `start_index` in `text`, and the index after it."""
    try:
        end_index = json.JSONDecoder().raw_decode(text, start_index)[1]
        return msgspec.json.decode(text[start_index:end_index], type=dict[str, Any]), end_index  # rejects NaN
    except ValueError, RecursionError:
        line_number = text.count("\n", 0, start_index) + 1
        raise CurationError(f"Line {line_number} is not valid JSON. {_CALL_SYNTAX_ERROR}") from None
