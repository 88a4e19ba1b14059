"""Find the stored days of a service source that have a run with a score newer than the day's last read."""

from collections.abc import Iterable, Mapping
from datetime import date, datetime, timedelta

import polars as pl

from curation.privacy.redaction import redact_id
from curation.store.run_store import DayState
from curation.traces.scan import PartitionRange, ReadStatistics, read_items
from curation.traces.sources.partition import MAX_SCORE_DELAY, ServicePartition
from curation.traces.spans import Span
from curation.traces.window import Window

VISIBILITY_DELAY = timedelta(minutes=15)  # a service's queries can lag behind its ingestion


def find_days_with_late_scores(
    services: Iterable[ServicePartition], day_states: Mapping[date, DayState], rows: pl.DataFrame, now: datetime
) -> set[date]:
    """Return the complete days that must be read again for a score.

    Args:
        services: The service sources.
        day_states: The state of each stored day in the range.
        rows: The stored summary rows of the range.
        now: The current time.
    """
    read_times = {
        day: state.read_at - VISIBILITY_DELAY
        for day, state in day_states.items()
        if state.complete and state.runs and state.read_at.date() <= day + MAX_SCORE_DELAY
    }
    if not read_times:
        return set()
    # Earlier ingestions have handled the older scores.
    since = max(min(read_times.values()), max(state.read_at for state in day_states.values()) - MAX_SCORE_DELAY)
    until = min(now, max(read_times.values()) + MAX_SCORE_DELAY + timedelta(days=1))
    score_times: dict[str, float] = {}
    for service in services:
        if service.fetch_scores and since < until:
            scores = ServicePartition(service.name, service.fetch_scores, Window(since, until))
            for _, _, spans in read_items(PartitionRange(0, scores), ReadStatistics()):
                for span in spans:
                    if isinstance(span, Span):
                        trace_id = redact_id(span.trace_id)
                        score_times[trace_id] = max(score_times.get(trace_id, 0), span.end_ns / 1e9)
    scored_rows = rows.filter(pl.col("trace_id").is_in(list(score_times)))
    return {
        day
        for trace_id, day in scored_rows.select("trace_id", pl.col("started_at").dt.date()).iter_rows()
        if day in read_times and score_times[trace_id] > read_times[day].timestamp()
    }
