"""Ingestion as one Prefect task per day, run sequentially or on Dask."""

from collections.abc import Iterator
from datetime import date, datetime
from typing import Any

from prefect import task
lazy from prefect_dask.task_runners import DaskTaskRunner

from curation._internal.tables import Table
from curation.errors import CurationError, TransientError, require_extra
from curation.settings import Settings
from curation.store.ingest import IngestedDay, Ingestion, get_day_range, get_oldest_retained_day
from curation.store.run_store import RunStore
from curation.traces.window import Window

from .artifacts import publish_artifact
from .attempts import TASK_OPTIONS, enter_task_attempt


@task(name="find-days", **TASK_OPTIONS)
def find_days(
    settings: Settings, first_day: date, last_day: date, now: datetime, *, again: bool = False, dry_run: bool = False
) -> tuple[Ingestion, list[date]]:
    """List the sources once, and select the days to ingest.

    Args:
        settings: Supplies the sources and the store.
        first_day: First UTC day of the range.
        last_day: Last UTC day of the range, inclusive.
        now: Reference time that determines which days are complete.
        again: Also select days that are already stored.
        dry_run: Write nothing to the store.

    Returns:
        The ingestion plan, which contains paths and settings but no trace data, and the selected days.

    Raises:
        CurationError: If a remote Dask scheduler is configured and the store or a source is a local path.
    """
    local_paths = [location for location in (settings.store.location, *settings.sources) if "://" not in location]
    if isinstance(settings.flows.dask, str) and local_paths:
        raise CurationError(
            f"The workers of a Dask scheduler cannot access {local_paths[0]}. Put the store and any trace files on S3, "
            "or set `dask` under [flows] to a number of local workers."
        )
    with enter_task_attempt(settings):
        ingestion = Ingestion(settings.ingest_settings, first_day, last_day, now=now, dry_run=dry_run)
        return ingestion, ingestion.days if again else ingestion.get_pending_days()


@task(name="ingest-day", task_run_name="ingest-{day}", **TASK_OPTIONS)
def ingest_day(settings: Settings, ingestion: Ingestion, day: date) -> IngestedDay:
    """Ingest `day` of the plan `ingestion`, using the secrets in `settings`, and return the day's counts."""
    with enter_task_attempt(settings):
        [ingested_day] = ingestion.ingest_days([day])
    return ingested_day


@task(name="drop-old-days", **TASK_OPTIONS)
def drop_old_days(settings: Settings, now: datetime) -> int:
    """Delete the days that are outside the retention period in `settings` at `now`, and return their count."""
    with enter_task_attempt(settings):
        return len(RunStore(settings.store.location).delete_days_before(get_oldest_retained_day(settings.store, now)))


def ingest_pending_days(settings: Settings, now: datetime) -> dict[str, int]:
    """Ingest the pending days of the window in `settings` at `now`, and delete expired days.

    Returns:
        The counts `days`, `runs` and `dropped_days`.
    """
    window = Window.parse(settings.mine.since, settings.mine.until, now=now)
    counts = store_days(settings, *find_days(settings, *get_day_range(window, now), now))
    return counts | {"dropped_days": drop_old_days(settings, now)}


def store_days(settings: Settings, ingestion: Ingestion, days: list[date]) -> dict[str, int]:
    """Ingest `days` of the plan `ingestion`, on Dask if `settings` enables it, and return the counts `days` and `runs`.

    The first error is raised after the other days have been processed. A sequential run stops at a transient error.
    """
    outcomes = list(
        (_ingest_on_dask if settings.flows.dask and days else _ingest_sequentially)(settings, ingestion, days)
    )
    if ingested_days := [outcome for outcome in outcomes if isinstance(outcome, IngestedDay)]:
        rows = [(result.day, result.runs, "yes" if result.complete else "not yet") for result in ingested_days]
        publish_artifact(Table("Stored", ("Day", "Runs", "Complete"), rows).to_markdown(None), "stored-days")
    if errors := [outcome for outcome in outcomes if isinstance(outcome, BaseException)]:
        raise errors[0]
    return {"days": len(ingested_days), "runs": sum(result.runs for result in ingested_days)}


def _ingest_sequentially(settings: Settings, ingestion: Ingestion, days: list[date]) -> Iterator[Any]:
    for day in days:
        yield (outcome := ingest_day(settings, ingestion, day, return_state=True).result(raise_on_failure=False))
        if isinstance(outcome, TransientError):  # During an outage, every remaining day would exhaust its retries too.
            return


def _ingest_on_dask(settings: Settings, ingestion: Ingestion, days: list[date]) -> Iterator[Any]:
    dask_setting = settings.flows.dask
    cluster_options = {
        "n_workers": dask_setting,
        "threads_per_worker": 1,
        "host": "127.0.0.1",
        "dashboard_address": None,
    }
    with require_extra("dask"):
        runner = (
            DaskTaskRunner(address=dask_setting)
            if isinstance(dask_setting, str)
            else DaskTaskRunner(cluster_kwargs=cluster_options)
        )
    with runner:
        futures = [
            runner.submit(ingest_day, {"settings": settings, "ingestion": ingestion, "day": day}) for day in days
        ]
        yield from (future.result(raise_on_failure=False) for future in futures)
