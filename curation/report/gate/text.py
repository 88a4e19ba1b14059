"""Format a gate report for a terminal or for pytest."""

from curation._internal.text import format_single_line
from curation.evaluation.gate.report import GateReport
from curation.evaluation.results import EvalResults
from curation.report.gate.case_text import format_axis_failures, format_case_details, format_case_heading
from curation.report.gate.changes import build_change_groups
from curation.report.gate.markdown import render_gate_markdown as render_gate_markdown
from curation.report.gate.new_cases import format_new_case_notes
from curation.report.gate.notes import format_notes, format_warnings
from curation.report.gate.redaction import format_redacted_line
from curation.report.gate.stubs import build_stub_module
from curation.report.gate.tables import build_gate_tables as build_gate_tables
from curation.report.gate.untested import build_untested_groups
from curation.report.gate.verdict import format_headline, format_hints, format_reasons

MAX_FAILURES_PER_AXIS = 3


def format_gate_lines(results: EvalResults, report: GateReport) -> list[str]:
    """Return plain text lines for `results` and `report`, ending with the verdict and its reasons.

    The stub module is a single multiline item.
    """
    return _join_sections(
        format_notes(results, report),
        _format_untested_cases(results),
        _format_stub_module(results),
        _format_changed_cases(results, report),
        _format_failed_axes(results, report),
        format_hints(report),
        _format_verdict(report),
    )


def format_gate_summary(results: EvalResults, report: GateReport) -> str:
    """Return the pytest failure message for `results` and `report`.

    The verdict comes first, because pytest's short summary shows only the first line.
    """
    lines = _join_sections(
        _format_verdict(report),
        _format_changed_cases(results, report),
        _format_failed_axes(results, report),
        format_hints(report),
        format_notes(results, report),
        _format_untested_cases(results),
        _format_stub_module(results),
    )
    return "\n".join(lines)


def format_pass_caveats(results: EvalResults, report: GateReport) -> list[str]:
    """Return the lines of a passing `report` that need attention, or an empty list if there are none.

    They cover the trials in `results` that crashed or were not scored or tested, and the cases that changed.
    """
    return _join_sections(
        format_warnings(results),
        [*format_new_case_notes(results, report), *map(format_redacted_line, report.notes)],
        _format_untested_cases(results),
        _format_changed_cases(results, report),
        format_hints(report),
    )


def format_verdict_overview(report: GateReport) -> list[str]:
    """Return the verdict of `report`, a line for each of its reasons, and one line that counts the passing axes."""
    passed_count = sum(axis.verdict == "pass" for axis in report.axes.values())
    return [*_format_verdict(report), f"  {passed_count} of {len(report.axes)} axes passed."]


def _join_sections(*sections: list[str]) -> list[str]:
    return [line for section in sections if section for line in ("", *section)][1:]


def _format_verdict(report: GateReport) -> list[str]:
    return [format_headline(report), *(f"  {reason}" for reason in format_reasons(report))]


def _format_changed_cases(results: EvalResults, report: GateReport) -> list[str]:
    sections = []
    for group in build_change_groups(results, report):
        sections.append([group.title, *(f"  {line}" for line in group.legend)])
        sections += [
            [f"  {format_case_heading(case)}", *(f"    {line}" for line in format_case_details(case))]
            for case in group.cases
        ]
    return _join_sections(*sections)


def _format_failed_axes(results: EvalResults, report: GateReport) -> list[str]:
    failure_sections = [
        [f"Failures on {format_single_line(name)}:", *lines]
        for name, axis in report.axes.items()
        if axis.verdict == "fail" and (lines := format_axis_failures(results, report, name, MAX_FAILURES_PER_AXIS))
    ]
    return _join_sections(*failure_sections)


def _format_untested_cases(results: EvalResults) -> list[str]:
    return _join_sections(
        *([group.title, *(f"  {case}" for case in group.cases)] for group in build_untested_groups(results))
    )


def _format_stub_module(results: EvalResults) -> list[str]:
    module = build_stub_module(results)
    return [module.title, "", module.source] if module else []
