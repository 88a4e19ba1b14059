"""Parsers for spans and annotations from the Phoenix REST API."""

from typing import Any

import msgspec
from msgspec import Struct

from curation.traces.formats.format import Format
from curation.traces.formats.otlp import IGNORED_MCP_SPAN_NAMES
from curation.traces.formats.platforms import create_score_spans, parse_timestamp_ns
from curation.traces.spans import Event, Failure, Origin, Span, filter_message_events


class Context(Struct, gc=False):
    """The IDs of a Phoenix span."""

    trace_id: str
    span_id: str


class _Span(Struct, gc=False):
    name: str
    context: Context
    start_time: str
    end_time: str | None = None
    parent_id: str | None = None
    span_kind: str = "UNKNOWN"
    status_code: str = "UNSET"
    status_message: str | None = None
    attributes: dict[str, Any] = {}
    events: list[Event] = []


class _Page(Struct):
    data: list[_Span]


class _Result(Struct):
    score: float | None = None
    label: str | None = None


class _Annotation(Struct):
    id: str
    trace_id: str
    name: str
    result: _Result | None = None
    span_id: str | None = None
    updated_at: str | None = None


_decode_span = msgspec.json.Decoder(_Span).decode


def read_span(record: bytes, source: str) -> list[Span]:
    """Convert the Phoenix span `record` from `source` into a list of one span, or none for an ignored MCP span."""
    return _convert_span(_decode_span(record), source)


def read_page(record: bytes, source: str) -> list[Span]:
    """Convert `record`, one page of Phoenix spans from `source`, into spans."""
    return [
        span for wire_span in msgspec.json.decode(record, type=_Page).data for span in _convert_span(wire_span, source)
    ]


def read_annotation(record: bytes, source: str) -> list[Span]:
    """Convert the annotation `record` from `source` into a score span, or an empty list if it has no usable score."""
    annotation = msgspec.json.decode(record, type=_Annotation)
    result = annotation.result or _Result()
    value = result.label if result.score is None else result.score
    timestamp_ns = parse_timestamp_ns(annotation.updated_at)
    return create_score_spans(
        annotation.trace_id, annotation.id, annotation.name, value, source, timestamp_ns, span_id=annotation.span_id
    )


def _convert_span(wire_span: _Span, source: str) -> list[Span]:
    if wire_span.name in IGNORED_MCP_SPAN_NAMES:
        return []
    attributes = wire_span.attributes
    if wire_span.span_kind != "UNKNOWN":
        attributes.setdefault("openinference.span.kind", wire_span.span_kind)
    if metadata := _unflatten_attributes(attributes, "metadata."):
        attributes.setdefault("metadata", metadata)
    # Phoenix drops the scope and resource. Infer the scope so that evaluation runs do not count as production runs.
    origin = Origin(source, "pydantic-evals" if attributes.keys() >= {"task_name", "case_name"} else "")
    failure = (
        Failure.from_events(wire_span.events, wire_span.status_message) if wire_span.status_code == "ERROR" else None
    )
    ids = wire_span.context.trace_id, wire_span.context.span_id, wire_span.parent_id or None
    timestamps_ns = parse_timestamp_ns(wire_span.start_time), parse_timestamp_ns(wire_span.end_time)
    return [
        Span(*ids, wire_span.name, *timestamps_ns, attributes, origin, failure, filter_message_events(wire_span.events))
    ]


def _unflatten_attributes(attributes: dict[str, Any], prefix: str) -> dict[str, Any]:
    """Rebuild the nested object under `prefix`. Phoenix flattens some JSON attributes into dotted keys."""
    root: dict[str, Any] = {}
    for key, value in attributes.items():
        if key.startswith(prefix):
            *path, leaf_key = key.removeprefix(prefix).split(".")
            node = root
            for segment in path:
                if not isinstance(node.get(segment), dict):
                    node[segment] = {}
                node = node[segment]
            node[leaf_key] = value
    return root


FORMATS = [
    Format({"context", "span_kind", "start_time", "status_code"}, read_span),
    Format({"data", "next_cursor"}, read_page),
    Format({"id", "trace_id", "name", "annotator_kind"}, read_annotation),
]
