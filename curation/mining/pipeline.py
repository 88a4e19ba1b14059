"""Run the mining pipeline: read traces and publish a version of each agent's golden set."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from datetime import datetime
from functools import cache, partial
from importlib import import_module
from pathlib import Path
from typing import Any

from curation._internal.progress import Progress
from curation._internal.workspace import create_temporary_directory, ensure_workspace_directory
from curation.mining.ranked_runs import load_ranked_runs
from curation.sets.repository import SetRepository, derive_set_names, validate_set_name
from curation.settings import EvalSettings, MineSettings, PrivacySection, Settings
from curation.traces.ratings import Verdict
from curation.traces.trace_urls import resolve_trace_url_template
from curation.traces.window import Window
lazy from curation.inference.embeddings import Embedder
lazy from curation.inference.model_selection import select_embedding_model
lazy from curation.mining.clustering import import_hdbscan
lazy from curation.mining.composition import ClusteringResult, build_draft, cluster_failures
lazy from curation.mining.confirmation import SuspectJudge, apply_judge_verdicts, judge_suspects
lazy from curation.mining.deduplication import parse_request_key
lazy from curation.mining.filtering import (
    add_failure_reasons,
    filter_by_window,
    filter_runs,
    select_agents,
)
lazy from curation.mining.group_descriptions import GroupDescriber, describe_groups
lazy from curation.mining.suspects import add_suspect_reasons
lazy from curation.privacy.redaction import RedactionOptions
lazy from curation.publishing.anonymization import remove_private_keywords
lazy from curation.publishing.release import release_version
lazy from curation.sets.golden import GoldenSet
lazy from curation.sets.label_application import is_rejected
lazy from curation.sets.labels import group_labels_by_case, read_labels
lazy from curation.sets.manifest import FunnelStep, Manifest
lazy from curation.sets.tables import Draft
lazy from curation.store.mined_sources import record_mined_sources


@dataclass(frozen=True)
class MiningResult:
    """The result of mining one agent's runs."""

    golden: GoldenSet
    is_new: bool
    """False if the content equals that of the latest version, in which case `golden` is that version."""

    def to_summary(self) -> dict[str, Any]:
        """Return a JSON-serializable summary that contains no trace content."""
        manifest = self.golden.manifest
        return {
            "name": manifest.name,
            "version": manifest.version,
            "is_new": self.is_new,
            "folder": f"{self.golden.location}/v{manifest.version}",
            "cases": len(self.golden.records),
            "groups": len(manifest.signatures),
            "clusters": len(manifest.clusters),
            "skipped_records": manifest.skipped_records,
        }


