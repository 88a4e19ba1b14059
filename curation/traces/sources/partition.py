"""`Partition`, the scanner's interface to a file, an S3 object or a time window of a service."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Any, Protocol

from curation._internal.json_repair import encode_with_repair
from curation.traces.window import Window

FetchFunction = Callable[[str, Window], Iterable[Any]]
"""A function of a URL and a window that yields records in any known format, as JSON bytes or serializable values."""

WINDOW_MARGIN = timedelta(hours=1)  # Includes all spans of a run that crosses a window boundary.
MAX_SCORE_DELAY = timedelta(days=7)  # How long after a window its runs' scores are searched for.
SLICE_DURATION = timedelta(days=1)
MAX_SLICES = 60
RECORDS_PER_SLICE = 2**32


def add_window_margin(window: Window) -> Window:
    """Return `window` extended by `WINDOW_MARGIN` at each bounded end."""
    return Window(window.since and window.since - WINDOW_MARGIN, window.until and window.until + WINDOW_MARGIN)


class Partition(Protocol):
    """A sequence of JSON records that can be read by position. The implementation defines the unit of a position."""

    @property
    def name(self) -> str:
        """The path or URL."""

    @property
    def fingerprint(self) -> str:
        """A string that changes when the content changes."""

    @property
    def estimated_bytes(self) -> int:
        """The approximate size of the decoded JSON in bytes."""

    def split_ranges(self, target_bytes: int) -> list[tuple[int, int | None]]:
        """Split the partition into `(start, stop)` position ranges of about `target_bytes` each."""

    def read_records(self, start: int = 0, stop: int | None = None) -> Iterator[tuple[int, bytes]]:
        """Yield the position and JSON of each record in `[start, stop)`. A `stop` of None reads to the end."""

    def read_records_at(self, positions: list[int]) -> Iterator[tuple[int, bytes]]:
        """Yield the position and JSON of the records at the ascending `positions`, and possibly of other records."""

    def format_location(self, position: int) -> str:
        """Format `position` as a location for error messages."""


@dataclass(frozen=True)
class ServicePartition:
    """A time window of a remote service as a `Partition`.

    It is fetched in slices of about one day, so that rereading a trace fetches only the slices that contain it. A
    position is `slice_index * RECORDS_PER_SLICE + record_index`.
    """

    name: str
    fetch_records: FetchFunction
    window: Window
    fetch_scores: FetchFunction | None = None
    """Fetches only scores. If set, the last slice is the `MAX_SCORE_DELAY` that follows a past `window`."""
    estimated_bytes = 0
    fingerprint = ""

    def replace_window(self, window: Window) -> ServicePartition:
        """Return a partition of the same service for `window`, extended by `WINDOW_MARGIN`."""
        return ServicePartition(self.name, self.fetch_records, add_window_margin(window), self.fetch_scores)

    def split_ranges(self, target_bytes: int) -> list[tuple[int, int | None]]:
        """Return a single range. `target_bytes` is ignored because the size is unknown before fetching."""
        return [(0, None)]

    def read_records(self, start: int = 0, stop: int | None = None) -> Iterator[tuple[int, bytes]]:
        """Yield the position and JSON of every record. There is only one range, so `start` and `stop` are ignored."""
        return self._fetch_slices(range(len(self._split_window())))

    def read_records_at(self, positions: list[int]) -> Iterator[tuple[int, bytes]]:
        """Yield the position and JSON of every record in the slices that contain `positions`."""
        return self._fetch_slices(sorted({position // RECORDS_PER_SLICE for position in positions}))

    def format_location(self, position: int) -> str:
        """Format `position` as the URL, the slice's window and a 1-based record number."""
        slice_index, record_index = divmod(position, RECORDS_PER_SLICE)
        return f"{self.name}, {self._split_window()[slice_index]}, record {record_index + 1}"

    def _fetch_slices(self, slice_indexes: Iterable[int]) -> Iterator[tuple[int, bytes]]:
        slices = self._split_window()
        for slice_index in slice_indexes:
            window = slices[slice_index]
            fetch = self.fetch_records
            if self.fetch_scores and window.since and window.since == self.window.until:
                fetch = self.fetch_scores
            for position, record in enumerate(fetch(self.name, window), slice_index * RECORDS_PER_SLICE):
                yield position, record if isinstance(record, bytes) else encode_with_repair(record)

    def _split_window(self) -> list[Window]:
        since, until = self.window.since, self.window.until
        is_past = until is not None and until < datetime.now(UTC)
        score_slices = [Window(until, until + MAX_SCORE_DELAY)] if self.fetch_scores and until and is_past else []
        if since is None or until is None:
            return [self.window, *score_slices]
        slice_count = min(max(round((until - since) / SLICE_DURATION), 1), MAX_SLICES)
        return [
            Window(since + (until - since) * index / slice_count, since + (until - since) * (index + 1) / slice_count)
            for index in range(slice_count)
        ] + score_slices
