"""Compare each conversation's writes with those of conversations that had a similar request about the same records.

Candidates share a rare identifier or their whole wording, and are close in time, so the search takes linear time.
"""

from dataclasses import dataclass

import numpy as np
import polars as pl
from numpy.typing import NDArray
lazy from scipy.sparse import csr_array

from curation.triage.conversations import Conversations

MAX_NEIGHBORS = 6
MAX_BLOCKS = 8  # the rarest identifiers of a conversation that candidates are taken from
MAX_CANDIDATE_PAIRS = 500_000  # the window narrows to stay below it, down to `MIN_WINDOW`
MIN_WINDOW, MAX_WINDOW = 2, 32
PAIRS_PER_BATCH = 50_000
MIN_SIMILARITY, FULL_SIMILARITY = 0.15, 0.45  # a neighbor's weight rises from 0 to 1 between these
RELIABLE_AGREEMENT_RATE = 0.5
SUBJECT_SHARE = 1 / 3  # of the similarity; the rest is from the words

Vector = NDArray[np.float64]


@dataclass(frozen=True)
class Neighbors:
    """Directed edges from a conversation to its nearest neighbors."""

    edges: pl.DataFrame
    """`conversation`, `agent`, `neighbor`, `weight`, the neighbor's `write_key`, and `has_same_writes`."""
    conversation_count: int

    @classmethod
    def find(cls, conversations: Conversations, labels: Vector) -> Neighbors:
        """Find the neighbors in `conversations`, for each agent that writes or has one of `labels` (NaN if unknown)."""
        totals = conversations.totals.with_columns(is_labeled=pl.Series(~np.isnan(labels)))
        is_informative = ((pl.col("write_key") != 0) | pl.col("is_labeled")).any().over("agent")
        members = totals.filter("is_comparable", is_informative).select("conversation", "agent")
        edges = _compute_similarities(conversations, members)
        similarity, write_keys = pl.col("similarity"), totals["write_key"]
        confidence = ((similarity - MIN_SIMILARITY) / (FULL_SIMILARITY - MIN_SIMILARITY)).clip(0, 1)
        edges = (
            pl.concat([edges, edges.select(conversation="neighbor", neighbor="conversation", similarity=similarity)])
            .sort("conversation", "similarity", "neighbor", descending=[False, True, False])
            .filter(pl.int_range(pl.len()).over("conversation") < MAX_NEIGHBORS)
            .select("conversation", "neighbor", weight=confidence * similarity / similarity.max().over("conversation"))
        )
        neighbor_keys = write_keys.gather(edges["neighbor"])
        has_same_writes = neighbor_keys == write_keys.gather(edges["conversation"])
        agents = totals["agent"].rank("dense").gather(edges["conversation"])
        return cls(edges.with_columns(agents, neighbor_keys, has_same_writes=has_same_writes), len(totals))

    def compare_writes(self) -> dict[str, Vector]:
        """Return the `agreement` and `disagreement` of each conversation with its neighbors, from 0 to 1.

        Disagreement counts three times as much where the neighbors agree with each other, and fades for an agent
        whose neighbors rarely agree, because its similar requests are then different tasks.
        """
        weight, is_same = pl.col("weight"), pl.col("has_same_writes")
        votes = self.edges.group_by("conversation", "agent", "write_key", "has_same_writes").agg(
            weight.sum(), square_sum=weight.pow(2).sum()
        )
        sums = votes.select(
            "conversation",
            "agent",
            total=weight,
            same=weight * is_same,
            different=weight * ~is_same,
            pairs=(weight.pow(2) - pl.col("square_sum")) * ~is_same,
        )
        total = pl.col("total") + 1  # so that one neighbor is weak evidence
        agreement_rate = (pl.col("same").sum() / pl.col("total").sum()).over("agent")
        reliability = (agreement_rate / RELIABLE_AGREEMENT_RATE).clip(0, 1)
        return self._to_vectors(
            sums.group_by("conversation", "agent")
            .sum()
            .select(
                "conversation",
                agreement=pl.col("same") / total,
                disagreement=reliability * (pl.col("different") / total + 2 * pl.col("pairs") / total.pow(2)) / 3,
            )
        )

    def compare_labels(self, labels: Vector) -> dict[str, Vector]:
        """Return the signals from neighbors' `labels`, which are 1 for incorrect, 0 for correct, and else NaN."""
        neighbor_labels = labels[self.edges["neighbor"].to_numpy()]
        edges = self.edges.with_columns(label=pl.Series(neighbor_labels)).filter(pl.col("label").is_not_nan())
        is_same, is_incorrect = pl.col("has_same_writes"), pl.col("label") == 1
        conditions = {
            # Two conversations without writes can still have different answers.
            "matches_incorrect": (is_same & is_incorrect) * pl.when(pl.col("write_key") == 0).then(0.5).otherwise(1),
            "matches_correct": is_same & ~is_incorrect,
            "differs_from_correct": ~is_same & ~is_incorrect,
        }
        weights = edges.select("conversation", **{name: pl.col("weight") * test for name, test in conditions.items()})
        return self._to_vectors(weights.group_by("conversation").max())

    def _to_vectors(self, values: pl.DataFrame) -> dict[str, Vector]:
        vectors = {name: np.zeros(self.conversation_count) for name in values.columns[1:]}
        for name, vector in vectors.items():
            vector[values["conversation"].to_numpy()] = values[name].to_numpy().round(9)  # sums vary with their order
        return vectors


