"""Format cases as plain text lines, for the terminal, pytest, JUnit and the code blocks of Markdown."""

from collections.abc import Iterator

from curation._internal.text import format_count, format_single_line
from curation.evaluation.gate.report import GateReport
from curation.evaluation.results import EvalResults, Trial
from curation.report.gate.changes import SIMULATED_LABEL, ChangedCase, format_request
from curation.report.gate.failures import Comparison, explain_failure, get_failed_trials, has_simulated_answer


def format_case_title(name: str, request: str) -> str:
    """Return the quoted `request`, followed by the case's `name`."""
    return f'"{request}" ({format_single_line(name, 200)})'


def format_case_heading(case: ChangedCase) -> str:
    """Return a line with the labels, request and name of `case`."""
    return f"[{', '.join(case.labels)}] {format_case_title(case.name, case.request)}"


def format_case_details(case: ChangedCase) -> list[str]:
    """Return lines with the counts, reasons and diffs of `case`, and with the location of its trials."""
    lines = []
    for axis in case.axes:
        lines.append(f"{axis.name}: {axis.counts}")
        if failure := axis.failure:
            outcome = f"  {axis.failed_trial.capitalize()} {'was ' * (failure.outcome in ('unscored', 'skipped'))}"
            lines.append(outcome + failure.outcome + (f": {failure.reason}" if failure.reason else "."))
            lines += [f"  {line}" for line in _format_comparison(failure.comparison)]
    locations = [
        f"{key} with repeat {_format_repeats(trials)}"
        for key, trials in (("trials", case.trials), ("reruns", case.reruns))
        if trials
    ]
    return [*lines, f"In the saved results: {'; '.join(locations)}.", f"Run again: {case.command}"]


def format_axis_failures(results: EvalResults, report: GateReport, axis_name: str, max_cases: int) -> list[str]:
    """Return the reason and diff of each case that failed an axis and is not among the changed cases.

    Args:
        results: The evaluation run.
        report: Its gate report.
        axis_name: The axis.
        max_cases: The maximum number of cases to list. A final line counts the others.
    """
    changed_names = {case.name for case in report.cases}
    failed_trials = get_failed_trials(results, axis_name, report.axes[axis_name])
    trials = [trial for trial in failed_trials if trial.case not in changed_names]
    lines = []
    for trial in trials[:max_cases]:
        failure = explain_failure(results, trial, axis_name)
        labels = ", ".join([failure.outcome, *[SIMULATED_LABEL] * has_simulated_answer(trial)])
        title = format_case_title(trial.case, format_request(results, trial.case))
        lines.append(f"  [{labels}] {title}" + (f": {failure.reason}" if failure.reason else ""))
        lines += [f"    {line}" for line in _format_comparison(failure.comparison)]
    return lines + ([f"  and {format_count(len(trials) - max_cases, 'more case')}"] if trials[max_cases:] else [])


def _format_repeats(trials: list[Trial]) -> str:
    repeats = sorted(trial.repeat for trial in trials)
    is_range = len(repeats) > 2 and repeats == list(range(repeats[0], repeats[-1] + 1))
    return f"{repeats[0]} to {repeats[-1]}" if is_range else ", ".join(map(str, repeats))


def _format_comparison(comparison: Comparison | None) -> Iterator[str]:
    if comparison is None:
        return
    yield f"Compared with {comparison.label}:"
    for difference in comparison.differences:
        indent = "    " if difference.path else "  "
        if difference.path:
            yield f"  * {difference.path}"
        yield f"{indent}expected: {difference.expected}"
        yield f"{indent}actual:   {difference.actual}"
    if comparison.omitted_count:
        yield f"  and {format_count(comparison.omitted_count, 'more difference')}"
