"""Finalize and publish a set version. Mining, review and erasure all publish through this module."""

from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from datetime import datetime
from typing import get_args

from curation.privacy.redaction import RedactionOptions, redact_value
from curation.publishing.anonymization import anonymize_set
from curation.publishing.records import reapply_redaction
from curation.publishing.restoration import load_erasure_check, restore_labeled_cases
from curation.publishing.shared_runs import remove_private_calls
from curation.publishing.signature_masking import mask_signatures
from curation.report.golden_set.html import render_set_report
from curation.sets.cases import Stratum
from curation.sets.golden import GoldenSet
from curation.sets.group_titles import replace_signatures, reset_description
from curation.sets.label_application import apply_labels
from curation.sets.labels import Label, group_labels_by_case, read_labels
from curation.sets.publish import publish_version
from curation.sets.repository import SetRepository
from curation.sets.tables import Draft
from curation.settings import PrivacySection

REDACTION_VERSION = 2
"""Increase this when detection improves, so that published cases and shared calls are searched again."""

DraftBuilder = Callable[[Draft | None], Draft]


def release_version(
    repository: SetRepository,
    name: str,
    compose_draft: DraftBuilder,
    privacy: PrivacySection,
    store_location: str,
    describe_set: Callable[[GoldenSet, GoldenSet | None], GoldenSet] | None = None,
) -> tuple[GoldenSet, bool]:
    """Build a draft, apply labels and tombstones, anonymize it, and publish it if its content changed.

    Args:
        repository: The repository to publish to.
        name: The set name.
        compose_draft: Builds the draft from the previous version, if any. It is called again after a write conflict.
        privacy: The redaction settings.
        store_location: The location of the run store, which holds the tombstones.
        describe_set: Adds group descriptions, given the anonymized set and the previous version.

    Returns:
        The latest version, and whether this call created it.
    """

    previous_sets: list[GoldenSet | None] = []

    def finalize_draft(previous_draft: Draft | None) -> Draft:
        is_erased_trace = load_erasure_check(repository, store_location, privacy)
        previous_draft = previous_draft and replace(
            previous_draft, golden=_invalidate_outdated_scan(previous_draft.golden)
        )
        published_set = previous_draft.golden if previous_draft else None
        previous_draft = previous_draft and replace(
            previous_draft, golden=_apply_current_privacy_rules(previous_draft.golden, privacy)
        )
        # The report quotes removed cases, so erased traces must be removed from the previous version too.
        previous_sets.append(_remove_erased_traces(is_erased_trace, previous_draft).golden if previous_draft else None)
        if previous_draft:
            rules = RedactionOptions.from_section(privacy)
            restored_set = restore_labeled_cases(previous_draft.golden, repository, is_erased_trace, rules)
            previous_draft = replace(previous_draft, golden=restored_set)
        draft = compose_draft(previous_draft)
        labels = [_redact_label(label, privacy) for label in read_labels(repository.storage.locate(name))]
        labeled_set = apply_labels(draft.golden, group_labels_by_case(labels))
        if any(label.kind in ("case", "prompt") for label in labels):  # a label can predate the current rules
            labeled_set = reapply_redaction(labeled_set, RedactionOptions.from_section(privacy))
        draft = _remove_erased_traces(is_erased_trace, replace(draft, golden=labeled_set))
        golden_set = mask_signatures(anonymize_set(_sort_and_count_cases(draft.golden), previous_sets[-1], privacy))
        if describe_set:
            golden_set = describe_set(golden_set, previous_sets[-1])
        shared_runs = remove_private_calls(golden_set.shared_runs, published_set, privacy)
        settings = golden_set.manifest.settings | {"redaction_version": REDACTION_VERSION}
        manifest = golden_set.manifest.model_copy(update={"settings": settings})
        return replace(draft, golden=replace(golden_set, manifest=manifest, shared_runs=shared_runs))

    return publish_version(
        repository, name, finalize_draft, lambda golden_set, _: render_set_report(golden_set, previous_sets[-1])
    )


def _invalidate_outdated_scan(golden: GoldenSet) -> GoldenSet:
    """Return `golden` without its scan id if it was published under another `REDACTION_VERSION`."""
    if golden.manifest.settings.get("redaction_version") == REDACTION_VERSION:
        return golden
    settings = {key: value for key, value in golden.manifest.settings.items() if key != "name_search"}
    return replace(golden, manifest=golden.manifest.model_copy(update={"settings": settings}))


