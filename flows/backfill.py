"""The `backfill` flow."""

from datetime import date
from typing import Any

from prefect import flow

from curation._internal.tables import Table
from curation.errors import CurationError
from curation.settings import load_settings
from curation.store.ingest import get_oldest_retained_day

from .artifacts import publish_artifact
from .common import FLOW_OPTIONS, get_scheduled_time, load_flow_settings
from .days import find_days, store_days
from .mine import publish_sets


@flow(name="backfill", **FLOW_OPTIONS)
def backfill(
    first_day: date,
    last_day: date,
    sources: list[str] | None = None,
    dry_run: bool = False,
    again: bool = False,
    publish_as_of: date | None = None,
) -> dict[str, Any]:
    """Fill the run store for a range of days. After an interruption, run it again: stored days are skipped.

    Args:
        first_day: The first UTC day to read.
        last_day: The last UTC day to read.
        sources: Trace files, directories, globs or URLs. Defaults to `sources` in curation.toml.
        dry_run: List the days that would be read, and write nothing.
        again: Also re-read days that are already stored.
        publish_as_of: Also mine the window that ends on this day, and publish to as-of/DAY in the set repository.
    """
    settings, now = load_flow_settings(sources=sources or None), get_scheduled_time()
    if first_day > last_day or max(first_day, publish_as_of or first_day) > now.date():
        raise CurationError(
            "`first_day` must not be after `last_day`, "
            "and neither `first_day` nor `publish_as_of` may be in the future."
        )
    earliest_day = min(first_day, publish_as_of or first_day)
    if earliest_day < (retention_start := get_oldest_retained_day(settings.store, now)):
        raise CurationError(
            f"{earliest_day} is before the store's retention period, which starts on {retention_start}. "
            "Start later, or raise `retention_days` under [store]."
        )
    ingestion, days = find_days(settings, first_day, last_day, now, again=again, dry_run=dry_run)
    if dry_run:
        publish_artifact(Table("Would be read", ("Day",), [(day,) for day in days]).to_markdown(None), "backfill-plan")
        return {"would_read": list(map(str, days))}
    counts: dict[str, Any] = store_days(settings, ingestion, days)
    if publish_as_of:
        output_location = f"{settings.repository_location.rstrip('/')}/as-of/{publish_as_of}"
        as_of_settings = load_settings(sources=sources or None, out=output_location, mine={"until": publish_as_of})
        counts["sets"] = publish_sets(as_of_settings, now, from_store=True, artifact="as-of")
    return counts
