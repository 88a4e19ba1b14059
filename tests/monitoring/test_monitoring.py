import json
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
from pydantic import BaseModel
from pydantic_ai import Agent, ToolOutput
from pydantic_evals.evaluators import MaxToolCalls

import curation
from curation._internal.storage import open_storage
from curation.monitoring.api import acknowledge, monitor
from curation.monitoring.scores import ScoreStore
from curation.settings import load_settings
from curation.store.run_store import RunStore
from tests.support.bedrock import build_structured_output, generate_example, get_output_schema
from tests.support.monitoring import (
    FIRST_DAY,
    build_clean_runs,
    build_retried_runs,
    get_check_time,
    monitor_and_acknowledge,
    store_day,
)

JUDGE_MODEL = "global.anthropic.claude-sonnet-4-5-20250929-v1:0"


class Reply(BaseModel):
    text: str


def read_run_scores(day):
    return list(
        ScoreStore(open_storage(".curation/store")).read_since(FIRST_DAY)[get_check_time(day).date()].runs.values()
    )


@pytest.fixture
def custom_eval_settings(monkeypatch):
    """Register a user module with evaluators and an agent that must never run, and return its `[eval]` settings."""

    def is_polite(ctx):
        return ctx.output.text != "Go away"

    module = SimpleNamespace(
        agent=Agent(name="desk", output_type=ToolOutput(Reply)), checks=[is_polite, MaxToolCalls(3)]
    )
    monkeypatch.setitem(sys.modules, "user_module", module)
    return {"target": "user_module:agent", "evaluators": ["user_module:checks"]}


def test_shift_alerts_once_per_occurrence():
    alerts = []
    for day, retried_count in enumerate([10, 10, 10, 10, 70, 70, 70, 10, 70]):
        store_day(day, build_retried_runs(retried_count) + build_clean_runs(100 - retried_count))
        alerts += [(day, alert.kind) for alert in monitor_and_acknowledge(day)]
    assert alerts == [(4, "shift"), (8, "shift")]


def test_alert_is_returned_until_acknowledged_on_s3(bucket):
    settings = load_settings(store={"location": f"s3://{bucket}/store"}, results=f"s3://{bucket}/results")
    for day, retried_count in enumerate([5, 5, 5, 45, 5]):
        store_day(
            day, build_retried_runs(retried_count) + build_clean_runs(50 - retried_count), settings.store.location
        )
    first_result = monitor(settings, now=get_check_time(3))
    assert [alert.kind for alert in first_result.alerts] == ["shift"]
    assert "shifted" in first_result.markdown
    assert b"mean attempts rose" in open_storage(settings.results).read(first_result.report.rpartition("/")[2])
    assert monitor(settings, now=get_check_time(4)).alerts == first_result.alerts, (
        "the alert must persist after the shift ends"
    )
    acknowledge(settings, first_result.alerts)
    assert not monitor(settings, now=get_check_time(4)).alerts


def test_evaluation_runs_and_unknown_attempts_are_excluded_from_shifts():
    for day in range(4):
        store_day(day, build_retried_runs(5) + build_clean_runs(45) + build_clean_runs(500 * (day < 3), attempts=None))
    store_day(4, build_retried_runs(5) + build_clean_runs(45) + build_retried_runs(200, from_evaluation=True))
    assert not monitor_and_acknowledge(4)
    store_day(5, build_retried_runs(50, from_evaluation=True))
    assert not monitor_and_acknowledge(50, monitor={"sample": 5}), "the history contains only evaluation runs"


def test_new_clusters_alert_once_and_single_failure_is_ignored():
    for day in range(10):
        store_day(day, build_retried_runs(12) + build_clean_runs(188))
    store_day(
        10,
        new_runs := build_retried_runs(12)
        + build_retried_runs(1, "pay")
        + build_retried_runs(8, "<!here>")
        + build_retried_runs(9, topic="bag")
        + build_clean_runs(400),
    )
    signature_alert, topic_alert = monitor_and_acknowledge(10)
    assert (signature_alert.kind, topic_alert.kind) == ("new_cluster", "new_cluster")
    assert signature_alert.body.startswith("8 runs failed")
    assert topic_alert.body.startswith(("8 runs on one topic", "9 runs on one topic"))
    assert not any(
        word in str([a.title + a.body for a in (signature_alert, topic_alert)]) for word in ("<", "suitcase", "sold")
    )
    store_day(11, new_runs)
    assert not monitor_and_acknowledge(11)


def test_uncovered_alert_resets_after_new_version_covers_failures():
    store_day(0, build_retried_runs(12) + build_clean_runs(20))
    curation.mine(now=get_check_time(0))
    assert not monitor_and_acknowledge(0)
    store_day(1, build_retried_runs(6) + build_retried_runs(6, "pay") + build_clean_runs(20))
    [alert] = monitor_and_acknowledge(1)
    assert (alert.kind, alert.title) == ("uncovered", "desk: desk@v1 does not cover 25% of recent failures")
    assert not monitor_and_acknowledge(1)
    curation.mine(now=get_check_time(1))
    assert not monitor_and_acknowledge(1)
    store_day(
        2,
        build_retried_runs(6) + build_retried_runs(6, prompt="What do I owe in tax this year?") + build_clean_runs(20),
    )
    [repeated_alert] = monitor_and_acknowledge(2)
    assert "6 had a request unlike every case" in repeated_alert.body


