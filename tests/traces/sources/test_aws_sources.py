import gzip
import json
import random
import socket
import threading
from datetime import UTC, datetime, timedelta

import pytest

from curation import CurationError, read_runs
from curation._internal.aws import get_aws_client
from curation.traces.sources import s3_objects
from curation.traces.sources.s3 import find_objects
from curation.traces.window import Window
from tests.support.call_logs import build_converse_record, build_message
from tests.support.paths import RECORDED_DIRECTORY
from tests.support.reading import read_all_runs, summarize_runs
from tests.support.traffic import NOW, build_trace, format_otlp_line, read_recorded_spans

pytest_plugins = ["tests.support.aws"]

LATEST_RECORDING = RECORDED_DIRECTORY / "2.85.0-v5.jsonl.gz"
BEDROCK_PREFIX = "AWSLogs/123456789012/BedrockModelInvocationLogs/us-east-1"
MARCH_10 = Window(datetime(2026, 3, 10, tzinfo=UTC), datetime(2026, 3, 11, tzinfo=UTC))
NOW_MS = int(NOW.timestamp() * 1000)


@pytest.fixture
def put_object(s3, bucket):
    return lambda key, body=b"{}", **options: s3.put_object(Bucket=bucket, Key=key, Body=body, **options)


@pytest.fixture
def register_request_hook(s3):
    """Register a callback that receives the parameters of each request for an S3 operation."""
    hooks, events = [], get_aws_client("s3").meta.events

    def register_hook(operation, callback):
        hooks.append((f"provide-client-params.s3.{operation}", lambda params, **_: callback(params) and None))
        events.register(*hooks[-1])

    yield register_hook
    for hook in hooks:
        events.unregister(*hook)


def list_keys(url, window=None):
    return [partition.name.split("/", 3)[3] for partition in find_objects(url, window or Window())]


def create_log_group(name, messages):
    logs_client = get_aws_client("logs")
    logs_client.create_log_group(logGroupName=name)
    logs_client.create_log_stream(logGroupName=name, logStreamName="all")
    events = [{"timestamp": NOW_MS - 60_000 + offset, "message": message} for offset, message in enumerate(messages)]
    logs_client.put_log_events(logGroupName=name, logStreamName="all", logEvents=events)


def encode_adot_span(span, scope="pydantic-ai"):
    """Serialize `span` as ADOT writes it to the `aws/spans` log group."""

    def decode_attributes(pairs):
        values = {pair["key"]: next(iter(pair["value"].items()), (None, None)) for pair in pairs}
        return {
            key: int(value) if kind == "intValue" else value
            for key, (kind, value) in values.items()
            if kind != "arrayValue"
        }

    timestamps = {key: int(span[key]) for key in ("startTimeUnixNano", "endTimeUnixNano")}
    has_error = span.get("status", {}).get("code") in (2, "STATUS_CODE_ERROR")
    adot_fields = {
        "resource": {"attributes": {}},
        "scope": {"name": scope},
        "kind": "INTERNAL",
        "durationNano": timestamps["endTimeUnixNano"] - timestamps["startTimeUnixNano"],
        "attributes": decode_attributes(span.get("attributes", [])),
        "events": [
            {"name": event["name"], "attributes": decode_attributes(event.get("attributes", []))}
            for event in span.get("events", [])
        ],
        "status": span.get("status", {}) | {"code": "ERROR" if has_error else "UNSET"},
    }
    return json.dumps(span | timestamps | adot_fields)


def test_recording_split_across_small_objects_yields_identical_runs(put_object, bucket):
    spans = [format_otlp_line([span], scope["name"]) for scope, span in read_recorded_spans(LATEST_RECORDING)]
    for index in range(40):
        body = gzip.compress("".join(spans[index::40]).encode())
        put_object(
            f"otel/year=2026/month=03/day=10/hour=09/minute={index:02}/traces_1.json.gz", body, ContentEncoding="gzip"
        )
    assert summarize_runs(read_all_runs(f"s3://{bucket}/otel")) == summarize_runs(read_all_runs(LATEST_RECORDING))


