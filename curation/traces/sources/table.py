"""Detect and read user-defined tables, in which each row is a run with a prompt and an attempt or retry count.

Other formats are parsed one record at a time. A row needs context from its table, to resolve ambiguous dates and to get
a different ID from identical rows.
"""

import hashlib
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from datetime import time
from itertools import chain
from pathlib import PurePath

import msgspec
from msgspec import Raw

from curation._internal.json_repair import decode_with_repair, repair_json
from curation.traces.cells import AmbiguousValueError, normalize_key
from curation.traces.decoders.limits import CorruptStreamError, InputRejectedError
from curation.traces.formats.columns import find_missing_fields, format_missing_columns_error, resolve_column_map
from curation.traces.formats.detect import decode_top_level, is_known_format, is_log_line, is_otlp
from curation.traces.formats.format import MalformedRecordError, ParsedRecord
from curation.traces.formats.row import Cells, TableLocale, build_run_from_row
from curation.traces.formats.summary_rows import SummaryRowDetector, SummaryRowError
from curation.traces.run import AgentRun

RecordIterator = Iterator[tuple[int, bytes]]
MAX_LOOKAHEAD_ROWS = 200  # JSON rows may omit empty cells, so one row may not have every column.
MAX_LOOKAHEAD_BYTES = 8 * 2**20
MAX_COLUMNS = 2_000
SUMMARY_ROW_MESSAGE = "the row contains totals, not a run"


