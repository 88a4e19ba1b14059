"""Calibration from a CSV file of human and judge labels, without model requests."""

from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple
from unicodedata import normalize

from curation._internal.text import format_count
from curation.errors import CurationError
from curation.evaluation.judges.agreement import Agreement, BinaryLabel, LabelPair, compute_agreement
from curation.sets.cases import StoredModel
from curation.sets.spreadsheet import read_rows, unescape_cell

MAX_SUGGESTED_CASES = 10
LABEL_ALIASES: dict[str, BinaryLabel] = {"pass": "pass", "passed": "pass", "fail": "fail", "failed": "fail"}


class CalibrationReport(StoredModel):
    """The agreement on each axis. Serialized as JSON, it is the output of `curation calibrate --json`."""

    axes: dict[str, Agreement]
    floor: float
    left_out: dict[str, int]
    """Excluded label counts by reason."""
    set: str | None = None
    judge_model: str | None = None
    saved: str | None = None
    unfinished: dict[str, str] = {}
    """The error by axis name, for axes on which some judge requests failed. These axes are not saved."""


class LabelRow(NamedTuple):
    """The labels in one CSV row. A blank or unrecognized label is None."""

    human: BinaryLabel | None
    judge: BinaryLabel | None


def read_label_csv(
    path: Path, *, with_judge: bool, axes: Iterable[str] = ()
) -> tuple[dict[tuple[str, str], LabelRow], dict[str, int]]:
    """Read a CSV file with the columns `case`, `axis`, `human` and `judge`.

    Args:
        path: The CSV file.
        with_judge: Require the `judge` column.
        axes: Canonical axis names. Names match case-insensitively, and any other axis keeps its first spelling.

    Returns:
        The rows by `(case, axis)`, and the unusable row counts by reason.

    Raises:
        CurationError: If a column is missing, a labeled row has no case or axis, or two rows conflict.
    """
    canonical_axes = {_normalize_text(axis): axis for axis in axes}
    rows: dict[tuple[str, str], LabelRow] = {}
    excluded_counts: dict[str, int] = defaultdict(int)
    columns = ("case", "axis", "human", "judge")
    for line_number, cells in read_rows(
        path, required_columns=columns if with_judge else columns[:3], known_columns=set(columns)
    ):
        case, axis, human_label, judge = (unescape_cell(cells.get(column, "")) for column in columns)
        axis = canonical_axes.setdefault(_normalize_text(axis), axis)
        row = LabelRow(LABEL_ALIASES.get(_normalize_text(human_label)), LABEL_ALIASES.get(_normalize_text(judge)))
        if not (case and axis):
            if any(row):
                raise CurationError(
                    f"{path}:{line_number}: the row has a verdict but no case or no axis. Fill in both."
                )
        elif (case, axis) not in rows:
            rows[case, axis] = row
            if not row.human:
                excluded_counts["`human` is neither pass nor fail" if human_label else "`human` is blank"] += 1
        elif rows[case, axis] == row:
            excluded_counts["the row repeats an earlier one"] += 1
        else:
            raise CurationError(
                f"{path}:{line_number}: an earlier row has other verdicts for this case and axis. Keep one."
            )
    return rows, excluded_counts


def _normalize_text(text: str) -> str:
    return normalize("NFKC", text).casefold().rstrip(".")


def calibrate_file(path: Path, floor: float) -> CalibrationReport:
    """Compute the agreement on each axis in the CSV file `path`, with `floor` as the minimum kappa.

    Raises:
        CurationError: If the file is invalid, or its `human` or `judge` column has no valid label.
    """
    rows, excluded_counts = read_label_csv(path, with_judge=True)
    for column in LabelRow._fields:
        if not any(getattr(row, column) for row in rows.values()):
            raise CurationError(
                f"{path}: `{column}` is pass or fail in none of its {format_count(len(rows), 'row')}. Use pass or fail"
                + (", or pass a SET and a --judge-model to have the cases judged." if column == "judge" else ".")
            )
    pairs: dict[str, list[LabelPair]] = {axis: [] for _, axis in rows}
    unlabeled_cases = defaultdict(list)
    for (case, axis), row in rows.items():
        if row.human:
            pairs[axis].append(LabelPair(case=case, human=row.human, judge=row.judge))
        else:
            unlabeled_cases[axis].append(case)
    axes = {
        axis: compute_agreement(axis_pairs, floor, unlabeled_cases[axis][:MAX_SUGGESTED_CASES])
        for axis, axis_pairs in pairs.items()
    }
    return CalibrationReport(axes=axes, floor=floor, left_out=excluded_counts)
