"""Build the draft of an agent's next set version from its runs and the previous version."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass

import numpy as np
import polars as pl

from curation._internal.progress import Progress
from curation.errors import CurationError
from curation.inference.embeddings import Embedder
from curation.mining.cluster_summaries import summarize_clusters
from curation.mining.clustering import cluster_groups
from curation.mining.controls import select_control_cases
from curation.mining.deduplication import (
    Candidates,
    find_candidates,
    parse_request_key,
)
from curation.mining.filtering import FilteredRuns, compute_daily_totals
from curation.mining.lineage import Indices, Lineage, Vectors, compute_lineage
from curation.mining.retention import CaseWithRecording, retain_previous_cases, retain_signatures, update_group_ids
from curation.mining.selection import select_cases
from curation.mining.shared_reads import collect_shared_runs
from curation.mining.suspects import (
    IS_SUSPECT_STRATUM,
    add_risk_metadata,
    get_stratum,
    reclassify_retained_cases,
    remove_cleared_suspects,
    select_suspects,
)
from curation.mining.topics import read_clean_requests
from curation.mining.verdicts import VerdictLookup
from curation.privacy.redaction import RedactionOptions
from curation.publishing.records import build_case, reapply_redaction, replace_metadata
from curation.sets.cases import CaseRecord
from curation.sets.golden import GoldenSet
from curation.sets.manifest import FunnelStep, Manifest
from curation.sets.tables import MEMBERS_SCHEMA, Draft
from curation.settings import EvalSettings, MineSettings
from curation.store.table import RunTable
from curation.traces.ratings import Verdict
from curation.traces.run import UNNAMED_AGENT


@dataclass(frozen=True)
class ClusteringResult:
    """The intermediate results that do not depend on the previous version, reused if publishing is retried."""

    table: RunTable
    filtered_runs: FilteredRuns
    rejected_requests: Collection[str]
    candidates: Candidates
    embedder: Embedder
    vectors: Vectors
    labels: Indices


def cluster_failures(
    table: RunTable,
    filtered_runs: FilteredRuns,
    get_embedder: Callable[[list[str]], Embedder],
    rejected_requests: Collection[str],
    seed: int,
    progress: Progress,
) -> ClusteringResult:
    """Deduplicate the failed runs, embed their prompts and cluster them within each signature.

    Args:
        table: The table from which run content is read.
        filtered_runs: The runs of one agent.
        get_embedder: Returns the embedder to use for a list of texts.
        rejected_requests: Request keys to exclude, as returned by `parse_request_key`.
        seed: The clustering seed.
        progress: Receives progress updates.
    """
    candidates = find_candidates(table, filtered_runs.failed_rows, rejected_requests)
    distinct_runs = candidates.distinct_runs.with_row_index("point")
    embedder = get_embedder(texts := distinct_runs["text"].to_list())
    vectors = embedder.embed(texts, lambda *counts: progress("Embedding requests", *counts))
    weights = distinct_runs["weight"].to_numpy()
    labels, cluster_count = np.zeros(len(distinct_runs), dtype=np.int64), 0
    # Fatal runs are clustered separately, so that they get a case even if most runs of their group recover.
    groups = (
        distinct_runs.group_by("signature", "is_fatal").agg("point").sort("signature", "is_fatal")["point"].to_list()
    )
    labels_per_group = cluster_groups(vectors, weights, groups, seed)
    for completed_count, (points, group_labels) in enumerate(zip(groups, labels_per_group, strict=True), 1):
        labels[points] = group_labels + cluster_count
        cluster_count += int(group_labels.max()) + 1
        progress("Clustering", completed_count, len(groups))
    return ClusteringResult(table, filtered_runs, rejected_requests, candidates, embedder, vectors, labels)


def build_draft(
    clustering: ClusteringResult,
    previous_draft: Draft | None,
    base_manifest: Manifest,
    settings: MineSettings,
    privacy: RedactionOptions,
    feedback: Mapping[str, Verdict | None],
    eval_settings: EvalSettings,
) -> Draft:
    """Select the cases of the next version and return its draft.

    Args:
        clustering: The result of `cluster_failures`.
        previous_draft: The latest version, or None for a new set.
        base_manifest: The fields known before selection: name, window, settings and the first funnel steps.
        settings: Provides the size of each stratum, and the seed.
        privacy: The redaction rules to reapply to cases from `previous_draft`.
        feedback: The verdicts of the feedback files, by trace ID.
        eval_settings: Declares which tools only read, so that their calls can be shared between cases.

    Raises:
        CurationError: If `previous_draft` belongs to a different agent.
    """
    candidates = clustering.candidates
    previous_set = (
        reapply_redaction(previous_draft.golden, privacy) if previous_draft else GoldenSet(base_manifest, [], {})
    )
    if len({previous_set.manifest.agent, base_manifest.agent} - {UNNAMED_AGENT}) > 1:
        raise CurationError(
            f"{base_manifest.name} is the set of the agent {previous_set.manifest.agent!r}, not "
            f"{base_manifest.agent!r}. "
            "Choose a different --name."
        )
    in_scope_rows = clustering.filtered_runs.in_scope_rows
    previous_set = remove_cleared_suspects(previous_set, in_scope_rows, feedback)
    previous_set = update_group_ids(previous_set, [s.to_manifest_entry(0) for s in candidates.signature_by_id.values()])
    lineage = compute_lineage(
        candidates,
        clustering.vectors,
        clustering.labels,
        [
            c
            for c in previous_set.records
            if c.metadata.stratum in ("failure", "suspect")
            and c.metadata.signatures
            and parse_request_key(c.name) not in clustering.rejected_requests
        ],
        previous_draft.members if previous_draft else pl.DataFrame(schema=MEMBERS_SCHEMA),
        clustering.embedder,
    )
    mined_cases, in_window_count = _select_mined_cases(clustering, lineage, previous_set, settings)
    control_cases = select_control_cases(
        clustering.table,
        in_scope_rows,
        previous_set,
        clustering.rejected_requests,
        feedback,
        settings.control,
    )
    cases = [*mined_cases, *control_cases]
    retained_cases = retain_previous_cases(
        previous_set, cases, clustering.rejected_requests, lineage.cluster_ids, settings.size
    )
    cases = reclassify_retained_cases(cases, retained_cases, in_scope_rows)
    verdicts = VerdictLookup.build((case for case, _ in cases), in_scope_rows, feedback)
    cases = [(verdicts.refresh_case(case), recording) for case, recording in cases]

    cluster_ids = pl.Series([lineage.cluster_ids[label] for label in clustering.labels.tolist()], dtype=pl.String)
    members = candidates.runs.join(
        candidates.distinct_runs.select("name", cluster_id=cluster_ids), on="name", how="left"
    )
    members = members.with_columns(pl.col("cluster_id").fill_null("u" + pl.col("signature").str.slice(1)))
    signatures, clusters = summarize_clusters(
        candidates,
        members,
        lineage,
        {case.metadata.cluster_id for case, _ in cases},
        read_clean_requests(clustering.table, in_scope_rows),
    )
    rejected_count = len(clustering.filtered_runs.failed_rows) - len(candidates.runs)
    usable_count, distinct_count = clustering.filtered_runs.steps[-1].kept, len(candidates.distinct_runs)
    manifest_updates = {
        "funnel": [
            *base_manifest.funnel,
            *clustering.filtered_runs.steps,
            _create_funnel_step(
                "distinct",
                distinct_count,
                rejected=rejected_count,
                duplicate=usable_count - rejected_count - distinct_count,
            ),
            _create_funnel_step("selected", in_window_count, not_selected=distinct_count - in_window_count),
        ],
        "days": compute_daily_totals(in_scope_rows),
        "signatures": retain_signatures(signatures, previous_set.manifest, [case for case, _ in cases]),
        "clusters": clusters,
    }
    case_trace_ids = {case.metadata.trace_id for case, _ in cases}
    shared_runs = collect_shared_runs(clustering.table, in_scope_rows, case_trace_ids, eval_settings)
    golden_set = GoldenSet(
        base_manifest.model_copy(update=manifest_updates),
        [case for case, _ in cases],
        {r.case: r for _, r in cases},
        shared_runs=shared_runs,
    )
    return Draft(golden_set, members.select(*MEMBERS_SCHEMA).sort("trace_id", "run_id"))


def _create_funnel_step(name: str, kept_count: int, **drop_counts: int) -> FunnelStep:
    return FunnelStep(
        name=name, kept=kept_count, dropped={reason: count for reason, count in drop_counts.items() if count}
    )


def _select_mined_cases(
    clustering: ClusteringResult, lineage: Lineage, previous_set: GoldenSet, settings: MineSettings
) -> tuple[list[CaseWithRecording], int]:
    """Return the selected failure and suspect cases, and how many of them have a run in the current window."""
    distinct_runs = clustering.candidates.distinct_runs.with_row_index("point")
    if distinct_runs.is_empty():
        return [], 0
    signatures = distinct_runs["signatures"].to_list()
    signature_by_label = dict(zip(clustering.labels.tolist(), distinct_runs["signature"], strict=True))
    signatures += [[signature_by_label[label]] for label in lineage.labels[len(distinct_runs) :].tolist()]
    for point, case in lineage.retained_cases.items():  # a retained case covers the signatures of its original run
        active_signature_ids = [
            id for id in case.metadata.signatures[1:] if id in clustering.candidates.signature_by_id
        ]
        signatures[point] = list(dict.fromkeys([signatures[point][0], *active_signature_ids]))
    retained_cases = {
        point: replace_metadata(case, stratum=get_stratum(case.metadata.reasons))
        for point, case in lineage.retained_cases.items()
    }
    points = _build_points(distinct_runs, lineage, retained_cases, signatures)
    run_counts = _select_failures(points.filter(~pl.col("is_suspect")), lineage, signatures, settings)
    run_counts |= select_suspects(points.filter("is_suspect"), lineage.vectors, settings.suspects)
    selected_cases = {
        point: (case, previous_set.recordings[case.name])
        for point, case in retained_cases.items()
        if point in run_counts
    }
    resumed_names = {  # a case that was mined while its run was paused is built again
        point: case.name
        for point, (case, _) in selected_cases.items()
        if case.metadata.outcome == "deferred"
        and point < len(distinct_runs)
        and distinct_runs["outcome"][point] != "deferred"
    }
    new_points = [point for point in run_counts if point not in selected_cases or point in resumed_names]
    new_rows = distinct_runs.filter(pl.col("point").is_in(new_points)).sort("part", "row")
    for row, run in zip(new_rows.iter_rows(named=True), clustering.table.read_runs(new_rows), strict=True):
        name = resumed_names.get(row["point"], row["name"])
        selected_cases[row["point"]] = build_case(run, name, get_stratum(row["reasons"]), row["reasons"])
    for point, (case, recording) in selected_cases.items():
        if case.metadata.is_suspect and point < len(distinct_runs):
            selected_cases[point] = add_risk_metadata(case, distinct_runs.row(point, named=True)), recording
    cases = [
        (
            replace_metadata(
                case,
                cluster_id=lineage.cluster_ids[lineage.labels[point]],
                represents=int(run_counts[point]),
                signatures=signatures[point],
            ),
            recording,
        )
        for point, (case, recording) in selected_cases.items()
    ]
    return cases, sum(point < len(distinct_runs) for point in selected_cases)


def _build_points(
    distinct_runs: pl.DataFrame, lineage: Lineage, retained_cases: Mapping[int, CaseRecord], signatures: list[list[str]]
) -> pl.DataFrame:
    """Return one row per point of `lineage`, with the columns of `select_suspects` and `is_suspect`."""
    run_points = distinct_runs.select(
        pl.col("point").cast(pl.Int64),
        "weight",
        "risk",
        "draw",
        is_suspect=IS_SUSPECT_STRATUM,
        is_confirmed=pl.col("user_verdict").eq_missing("incorrect") | pl.col("judge_verdict").eq_missing("incorrect"),
    )
    case_rows = [(point, case.metadata.stratum == "suspect") for point, case in retained_cases.items()]
    case_points = pl.DataFrame(case_rows, {"point": pl.Int64, "is_suspect_case": pl.Boolean}, orient="row")
    return (
        pl.DataFrame({"label": lineage.labels, "signature": [signature_ids[0] for signature_ids in signatures]})
        .with_columns(point=pl.int_range(pl.len()))
        .join(run_points, on="point", how="left", maintain_order="left")
        .join(case_points, on="point", how="left", maintain_order="left")
        .with_columns(
            pl.col("weight", "risk", "draw").fill_null(0),
            pl.col("is_confirmed").fill_null(False),
            is_suspect=pl.coalesce("is_suspect_case", "is_suspect"),
            is_retained=pl.col("is_suspect_case").is_not_null(),
        )
    )


def _select_failures(
    points: pl.DataFrame, lineage: Lineage, signatures: list[list[str]], settings: MineSettings
) -> dict[int, int]:
    """Select up to `settings.size` of `points`, and return each one's run count by `point`."""
    indices = points["point"].to_numpy()
    point_signatures = [signatures[point] for point in indices.tolist()]
    index_by_signature = {id: index for index, id in enumerate(sorted(set().union(*point_signatures)))}
    selection = select_cases(
        lineage.vectors if len(indices) == len(lineage.vectors) else lineage.vectors[indices],
        points["weight"].to_numpy(),
        np.unique(lineage.labels[indices], return_inverse=True)[1],
        [[index_by_signature[id] for id in signature_ids] for signature_ids in point_signatures],
        np.flatnonzero(points["is_retained"].to_numpy()),
        lineage.is_new[indices],
        settings.size,
        settings.seed,
    )
    return dict(zip(indices[selection.selected_points].tolist(), selection.run_counts.tolist(), strict=True))
