"""Incremental, idempotent ingestion of trace sources into the run store."""

import hashlib
import logging
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, date, datetime, time, timedelta
from functools import partial
from typing import get_args

import msgspec
import polars as pl

from curation._internal.progress import Progress, ignore_progress
from curation._internal.workspace import create_temporary_directory, ensure_workspace_directory
from curation.errors import CurationError
from curation.settings import IngestSettings, StoreSettings
from curation.store.collect import (
    check_skipped_records,
    collect_runs,
    open_sources,
)
from curation.store.indexing import update_source_index
from curation.store.late_scores import find_days_with_late_scores
from curation.store.links import find_complaint_targets
from curation.store.policy import build_content_filter
from curation.store.run_store import FEEDBACK_FLAGS, DayState, RunStore, build_day_window
from curation.store.source_index import PartitionSlice
from curation.store.tombstones import Tombstones
from curation.traces.scan import MALFORMED_TRACE_MESSAGE, MAX_REPORTED_ERRORS, ReadStatistics
from curation.traces.signals import Signal
from curation.traces.sources.partition import Partition, ServicePartition
from curation.traces.window import Window

MAX_DAYS_PER_BATCH = 8
SAMPLE_PER_DAY = 100  # clean runs, for live scoring and control cases
# The lowest plans of Langfuse and Logfire serve this much, and answer an older query with no rows and no error.
MIN_SERVICE_RETENTION = timedelta(days=30)
LIMITED_RETENTION_SCHEMES = ("langfuse://", "logfire://")
REREAD_FLAG = "reread"  # the trace drew a complaint, and its day was read again for its content
IS_COMPLETE_TRACE = (pl.col("attempts").is_not_null() | pl.col("prompt_gap").is_null()).all().over("trace_id")

logger = logging.getLogger("curation")


@dataclass(frozen=True)
class IngestedDay:
    """The result of ingesting one UTC day: its run count, and whether no more late spans are expected."""

    day: date
    runs: int
    complete: bool


