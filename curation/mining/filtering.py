"""Filter summary rows to candidate runs, counting each dropped run under a reason."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import get_args

import polars as pl

from curation.errors import CurationError
from curation.sets.manifest import DailyTotals, FunnelStep
from curation.settings import MineSettings
from curation.store.samples import MAX_OUTLIERS
from curation.traces.signals import OUTLIER_METRICS, Signal
from curation.traces.window import Window

IS_FAILED = pl.col("reasons").list.len() > 0
IS_CLEAN = (
    ~IS_FAILED
    & (pl.col("outcome") == "success")
    & (pl.col("attempts").fill_null(1) == 1)
    & ~pl.col("is_complaint")
    & ~pl.col("signals").list.contains("complaint")
)
TOTAL_WASTED_COST = pl.when(pl.col("wasted_cost_usd").count() > 0).then(pl.col("wasted_cost_usd").sum().round(6))


@dataclass(frozen=True)
class FilteredRuns:
    """One agent's in-scope rows, the failed ones among them that have content, and the funnel steps."""

    in_scope_rows: pl.DataFrame
    failed_rows: pl.DataFrame
    steps: list[FunnelStep]


def filter_by_window(rows: pl.DataFrame, window: Window) -> tuple[pl.DataFrame, FunnelStep]:
    """Return the `rows` that started in `window`, and the funnel step.

    Raises:
        CurationError: If no run started in `window`.
    """
    started_at = pl.col("started_at")
    reasons = {"no_timestamp": started_at.is_null() & (window != Window())}
    is_before_window = started_at < window.since if window.since else pl.lit(False)
    reasons["outside_window"] = is_before_window | (started_at >= window.until if window.until else False)
    window_rows, step = _apply_exclusions(rows, "in_window", reasons)
    if window_rows.is_empty():
        earliest_start, latest_start = rows.select(first=started_at.min(), last=started_at.max()).row(0)
        coverage_text = (
            f"covers {earliest_start:%Y-%m-%d} to {latest_start:%Y-%m-%d}" if earliest_start else "has no timestamps"
        )
        raise CurationError(f"No run started {window}. The data {coverage_text}; set --since to a date, or to `all`.")
    return window_rows, step


def add_flagged_signals(rows: pl.DataFrame, flagged_trace_ids: Mapping[str, Collection[str]]) -> pl.DataFrame:
    """Return `rows` with more `signals` on the top-level runs of the traces that feedback or live scoring flagged.

    `flagged_trace_ids` maps a flag to its traces. Flags that are not signals are ignored.
    """
    for signal in get_args(Signal):
        if trace_ids := flagged_trace_ids.get(signal):
            is_flagged = pl.col("trace_id").is_in(list(trace_ids)) & ~pl.col("is_sub_run")
            signals = pl.when(is_flagged).then(pl.concat_list("signals", pl.lit(signal))).otherwise("signals")
            rows = rows.with_columns(signals=signals)
    return rows


def add_failure_reasons(rows: pl.DataFrame, settings: MineSettings) -> pl.DataFrame:
    """Return `rows` with a `reasons` column: the signals in `settings.signals` that apply to each run."""
    conditions = {signal: pl.col("signals").list.contains(signal) for signal in settings.signals}
    if "retried" in conditions:
        conditions["retried"] = (pl.col("attempts") >= settings.min_attempts).fill_null(conditions["retried"])
    for signal, metric in OUTLIER_METRICS.items():
        if signal in conditions:
            conditions[signal] = _is_outlier(pl.col(metric))
    signal_columns = [pl.when(condition).then(pl.lit(signal)) for signal, condition in conditions.items()]
    return rows.with_columns(reasons=pl.concat_list(signal_columns).list.drop_nulls())


def _is_outlier(value: pl.Expr) -> pl.Expr:
    """Test per agent that `value` exceeds both Q3 + 3 * IQR and twice the median, and is among the largest."""
    lower_quartile, upper_quartile = value.quantile(0.25), value.quantile(0.75)
    exceeds_thresholds = (value > upper_quartile + 3 * (upper_quartile - lower_quartile)) & (value > 2 * value.median())
    return (exceeds_thresholds & (value.rank("max", descending=True) <= MAX_OUTLIERS)).over("agent")


