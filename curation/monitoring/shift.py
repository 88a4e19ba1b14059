"""Change-point detection for increases in a daily rate: retries per run, or the failure rate of an axis."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from datetime import date
from math import log, sqrt

WINDOW_DAYS = (1, 2, 3, 7)  # low-volume groups need the longer windows
MAX_BASELINE_DAYS = 28
MIN_BASELINE_DAYS = 2
MIN_RUN_COUNT = 10
SHIFT_Z_THRESHOLD = 4.0  # high, because the test is repeated every hour
# Multiple-comparison correction: above `MAX_UNCORRECTED_GROUPS`, the z threshold grows with the log of the group count.
# In simulation, each `Z_STEP` divides the false alert rate by e.
MAX_UNCORRECTED_GROUPS, Z_STEP = 5, 0.6
RECOVERY_Z_THRESHOLD = 2.5
BASELINE_RESET_DAYS = 3
LASTING_WINDOW_DAYS = range(3, 15)
MIN_DOUBLING_RATIO = 1.75  # below 2, because half of all true doublings measure less than 2
MIN_DOUBLING_FRACTION = 0.2  # of `min_increase`, so that the doubling of a negligible rate is ignored
MAX_MODERATE_RATIO = 4  # below this multiple of the baseline, one low day can be noise instead of a recovery
# Day-to-day coefficient of variation (CV) of the true rate: its lower bound and its prior.
MIN_DAILY_CV, PRIOR_DAILY_CV = 0.2, 0.35
HOURLY_CV = 0.4  # hour-to-hour CV, which averages out only over a full day


@dataclass(frozen=True)
class DailyCounts:
    """The sum and sum of squares of an integer metric over one day's runs. Weighted sums are fractional."""

    day: date
    run_count: int
    total: float
    sum_of_squares: float


@dataclass(frozen=True)
class Shift:
    """A period with an increased mean. `end_date` is the first recovered day, or None if the shift is ongoing."""

    start_date: date
    mean_before: float
    mean_after: float
    run_count: int
    end_date: date | None = None
    baseline_dates: tuple[date, ...] = ()
    """The days that `mean_before` is computed from."""

    def includes_day(self, day: date) -> bool:
        """Return whether `day` is in the period."""
        return self.start_date <= day < (self.end_date or date.max)


def find_shifts(
    days: Iterable[DailyCounts], min_increase: float, *, group_count: int = 1, detect_doubling: bool = False
) -> list[Shift]:
    """Return every significant increase in the mean, oldest first.

    Shifted days are excluded from the baseline, so that they cannot mask a later increase.

    Args:
        days: The daily counts, in chronological order.
        min_increase: The smallest absolute increase in the mean to report.
        group_count: The number of monitored series, for the multiple-comparison correction.
        detect_doubling: Also report a doubling that lasts for 3 days or more and is smaller than `min_increase`.
    """
    min_z_score = SHIFT_Z_THRESHOLD + Z_STEP * log(max(group_count / MAX_UNCORRECTED_GROUPS, 1))
    levels: list[list[DailyCounts]] = [[]]
    ended_shifts = []
    for day in days:
        levels[-1].append(day)
        if len(levels) > 1 and (window_days := _find_recovery_window(levels[-2], levels[-1], detect_doubling)):
            recovered_days = levels[-1][-window_days:]
            while len(levels) > 1 and _has_recovered(levels[-2], levels[-1][:-window_days], recovered_days):
                shifted_days = levels.pop()[:-window_days]
                ended_shifts.append(_build_shift(levels[-1], shifted_days, recovered_days[0].day))
                levels[-1] += recovered_days
        elif window_days := _find_increase_window(levels, min_increase, min_z_score, detect_doubling):
            levels[-1:] = levels[-1][:-window_days], levels[-1][-window_days:]
        elif len(levels) == 1 and _has_improved(levels[0], min_increase):
            del levels[0][:-BASELINE_RESET_DAYS]
    ongoing_shifts = [_build_shift(levels[index - 1], levels[index]) for index in range(1, len(levels))]
    return sorted(ended_shifts + ongoing_shifts, key=lambda shift: shift.start_date)


