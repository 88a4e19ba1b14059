"""Carry cases and failure groups of the previous set version over to the next one."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from itertools import zip_longest

from curation.mining.deduplication import parse_request_key
from curation.publishing.records import replace_metadata
from curation.sets.cases import CaseRecord, Recording
from curation.sets.golden import GoldenSet
from curation.sets.groups import has_message, match_signatures
from curation.sets.label_application import find_labeled_names
from curation.sets.manifest import Manifest, Signature

CaseWithRecording = tuple[CaseRecord, Recording]


def update_group_ids(previous_set: GoldenSet, signatures: Sequence[Signature]) -> GoldenSet:
    """Return `previous_set` with each case in those of `signatures` that continue its groups under another id."""
    current_ids = {signature.id for signature in signatures}
    successors_by_id = defaultdict(list)
    matches = match_signatures(signatures, previous_set.manifest.signatures)
    for signature in signatures:
        for earlier_signature in matches[signature.id]:
            if earlier_signature.id not in current_ids and earlier_signature.cause == signature.cause:
                successors_by_id[earlier_signature.id].append(signature)

    def update_case(case: CaseRecord) -> CaseRecord:
        if successors_by_id.keys().isdisjoint(case.metadata.signatures):
            return case
        # A masked message can match several successors, or a successor that is not this case's failure.
        texts = [case.metadata.error or "", *(retry.message or "" for retry in case.metadata.retries)]
        group_ids = (
            next((s.id for s in successors_by_id.get(id, ()) if any(has_message(s, text) for text in texts)), id)
            for id in case.metadata.signatures
        )
        return replace_metadata(case, signatures=list(dict.fromkeys(group_ids)))

    return replace(previous_set, records=list(map(update_case, previous_set.records)))


def retain_previous_cases(
    previous_set: GoldenSet,
    selected_cases: Sequence[CaseWithRecording],
    rejected_requests: Collection[str],
    cluster_ids: Collection[str],
    size: int,
) -> list[CaseWithRecording]:
    """Return the cases of `previous_set` that stay although they are not among `selected_cases`.

    These are all labeled and manual cases, and up to `size` regression tests: cases of groups that stopped occurring.
    A regression test has no cluster, and stays if its group returns.

    Args:
        previous_set: The latest version.
        selected_cases: The cases that were selected for the next version.
        rejected_requests: Request keys that cannot be regression tests.
        cluster_ids: The clusters of the next version.
        size: The maximum number of unlabeled regression tests.
    """
    selected_names = {case.name for case, _ in selected_cases}
    selected_runs = {(case.metadata.trace_id, case.metadata.run_id) for case, _ in selected_cases}
    active_group_ids = {id for case, _ in selected_cases for id in case.metadata.signatures[:1]}
    labeled_names = find_labeled_names(previous_set)
    retained_cases, regression_tests = [], []
    for case in previous_set.records:
        metadata = case.metadata
        if case.name in selected_names:
            continue
        if case.name in labeled_names or metadata.stratum == "manual":
            retained_cases.append(case)
        elif (
            metadata.signatures
            and (metadata.signatures[0] not in active_group_ids or metadata.cluster_id is None)
            and metadata.cluster_id not in cluster_ids
            and (metadata.trace_id, metadata.run_id) not in selected_runs
            and parse_request_key(case.name) not in rejected_requests
        ):
            regression_tests.append(case)
    return [
        (
            replace_metadata(
                case,
                cluster_id=case.metadata.cluster_id if case.metadata.cluster_id in cluster_ids else None,
                represents=0,
            ),
            previous_set.recordings[case.name],
        )
        for case in (*retained_cases, *_interleave_groups(regression_tests)[:size])
    ]


def get_recency(case: CaseRecord) -> float:
    """Return the POSIX time at which the run of `case` started, or 0 if it is unknown."""
    return case.inputs.recorded_at.timestamp() if case.inputs.recorded_at else 0.0


def _interleave_groups(cases: Iterable[CaseRecord]) -> list[CaseRecord]:
    """Order `cases` round-robin over their groups, newest first, so that truncation shrinks the largest groups."""
    cases_by_group = defaultdict(list)
    for case in sorted(cases, key=lambda case: (-get_recency(case), case.name)):
        cases_by_group[case.metadata.signatures[0]].append(case)
    return [case for round_cases in zip_longest(*cases_by_group.values()) for case in round_cases if case]


def retain_signatures(
    signatures: Sequence[Signature], previous_manifest: Manifest, cases: Sequence[CaseRecord]
) -> list[Signature]:
    """Return `signatures`, then, with 0 runs, the others of `previous_manifest` that one of `cases` refers to."""
    missing_ids = {id for case in cases for id in case.metadata.signatures} - {item.id for item in signatures}
    return [
        *signatures,
        *(signature.clear_runs() for signature in previous_manifest.signatures if signature.id in missing_ids),
    ]
