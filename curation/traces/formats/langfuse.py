"""Parsers for Langfuse observations and scores, from the API, UI downloads and blob exports."""

from collections.abc import Mapping
from functools import lru_cache
from typing import Any

import msgspec
from msgspec import Raw, Struct

from curation.traces.formats.format import Format, MalformedRecordError
from curation.traces.formats.observations import Observation, convert_observation
from curation.traces.formats.platforms import create_score_spans, parse_timestamp_ns
from curation.traces.spans import Origin, Span

# Keys are normalized because the API uses camel case, blob exports snake case, and table decoders lowercase.
_FIELD_BY_NORMALIZED_KEY = {name.replace("_", ""): name for name in Observation.__struct_fields__} | {
    "providedmodelname": "model"
}


class _Subject(Struct, rename="camel"):
    kind: str
    id: str
    trace_id: str | None = None


class _Score(Struct):
    id: str
    name: str
    value: Any = None
    traceid: str | None = None
    observationid: str | None = None
    subject: _Subject | None = None
    datatype: str | None = None
    stringvalue: str | None = None
    timestamp: Any = None
    updatedat: Any = None


class _Trace(Struct, rename="camel"):
    id: str
    user_id: str | None = None
    session_id: str | None = None
    release: str | None = None
    observations: list[dict[str, Any] | str] = []  # The trace list endpoint returns only IDs.
    scores: list[dict[str, Any] | str] = []


class _Download(Struct):
    trace: _Trace
    observations: list[dict[str, Any] | str]


class _Page(Struct):
    data: list[dict[str, Any]]


_decode_row = msgspec.json.Decoder(dict[str, Any]).decode


def read_row(record: bytes, source: str) -> list[Span]:
    """Convert `record`, one observation, score or trace from `source`, into spans."""
    return _convert_row(_decode_row(record), source)


def read_page(record: bytes, source: str) -> list[Span]:
    """Convert `record`, one page of an API response from `source`, into spans."""
    return [span for row in msgspec.json.decode(record, type=_Page).data for span in _convert_row(row, source)]


def read_download(record: bytes, source: str) -> list[Span]:
    """Convert `record`, a trace from `source` that was downloaded in the UI, into spans."""
    download = msgspec.json.decode(record, type=_Download)
    # The observations nested in `trace` lack input, output and metadata.
    download.trace.observations = download.observations
    return _convert_trace(download.trace, source)


@lru_cache(maxsize=256)
def _normalize_key(key: str) -> str:
    return key.replace("_", "").lower()


def _convert_row(row: dict[str, Any], source: str) -> list[Span]:
    if "observations" in row:
        return _convert_trace(msgspec.convert(row, _Trace), source)
    normalized_row = {_normalize_key(key): value for key, value in row.items() if value != ""}
    if "starttime" in normalized_row:
        fields = {
            _FIELD_BY_NORMALIZED_KEY[key]: value
            for key, value in normalized_row.items()
            if key in _FIELD_BY_NORMALIZED_KEY
        }
        return convert_observation(msgspec.convert(fields, Observation, strict=False), source)
    if "datatype" in normalized_row:
        return _convert_score(msgspec.convert(normalized_row, _Score), source)
    # The user ID is the only field needed from a `traces/` row.
    user_attributes = {"user.id": normalized_row["userid"]} if normalized_row.get("userid") else {}
    return [Span(str(normalized_row["id"]), "trace", None, "", 0, 0, user_attributes, Origin(source))]


def _convert_trace(trace: _Trace, source: str) -> list[Span]:
    if any(isinstance(observation, str) for observation in trace.observations):
        raise MalformedRecordError(
            "a Langfuse trace that lists only the ids of its observations; export the observations"
        )
    trace_fields = {
        "traceId": trace.id,
        "userId": trace.user_id,
        "sessionId": trace.session_id,
        "release": trace.release,
    }
    rows = [row for row in (*trace.observations, *trace.scores) if isinstance(row, dict)]
    inherited_fields = {key: value for key, value in trace_fields.items() if value}
    return [span for row in rows for span in _convert_row({"dataType": None} | row | inherited_fields, source)]


def _convert_score(score: _Score, source: str) -> list[Span]:
    if score.datatype in ("TEXT", "CORRECTION"):
        return []
    trace_id, span_id = score.traceid, score.observationid
    if subject := score.subject:
        trace_id = subject.id if subject.kind == "trace" else subject.trace_id
        span_id = subject.id if subject.kind == "observation" else None
    # Prefer the category label: the numeric value is 0 unless a score config sets it, and would count as a low score.
    value = score.stringvalue or score.value if score.datatype == "CATEGORICAL" else score.value
    timestamps_ns = parse_timestamp_ns(score.timestamp), parse_timestamp_ns(score.updatedat)
    return create_score_spans(trace_id, score.id, score.name, value, source, *timestamps_ns, span_id=span_id)


def _is_page(raw_fields: Mapping[str, Raw]) -> bool:
    data = bytes(raw_fields["data"])
    return b'"projectId"' in data or b'"traceId"' in data or data == b"[]"


def _is_manifest(raw_fields: Mapping[str, Raw]) -> bool:
    files = bytes(raw_fields["files"])
    return any(directory in files for directory in (b"observations_v2/", b"observations/", b"scores/", b"traces/"))


ROW_KEY_SETS = [
    {"id", "traceId", "startTime", "type"},
    {"id", "trace_id", "start_time", "type"},
    {"id", "traceid", "starttime", "type"},
    {"id", "name", "value", "dataType"},
    {"id", "name", "value", "data_type"},
    {"id", "name", "value", "datatype"},
    {"id", "timestamp", "observations"},
    {"id", "timestamp", "project_id", "bookmarked"},
]
FORMATS = [
    *(Format(keys, read_row) for keys in ROW_KEY_SETS),
    Format({"trace", "observations"}, read_download),
    Format({"data", "meta"}, read_page, predicate=_is_page),
    # Ignore manifests: the files they list are in the same export, and duplicate observations are deduplicated.
    Format({"files"}, lambda record, source: [], predicate=_is_manifest),
]
