import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from curation.mining.selection import select_cases
from tests.support.vectors import generate_clustered_vectors


def select_with_defaults(vectors, clusters, size, *, signatures=None, weights=None, retained_points=(), is_new=None):
    count = len(vectors)
    return select_cases(
        vectors,
        np.ones(count, int) if weights is None else weights,
        clusters,
        signatures or [[0]] * count,
        retained_points,
        np.full(count, not len(retained_points)) if is_new is None else is_new,
        size,
        seed=0,
    )


def test_all_candidates_are_selected_below_size_limit():
    selection = select_with_defaults(*generate_clustered_vectors([2, 1]), 300, weights=np.array([5, 1, 2]))
    assert selection.selected_points.tolist() == [0, 1, 2]
    assert selection.run_counts.tolist() == [5, 1, 2]


def test_priority_is_signatures_then_clusters_by_descending_size():
    vectors, clusters = generate_clustered_vectors([10, 30, 20, 1])
    selected_points = select_with_defaults(
        vectors, clusters, 3, signatures=[[int(cluster == 3)] for cluster in clusters]
    ).selected_points
    assert clusters[selected_points].tolist() == [1, 2, 3]


def test_secondary_signature_is_covered():
    vectors, clusters = generate_clustered_vectors([40])
    assert (
        17
        in select_with_defaults(
            vectors, clusters, 2, signatures=[[0, 1] if i == 17 else [0] for i in range(40)]
        ).selected_points
    )


def test_rare_topics_within_large_cluster_are_covered():
    vectors, topics = generate_clustered_vectors([3000, 200, 4, 3, 2], noise_scale=0.6)
    assert set(topics[select_with_defaults(vectors, np.zeros_like(topics), 12).selected_points]) == set(topics)


def test_runs_are_attributed_to_nearest_case():
    vectors, topics = generate_clustered_vectors([30, 7])
    assert select_with_defaults(vectors, np.zeros_like(topics), 2, weights=np.full(37, 2)).run_counts.tolist() == [
        60,
        14,
    ]


def test_new_cluster_evicts_most_redundant_case():
    vectors, clusters = generate_clustered_vectors([10, 10, 2])
    vectors[11] = vectors[10]
    selected_points = select_with_defaults(
        vectors, clusters, 4, retained_points=[0, 1, 10, 11], is_new=clusters == 2
    ).selected_points
    assert selected_points[:2].tolist() == [0, 1]
    assert clusters[selected_points].tolist() == [0, 0, 1, 2]


def test_new_signature_is_covered_when_no_case_is_redundant():
    vectors, clusters = generate_clustered_vectors([9, 5, 1])
    signatures = [[cluster] for cluster in clusters]
    selected_points = select_with_defaults(
        vectors, clusters, 2, signatures=signatures, retained_points=[0, 9], is_new=clusters == 2
    ).selected_points
    assert selected_points.tolist() == [0, 14]


def test_novel_points_are_limited_by_replacement_budget():
    vectors, topics = generate_clustered_vectors([100] + [1] * 30, noise_scale=0.5)
    selected_points = select_with_defaults(
        vectors, np.zeros_like(topics), 40, retained_points=np.arange(40), is_new=topics > 0
    ).selected_points
    assert (len(selected_points), (topics[selected_points] > 0).sum()) == (40, 2)


def test_case_without_run_in_window_is_retained():
    vectors, clusters = generate_clustered_vectors([20])
    assert 0 in select_with_defaults(vectors, clusters, 3, weights=np.arange(20), retained_points=[0]).selected_points


@settings(max_examples=300)
@given(st.integers(0, 10**6), st.integers(1, 40), st.integers(1, 25), st.integers(1, 12))
def test_selection_respects_size_maximizes_coverage_and_is_idempotent(seed, count, size, cluster_count):
    rng = np.random.default_rng(seed)
    vectors, _ = generate_clustered_vectors([count], seed, noise_scale=2, dimensions=8)
    clusters = rng.integers(cluster_count, size=count)
    signatures = [[cluster // 2, *rng.integers(8, size=int(rng.random() < 0.2))] for cluster in clusters]
    retained_points = np.flatnonzero(rng.random(count) < rng.random())
    weights, is_new = rng.integers(1, 5, count), rng.random(count) < rng.random()
    weights[retained_points[::3]], is_new[retained_points] = 0, False
    options = {"signatures": signatures, "weights": weights}

    first_selection = select_with_defaults(
        vectors, clusters, size, retained_points=retained_points, is_new=is_new, **options
    )
    second_selection = select_with_defaults(
        vectors,
        clusters,
        size,
        retained_points=first_selection.selected_points,
        is_new=np.zeros(count, bool),
        **options,
    )

    assert len(set(first_selection.selected_points)) == min(size, count)
    assert (second_selection.selected_points.tolist(), second_selection.run_counts.tolist()) == (
        first_selection.selected_points.tolist(),
        first_selection.run_counts.tolist(),
    )
    assert (
        first_selection.run_counts.sum() == weights[np.isin(clusters, clusters[first_selection.selected_points])].sum()
    )
    active_signatures = {signature for point in np.flatnonzero(weights) for signature in signatures[point]}
    if size >= len(set(clusters)) + len(set().union(*signatures)):
        assert active_signatures <= {
            signature for case in first_selection.selected_points for signature in signatures[case]
        }
        assert set(clusters[weights > 0]) <= set(clusters[first_selection.selected_points])


def test_medoid_tie_break_ignores_rounding_error():
    pair = np.array([[1, 0], [0.8, 0.6]], np.float32)
    for noise in ([[1], [1 + 1e-6]], [[1 + 1e-6], [1]]):
        assert select_with_defaults(pair * np.array(noise, np.float32), [0, 0], 1).selected_points.tolist() == [0]
