"""Logfire's query and record limits, and Langfuse's internal environments."""

import json
from datetime import datetime, timedelta

import pytest

from curation import CurationError, read_runs
from curation.traces.sources import http, logfire
from curation.traces.window import Window
from tests.support.services import FakeLangfuse, FakeLogfire, load_flat_spans, run_fake_service
from tests.support.traffic import NOW, build_trace, write_traces

WINDOW = Window(NOW - timedelta(days=1), NOW)


@pytest.fixture
def spans(tmp_path, monkeypatch):
    monkeypatch.setattr(http, "sleep", lambda duration: None)
    traces = [
        build_trace("tool_model_retry", "A seat", index, NOW - timedelta(hours=index)) for index in range(1, 22, 3)
    ]
    return load_flat_spans(write_traces(tmp_path / "traces.jsonl", traces))


def is_range_too_long(body):
    return datetime.fromisoformat(body["max_timestamp"]) - datetime.fromisoformat(body["min_timestamp"]) > timedelta(
        hours=6
    )


@pytest.mark.parametrize("status", [400, 413, 504])
@pytest.mark.parametrize("first_failure", [1, 3])
def test_heavy_query_is_halved_and_returns_every_row_once(spans, status, first_failure, monkeypatch):
    is_heavy = (lambda body: body["limit"] > 3) if status == 413 else is_range_too_long
    with run_fake_service(FakeLogfire(spans), monkeypatch) as service:
        expected = list(logfire.fetch_records("logfire://", WINDOW))
        service.requests, service.max_rows = [], 5
        service.override_response = lambda number: (
            (status, {}, {}) if number >= first_failure and is_heavy(service.requests[-1].body) else None
        )
        assert list(logfire.fetch_records("logfire://", WINDOW)) == expected
    assert len(expected) == len(spans)


def test_query_that_always_fails_raises_error(spans, monkeypatch):
    with run_fake_service(FakeLogfire(spans), monkeypatch) as service:
        service.override_response = lambda number: (400, {}, {})
        with pytest.raises(CurationError, match="HTTP 400"):
            list(logfire.fetch_records("logfire://", WINDOW))
    assert len(service.requests) < 20


@pytest.mark.parametrize(
    ("key", "expected"),
    [
        ("gen_ai.input.messages", (None, "truncated")),
        ("final_result", (None, "truncated")),
        ("pydantic_ai.all_messages", (2, None)),
        ("gen_ai.request.model", (2, None)),
    ],
)
def test_run_is_truncated_if_logfire_shortened_its_content(spans, key, expected, monkeypatch):
    for span in spans:
        if key in span.attributes:
            span.attributes["logfire.truncated"] = [key]
            if key.endswith("messages"):
                span.attributes[key] = json.dumps(json.loads(span.attributes[key])[:1])
    with run_fake_service(FakeLogfire(spans), monkeypatch):
        assert {(run.attempts, run.prompt_gap) for run in read_runs("logfire://", since="2d")} == {expected}


@pytest.mark.parametrize(
    ("environment", "expected"), [("sdk-experiment", True), ("langfuse-llm-as-a-judge", True), ("production", False)]
)
def test_langfuse_internal_environments_are_evaluations(spans, environment, expected, monkeypatch):
    for span in spans:
        span.resource = {"deployment.environment.name": environment}
    with run_fake_service(FakeLangfuse(spans), monkeypatch):
        assert {run.from_evaluation for run in read_runs("langfuse://", since="2d")} == {expected}