def find_initial_shift(days: Sequence[DailyCounts], min_increase: float, *, group_count: int = 1) -> Shift | None:
    """Return the period at the start of `days` whose mean is higher than in the later days, which are its baseline.

    `find_shifts`, whose parameters these are, cannot detect it, because no baseline precedes it.
    """

    def reflect_date(day: date) -> date:
        return days[0].day + (days[-1].day - day)

    reflected_days = [replace(day, day=reflect_date(day.day)) for day in reversed(days)]
    shifts = find_shifts(reflected_days, min_increase, group_count=group_count, detect_doubling=True)
    if not (shift := next((shift for shift in shifts if not shift.end_date), None)):
        return None
    baseline_dates = tuple(sorted(map(reflect_date, shift.baseline_dates)))
    return replace(shift, start_date=days[0].day, end_date=baseline_dates[0], baseline_dates=baseline_dates)


def _build_shift(
    baseline_days: list[DailyCounts], shifted_days: list[DailyCounts], end_date: date | None = None
) -> Shift:
    preceding_days = [day for day in baseline_days if day.day < shifted_days[0].day][-MAX_BASELINE_DAYS:]
    return Shift(
        shifted_days[0].day,
        _compute_mean(preceding_days),
        _compute_mean(shifted_days),
        _count_runs(shifted_days),
        end_date,
        tuple(day.day for day in preceding_days),
    )


def _split_windows(
    days: list[DailyCounts], min_baseline_days: int, window_lengths: Iterable[int] = WINDOW_DAYS
) -> list[tuple[list[DailyCounts], list[DailyCounts]]]:
    """Return a (baseline, recent) pair for each of `window_lengths` that has enough days and runs."""
    pairs = [
        (days[:-window_days][-MAX_BASELINE_DAYS:], days[-window_days:])
        for window_days in window_lengths
        if len(days) - window_days >= min_baseline_days
    ]
    return [
        (earlier_days, later_days)
        for earlier_days, later_days in pairs
        if min(_count_runs(earlier_days), _count_runs(later_days)) >= MIN_RUN_COUNT
    ]


def _find_increase_window(
    levels: list[list[DailyCounts]], min_increase: float, min_z_score: float, detect_doubling: bool
) -> int:
    """Return the length in days of the trailing window with the most significant increase, or 0 if there is none.

    `levels` holds the baseline days and then the days of each ongoing shift. The last level is tested.
    """
    days = levels[-1]
    # A moderate shift has a short and noisy history, so it must double before it counts as a further increase.
    min_ratio = 2 if detect_doubling and len(levels) > 1 and _is_moderate(levels[-2], days[:-1]) else 1
    candidate_windows = [
        (_compute_z_score(earlier_days, later_days), len(later_days))
        for earlier_days, later_days in _split_windows(days, MIN_BASELINE_DAYS)
        if _compute_mean(later_days) - _compute_mean(earlier_days) >= min_increase
        and _compute_mean(later_days) >= min_ratio * _compute_mean(earlier_days)
    ]
    if detect_doubling:
        candidate_windows += [
            (_compute_z_score(earlier_days, later_days), len(later_days))
            for earlier_days, later_days in _split_windows(days, MIN_BASELINE_DAYS, LASTING_WINDOW_DAYS)
            if len(earlier_days) >= len(later_days) / 2  # a few low days are not a baseline for a long window
            and _has_doubled(_compute_mean(earlier_days), later_days, MIN_DOUBLING_FRACTION * min_increase)
        ]
    z_score, window_days = max(candidate_windows, default=(0, 0))
    return window_days if z_score >= min_z_score else 0


def _has_doubled(baseline_mean: float, days: list[DailyCounts], min_increase: float) -> bool:
    """Return whether the mean of `days` is about twice `baseline_mean`, and not only because of one or two days."""
    if (mean := _compute_mean(days)) < max(MIN_DOUBLING_RATIO * baseline_mean, baseline_mean + min_increase):
        return False
    is_high = [_compute_mean([day]) > (baseline_mean + mean) / 2 for day in days]
    return is_high[0] and is_high[-1] and sum(is_high) >= max(LASTING_WINDOW_DAYS[0], 2 * len(days) / 3)


def _is_moderate(baseline_days: list[DailyCounts], shifted_days: list[DailyCounts]) -> bool:
    return _compute_mean(shifted_days) < MAX_MODERATE_RATIO * _compute_mean(baseline_days[-MAX_BASELINE_DAYS:])


def _is_recovery_too_short(
    baseline_days: list[DailyCounts], shifted_days: list[DailyCounts], recent_days: list[DailyCounts]
) -> bool:
    """Return whether `recent_days` cannot yet end a moderate shift. Noise would otherwise cause a second alert."""
    if not _is_moderate(baseline_days, shifted_days):
        return False
    recovered_count = sum(_has_recovered(baseline_days, shifted_days, [day]) for day in recent_days)
    return recovered_count < max(LASTING_WINDOW_DAYS[0], len(recent_days) - 2)


