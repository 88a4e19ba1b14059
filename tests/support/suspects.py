"""Stored runs of a delivery agent, some of which went wrong without an error."""

from datetime import UTC, datetime, timedelta
from pathlib import Path

import polars as pl

from curation.privacy.redaction import RedactionOptions
from curation.store.content_filter import ContentFilter
from curation.store.rows import RunWriter
from curation.store.run_store import RunStore
from curation.traces.run import AgentRun, ToolCall
from curation.traces.window import Window

MONDAY = datetime(2026, 3, 2, 12, tzinfo=UTC)
CHECK_TIME = MONDAY + timedelta(hours=6)
FRIDAY_DATE, SUNDAY_DATE = "2026-03-06", "2026-03-08"


def build_run(number, day=SUNDAY_DATE, tool="schedule_delivery", **fields):
    """Return a run that was asked for Sunday and wrote `day` with `tool`."""
    arguments = {"order_id": f"O-{1000 + number}", "day": day}
    defaults = {
        "trace_id": f"{number:032x}",
        "run_id": "run",
        "source": "test",
        "agent": "desk",
        "started_at": MONDAY,
        "outcome": "success",
        "attempts": 1,
        "prompt": f"Please deliver order O-{1000 + number} on Sunday",
        "tool_calls": [ToolCall(name=tool, arguments=arguments, result="Scheduled", status="ok")],
        "output": "It is scheduled.",
    }
    return AgentRun(**defaults | fields)


def build_wrong_runs(numbers, **fields):
    return [build_run(number, FRIDAY_DATE, **fields) for number in numbers]


def build_correct_runs(numbers):
    return [build_run(number) for number in numbers]


def store_runs(runs):
    """Replace the stored runs of the day on which `runs` started."""
    content_filter = ContentFilter(Window(), RedactionOptions(), frozenset({"retried"}), sample_size=100)
    with RunWriter(Path("day.parquet"), content_filter) as writer:
        for run in runs:
            writer.add_row(writer.describe_run(run))
    store = RunStore(".curation/store")
    store.rewrite_day(runs[0].started_at.date(), lambda _: pl.read_parquet("day.parquet"))
    store.update_state(lambda _: None)
