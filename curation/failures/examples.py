"""Extract a failure group's examples from a set: each one's failing step, and a similar run that succeeded."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from curation.failures.matching import list_matching_retries
from curation.sets.cases import CaseRecord, RecordedCall, RecordedTool, Recording
from curation.sets.golden import GoldenSet
from curation.sets.json_values import decode_json_text
from curation.sets.manifest import Signature
from curation.sets.rejected_values import find_field_values, find_rejected_values

MAX_EXAMPLES = 3
_TERM = re.compile(r"[a-z]+|[^\W\da-z_]")  # Latin words, and single characters of scripts that may have no spaces


@dataclass(frozen=True)
class Example:
    """A case of the group, beside a similar case."""

    case: CaseRecord
    failing_step: dict[str, Any]
    similar_case: CaseRecord | None


def select_examples(golden_set: GoldenSet, signature: Signature, cases: Sequence[CaseRecord]) -> list[Example]:
    """Return up to `MAX_EXAMPLES` of `cases`: the most representative of `signature`, then the most different."""
    candidates = sorted(cases, key=lambda c: (len(c.metadata.signatures), -c.metadata.represents, c.name))
    selected_cases = candidates[:1]
    while len(selected_cases) < min(MAX_EXAMPLES, len(candidates)):
        selected_cases.append(
            min(
                (case for case in candidates if case not in selected_cases),
                key=lambda case: (
                    len(case.metadata.signatures),
                    max(_compute_similarity(case, other) for other in selected_cases),
                ),
            )
        )
    successful_cases = [case for case in golden_set.records if _is_successful(case)]
    examples = []
    for case in selected_cases:
        similar_case = _find_similar_case(golden_set, signature, case, successful_cases)
        successful_cases = [other for other in successful_cases if other is not similar_case]
        examples.append(
            Example(case, _describe_failing_step(signature, case, golden_set.recordings[case.name]), similar_case)
        )
    return examples


def find_tool_definitions(golden_set: GoldenSet, examples: Sequence[Example]) -> list[RecordedTool]:
    """Return the recorded definition of each tool in the failing steps of `examples`."""
    tools = {
        tool.name: tool
        for example in examples
        for tool in golden_set.recordings[example.case.name].all_tools
        if tool.name == example.failing_step.get("tool")
    }
    return list(tools.values())


def _is_successful(case: CaseRecord) -> bool:
    metadata = case.metadata
    verdict = metadata.reviewer_verdict or metadata.user_verdict
    is_clean = metadata.outcome == "success" and not metadata.retries
    return is_clean and verdict != "incorrect" and (metadata.stratum == "control" or verdict == "correct")


def _find_similar_case(
    golden_set: GoldenSet, signature: Signature, case: CaseRecord, candidates: Sequence[CaseRecord]
) -> CaseRecord | None:
    """Return the candidate most like `case`, preferring those that called the group's tool."""

    def compute_rank(candidate: CaseRecord) -> tuple[bool, float]:
        has_tool = any(call.name == signature.tool for call in golden_set.recordings[candidate.name].all_calls)
        return has_tool, _compute_similarity(case, candidate)

    similar_case = max(candidates, key=compute_rank, default=None)
    return similar_case if similar_case and any(compute_rank(similar_case)) else None


def _compute_similarity(case: CaseRecord, other_case: CaseRecord) -> float:
    """Return the Jaccard similarity of the requests' terms. The base install has no embedding model."""
    terms, other_terms = (set(_TERM.findall(c.inputs.prompt[:2000].casefold())) for c in (case, other_case))
    return len(terms & other_terms) / (len(terms | other_terms) or 1)


def _describe_failing_step(signature: Signature, case: CaseRecord, recording: Recording) -> dict[str, Any]:
    """Return the call at which `case` failed with `signature`, its rejected value and its error, as far as recorded."""
    calls, error = recording.all_calls, case.metadata.error if signature.fatal else None
    if retries := list_matching_retries(signature, case.metadata.retries):
        error = retries[0].message
        candidates = [
            call
            for retry in retries
            for call in calls
            if call.step == retry.step and (call.name == retry.tool if retry.tool else call.kind == "output")
        ]
    else:
        candidates = [call for call in calls if call.name == signature.tool]
    step: dict[str, Any] = {}
    if call := min(candidates, key=lambda call: (call.status != "fatal", call.status == "ok"), default=None):
        step = {"step": call.step, "tool": call.name, "arguments": call.arguments}
        step |= _describe_rejected_value(signature, call, calls, error)
        step |= {"result": call.result} if call.result is not None and not error else {}
    elif signature.field:
        step = {"field": signature.field}
    if error:
        step["error"] = error
    return step or {"output": case.metadata.observed_output}


def _describe_rejected_value(
    signature: Signature, call: RecordedCall, calls: Sequence[RecordedCall], error: str | None
) -> dict[str, Any]:
    """Return the rejected value of `call`, and the arguments that a later call of the same tool succeeded with."""
    arguments, details = decode_json_text(call.arguments), dict[str, Any]()
    if signature.field:
        values = find_field_values(arguments, signature.field)
        key = "rejected_value" if call.status != "ok" else "suspect_value"
        details = {"field": signature.field, key: values[0] if len(values) == 1 else values or "(missing)"}
    elif mentioned_values := find_rejected_values(arguments, error or ""):  # A tool's own error has no field.
        details = {"values_in_error": mentioned_values}
    later_calls = (other for other in calls if other.name == call.name and other.step > call.step)
    if call.status != "ok" and (accepted_call := next((c for c in later_calls if c.status == "ok"), None)):
        details["accepted_on_retry"] = accepted_call.arguments
    return details
