"""Find the terms that distinguish a failure group's requests from the agent's ordinary traffic."""

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl
from numpy.typing import ArrayLike, NDArray
lazy from scipy.special import betaln

from curation.mining.deduplication import normalize_prompt
from curation.mining.filtering import IS_CLEAN
from curation.mining.keywords import extract_terms, sample_texts
from curation.store.table import RunTable

MAX_CLEAN_RUNS = 500
MIN_BASELINE_SIZE = 10
MIN_TERM_COUNT = 3
MIN_LIFT = 2.0  # minimum ratio of a term's frequency in the group to its frequency in the baseline
ALPHA = 0.01  # per group, divided among its terms


@dataclass(frozen=True)
class CleanRequest:
    """The normalized prompt of a clean run, and the names of the tools that the run called."""

    text: str
    tools: frozenset[str]


def read_clean_requests(table: RunTable, rows: pl.DataFrame) -> list[CleanRequest]:
    """Return the requests of a random sample of the clean runs in `rows`, one agent's in-scope rows."""
    clean_rows = rows.filter(IS_CLEAN, "has_content", pl.col("prompt_gap").is_null())
    return [
        CleanRequest(normalize_prompt(run.prompt or ""), frozenset(call.name for call in run.tool_calls))
        for run in table.read_runs(clean_rows.bottom_k(MAX_CLEAN_RUNS, by="draw").sort("part", "row"))
    ]


def find_distinctive_terms(
    texts_by_group: Mapping[str, Sequence[str]],
    tool_by_group: Mapping[str, str],
    clean_requests: Collection[CleanRequest],
) -> dict[str, set[str]]:
    """Return the terms that are significantly more frequent in each group's texts than in its baseline.

    The baseline is the clean runs that called the group's tool or, if those are few, all clean runs. Otherwise every
    product would be a topic of a failing refund tool. Whole groups are tested, because a cluster differs from any
    baseline by construction. With fewer than `MIN_BASELINE_SIZE` clean requests, no term is returned.
    """
    texts_by_tool = defaultdict(set)
    for request in clean_requests:
        for tool in ("", *request.tools):
            texts_by_tool[tool].add(request.text)
    baselines = {tool: _count_terms(texts) for tool, texts in texts_by_tool.items() if len(texts) >= MIN_BASELINE_SIZE}
    if not baselines:
        return {}
    terms_by_group = {}
    for id, texts in texts_by_group.items():
        counts, size = _count_terms(sample_texts(list(dict.fromkeys(texts))))
        baseline_counts, baseline_size = baselines.get(tool_by_group[id], baselines[""])
        if terms := [term for term, count in counts.items() if count >= MIN_TERM_COUNT]:
            is_distinctive = is_overrepresented(
                [counts[t] for t in terms], size, [baseline_counts[t] for t in terms], baseline_size, ALPHA / len(terms)
            )
            terms_by_group[id] = {terms[index] for index in np.flatnonzero(is_distinctive)}
    return terms_by_group


def is_overrepresented(
    count: ArrayLike, size: int, baseline_count: ArrayLike, baseline_size: int, alpha: float
) -> NDArray[np.bool_]:
    """Test that `count / size` is at least `MIN_LIFT` times the baseline's rate, and higher at the level `alpha`."""
    counts, baseline_counts = np.asarray(count), np.asarray(baseline_count)
    p_values = _compute_fisher_p_values(counts, size, baseline_counts, baseline_size)
    return np.asarray((counts * baseline_size >= MIN_LIFT * baseline_counts * size) & (p_values < alpha))


def _compute_fisher_p_values(
    counts: NDArray[np.int64], size: int, baseline_counts: NDArray[np.int64], baseline_size: int
) -> NDArray[np.float64]:
    """Return the one-sided p-values of Fisher's exact test. Importing `scipy.stats` for it would take 0.4 s."""

    def compute_log_binomial(n: int, k: NDArray[np.int64]) -> NDArray[np.float64]:
        return np.asarray(np.where(k <= n, -np.log(n + 1) - betaln(np.maximum(n - k, 0) + 1, k + 1), -np.inf))

    # Each more extreme table moves `shifts` occurrences from the baseline to the group.
    shifts = np.arange(baseline_counts.max() + 1)
    counts, baseline_counts = counts[..., None], baseline_counts[..., None]
    log_probabilities = (
        compute_log_binomial(size, counts + shifts)
        + compute_log_binomial(baseline_size, np.maximum(baseline_counts - shifts, 0))
        - compute_log_binomial(size + baseline_size, counts + baseline_counts)
    )
    return np.asarray(np.exp(log_probabilities).sum(-1, where=shifts <= baseline_counts))


def _count_terms(texts: Collection[str]) -> tuple[Counter[str], int]:
    """Return the number of `texts` that contain each term, and the number of `texts`."""
    return Counter(term for text in texts for term in set(extract_terms(text))), len(texts)