def test_a_large_object_is_read_in_ranges_by_worker_processes(put_object, bucket, monkeypatch):
    put_object("day.jsonl", body := gzip.decompress(LATEST_RECORDING.read_bytes()) * 2)
    assert len(body) > s3_objects.MAX_PREFETCH_OBJECT_BYTES
    expected = summarize_runs(read_all_runs(LATEST_RECORDING))
    monkeypatch.setattr("curation.store.workers.JOB_BYTES", len(body) // 2)
    assert summarize_runs(read_all_runs(f"s3://{bucket}/day.jsonl")) == expected


def test_a_table_is_read_from_s3_as_from_disk(put_object, bucket, tmp_path):
    import polars as pl

    pl.DataFrame({"prompt": ["Move my seat"], "attempts": [3]}).write_parquet("runs.parquet")
    put_object("runs.parquet", (tmp_path / "runs.parquet").read_bytes())
    assert [(run.prompt, run.attempts) for run in read_all_runs(f"s3://{bucket}")] == [("Move my seat", 3)]


def test_small_objects_are_fetched_once_and_concurrently(put_object, bucket, register_request_hook):
    for index in range(8):
        put_object(f"{index}.json", format_otlp_line(build_trace("clean", "Hello", index + 1)))
    barrier, fetched_objects = threading.Barrier(4, timeout=120), []
    register_request_hook("GetObject", lambda request: (fetched_objects.append(request["Key"]), barrier.wait()))
    assert len(read_all_runs(f"s3://{bucket}")) == len(fetched_objects) == 8


def test_s3_url_matches_key_directory_prefix_or_glob(put_object, bucket):
    for key in ("a/1.json", "a/1.json.bak", "a/b/2.json", "a/.hidden/3.json", "a-old/4.json"):
        put_object(key)
    put_object("a/empty/", b"")
    assert list_keys(f"s3://{bucket}/a/1.json") == list_keys(f"s3://{bucket}/a/?.json") == ["a/1.json"]
    assert list_keys(f"s3://{bucket}/a") == ["a/1.json", "a/1.json.bak", "a/b/2.json"]
    assert list_keys(f"s3://{bucket}/a-o") == list_keys(f"s3://{bucket}/*-old") == ["a-old/4.json"]
    assert list_keys(f"s3://{bucket}/a/**/*.json") == ["a/1.json", "a/b/2.json"]


def test_date_prefixes_outside_window_are_excluded(put_object, bucket):
    expected_keys = [
        f"{BEDROCK_PREFIX}/2026/03/10/05/log.json.gz",
        "otel/notes.json",
        "otel/year=2026/month=03/day=09/hour=12/minute=00/west.json",
        "otel/year=2026/month=03/day=11/hour=13/minute=59/east.json",
    ]
    excluded_keys = [
        f"{BEDROCK_PREFIX}/2026/03/09/12/log.json.gz",
        f"{BEDROCK_PREFIX}/2026/03/10/05/data/1_input.json.gz",
        f"{BEDROCK_PREFIX}/amazon-bedrock-logs-permission-check",
        "otel/year=2026/month=03/day=12/hour=00/minute=00/late.json",
    ]
    for key in expected_keys + excluded_keys:
        put_object(key)
    assert list_keys(f"s3://{bucket}", MARCH_10) == expected_keys
    assert list_keys(f"s3://{bucket}/otel/year=2026/month=03/day=12", MARCH_10) == []


def test_listing_skips_years_outside_window(put_object, bucket, register_request_hook):
    expected_keys = [f"year=2026/month=03/day=10/{index}.json" for index in range(5)]
    for key in expected_keys + [
        f"year={year}/month=01/day={day:02}/x.json" for year in (2025, 2027) for day in range(1, 21)
    ]:
        put_object(key)
    pages = []
    register_request_hook("ListObjectsV2", lambda request: pages.append(request.update(MaxKeys=2)))
    assert list_keys(f"s3://{bucket}", MARCH_10) == expected_keys
    assert len(pages) <= 6


def test_large_bedrock_bodies_are_fetched_but_never_for_a_local_file(
    put_object, bucket, register_request_hook, tmp_path
):
    record = build_converse_record([build_message("user", "Summarise this")], build_message("assistant", "Done"))
    for direction in ("input", "output"):
        key = f"{BEDROCK_PREFIX}/2026/03/10/05/data/1_{direction}.json.gz"
        put_object(key, gzip.compress(json.dumps(record[direction].pop(f"{direction}BodyJson")).encode()))
        record[direction][f"{direction}BodyS3Path"] = f"s3://{bucket}/{key}"
    line = json.dumps(record)
    put_object(f"{BEDROCK_PREFIX}/2026/03/10/05/log.json.gz", gzip.compress(line.encode()))
    create_log_group(bucket, [line])
    for source in (f"s3://{bucket}", f"cloudwatch://{bucket}"):
        assert [(run.prompt, run.output, run.attempts) for run in read_all_runs(source)] == [
            ("Summarise this", "Done", 1)
        ]

    put_object("expired.json", line.replace("/data/1_", "/data/2_"))
    assert [run.prompt_gap for run in read_all_runs(f"s3://{bucket}/expired.json")] == ["truncated"]

    fetched_objects = []
    register_request_hook("GetObject", fetched_objects.append)
    (tmp_path / "log.json").write_text(line)
    assert [(run.attempts, run.prompt_gap) for run in read_all_runs("log.json")] == [(None, "truncated")]
    assert not fetched_objects


def test_object_modified_after_listing_is_rejected(put_object, bucket):
    put_object("a.json")
    [partition] = find_objects(f"s3://{bucket}", Window())
    put_object("a.json", b"[]")
    with pytest.raises(CurationError, match=r"a\.json: the object changed"):
        list(partition.read_records())


def test_recording_split_across_log_groups_yields_identical_runs(logs_stub):
    spans = [
        (int(span["endTimeUnixNano"]) // 10**6, encode_adot_span(span, scope["name"]))
        for scope, span in read_recorded_spans(LATEST_RECORDING)
    ]
    logs_stub.groups = {"aws/spans": sorted(spans[::2]), "/aws/agent": sorted(spans[1::2])}
    assert summarize_runs(read_all_runs("cloudwatch://aws/spans,/aws/agent")) == summarize_runs(
        read_all_runs(LATEST_RECORDING)
    )


def test_wildcard_selects_log_groups_and_non_trace_lines_are_ignored(s3, caplog):
    non_trace_lines = ["Listening on 8080", '{"level": "info", "msg": "ready"}', "{'a': 1}", "[INFO] ok"]
    non_trace_lines += [
        '{"prompt": "Hello", "retries": 2}',
        '{"data": [1], "messages": 3}',
        '{"request": {"path": "/"}}',
    ]
    for index, name in enumerate(["/aws/runtimes/a", "/aws/runtimes/b", "/aws/other"], 1):
        create_log_group(name, [*non_trace_lines, format_otlp_line(build_trace("clean", name, index))])
    runs = read_all_runs("cloudwatch:///aws/runtimes/*?region=us-east-1")
    assert sorted(run.prompt for run in runs) == ["/aws/runtimes/a", "/aws/runtimes/b"]
    assert not [record for record in caplog.records if record.name == "curation"]


def test_cloudwatch_pagination_handles_page_limits_throttling_and_empty_pages(logs_stub):
    rng, events = random.Random(0), [(NOW_MS - 5000, "tick")] * 21_000
    spans = build_trace("tool_model_retry", "Change my seat", 1, NOW)
    for span in spans:
        span["attributes"] = [
            attribute
            for attribute in span["attributes"]
            if len(str(attribute)) < 100 or "put.messages" in attribute["key"]
        ]
    lines, trace_count = [encode_adot_span(span) for span in spans], 25_000 // len(spans) + 1
    for index in range(trace_count):
        timestamp_ms = NOW_MS - rng.randrange(10_000, 29 * 86_400_000)
        events += [
            (timestamp_ms + offset, line.replace(f"{1:032x}", f"{index + 1:032x}")) for offset, line in enumerate(lines)
        ]
    logs_stub.groups["aws/spans"] = sorted(events)
    runs = list(read_runs("cloudwatch://aws/spans", since="30d", until=NOW + timedelta(minutes=1)))
    assert len({run.trace_id for run in runs}) == len(runs) == trace_count
    assert {run.attempts for run in runs} == {2}
    assert {0, 10_000} <= set(logs_stub.page_sizes)


@pytest.mark.parametrize(
    ("error_code", "expected_message"),
    [
        ("ThrottlingException", "still throttling"),
        ("ExpiredTokenException", "have expired.*aws sso login"),
        ("AccessDeniedException", "Allow FilterLogEvents"),
    ],
)
def test_aws_error_after_first_page_fails_the_read(logs_stub, error_code, expected_message):
    logs_stub.groups["g"] = [(1, format_otlp_line(build_trace("clean", "Hello", 1)))] + [(2, "tick")] * 10_000
    logs_stub.get_error_code = lambda request_number: request_number > 1 and error_code
    with pytest.raises(CurationError, match=f"cloudwatch://g: .*{expected_message}") as error_info:
        read_all_runs("cloudwatch://g")
    assert error_code in str(error_info.value.__cause__)


@pytest.mark.parametrize(
    ("url", "expected_message"),
    [
        ("s3://", "names no bucket"),
        ("s3://absent/traces", "s3://absent/traces: no such bucket"),
        ("s3://{bucket}/typo", "no object has this key"),
        ("s3://two words/", "does not allow this name"),
        ("cloudwatch://absent", "cloudwatch://absent: no such log group"),
        ("cloudwatch://absent*", "no log group has this prefix"),
        ("cloudwatch://", "names log groups"),
        ("cloudwatch://a?profile=b", "at most a region"),
    ],
)
def test_invalid_url_raises_actionable_error(bucket, url, expected_message):
    with pytest.raises(CurationError, match=expected_message):
        read_all_runs(url.format(bucket=bucket))


@pytest.mark.parametrize(
    ("variable_name", "expected_message"),
    [("AWS_SECRET_ACCESS_KEY", "no AWS credentials"), ("AWS_DEFAULT_REGION", "AWS region")],
)
def test_error_names_missing_aws_setting(logs_stub, monkeypatch, variable_name, expected_message):
    monkeypatch.delenv(variable_name)
    monkeypatch.delenv("AWS_REGION", raising=False)
    with pytest.raises(CurationError, match=expected_message):
        read_all_runs("cloudwatch://g")


def test_unreachable_endpoint_error_names_source_url(new_clients, monkeypatch):
    with socket.socket() as unconnected_socket:
        unconnected_socket.bind(("127.0.0.1", 0))
        monkeypatch.setenv("AWS_ENDPOINT_URL_S3", f"http://127.0.0.1:{unconnected_socket.getsockname()[1]}")
        with pytest.raises(CurationError, match="s3://traces/a: AWS cannot be reached"):
            read_all_runs("s3://traces/a")
