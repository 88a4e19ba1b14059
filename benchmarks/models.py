"""How well each embedding model clusters labelled requests. It needs --prompts."""

import random
import time
from collections.abc import Iterator
from pathlib import Path
from statistics import mean

from benchmarks.measure import Options
from benchmarks.requests import read_labeled_rows

SAMPLES, LABELS, REQUESTS = 20, 8, 200


def generate_report(options: Options, directory: Path) -> Iterator[str]:
    if not options.prompts:
        yield "\nThe models topic needs --prompts, so it was skipped."
        return
    labels_by_text = dict(read_labeled_rows(options.prompts))
    import numpy as np
    from sklearn.metrics import adjusted_rand_score

    from curation.inference.embeddings import DEFAULT_MODEL, Embedder
    from curation.inference.model_selection import MULTILINGUAL_MODEL, select_embedding_model
    from curation.mining.clustering import cluster_embeddings

    labels, samples = sorted(set(labels_by_text.values())), []
    for rng in map(random.Random, range(SAMPLES)):
        sampled_labels = set(rng.sample(labels, min(LABELS, len(labels))))
        texts = [text for text, label in labels_by_text.items() if label in sampled_labels]
        samples.append(rng.sample(texts, min(REQUESTS, len(texts))))
    yield f"\n## Embedding models on {options.prompts.name}\n\n| | ARI | CPU s | Chosen |\n|---|--:|--:|---|"
    for model in (DEFAULT_MODEL, MULTILINGUAL_MODEL):
        (embedder := Embedder(model, directory)).load()
        start_time = time.process_time()
        clusterings = [cluster_embeddings(embedder.embed(texts), np.ones(len(texts)), 0) for texts in samples]
        ari = mean(
            adjusted_rand_score([labels_by_text[t] for t in texts], clustering)
            for texts, clustering in zip(samples, clusterings, strict=True)
        )
        selection_count = sum(select_embedding_model(texts) == model for texts in samples)
        yield f"| {model} | {ari:.2f} | {time.process_time() - start_time:.1f} | {selection_count} of {SAMPLES} |"
