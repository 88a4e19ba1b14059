"""Read trace sources into a `RunTable`, in parallel worker processes."""

from __future__ import annotations  # evaluating the fields' types would import Polars before the workers start

import logging
from collections.abc import Callable, Collection, Mapping, Sequence
from concurrent.futures import as_completed
from pathlib import Path
from typing import NamedTuple

from curation._internal.progress import Progress, ignore_progress
from curation.errors import CurationError
from curation.settings import SourceSettings
from curation.store.content_filter import ContentFilter
from curation.store.workers import count_parallel_jobs, open_worker_pool, partition_jobs
from curation.traces.formats.detect import KNOWN_FORMATS_DESCRIPTION
from curation.traces.scan import MAX_REPORTED_ERRORS, ReadStatistics
from curation.traces.sources.partition import Partition
from curation.traces.sources.resolution import ReadOptions, open_source
from curation.traces.window import Window
lazy from curation.store.jobs import run_scan_job
lazy from curation.store.rereading import TraceRereader
lazy from curation.store.table import RunTable

REREAD_BATCH_BYTES = 128 * 2**20
TRACE_SUFFIXES = (".json", ".jsonl", ".ndjson", ".gz", ".zst", ".zstd", ".pb", ".binpb")
TABLE_SUFFIXES = frozenset((".csv", ".tsv", ".parquet", ".arrow", ".feather"))

SourcePartitions = Mapping[str, Sequence[Partition]]
"""The partitions of each source."""

logger = logging.getLogger("curation")


class CollectionResult(NamedTuple):
    """The runs that were read, and the number of unreadable records that were skipped."""

    table: RunTable
    skipped_records: int


def open_sources(settings: SourceSettings, window: Window) -> SourcePartitions:
    """Return the partitions of each source in `settings` for `window`. Raise CurationError if no source is set."""
    if not settings.sources:
        raise CurationError(
            "No source was provided. Pass a file, directory, glob or URL, or set `sources` in curation.toml."
        )
    options = ReadOptions(settings.schemes, settings.columns)
    return {source: open_source(source, window, options) for source in settings.sources}


def collect_sources(
    settings: SourceSettings,
    content_filter: ContentFilter,
    output_directory: Path,
    *,
    progress: Progress = ignore_progress,
    on_workers_started: Callable[[], object] | None = None,
    select_traces: Callable[[RunTable], Collection[str]] | None = None,
) -> CollectionResult:
    """Read the configured sources and write their redacted runs to Parquet files.

    Args:
        settings: The sources and their read options.
        content_filter: Selects the runs that are written with content.
        output_directory: The directory for the Parquet files.
        progress: Called as jobs complete.
        on_workers_started: See `collect_runs`.
        select_traces: See `collect_runs`.

    Raises:
        CurationError: If a source is mostly unreadable or no agent runs are found.
    """
    source_partitions = open_sources(settings, content_filter.window)
    table, partitions, statistics = collect_runs(
        source_partitions,
        content_filter,
        output_directory,
        progress=progress,
        on_workers_started=on_workers_started,
        select_traces=select_traces,
    )
    skipped_count = check_skipped_records(source_partitions, partitions, statistics)
    if table.rows.is_empty():
        window_suffix = f" {content_filter.window}" if any("://" in source for source in source_partitions) else ""
        raise CurationError(
            f"{', '.join(source_partitions)}: no agent runs among the "
            f"{statistics.read_counts.total():,} records read{window_suffix}. "
            "Check that the agent is instrumented; docs/guides/capture.md shows how."
        )
    return CollectionResult(table, skipped_count)


