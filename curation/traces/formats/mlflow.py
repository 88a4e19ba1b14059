"""Parsers for MLflow traces, from `Trace.to_json`, the CLI, `search_traces` tables and trace artifacts."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

import msgspec
from msgspec import Raw, Struct

from curation._internal.text import decode_base64
from curation.traces.conventions.mlflow import translate_spans
from curation.traces.formats.format import Format, MalformedRecordError
from curation.traces.formats.mlflow_autolog import restore_spans
from curation.traces.formats.otlp import ERROR_CODES, IGNORED_MCP_SPAN_NAMES
from curation.traces.formats.platforms import create_score_spans, parse_timestamp_ns
from curation.traces.messages import parse_json
from curation.traces.run import EVALUATION_ATTRIBUTE
from curation.traces.spans import Event, Failure, Origin, Span, filter_message_events

EVALUATION_TAGS = frozenset({"mlflow.eval.requestId", "mlflow.trace.sourceScorer"})
TRACE_ID_ATTRIBUTE = b"mlflow.traceRequestId"


class _Status(Struct, gc=False):
    code: str = ""
    message: str | None = None


class _Context(Struct, gc=False):
    trace_id: str
    span_id: str


class _Span(Struct, gc=False):
    name: str
    trace_id: str = ""
    span_id: str = ""
    parent_span_id: str | None = None
    start_time_unix_nano: int | None = None
    end_time_unix_nano: int | None = None
    status: _Status | None = None
    attributes: dict[str, Any] = {}
    events: list[Event] = []
    # MLflow 2 has these fields instead.
    context: _Context | None = None
    parent_id: str | None = None
    start_time: int | None = None
    end_time: int | None = None
    status_code: str = ""
    status_message: str | None = None


class _Feedback(Struct):
    value: Any = None


class _Assessment(Struct):
    assessment_name: str = ""
    feedback: _Feedback | None = None
    span_id: str | None = None
    valid: bool | None = None
    create_time: Any = None
    last_update_time: Any = None


class _Info(Struct):
    trace_metadata: dict[str, Any] = {}
    request_metadata: dict[str, Any] = {}  # MLflow 2
    tags: dict[str, Any] = {}
    assessments: list[_Assessment] = []


class _Data(Struct):
    spans: list[_Span] = []


class _Trace(Struct):
    info: _Info
    data: _Data


class _Page(Struct):
    traces: list[_Trace]


class _Row(Struct):
    trace: str | dict[str, str]  # `DataFrame.to_json` maps row labels to cells by default.


_decode_trace = msgspec.json.Decoder(_Trace, strict=False).decode


def read_trace(record: bytes, source: str) -> list[Span]:
    """Convert `record`, one trace from `source`, into spans."""
    return _convert_trace(_decode_trace(record), source)


def read_page(record: bytes, source: str) -> list[Span]:
    """Convert `record`, the JSON output of `mlflow traces search` from `source`, into spans."""
    page = msgspec.json.decode(record, type=_Page, strict=False)
    return [span for trace in page.traces for span in _convert_trace(trace, source)]


def read_row(record: bytes, source: str) -> list[Span]:
    """Convert `record`, one row or all columns of a `search_traces` table from `source`, into spans."""
    cells = msgspec.json.decode(record, type=_Row).trace
    texts = [cells] if isinstance(cells, str) else cells.values()
    return [span for text in texts for span in _convert_trace(_decode_trace(text), source)]


def read_artifact(record: bytes, source: str) -> list[Span]:
    """Convert `record`, a `traces.json` artifact or a row without the `trace` column from `source`, into spans."""
    info, data = msgspec.json.decode(record, type=_Info), msgspec.json.decode(record, type=_Data, strict=False)
    return _convert_trace(_Trace(info, data), source)


def _convert_trace(trace: _Trace, source: str) -> list[Span]:
    if not trace.data.spans:
        raise MalformedRecordError("an MLflow trace without spans; they were not exported, or the server lost them")
    metadata = trace.info.request_metadata | trace.info.trace_metadata
    # The server stores the resource attributes of OTLP spans as tags, and drops their scope.
    origin = Origin.from_resource(source, "mlflow", metadata | trace.info.tags)
    spans = [_convert_span(span, origin) for span in trace.data.spans if span.name not in IGNORED_MCP_SPAN_NAMES]
    restore_spans(spans)
    translate_spans(spans)
    for span in spans:
        if span.attributes.keys() >= {"task_name", "case_name"} or not EVALUATION_TAGS.isdisjoint(trace.info.tags):
            span.attributes[EVALUATION_ATTRIBUTE] = True
        if session_id := metadata.get("mlflow.trace.session"):
            # Autologged runs have a generated conversation ID, which the application's session ID overrides.
            key = "session.id" if "gen_ai.operation.name" in span.attributes else "gen_ai.conversation.id"
            span.attributes[key] = session_id
        if (user_id := metadata.get("mlflow.trace.user")) and not span.parent_id:
            span.attributes.setdefault("user.id", user_id)
    return spans and [*spans, *_convert_assessments(trace.info.assessments, spans[0].trace_id, source)]


def _convert_assessments(assessments: list[_Assessment], trace_id: str, source: str) -> list[Span]:
    """Return a score span for each feedback in `assessments`. Overridden feedback is not `valid`."""
    spans = []
    for assessment in assessments:
        if assessment.feedback and assessment.valid is not False:
            name, span_id = assessment.assessment_name, assessment.span_id and _parse_id(assessment.span_id)
            timestamp_ns = parse_timestamp_ns(assessment.last_update_time or assessment.create_time)
            value = assessment.feedback.value
            spans += create_score_spans(
                trace_id, f"{span_id}-{name}", name, value, source, timestamp_ns, span_id=span_id
            )
    return spans


def _convert_span(wire_span: _Span, origin: Origin) -> Span:
    ids = wire_span.context or wire_span
    parent_id = wire_span.parent_span_id or wire_span.parent_id
    status = wire_span.status or _Status(wire_span.status_code, wire_span.status_message)
    return Span(
        _parse_id(ids.trace_id),
        _parse_id(ids.span_id),
        _parse_id(parent_id) if parent_id else None,
        wire_span.name,
        wire_span.start_time_unix_nano or wire_span.start_time or 0,
        wire_span.end_time_unix_nano or wire_span.end_time or 0,
        {key: _decode_attribute(value) for key, value in wire_span.attributes.items()},
        origin,
        Failure.from_events(wire_span.events, status.message) if status.code in ERROR_CODES else None,
        filter_message_events(wire_span.events),
    )


def _parse_id(text: str) -> str:
    """Return the ID `text` in hexadecimal. Depending on the MLflow version, it is base64 or has a prefix."""
    if not text:
        raise MalformedRecordError("an MLflow span without its ids; export whole traces")
    if text.endswith("="):
        return decode_base64(text).hex()
    return text.rpartition("/")[2].removeprefix("tr-").removeprefix("0x")


def _decode_attribute(value: Any) -> Any:
    """Remove MLflow's JSON encoding from a scalar `value`. Objects and arrays stay text, as they are in OTLP."""
    if isinstance(value, str) and not value.startswith(("{", "[")):
        with suppress(ValueError):
            return parse_json(value)
    return value


def _create_span_predicate(key: str) -> Callable[[Mapping[str, Raw]], bool]:
    def predicate(raw_fields: Mapping[str, Raw]) -> bool:
        return TRACE_ID_ATTRIBUTE in bytes(raw_fields[key])

    return predicate


def _is_trace(raw_fields: Mapping[str, Raw]) -> bool:
    info = bytes(raw_fields["info"])
    return info.startswith(b"{") and (b'"trace_id"' in info or b'"request_id"' in info)


def _is_page(raw_fields: Mapping[str, Raw]) -> bool:
    return b'"trace_location"' in bytes(raw_fields["traces"])


FORMATS = [
    Format({"info", "data"}, read_trace, predicate=_is_trace),
    Format({"traces"}, read_page, predicate=_is_page),
    Format({"trace"}, read_row, predicate=_create_span_predicate("trace")),
    Format({"spans"}, read_artifact, predicate=_create_span_predicate("spans")),
]
