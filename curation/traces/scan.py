"""Streaming of partition ranges into trace fragments, in bounded memory.

A trace's spans can be at any offset. `scan_ranges` groups nearby spans and records their locations, so that
`rescan_traces` can reread the few traces that were split across fragments.
"""

import re
from collections import Counter, OrderedDict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import msgspec
from msgspec import Struct

from curation.traces.assembly.assemble import TraceAssembler
from curation.traces.assembly.grouping import classify_span
from curation.traces.cells import AmbiguousValueError, InvalidValueError
from curation.traces.conventions.run_summary import RunSummary
from curation.traces.decoders.json_text import find_syntax_error
from curation.traces.decoders.limits import CorruptStreamError
from curation.traces.formats.detect import UnknownFormatError, read_record
from curation.traces.formats.format import MalformedRecordError, TraceItem
from curation.traces.formats.log_fields import create_file_locale, file_locale
from curation.traces.formats.message_log import assemble_message_runs
from curation.traces.formats.row import TableLocale
from curation.traces.formats.summary_rows import SummaryRowError
from curation.traces.run import AgentRun
from curation.traces.sources.partition import Partition, ServicePartition
from curation.traces.spans import Span

IDLE_BYTES = 24 * 2**20
MAX_REPORTED_ERRORS = 20
MAX_LEADING_UNREADABLE_RECORDS = 100_000  # a file that starts with more unreadable records than this is abandoned
MAX_REMEMBERED_RUNS = 50_000
MIN_UNIQUE_ID_CHARS = 32  # a shorter run ID is not a hash or a UUID, so it may not be unique
MALFORMED_TRACE_MESSAGE = "a trace that starts here has malformed attributes"
MALFORMED_INPUT_ERRORS = (ValueError, TypeError, LookupError, AttributeError, OverflowError, RecursionError, OSError)
# The msgspec messages that name only types and the schema's fields.
_SCHEMA_ERROR_PATTERN = re.compile(r"Expected `[\w |]+`, got `\w+`|Object missing required field `\w+`")
_FIELD_PATH_PATTERN = re.compile(r" - at `\$[\w.\[\]]*`$")


@dataclass(frozen=True, slots=True)
class PartitionRange:
    """The records of `partition` from position `start` up to `stop`. A `stop` of None means the end."""

    index: int  # index of the partition among all partitions being read
    partition: Partition
    start: int = 0
    stop: int | None = None


@dataclass
class ReadStatistics:
    """Counts of read and skipped records by partition index, and the locations and causes of the first errors."""

    read_counts: Counter[int] = field(default_factory=Counter)
    skipped_counts: Counter[int] = field(default_factory=Counter)
    errors: list[tuple[int, int, str]] = field(default_factory=list)

    def record_skipped(self, index: int, offset: int, cause: str) -> None:
        """Count the record at `offset` of partition `index` as skipped, and save `cause` up to the error limit."""
        self.skipped_counts[index] += 1
        if self.skipped_counts[index] <= MAX_REPORTED_ERRORS:
            self.errors.append((index, offset, cause))

    def record_summary_row(self, index: int, offset: int, cause: str) -> None:
        """Save `cause` for the row at `offset` of partition `index` up to the error limit, without counting the row."""
        self.skipped_counts[index] += 0  # Errors are reported for the partitions that have a key.
        if len(self.errors) < MAX_REPORTED_ERRORS:
            self.errors.append((index, offset, cause))

    def merge(self, other: ReadStatistics) -> None:
        """Add the counts and errors of `other` to these."""
        self.read_counts.update(other.read_counts)
        self.skipped_counts.update(other.skipped_counts)
        self.errors += other.errors


