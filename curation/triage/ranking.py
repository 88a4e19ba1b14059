"""Rank runs by how likely they went wrong, from their summary rows alone."""

from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
import polars as pl

from curation.store.table import RunTable
from curation.triage.conversations import Conversations
from curation.triage.labels import RUN_KEY, TriageLabel
from curation.triage.learning import LearningReport, compute_probabilities
from curation.triage.model import RiskModel
from curation.triage.neighbors import Neighbors
from curation.triage.observations import list_observations
from curation.triage.reasons import summarize_reasons
from curation.triage.weights import LABEL_WEIGHTS, NEIGHBOR_WEIGHTS, RUN_WEIGHTS, SIGNAL_INDEXES, SIZE_WEIGHTS

MIN_SUSPECT_RISK = 0.7
MIN_SUSPECT_EVIDENCE = 4.0  # log-odds from signals other than size; a high base rate alone makes no suspect
MIN_REASON_CONTRIBUTION = 0.05
MIN_REASON_VALUE = 0.15
MEAN_SIZE, MIN_REASON_SIZE = 0.5, 0.75  # the latter is one standard deviation above the mean
_CONVERSATION_SIGNALS = [*SIZE_WEIGHTS, *NEIGHBOR_WEIGHTS, *LABEL_WEIGHTS]


@dataclass(frozen=True)
class Ranking:
    """The ranked runs, and what was learned from each agent's labels."""

    rows: pl.DataFrame
    reports: list[LearningReport]


def add_risks(table: RunTable, verdicts: Mapping[str, TriageLabel | None] | None = None) -> pl.DataFrame:
    """Return the rows of `rank_runs(table, verdicts)`."""
    return rank_runs(table, verdicts).rows


def rank_runs(table: RunTable, verdicts: Mapping[str, TriageLabel | None] | None = None) -> Ranking:
    """Add the columns `risk`, `risk_reasons`, `risk_cause` and `is_suspect` to `table.rows`.

    The risk is estimated per conversation, and goes to the turn with the strongest evidence. Every other turn is
    rated on its own evidence.

    Args:
        table: The runs. A `user_verdict` column and the `low_score` and `live_score` signals are used as labels.
            An `is_rated_turn` column selects the runs to which the label of a trace applies.
        verdicts: Labels from `curation.triage.labels.load_verdicts`. They outrank those in `table`.
    """
    conversations = Conversations.build(table.rows)
    runs = conversations.runs.with_columns(verdict=_select_verdict(table.rows, verdicts or {})).with_columns(
        label=(pl.col("verdict") == "incorrect").cast(pl.Float64), is_cleared=pl.col("verdict").eq_missing("correct")
    )
    labels = runs.group_by("conversation").agg(pl.col("label").max()).sort("conversation")["label"].to_numpy()
    with ThreadPoolExecutor(1) as pool:  # neither step keeps every core busy
        pending_observations = pool.submit(list_observations, runs)
        neighbors = Neighbors.find(conversations, labels)
    observations = pending_observations.result()
    observations = observations.with_columns(
        runs["conversation"].gather(observations["index"]),
        signal_index=pl.col("kind").replace_strict(SIGNAL_INDEXES, return_dtype=pl.UInt32),
    )
    model = RiskModel.fit(conversations, neighbors, observations, labels)
    coefficient_indexes = model.coefficient_indexes[observations["conversation"].to_numpy()]
    weights = model.coefficients[coefficient_indexes, observations["signal_index"].to_numpy()]
    observations = observations.with_columns(contribution=pl.col("value") * pl.Series(weights))
    turns = _select_main_turns(runs, observations)
    reasons = summarize_reasons(_list_reasons(turns, observations, model))
    risks = _compute_risks(turns, model).join(reasons, on="index", how="left", maintain_order="left")
    risks = risks.drop("index").with_columns(pl.col("risk_reasons").fill_null([]))
    return Ranking(table.rows.with_columns(risks), model.reports)


def _select_verdict(rows: pl.DataFrame, verdicts: Mapping[str, TriageLabel | None]) -> pl.Expr:
    """Select the `TriageLabel` of each of `rows`, or null."""
    signals = pl.col("signals").list
    is_rated = ~pl.col("is_sub_run") & (pl.col("is_rated_turn") if "is_rated_turn" in rows else True)
    keys = RUN_KEY, pl.when(is_rated).then("trace_id")
    verdict = pl.coalesce(key.replace_strict(dict(verdicts), default=None, return_dtype=pl.String) for key in keys)
    user_verdict = pl.col("user_verdict") if "user_verdict" in rows else pl.lit(None, pl.String)
    sources = [
        pl.when(verdict != "passed").then(verdict),
        pl.when(signals.contains("low_score")).then(pl.lit("incorrect")),
        pl.when(~signals.contains("complaint")).then(user_verdict),  # a signal must not be its own label
        pl.when(signals.contains("live_score")).then(pl.lit("incorrect")),
        verdict,
    ]
    return pl.when(~pl.col("from_evaluation"), ~pl.col("forgotten")).then(pl.coalesce(sources))


