"""Parser for spans saved as one JSON object each: by an OpenTelemetry SDK, Zipkin, a database or custom code."""

import math
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import msgspec
from msgspec import Raw

from curation.traces.cells import normalize_key
from curation.traces.formats.embedded_json import PART_KEY_PATTERN
from curation.traces.formats.format import Format, MalformedRecordError
from curation.traces.formats.otlp import IGNORED_MCP_SPAN_NAMES
from curation.traces.formats.platforms import parse_timestamp_ns
from curation.traces.messages import parse_json, try_parse_json
from curation.traces.spans import (
    CONTENT_ATTRIBUTE,
    AnyValue,
    Event,
    Failure,
    Origin,
    Span,
    filter_message_events,
    format_id,
    to_optional_string,
)

# Normalized keys, in order of precedence.
CONTEXT_KEYS = "context", "spancontext"
TRACE_ID_KEYS = "traceid", "contexttraceid"
SPAN_ID_KEYS = "spanid", "contextspanid"
PARENT_KEYS = "parentspanid", "parentid", "parentspancontext", "parent"
NAME_KEYS = "name", "spanname", "operationname"
TIME_SUFFIXES = "time", "timeunixnano", "timens", "timems", "timestamp", "ns", ""
START_KEYS = *(f"start{suffix}" for suffix in TIME_SUFFIXES), "startedat", "timestamp"
END_KEYS = *(f"end{suffix}" for suffix in TIME_SUFFIXES), "endedat"
ATTRIBUTE_KEYS = "attributes", "spanattributes", "attrs", "tags"
SCOPE_KEYS = "scope", "instrumentationscope", "instrumentationlibrary", "scopename"
NANOSECONDS_BY_DURATION_KEY = {"durationns": 1, "durationnano": 1, "durationus": 10**3, "durationms": 10**6}
INTERVAL_KEYS = {*START_KEYS, *END_KEYS, *NANOSECONDS_BY_DURATION_KEY, "duration"} - {"timestamp"}
ATTRIBUTE_COLUMN_PREFIX = "attributes."
NESTED_NAMESPACES = {"gen_ai", "llm", "openinference", "input", "output", "tool", "session", "user"}
ERROR_STATUSES = {"2", "error", "statuscodeerror"}
MAX_SEQUENTIAL_ID = 2**16
_SPAN_ID_KEY_PATTERN = re.compile(rb'(?:[sS]pan_?[iI][dD]|traceId)"\s*:')

Fields = dict[str, Any]
"""An object's values by normalized key."""


def read_spans(record: bytes, source: str) -> list[Span]:
    """Convert `record` from `source`, a span or an object with spans at any depth, into spans.

    Raises:
        MalformedRecordError: If it contains no span, or a span's attributes are not an object or a key-value list.
    """
    wire_spans = list(_find_spans(parse_json(record), None))
    if not wire_spans:
        raise MalformedRecordError(
            "valid JSON with span IDs, but no span (export each with its trace ID, span ID, start time and attributes)"
        )
    return [span for wire_span, trace_id in wire_spans for span in _convert_span(wire_span, trace_id, source)]


def _find_spans(value: Any, trace_id: Any) -> Iterator[tuple[dict[str, Any], Any]]:
    """Yield each span in `value` with its trace ID. `trace_id` is that of the nearest enclosing object."""
    if isinstance(value, list):
        for element in value:
            yield from _find_spans(element, trace_id)
    elif isinstance(value, dict):
        fields = _normalize_keys(value)
        trace_id = _get_first(fields | _get_context(fields), TRACE_ID_KEYS, trace_id)
        if trace_id is not None and _is_span(fields):
            yield value, trace_id
            yield from _find_spans([fields.get("children"), fields.get("spans")], trace_id)
        else:
            yield from _find_spans(list(value.values()), trace_id)


def _is_span(fields: Fields) -> bool:
    keys = fields.keys()
    has_attributes = not keys.isdisjoint(ATTRIBUTE_KEYS[:-1])
    has_span_id = (
        not (fields | _get_context(fields)).keys().isdisjoint(SPAN_ID_KEYS)
        or ("id" in keys and has_attributes)
        or keys >= {"id", "traceid", "timestamp", "duration", "name"}  # Zipkin
    )
    # A log line can also have trace and span IDs, a logger's name and a timestamp.
    has_interval = not keys.isdisjoint(INTERVAL_KEYS)
    return has_span_id and has_attributes + has_interval + (not keys.isdisjoint(NAME_KEYS)) >= 2


def _normalize_keys(value: Any) -> Fields:
    value = try_parse_json(value)
    return {normalize_key(key): child for key, child in value.items()} if isinstance(value, dict) else {}


