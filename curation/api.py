"""Public functions for ingestion and mining, shared by the CLI and user code."""

import os
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime

from curation._internal.progress import Progress, ignore_progress
from curation._internal.workspace import create_temporary_directory, ensure_workspace_directory
from curation.errors import require_extra, translate_os_errors
from curation.settings import Settings, load_settings
from curation.traces.run import AgentRun
from curation.traces.window import TimeBound, Window
lazy from curation.evaluation.judges.group_describer import create_group_describer
lazy from curation.evaluation.validation.suspect_judge import create_suspect_judge
lazy from curation.mining.filtering import filter_by_window
lazy from curation.mining.pipeline import MiningResult, mine_sets
lazy from curation.mining.ranked_runs import load_ranked_runs
lazy from curation.privacy.redaction import RedactionOptions
lazy from curation.store.collect import collect_sources
lazy from curation.store.content_filter import ContentFilter
lazy from curation.store.ingest import IngestedDay, ingest_pending_days
lazy from curation.triage.result import TriageResult

PathLike = str | os.PathLike[str]
Sources = PathLike | Sequence[PathLike] | None


def mine(
    sources: Sources = None,
    *,
    name: str | None = None,
    agent: str | None = None,
    environment: str | None = None,
    out: PathLike | None = None,
    store: PathLike | None = None,
    since: TimeBound | None = None,
    until: TimeBound | None = None,
    signals: Sequence[str] | None = None,
    feedback: PathLike | None = None,
    min_attempts: int | None = None,
    size: int | None = None,
    suspects: int | None = None,
    control: int | None = None,
    seed: int | None = None,
    embedding_model: str | None = None,
    now: datetime | None = None,
    progress: Progress = ignore_progress,
) -> list[MiningResult]:
    """Publish the next version of each agent's golden set. An argument that is None defaults to its setting.

    Args:
        sources: Trace files, directories, globs or URLs. If omitted and a run store exists, the store is updated from
            the configured sources and then mined.
        name: Set name. Defaults to the agent's name.
        agent: Mine only this agent.
        environment: Mine only this deployment environment.
        out: Directory or S3 prefix to publish to.
        store: Directory or S3 prefix of the run store.
        since: Start of the window: a duration such as "30d", a UTC date or time, or "all".
        until: End of the window: a UTC date (inclusive) or time.
        signals: Signals that make a run a candidate.
        feedback: Path of a table with `trace_id` and `score` columns. Runs with low scores are candidates.
        min_attempts: Minimum attempt count that makes a run a candidate.
        size: Maximum number of failure cases.
        suspects: Maximum number of suspect cases: runs that probably went wrong without an error.
        control: Number of clean runs to add as control cases.
        seed: Random seed.
        embedding_model: Name or directory of a sentence-transformers model.
        now: Reference time for relative windows. Defaults to the current time.
        progress: Progress callback.

    Returns:
        One result per set.

    Raises:
        CurationError: If a setting or source is invalid, I/O fails, or the `pipeline` extra is not installed.
    """
    settings = load_settings(
        sources=_normalize_sources(sources),
        out=out and str(out),
        store={"location": store and str(store)},
        mine={
            "name": name,
            "agent": agent,
            "environment": environment,
            "since": since,
            "until": until,
            "signals": signals,
            "feedback": feedback and str(feedback),
            "min_attempts": min_attempts,
            "size": size,
            "suspects": suspects,
            "control": control,
            "seed": seed,
            "embedding_model": embedding_model,
        },
    )
    with require_extra("pipeline"), translate_os_errors():
        return mine_with_settings(settings, from_store=not sources, now=now or datetime.now(UTC), progress=progress)


def mine_with_settings(
    settings: Settings, *, from_store: bool, now: datetime, progress: Progress
) -> list[MiningResult]:
    """Call `mine_sets` with the same arguments, and with the judge in `settings.eval` if there is one."""
    suspect_judge = create_suspect_judge(settings.eval, settings.mine.max_cost_usd)
    group_describer = create_group_describer(settings.eval) if settings.mine.max_cost_usd else None
    return list(
        mine_sets(
            settings,
            from_store=from_store,
            now=now,
            progress=progress,
            suspect_judge=suspect_judge,
            group_describer=group_describer,
        )
    )


