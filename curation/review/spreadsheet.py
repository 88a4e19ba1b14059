"""Export and import labels as CSV, for review in a spreadsheet."""

import csv
import io
import json
import re
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any

from curation.errors import CurationError
from curation.review.forms import parse_form_value
from curation.review.labeling import make_label, order_after_previous
from curation.sets.cases import Recording
from curation.sets.golden import GoldenSet
from curation.sets.label_application import get_label_value, is_rejected
from curation.sets.labels import CaseLabels, Label, LabelKind, group_labels_by_case, is_same_value
from curation.sets.spreadsheet import escape_cell, read_rows, unescape_cell
from curation.settings import PrivacySection

EDITABLE_KINDS: tuple[LabelKind, ...] = ("decision", "expected_output", "expected_tools", "note")
AXIS_PREFIX = "axis:"
EXPORT_TIMESTAMP_COLUMN = "exported"  # Timestamp of the newest label at export time.
CLEAR_KEYWORD = "clear"
MAX_CELL_CHARS = 32_000  # Excel's limit is 32,767 characters per cell.
DECISION_ALIASES = {
    **dict.fromkeys(("approved", "approve", "accept", "keep"), "approved"),
    **dict.fromkeys(("rejected", "reject", "drop"), "rejected"),
}
TRUE_VALUES = ("yes", "y", "true", "1", "pass", "passed", "ok")
FALSE_VALUES = ("no", "n", "false", "0", "fail", "failed")


def export_csv(golden_set: GoldenSet, existing_labels: Sequence[Label], axes: Sequence[str]) -> bytes:
    """Return the cases of `golden_set` and their `existing_labels` as UTF-8 CSV, with a column per name in `axes`."""
    labels_by_case = group_labels_by_case(existing_labels)
    export_timestamp = f"t{max((_get_timestamp_microseconds(label) for label in existing_labels), default=0)}"
    cluster_names = {cluster.id: cluster.name for cluster in golden_set.manifest.clusters}
    writer = csv.writer(text := io.StringIO())
    writer.writerow(
        [
            "case",
            "cluster",
            "request",
            "calls",
            "observed_output",
            *EDITABLE_KINDS,
            *(AXIS_PREFIX + axis for axis in axes),
            EXPORT_TIMESTAMP_COLUMN,
        ]
    )
    for case in sorted(golden_set.records, key=lambda case: case.metadata.cluster_id or "~"):
        case_labels = labels_by_case.get(case.name, CaseLabels()).filter_by_trace(case.metadata.trace_id)
        calls = "\n".join(
            f"{call.name}({_format_json(call.arguments)}) {call.status}"
            for call in golden_set.recordings[case.name].all_calls
        )
        context = cluster_names.get(case.metadata.cluster_id or "", case.metadata.stratum), case.inputs.prompt, calls
        cells = [text[:MAX_CELL_CHARS] for text in (*context, _format_json(case.metadata.observed_output))]
        cells += [_format_cell(kind, get_label_value(case, case_labels, kind)) for kind in EDITABLE_KINDS]
        writer.writerow(
            map(escape_cell, [case.name, *cells, *(case_labels.axes.get(axis, "") for axis in axes), export_timestamp])
        )
    return text.getvalue().encode("utf-8-sig")  # Without a BOM, Excel guesses the encoding.


