"""The `mine` flow."""

from datetime import datetime
from typing import Any

from prefect import flow, task

from curation._internal.progress import ignore_progress
from curation.sets.load import read_manifest
from curation.sets.repository import SetRepository
from curation.sets.summary import build_funnel_table, build_groups_table
from curation.settings import Settings

from .alerts import publish_event
from .artifacts import publish_artifact
from .attempts import TASK_OPTIONS, enter_task_attempt
from .common import FLOW_OPTIONS, get_scheduled_time, load_flow_settings, make_artifact_key


@task(name="mine-sets", **TASK_OPTIONS)
def publish_sets(
    settings: Settings, now: datetime, *, from_store: bool, artifact: str = "mine"
) -> list[dict[str, Any]]:
    """Mine and publish the sets. Traces are read and redacted inside this task, so Prefect never stores or logs them.

    Args:
        settings: Mining settings.
        now: Reference time for the window, and creation time of new versions.
        from_store: Mine the run store, if one exists, instead of the sources.
        artifact: Prefix of the Prefect artifact keys.

    Returns:
        One summary per set. `is_new` is true if this flow run published the version.
    """
    # Not `lazy`: Prefect pickles a task with the globals that it uses, and a lazy import cannot be pickled.
    from curation.api import mine_with_settings

    with enter_task_attempt(settings):
        results = mine_with_settings(settings, from_store=from_store, now=now, progress=ignore_progress)
    for result in results:
        manifest = result.golden.manifest
        tables = build_funnel_table(manifest).to_markdown(), build_groups_table(manifest).to_markdown()
        publish_artifact("\n".join(tables), make_artifact_key(artifact, manifest.name), result.golden.label)
    return [result.to_summary() | {"is_new": result.golden.manifest.created_at == now} for result in results]


@task(name="find-new-versions", **TASK_OPTIONS)
def find_new_versions(settings: Settings, now: datetime, *, include_location: bool) -> dict[str, str]:
    """Return a reference to each version created at `now` in the repository in `settings`, keyed by set name.

    The repository is queried because a task attempt may have published a version and then failed. If `include_location`
    is true, references are full paths or URLs instead of `name@vN`.
    """
    repository, references = SetRepository(settings.repository_location), {}
    with enter_task_attempt(settings):
        for name in repository.list_names():
            version = repository.list_versions(name)[-1]
            if read_manifest(repository.get_version_directory(name, version)).created_at == now:
                references[name] = f"{repository.storage.locate(name) if include_location else name}@v{version}"
    return references


@flow(name="mine", **FLOW_OPTIONS)
def mine(
    sources: list[str] | None = None,
    name: str | None = None,
    agent: str | None = None,
    environment: str | None = None,
    out: str | None = None,
    since: str | None = None,
    until: str | None = None,
    size: int | None = None,
) -> list[dict[str, Any]]:
    """Publish the next version of each agent's golden set. Empty parameters default to curation.toml.

    Args:
        sources: Trace files, directories, globs or URLs to mine instead of the run store.
        name: The set's name, when there is one agent.
        agent: Mine only this agent.
        environment: Mine only this deployment environment.
        out: Directory or S3 prefix to publish to.
        since: A duration such as 30d, a UTC date, or "all".
        until: The last UTC date to include.
        size: The maximum number of failure cases in a set.
    """
    overrides = {"name": name, "agent": agent, "environment": environment, "since": since, "until": until, "size": size}
    settings, now = load_flow_settings(sources=sources or None, out=out, mine=overrides), get_scheduled_time()
    try:
        return publish_sets(settings, now, from_store=not sources)
    finally:
        for set_name, reference in find_new_versions(settings, now, include_location=bool(out)).items():
            publish_event("set.published", f"set.{set_name}", set=reference)
