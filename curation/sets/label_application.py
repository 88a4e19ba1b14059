"""Apply review labels to a set."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from curation.sets.cases import CaseRecord, RunVerdict, SharedRun
from curation.sets.golden import GoldenSet
from curation.sets.labels import CaseLabels, LabelKind, group_labels_by_case, read_labels

VERDICT_AXIS = "task_completion"


def apply_labels(golden_set: GoldenSet, labels: Mapping[str, CaseLabels]) -> GoldenSet:
    """Return `golden_set` with `labels` (by case name) applied: add, remove and edit cases. Idempotent."""
    records, recordings = {case.name: case for case in golden_set.records}, dict(golden_set.recordings)
    for name, case_labels in labels.items():
        if name not in records and (added_case := case_labels.added_case):
            records[name], recordings[name] = added_case.record, added_case.recording
    edited_records = [
        _apply_case_edits(case, labels.get(name)) for name, case in records.items() if not is_rejected(labels.get(name))
    ]
    return replace(
        golden_set,
        records=edited_records,
        recordings={case.name: recordings[case.name] for case in edited_records},
        shared_runs=_filter_shared_runs(golden_set.shared_runs, records.values(), labels),
    )


def get_label_value(case: CaseRecord, case_labels: CaseLabels, kind: LabelKind) -> Any:
    """Return the value of the latest label of `kind` in `case_labels`, or else the value published in `case`."""
    if case_labels.has_label(kind):
        return case_labels.get_value(kind)
    if kind == "expected_tools" and case.metadata.expected_tools is not None:
        return [call.model_dump(exclude_defaults=True) for call in case.metadata.expected_tools]
    if kind == "decision":
        return "approved" if case.metadata.approved else None
    return case.expected_output if kind == "expected_output" else None


def is_rejected(labels: CaseLabels | None) -> bool:
    """Return whether the latest decision in `labels` is `rejected`."""
    return labels is not None and labels.get_value("decision") == "rejected"


def find_labeled_names(golden_set: GoldenSet) -> set[str]:
    """Return the cases that have a label, applied or not, in the log of `golden_set`, and are not rejected."""
    labels_by_case = group_labels_by_case(read_labels(golden_set.location) if golden_set.location else [])
    return {
        name
        for name, labels in labels_by_case.items()
        if not is_rejected(labels) and any(label.value not in (None, "") for label in labels.latest_labels.values())
    }


def find_withdrawn_rejections(golden_set: GoldenSet) -> set[str]:
    """Return the cases that were rejected when `golden_set` was created, and have no decision now."""
    labels = read_labels(golden_set.location) if golden_set.location else []
    applied_labels = group_labels_by_case(label for label in labels if label.at <= golden_set.manifest.created_at)
    return {
        name
        for name, case_labels in group_labels_by_case(labels).items()
        if is_rejected(applied_labels.get(name)) and case_labels.get_value("decision") is None
    }


def _filter_shared_runs(
    runs: Iterable[SharedRun], cases: Iterable[CaseRecord], labels: Mapping[str, CaseLabels]
) -> list[SharedRun]:
    """Return `runs` without the traces of `cases` and the runs of any request whose case is rejected in `labels`."""
    case_trace_ids = {case.metadata.trace_id for case in cases}
    rejected_name_parts = {part for name in labels if is_rejected(labels[name]) for part in name.split("-")}
    return [run for run in runs if run.trace_id not in case_trace_ids and run.request_key not in rejected_name_parts]


def _derive_verdict(values_by_axis: Mapping[str, str]) -> RunVerdict | None:
    if "fail" in values_by_axis.values():
        return "incorrect"
    return "correct" if values_by_axis.get(VERDICT_AXIS) == "pass" else None


def _apply_case_edits(case: CaseRecord, labels: CaseLabels | None) -> CaseRecord:
    if labels is None:
        return case
    fields: dict[str, Any] = case.model_dump()
    fields["inputs"]["prompt"] = labels.get_value("prompt") or case.inputs.prompt
    if labels.has_label("decision"):
        fields["metadata"]["approved"] = labels.get_value("decision") == "approved"
    if labels.has_label("expected_tools"):
        fields["metadata"]["expected_tools"] = labels.get_value("expected_tools")
    if labels.has_label("expected_output"):
        fields["expected_output"] = labels.get_value("expected_output")
    if any(kind == "axis" for kind, _ in labels.latest_labels):
        fields["metadata"]["reviewer_verdict"] = _derive_verdict(labels.filter_by_trace(case.metadata.trace_id).axes)
    return CaseRecord.model_validate(fields)
