"""The deterministic axes. Each is a pure function of a case and a trajectory."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, fields, is_dataclass
from datetime import date, time, timedelta
from decimal import Decimal
from enum import Enum
from typing import Any
from uuid import UUID

from jsonschema import Draft202012Validator
from pydantic import BaseModel, PydanticUserError, TypeAdapter, ValidationError
from referencing import Registry
from referencing.exceptions import Unresolvable

from curation._internal.text import format_single_line
from curation.evaluation.behavior import BEHAVIOR_AXES
from curation.evaluation.replay.run_log import to_json_value
from curation.evaluation.results import Call, Score, Trajectory
from curation.sets.cases import ExpectedCall, Recording, RunVerdict
from curation.sets.json_values import decode_json_text, iterate_leaves
from curation.settings import EvalSettings
from curation.traces.signals import find_repeated_call

TOOL_RETRY_CAUSES = ("tool_model_retry", "mcp_error")
DEPS_INVARIANTS, MCP_POLICY = GUARD_AXES = "deps_invariants", "mcp_policy"
CHECK_AXES = (
    "finished",
    *GUARD_AXES,
    "output_type",
    "attempts",
    "latency",
    "cost",
    *BEHAVIOR_AXES,
    "expected_output",
    "expected_tools",
    "tool_order",
    "expected_arguments",
    "no_loop",
    "mcp_server",
)
PASSED = Score(status="passed")
INVENTED_VALUE = Score(status="errored", reason="the value comes from a tool result that replay generated")
CheckResults = Iterator[tuple[str, str | None]]


@dataclass(frozen=True)
class Expectation:
    """The expected output, output schema and tool calls of a case. None disables the corresponding checks."""

    output: Any = None
    output_schema: dict[str, Any] | None = None
    calls: list[ExpectedCall] | None = None
    recording: Recording | None = None
    verdict: RunVerdict | None = None
    """Whether the recorded run is known to be correct or incorrect."""
    is_suspect: bool = False
    """If true, the recorded run is not a reference, whatever its `verdict` and approvals are."""


def score_missing_output(trajectory: Trajectory) -> Score | None:
    """Return the score for axes that need an output if `trajectory` has none, or None if it finished.

    A crash or timeout is `failed`. Any other status is `errored`, because the agent did not cause it.
    """
    if trajectory.ending == "finished":
        return None
    is_agent_failure = trajectory.ending in ("crashed", "timed_out")
    reason = ": ".join(filter(None, (trajectory.ending.replace("_", " "), trajectory.error)))
    return Score(status="failed" if is_agent_failure else "errored", reason=reason)


def run_checks(
    trajectory: Trajectory, raw_output: Any, expected: Expectation, settings: EvalSettings
) -> dict[str, Score]:
    """Score a trial on the deterministic axes, and return the scores by axis name.

    Args:
        trajectory: The trial's trajectory.
        raw_output: The target's unserialized output, which `trajectory.output` stores as JSON.
        expected: The case's expectations.
        settings: The source of the attempt, latency and cost limits.
    """
    no_output_score = score_missing_output(trajectory)
    scores = {"finished": no_output_score or PASSED}
    scores |= {
        axis: no_output_score or _build_score(failure_reason)
        for axis, failure_reason in _check_output(trajectory.output, raw_output, expected)
    }
    if trajectory.ending == "not_replayable":
        return scores
    scores |= dict.fromkeys(_find_invented_fields(trajectory, scores), INVENTED_VALUE)
    calls = [call for call in trajectory.calls if call.kind != "output"]
    # An incomplete trial can fail a check on its partial trajectory, but cannot pass one.
    for axis, failure_reason in (
        *_check_budgets(trajectory, settings),
        *_check_calls(calls, expected, is_complete=not no_output_score),
    ):
        if failure_reason or not no_output_score:
            scores[axis] = _build_score(failure_reason)
        elif no_output_score.status == "errored" or axis.startswith(("expected", "tool_order")):
            scores[axis] = no_output_score
    return scores


def _find_invented_fields(trajectory: Trajectory, scores: Mapping[str, Score]) -> Iterator[str]:
    """Yield the failed `expected.<field>` axes whose value the agent could have taken only from a generated result."""
    generated_values, other_values = set[Any](), set[Any]()
    for call in trajectory.calls:
        if call.kind != "output":
            values = generated_values if call.answered_by in ("synthesized", "simulator") else other_values
            values.update(value for _, value in iterate_leaves(decode_json_text(call.result)))
            other_values.update(value for _, value in iterate_leaves(call.arguments))
    for field, value in trajectory.output.items() if isinstance(trajectory.output, dict) else ():
        score = scores.get(f"expected.{field}")
        is_scalar = isinstance(value, str | int | float) and not isinstance(value, bool)
        if score and score.status == "failed" and is_scalar and value in generated_values - other_values:
            yield f"expected.{field}"


def _build_score(failure_reason: str | None) -> Score:
    return Score(status="failed", reason=failure_reason) if failure_reason else PASSED


def _check_output(output: Any, raw_output: Any, expected: Expectation) -> CheckResults:
    if expected.output_schema:
        yield "output_type", find_schema_violation(output, expected.output_schema)
    expected_output = to_json_value(expected.output)
    if isinstance(expected_output, dict) and expected_output:
        for field, value in expected_output.items():
            has_field = isinstance(output, Mapping) and field in output
            failure_reason = _describe_difference(value, output[field]) if has_field else "the output has no such field"
            yield (
                f"expected.{field}",
                failure_reason and (None if _is_match({field: value}, raw_output) else failure_reason),
            )
    elif expected_output is not None:
        yield (
            "expected_output",
            None if _is_match(expected_output, raw_output) else _describe_difference(expected_output, output),
        )


def find_schema_violation(output: Any, schema: dict[str, Any]) -> str | None:
    """Describe the first violation of the JSON `schema` in `output`, or return None if `output` is valid."""
    # An empty registry, so that a `$ref` in a recorded schema is never fetched.
    try:
        error = next(Draft202012Validator(schema, registry=Registry()).iter_errors(output), None)
    except Unresolvable:
        return "the recorded output schema refers to a definition that it does not contain"
    return f"{error.json_path}: {format_single_line(error.message, 200)}" if error else None


def _check_budgets(trajectory: Trajectory, settings: EvalSettings) -> CheckResults:
    if (attempts := trajectory.attempts) is not None:
        # Errors raised by a tool, such as "sold out", are replayed too, so the retries they cause are allowed.
        max_attempts = settings.max_attempts or 1 + len(
            {retry.step for retry in trajectory.retries if retry.cause in TOOL_RETRY_CAUSES}
        )
        causes = "; ".join(format_single_line(retry.message or retry.cause) for retry in trajectory.retries[:3])
        yield (
            "attempts",
            f"{attempts} attempts, over the budget of {max_attempts}: {causes}" if attempts > max_attempts else None,
        )
    seconds, max_seconds = trajectory.duration_s, settings.max_latency_s
    yield "latency", f"{seconds:.1f} s, over the budget of {max_seconds:g} s" if seconds > max_seconds else None
    if (cost := trajectory.cost_usd) is not None:
        max_cost_usd = settings.max_trial_cost_usd
        yield "cost", f"${cost:.4f}, over the budget of ${max_cost_usd:g}" if cost > max_cost_usd else None


def _check_calls(calls: list[Call], expected: Expectation, *, is_complete: bool) -> CheckResults:
    if expected.calls is not None:
        yield from _check_expected_calls(
            [call for call in calls if call.status != "retried"], expected.calls, is_complete
        )
    if calls:
        repeated_tool = find_repeated_call(calls)
        yield "no_loop", repeated_tool and f"{repeated_tool} was called three times or more with the same arguments"
    servers_by_tool = {tool.name: tool.server for tool in (expected.recording.tools if expected.recording else ())}
    servers_by_tool |= {call.name: call.server for call in expected.calls or () if call.server}
    if attributed_calls := [call for call in calls if servers_by_tool.get(call.name)]:
        misrouted_calls = (call for call in attributed_calls if call.server != servers_by_tool[call.name])
        failure_reasons = (
            f"{call.name} went to {call.server or 'no MCP server'}, not {servers_by_tool[call.name]}"
            for call in misrouted_calls
        )
        yield "mcp_server", next(failure_reasons, None)


def _check_expected_calls(calls: list[Call], expected_calls: list[ExpectedCall], is_complete: bool) -> CheckResults:
    actual_names, expected_names = [call.name for call in calls], [call.name for call in expected_calls]
    missing_names = list((Counter(expected_names) - Counter(actual_names)).elements()) if is_complete else []
    unexpected_names = [name for name in actual_names if name not in expected_names]
    parts = [
        f"{label} {', '.join(tool_names)}"
        for label, tool_names in (("never called", missing_names), ("also called", unexpected_names))
        if tool_names
    ]
    yield "expected_tools", "; ".join(parts) or None
    if len(expected_names) > 1:
        remaining_names = iter(actual_names)
        # Missing calls already fail `expected_tools`, so only the order of the others is checked.
        common_counts = Counter(expected_names) & Counter(actual_names)
        common_names = [
            name
            for index, name in enumerate(expected_names)
            if expected_names[: index + 1].count(name) <= common_counts[name]
        ]
        is_ordered = all(name in remaining_names for name in common_names)
        yield (
            "tool_order",
            None if is_ordered else f"called {', '.join(actual_names)}; expected {', '.join(expected_names)}",
        )
    if any(call.arguments for call in expected_calls):
        yield "expected_arguments", _find_argument_mismatch(calls, expected_calls, is_complete)


def _find_argument_mismatch(calls: list[Call], expected_calls: list[ExpectedCall], is_complete: bool) -> str | None:
    unmatched_calls = list(calls)
    for call in sorted((call for call in expected_calls if call.arguments), key=lambda call: -len(call.arguments)):
        candidates = [actual_call for actual_call in unmatched_calls if actual_call.name == call.name]
        differences = [
            _describe_argument_difference(call.arguments, actual_call.arguments) for actual_call in candidates
        ]
        if None in differences:
            unmatched_calls.remove(candidates[differences.index(None)])
        elif differences or is_complete:
            return f"{call.name}: {differences[-1] if differences else 'never called'}"
    return None


def _describe_argument_difference(expected: dict[str, Any], actual: Any) -> str | None:
    actual = actual if isinstance(actual, dict) else {}
    differences = (
        (key, _describe_difference(value, actual.get(key))) for key, value in to_json_value(expected).items()
    )
    return next((f"{key}: {difference}" for key, difference in differences if difference), None)


def _describe_difference(expected: Any, actual: Any) -> str | None:
    return (
        None
        if _is_match(expected, actual)
        else f"expected {format_single_line(repr(expected))}, got {format_single_line(repr(actual))}"
    )


def _is_match(expected: Any, actual: Any) -> bool:
    """Compare JSON `expected` with `actual` by value. Decimals, timestamps and sets have several JSON encodings."""
    actual = _unwrap_value(actual)
    if isinstance(actual, Decimal | date | time | timedelta | UUID):
        try:
            return bool(TypeAdapter(type(actual)).validate_python(expected) == actual)
        except ValidationError, PydanticUserError:
            return False
    if isinstance(expected, list) and isinstance(actual, set | frozenset):
        matches = [[_is_match(expected_item, actual_item) for actual_item in actual] for expected_item in expected]
        return len(expected) == len(actual) and all(map(any, [*matches, *zip(*matches, strict=True)]))
    if isinstance(expected, dict) and isinstance(actual, dict):
        return all(key in actual and _is_match(value, actual[key]) for key, value in expected.items()) and (
            bool(expected) or not actual
        )
    if isinstance(expected, list) and isinstance(actual, list | tuple):
        return len(expected) == len(actual) and all(map(_is_match, expected, actual, strict=False))
    if float in (type(expected), type(actual)) and {type(expected), type(actual)} <= {int, float}:
        return math.isclose(expected, actual, rel_tol=1e-12)
    return type(expected) is type(actual) and bool(expected == actual)


def _unwrap_value(value: Any) -> Any:
    """Convert a model or dataclass to a dict, and an enum to its value. Model fields are keyed by name and alias."""
    if isinstance(value, BaseModel):
        model_fields = type(value).model_fields
        values_by_alias = {
            field.serialization_alias or name: getattr(value, name, None) for name, field in model_fields.items()
        }
        return values_by_alias | dict(value)
    if is_dataclass(value):
        return {field.name: getattr(value, field.name, None) for field in fields(value)}
    return value.value if isinstance(value, Enum) else value
