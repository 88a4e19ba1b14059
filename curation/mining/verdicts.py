"""Derive what users said about each run from ratings and complaints, and record it on the cases."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass

import polars as pl

from curation.publishing.records import replace_metadata
from curation.sets.cases import CaseRecord
from curation.traces.ratings import Verdict, classify_rating, infer_scale_maximum

IS_RATED_CORRECT = pl.col("user_verdict").eq_missing("correct")


def add_user_verdicts(
    rows: pl.DataFrame, feedback: Mapping[str, Verdict | None], thresholds: Mapping[str, float]
) -> pl.DataFrame:
    """Return `rows` with a `user_verdict` column. A negative rating outranks a positive one.

    Args:
        rows: Summary rows. The scale of each source score is inferred from all of them.
        feedback: The verdicts of the feedback files, by trace ID. They apply to top-level runs.
        thresholds: The minimum value of each source score that is not low.
    """
    ratings = rows.select(pl.row_index(), "user_ratings").drop_nulls().explode("user_ratings").unnest("user_ratings")
    row_indexes: dict[Verdict | None, list[int]] = {"correct": [], "incorrect": [], None: []}
    for (name,), group in ratings.group_by("name"):
        scale_maximum = infer_scale_maximum(name, group["value"].unique(), thresholds.get(name))
        for index, value in group["index", "value"].iter_rows():
            row_indexes[classify_rating(value, scale_maximum, thresholds.get(name))].append(index)

    def has_verdict(verdict: Verdict) -> pl.Expr:
        is_in_feedback = pl.col("trace_id").is_in([id for id in feedback if feedback[id] == verdict])
        return (is_in_feedback & ~pl.col("is_sub_run")) | pl.row_index().is_in(row_indexes[verdict])

    return rows.with_columns(
        user_verdict=pl.when(has_verdict("incorrect"))
        .then(pl.lit("incorrect"))
        .when(has_verdict("correct"))
        .then(pl.lit("correct"))
    )


@dataclass(frozen=True)
class VerdictLookup:
    """The current evidence about the runs of some cases."""

    run_verdicts: Mapping[tuple[str, str], Verdict | None]
    """The verdict of each run that is still in the window, by trace ID and run ID."""
    complaint_targets: Collection[tuple[str, str]]
    shared_trace_ids: Collection[str]
    """The traces that have several top-level runs."""
    feedback: Mapping[str, Verdict | None]

    @classmethod
    def build(
        cls, cases: Iterable[CaseRecord], rows: pl.DataFrame, feedback: Mapping[str, Verdict | None]
    ) -> VerdictLookup:
        """Collect the evidence about `cases` from their agent's `rows` and from `feedback`, which is by trace ID."""
        case_rows = rows.filter(pl.col("trace_id").is_in([case.metadata.trace_id for case in cases]))
        run_verdicts = {(row[0], row[1]): row[2] for row in case_rows["trace_id", "run_id", "user_verdict"].iter_rows()}
        target_rows = case_rows.filter(pl.col("reasons").list.contains("complaint"))
        trace_ids = case_rows.filter(~pl.col("is_sub_run"))["trace_id"]
        return cls(
            run_verdicts,
            set(target_rows["trace_id", "run_id"].rows()),
            set(trace_ids.filter(trace_ids.is_duplicated())),
            {} if rows["is_sub_run"].all() else feedback,
        )

    def refresh_case(self, case: CaseRecord) -> CaseRecord:
        """Return `case` with its current `user_verdict`. Without new evidence, it keeps the verdict that it has."""
        if case.metadata.trace_id in self.shared_trace_ids:
            case = replace_metadata(case, shares_trace=True)
        metadata, run_key = case.metadata, (case.metadata.trace_id, case.metadata.run_id)
        if "complaint" in metadata.reasons or run_key in self.complaint_targets:
            # The reason outlives the run, so a later rating cannot outrank the complaint.
            reasons = list(dict.fromkeys([*metadata.reasons, "complaint"]))
            return replace_metadata(case, user_verdict="incorrect", reasons=reasons)
        # Outside the window, nothing shows which turn of a conversation was rated.
        trace_verdict = None if metadata.shares_trace else self.feedback.get(metadata.trace_id)
        verdict = self.run_verdicts.get(run_key, trace_verdict)
        return replace_metadata(case, user_verdict=verdict or metadata.user_verdict)
