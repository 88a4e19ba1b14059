"""The `golden_gate` fixture. Every pytest process loads this module, so the fixture imports what it needs.

A `lazy import` would not help: pytest reads every attribute of a plugin, which resolves it.
"""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import pytest

import curation

if TYPE_CHECKING:
    from curation.evaluation.api import Evaluation

SECTION_KEY = "golden_gate"


@pytest.fixture
def golden_gate(request: pytest.FixtureRequest) -> Callable[..., Evaluation]:
    """Return a function that takes the arguments of `curation.evaluate` and fails the test unless the gate passes.

    If the gate passes with crashed, unscored or untested trials, they are added to the report of the test in `request`.
    """
    from curation.privacy.outputs import redact_error
    from curation.report.gate.text import format_gate_summary, format_pass_caveats
    from curation.report.gate.verdict import format_headline

    def run_gate(*arguments: Any, **options: Any) -> Evaluation:
        try:
            evaluation: Evaluation = curation.evaluate(*arguments, **options)
        except curation.CurationError as error:
            raise pytest.fail.Exception(redact_error(error), pytrace=False) from None
        if evaluation.gate.verdict != "pass":
            summary = format_gate_summary(evaluation.results, evaluation.gate)
            pytest.fail(f"{summary}\nResults: {evaluation.path}", pytrace=False)
        if caveats := format_pass_caveats(evaluation.results, evaluation.gate):
            # Not a warning, which `-W error` would turn into a failure. Report sections also reach xdist's controller.
            lines = [format_headline(evaluation.gate), *caveats, f"Results: {evaluation.path}"]
            request.node.add_report_section("call", SECTION_KEY, "\n".join(lines))
        return evaluation

    return run_gate


def pytest_terminal_summary(terminalreporter: pytest.TerminalReporter) -> None:
    """Write the caveats of each passing gate to `terminalreporter`, at any verbosity."""
    for reports in terminalreporter.stats.values():
        for report in reports:
            if isinstance(report, pytest.TestReport) and report.when == "call":
                for _, text in report.get_sections(f"Captured {SECTION_KEY} "):
                    terminalreporter.section(f"golden_gate: {report.nodeid}", yellow=True)
                    terminalreporter.write_line(text)
