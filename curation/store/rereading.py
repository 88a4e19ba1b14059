"""Reread the few traces whose rows are incomplete after the scan, using the scan's location index."""

from dataclasses import dataclass, replace
from pathlib import Path

import polars as pl

from curation.store.content_filter import ContentFilter
from curation.store.jobs import get_locations_path, run_rescan_job
from curation.store.links import find_complaint_targets
from curation.store.table import RunTable, read_summary_rows
from curation.store.workers import count_parallel_jobs, open_worker_pool
from curation.traces.scan import MIN_UNIQUE_ID_CHARS, ReadStatistics
from curation.traces.sources.partition import Partition


@dataclass(frozen=True)
class TraceRereader:
    """Rereads traces from `partitions`, about `batch_bytes` per job, and updates `statistics`."""

    scan_paths: list[Path]
    """The Parquet files that the scan jobs wrote."""
    partitions: list[Partition]
    statistics: ReadStatistics
    batch_bytes: int

    def join_split_traces(self, content_filter: ContentFilter) -> RunTable:
        """Return the scanned runs, with each trace that was split across fragments reread under `content_filter`."""
        traces = self._summarize_traces(self._scan_locations()).filter(pl.col("len") > 1, pl.col("has_runs")).collect()
        paths = self._reread_traces(traces, content_filter, len(self.scan_paths))
        return _remove_repeated_turns(_replace_traces(RunTable.open(self.scan_paths), traces["trace_id"], paths))

    def add_complaint_targets(self, table: RunTable, content_filter: ContentFilter) -> RunTable:
        """Return `table` with the content of the runs that drew a complaint, if `content_filter` has that signal."""
        if "complaint" not in content_filter.signals or not content_filter.keeps_content:
            return table
        targets = find_complaint_targets(table.rows).filter(~pl.col("has_content"))
        trace_ids = frozenset(
            id for id, time in targets["trace_id", "started_at"].iter_rows() if content_filter.window.contains(time)
        )
        return self.add_content(table, trace_ids, content_filter)

    def add_content(self, table: RunTable, trace_ids: frozenset[str], content_filter: ContentFilter) -> RunTable:
        """Return `table` with the content of the traces `trace_ids`, or `table` itself if there are none."""
        if not trace_ids:
            return table
        locations = self._scan_locations().filter(pl.col("trace_id").is_in(list(trace_ids)))
        traces = self._summarize_traces(locations).collect()
        paths = self._reread_traces(traces, replace(content_filter, trace_ids=trace_ids), len(table.parts))
        return _replace_traces(table, traces["trace_id"], paths)

    def _scan_locations(self) -> pl.LazyFrame:
        return pl.scan_parquet([get_locations_path(path) for path in self.scan_paths], glob=False)

    @staticmethod
    def _summarize_traces(locations: pl.LazyFrame) -> pl.LazyFrame:
        """Return each trace's fragment count (`len`), size and first location."""
        return (
            locations.drop_nulls("size")
            .group_by("trace_id")
            .agg(pl.len(), pl.col("has_runs").any(), pl.col("size").sum(), pl.col("file").min(), pl.col("offset").min())
        )

    def _reread_traces(self, traces: pl.DataFrame, content_filter: ContentFilter, first_part_index: int) -> list[Path]:
        """Write the runs of `traces` to new Parquet files, and return their paths."""
        batches = traces.sort("file", "offset", "trace_id").select(
            "trace_id", batch=pl.col("size").cum_sum() // self.batch_bytes
        )
        locations = self._scan_locations().join(batches.lazy(), on="trace_id").collect().sort("batch")
        jobs, paths = [], list[Path]()
        for _, group in locations.group_by("batch", maintain_order=True):
            offsets_by_partition = group.group_by("file").agg(pl.col("offset").unique().sort()).sort("file")
            batch_locations = [
                (index, self.partitions[index], offsets) for index, offsets in offsets_by_partition.iter_rows()
            ]
            paths.append(self.scan_paths[0].with_stem(str(first_part_index + len(paths))))
            trace_ids = group["trace_id"].unique().sort().to_list()
            jobs.append((trace_ids, batch_locations, content_filter, paths[-1]))
        with open_worker_pool(count_parallel_jobs(len(jobs), self.partitions), run_rescan_job.__module__) as pool:
            for future in [pool.submit(run_rescan_job, *job) for job in jobs]:
                self.statistics.merge(future.result())
        return paths


def _replace_traces(table: RunTable, trace_ids: pl.Series, paths: list[Path]) -> RunTable:
    """Return `table` with the rows of `trace_ids` replaced by those in the Parquet files `paths`."""
    retained_rows = table.rows.filter(~pl.col("trace_id").is_in(trace_ids.implode()))
    new_rows = [read_summary_rows(path, index) for index, path in enumerate(paths, len(table.parts))]
    return RunTable(table.parts + paths, pl.concat([retained_rows, *new_rows]))


def _remove_repeated_turns(table: RunTable) -> RunTable:
    """Remove the copy of a turn that a later log record repeats, if another job read the turn's own record.

    Such a copy has a trace ID that is derived from its run ID. Within a job, `scan_ranges` merges it with the original.
    """
    run_id = pl.col("run_id")
    is_derived = (pl.col("trace_id") == run_id.str.replace_all("-", "", literal=True)) & (
        run_id.str.len_chars() >= MIN_UNIQUE_ID_CHARS
    )
    if not table.rows.select(is_derived.any()).item():
        return table
    return RunTable(table.parts, table.rows.filter(~(is_derived & (~is_derived).any().over("run_id"))))
