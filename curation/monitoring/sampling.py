"""The stratified sample of live scoring, and the weighted pass rate that is estimated from it."""

from collections import Counter
from collections.abc import Mapping
from datetime import date, timedelta
from typing import NamedTuple

import polars as pl

from curation.monitoring.retries import START_DAY
from curation.monitoring.scores import SampleStratum

LOOKBACK_DAYS = 2  # covers days that a daily ingest or a monitor outage would otherwise skip
DRAW_RANGE = 2**56
RISKY_SAMPLE_RATIO = 0.3


class RateEstimate(NamedTuple):
    """An estimated pass rate, and the size of a uniform sample that has about the same variance."""

    pass_rate: float
    effective_run_count: float


def sample_runs(rows: pl.DataFrame, size: int, today: date) -> pl.DataFrame:
    """Return a stratified sample of up to `size` of `rows` per agent and day, from `LOOKBACK_DAYS` before `today`.

    The runs with `is_risky` get `RISKY_SAMPLE_RATIO` of `size`, or their proportional share if that is larger. Each
    stratum is sampled by lowest `draw`, so a run's inclusion probability is the stratum's sample size divided by its
    `stratum_run_count`. `is_risky` must therefore depend on neither `draw` nor the scores.

    Returns:
        The sampled rows, with `day`, `stratum`, `stratum_run_count`, and `quantile`, the relative position in the
        stratum's sample.
    """
    rows = rows.filter(pl.col("outcome").is_in(["success", "error"]), pl.col("prompt_gap").is_null(), is_sub_run=False)
    rows = rows.with_columns(START_DAY).filter(pl.col("day") >= today - timedelta(days=LOOKBACK_DAYS)).sort("draw")
    day_keys, stratum_keys = ("agent", "day"), ("agent", "day", "is_risky")
    is_risky, is_yesterday = pl.col("is_risky"), pl.col("day") == today - timedelta(days=1)
    # Both strata need a sampled run. Otherwise the day is sampled uniformly.
    can_stratify = pl.col("has_content").filter(is_risky).first().fill_null(False) & ~is_risky.all() & (size > 1)
    rows = rows.with_columns(is_risky=is_risky & can_stratify.over(day_keys))

    proportional_size = (is_risky.mean().over(day_keys) * size).floor()
    risky_size = pl.max_horizontal(proportional_size, max(round(RISKY_SAMPLE_RATIO * size), 1))
    # Stop at the first run without content: later runs that have content are biased toward failures.
    rows = rows.with_columns(
        rank=pl.int_range(pl.len()).over(stratum_keys),
        stratum_run_count=pl.len().over(stratum_keys),
        is_available=(~pl.col("has_content")).cum_sum().over(stratum_keys) == 0,
        risky_size=risky_size,
    )
    risky_count = (is_risky & pl.col("is_available") & (pl.col("rank") < pl.col("risky_size"))).sum().over(day_keys)
    rows = rows.with_columns(stratum_size=pl.when(is_risky).then("risky_size").otherwise(size - risky_count))
    # Sample today at yesterday's rate; otherwise the first hours would fill the sample.
    expected_rank = pl.col("draw") / DRAW_RANGE * is_yesterday.sum().over("agent", "is_risky")
    is_within_rate = (
        (pl.col("day") < today) | (expected_rank < pl.col("stratum_size")) | (is_risky & (pl.col("rank") == 0))
    )
    return rows.filter("is_available", is_within_rate, pl.col("rank") < pl.col("stratum_size")).with_columns(
        stratum=pl.when(is_risky).then(pl.lit("risky")).otherwise(pl.lit("ordinary")),
        quantile=pl.col("rank") / pl.len().over(stratum_keys),
    )


def estimate_pass_rate(
    status_counts: Mapping[SampleStratum, Counter[str]], run_counts: Mapping[SampleStratum, int]
) -> RateEstimate | None:
    """Estimate one day's pass rate, weighting each run by the inverse of its inclusion probability.

    Args:
        status_counts: The number of sampled runs with each status, by stratum. An `errored` run counts as not sampled.
        run_counts: The number of production runs in each stratum. If it is empty, the sample is uniform.

    Returns:
        None if no run passed or failed, or if only risky runs have a result.
    """
    result_counts = {stratum: counts.total() - counts["errored"] for stratum, counts in status_counts.items()}
    if not result_counts.get("ordinary"):
        return None
    passed_weight = total_weight = total_squared_weight = 0.0
    for stratum, counts in status_counts.items():
        if scored_count := counts["passed"] + counts["failed"]:
            weight = run_counts.get(stratum, result_counts[stratum]) / result_counts[stratum]
            passed_weight += weight * counts["passed"]
            total_weight += weight * scored_count
            total_squared_weight += weight**2 * scored_count
    if not total_weight:
        return None
    return RateEstimate(passed_weight / total_weight, total_weight**2 / total_squared_weight)  # Kish's formula
