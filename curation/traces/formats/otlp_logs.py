"""Parser for OTLP/JSON log export requests, of which only the evaluation results are read."""

import msgspec
from msgspec import Struct

from curation._internal.text import decode_base64
from curation.traces.conventions.scores import read_score
from curation.traces.formats.format import Format
from curation.traces.formats.platforms import create_score_spans
from curation.traces.spans import KeyValue, Span


class _LogRecord(Struct, rename="camel", gc=False):
    trace_id: str = ""
    span_id: str = ""
    time_unix_nano: int = 0
    observed_time_unix_nano: int = 0
    attributes: list[KeyValue] = []


class _ScopeLogs(Struct, rename="camel", gc=False):
    log_records: list[_LogRecord] = []


class _ResourceLogs(Struct, rename="camel", gc=False):
    scope_logs: list[_ScopeLogs] = []


class _Request(Struct, rename="camel", gc=False):
    resource_logs: list[_ResourceLogs]


_decode_request = msgspec.json.Decoder(_Request, strict=False).decode  # Non-strict because timestamps are strings.


def read_logs(record: bytes, source: str) -> list[Span]:
    """Convert the evaluation results in the export request `record` from `source` into score spans."""
    batches = _decode_request(record).resource_logs
    logs = (log for batch in batches for scope_logs in batch.scope_logs for log in scope_logs.log_records)
    spans = []
    for log in logs:
        if score := read_score({pair.key: pair.value for pair in log.attributes}):
            # ProtoJSON encodes IDs in base64; OTLP/JSON uses hex.
            trace_id, span_id = (
                decode_base64(id).hex() if id.endswith("=") else id for id in (log.trace_id, log.span_id)
            )
            timestamp_ns = log.time_unix_nano or log.observed_time_unix_nano
            spans += create_score_spans(
                trace_id, f"{span_id}-{score[0]}", *score, source, timestamp_ns, span_id=span_id
            )
    return spans


FORMATS = [Format({"resourceLogs"}, read_logs)]
