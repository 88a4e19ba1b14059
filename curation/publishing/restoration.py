"""Restore the cases that a later version dropped: those labeled since, and rejected ones for review."""

import logging
from collections.abc import Callable, Set
from dataclasses import replace

from curation.errors import CurationError, translate_os_errors
from curation.failures.history import has_same_runs
from curation.privacy.redaction import RedactionOptions
from curation.publishing.records import reapply_redaction, replace_metadata
from curation.sets.golden import GoldenSet
from curation.sets.label_application import find_labeled_names, find_withdrawn_rejections, is_rejected
from curation.sets.labels import group_labels_by_case, read_labels, resolve_origin
from curation.sets.load import open_version
from curation.sets.repository import SetRepository
from curation.settings import PrivacySection, Settings
from curation.store.set_tombstones import SetTombstones
from curation.store.tombstones import Tombstones

logger = logging.getLogger("curation")


def load_erasure_check(
    repository: SetRepository, store_location: str, privacy: PrivacySection
) -> Callable[[str], bool]:
    """Return a predicate for the trace ids that have a tombstone in `repository` or at `store_location`."""
    tombstones = Tombstones.load(store_location, privacy.key)
    set_tombstones = SetTombstones.load(str(repository), privacy.key)
    return lambda trace_id: tombstones.has_trace(trace_id) or set_tombstones.has_trace(trace_id)


def include_rejected_cases(golden_set: GoldenSet, settings: Settings) -> GoldenSet:
    """Return `golden_set` with the cases that a rejection removed, so that a reviewer can reverse it.

    The result is for review only. `settings` supplies the tombstones and the privacy rules.
    """
    location = str(golden_set.location)
    labels = read_labels(location)
    labels_by_case = group_labels_by_case(labels)
    reversed_names = find_labeled_names(golden_set) | find_withdrawn_rejections(golden_set)
    names = {
        label.case
        for label in labels
        if (label.kind, label.value) == ("decision", "rejected")
        and (is_rejected(labels_by_case[label.case]) or label.case in reversed_names)
    }
    if not (names := names - {case.name for case in golden_set.records}):
        return golden_set
    try:
        with translate_os_errors():
            repository = SetRepository(resolve_origin(location).removesuffix(golden_set.manifest.name) or ".")
            is_erased_trace = load_erasure_check(repository, settings.store.location, settings.privacy)
            privacy = RedactionOptions.from_section(settings.privacy)
            golden_set = _restore_cases(golden_set, names, repository, is_erased_trace, privacy)
    except CurationError as error:
        logger.warning("Rejected cases are not listed, because earlier versions cannot be read. %s", error)
        return golden_set
    added_cases = [
        case
        for name in sorted(names)
        if (case := labels_by_case[name].added_case) and not is_erased_trace(case.record.metadata.trace_id)
    ]
    return replace(
        golden_set,
        records=[*golden_set.records, *(case.record for case in added_cases)],
        recordings=golden_set.recordings | {case.record.name: case.recording for case in added_cases},
    )


def restore_labeled_cases(
    golden_set: GoldenSet, repository: SetRepository, is_erased_trace: Callable[[str], bool], privacy: RedactionOptions
) -> GoldenSet:
    """Return `golden_set` with the labeled cases that it lacks, each from the last version in `repository` to have it.

    A withdrawn rejection counts as a label. A restored case is redacted again under `privacy`, and has no cluster if
    the set was mined from other runs since. The case of an erased trace is not restored.
    """
    names = find_labeled_names(golden_set) | find_withdrawn_rejections(golden_set)
    return _restore_cases(golden_set, names, repository, is_erased_trace, privacy)


def _restore_cases(
    golden_set: GoldenSet,
    names: Set[str],
    repository: SetRepository,
    is_erased_trace: Callable[[str], bool],
    privacy: RedactionOptions,
) -> GoldenSet:
    name = golden_set.manifest.name
    missing_names = set(names) - {case.name for case in golden_set.records}
    for version in reversed(repository.list_versions(name)):
        if not missing_names or version >= golden_set.manifest.version:
            continue
        try:
            earlier_set = open_version(repository.get_version_directory(name, version))
        except CurationError as error:
            logger.warning("Skipped %s@v%d in the search for labeled cases. %s", name, version, error)
            continue
        cases = [case for case in earlier_set.records if case.name in missing_names]
        missing_names -= {case.name for case in cases}
        # A manual case is added by its own label.
        cases = [c for c in cases if c.metadata.stratum != "manual" and not is_erased_trace(c.metadata.trace_id)]
        golden_set = _add_cases(golden_set, reapply_redaction(replace(earlier_set, records=cases), privacy))
    return golden_set


def _add_cases(golden_set: GoldenSet, earlier_set: GoldenSet) -> GoldenSet:
    """Return `golden_set` with the cases of `earlier_set`, and with those of their groups that it lacks."""
    manifest, cases = golden_set.manifest, earlier_set.records
    missing_ids = {id for case in cases for id in case.metadata.signatures} - {s.id for s in manifest.signatures}
    signatures = [
        signature.clear_runs() for signature in earlier_set.manifest.signatures if signature.id in missing_ids
    ]
    cluster_ids = {None, *(c.id for c in manifest.clusters)} if has_same_runs(manifest, earlier_set.manifest) else set()
    cases = [
        case if case.metadata.cluster_id in cluster_ids else replace_metadata(case, cluster_id=None, represents=0)
        for case in cases
    ]
    return replace(
        golden_set,
        manifest=manifest.model_copy(update={"signatures": [*manifest.signatures, *signatures]}),
        records=[*golden_set.records, *cases],
        recordings={**golden_set.recordings, **earlier_set.recordings},
    )
