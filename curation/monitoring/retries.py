"""Aggregate attempts and wasted cost by day, and detect shifts in the retry rate."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from datetime import timedelta

import polars as pl

from curation._internal.text import format_count
from curation.mining.filtering import TOTAL_WASTED_COST
from curation.monitoring.alerts import ALL_OUTPUT_TYPES, Alert, Finding, strip_markup
from curation.monitoring.retry_causes import MAX_TESTED_GROUPS, RetryCauses
from curation.monitoring.shift import DailyCounts, Shift, find_initial_shift, find_shifts
from curation.report.drift_data import ATTEMPT_BUCKETS, DailyAttempts, DriftChange, DriftGroup
from curation.report.filters import format_percent, format_usd

MAX_COUNTED_RETRIES = 5  # clip each run's retry count, so that one outlier cannot cause a shift
MIN_RATE_INCREASE = 0.01  # below this, a shift is described by the mean attempts instead of the retry rate
START_DAY = pl.col("started_at").dt.date().alias("day")


@dataclass
class RetryDrift:
    """One agent's daily statistics by output type, ongoing shifts (`findings`) and ended shifts (`changes`)."""

    groups: list[DriftGroup]
    findings: list[Finding] = field(default_factory=list)
    changes: list[DriftChange] = field(default_factory=list)


@dataclass(frozen=True)
class _Series:
    """The `shifts` in `group`. With `group_id`, they are in the rate of that failure group."""

    group: DriftGroup
    subject: str
    shifts: list[Shift]
    group_id: str | None = None


def select_counted_rows(rows: pl.DataFrame) -> pl.DataFrame:
    """Return the `rows` with a known attempt count, with a `day` column and a non-null `output_type`."""
    return rows.drop_nulls("attempts").with_columns(pl.col("output_type").fill_null("unknown"), START_DAY)


def detect_retry_drift(
    rows: pl.DataFrame, causes: RetryCauses | None, min_increase: float, group_count: int
) -> RetryDrift:
    """Return the daily statistics and the shifts of one agent.

    Args:
        rows: The agent's rows, from `select_counted_rows`.
        causes: The failure groups of its retries, or None if they could not be read.
        min_increase: `monitor.min_shift`.
        group_count: The number of monitored output types over all agents.
    """

    def analyze_rows(series_rows: pl.DataFrame, output_type: str, subject: str) -> _Series:
        group, counts = _build_group(series_rows, output_type)
        shifts = find_shifts(counts, min_increase, group_count=group_count, detect_doubling=True)
        initial_shift = None if shifts else find_initial_shift(counts, min_increase, group_count=group_count)
        return _Series(group, subject, [initial_shift] if initial_shift else shifts)

    def iterate_agent_series() -> Iterator[_Series]:
        # Traffic can move to an output type with more retries or with no history.
        yield (agent_series := analyze_rows(rows, "any output", ALL_OUTPUT_TYPES))
        # One group can multiply while the other retries mask it. A group with no history has a `new_cluster` alert.
        for group_id, counts in causes.iterate_group_counts() if causes else ():
            shifts = find_shifts(
                counts, min_increase, group_count=group_count * MAX_TESTED_GROUPS, detect_doubling=True
            )
            yield _Series(agent_series.group, ALL_OUTPUT_TYPES, [s for s in shifts if s.mean_before], group_id)

    if rows.is_empty():
        return RetryDrift([])
    partitions = sorted(rows.partition_by("output_type", as_dict=True).items())
    output_series = [analyze_rows(output_rows, name, name) for (name,), output_rows in partitions]
    all_series = list(output_series)
    for series in iterate_agent_series():
        reported_shifts = [shift for other_series in all_series for shift in other_series.shifts]
        shifts = [shift for shift in series.shifts if not any(_is_duplicate(shift, other) for other in reported_shifts)]
        all_series.append(replace(series, shifts=shifts))
    drift = RetryDrift([_mark_shifted_days(series.group, all_series) for series in output_series])
    for series in all_series:
        ongoing_shifts = [shift for shift in series.shifts if not shift.end_date]
        drift.findings += [_build_finding(series, shift, causes) for shift in ongoing_shifts[-1:]]
        drift.changes += [_build_change(series, shift, causes) for shift in series.shifts if shift.end_date]
    return drift


def _is_duplicate(shift: Shift, reported_shift: Shift) -> bool:
    """Return whether the periods overlap. An ended `reported_shift` does not suppress an ongoing `shift`."""
    if reported_shift.end_date and not shift.end_date:
        return False
    return shift.includes_day(reported_shift.start_date) or reported_shift.includes_day(shift.start_date)


def _mark_shifted_days(group: DriftGroup, all_series: list[_Series]) -> DriftGroup:
    shifts = [
        s for series in all_series if series.subject in (group.output_type, ALL_OUTPUT_TYPES) for s in series.shifts
    ]
    return replace(
        group, days=[replace(day, shifted=any(s.includes_day(day.day) for s in shifts)) for day in group.days]
    )


