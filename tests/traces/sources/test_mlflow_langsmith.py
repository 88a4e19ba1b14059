from datetime import timedelta
from uuid import UUID

import pytest

from curation import CurationError, read_runs
from curation.traces.sources import http, langsmith, mlflow
from curation.traces.trace_urls import build_trace_url, resolve_trace_url_template
from curation.traces.window import Window
from tests.support.langsmith_service import PROJECT_ID, TENANT_ID, FakeLangSmith, build_langsmith_runs
from tests.support.mlflow_service import FakeMlflow, build_mlflow_traces
from tests.support.paths import RECORDED_DIRECTORY
from tests.support.reading import read_all_runs
from tests.support.recorded_spans import load_recorded_spans, summarize_recorded_runs, summarize_runs
from tests.support.services import load_flat_spans, run_fake_service
from tests.support.traffic import NOW, build_trace, write_traces

START_TIME = NOW - timedelta(hours=3)


def create_mlflow(spans):
    return FakeMlflow(build_mlflow_traces(spans))


def create_langsmith(spans):
    return FakeLangSmith(build_langsmith_runs(spans))


parametrize_services = pytest.mark.parametrize("create_service", [create_mlflow, create_langsmith])


@pytest.fixture
def spans(tmp_path):
    traces = [
        build_trace("tool_model_retry", "A window seat", 1, START_TIME),
        build_trace("clean", "An aisle seat", 2, START_TIME - timedelta(days=3)),
        build_trace("clean", "A middle seat", 3, START_TIME - timedelta(days=900)),
    ]
    return load_flat_spans(write_traces(tmp_path / "traces.jsonl", traces))


def read_prompts(source, since="all"):
    return sorted(run.prompt for run in read_runs(source, since=since))


@parametrize_services
@pytest.mark.parametrize("name", ["2.85.0-v5", "0.8.1-v1"])
def test_recordings_yield_identical_runs_despite_paging_and_throttling(
    create_service, name, monkeypatch, sleep_durations
):
    path = RECORDED_DIRECTORY / f"{name}.jsonl.gz"
    with run_fake_service(create_service(load_recorded_spans(path)), monkeypatch) as service:
        service.max_page_size, service.empty_pages = 20, True
        service.override_response = lambda number: (429, {}, {"retry-after": 7}) if number % 5 == 3 else None
        assert summarize_runs(service.source) == summarize_recorded_runs(path)
    assert set(sleep_durations) == {7}


@parametrize_services
def test_window_selects_runs(create_service, spans, monkeypatch):
    with run_fake_service(create_service(spans), monkeypatch) as service:
        assert read_prompts(service.source, "2d") == ["A window seat"]
        assert read_prompts(service.source, "5d") == ["A window seat", "An aisle seat"]
        assert read_prompts(service.source) == ["A middle seat", "A window seat", "An aisle seat"]


def test_mlflow_window_is_half_open(spans, monkeypatch):
    start_time = min(span.start for span in spans if int(span.trace_id, 16) == 1)
    with run_fake_service(create_mlflow(spans), monkeypatch) as service:
        windows = Window(start_time - timedelta(hours=1), start_time), Window(start_time, NOW)
        assert [len(list(mlflow.fetch_records(service.source, window))) for window in windows] == [0, 1]


@parametrize_services
@pytest.mark.parametrize(
    ("failure", "expected_message"),
    [
        ((503, {}, {}), "could not be read completely"),
        ((429, {}, {}), "rate limit is still exceeded"),
        ((403, {"detail": "secret"}, {}), "may read this project"),
        ((200, b"<html>Sign in</html>", {}), "returned an unexpected response body"),
    ],
)
def test_failure_after_first_page_raises_error(create_service, failure, expected_message, spans, monkeypatch):
    with run_fake_service(create_service(spans), monkeypatch) as service:
        service.max_page_size = 1
        service.override_response = lambda number: failure if number > 4 else None
        with pytest.raises(CurationError, match=expected_message) as error_info:
            next(read_runs(service.source, since="all"))
    assert "secret" not in str(error_info.value)


def test_langsmith_cursor_cycle_raises_error_unless_page_is_empty(spans, monkeypatch):
    with run_fake_service(create_langsmith(spans), monkeypatch) as service:
        items = service.runs[:1]
        service.override_response = lambda number: (
            (200, {"items": items, "next_cursor": str(number % 2 if items else 0)}, {})
            if service.requests[-1].method == "POST"
            else None
        )
        with pytest.raises(CurationError, match="same page twice"):
            list(langsmith.fetch_records(service.source, Window(START_TIME, NOW)))
        items = []
        assert list(langsmith.fetch_records(service.source, Window(START_TIME, NOW))) == []


