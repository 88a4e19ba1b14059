"""Decoder for plain text logs, such as those of the `logging` module. A record's position is its byte offset."""

import re
from codecs import BOM_UTF8
from collections.abc import Iterator
from typing import IO

import msgspec

from curation.traces.decoders import json_text
from curation.traces.formats.embedded_json import PART_KEY_PATTERN
from curation.traces.formats.format import MalformedRecordError, ParsedRecord

NO_HISTORY_MESSAGE = "a text log without a Pydantic AI history in JSON (log each run's all_messages_json())"
_JSON_START_PATTERN = re.compile(rb'\s*(?:\[\s*)*(?:\{|"|\Z)')
_LOG_LINE_PATTERN = re.compile(
    rb"[^\n{]{0,80}?(?:\b(?:DEBUG|INFO|WARN|WARNING|ERROR|CRITICAL)\b|\[(?:debug|info|warning|error) *\])"
)


def starts_with_log_line(leading_bytes: bytes) -> bool:
    """Return whether the first line of `leading_bytes` is text with a log level."""
    return not _starts_with_json(leading_bytes) and bool(_LOG_LINE_PATTERN.match(leading_bytes))


def has_history_in_text(leading_bytes: bytes) -> bool:
    """Return whether `leading_bytes` starts with text and contains Pydantic AI message parts."""
    return not _starts_with_json(leading_bytes) and bool(PART_KEY_PATTERN.search(leading_bytes))


def read_records(stream: IO[bytes]) -> Iterator[tuple[int, bytes]]:
    """Yield the offset and JSON of each JSON value in `stream`, and of each text line that has message parts.

    If there are none, yield one `ParsedRecord` that contains an error.
    """
    has_records = False
    for offset, record in json_text.read_records(stream):
        if record.startswith((b'{"', b'[{"', b"{\n", b"{\r", b"[\n", b"[\r")):
            yield offset, record
        elif PART_KEY_PATTERN.search(record):
            yield offset, msgspec.json.encode({"text": record.decode(errors="replace")})
        else:
            continue
        has_records = True
    if not has_records:
        yield 0, ParsedRecord.from_result(b" ", MalformedRecordError(NO_HISTORY_MESSAGE))


def _starts_with_json(leading_bytes: bytes) -> bool:
    return bool(_JSON_START_PATTERN.match(leading_bytes.removeprefix(BOM_UTF8)))
