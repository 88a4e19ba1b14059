"""Decoder for OTLP protobuf and the Collector's length-prefixed messages.

A record's position is its 1-based message number.
"""

import io
import re
from collections.abc import Iterator
from itertools import count
from typing import IO, Any

import msgspec
lazy from google.protobuf.message import DecodeError
lazy from opentelemetry.proto.trace.v1.trace_pb2 import TracesData

from curation.traces.decoders.compression import ZSTD_MAGIC, open_decompressed
from curation.traces.decoders.limits import CorruptStreamError, check_decompression_limits, check_size, read_all_bytes
from curation.traces.formats.format import MalformedRecordError, ParsedRecord
from curation.traces.formats.otlp import IGNORED_MCP_SPAN_NAMES

# Matches the tag and length of `resource_spans`, then one of its fields. The tag 0x12 does not occur in text.
_REQUEST_PATTERN = re.compile(rb"\n[\x80-\xff]{0,4}[\x00-\x7f](\x12|\n.{0,300}\x12)", re.DOTALL)
_JSON_KEY_BY_SCALAR_FIELD = {"string_value": "stringValue", "int_value": "intValue"}
_JSON_KEY_BY_SCALAR_FIELD |= {"double_value": "doubleValue", "bool_value": "boolValue"}


def is_request(leading_bytes: bytes) -> bool:
    """Return whether `leading_bytes`, the first bytes of a file, starts an OTLP protobuf export request."""
    return bool(_REQUEST_PATTERN.match(leading_bytes))


def is_framed(leading_bytes: bytes) -> bool:
    """Return whether `leading_bytes` starts with a 4-byte length prefix followed by zstd, protobuf or JSON data."""
    return (
        leading_bytes.startswith(ZSTD_MAGIC, 4)
        or is_request(leading_bytes[4:])
        or (leading_bytes[:1] == b"\0" and leading_bytes[4:6] == b'{"')
    )


def read_request_records(stream: IO[bytes]) -> Iterator[tuple[int, bytes]]:
    """Yield the number and OTLP/JSON encoding of each `resource_spans` entry in `stream`.

    Entries are decoded individually because concatenated requests form a single, arbitrarily large request.

    Raises:
        CorruptStreamError: If the data is truncated or corrupt.
        InputRejectedError: If an entry exceeds `MAX_RECORD_BYTES`.
    """
    for message_number in count(1):
        if not (prefix := stream.read(2)):
            return
        while prefix[-1] > 127 and len(prefix) < 7:
            prefix += _read_exactly(stream, 1)
        if prefix[:1] != b"\n":
            raise CorruptStreamError("the protobuf data is corrupt from this position")
        size = sum((byte & 127) << 7 * index for index, byte in enumerate(prefix[1:]))
        yield message_number, _convert_to_json(prefix + _read_exactly(stream, size))


def read_framed_records(stream: IO[bytes]) -> Iterator[tuple[int, bytes]]:
    """Yield the number and OTLP/JSON encoding of each length-prefixed message in `stream`.

    Raises:
        CorruptStreamError: If the data is truncated.
        InputRejectedError: If a message exceeds a size or compression ratio limit.
    """
    compressed_bytes = decompressed_bytes = 0
    for message_number in count(1):
        if not (prefix := stream.read(4)):
            return
        frame = _read_exactly(stream, int.from_bytes(prefix + _read_exactly(stream, 4 - len(prefix))))
        try:
            message = read_all_bytes(open_decompressed(io.BytesIO(frame)))
        except CorruptStreamError:
            yield message_number, ParsedRecord.from_result(frame, MalformedRecordError("corrupt zstd data"))
            continue
        compressed_bytes, decompressed_bytes = compressed_bytes + len(frame), decompressed_bytes + len(message)
        check_decompression_limits(decompressed_bytes, compressed_bytes)
        yield message_number, message if message.startswith(b"{") else _convert_to_json(message)


def _read_exactly(stream: IO[bytes], size: int) -> bytes:
    check_size(size, subject="a message's declared length")
    if len(data := stream.read(size)) < size:
        raise CorruptStreamError("the message is truncated")
    return data


def _convert_to_json(message: bytes) -> bytes:
    """Convert `message` to OTLP/JSON. The protobuf library's converter is several times slower and encodes IDs in
    base64.
    """
    try:
        request = TracesData.FromString(message)
    except DecodeError:
        return ParsedRecord.from_result(
            message, MalformedRecordError("not OTLP traces in protobuf, or nested too deeply")
        )
    batches = [
        {
            "resource": {"attributes": _convert_attributes(batch.resource.attributes)},
            "scopeSpans": [
                {
                    "scope": {"name": scope_spans.scope.name},
                    "spans": [
                        _convert_span(span) for span in scope_spans.spans if span.name not in IGNORED_MCP_SPAN_NAMES
                    ],
                }
                for scope_spans in batch.scope_spans
            ],
        }
        for batch in request.resource_spans
    ]
    return msgspec.json.encode({"resourceSpans": batches})


def _convert_span(span: Any) -> dict[str, Any]:
    return {
        "traceId": span.trace_id.hex(),
        "spanId": span.span_id.hex(),
        "parentSpanId": span.parent_span_id.hex(),
        "name": span.name,
        "kind": span.kind,
        "startTimeUnixNano": span.start_time_unix_nano,
        "endTimeUnixNano": span.end_time_unix_nano,
        "attributes": _convert_attributes(span.attributes),
        "events": [
            {
                "name": event.name,
                "timeUnixNano": event.time_unix_nano,
                "attributes": _convert_attributes(event.attributes),
            }
            for event in span.events
        ],
        "status": {"code": span.status.code, "message": span.status.message},
    }


def _convert_attributes(pairs: Any) -> list[dict[str, Any]]:
    return [
        {
            "key": pair.key,
            "value": {"stringValue": text} if (text := pair.value.string_value) else _convert_value(pair.value),
        }
        for pair in pairs
    ]


def _convert_value(value: Any) -> dict[str, Any]:
    kind = value.WhichOneof("value")
    if kind == "array_value":
        return {"arrayValue": {"values": [_convert_value(element) for element in value.array_value.values]}}
    if kind == "kvlist_value":
        return {"kvlistValue": {"values": _convert_attributes(value.kvlist_value.values)}}
    return {_JSON_KEY_BY_SCALAR_FIELD[kind]: getattr(value, kind)} if kind in _JSON_KEY_BY_SCALAR_FIELD else {}