def filter_runs(rows: pl.DataFrame, agent: str, settings: MineSettings) -> FilteredRuns:
    """Filter `rows` to the runs of `agent` that are in scope under `settings`, and find the failed ones.

    `rows` must be limited to the window and have the columns `reasons` and `judge_verdict`.
    """
    in_scope_rows, scope_step = _apply_exclusions(
        rows, "in_scope", {"other_agent": pl.col("agent") != agent} | _build_scope_exclusions(settings)
    )
    reasons = {
        "cleared_by_judge": pl.col("judge_verdict").eq_missing("correct"),
        "attempts_unknown": pl.col("attempts").is_null(),
        "too_few_attempts": (pl.col("attempts") > 1) & ("retried" in settings.signals),
        "signal_not_selected": pl.col("signals").list.len() > 0,
        "outcome_unknown": pl.col("outcome") == "unknown",
        "complaint_turn": pl.col("is_complaint"),
        "clean": pl.lit(True),
    }
    reasons = {reason: condition & ~IS_FAILED for reason, condition in reasons.items()}
    failed_rows, failure_step = _apply_exclusions(
        in_scope_rows, "failed", reasons | {"content_not_kept": ~pl.col("has_content")}
    )
    prompt_gaps = failed_rows["prompt_gap"].drop_nulls().unique().sort()
    _, usable_step = _apply_exclusions(failed_rows, "usable", {gap: pl.col("prompt_gap") == gap for gap in prompt_gaps})
    return FilteredRuns(in_scope_rows, failed_rows, [scope_step, failure_step, usable_step])


def select_agents(rows: pl.DataFrame, settings: MineSettings) -> list[str]:
    """Return the agents that have a run in `rows` that can become a case under `settings`.

    Raises:
        CurationError: If `settings.agent` or `settings.environment` matches no run, if no run can become a case, or if
            `settings.name` is set and the agent is ambiguous.
    """
    for column, expected in (("agent", settings.agent), ("environment", settings.environment)):
        if expected is not None and expected not in rows[column]:
            recorded_values = ", ".join(rows[column].drop_nulls().unique().sort().head(20)) or "none"
            raise CurationError(
                f"No run in the window has the {column} {expected!r}. Those recorded are: {recorded_values}."
            )
    reasons = {"other_agent": pl.col("agent") != settings.agent} if settings.agent else {}
    reasons |= _build_scope_exclusions(settings) | {"no_usable_prompt": pl.col("prompt_gap").is_not_null()}
    is_eligible = pl.col("has_content") & (IS_FAILED | (IS_CLEAN & (settings.control > 0)))
    usable_rows, step = _apply_exclusions(rows, "", reasons | {"not_failed": ~is_eligible})
    if usable_rows.is_empty():
        counts = ", ".join(f"{count:,} {reason.replace('_', ' ')}" for reason, count in step.dropped.items())
        raise CurationError(
            f"None of the {len(rows):,} runs in the window can make a case ({counts}). "
            "A case needs a production run whose content was recorded; see docs/guides/capture.md."
        )
    agents = usable_rows["agent"].unique().sort().to_list()
    if settings.name and len(agents) > 1:
        failing_agents = usable_rows.filter(IS_FAILED)["agent"].unique().to_list()
        if len(failing_agents) != 1:
            raise CurationError(
                f"--name names one set, but there are runs of {len(agents)} agents: {', '.join(agents[:20])}. "
                "Pick one with --agent, or leave out --name to get a set for each."
            )
        return failing_agents
    return agents


def compute_daily_totals(rows: pl.DataFrame) -> list[DailyTotals]:
    """Return the run count, retried count, error count and wasted cost of `rows` for each day, oldest first."""
    by_day = rows.drop_nulls("started_at").group_by(day=pl.col("started_at").dt.date())
    counts = by_day.agg(
        runs=pl.len(),
        retried=(pl.col("attempts") > 1).sum(),
        errors=(pl.col("outcome") == "error").sum(),
        wasted_cost_usd=TOTAL_WASTED_COST,
    )
    return [DailyTotals(**row) for row in counts.sort("day").iter_rows(named=True)]


def _build_scope_exclusions(settings: MineSettings) -> dict[str, pl.Expr]:
    reasons = {"own_evaluation": pl.col("from_evaluation")}
    reasons["forgotten"] = pl.col("trace_id").is_in(pl.col("trace_id").filter(pl.col("forgotten")).implode())
    if settings.environment:
        reasons["other_environment"] = pl.col("environment").ne_missing(settings.environment)
    return reasons | {"resumption": pl.col("is_resumption")}


def _apply_exclusions(rows: pl.DataFrame, name: str, reasons: dict[str, pl.Expr]) -> tuple[pl.DataFrame, FunnelStep]:
    """Drop the rows that match any of `reasons`, counting each row under the first reason that matches."""
    drop_counts = {}
    for reason, condition in reasons.items():
        if count := rows.select(condition.sum()).item():
            drop_counts[reason] = count
            rows = rows.filter(~condition.fill_null(False))
    return rows, FunnelStep(name=name, kept=len(rows), dropped=drop_counts)
