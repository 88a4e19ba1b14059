"""Keep the run store's index of source files up to date."""

import logging
from collections.abc import Sequence
from concurrent.futures import as_completed
from contextlib import suppress
from datetime import date

import msgspec

from curation._internal.progress import Progress
from curation._internal.text import format_count
from curation.errors import CurationError
from curation.store.collect import (
    TRACE_SUFFIXES,
    SourcePartitions,
    check_skipped_records,
)
from curation.store.run_store import RunStore
from curation.store.source_index import SourceIndexEntry, extend_day_ranges, run_index_job
from curation.store.workers import open_worker_pool, partition_jobs
from curation.traces.scan import ReadStatistics
from curation.traces.sources.partition import Partition, ServicePartition

UNREADABLE_RECORD_THRESHOLD = 10  # fewer unreadable records may come from files that are still being written
SOURCE_INDEX_KEY = "survey.json"

logger = logging.getLogger("curation")


def update_source_index(
    store: RunStore, source_partitions: SourcePartitions, oldest_day: date, progress: Progress, *, should_save: bool
) -> dict[str, SourceIndexEntry]:
    """Return the index entry of each source file by name. Only new or changed files are read.

    With `should_save`, the index in `store` is updated, and loses the deleted files that end before `oldest_day`.
    """
    saved_entries = _decode_source_index(store.storage.read(SOURCE_INDEX_KEY))
    files = {
        p.name: p
        for partitions in source_partitions.values()
        for p in partitions
        if not isinstance(p, ServicePartition)
    }
    changed_files = [
        file
        for name, file in files.items()
        if name not in saved_entries or saved_entries[name].stamp != file.fingerprint
    ]
    new_entries, statistics, jobs = (
        {file.name: SourceIndexEntry(file.fingerprint) for file in changed_files},
        ReadStatistics(),
        list(partition_jobs(changed_files)),
    )
    with open_worker_pool(len(jobs), run_index_job.__module__) as pool:
        for completed_count, future in enumerate(as_completed([pool.submit(run_index_job, job) for job in jobs]), 1):
            job_statistics, job_entries = future.result()
            statistics.merge(job_statistics)
            for index, index_entry in job_entries:
                extend_day_ranges(new_entries[changed_files[index].name].days, index_entry.days)
                extend_day_ranges(new_entries[changed_files[index].name].score_days, index_entry.score_days)
                new_entries[changed_files[index].name].untimed += index_entry.untimed
                new_entries[changed_files[index].name].cut_off |= index_entry.cut_off
            progress("Finding new traces", completed_count, len(jobs))
    check_skipped_records(
        _select_partitions_to_check(source_partitions, changed_files, statistics), changed_files, statistics
    )
    if untimed_count := sum(index_entry.untimed for index_entry in new_entries.values()):
        if not any(index_entry.days for index_entry in (saved_entries | new_entries).values()):
            raise CurationError(
                "These runs have no timestamps, so they cannot be stored by day. Mine the files directly."
            )
        logger.warning("Skipped %s with no timestamp.", format_count(untimed_count, "run"))
    if new_entries and should_save:

        def merge_entries(content: bytes | None) -> bytes:
            stored_entries = _decode_source_index(content).items()
            retained_entries = {
                name: s for name, s in stored_entries if name in files or max(s.days, default=date.min) >= oldest_day
            }
            return msgspec.json.encode(retained_entries | new_entries)

        store.update_state(lambda _: None)
        store.storage.update(SOURCE_INDEX_KEY, merge_entries)
    return {name: new_entries.get(name) or saved_entries[name] for name in files}


def _select_partitions_to_check(
    source_partitions: SourcePartitions, changed_files: Sequence[Partition], statistics: ReadStatistics
) -> SourcePartitions:
    """Select the partitions that must be mostly readable.

    These are all partitions of a new source, or the new files of a source whose exporter may be broken.
    """
    skipped_counts = {file: statistics.skipped_counts[index] for index, file in enumerate(changed_files)}
    selected_partitions: dict[str, Sequence[Partition]] = {}
    for source, partitions in source_partitions.items():
        new_files = [
            partition
            for partition in partitions
            if partition in skipped_counts and partition.name.lower().endswith(TRACE_SUFFIXES)
        ]
        if partitions and all(partition in skipped_counts for partition in partitions):
            selected_partitions[source] = partitions
        elif sum(skipped_counts[file] for file in new_files) >= UNREADABLE_RECORD_THRESHOLD:
            selected_partitions[f"{source} (its new files)"] = new_files
    return selected_partitions


def _decode_source_index(content: bytes | None) -> dict[str, SourceIndexEntry]:
    with suppress(ValueError):  # the index is a cache, so a corrupt one is rebuilt
        return msgspec.json.decode(content or b"{}", type=dict[str, SourceIndexEntry])
    return {}