class TraceFragment(Struct, gc=False):
    """The spans and runs of a trace that one scan grouped together."""

    trace_id: str
    spans: dict[str, Span] = {}
    parsed_runs: dict[str, AgentRun] = {}
    locations: list[tuple[int, int]] = []  # partition index and offset
    size: int = 0
    last_position: int = 0
    assembler: TraceAssembler | None = None

    def add_item(self, item: TraceItem) -> None:
        """Add the span or run `item`. Of two runs with the same ID, keep the one that records more."""
        if type(item) is Span:
            self.spans[item.span_id] = item
        elif type(item) is AgentRun:
            existing_run = self.parsed_runs.get(item.run_id)
            if existing_run is None or _get_completeness(item) > _get_completeness(existing_run):
                self.parsed_runs[item.run_id] = item

    def has_agent_spans(self) -> bool:
        """Return whether any span is an agent run, a model request or a tool call."""
        try:
            return any(map(classify_span, self.spans.values()))
        except MALFORMED_INPUT_ERRORS:  # already counted by `assemble_runs`
            return False

    def summarize_runs(self, *, with_usage: bool) -> dict[str, RunSummary]:
        """Return the summaries of the clean runs, by span ID. See `read_run_summary` for `with_usage`."""
        try:
            self.assembler = TraceAssembler(self.spans)
            return self.assembler.summarize_runs(with_usage=with_usage)
        except MALFORMED_INPUT_ERRORS:  # `assemble_runs` decides whether the trace is malformed
            return {}

    def assemble_runs(
        self, statistics: ReadStatistics, summaries: Mapping[str, RunSummary] = frozendict()
    ) -> list[AgentRun]:
        """Return the fragment's runs, or an empty list if its spans are malformed.

        Args:
            statistics: Counts a malformed trace as a skipped record.
            summaries: The results of `summarize_runs` for the runs that need no full parsing.
        """
        try:
            message_runs = assemble_message_runs(self.spans.values())
            span_runs = (self.assembler or TraceAssembler(self.spans)).build_runs(summaries)
            return [*self.parsed_runs.values(), *message_runs, *span_runs]
        except MALFORMED_INPUT_ERRORS:
            self.record_malformed(statistics)
            return []

    def record_malformed(self, statistics: ReadStatistics) -> None:
        """Count the fragment as a skipped record in `statistics`."""
        statistics.record_skipped(*self.locations[0], MALFORMED_TRACE_MESSAGE)


def _get_completeness(run: AgentRun) -> tuple[int, bool, bool]:
    return run.requests, run.outcome != "unknown", bool(run.scores)


def scan_ranges(partition_ranges: Iterable[PartitionRange], statistics: ReadStatistics) -> Iterator[TraceFragment]:
    """Group the items in `partition_ranges` by trace ID and yield the fragments, updating `statistics`.

    A fragment is yielded once `IDLE_BYTES` of input have passed without an item of its trace.
    """
    pending_fragments: OrderedDict[str, TraceFragment] = OrderedDict()
    logged_trace_ids: OrderedDict[str, str] = OrderedDict()
    position = 0
    for partition_range in partition_ranges:
        idle_limit = IDLE_BYTES * (
            8 if isinstance(partition_range.partition, ServicePartition) else 1
        )  # refetching from a service is slow
        for offset, size, items in read_items(partition_range, statistics):
            position += size
            location, item_size = (partition_range.index, offset), size // len(items)
            for item in items:
                if type(item) is AgentRun:
                    _restore_trace_id(item, logged_trace_ids)
                fragment = pending_fragments.get(item.trace_id) or pending_fragments.setdefault(
                    item.trace_id, TraceFragment(item.trace_id)
                )
                if fragment.last_position != position:
                    fragment.last_position = position
                    fragment.locations.append(location)
                    pending_fragments.move_to_end(item.trace_id)
                fragment.size += item_size
                fragment.add_item(item)
            while position - next(iter(pending_fragments.values())).last_position > idle_limit:
                yield pending_fragments.popitem(last=False)[1]
    yield from sorted(pending_fragments.values(), key=lambda fragment: fragment.locations[0])


