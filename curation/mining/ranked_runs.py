"""Load runs from the sources or the run store, link them into conversations, and rank them by risk."""

from __future__ import annotations  # evaluating the fields' types would import Polars before the workers start

import logging
from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import NamedTuple

lazy import polars as pl

from curation._internal.progress import Progress
from curation.sets.repository import SetRepository
from curation.settings import IngestSettings
from curation.store.collect import collect_sources
from curation.store.content_filter import ContentFilter
from curation.store.policy import build_content_filter, compute_sample_size
from curation.traces.ratings import Verdict
from curation.traces.window import Window
lazy from curation.mining.conversations import ConversationTable, apply_conversation_links
lazy from curation.mining.filtering import add_flagged_signals
lazy from curation.mining.verdicts import add_user_verdicts
lazy from curation.store.features import FEATURE_COLUMNS
lazy from curation.store.ingest import ingest_pending_days
lazy from curation.store.run_store import SUSPECT_FLAG, RunStore
lazy from curation.store.set_tombstones import SetTombstones
lazy from curation.store.table import RunTable
lazy from curation.triage.attribution import mark_rated_turns
lazy from curation.triage.labels import RUN_KEY, TriageLabel, load_verdicts
lazy from curation.triage.learning import LearningReport
lazy from curation.triage.ranking import rank_runs

logger = logging.getLogger("curation")


class RankedRuns(NamedTuple):
    """Runs with the columns of `rank_runs` instead of their features. They can include runs outside the window."""

    table: ConversationTable
    learning_reports: list[LearningReport]
    feedback: Mapping[str, Verdict | None]
    is_from_store: bool
    skipped_records: int = 0


def load_ranked_runs(
    settings: IngestSettings,
    window: Window,
    scratch_path: Path,
    *,
    from_store: bool,
    now: datetime,
    progress: Progress,
    needs_content: bool = True,
    on_workers_started: Callable[[], object] | None = None,
) -> RankedRuns:
    """Read and rank the runs in `window`. Suspects whose content was not kept are read again from the sources.

    Args:
        settings: The source, store, mining and privacy settings.
        window: The time window.
        scratch_path: The directory for the runs that are read from the sources.
        from_store: Update and read the run store, if it exists, instead of reading the sources.
        now: The current time.
        progress: Receives progress updates.
        needs_content: If false, runs that are read from the sources get only summary rows, and none is read again.
        on_workers_started: See `collect_runs`.
    """
    content_filter = replace(
        build_content_filter(
            settings.mine, settings.privacy, settings.store.location, window, settings.repository_location
        ),
        needs_usage=False,
        keeps_content=needs_content,
    )
    suspect_count = compute_sample_size(settings.mine.suspects) if needs_content else 0
    if from_store and (store := RunStore(settings.store.location)).exists():
        ingest_new_runs = partial(ingest_pending_days, settings, now=now, progress=progress)
        if settings.source_settings.sources:
            ingest_new_runs(on_workers_started=on_workers_started)
        ranked_runs = _rank_stored_runs(store, settings, content_filter)
        missing_rows = _find_missing_suspects(ranked_runs.table.rows, window, suspect_count).drop_nulls()
        if missing_rows.is_empty() or not settings.source_settings.sources:
            return ranked_runs
        if set(missing_rows["trace_id"]) <= store.read_state().flagged.get(SUSPECT_FLAG, {}).keys():
            return ranked_runs  # the sources no longer have them
        store.flag_traces(SUSPECT_FLAG, dict(missing_rows.iter_rows()))
        ingest_new_runs()
        return _rank_stored_runs(store, settings, content_filter)

    feedback = content_filter.feedback
    flagged_trace_ids = {"low_score": [id for id, verdict in feedback.items() if verdict == "incorrect"]}
    rankings: list[tuple[RunTable, RankedRuns]] = []

    def select_traces(table: RunTable) -> Collection[str]:
        rankings.append((table, _rank_table(table, settings, flagged_trace_ids, feedback)))
        return _find_missing_suspects(rankings[0][1].table.rows, window, suspect_count)["trace_id"].to_list()

    result = collect_sources(
        settings.source_settings,
        content_filter,
        scratch_path,
        progress=progress,
        on_workers_started=on_workers_started,
        select_traces=select_traces,
    )
    scanned_table, ranked_runs = rankings.pop()
    if feedback and not result.table.rows["trace_id"].is_in(list(feedback)).any():
        logger.warning(
            "No trace_id in %s matches a run, so the feedback is not used. Check its IDs and --since.",
            settings.mine.feedback,
        )
    if result.table is not scanned_table:
        ranked_runs = _rank_table(result.table, settings, flagged_trace_ids, feedback)
    return ranked_runs._replace(skipped_records=result.skipped_records)


