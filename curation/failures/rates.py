"""Statistical tests on a failure group's daily counts: whether it stopped, returned or rose."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from datetime import date, timedelta
from typing import NamedTuple

FIX_ALPHA, RISE_ALPHA = 0.01, 0.005
MIN_ABSENT_DAYS = 7  # a full week, so that a failure of one weekday is never absent
MIN_VERIFIED_ABSENT_DAYS = 14
MAX_BURST_DAYS, MIN_ABSENT_DAYS_AFTER_BURST = 3, 28  # a short burst does not show how often bursts occur
MIN_RISE_RATIO = 1.5
RECENT_DAY_COUNTS = (3, 7, 14, 30)
REFERENCE_PERIOD = timedelta(days=90)


class DailyCount(NamedTuple):
    """A group's runs among the agent's runs on one day. `failures` is fractional where it is an estimate."""

    day: date
    failures: float
    traffic: float


@dataclass(frozen=True)
class Fix:
    """A period without the failure that chance does not explain."""

    last_seen: date
    previous_rate: float
    clean_run_count: int
    returned_on: date | None = None


@dataclass(frozen=True)
class Rise:
    """A significant increase of the failure rate in the last `day_count` days."""

    day_count: int
    previous_rate: float
    recent_rate: float


def compute_rate(counts: Sequence[DailyCount]) -> float:
    """Return the fraction of the runs in `counts` that failed, or 0 if there are none."""
    return sum(count.failures for count in counts) / (sum(count.traffic for count in counts) or 1)


def find_latest_fix(counts: Sequence[DailyCount], verified_days: Collection[date] = ()) -> Fix | None:
    """Return the latest period in which the group was fixed, or None.

    Args:
        counts: The days with traffic, in ascending order.
        verified_days: Days on which the gate showed that the group's cases pass. With one, a group that is too rare
            for the test is fixed after `MIN_VERIFIED_ABSENT_DAYS`.
    """
    indices = [index for index, count in enumerate(counts) if count.failures]
    latest_fix, active_counts = None, list[DailyCount]()
    for index, next_index in zip(indices, [*indices[1:], len(counts)], strict=False):
        active_counts.append(counts[index])
        if not (absent_counts := counts[index + 1 : next_index]):
            continue
        last_seen = counts[index].day
        is_verified = any(
            last_seen + timedelta(days=MIN_VERIFIED_ABSENT_DAYS) <= day <= absent_counts[-1].day
            for day in verified_days
        )
        is_burst = indices[0] > 0 and sum(count.failures > 0 for count in active_counts) <= MAX_BURST_DAYS
        min_absent_days = MIN_ABSENT_DAYS_AFTER_BURST if is_burst else MIN_ABSENT_DAYS
        is_long_enough = (absent_counts[-1].day - last_seen).days >= min_absent_days
        # A second one-day burst shows that the failure is intermittent, not that the first was fixed.
        is_intermittent = is_burst and len(active_counts) == 1 and _is_one_day_burst(counts, next_index)
        if is_verified or (
            is_long_enough and not is_intermittent and _is_significant_absence(active_counts, absent_counts)
        ):
            latest_fix = Fix(
                last_seen,
                compute_rate(active_counts),
                round(sum(count.traffic for count in absent_counts)),
                counts[next_index].day if next_index < len(counts) else None,
            )
        else:
            active_counts += absent_counts
    return latest_fix


def _is_one_day_burst(counts: Sequence[DailyCount], index: int) -> bool:
    """Return whether `counts` has a day at `index`, and no failure in the rest of the `MAX_BURST_DAYS` from it."""
    return index < len(counts) and not any(count.failures for count in counts[index + 1 : index + MAX_BURST_DAYS])


def _is_significant_absence(active_counts: Sequence[DailyCount], absent_counts: Sequence[DailyCount]) -> bool:
    """Test whether `absent_counts`, which have no failure, are unlikely at the rate of `active_counts`."""
    absent_day_count = (absent_counts[-1].day - active_counts[-1].day).days
    active_traffic, absent_traffic = (sum(count.traffic for count in part) for part in (active_counts, absent_counts))
    # The exact conditional test of two Poisson rates. The first failure starts the period, so it is not evidence.
    failure_count = sum(count.failures for count in active_counts) - 1
    run_p_value = (active_traffic / (active_traffic + absent_traffic)) ** max(failure_count, 0)
    # Failures that come in bursts are not independent, so the same test is applied to days, if most were clean.
    failing_day_count = sum(count.failures > 0 for count in active_counts)
    active_day_ratio = len(active_counts) / (len(active_counts) + absent_day_count)
    day_p_value = active_day_ratio ** (failing_day_count - 1) if 2 * failing_day_count < len(active_counts) else 0
    clean_day_p_value = (1 - failing_day_count / len(active_counts)) ** absent_day_count
    # Each failing day starts another period that is tested, so the level is divided among them.
    return bool(max(run_p_value, day_p_value, clean_day_p_value) < FIX_ALPHA / failing_day_count)


def find_rise(counts: Sequence[DailyCount]) -> Rise | None:
    """Compare each recent period of `counts` with the `REFERENCE_PERIOD` before it, and return the clearest rise."""
    rises = []
    for day_count in RECENT_DAY_COUNTS if counts else ():
        boundary = counts[-1].day - timedelta(days=day_count)
        previous = [count for count in counts if boundary - REFERENCE_PERIOD < count.day <= boundary]
        recent = [count for count in counts if count.day > boundary]
        rise = Rise(day_count, compute_rate(previous), compute_rate(recent))
        if rise.previous_rate and rise.recent_rate >= MIN_RISE_RATIO * rise.previous_rate:
            rises.append((_compute_rise_p_value(previous, recent), rise))
    p_value, clearest_rise = min(rises, key=lambda pair: pair[0], default=(1.0, None))
    return clearest_rise if p_value < RISE_ALPHA / len(RECENT_DAY_COUNTS) else None


def _compute_rise_p_value(previous: Sequence[DailyCount], recent: Sequence[DailyCount]) -> float:
    """Apply the conditional binomial test, with the counts divided by their overdispersion (quasi-Poisson)."""
    # The two pseudo-observations shrink an estimate from few days toward 1.
    dispersion = (_compute_chi_square(previous) + _compute_chi_square(recent) + 2) / (len(previous) + len(recent))
    previous_count, recent_count = (
        sum(count.failures for count in part) / max(dispersion, 1) for part in (previous, recent)
    )
    recent_ratio = sum(count.traffic for count in recent) / sum(count.traffic for count in (*previous, *recent))
    return _compute_binomial_tail(int(recent_count), int(recent_count) + math.ceil(previous_count), recent_ratio)


def _compute_chi_square(counts: Sequence[DailyCount]) -> float:
    rate = compute_rate(counts)
    return sum((count.failures - rate * count.traffic) ** 2 / (rate * count.traffic) for count in counts)


def _compute_binomial_tail(success_count: int, trial_count: int, probability: float) -> float:
    """Return P(X >= `success_count`). SciPy is not in the base install."""
    return math.fsum(
        math.exp(
            math.lgamma(trial_count + 1)
            - math.lgamma(count + 1)
            - math.lgamma(trial_count - count + 1)
            + count * math.log(probability)
            + (trial_count - count) * math.log1p(-probability)
        )
        for count in range(success_count, trial_count + 1)
    )