def import_csv(
    path: Path,
    golden_set: GoldenSet,
    existing_labels: Sequence[Label],
    axes: Sequence[str],
    *,
    author: str,
    privacy: PrivacySection,
) -> list[Label]:
    """Return a new label for each changed cell of a CSV file. Empty cells are ignored.

    Args:
        path: The CSV file.
        golden_set: The version that was exported.
        existing_labels: The set's labels, used to detect which cells changed.
        axes: Axis names, matched against the `axis:` columns.
        author: Recorded as the author of the labels.
        privacy: Redaction rules.

    Raises:
        CurationError: If any cell is invalid, two rows conflict, or a labeled row names an unknown case.
    """
    labels_by_case, cases, new_labels = (
        group_labels_by_case(existing_labels),
        {case.name: case for case in golden_set.records},
        [],
    )
    known_axes = {axis.lower().replace(" ", "_"): axis for axis in axes}
    imported_values: dict[tuple[str, LabelKind, str | None], Any] = {}
    get_labels_at = cache(
        lambda timestamp: group_labels_by_case(
            label for label in existing_labels if _get_timestamp_microseconds(label) <= timestamp
        )
    )
    for line_number, row in read_rows(
        path, required_columns=["case"], known_columns={*EDITABLE_KINDS, EXPORT_TIMESTAMP_COLUMN, "request", "cluster"}
    ):
        name, export_timestamp = unescape_cell(row["case"]).lower(), row.get(EXPORT_TIMESTAMP_COLUMN, "")[1:]
        if not (case := cases.get(name)):
            # The case was rejected or the row has no labels, so skipping the row is safe.
            if is_rejected(labels_by_case.get(name)) or not next(_iter_label_columns(row, known_axes), None):
                continue
            raise CurationError(
                f"{path}:{line_number}: {golden_set.label} has no case {name[:40]!r}. Correct the row, or "
                f"import into the "
                f"version that was exported, as {golden_set.manifest.name}@vN."
            )
        # A cell that is unchanged since the export must not overwrite a newer label.
        snapshots = [
            snapshot.get(name, CaseLabels())
            for snapshot in (
                labels_by_case,
                get_labels_at(int(export_timestamp)) if export_timestamp.isdecimal() else labels_by_case,
            )
        ]
        for column, kind, axis in _iter_label_columns(row, known_axes):
            previous_values = [
                snapshot.filter_by_trace(case.metadata.trace_id).axes.get(axis)
                if axis
                else get_label_value(case, snapshot, kind)
                for snapshot in snapshots
            ]
            try:
                value = _parse_cell(kind, unescape_cell(row[column]), golden_set.recordings[name])
                if not _is_among(value, previous_values):
                    value = _merge_changed_fields(value, *previous_values)
                    label = make_label(golden_set, case, kind, value, author=author, privacy=privacy, axis=axis)
                    if not _is_among(value := label.value, previous_values):
                        new_labels.append(order_after_previous(label, snapshots[0]))
                if not is_same_value(imported_values.setdefault((name, kind, axis), value), value):
                    raise CurationError("An earlier row has a different value for this case.")
            except CurationError as error:
                raise CurationError(f"{path}:{line_number}, column {column}: {error} Nothing was imported.") from None
    return new_labels


def _get_timestamp_microseconds(label: Label) -> int:
    return round(label.at.timestamp() * 1e6)


def _is_among(value: Any, candidates: Sequence[Any]) -> bool:
    return any(is_same_value(value, candidate) for candidate in candidates)


def _merge_changed_fields(value: Any, current_value: Any, exported_value: Any) -> Any:
    """Apply the difference between `exported_value` and `value` to `current_value`, if they are objects."""
    exported_fields = {} if exported_value is None else exported_value
    if not all(isinstance(item, dict) for item in (value, current_value, exported_fields)):
        return value
    retained_fields = {
        name: item for name, item in current_value.items() if name in value or name not in exported_fields
    }
    return retained_fields | {
        name: item
        for name, item in value.items()
        if name not in exported_fields or not is_same_value(item, exported_fields[name])
    }


def _iter_label_columns(
    row: Mapping[str, str], known_axes: Mapping[str, str]
) -> Iterator[tuple[str, LabelKind, str | None]]:
    for column, cell in row.items():
        if cell and column.startswith(AXIS_PREFIX):
            axis = column.removeprefix(AXIS_PREFIX).strip("_")
            yield column, "axis", known_axes.get(axis, axis)
        elif cell and (kind := next((kind for kind in EDITABLE_KINDS if kind == column), None)):
            yield column, kind, None


def _format_cell(kind: LabelKind, value: Any) -> str:
    return "" if value is None else _format_json(value) if kind.startswith("expected") else str(value)


def _format_json(value: Any) -> str:
    return "" if value is None else json.dumps(value, ensure_ascii=False)


def _parse_cell(kind: LabelKind, cell: str, recording: Recording) -> Any:
    lowercase_cell = cell.lower()
    if lowercase_cell == CLEAR_KEYWORD:
        return None
    if kind in ("decision", "axis"):
        positive_value, negative_value = ("approved", "rejected") if kind == "decision" else ("pass", "fail")
        if lowercase_cell in TRUE_VALUES:
            return positive_value
        return (
            negative_value if lowercase_cell in FALSE_VALUES else DECISION_ALIASES.get(lowercase_cell, lowercase_cell)
        )
    if kind == "note":
        return cell
    if lowercase_cell in ("true", "false"):  # A spreadsheet converts booleans to uppercase.
        cell = lowercase_cell
    # A spreadsheet can also replace straight quotes with typographic ones.
    straight_cell = re.sub("[\u201c\u201d]", '"', cell)
    is_quoted = re.fullmatch('[\u201c\u201d][^"\u201c\u201d]*[\u201c\u201d]', cell)
    try:
        return parse_form_value(kind, straight_cell if is_quoted else cell, recording=recording)
    except CurationError:
        return parse_form_value(kind, straight_cell, recording=recording)
