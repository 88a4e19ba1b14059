import json
from collections import Counter, defaultdict
from datetime import date, timedelta

import numpy as np
import polars as pl
import pytest

from curation._internal.storage import open_storage
from curation.monitoring.api import monitor
from curation.monitoring.live import analyze_live_axes
from curation.monitoring.sampling import DRAW_RANGE, estimate_pass_rate, sample_runs
from curation.monitoring.scores import ScoreStore
from curation.settings import load_settings
from tests.support.bedrock import build_structured_output, generate_example, get_output_schema
from tests.support.suspects import CHECK_TIME, FRIDAY_DATE, MONDAY, build_correct_runs, build_wrong_runs, store_runs

RUN_COUNT, RISKY_COUNT, SAMPLE_SIZE, TRIAL_COUNT = 1000, 50, 50, 400


def build_rows(started_at, risky_count=RISKY_COUNT):
    """Return the same runs for `TRIAL_COUNT` agents, each with its own draws. 40 risky and 38 other runs failed."""
    index, generator = pl.col("index") % RUN_COUNT, np.random.default_rng(1)
    rows = pl.DataFrame({"draw": generator.integers(DRAW_RANGE, size=RUN_COUNT * TRIAL_COUNT)}).with_row_index()
    rows = rows.with_columns(
        agent=pl.col("index") // RUN_COUNT,
        started_at=started_at,
        outcome=pl.lit("success"),
        prompt_gap=pl.lit(None, pl.String),
        is_sub_run=False,
        is_risky=index < risky_count,
        is_failed=(index < 40) | (index >= RUN_COUNT - 38),
    )
    return rows.with_columns(has_content=pl.col("is_risky") | (pl.col("draw").rank().over("agent") <= 100))


def estimate_failure_rates(sample):
    rates = []
    for agent_sample in sample.partition_by("agent"):
        status_counts, run_counts = defaultdict(Counter), {}
        for stratum, run_count, is_failed in agent_sample["stratum", "stratum_run_count", "is_failed"].iter_rows():
            status_counts[stratum]["failed" if is_failed else "passed"] += 1
            run_counts[stratum] = run_count
        rates.append(1 - estimate_pass_rate(status_counts, run_counts).pass_rate)
    return np.array(rates)


@pytest.mark.parametrize("scored_share", [1, 0.4], ids=["whole sample", "cost cap reached"])
def test_weighted_rate_is_unbiased_although_risky_runs_are_oversampled(scored_share):
    sample = sample_runs(build_rows(MONDAY), SAMPLE_SIZE, MONDAY.date() + timedelta(days=1))
    assert Counter(sample["stratum"]) == {"risky": 15 * TRIAL_COUNT, "ordinary": 35 * TRIAL_COUNT}
    rates = estimate_failure_rates(sample.filter(pl.col("quantile") < scored_share))
    assert rates.mean() == pytest.approx(0.078, abs=3 * rates.std() / TRIAL_COUNT**0.5)
    assert sample["is_failed"].mean() > 0.25, "the unweighted rate is biased, and finds three times as many failures"


def test_day_without_risky_runs_is_sampled_uniformly():
    sample = sample_runs(build_rows(MONDAY, risky_count=0), SAMPLE_SIZE, MONDAY.date())
    assert Counter(sample["stratum"]) == {"ordinary": SAMPLE_SIZE * TRIAL_COUNT}
    assert estimate_failure_rates(sample).mean() == pytest.approx(sample["is_failed"].mean())


def test_risky_runs_alone_give_no_rate():
    status_counts = {"risky": Counter(failed=5), "ordinary": Counter(errored=20)}
    assert estimate_pass_rate(status_counts, {"risky": 5, "ordinary": 500}) is None


def test_monitor_reports_the_rate_of_all_runs_as_the_day_fills(bedrock):
    def respond_with_verdicts(request):
        verdict = {"reason": "So.", "pass": FRIDAY_DATE not in json.dumps(request["messages"])}
        return build_structured_output(request, dict.fromkeys(generate_example(get_output_schema(request)), verdict))

    bedrock.responder = respond_with_verdicts
    judge_model = "global.anthropic.claude-sonnet-4-5-20250929-v1:0"
    settings = load_settings(eval={"judge_model": judge_model}, monitor={"sample": 10})
    for run_count, expected_rate in ((100, 0.9), (200, 0.95)):
        store_runs([*build_wrong_runs(range(1, 11)), *build_correct_runs(range(11, run_count + 1))])
        result = monitor(settings, now=CHECK_TIME)
        axes, _ = analyze_live_axes(ScoreStore(open_storage(".curation/store")).read_since(date.min), 0.05)
        [day] = next(axis.days for axis in axes if axis.name == "task_completion")
        assert (day.passed, day.failed, day.pass_rate) == (7, 3, pytest.approx(expected_rate))
        assert f"{expected_rate:.0%} of 10" in result.markdown.replace("\\", "")
