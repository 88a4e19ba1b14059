"""Build the editor's field hints, and its initial values from the recorded run without free text."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

from curation.review.forms import format_form_value
from curation.review.schemas import describe_schema, find_label_error, get_field_schemas, get_output_schema
from curation.sets.cases import CaseRecord, RecordedCall, Recording
from curation.sets.golden import GoldenSet
from curation.sets.json_values import Schema, iterate_properties
from curation.sets.tool_profiles import ToolCatalog, is_constrained, is_prose
from curation.settings import EvalSettings
from curation.traces.tool_lexicon import is_free_text_name, is_sql

_OMITTED = object()


class CaseForms:
    """Editor data for the cases of `golden_set`. `settings` can declare which tool arguments are free text."""

    def __init__(self, golden_set: GoldenSet, settings: EvalSettings) -> None:
        self._golden_set, self._settings = golden_set, settings

    def describe_case(self, case: CaseRecord, recording: Recording) -> dict[str, Any]:
        """Return the output fields and tools of `case`, the values that each allows, and the observed form text."""
        output, schema = case.metadata.observed_output, get_output_schema(recording)
        field_hints = _describe_fields(schema)
        tools = [tool for tool in recording.all_tools if tool.kind != "output"]
        calls = [
            {"name": call.name, "arguments": self._select_structured_arguments(call)}
            for call in recording.calls
            if call.kind != "output" and call.status in ("ok", "unknown")
        ]
        has_fields = output is None or isinstance(output, dict)
        return {
            "fields": list(dict.fromkeys([*(output or ()), *field_hints])) if has_fields else [],
            "field_hints": field_hints | {"": describe_schema(schema, schema)},
            "tools": [tool.name for tool in tools],
            "tool_hints": {tool.name: _describe_fields(tool.parameters or {}) for tool in tools},
            "observed": {
                "expected_output": format_form_value("expected_output", output),
                "expected_tools": format_form_value("expected_tools", calls),
            },
        }

    def get_structured_output(self, case: CaseRecord, recording: Recording) -> Any:
        """Return the observed output of `case` without free text and invalid fields, or None if nothing remains."""
        output, schema = case.metadata.observed_output, get_output_schema(recording)
        if isinstance(output, str) and not is_constrained(schema, schema):
            return None
        constrained_names = {
            name for name, item in [("", schema), *iterate_properties(schema)] if is_constrained(item, schema)
        }
        value = _omit_free_text(
            output,
            lambda name, item: (
                name not in constrained_names and isinstance(item, str) and (is_free_text_name(name) or is_prose(item))
            ),
        )
        if value is _OMITTED:
            return None
        if isinstance(value, dict) and find_label_error(value, schema, ""):
            value = {name: item for name, item in value.items() if not find_label_error({name: item}, schema, "")}
        return None if value == {} or find_label_error(value, schema, "") else value

    @cached_property
    def _catalog(self) -> ToolCatalog:
        recordings = self._golden_set.recordings
        return ToolCatalog(((c.inputs.prompt, recordings[c.name]) for c in self._golden_set.records), self._settings)

    def _select_structured_arguments(self, call: RecordedCall) -> dict[str, Any]:
        free_text = self._catalog.get_profile(self._catalog.get_tool(call.name)).free_text
        # SQL is compared as text here, and an equivalent query has many spellings.
        arguments = _omit_free_text(
            call.arguments, lambda name, item: name in free_text or (isinstance(item, str) and is_sql(item))
        )
        return arguments if isinstance(arguments, dict) else {}


def _describe_fields(schema: Schema) -> dict[str, str]:
    return {name: describe_schema(field_schema, schema) for name, field_schema in get_field_schemas(schema).items()}


def _omit_free_text(value: Any, is_free_text: Callable[[str, Any], bool], name: str = "") -> Any:
    """Return `value`, whose key is `name`, without the scalars that satisfy `is_free_text`, or `_OMITTED`."""
    if isinstance(value, dict) and value:
        items = ((key, _omit_free_text(item, is_free_text, key)) for key, item in value.items())
        # An expected `{}` matches only an empty object.
        return {key: item for key, item in items if item is not _OMITTED} or _OMITTED
    if isinstance(value, list):
        # Lists are compared by index, so a single item cannot be omitted.
        elements = [_omit_free_text(item, is_free_text, name) for item in value]
        return _OMITTED if any(element is _OMITTED for element in elements) else elements
    return _OMITTED if is_free_text(name, value) else value
