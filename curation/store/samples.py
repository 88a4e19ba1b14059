"""Keep the highest-ranked runs of each sample, so that a bounded number of clean runs is stored with content."""

import hashlib
import heapq
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from curation.store.content_filter import ContentFilter
from curation.store.features import RunFeatures
from curation.store.turns import Turn
from curation.traces.ratings import HIGH_RATING_RATIO, is_user_rating
from curation.traces.run import AgentRun
from curation.traces.signals import OUTLIER_METRICS

MAX_OUTLIERS = 30  # per metric and agent
MAX_EVIDENCE_RUNS = 100  # with content, per agent, kind of evidence and tool

type _HeapKey = tuple[Any, ...]


@dataclass(slots=True)
class PendingRow:
    """An unredacted run and its computed columns. Redaction is deferred, because a sample may evict the run."""

    run: AgentRun
    turn: Turn
    features: RunFeatures
    sample_key: int
    signals: list[str]
    is_tombstoned: bool = False
    sample_count: int = 0
    """The number of samples that hold the row."""


def compute_sample_key(run: AgentRun, seed: int) -> int:
    """Return the deterministic random key of `run` under `seed`. The runs with the lowest keys are sampled."""
    return int.from_bytes(hashlib.blake2b(f"{seed}:{run.trace_id}:{run.run_id}".encode(), digest_size=7).digest())


class RunSamples:
    """The samples that `content_filter` asks for, by agent, environment, day and criterion."""

    def __init__(self, content_filter: ContentFilter) -> None:
        self._content_filter = content_filter
        self.outlier_metrics = [name for signal, name in OUTLIER_METRICS.items() if signal in content_filter.signals]
        self._heaps: dict[_HeapKey, list[tuple[float, int, PendingRow]]] = defaultdict(list)

    def preselect_rows(self, rows: Iterable[PendingRow]) -> list[PendingRow]:
        """Return those of `rows` that a sample would hold if all of them were added. A row can occur twice."""
        candidates: dict[tuple[_HeapKey, int], list[tuple[float, float, PendingRow]]] = defaultdict(list)
        for index, row in enumerate(rows):
            for key, capacity, rank in self._find_accepting_samples(row):
                candidates[key, capacity].append((rank, -index, row))
        selected_rows = []
        for (key, capacity), entries in candidates.items():
            members = [(rank, math.inf, None) for rank, _, _ in self._heaps[key]]  # a member wins a tie
            selected_rows += [row for _, _, row in heapq.nlargest(capacity, [*members, *entries]) if row]
        return selected_rows

    def add_row(self, row: PendingRow) -> Iterator[PendingRow]:
        """Add `row` to the samples that accept it, and yield the rows that no sample holds now, possibly itself."""
        for key, capacity, rank in self._find_accepting_samples(row):
            row.sample_count += 1
            heapq.heappush(heap := self._heaps[key], (rank, id(row), row))
            if len(heap) > capacity:
                evicted_row = heapq.heappop(heap)[2]
                evicted_row.sample_count -= 1
                if not evicted_row.sample_count:
                    yield evicted_row
        if not row.sample_count:
            yield row

    def list_rows(self) -> list[PendingRow]:
        """Return each row that a sample holds, once."""
        return list({key: row for heap in self._heaps.values() for _, key, row in heap}.values())

    def _find_accepting_samples(self, row: PendingRow) -> list[tuple[_HeapKey, int, float]]:
        """Return the samples that `row` ranks high enough to enter, each with its capacity and the row's rank."""
        run, content_filter = row.run, self._content_filter
        rankings = [(metric, MAX_OUTLIERS, getattr(run, metric) or 0) for metric in self.outlier_metrics]
        if run.outcome == "success" and not run.prompt_gap:
            rankings.append(("draw", content_filter.sample_size, -row.sample_key))
            if self._may_be_rated_correct(run):
                rankings.append(("rated", content_filter.sample_size, -row.sample_key))
        if (evidence := row.features.evidence) and not run.prompt_gap:
            causes = {f"{kind}:{tool}" for kind, tool, _field, turn_offset in evidence if not turn_offset}
            rankings += [(cause, MAX_EVIDENCE_RUNS, -row.sample_key) for cause in sorted(causes)]
        day = run.started_at.date() if content_filter.sample_by_day and run.started_at else None
        accepting_samples = []
        for criterion, capacity, rank in rankings:
            heap = self._heaps[key := (run.agent, run.environment, day, criterion)]
            if len(heap) < capacity or (heap and rank > heap[0][0]):
                accepting_samples.append((key, capacity, rank))
        return accepting_samples

    def _may_be_rated_correct(self, run: AgentRun) -> bool:
        """Return whether `run` may have a high rating. The scale of a source's score is known only when mining."""
        if self._content_filter.feedback.get(run.trace_id) == "correct":
            return True
        return bool(run.scores and run.prompt) and any(
            value >= HIGH_RATING_RATIO and is_user_rating(name) for name, value in run.scores.items()
        )
