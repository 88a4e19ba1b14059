"""Describe the cases that are new since the baseline."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from curation._internal.text import format_count, format_single_line
from curation.evaluation.gate.report import GateReport, NewCase
from curation.evaluation.results import EvalResults
from curation.report.gate.redaction import format_redacted_line

MAX_LISTED_CASES = 10
STATUS_DESCRIPTIONS = {
    "crashed": "crashed or timed out, but finished in production",
    "differs": "did not do what production did",
    "unscored": "could not be scored",
}
"""The statuses that keep a case out of the baseline."""


@dataclass(frozen=True)
class NewCaseGroup:
    """The new cases of one failure group, or of one stratum if they have no group."""

    title: str
    cases: list[NewCase]

    @property
    def failed_count(self) -> int:
        return sum(bool(case.failed_axes) for case in self.cases)


def group_new_cases(results: EvalResults, report: GateReport) -> list[NewCaseGroup]:
    """Return the new cases of `report` by their failure group in `results`, the largest group first."""
    cases_by_group = defaultdict(list)
    for case in report.new_cases:
        stratum = results.cases[case.name].stratum
        cases_by_group[results.get_group_id(case.name) or f"({stratum or 'no group'})"].append(case)
    groups = [NewCaseGroup(results.get_group_title(id), cases) for id, cases in cases_by_group.items()]
    return sorted(groups, key=lambda group: (-len(group.cases), group.title))


def format_new_case_summary(results: EvalResults, report: GateReport) -> list[str]:
    """Return lines that count the new cases of `report`, and say which can join the baseline and how."""
    return list(_iter_summary_lines(results, report)) if report.new_cases else []


def format_new_case_notes(results: EvalResults, report: GateReport) -> list[str]:
    """Return `format_new_case_summary`, then up to `MAX_LISTED_CASES` new cases that did worse than in production."""
    cases = [case for case in report.new_cases if case.status in ("crashed", "differs")]
    lines = [
        f'[new, {case.status}] "{format_redacted_line(results.cases[case.name].prompt, 100)}" '
        f"({format_single_line(case.name, 100)})"
        + (f": {format_redacted_line(case.difference, 200)}" if case.difference else "")
        for case in cases[:MAX_LISTED_CASES]
    ]
    if omitted_count := len(cases[MAX_LISTED_CASES:]):
        lines.append(f"The --html and --json reports list {format_count(omitted_count, 'more such case')}.")
    return format_new_case_summary(results, report) + lines


def _iter_summary_lines(results: EvalResults, report: GateReport) -> Iterator[str]:
    status_counts = Counter[str](case.status for case in report.new_cases)
    group_count = len({results.get_group_id(case.name) for case in report.new_cases} - {None})
    group_text = f", from {format_count(group_count, 'failure group')}" if group_count else ""
    failed_count = sum(bool(case.failed_axes) for case in report.new_cases)
    yield (
        f"New since the baseline: {len(report.new_cases):,} of {format_count(len(results.cases), 'case')}"
        f"{group_text}. {failed_count:,} failed an axis."
    )
    if len(report.new_cases) == len(results.cases):
        return
    if status_counts["ready"] and report.verdict == "pass":
        yield f"To add {format_count(status_counts['ready'], 'new case')} to the baseline: `curation baseline --new`"
    if counts := [f"{status_counts[s]:,} {text}" for s, text in STATUS_DESCRIPTIONS.items() if status_counts[s]]:
        can_accept = bool(status_counts["crashed"] or status_counts["differs"])
        hint = " To accept a change: `curation baseline --case NAME`" * can_accept
        yield f"New cases kept out of the baseline: {'; '.join(counts)}.{hint}"
