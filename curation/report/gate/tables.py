"""The tables of a gate report, for the terminal and Markdown."""

from curation._internal.tables import Table
from curation._internal.text import escape_markdown, format_single_line
from curation.evaluation.gate.report import AxisReport, GateReport
from curation.evaluation.results import EvalResults
from curation.report.gate.new_cases import group_new_cases
from curation.report.gate.redaction import format_redacted_line

MAX_GROUPS = 5
MAX_REGRESSED_GROUPS = 10
MAX_NEW_CASE_GROUPS = 10


def build_gate_tables(results: EvalResults, report: GateReport) -> list[Table]:
    """Return the nonempty tables of axes, strata, failure groups and new cases for `results` and `report`."""
    regressed_groups = _build_regressed_groups_table(results, report)
    tables = (
        _build_axes_table(results, report),
        _build_strata_table(report),
        regressed_groups if regressed_groups.rows else _build_groups_table(results, report),
        _build_new_cases_table(results, report),
    )
    return [table for table in tables if table.rows]


def format_floors(axis: AxisReport) -> str:
    """Format the minimum pass rate and minimum mean score of `axis`. The result is empty if it has neither."""
    rate = (
        [] if axis.floor is None else [f"{axis.floor:.2f}" if round(axis.floor, 2) == axis.floor else f"{axis.floor}"]
    )
    return ", ".join(rate + ([] if axis.min_score is None else [f"mean {axis.min_score:g}"]))


def _build_axes_table(results: EvalResults, report: GateReport) -> Table:
    axes, k = report.axes.values(), results.repeat
    columns: dict[str, list[str]] = {
        "Axis": [format_single_line(name, 60) for name in report.axes],
        "Rate": [_format_optional_number(axis.rate, ".3f") for axis in axes],
        "95%": ["" if axis.low is None else f"{axis.low:.2f}-{axis.high:.2f}" for axis in axes],
        "Scored": [f"{axis.scored}/{axis.total}" for axis in axes],
    }
    if k > 1:
        columns[f"pass@{k}"] = [_format_optional_number(axis.pass_at_k.get(k), ".2f") for axis in axes]
        columns[f"pass^{k}"] = [_format_optional_number(axis.pass_hat_k.get(k), ".2f") for axis in axes]
    columns["Mean"] = [_format_optional_number(axis.mean_score, ".3g") for axis in axes]
    columns["Floor"] = [format_floors(axis) for axis in axes]
    columns["Change"] = [f"{axis.baseline.change:+z.3f}" if axis.baseline else "" for axis in axes]
    columns["Verdict"] = ["FAIL" if axis.verdict == "fail" else axis.verdict.replace("_", " ") for axis in axes]
    nonempty_columns = {title: cells for title, cells in columns.items() if any(cells)}
    return Table("Axes", list(nonempty_columns), list(zip(*nonempty_columns.values(), strict=True)))


def _build_strata_table(report: GateReport) -> Table:
    strata = sorted({stratum for axis in report.axes.values() for stratum in axis.strata})
    rows = [
        [
            format_single_line(name, 60),
            *(
                _format_optional_number(axis.strata[stratum].rate, ".3f") if stratum in axis.strata else ""
                for stratum in strata
            ),
        ]
        for name, axis in report.axes.items()
        if len(strata) > 1 and axis.passed < axis.scored
    ]
    return Table("Rates by stratum", ["Axis", *(escape_markdown(stratum, 20) for stratum in strata)], rows)


def _build_groups_table(results: EvalResults, report: GateReport) -> Table:
    """Return one row for each failure group with a failed trial, on its worst axis."""
    ranked_rates = sorted(
        (axis.verdict != "fail", rate.passed - rate.scored, rate.rate, group_id, name, rate.cases)
        for name, axis in report.axes.items()
        for group_id, rate in axis.groups.items()
        if rate.passed < rate.scored
    )
    rows: dict[str, list[object]] = {}
    for _, _, rate, group_id, name, case_count in ranked_rates:
        title = format_redacted_line(results.get_group_title(group_id), 52)
        rows.setdefault(group_id, [title, format_single_line(name, 60), rate, case_count])
    return Table(
        f"Failure groups with failed trials ({len(rows):,} of {len(report.groups):,})",
        ["Failure group", "Worst axis", "Rate", "Cases"],
        list(rows.values())[:MAX_GROUPS],
    )


def _build_new_cases_table(results: EvalResults, report: GateReport) -> Table:
    groups = group_new_cases(results, report)
    rows = [[format_redacted_line(group.title, 52), len(group.cases), group.failed_count] for group in groups]
    count_suffix = f" ({MAX_NEW_CASE_GROUPS} of {len(rows):,} groups)" if rows[MAX_NEW_CASE_GROUPS:] else ""
    return Table(f"New cases{count_suffix}", ["Failure group", "Cases", "Failed"], rows[:MAX_NEW_CASE_GROUPS])


def _build_regressed_groups_table(results: EvalResults, report: GateReport) -> Table:
    rows = [
        [
            format_redacted_line(results.get_group_title(drop.name), 48),
            format_single_line(name, 60),
            drop.before,
            drop.after,
        ]
        for name, axis in sorted(report.axes.items(), key=lambda item: item[1].verdict != "fail")
        if axis.baseline and axis.baseline.regressed
        for drop in axis.baseline.regressed_groups
    ]
    count_suffix = f" ({MAX_REGRESSED_GROUPS} of {len(rows):,})" if rows[MAX_REGRESSED_GROUPS:] else ""
    columns = ["Failure group", "Axis", "Before", "After"]
    return Table(f"Failure groups that got worse{count_suffix}", columns, rows[:MAX_REGRESSED_GROUPS])


def _format_optional_number(value: float | None, format_spec: str) -> str:
    return "" if value is None else format(value, format_spec)
