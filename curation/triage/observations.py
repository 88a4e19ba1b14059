"""List the signals that were observed in single runs, each under the turn that it counts against."""

import polars as pl

from curation.triage.unusual_values import find_unusual_values
from curation.triage.weights import RUN_WEIGHTS

OBSERVATION_SCHEMA = pl.Schema(
    {
        "index": pl.UInt32,
        "kind": pl.String,
        "tool": pl.String,
        "field": pl.String,
        "turn_offset": pl.Int8,
        "value": pl.Float64,
    }
)
MAX_TOOL_ERRORS = 3
MIN_TEMPLATE_RUNS = 6
MIN_TEMPLATE_CONSENSUS = 0.8
MIN_TEMPLATE_WORD_SHARE = 0.005  # of the agent's runs; a rarer word is a value, such as an ID, and not wording


def list_observations(runs: pl.DataFrame) -> pl.DataFrame:
    """Return, in `OBSERVATION_SCHEMA`, the observations about `runs`, the frame `Conversations.runs`."""
    evidence = runs.select("index", "evidence").drop_nulls().explode("evidence").drop_nulls().unnest("evidence")
    for distance in range(-evidence.select(pl.col("turn_offset").min().fill_null(0)).item()):
        previous_indexes = runs["previous_index"].gather(evidence["index"])
        is_earlier = pl.col("turn_offset") < -distance
        evidence = evidence.with_columns(index=pl.when(is_earlier).then(previous_indexes).otherwise("index"))
    # Rows of earlier releases have complaints, but no evidence.
    complaints = runs.filter("is_complaint").select(index="previous_index", kind=pl.lit("correction"), turn_offset=-1)
    signals = runs.select("index", kind="signals", error_count=pl.col("tool_error_count").sum().over("conversation"))
    signals = signals.explode("kind").drop_nulls("kind")
    error_share = pl.col("error_count").clip(1, MAX_TOOL_ERRORS).log1p() / pl.lit(MAX_TOOL_ERRORS).log1p()
    signals = signals.select(
        "index", pl.col("kind").replace("loop", "stall"), value=pl.when(kind="tool_error").then(error_share)
    )
    frames = [pl.DataFrame(schema=OBSERVATION_SCHEMA), evidence, complaints, signals]
    frames += _find_unusual_writes(runs), find_unusual_values(runs)
    observations = (
        pl.concat(frames, how="diagonal_relaxed")
        .with_columns(pl.col("turn_offset").fill_null(0), pl.col("value").fill_null(1))
        .select(pl.col(name).cast(data_type) for name, data_type in OBSERVATION_SCHEMA.items())
        .filter(pl.col("index").is_not_null(), pl.col("kind").is_in(list(RUN_WEIGHTS)))
    )
    is_specific = pl.col("tool").is_not_null() | pl.col("field").is_not_null()
    return observations.filter(is_specific | ~is_specific.any().over("index", "kind")).unique(maintain_order=True)


def _find_unusual_writes(runs: pl.DataFrame) -> pl.DataFrame:
    """Return the runs that used other write tools than nearly all runs whose request has the same wording."""
    is_eligible = (pl.col("outcome") == "success") & ~pl.col("from_evaluation") & ~pl.col("is_resumption")
    requests = (
        runs.lazy()
        .filter(is_eligible, pl.col("writes").is_not_null().any().over("agent"))
        .select(
            "index",
            "request_words",
            agent_key=pl.col("agent").rank("dense"),
            min_word_count=(pl.len().over("agent") * MIN_TEMPLATE_WORD_SHARE).clip(MIN_TEMPLATE_RUNS).cast(pl.UInt32),
            tools=pl.col("writes").list.eval(pl.element().struct.field("tool")).list.unique().list.sort(),
        )
        .collect()
    )
    templates = (
        requests.lazy()
        .drop("tools")
        .explode("request_words")
        .drop_nulls()
        .filter(pl.len().over("agent_key", "request_words") >= pl.col("min_word_count"))
        .group_by("index")
        .agg(template=pl.col("request_words").hash().sum())
    )
    group = "agent_key", "template"
    unusual_runs = (
        requests.lazy()
        .select("index", "agent_key", pl.col("tools").fill_null([]))
        .join(templates, on="index")
        .with_columns(tools_key=pl.col("tools").list.join(" "))
        .with_columns(run_count=pl.len().over(group), match_count=pl.len().over(*group, "tools_key"))
        .with_columns(value=pl.col("match_count").max().over(group) / pl.col("run_count"))
        .filter(pl.col("run_count") >= MIN_TEMPLATE_RUNS, pl.col("value") >= MIN_TEMPLATE_CONSENSUS)
        .with_columns(is_usual=2 * pl.col("match_count") > pl.col("run_count"))
        .collect()
    )
    usual_tools = unusual_runs.filter("is_usual").unique(group).select(*group, usual_tools="tools")
    return (
        unusual_runs.filter(~pl.col("is_usual"))
        .join(usual_tools, on=group)
        .select(
            "index",
            "value",
            kind=pl.lit("unusual_writes"),
            tool=pl.col("tools").list.set_symmetric_difference("usual_tools").list.sort().list.first(),
        )
        .sort("index")
    )
