"""Mark the runs that probably went wrong without an error, and select the `suspect` cases among them."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from curation.mining.filtering import IS_FAILED
from curation.mining.lineage import Vectors
from curation.mining.retention import CaseWithRecording
from curation.mining.verdicts import IS_RATED_CORRECT
from curation.publishing.records import replace_metadata
from curation.sets.cases import SUSPECT_REASONS, CaseRecord, Stratum
from curation.sets.golden import GoldenSet
from curation.sets.label_application import find_labeled_names
from curation.traces.ratings import Verdict

MIN_CASES_PER_GROUP = 3  # a new group displaces retained cases until it has this many
# Evidence of a wrong result. Other kinds can be effects of a failure that the run already has a reason for.
WRONG_RESULT_KINDS = ("weekday_mismatch", "false_success", "unsupported_argument", "unusual_value", "unusual_week")
VERDICT_SIGNALS = ["complaint", "low_score", "live_score"]

IS_SUSPECT_STRATUM = IS_FAILED & (pl.col("reasons").list.set_difference(sorted(SUSPECT_REASONS)).list.len() == 0)


def get_stratum(reasons: Collection[str]) -> Stratum:
    """Return the stratum of a case that was mined for `reasons`."""
    return "suspect" if reasons and SUSPECT_REASONS.issuperset(reasons) else "failure"


def add_suspect_reasons(rows: pl.DataFrame, suspect_count: int) -> pl.DataFrame:
    """Return `rows` with the reason `suspect` on the runs that triage flagged, and an empty `judge_verdict`.

    Args:
        rows: Summary rows with `reasons`, `user_verdict` and the columns of `add_risks`.
        suspect_count: The maximum number of suspect cases. If 0, no reason is added.
    """
    has_wrong_result = pl.col("risk_cause").struct.field("kind").is_in(WRONG_RESULT_KINDS).fill_null(False)
    # These signals raise the risk, so a run that has one is mined only if `mine.signals` selects it.
    has_verdict_signal = pl.col("signals").list.set_intersection(VERDICT_SIGNALS).list.len() > 0
    is_unexplained = ~IS_FAILED & ~has_verdict_signal & ~pl.col("is_complaint")
    # Such a rating, 1 of 5 for example, is above the default threshold of `low_score`.
    is_rated_low = pl.col("user_verdict").eq_missing("incorrect") & ~pl.col("signals").list.contains("low_score")
    is_suspect = (pl.col("is_suspect") | is_rated_low) & ~IS_RATED_CORRECT
    # A truncated or scrubbed trace can lack the results that would disprove the evidence.
    is_eligible = (pl.col("outcome") != "error") & pl.col("prompt_gap").is_null()
    has_reason = is_suspect & is_eligible & (has_wrong_result | is_unexplained) & (suspect_count > 0)
    # Any turn of a conversation that was rated low may be the wrong one, so none can be a control.
    return rows.with_columns(
        is_suspect=is_suspect | (pl.col("is_trace_rated_low") if "is_trace_rated_low" in rows else False),
        reasons=pl.when(has_reason).then(pl.concat_list("reasons", pl.lit("suspect"))).otherwise("reasons"),
        judge_verdict=pl.lit(None, pl.String),
    )


def remove_cleared_suspects(
    previous_set: GoldenSet, rows: pl.DataFrame, feedback: Mapping[str, Verdict | None]
) -> GoldenSet:
    """Return `previous_set` without the unlabeled suspects that a user or the judge has since called correct.

    Args:
        previous_set: The latest version.
        rows: The agent's in-scope rows.
        feedback: The verdicts of the feedback files, by trace ID.
    """
    suspects = [case for case in previous_set.records if case.metadata.stratum == "suspect"]
    case_rows = rows.filter(pl.col("trace_id").is_in([case.metadata.trace_id for case in suspects]))
    cleared_rows = case_rows.filter(IS_RATED_CORRECT | pl.col("judge_verdict").eq_missing("correct"))
    current_trace_ids = set(case_rows["trace_id"])  # their rows say which turn a rating applies to
    cleared_runs = set(cleared_rows["trace_id", "run_id"].rows())
    cleared_names = {
        case.name
        for case in suspects
        if "complaint" not in case.metadata.reasons
        and (
            (case.metadata.trace_id, case.metadata.run_id) in cleared_runs
            or (case.metadata.trace_id not in current_trace_ids and feedback.get(case.metadata.trace_id) == "correct")
        )
    }
    cleared_names -= find_labeled_names(previous_set) if cleared_names else set()
    return replace(previous_set, records=[case for case in previous_set.records if case.name not in cleared_names])


def select_suspects(points: pl.DataFrame, vectors: Vectors, count: int) -> dict[int, int]:
    """Select up to `count` of `points`, round-robin over the failure groups. Return each one's run count by `point`.

    Within a group, retained cases come first, then confirmed runs, then one run per cluster, then the highest risk.

    Args:
        points: One row per distinct suspect, with `point`, `signature`, `label`, `weight`, `risk`, `draw`,
            `is_retained` and `is_confirmed`.
        vectors: The unit vector of each `point`. A run is represented by the most similar case of its group.
        count: The maximum number of cases.
    """
    priority = ~pl.col("is_retained"), ~pl.col("is_confirmed")
    tie_breakers = -pl.col("risk"), pl.col("draw"), pl.col("point")
    position = pl.int_range(pl.len())
    selected_points = (
        points.sort(*priority, *tie_breakers)
        .with_columns(is_cluster_covered=position.over("label") > 0)
        .sort(*priority, "is_cluster_covered", *tie_breakers)
        .with_columns(rank=position.over("signature"))
        .sort(pl.col("rank").clip(upper_bound=MIN_CASES_PER_GROUP), *priority, "rank", *tie_breakers)
        .head(count)
    )
    run_counts: dict[int, int] = {}
    for (signature,), cases in selected_points.group_by("signature"):
        members, case_points = points.filter(signature=signature), cases["point"].to_numpy()
        member_points = members["point"].to_numpy()
        similarities = vectors[member_points] @ vectors[case_points].T
        similarities[member_points[:, None] == case_points] = np.inf  # equal requests have equal vectors
        totals = np.bincount(similarities.argmax(axis=1), members["weight"].to_numpy(), len(case_points))
        run_counts |= zip(case_points.tolist(), totals.astype(int).tolist(), strict=True)
    return run_counts


def reclassify_retained_cases(
    selected_cases: list[CaseWithRecording], retained_cases: list[CaseWithRecording], rows: pl.DataFrame
) -> list[CaseWithRecording]:
    """Return both lists as one, in which a retained control whose run is now a suspect in `rows` is a suspect case.

    Labels refer to its name, so it replaces the selected case of the same run, if there is one.
    """
    trace_ids = [case.metadata.trace_id for case, _ in retained_cases]
    suspect_rows = rows.filter(pl.col("trace_id").is_in(trace_ids), IS_SUSPECT_STRATUM)
    rows_by_run = {(row["trace_id"], row["run_id"]): row for row in suspect_rows.iter_rows(named=True)}
    indexes_by_run = {(c.metadata.trace_id, c.metadata.run_id): index for index, (c, _) in enumerate(selected_cases)}
    cases = list(selected_cases)
    for case, recording in retained_cases:
        run_key = case.metadata.trace_id, case.metadata.run_id
        if case.metadata.stratum == "control" and (row := rows_by_run.get(run_key)):
            case = add_risk_metadata(replace_metadata(case, stratum="suspect", reasons=row["reasons"]), row)
            if (index := indexes_by_run.get(run_key)) is not None:
                group_fields = cases[index][0].metadata.model_dump(include={"cluster_id", "signatures", "represents"})
                cases[index] = replace_metadata(case, **group_fields), recording
                continue
        cases.append((case, recording))
    return cases


def add_risk_metadata(case: CaseRecord, row: Mapping[str, Any]) -> CaseRecord:
    """Return `case` with the risk and judge's verdict in `row`, if it is a suspect.

    An existing risk is kept: every new label changes the risks, which must not rewrite the cases.
    """
    if not case.metadata.is_suspect:
        return case
    if not case.metadata.risk_reasons:
        case = replace_metadata(case, risk=round(row["risk"], 2), risk_reasons=row["risk_reasons"] or [])
    return replace_metadata(case, judge_verdict=row["judge_verdict"] or case.metadata.judge_verdict)