def mine_sets(
    settings: Settings,
    *,
    from_store: bool,
    now: datetime,
    progress: Progress,
    suspect_judge: SuspectJudge | None = None,
    group_describer: GroupDescriber | None = None,
) -> Iterator[MiningResult]:
    """Publish the next version of each agent's golden set.

    Args:
        settings: The project's settings. Each stage receives only the sections that it uses.
        from_store: Read the run store, if it exists, instead of the sources.
        now: The end of the window if `mine.until` is unset, and the version's creation time.
        progress: Receives progress updates.
        suspect_judge: Confirms or clears suspects. None mines them unconfirmed.
        group_describer: Writes the titles of failure groups. None keeps the default titles.
    """
    options, privacy = settings.mine, settings.privacy
    if options.trace_url is None:
        options = options.model_copy(update={"trace_url": resolve_trace_url_template(settings.sources)})
    window = Window.parse(options.since, options.until, now=now)
    name_override = options.name and validate_set_name(options.name)
    repository = SetRepository(settings.repository_location)

    with create_temporary_directory(ensure_workspace_directory("scratch")) as scratch_path:
        loaded_runs = load_ranked_runs(
            settings.ingest_settings,
            window,
            scratch_path,
            from_store=from_store,
            now=now,
            progress=progress,
            on_workers_started=_preload_modules,
        )
        if not loaded_runs.is_from_store:
            record_mined_sources(settings.source_settings.sources)
        table, get_embedder = loaded_runs.table, _create_embedder_factory(options.embedding_model)
        rows, window_step = filter_by_window(table.rows, window)
        rows = add_suspect_reasons(add_failure_reasons(rows, options), options.suspects)
        for agent, default_name in derive_set_names(select_agents(rows, options)).items():
            name = name_override or default_name
            rejected_requests = _read_rejected_requests(repository, name)
            filtered_runs = filter_runs(rows, agent, options)
            if suspect_judge:
                judge_verdicts = judge_suspects(
                    table,
                    filtered_runs.failed_rows,
                    suspect_judge,
                    options.suspects,
                    rejected_requests,
                    privacy,
                    progress,
                )
                filtered_runs = filter_runs(apply_judge_verdicts(rows, judge_verdicts), agent, options)
            clustering = cluster_failures(table, filtered_runs, get_embedder, rejected_requests, options.seed, progress)
            base_manifest = Manifest(
                name=name,
                created_at=now,
                agent=agent,
                since=window.since,
                until=window.until or now,
                settings=_serialize_settings(options, privacy, clustering.embedder.model),
                skipped_records=loaded_runs.skipped_records,
                funnel=[FunnelStep(name="read", kept=len(table.rows)), window_step],
            )
            compose_draft = partial(
                _compose_draft,
                clustering,
                base_manifest,
                options,
                privacy,
                loaded_runs.feedback,
                settings.eval,
            )
            describe_set = partial(describe_groups, privacy=privacy, describer=group_describer)
            yield MiningResult(
                *release_version(repository, name, compose_draft, privacy, settings.store.location, describe_set)
            )


def _preload_modules() -> None:
    """Import what the later stages need. These imports are lazy, so that the workers start reading sooner."""
    for name in ("triage.ranking", "mining.composition", "publishing.release"):
        import_module(f"curation.{name}")
    import_hdbscan()


def _create_embedder_factory(model: str | None) -> Callable[[list[str]], Embedder]:
    """Return a function from texts to a cached embedder. If `model` is None, the texts' language selects it."""
    create_embedder = cache(partial(Embedder, cache_dir=ensure_workspace_directory("embeddings")))
    return lambda texts: create_embedder(model or select_embedding_model(texts))


def _read_rejected_requests(repository: SetRepository, name: str) -> set[str]:
    """Return the request keys of the rejected cases of the set `name`."""
    labels = group_labels_by_case(read_labels(repository.storage.locate(name)))
    return {parse_request_key(case_name) for case_name, case_labels in labels.items() if is_rejected(case_labels)}


def _compose_draft(
    clustering: ClusteringResult,
    base_manifest: Manifest,
    options: MineSettings,
    privacy: PrivacySection,
    feedback: Mapping[str, Verdict | None],
    eval_settings: EvalSettings,
    previous_draft: Draft | None,
) -> Draft:
    """Select the cases of the version after `previous_draft`, and remove private values from its cluster keywords."""
    rules = RedactionOptions.from_section(privacy)
    draft = build_draft(
        clustering,
        previous_draft,
        base_manifest=base_manifest,
        settings=options,
        privacy=rules,
        feedback=feedback,
        eval_settings=eval_settings,
    )
    requests = clustering.candidates.distinct_runs["text"].to_list()
    manifest = remove_private_keywords(draft.golden.manifest, requests, privacy)
    return replace(draft, golden=replace(draft.golden, manifest=manifest))


def _serialize_settings(options: MineSettings, privacy: PrivacySection, model: str) -> dict[str, Any]:
    """Return the settings that the manifest records, without local paths."""
    mining_settings = options.model_dump(
        mode="json", exclude={"name", "agent", "since", "until", "feedback", "max_cost_usd"}
    )
    model = Path(model).name if Path(model).is_dir() else model
    return mining_settings | {"embedding_model": model, "keep_media": privacy.keep_media}
