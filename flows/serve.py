"""Serve the deployments in prefect.yaml from a single process."""

import os
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import prefect
import yaml
from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.objects import ConcurrencyLimitConfig
from prefect.deployments.runner import RunnerDeployment
from prefect.events import DeploymentTriggerTypes
from prefect.exceptions import ObjectNotFound, PrefectHTTPStatusError
from prefect.schedules import Schedule
from prefect.settings import get_current_settings
from prefect.types.entrypoint import EntrypointType
from pydantic import TypeAdapter

from curation.errors import CurationError
from curation.settings import load_settings

from .common import SERVE_DIRECTORY_VARIABLE

DEFAULT_CONFIG_PATH = Path(__file__).with_name("prefect.yaml")


def serve_deployments(config_path: Path) -> None:
    """Serve the deployments defined in `config_path` until interrupted.

    Raises:
        CurationError: If the settings or the file are invalid, or the Prefect server is not configured or unreachable.
    """
    load_settings()  # Fail now on invalid settings, not at the first scheduled run.
    runner_deployments = load_deployments(config_path)
    if not get_current_settings().api.url:
        raise CurationError("Schedules need a Prefect server. Run `prefect server start`, and set PREFECT_API_URL.")
    with prefect.get_client(sync_client=True) as client:
        if client.api_healthcheck():
            raise CurationError("The Prefect server cannot be reached. Start it, or correct PREFECT_API_URL.")
        for deployment in runner_deployments:
            _reuse_schedule_slug(client, deployment, config_path)
    os.environ.setdefault("PREFECT_LOGGING_EXTRA_LOGGERS", "curation")
    os.environ[SERVE_DIRECTORY_VARIABLE] = str(Path.cwd())
    try:
        prefect.serve(*runner_deployments)
    except PrefectHTTPStatusError as error:
        raise CurationError(
            f"The Prefect server rejected a request. Check {config_path} and PREFECT_API_KEY. {error}"
        ) from None


def _reuse_schedule_slug(client: SyncPrefectClient, deployment: RunnerDeployment, config_path: Path) -> None:
    """Give the only schedule of `deployment` the slug that it has on the server, which rejects an update without it."""
    schedules = deployment.schedules or []
    if all(schedule.slug for schedule in schedules):
        return
    try:
        slugs = [schedule.slug for schedule in client.read_deployment_by_name(deployment.full_name).schedules]
    except ObjectNotFound:
        return
    if not slugs or not all(slugs):
        return
    if len(slugs) > 1 or len(schedules) > 1:
        raise CurationError(
            f"In {config_path}, give each schedule of {deployment.full_name} a `slug`. "
            f"On the Prefect server, its schedules have the slugs {', '.join(map(str, slugs))}."
        )
    schedules[0].slug = slugs[0]


def load_deployments(config_path: Path) -> list[RunnerDeployment]:
    """Return the `curation.flows` deployments in `config_path`, or the bundled defaults if it defines none.

    Raises:
        CurationError: If the file is invalid.
    """
    try:
        return [_build_deployment(entry) for entry in _read_entries(config_path) or _read_entries(DEFAULT_CONFIG_PATH)]
    except (yaml.YAMLError, AttributeError, KeyError, TypeError, ValueError) as error:
        raise CurationError(
            f"{config_path} cannot be served: {error}. Correct it, or remove it to use the defaults."
        ) from None


def _read_entries(path: Path) -> list[dict[str, Any]]:
    entries = (yaml.safe_load(path.read_bytes()) or {}).get("deployments") if path.exists() else None
    return [entry for entry in entries or () if str(entry.get("entrypoint")).startswith(f"{__package__}.")]


def _list_schedules(entry: dict[str, Any]) -> list[dict[str, Any]]:
    """Return `schedules` or the singular `schedule` of `entry`. Like `prefect deploy`, reject both and ignore nulls."""
    if entry.get("schedule") and "schedules" in entry:
        raise ValueError(f"the deployment {entry['name']} has both `schedule` and `schedules`")
    schedules = [entry["schedule"]] if entry.get("schedule") else entry.get("schedules") or ()
    return [{key: value for key, value in schedule.items() if value is not None} for schedule in schedules]


def _build_deployment(entry: dict[str, Any]) -> RunnerDeployment:
    limit, schedules = entry.get("concurrency_limit"), _list_schedules(entry)
    deployment: RunnerDeployment = resolve_name(entry["entrypoint"]).to_deployment(
        entry["name"],
        schedules=TypeAdapter(list[Schedule]).validate_python(schedules) or None,
        triggers=TypeAdapter(list[DeploymentTriggerTypes]).validate_python(entry.get("triggers") or []),
        concurrency_limit=ConcurrencyLimitConfig(**limit) if isinstance(limit, dict) else limit,
        entrypoint_type=EntrypointType.MODULE_PATH,
        **{key: entry[key] for key in ("parameters", "tags", "description", "paused") if key in entry},
    )
    for schedule, fields in zip(deployment.schedules or (), schedules, strict=True):
        if "replaces" in fields:  # `Schedule` has no such field, and without it the old schedule would also run.
            schedule.replaces = fields["replaces"]
    return deployment
