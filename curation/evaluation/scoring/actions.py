"""Extract what a run did, and score its writes against the case's reference."""

import hashlib
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from typing import Any

from curation.evaluation.arguments import FREE_TEXT, get_omitted_defaults, normalize_arguments
from curation.evaluation.behavior import find_write_difference, get_parameters, remove_extra_handoffs
from curation.evaluation.matching.calls import is_successful
from curation.evaluation.results import DEFERRED_OUTPUT_KEYS, Behavior, ReferenceKind, Score, Trajectory, Write
from curation.evaluation.scoring.checks import Expectation, score_missing_output
from curation.privacy.outputs import redact_output
from curation.sets.cases import RecordedCall, RecordedTool
from curation.sets.json_values import Schema, encode_sorted, iterate_properties
from curation.sets.tool_profiles import ToolCatalog, is_constrained, is_prose
from curation.traces.tool_lexicon import is_free_text_name


@dataclass(frozen=True)
class _Reference:
    kind: ReferenceKind
    writes: list[Write]
    tool_names: Collection[str] | None = None
    """If set, the reference says nothing about other tools."""


def score_actions(trajectory: Trajectory, expected: Expectation, catalog: ToolCatalog) -> Score | None:
    """Score the writes in `trajectory`, or return None if only a baseline could be their reference.

    Args:
        trajectory: The trial.
        expected: The case's expected calls, recording and verdict.
        catalog: Tells writes from reads, and free text from values.
    """
    if not (reference := _select_reference(trajectory, expected, catalog)):
        return None
    writes = extract_trial_writes(trajectory, catalog)
    writes = [write for write in writes if reference.tool_names is None or write.name in reference.tool_names]
    if reference.kind == "recording":
        writes = remove_extra_handoffs(reference.writes, writes)
    no_output_score = score_missing_output(trajectory)
    difference = find_write_difference(
        reference.writes,
        writes,
        get_parameters(trajectory.tools),
        is_complete=not no_output_score,
        only_listed_arguments=reference.kind == "review",
    )
    if not difference or trajectory.ending == "not_replayable":
        return (no_output_score or Score(status="passed")).model_copy(update={"reference": reference.kind})
    expected_json, actual_json = (
        [_redact_write(write).model_dump() for write in write_list] for write_list in (reference.writes, writes)
    )
    return Score(
        status="failed", reason=difference, reference=reference.kind, expected=expected_json, actual=actual_json
    )


def extract_trial_behavior(trajectory: Trajectory, expected: Expectation, catalog: ToolCatalog) -> Behavior | None:
    """Return the redacted writes and output fields of `trajectory`, or None if it can have neither."""
    behavior = _create_behavior(extract_trial_writes(trajectory, catalog), trajectory.output, expected)
    return None if behavior.output is None and all(tool.kind == "output" for tool in trajectory.tools) else behavior


def extract_recorded_behavior(recorded_output: Any, expected: Expectation, catalog: ToolCatalog) -> Behavior:
    """Return the redacted writes and output fields of the production run, which returned `recorded_output`."""
    writes = _extract_recorded_writes(expected.recording.calls if expected.recording else [], catalog)
    return _create_behavior(writes, recorded_output, expected)


def extract_trial_writes(trajectory: Trajectory, catalog: ToolCatalog) -> list[Write]:
    """Return the successful writes of `trajectory`, and those that it was about to make when it paused or stopped."""
    tools = {tool.name: tool for tool in trajectory.tools}
    includes_planned = trajectory.ending in ("finished", "stopped", "not_retested")
    writes = (
        _create_write(tools[call.name], call.arguments, catalog)
        for call in trajectory.calls
        if call.kind != "output" and call.name in tools
        if (
            includes_planned
            if call.status == "planned"
            else call.answered_by and is_successful(call.status, call.result)
        )
    )
    return [write for write in writes if write]


def _select_reference(trajectory: Trajectory, expected: Expectation, catalog: ToolCatalog) -> _Reference | None:
    if expected.calls is not None:
        tools = catalog.tools | {tool.name: tool for tool in trajectory.tools}
        writes = (
            _create_write(
                tools.get(call.name) or RecordedTool(name=call.name),
                call.arguments,
                catalog,
                keep_default_arguments=True,
            )
            for call in expected.calls
        )
        return _Reference("review", [write for write in writes if write])
    if not expected.recording or expected.is_suspect or expected.verdict == "incorrect":
        return None
    # A sub-agent's writes are expected only if the sub-agent ran, and its delegating tool was not replayed.
    calls = [call for call in expected.recording.all_calls if call.agent is None or call.agent in trajectory.agents]
    if expected.verdict == "correct":
        return _Reference("recording", _extract_recorded_writes(calls, catalog, trajectory.tools))
    # Whoever approved a call said that its arguments were right.
    if approved_writes := _extract_recorded_writes((call for call in calls if call.approval == "approved"), catalog):
        names = {write.name for write in approved_writes}
        return _Reference(
            "approval",
            _extract_recorded_writes((c for c in calls if c.name in names), catalog, trajectory.tools),
            names,
        )
    return None


