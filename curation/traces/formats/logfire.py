"""Parsers for rows of Logfire's `records` table, standalone or in any query API envelope."""

from collections.abc import Mapping
from typing import Any

import msgspec
from msgspec import Raw, Struct

from curation.traces.conventions import pydantic_ai
from curation.traces.conventions.scores import read_score
from curation.traces.conventions.truncation import invalidate_truncated_messages
from curation.traces.formats.format import Format, MalformedRecordError
from curation.traces.formats.otlp import IGNORED_MCP_SPAN_NAMES
from curation.traces.formats.platforms import create_score_spans, decode_json_cell, parse_timestamp_ns
from curation.traces.spans import Event, Failure, Origin, Span, filter_message_events

REQUIRED_COLUMNS = {"trace_id", "span_id", "parent_span_id", "span_name", "start_timestamp", "attributes"}
ROW_KINDS = {b'"span"', b'"log"', b'"span_event"', b'"pending_span"', b'"annotation"'}
# At least one is required, or failed spans would be read as successful.
STATUS_COLUMNS = {"otel_status_code", "exception_type", "otel_events"}


class Row(Struct, gc=False):
    """The columns of Logfire's `records` table that the parser uses."""

    trace_id: str
    span_id: str
    parent_span_id: str | None = None
    span_name: str | None = None
    kind: str | None = None
    start_timestamp: Any = None
    end_timestamp: Any = None
    attributes: Raw = Raw(b"null")
    otel_scope_name: str | None = None
    otel_status_code: str | int | None = None
    otel_status_message: str | None = None
    exception_type: str | None = None
    exception_message: str | None = None
    deployment_environment: str | None = None
    service_version: str | None = None
    otel_events: list[dict[str, Any]] | str | None = None
    otel_resource_attributes: dict[str, Any] | str | None = None


class _Column(Struct):
    name: str
    values: list[Raw] = []


class _Envelope(Struct):
    data: list[dict[str, Raw]] = []
    rows: list[dict[str, Raw]] = []
    columns: list[_Column] = []


_decode_row = msgspec.json.Decoder(Row).decode
_decode_attributes = msgspec.json.Decoder(dict[str, Any] | str | None).decode


def read_row(record: bytes, source: str) -> list[Span]:
    """Convert the row `record` from `source` into a span or a score span. Other kinds of row produce an empty list."""
    return _convert_row(_decode_row(record), source)


def read_partial_row(record: bytes, source: str) -> list[Span]:
    """Parse `record`, a row from `source` that may lack required columns.

    Raises:
        MalformedRecordError: If the row may be a span and lacks a required column.
    """
    return _read_any_row(msgspec.json.decode(record, type=dict[str, Raw]), source)


def read_envelope(record: bytes, source: str) -> list[Span]:
    """Convert every row of `record`, a row-oriented or column-oriented query response from `source`, into spans."""
    envelope = msgspec.json.decode(record, type=_Envelope)
    names = [column.name for column in envelope.columns]
    row_values = zip(*(column.values for column in envelope.columns), strict=True)
    rows = envelope.data or envelope.rows or [dict(zip(names, values, strict=True)) for values in row_values]
    return [span for row in rows for span in _read_any_row(row, source)]


def _read_any_row(row: dict[str, Raw], source: str) -> list[Span]:
    missing_columns = sorted(REQUIRED_COLUMNS - row.keys()) + ["otel_status_code"] * STATUS_COLUMNS.isdisjoint(row)
    if not missing_columns:
        return read_row(msgspec.json.encode(row), source)
    if "kind" in row and bytes(row["kind"]) != b'"span"':
        return []
    raise MalformedRecordError(
        f"Logfire rows without {', '.join(missing_columns)}; export them with SELECT * FROM records"
    )


def _convert_row(row: Row, source: str) -> list[Span]:
    if row.span_name in IGNORED_MCP_SPAN_NAMES:
        return []
    # Decode a truncated cell eagerly, so that the error discards only this row instead of the entire trace.
    can_defer_decoding = row.otel_scope_name == pydantic_ai.SCOPE and b"}" in bytes(memoryview(row.attributes)[-2:])
    attributes = {} if can_defer_decoding else _parse_attributes(row.attributes)
    if (row.kind or "span").lower() != "span":
        if not (score := read_score(attributes)):
            return []
        timestamp_ns = parse_timestamp_ns(row.start_timestamp)
        score_id = f"{row.span_id}-{score[0]}"
        return create_score_spans(row.trace_id, score_id, *score, source, timestamp_ns, span_id=row.parent_span_id)
    origin = Origin.from_resource(
        source, row.otel_scope_name or "", decode_json_cell(row.otel_resource_attributes) or {}
    )
    origin.environment = row.deployment_environment or origin.environment
    origin.service_version = row.service_version or origin.service_version
    timestamps_ns = parse_timestamp_ns(row.start_timestamp), parse_timestamp_ns(row.end_timestamp)
    span = Span(
        row.trace_id, row.span_id, row.parent_span_id or None, row.span_name or "", *timestamps_ns, attributes, origin
    )
    if can_defer_decoding:
        span.packed_attributes, span.unpacker = row.attributes, _parse_attributes
    events = _parse_events(row)
    span.events = filter_message_events(events)
    has_exception = row.otel_status_code is None and any(event.name == "exception" for event in events)
    if has_exception or str(row.otel_status_code).upper() in ("ERROR", "2"):
        span.failure = Failure.from_events(events, row.otel_status_message)
    return [span]


def _parse_attributes(cell: Raw) -> dict[str, Any]:
    return invalidate_truncated_messages(decode_json_cell(_decode_attributes(cell)) or {})


def _parse_events(row: Row) -> list[Event]:
    events = [
        Event(event.get("event_name") or event.get("name") or "", decode_json_cell(event.get("attributes")) or {})
        for event in decode_json_cell(row.otel_events) or ()
    ]
    if row.exception_type:
        exception_attributes = {"exception.type": row.exception_type, "exception.message": row.exception_message}
        events.append(Event("exception", exception_attributes))
    return events


def _has_columns(raw_fields: Mapping[str, Raw]) -> bool:
    return b'"datatype"' in bytes(memoryview(raw_fields["columns"])[:4096])


def _has_fields(raw_fields: Mapping[str, Raw]) -> bool:
    return b'"data_type"' in bytes(raw_fields["schema"])


def _is_partial_row(raw_fields: Mapping[str, Raw]) -> bool:
    """Return whether `raw_fields` is a Logfire row from a query that omitted required columns."""
    if "span_name" in raw_fields and "start_timestamp" in raw_fields:
        return True
    return ("span_name" in raw_fields or "message" in raw_fields) and bytes(raw_fields.get("kind", b"")) in ROW_KINDS


FORMATS = [
    Format(REQUIRED_COLUMNS, read_row, predicate=lambda raw_fields: not STATUS_COLUMNS.isdisjoint(raw_fields)),
    Format({"schema", "data"}, read_envelope, predicate=_has_fields),
    Format({"columns"}, read_envelope, predicate=_has_columns),
    Format(set(), read_partial_row, predicate=_is_partial_row),
]
