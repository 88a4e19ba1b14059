"""Erase runs, by trace id or user id, from the run store, the caches and the next version of each set."""

import dataclasses
import re
import shutil
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from functools import partial

import polars as pl
from msgspec.structs import replace

from curation._internal.storage import open_storage
from curation._internal.workspace import WORKSPACE, create_temporary_directory, ensure_workspace_directory
from curation.errors import CurationError
from curation.monitoring.alerts import LEDGER_KEY, AlertLedger
from curation.monitoring.scores import ScoreStore
from curation.monitoring.state import update_state
from curation.privacy.redaction import RedactionOptions, redact_id, redact_value, strip_placeholders
from curation.publishing.release import copy_previous_draft, release_version
from curation.sets.cases import CaseRecord, SharedRun
from curation.sets.labels import LABELS_FILENAME, group_labels_by_case, read_labels
from curation.sets.load import load_set
from curation.sets.publish import open_draft
from curation.sets.repository import SetRepository
from curation.sets.shared_calls import compute_context
from curation.sets.tables import Draft
from curation.sets.trace_ids import list_trace_id_forms
from curation.settings import Settings
from curation.store.collect import collect_sources
from curation.store.mined_sources import list_mined_sources
from curation.store.policy import build_content_filter
from curation.store.run_store import RunStore, StoreState
from curation.store.set_tombstones import append_set_tombstones
from curation.store.tombstones import Tombstones
from curation.traces.window import Window

BASELINE_FILENAME = "baseline.json"
CACHE_DIRECTORIES = ("embeddings", "store-cache", "sets", "journals", "judged", "simulated", "scratch")


@dataclass(frozen=True)
class ErasureResult:
    """Result of `erase_runs`. The field names are the keys of `curation forget --json`."""

    traces: int
    """Number of traces found in the store or in a set."""
    runs_removed: int
    published: list[str]
    """Labels (`name@vN`) of the versions published without the erased runs."""
    still_held_by: list[str]
    """Locations to delete manually, because versions are immutable and label files are append-only."""
    undecided: list[str]
    """Trace ids of cases that may belong to a user: the run was not found, and the case does not identify its user."""