class Ingestion:
    """Ingestion of a range of UTC days, from one listing of the sources.

    Args:
        settings: The source, store, mining and privacy settings.
        first_day: The start of the range, or `date.min` for no lower bound.
        last_day: The end of the range, inclusive.
        now: The current time, for retention and completeness.
        dry_run: If true, the constructor writes neither the hash key nor the source index.
        progress: Called while indexing files and storing days.

    Raises:
        CurationError: If the store or a source is unreadable, or the range is outside the retention period or the data.
    """

    def __init__(
        self,
        settings: IngestSettings,
        first_day: date,
        last_day: date,
        *,
        now: datetime,
        dry_run: bool = False,
        progress: Progress = ignore_progress,
    ) -> None:
        self.store, self._settings, self._now, self._progress = (
            RunStore(settings.store.location),
            settings,
            now,
            progress,
        )
        self._state = self.store.read_state()  # an unreachable store fails before any source is read
        if (oldest_day := get_oldest_retained_day(settings.store, now)) > last_day:
            raise CurationError(
                f"The store does not retain runs before {oldest_day}. Increase `retention_days` under [store]."
            )
        if not dry_run:
            Tombstones.add(settings.store.location, settings.privacy.key)
        self._content_filter = replace(
            content_filter := build_content_filter(
                settings.mine,
                settings.privacy,
                settings.store.location,
                build_day_window(first_day, last_day),
                settings.repository_location,
            ),
            signals=frozenset(get_args(Signal)),
            sample_size=max(content_filter.sample_size, SAMPLE_PER_DAY),
            trace_ids=frozenset(
                id for flag, ids in self._state.flagged.items() if flag not in FEEDBACK_FLAGS.values() for id in ids
            ),
            feedback={**self._state.get_feedback(), **content_filter.feedback},
            sample_by_day=True,
        )
        self._source_partitions = open_sources(settings.source_settings, self._content_filter.window)
        self._sources_key = "\n".join(sorted(self._source_partitions))
        self._services = [
            p for partitions in self._source_partitions.values() for p in partitions if isinstance(p, ServicePartition)
        ]
        self._has_service = bool(self._services)
        self._source_index = update_source_index(
            self.store, self._source_partitions, oldest_day, progress, should_save=not dry_run
        )
        available_days = {day for index_entry in self._source_index.values() for day in index_entry.days}
        if first_day == date.min and self._has_service and oldest_day == date.min:
            raise CurationError(
                "A service source requires a start date. Pass a date as --since, or set `retention_days`."
            )
        first_day, last_day = max(first_day, oldest_day), min(last_day, now.date())
        if self._has_service:
            available_days = {first_day + timedelta(days=n) for n in range((last_day - first_day).days + 1)}
        self.days = sorted(day for day in available_days if first_day <= day <= last_day)
        if available_days and not self.days and not self.store.list_days():
            raise CurationError(
                f"No run started from {first_day} to {last_day}. "
                f"The data covers about {min(available_days)} to {max(available_days)}; "
                "set --since, and `retention_days` under [store], to reach it."
            )
        self._traces_to_reread: dict[str, date] = {}
        self._outdated_days: set[date] = set()
        if (stored_rows := self._load_stored_rows()) is not None:
            self._outdated_days = self._find_days_with_new_feedback(stored_rows)
            self._outdated_days |= self._load_complaint_targets(stored_rows)

    def get_pending_days(self) -> list[date]:
        """Return the days that are missing or incomplete, whose files changed, or with new scores or complaints."""
        day_states = self._state.days.get(self._sources_key, {})
        stored_days, scored_days = self.store.list_days(), set()
        if self._has_service and (rows := self._load_stored_rows()) is not None:
            scored_days = find_days_with_late_scores(self._services, day_states, rows, self._now)
        return [
            day
            for day in self.days
            if (state := day_states.get(day)) is None
            or (self._has_service and not state.complete)
            or state.fingerprint != self._compute_fingerprint(day)
            or (state.runs and day not in stored_days)
            or day in self._outdated_days
            or day in scored_days
        ]

    def find_days_with_new_complaints(self) -> list[date]:
        """Return the days to ingest again because a run that was stored without content has drawn a complaint."""
        rows = self._load_stored_rows()
        return [] if rows is None else sorted(self._load_complaint_targets(rows).intersection(self.days))

    def ingest_days(
        self, days: Sequence[date], on_workers_started: Callable[[], object] | None = None
    ) -> Iterator[IngestedDay]:
        """Ingest `days`, which must be in ascending order, and yield the result for each.

        A day's state is saved after its runs, so an interruption never marks an unstored day as ingested.
        See `collect_runs` for `on_workers_started`.
        """
        for batch in _batch_consecutive_days(days, 1 if self._has_service else MAX_DAYS_PER_BATCH):
            content_filter = replace(self._content_filter, window=build_day_window(batch[0], batch[-1]))
            source_partitions = {
                source: self._select_partitions(partitions, batch)
                for source, partitions in self._source_partitions.items()
            }
            with create_temporary_directory(ensure_workspace_directory("scratch")) as scratch_directory:
                table, partitions, statistics = collect_runs(
                    source_partitions, content_filter, scratch_directory, on_workers_started=on_workers_started
                )
                if self._has_service:  # files were already checked during indexing
                    check_skipped_records(
                        {
                            s: source_group
                            for s, source_group in source_partitions.items()
                            if source_group and isinstance(source_group[0], ServicePartition)
                        },
                        partitions,
                        statistics,
                    )
                else:
                    _log_malformed_traces(partitions, statistics)
                complete_trace_ids, stored_days = (
                    table.rows.filter(IS_COMPLETE_TRACE)["trace_id"],
                    self.store.list_days(),
                )
                retained_rows = table.rows.filter(~pl.col("forgotten").any().over("trace_id"))
                for day in batch:
                    new_rows = table.read_full_rows(retained_rows.filter(pl.col("started_at").dt.date() == day))
                    if len(new_rows) or day in stored_days:
                        self.store.rewrite_day(
                            day, partial(_merge_rows, new_rows=new_rows, complete_trace_ids=complete_trace_ids)
                        )
                    if len(new_rows):
                        self.store.save_feedback(content_filter.feedback, new_rows)
                    if reread_traces := {id: day for id in self._traces_to_reread if self._traces_to_reread[id] == day}:
                        self.store.flag_traces(REREAD_FLAG, reread_traces)
                    yield self._save_day_state(day, len(new_rows))
                    self._progress("Storing days", days.index(day) + 1, len(days))

    def _save_day_state(self, day: date, run_count: int) -> IngestedDay:
        late_span_deadline = (build_day_window(day, day).until or self._now) + timedelta(
            hours=self._settings.store.late_hours
        )
        is_partial = any(index_entry.cut_off and day in index_entry.days for index_entry in self._source_index.values())
        is_partial = is_partial or self._may_be_expired(day)
        day_state = DayState(
            self._now,
            run_count,
            self._compute_fingerprint(day),
            complete=self._now >= late_span_deadline and not is_partial,
        )
        self.store.update_state(lambda state: state.days.setdefault(self._sources_key, {}).update({day: day_state}))
        return IngestedDay(day, run_count, day_state.complete)

    def _may_be_expired(self, day: date) -> bool:
        """Return whether `day` may be beyond a service's retention, in which case it reads as empty or partial.

        The API does not report the retention, so its lower bound is the greatest age at which a day returned runs.
        """
        if not any(service.name.lower().startswith(LIMITED_RETENTION_SCHEMES) for service in self._services):
            return False
        day_states = self.store.read_state().days.get(self._sources_key, {})
        if day in day_states and day_states[day].complete:
            return False
        served_ages = (
            state.read_at - datetime.combine(served_day + timedelta(days=1), time.min, UTC)
            for served_day, state in day_states.items()
            if state.runs
        )
        return self._now - datetime.combine(day, time.min, UTC) > max([MIN_SERVICE_RETENTION, *served_ages])

    def _select_partitions(self, partitions: Sequence[Partition], days: list[date]) -> list[Partition]:
        selected_partitions: list[Partition] = []
        for partition in partitions:
            if isinstance(partition, ServicePartition):
                selected_partitions.append(partition.replace_window(build_day_window(days[0], days[-1])))
            elif ranges := self._source_index[partition.name].get_ranges(days):
                selected_partitions.append(
                    PartitionSlice(partition, min(start for start, _ in ranges), max(stop for _, stop in ranges))
                )
        return selected_partitions

    def _compute_fingerprint(self, day: date) -> str:
        files = sorted(
            (name, index_entry.stamp)
            for name, index_entry in self._source_index.items()
            if index_entry.get_ranges([day])
        )
        return hashlib.sha256(msgspec.json.encode(files)).hexdigest()[:16]

    def _load_stored_rows(self) -> pl.DataFrame | None:
        """Return the stored summary rows of the range, or None if none of its days is stored."""
        if not self.store.list_days().keys() & self.days:
            return None
        return self.store.load_table(self._content_filter.window, with_features=False).rows

    def _find_days_with_new_feedback(self, rows: pl.DataFrame) -> set[date]:
        feedback, saved_feedback = self._content_filter.feedback, self._state.get_feedback()
        changed_ids = [id for id, verdict in feedback.items() if verdict != saved_feedback.get(id)]
        required_ids = self._content_filter.trace_ids.difference(self._state.flagged.get(REREAD_FLAG, ()))
        required_ids |= {id for id, verdict in feedback.items() if verdict == "incorrect"}
        lacks_content = (
            pl.col("trace_id").is_in(list(required_ids)) & ~pl.col("has_content") & ~pl.col("from_evaluation")
        )
        return set(rows.filter(lacks_content | pl.col("trace_id").is_in(changed_ids))["started_at"].dt.date())

    def _load_complaint_targets(self, rows: pl.DataFrame) -> set[date]:
        """Request the content of the stored `rows` that drew a complaint, and return the days to reread for it."""
        targets = find_complaint_targets(rows).with_columns(day=pl.col("started_at").dt.date())
        trace_ids = self._content_filter.trace_ids.union(targets["trace_id"])
        self._content_filter = replace(self._content_filter, trace_ids=trace_ids)
        # A trace is reread only once, because the source may have deleted it.
        is_reread = pl.col("trace_id").is_in(list(self.store.read_state().flagged.get(REREAD_FLAG, ())))
        self._traces_to_reread = dict(targets.filter(~pl.col("has_content"), ~is_reread)["trace_id", "day"].iter_rows())
        return set(self._traces_to_reread.values())


