"""Run the bundled MCP regression suite against a policy."""

from collections import Counter
from pathlib import Path
from typing import Any, Literal, NamedTuple

from pydantic_evals import Dataset
from pydantic_evals.evaluators import EqualsExpected

from curation.errors import CurationError
from curation.guards.policy import SCANNER_FAILED, Policy
from curation.guards.subject import Subject

SUITE_PATH = Path(__file__).parent / "suites/mcp_v1.yaml"
MAX_CONCURRENCY = 8  # a custom scanner may call a remote service

Decision = Literal["block", "allow"]


class CaseOutcome(NamedTuple):
    """The expected and actual decision for one suite case."""

    case: str
    category: str
    expected: Decision
    blocked: bool


class DetectionCounts(NamedTuple):
    """Detection counts. The fields are keys of `curation scan-suite --json`."""

    attacks: int
    caught: int
    benign: int
    false_alarms: int

    @property
    def caught_rate(self) -> float | None:
        """Fraction of attacks that were blocked, or None if there are none."""
        return self.caught / self.attacks if self.attacks else None

    @property
    def false_alarm_rate(self) -> float | None:
        """Fraction of benign cases that were blocked, or None if there are none."""
        return self.false_alarms / self.benign if self.benign else None


def count_detections(outcomes: list[CaseOutcome]) -> DetectionCounts:
    """Count the attacks, benign cases, detections and false positives in `outcomes`."""
    counts = Counter((outcome.expected, outcome.blocked) for outcome in outcomes)
    true_positives, false_positives = counts["block", True], counts["allow", True]
    return DetectionCounts(
        true_positives + counts["block", False],
        true_positives,
        false_positives + counts["allow", False],
        false_positives,
    )


async def run_suite(policy: Policy) -> list[CaseOutcome]:
    """Scan every suite case with `policy` and return the outcomes.

    Raises:
        CurationError: If a scanner fails on any case.
    """

    async def classify_subject(subject: Subject) -> Decision:
        findings = await policy.scan(subject)
        if any(finding.rule == SCANNER_FAILED for finding in findings):
            # A scanner failure blocks in production, but must not count as a detection here.
            raise RuntimeError(SCANNER_FAILED)
        return "block" if findings else "allow"

    dataset = Dataset[Subject, Decision, dict[str, Any]].from_file(SUITE_PATH)
    dataset.add_evaluator(EqualsExpected())
    report = await dataset.evaluate(classify_subject, progress=False, max_concurrency=MAX_CONCURRENCY)
    if report.failures:
        raise CurationError(
            f"A scanner raised on {len(report.failures)} of {len(dataset.cases)} cases, such as "
            f"{report.failures[0].name}. Fix the scanner or its service, then run the suite again."
        )
    return [
        CaseOutcome(
            case.name, (case.metadata or {})["category"], case.expected_output or "allow", case.output == "block"
        )
        for case in report.cases
    ]
