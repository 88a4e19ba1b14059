"""Render a gate report as JUnit XML."""

import re
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from curation._internal.text import sanitize_text
from curation.evaluation.gate.case_findings import describe_case_findings
from curation.evaluation.gate.report import GateReport
from curation.evaluation.results import EvalResults
from curation.report.gate.case_text import (
    format_axis_failures,
    format_case_details,
    format_case_heading,
    format_case_title,
)
from curation.report.gate.changes import build_change_groups
from curation.report.gate.redaction import format_redacted_line
from curation.report.gate.text import format_gate_lines
from curation.report.gate.verdict import ACCEPT_HINT

MAX_FAILURES = 50
TAG_BY_VERDICT = {"fail": "failure", "inconclusive": "error", "not_gated": "skipped"}
TAG_BY_CASE_STATUS = {"regressed": "failure", "changed": "failure", "unconfirmed": "error", "unanswered": "error"}
_INVALID_XML_PATTERN = re.compile("[\ud800-\udfff\ufffe\uffff]")


def render_gate_junit(results: EvalResults, report: GateReport) -> str:
    """Return JUnit XML for `results`, with one test case per axis and per changed case of `report`.

    It contains a failure or an error if and only if the gate did not pass.
    """
    root = Element("testsuites")
    suite = SubElement(root, "testsuite", name=report.set, timestamp=f"{results.created_at:%Y-%m-%dT%H:%M:%S}")
    _add_changed_cases(suite, results, report)
    _add_axes(suite, results, report)
    _add_run_reasons(suite, report)
    count_paths = {"tests": "testcase", "failures": "*/failure", "errors": "*/error", "skipped": "*/skipped"}
    for attribute, path in count_paths.items():
        suite.attrib[attribute] = root.attrib[attribute] = str(len(suite.findall(path)))
    SubElement(suite, "system-out").text = "\n".join(format_gate_lines(results, report))
    indent(root)
    xml = _INVALID_XML_PATTERN.sub("\ufffd", sanitize_text(tostring(root, encoding="unicode")))
    return f'<?xml version="1.0" encoding="utf-8"?>\n{xml}\n'


def _add_changed_cases(suite: Element, results: EvalResults, report: GateReport) -> None:
    for group in build_change_groups(results, report):
        for case in group.cases:
            name = format_case_title(case.name, case.request)
            test_case = SubElement(suite, "testcase", classname=f"{report.set}.cases", name=name)
            lines = [format_case_heading(case), *format_case_details(case)]
            if tag := TAG_BY_CASE_STATUS.get(case.status):
                message = f"[{', '.join(case.labels)}] " + "; ".join(
                    f"{axis.name}: {axis.counts}" for axis in case.axes
                )
                SubElement(test_case, tag, message=message).text = "\n".join([*lines, ACCEPT_HINT])
            else:
                SubElement(test_case, "system-out").text = "\n".join(lines)


def _add_axes(suite: Element, results: EvalResults, report: GateReport) -> None:
    for name, axis in report.axes.items():
        test_case = SubElement(suite, "testcase", classname=report.set, name=name)
        if tag := TAG_BY_VERDICT.get(axis.verdict):
            reasons = list(map(format_redacted_line, axis.reasons))
            outcome = SubElement(test_case, tag, message="; ".join(reasons) or "Not gated")
            outcome.text = "\n".join([*reasons, *format_axis_failures(results, report, name, MAX_FAILURES)])
        rate = "No rate" if axis.rate is None else f"Rate {axis.rate:.3f} (95%: {axis.low:.3f} to {axis.high:.3f})"
        SubElement(test_case, "system-out").text = f"{rate}, {axis.scored} of {axis.total} trials scored"


def _add_run_reasons(suite: Element, report: GateReport) -> None:
    """Add a test case for the reasons that belong to no axis and no case, such as an empty set."""
    covered_reasons = {reason for axis in report.axes.values() for reason in axis.reasons}
    for verdict in ("fail", "inconclusive"):
        covered_reasons.update(reason for _, reason in describe_case_findings(report.cases, verdict))
    if reasons := [format_redacted_line(reason) for reason in report.reasons if reason not in covered_reasons]:
        test_case = SubElement(suite, "testcase", classname=report.set, name="(the run as a whole)")
        SubElement(test_case, "error", message="; ".join(reasons))
