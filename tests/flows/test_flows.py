import errno
import json
import threading
from dataclasses import replace
from datetime import timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from curation.flows import days
from curation.flows import mine as mining
from curation.flows.attempts import is_retryable
from curation.flows.backfill import backfill
from curation.flows.evaluate import GateNotPassedError, evaluate, evaluate_set
from curation.flows.ingest import ingest
from curation.flows.mine import mine
from curation.flows.monitor import monitor, send_alert
from prefect.artifacts import Artifact
from prefect.blocks.notifications import CustomWebhookNotificationBlock
from prefect.blocks.system import Secret
from prefect.events.worker import EventsWorker
from prefect.logging.handlers import APILogWorker
from prefect.settings import PREFECT_API_URL, temporary_settings

from curation import CurationError, load_set
from curation.errors import TransientError, translate_os_errors
from curation.evaluation.gate.storage import read_baseline
from curation.sets.cases import Recording
from curation.sets.publish import publish_version
from curation.sets.repository import SetRepository
from curation.traces.sources.http import ApiClient
from tests.support.paths import ROOT
from tests.support.sets import publish_single_case
from tests.support.store import read_stored_rows
from tests.support.traffic import NOW, build_trace, write_daily_traffic, write_traces

TODAY = NOW.date()
AGENT_MODULE = "curation.demo.agent"


def get_past_date(day_count):
    return TODAY - timedelta(days=day_count)


@pytest.fixture(scope="module", autouse=True)
def prefect_connection(prefect_server):
    with temporary_settings({PREFECT_API_URL: str(prefect_server.base_url).rstrip("/")}):
        yield
        APILogWorker.drain_all()
        EventsWorker.drain_all()


@pytest.fixture(autouse=True)
def zero_retry_delay(monkeypatch):
    for task in (days.find_days, days.ingest_day, mining.publish_sets, evaluate_set, send_alert):
        monkeypatch.setattr(task, "retry_delay_seconds", 0)


@pytest.fixture
def events(monkeypatch):
    emitted_events = []
    monkeypatch.setattr(
        "curation.flows.alerts.emit_event", lambda name, _, payload: emitted_events.append((name, payload))
    )
    return emitted_events