def ingest(
    sources: Sources = None,
    *,
    since: TimeBound | None = None,
    until: TimeBound | None = None,
    store: PathLike | None = None,
    again: bool = False,
    now: datetime | None = None,
    progress: Progress = ignore_progress,
) -> list[IngestedDay]:
    """Add new runs from `sources` to the run store. An argument that is None defaults to its setting.

    Args:
        sources: Trace files, directories, globs or URLs.
        since: Start of the window: a duration such as "30d", a UTC date or time, or "all".
        until: End of the window: a UTC date (inclusive) or time.
        store: Directory or S3 prefix of the run store.
        again: Also re-read days that are already stored.
        now: Reference time for relative windows. Defaults to the current time.
        progress: Progress callback.

    Returns:
        One result per day that was read.

    Raises:
        CurationError: If a setting or source is invalid, I/O fails, or the `pipeline` extra is not installed.
    """
    settings = load_settings(
        sources=_normalize_sources(sources),
        store={"location": store and str(store)},
        mine={"since": since, "until": until},
    )
    with require_extra("pipeline"), translate_os_errors():
        return ingest_pending_days(
            settings.ingest_settings, now=now or datetime.now(UTC), should_reingest=again, progress=progress
        )


def triage_runs(
    sources: Sources = None,
    *,
    since: TimeBound | None = None,
    until: TimeBound | None = None,
    feedback: PathLike | None = None,
    store: PathLike | None = None,
    now: datetime | None = None,
    progress: Progress = ignore_progress,
) -> TriageResult:
    """Rank runs by how likely they went wrong, with no model call. An argument that is None defaults to its setting.

    Args:
        sources: Trace files, directories, globs or URLs. If omitted and a run store exists, the store is updated from
            the configured sources and then ranked.
        since: Start of the window: a duration such as "30d", a UTC date or time, or "all".
        until: End of the window: a UTC date (inclusive) or time.
        feedback: Path of a table with `trace_id` and `score` columns to learn from.
        store: Directory or S3 prefix of the run store.
        now: Reference time for relative windows. Defaults to the current time.
        progress: Progress callback.

    Raises:
        CurationError: If a setting or source is invalid, I/O fails, or the `pipeline` extra is not installed.
    """
    settings = load_settings(
        sources=_normalize_sources(sources),
        store={"location": store and str(store)},
        mine={"since": since, "until": until, "feedback": feedback and str(feedback)},
    )
    now = now or datetime.now(UTC)
    window = Window.parse(settings.mine.since, settings.mine.until, now=now)
    with (
        require_extra("pipeline"),
        translate_os_errors(),
        create_temporary_directory(ensure_workspace_directory("scratch")) as scratch_path,
    ):
        ranked_runs = load_ranked_runs(
            settings.ingest_settings,
            window,
            scratch_path,
            from_store=not sources,
            now=now,
            progress=progress,
            needs_content=False,
        )
        rows, _ = filter_by_window(ranked_runs.table.rows, window)
        return TriageResult.from_rows(rows, ranked_runs.learning_reports)


def read_runs(
    sources: Sources = None,
    *,
    since: TimeBound | None = None,
    until: TimeBound | None = None,
    progress: Progress = ignore_progress,
) -> Iterator[AgentRun]:
    """Yield every run in the window, redacted. Skipped records are logged as warnings to the `curation` logger.

    Args:
        sources: Trace files, directories, globs or URLs. Defaults to the `sources` setting.
        since: Start of the window: a duration such as "30d", a UTC date or time, or "all".
        until: End of the window: a UTC date (inclusive) or time.
        progress: Progress callback.

    Raises:
        CurationError: If a setting or source is invalid, I/O fails, or the `pipeline` extra is not installed.
    """
    settings = load_settings(sources=_normalize_sources(sources), mine={"since": since, "until": until})
    window = Window.parse(settings.mine.since, settings.mine.until, now=datetime.now(UTC))
    with (
        require_extra("pipeline"),
        translate_os_errors(),
        create_temporary_directory(ensure_workspace_directory("scratch")) as temporary_directory,
    ):
        content_filter = ContentFilter(window, RedactionOptions.from_section(settings.privacy), include_all=True)
        table = collect_sources(settings.source_settings, content_filter, temporary_directory, progress=progress).table
        yield from table.read_runs(filter_by_window(table.rows, window)[0])


def _normalize_sources(sources: Sources) -> list[str] | None:
    source_list = [sources] if isinstance(sources, str | os.PathLike) else sources
    return [str(source) for source in source_list] if source_list else None
