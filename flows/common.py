"""Options, settings and helpers shared by all flows."""

import os
import re
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from prefect import get_client
from prefect.runtime import deployment, flow_run

from curation.errors import CurationError
from curation.settings import Settings, load_settings

from .alerts import alert_on_failure, alert_on_new_failure, clear_failure_state
from .attempts import enter_task_attempt

FLOW_OPTIONS: dict[str, Any] = {
    "on_failure": [alert_on_failure],
    "on_crashed": [alert_on_failure],
    "persist_result": False,
}
HOURLY_FLOW_OPTIONS: dict[str, Any] = FLOW_OPTIONS | {
    "on_failure": [alert_on_new_failure],
    "on_crashed": [alert_on_new_failure],
    "on_completion": [clear_failure_state],
}
SERVE_DIRECTORY_VARIABLE = "_CURATION_SERVE_DIRECTORY"  # Set by `curation serve`, and inherited by its flow runs.
_CODE_FETCH_STEP_PATTERN = re.compile(r"git_clone|pull_from_|pull_with_block")


def get_scheduled_time() -> datetime:
    """Return the flow run's scheduled start in UTC, so that a delayed or retried run uses the same window."""
    return datetime.fromtimestamp(flow_run.scheduled_start_time.timestamp(), UTC)


def make_artifact_key(*parts: str) -> str:
    """Join `parts` into a valid Prefect artifact key: lowercase letters, digits and hyphens."""
    return re.sub(r"[^a-z0-9]+", "-", "-".join(parts).lower()).strip("-")


def load_flow_settings(**overrides: Any) -> Settings:
    """Load the Secret blocks, and return the settings with `overrides` applied.

    Raises:
        CurationError: If the run is in a temporary copy of the project and a data location is a relative path.
    """
    with enter_task_attempt(load_settings()):  # A Secret block can supply a setting.
        settings = load_settings(**overrides)
    locations = {
        "store.location": settings.store.location,
        "home": settings.repository_location,
        "results": settings.results,
    }
    relative_settings = [
        name
        for name, location in locations.items()
        if "://" not in location and not Path(location).expanduser().is_absolute()
    ]
    if relative_settings and _is_in_temporary_copy():
        raise CurationError(
            "This deployment runs in a temporary copy of the project, so its output would be lost. "
            f"In curation.toml, set {', '.join(relative_settings)} to an s3:// URL or a persistent absolute path."
        )
    return settings


def _is_in_temporary_copy() -> bool:
    # Serving a deployment does not detach it from the work pool of an earlier `prefect deploy`.
    if not deployment.id or os.environ.get(SERVE_DIRECTORY_VARIABLE) == str(Path.cwd()):
        return False
    with get_client(sync_client=True) as client:
        deployment_record = client.read_deployment(deployment.id)
        if not deployment_record.work_pool_name:  # Served, so it runs in the project directory.
            return False
        is_process_pool = client.read_work_pool(deployment_record.work_pool_name).type == "process"
    step_names = [name for step in deployment_record.pull_steps or () for name in step]
    return not is_process_pool or not step_names or any(map(_CODE_FETCH_STEP_PATTERN.search, step_names))
