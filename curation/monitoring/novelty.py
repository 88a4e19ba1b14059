"""Detect recent failures that are absent from the baseline period or not covered by the golden set."""

from collections.abc import Iterator
from datetime import datetime, timedelta
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import ArrayLike, NDArray
from scipy.special import bdtrc

from curation._internal.text import format_count
from curation._internal.workspace import ensure_workspace_directory
from curation.inference.embeddings import Embedder
from curation.inference.model_selection import select_embedding_model
from curation.inference.vectors import Vectors
from curation.mining.clustering import MIN_MERGE_SIMILARITY
from curation.mining.deduplication import find_candidates, normalize_prompt
from curation.mining.filtering import IS_FAILED
from curation.mining.lineage import MIN_TOPIC_SIMILARITY
from curation.mining.topics import ALPHA, MIN_BASELINE_SIZE, is_overrepresented, read_clean_requests
from curation.monitoring.alerts import Alert, Finding, strip_markup
from curation.sets.golden import GoldenSet
from curation.sets.groups import is_same_group
from curation.settings import Settings
from curation.store.table import RunTable

RECENT_PERIOD, BASELINE_PERIOD = timedelta(hours=48), timedelta(days=14)
MAX_RECENT_FAILURES, MAX_BASELINE_FAILURES = 2000, 5000  # per agent, sampled by `draw`
MIN_DISTINCT_REQUESTS = 3  # so that one user repeating a request does not form a cluster
MAX_BASELINE_RATIO = 0.1  # maximum ratio of baseline runs to recent runs in a new cluster
# The topic threshold is stricter because every request is tested as a cluster center.
SIGNATURE_ALPHA, TOPIC_ALPHA = 1e-3, 1e-4
NEIGHBOR_THRESHOLDS = (MIN_TOPIC_SIMILARITY, 0.6, 0.7)  # Stricter thresholds separate requests that share a template.
MAX_STORED_MEMBERS = 200

Mask = NDArray[np.bool_]


