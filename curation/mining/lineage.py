"""Match the previous version's cluster ids and cases to the current clusters."""

import hashlib
from collections import Counter, defaultdict
from dataclasses import dataclass

import numpy as np
import polars as pl
from numpy.typing import NDArray

from curation.inference.embeddings import Embedder
from curation.mining.deduplication import Candidates, normalize_prompt
from curation.sets.cases import CaseRecord

Vectors = NDArray[np.float32]
Indices = NDArray[np.int64]

MIN_TOPIC_SIMILARITY = 0.5  # cosine similarity


@dataclass(frozen=True)
class Lineage:
    """The mapping from the previous version to the current clusters.

    A point index refers to a row of `Candidates.distinct_runs`. Indices past the last row refer to retained cases whose
    runs are no longer in the window.
    """

    cluster_ids: list[str]
    ancestors: dict[int, list[str]]
    vectors: Vectors
    labels: Indices
    is_new: NDArray[np.bool_]
    retained_cases: dict[int, CaseRecord]


def compute_lineage(
    candidates: Candidates,
    vectors: Vectors,
    labels: Indices,
    cases: list[CaseRecord],
    members: pl.DataFrame,
    embedder: Embedder,
) -> Lineage:
    """Assign stable ids to the clusters, and find the previous cases that can be retained.

    Args:
        candidates: The current candidate runs.
        vectors: The embedding of each row of `candidates.distinct_runs`.
        labels: The cluster label of each row of `candidates.distinct_runs`.
        cases: The previous version's failure cases.
        members: The previous version's candidate runs, with their cluster ids.
        embedder: Embeds the cases whose runs are no longer in the window.
    """
    points = candidates.distinct_runs.select("name", "signature").with_row_index("point")
    runs = candidates.runs.select("trace_id", "run_id", "name").join(points, on="name")
    surviving_runs = runs.join(members, on=["trace_id", "run_id"]).select("trace_id", "run_id", "point", "cluster_id")
    point_by_name = dict(points.select("name", "point").iter_rows())
    point_by_run, points_by_old_cluster, overlap_counts = {}, defaultdict(set), Counter[tuple[int, str]]()
    for trace_id, run_id, point, cluster_id in surviving_runs.iter_rows():
        point_by_run[trace_id, run_id] = point
        points_by_old_cluster[cluster_id].add(point)
        overlap_counts[int(labels[point]), cluster_id] += 1

    retained_cases: dict[int, CaseRecord] = {}
    expired_cases = []
    for case in cases:
        point = point_by_name.get(case.name, point_by_run.get((case.metadata.trace_id, case.metadata.run_id)))
        if point is None:
            expired_cases.append(case)
        elif retained_cases.setdefault(point, case) is case and case.metadata.cluster_id:
            overlap_counts[int(labels[point]), case.metadata.cluster_id] += 1

    extra_vectors: list[Vectors] = []
    extra_labels: list[int] = []
    expired_vectors = embedder.embed([normalize_prompt(case.inputs.prompt) for case in expired_cases])
    # Match each case against the runs of its old cluster or, if none remain, of its signature.
    indices_by_pool = defaultdict(list)
    for index, case in enumerate(expired_cases):
        has_surviving_runs = case.metadata.cluster_id in points_by_old_cluster
        indices_by_pool[
            has_surviving_runs, case.metadata.cluster_id if has_surviving_runs else case.metadata.signatures[0]
        ].append(index)
    for (has_surviving_runs, pool_id), indices in indices_by_pool.items():
        pool = (
            sorted(points_by_old_cluster[pool_id])
            if has_surviving_runs
            else points.filter(signature=pool_id)["point"].to_list()
        )
        if not pool:
            continue
        for index, similarity in zip(indices, expired_vectors[indices] @ vectors[pool].T, strict=True):
            if has_surviving_runs or similarity.max() >= MIN_TOPIC_SIMILARITY:
                label = int(labels[pool[similarity.argmax()]])
                retained_cases[len(labels) + len(extra_labels)] = expired_cases[index]
                extra_vectors.append(expired_vectors[index])
                extra_labels.append(label)
                if cluster_id := expired_cases[index].metadata.cluster_id:
                    overlap_counts[label, cluster_id] += 1

    is_new = np.ones(len(labels) + len(extra_labels), dtype=bool)
    is_new[[*surviving_runs["point"], *retained_cases]] = False
    return Lineage(
        _assign_cluster_ids(points["name"].to_list(), labels, overlap_counts),
        _find_ancestors(overlap_counts, Counter(labels[runs["point"].to_numpy()].tolist())),
        np.vstack([vectors, *extra_vectors]) if extra_vectors else vectors,
        np.concatenate([labels, np.array(extra_labels, dtype=np.int64)]),
        is_new,
        retained_cases,
    )


def _find_ancestors(overlap_counts: Counter[tuple[int, str]], run_counts: Counter[int]) -> dict[int, list[str]]:
    """Return the old cluster ids that each label descends from.

    An old cluster is an ancestor of the cluster that received most of its runs, and of any cluster in which its runs
    are the majority.
    """
    successors = {
        old_id: label
        for (label, old_id), _ in sorted(overlap_counts.items(), key=lambda overlap: (overlap[1], overlap[0]))
    }
    ancestors = defaultdict(list)
    for (label, old_id), count in sorted(overlap_counts.items()):
        if successors[old_id] == label or 2 * count > run_counts[label]:
            ancestors[label].append(old_id)
    return ancestors


def _assign_cluster_ids(names: list[str], labels: Indices, overlap_counts: Counter[tuple[int, str]]) -> list[str]:
    """Reuse each old id for the cluster with most of its runs. Derive the other ids from a hash of a case name."""
    ids: dict[int, str] = {}
    used_ids = set()
    for (label, old_id), _ in sorted(overlap_counts.items(), key=lambda overlap: (-overlap[1], overlap[0])):
        if label not in ids and old_id not in used_ids:
            ids[label] = old_id
            used_ids.add(old_id)
    used_ids |= {old_id for _, old_id in overlap_counts}
    for name, label in zip(names, labels.tolist(), strict=True):
        while label not in ids:
            name = hashlib.sha256(name.encode()).hexdigest()
            if (new_id := f"c-{name[:8]}") not in used_ids:
                ids[label] = new_id
                used_ids.add(new_id)
    return [ids[label] for label in range(len(ids))]
