import json
from datetime import UTC, datetime
from pathlib import Path

import pytest

from tests.support.reading import read_all_runs, summarize_runs
from tests.support.traffic import build_trace, format_otlp_line

START_NS = 1_790_000_000 * 10**9


def unpack_pairs(pairs):
    return {pair["key"]: next(iter(pair["value"].values())) for pair in pairs}


def to_snake_case(span):
    return {
        "trace_id": span["traceId"],
        "span_id": span["spanId"],
        "parent_span_id": span.get("parentSpanId"),
        "name": span["name"],
        "start_time": int(span["startTimeUnixNano"]),
        "end_time": int(span["endTimeUnixNano"]),
        "attributes": unpack_pairs(span["attributes"]),
        "status": span.get("status"),
        "span_events": [
            {"event_name": event["name"], "attributes": unpack_pairs(event["attributes"])}
            for event in span.get("events", ())
        ],
        "scope": {"name": "pydantic-ai"},
    }


def to_integer_context(span):
    fields = to_snake_case(span)
    context = {key: int(fields.pop(key), 16) for key in ("trace_id", "span_id")}
    parent_id = fields.pop("parent_span_id")
    return fields | {"context": context, "parent": {"span_id": parent_id and int(parent_id, 16)}}


def to_javascript(span):
    fields = to_snake_case(span)
    return {
        "traceId": span["traceId"],
        "id": span["spanId"],
        "parentSpanContext": span.get("parentSpanId") and {"spanId": span["parentSpanId"]},
        "startTime": divmod(fields["start_time"], 10**9),
        "duration": divmod(fields["end_time"] - fields["start_time"], 10**9),
        "instrumentationScope": fields["scope"],
        "events": fields["span_events"],
    } | {key: fields[key] for key in ("name", "attributes", "status")}


def to_clickhouse(span):
    fields = to_snake_case(span)
    return {
        "Timestamp": str(datetime.fromtimestamp(fields["start_time"] / 1e9, UTC)),
        "TraceId": span["traceId"],
        "SpanId": span["spanId"],
        "ParentSpanId": span.get("parentSpanId", ""),
        "SpanName": span["name"],
        "ScopeName": "pydantic-ai",
        "SpanAttributes": json.dumps(fields["attributes"]),
        "Duration": fields["end_time"] - fields["start_time"],
        "StatusCode": "Error" if (fields["status"] or {}).get("code") == 2 else "Unset",
        "Events": fields["span_events"],
    }


def to_zipkin(span):
    fields = to_snake_case(span)
    tags = {key: str(value) for key, value in fields["attributes"].items()} | {"otel.scope.name": "pydantic-ai"}
    if (fields["status"] or {}).get("code") == 2:
        tags |= {"otel.status_code": "ERROR", "error": ""}
    return {
        "traceId": span["traceId"],
        "id": span["spanId"],
        "parentId": span.get("parentSpanId"),
        "name": span["name"],
        "timestamp": fields["start_time"] // 1000,
        "duration": (fields["end_time"] - fields["start_time"]) // 1000,
        "localEndpoint": {"serviceName": "shop"},
        "tags": tags,
        "annotations": [
            {"value": json.dumps({event["event_name"]: event["attributes"]})} for event in fields["span_events"]
        ],
    }


def to_go(span):
    def build_pairs(attributes):
        return [{"Key": key, "Value": {"Type": "STRING", "Value": value}} for key, value in attributes.items()]

    fields = to_snake_case(span)
    return {
        "Name": span["name"],
        "SpanContext": {"TraceID": span["traceId"], "SpanID": span["spanId"]},
        "Parent": {"TraceID": "0" * 32, "SpanID": span.get("parentSpanId") or "0" * 16},
        "StartTime": datetime.fromtimestamp(fields["start_time"] / 1e9, UTC).isoformat(),
        "EndTime": datetime.fromtimestamp(fields["end_time"] / 1e9, UTC).isoformat(),
        "Attributes": build_pairs(fields["attributes"]),
        "Events": [
            {"Name": event["event_name"], "Attributes": build_pairs(event["attributes"])}
            for event in fields["span_events"]
        ]
        or None,
        "Status": {"Code": "Error" if (fields["status"] or {}).get("code") == 2 else "Unset", "Description": ""},
        "Resource": build_pairs({"service.name": "shop"}),
        "InstrumentationScope": {"Name": "pydantic-ai"},
    }


