import dataclasses
import json
from datetime import UTC, datetime, timedelta
from email.utils import format_datetime

import pytest

from curation import CurationError, read_runs
from curation.traces.sources import http, langfuse, logfire, phoenix
from curation.traces.window import Window
from tests.support.paths import RECORDED_DIRECTORY
from tests.support.recorded_spans import LATEST_RECORDING, load_recorded_spans, summarize_recorded_runs, summarize_runs
from tests.support.services import (
    FakeLangfuse,
    FakeLogfire,
    FakePhoenix,
    FlatSpan,
    format_timestamp,
    load_flat_spans,
    run_fake_service,
)
from tests.support.traffic import NOW, build_trace, write_traces

RUN_START_TIME = NOW - timedelta(hours=3)
LAST_DAY_WINDOW = Window(NOW - timedelta(days=1), NOW)
parametrize_services = pytest.mark.parametrize("service_class", [FakeLogfire, FakeLangfuse, FakePhoenix])


@pytest.fixture
def spans(tmp_path):
    """Two runs, the first of which retried."""
    traces = [
        build_trace("tool_model_retry", "A window seat", 1, RUN_START_TIME),
        build_trace("clean", "An aisle seat", 2, RUN_START_TIME),
    ]
    return load_flat_spans(write_traces(tmp_path / "two.jsonl", traces))


@parametrize_services
@pytest.mark.parametrize("name", ["2.85.0-v2", "1.107.12-v3", "0.8.1-v1"])
def test_older_recordings_yield_identical_runs_through_each_service(service_class, name, monkeypatch):
    path = RECORDED_DIRECTORY / f"{name}.jsonl.gz"
    with run_fake_service(service_class(load_recorded_spans(path)), monkeypatch) as service:
        assert summarize_runs(service.source) == summarize_recorded_runs(path)


