import json
from datetime import date, timedelta
from pathlib import Path

import numpy as np
import pytest

from curation.monitoring.alerts import strip_markup
from curation.monitoring.shift import DailyCounts, find_shifts
from curation.settings import MonitorSettings
from tests.support.browser import chromium_page  # noqa: F401
from tests.support.monitoring import FIRST_DAY, simulate_day
from tests.support.traffic import NOW, build_trace, write_traces

MIN_SHIFT = MonitorSettings().min_shift
STEADY_TRAFFIC_PROFILES = [(15, 1.1), (60, 1.3), (500, 1.1), (500, 1.6), (5000, 1.2)]  # (runs per day, mean attempts)


def count_false_alerts(seed, runs_per_day, mean, group_count=1):
    """Return the number of alerts in 30 days of hourly checks on steady traffic, after 14 days of history."""
    rng, alert_count, last_alert_day = np.random.default_rng(seed), 0, date.min
    days = [hours[-1] for day_index in range(14) if (hours := simulate_day(rng, day_index, runs_per_day, mean))]
    for day_index in range(14, 44):
        for partial_day in (hours := simulate_day(rng, day_index, runs_per_day, mean)):
            # For speed, skip detection unless some window has at least half of the minimum increase or of a doubling.
            observed_days = [*days, partial_day]
            rates = [
                sum(d.total for d in window) / sum(d.run_count for d in window)
                for window in (days, *(observed_days[-n:] for n in (1, 2, 3, 7)))
            ]
            if (max(rates[1:]) - rates[0] > MIN_SHIFT / 2 or rates[3] > 1.5 * rates[0]) and any(
                not s.end_date and s.start_date > last_alert_day
                for s in find_shifts(observed_days, MIN_SHIFT, group_count=group_count, detect_doubling=True)
            ):
                alert_count, last_alert_day = alert_count + 1, partial_day.day
        days += hours[-1:]
    return alert_count


def measure_hours_to_alert(seed, runs_per_day=500, shifted_mean=1.5, group_count=1):
    rng = np.random.default_rng(seed)
    days = [simulate_day(rng, day_index, runs_per_day, 1.1)[-1] for day_index in range(14 + seed % 7)]
    hourly_counts = enumerate(simulate_day(rng, len(days), runs_per_day, shifted_mean), 1)
    shifts_by_hour = (
        (hour, find_shifts([*days, partial_day], MIN_SHIFT, group_count=group_count, detect_doubling=True))
        for hour, partial_day in hourly_counts
    )
    return next((hour for hour, shifts in shifts_by_hour if any(not shift.end_date for shift in shifts)), None)


def build_daily_counts(means, runs_per_day=500):
    return [
        DailyCounts(
            FIRST_DAY + timedelta(days=day_index),
            runs_per_day,
            retry_count := round(runs_per_day * (mean - 1)),
            2 * retry_count,
        )
        for day_index, mean in enumerate(means)
    ]


def test_shift_from_1_1_to_1_5_is_detected_within_one_day():
    assert sum(measure_hours_to_alert(seed) is not None for seed in range(40)) >= 38


def test_false_alert_rate_is_below_one_per_month_for_five_groups():
    assert sum(count_false_alerts(seed, *group) for seed, group in enumerate(STEADY_TRAFFIC_PROFILES * 2)) < 2


def test_z_threshold_increases_with_group_count():
    marginal_series, significant_series = (
        build_daily_counts([1.2] * 14 + [mean], runs_per_day=5000) for mean in (1.42, 1.7)
    )
    assert find_shifts(marginal_series, MIN_SHIFT, group_count=5) and not find_shifts(
        marginal_series, MIN_SHIFT, group_count=16
    )
    assert find_shifts(significant_series, MIN_SHIFT, group_count=100)