def _restore_trace_id(run: AgentRun, logged_trace_ids: OrderedDict[str, str]) -> None:
    """Give a turn that a later log record repeats the trace ID of its own record, so that the two are deduplicated.

    Doing so during the scan keeps the more complete copy, and avoids processing a quadratic number of copies.
    The trace ID of such a `run` is derived from its run ID. `logged_trace_ids` has those of recent runs, by run ID.
    """
    if not run.requests or len(run.run_id) < MIN_UNIQUE_ID_CHARS:
        return
    if run.trace_id == run.run_id.replace("-", ""):
        run.trace_id = logged_trace_ids.get(run.run_id, run.trace_id)
    else:
        logged_trace_ids[run.run_id] = run.trace_id
        if len(logged_trace_ids) > MAX_REMEMBERED_RUNS:
            logged_trace_ids.popitem(last=False)


def rescan_traces(
    trace_ids: Iterable[str], locations: Iterable[tuple[int, Partition, list[int]]], to_stored_id: Callable[[str], str]
) -> Iterator[TraceFragment]:
    """Reread traces and return one complete fragment for each.

    Args:
        trace_ids: The stored IDs of the traces.
        locations: The index, partition and record offsets of each partition that contains their items.
        to_stored_id: Maps a source trace ID to its stored ID.
    """
    fragments = {trace_id: TraceFragment(trace_id) for trace_id in trace_ids}
    for index, partition, offsets in locations:
        locale = create_file_locale(partition.read_records)
        for offset, record in partition.read_records_at(offsets):
            try:
                items = _read_localized_record(record, partition.name, locale)
            except MALFORMED_INPUT_ERRORS:  # already counted by `scan_ranges`
                continue
            for item in items:
                if fragment := fragments.get(to_stored_id(item.trace_id)):
                    if isinstance(item, Span):
                        item.copy_buffers()
                    fragment.size += len(record) // len(items)
                    fragment.locations = fragment.locations or [(index, offset)]
                    fragment.add_item(item)
    return iter(fragments.values())


def read_items(
    partition_range: PartitionRange, statistics: ReadStatistics
) -> Iterator[tuple[int, int, Sequence[TraceItem]]]:
    """Yield the offset, size in bytes and items of each record in `partition_range`, updating `statistics`."""
    locale = create_file_locale(partition_range.partition.read_records)
    try:
        for offset, record in partition_range.partition.read_records(partition_range.start, partition_range.stop):
            try:
                items = _read_localized_record(record, partition_range.partition.name, locale)
            except SummaryRowError as error:
                statistics.record_summary_row(partition_range.index, offset, str(error))
                continue
            except MALFORMED_INPUT_ERRORS as error:
                statistics.record_skipped(partition_range.index, offset, _describe_error(error, record))
                if (
                    statistics.skipped_counts[partition_range.index] > MAX_LEADING_UNREADABLE_RECORDS
                    and not statistics.read_counts[partition_range.index]
                ):
                    return
                continue
            statistics.read_counts[partition_range.index] += 1
            if items:
                yield offset, len(record), items
    except CorruptStreamError as error:
        statistics.record_skipped(partition_range.index, error.position, str(error))


def _read_localized_record(record: bytes, source: str, locale: TableLocale) -> Sequence[TraceItem]:
    """Parse `record` from `source`. If a date or number is ambiguous, resolve it with its file's `locale`."""
    try:
        return read_record(record, source)
    except AmbiguousValueError:
        with file_locale.set(locale):
            return read_record(record, source)


def _describe_error(error: Exception, record: bytes) -> str:
    """Describe the `error` that reading `record` raised. Parser messages that can quote trace content are omitted."""
    if isinstance(error, MalformedRecordError | InvalidValueError):
        return str(error).removesuffix(".")
    if isinstance(error, UnknownFormatError):
        return "valid JSON, but not of a known trace format: it has no spans, message list or table row"
    if isinstance(error, RecursionError):
        return "nested too deeply"
    if isinstance(error, UnicodeDecodeError):
        return "not valid UTF-8 JSON"
    if syntax_error := find_syntax_error(record):
        return syntax_error
    detail = ""
    if isinstance(error, msgspec.ValidationError):
        matches = _SCHEMA_ERROR_PATTERN.match(str(error)), _FIELD_PATH_PATTERN.search(str(error))
        detail = "".join(match[0] for match in matches if match).removeprefix(" - ")
    return f"valid JSON, but a field is missing or of the wrong type{f' ({detail})' if detail else ''}"
