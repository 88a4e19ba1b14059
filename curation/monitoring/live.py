"""Live scoring: sample production runs, score them and detect drops in each axis's pass rate."""

import asyncio
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import replace
from datetime import date, timedelta

import polars as pl

from curation._internal.text import format_count
from curation.errors import CurationError
from curation.evaluation.llm.metering import Budget
from curation.monitoring.alerts import Alert, Finding, strip_markup
from curation.monitoring.run_scoring import RecordedScorer
from curation.monitoring.sampling import LOOKBACK_DAYS, estimate_pass_rate, sample_runs
from curation.monitoring.scores import DailyScores, RunScores, SampleStratum, ScoreStore
from curation.monitoring.shift import DailyCounts, find_shifts
from curation.report.drift_data import DailyAxisCounts, LiveAxis
from curation.settings import Settings
from curation.store.run_store import RunStore
from curation.store.table import RunTable
from curation.triage.labels import RUN_KEY
from curation.triage.ranking import add_risks


def score_sample(store: RunStore, table: RunTable, rows: pl.DataFrame, settings: Settings, today: date) -> None:
    """Score the sampled runs that have no final scores, save the scores and flag failures as `live_score`.

    Args:
        store: The run store that receives the scores and flags.
        table: The table from which run content is read.
        rows: The production rows of `table`.
        settings: Provides the sample size, cost cap and evaluation settings.
        today: The UTC day whose cost cap is charged.

    Raises:
        CurationError: If judge calls failed and no run received a verdict.
    """
    rows = _mark_risky_runs(table, rows, settings, today)
    sample = sample_runs(rows, settings.monitor.sample, today).with_columns(id=RUN_KEY)
    try:
        _score_pending_runs(store, table, sample, set(rows["agent"].unique()), settings, today)
    finally:
        # New runs and later turns change the strata, so the weights are replaced even if no run was scored.
        for (day,), day_sample in sample.group_by("day"):
            run_counts: dict[str, dict[SampleStratum, int]] = defaultdict(dict)
            for agent, stratum, run_count in day_sample["agent", "stratum", "stratum_run_count"].iter_rows():
                run_counts[agent][stratum] = run_count
            ScoreStore(store.storage).save_sample(day, dict(day_sample["id", "stratum"].iter_rows()), run_counts)


def _mark_risky_runs(table: RunTable, rows: pl.DataFrame, settings: Settings, today: date) -> pl.DataFrame:
    """Return `rows` with `is_risky`, which is true for the recent suspects if a judge is configured.

    Triage gets no live scores here. Only sampled runs have them, so they would make the strata depend on the sample.
    """
    is_recent = pl.col("started_at").dt.date() >= today - timedelta(days=LOOKBACK_DAYS)
    if not (settings.eval.judge_model and settings.monitor.sample and rows.select(is_recent.any()).item()):
        return rows.with_columns(is_risky=False)
    ranked_rows = add_risks(replace(table, rows=rows.filter(is_recent)))
    risky_rows = ranked_rows.filter("is_suspect").select("part", "row", is_risky=True)
    return rows.join(risky_rows, on=["part", "row"], how="left").with_columns(pl.col("is_risky").fill_null(False))


