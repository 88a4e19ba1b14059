"""Detect cases that no longer match the agent's tool schemas or output schema."""

from collections.abc import Iterator, Mapping
from typing import Any

from curation.evaluation.scoring.checks import Expectation, find_schema_violation
from curation.sets.cases import RecordedTool
from curation.sets.json_values import get_properties
from curation.sets.tool_profiles import ToolCatalog


def find_stale_calls(expected: Expectation, tools: Mapping[str, RecordedTool], catalog: ToolCatalog) -> Iterator[str]:
    """Yield a reason for each recorded or expected call that is invalid for the current tools.

    Args:
        expected: The case's recording and expected calls.
        tools: The current tools by name.
        catalog: Tells which arguments are free text.
    """
    if recording := expected.recording:
        recorded_schemas = {tool.name: tool.parameters or {} for tool in recording.tools}
        for call in recording.calls:
            if call.kind == "output" or call.status != "ok":
                continue
            if call.name not in tools:
                yield f"the recorded tool {call.name} is gone"
                continue
            # Pydantic coerces "2" to 2, so a successful call may have violated even its recorded schema.
            was_valid = call.arguments is not None and not find_schema_violation(
                call.arguments, recorded_schemas.get(call.name, {})
            )
            if was_valid and (violation := _find_replay_violation(call.arguments, tools[call.name], catalog)):
                yield f"a recorded call of {call.name} no longer fits ({violation})"
    for expected_call in expected.calls or ():
        if expected_call.name not in tools:
            yield f"the expected tool {expected_call.name} is gone"
        elif violation := find_schema_violation(
            expected_call.arguments, build_partial_schema(tools[expected_call.name].parameters or {})
        ):
            yield f"the expected arguments of {expected_call.name} no longer fit ({violation})"


def _find_replay_violation(arguments: Any, tool: RecordedTool, catalog: ToolCatalog) -> str | None:
    """Validate recorded `arguments` as replay matches them: without their free text, and under their new names."""
    schema = tool.parameters or {}
    violation = find_schema_violation(arguments, schema)
    if not violation or not isinstance(arguments, dict):
        return violation
    free_text = catalog.get_profile(tool).free_text | catalog.get_profile(catalog.get_tool(tool.name)).free_text
    values = {name: value for name, value in arguments.items() if name not in free_text}
    properties, partial_schema = get_properties(schema, schema), build_partial_schema(schema)
    for old_name in [name for name in values if name not in properties]:
        for new_name in properties:
            is_unused = new_name not in values and new_name not in free_text
            if is_unused and not find_schema_violation({new_name: values[old_name]}, partial_schema):
                values[new_name] = values.pop(old_name)
                break
    required_names = [name for name in schema.get("required", ()) if name not in free_text]
    return find_schema_violation(values, schema | {"required": required_names})


def find_stale_output(expected: Expectation) -> Iterator[str]:
    """Yield a reason if the output in `expected` violates the current output schema."""
    if expected.output is None or not expected.output_schema:
        return
    if violation := find_schema_violation(expected.output, build_partial_schema(expected.output_schema)):
        yield f"the expected output no longer fits ({violation})"


def build_partial_schema(schema: Any) -> Any:
    """Return a copy of the JSON schema `schema` in which every field is optional and unknown fields are invalid.

    `oneOf` becomes `anyOf`, because a partial value can match several variants.
    """
    if isinstance(schema, list):
        return [build_partial_schema(item) for item in schema]
    if not isinstance(schema, dict):
        return schema
    partial_schema = {
        "anyOf" if key == "oneOf" else key: build_partial_schema(value)
        for key, value in schema.items()
        if not (key == "required" and isinstance(value, list))
    }
    return (
        {"additionalProperties": False} | partial_schema
        if partial_schema.get("type") == "object" and "properties" in partial_schema
        else partial_schema
    )
