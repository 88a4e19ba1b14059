"""Detect drift in a table of runs. This module does not write to the run store."""

from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import Any

import polars as pl

from curation._internal.progress import Progress
from curation._internal.workspace import create_temporary_directory, ensure_workspace_directory
from curation.errors import CurationError
from curation.mining.conversations import apply_conversation_links
from curation.mining.filtering import add_failure_reasons, filter_by_window
from curation.monitoring.alerts import Finding
from curation.monitoring.novelty import RecentFailures
from curation.monitoring.retries import detect_retry_drift, select_counted_rows
from curation.monitoring.retry_causes import RetryCauses
from curation.monitoring.returns import find_returns, omit_returned_groups
from curation.report.drift_data import DriftChange, DriftGroup, DriftView
from curation.sets.golden import GoldenSet
from curation.sets.load import open_version, read_manifest
from curation.sets.repository import SetRepository, derive_set_names
from curation.settings import Settings
from curation.store.collect import collect_sources
from curation.store.policy import build_content_filter
from curation.store.run_store import RunStore
from curation.store.table import RunTable
from curation.traces.window import Window


@dataclass
class DriftResult:
    """The daily statistics and findings of the drift checks."""

    groups: list[DriftGroup] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)
    changes: list[DriftChange] = field(default_factory=list)
    """The shifts that have ended. They are reported, but raise no alert."""
    covered_agents: set[str] = field(default_factory=set)
    """The agents whose uncovered failure ratio is at most half of `monitor.max_uncovered`."""
    problems: list[str] = field(default_factory=list)
    """Error messages of checks that could not run."""

    @property
    def view(self) -> DriftView:
        """The data for the drift report."""
        findings = [(finding.alert.title, finding.alert.body) for finding in self.findings]
        return DriftView(self.groups, findings, self.problems, changes=self.changes)


def read_drift(settings: Settings, *, from_store: bool, now: datetime, progress: Progress) -> DriftResult:
    """Load the runs in the mining window and run the drift checks.

    Args:
        settings: The project's settings.
        from_store: Read the run store instead of the sources, if it exists or no source is configured.
        now: The reference time for a relative window.
        progress: Receives progress updates.

    Raises:
        CurationError: If the window contains no production run with a timestamp.
    """
    window, store = Window.parse(settings.mine.since, settings.mine.until, now=now), RunStore(settings.store.location)
    with create_temporary_directory(ensure_workspace_directory("scratch")) as scratch_path:
        if from_store and (store.exists() or not settings.sources):
            table = store.load_table(window)
        else:
            content_filter = replace(
                build_content_filter(
                    settings.mine, settings.privacy, settings.store.location, window, settings.repository_location
                ),
                sample_size=0,
            )  # the content of clean runs is not needed
            table = collect_sources(settings.source_settings, content_filter, scratch_path, progress=progress).table
        table = apply_conversation_links(table)
        rows = filter_production_rows(table, window, settings)
        if rows.is_empty():
            raise CurationError(f"No production run {window} has a timestamp. Check `agent` and `environment`.")
        return find_drift(table, rows, settings)


def filter_production_rows(table: RunTable, window: Window, settings: Settings) -> pl.DataFrame:
    """Return the rows of `table` in `window` that match the agent and environment in `settings.mine`.

    Evaluation runs, resumptions and runs without a timestamp are excluded.
    """
    scope = {column: value for column in ("agent", "environment") if (value := getattr(settings.mine, column))}
    rows = filter_by_window(table.rows, window)[0].drop_nulls("started_at")
    return rows.filter(~pl.col("from_evaluation"), ~pl.col("is_resumption"), **scope)


def find_drift(table: RunTable, rows: pl.DataFrame, settings: Settings) -> DriftResult:
    """Check each agent for retry shifts, returned failure groups, new ones and uncovered failures.

    `rows` are the production rows of `table`, and `settings.monitor` provides the thresholds.
    """
    drift, options = DriftResult(), settings.monitor
    latest_start: Any = rows["started_at"].max()
    group_count = len(rows.drop_nulls("attempts")["agent", "output_type"].unique())
    for (agent,), agent_rows in sorted(
        add_failure_reasons(rows, settings.mine).partition_by("agent", as_dict=True).items()
    ):
        counted_rows, causes, other_findings = select_counted_rows(agent_rows), None, []
        try:
            golden_set = _load_latest_set(agent, settings)
            causes = RetryCauses(table, counted_rows, golden_set)
            failures = RecentFailures(table, agent_rows, golden_set, settings, latest_start)
            returns = find_returns(table, agent_rows, golden_set, settings) if golden_set else []
            other_findings += returns
            other_findings += omit_returned_groups(failures.find_new_signatures(), returns)
            other_findings += sorted(omit_returned_groups(failures.find_new_topics(), returns), key=lambda f: f.subject)
            uncovered_ratio, finding = failures.check_coverage()
            other_findings += [finding] if finding else []
            if uncovered_ratio is not None and uncovered_ratio <= options.max_uncovered / 2:
                drift.covered_agents.add(agent)
        except CurationError as error:  # a corrupt set or a missing model must not suppress shift findings
            drift.problems.append(f"New and uncovered failures were not all checked. {error}")
        retry_drift = detect_retry_drift(counted_rows, causes, options.min_shift, group_count)
        drift.groups += retry_drift.groups
        drift.changes += retry_drift.changes
        drift.findings += [*retry_drift.findings, *other_findings]
    drift.problems = list(dict.fromkeys(drift.problems))
    return drift


def _load_latest_set(agent: str, settings: Settings) -> GoldenSet | None:
    repository, expected_name = (
        SetRepository(settings.repository_location),
        settings.mine.name or derive_set_names([agent])[agent],
    )
    for name in sorted(repository.list_names(), key=lambda name: name != expected_name):
        if (
            read_manifest(directory := repository.get_version_directory(name, repository.list_versions(name)[-1])).agent
            == agent
        ):
            return open_version(directory, repository.storage.locate(name))
    return None
