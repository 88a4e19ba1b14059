import random

import pytest

from curation.evaluation.matching.similarity import TextComparer, TextIndex, refers_to_another_record


def test_index_ranks_texts_as_comparing_each_of_them_does():
    rng, words = random.Random(0), ["lamp", "desk", "order", "return", "late", "box", "red", "fee", "?"]
    texts = [" ".join(rng.choices(words, range(1, 10), k=rng.randint(1, 5))) for _ in range(200)]
    comparer = TextComparer(texts)
    index = TextIndex(comparer, texts)
    for query in [*texts[:40], "unknown red box", "unknown", "!"]:
        vector = comparer.get_vector(query)
        similarities = [comparer.compute_similarity(vector, comparer.get_vector(text)) for text in texts]
        matches = [(similarity, position) for position, similarity in enumerate(similarities) if similarity >= 0.15]
        assert list(index.find_closest(query, 0.15)) == sorted(matches, key=lambda match: -match[0])


def test_index_omits_only_texts_about_another_record():
    rng, words = random.Random(0), ["hotel", "in", "oslo", "Oslo", "Lima", "Rome", "Christina", "Christopher", "W17"]
    texts = [" ".join(rng.choices(words, k=rng.randint(1, 5))) for _ in range(200)]
    comparer = TextComparer(texts)
    index = TextIndex(comparer, texts)
    for query in [*texts, "Christian", "hotel in Quito", "Oslo Quito"]:
        vector = comparer.get_vector(query)
        positions = [position for position, text in enumerate(texts) if not refers_to_another_record(query, text)]
        matches = [(comparer.compute_similarity(vector, comparer.get_vector(texts[n])), n) for n in positions]
        expected = sorted((match for match in matches if match[0] >= 0.15), key=lambda match: -match[0])
        assert [match for match in index.find_closest(query, 0.15) if match[1] in positions] == expected


@pytest.mark.parametrize(
    ("query", "recorded_query", "expected"),
    [
        ("Madrid libraries opening hours", "opening hours of libraries in York", True),
        ("opening hours of libraries in madrid", "opening hours of libraries in York", True),
        ("Madrid libraries opening hours", "York libraries opening hours", True),
        ("opening hours of libraries in York", "opening hours of libraries in New York", True),
        ("York libraries opening hours", "opening hours of libraries in York", False),
        ("when do libraries in york open", "opening hours of libraries in York", False),
        ("opening hours of libraries in York on Sundays", "opening hours of libraries in York", False),
        ("What is the refund policy", "Find the refund rules", False),
    ],
)
def test_query_about_another_name_is_rejected_in_both_directions(query, recorded_query, expected):
    assert refers_to_another_record(query, recorded_query) == expected
    assert refers_to_another_record(recorded_query, query) == expected