class TableReader:
    """Reads the records of one file or fetch, and parses them as rows if they form a user-defined table.

    Args:
        open_records: Returns a new iterator over the records, from the start, on each call.
        source: The source name.
        columns: The `[columns]` setting.
    """

    def __init__(self, open_records: Callable[[], RecordIterator], source: str, columns: Mapping[str, str]) -> None:
        self._open_records, self._source, self._columns = open_records, source, columns
        self._column_names: dict[str, None] = {}
        self._column_map: dict[str, str] = {}
        self._occurrence_counts: Counter[int] = Counter()
        self._is_other_format = False
        remaining_records = open_records()
        self._records = chain(self._detect_format(remaining_records), remaining_records)

    @property
    def has_runs(self) -> bool:
        """Whether the records form a table with all required columns."""
        return not find_missing_fields(self._column_map)

    def read_records(self) -> RecordIterator:
        """Return the position and bytes of each record. Table rows are `ParsedRecord`s; other records are unchanged.

        Iteration raises `InputRejectedError` if a date or number is ambiguous.
        """
        if self.has_runs:
            return self._parse_runs()
        return self._report_missing_columns() if self._column_names and not self._is_other_format else self._records

    def _detect_format(self, records: RecordIterator) -> RecordIterator:
        """Consume and return `records` until the format is known or a lookahead limit is reached."""
        buffered_records, buffered_bytes, row_count = [], 0, 0
        for position, record in records:
            buffered_records.append((position, record))
            self._is_other_format = is_otlp(record)
            for _, row, raw_fields in () if self._is_other_format else _split_rows(position, record):
                self._update_columns(raw_fields or {})
                self._is_other_format = is_known_format(raw_fields or {}, in_list=row is not record)
                row_count += 1
                if self.has_runs or self._is_other_format or row_count >= MAX_LOOKAHEAD_ROWS:
                    return iter(buffered_records)
            buffered_bytes += len(record)
            if self._is_other_format or buffered_bytes > MAX_LOOKAHEAD_BYTES:
                break
        return iter(buffered_records)

    def _update_columns(self, raw_fields: Mapping[str, Raw]) -> None:
        if not raw_fields.keys() <= self._column_names.keys() and len(self._column_names) < MAX_COLUMNS:
            self._column_names |= dict.fromkeys(raw_fields)
            self._column_map = resolve_column_map(self._column_names, self._columns)

    def _report_missing_columns(self) -> RecordIterator:
        """Yield the records, replacing each row with an error that names the missing columns."""
        error = MalformedRecordError(format_missing_columns_error(self._column_names, self._columns))
        first_log_line = None
        for position, record in self._records:
            _, row, raw_fields = next(_split_rows(position, record), (0, record, None))
            if raw_fields and is_known_format(raw_fields, in_list=row is not record):
                yield position, record
                yield from self._records  # The file is a log, not a table.
                return
            if raw_fields and is_log_line(raw_fields):  # It is an error only if no trace record follows.
                first_log_line = first_log_line or (position, ParsedRecord.from_result(record, error))
            else:
                yield position, ParsedRecord.from_result(record, error) if raw_fields else record
        if first_log_line:
            yield first_log_line

    def _parse_runs(self) -> RecordIterator:
        table_locale, summary_detector = TableLocale(self._scan_cells), SummaryRowDetector()
        for position, row, raw_fields in chain.from_iterable(_split_rows(*entry) for entry in self._records):
            if raw_fields is None or (
                self._column_map["prompt"] not in map(normalize_key, raw_fields) and is_known_format(raw_fields)
            ):
                yield position, row
                continue
            self._update_columns(raw_fields)
            try:
                cells = self._decode_cells(raw_fields)
                if any(cell not in (None, "") for cell in cells.values()):
                    all_values = (decode_with_repair(msgspec.json.decode, cell) for cell in raw_fields.values())
                    if summary_detector.has_summary_label(cells, self._column_map, all_values):
                        raise SummaryRowError(SUMMARY_ROW_MESSAGE)
                    run = build_run_from_row(cells, self._column_map, table_locale, self._source)
                    if summary_detector.has_sums(run, cells):
                        raise SummaryRowError(SUMMARY_ROW_MESSAGE)
                    yield position, ParsedRecord.from_result(row, [self._assign_ids(run)])
            except AmbiguousValueError as error:
                raise InputRejectedError(str(error), position) from None
            except (ValueError, RecursionError) as error:
                yield position, ParsedRecord.from_result(row, error)

    def _decode_cells(self, raw_fields: Mapping[str, Raw]) -> Cells:
        raw_cells = {normalize_key(name): cell for name, cell in reversed(list(raw_fields.items()))}
        return {
            field: decode_with_repair(msgspec.json.decode, raw_cells[name])
            for field, name in self._column_map.items()
            if name in raw_cells
        }

    def _scan_cells(self) -> Iterator[Cells]:
        with suppress(CorruptStreamError):  # The main pass reports this error.
            for _, _row, raw_fields in chain.from_iterable(_split_rows(*entry) for entry in self._open_records()):
                with suppress(ValueError, RecursionError):
                    yield self._decode_cells(raw_fields or {})

    def _assign_ids(self, run: AgentRun) -> AgentRun:
        """Derive missing IDs from the content of `run`, so that they survive sorting, appending and re-exporting."""
        if not run.run_id:
            # If a row has a trace ID or a time of day, an identical row in another file is the same run.
            is_distinct = run.trace_id or (run.started_at and run.started_at.time() != time())
            file_name = "" if is_distinct else PurePath(self._source).name
            identity_fields = (
                run.trace_id,
                run.started_at,
                run.agent,
                run.environment,
                run.user_id,
                run.prompt,
                run.attempts,
            )
            digest = hashlib.blake2b(
                msgspec.json.encode([file_name, *identity_fields, run.output, run.error_message]), digest_size=16
            )
            self._occurrence_counts[key := int.from_bytes(digest.digest()[:7])] += 1
            digest.update(b"%d" % self._occurrence_counts[key])
            run.run_id = digest.hexdigest()
        run.trace_id = run.trace_id or run.run_id
        return run


def _split_rows(position: int, record: bytes) -> Iterator[tuple[int, bytes, dict[str, Raw] | None]]:
    """Yield the position, bytes and raw fields of `record`, or of each element if it is an array.

    The raw fields are None for a value that is not an object.
    """
    if (top_level := _try_decode_top_level(record)) is None and not isinstance(record, ParsedRecord):
        top_level = _try_decode_top_level(record := repair_json(record))
    if not isinstance(top_level, list):
        yield position, record, top_level
        return
    offset = 0
    for row in map(bytes, top_level):
        offset, raw_fields = record.index(row, offset), _try_decode_top_level(row)
        yield position + offset, row, raw_fields if isinstance(raw_fields, dict) else None
        offset += len(row)


def _try_decode_top_level(record: bytes) -> dict[str, Raw] | list[Raw] | None:
    with suppress(ValueError, RecursionError):
        return None if isinstance(record, ParsedRecord) else decode_top_level(record)
    return None
