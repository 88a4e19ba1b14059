"""Parsers for CloudWatch Logs: AgentCore and ADOT span and content records, and envelopes around other formats."""

import re
import zlib
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import msgspec
from msgspec import Raw, Struct, field

from curation.traces.formats.format import Format, RecordReader, TraceItem
from curation.traces.formats.otlp import ERROR_CODES, IGNORED_MCP_SPAN_NAMES
from curation.traces.spans import CONTENT_ATTRIBUTE, Event, Failure, Origin, Span, filter_message_events

EVENT_KEYS = {"timestamp", "message", "ingestionTime", "eventId", "id", "logStreamName", "logGroupName"}
PAGE_KEYS = {"events", "searchedLogStreams", "ResponseMetadata"}
_JSON_OBJECT_START = re.compile(r'\s*(?:\[\s*)?\{\s*"')


class _Resource(Struct, gc=False):
    attributes: dict[str, Any] = {}


class _Scope(Struct, gc=False):
    name: str = ""


class _Status(Struct, gc=False):
    code: int | str = 0
    message: str | None = None


class _Record(Struct, rename="camel", gc=False):
    """A span or a log record."""

    trace_id: str = ""
    span_id: str = ""
    resource: _Resource = field(default_factory=_Resource)
    scope: _Scope = field(default_factory=_Scope)
    attributes: dict[str, Any] = {}

    parent_span_id: str | None = None
    name: str = ""
    start_time_unix_nano: int = 0
    end_time_unix_nano: int = 0
    status: _Status = field(default_factory=_Status)
    events: list[Event] = []

    time_unix_nano: int | None = None
    observed_time_unix_nano: int | None = None
    event_name: str = ""
    body: Any = None

    def build_origin(self, source: str) -> Origin:
        """Build this record's `Origin` from its scope and resource, and the source name `source`."""
        return Origin.from_resource(source, self.scope.name, self.resource.attributes)


class _LogEvent(Struct, gc=False):
    message: str


class _Page(Struct, rename="camel", gc=False):
    events: list[_LogEvent] = []
    log_events: list[_LogEvent] = []  # Set in subscription filter payloads.


class _Wrapper(Struct, gc=False):
    raw_otel_json: Raw


_decode_record = msgspec.json.Decoder(_Record, strict=False).decode


def _read_span(record: bytes, source: str) -> list[Span]:
    span = _decode_record(record)
    if span.name in IGNORED_MCP_SPAN_NAMES:
        return []
    return [
        Span(
            span.trace_id,
            span.span_id,
            span.parent_span_id or None,
            span.name,
            span.start_time_unix_nano,
            span.end_time_unix_nano,
            span.attributes,
            span.build_origin(source),
            Failure.from_events(span.events, span.status.message) if span.status.code in ERROR_CODES else None,
            filter_message_events(span.events),
        )
    ]


def _read_log(record: bytes, source: str) -> list[Span]:
    """Convert a log record that contains messages into a child of the span they belong to. Ignore other log records."""
    log = _decode_record(record)
    name = log.event_name or str(log.attributes.get("event.name", ""))
    body = log.body if isinstance(log.body, dict) else {}
    if name.startswith("gen_ai."):
        body = body or log.attributes
    elif not any(isinstance(payload := body.get(key), dict) and "messages" in payload for key in ("input", "output")):
        return []
    if not log.trace_id or not log.span_id:
        return []
    timestamp_ns = log.time_unix_nano or log.observed_time_unix_nano or 0
    content_span_id = f"{log.span_id}:{timestamp_ns}:{zlib.crc32(msgspec.json.encode([name, body]))}"
    return [
        Span(
            log.trace_id,
            content_span_id,
            log.span_id,
            name,
            timestamp_ns,
            timestamp_ns,
            {CONTENT_ATTRIBUTE: body},
            log.build_origin(source),
        )
    ]


def _read_wrapper(read_embedded: RecordReader, record: bytes, source: str) -> Sequence[TraceItem]:
    return read_embedded(bytes(msgspec.json.decode(record, type=_Wrapper).raw_otel_json), source)


def _read_events(read_embedded: RecordReader, events: list[_LogEvent], source: str) -> list[TraceItem]:
    records = (event.message.strip().encode() for event in events if _JSON_OBJECT_START.match(event.message))
    return [item for record in records for item in read_embedded(record, source)]


def _read_event(read_embedded: RecordReader, record: bytes, source: str) -> list[TraceItem]:
    return _read_events(read_embedded, [msgspec.json.decode(record, type=_LogEvent)], source)


def _read_page(read_embedded: RecordReader, record: bytes, source: str) -> list[TraceItem]:
    page = msgspec.json.decode(record, type=_Page)
    return _read_events(read_embedded, page.events or page.log_events, source)


def _is_page(raw_fields: Mapping[str, Raw]) -> bool:
    return all(key in PAGE_KEYS or key.endswith("Token") for key in raw_fields)


def create_formats(read_embedded: RecordReader) -> list[Format]:
    """Return the CloudWatch formats. Envelope formats pass each record inside them to `read_embedded`."""
    return [
        Format({"traceId", "spanId", "startTimeUnixNano"}, _read_span),
        Format({"body", "timeUnixNano"}, _read_log),
        Format({"body", "observedTimeUnixNano"}, _read_log),
        Format({"eventName", "timeUnixNano"}, _read_log),
        Format({"raw_otel_json"}, partial(_read_wrapper, read_embedded)),
        Format(
            {"timestamp", "message"},
            partial(_read_event, read_embedded),
            predicate=lambda raw_fields: raw_fields.keys() <= EVENT_KEYS,
        ),
        Format({"timestamp", "level", "message", "logger"}, lambda record, source: []),  # AgentCore runtime logs.
        Format({"events"}, partial(_read_page, read_embedded), predicate=_is_page),
        Format({"logEvents", "logGroup"}, partial(_read_page, read_embedded)),
    ]