def _extract_recorded_writes(
    calls: Iterable[RecordedCall], catalog: ToolCatalog, current_tools: Iterable[RecordedTool] = ()
) -> list[Write]:
    """`current_tools` supply the definitions that a message history lacks."""
    tools = {tool.name: tool for tool in current_tools if not catalog.get_tool(tool.name).parameters}
    writes = (
        _create_write(tools.get(call.name) or catalog.get_tool(call.name), call.arguments, catalog)
        for call in calls
        if call.kind != "output" and call.approval != "denied"
        if call.status == "deferred" or is_successful(call.status, call.result)
    )
    return [write for write in writes if write]


def _create_write(
    tool: RecordedTool, arguments: Any, catalog: ToolCatalog, *, keep_default_arguments: bool = False
) -> Write | None:
    """With `keep_default_arguments`, an argument that equals its default is kept, so that it is still compared."""
    profile = catalog.get_profile(tool)
    if not profile.is_write(arguments):
        return None
    values = normalize_arguments(arguments, tool.parameters, profile.free_text)
    defaults = get_omitted_defaults({*values, *profile.free_text}, tool.parameters)
    if keep_default_arguments:
        return Write(name=tool.name, arguments={name: defaults.get(name) for name in arguments} | values)
    return Write(name=tool.name, arguments=values, defaults=defaults)


def _create_behavior(writes: list[Write], output: Any, expected: Expectation) -> Behavior:
    schema: Schema = expected.output_schema or (expected.recording and expected.recording.output_schema) or {}
    fields, defaults = _normalize_output(output, schema, expected), {}
    if fields is not None and isinstance(output, dict):
        defaults = get_omitted_defaults({*fields, *(expected.output or ())}, schema)
    return Behavior(writes=list(map(_redact_write, writes)), output=fields, output_defaults=defaults)


def _normalize_output(output: Any, schema: Schema, expected: Expectation) -> dict[str, Any] | None:
    """Return the fields that no reviewer has labeled. A labeled field has an `expected.<field>` axis."""
    if (
        output is None
        or isinstance(output, str)
        or (isinstance(output, dict) and output.keys() >= DEFERRED_OUTPUT_KEYS)
    ):
        return None
    if expected.output is not None and not isinstance(expected.output, dict):
        return None
    constrained_names = {name for name, item in iterate_properties(schema) if is_constrained(item, schema)}

    def mask_free_text(value: Any, name: str) -> Any:
        if isinstance(value, dict):
            return {key: mask_free_text(item, key) for key, item in value.items()}
        if isinstance(value, list):
            items = [mask_free_text(item, name) for item in value]
            return FREE_TEXT if 2 * items.count(FREE_TEXT) > len(items) else items
        is_text = (
            isinstance(value, str) and name not in constrained_names and (is_free_text_name(name) or is_prose(value))
        )
        return FREE_TEXT if is_text else value

    fields = mask_free_text(output if isinstance(output, dict) else {"output": output}, "")
    labeled_names = expected.output if isinstance(expected.output, dict) else ()
    normalized_fields = normalize_arguments(fields, schema if isinstance(output, dict) else None)
    return _redact_fields({name: value for name, value in normalized_fields.items() if name not in labeled_names})


def _redact_write(write: Write) -> Write:
    return write.model_copy(update={"arguments": _redact_fields(write.arguments)})


def _redact_fields(fields: dict[str, Any]) -> dict[str, Any]:
    """Replace each private value by a hash. Placeholders would make two different addresses look equal."""

    def merge_values(original_value: Any, redacted_value: Any) -> Any:
        if original_value in (redacted_value, FREE_TEXT):
            return original_value
        if (
            isinstance(original_value, dict)
            and isinstance(redacted_value, dict)
            and original_value.keys() == redacted_value.keys()
        ):
            return {key: merge_values(item, redacted_value[key]) for key, item in original_value.items()}
        if (
            isinstance(original_value, list)
            and isinstance(redacted_value, list)
            and len(original_value) == len(redacted_value)
        ):
            return list(map(merge_values, original_value, redacted_value, strict=True))
        return f"<redacted {hashlib.sha256(encode_sorted(original_value).encode(errors='replace')).hexdigest()[:6]}>"

    merged_fields = merge_values(fields, redact_output(fields))
    return merged_fields if isinstance(merged_fields, dict) else {"fields": merged_fields}