def test_mlflow_reports_finished_trace_without_spans(spans, monkeypatch, caplog):
    with run_fake_service(create_mlflow(spans), monkeypatch) as service:
        del service.data_by_id[service.infos[0]["trace_id"]]
        service.infos.append(service.infos[-1] | {"trace_id": "tr-new", "state": "IN_PROGRESS"})
        assert read_prompts(service.source) == ["A window seat", "An aisle seat"]
    assert caplog.text.count("an MLflow trace without spans") == 1


@pytest.mark.parametrize(
    ("create_service", "source", "environment"),
    [
        (create_mlflow, "mlflow://7", {}),
        (create_mlflow, "mlflow:///Shared/a%20b", {}),
        (create_mlflow, "mlflow://", {"MLFLOW_EXPERIMENT_NAME": "booking"}),
        (create_mlflow, "mlflow://", {"MLFLOW_EXPERIMENT_ID": "7"}),
        (create_langsmith, "langsmith://", {"LANGCHAIN_PROJECT": "booking"}),
    ],
)
def test_project_is_resolved_from_url_or_environment(create_service, source, environment, spans, monkeypatch):
    for name, value in environment.items():
        monkeypatch.setenv(name, value)
    with run_fake_service(create_service(spans), monkeypatch):
        assert read_prompts(source, "2d") == ["A window seat"]


@pytest.mark.parametrize(
    ("create_service", "source", "expected_message"),
    [
        (create_mlflow, "mlflow://8", "has no experiment '8'"),
        (create_mlflow, "mlflow://127.0.0.1:1/booking", "Set MLFLOW_TRACKING_URI"),
        (create_langsmith, "langsmith://hotels", "has no project 'hotels'"),
        (create_langsmith, "langsmith://booking?api_key=x", "Set credentials in the environment"),
    ],
)
def test_invalid_url_raises_actionable_error(create_service, source, expected_message, monkeypatch):
    with run_fake_service(create_service([]), monkeypatch), pytest.raises(CurationError, match=expected_message):
        read_prompts(source)


def test_clients_use_the_sdks_environment_variables(monkeypatch):
    environment = {"MLFLOW_TRACKING_URI": "sqlite:///mlflow.db"}
    monkeypatch.setattr(http, "os", type("os", (), {"environ": environment}))
    with pytest.raises(CurationError, match="start `mlflow server`"):
        mlflow.create_client()
    with pytest.raises(CurationError, match="LANGSMITH_API_KEY"):
        langsmith.create_client()
    environment |= {"MLFLOW_TRACKING_URI": "http://127.0.0.1:1", "MLFLOW_WORKSPACE": "shop"}
    environment |= {"MLFLOW_TRACKING_USERNAME": "a", "MLFLOW_TRACKING_PASSWORD": "b", "MLFLOW_TRACKING_TOKEN": "c"}
    assert mlflow.create_client().headers == {"authorization": "Basic YTpi", "x-mlflow-workspace": "shop"}
    environment |= {"LANGCHAIN_API_KEY": "old", "LANGSMITH_API_KEY": "new", "LANGSMITH_WORKSPACE_ID": "shop"}
    client = langsmith.create_client()  # No request is sent.
    assert client.headers == {"x-api-key": "new", "x-tenant-id": "shop"}
    assert langsmith.get_web_url(client) == "https://smith.langchain.com"
    environment["LANGSMITH_ENDPOINT"] = "https://eu.api.smith.langchain.com/"
    assert langsmith.get_web_url(langsmith.create_client()) == "https://eu.smith.langchain.com"


@pytest.mark.parametrize(
    ("create_service", "expected_path"),
    [
        (create_mlflow, f"/#/experiments/7/traces?selectedEvaluationId=tr-{1:032x}"),
        (create_langsmith, f"/o/{TENANT_ID}/projects/p/{PROJECT_ID}/r/{UUID(int=1)}"),
    ],
)
def test_runs_link_to_their_traces(create_service, expected_path, spans, monkeypatch):
    with run_fake_service(create_service(spans), monkeypatch) as service:
        [run] = read_runs(service.source, since="2d")
        url = build_trace_url(resolve_trace_url_template([service.source]), run.trace_id)
    assert url == service.url + expected_path


@pytest.mark.parametrize(("source", "message"), [("mlflow://[prod] booking", "%5B"), ("langsmith://booking#2", "%23")])
def test_name_with_a_reserved_character_is_rejected_with_its_escape(source, message):
    with pytest.raises(CurationError, match=message):
        read_all_runs(source)