@pytest.fixture
def endpoint():
    """Fake HTTP server that responds with `status` and `response_body`, and records each request in `requests`."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            server.requests.append((self.headers, self.rfile.read(int(self.headers.get("content-length", 0))).decode()))
            self.send_response(server.status)
            self.send_header("content-length", len(server.response_body))
            self.end_headers()
            self.wfile.write(server.response_body)

        do_GET = do_POST

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.requests, server.status, server.response_body, server.url = (
            [],
            200,
            b"",
            f"http://127.0.0.1:{server.server_port}",
        )
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def webhook(endpoint, monkeypatch):
    block = CustomWebhookNotificationBlock(
        name="team", url=endpoint.url, json_data={"title": "{{subject}}", "body": "{{body}}"}
    )
    block.save("team", overwrite=True)
    monkeypatch.setenv("CURATION_FLOWS__NOTIFY", '["custom-webhook/team"]')
    return endpoint


def test_published_event_is_emitted_once_if_the_task_fails_after_publishing(tmp_path, monkeypatch, events):
    pending_errors, create_artifact = [ConnectionError()], mining.publish_artifact

    def create_artifact_or_fail(*arguments):
        if pending_errors:
            raise pending_errors.pop()
        create_artifact(*arguments)

    monkeypatch.setattr(mining, "publish_artifact", create_artifact_or_fail)
    write_daily_traffic(tmp_path / "in", 0)
    [summary] = mine(["in"], name="Flow_Set")
    assert summary["is_new"] and summary["cases"] == len(load_set("Flow_Set@v1").records) > 0
    assert "From runs to cases" in Artifact.get("mine-flow-set").data
    assert not mine(["in"], name="Flow_Set")[0]["is_new"]
    assert events == [("curation.set.published", {"set": "Flow_Set@v1"})]


def test_invalid_input_fails_flow_without_retry(monkeypatch):
    monkeypatch.setattr(mining.publish_sets, "retry_delay_seconds", 600)
    with pytest.raises(CurationError, match="nowhere"):
        mine(["nowhere"])


@pytest.mark.parametrize("error_number, expected", [(errno.ENOSPC, True), (errno.ENOENT, False)])
def test_a_full_disk_is_retried_and_a_missing_file_is_not(error_number, expected):
    with pytest.raises(CurationError) as exception_info, translate_os_errors():
        raise OSError(error_number, "credentials have expired")
    assert is_retryable(exception_info.value) is expected


@pytest.mark.parametrize("status, expected", [(429, True), (503, True), (401, False)])
def test_http_429_and_503_are_retryable_and_401_is_not(endpoint, monkeypatch, status, expected):
    monkeypatch.setattr("curation.traces.sources.http.sleep", lambda _: None)
    endpoint.status = status
    with pytest.raises(CurationError) as exception_info:
        ApiClient("Service", endpoint.url, {}, "URL", "KEY").send_request("GET", "spans", dict)
    assert isinstance(exception_info.value, TransientError) is is_retryable(exception_info.value) is expected


def test_a_failed_gate_fails_the_flow_and_notifies(webhook):
    with pytest.raises(GateNotPassedError, match="attempts"):
        evaluate(str(ROOT / "golden_sets/booking/v1"), f"{AGENT_MODULE}:agent", f"{AGENT_MODULE}:make_deps")
    assert "attempts" in Artifact.get("gate-booking").data
    [(_, message)] = webhook.requests
    assert "booking@v1: fail" in json.loads(message)["body"]


def test_first_run_is_the_baseline_until_one_is_accepted(cli, monkeypatch):
    monkeypatch.setenv("CURATION_EVAL__TARGET", "builtins:repr")
    assert evaluate() is None, "there is no set yet"
    publish_single_case("first")
    assert evaluate()["baseline"] is None
    assert evaluate()["baseline"] == ".curation/results/first-runs/s.json"
    assert cli("baseline").code == 0
    assert evaluate()["baseline"] == "golden_sets/s/baseline.json"
    assert evaluate("another@v1", skip_other_sets=True) is None


def test_scheduled_run_adds_new_cases_to_the_baseline_even_in_ci(cli, monkeypatch):
    monkeypatch.setenv("CI", "true")
    monkeypatch.setenv("CURATION_EVAL__TARGET", "builtins:repr")
    publish_single_case("first")
    evaluate()
    golden_set = load_set("s")
    new_case = golden_set.records[0].model_copy(update={"name": "b"})
    recordings = golden_set.recordings | {"b": Recording(case="b")}
    next_set = replace(golden_set, records=[*golden_set.records, new_case], recordings=recordings)
    publish_version(SetRepository("golden_sets"), "s", lambda draft: replace(draft, golden=next_set), lambda *_: "")
    assert read_baseline(evaluate()["baseline"]).cases.keys() == {"a", "b"}
    assert "Added 1 new case" in Artifact.get("gate-s").data


def test_expired_credentials_are_retried_then_fail_without_data_loss(
    tmp_path, bucket, endpoint, monkeypatch, new_clients, caplog
):
    from curation._internal.aws import get_aws_client

    monkeypatch.setenv("CURATION_STORE__LOCATION", store := f"s3://{bucket}/store")
    write_daily_traffic(tmp_path / "in", 3, run_count=2)
    ingest(["in"])
    write_daily_traffic(tmp_path / "in", 1, run_count=2)
    Secret(value="secret-token").save("aws-token", overwrite=True)
    endpoint.status, endpoint.response_body = (
        400,
        b"<Error><Code>ExpiredToken</Code><Message>secret-token</Message></Error>",
    )
    with monkeypatch.context() as patch, pytest.raises(CurationError, match="credentials have expired"):
        patch.setenv("AWS_ENDPOINT_URL_S3", endpoint.url)
        patch.setenv("AWS_MAX_ATTEMPTS", "1")
        patch.setenv("AWS_SESSION_TOKEN", "replaced")
        patch.setenv("CURATION_FLOWS__SECRETS", '{"AWS_SESSION_TOKEN": "aws-token"}')
        ingest(["in"])
    assert [headers["x-amz-security-token"] for headers, _ in endpoint.requests] == ["secret-token"] * 4
    assert "credentials have expired" in caplog.text and "secret-token" not in caplog.text
    get_aws_client.cache_clear()
    assert len(read_stored_rows(store)) == 2
    ingest(["in"])
    assert len(read_stored_rows(store)) == 4


def test_expired_bedrock_credentials_are_retried(bedrock, monkeypatch):
    publish_single_case("first")
    bedrock.inject_fault("ExpiredTokenException")
    summary = evaluate("s", "builtins:repr", judge_model="global.anthropic.claude-sonnet-4-5-20250929-v1:0")
    assert summary["verdict"] == "pass" and len(bedrock.requests) > 1


def test_backfill_supports_dry_run_and_publish_as_of(tmp_path, events):
    for days_ago in (3, 6):
        write_daily_traffic(tmp_path / "in", days_ago)
    assert len(backfill(get_past_date(8), TODAY, ["in"], dry_run=True)["would_read"]) >= 2
    assert not Path(".curation/store").exists()
    [as_of_summary] = backfill(get_past_date(8), TODAY, ["in"], publish_as_of=get_past_date(5))["sets"]
    assert load_set(as_of_summary["folder"]).manifest.funnel[1].kept == 24
    assert [path.name for path in Path("golden_sets").iterdir()] == ["as-of"] and not events
    assert backfill(get_past_date(8), TODAY, ["in"])["runs"] == 0
    assert backfill(get_past_date(8), TODAY, ["in"], again=True)["runs"] == 48


def test_backfill_rejects_expired_days_and_local_paths_on_remote_dask(monkeypatch):
    with pytest.raises(CurationError, match="retention_days"):
        backfill(get_past_date(100), TODAY, ["in"])
    monkeypatch.setenv("CURATION_FLOWS__DASK", "tcp://127.0.0.1:8786")
    with pytest.raises(CurationError, match="on S3"):
        backfill(get_past_date(1), TODAY, ["in"])


def test_alert_is_resent_only_until_delivered(tmp_path, monkeypatch, webhook, events):
    monkeypatch.setenv("CURATION_SOURCES", '["in"]')
    monkeypatch.setenv("CURATION_MONITOR__SAMPLE", "0")
    for day in range(1, 6):
        failure_count = 50 if day == 1 else 3
        timestamp = NOW - timedelta(days=day)
        scenarios = ["output_validation_retry"] * failure_count + ["clean"] * (60 - failure_count)
        write_traces(
            tmp_path / f"in/{day}.jsonl",
            [build_trace(scenario, "Hi", 100 * day + index, timestamp) for index, scenario in enumerate(scenarios)],
        )
    webhook.status = 500
    with pytest.raises(CurationError, match="custom-webhook/team"):
        monitor()
    webhook.status = 200
    webhook.requests.clear()
    events.clear()
    assert monitor()["alerts"] > 0 == monitor()["alerts"]
    assert [json.loads(body)["title"] for _, body in webhook.requests] == [payload["title"] for _, payload in events]
    assert any("retry rate" in payload["title"].lower() for _, payload in events)
    assert Artifact.get("monitor").data


def test_a_failing_monitor_alerts_once_for_each_cause_and_again_after_it_recovers(tmp_path, monkeypatch, webhook):
    monkeypatch.setenv("CURATION_MONITOR__SAMPLE", "0")
    write_daily_traffic(tmp_path / "in", 1, run_count=1)
    notification_counts = []
    for source in ("nowhere", "nowhere", "elsewhere", "in", "elsewhere"):
        monkeypatch.setenv("CURATION_SOURCES", json.dumps([source]))
        monitor(return_state=True)
        notification_counts.append(len(webhook.requests))
    assert notification_counts == [1, 1, 2, 2, 3]