def test_fixed_group_alerts_once_per_return():
    alerts = []
    for day, retried_count in [(0, 30), (8, 0), (9, 6), (10, 6), (20, 0), (30, 0), (31, 6)]:
        store_day(day, build_retried_runs(retried_count) + build_clean_runs(60 - retried_count))
        if day in (0, 10):  # The monitor sees the fix and the return before any version does.
            curation.mine(now=get_check_time(day))
        alerts += [(day, alert) for alert in monitor_and_acknowledge(day) if alert.kind != "shift"]
    assert [(day, alert.kind) for day, alert in alerts] == [(9, "regressed"), (31, "regressed")]
    [group] = curation.list_failures()
    assert group.status == "regressed"
    assert f"curation failures desk --group {group.id}" in alerts[0][1].body
    assert "sold out" not in alerts[0][1].title + alerts[0][1].body


def test_sample_failure_rate_is_unbiased():
    store_day(0, build_retried_runs(200) + build_clean_runs(1800))  # two in three of the runs with content are failures
    monitor_and_acknowledge(0, monitor={"sample": 100})
    assert len(read_run_scores(0)) == 100
    failed_trace_ids = {f"{n + 1:032x}" for n in range(200)}
    assert 3 <= sum(run.trace_id in failed_trace_ids for run in read_run_scores(0)) <= 18


def test_pass_rate_drop_alerts_and_failed_runs_become_cases(custom_eval_settings):
    for day in range(4):
        store_day(day, build_clean_runs(15, "Go away") + build_clean_runs(15) if day == 3 else build_clean_runs(30))
        alerts = monitor_and_acknowledge(day, monitor={}, eval=custom_eval_settings)
    assert [alert.title for alert in alerts] == ["desk: is_polite fell from 100% to 50%"]
    assert {run.statuses["MaxToolCalls"] for run in read_run_scores(3)} == {"errored"}, (
        "missing spans must not fail the axis"
    )
    [mining_result] = curation.mine(now=get_check_time(3))
    failures = [case.metadata for case in mining_result.golden.records if case.metadata.stratum == "failure"]
    assert {(*case.reasons, case.observed_output["text"]) for case in failures} == {("live_score", "Go away")}


def test_runs_are_judged_once_and_only_judge_failures_are_flagged(bedrock):
    def respond_with_verdicts(request):
        is_passing = "Go away" not in json.dumps(request["messages"])
        return build_structured_output(
            request,
            {name: {"reason": "So.", "pass": is_passing} for name in generate_example(get_output_schema(request))},
        )

    bedrock.responder = respond_with_verdicts
    store_day(0, build_clean_runs(2, "Go away") + build_clean_runs(4, duration_s=999))
    settings = load_settings(eval={"judge_model": JUDGE_MODEL})
    bedrock.inject_fault("AccessDeniedException", times=6)
    assert "6 runs got no verdict" in monitor(settings, now=get_check_time(0)).problems[0]
    assert not RunStore(".curation/store").read_state().flagged
    for _ in range(2):
        assert not monitor(settings, now=get_check_time(0)).problems
    assert len(bedrock.requests) == 12
    assert sorted(RunStore(".curation/store").read_state().flagged["live_score"]) == [f"{1:032x}", f"{2:032x}"]


def test_cost_cap_is_shared_by_all_checks_of_one_day(bedrock):
    store_day(0, build_clean_runs(30))
    options = {"eval": {"judge_model": JUDGE_MODEL}, "monitor": {"max_cost_usd": 0.02}}
    monitor_and_acknowledge(0, **options)
    assert 0 < (request_count := len(bedrock.requests)) < 30
    monitor_and_acknowledge(0, **options)
    assert len(bedrock.requests) == request_count
    assert 0 < ScoreStore(open_storage(".curation/store")).read_since(FIRST_DAY)[FIRST_DAY].spent_usd <= 0.02
    monitor_and_acknowledge(1, **options)
    assert len(bedrock.requests) > request_count


def test_expired_scores_are_pruned_and_newer_state_format_is_rejected():
    store_day(0, build_clean_runs(3))
    monitor_and_acknowledge(0, monitor={})
    assert len(read_run_scores(0)) == 3
    monitor_and_acknowledge(9, store={"retention_days": 7})
    assert not ScoreStore(open_storage(".curation/store")).read_since(FIRST_DAY)
    Path(".curation/store/monitor/alerts.json").write_text('{"format": 2}')
    with pytest.raises(curation.CurationError, match="Upgrade"):
        monitor_and_acknowledge(9)
