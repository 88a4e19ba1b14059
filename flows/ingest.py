"""The `ingest` flow."""

from prefect import flow, task

from curation.sets.repository import SetRepository
from curation.settings import Settings
from curation.store.run_store import RunStore

from .alerts import publish_event
from .attempts import TASK_OPTIONS, enter_task_attempt
from .common import FLOW_OPTIONS, get_scheduled_time, load_flow_settings
from .days import ingest_pending_days


@task(name="request-first-set", **TASK_OPTIONS)
def request_first_set(settings: Settings) -> None:
    """Emit `curation.set.missing` if the store in `settings` has runs but no set is published.

    The event triggers the `mine` flow, so that a new deployment does not wait for the weekly schedule.
    """
    with enter_task_attempt(settings):
        if (
            RunStore(settings.store.location).list_days()
            and not SetRepository(settings.repository_location).list_names()
        ):
            publish_event("set.missing", "store")


@flow(name="ingest", **FLOW_OPTIONS)
def ingest(sources: list[str] | None = None, since: str | None = None) -> dict[str, int]:
    """Add new runs from the sources to the run store, redacted. Empty parameters default to curation.toml.

    Args:
        sources: Trace files, directories, globs or URLs.
        since: Start of the window to check for missing days: a duration such as 30d, or a UTC date.
    """
    settings = load_flow_settings(sources=sources or None, mine={"since": since})
    counts = ingest_pending_days(settings, get_scheduled_time())
    request_first_set(settings)
    return counts
