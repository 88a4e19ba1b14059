"""Public functions that push to a service, shared by the CLI and user code."""

import os
import re
from contextlib import AbstractContextManager, ExitStack
from datetime import UTC, datetime
from typing import Literal, get_args

from curation._internal.progress import Progress, ignore_progress
from curation.errors import CurationError, require_extra, translate_os_errors
from curation.push.cases import build_items
from curation.push.result import PushResult
from curation.push.scores import ScoreClient, sync_scores
from curation.sets.golden import GoldenSet
from curation.sets.load import load_set
from curation.settings import load_settings
from curation.traces.window import TimeBound
lazy from curation.push.datasets import DatasetClient, sync_dataset
lazy from curation.push.langfuse import open_dataset_client as open_langfuse_dataset
lazy from curation.push.langfuse import open_score_client as open_langfuse_scores
lazy from curation.push.logfire_datasets import open_dataset_client as open_logfire_dataset
lazy from curation.push.logfire_scores import open_score_client as open_logfire_scores
lazy from curation.push.run_scores import ScoredRuns

Service = Literal["logfire", "langfuse"]
PathLike = str | os.PathLike[str]
_DATASET_NAME_PATTERN = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]*")


def push_dataset(
    golden_set: GoldenSet | PathLike,
    *,
    to: Service,
    name: str | None = None,
    out: PathLike | None = None,
    dry_run: bool = False,
    progress: Progress = ignore_progress,
) -> PushResult:
    """Create or update a hosted dataset from a published version. Items that were added in the service are kept.

    Args:
        golden_set: A loaded set, or a reference such as `booking` or `booking@v3`.
        to: The service. Its credentials are read from the environment.
        name: The dataset name. Defaults to the set name.
        out: The directory or S3 prefix that contains the sets.
        dry_run: Count the changes without applying them.
        progress: Progress callback.

    Returns:
        The changes. Check `is_complete`: a failure after the first write is listed in `unsent`, not raised.

    Raises:
        CurationError: If an argument is invalid, an extra or a credential is missing, or the dataset cannot be read.
    """
    _validate_service(to)
    with translate_os_errors():
        settings = load_settings(out=out and str(out))
        golden_set = golden_set if isinstance(golden_set, GoldenSet) else load_set(golden_set, out=out)
        items = build_items(golden_set, settings)
    dataset_name = golden_set.manifest.name if name is None else name
    if not _DATASET_NAME_PATTERN.fullmatch(dataset_name):
        raise CurationError(
            f"Invalid dataset name {dataset_name!r}. Set --name to ASCII letters, digits, `.`, `_` and `-`, "
            "starting with a letter or digit."
        )
    with require_extra(to):
        connection: AbstractContextManager[DatasetClient] = (
            open_logfire_dataset(dataset_name)
            if to == "logfire"
            else open_langfuse_dataset(dataset_name, golden_set.manifest.name)
        )
    with connection as client:
        return sync_dataset(client, golden_set, items, dry_run=dry_run, progress=progress)


def push_scores(
    *,
    to: Service,
    since: TimeBound | None = None,
    until: TimeBound | None = None,
    min_risk: float | None = None,
    store: PathLike | None = None,
    dry_run: bool = False,
    now: datetime | None = None,
    progress: Progress = ignore_progress,
) -> PushResult:
    """Attach triage risks and saved live scores to their traces.

    The runs are those of the run store, which is updated first. Without a store, the configured sources are read, or
    else the service itself.

    Args:
        to: The service. Its credentials are read from the environment.
        since: Start of the window: a duration such as "30d", a UTC date or time, or "all".
        until: End of the window: a UTC date (inclusive) or time.
        min_risk: Push every risk of at least this value, from 0 to 1. By default, only suspects' risks are pushed.
        store: Directory or S3 prefix of the run store.
        dry_run: Count the changes without applying them.
        now: Reference time for relative windows. Defaults to the current time.
        progress: Progress callback.

    Returns:
        The changes. Check `is_complete`: a failure after the first write is listed in `unsent`, not raised.

    Raises:
        CurationError: If an argument is invalid, an extra or a credential is missing, or the scores cannot be read.
    """
    _validate_service(to)
    if min_risk is not None and not 0 <= min_risk <= 1:
        raise CurationError(f"`min_risk` must be from 0 to 1, got {min_risk}.")
    settings = load_settings(store={"location": store and str(store)}, mine={"since": since, "until": until})
    with ExitStack() as stack, translate_os_errors():
        with require_extra("pipeline" if to == "logfire" else to):
            connection: AbstractContextManager[ScoreClient] = (
                open_logfire_scores() if to == "logfire" else open_langfuse_scores()
            )
        client = stack.enter_context(connection)
        with require_extra("pipeline"):
            runs = ScoredRuns.load(settings, f"{to}://", now=now or datetime.now(UTC), progress=progress)
        if runs.rows.is_empty():
            return PushResult(client.destination)
        start_times = runs.rows["started_at"]
        stored_scores = client.fetch_scores(runs.list_score_names(), start_times[0], start_times[-1])
        scores = runs.iter_scores(min_risk, stored_scores)
        return sync_scores(client, scores, stored_scores, dry_run=dry_run, progress=progress)


def _validate_service(service: str) -> None:
    if service not in get_args(Service):
        raise CurationError(f"Unknown service {service!r}. Set `to` to {' or '.join(get_args(Service))}.")
