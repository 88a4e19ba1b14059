"""Tests that the recorded traces yield identical runs in every span format."""

import base64
import gzip
import json
import re
from collections import defaultdict
from datetime import UTC, datetime
from functools import cache

import msgspec
import pytest
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import Event, ReadableSpan
from opentelemetry.sdk.trace.export import ConsoleSpanExporter
from opentelemetry.trace import SpanContext, Status, StatusCode

from curation import read_runs
from curation.traces.spans import AnyValue
from tests.support.paths import RECORDED_DIRECTORY
from tests.support.traffic import load_expected_runs

LATEST_RECORDING = "2.85.0-v5.jsonl"


def read_normalized_runs(*sources):
    """Return sorted runs without source and timing fields, because some formats have only microsecond precision."""
    runs = sorted(read_runs(sources, since="all"), key=lambda run: (run.trace_id, run.run_id))
    assert all(abs(run.started_at.year - datetime.now(UTC).year) < 50 for run in runs)
    return [msgspec.structs.replace(run, source="", started_at=None, duration_s=None) for run in runs]


@cache
def read_recorded_runs(name):
    return read_normalized_runs(RECORDED_DIRECTORY / f"{name}.gz")


def read_recording_lines(name):
    return gzip.decompress((RECORDED_DIRECTORY / f"{name}.gz").read_bytes()).decode().splitlines()


def decode_attributes(node):
    decode_value = msgspec.json.Decoder(AnyValue).decode
    return {pair["key"]: decode_value(json.dumps(pair["value"])).to_python() for pair in node.get("attributes", ())}


def build_cloudwatch_spans(name):
    for batch in (batch for line in read_recording_lines(name) for batch in json.loads(line)["resourceSpans"]):
        for scope, span in (
            (scope_spans["scope"], span) for scope_spans in batch["scopeSpans"] for span in scope_spans["spans"]
        ):
            status = span.get("status", {})
            yield span | {
                "resource": {"attributes": decode_attributes(batch["resource"])},
                "scope": scope,
                "attributes": decode_attributes(span),
                "startTimeUnixNano": int(span["startTimeUnixNano"]),
                "endTimeUnixNano": int(span["endTimeUnixNano"]),
                "events": [
                    {"name": event["name"], "attributes": decode_attributes(event)} for event in span.get("events", ())
                ],
                "status": status | {"code": "ERROR" if status.get("code") == 2 else "UNSET"},
            }


def write_cloudwatch(name, file):
    events = [{"timestamp": 1, "message": json.dumps(span), "eventId": "1"} for span in build_cloudwatch_spans(name)]
    non_trace_events = [
        {"timestamp": 1, "message": text} for text in ("[INFO] started", '{"healthy": true}', "{'a': 1}")
    ]
    json.dump({"events": [*non_trace_events, *events], "searchedLogStreams": [], "nextToken": "t"}, file)


def write_content_records(name, file):
    """Write log events, with the messages moved to separate content records that precede the spans."""
    records, spans = [], list(build_cloudwatch_spans(name))
    for span in spans:
        body = {
            direction: {"messages": [{"role": role, "content": span["attributes"].pop(key)}]}
            for direction, role in (("input", "user"), ("output", "assistant"))
            if (key := f"gen_ai.{direction}.messages") in span["attributes"] and span["attributes"][key].endswith("}]")
        }
        ids = {key: span[key] for key in ("traceId", "spanId", "scope")}
        records.append(ids | {"timeUnixNano": span["endTimeUnixNano"], "body": body})
    file.writelines(json.dumps({"timestamp": 1, "message": json.dumps(record)}) + "\n" for record in (*records, *spans))