def _rank_stored_runs(store: RunStore, settings: IngestSettings, content_filter: ContentFilter) -> RankedRuns:
    table = store.load_table(content_filter.window)
    table = replace(table, rows=_mark_erased_rows(table.rows, content_filter.set_tombstones))
    store.save_feedback(content_filter.feedback, table.rows)
    state = store.read_state()
    feedback = {**state.get_feedback(), **content_filter.feedback}
    return _rank_table(table, settings, state.flagged, feedback)._replace(is_from_store=True)


def _rank_table(
    table: RunTable,
    settings: IngestSettings,
    flagged_trace_ids: Mapping[str, Collection[str]],
    feedback: Mapping[str, Verdict | None],
) -> RankedRuns:
    repository = SetRepository(settings.repository_location) if settings.repository_location else None
    verdicts = load_verdicts(feedback, RunStore(settings.store.location), repository)
    ratings: dict[str, Verdict | None] = dict.fromkeys(flagged_trace_ids.get("low_score", ()), "incorrect")
    rows = mark_rated_turns(table.rows, ratings | dict(feedback))
    rows = _add_labels(rows, flagged_trace_ids, feedback, verdicts, settings.mine.low_scores)
    linked_table = apply_conversation_links(replace(table, rows=rows))
    ranking = rank_runs(linked_table, verdicts)
    rows = ranking.rows.drop(FEATURE_COLUMNS)  # they are large, and only ranking reads them
    return RankedRuns(replace(linked_table, rows=rows), ranking.reports, feedback, is_from_store=False)


def _add_labels(
    rows: pl.DataFrame,
    flagged_trace_ids: Mapping[str, Collection[str]],
    feedback: Mapping[str, Verdict | None],
    verdicts: Mapping[str, TriageLabel],
    thresholds: Mapping[str, float],
) -> pl.DataFrame:
    """Return `rows` with the flagged signals and `user_verdict`, on only those turns of a trace that they apply to."""
    trace_ids, is_rated = rows["trace_id"], pl.col("is_rated_turn")
    has_failed = RUN_KEY.is_in([key for key, verdict in verdicts.items() if verdict == "incorrect"])
    is_scored = pl.when(has_failed.any().over("trace_id")).then(has_failed).otherwise(is_rated)
    # Both functions match by trace ID, so it is null on the other turns during each call.
    for signal, flagged_ids in flagged_trace_ids.items():
        turns = rows.with_columns(trace_id=pl.when(is_scored if signal == "live_score" else is_rated).then("trace_id"))
        rows = add_flagged_signals(turns, {signal: flagged_ids}).with_columns(trace_ids)
    turns = rows.with_columns(trace_id=pl.when(is_rated).then("trace_id"))
    rows = add_user_verdicts(turns, feedback, thresholds).with_columns(trace_ids)
    is_rated_low = pl.col("trace_id").is_in([id for id, verdict in feedback.items() if verdict == "incorrect"])
    return rows.with_columns(is_trace_rated_low=is_rated_low & ~pl.col("is_sub_run"))


def _find_missing_suspects(rows: pl.DataFrame, window: Window, count: int) -> pl.DataFrame:
    """Return the `trace_id` and `day` of the suspects that bring each agent and kind of cause to `count` with content.

    Complaints are left out, because their own signal decides whether their content is kept.
    """
    suspects = rows.filter(
        "is_suspect",
        ~pl.col("forgotten").any().over("trace_id"),
        pl.col("prompt_gap").is_null(),
        ~pl.col("signals").list.contains("complaint"),
    )
    is_in_window = pl.Series(list(map(window.contains, suspects["started_at"])), dtype=pl.Boolean)
    position = pl.int_range(pl.len()).over("agent", pl.col("risk_cause").struct.field("kind"))
    return (
        suspects.filter(is_in_window)
        .sort("has_content", "risk", "draw", descending=[True, True, False])
        .filter(position < count, ~pl.col("has_content"))
        .select("trace_id", day=pl.col("started_at").dt.date())
    )


def _mark_erased_rows(rows: pl.DataFrame, tombstones: SetTombstones) -> pl.DataFrame:
    """Set `forgotten` on the stored `rows` that were erased in another clone after their ingestion."""
    if not tombstones.records_by_key:
        return rows
    trace_ids = list(filter(tombstones.has_trace, rows["trace_id"].unique()))
    # Each store hashes user ids with its own key, so an erased user is identified by their erased traces.
    user_rows = rows.filter(pl.col("trace_id").is_in(list(filter(tombstones.has_user_trace, trace_ids))))
    has_erased_user = pl.col("user_key").is_in(user_rows["user_key"].drop_nulls().implode()).fill_null(False)
    return rows.with_columns(forgotten=pl.col("forgotten") | pl.col("trace_id").is_in(trace_ids) | has_erased_user)
