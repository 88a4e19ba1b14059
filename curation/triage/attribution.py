"""Attribute a rating of a whole trace to its turns. The turns of a chat log share one trace ID."""

from collections.abc import Mapping

import polars as pl

from curation.traces.ratings import Verdict
from curation.triage.conversations import Conversations
from curation.triage.observations import list_observations
from curation.triage.weights import DECISIVE_WEIGHT, RUN_WEIGHTS

MIN_EVIDENCE = 1.0  # a retry or a hand-off does not say which turn was rated


def mark_rated_turns(rows: pl.DataFrame, feedback: Mapping[str, Verdict | None]) -> pl.DataFrame:
    """Return the summary `rows` with `is_rated_turn`: whether the `feedback` on a run's trace applies to the run.

    A negative rating applies to every turn with decisive evidence, or else to the one with the most. A positive rating
    never applies to a turn that a later one counts against. Otherwise, it is the last turn that wrote or called a tool.
    """
    verdict = pl.col("trace_id").replace_strict(dict(feedback), default=None, return_dtype=pl.String)
    has_several_turns = verdict.is_not_null() & ((~pl.col("is_sub_run")).sum().over("trace_id") > 1)
    if not feedback or not rows.select(has_several_turns.any()).item():
        return rows.with_columns(is_rated_turn=True)
    runs = Conversations.build(rows).runs
    evidence = (
        list_observations(runs)
        .with_columns(weight=pl.col("value") * pl.col("kind").replace_strict(RUN_WEIGHTS, return_dtype=pl.Float64))
        .filter(pl.col("weight") >= MIN_EVIDENCE)
        .group_by("index")
        .agg(pl.col("weight").max(), is_disputed=(pl.col("turn_offset") < 0).any())
    )
    is_negative, weight = pl.col("verdict") == "incorrect", pl.col("weight").fill_null(0)
    is_last = pl.struct("trace_id", "conversation").is_last_distinct()
    other_turns = (
        runs.with_columns(verdict=verdict)
        .filter(has_several_turns, ~pl.col("is_sub_run"))
        .join(evidence, on="index", how="left")
        .sort(
            pl.when(is_negative).then(weight).otherwise(pl.col("is_disputed").ne_missing(True)),
            pl.col("writes").is_not_null(),
            pl.col("call_count").fill_null(0) > 0,
            ~(is_negative & pl.col("is_complaint").fill_null(False)),
            "turn_index",
            "run_id",
        )
        .filter(~is_last, ~(is_negative & (weight >= DECISIVE_WEIGHT)))
    )
    return rows.with_columns(is_rated_turn=~pl.row_index().is_in(other_turns["index"].implode()))
