"""The wording of the verdict, its reasons and the next steps."""

from curation._internal.text import format_single_line
from curation.evaluation.gate.report import GateReport
from curation.report.gate.redaction import format_redacted_line

ACCEPT_HINT = "To accept a change: `curation baseline --case NAME` (repeatable). To accept all: `curation baseline`"


def format_headline(report: GateReport) -> str:
    """Return a line with the verdict and set name of `report`."""
    outcome = {"pass": "passed", "fail": "failed", "inconclusive": "inconclusive"}[report.verdict]
    return f"Gate {outcome}: {format_single_line(report.set)}"


def format_reasons(report: GateReport) -> list[str]:
    """Return a redacted line for each reason of `report`."""
    return list(map(format_redacted_line, report.reasons))


def format_hints(report: GateReport) -> list[str]:
    """Return a line on accepting the run as the baseline, if that would resolve a finding of `report`."""
    hints = []
    if any(case.status != "flaky" for case in report.cases):
        hints.append(ACCEPT_HINT)
    if any(axis.verdict == "fail" and axis.floor_is_default for axis in report.axes.values()):
        hints.append(
            "A mined set is made of failures, so it may start below the default floors. "
            "To gate on regressions from this run instead, accept it: `curation baseline`"
        )
    return hints