def _select_main_turns(runs: pl.DataFrame, observations: pl.DataFrame) -> pl.DataFrame:
    """Return `runs` with their own `evidence` in log-odds, and with `is_main` on one turn per conversation.

    A label can match several runs of a trace, so `is_labeled_incorrect` is set on one, and on any with strong evidence.
    """
    evidence = observations.group_by("index", "kind").agg(pl.col("contribution").max())
    evidence = evidence.group_by("index").agg(evidence=pl.col("contribution").sum().round(9))
    turns = (
        runs.select(
            *("index", "conversation", "trace_id", "run_id", "label", "is_cleared", "turn_index", "from_evaluation"),
            has_error=pl.col("outcome") == "error",
            has_writes=pl.col("writes").is_not_null(),
            has_calls=pl.col("call_count").fill_null(0) > 0,
        )
        .join(evidence, on="index", how="left")
        .with_columns(
            pl.col("evidence").fill_null(0),
            priority=pl.when(label=1).then(1).when(pl.col("is_cleared").any().over("trace_id")).then(-1).otherwise(0),
        )
    )
    has_other_turns = turns["conversation"].is_duplicated() | turns["trace_id"].is_duplicated()
    # Without evidence, the last write is the likeliest mistake.
    sort_columns = "priority", "evidence", "has_writes", "has_calls", "turn_index", "run_id"
    return (
        pl.concat([turns.filter(~has_other_turns), turns.filter(has_other_turns).sort(sort_columns)])
        .with_columns(
            is_main=pl.col("conversation").is_last_distinct(),
            is_labeled_incorrect=pl.col("label").eq_missing(1)
            & (pl.col("trace_id").is_last_distinct() | (pl.col("evidence") >= MIN_SUSPECT_EVIDENCE)),
        )
        .sort("index")
    )


def _compute_risks(turns: pl.DataFrame, model: RiskModel) -> pl.DataFrame:
    """Return the `index`, `risk` and `is_suspect` of `turns`."""
    conversation_indexes, is_main = turns["conversation"].to_numpy(), turns["is_main"].to_numpy()

    def sum_contributions(*names: str) -> np.ndarray:
        return np.asarray(np.take(sum(map(model.compute_contributions, names)), conversation_indexes))

    size = sum_contributions(*SIZE_WEIGHTS)
    conversation_evidence = sum_contributions(*RUN_WEIGHTS, *NEIGHBOR_WEIGHTS, *LABEL_WEIGHTS)
    evidence = np.where(is_main, conversation_evidence, np.minimum(turns["evidence"], conversation_evidence))
    logits = model.get_coefficients(-1)[conversation_indexes] + evidence + np.where(is_main, size, size / 2)
    is_correct, is_incorrect = pl.col("is_cleared"), pl.col("is_labeled_incorrect")
    risk = (
        pl.when(is_incorrect).then(1.0).when(is_correct).then(0.0).otherwise(pl.Series(compute_probabilities(logits)))
    )
    # Labels can raise the weight of a hand-off, but it is often the correct response.
    has_evidence = is_incorrect | pl.Series(evidence - sum_contributions("handoff") >= MIN_SUSPECT_EVIDENCE)
    is_eligible = ~pl.col("from_evaluation") & ~pl.col("has_error")
    return turns.select("index", risk=risk.round(6), is_suspect=(risk >= MIN_SUSPECT_RISK) & has_evidence & is_eligible)


def _list_reasons(turns: pl.DataFrame, observations: pl.DataFrame, model: RiskModel) -> pl.DataFrame:
    """Return the signals that raise each turn's risk. Those of a conversation go to its main turn."""
    main_indexes = turns.filter("is_main").sort("conversation")["index"]
    frames = [observations.select("index", "kind", "tool", "field", "turn_offset", "contribution")]
    frames.append(turns.filter("is_labeled_incorrect").select("index", kind=pl.lit("low_score"), contribution=1.0))
    for name in _CONVERSATION_SIGNALS:
        baseline, min_value = (MEAN_SIZE, MIN_REASON_SIZE) if name in SIZE_WEIGHTS else (0, MIN_REASON_VALUE)
        values = model.signals[:, SIGNAL_INDEXES[name]]
        contributions = (values - baseline) * model.get_coefficients(SIGNAL_INDEXES[name])
        frame = pl.DataFrame({"index": main_indexes, "contribution": contributions})
        frames.append(frame.filter(values >= min_value).with_columns(kind=pl.lit(name)))
    reasons = pl.concat(frames, how="diagonal_relaxed").filter(pl.col("contribution") >= MIN_REASON_CONTRIBUTION)
    return reasons.filter(~turns["is_cleared"].gather(reasons["index"]))
