"""Encode OTLP JSON as protobuf."""

import json
from base64 import urlsafe_b64encode

from google.protobuf.json_format import ParseDict
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest


def frame_messages(messages):
    return b"".join(len(message).to_bytes(4) + message for message in messages)


def encode_protobuf(line):
    def encode_ids_as_base64(fields):
        id_keys = fields.keys() & {"traceId", "spanId", "parentSpanId"}
        return fields | {key: urlsafe_b64encode(bytes.fromhex(fields[key])).decode() for key in id_keys}

    return ParseDict(
        json.loads(line, object_hook=encode_ids_as_base64), ExportTraceServiceRequest()
    ).SerializeToString()
