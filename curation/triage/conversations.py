"""Group linked runs into conversations, and total each conversation's features."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from curation.store.links import link_runs

MAX_Z_SCORE = 2


@dataclass(frozen=True)
class Conversations:
    """Runs and the conversations that they belong to. Conversations are numbered from 0 in order of start time."""

    runs: pl.DataFrame
    """The summary rows, with their `index`, the `previous_index` of their previous turn, and their `conversation`."""
    totals: pl.DataFrame
    """Per conversation: `agent`, `is_comparable`, the size signals, and `write_key`, a hash of its set of writes."""

    @classmethod
    def build(cls, rows: pl.DataFrame) -> Conversations:
        """Link the summary `rows` into conversations."""
        runs = _link_turns(rows.with_row_index())
        writes = runs.select("conversation", "writes").drop_nulls().explode("writes").unnest("writes")
        write_totals = writes.group_by("conversation").agg(
            write_count=pl.col("tool").n_unique(), write_key=pl.col("key").unique().cast(pl.UInt64).sum()
        )
        totals = (
            runs.lazy()
            .with_columns(word_count=pl.col("request_words").list.len())
            .group_by("conversation")
            .agg(
                pl.col("agent").min(),
                pl.col("word_count").sum(),
                pl.col("call_count").sum(),
                has_features=pl.col("call_count").is_not_null().all(),
                is_excluded=(pl.col("from_evaluation") | pl.col("forgotten")).any(),
            )
            .join(write_totals.lazy(), on="conversation", how="left")
            .sort("conversation")
            .select(
                "conversation",
                "agent",
                pl.col("write_key").fill_null(0),
                is_comparable=pl.col("has_features") & ~pl.col("is_excluded"),
                length=_scale_size(pl.col("word_count")),
                write_count=_scale_size(pl.col("write_count").fill_null(0)),
            )
        )
        return cls(runs, totals.collect())

    def list_items(self, column: str) -> pl.DataFrame:
        """Return a row for each `conversation` and distinct `item` in the list `column` of its runs."""
        lists = self.runs.select("conversation", item=column).drop_nulls()
        has_several_runs = lists["conversation"].is_duplicated()  # a single run's items are already distinct
        frames = (
            lists.filter(~has_several_runs).explode("item"),
            lists.filter(has_several_runs).explode("item").unique(),
        )
        return pl.concat(frames).drop_nulls()


def _link_turns(runs: pl.DataFrame) -> pl.DataFrame:
    may_have_previous_turn = (pl.col("turn_index") > 0) | (
        pl.col("conversation_key").is_not_null() & pl.col("conversation_key").is_duplicated()
    )
    links = link_runs(runs.drop("index"), may_have_previous_turn).select("index", "previous_index")
    roots = np.arange(len(runs))
    roots[links["index"].to_numpy()] = links["previous_index"].to_numpy()
    while not np.array_equal(ancestors := roots[roots], roots):  # links point to earlier runs, so they have no cycle
        roots = ancestors
    start_order = runs.select(pl.arg_sort_by("started_at", "trace_id", "run_id").arg_sort()).to_series()
    return runs.with_columns(conversation=start_order.gather(roots).rank("dense") - 1).join(
        links, on="index", how="left", maintain_order="left"
    )


def _scale_size(count: pl.Expr) -> pl.Expr:
    """Map `count` to the range 0 to 1, by the z-score of its logarithm among the agent's conversations."""
    size = pl.when("has_features").then(count.log1p())
    z_score = ((size - size.mean()) / size.std().clip(0.1)).over("agent").fill_null(0)
    return (z_score.clip(-MAX_Z_SCORE, MAX_Z_SCORE) / MAX_Z_SCORE + 1) / 2
