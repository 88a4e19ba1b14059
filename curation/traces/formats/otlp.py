"""Parser for OTLP/JSON export requests from the Collector or `record_traces`, and the Tempo and ProtoJSON variants."""

from typing import Any

import msgspec
from msgspec import Raw, Struct

from curation._internal.text import decode_base64
from curation.traces.formats.format import Format
from curation.traces.spans import (
    Event,
    Failure,
    KeyValue,
    Origin,
    Span,
    decode_attribute,
    filter_message_events,
    format_id,
)

ERROR_CODES = (2, "2", "STATUS_CODE_ERROR", "ERROR")
# Skipped because they are two thirds of an MCP agent's spans and are never the parent of a relevant span.
IGNORED_MCP_SPAN_NAMES = {
    f"{side}{method}" for side in ("", "MCP send ") for method in ("server/discover", "tools/list")
}
DIGIT_COUNT_BY_ID_KEY = {"traceId": 32, "spanId": 16, "parentSpanId": 16}
_ARRAY_START_BYTE = ord("[")


class _Status(Struct, gc=False):
    code: int | str = 0
    message: str | None = None


class _Event(Struct, gc=False):
    name: str = ""
    attributes: list[KeyValue] = []


class _Span(Struct, rename="camel", gc=False):
    trace_id: str
    span_id: str
    parent_span_id: str | None = None
    name: str = ""
    start_time_unix_nano: int = 0
    end_time_unix_nano: int = 0
    attributes: Raw = Raw(b"[]")
    events: list[_Event] = []
    status: _Status | None = None


class _Scope(Struct, gc=False):
    name: str = ""


class _ScopeSpans(Struct, rename="camel", gc=False):
    scope: _Scope = msgspec.field(default_factory=_Scope)
    instrumentation_library: _Scope | None = None
    spans: list[_Span] = []


class _Resource(Struct, gc=False):
    attributes: list[KeyValue] = []


class _ResourceSpans(Struct, rename="camel", gc=False):
    resource: _Resource = msgspec.field(default_factory=_Resource)
    scope_spans: list[_ScopeSpans] = []
    instrumentation_library_spans: list[_ScopeSpans] = []


class _Request(Struct, rename="camel", gc=False):
    resource_spans: list[_ResourceSpans] = []
    batches: list[_ResourceSpans] = []
    trace: _Request | None = None


_decode_request = msgspec.json.Decoder(_Request, strict=False).decode  # Non-strict because timestamps are strings.
_decode_pairs = msgspec.json.Decoder(list[KeyValue]).decode


def read_otlp(record: bytes, source: str) -> list[Span]:
    """Convert the export request `record` from `source` into spans. Their attributes are decoded lazily."""
    try:
        request = _decode_request(record)
    except msgspec.ValidationError:
        request = _decode_request(msgspec.json.encode(_format_integer_ids(msgspec.json.decode(record))))
    request = request.trace or request
    spans = []
    for batch in request.resource_spans or request.batches:
        resource = {pair.key: pair.value for pair in batch.resource.attributes}
        for scope_spans in batch.scope_spans or batch.instrumentation_library_spans:
            origin = Origin.from_resource(
                source, (scope_spans.instrumentation_library or scope_spans.scope).name, resource
            )
            spans += [
                _convert_span(span, origin) for span in scope_spans.spans if span.name not in IGNORED_MCP_SPAN_NAMES
            ]
    return spans


def _convert_span(wire_span: _Span, origin: Origin) -> Span:
    span = Span(
        wire_span.trace_id,
        wire_span.span_id,
        wire_span.parent_span_id or None,
        wire_span.name,
        wire_span.start_time_unix_nano,
        wire_span.end_time_unix_nano,
        {},
        origin,
        packed_attributes=wire_span.attributes,
        unpacker=_decode_attributes,
    )
    if memoryview(wire_span.attributes)[0] != _ARRAY_START_BYTE:
        span.unpack_attributes()  # Fail early, to discard only this record instead of the entire trace.
    if span.trace_id[-1:] == "=":  # ProtoJSON encodes IDs in base64; OTLP/JSON uses hex.
        span.trace_id, span.span_id = decode_base64(span.trace_id).hex(), decode_base64(span.span_id).hex()
        span.parent_id = span.parent_id and decode_base64(span.parent_id).hex()
    if wire_span.status and wire_span.status.code in ERROR_CODES:
        events = (Event(event.name, {pair.key: pair.value for pair in event.attributes}) for event in wire_span.events)
        span.failure = Failure.from_events(events, wire_span.status.message)
    if wire_span.events:
        span.events = filter_message_events(
            Event(event.name, {pair.key: pair.value for pair in event.attributes}) for event in wire_span.events
        )
        for event in span.events:
            event.attributes = {key: decode_attribute(value) for key, value in event.attributes.items()}
    return span


def _decode_attributes(raw_attributes: Raw) -> dict[str, Any]:
    return {pair.key: pair.value for pair in _decode_pairs(raw_attributes)}


def _format_integer_ids(value: Any) -> Any:
    """Convert the integer IDs in `value` to hex, recursively. A zero ID means that there is none."""
    if isinstance(value, dict):
        return {
            key: (format_id(child, DIGIT_COUNT_BY_ID_KEY[key]) if child else "")
            if key in DIGIT_COUNT_BY_ID_KEY and isinstance(child, int)
            else _format_integer_ids(child)
            for key, child in value.items()
        }
    return [_format_integer_ids(child) for child in value] if isinstance(value, list) else value


def _read_snake_case(record: bytes, source: str) -> list[Span]:
    return read_otlp(msgspec.json.encode(_convert_keys_to_camel_case(msgspec.json.decode(record))), source)


def _convert_keys_to_camel_case(value: Any) -> Any:
    """Convert every key recursively. Attribute names are unaffected, because OTLP stores them as values."""
    if isinstance(value, dict):
        return {
            key[:1] + key.title().replace("_", "")[1:]: _convert_keys_to_camel_case(child)
            for key, child in value.items()
        }
    return [_convert_keys_to_camel_case(child) for child in value] if isinstance(value, list) else value


FORMATS = [
    Format({"resourceSpans"}, read_otlp),
    Format({"resource_spans"}, _read_snake_case),
    Format({"batches"}, read_otlp, predicate=lambda raw_fields: b'Spans"' in bytes(raw_fields["batches"])),
    Format({"trace"}, read_otlp, predicate=lambda raw_fields: b'"resourceSpans"' in bytes(raw_fields["trace"])[:64]),
]
