"""Stored and simulated daily traffic for the monitoring tests."""

from datetime import UTC, date, datetime, time, timedelta
from pathlib import Path

import numpy as np
import polars as pl

from curation.monitoring.api import acknowledge, monitor
from curation.monitoring.shift import DailyCounts
from curation.privacy.redaction import RedactionOptions
from curation.settings import load_settings
from curation.store.content_filter import ContentFilter
from curation.store.rows import RunWriter
from curation.store.run_store import RunStore
from curation.traces.run import AgentRun, Retry
from curation.traces.window import Window
from tests.support.traffic import PROMPT_SUFFIXES, TOPICS

FIRST_DAY = date(2026, 3, 1)


def get_check_time(day):
    return datetime.combine(FIRST_DAY + timedelta(days=day), time(23), UTC)


def build_clean_runs(count, text="Done", **fields):
    return [
        {"prompt": f"Please book flight {n}", "output": {"text": text}, "attempts": 1} | fields for n in range(count)
    ]


def build_retried_runs(count, tool="book", topic="seat", **fields):
    retry = Retry("tool_model_retry", tool, "That is sold out")
    prompts = [f"{TOPICS[topic][n % 3]} on the flight {PROMPT_SUFFIXES[n % 2]}." for n in range(count)]
    return [build_clean_runs(1, prompt=prompt, attempts=2, retries=[retry])[0] | fields for prompt in prompts]


def store_day(day, runs, location=".curation/store"):
    with RunWriter(
        Path("day.parquet"), ContentFilter(Window(), RedactionOptions(), frozenset({"retried"}), sample_size=100)
    ) as writer:
        for index, fields in enumerate(runs):
            ids = {"trace_id": f"{day * 10**5 + index + 1:032x}", "run_id": "run", "source": "test", "agent": "desk"}
            writer.add_row(
                writer.describe_run(
                    AgentRun(
                        **ids | {"outcome": "success", "started_at": get_check_time(day) - timedelta(hours=2)} | fields
                    )
                )
            )
    RunStore(location).rewrite_day(get_check_time(day).date(), lambda _: pl.read_parquet("day.parquet"))
    RunStore(location).update_state(lambda _: None)


def monitor_and_acknowledge(day, **settings):
    settings = load_settings(**{"monitor": {"sample": 0}} | settings)
    result = monitor(settings, now=get_check_time(day))
    assert not result.problems
    acknowledge(settings, result.alerts)
    return result.alerts


def simulate_day(rng, day_index, runs_per_day, mean, daily_cv=0.25):
    """Return one day's cumulative counts after each hour, with a noisy rate and overdispersed retries."""
    hourly_run_counts = rng.poisson(runs_per_day / 24 * (0.4 if day_index % 7 > 4 else 1.24), 24)
    rates = (mean - 1) * rng.lognormal(-(daily_cv**2) / 2, daily_cv) * rng.gamma(8, 1 / 8, 24)
    retries = rng.poisson(np.repeat(rates, hourly_run_counts) * rng.gamma(0.5, 2, hourly_run_counts.sum())).clip(0, 5)
    totals, squares = retries.cumsum(), (retries**2).cumsum()
    day = FIRST_DAY + timedelta(days=day_index)
    return [DailyCounts(day, int(n), int(totals[n - 1]), int(squares[n - 1])) for n in hourly_run_counts.cumsum() if n]
