"""Select cases: one per signature, then one per cluster, then by greedy facility location for coverage."""

import heapq
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

from curation.inference.vectors import Vectors
from curation.mining.clustering import Indices, find_nearest, smooth_vectors

MAX_POOL_SIZE = 600  # maximum number of a signature's points in one pairwise comparison
NOVELTY_THRESHOLD = 0.5  # a new point below this similarity to every case of its cluster is novel
TIE_TOLERANCE = 1e-5  # relative to the maximum score
MAX_REPLACEMENT_RATIO = 0.05  # fraction of a full set that new points may replace in one version


@dataclass(frozen=True)
class Selection:
    """The selected points and the number of runs that each represents."""

    selected_points: Indices  # point indices, ascending
    run_counts: Indices  # For each selected point, the number of runs in its cluster for which it is the nearest case.


def select_cases(
    vectors: Vectors,
    weights: ArrayLike,
    clusters: ArrayLike,
    signatures: Sequence[Sequence[int]],
    retained_points: ArrayLike,
    is_new: ArrayLike,
    size: int,
    seed: int,
) -> Selection:
    """Select at most `size` points, retaining as many of `retained_points` as possible.

    Each signature gets a case, then each cluster, largest first. The remaining capacity maximizes coverage. In a full
    set, the most redundant cases are evicted for uncovered signatures and clusters, and for a limited number of novel
    points.

    Args:
        vectors: The unit vector of each point.
        weights: The run count of each point; 0 for a retained case with no run in the window.
        clusters: The cluster label of each point.
        signatures: The signature indices of each point, primary first.
        retained_points: The indices of the previous version's cases.
        is_new: Whether each point is absent from the previous version.
        size: The maximum number of cases.
        seed: The seed for sampling large signatures.
    """
    if size <= 0 or not len(vectors):
        return Selection(np.empty(0, np.int64), np.empty(0, np.int64))
    selector = _CaseSelector(vectors, np.asarray(weights, np.int64), np.asarray(clusters), signatures, size)
    new_mask = np.asarray(is_new, bool)
    for point in np.unique(np.asarray(retained_points, np.int64)).tolist():
        selector.add_case(point)
    while len(selector.selected_points) > size:
        selector.evict_case(selector.is_redundant) or selector.evict_case(
            selector.has_redundant_signatures
        ) or selector.evict_case(lambda _: True)
    selector.ensure_coverage(new_mask)
    selector.fill_capacity(np.random.default_rng(seed))
    selector.add_novel_points(new_mask)
    return selector.build_selection()


