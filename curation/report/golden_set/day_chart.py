"""Aggregate daily retry counts into the bars of a time series chart."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date

from curation.report import filters
from curation.report.golden_set.failures import WastedCost
from curation.sets.manifest import DailyTotals

MAX_BARS = 100


@dataclass(frozen=True)
class Bar:
    """The totals of one period. `period_index` counts from the chart's first period."""

    period_index: int
    label: str
    run_count: int
    retried_count: int
    error_count: int
    wasted_cost: WastedCost


@dataclass(frozen=True)
class DayChart:
    """A bar chart by `unit` (day, week, month or year). `ticks` are `(period index, label)` pairs."""

    unit: str
    period_count: int
    """The number of periods from first to last. A period with no runs has no bar."""
    bars: list[Bar]
    y_max: int
    ticks: list[tuple[int, str]]


def build_day_chart(days: Sequence[DailyTotals]) -> DayChart | None:
    """Return a chart of `days`, or None if it is empty.

    The unit is the smallest of day, week and month that gives at most `MAX_BARS` periods, otherwise year.
    """
    if not days:
        return None
    first_day, last_day = min(day.day for day in days), max(day.day for day in days)
    unit = next(
        (
            candidate_unit
            for candidate_unit in ("day", "week", "month")
            if _get_period_number(last_day, candidate_unit) - _get_period_number(first_day, candidate_unit) < MAX_BARS
        ),
        "year",
    )
    first_period = _get_period_number(first_day, unit)
    period_count = _get_period_number(last_day, unit) - first_period + 1
    days_by_period: dict[int, list[DailyTotals]] = defaultdict(list)
    for day in days:
        days_by_period[_get_period_number(day.day, unit) - first_period].append(day)
    bars = [
        Bar(
            period_index,
            _format_period(first_period + period_index, unit),
            run_count=sum(day.runs for day in group),
            retried_count=sum(day.retried for day in group),
            error_count=sum(day.errors for day in group),
            wasted_cost=WastedCost.from_items(day for day in group if day.retried or day.errors),
        )
        for period_index, group in sorted(days_by_period.items())
    ]
    ticks = [
        (period_index, _format_period(first_period + period_index, unit))
        for period_index in sorted({0, (period_count - 1) // 2, period_count - 1})
    ]
    return DayChart(
        unit, period_count, bars, _compute_y_max(max(max(bar.retried_count, bar.error_count) for bar in bars)), ticks
    )


def _get_period_number(day: date, unit: str) -> int:
    ordinal = day.toordinal() - 1  # 0 is a Monday
    return {"day": ordinal, "week": ordinal // 7, "month": day.year * 12 + day.month - 1, "year": day.year}[unit]


def _format_period(period: int, unit: str) -> str:
    if unit == "year":
        return str(period)
    if unit == "month":
        return f"{date(period // 12, period % 12 + 1, 1):%b %Y}"
    return filters.format_date(date.fromordinal(period * (7 if unit == "week" else 1) + 1))


def _compute_y_max(max_value: int) -> int:
    """Return a round, even upper bound for `max_value`, so that the middle gridline is an integer."""
    step: int = 2 * 10 ** max(len(str(max_value // 4)) - 1, 0)
    return max(-(-max_value // step), 1) * step
