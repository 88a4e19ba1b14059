"""Compute the signals of every conversation, and the coefficients of every agent."""

from dataclasses import dataclass

import numpy as np
import polars as pl
from numpy.typing import NDArray
lazy from scipy.sparse import csr_array

from curation.triage.conversations import Conversations
from curation.triage.learning import MIN_LABELS, PRIOR_COEFFICIENTS, LearningReport, learn_coefficients, score_wording
from curation.triage.neighbors import Neighbors, Vector, build_tf_idf_matrix
from curation.triage.weights import DECISIVE_WEIGHT, PRIOR_WEIGHTS, SIGNAL_INDEXES, SIZE_WEIGHTS

_PRIOR_WEIGHTS = PRIOR_COEFFICIENTS[:-1]


@dataclass(frozen=True)
class RiskModel:
    """The signals of all conversations, and the coefficients that apply to each."""

    signals: Vector
    """A row per conversation, and a column per entry of `PRIOR_WEIGHTS`."""
    coefficients: Vector
    """The distinct rows of weights followed by a bias. The first is the prior."""
    coefficient_indexes: NDArray[np.intp]
    """The row of `coefficients` for each conversation."""
    reports: list[LearningReport]

    @classmethod
    def fit(
        cls, conversations: Conversations, neighbors: Neighbors, observations: pl.DataFrame, labels: Vector
    ) -> RiskModel:
        """Build the model of `conversations`, and fit it for each agent that has enough labels.

        Args:
            conversations: The conversations.
            neighbors: Their neighbors.
            observations: The signals of single runs, with their `conversation` and `signal_index`.
            labels: For each conversation, 1 if it is incorrect, 0 if it is correct, and NaN if that is unknown.
        """
        totals = conversations.totals
        signals = np.zeros((len(totals), len(PRIOR_WEIGHTS)))
        cells = observations["conversation"].to_numpy(), observations["signal_index"].to_numpy()
        np.maximum.at(signals, cells, observations["value"].to_numpy())
        for name, values in ({name: totals[name] for name in SIZE_WEIGHTS} | neighbors.compare_writes()).items():
            signals[:, SIGNAL_INDEXES[name]] = values
        _clear_overruled_signals(signals)
        coefficients, coefficient_indexes, reports = [PRIOR_COEFFICIENTS], np.zeros(len(totals), dtype=np.intp), []
        is_labeled = ~np.isnan(labels)
        terms = _build_term_matrix(conversations) if is_labeled.sum() >= MIN_LABELS else None
        for agent in totals["agent"].filter(is_labeled).unique().sort():
            indexes = np.flatnonzero((totals["agent"] == agent).to_numpy())
            labeled_indexes = indexes[is_labeled[indexes]]
            labeled_signals = _LabelSignals(signals, neighbors, terms, labeled_indexes)
            agent_coefficients, report = learn_coefficients(agent, labels[labeled_indexes], labeled_signals.build)
            signals[indexes] = _LabelSignals(signals, neighbors, terms, indexes).build(labels[indexes])
            coefficient_indexes[indexes] = len(coefficients)
            coefficients.append(agent_coefficients)
            reports.append(report)
        return cls(signals, np.array(coefficients), coefficient_indexes, reports)

    def get_coefficients(self, column_index: int) -> Vector:
        """Return the coefficient at `column_index` for each conversation. The bias is at -1."""
        return np.asarray(self.coefficients[self.coefficient_indexes, column_index])

    def compute_contributions(self, name: str) -> Vector:
        """Return the log-odds that the signal `name` adds to each conversation."""
        return self.signals[:, SIGNAL_INDEXES[name]] * self.get_coefficients(SIGNAL_INDEXES[name])


@dataclass(frozen=True)
class _LabelSignals:
    """Adds the signals that depend on labels to the rows `indexes` of `signals`."""

    signals: Vector
    neighbors: Neighbors
    terms: csr_array | None
    indexes: NDArray[np.intp]

    def build(self, labels: Vector) -> Vector:
        """Return the rows' signals, given their `labels`. No row's signals depend on its own label."""
        all_labels = np.full(len(self.signals), np.nan)
        all_labels[self.indexes] = labels
        signals = self.signals[self.indexes]
        for name, values in self.neighbors.compare_labels(all_labels).items():
            signals[:, SIGNAL_INDEXES[name]] = values[self.indexes]
        # Agreeing with an incorrect conversation is no sign of being correct.
        signals[:, SIGNAL_INDEXES["agreement"]] *= 1 - signals[:, SIGNAL_INDEXES["matches_incorrect"]]
        if self.terms is not None:
            signals[:, SIGNAL_INDEXES["wording"]] = score_wording(self.terms[self.indexes], labels)
        _clear_overruled_signals(signals)
        return signals


def _clear_overruled_signals(signals: Vector) -> None:
    """Clear the signals in favor of a conversation that has decisive evidence, because an agent repeats its bugs."""
    is_decisive = _PRIOR_WEIGHTS >= DECISIVE_WEIGHT
    is_decisive[SIGNAL_INDEXES["matches_incorrect"]] = False
    signals[np.ix_((signals[:, is_decisive] == 1).any(axis=1), _PRIOR_WEIGHTS < 0)] = 0


def _build_term_matrix(conversations: Conversations) -> csr_array:
    """Return the TF-IDF matrix of the conversations' words and called tools."""
    words = conversations.list_items("request_words").with_columns(pl.col("item").cast(pl.UInt64))
    tools = conversations.list_items("called_tools").with_columns(pl.col("item").hash())
    return build_tf_idf_matrix(pl.concat([words, tools]), len(conversations.totals))
