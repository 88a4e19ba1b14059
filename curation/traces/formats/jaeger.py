"""Parser for Jaeger JSON, from the query API or a UI download."""

from collections.abc import Mapping
from typing import Any

import msgspec
from msgspec import Raw, Struct, field

from curation.traces.formats.format import Format
from curation.traces.spans import Event, Failure, Origin, Span, filter_message_events


class _Tag(Struct, gc=False):
    key: str
    value: Any = None


class _Log(Struct, gc=False):
    fields: list[_Tag] = []


class _Reference(Struct, gc=False):
    span_id: str = field(name="spanID")
    trace_id: str | None = field(name="traceID", default=None)
    type: str = field(name="refType", default="CHILD_OF")


class _Process(Struct, gc=False):
    tags: list[_Tag] | None = None


class _Span(Struct, gc=False):
    trace_id: str = field(name="traceID")
    span_id: str = field(name="spanID")
    name: str = field(name="operationName", default="")
    start_us: int = field(name="startTime", default=0)
    duration_us: int = field(name="duration", default=0)
    process_id: str = field(name="processID", default="")
    references: list[_Reference] | None = None
    tags: list[_Tag] | None = None
    logs: list[_Log] | None = None


class _Trace(Struct, gc=False):
    spans: list[_Span]
    processes: dict[str, _Process] = {}


class _Response(Struct, gc=False):
    data: list[_Trace]


_decode_trace = msgspec.json.Decoder(_Trace).decode
_decode_response = msgspec.json.Decoder(_Response).decode


def _read_response(record: bytes, source: str) -> list[Span]:
    return [span for trace in _decode_response(record).data for span in _convert_trace(trace, source)]


def _read_trace(record: bytes, source: str) -> list[Span]:
    return _convert_trace(_decode_trace(record), source)


def _convert_trace(trace: _Trace, source: str) -> list[Span]:
    resources = {process_id: _convert_tags(process.tags) for process_id, process in trace.processes.items()}
    return [_convert_span(span, source, resources.get(span.process_id, {})) for span in trace.spans]


def _convert_span(span: _Span, source: str, resource: dict[str, Any]) -> Span:
    tags = _convert_tags(span.tags)
    events = [
        Event(str(fields.get("event")), fields) for fields in (_convert_tags(log.fields) for log in span.logs or ())
    ]
    parent_references = [
        reference for reference in span.references or () if reference.trace_id in (None, span.trace_id)
    ]
    parent = min(parent_references, key=lambda reference: reference.type != "CHILD_OF", default=None)
    has_error = tags.get("error") in (True, "true") or tags.get("otel.status_code") == "ERROR"
    return Span(
        span.trace_id.zfill(32),  # Jaeger omits leading zeros.
        span.span_id.zfill(16),
        parent.span_id.zfill(16) if parent else None,
        span.name,
        span.start_us * 1000,
        (span.start_us + span.duration_us) * 1000,
        tags,
        Origin.from_resource(source, tags.get("otel.scope.name") or tags.get("otel.library.name") or "", resource),
        Failure.from_events(events, tags.get("otel.status_description")) if has_error else None,
        filter_message_events(events),
    )


def _convert_tags(tags: list[_Tag] | None) -> dict[str, Any]:
    return {tag.key: tag.value for tag in tags or ()}


def _has_traces(raw_fields: Mapping[str, Raw]) -> bool:
    """Search `data` for Jaeger's keys. Text inside a JSON string cannot match, because its quotes are escaped."""
    data = bytes(raw_fields["data"])
    return b'"traceID"' in data and b'"operationName"' in data and b'"processes"' in data


FORMATS = [Format({"traceID", "spans"}, _read_trace), Format({"data"}, _read_response, predicate=_has_traces)]
