"""Build the manifest's cluster summaries: name, run count, wasted cost and 2D position."""

from collections import Counter, defaultdict
from collections.abc import Collection
from datetime import date

import numpy as np
import polars as pl
from threadpoolctl import threadpool_limits

from curation.mining.deduplication import Candidates
from curation.mining.filtering import TOTAL_WASTED_COST
from curation.mining.keywords import extract_cluster_keywords
from curation.mining.lineage import Indices, Lineage, Vectors
from curation.mining.topics import CleanRequest, find_distinctive_terms
from curation.sets.manifest import Cluster, Signature

MAX_CLUSTERS_WITH_KEYWORDS = 1000


def summarize_clusters(
    candidates: Candidates,
    members: pl.DataFrame,
    lineage: Lineage,
    case_cluster_ids: Collection[str | None],
    clean_requests: Collection[CleanRequest],
) -> tuple[list[Signature], list[Cluster]]:
    """Return the manifest's signatures and clusters, each sorted by descending run count.

    Only the `MAX_CLUSTERS_WITH_KEYWORDS` largest clusters and those with cases get keywords, because each keyword may
    need a PII check.

    Args:
        candidates: The deduplicated failed runs.
        members: `candidates.runs` with a `cluster_id` column.
        lineage: The cluster ids, labels, vectors and ancestors.
        case_cluster_ids: The ids of the clusters that have at least one case.
        clean_requests: The result of `read_clean_requests`. Keywords must distinguish a group from these.
    """
    signature_counts = sorted(candidates.signature_run_counts.items(), key=lambda item: (-item[1], item[0]))
    days, wasted_costs = (
        _count_runs_by_day(members),
        dict(members.group_by("signature").agg(TOTAL_WASTED_COST).iter_rows()),
    )
    fatal_counts = Counter(members.filter("is_fatal")["signature"])
    signatures = {
        id: candidates.signature_by_id[id]
        .to_manifest_entry(run_count)
        .model_copy(update={"days": days[id], "fatal_runs": fatal_counts[id], "wasted_cost_usd": wasted_costs.get(id)})
        for id, run_count in signature_counts
    }
    label_by_id = {id: label for label, id in enumerate(lineage.cluster_ids)}
    totals = members.group_by("cluster_id").agg(
        pl.col("signature").first(), pl.len(), pl.col("native").all(), TOTAL_WASTED_COST
    )
    totals = totals.sort("len", "cluster_id", descending=[True, False])
    selected_labels = {
        label_by_id[id]
        for id in {*totals["cluster_id"][:MAX_CLUSTERS_WITH_KEYWORDS], *case_cluster_ids}
        if id in label_by_id
    }
    labels = lineage.labels[: len(candidates.distinct_runs)]
    points = np.flatnonzero(np.isin(labels, list(selected_labels)))
    keywords = _extract_topic_keywords(candidates, points, labels, clean_requests)
    positions = _compute_positions(lineage.vectors, labels, sorted(selected_labels))
    clusters = []
    for id, signature_id, run_count, is_native, wasted_cost_usd in totals.iter_rows():
        label = label_by_id.get(id, -1)
        top_keywords = keywords.get(label, [])
        topic = ", ".join(top_keywords) if label >= 0 else "requests not recorded"
        clusters.append(
            Cluster(
                id=id,
                signature=signature_id,
                name=" — ".join(filter(None, (signatures[signature_id].title, topic))),
                keywords=top_keywords,
                runs=run_count,
                cases=0,  # set after the labels are applied
                wasted_cost_usd=wasted_cost_usd,
                native_output_removes=candidates.signature_by_id[signature_id].is_schema_violation and not is_native,
                ancestors=lineage.ancestors.get(label, []),
                position=positions.get(label),
            )
        )
    return list(signatures.values()), clusters


def _extract_topic_keywords(
    candidates: Candidates, points: Indices, labels: Indices, clean_requests: Collection[CleanRequest]
) -> dict[int, list[str]]:
    """Return the keywords of the clusters of `points`, limited to the distinctive terms of each cluster's group."""
    runs = candidates.distinct_runs.select("text", "signature", label=pl.Series(labels))
    signature_by_label = dict(runs[points].select("label", "signature").iter_rows())
    group_runs = runs.filter(pl.col("signature").is_in(set(signature_by_label.values())))
    texts_by_group = dict(group_runs.group_by("signature").agg("text").iter_rows())
    tool_by_group = {id: candidates.signature_by_id[id].tool for id in texts_by_group}
    terms_by_group = find_distinctive_terms(texts_by_group, tool_by_group, clean_requests)
    allowed_terms = {label: terms_by_group.get(id, set()) for label, id in signature_by_label.items()}
    return extract_cluster_keywords(runs["text"].gather(points).to_list(), labels[points], allowed_terms)


def _count_runs_by_day(members: pl.DataFrame) -> dict[str, dict[date, int]]:
    """Return the daily run counts of each signature id, oldest day first."""
    occurrences = members.select("signatures", day=pl.col("started_at").dt.date()).explode("signatures").drop_nulls()
    days: dict[str, dict[date, int]] = defaultdict(dict)
    for id, day, run_count in occurrences.group_by("signatures", "day").len().sort("day").iter_rows():
        days[id][day] = run_count
    return days


def _compute_positions(vectors: Vectors, labels: Indices, selected_labels: list[int]) -> dict[int, tuple[float, float]]:
    """Project the centroids of `selected_labels` onto their first two principal components, scaled to [0, 1]."""
    if not selected_labels:
        return {}
    centroids = np.array([vectors[np.flatnonzero(labels == label)].mean(axis=0) for label in selected_labels])
    centroids /= np.linalg.norm(centroids, axis=1, keepdims=True) + 1e-9
    centroids -= centroids.mean(axis=0)
    coordinates = np.zeros((len(centroids), 2))
    with threadpool_limits(1):  # BLAS threads busy-wait for each other, which takes seconds if a core is in use
        components = np.linalg.svd(centroids, full_matrices=False).Vh[:2]
    coordinates[:, : len(components)] = centroids @ components.T
    coordinates = (coordinates - coordinates.min(axis=0) + 1e-3) / (np.ptp(coordinates, axis=0) + 2e-3)
    return {
        label: (round(x, 3), round(y, 3)) for label, (x, y) in zip(selected_labels, coordinates.tolist(), strict=True)
    }