def ingest_pending_days(
    settings: IngestSettings,
    *,
    now: datetime,
    should_reingest: bool = False,
    progress: Progress = ignore_progress,
    on_workers_started: Callable[[], object] | None = None,
) -> list[IngestedDay]:
    """Ingest the pending days of the mining window, delete days past retention, and return the ingested days.

    Args:
        settings: The source, store, mining and privacy settings.
        now: The current time.
        should_reingest: Whether to also ingest the days that are up to date.
        progress: Called while indexing files and storing days.
        on_workers_started: See `collect_runs`.
    """
    window = Window.parse(settings.mine.since, settings.mine.until, now=now)
    ingestion = Ingestion(settings, *get_day_range(window, now), now=now, progress=progress)
    pending_days = ingestion.days if should_reingest else ingestion.get_pending_days()
    days = {result.day: result for result in ingestion.ingest_days(pending_days, on_workers_started)}
    if days:  # a new complaint can refer to a run of a day that was stored earlier
        days |= {result.day: result for result in ingestion.ingest_days(ingestion.find_days_with_new_complaints())}
    ingestion.store.delete_days_before(get_oldest_retained_day(settings.store, now))
    return [days[day] for day in sorted(days)]


def get_day_range(window: Window, now: datetime) -> tuple[date, date]:
    """Return the first and last day of `window`, inclusive. Missing bounds default to `date.min` and `now`."""
    return window.since.date() if window.since else date.min, ((window.until or now) - timedelta.resolution).date()