def to_integer_ids(span):
    return span | {key: int(span.get(key) or "0", 16) for key in ("traceId", "spanId", "parentSpanId")}


def read_document(document):
    Path("spans.json").write_text(document if isinstance(document, str) else json.dumps(document, indent=1))
    return read_all_runs("spans.json")


@pytest.mark.parametrize(
    "serialize",
    [
        lambda spans: list(map(to_snake_case, spans)),
        lambda spans: {"session": {"spans": list(map(to_integer_context, spans))}},
        lambda spans: "\n".join(json.dumps(to_javascript(span)) for span in spans),
        lambda spans: list(map(to_clickhouse, spans)),
        lambda spans: [list(map(to_zipkin, spans))],
        lambda spans: "\n".join(json.dumps(to_go(span)) for span in spans),
        lambda spans: spans,
        lambda spans: list(map(to_integer_ids, spans)),
        lambda spans: format_otlp_line(list(map(to_integer_ids, spans))),
    ],
)
def test_every_spelling_yields_the_runs_of_otlp(serialize):
    spans = [*build_trace("tool_model_retry", "Book it.", 1), *build_trace("tool_crash", "Book it.", 2)]
    expected_runs, runs = read_document(format_otlp_line(spans)), read_document(serialize(spans))
    assert summarize_runs(runs) == summarize_runs(expected_runs)
    assert [(run.prompt, run.outcome, run.error_type) for run in runs] == [
        ("Book it.", "success", None),
        ("Book it.", "error", "RuntimeError"),
    ]
    assert [run.duration_s for run in runs] == pytest.approx([run.duration_s for run in expected_runs], abs=1e-5)


def test_trace_with_a_corrupt_role_is_skipped_and_reported(caplog):
    lines = [format_otlp_line(build_trace("tool_model_retry", "Book it.", index)) for index in (1, 2)]
    assert len(read_document(f"{lines[0].replace('assistant', 'assistent').strip()}\n{lines[1]}")) == 1
    assert "spans.json:1: a trace that starts here has malformed attributes" in caplog.text


def build_span(span_id, interval_ms, attributes):
    start_ns, end_ns = (START_NS + offset_ms * 10**6 for offset_ms in interval_ms)
    fields = {"trace_id": 1, "span_id": span_id, "parent_id": 9, "name": "step", "attributes": attributes}
    return fields | {"start_time": start_ns, "end_time": end_ns}


@pytest.mark.parametrize("is_reversed", [False, True])
@pytest.mark.parametrize(
    "intervals_ms",
    [
        [(0, 5), (6, 6), (6, 9)],
        [(0, 5), (6, 7), (6, 9)],
        [(0, 5), (0, 4), (6, 9)],
        [(0, 0), (0, 0), (0, 9)],
        [(0, 0), (0, 0), (0, 0)],
    ],
)
def test_timestamp_ties_do_not_duplicate_or_reorder_calls(intervals_ms, is_reversed):
    prompt = {"role": "user", "parts": [{"type": "text", "content": "Count the nails"}]}
    call = {"role": "assistant", "parts": [{"type": "tool_call", "id": "c1", "name": "get_stock"}]}
    result = {"role": "tool", "parts": [{"type": "tool_call_response", "id": "c1", "result": "4"}]}
    answer = {"role": "assistant", "parts": [{"type": "text", "content": "Four"}]}

    def build_request(input_messages, response):
        messages = {"input": {"messages": json.dumps(input_messages)}, "output": {"messages": json.dumps([response])}}
        return {"gen_ai": {"operation": {"name": "chat"}, **messages}}

    attributes = [
        build_request([prompt], call),
        {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": "get_stock"},
        build_request([prompt, call, result], answer),
    ]
    spans = list(map(build_span, (1, 2, 3), intervals_ms, attributes, strict=True))
    [run] = read_document(spans[::-1] if is_reversed else spans)
    assert [(call.name, call.step, call.status) for call in run.tool_calls] == [("get_stock", 0, "ok")]
    assert (run.prompt, run.output, run.attempts) == ("Count the nails", "Four", 1)