def erase_runs(settings: Settings, *, traces: Sequence[str], users: Sequence[str], now: datetime) -> ErasureResult:
    """Erase the matching runs, and write tombstones so that they are not ingested again.

    Args:
        settings: Locates the run store, the set repository and the evaluation results.
        traces: Trace ids to erase.
        users: User ids, as recorded in the runs, whose runs are erased.
        now: Creation time of any new set version.

    Returns:
        What was removed, and the locations that still contain the data.

    Raises:
        CurationError: If both `traces` and `users` are empty.
    """
    if not traces and not users:
        raise CurationError("Pass at least one --trace or --user.")
    # Write tombstones first, so that a concurrent ingestion cannot restore the runs.
    trace_ids = {redact_id(trace_id) for raw_id in traces for trace_id in list_trace_id_forms(raw_id)}
    tombstones = Tombstones.add(settings.store.location, settings.privacy.key, traces=trace_ids, users=users)
    store, repository = RunStore(settings.store.location), SetRepository(settings.repository_location)
    rows = store.load_table(Window()).rows if store.list_days() else None
    cases_by_set = {name: list(_iter_cases(repository, name)) for name in repository.list_names()}
    ambiguous_ids: set[str] = set()
    unattributed_ids: set[str] = set()
    user_trace_ids: set[str] = set()
    if users:
        has_user = pl.col("user_key").is_in([tombstones.hash_id(user) for user in users])
        matches_by_trace = _match_by_trace(rows, has_user) if rows is not None else {}
        case_trace_ids = {
            case.metadata.trace_id for entries in cases_by_set.values() for _, case in entries if case.metadata.run_id
        }
        if rows is None or list_mined_sources() or case_trace_ids - matches_by_trace.keys():
            for trace_id, is_match in _match_in_sources(settings, has_user, now).items():
                matches_by_trace[trace_id] = is_match or matches_by_trace.get(trace_id, False)
        exact_matches, possible_matches = _match_users_in_cases(
            [case for entries in cases_by_set.values() for _, case in entries], users, settings
        )
        shared_runs = [run for name in cases_by_set for run in _iter_shared_runs(repository, name)]
        for trace_id, is_match in _match_users_in_shared_runs(shared_runs, users, settings).items():
            matches_by_trace[trace_id] = is_match or matches_by_trace.get(trace_id, False)
        unattributed_ids = {run.trace_id for run in shared_runs} - matches_by_trace.keys()
        user_trace_ids = exact_matches | {trace_id for trace_id, is_match in matches_by_trace.items() if is_match}
        trace_ids |= user_trace_ids
        possible_matches |= _list_unattributed_traces(repository, settings.privacy.user_field)
        ambiguous_ids = possible_matches - trace_ids - matches_by_trace.keys()
        # Without `user_field`, metadata that holds the user's id is evidence that their run was not recognized.
        ambiguous_ids |= {
            case.metadata.trace_id
            for entries in cases_by_set.values()
            for _, case in entries
            if not settings.privacy.user_field and any(str(value) in users for value in case.inputs.metadata.values())
        } - trace_ids
        tombstones = Tombstones.add(settings.store.location, settings.privacy.key, traces=trace_ids)
        ambiguous_ids = {trace_id for trace_id in ambiguous_ids if not tombstones.has_trace(trace_id)}
    append_set_tombstones(
        settings.repository_location,
        cases_by_set,
        settings.privacy.key,
        traces=trace_ids,
        users=users,
        user_traces=user_trace_ids,
    )

    is_erased = pl.col("trace_id").is_in(list(trace_ids))
    removed_rows = rows.filter(is_erased) if rows is not None else pl.DataFrame()
    for day in removed_rows["started_at"].dt.date().unique() if len(removed_rows) else ():
        store.rewrite_day(
            day, lambda day_rows: removed_rows.clear() if day_rows is None else day_rows.filter(~is_erased)
        )
    _erase_from_monitoring(store, trace_ids)

    published_labels, remaining_locations = [], []
    found_ids = set(removed_rows["trace_id"]) if len(removed_rows) else set()
    try:
        for name, set_cases in cases_by_set.items():
            matching_cases = [(location, case) for location, case in set_cases if case.metadata.trace_id in trace_ids]
            case_names = {case.name for _, case in matching_cases}
            locations = [location for location, _ in matching_cases]
            # A run without a case is still a cluster member, and may have contributed cluster keywords.
            matching_versions = []
            for version in repository.list_versions(name):
                draft = open_draft(repository, name, version)
                shared_ids = trace_ids & {run.trace_id for run in draft.golden.shared_runs}
                found_ids |= shared_ids
                if shared_ids or f"v{version}" in locations or len(draft.members.filter(is_erased)):
                    matching_versions.append(f"v{version}")
            locations = matching_versions + locations
            found_ids |= {case.metadata.trace_id for _, case in matching_cases}
            golden_set, is_new = release_version(
                repository,
                name,
                partial(_copy_without_shared_runs, trace_ids=unattributed_ids, now=now),
                settings.privacy,
                settings.store.location,
            )
            published_labels += [golden_set.label] * is_new
            locations += [LABELS_FILENAME] * bool(
                case_names & group_labels_by_case(read_labels(repository.storage.locate(name))).keys()
            )
            locations += [BASELINE_FILENAME] * _has_baseline_snapshot(case_names, name, repository)
            remaining_locations += [
                repository.storage.locate(f"{name}/{location}") for location in dict.fromkeys(locations)
            ]
            remaining_locations += _find_results_with_cases(case_names, name, settings)
    finally:
        for cache in CACHE_DIRECTORIES:
            shutil.rmtree(WORKSPACE / cache, ignore_errors=True)
    return ErasureResult(
        len(found_ids), len(removed_rows), published_labels, remaining_locations, sorted(ambiguous_ids)
    )


def _iter_cases(repository: SetRepository, name: str) -> Iterator[tuple[str, CaseRecord]]:
    """Yield `(location, case)` for each case in any version, and each added case in the labels file."""
    for version in repository.list_versions(name):
        yield from ((f"v{version}", case) for case in load_set(f"{repository}/{name}@v{version}").records)
    for label in read_labels(repository.storage.locate(name)):
        if label.kind == "case" and label.value:
            yield LABELS_FILENAME, CaseRecord.model_validate(label.value["record"])


def _iter_shared_runs(repository: SetRepository, name: str) -> Iterator[SharedRun]:
    """Yield the shared runs of every version, without their calls."""
    for version in repository.list_versions(name):
        for run in load_set(f"{repository}/{name}@v{version}").shared_runs:
            yield run.model_copy(update={"calls": []})


def _copy_without_shared_runs(previous_draft: Draft | None, *, trace_ids: set[str], now: datetime) -> Draft:
    """Return `previous_draft` without the shared runs of `trace_ids`, whose user is unknown."""
    draft = copy_previous_draft(previous_draft, now=now)
    shared_runs = [run for run in draft.golden.shared_runs if run.trace_id not in trace_ids]
    return dataclasses.replace(draft, golden=dataclasses.replace(draft.golden, shared_runs=shared_runs))