def test_high_volume_increase_is_detected_after_one_day_but_not_one_hour():
    baseline_days, day = build_daily_counts([1.2] * 14, runs_per_day=50_000), FIRST_DAY + timedelta(days=14)
    assert not find_shifts([*baseline_days, DailyCounts(day, 2000, 1000, 2000)], MIN_SHIFT)
    assert find_shifts([*baseline_days, DailyCounts(day, 50_000, 25_000, 50_000)], MIN_SHIFT)


def test_increase_below_min_shift_is_ignored_at_high_volume():
    assert not find_shifts(build_daily_counts([1.02] * 20 + [1.1] * 5, runs_per_day=10**6), MIN_SHIFT)


def test_large_shift_is_detected_at_low_volume():
    assert find_shifts(build_daily_counts([1.1] * 14 + [2.4] * 2, runs_per_day=10), MIN_SHIFT)


@pytest.mark.parametrize(
    ("means", "expected"),
    [
        ([1.1] * 7 + [1.5] * 35, [(7, False)]),
        ([1.1] * 7 + [1.5] * 3 + [1.1] + [1.5], [(7, True), (11, False)]),
        ([1.1] * 7 + [1.5] * 5 + [3], [(7, False), (12, False)]),
        ([2.4] * 10 + [1.1] * 4 + [2.4], [(14, False)]),
        ([1.5] * 10 + [1.1] + [1.5] * 3, []),
    ],
    ids=["persistent", "recurring", "second_increase", "regression_after_improvement", "temporary_decrease"],
)
def test_each_increase_produces_one_shift(means, expected):
    assert [
        ((s.start_date - FIRST_DAY).days, bool(s.end_date)) for s in find_shifts(build_daily_counts(means), MIN_SHIFT)
    ] == expected


def test_strip_markup_removes_links_mentions_and_emphasis():
    assert (
        strip_markup("<!channel> *a* _b_ @c https://d.example book_seat")
        == "channel a b c https d.\u200bexample book_seat"
    )


@pytest.fixture
def shifted_traffic(tmp_path):
    """Six days on which one run in ten retries, then two on which nearly all do."""
    for days_ago in range(1, 9):
        started_at = NOW - timedelta(days=days_ago)
        scenarios = ["tool_model_retry" if n < (27 if days_ago < 3 else 3) else "clean" for n in range(30)]
        write_traces(
            tmp_path / f"in/{days_ago}.jsonl",
            [build_trace(s, "Hi", days_ago * 100 + n, started_at) for n, s in enumerate(scenarios)],
        )


@pytest.mark.usefixtures("shifted_traffic")
def test_drift_output_matches_for_files_and_store_and_exits_1_on_finding(cli):
    result = cli("drift", "in")
    assert (result.code, result.out.count("shifted")) == (1, 2)
    assert "mean attempts rose from 1.10 to 1.90" in result.out
    assert cli("drift", "in", "--until", NOW.date() - timedelta(days=3)).code == 0
    assert "curation ingest" in cli("drift").err

    cli("ingest", "in")
    store_snapshot = {path: path.read_bytes() for path in Path(".curation/store").rglob("*.*")}
    store_output = json.loads(cli("drift", "--json").out)
    assert store_output == json.loads(cli("drift", "in", "--json").out)
    assert store_output["groups"][0]["days"][-1]["bands"] == [3, 27, 0, 0]
    assert store_snapshot == {path: path.read_bytes() for path in Path(".curation/store").rglob("*.*")}


@pytest.mark.usefixtures("shifted_traffic")
def test_report_highlights_shifted_days_and_fits_mobile_viewport(cli, page, tmp_path):
    cli("drift", "in", "--html", "drift.html")
    page.set_viewport_size({"width": 375, "height": 700})
    page.goto((tmp_path / "drift.html").as_uri())
    assert page.inner_text("h1") == "1 finding"
    assert page.locator("svg").first.locator(".shifted").count() == 2
    assert page.evaluate("document.documentElement.scrollWidth") <= 375
