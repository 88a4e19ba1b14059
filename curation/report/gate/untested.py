"""The cases that replay could not test, grouped by cause."""

from collections import defaultdict
from dataclasses import dataclass

from curation._internal.text import format_count
from curation.evaluation.results import UNTESTED_STATUSES, EvalResults
from curation.report.gate.case_text import format_case_title
from curation.report.gate.changes import SIMULATED_LABEL, format_request
from curation.report.gate.failures import has_simulated_answer
from curation.report.gate.redaction import format_redacted_line


@dataclass(frozen=True)
class UntestedGroup:
    """A `title` with the status, case count and cause, and a line for each case. All text is redacted."""

    title: str
    cases: list[str]


def build_untested_groups(results: EvalResults) -> list[UntestedGroup]:
    """Return the cases of `results` that were not retested or not replayable, by cause, largest group first."""
    cases_by_cause: dict[tuple[str, str], dict[str, str]] = defaultdict(dict)
    for trial in results.trials:
        if trial.trajectory.ending in UNTESTED_STATUSES:
            cause = trial.trajectory.ending, format_redacted_line(trial.trajectory.error or "no cause was recorded")
            title = format_case_title(trial.case, format_request(results, trial.case))
            cases_by_cause[cause].setdefault(trial.case, title + f" [{SIMULATED_LABEL}]" * has_simulated_answer(trial))
    return [
        UntestedGroup(
            f"{status.replace('_', ' ').capitalize()} ({format_count(len(cases), 'case')}): {error}", [*cases.values()]
        )
        for (status, error), cases in sorted(cases_by_cause.items(), key=lambda item: -len(item[1]))
    ]
