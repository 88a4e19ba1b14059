import subprocess
import sys
import tracemalloc

import numpy as np
import pytest
from sklearn.metrics import adjusted_rand_score

from curation.inference.vectors import normalize_vectors
from curation.mining.clustering import cluster_embeddings, cluster_groups
from curation.mining.keywords import extract_cluster_keywords
from tests.support.vectors import generate_clustered_vectors


def cluster_unweighted(vectors):
    return cluster_embeddings(vectors, np.ones(len(vectors), int), seed=0)


@pytest.mark.parametrize("count", [0, 1, 2, 3, 8, 9, 50, 2500])
def test_identical_vectors_form_one_cluster(count):
    assert cluster_unweighted(np.tile(np.float32([0.6, 0.8]), (count, 1))).tolist() == [0] * count


@pytest.mark.parametrize("count", [2, 3, 5, 9, 12, 30, 300])
def test_similar_vectors_form_one_cluster(count):
    assert cluster_unweighted(generate_clustered_vectors([count])[0]).tolist() == [0] * count


@pytest.mark.parametrize("sizes", [[1, 1], [2, 1], [4, 3], [6, 4], [200, 60, 20, 5, 3, 1]])
def test_small_clusters_are_not_merged_into_large_clusters(sizes):
    vectors, expected_labels = generate_clustered_vectors(sizes, noise_scale=0.6)
    assert cluster_unweighted(vectors).tolist() == expected_labels.tolist()


def generate_near_duplicates(vectors, copy_count):
    copies = np.repeat(vectors, copy_count, axis=0)
    return normalize_vectors(copies + np.random.default_rng(0).normal(0, 0.02, copies.shape).astype(np.float32))


@pytest.mark.parametrize("sizes", [[60], [40, 30, 30]])
def test_near_duplicates_do_not_fragment_a_topic(sizes):
    vectors, expected_labels = generate_clustered_vectors(sizes)
    labels = cluster_unweighted(generate_near_duplicates(vectors, 8))
    assert adjusted_rand_score(np.repeat(expected_labels, 8), labels) == 1


@pytest.mark.parametrize("count", [30, 300])
def test_single_broad_topic_forms_one_cluster(count):
    assert cluster_unweighted(generate_clustered_vectors([count], noise_scale=1.3)[0]).tolist() == [0] * count


def test_many_related_topics_stay_separate():
    vectors, expected_labels = generate_clustered_vectors([8] * 160, noise_scale=0.5, dimensions=200)
    domain_vectors = np.eye(200, dtype=np.float32)[160 + expected_labels // 4]
    labels = cluster_unweighted(normalize_vectors(vectors + 0.65 * domain_vectors))
    assert adjusted_rand_score(expected_labels, labels) == 1


def test_close_topics_of_one_domain_are_separated_in_a_large_group():
    vectors, expected_labels = generate_clustered_vectors([50] * 32, noise_scale=0.7, dimensions=200)
    axes = np.eye(200, dtype=np.float32)
    labels = cluster_unweighted(normalize_vectors(vectors + 0.8 * axes[160 + expected_labels // 4] + axes[199]))
    assert adjusted_rand_score(expected_labels, labels) == 1


def test_labels_are_ordered_by_descending_run_count():
    vectors, expected_labels = generate_clustered_vectors([20, 5])
    assert (
        cluster_embeddings(vectors, np.where(expected_labels, 100, 1), seed=0).tolist()
        == (1 - expected_labels).tolist()
    )


def test_large_input_preserves_small_clusters_in_bounded_memory():
    vectors, expected_labels = generate_clustered_vectors([30_000, 10_000, 6], noise_scale=0.6)
    cluster_unweighted(vectors[:20])  # exclude lazy imports from the measurement
    tracemalloc.start()
    labels = cluster_unweighted(vectors)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert labels.tolist() == expected_labels.tolist()
    assert peak_bytes < 300e6


def test_clustering_is_deterministic_for_a_seed():
    vectors, _ = generate_clustered_vectors([1500, 600, 100], noise_scale=2)
    assert cluster_unweighted(vectors).tolist() == cluster_unweighted(vectors).tolist()


def test_keywords_distinguish_clusters_and_exclude_ids_and_stop_words():
    exchange_rate_texts = [
        "What is the exchange rate for my card 4411?",
        "Is the exchange rate on my card wrong, user1@example.com?",
    ]
    lost_card_texts = ["I lost my card AB123", "My card is lost, see https://example.com/lost"]
    keywords = extract_cluster_keywords(exchange_rate_texts + lost_card_texts, [0, 0, 7, 7])
    assert (keywords[0][0], keywords[7]) == ("exchange rate", ["lost", "card"])
    assert set(keywords[0]) <= {"exchange rate", "card", "wrong"}


@pytest.mark.parametrize(
    ("texts", "expected_keyword"),
    [
        (["今天天气怎么样", "伦敦的天气"], "天气"),
        (["アラームを止めて", "明日のアラーム"], "アラーム"),
        (["मौसम कैसा है", "आज का मौसम"], "मौसम"),
        (["Überweisung fehlt", "Wo ist die Überweisung?"], "überweisung"),
    ],
)
def test_keywords_are_complete_words_in_non_english_text(texts, expected_keyword):
    assert extract_cluster_keywords(texts, [0, 0])[0][0] == expected_keyword


def test_cluster_without_words_has_no_keywords():
    assert extract_cluster_keywords(["", "12 + 7?"], [0, 1]) == {0: [], 1: []}


def test_deferred_hdbscan_imports_still_work_for_other_callers():
    script = """
import sys
import numpy as np
from curation.mining.clustering import import_hdbscan
from curation._internal.lazy_imports import allow_deferred_imports
allow_deferred_imports()
import_hdbscan()
assert "sklearn.manifold" not in sys.modules and sys.get_lazy_imports() == "normal"
from hdbscan import HDBSCAN
from sklearn.linear_model import LogisticRegression
points = np.random.default_rng(0).normal(size=(60, 2)) + np.repeat([0, 30], 30)[:, None]
labels = HDBSCAN(10, prediction_data=True).fit_predict(points)
print(len(set(labels)), LogisticRegression().fit(points, labels).score(points, labels))
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "2 1.0\n"


def test_groups_are_clustered_in_order_whether_or_not_they_run_in_parallel():
    vectors, _ = generate_clustered_vectors([150] * 6)
    groups = [list(range(300)), [300, 600], list(range(301, 600)), list(range(601, 900))]
    labels_per_group = cluster_groups(vectors, np.ones(len(vectors), int), groups, seed=0)
    assert [labels.tolist() for labels in labels_per_group] == [cluster_unweighted(vectors[g]).tolist() for g in groups]