def _apply_current_privacy_rules(golden: GoldenSet, privacy: PrivacySection) -> GoldenSet:
    """Redact `golden` again if the settings changed, to keep old PII out of the next version and its report."""
    anonymized_set = anonymize_set(golden, golden, privacy)
    is_current = anonymized_set.manifest.settings == golden.manifest.settings
    return golden if is_current else reapply_redaction(anonymized_set, RedactionOptions.from_section(privacy))


def _redact_label(label: Label, privacy: PrivacySection) -> Label:
    """Redact the value of `label`, which may predate a rule or a pattern."""
    if label.kind not in ("prompt", "expected_output", "expected_tools"):
        return label
    return label.model_copy(update={"value": redact_value(label.value, RedactionOptions.from_section(privacy))})


def _sort_and_count_cases(golden: GoldenSet) -> GoldenSet:
    """Sort cases by stratum and name to keep diffs minimal, and update the case counts of clusters and groups."""
    records = sorted(golden.records, key=lambda case: (get_args(Stratum).index(case.metadata.stratum), case.name))
    case_counts = Counter(case.metadata.cluster_id for case in records)
    clusters = [cluster.model_copy(update={"cases": case_counts[cluster.id]}) for cluster in golden.manifest.clusters]
    group_counts = Counter(id for case in records for id in case.metadata.signatures)
    signatures = [s.model_copy(update={"cases": group_counts[s.id]}) for s in golden.manifest.signatures]
    manifest = golden.manifest.model_copy(update={"clusters": clusters, "signatures": signatures})
    return replace(golden, manifest=manifest, records=records)


def _remove_erased_traces(is_erased_trace: Callable[[str], bool], draft: Draft) -> Draft:
    """Remove erased traces from `draft`.

    An affected cluster loses its keywords, and an affected group the judge's description, until the next mining run.
    """
    golden_set, trace_ids = draft.golden, draft.members["trace_id"]
    is_erased = trace_ids.is_in(list(filter(is_erased_trace, trace_ids)))
    erased_counts = Counter(draft.members.filter(is_erased)["cluster_id"])
    erased_group_counts = Counter[str]()
    for cluster in golden_set.manifest.clusters:
        erased_group_counts[cluster.signature] += erased_counts[cluster.id]
    described_ids = {
        id for case in golden_set.records if is_erased_trace(case.metadata.trace_id) for id in case.metadata.signatures
    } | set(+erased_group_counts)
    signatures = [
        reset_description(s) if s.likely_cause and s.id in described_ids else s for s in golden_set.manifest.signatures
    ]
    golden_set = replace(golden_set, manifest=replace_signatures(golden_set.manifest, signatures))
    titles = {signature.id: signature.title for signature in golden_set.manifest.signatures}
    clusters = [
        c.model_copy(update={"name": titles[c.signature], "keywords": [], "runs": c.runs - erased_counts[c.id]})
        if erased_counts[c.id]
        else c
        for c in golden_set.manifest.clusters
        if c.runs > erased_counts[c.id] or not erased_counts
    ]
    records = [case for case in golden_set.records if not is_erased_trace(case.metadata.trace_id)]
    referenced_ids = {c.signature for c in clusters} | {id for case in records for id in case.metadata.signatures}
    signatures = [
        s.model_copy(update={"runs": s.runs - erased_group_counts[s.id]})
        for s in golden_set.manifest.signatures
        if s.id in referenced_ids or not erased_counts
    ]
    manifest = golden_set.manifest.model_copy(update={"clusters": clusters, "signatures": signatures})
    recordings = {case.name: golden_set.recordings[case.name] for case in records}
    shared_runs = [run for run in golden_set.shared_runs if not is_erased_trace(run.trace_id)]
    golden_set = replace(golden_set, manifest=manifest, records=records, recordings=recordings, shared_runs=shared_runs)
    return Draft(golden_set, draft.members.filter(~is_erased))


def copy_previous_draft(previous_draft: Draft | None, *, now: datetime) -> Draft:
    """Return `previous_draft` as a draft created at `now`, for a version that only applies labels or tombstones."""
    assert previous_draft
    manifest = previous_draft.golden.manifest
    clusters = [cluster.model_copy(update={"ancestors": [cluster.id]}) for cluster in manifest.clusters]
    manifest = manifest.model_copy(update={"created_at": now, "clusters": clusters})
    return replace(previous_draft, golden=replace(previous_draft.golden, manifest=manifest))
