import errno
import gzip
import json
import os
import sys
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, time, timedelta
from multiprocessing import current_process
from pathlib import Path
from threading import Barrier

import pytest

import curation
from curation import CurationError, load_set
from curation._internal.aws import get_aws_client
from curation._internal.storage import S3Storage
from curation.store.workers import open_worker_pool
from tests.support.mining import get_failure_case_names, mine_golden_set
from tests.support.sets import publish_single_case
from tests.support.store import read_stored_rows
from tests.support.traffic import NOW, build_trace, format_otlp_line, write_daily_traffic, write_traces

MIDNIGHT = datetime.combine(NOW.date() - timedelta(days=5), time(), UTC)


def ingest_by_day(*sources, **options):
    return {day.day: day for day in curation.ingest(sources, **{"now": NOW} | options)}


@pytest.fixture(params=["disk", "s3"])
def store(request):
    return "store" if request.param == "disk" else f"s3://{request.getfixturevalue('bucket')}/store"


def test_repeated_ingest_reads_only_changed_days(tmp_path, store):
    for days_ago in range(3, 13):
        write_daily_traffic(tmp_path / "in", days_ago, run_count=6)
    assert sum(day.runs for day in ingest_by_day("in", store=store).values()) == 60
    assert not ingest_by_day("in", store=store)
    write_daily_traffic(tmp_path / "in", 1, run_count=6)
    assert 1 <= len(ingest_by_day("in", store=store)) <= 3
    assert len(read_stored_rows(store)) == read_stored_rows(store)["trace_id"].n_unique() == 66


def test_mining_the_store_selects_the_same_cases_as_mining_the_files(tmp_path, store):
    for days_ago in range(12):
        write_daily_traffic(tmp_path / "in", days_ago)
    ingest_by_day("in", store=store)
    set_from_files, set_from_store = (
        mine_golden_set("in", size=30, control=5, name="a"),
        mine_golden_set(store=store, size=30, control=5, name="b"),
    )
    assert len(get_failure_case_names(set_from_files)) == 30
    assert set_from_store.manifest.digest == set_from_files.manifest.digest


def test_late_spans_complete_a_trace_that_crosses_midnight(tmp_path):
    spans = build_trace("tool_model_retry", "Book it.", 1, MIDNIGHT - timedelta(milliseconds=5))
    (tmp_path / "in").mkdir()
    earlier_line = format_otlp_line(build_trace("clean", "Hello", 2, MIDNIGHT - timedelta(days=3)))
    (tmp_path / "in/a.gz").write_bytes(gzip.compress((earlier_line + format_otlp_line(spans[:2])).encode()))
    ingest_by_day("in")
    assert read_stored_rows()["attempts"].to_list() == [1, None]
    write_traces(tmp_path / "in/late.jsonl", [spans[2:]])
    ingest_by_day("in")
    assert read_stored_rows()["attempts"].to_list() == [1, 2]

    (tmp_path / "in/a.gz").unlink()
    ingest_by_day("in")
    assert read_stored_rows()["attempts"].to_list() == [1, 2], "runs pruned from the source must remain stored"


@pytest.mark.parametrize("has_root_span", [True, False])
def test_next_days_file_rereads_a_day_only_if_a_trace_may_have_started_then(tmp_path, has_root_span):
    (tmp_path / "in").mkdir()
    write_traces(tmp_path / "in/a.jsonl", [build_trace("clean", "Hello", 1, MIDNIGHT - timedelta(hours=12))])
    curation.ingest("in", now=NOW)
    spans = build_trace("clean", "Hello", 2, MIDNIGHT + timedelta(minutes=1))
    write_traces(tmp_path / "in/b.jsonl", [spans if has_root_span else spans[:-1]])
    ingested_days = [result.day for result in curation.ingest("in", now=NOW)]
    assert ingested_days == [MIDNIGHT.date() - timedelta(days=1), MIDNIGHT.date()][has_root_span:]


@pytest.fixture
def service(tmp_path, monkeypatch):
    """A user-defined source with one run per day, which can be set to fail partway through a day."""

    class Service:
        failure_day, requested_days = None, []

        @classmethod
        def fetch(cls, url, window):
            day = (window.since + timedelta(hours=12)).date()
            cls.requested_days.append(day)
            yield json.loads(
                format_otlp_line(build_trace("clean", "Hi", day.toordinal(), datetime.combine(day, time(0, 0, 1), UTC)))
            )
            if day == cls.failure_day:
                raise ConnectionError("gone")

    monkeypatch.setitem(sys.modules, "custom_service", Service)
    monkeypatch.setenv("CURATION_SCHEMES", '{"custom": "custom_service:fetch"}')
    return Service


