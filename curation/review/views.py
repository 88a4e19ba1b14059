"""JSON payloads that describe a case to the review page. They never include judge verdicts."""

from collections.abc import Iterable, Sequence
from datetime import UTC
from typing import Any

from curation.evaluation.judges.rubrics import Rubric
from curation.evaluation.recorded_runs import RecordedRun
from curation.review.case_forms import CaseForms
from curation.review.forms import format_for_display, format_form_value
from curation.sets.cases import CaseRecord, Recording
from curation.sets.label_application import get_label_value
from curation.sets.labels import CaseLabels, Label, LabelKind
from curation.sets.manifest import Manifest

STRATUM_GROUP_NAMES = {
    "failure": "Other failures",
    "suspect": "Other suspects",
    "control": "Clean runs",
    "manual": "Added",
}

_ERROR_STATUSES = ("retried", "failed", "fatal")
_PUBLISHED_KINDS: tuple[LabelKind, ...] = ("decision", "expected_output", "expected_tools")


def describe_groups(manifest: Manifest) -> list[dict[str, str]]:
    """Return the failure groups of `manifest` by descending run count, then one group per stratum for other cases."""
    signatures = sorted(manifest.signatures, key=lambda signature: -signature.runs)
    names = {signature.id: signature.title for signature in signatures} | STRATUM_GROUP_NAMES
    return [{"id": group_id, "name": name} for group_id, name in names.items()]


def assign_groups(cases: Iterable[CaseRecord], manifest: Manifest) -> dict[str, str]:
    """Return the id of the primary group in `manifest` of each of `cases`, by case name."""
    signature_ids = {signature.id for signature in manifest.signatures}
    cluster_signatures = {cluster.id: cluster.signature for cluster in manifest.clusters}
    group_ids = {}
    for case in cases:
        candidates = [cluster_signatures.get(case.metadata.cluster_id or "", ""), *case.metadata.signatures[:1]]
        group_ids[case.name] = next(filter(signature_ids.__contains__, candidates), case.metadata.stratum)
    return group_ids


def describe_case(
    case: CaseRecord, recording: Recording, group_id: str, rubrics: Sequence[Rubric], forms: CaseForms
) -> dict[str, Any]:
    """Return the constant data that search and commands need for `case`, so that they work without a request.

    Args:
        case: The published or added case.
        recording: Its recorded tools and calls.
        group_id: Its primary group.
        rubrics: All configured rubrics. Only the axes that apply to the case are listed.
        forms: Supplies the editor's hints and initial values.
    """
    metadata, recorded_at = case.metadata, case.inputs.recorded_at
    form_data = forms.describe_case(case, recording)
    structured_output = forms.get_structured_output(case, recording)
    form_data["observed"]["structured_output"] = format_form_value("expected_output", structured_output)
    search_terms = [
        metadata.trace_id,
        metadata.error,
        *metadata.risk_reasons,
        *(retry.message for retry in metadata.retries),
        *(call.name for call in recording.all_calls),
        *(format_for_display(call.result) for call in recording.all_calls if call.status in _ERROR_STATUSES),
    ]
    return form_data | {
        "group": group_id,
        "strata": list(dict.fromkeys([metadata.stratum, *(["suspect"] if metadata.is_suspect else [])])),
        "prompt": case.inputs.prompt,
        "recorded_at": recorded_at and f"{recorded_at.astimezone(UTC):%A %d %B %Y, %H:%M} UTC",
        "represents": metadata.represents,
        "risk_reasons": metadata.risk_reasons,
        "user_verdict": metadata.user_verdict,
        "metadata": [(name, format_for_display(value)) for name, value in case.inputs.metadata.items()],
        "search_terms": list(dict.fromkeys(filter(None, search_terms))),
        "axes": [rubric.name for rubric in RecordedRun(case, recording, rubrics).rubrics],
    }


def describe_labels(case: CaseRecord, case_labels: CaseLabels) -> dict[str, Any]:
    """Return the form text, ids and authors of `case_labels`, with the values published in `case` as defaults."""
    labels = {_get_label_key(label): label for label in case_labels.latest_labels.values() if label.kind != "case"}
    defaults = {kind: format_form_value(kind, get_label_value(case, CaseLabels(), kind)) for kind in _PUBLISHED_KINDS}
    return {
        "name": case.name,
        "labels": defaults | {key: format_form_value(label.kind, label.value) for key, label in labels.items()},
        "label_ids": {key: label.id for key, label in labels.items()},
        "by": sorted({label.by for label in case_labels.latest_labels.values()}),
    }


def describe_run(case: CaseRecord, recording: Recording) -> dict[str, Any]:
    """Return the instructions, history and steps from `case` and its `recording`. Fetched per case, as it is large."""
    retries, steps = list(case.metadata.retries), []
    for call in recording.all_calls:
        matching_retries = (
            retry
            for retry in retries
            if call.status == "retried" and not call.agent and (retry.tool, retry.step) == (call.name, call.step)
        )
        if retry := next(matching_retries, None):
            retries.remove(retry)
        steps.append(
            {
                "step": call.step,
                "name": ": ".join(filter(None, (call.agent, call.server, call.name))),
                "status": call.status,
                "arguments": call.arguments and format_for_display(call.arguments),
                "result": None if call.result is None else format_for_display(call.result),
                "retry": retry and retry.model_dump(),
            }
        )
    # Retries of plain-text or native output have no associated call.
    steps += [
        {"step": retry.step, "name": retry.tool or "reply", "status": "retried", "retry": retry.model_dump()}
        for retry in retries
    ]
    return {
        "instructions": recording.instructions,
        "history": [
            (turn.get("role"), "\n".join(map(_format_message_part, turn.get("parts", ()))))
            for turn in case.inputs.history
        ],
        "attachments": list(map(format_for_display, case.inputs.attachments)),
        "steps": sorted(steps, key=lambda step: step["step"] or 0),
        "error": case.metadata.error,
    }


def _format_message_part(part: Any) -> str:
    return format_for_display(part.get("content") if isinstance(part, dict) and part.get("type") == "text" else part)


def _get_label_key(label: Label) -> str:
    return f"axis:{label.axis}" if label.axis else label.kind