def _find_recovery_window(
    baseline_days: list[DailyCounts], shifted_days: list[DailyCounts], detect_doubling: bool
) -> int:
    """Return the length in days of the shortest trailing window of `shifted_days` that has recovered, or 0."""
    recovered_windows = (
        later_days
        for earlier_days, later_days in _split_windows(shifted_days, 1)
        if _has_recovered(baseline_days, shifted_days[: -len(later_days)], later_days)
        and not (
            detect_doubling and _is_recovery_too_short(baseline_days, shifted_days[: -len(later_days)], later_days)
        )
    )
    return next(
        (
            len(later_days)
            for later_days in recovered_windows
            if _compute_z_score(later_days, shifted_days[: -len(later_days)], _estimate_daily_cv(baseline_days))
            >= RECOVERY_Z_THRESHOLD
        ),
        0,
    )


def _has_recovered(
    baseline_days: list[DailyCounts], shifted_days: list[DailyCounts], recent_days: list[DailyCounts]
) -> bool:
    """Return whether two thirds of the increase has reverted. The hysteresis prevents repeated alerts."""
    baseline_mean = _compute_mean(baseline_days[-MAX_BASELINE_DAYS:])
    return _compute_mean(recent_days) < baseline_mean + (_compute_mean(shifted_days) - baseline_mean) / 3


def _has_improved(days: list[DailyCounts], min_increase: float) -> bool:
    """Return whether the mean has dropped persistently. The baseline must then reset, or a regression is missed."""
    earlier_days, later_days = days[:-BASELINE_RESET_DAYS][-MAX_BASELINE_DAYS:], days[-BASELINE_RESET_DAYS:]
    return (
        bool(earlier_days)
        and all(_compute_mean(earlier_days) - _compute_mean([day]) >= min_increase for day in later_days)
        and _compute_z_score(later_days, earlier_days) >= SHIFT_Z_THRESHOLD
    )


def _compute_z_score(
    low_days: Sequence[DailyCounts], high_days: Sequence[DailyCounts], daily_cv: float | None = None
) -> float:
    """Return the z-score of the difference in means, after a variance-stabilizing square root transform."""
    all_days = [*low_days, *high_days]
    sampling_variance = _compute_dispersion(all_days) * (1 / _count_runs(low_days) + 1 / _count_runs(high_days))
    daily_variance = (
        (daily_cv or _estimate_daily_cv(low_days)) ** 2
        * _compute_mean(low_days)
        * (_compute_concentration(low_days) + _compute_concentration(high_days))
    )
    # Add hourly variance for a partial day, whose run count alone would overstate the confidence.
    effective_hours = 24 * _count_runs(high_days) / (_count_runs(low_days) / len(low_days))
    hourly_variance = HOURLY_CV**2 * _compute_mean(low_days) * max(1 / effective_hours - 1 / 24, 0)
    return (
        2
        * (sqrt(_compute_mean(high_days)) - sqrt(_compute_mean(low_days)))
        / sqrt(sampling_variance + daily_variance + hourly_variance)
    )


def _compute_dispersion(days: Sequence[DailyCounts]) -> float:
    """Return the within-day variance-to-mean ratio, at least 1. Retries are overdispersed relative to Poisson."""
    total = sum(day.total for day in days)
    return max(1.0, sum(day.sum_of_squares - day.total**2 / day.run_count for day in days) / total) if total else 1.0


def _estimate_daily_cv(days: Sequence[DailyCounts]) -> float:
    """Estimate the day-to-day coefficient of variation of the true rate, excluding sampling noise."""
    if not (mean := _compute_mean(days)):
        return PRIOR_DAILY_CV
    squared_deviations = sum(day.run_count * (day.total / day.run_count - mean) ** 2 for day in days)
    excess_variance = (
        (squared_deviations - (len(days) - 1) * _compute_dispersion(days) * mean) / _count_runs(days) / mean**2
    )
    return max(MIN_DAILY_CV, sqrt((len(days) * max(excess_variance, 0) + PRIOR_DAILY_CV**2) / len(days)))


def _compute_concentration(days: Sequence[DailyCounts]) -> float:
    """Return the reciprocal of the effective number of days, weighted by run count."""
    return sum(day.run_count**2 for day in days) / _count_runs(days) ** 2


def _count_runs(days: Sequence[DailyCounts]) -> int:
    return sum(day.run_count for day in days)


def _compute_mean(days: Sequence[DailyCounts]) -> float:
    return sum(day.total for day in days) / _count_runs(days)