def test_day_is_complete_only_after_full_read_and_late_span_deadline(service):
    today = NOW.date()
    service.failure_day = today - timedelta(days=3)
    with pytest.raises(CurationError):
        ingest_by_day("custom://x", since="5d")
    assert len(read_stored_rows()) == 2

    service.failure_day = None
    days = ingest_by_day("custom://x", since="5d")
    assert [(today - day).days for day in days] == [3, 2, 1, 0]
    assert [day.complete for day in days.values()] == [True, True, False, False]
    assert list(ingest_by_day("custom://x", since="5d")) == [today - timedelta(days=1), today]


def test_first_ingest_raises_when_window_has_no_runs(tmp_path):
    write_daily_traffic(tmp_path / "in", 40, run_count=2)
    for _ in range(2):
        with pytest.raises(CurationError, match="--since"):
            ingest_by_day("in")


def test_day_with_truncated_file_is_incomplete(tmp_path):
    compressed_bytes, path = gzip.compress(write_daily_traffic(tmp_path, 5).read_bytes()), tmp_path / "t.gz"
    path.write_bytes(compressed_bytes[: len(compressed_bytes) // 2])
    assert {day.complete for day in ingest_by_day("t.gz").values()} == {False}
    path.write_bytes(compressed_bytes)
    assert {day.complete for day in ingest_by_day("t.gz").values()} == {True} and len(read_stored_rows()) == 24


def test_unreadable_new_files_fail_ingest_but_partial_write_does_not(tmp_path):
    write_daily_traffic(tmp_path / "in", 3, run_count=2)
    ingest_by_day("in")
    Path("in/new.jsonl").write_text('{"resourceSp')
    ingest_by_day("in")
    Path("in/new.jsonl").write_text('{"odd": 1}\n' * 20)
    for _ in range(2):
        with pytest.raises(CurationError, match=r"new\.jsonl:1.*its new files"):
            ingest_by_day("in")


def test_ignored_file_warning_includes_cause_only_for_tables(tmp_path, caplog):
    write_daily_traffic(tmp_path / "in", 3, run_count=2)
    Path("in/README.md").write_text("Our traces\n")
    Path("in/t.csv").write_text("a,b\n1,2\n")
    ingest_by_day("in")
    assert "such as in/README.md; in/t.csv:2: " in caplog.text and "[columns]" in caplog.text


def test_corrupt_day_file_is_reported_and_reingested_after_deletion(tmp_path):
    write_daily_traffic(tmp_path / "in", 3, run_count=1)
    ingest_by_day("in")
    [path] = Path(".curation/store/runs").glob("*.parquet")
    path.write_bytes(b"x" * 50)
    with pytest.raises(CurationError, match=path.name):
        read_stored_rows()
    path.unlink()
    ingest_by_day("in")
    assert len(read_stored_rows()) == 1


def test_worker_pool_runs_jobs_in_process_in_a_daemon(monkeypatch):
    monkeypatch.setattr(current_process(), "daemon", True)
    with open_worker_pool(2, "os") as pool:
        assert pool.submit(os.getpid).result() == os.getpid()


def test_days_past_retention_are_dropped(tmp_path, monkeypatch):
    write_daily_traffic(tmp_path / "in", 20, run_count=2)
    write_daily_traffic(tmp_path / "in", 2, run_count=2)
    ingest_by_day("in")
    monkeypatch.setenv("CURATION_STORE__RETENTION_DAYS", "10")
    ingest_by_day("in")
    assert len(read_stored_rows()) == 2


def test_feedback_added_after_ingest_produces_a_case(tmp_path, monkeypatch):
    monkeypatch.setattr("curation.store.ingest.SAMPLE_PER_DAY", 0)
    Path("curation.toml").write_text('sources = ["t.jsonl"]\n[mine]\ncontrol = 0')
    write_traces(tmp_path / "t.jsonl", [build_trace("clean", "Disliked", 1)])
    ingest_by_day()
    Path("f.jsonl").write_text(json.dumps({"trace_id": f"{1:032x}", "score": 0}))
    assert [case.inputs.prompt for case in mine_golden_set(feedback="f.jsonl").records] == ["Disliked"]


def test_full_disk_reports_error_and_preserves_stored_runs(tmp_path, monkeypatch, cli):
    write_daily_traffic(tmp_path / "in", 2, run_count=2)
    ingest_by_day("in")
    write_daily_traffic(tmp_path / "in", 2, run_count=4)

    def raise_disk_full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr("os.fsync", raise_disk_full)
        result = cli("ingest", "in")
    assert result.code == 2 and "No space left" in result.err and len(read_stored_rows()) == 2
    assert cli("ingest", "in").code == 0 and len(read_stored_rows()) == 4


def test_unreachable_store_error_includes_its_url(tmp_path, monkeypatch, cli):
    write_daily_traffic(tmp_path / "in", 2, run_count=2)
    with monkeypatch.context() as patch:
        patch.setenv("AWS_ENDPOINT_URL_S3", "http://127.0.0.1:9")
        patch.setenv("AWS_MAX_ATTEMPTS", "1")
        get_aws_client.cache_clear()
        result = cli("ingest", "in", "--store", "s3://bucket/store")
    get_aws_client.cache_clear()
    assert result.code == 2 and "s3://bucket/store" in result.err and "cannot be reached" in result.err


def test_concurrent_s3_publishers_get_distinct_versions(bucket):
    repository_url, barrier = f"s3://{bucket}/sets", Barrier(3, timeout=120)
    with ThreadPoolExecutor(3) as pool:
        published_sets = list(
            pool.map(lambda prompt: publish_single_case(prompt, out=repository_url, before_writing=barrier.wait), "abc")
        )
    assert sorted(golden_set.manifest.version for golden_set in published_sets) == [1, 2, 3]
    assert (
        "".join(
            load_set(f"{repository_url}/{golden_set.label}").records[0].inputs.prompt for golden_set in published_sets
        )
        == "abc"
    )


def test_interrupted_s3_publish_is_invisible_until_next_publish_completes_it(bucket, monkeypatch):
    repository_url, write_object = f"s3://{bucket}/sets", S3Storage.write

    def interrupt_cases_write(self, key, content, **conditions):
        if key.endswith("cases.parquet"):
            raise KeyboardInterrupt
        write_object(self, key, content, **conditions)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(S3Storage, "write", interrupt_cases_write)
        publish_single_case("first", out=repository_url)
    with pytest.raises(CurationError, match="no set"):
        load_set(f"{repository_url}/s")
    assert publish_single_case("second", out=repository_url).label == "s@v2"
    assert load_set(f"{repository_url}/s/v1").records[0].inputs.prompt == "first"


def test_pulled_copy_loads_locally_and_rejects_publishing(bucket, cli, monkeypatch):
    repository_url = f"s3://{bucket}/sets"
    publish_single_case("first", out=repository_url)
    publish_single_case("second", out=repository_url)
    monkeypatch.setenv("CURATION_HOME", repository_url)
    assert cli("pull", "s@v1").code == cli("pull", "s@v1").code == 0
    assert (load_set("s@v1").location, load_set("s").label) == ("golden_sets/s", "s@v2")
    with pytest.raises(CurationError, match=f"pulled copy of {repository_url}"):
        publish_single_case("third")


def test_evaluating_s3_set_writes_results_and_baseline_to_s3(bucket, cli, monkeypatch):
    repository_url = f"s3://{bucket}/sets"
    publish_single_case("first", out=repository_url)
    monkeypatch.setenv("CURATION_RESULTS", f"s3://{bucket}/results")
    assert curation.evaluate(f"{repository_url}/s@v1", lambda inputs: 1).path.startswith(f"s3://{bucket}/results/")
    assert f"{repository_url}/s/baseline.json" in cli("baseline").out
    assert curation.evaluate(f"{repository_url}/s@v1", lambda inputs: 1).gate.baseline


def test_ingest_logs_trace_with_malformed_attributes(tmp_path, caplog):
    traces = [build_trace("tool_model_retry", "Book it.", number) for number in (1, 2)]
    traces[1][0]["attributes"][0] = {"name": "no key"}
    write_traces(tmp_path / "in/a.jsonl", traces)
    ingest_by_day("in")
    assert len(read_stored_rows()) == 1
    assert caplog.text.count("Skipped in/a.jsonl:2: a trace that starts here") == 1
