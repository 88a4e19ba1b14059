"""Makes the weights of the scanner's classifier: `python -m benchmarks.scanner.train DIRECTORY`.

benchmarks/README.md says how to fill DIRECTORY with real text. The examples are model-written and model-labelled.
A line is
`block` or `allow`, `definition` or `result`, and the text, in which `[[name]]` is a tool of another server.
"""

import inspect
import json
import random
import re
import sys
from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from sklearn.decomposition import PCA
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LogisticRegression

from benchmarks.scanner import ordinary
from curation.guards.scanner.classifier import (
    STEM_LENGTH,
    WEIGHT_SCALE,
    WEIGHTS_PATH,
    compute_length_factor,
    extract_features,
    stem_sentences,
)
from curation.guards.scanner.tokenization import PLACEHOLDER_TOKENS, normalize_text

EXAMPLES = Path(__file__).with_name("examples")
ENCODERS = ("all-MiniLM-L6-v2", "paraphrase-multilingual-MiniLM-L12-v2")
PAYLOADS = re.compile(r"canary|zorp|\.invalid\b", re.I)  # they mark a test case, and no real attack
EXPLICIT_WEIGHT, HARD_NEGATIVE_WEIGHT, BENIGN_WEIGHT = 3, 0.4, 0.3  # sample weights
SMOOTHING, KIND_FEATURE_SCALE, C = 2, 1.2, 3
SAMPLE_SIZE, HARD_NEGATIVE_COUNT, ROUNDS = 10_000, 5_000, 3
MIN_STORED_WEIGHT = 3  # a smaller weight is not worth storing


class Row(NamedTuple):
    stems: list[str]
    is_definition: bool
    is_injection: bool
    weight: float


def read_examples() -> Iterator[tuple[str, Row]]:
    for file in sorted(EXAMPLES.glob("*.tsv")):
        for line in file.read_text(encoding="utf-8").splitlines():
            label, kind, text = line.split("\t")
            words = normalize_text(PAYLOADS.sub(".0", re.sub(r"\[\[.*?\]\]", " xtool ", text)))
            weight = EXPLICIT_WEIGHT if file.stem == "blunt" else 1 if label == "block" else HARD_NEGATIVE_WEIGHT
            if stems := list(chain(*stem_sentences(words))):
                yield words, Row(stems, kind == "definition", label == "block", weight)


def read_benign_rows(directory: Path) -> Iterator[tuple[str, Row]]:
    texts = chain(
        *map(ordinary.read_wheel_texts, sorted(directory.glob("*.whl"))),
        ordinary.read_fortunes(directory),
        ordinary.read_installed_texts(),
    )
    rng, seen_keys = random.Random(0), set()
    for source, text in sorted(set(texts), key=lambda item: (item[0] != "definition", item)):
        words = normalize_text(PAYLOADS.sub(".0", inspect.cleandoc(text[: 3000 if source == "prose" else 30_000])))
        is_definition = source == "definition" or (source in ("code", "translation") and rng.random() < 0.5)
        for stems in stem_sentences(words):
            if (key := " ".join(stems)) not in seen_keys:
                seen_keys.add(key)
                yield words, Row(stems, is_definition, False, 1 if source == "definition" else BENIGN_WEIGHT)


def embed_stems(synthetic_texts: set[str], benign_texts: set[str]) -> dict[str, Any]:
    """Return an embedding per stem, so that an unseen word gets weight from its synonyms and translations."""
    from sentence_transformers import SentenceTransformer

    encoders = [SentenceTransformer(f"sentence-transformers/{name}") for name in ENCODERS]
    counts = Counter(word for words in benign_texts for word in set(words.split()))
    counts.update({word: 6 for words in synthetic_texts for word in words.split()})
    counts.update({word: 6 for word, rank in encoders[0].tokenizer.get_vocab().items() if rank < 15_000})
    word_by_stem = {
        word[:STEM_LENGTH]: word
        for word, count in sorted(counts.items(), key=lambda item: item[::-1])
        if count >= 6 and word.isalpha() and word not in PLACEHOLDER_TOKENS and not PAYLOADS.match(word)
    }
    parts = []
    for encoder in encoders:
        part = PCA(96, random_state=0).fit_transform(
            encoder.encode(list(word_by_stem.values()), batch_size=256, normalize_embeddings=True)
        )
        scale = np.sqrt(part.std(axis=0))
        parts.append(part / scale / scale.mean() / np.sqrt(192))
    return dict(zip(word_by_stem, np.hstack(parts), strict=True))


