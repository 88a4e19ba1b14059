"""Scores from evaluation events and from Langfuse, including those that arrive days after their run."""

import asyncio
import json
from datetime import timedelta
from pathlib import Path

import pytest
from google.protobuf.json_format import MessageToJson
from opentelemetry.exporter.otlp.proto.common.log_encoder import encode_logs
from opentelemetry.sdk.logs import LoggerProvider
from opentelemetry.sdk.logs.export import InMemoryLogRecordExporter, SimpleLogRecordProcessor
from pydantic_evals.evaluators import Evaluator
from pydantic_evals.online import wait_for_evaluations
from pydantic_evals.online_capability import OnlineEvaluation

from curation import read_runs
from curation.settings import load_settings
from curation.store.ingest import ingest_pending_days
from tests.support.langsmith_service import FakeLangSmith, build_langsmith_runs
from tests.support.mlflow_service import FakeMlflow, build_mlflow_traces
from tests.support.reading import read_all_runs
from tests.support.recorder import Recorder
from tests.support.services import (
    FakeLangfuse,
    FakeLogfire,
    FakePhoenix,
    FlatSpan,
    format_timestamp,
    load_flat_spans,
    run_fake_service,
)
from tests.support.store import read_stored_rows
from tests.support.traffic import NOW, build_trace, write_traces

RUN_TIME = (NOW - timedelta(days=6)).replace(hour=12)
TRACE_ID = f"{1:032x}"


class Checks(Evaluator):
    def evaluate(self, context):
        return {"grounded": False, "quality": 0.25, "verdict": "good", "topic": "seats", "curation.feedback": 0.0}


class Broken(Evaluator):
    def evaluate(self, context):
        raise RuntimeError


def write_run(name="run.jsonl", started_at=RUN_TIME, index=1):
    Path("in").mkdir(exist_ok=True)
    return load_flat_spans(write_traces(Path("in", name), [build_trace("clean", "A window seat", index, started_at)]))


def build_rating_attributes(value, name="user_helpfulness"):
    return {"gen_ai.evaluation.name": name, "gen_ai.evaluation.score.value": value}


def create_service(service_class, spans, ratings):
    """Return a service with `spans`, and with a rating of the first trace for each delay and value in `ratings`."""
    if service_class is FakeLangfuse:
        fields = {"name": "user_helpfulness", "dataType": "NUMERIC", "subject": {"kind": "trace", "id": TRACE_ID}}
        scores = [
            fields | {"id": str(delay), "value": value, "timestamp": format_timestamp(RUN_TIME + delay)}
            for delay, value in ratings
        ]
        return FakeLangfuse(spans, scores)
    logs = [
        FlatSpan(
            TRACE_ID,
            str(delay),
            "1",
            "",
            *[RUN_TIME + delay] * 2,
            "app",
            build_rating_attributes(value) | {"logfire.span_type": "log"},
        )
        for delay, value in ratings
    ]
    return FakeLogfire(spans + logs)


def ingest_source(source, now, since="10d"):
    settings = load_settings(sources=[source], mine={"since": since})
    return ingest_pending_days(settings.ingest_settings, now=now)


def test_online_evaluations_are_scores_in_files_and_in_logfire(tmp_path, monkeypatch):
    provider, exporter = LoggerProvider(), InMemoryLogRecordExporter()
    provider.add_log_record_processor(SimpleLogRecordProcessor(exporter))
    monkeypatch.setattr("pydantic_evals._otel_emit._logger", provider.get_logger("pydantic-evals"))
    recorder = Recorder(tmp_path / "traces")
    agent = recorder.create_agent("Done", capabilities=[OnlineEvaluation(evaluators=[Checks(), Broken()])])

    async def run_agent():
        await agent.run("Book")
        await wait_for_evaluations()

    asyncio.run(run_agent())
    recorder.provider.shutdown()
    logs, expected = exporter.get_finished_logs(), [{"grounded": 0.0, "quality": 0.25, "verdict": 1.0}]
    spans = [span for path in recorder.trace_directory.rglob("*.jsonl*") for span in load_flat_spans(path)]
    (recorder.trace_directory / "logs.jsonl").write_text(MessageToJson(encode_logs(logs), indent=None))
    assert [run.scores for run in read_all_runs(recorder.trace_directory)] == expected
    for index, log in enumerate(log.log_record for log in logs):
        attributes = {**log.attributes, "logfire.span_type": "log"}
        spans.append(FlatSpan(f"{log.trace_id:032x}", str(index), "1", "", *[spans[0].end] * 2, "evals", attributes))
    with run_fake_service(FakeLogfire(spans), monkeypatch):
        assert [run.scores for run in read_all_runs("logfire://")] == expected