def _get_first(fields: Fields, keys: Iterable[str], default: Any = None) -> Any:
    return next((value for key in keys if (value := fields.get(key)) is not None and value != ""), default)


def _get_context(fields: Fields) -> Fields:
    return _normalize_keys(_get_first(fields, CONTEXT_KEYS))


def _convert_span(wire_span: dict[str, Any], trace_id: Any, source: str) -> list[Span]:
    """Return the span of `wire_span`, and a content record for each of its events that has messages in its body."""
    fields = _normalize_keys(wire_span)
    if (name := str(_get_first(fields, NAME_KEYS, ""))) in IGNORED_MCP_SPAN_NAMES:
        return []
    span_id = _get_first(fields | _get_context(fields), (*SPAN_ID_KEYS, "id"))
    attributes = _parse_attributes(_get_first(fields, ATTRIBUTE_KEYS)) | _parse_attributes(
        {
            key.removeprefix(ATTRIBUTE_COLUMN_PREFIX): value
            for key, value in wire_span.items()
            if key.startswith(ATTRIBUTE_COLUMN_PREFIX) and value != ""
        }
    )
    wire_events = list(map(_normalize_keys, try_parse_json(_get_first(fields, ("events", "spanevents"))) or ()))
    wire_events += _parse_zipkin_annotations(fields.get("annotations"))
    events = [
        Event(str(_get_first(event, ("name", "eventname"), "")), _parse_attributes(event.get("attributes")))
        for event in wire_events
    ]
    start_ns = _parse_time_ns(_get_first(fields, START_KEYS))
    span = Span(
        format_id(trace_id, 32),
        format_id(span_id, 16),
        _parse_parent_id(fields, span_id),
        name,
        start_ns,
        _parse_time_ns(_get_first(fields, END_KEYS)) or start_ns + _parse_duration_ns(fields, start_ns),
        attributes,
        _parse_origin(fields, attributes, source),
        _parse_failure(fields, attributes, events),
        filter_message_events(events),
    )
    content_records = [
        Span(
            span.trace_id,
            f"{span.span_id}:{index}",
            span.span_id,
            event.name,
            span.end_ns,
            span.end_ns,
            {CONTENT_ATTRIBUTE: body},
            span.origin,
        )
        for index, (event, wire_event) in enumerate(zip(events, wire_events, strict=True))
        if isinstance(body := wire_event.get("body"), dict)
        and (event.name.startswith("gen_ai.") or not body.keys().isdisjoint(("input", "output")))
    ]
    return [span, *content_records]


def _parse_zipkin_annotations(annotations: Any) -> list[Fields]:
    """Return the events in `annotations`. Exporters write an event as `{"NAME": ATTRIBUTES}`, some without braces."""
    texts = (
        [_normalize_keys(annotation).get("value") for annotation in annotations] if type(annotations) is list else []
    )
    values = [try_parse_json(f"{{{text}}}" if str(text).startswith('"') else text) for text in texts]
    return [
        {"name": name, "attributes": attributes}
        for value in values
        if isinstance(value, dict)
        for name, attributes in value.items()
        if isinstance(attributes, dict)
    ]


def _parse_parent_id(fields: Fields, span_id: Any) -> str | None:
    parent_id = _get_first(fields, PARENT_KEYS)
    if context := _normalize_keys(parent_id):
        parent_id = _get_first(context, (*SPAN_ID_KEYS, "id"))
    if parent_id in (None, {}, "None", "null"):
        return None
    # OpenTelemetry reserves zero for "no parent", but sequential IDs can start at zero.
    is_sequential = isinstance(span_id, int) and 0 < span_id < MAX_SEQUENTIAL_ID
    return text if (text := format_id(parent_id, 16)).strip("0") or is_sequential else None


def _parse_attributes(value: Any) -> dict[str, Any]:
    """Parse `value`, which is an object, a list of key-value pairs, or either as JSON text."""
    value = try_parse_json(value) or {}
    if isinstance(value, list) and all("key" in _normalize_keys(pair) for pair in value):
        value = {pair["key"]: _unwrap_value(pair.get("value")) for pair in map(_normalize_keys, value)}
    if not isinstance(value, dict):
        raise MalformedRecordError("a span's attributes are neither a JSON object nor a list of key-value pairs")
    attributes: dict[str, Any] = {}
    for key, child in value.items():
        is_nested = (key in NESTED_NAMESPACES and isinstance(child, dict)) or (
            key in ("llm.input_messages", "llm.output_messages") and isinstance(child, list)
        )
        attributes.update(_flatten_attribute(key, child) if is_nested else [(key, child)])
    return {key: child for key, child in attributes.items() if child is not None}