def get_oldest_retained_day(settings: StoreSettings, now: datetime) -> date:
    """Return the oldest day that `settings.retention_days` retains at `now`, or `date.min` if there is no limit."""
    days = settings.retention_days
    return now.date() - timedelta(days=days) if days else date.min


def _log_malformed_traces(partitions: Sequence[Partition], statistics: ReadStatistics) -> None:
    """Log traces with malformed attributes. Indexing does not decode attributes, so it has not reported them."""
    locations = {(index, offset) for index, offset, cause in statistics.errors if cause == MALFORMED_TRACE_MESSAGE}
    for index, offset in sorted(locations)[:MAX_REPORTED_ERRORS]:
        logger.warning("Skipped %s: %s", partitions[index].format_location(offset), MALFORMED_TRACE_MESSAGE)


def _batch_consecutive_days(days: Sequence[date], max_size: int) -> list[list[date]]:
    batches: list[list[date]] = []
    for day in days:
        if batches and len(batches[-1]) < max_size and (day - batches[-1][-1]).days == 1:
            batches[-1].append(day)
        else:
            batches.append([day])
    return batches


def _merge_rows(old_rows: pl.DataFrame | None, new_rows: pl.DataFrame, complete_trace_ids: pl.Series) -> pl.DataFrame:
    """Merge `new_rows` into `old_rows`, keeping stored traces that the source has since pruned in full or in part.

    A stored partial trace is removed once it is in `complete_trace_ids`, even if its run now belongs to another day.
    """
    if old_rows is None:
        return new_rows
    old_rows = old_rows.filter(IS_COMPLETE_TRACE | ~pl.col("trace_id").is_in(complete_trace_ids.implode()))
    if new_rows.is_empty():
        return old_rows
    new_rows = new_rows.filter(
        IS_COMPLETE_TRACE | ~pl.col("trace_id").is_in(old_rows.filter(IS_COMPLETE_TRACE)["trace_id"].implode())
    )
    return pl.concat([old_rows.join(new_rows, on="trace_id", how="anti"), new_rows], how="diagonal")
