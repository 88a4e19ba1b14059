"""An index of the position range of each day in each source file, so that ingesting a day reads only that range."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from functools import lru_cache

from msgspec import Struct

from curation.traces.run import SCORES_ATTRIBUTE
from curation.traces.scan import PartitionRange, ReadStatistics, read_items
from curation.traces.sources.partition import MAX_SCORE_DELAY, WINDOW_MARGIN, Partition
from curation.traces.spans import Span

HOUR_NS = 3600 * 10**9

DayRanges = dict[date, tuple[int, int]]
"""For each day, the half-open range of record positions that contains its spans."""


class SourceIndexEntry(Struct):
    """The index entry of one source file. `untimed` counts its runs without a timestamp."""

    stamp: str
    """The file's fingerprint when it was indexed."""
    days: DayRanges = {}
    untimed: int = 0
    cut_off: bool = False
    """Whether the file ends with an unreadable record, in which case its days may be missing runs."""
    score_days: DayRanges = {}
    """The range of the scores that may belong to each day, for the scores whose trace does not precede them."""

    def get_ranges(self, days: Sequence[date]) -> list[tuple[int, int]]:
        """Return the position ranges that contain the spans and scores of `days`."""
        return [ranges[day] for ranges in (self.days, self.score_days) for day in days if day in ranges]


@dataclass(frozen=True)
class PartitionSlice:
    """A partition that is limited to the positions from `start` up to `stop` of another partition."""

    partition: Partition
    start: int
    stop: int

    @property
    def name(self) -> str:
        """The name of the underlying partition."""
        return self.partition.name

    @property
    def fingerprint(self) -> str:
        """The fingerprint of the underlying partition."""
        return self.partition.fingerprint

    @property
    def estimated_bytes(self) -> int:
        """The estimated size in bytes."""
        # Positions are byte offsets in the formats used for large files, and row indexes in the others.
        return min(self.partition.estimated_bytes, self.stop - self.start + 2**20)

    def split_ranges(self, target_bytes: int) -> list[tuple[int, int | None]]:
        """Split the slice into position ranges of about `target_bytes` each."""
        clipped_ranges = [
            (max(range_start, self.start), min(range_stop or self.stop, self.stop))
            for range_start, range_stop in self.partition.split_ranges(target_bytes)
        ]
        return [(start, stop) for start, stop in clipped_ranges if start < stop]

    def read_records(self, start: int = 0, stop: int | None = None) -> Iterator[tuple[int, bytes]]:
        """Yield the position and bytes of each record from `start` up to `stop` (default: the slice's bounds)."""
        return self.partition.read_records(max(start, self.start), stop or self.stop)

    def read_records_at(self, positions: list[int]) -> Iterator[tuple[int, bytes]]:
        """Yield the position and bytes of at least the records at the ascending `positions`."""
        return self.partition.read_records_at(positions)

    def format_location(self, position: int) -> str:
        """Format `position` for an error message."""
        return self.partition.format_location(position)


class _PreviousDayMargin:
    """The spans of a day's first hour. They concern the previous day only if their trace may have started then.

    Otherwise, the previous day would be read again whenever the next day's file appears or grows.
    """

    def __init__(self) -> None:
        self._ranges_by_trace: dict[str, DayRanges] = defaultdict(dict)
        self._rooted_trace_ids: set[str] = set()
        self._late_trace_ids: set[str] = set()

    def add_span(self, span: Span, position: int) -> None:
        """Record `span`, which is at `position` and starts in the first or the last hour of a day."""
        if (hour := span.start_ns // HOUR_NS) % 24:
            self._late_trace_ids.add(span.trace_id)
            return
        extend_day_ranges(
            self._ranges_by_trace[span.trace_id], dict.fromkeys(_get_nearby_days(hour), (position, position + 1))
        )
        if span.parent_id is None and span.end_ns > span.start_ns:  # a score has no duration
            self._rooted_trace_ids.add(span.trace_id)

    def extend_day_ranges(self, day_ranges: DayRanges) -> None:
        """Extend `day_ranges` in place to cover the spans of first hours."""
        for trace_id, ranges in self._ranges_by_trace.items():
            if trace_id in self._rooted_trace_ids and trace_id not in self._late_trace_ids and len(ranges) == 2:
                del ranges[min(ranges)]
            extend_day_ranges(day_ranges, ranges)


def run_index_job(partition_ranges: list[PartitionRange]) -> tuple[ReadStatistics, list[tuple[int, SourceIndexEntry]]]:
    """Index `partition_ranges`. Return the read statistics, and the partition index and index entry of each range."""
    statistics, entries = ReadStatistics(), []
    for partition_range in partition_ranges:
        entry, skipped_count = (
            SourceIndexEntry(partition_range.partition.fingerprint),
            statistics.skipped_counts[partition_range.index],
        )
        trace_hours: dict[str, int] = {}
        margin = _PreviousDayMargin()
        for position, _, items in read_items(partition_range, statistics):
            hours, skipped_count = set(), statistics.skipped_counts[partition_range.index]
            for item in items:
                if type(item) is Span and (item.name or SCORES_ATTRIBUTE not in item.attributes):
                    if (hour := item.start_ns // HOUR_NS) % 24:
                        hours.add(hour)
                    if hour % 24 in (0, 23):
                        margin.add_span(item, position)
                    trace_hours[item.trace_id] = hour or trace_hours.get(item.trace_id, 0)
                elif type(item) is Span and item.trace_id in trace_hours:
                    hours.add(trace_hours[item.trace_id])
                elif type(item) is Span:
                    scored_days = _get_scored_days(item.start_ns // HOUR_NS)
                    extend_day_ranges(entry.score_days, dict.fromkeys(scored_days, (position, position + 1)))
                elif started_at := getattr(item, "started_at", None):
                    hours.add(int(started_at.timestamp()) // 3600)
                else:
                    entry.untimed += 1
            extend_day_ranges(
                entry.days, {day: (position, position + 1) for hour in hours for day in _get_nearby_days(hour)}
            )
        margin.extend_day_ranges(entry.days)
        entry.cut_off = (
            partition_range.stop is None and statistics.skipped_counts[partition_range.index] > skipped_count
        )
        entries.append((partition_range.index, entry))
    return statistics, entries


def extend_day_ranges(day_ranges: DayRanges, other_ranges: DayRanges) -> None:
    """Extend `day_ranges` in place to cover `other_ranges`."""
    for day, (start, stop) in other_ranges.items():
        current_start, current_stop = day_ranges.get(day, (start, stop))
        day_ranges[day] = min(current_start, start), max(current_stop, stop)


@lru_cache(maxsize=4096)
def _get_scored_days(hour: int) -> set[date]:
    """Return the UTC days of the runs that a score from `hour` (hours since the epoch) can belong to."""
    delays = [timedelta(days=count) for count in range(MAX_SCORE_DELAY.days + 1)]
    return {day - delay for day in _get_nearby_days(hour) for delay in delays} if hour > 0 else set()


@lru_cache(maxsize=4096)
def _get_nearby_days(hour: int) -> set[date]:
    """Return the UTC days within the window margin of `hour` (hours since the epoch).

    A span near midnight can belong to a run of the previous day, or be the parent of a run of the next day.
    """
    try:
        timestamp = datetime.fromtimestamp(hour * 3600, UTC)
        return {(timestamp - WINDOW_MARGIN).date(), timestamp.date(), (timestamp + WINDOW_MARGIN).date()}
    except OverflowError, ValueError, OSError:
        return set()
