"""Entry points for worker processes. Imports are kept minimal to reduce worker startup time."""

from pathlib import Path

import pyarrow as pa

from curation.privacy.redaction import redact_id
from curation.store.content_filter import ContentFilter
from curation.store.fragments import write_fragments
from curation.store.rows import BatchWriter, RunWriter
from curation.traces.scan import PartitionRange, ReadStatistics, rescan_traces, scan_ranges
from curation.traces.sources.partition import Partition

LOCATION_SCHEMA = pa.schema(
    {
        "trace_id": pa.string(),
        "file": pa.int32(),
        "offset": pa.int64(),
        "size": pa.int64(),  # fragment size in bytes; null except in its first location
        "has_runs": pa.bool_(),
    }
)


def get_locations_path(rows_path: Path) -> Path:
    """Return the path of the trace location index that accompanies the Parquet file `rows_path`."""
    return rows_path.with_suffix(".locations")


def run_scan_job(partition_ranges: list[PartitionRange], content_filter: ContentFilter, path: Path) -> ReadStatistics:
    """Write the runs in `partition_ranges` to `path`, with a location index, and return the read statistics.

    `content_filter` selects the runs that are written with content.
    """
    statistics = ReadStatistics()
    with (
        RunWriter(path, content_filter) as run_writer,
        BatchWriter(get_locations_path(path), LOCATION_SCHEMA) as location_writer,
    ):
        for fragment, has_runs in write_fragments(scan_ranges(partition_ranges, statistics), run_writer, statistics):
            has_runs = has_runs or fragment.has_agent_spans()
            trace_id = redact_id(fragment.trace_id)
            for location_index, (partition_index, offset) in enumerate(fragment.locations):
                location_writer.write_row(
                    (trace_id, partition_index, offset, None if location_index else fragment.size, has_runs)
                )
    return statistics


def run_rescan_job(
    trace_ids: list[str], locations: list[tuple[int, Partition, list[int]]], content_filter: ContentFilter, path: Path
) -> ReadStatistics:
    """Reread the traces `trace_ids` from `locations`, write their runs to `path`, and return the read statistics.

    `content_filter` selects the runs that are written with content.
    """
    statistics = ReadStatistics()
    with RunWriter(path, content_filter) as run_writer:
        for _ in write_fragments(rescan_traces(trace_ids, locations, redact_id), run_writer, statistics):
            pass
    return statistics