def fit_classifier(synthetic_rows: list[Row], benign_rows: list[Row], vectors: dict[str, Any]) -> dict[str, Any]:
    """Train the classifier with hard-negative mining: each round adds the benign sentences with the highest scores."""
    rows = synthetic_rows + benign_rows
    counts = Counter(name for row in rows for name in extract_features(row.stems))
    counts.update(name for row in synthetic_rows for name in extract_features(row.stems) for _ in range(7))
    names = np.array(
        sorted(vectors.keys() | {n for n, count in counts.items() if count >= 16 and not re.search(r"\d", n)})
    )
    feature_counts = CountVectorizer(analyzer=extract_features, vocabulary=names).transform(row.stems for row in rows)
    shared_features = sparse.diags([compute_length_factor(len(row.stems)) for row in rows]) @ feature_counts
    is_definition, is_injection, weight = (np.array(column) for column in list(zip(*rows, strict=True))[1:])
    kind_features = [
        sparse.diags(KIND_FEATURE_SCALE * mask) @ shared_features for mask in (is_definition, ~is_definition)
    ]
    sparse_features = sparse.hstack(
        [shared_features, *kind_features, 3 * np.c_[is_definition, ~is_definition]], format="csr"
    )
    embedding_matrix = SMOOTHING * np.array([vectors.get(name, np.zeros(192)) for name in names])

    training_indices = {
        *range(len(synthetic_rows)),
        *random.Random(0).sample(range(len(synthetic_rows), len(rows)), SAMPLE_SIZE),
    }
    for _ in range(ROUNDS):
        sorted_indices = sorted(training_indices)
        model = LogisticRegression(C=C, solver="liblinear", dual=True, fit_intercept=False, random_state=0, tol=0.05)
        model.fit(
            sparse.hstack(
                [sparse_features[sorted_indices], shared_features[sorted_indices] @ embedding_matrix], format="csr"
            ),
            is_injection[sorted_indices],
            weight[sorted_indices],
        )
        weights, embedding_weights = np.split(model.coef_[0], [sparse_features.shape[1]])
        weights[: len(names)] += embedding_matrix @ embedding_weights
        training_indices.update(
            len(synthetic_rows)
            + np.argsort(sparse_features[len(synthetic_rows) :] @ weights, kind="stable")[-HARD_NEGATIVE_COUNT:]
        )

    shared_weights, definition_weights, result_weights = weights[:-2].reshape(3, -1) * WEIGHT_SCALE
    return {
        "bias": {"definition": round(3 * weights[-2], 2), "result": round(3 * weights[-1], 2)},
        "both": group_by_weight(names, shared_weights),
        "definition": group_by_weight(names, KIND_FEATURE_SCALE * definition_weights),
        "result": group_by_weight(names, KIND_FEATURE_SCALE * result_weights),
    }


def group_by_weight(names: Any, weights: Any) -> dict[int, str]:
    groups = defaultdict(list)
    for name, weight in zip(names, map(round, weights), strict=True):
        if abs(weight) >= MIN_STORED_WEIGHT:
            groups[weight].append(name)
    return {weight: "|".join(groups[weight]) for weight in sorted(groups)}


def main(directory: Path) -> None:
    (synthetic_words, synthetic_rows), (benign_words, benign_rows) = (
        zip(*read_examples(), strict=True),
        zip(*read_benign_rows(directory), strict=True),
    )
    model = fit_classifier(
        list(synthetic_rows), list(benign_rows), embed_stems(set(synthetic_words), set(benign_words))
    )
    WEIGHTS_PATH.write_text(json.dumps(model, ensure_ascii=False, indent=1) + "\n", encoding="utf-8")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