def _flatten_attribute(key: str, value: Any) -> Iterator[tuple[str, Any]]:
    """Yield the dotted keys and values of the nested attribute `key`. OpenInference also indexes lists of objects."""
    if isinstance(value, list) and key.startswith("llm.") and all(isinstance(element, dict) for element in value):
        value = dict(enumerate(value))
    if isinstance(value, dict) and not key.endswith((".value", ".arguments", ".result", "parameters", "json_schema")):
        for child_key, child in value.items():
            yield from _flatten_attribute(f"{key}.{child_key}", child)
    else:
        yield key, value


def _unwrap_value(value: Any) -> Any:
    """Return the value of a key-value pair, which OTLP and the Go SDK wrap in an object that names its type."""
    if not isinstance(value, dict):
        return value
    if value.keys() == {"Type", "Value"}:
        return value["Value"]
    value = {re.sub(r"_v(?=alue$)", "V", key): child for key, child in value.items()}
    return msgspec.json.decode(msgspec.json.encode(value), type=AnyValue).to_python()


def _parse_time_ns(value: Any) -> int:
    match value:
        case [int(seconds), int(nanoseconds)]:  # the JavaScript SDK's `HrTime`
            return seconds * 10**9 + nanoseconds
        case int() | str() if len(digits := str(value)) == 19 and digits.isdecimal():
            return int(digits)
    return parse_timestamp_ns(value)


def _parse_duration_ns(fields: Fields, start_ns: int) -> int:
    """Return the duration in `fields`, or 0. One without a unit has that of a numeric start time, else nanoseconds."""
    for key, unit_ns in NANOSECONDS_BY_DURATION_KEY.items():
        if fields.get(key):
            return round(float(fields[key]) * unit_ns)
    duration, start = fields.get("duration") or 0, _get_first(fields, START_KEYS)
    if isinstance(duration, list):
        return _parse_time_ns(duration)
    unit_ns = 10 ** round(math.log10(start_ns / start)) if start and isinstance(start, int | float) else 1
    return round(float(duration) * unit_ns)


def _parse_origin(fields: Fields, attributes: dict[str, Any], source: str) -> Origin:
    scope = _get_first(fields, SCOPE_KEYS) or attributes.get("otel.scope.name") or ""
    scope_name = scope_fields.get("name") if (scope_fields := _normalize_keys(scope)) else scope
    resource = try_parse_json(_get_first(fields, ("resource", "resourceattributes")))
    resource = _normalize_keys(resource).get("attributes", resource) if isinstance(resource, dict | list) else None
    return Origin.from_resource(source, str(scope_name or ""), _parse_attributes(resource))


def _parse_failure(fields: Fields, attributes: dict[str, Any], events: list[Event]) -> Failure | None:
    status = _normalize_keys(fields.get("status"))
    code = _get_first(status, ("code", "statuscode")) if status else _get_first(fields, ("statuscode", "status"))
    if normalize_key(str(code or attributes.get("otel.status_code"))) not in ERROR_STATUSES:
        return None
    description = _get_first(status, ("description", "message")) or _get_first(
        fields, ("statusmessage", "statusdescription"), attributes.get("error")
    )
    return Failure.from_events(events, to_optional_string(description))


def _has_spans(raw_fields: Mapping[str, Raw]) -> bool:
    """Return whether the object with `raw_fields` is a span, or has a span ID in a nested object."""
    keys = set(map(normalize_key, raw_fields))
    if not keys.isdisjoint(TRACE_ID_KEYS) and _is_span(dict.fromkeys(keys)):
        # A log record with a history can also have span IDs, a logger's name and a duration.
        has_attributes = any(key.startswith(ATTRIBUTE_KEYS) for key in keys)
        return has_attributes or not any(PART_KEY_PATTERN.search(memoryview(value)) for value in raw_fields.values())
    if not any(_SPAN_ID_KEY_PATTERN.search(memoryview(value)) for value in raw_fields.values()):
        return False
    return any(_find_spans(parse_json(msgspec.json.encode(raw_fields)), None))


def _differs_from_cloudwatch(raw_fields: Mapping[str, Raw]) -> bool:
    """Return whether a span with OTLP's keys has integer IDs, a list of attributes or embedded content records."""
    has_integer_id = any(bytes(raw_fields[key])[:1] != b'"' for key in ("traceId", "spanId"))
    has_pairs = "attributes" in raw_fields and memoryview(raw_fields["attributes"])[0] != ord("{")
    return has_integer_id or has_pairs or "span_events" in raw_fields


SPECIFIC_FORMATS = [
    Format({"name", "context", "start_time", "status", "resource"}, read_spans),  # `ConsoleSpanExporter`
    Format({"traceId", "spanId", "startTimeUnixNano"}, read_spans, predicate=_differs_from_cloudwatch),
]
FORMATS = [Format(set(), read_spans, predicate=_has_spans)]