def _score_pending_runs(
    store: RunStore, table: RunTable, sample: pl.DataFrame, agents: set[str], settings: Settings, today: date
) -> None:
    score_store, options = ScoreStore(store.storage), settings.monitor
    saved_days = score_store.read_since(today - timedelta(days=LOOKBACK_DAYS))
    existing_scores = {run_key: run_scores for day in saved_days.values() for run_key, run_scores in day.runs.items()}
    pending_rows = sample.filter(
        ~pl.col("id").is_in([run_key for run_key, run_scores in existing_scores.items() if run_scores.is_final])
    )
    if pending_rows.is_empty():
        return
    scorer = RecordedScorer(settings.eval, agents)
    runs = {f"{run.trace_id}/{run.run_id}": run for run in table.read_runs(pending_rows.sort("part", "row"))}
    new_scores: dict[date, dict[str, RunScores]] = defaultdict(dict)

    async def run_worker(queue: Iterator[tuple[date, str, SampleStratum]], budget: Budget) -> None:
        for day, run_key, stratum in queue:
            new_scores[day][run_key] = await scorer.score_run(runs[run_key], budget, existing_scores.get(run_key))
            new_scores[day][run_key].stratum = stratum

    async def run_workers(budget: Budget) -> None:
        # Interleave agents, days and strata, so that reaching the cost cap reduces each sample evenly.
        queue = pending_rows.sort("quantile", "stratum", "draw")["day", "id", "stratum"].iter_rows()
        await asyncio.gather(*(run_worker(queue, budget) for _ in range(settings.eval.concurrency)))

    with score_store.reserve_budget(today, options.max_cost_usd) as budget:
        try:
            asyncio.run(run_workers(budget))
        finally:
            for day, day_scores in new_scores.items():  # write flags first, because a saved run is not processed again
                if failed_traces := {run.trace_id: day for run in day_scores.values() if run.is_wanting}:
                    store.flag_traces("live_score", failed_traces)
                score_store.add_scores(day, day_scores)
    errored_runs = [run for day_scores in new_scores.values() for run in day_scores.values() if run.judge_error]
    if errored_runs and not any(
        run.is_judged and run.paid_tries for day_scores in new_scores.values() for run in day_scores.values()
    ):
        raise CurationError(
            f"{format_count(len(errored_runs), 'run')} got no verdict. Check `judge_model` and its credentials."
        )


def analyze_live_axes(days: dict[date, DailyScores], min_drop: float) -> tuple[list[LiveAxis], list[Finding]]:
    """Return the daily results of the latest version of each axis in `days`, and findings for pass rate drops.

    `min_drop` is the smallest absolute drop to report, as a fraction.
    """
    status_counts: dict[tuple[str, str, str], dict[date, dict[SampleStratum, Counter[str]]]] = defaultdict(
        lambda: defaultdict(lambda: defaultdict(Counter))
    )
    latest_versions = {}
    for day, daily_scores in days.items():
        for run in daily_scores.runs.values():
            if run.stratum is None:
                continue
            for axis, status in run.statuses.items():
                status_counts[run.agent, axis, run.versions[axis]][day][run.stratum][status] += 1
                if status != "errored" or (run.agent, axis) not in latest_versions:
                    latest_versions[run.agent, axis] = run.versions[axis]
    axes, findings = [], []
    for (agent, axis), version in sorted(latest_versions.items()):
        axis_days, counts = [], []
        for day, counts_by_stratum in status_counts[agent, axis, version].items():
            totals = sum(counts_by_stratum.values(), Counter[str]())
            estimate = estimate_pass_rate(counts_by_stratum, days[day].run_counts.get(agent, {}))
            pass_rate = estimate.pass_rate if estimate else None
            axis_days.append(DailyAxisCounts(day, totals["passed"], totals["failed"], totals["errored"], pass_rate))
            if estimate:
                run_count = round(estimate.effective_run_count)
                failed_count = (1 - estimate.pass_rate) * run_count
                counts.append(DailyCounts(day, run_count, failed_count, failed_count))
        axes.append(LiveAxis(agent, axis, axis_days))
        if axis == "attempts":  # the retry drift check already alerts on this axis, using every run
            continue
        for shift in [shift for shift in find_shifts(counts, min_drop) if not shift.end_date][-1:]:
            title = (
                f"{strip_markup(agent)}: {strip_markup(axis)} fell from {1 - shift.mean_before:.0%} to "
                f"{1 - shift.mean_after:.0%}"
            )
            scored_count = sum(day.scored for day in axis_days if day.day >= shift.start_date)
            body = (
                f"That is its pass rate on {format_count(scored_count, 'sampled production run')} since "
                f"{shift.start_date}."
            )
            alert = Alert("axis_fell", agent, f"axis_fell/{agent}/{axis}/{shift.start_date}", title, body)
            findings.append(Finding(alert, axis, shift.start_date, counts[-1].day))
    return axes, findings