@parametrize_services
def test_pagination_handles_page_limits_throttling_and_empty_pages(service_class, monkeypatch, sleep_durations):
    original_spans = load_recorded_spans(LATEST_RECORDING)
    # These spans fill several pages and share one timestamp from the middle of the recording. Every tenth is a run.
    timestamp = sorted(span.start for span in original_spans)[len(original_spans) // 2]
    padding_spans = [
        FlatSpan(
            f"{index // 10:032x}",
            f"{index:016x}",
            f"{index - index % 10:016x}" if index % 10 else None,
            "step",
            timestamp,
            timestamp,
        )
        for index in range(25_000)
    ]
    for span in padding_spans[::10]:
        span.attributes = {"agent_name": "padding", "model_name": "test", "pydantic_ai.all_messages": "[]"}
    with run_fake_service(
        service_class(original_spans[:300] + padding_spans + original_spans[300:]), monkeypatch
    ) as service:
        service.empty_pages = True
        service.override_response = lambda request_number: (
            (429, {}, {"retry-after": 7}) if request_number % 3 == 2 else None
        )
        run_summaries = summarize_runs(service.source)
    assert {
        key: run_summaries.pop(key) for key in summarize_recorded_runs(LATEST_RECORDING)
    } == summarize_recorded_runs(LATEST_RECORDING)
    assert run_summaries.keys() == {(span.trace_id, span.span_id) for span in padding_spans[::10]}
    assert sleep_durations == [7] * ((len(service.requests) + 1) // 3) != []


def test_logfire_pagination_returns_each_row_once_within_exact_window_bounds(monkeypatch):
    timestamps = [
        LAST_DAY_WINDOW.since - timedelta(microseconds=1),
        LAST_DAY_WINDOW.since,
        RUN_START_TIME,
        LAST_DAY_WINDOW.until,
    ]
    spans = [
        FlatSpan(f"t'{trace_suffix}", f"{index}{span_suffix}", None, "step", timestamp, timestamp)
        for index, timestamp in enumerate(timestamps)
        for trace_suffix in "ab"
        for span_suffix in "xy"
    ]
    with run_fake_service(FakeLogfire(spans), monkeypatch) as service:
        service.max_rows = 3
        rows = [json.loads(row) for row in logfire.fetch_records("logfire://", LAST_DAY_WINDOW)]
    assert [(row["trace_id"], row["span_id"]) for row in rows] == [
        (span.trace_id, span.span_id) for span in spans[4:12]
    ]


def test_logfire_query_selects_only_agent_traces_and_escapes_filters(spans, monkeypatch):
    environment = "Ann's' OR '1'='1"
    for span in spans:
        span.resource = {"deployment.environment.name": environment if int(span.trace_id, 16) == 1 else "staging"}
    request = dataclasses.replace(spans[0], span_id="request", name="GET /", scope="fastapi", attributes={})
    with run_fake_service(
        FakeLogfire([*spans, request, dataclasses.replace(request, trace_id="no agent")]), monkeypatch
    ):
        rows = [json.loads(row) for row in logfire.fetch_records("logfire://", LAST_DAY_WINDOW)]
        [run] = read_runs(f"logfire://?environment={environment}", since="3d")
    assert {row["span_id"] for row in rows} == {span.span_id for span in spans} | {"request"}
    assert {row["trace_id"] for row in rows} == {span.trace_id for span in spans}
    assert not {"message", "otel_resource_attributes"} & rows[0].keys()
    assert (run.prompt, run.environment) == ("A window seat", environment)


@parametrize_services
def test_run_spanning_two_slices_is_read_completely(service_class, spans, monkeypatch):
    starts = sorted(span.start for span in spans)
    median_timestamp = starts[len(starts) // 2]
    with run_fake_service(service_class(spans), monkeypatch) as service:
        runs = read_runs(
            service.source, since=median_timestamp - timedelta(days=1), until=median_timestamp + timedelta(days=1)
        )
        assert sorted(run.attempts for run in runs) == [1, 2]


def test_scores_from_each_service_are_attached_to_runs(spans, monkeypatch):
    first_root, second_root = (
        next(span for span in spans if int(span.trace_id, 16) == index and not span.parent_id) for index in (1, 2)
    )
    score_inputs = [
        (first_root, "thumbs", False),
        (second_root, "quality", 0.75),
        (second_root, "verdict", "bad"),
        (second_root, "topic", "seat"),
    ]
    score_timestamp = RUN_START_TIME + timedelta(hours=2)
    feedback = [
        FlatSpan(
            span.trace_id,
            name,
            span.span_id,
            f"feedback: {name}",
            score_timestamp,
            score_timestamp,
            "logfire.feedback",
            attributes,
        )
        for span, name, value in score_inputs
        for attributes in [{"logfire.feedback.name": name, name: value, "logfire.span_type": "annotation"}]
    ]
    data_types = {bool: "BOOLEAN", float: "NUMERIC", str: "CATEGORICAL"}
    scores = [
        {
            "id": name,
            "name": name,
            "value": value,
            "dataType": data_types[type(value)],
            "timestamp": format_timestamp(score_timestamp),
        }
        | {"subject": {"kind": "trace", "id": span.trace_id}}
        for span, name, value in score_inputs
    ]
    scores[0]["subject"] = {"kind": "observation", "id": first_root.span_id, "traceId": first_root.trace_id}
    scores = [
        scores[1] | {"id": str(index), "subject": {"kind": "session", "id": "s"}} for index in range(150)
    ] + scores
    annotations = [
        {"id": name, "name": name, "annotator_kind": "HUMAN"}
        | {"result": {"label": value} if isinstance(value, str) else {"score": float(value)}}
        | ({"span_id": span.span_id} if span is first_root else {"trace_id": span.trace_id})
        for span, name, value in score_inputs
    ]
    for service in (FakeLogfire(spans + feedback), FakeLangfuse(spans, scores), FakePhoenix(spans, annotations)):
        with run_fake_service(service, monkeypatch):
            scores_by_prompt = {run.prompt: run.scores for run in read_runs(service.source, since="2d")}
        assert scores_by_prompt == {"A window seat": {"thumbs": 0}, "An aisle seat": {"quality": 0.75, "verdict": 0}}


def test_langfuse_page_size_is_reduced_when_response_is_too_large(spans, monkeypatch):
    with run_fake_service(FakeLangfuse(spans, use_dotted_keys=False), monkeypatch) as service:
        service.max_bytes = 30_000
        assert summarize_runs("langfuse://") == summarize_runs("two.jsonl")
    assert len({request.get_parameter("limit") for request in service.requests if "observations" in request.path}) > 1


@parametrize_services
@pytest.mark.parametrize(
    ("failure", "expected_message"),
    [
        ((503, {}, {}), "could not be read completely"),
        ((429, {}, {}), "rate limit is still exceeded"),
        ((429, {}, {"retry-after": 86_400}), "rate limit is still exceeded"),
        ((400, {"detail": "secret"}, {}), "rejected the query"),
        ((200, b'{"data": [', {"content-length": 500}), "no complete response"),
        ((200, b"<html>Sign in</html>", {}), "returned an unexpected response body"),
    ],
)
def test_failure_after_first_page_raises_error(
    service_class, failure, expected_message, spans, monkeypatch, sleep_durations
):
    with run_fake_service(service_class(spans), monkeypatch) as service:
        service.override_response = lambda request_number: failure if request_number > 1 else None
        with pytest.raises(CurationError, match=expected_message) as error_info:
            next(read_runs(service.source, since="all"))
    assert "secret" not in str(error_info.value)
    assert max(sleep_durations, default=0) <= 30


@parametrize_services
def test_repeated_page_raises_error(service_class, spans, monkeypatch):
    with run_fake_service(service_class(spans), monkeypatch) as service:
        service.empty_pages = True
        service.override_response = lambda request_number: (*service.build_response(service.requests[0]), {})
        with pytest.raises(CurationError, match="same page twice"):
            summarize_runs(service.source)


def test_retry_delay_uses_retry_after_or_exponential_backoff(spans, monkeypatch, sleep_durations):
    retry_date = format_datetime(datetime.now(UTC) + timedelta(minutes=59), usegmt=True)
    failures = [(429, {}, {"retry-after": retry_date}), (429, {"retry_after": 2.5}, {}), (502, {}, {}), (500, {}, {})]
    with run_fake_service(FakeLogfire(spans), monkeypatch) as service:
        service.override_response = lambda request_number: (
            failures[request_number - 1] if request_number <= len(failures) else None
        )
        assert len(summarize_runs("logfire://")) == 2
    assert 3000 < sleep_durations[0] <= 3540
    assert sleep_durations[1] == 2.5 < sleep_durations[2] < sleep_durations[3]


@parametrize_services
def test_a_redirect_is_not_followed(service_class, spans, monkeypatch):
    with (
        run_fake_service(service_class(spans), monkeypatch) as redirect_target,
        run_fake_service(service_class(spans), monkeypatch) as service,
    ):
        service.override_response = lambda request_number: (
            307,
            {},
            {"location": redirect_target.url + service.requests[0].path},
        )
        with pytest.raises(CurationError, match="Redirects are not followed"):
            summarize_runs(service.source)
    assert not redirect_target.requests


@parametrize_services
def test_invalid_key_error_names_variable_without_its_value(service_class, spans, monkeypatch, cli):
    with run_fake_service(service_class(spans), monkeypatch) as service:
        variable = list(service.get_environment(""))[-1]
        for key in ("wrong-secret", "wrong\nsecret"):
            monkeypatch.setenv(variable, key)
            result = cli("runs", service.source)
            assert (result.code, variable in result.err, "secret" in result.err + result.out) == (2, True, False)


@pytest.mark.parametrize(
    ("source", "expected_message"),
    [
        ("phoenix://hotels", "has a project 'hotels'"),
        ("phoenix://127.0.0.1:1/booking", "Set PHOENIX_ENDPOINT"),
        ("phoenix://booking?api_key=secret", "Set credentials in the environment"),
    ],
)
def test_invalid_url_raises_actionable_error(source, expected_message, spans, monkeypatch):
    with (
        run_fake_service(FakePhoenix(spans), monkeypatch),
        pytest.raises(CurationError, match=expected_message) as error_info,
    ):
        summarize_runs(source)
    assert "secret" not in str(error_info.value)


def test_credentials_require_explicit_base_url(monkeypatch):
    environment = {"LANGFUSE_PUBLIC_KEY": "pk", "LANGFUSE_SECRET_KEY": "sk", "PHOENIX_API_KEY": "key"}
    environment |= {"LOGFIRE_READ_TOKEN": "pylf_v1_local_secret", "OTEL_EXPORTER_OTLP_ENDPOINT": "http://127.0.0.1:1"}
    monkeypatch.setattr(http, "os", type("os", (), {"environ": environment}))
    for create_client, variable in [
        (logfire.create_client, "LOGFIRE_BASE_URL"),
        (langfuse.create_client, "LANGFUSE_BASE_URL"),
        (lambda: phoenix.create_client("default"), "PHOENIX_ENDPOINT"),
    ]:
        with pytest.raises(CurationError, match=variable):
            create_client()


def test_requests_match_official_logfire_client(spans, monkeypatch):
    from logfire.query_client import LogfireQueryClient

    with run_fake_service(FakeLogfire(spans), monkeypatch) as service:
        rows = [json.loads(row) for row in logfire.fetch_records("logfire://", LAST_DAY_WINDOW)]
        actual_request = service.requests[0]
        with LogfireQueryClient(service.authorization, base_url=service.url) as client:
            time_bounds = {
                key: datetime.fromisoformat(actual_request.body[key]) for key in ("min_timestamp", "max_timestamp")
            }
            assert client.query_json_rows(actual_request.body["sql"], limit=10_000, **time_bounds)["rows"] == rows != []
    assert service.requests[-1] == actual_request
    monkeypatch.delenv("LOGFIRE_BASE_URL")
    for token in ("pylf_v1_us_secret", "pylf_v2_eu_secret"):
        monkeypatch.setenv("LOGFIRE_READ_TOKEN", token)
        with LogfireQueryClient(token) as client:  # Neither client sends a request.
            assert logfire.create_client().base_url == client.base_url


def test_requests_match_official_langfuse_client(spans, monkeypatch):
    from langfuse.api import LangfuseAPI

    with run_fake_service(FakeLangfuse(spans), monkeypatch) as service:
        service.empty_pages = True
        observation_ids = [
            json.loads(row)["id"] for row in langfuse.fetch_records("langfuse://?environment=default", LAST_DAY_WINDOW)
        ]
        actual_requests, service.requests = service.requests, []
        api = LangfuseAPI(base_url=service.url, username="pk-lf-public", password="sk-lf-secret")
        parameters = {
            "fields": langfuse.OBSERVATION_FIELDS,
            "expand_metadata": langfuse.EXPANDED_METADATA_KEYS,
            "environment": "default",
            "limit": 1000,
        }
        parameters |= {"from_start_time": LAST_DAY_WINDOW.since, "to_start_time": LAST_DAY_WINDOW.until}
        page = api.observations.get_many(**parameters, cursor=api.observations.get_many(**parameters).meta.cursor)
        api.scores.get_many(
            fields="subject", limit=100, from_timestamp=LAST_DAY_WINDOW.since, to_timestamp=LAST_DAY_WINDOW.until
        )
    assert [observation.id for observation in page.data] == observation_ids != []
    assert service.requests == actual_requests


def test_requests_match_official_phoenix_client(spans, monkeypatch):
    from phoenix.client import Client

    with run_fake_service(FakePhoenix(spans), monkeypatch) as service:
        rows = [json.loads(row) for row in phoenix.fetch_records(service.source, LAST_DAY_WINDOW)]
        actual_requests, service.requests = service.requests, []
        client = Client(base_url=service.url).spans
        client_spans = client.get_spans(
            project_identifier="booking", start_time=LAST_DAY_WINDOW.since, end_time=LAST_DAY_WINDOW.until
        )
        client.get_span_annotations(spans=client_spans, project_identifier="booking")
    assert client_spans == rows != []

    def normalize_request(request):
        """Ignore known differences: the official client's page size, note exclusion and ID order."""
        query = {
            key: values for key, values in request.query.items() if key not in ("limit", "exclude_annotation_names")
        }
        values = {
            key: sorted(format_timestamp(value) if key.endswith("_time") else value for value in values)
            for key, values in query.items()
        }
        return request.method, request.path, request.authorization, values

    assert [*map(normalize_request, service.requests)] == [*map(normalize_request, actual_requests[:2])]


@parametrize_services
def test_evaluation_runs_are_distinguished_from_production_runs(service_class, spans, monkeypatch):
    run = next(span for span in spans if int(span.trace_id, 16) == 1 and not span.parent_id)
    case_attributes = {"task_name": "book", "case_name": "window"}
    case = FlatSpan(
        run.trace_id, "case", None, "case: {case_name}", run.start, run.end, "pydantic-evals", case_attributes
    )
    run.parent_id = "case"
    with run_fake_service(service_class([*spans, case]), monkeypatch) as service:
        is_evaluation_by_prompt = {run.prompt: run.from_evaluation for run in read_runs(service.source, since="all")}
    assert is_evaluation_by_prompt == {"A window seat": True, "An aisle seat": False}


@pytest.mark.parametrize("service_class", [FakeLogfire, FakePhoenix])
def test_prompt_is_extracted_from_span_events(service_class, monkeypatch):
    events = {
        "gen_ai.user.message": {"content": '[{"text": "A window seat"}]'},
        "gen_ai.choice": {"message": '[{"text": "12A"}]', "finish_reason": "end_turn"},
    }
    chat = FlatSpan(
        "t",
        "s",
        None,
        "chat",
        RUN_START_TIME,
        RUN_START_TIME,
        "strands",
        {"gen_ai.operation.name": "chat"},
        events=events,
    )
    with run_fake_service(service_class([chat]), monkeypatch) as service:
        assert [(run.prompt, run.output) for run in read_runs(service.source)] == [("A window seat", "12A")]


@pytest.mark.parametrize(("version", "attempts"), [("1.107.12", 2), ("2.59.0", None), (None, None)])
def test_attempts_are_unknown_when_langfuse_retry_and_failure_are_indistinguishable(
    version, attempts, spans, monkeypatch
):
    spans = [span for span in spans if int(span.trace_id, 16) == 1]
    for span in spans:
        span.scope_version, span.error = version, span.error and ""
        for key in ("gen_ai.tool.call.arguments", "gen_ai.tool.call.result", "pydantic_ai.tool.retry.cause"):
            span.attributes.pop(key, None)
        if messages := json.loads(span.attributes.get("gen_ai.input.messages", "[]")):
            for message in messages:
                message["parts"] = [
                    {key: part[key] for key in ("type", "id", "name") if key in part} for part in message["parts"]
                ]
            span.attributes["gen_ai.input.messages"] = json.dumps(messages)
    with run_fake_service(FakeLangfuse(spans), monkeypatch) as service:
        assert [run.attempts for run in read_runs(service.source)] == [attempts]


def test_logfire_query_selects_agents_of_every_convention(monkeypatch):
    vercel_attributes = {
        "ai.operationId": "ai.generateText.doGenerate",
        "ai.prompt.messages": '[{"content": "Vercel"}]',
    }
    openllmetry_attributes = {
        "llm.request.type": "chat",
        "gen_ai.prompt.0.role": "user",
        "gen_ai.prompt.0.content": "OpenLLMetry",
    }
    spans = [
        FlatSpan(str(index), "s", None, "call", RUN_START_TIME, RUN_START_TIME, "other", attributes)
        for index, attributes in enumerate((vercel_attributes, openllmetry_attributes))
    ]
    with run_fake_service(FakeLogfire(spans), monkeypatch) as service:
        assert {run.prompt for run in read_runs(service.source)} == {"Vercel", "OpenLLMetry"}
