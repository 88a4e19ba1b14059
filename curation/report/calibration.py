"""Format a calibration report for the terminal."""

from collections import defaultdict
from collections.abc import Iterator

from curation._internal.tables import Table
from curation._internal.text import format_count, format_single_line
from curation.evaluation.judges.agreement import MIN_LABELS, MIN_LABELS_PER_CLASS, Agreement
from curation.evaluation.validation.csv_calibration import CalibrationReport

STATUS_LABELS = {
    "trusted": "trusted",
    "below_floor": "BELOW FLOOR",
    "too_few": "too few labels",
    "one_class": "one class",
}
MAX_DISAGREEMENTS = 10


def build_agreement_table(report: CalibrationReport) -> Table:
    """Return a table with the kappa, true positive and negative rates and status of each axis in `report`."""
    rows = [
        [
            name,
            axis.n,
            _format_estimate(axis.kappa, axis.kappa_interval),
            _format_estimate(axis.tpr, axis.tpr_interval),
            _format_estimate(axis.tnr, axis.tnr_interval),
            STATUS_LABELS[axis.status] if axis.n else "no labels",
        ]
        for name, axis in report.axes.items()
    ]
    title = f"{format_single_line(report.judge_model or 'The judge')} against people, with 95% intervals"
    return Table(title, ["Axis", "n", "Kappa", "True positive", "True negative", "Standing"], rows)


def format_calibration_lines(report: CalibrationReport) -> Iterator[str]:
    """Yield lines with the disagreements, suggested cases, excluded labels and output path of `report`."""
    axes_by_suggestion = defaultdict(list)
    for name, axis in report.axes.items():
        if findings := list(_iter_findings(axis, report.floor)):
            yield f"\n{format_single_line(name)}"
            yield from (f"  {format_single_line(line, 600)}" for line in findings)
        if axis.label_next:
            axes_by_suggestion[", ".join(map(format_single_line, axis.label_next))].append(format_single_line(name))
    yield ""
    for cases, axes in axes_by_suggestion.items():
        yield f"Label next, on {', '.join(axes)}: {cases}"
    for reason, count in report.left_out.items():
        yield f"Left out {format_count(count, 'label')}: {reason}."
    for name, reason in report.unfinished.items():
        yield (
            f"Not saved: {format_single_line(name)}. {format_single_line(reason, 300)} Rerun to judge the "
            f"remaining cases."
        )
    if report.saved:
        yield f"Saved {report.saved}." + " Commit that file." * ("://" not in report.saved)
    elif report.set and not report.unfinished:
        yield "Nothing was saved, since no axis has labels. Label cases with `curation review`."


def _iter_findings(axis: Agreement, floor: float) -> Iterator[str]:
    requirement = (
        f"Calibration requires {MIN_LABELS} labels, with at least {MIN_LABELS_PER_CLASS} passes and "
        f"{MIN_LABELS_PER_CLASS} fails."
    )
    if axis.status == "one_class":
        label = "pass" if axis.human_passes else "fail"
        yield f"The labels are all of one class ({label}), so there is no kappa. {requirement}"
    elif axis.status == "too_few" and axis.n:
        yield f"Too few labels: {axis.human_passes} pass and {axis.human_fails} fail. {requirement}"
    elif axis.status == "below_floor":
        yield f"Kappa is below the floor of {floor:g}. Make the rubric more specific, or try another judge."
    if axis.no_verdict:
        yield (
            f"The judge has no readable verdict on {format_count(axis.no_verdict, 'case')}; each counts as a "
            f"disagreement."
        )
    for pair in axis.disagreements[:MAX_DISAGREEMENTS]:
        yield f"{pair.case}: human {pair.human}, judge {pair.judge or 'none'}. {pair.reason or ''}"
    if omitted_pairs := axis.disagreements[MAX_DISAGREEMENTS:]:
        yield f"and {format_count(len(omitted_pairs), 'more disagreement')}; --json lists them all"


def _format_estimate(value: float | None, interval: tuple[float, float] | None) -> str:
    return "none" if value is None or interval is None else f"{value:z.3f} ({interval[0]:z.2f} to {interval[1]:z.2f})"
