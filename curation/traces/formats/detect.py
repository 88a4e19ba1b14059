"""Detect the format of a JSON record from its content and dispatch to the format's reader."""

import re
from collections.abc import Sequence
from copy import copy
from functools import lru_cache

import msgspec
from msgspec import Raw

from curation._internal.json_repair import repair_json
from curation.traces.cells import normalize_key
from curation.traces.formats import (
    bedrock_log,
    chat_log,
    cloudwatch,
    flat_spans,
    history,
    jaeger,
    langfuse,
    langsmith,
    logfire,
    mlflow,
    otlp,
    otlp_logs,
    phoenix,
    wrapped_history,
)
from curation.traces.formats.format import Format, ParsedRecord, RecordReader, TraceItem

KNOWN_FORMATS_DESCRIPTION = "one of the formats in docs/guides/sources.md, with any text in UTF-8"
LOG_LEVEL_KEYS = {"level", "levelname", "loglevel", "severity", "severitytext", "lvl"}
LOG_TEXT_KEYS = {"event", "msg", "message", "log", "text", "textpayload"}
LOG_CONTEXT_KEYS = {"timestamp", "time", "ts", "asctime", "logger", "stream", "record"}
_LOG_LEVEL_PATTERN = re.compile(rb'"(?:trace|debug|info|notice|warn|warning|error|critical|fatal)"|[1-6]0', re.I)

decode_top_level = msgspec.json.Decoder(dict[str, Raw] | list[Raw]).decode


class UnknownFormatError(ValueError):
    """A JSON object matches no format in `FORMATS`."""

    pass


def read_record(record: bytes, source: str) -> Sequence[TraceItem]:
    """Parse the JSON value `record` into spans or runs, labeled with the source name `source`.

    Raises:
        UnknownFormatError: If the record matches no format.
        ValueError: If the record is malformed. A format's reader can also raise TypeError or LookupError.
    """
    if type(record) is ParsedRecord:
        if isinstance(record.result, Exception):
            # Copy the error: records can share one instance, which would accumulate their tracebacks.
            raise copy(record.result)
        return record.result
    try:
        return _dispatch_record(record, source)
    except msgspec.DecodeError:
        if (repaired_record := repair_json(record)) == record:
            raise
    return _dispatch_record(repaired_record, source)


def _dispatch_record(record: bytes, source: str) -> Sequence[TraceItem]:
    if is_otlp(record):  # Fast path that avoids decoding the most common format twice.
        return otlp.read_otlp(record, source)
    try:
        top_level = decode_top_level(record)
    except msgspec.ValidationError:
        value = msgspec.json.decode(record)
        if isinstance(value, str) and value.lstrip().startswith(('{"', "[{")):  # a record that was serialized twice
            return read_record(value.encode(), source)
        raise UnknownFormatError from None
    if not top_level:
        return []
    if isinstance(top_level, dict):
        if reader := _find_reader(top_level, is_list=False):
            return reader(record, source)
        if is_log_line(top_level):
            return []  # An application log has other lines between those with traces.
        raise UnknownFormatError
    if memoryview(top_level[0])[0] == ord("{") and (
        reader := _find_reader(decode_top_level(top_level[0]), is_list=True)
    ):
        return reader(record, source)
    return [item for element in top_level for item in read_record(bytes(element), source)]


def _read_embedded_record(record: bytes, source: str) -> Sequence[TraceItem]:
    """Ignore unknown formats, because a CloudWatch log group also contains the application's other output."""
    try:
        return read_record(record, source)
    except UnknownFormatError:
        return []


FORMATS = [
    *otlp.FORMATS,
    *otlp_logs.FORMATS,
    *history.FORMATS,
    *jaeger.FORMATS,
    *mlflow.FORMATS,
    *langsmith.FORMATS,
    *flat_spans.SPECIFIC_FORMATS,
    *wrapped_history.RUNTIME_LOG_FORMATS,
    *cloudwatch.create_formats(_read_embedded_record),
    *logfire.FORMATS,
    *langfuse.FORMATS,
    *phoenix.FORMATS,
    *bedrock_log.FORMATS,
    *chat_log.FORMATS,
    # These two search a record at any depth, so they must stay last.
    *flat_spans.FORMATS,
    *wrapped_history.FORMATS,
]
"""All formats in detection order. The first match reads the record."""


def is_otlp(record: bytes) -> bool:
    """Return whether `record` starts like an OTLP/JSON export request, without parsing it."""
    return b'"resourceSpans"' in record[:24] and record.startswith(b"{")


def is_known_format(raw_fields: dict[str, Raw], *, in_list: bool = False) -> bool:
    """Return whether an object with the top-level `raw_fields` matches a known format.

    If `in_list` is true, the object is an array element, so formats with `is_list` also count.
    """
    return bool(_find_reader(raw_fields, is_list=False) or (in_list and _find_reader(raw_fields, is_list=True)))


def is_log_line(raw_fields: dict[str, Raw]) -> bool:
    """Return whether an object with the top-level `raw_fields` has a log level, or text with a time or a logger."""
    values = {normalize_key(key): memoryview(value) for key, value in raw_fields.items()}
    if any(_LOG_LEVEL_PATTERN.fullmatch(values[key]) for key in LOG_LEVEL_KEYS & values.keys()):
        return True
    has_text = any(values[key][0] == ord('"') for key in LOG_TEXT_KEYS & values.keys())
    return has_text and (len(values) == 1 or not LOG_CONTEXT_KEYS.isdisjoint(values))


def _find_reader(top_level: dict[str, Raw] | list[Raw], *, is_list: bool) -> RecordReader | None:
    if isinstance(top_level, list):
        return None
    for trace_format in _find_candidate_formats(tuple(top_level), is_list):
        if trace_format.predicate is None or trace_format.predicate(top_level):
            return trace_format.reader
    return None


@lru_cache(maxsize=32)
def _find_candidate_formats(keys: tuple[str, ...], is_list: bool) -> list[Format]:
    """Return the formats whose required keys are all in `keys`. Cached because a file's records share their keys."""
    return [
        trace_format
        for trace_format in FORMATS
        if trace_format.is_list == is_list and trace_format.required_keys.issubset(keys)
    ]