def _erase_from_monitoring(store: RunStore, trace_ids: set[str]) -> None:
    def remove_flags(state: StoreState) -> None:
        state.flagged = {
            signal: {trace_id: day for trace_id, day in days.items() if trace_id not in trace_ids}
            for signal, days in state.flagged.items()
        }

    def remove_ids_from_alerts(ledger: AlertLedger) -> None:
        for entry in ledger.raised:
            body = re.sub(r"[\w-]+", lambda match: "…" if match[0] in trace_ids else match[0], entry.finding.alert.body)
            entry.finding = replace(entry.finding, alert=replace(entry.finding.alert, body=body))

    if store.storage.read(LEDGER_KEY):
        update_state(store.storage, LEDGER_KEY, AlertLedger, remove_ids_from_alerts)
    ScoreStore(store.storage).delete_traces(trace_ids)
    if store.read_state().flagged:
        store.update_state(remove_flags)


def _match_in_sources(settings: Settings, predicate: pl.Expr, now: datetime) -> dict[str, bool]:
    """Map each trace id in the configured and the previously mined sources to whether a run matches `predicate`."""
    content_filter = build_content_filter(settings.mine, settings.privacy, settings.store.location, Window(None, now))

    def match_traces(sources: list[str]) -> dict[str, bool]:
        source_settings = settings.source_settings.model_copy(update={"sources": sources})
        with create_temporary_directory(ensure_workspace_directory("scratch")) as temporary_directory:
            rows = collect_sources(source_settings, content_filter, temporary_directory).table.rows
        return _match_by_trace(rows, predicate)

    matches_by_trace = match_traces(settings.sources) if settings.sources else {}
    for source in set(list_mined_sources()) - set(settings.sources):
        with suppress(CurationError):  # the cases of a deleted or unreadable file are reported as undecided
            for trace_id, is_match in match_traces([source]).items():
                matches_by_trace[trace_id] = is_match or matches_by_trace.get(trace_id, False)
    return matches_by_trace


def _list_unattributed_traces(repository: SetRepository, user_field: str | None) -> set[str]:
    """Return the trace ids of the latest versions' cases that come from a run and have no `user_field`."""
    return {
        case.metadata.trace_id
        for name in repository.list_names()
        for case in load_set(f"{repository}/{name}").records
        if case.metadata.run_id and user_field not in case.inputs.metadata
    }


def _match_by_trace(rows: pl.DataFrame, predicate: pl.Expr) -> dict[str, bool]:
    return dict(rows.group_by("trace_id").agg(predicate.any()).iter_rows())


def _match_users_in_cases(
    cases: Sequence[CaseRecord], users: Sequence[str], settings: Settings
) -> tuple[set[str], set[str]]:
    """Return two sets of trace ids: `cases` whose user id is in `users`, and those whose redacted id may be.

    Cases are searched separately because a case can outlive its run.
    """
    if not (field := settings.privacy.user_field):
        return set(), set()
    user_by_trace = {
        case.metadata.trace_id: str(case.inputs.metadata[field]) for case in cases if field in case.inputs.metadata
    }
    redacted_users = {
        str(redact_value({field: user}, RedactionOptions.from_section(settings.privacy))[field]) for user in users
    } - set(users)
    # Placeholder numbers vary by run, and many users share a placeholder, so compare without them.
    normalized_users = set(map(strip_placeholders, redacted_users))
    possible_matches = {
        trace_id for trace_id, user in user_by_trace.items() if strip_placeholders(user) in normalized_users
    }
    return {trace_id for trace_id, user in user_by_trace.items() if user in users}, possible_matches


def _match_users_in_shared_runs(runs: Sequence[SharedRun], users: Sequence[str], settings: Settings) -> dict[str, bool]:
    """Map the trace id of each of `runs` to whether its user is in `users`. Omit a run whose context does not say."""
    if not (field := settings.privacy.user_field):
        return {}
    options = RedactionOptions.from_section(settings.privacy)
    values = [*users, *(int(user) for user in users if user.isdecimal())]
    hashes = {compute_context("", {field: value}, None).get(field) for value in values}
    is_redacted = any(redact_value({field: user}, options) != {field: user} for user in users)
    matches_by_trace = {run.trace_id: run.context[field] in hashes for run in runs if field in run.context}
    return {trace_id: is_match for trace_id, is_match in matches_by_trace.items() if is_match or not is_redacted}


def _has_baseline_snapshot(case_names: set[str], set_name: str, repository: SetRepository) -> bool:
    """Return whether the set's baseline, which has one line per case, stores the writes or output of any case."""
    lines = (repository.storage.read(f"{set_name}/{BASELINE_FILENAME}") or b"").splitlines()
    return any(b'"snapshots"' in line and name.encode() in line for line in lines for name in case_names)


def _find_results_with_cases(case_names: set[str], set_name: str, settings: Settings) -> list[str]:
    """Return the locations of the set's evaluation results that contain any of the case names."""
    results = open_storage(settings.results)
    keys = [key for key in results.list() if f"-{set_name}@" in key] if case_names else []
    contents = ((key, results.read(key) or b"") for key in keys)
    return [results.locate(key) for key, content in contents if any(case.encode() in content for case in case_names)]