def create_rated_service(service_class, spans, rated_span):
    """Return a service with `spans`, in which `rated_span` has the score `helpful` with the value 0."""
    trace_id, span_id = rated_span.trace_id, rated_span.span_id
    if service_class is FakeLogfire:
        attributes = build_rating_attributes(0, "helpful") | {"logfire.span_type": "log"}
        return FakeLogfire([*spans, FlatSpan(trace_id, "1", span_id, "", *[rated_span.end] * 2, "app", attributes)])
    if service_class is FakeLangfuse:
        subject = {"kind": "observation", "id": span_id, "traceId": trace_id}
        score = {"id": "1", "name": "helpful", "value": 0, "dataType": "NUMERIC", "subject": subject}
        return FakeLangfuse(spans, [score | {"timestamp": format_timestamp(rated_span.end)}])
    if service_class is FakePhoenix:
        annotation = {"id": "1", "span_id": span_id, "name": "helpful", "annotator_kind": "HUMAN"}
        return FakePhoenix(spans, [annotation | {"result": {"score": 0}}])
    if service_class is FakeMlflow:
        [trace] = build_mlflow_traces(spans)
        trace["info"]["assessments"] = [{"assessment_name": "helpful", "span_id": span_id, "feedback": {"value": 0}}]
        return FakeMlflow([trace])
    runs = build_langsmith_runs(spans)
    runs[spans.index(rated_span)]["feedback_stats"] = {"helpful": {"avg": 0}}
    return FakeLangSmith(runs)


@pytest.mark.parametrize("service_class", [FakeLogfire, FakeLangfuse, FakePhoenix, FakeMlflow, FakeLangSmith])
def test_score_on_a_span_applies_only_to_the_nearest_runs(service_class, tmp_path, monkeypatch):
    recorder = Recorder(tmp_path / "traces")
    with recorder.provider.get_tracer("app").start_as_current_span("handle request"):
        for name in ("router", "shop"):
            recorder.create_agent("Done", name=name).run_sync("Book")
    recorder.provider.shutdown()
    spans = [span for path in recorder.trace_directory.rglob("*.jsonl*") for span in load_flat_spans(path)]
    router_request, _, _, shop_span, root_span = spans
    for span, expected_agents in ((router_request, {"router"}), (shop_span, {"shop"}), (root_span, {"router", "shop"})):
        with run_fake_service(create_rated_service(service_class, spans, span), monkeypatch) as service:
            assert {run.agent for run in read_all_runs(service.source) if run.scores} == expected_agents


def test_evaluation_span_event_is_a_score(monkeypatch):
    spans = write_run()
    spans[0].events = {"gen_ai.evaluation.result": build_rating_attributes(0.0)}
    with run_fake_service(FakeLogfire(spans), monkeypatch):
        assert [run.scores for run in read_all_runs("logfire://")] == [{"user_helpfulness": 0.0}]


@pytest.mark.parametrize("service_class", [FakeLogfire, FakeLangfuse])
def test_newest_score_wins_even_after_the_window(service_class, monkeypatch):
    ratings = [(timedelta(days=4), 0), (timedelta(days=3), 1), (timedelta(minutes=1), 1)]
    with run_fake_service(create_service(service_class, write_run(), ratings), monkeypatch) as service:
        runs = read_runs(service.source, since="1d", until=RUN_TIME.date())
        assert [run.scores for run in runs] == [{"user_helpfulness": 0.0}]


@pytest.mark.parametrize("service_class", [FakeLogfire, FakeLangfuse])
def test_complete_day_is_read_again_once_for_a_late_rating(service_class, monkeypatch):
    spans = write_run()
    with run_fake_service(create_service(service_class, spans, []), monkeypatch) as service:
        assert [
            day.complete for day in ingest_source(service.source, RUN_TIME + timedelta(days=2), "2d") if day.runs
        ] == [True]
    with run_fake_service(create_service(service_class, spans, [(timedelta(days=4), 0)]), monkeypatch):
        assert sum(day.runs for day in ingest_source(service.source, NOW, "6d")) == 1
        assert sum(day.runs for day in ingest_source(service.source, NOW, "6d")) == 0
    assert read_stored_rows()["signals"].to_list() == [["low_score"]]


def test_late_rating_in_a_later_file_reaches_the_stored_run():
    write_run()
    ingest_source("in", NOW)
    attributes = [{"key": key, "value": {"stringValue": value}} for key, value in build_rating_attributes("0").items()]
    timestamp_ns = int((RUN_TIME + timedelta(days=4)).timestamp()) * 10**9
    log = {"traceId": TRACE_ID, "timeUnixNano": str(timestamp_ns), "attributes": attributes}
    Path("in/logs.jsonl").write_text(json.dumps({"resourceLogs": [{"scopeLogs": [{"logRecords": [log]}]}]}))
    assert [day.day for day in ingest_source("in", NOW)] == [RUN_TIME.date()]
    assert read_stored_rows()["signals"].to_list() == [["low_score"]]


def test_day_that_may_be_beyond_retention_is_not_complete(monkeypatch):
    oldest_time = RUN_TIME - timedelta(days=40)
    settings = load_settings(
        sources=["langfuse://"], mine={"since": "5d", "until": str(oldest_time.date() + timedelta(days=2))}
    )
    with run_fake_service(FakeLangfuse(write_run(started_at=oldest_time)), monkeypatch):
        days = ingest_pending_days(settings.ingest_settings, now=NOW)
    # The oldest day with runs may be partial, but it shows that the later days are served.
    assert [(day.runs, day.complete) for day in days] == [(0, False), (0, False), (1, False), (0, True), (0, True)]