class _CaseSelector:
    """Mutable selection state: the selected points, indexed by cluster and signature."""

    def __init__(
        self, vectors: Vectors, weights: Indices, clusters: Indices, signatures: Sequence[Sequence[int]], size: int
    ) -> None:
        self.vectors, self.weights, self.signatures, self.size = vectors, weights, signatures, size
        self.clusters: list[int] = clusters.tolist()
        self.points_by_cluster: dict[int, list[int]] = defaultdict(list)
        self.points_by_signature: dict[int, list[int]] = defaultdict(list)
        self.cluster_run_counts: Counter[int] = Counter()
        self.signature_run_counts: Counter[int] = Counter()
        for point, (cluster, run_count) in enumerate(zip(self.clusters, weights.tolist(), strict=True)):
            self.points_by_cluster[cluster].append(point)
            self.cluster_run_counts[cluster] += run_count
            for signature in set(signatures[point]):
                self.points_by_signature[signature].append(point)
                self.signature_run_counts[signature] += run_count
        self.selected_points: set[int] = set()
        self.cases_by_cluster: dict[int, list[int]] = defaultdict(list)
        self.signature_case_counts: Counter[int] = Counter()
        # Cache of each case's similarity to the nearest other case, by cluster.
        self.nearest_similarities: dict[int, dict[int, float]] = {}
        self.replacement_budget = max(1, int(size * MAX_REPLACEMENT_RATIO))

    def add_case(self, point: int) -> None:
        """Add `point` to the selection."""
        self.selected_points.add(point)
        self.cases_by_cluster[self.clusters[point]].append(point)
        self.signature_case_counts.update(set(self.signatures[point]))
        self.nearest_similarities.pop(self.clusters[point], None)

    def has_redundant_signatures(self, case: int) -> bool:
        """Return whether every signature of `case` is also covered by another case."""
        return all(self.signature_case_counts[signature] > 1 for signature in self.signatures[case])

    def is_redundant(self, case: int) -> bool:
        """Return whether the cluster and all signatures of `case` are also covered by other cases."""
        return len(self.cases_by_cluster[self.clusters[case]]) > 1 and self.has_redundant_signatures(case)

    def evict_case(self, is_evictable: Callable[[int], bool]) -> bool:
        """Remove the most redundant case that satisfies `is_evictable`, and return whether there was one."""
        case = max(filter(is_evictable, self.selected_points), key=self._compute_redundancy, default=None)
        if case is None:
            return False
        self.selected_points.remove(case)
        self.cases_by_cluster[self.clusters[case]].remove(case)
        self.signature_case_counts.subtract(set(self.signatures[case]))
        self.nearest_similarities.pop(self.clusters[case], None)
        return True

    def _compute_redundancy(self, case: int) -> tuple[float, int, int, int]:
        cluster = self.clusters[case]
        if cluster not in self.nearest_similarities:
            cases = self.cases_by_cluster[cluster]
            similarity = self.vectors[cases] @ self.vectors[cases].T
            np.fill_diagonal(similarity, -1)
            self.nearest_similarities[cluster] = dict(zip(cases, similarity.max(1).round(5).tolist(), strict=True))
        return (
            self.nearest_similarities[cluster][case],
            -self.cluster_run_counts[cluster],
            -int(self.weights[case]),
            case,
        )

    def ensure_coverage(self, new_mask: NDArray[np.bool_]) -> None:
        """Add a case for each uncovered signature, then each uncovered cluster, evicting cases if necessary.

        Those whose runs are mostly new according to `new_mask` take priority.
        """
        previous_cases = set(self.selected_points)

        def ensure_capacity(is_evictable: Callable[[int], bool]) -> bool:
            return (
                len(self.selected_points) < self.size
                or self.evict_case(self.is_redundant)
                or self.evict_case(is_evictable)
            )

        def evict_previous_case(is_evictable: Callable[[int], bool]) -> bool:
            """Evict a previous case for a new cluster, if the replacement budget allows it."""
            if self.replacement_budget == 0 or not self.evict_case(
                lambda case: case in previous_cases and is_evictable(case)
            ):
                return False
            self.replacement_budget -= 1
            return True

        def find_uncovered(run_counts: Counter[int], is_covered: Callable[[int], object]) -> Iterator[int]:
            return (key for key, count in run_counts.most_common() if count and not is_covered(key))

        def is_mostly_new(points: list[int]) -> bool:
            return bool(previous_cases) and 2 * self.weights[points] @ new_mask[points] > self.weights[points].sum()

        for only_new in (True, False):
            for signature in find_uncovered(self.signature_run_counts, self.signature_case_counts.get):
                if only_new and not is_mostly_new(self.points_by_signature[signature]):
                    continue
                if not (
                    ensure_capacity(self.has_redundant_signatures)
                    or (only_new and self.evict_case(previous_cases.__contains__))
                ):
                    break
                self.add_case(self._find_medoid(self.points_by_signature[signature]))
        for only_new in (True, False):
            for cluster in find_uncovered(self.cluster_run_counts, self.cases_by_cluster.get):
                if only_new and not is_mostly_new(self.points_by_cluster[cluster]):
                    continue
                if not (
                    ensure_capacity(self.is_redundant)
                    or (only_new and evict_previous_case(self.has_redundant_signatures))
                ):
                    break
                self.add_case(self._find_medoid(self.points_by_cluster[cluster]))

    def _find_medoid(self, points: list[int]) -> int:
        """Return the weighted medoid of `points` within one cluster, preferring uncovered, then larger, clusters."""
        run_counts: Counter[int] = Counter()
        for point in points:
            run_counts[self.clusters[point]] += int(self.weights[point])
        cluster = max(+run_counts, key=lambda cluster: (not self.cases_by_cluster.get(cluster), run_counts[cluster]))
        points = [point for point in points if self.clusters[point] == cluster and self.weights[point]]
        vectors = self.vectors[points]
        return points[_find_stable_argmax(vectors @ (self.weights[points].astype(np.float32) @ vectors))]

    def fill_capacity(self, rng: np.random.Generator) -> None:
        """Fill the remaining capacity in order of coverage gain. `rng` samples large signatures."""
        if len(self.selected_points) == self.size:
            return
        groups: dict[int, list[int]] = defaultdict(list)
        for point, run_count in enumerate(self.weights.tolist()):
            if run_count or point in self.selected_points:
                groups[self.signatures[point][0]].append(point)
        candidate_iterators = [self._generate_candidates(np.array(points), rng) for points in groups.values()]
        for _, point in heapq.merge(*candidate_iterators, key=lambda candidate: -candidate[0]):
            self.add_case(point)
            if len(self.selected_points) == self.size:
                return

    def _generate_candidates(self, points: Indices, rng: np.random.Generator) -> Iterator[tuple[float, int]]:
        """Yield (gain, point) pairs by greedy facility location. The caller must add each before the next."""
        while not (is_case := np.array([point in self.selected_points for point in points.tolist()])).all():
            cases, pool = points[is_case], points[~is_case]
            # Gains ignore run counts and cover at most `MAX_POOL_SIZE` points, so the number of cases for a signature
            # grows sublinearly with its frequency.
            if len(pool) > MAX_POOL_SIZE:
                by_coverage = pool[np.argsort(find_nearest(self.vectors, pool, cases)[1], kind="stable")]
                random_points = rng.choice(by_coverage[MAX_POOL_SIZE // 2 :], MAX_POOL_SIZE // 2, replace=False)
                pool = np.concatenate([by_coverage[: MAX_POOL_SIZE // 2], random_points])
            cases = (
                cases[np.unique(find_nearest(self.vectors, pool, cases)[0])] if len(cases) > MAX_POOL_SIZE else cases
            )
            smoothed_vectors = smooth_vectors(self.vectors[np.concatenate([pool, cases])], steps=1)
            distances = np.maximum(1 - smoothed_vectors @ smoothed_vectors[: len(pool)].T, 0) ** 1.5
            distances, min_distances = distances[: len(pool)], distances[len(pool) :].min(0)
            del smoothed_vectors  # free memory: one generator per signature is suspended here
            is_available = np.ones(len(pool), bool)
            for _ in range(min(len(pool), MAX_POOL_SIZE // 3)):
                coverage_gains = np.where(is_available, np.maximum(min_distances - distances, 0).sum(1), -1)
                best_index = _find_stable_argmax(coverage_gains)
                yield float(coverage_gains[best_index]), int(pool[best_index])
                is_available[best_index] = False
                min_distances = np.minimum(min_distances, distances[best_index])

    def add_novel_points(self, new_mask: NDArray[np.bool_]) -> None:
        """Replace redundant cases with the points in `new_mask` that are least similar to their cluster's cases."""
        novel_points: list[tuple[float, int]] = []
        for cluster, cases in self.cases_by_cluster.items():
            points = np.array(self.points_by_cluster[cluster])
            points = points[new_mask[points] & (self.weights[points] > 0)]
            if cases and len(points):
                similarities = find_nearest(self.vectors, points, np.array(cases))[1]
                novel_points += zip(
                    similarities[similarities < NOVELTY_THRESHOLD].tolist(),
                    points[similarities < NOVELTY_THRESHOLD].tolist(),
                    strict=True,
                )
        for _, point in sorted(novel_points):
            if self.replacement_budget == 0:
                return
            if (
                self.vectors[self.cases_by_cluster[self.clusters[point]]] @ self.vectors[point]
            ).max() < NOVELTY_THRESHOLD:
                if not self.evict_case(lambda case: not new_mask[case] and self.is_redundant(case)):
                    return
                self.add_case(point)
                self.replacement_budget -= 1

    def build_selection(self) -> Selection:
        """Return the selected points, with each run attributed to the nearest case in its cluster."""
        run_counts = np.zeros(len(self.vectors), np.int64)
        for cluster, cluster_cases in self.cases_by_cluster.items():
            if cluster_cases:
                cases, points = np.array(sorted(cluster_cases)), np.array(self.points_by_cluster[cluster])
                nearest_cases = np.where(
                    np.isin(points, cases), points, cases[find_nearest(self.vectors, points, cases)[0]]
                )
                np.add.at(run_counts, nearest_cases, self.weights[points])
        selected_points = np.array(sorted(self.selected_points), np.int64)
        return Selection(selected_points, run_counts[selected_points])


def _find_stable_argmax(scores: NDArray[np.floating]) -> int:
    """Return the first index within `TIE_TOLERANCE` of the maximum, so that CPU rounding does not break ties."""
    return int(np.argmax(scores >= scores.max() - TIE_TOLERANCE * abs(scores.max())))
