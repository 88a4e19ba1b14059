"""Cluster the prompt embeddings of one failure signature."""

import math
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from itertools import combinations
from typing import Any, cast

import numpy as np
from numpy.typing import ArrayLike, NDArray
from threadpoolctl import threadpool_limits
lazy from scipy.cluster.hierarchy import fcluster, linkage
lazy from scipy.spatial.distance import squareform

from curation._internal.lazy_imports import defer_imports
from curation.inference.vectors import Vectors, normalize_vectors

Indices = NDArray[np.int64]

MAX_SAMPLE_SIZE = 2000  # maximum number of points in a pairwise distance matrix
MAX_SMALL_INPUT_SIZE = 8  # too few points for density-based clustering
MIN_MERGE_SIMILARITY = 0.35  # minimum mean cosine similarity for merging small groups
CENTERING_FACTOR = 0.45  # fraction of the mean to subtract; 1.0 would split a single-topic input
MIN_RECENTERED_SIZE, MIN_RECENTERED_TOPICS = 400, 4  # above both, more of the mean is subtracted
CENTERING_SLOPE = 0.2  # increase per unit of the logarithm of the number of points
TEMPERATURE = 0.06  # a similarity lower by this amount divides the affinity by e
MIN_NEIGHBOR_SIMILARITY = 0.3  # smoothing barely moves a point with no neighbor this similar
MIN_SIMILARITY_CAP = 0.6  # so that a topic with fewer points than a neighborhood stays separate
SMOOTHING_STEPS = 4
MIN_CORE_SIZE = 5
MAX_CORE_DISTANCE = 0.4  # maximum mean cosine distance from a core point to the others
MIN_MERGE_DISTANCE, MAX_MERGE_DISTANCE = 0.35, 0.8  # cosine distance, after smoothing
MERGE_DISTANCE_SLOPE = 0.2  # decrease per unit of the logarithm of the effective number of topics
MIN_PARALLEL_SIZE, THREAD_COUNT = 200, 2  # each thread needs up to 150 MB
MAX_BLOCK_ELEMENTS = 4_000_000  # maximum number of similarities in memory at once


def cluster_groups(vectors: Vectors, weights: Indices, groups: Sequence[list[int]], seed: int) -> Iterator[Indices]:
    """Yield `cluster_embeddings` of each of `groups`, which are row indices into `vectors` and `weights`."""

    def cluster_group(points: list[int]) -> Indices:
        return cluster_embeddings(vectors[points], weights[points], seed)

    large_groups = [points for points in groups if len(points) > MIN_PARALLEL_SIZE]
    if large_groups:
        import_hdbscan()  # before the threads start, because it changes the process-wide import mode
    # Most of the work is not matrix multiplication, so one group per thread is faster than BLAS threads.
    with threadpool_limits(1 if len(large_groups) > 1 else None), ThreadPoolExecutor(THREAD_COUNT) as pool:
        large_group_labels = pool.map(cluster_group, large_groups, buffersize=THREAD_COUNT)
        for points in groups:
            yield next(large_group_labels) if len(points) > MIN_PARALLEL_SIZE else cluster_group(points)


def cluster_embeddings(vectors: Vectors, weights: ArrayLike, seed: int) -> Indices:
    """Return a cluster label for each vector. No point is labeled as noise.

    Args:
        vectors: Unit vectors, one per row.
        weights: The run count of each vector. Labels start at 0, in order of descending total weight.
        seed: The seed for sampling, which applies above `MAX_SAMPLE_SIZE` vectors.
    """
    run_counts = np.asarray(weights, np.float64)
    if len(vectors) < 2:
        return np.zeros(len(vectors), np.int64)
    if len(vectors) <= MAX_SMALL_INPUT_SIZE:
        labels = _cluster_small_input((vectors @ vectors.T).tolist())
    elif len(vectors) <= MAX_SAMPLE_SIZE:
        labels = _cluster_by_density(vectors)
    else:
        sample_indices = _sample_indices(vectors, np.random.default_rng(seed))
        labels = _cluster_by_density(vectors[sample_indices])[
            find_nearest(vectors, np.arange(len(vectors)), sample_indices)[0]
        ]
    sizes = np.bincount(labels, run_counts + 1e-9)  # The epsilon ranks a zero-weight cluster above an unused label.
    return (-sizes).argsort(kind="stable").argsort()[labels]


