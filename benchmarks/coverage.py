"""Count the seeded failure modes that each selection method covers. BERTopic and SemHash run if installed."""

import random
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import chdir
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from benchmarks.measure import Options
from benchmarks.traffic import SeededFailure, write_days

SIZES = (50, 100, 300)
FAILURES = 2000
RANDOM_DRAWS = 20
MODEL = "sentence-transformers/all-MiniLM-L6-v2"


def generate_report(options: Options, directory: Path) -> Iterator[str]:
    from sentence_transformers import SentenceTransformer

    import curation

    ground_truth: dict[str, SeededFailure] = {}
    write_days(directory / "traffic", 30, FAILURES / 30, options.prompts, failure_rate=1, ground_truth=ground_truth)
    with chdir(directory):
        runs = list(curation.read_runs("traffic", since="all"))
        sets_by_size = {
            size: curation.mine("traffic", since="all", size=size, name=f"s{size}")[0].golden for size in SIZES
        }
    ids = [run.trace_id for run in runs]
    texts = [f"{run.prompt}\n{run.retries[0].message}" for run in runs]
    model = SentenceTransformer(MODEL)
    vectors = model.encode(texts, normalize_embeddings=True)

    def count_covered(selected_indices: list[int]) -> int:
        return len({ground_truth[ids[index]].label for index in selected_indices})

    def create_prefix_method(order: list[int]) -> Callable[[int], float]:
        return lambda size: count_covered(order[:size])

    def count_covered_at_random(size: int) -> float:
        draws = (random.Random(seed).sample(range(len(ids)), size) for seed in range(RANDOM_DRAWS))
        return sum(map(count_covered, draws)) / RANDOM_DRAWS

    methods: dict[str, Callable[[int], float]] = {
        "curation": lambda size: count_covered(
            [ids.index(case.metadata.trace_id) for case in sets_by_size[size].records]
        ),
        "Random": count_covered_at_random,
        "Most retried": create_prefix_method(sorted(range(len(runs)), key=lambda index: -(runs[index].attempts or 0))),
        "Plain HDBSCAN": create_prefix_method(_order_by_centrality(vectors, _cluster_with_hdbscan(vectors))),
    }
    if find_spec("bertopic"):
        methods["BERTopic"] = create_prefix_method(
            _order_by_centrality(vectors, _cluster_with_bertopic(texts, vectors))
        )
    if find_spec("semhash"):
        methods["SemHash"] = lambda size: count_covered(_select_with_semhash(texts, vectors, model, size))
    yield f"\n## Failure modes with a case, of {len({p.label for p in ground_truth.values()})}\n"
    yield f"| | {' | '.join(f'{size} cases' for size in SIZES)} |\n|---|{'--:|' * len(SIZES)}"
    for name, method in methods.items():
        yield f"| {name} | {' | '.join(f'{method(size):.0f}' for size in SIZES)} |"


def _cluster_with_hdbscan(vectors: Any) -> Any:
    from hdbscan import HDBSCAN

    return HDBSCAN().fit_predict(vectors)


def _cluster_with_bertopic(texts: list[str], vectors: Any) -> Any:
    import numpy as np
    from bertopic import BERTopic

    return np.array(BERTopic().fit_transform(texts, vectors)[0])


def _select_with_semhash(texts: list[str], vectors: Any, model: Any, size: int) -> list[int]:
    """Select with every text as a candidate and maximum diversity, the best setting for this task."""
    from semhash import SemHash

    index = SemHash.from_embeddings(vectors, texts, model)
    result = index.self_find_representative(selection_size=size, candidate_limit=len(texts), diversity=1.0)
    return [texts.index(text) for text in result.selected]


def _order_by_centrality(vectors: Any, labels: Any) -> list[int]:
    """Order runs round-robin over the clusters, largest cluster first, by centrality within each."""
    sizes, ranked_members = Counter(labels.tolist()), []
    for label in sizes.keys() - {-1}:
        [members] = (labels == label).nonzero()
        by_centrality = members[(-vectors[members] @ vectors[members].mean(0)).argsort()]
        ranked_members += [(rank, -sizes[label], int(member)) for rank, member in enumerate(by_centrality)]
    return [member for *_, member in sorted(ranked_members)]
