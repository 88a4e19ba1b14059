"""Link each run to the previous run of its conversation, from the summary columns alone."""

import polars as pl

# In order of precedence: each rule's name, and the columns of a run that must equal those of its previous run.
LINK_RULES = (
    ("transcript", {"previous_transcript_key": "transcript_key", "trace_id": "trace_id"}),
    ("transcript", {"previous_transcript_key": "transcript_key", "conversation_key": "conversation_key"}),
    ("answer", {"previous_answer_key": "answer_key", "conversation_key": "conversation_key"}),
    ("transcript", {"previous_transcript_key": "transcript_key"}),
    ("answer", {"previous_answer_key": "answer_key"}),
    ("conversation", {"conversation_key": "conversation_key", "agent": "agent"}),
)
LINK_SCHEMA = pl.Schema({"index": pl.UInt32, "previous_index": pl.UInt32, "rule": pl.String})
_SCOPE_COLUMNS = ("environment", "user_key", "is_sub_run")


def link_runs(rows: pl.DataFrame, predicate: pl.Expr | None = None) -> pl.DataFrame:
    """Return, in `LINK_SCHEMA`, the row indexes of each run that has a previous run and of that previous run.

    The previous run is the latest earlier one that the first applicable of `LINK_RULES` matches, for the same user and
    environment. Evaluation runs and erased runs are never linked.

    Args:
        rows: Summary rows.
        predicate: Selects the runs whose previous run is needed. Defaults to all.
    """
    key_columns = {name for _, columns in LINK_RULES for pair in columns.items() for name in pair}
    is_selected = pl.lit(True) if predicate is None else predicate.fill_null(False)
    links = pl.DataFrame(schema=LINK_SCHEMA)
    if not rows.select(is_selected.any()).item():
        return links
    # Sorting is the slow step, so it leaves out the runs that match the first key of no rule.
    first_keys = {next(iter(columns.items())) for _, columns in LINK_RULES}
    may_be_previous = [
        pl.col(key).is_in(pl.col(name).filter(pl.col("is_selected")).implode()) for name, key in first_keys
    ]
    runs = (
        rows.lazy()
        .with_row_index()
        .with_columns(is_selected=is_selected)
        .filter(~pl.col("from_evaluation"), ~pl.col("forgotten"), pl.any_horizontal("is_selected", *may_be_previous))
        .sort("started_at", "turn_index", "is_resumption", "trace_id", "run_id")
        .select(
            "index", "turn_index", "started_at", "is_selected", *key_columns, scope=pl.struct(_SCOPE_COLUMNS).hash()
        )
        .with_row_index("order")
        .collect()
    )
    unlinked_runs = runs.filter("is_selected")
    for rule, columns in LINK_RULES:
        earlier_runs = runs.select(
            "order",
            "scope",
            previous_index="index",
            previous_turn_index="turn_index",
            **columns,
        ).drop_nulls(list(columns))
        matches = unlinked_runs.drop_nulls(list(columns)).join_asof(
            earlier_runs, on="order", by=["scope", *columns], allow_exact_matches=False, check_sortedness=False
        )
        matches = matches.drop_nulls("previous_index")
        if rule == "conversation":  # a larger distance means that the previous turn was not recorded
            distance = pl.col("turn_index") - pl.col("previous_turn_index")
            matches = matches.filter((distance == 1) | ((distance < 1) & pl.col("started_at").is_not_null()))
        links = pl.concat([links, matches.select("index", "previous_index", rule=pl.lit(rule))])
        unlinked_runs = unlinked_runs.filter(~pl.col("index").is_in(matches["index"].implode()))
    return links.sort("index")


def find_complaint_targets(rows: pl.DataFrame) -> pl.DataFrame:
    """Return those of the summary `rows` whose next turn is a complaint."""
    return rows[link_runs(rows, pl.col("is_complaint"))["previous_index"].unique().sort()]
