"""Find the runs that took a written value from another source than most runs that wrote the same field."""

import polars as pl

MIN_USUAL_RUNS = 8
MIN_CONSENSUS = 2 / 3  # of the runs in which the source has a value
MAX_REFERENCE_RUNS = 2000  # usual runs per group whose words are compared
MIN_EXPLAINED_RUNS, MIN_EXPLAINED_SHARE = 2, 0.75
NEW_WORDING_VALUE = 0.4  # a request with unfamiliar words may have asked for the difference

_FIELD = "agent", "tool", "field"


def find_unusual_values(runs: pl.DataFrame) -> pl.DataFrame:
    """Return the `index`, `kind`, `tool`, `field` and `value` of each `unusual_value` and `unusual_week` in `runs`."""
    sources = (
        runs.filter(~pl.col("from_evaluation"), pl.col("value_sources").is_not_null())
        .select("index", "agent", "draw", "value_sources")
        .explode("value_sources")
        .unnest("value_sources")
    )
    words = runs.select("index", item="request_words")
    comparisons = _compare_distances(_add_word_alternatives(sources, words))
    unusual_runs = comparisons.filter("is_unusual").join(_rate_wording(comparisons, words), on=["group", "index"])
    kind = pl.when(source="weekday").then(pl.lit("unusual_week")).otherwise(pl.lit("unusual_value"))
    return (
        unusual_runs.group_by("index", kind.alias("kind"), "tool", "field")
        .agg(pl.col("value").max())
        .sort("index", "kind", "tool", "field")
    )


def _add_word_alternatives(sources: pl.DataFrame, words: pl.DataFrame) -> pl.DataFrame:
    """Set `distance` to 1 where the request has a word that other runs copied from theirs to the same field."""
    word_sources = sources.with_row_index("position").filter(pl.col("word").is_not_null(), source="request")
    copied_words = word_sources.filter(distance=0).group_by(*_FIELD, item="word").len().filter(pl.col("len") > 1)
    # A word that the run wrote to another field, such as an origin for a destination, is no alternative.
    positions = (
        word_sources.filter(pl.col("distance").is_null())
        .join(copied_words, on=_FIELD, how="semi")
        .join(words, on="index")
        .explode("item")
        .join(copied_words, on=[*_FIELD, "item"], how="semi")
        .join(word_sources.select("index", item="word"), on=["index", "item"], how="anti")["position"]
    )
    return sources.with_columns(
        distance=pl.when(pl.row_index().is_in(positions.implode())).then(1).otherwise("distance")
    )


def _compare_distances(sources: pl.DataFrame) -> pl.DataFrame:
    """Return the `sources` of each `group` that has a consensus and an exception, with `is_unusual`."""
    is_weekday, distance = pl.col("source") == "weekday", pl.col("distance")
    usual_count = (~pl.col("is_unusual")).sum().over("group")
    return (
        sources.lazy()
        .with_columns(
            group=pl.struct(*_FIELD, "source", pl.when(is_weekday).then("word")).hash(),
            field_run_count=(pl.col("source") == "request").sum().over(_FIELD),
        )
        .drop_nulls("distance")
        .with_columns(is_unusual=distance > pl.when(is_weekday).then(distance.median().over("group")).otherwise(0))
        .filter(
            usual_count >= MIN_USUAL_RUNS,
            usual_count >= MIN_CONSENSUS * pl.len().over("group"),
            is_weekday | (2 * usual_count > pl.col("field_run_count")),
            pl.col("is_unusual").any().over("group"),
        )
        .collect()
    )


def _rate_wording(comparisons: pl.DataFrame, words: pl.DataFrame) -> pl.DataFrame:
    """Return the signal's `value` by `group` and `index`, except for runs whose wording explains the difference.

    A word such as "whole" in "refund the whole order" explains it if the runs that have the word are mostly unusual.
    """
    is_unusual, is_usual = pl.col("is_unusual"), ~pl.col("is_unusual")
    stratum, word = ("group", "is_unusual"), ("group", "item")
    unusual_count = is_unusual.sum().over(word)
    unusual_share = unusual_count / pl.col("weight").sum().over(word)
    return (
        comparisons.lazy()
        .select("group", "index", "is_unusual", "draw")
        .with_columns(weight=pl.when(is_usual).then(pl.len().over(stratum) / MAX_REFERENCE_RUNS).clip(1).fill_null(1))
        .filter(is_unusual | (pl.col("draw").rank("ordinal").over(stratum) <= MAX_REFERENCE_RUNS))
        .join(words.lazy(), on="index")
        .explode("item")
        .with_columns(
            is_new=is_usual.sum().over(word) == is_usual.cast(pl.UInt32),
            is_explanation=(unusual_count >= MIN_EXPLAINED_RUNS) & (unusual_share >= MIN_EXPLAINED_SHARE),
        )
        .group_by(*stratum, "index")
        .agg(pl.col("is_explanation").any(), new_word_count=pl.col("is_new").sum())
        # Identifiers and names are new in usual runs too.
        .with_columns(usual_word_count=pl.col("new_word_count").filter(is_usual).median().over("group"))
        .filter(is_unusual, ~pl.col("is_explanation"))
        .select(
            "group",
            "index",
            value=pl.when(pl.col("new_word_count") > pl.col("usual_word_count")).then(NEW_WORDING_VALUE).otherwise(1.0),
        )
        .collect()
    )