def find_nearest(vectors: Vectors, points: Indices, targets: Indices) -> tuple[Indices, Vectors]:
    """Find the most similar of `targets` for each of `points`, in bounded memory.

    Both are row indices into `vectors`. Returns the index into `targets` and the cosine similarity for each point.
    """
    columns = vectors[targets].T
    target_indices, similarities = np.empty(len(points), np.int64), np.empty(len(points), np.float32)
    block_rows = max(1, MAX_BLOCK_ELEMENTS // max(columns.shape))
    for start in range(0, len(points), block_rows):
        block = vectors[points[start : start + block_rows]] @ columns
        target_indices[start : start + block_rows], similarities[start : start + block_rows] = (
            block.argmax(1),
            block.max(1),
        )
    return target_indices, similarities


def _sample_indices(vectors: Vectors, rng: np.random.Generator) -> Indices:
    """Sample half at random and half by farthest-point rounds, so that rare failures are included."""
    all_indices = np.arange(len(vectors))
    rounds = [rng.choice(all_indices, MAX_SAMPLE_SIZE // 2, replace=False)]
    max_similarities = np.full(len(vectors), -1, np.float32)
    for _ in range(4):
        max_similarities = np.maximum(max_similarities, find_nearest(vectors, all_indices, rounds[-1])[1])
        max_similarities[rounds[-1]] = np.inf
        rounds.append(np.argsort(max_similarities, kind="stable")[: MAX_SAMPLE_SIZE // 8])
    return np.sort(np.concatenate(rounds))


def _cluster_by_density(vectors: Vectors) -> Indices:
    """Run average linkage on the smoothed vectors, without splitting any HDBSCAN core."""
    similarities = _compute_smoothed_similarities(vectors, CENTERING_FACTOR)
    if len(vectors) > MIN_RECENTERED_SIZE and _estimate_topic_count(similarities) > MIN_RECENTERED_TOPICS:
        # Many topics of one domain lie close together, and many points are enough evidence to separate them.
        increase = CENTERING_SLOPE * math.log(len(vectors) / MIN_RECENTERED_SIZE)
        similarities = _compute_smoothed_similarities(vectors, CENTERING_FACTOR + increase)
    distances = np.subtract(1, similarities, dtype=np.float64)
    np.fill_diagonal(distances.clip(0, out=distances), 0)
    for core in _find_cores(distances):
        distances[np.ix_(core, core)] = 0
    tree = linkage(squareform(distances, checks=False), "average")
    return np.asarray(fcluster(tree, _compute_merge_distance(similarities), "distance"), np.int64)


def _compute_smoothed_similarities(vectors: Vectors, centering_factor: float) -> Vectors:
    points = smooth_vectors(vectors, SMOOTHING_STEPS, centering_factor, cap_similarities=True)
    return np.asarray(points @ points.T)


def _estimate_topic_count(similarities: Vectors) -> float:
    """Return the participation ratio of the eigenvalues of `similarities`: k for k orthogonal topics of equal size."""
    return float(1 / np.square(similarities).mean())


def _compute_merge_distance(similarities: Vectors) -> float:
    """Return the distance at which to cut the dendrogram. The more topics there are, the closer they are."""
    decrease = MERGE_DISTANCE_SLOPE * math.log(_estimate_topic_count(similarities))
    return max(MIN_MERGE_DISTANCE, MAX_MERGE_DISTANCE - decrease)


def smooth_vectors(
    vectors: Vectors, steps: int, centering_factor: float = CENTERING_FACTOR, *, cap_similarities: bool = False
) -> Vectors:
    """Return `vectors` after `steps` rounds of affinity-weighted averaging with their neighbors.

    Smoothing reduces the variation that comes from wording and preserves the topic. `centering_factor` is the fraction
    of the mean that is subtracted first. `cap_similarities` widens each neighborhood, which suits clustering but hides
    the small subtopics that case selection must find.
    """
    points = normalize_vectors(vectors - centering_factor * vectors.mean(0))
    affinity = points @ points.T
    if cap_similarities:
        _cap_similarities(affinity)
    affinity -= 1
    affinity /= TEMPERATURE
    np.exp(affinity, out=affinity)
    np.fill_diagonal(affinity, 0)
    np.fill_diagonal(affinity, np.maximum(affinity.max(1), np.exp((MIN_NEIGHBOR_SIMILARITY - 1) / TEMPERATURE)))
    # Sinkhorn balancing equalizes the influence of points, so that large clusters do not absorb small ones.
    scale = np.ones(len(points), np.float32)
    for _ in range(8):
        scale = np.sqrt(scale / (affinity @ scale))
    affinity *= scale
    for _ in range(steps):
        points = normalize_vectors(affinity @ points)
    return points


def _cap_similarities(similarities: Vectors) -> None:
    """Cap `similarities` in place at each point's similarity to its k-th neighbor, using the higher cap of a pair.

    Without a cap, near-duplicates and translations are averaged only with each other, which fragments their topic.
    k is the square root of the number of points.
    """
    point_count = len(similarities)
    index = point_count - 1 - math.isqrt(point_count)
    caps = np.maximum(np.partition(similarities, index)[:, index], MIN_SIMILARITY_CAP)
    np.minimum(similarities, np.maximum.outer(caps, caps), out=similarities)


@cache
def import_hdbscan() -> Callable[..., Any]:
    """Return the `hdbscan` function, without the imports that a distance matrix never needs, which take 0.5 s."""
    unused_modules = (
        *("scipy.stats", "sklearn.metrics", "sklearn.neighbors", "hdbscan._hdbscan_boruvka", "hdbscan.branch"),
        *("hdbscan.plots", "hdbscan.prediction", "hdbscan.robust", "hdbscan.validity"),
    )
    with defer_imports(("hdbscan", "sklearn"), unused_modules):
        from hdbscan import hdbscan
    return cast(Callable[..., Any], hdbscan)


def _find_cores(distances: NDArray[np.float64]) -> list[Indices]:
    """Return the point indices of each HDBSCAN cluster."""
    labels: Indices = import_hdbscan()(distances, MIN_CORE_SIZE, min_samples=2, metric="precomputed")[0]
    groups = (np.flatnonzero(labels == label) for label in range(labels.max() + 1))
    # HDBSCAN can attach an outlier to a core. Exclude it so that average linkage assigns it.
    return [group[distances[np.ix_(group, group)].mean(1) < MAX_CORE_DISTANCE] for group in groups]


def _cluster_small_input(similarity: list[list[float]]) -> Indices:
    """Run average linkage in pure Python: there can be 50,000 small signatures, and a SciPy call costs 0.3 ms."""
    groups = [[point] for point in range(len(similarity))]

    def compute_mean_similarity(pair: tuple[list[int], list[int]]) -> float:
        return sum([similarity[a][b] for a in pair[0] for b in pair[1]]) / (len(pair[0]) * len(pair[1]))

    labels = np.arange(len(groups))
    while (
        len(groups) > 1
        and compute_mean_similarity(closest_pair := max(combinations(groups, 2), key=compute_mean_similarity))
        >= MIN_MERGE_SIMILARITY
    ):
        first_group, second_group = closest_pair
        groups.remove(second_group)
        first_group += second_group
        labels[second_group] = first_group[0]
    return labels