def write_jaeger(name, file):
    def build_tags(attributes):
        return [
            {"key": key, "value": json.dumps(value) if isinstance(value, list) else value}
            for key, value in attributes.items()
        ]

    traces = defaultdict(lambda: {"spans": [], "processes": {}})
    for span in build_cloudwatch_spans(name):
        trace_id, attributes = (
            span["traceId"].lstrip("0"),
            span["attributes"] | {"otel.scope.name": span["scope"]["name"]},
        )
        if span["status"]["code"] == "ERROR":
            attributes |= {"error": True, "otel.status_description": span["status"].get("message")}
        parent_ids = [span["parentSpanId"]] if span.get("parentSpanId") else []
        traces[trace_id]["traceID"] = trace_id
        traces[trace_id]["processes"]["p1"] = {
            "serviceName": "booking",
            "tags": build_tags(span["resource"]["attributes"]),
        }
        traces[trace_id]["spans"].append(
            {
                "traceID": trace_id,
                "spanID": span["spanId"],
                "operationName": span["name"],
                "references": [{"refType": "CHILD_OF", "traceID": trace_id, "spanID": parent} for parent in parent_ids],
                "startTime": span["startTimeUnixNano"] // 1000,
                "duration": (span["endTimeUnixNano"] - span["startTimeUnixNano"]) // 1000,
                "tags": build_tags(attributes),
                "logs": [
                    {"fields": build_tags({"event": event["name"]} | event["attributes"])} for event in span["events"]
                ],
                "processID": "p1",
            }
        )
    json.dump({"data": list(traces.values()), "total": 0, "errors": None}, file)


def write_console(name, file):
    for span in build_cloudwatch_spans(name):
        trace_id, has_error = int(span["traceId"], 16), span["status"]["code"] == "ERROR"
        readable_span = ReadableSpan(
            span["name"],
            SpanContext(trace_id, int(span["spanId"], 16), False),
            SpanContext(trace_id, int(span["parentSpanId"], 16), False) if span.get("parentSpanId") else None,
            Resource(span["resource"]["attributes"]),
            span["attributes"],
            [Event(event["name"], event["attributes"]) for event in span["events"]],
            status=Status(StatusCode.ERROR, span["status"].get("message")) if has_error else Status(),
            start_time=span["startTimeUnixNano"],
            end_time=span["endTimeUnixNano"],
        )
        ConsoleSpanExporter(out=file).export([readable_span])


def write_tempo(name, file):
    batches = [batch for line in read_recording_lines(name) for batch in json.loads(line)["resourceSpans"]]
    for batch in batches:
        scopes = batch.pop("scopeSpans")
        batch["instrumentationLibrarySpans"] = [
            {"instrumentationLibrary": scope_spans.pop("scope")} | scope_spans for scope_spans in scopes
        ]
    json.dump({"batches": batches}, file)


def write_protobuf_json(name, file, encode_id=base64.b64encode):
    """Write ProtoJSON: snake_case keys, base64 IDs and enum names."""

    def convert_node(node):
        for key in node.keys() & {"traceId", "spanId", "parentSpanId"}:
            node[key] = encode_id(bytes.fromhex(node[key])).decode()
        if node.get("code") == 2:
            node["code"] = "STATUS_CODE_ERROR"
        return {re.sub("[A-Z]", lambda letter: f"_{letter[0].lower()}", key): value for key, value in node.items()}

    file.writelines(
        json.dumps(json.loads(line, object_hook=convert_node)) + "\n" for line in read_recording_lines(name)
    )


def write_url_safe_protobuf_json(name, file):
    write_protobuf_json(name, file, base64.urlsafe_b64encode)


@pytest.mark.parametrize(
    ("write_spans", "name"),
    [
        (write, LATEST_RECORDING)
        for write in (write_jaeger, write_cloudwatch, write_content_records, write_tempo, write_protobuf_json)
    ]
    + [(write_url_safe_protobuf_json, LATEST_RECORDING)]
    + [
        (write_console, name) for name in load_expected_runs()
    ],  # Console output has no scope to identify the framework.
)
def test_recorded_traces_yield_identical_runs_in_every_format(write_spans, name, tmp_path):
    with (tmp_path / "spans.json").open("w") as file:
        write_spans(name, file)
    runs = read_normalized_runs(tmp_path / "spans.json")
    assert len(runs) == len(read_recorded_runs(name)) > 20
    for run, expected_run in zip(runs, read_recorded_runs(name), strict=True):
        assert msgspec.structs.asdict(run) == msgspec.structs.asdict(expected_run)