def collect_runs(
    source_partitions: SourcePartitions,
    content_filter: ContentFilter,
    output_directory: Path,
    *,
    progress: Progress = ignore_progress,
    on_workers_started: Callable[[], object] | None = None,
    select_traces: Callable[[RunTable], Collection[str]] | None = None,
) -> tuple[RunTable, list[Partition], ReadStatistics]:
    """Read partitions in parallel and write their redacted runs to Parquet files.

    Args:
        source_partitions: The partitions of each source.
        content_filter: Selects the runs that are written with content.
        output_directory: The directory for the Parquet files.
        progress: Called as jobs complete.
        on_workers_started: Called while the workers read. Not called if there is only one worker.
        select_traces: Called with the runs, if there are any. The traces that it returns are read again with content.

    Returns:
        The run table, the unique partitions, and the read statistics, which are indexed like those partitions.
    """
    partitions = list(dict.fromkeys(partition for group in source_partitions.values() for partition in group))
    jobs = list(partition_jobs(partitions)) or [[]]
    parallel_job_count = count_parallel_jobs(len(jobs), partitions)
    part_paths = [output_directory / f"{index}.parquet" for index in range(len(jobs))]
    statistics = ReadStatistics()
    progress("Reading traces", 0, len(jobs))
    with open_worker_pool(parallel_job_count, "curation.store.jobs") as pool:  # by name, to keep its import lazy
        futures = [
            pool.submit(run_scan_job, job, content_filter, part) for job, part in zip(jobs, part_paths, strict=True)
        ]
        try:
            if on_workers_started and parallel_job_count > 1:
                on_workers_started()
            for completed_count, future in enumerate(as_completed(futures), 1):
                statistics.merge(future.result())
                progress("Reading traces", completed_count, len(futures))
        finally:
            for future in futures:
                future.cancel()
    # The workers have exited, which frees their memory for `select_traces`.
    reader = TraceRereader(part_paths, partitions, statistics, batch_bytes=REREAD_BATCH_BYTES)
    table = reader.add_complaint_targets(reader.join_split_traces(content_filter), content_filter)
    trace_ids = select_traces(table) if select_traces and len(table.rows) else ()
    table = reader.add_content(table, frozenset(trace_ids), content_filter)
    return table, partitions, statistics


def check_skipped_records(
    source_partitions: SourcePartitions, partitions: list[Partition], statistics: ReadStatistics
) -> int:
    """Log the skipped records and return their count, excluding files that are not trace files.

    Args:
        source_partitions: The partitions of each source to check.
        partitions: The list that the indexes in `statistics` refer to.
        statistics: The counts of read and skipped records.

    Raises:
        CurationError: If a source has no readable records, or more skipped than read records.
    """
    partition_indexes = {partition: index for index, partition in enumerate(partitions)}
    non_trace_indexes = {
        file_index
        for file_index in statistics.skipped_counts
        if not statistics.read_counts[file_index] and not partitions[file_index].name.lower().endswith(TRACE_SUFFIXES)
    }

    def format_errors(indexes: set[int], limit: int) -> list[str]:
        errors = sorted(error for error in statistics.errors if error[0] in indexes)[:limit]
        return [f"{partitions[index].format_location(offset)}: {cause}" for index, offset, cause in errors]

    def format_ignored_file(index: int) -> str:
        """Return the file name, with the cause for a table, because `[columns]` can make a table readable."""
        is_table = not TABLE_SUFFIXES.isdisjoint(Path(partitions[index].name.lower()).suffixes)
        return format_errors({index}, 1)[0] if is_table else partitions[index].name

    for source, group in source_partitions.items():
        indexes = {partition_indexes[partition] for partition in group}
        read_count, skipped_count = (
            sum(statistics.read_counts[file_index] for file_index in indexes),
            sum(statistics.skipped_counts[file_index] for file_index in indexes - non_trace_indexes),
        )
        if not read_count and (skipped_count or "://" not in source or indexes & non_trace_indexes):
            [cause] = format_errors(indexes, 1) or [f"{source}: empty"]
            raise CurationError(
                f"{cause}. Nothing in {source} could be read; provide traces as {KNOWN_FORMATS_DESCRIPTION}."
            )
        if skipped_count > read_count:
            raise CurationError(
                f"{source} is mostly unreadable: {skipped_count:,} of {read_count + skipped_count:,} records, "
                f"starting at {format_errors(indexes - non_trace_indexes, 1)[0]}. "
                "Export it again, or exclude the corrupt files."
            )
    corrupt_indexes = statistics.skipped_counts.keys() - non_trace_indexes
    skipped_count = sum(statistics.skipped_counts[index] for index in corrupt_indexes)
    warnings = [f"Skipped {error}" for error in format_errors(corrupt_indexes, MAX_REPORTED_ERRORS)]
    if skipped_count:
        warnings.append(f"Skipped {skipped_count:,} unreadable record{'s' * (skipped_count > 1)} in total")
    if non_trace_indexes:
        names = "; ".join(map(format_ignored_file, sorted(non_trace_indexes)[:3]))
        file_count = len(non_trace_indexes)
        warnings.append(f"Ignored {file_count:,} file{'s' * (file_count > 1)} with no traces, such as {names}")
    for warning in warnings:
        logger.warning("%s", warning)
    return skipped_count
