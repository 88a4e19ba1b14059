import random
from datetime import date, timedelta

import pytest

from curation.failures.rates import DailyCount, find_latest_fix, find_rise

FIRST_DAY = date(2026, 1, 1)


def build_counts(failure_counts, traffic=1000):
    return [DailyCount(FIRST_DAY + timedelta(days=day), count, traffic) for day, count in enumerate(failure_counts)]


@pytest.mark.parametrize(
    ("failure_counts", "is_fixed"),
    [
        ([10] * 30 + [0] * 7, True),
        ([10] * 30 + [0] * 6, False),
        ([1, 0, 0, 0, 0] * 12 + [0] * 10, False),
        ([1, 0, 0, 0, 0] * 12 + [0] * 90, True),
        ([1] + [0] * 200, False),
        (([80] + [0] * 6) * 8 + [0] * 3, False),
        ([0] * 10 + [300] + [0] * 10, False),
        ([0] * 10 + [300] + [0] * 28, True),
    ],
)
def test_fix_needs_a_significant_absence(failure_counts, is_fixed):
    assert bool(find_latest_fix(build_counts(failure_counts))) == is_fixed


def test_absence_is_weighed_by_traffic():
    counts = build_counts([10] * 30 + [0] * 10)
    assert not find_latest_fix([count if count.failures else count._replace(traffic=5) for count in counts])


def test_return_ends_a_fix_and_a_second_fix_replaces_it():
    failure_counts = [10] * 20 + [0] * 20 + [3] * 5
    fix = find_latest_fix(build_counts(failure_counts))
    assert (fix.last_seen, fix.returned_on, fix.clean_run_count) == (date(2026, 1, 20), date(2026, 2, 10), 20_000)
    second_fix = find_latest_fix(build_counts(failure_counts + [0] * 10))
    assert (second_fix.last_seen, second_fix.returned_on) == (date(2026, 2, 14), None)


def test_rise_is_a_rate_and_not_a_count():
    assert find_rise(build_counts([10] * 30 + [30] * 7)).recent_rate == pytest.approx(0.03)
    counts = build_counts([10] * 30 + [30] * 7)
    assert not find_rise([count._replace(traffic=100 * count.failures) for count in counts])
    assert not find_rise(build_counts([1, 0, 0] * 10 + [1, 2, 1]))


@pytest.mark.parametrize(("rate", "shape"), [(0.0003, 1000), (0.002, 1000), (0.02, 2)])
def test_constant_rate_rarely_changes_status(rate, shape):
    generator = random.Random(0)
    series = [
        build_counts([generator.binomialvariate(1000, generator.gammavariate(shape, rate / shape)) for _ in range(90)])
        for _ in range(200)
    ]
    assert sum(bool(find_latest_fix(counts) or find_rise(counts)) for counts in series) <= 6


@pytest.mark.parametrize(("recurrence", "is_regression"), [([40, 0, 0], False), ([40, 40], True), ([40, 0, 40], True)])
def test_recurrence_of_a_one_day_burst_is_a_regression_only_if_it_persists(recurrence, is_regression):
    fix = find_latest_fix(build_counts([0] * 10 + [40] + [0] * 40 + recurrence))
    assert bool(fix and fix.returned_on) == is_regression


def test_rare_one_day_bursts_are_rarely_a_regression():
    generator = random.Random(0)
    series = [build_counts([50 * (generator.random() < 1 / 30) for _ in range(90)]) for _ in range(400)]
    assert sum(bool((fix := find_latest_fix(counts)) and fix.returned_on) for counts in series) <= 32