def build_tf_idf_matrix(items: pl.DataFrame, row_count: int) -> csr_array:
    """Return a unit-length TF-IDF row for each of `row_count` conversations, from `Conversations.list_items`."""
    item = items["item"]
    rows, columns = (
        items["conversation"].to_numpy(),
        (item if item.dtype == pl.UInt16 else item.rank("dense")).to_numpy(),
    )
    values = np.log((row_count + 1) / np.bincount(columns).clip(1))[columns]
    values /= np.sqrt(np.bincount(rows, values**2))[rows]
    return csr_array((values, (rows, columns)), shape=(row_count, int(columns.max(initial=0)) + 1))


def _compute_similarities(conversations: Conversations, members: pl.DataFrame) -> pl.DataFrame:
    """Return each candidate pair among `members` whose `similarity` exceeds `MIN_SIMILARITY`, in one direction."""
    pairs = pl.DataFrame(schema={"conversation": pl.UInt32, "neighbor": pl.UInt32})
    if len(members):
        words, subjects = conversations.list_items("request_words"), conversations.list_items("subject_keys")
        pairs = _find_candidate_pairs(members, words, subjects)
    similarities = np.zeros(len(pairs))
    if len(pairs):
        left, right = pairs["conversation"].to_numpy(), pairs["neighbor"].to_numpy()
        for items, share in (words, 1 - SUBJECT_SHARE), (subjects, SUBJECT_SHARE):
            matrix = build_tf_idf_matrix(items, len(conversations.totals))
            for start in range(0, len(pairs), PAIRS_PER_BATCH):
                batch = slice(start, start + PAIRS_PER_BATCH)
                similarities[batch] += share * (matrix[left[batch]] * matrix[right[batch]]).sum(axis=1)
    return pairs.with_columns(similarity=pl.Series(similarities.round(6))).filter(pl.col("similarity") > MIN_SIMILARITY)


def _find_candidate_pairs(members: pl.DataFrame, words: pl.DataFrame, subjects: pl.DataFrame) -> pl.DataFrame:
    """Pair each of `members` with the next few conversations in each of its blocks."""
    conversation = pl.col("conversation")
    rare_subjects = (
        subjects.with_columns(size=pl.len().over("item"), first=conversation.min().over("item"))
        .filter(pl.col("size") > 1)
        .sort("size", "first", "item")
        .filter(pl.int_range(pl.len()).over("conversation") < MAX_BLOCKS)
        .select("conversation", block=pl.col("item").cast(pl.UInt64))
    )
    wordings = words.group_by("conversation").agg(block=pl.col("item").hash().sum())
    blocks = (
        pl.concat([rare_subjects, wordings])
        .join(members, on="conversation")
        .select("conversation", block=pl.struct("agent", "block").hash())
        .filter(pl.col("block").is_duplicated())
        .sort("block", "conversation")
    )
    window = min(max(MAX_CANDIDATE_PAIRS // max(len(blocks), 1), MIN_WINDOW), MAX_WINDOW)
    pairs = [
        blocks.select("conversation", neighbor=conversation.shift(-offset)).filter(
            blocks["block"] == blocks["block"].shift(-offset)
        )
        for offset in range(1, window + 1)
    ]
    return pl.concat(pairs).unique()
