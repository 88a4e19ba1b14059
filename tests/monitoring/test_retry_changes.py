"""Lasting doublings, ended spikes and their causes, in alerts and in the drift report."""

import json
from datetime import timedelta

import numpy as np
import pytest

from curation.monitoring.alerts import Alert, Finding
from curation.monitoring.api import monitor
from curation.monitoring.shift import find_shifts
from curation.settings import load_settings
from tests.support.browser import chromium_page  # noqa: F401
from tests.support.monitoring import (
    FIRST_DAY,
    build_clean_runs,
    build_retried_runs,
    get_check_time,
    monitor_and_acknowledge,
    simulate_day,
    store_day,
)

MIN_SHIFT = 0.15


def store_traffic(retried_counts, other_count=0, run_count=100):
    """Store one day per item of `retried_counts`, the retries of `book`, with `other_count` retries of `search`."""
    for day, retried_count in enumerate(retried_counts):
        runs = build_retried_runs(retried_count) + build_retried_runs(other_count, tool="search")
        store_day(day, runs + build_clean_runs(run_count - len(runs)))


def run_drift(cli, *arguments):
    return cli("drift", "--since", FIRST_DAY, "--until", FIRST_DAY + timedelta(days=30), *arguments)


def simulate_days(seed, runs_per_day, means):
    rng = np.random.default_rng(seed)
    return [hours[-1] for index, mean in enumerate(means) if (hours := simulate_day(rng, index, runs_per_day, mean))]


def count_doubling_alerts(seed, runs_per_day=300):
    """Return the alert count of daily checks over three weeks in which the retry rate is 23% instead of 10%."""
    days, findings = simulate_days(seed, runs_per_day, [1.1] * 14 + [1.23] * 21), []
    for day_count in range(15, len(days) + 1):
        shifts = find_shifts(days[:day_count], MIN_SHIFT, detect_doubling=True)
        for shift in [shift for shift in shifts if not shift.end_date][-1:]:
            finding = Finding(Alert("shift", "desk", "", "", ""), "", shift.start_date, days[day_count - 1].day)
            findings += [] if any(map(finding.is_continuation_of, findings)) else [finding]
    return len(findings)


def test_lasting_doubling_alerts_once_in_simulation():
    assert [count_doubling_alerts(seed) for seed in range(10)].count(1) >= 8


def test_steady_traffic_rarely_doubles_in_simulation():
    profiles = [(15, 1.1), (100, 1.1), (300, 1.03), (500, 1.1), (2000, 1.05)] * 6
    series = [simulate_days(seed, runs_per_day, [mean] * 44) for seed, (runs_per_day, mean) in enumerate(profiles)]
    assert sum(len(find_shifts(days, MIN_SHIFT, detect_doubling=True)) for days in series) <= 1


def test_lasting_doubling_alerts_once_and_names_the_tool_and_the_group():
    store_traffic([3] * 5 + [43] * 4, other_count=27, run_count=300)
    [alert] = monitor_and_acknowledge(7)
    assert "retry rate rose from 10% to 23.3% on 2026-03-06" in alert.title
    assert not monitor_and_acknowledge(8)
    assert "The tool book went from 3 to 43 retried runs a day, 100% of the rise. The failure group is s-" in alert.body
    assert "sold out" not in alert.body and "search" not in alert.body


def test_rise_of_one_group_is_found_below_the_threshold_of_all_retries(cli):
    store_traffic([3] * 5 + [23] * 3, other_count=50, run_count=200)
    [finding] = json.loads(run_drift(cli, "--json").out)["findings"]
    assert "retry rate rose from 1.5% to 11.5% on 2026-03-06" in finding["title"]
    assert "(book, asked for a retry)" in finding["body"] and "from 3 to 23 retried runs a day" in finding["body"]


@pytest.mark.parametrize(
    ("retried_counts", "expected_title"),
    [
        ([5] * 4 + [30] * 5 + [5] * 2, "retry rate rose from 10% to 60% for 5 days, and recovered on 2026-03-10"),
        ([30] * 5 + [5] * 4, "retry rate fell from 60% to 10% on 2026-03-06"),
    ],
    ids=["spike", "spike_without_baseline"],
)
def test_ended_spike_is_stated_without_an_alert(cli, retried_counts, expected_title):
    store_traffic(retried_counts, run_count=50)
    text_result = run_drift(cli)
    result = monitor(load_settings(monitor={"sample": 0}), now=get_check_time(len(retried_counts) - 1))
    assert (text_result.code, result.alerts) == (0, [])
    for text in (" ".join(text_result.out.split()), result.markdown.replace("\\", "")):
        assert expected_title in text and "Nothing has drifted" not in text


def test_report_shows_percentages_dates_and_shifted_days_in_both_color_schemes(cli, page, tmp_path):
    store_traffic([5] * 4 + [30] * 5 + [5] * 2, run_count=50)
    run_drift(cli, "--html", "drift.html")
    page.set_viewport_size({"width": 390, "height": 800})
    page.goto((tmp_path / "drift.html").as_uri())
    assert page.inner_text("h1") == "1 earlier change"
    assert "From 2026-03-05 to 2026-03-09" in page.inner_text("header")
    chart = page.locator("svg").first
    assert chart.locator("text").all_text_contents() == ["60%", "30%", "0%", "11 Mar", "8 Mar", "5 Mar", "2 Mar"]
    assert chart.locator(".shift-marker").count() == 5
    assert page.evaluate("document.documentElement.scrollWidth") <= 390
    read_color = "(element, name) => getComputedStyle(element)[name].match(/\\d+/g).map(Number)"
    for color_scheme in ("light", "dark"):
        page.emulate_media(color_scheme=color_scheme)
        background = page.locator("main .card").first.evaluate(read_color, "backgroundColor")
        shading = chart.locator(".shifted").first.evaluate(read_color, "fill")
        assert np.abs(np.subtract(background, shading)).sum() >= 60