class RecentFailures:
    """Compare one agent's recent failures with its baseline period and its golden set.

    Args:
        table: The table from which run content is read.
        rows: The agent's production rows, with a `reasons` column.
        golden: The agent's latest set, or None if it has none.
        settings: Provides the thresholds and the embedding model.
        latest_start: The end of `RECENT_PERIOD`, which `BASELINE_PERIOD` precedes.
    """

    def __init__(
        self,
        table: RunTable,
        rows: pl.DataFrame,
        golden_set: GoldenSet | None,
        settings: Settings,
        latest_start: datetime,
    ) -> None:
        self._agent, self._golden, self._settings, self._latest_start = (
            rows["agent"][0],
            golden_set,
            settings,
            latest_start,
        )
        started_at = pl.col("started_at")
        rows = rows.filter(started_at > latest_start - RECENT_PERIOD - BASELINE_PERIOD).with_columns(
            recent=started_at > latest_start - RECENT_PERIOD
        )
        samples, effective_run_counts = [], []
        for is_recent, max_failures in ((True, MAX_RECENT_FAILURES), (False, MAX_BASELINE_FAILURES)):
            failed_rows = (period_rows := rows.filter(recent=is_recent)).filter(IS_FAILED, "has_content")
            samples.append(failed_rows.bottom_k(max_failures, by="draw"))
            effective_run_counts.append(len(period_rows) * min(1, max_failures / max(len(failed_rows), 1)))
        self._table, self._recent_rows = table, rows.filter("recent")
        self._recent_ratio = effective_run_counts[0] / (sum(effective_run_counts) or 1)
        candidates = find_candidates(table, pl.concat(samples).sort("part", "row"))
        self._signature_by_id = candidates.signature_by_id
        self._runs = candidates.runs.join(candidates.distinct_runs["name", "text"], on="name", how="left").sort("draw")
        self._recent_runs = self._runs.filter("recent")
        self._cases = (
            [case for case in golden_set.records if case.metadata.stratum in ("failure", "suspect")]
            if golden_set
            else []
        )
        signatures = golden_set.manifest.signatures if golden_set else []
        entries = [failure.to_manifest_entry(0) for failure in self._signature_by_id.values()]
        self._matching_set_ids = {entry.id: {s.id for s in signatures if is_same_group(entry, s)} for entry in entries}

    def find_new_signatures(self) -> Iterator[Finding]:
        """Yield a finding for each signature that is new relative to the baseline period and the set."""
        by_signature = self._runs.explode("signatures").drop_nulls("signatures").sort("signatures", "draw")
        for (signature_id,), runs in by_signature.group_by("signatures", maintain_order=True):
            recent_runs = runs.filter("recent")
            is_new = self._is_new(len(recent_runs), len(runs) - len(recent_runs), self._recent_ratio, SIGNATURE_ALPHA)
            if is_new and not self._matching_set_ids[signature_id]:
                yield self._build_cluster_finding(
                    signature_id, signature_id, recent_runs, "a new failure group", "failed in this way"
                )

    def find_new_topics(self) -> Iterator[Finding]:
        """Yield a finding for each new topic of an existing group, unless clean runs shifted to that topic too."""
        for (signature_id,), runs in self._runs.drop_nulls("text").sort("signature", "draw").group_by("signature"):
            recent_runs, baseline_runs = runs.filter("recent"), runs.filter(~pl.col("recent"))
            recent_ratio = len(recent_runs) / len(runs)
            if not self._is_new(len(recent_runs), 0, recent_ratio, TOPIC_ALPHA):
                continue
            vectors = self._embedder.embed(recent_runs["text"].to_list())
            case_prompts = [
                normalize_prompt(c.inputs.prompt)
                for c in self._cases
                if self._matching_set_ids[signature_id] & {*c.metadata.signatures}
            ]
            baseline_similarity, case_similarity = (
                self._compute_similarity(vectors, texts) for texts in (baseline_runs["text"].to_list(), case_prompts)
            )
            for member_mask in self._find_new_neighborhoods(
                vectors @ vectors.T, baseline_similarity, case_similarity, recent_ratio
            ):
                group = recent_runs.filter(member_mask)
                if group["text"].n_unique() >= MIN_DISTINCT_REQUESTS and self._differs_from_clean_runs(
                    vectors, member_mask
                ):
                    subject = f"{signature_id}-{group['draw'][0]:x}"
                    yield self._build_cluster_finding(
                        signature_id, subject, group, "a failure group spread to a new topic", "on one topic failed"
                    )

    def _differs_from_clean_runs(self, vectors: Vectors, member_mask: Mask) -> bool:
        """Test that the topic `member_mask` is more frequent in a group's `vectors` than in recent clean runs."""
        if len(self._clean_texts) < MIN_BASELINE_SIZE:
            return True
        members = vectors[member_mask]
        centroid = members.mean(0)
        clean_count = int((self._embedder.embed(self._clean_texts) @ centroid >= (members @ centroid).min()).sum())
        return bool(is_overrepresented(len(members), len(vectors), clean_count, len(self._clean_texts), ALPHA))

    @cached_property
    def _clean_texts(self) -> list[str]:
        return [request.text for request in read_clean_requests(self._table, self._recent_rows)]

    def _find_new_neighborhoods(
        self, recent_similarity: Vectors, baseline_similarity: Vectors, case_similarity: Vectors, recent_ratio: float
    ) -> Iterator[Mask]:
        """Yield masks of recent neighborhoods with no case and few baseline requests, lowest threshold first."""
        is_unassigned = np.ones(len(recent_similarity), bool)
        for threshold in NEIGHBOR_THRESHOLDS:
            is_neighbor = recent_similarity >= threshold
            is_center = self._is_new(
                is_neighbor.sum(1), (baseline_similarity >= threshold).sum(1), recent_ratio, TOPIC_ALPHA
            )
            is_center &= ~(case_similarity >= threshold).any(1)
            while (
                sizes := (is_neighbor & is_unassigned).sum(1) * (is_center & is_unassigned)
            ).max() >= self._settings.monitor.min_cluster_runs:
                yield (member_mask := is_neighbor[sizes.argmax()] & is_unassigned)
                is_unassigned &= ~is_neighbor[member_mask].any(0)

    def check_coverage(self) -> tuple[float | None, Finding | None]:
        """Return the fraction of recent failures that no case covers, and a finding if it reaches the thresholds.

        The fraction is None if there is no set, or if there are fewer than `monitor.min_cluster_runs` recent failures.
        """
        monitor_settings, usable_runs = self._settings.monitor, self._recent_runs.drop_nulls("text")
        if not self._golden or len(usable_runs) < monitor_settings.min_cluster_runs:
            return None, None
        covered_ids = {id for case in self._cases for id in case.metadata.signatures}
        has_case = pl.col("signature").is_in(
            [id for id, matching_ids in self._matching_set_ids.items() if matching_ids & covered_ids]
        )
        unmatched_runs, matched_runs, dissimilar_count = usable_runs.filter(~has_case), usable_runs.filter(has_case), 0
        if len(matched_runs):
            prompts = [normalize_prompt(case.inputs.prompt) for case in self._cases]
            dissimilar_count = int(
                (
                    self._compute_similarity(self._embedder.embed(matched_runs["text"].to_list()), prompts).max(1)
                    < MIN_MERGE_SIMILARITY
                ).sum()
            )
        uncovered_ratio = (uncovered_count := len(unmatched_runs) + dissimilar_count) / len(usable_runs)
        if uncovered_count < monitor_settings.min_cluster_runs or uncovered_ratio < monitor_settings.max_uncovered:
            return uncovered_ratio, None
        title = (
            f"{strip_markup(self._agent)}: {self._golden.label} does not cover {uncovered_ratio:.0%} of recent failures"
        )
        body = (
            f"Of {format_count(len(usable_runs), 'failure')} in 48 hours, "
            f"{len(unmatched_runs):,} failed in a way that has no case, "
            f"and {dissimilar_count:,} had a request unlike every case. Mine a new version to cover them."
        )
        key = f"uncovered/{self._agent}/{self._latest_start:%Y-%m-%dT%H:%M}"
        return uncovered_ratio, Finding(Alert("uncovered", self._agent, key, title, body))

    def _is_new(self, recent_count: ArrayLike, baseline_count: ArrayLike, recent_ratio: float, alpha: float) -> Mask:
        """Apply the count thresholds and a one-sided binomial test, which needs more runs when history is short.

        `recent_ratio` is the recent period's fraction of the traffic, and `alpha` is the significance level.
        """
        recent_counts, baseline_counts = np.asarray(recent_count), np.asarray(baseline_count)
        meets_thresholds = (recent_counts >= self._settings.monitor.min_cluster_runs) & (
            baseline_counts <= MAX_BASELINE_RATIO * recent_counts
        )
        return np.asarray(
            meets_thresholds & (bdtrc(recent_counts - 1, recent_counts + baseline_counts, recent_ratio) < alpha)
        )

    def _build_cluster_finding(
        self, signature_id: str, subject: str, runs: pl.DataFrame, headline: str, description: str
    ) -> Finding:
        # Omit the error message, which may quote the request.
        signature_title = strip_markup(
            self._signature_by_id[signature_id]._replace(message="").to_manifest_entry(0).title.replace(": ", ", ")
        )
        first_start: Any = runs["started_at"].min()
        trace_ids = ", ".join(map(strip_markup, runs["trace_id"].head(3)))
        body = (
            f"{format_count(len(runs), 'run')} {description} since {first_start:%Y-%m-%d %H:%M} UTC: "
            f"{signature_title} (group {signature_id}). "
            f"It is new against the two weeks before and the golden set. Traces to look at: {trace_ids}."
        )
        key = f"new_cluster/{self._agent}/{subject}/{first_start:%Y-%m-%d}"
        alert = Alert(
            "new_cluster", self._agent, key, f"{strip_markup(self._agent)}: {headline} ({signature_title})", body
        )
        return Finding(alert, subject, members=frozenset(runs["draw"].head(MAX_STORED_MEMBERS)))

    @cached_property
    def _embedder(self) -> Embedder:
        model = self._settings.mine.embedding_model or select_embedding_model(self._runs["text"].drop_nulls().to_list())
        return Embedder(model, ensure_workspace_directory("embeddings"))

    def _compute_similarity(self, vectors: Vectors, texts: list[str]) -> Vectors:
        return vectors @ self._embedder.embed(texts).T if texts else np.zeros((len(vectors), 0), np.float32)
