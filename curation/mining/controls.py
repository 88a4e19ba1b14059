"""Select the control cases: clean runs that show whether a change breaks what works."""

from collections.abc import Collection, Iterator, Mapping

import polars as pl

from curation.mining.deduplication import build_case_name, compute_request_key, parse_request_key
from curation.mining.filtering import IS_CLEAN
from curation.mining.retention import CaseWithRecording, get_recency
from curation.mining.verdicts import IS_RATED_CORRECT
from curation.publishing.records import build_case, replace_metadata
from curation.sets.cases import CaseRecord
from curation.sets.golden import GoldenSet
from curation.sets.label_application import find_labeled_names
from curation.store.policy import compute_sample_size
from curation.store.table import RunTable
from curation.traces.ratings import Verdict

MIN_RECENT_SHARE = 0.2
"""The share of the controls whose runs must be in the window. It bounds the turnover between two versions."""


def select_control_cases(
    table: RunTable,
    rows: pl.DataFrame,
    previous_set: GoldenSet,
    rejected_requests: Collection[str],
    feedback: Mapping[str, Verdict | None],
    count: int,
) -> list[CaseWithRecording]:
    """Return up to `count` controls: those of `previous_set` that are still valid, then a sample of the clean runs.

    An unlabeled control whose run has left the window is replaced only to reach `MIN_RECENT_SHARE`, so mining the same
    window again changes nothing.

    Args:
        table: The table from which run content is read.
        rows: The agent's in-scope rows in the window. Those whose `is_suspect` is true are not clean.
        previous_set: The latest version.
        rejected_requests: Request keys to exclude.
        feedback: The verdicts of the feedback files, by trace ID.
        count: The number of controls.
    """
    is_suspect = pl.col("is_suspect").eq_missing(True) if "is_suspect" in rows.columns else pl.lit(False)
    clean_rows = rows.filter(IS_CLEAN, ~is_suspect, pl.col("user_verdict").ne_missing("incorrect"))
    controls = [case for case in previous_set.records if case.metadata.stratum == "control"]
    recent_names = _find_cases_with_row(controls, clean_rows)
    # A run that is out of scope, such as an erased one, is in `table` but not in `rows`.
    is_in_window = pl.col("started_at").is_between(rows["started_at"].min(), rows["started_at"].max())
    window_rows = table.rows.select(pl.col("trace_id", "run_id").filter(pl.col("forgotten") | is_in_window))
    invalid_names = (_find_cases_with_row(controls, rows) | _find_cases_with_row(controls, window_rows)) - recent_names
    labeled_names = find_labeled_names(previous_set)
    valid_controls = sorted(
        (
            case
            for case in controls
            if case.name not in invalid_names
            and parse_request_key(case.name) not in rejected_requests
            and not _is_incorrect(case, feedback)
        ),
        key=lambda case: (
            case.name not in labeled_names,
            case.name not in recent_names,
            case.metadata.user_verdict != "correct",
            -get_recency(case),
            case.name,
        ),
    )[:count]

    replaceable_count = sum(case.name not in labeled_names | recent_names for case in valid_controls)
    recent_shortfall = int(count * MIN_RECENT_SHARE) - sum(case.name in recent_names for case in valid_controls)
    vacancy_count = count - len(valid_controls)
    sample_count = min(max(vacancy_count, recent_shortfall), vacancy_count + replaceable_count)
    # A labeled case keeps its run, so another run of the same request must not take its name.
    used_names = {case.name for case in valid_controls} | labeled_names.intersection(previous_set.recordings)
    cases: list[CaseWithRecording] = []
    for case, recording in _sample_control_cases(table, clean_rows, count) if sample_count else ():
        if case.name not in used_names and parse_request_key(case.name) not in rejected_requests:
            used_names.add(case.name)
            cases.append((case, recording))
            if len(cases) == sample_count:
                break
    cases += [(case, previous_set.recordings[case.name]) for case in valid_controls[: count - len(cases)]]
    return [(replace_metadata(case, represents=len(clean_rows) // len(cases)), recording) for case, recording in cases]


def _find_cases_with_row(cases: Collection[CaseRecord], rows: pl.DataFrame) -> set[str]:
    trace_rows = rows.filter(pl.col("trace_id").is_in([case.metadata.trace_id for case in cases]))
    run_keys = set(trace_rows["trace_id", "run_id"].rows())
    return {case.name for case in cases if (case.metadata.trace_id, case.metadata.run_id) in run_keys}


def _is_incorrect(case: CaseRecord, feedback: Mapping[str, Verdict | None]) -> bool:
    metadata = case.metadata
    return (metadata.reviewer_verdict or feedback.get(metadata.trace_id) or metadata.user_verdict) == "incorrect"


def _sample_control_cases(table: RunTable, clean_rows: pl.DataFrame, count: int) -> Iterator[CaseWithRecording]:
    rows = (
        clean_rows.filter("has_content", pl.col("prompt_gap").is_null())
        .sort(~IS_RATED_CORRECT, "draw")
        .head(compute_sample_size(count))
        .with_row_index("rank")
        .sort("part", "row")
    )
    for _, run in sorted(zip(rows["rank"], table.read_runs(rows), strict=True), key=lambda pair: pair[0]):
        yield build_case(run, build_case_name(compute_request_key(run), None), "control")
