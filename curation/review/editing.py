"""Add cases to a set, and publish a version with its labels applied."""

import uuid
from dataclasses import replace
from datetime import datetime
from functools import partial

import polars as pl

from curation._internal.workspace import create_temporary_directory, ensure_workspace_directory
from curation.errors import CurationError
from curation.mining.conversations import apply_conversation_links
from curation.mining.deduplication import KEY_CHARS, compute_request_key
from curation.privacy.redaction import RedactionOptions, redact_id, redact_run
from curation.publishing.anonymization import anonymize_set
from curation.publishing.records import build_case, replace_metadata
from curation.publishing.release import copy_previous_draft, release_version
from curation.sets.golden import GoldenSet
from curation.sets.labels import Label, append_labels, resolve_origin, sync_labels
from curation.sets.pull import pull_set
from curation.sets.repository import SetRepository
from curation.sets.serialization import to_json_dict
from curation.sets.trace_ids import list_trace_id_forms
from curation.settings import Settings
from curation.store.collect import collect_sources
from curation.store.policy import build_content_filter
from curation.store.run_store import RunStore
from curation.traces.run import AgentRun
from curation.traces.window import Window


def apply_labels(golden_set: GoldenSet, settings: Settings, *, now: datetime) -> tuple[GoldenSet, bool]:
    """Sync the labels of `golden_set`, and publish a version with them applied to the set repository.

    If `golden_set` is a pulled copy, the new version is also pulled.

    Args:
        golden_set: Any version of the set.
        settings: Supplies the privacy rules and the run store location.
        now: Creation time of the new version.

    Returns:
        The latest version, and whether this call published it.
    """
    location, name = str(golden_set.location), golden_set.manifest.name
    sync_labels(location)
    repository = SetRepository(resolve_origin(location).removesuffix(name) or ".")
    latest_set, is_new = release_version(
        repository, name, partial(copy_previous_draft, now=now), settings.privacy, settings.store.location
    )
    if resolve_origin(location) != location:
        latest_set = pull_set(f"{repository}/{latest_set.label}", out=location.removesuffix(name) or ".")
    return latest_set, is_new


def add_case_from_prompt(golden_set: GoldenSet, prompt: str, settings: Settings, *, author: str, now: datetime) -> str:
    """Add an approved case with the request `prompt` to the labels of `golden_set`, and return the case name.

    The case copies the tool definitions and output schema of the set's most recent run. It has no recorded calls.

    Args:
        golden_set: The set to add the case to.
        prompt: The request. It is redacted before it is saved.
        settings: Supplies the privacy rules.
        author: Recorded as the author of the labels.
        now: Recorded as the start time of the run.

    Raises:
        CurationError: If `prompt` is blank.
    """
    if not prompt.strip():
        raise CurationError("A case needs a prompt.")
    run = AgentRun(trace_id=uuid.uuid4().hex, run_id="", source="", prompt=prompt, started_at=now)
    return _append_case_labels(
        golden_set, redact_run(run, RedactionOptions.from_section(settings.privacy)), settings, author
    )


def add_case_from_trace(golden_set: GoldenSet, trace_id: str, settings: Settings, *, author: str, now: datetime) -> str:
    """Add a recorded run to the labels of `golden_set` as an approved case, and return the case name.

    Args:
        golden_set: The set to add the case to.
        trace_id: The run's trace id, in any letter case, with or without dashes. The store is searched first, then
            the sources, because the store retains the content of only a sample of clean runs.
        settings: Supplies the store location, the sources and the privacy rules.
        author: Recorded as the author of the labels.
        now: Reference time for the search window.

    Raises:
        CurationError: If the run is not found or has no usable prompt.
    """
    id_forms = list_trace_id_forms(trace_id)
    run_filter = pl.col("trace_id").is_in(list(map(redact_id, id_forms))) & (
        pl.col("agent") == golden_set.manifest.agent
    )
    store, window, runs = RunStore(settings.store.location), Window(), []
    if store.list_days():
        table = apply_conversation_links(store.load_table(window))
        runs = list(table.read_runs(table.rows.filter(run_filter, "has_content")))
        if start_times := table.rows.filter(run_filter)["started_at"].to_list():
            window = Window.parse(start_times[0].date(), start_times[0].date(), now=now)
    if not runs and settings.sources:
        content_filter = build_content_filter(
            settings.mine, settings.privacy, settings.store.location, window, settings.repository_location
        )
        content_filter = replace(content_filter, trace_ids=content_filter.trace_ids.union(id_forms))
        with create_temporary_directory(ensure_workspace_directory("scratch")) as temporary_directory:
            collection_result = collect_sources(settings.source_settings, content_filter, temporary_directory)
            table = apply_conversation_links(collection_result.table)
            runs = list(table.read_runs(table.rows.filter(run_filter, "has_content")))
    if not runs:
        raise CurationError(
            f"No run of {golden_set.manifest.agent} with the trace id {trace_id} was found. Pass its "
            f"source with --source."
        )
    if prompt_gap := runs[0].prompt_gap:
        raise CurationError(
            f"The trace {trace_id} has no usable prompt ({prompt_gap}). Add the case with --prompt instead."
        )
    return _append_case_labels(golden_set, runs[0], settings, author)


def _append_case_labels(golden_set: GoldenSet, run: AgentRun, settings: Settings, author: str) -> str:
    name = f"added-{compute_request_key(run)[:KEY_CHARS]}"
    record, recording = build_case(run, name, "manual")
    record = replace_metadata(record, represents=0)  # An added case represents no mined runs.
    if not run.requests and golden_set.records:
        latest_case = max(golden_set.records, key=lambda case: str(case.inputs.recorded_at or ""))
        recording = golden_set.recordings[latest_case.name].model_copy(
            update={"case": name, "calls": [], "delegated_calls": [], "redactions": {}}
        )
    anonymized_set = anonymize_set(
        GoldenSet(golden_set.manifest, [record], {name: recording}), golden_set, settings.privacy
    )
    case = {
        "record": to_json_dict(anonymized_set.records[0]),
        "recording": to_json_dict(anonymized_set.recordings[name]),
    }
    labels = [
        Label(by=author, case=name, kind="case", value=case),
        Label(by=author, case=name, kind="decision", value="approved"),
    ]
    append_labels(str(golden_set.location), labels)
    return name