def _build_group(rows: pl.DataFrame, output_type: str) -> tuple[DriftGroup, list[DailyCounts]]:
    attempts = pl.col("attempts").cast(pl.Int64)
    retries = (attempts - 1).clip(0, MAX_COUNTED_RETRIES)
    by_day = rows.group_by("day").agg(
        runs=pl.len(),
        mean=attempts.mean(),
        wasted=TOTAL_WASTED_COST,
        total=retries.sum(),
        squares=(retries * retries).sum(),
        **{
            band: (attempts.clip(1, len(ATTEMPT_BUCKETS)) == attempt_count).sum()
            for attempt_count, band in enumerate(ATTEMPT_BUCKETS, 1)
        },
    )
    by_day = by_day.sort("day").with_columns(bands=pl.concat_list(ATTEMPT_BUCKETS))
    days = [DailyAttempts(*row) for row in by_day["day", "runs", "mean", "bands", "wasted"].iter_rows()]
    counts = [DailyCounts(*row) for row in by_day["day", "runs", "total", "squares"].iter_rows()]
    return DriftGroup(rows["agent"][0], output_type, days), counts


def _split_periods(series: _Series, shift: Shift) -> tuple[DriftGroup, DriftGroup]:
    """Return the baseline days and the shifted days of `shift`."""
    return (
        replace(series.group, days=[day for day in series.group.days if day.day in shift.baseline_dates]),
        replace(series.group, days=[day for day in series.group.days if shift.includes_day(day.day)]),
    )


def _format_metric(series: _Series, shift: Shift, causes: RetryCauses | None) -> tuple[str, str, str]:
    """Return the agent and metric of `shift`, and the metric's values in the baseline and in the shift."""
    baseline, shifted = _split_periods(series, shift)
    agent = strip_markup(series.group.agent)
    if series.group_id and causes:
        metric = f"{agent} ({causes.get_group_title(series.group_id)}): retry rate"
        return metric, format_percent(shift.mean_before), format_percent(shift.mean_after)
    name = f"{agent} ({strip_markup(series.group.output_type)})"
    if shifted.retry_rate - baseline.retry_rate < MIN_RATE_INCREASE:
        return f"{name}: mean attempts", f"{baseline.mean:.2f}", f"{shifted.mean:.2f}"
    return f"{name}: retry rate", format_percent(baseline.retry_rate), format_percent(shifted.retry_rate)


def _explain_shift(series: _Series, shift: Shift, causes: RetryCauses | None) -> str:
    if not causes:
        return ""
    runs_before, runs_after = ({day.day: day.runs for day in period.days} for period in _split_periods(series, shift))
    output_type = None if series.subject == ALL_OUTPUT_TYPES else series.subject
    return causes.explain_increase(runs_before, runs_after, output_type=output_type, group_id=series.group_id)


def _build_finding(series: _Series, shift: Shift, causes: RetryCauses | None) -> Finding:
    baseline, shifted = _split_periods(series, shift)
    metric, before, after = _format_metric(series, shift, causes)
    verb = "rose" if shifted.mean > baseline.mean else "went"
    sentences = [
        _explain_shift(series, shift, causes),
        f"Since {shift.start_date}, over {format_count(shifted.runs, 'run')}, "
        f"mean attempts {verb} from {baseline.mean:.2f} to {shifted.mean:.2f}.",
    ]
    if baseline.wasted_usd is not None and shifted.wasted_usd is not None:
        baseline_cost, shifted_cost = (
            format_usd(1000 * (period.wasted_usd or 0) / period.runs) for period in (baseline, shifted)
        )
        sentences.append(f"Wasted cost per 1,000 runs went from {baseline_cost} to {shifted_cost}.")
    sentences.append("Look at what changed that day: the prompt, the model, a tool or the traffic.")
    agent, title = series.group.agent, f"{metric} rose from {before} to {after} on {shift.start_date}"
    key = f"shift/{agent}/{series.group_id or series.subject}/{shift.start_date}"
    alert = Alert("shift", agent, key, title, " ".join(filter(None, sentences)))
    return Finding(alert, series.subject, shift.start_date, series.group.days[-1].day)


def _build_change(series: _Series, shift: Shift, causes: RetryCauses | None) -> DriftChange:
    assert shift.end_date
    metric, before, after = _format_metric(series, shift, causes)
    last_day = shift.end_date - timedelta(days=1)
    duration = format_count((shift.end_date - shift.start_date).days, "day")
    period = f"From {shift.start_date} to {last_day}" if last_day > shift.start_date else f"On {last_day}"
    body = f"{period}, over {format_count(_split_periods(series, shift)[1].runs, 'run')}."
    if shift.start_date < shift.baseline_dates[0]:
        title, body = (
            f"{metric} fell from {after} to {before} on {shift.end_date}",
            f"It was higher {body[0].lower()}{body[1:]}",
        )
    else:
        title = f"{metric} rose from {before} to {after} for {duration}, and recovered on {shift.end_date}"
        body = f"{body} {_explain_shift(series, shift, causes)}".strip()
    return DriftChange(series.group.agent, shift.start_date, last_day, title, body)
