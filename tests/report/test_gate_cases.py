import html
import re
from xml.etree import ElementTree

import pytest

from curation.evaluation.gate.baseline import build_baseline
from curation.evaluation.gate.report import AxisChange, CaseChange
from curation.evaluation.gate.verdict import evaluate_gate
from curation.evaluation.results import Axis, Behavior, Call, Score, Trajectory, UnansweredCall, Write
from curation.report.gate.html import render_gate_report
from curation.report.gate.junit import render_gate_junit
from curation.report.gate.markdown import render_gate_markdown
from curation.report.gate.text import format_gate_lines, format_gate_summary
from tests.support.browser import chromium_page  # noqa: F401
from tests.support.results import build_results

SECRET_TEXT = "postgres://app:hunter2x9@db/main refused ann.lee@gmail.com"
RENDERERS = {
    "terminal": lambda *run: "\n".join(format_gate_lines(*run)),
    "pytest": format_gate_summary,
    "markdown": lambda *run: re.sub(r"\\(?=\W|_)|\u200b", "", render_gate_markdown(*run)),
    "junit": lambda *run: html.unescape(render_gate_junit(*run)),
    "html": lambda *run: html.unescape(re.sub(r"(?s)<style>.*</style>|<[^>]+>", "", render_gate_report(*run))),
}


@pytest.fixture(params=RENDERERS)
def render(request):
    return RENDERERS[request.param]


def update_trial(results, index, **fields):
    results.trials[index] = results.trials[index].model_copy(update=fields)


def update_case(results, name, **fields):
    results.cases[name] = results.cases[name].model_copy(update=fields)


def build_report(results, status="regressed", **fields):
    axes = [AxisChange(axis=results.axes[0].name, before=(1, 1), after=(0, 1))]
    cases = [CaseChange(name=name, status=status, axes=axes, **fields) for name in results.cases]
    return evaluate_gate(results).model_copy(update={"cases": cases})


def build_mixed_run():
    """Return results and a report with two flaky cases, then a regressed one, then 30 improved ones."""
    results = build_results(a="PPF PFF FFF " + "PPP " * 30)
    rerun = results.trials[8]
    results.reruns.extend(rerun.model_copy(update={"repeat": repeat}) for repeat in range(3, 9))
    return results, evaluate_gate(results, build_baseline(build_results(a="PPP " * 3 + "FFF " * 30)))


def test_every_changed_case_is_listed_with_confirmed_first(render):
    text = render(*build_mixed_run())
    assert all(f"Request {index}" in text and f"booking@v1 --case case-{index}" in text for index in range(33))
    assert text.index("Request 2") < text.index("Request 1") < text.index("Request 0") < text.index("Request 3")
    assert "passed 3/3 in the baseline, 0/3 now, 0/6 in reruns" in text
    assert "curation baseline --case NAME" in text


def test_only_the_large_drop_is_marked_and_the_verdict_is_last():
    results, report = build_mixed_run()
    lines = format_gate_lines(results, report)
    assert {'  [flaky, large drop] "Request 1" (case-1)', '  [flaky] "Request 0" (case-0)'} <= set(lines)
    assert "In the saved results: trials with repeat 0 to 2; reruns with repeat 3 to 8." in "\n".join(lines)
    assert lines[-1 - len(report.reasons)] == "Gate failed: booking@v1"


def test_axes_that_fail_alike_are_listed_together():
    results = build_results(a="F", b="F")
    summary = format_gate_summary(results, evaluate_gate(results, build_baseline(build_results(a="P", b="P"))))
    assert "a, b: passed 1/1 in the baseline, 0/1 now" in summary and summary.count("Friday") == 1


def test_junit_case_is_red_only_if_it_fails_the_gate():
    suite = ElementTree.fromstring(render_gate_junit(*build_mixed_run()))[0]
    assert len(suite.findall("testcase")) == 34
    assert [case.get("name") for case in suite.findall("testcase[failure]")] == ['"Request 2" (case-2)', "a"]
    assert suite.get("errors") == "0"


def test_difference_from_baseline_reads_as_changed(render):
    results = build_results(actions="F")
    expected, actual = ([{"name": "refund", "arguments": {"amount": amount}}] for amount in (40, 4000))
    score = Score(status="failed", reference="baseline", expected=expected, actual=actual)
    update_trial(results, 0, scores={"actions": score})
    text = render(results, build_report(results, "changed"))
    assert "No reason given" not in text
    assert re.search(
        r"(?is)repeat 0,? changed.*baseline's behavior.*refund\.amount\s+expected:? ?40\s+actual:? *4000", text
    )


@pytest.mark.parametrize(
    ("expected_output", "baseline_amount", "label", "expected_value"),
    [
        ("Reviewed answer", 40, "the reviewer's expected output", "Reviewed answer"),
        (None, 40, "the baseline's behavior", "refund.amount"),
        (None, 4000, "production's output, which may be wrong", "Production answer"),
    ],
)
def test_judged_case_shows_the_reason_and_the_best_reference(
    render, expected_output, baseline_amount, label, expected_value
):
    results = build_results(
        Axis(name="tone", kind="judge"), tone="F", trajectory=Trajectory(ending="finished", output="No")
    )
    baseline, behavior = (
        Behavior(writes=[Write(name="refund", arguments={"amount": amount})]) for amount in (baseline_amount, 4000)
    )
    update_trial(results, 0, behavior=behavior)
    update_case(results, "case-0", expected_output=expected_output, recorded_output="Production answer")
    text = render(results, build_report(results, baseline_behavior=baseline))
    assert all(part in text for part in ("Friday is not Sunday", f"Compared with {label}", expected_value))


def test_case_that_now_stops_shows_its_call(render):
    trajectory = Trajectory(ending="stopped", unanswered_call=UnansweredCall(name="lookup", arguments={"id": 7}))
    results = build_results(finished="E", trajectory=trajectory)
    report = evaluate_gate(results, build_baseline(build_results(finished="P")))
    assert re.search(r'Repeat 0,? stopped: no answer for lookup with \{"id": 7\}', render(results, report))


def test_simulated_answers_and_rerun_costs_are_reported(render):
    calls = [Call(name="search", answered_by=source) for source in ("recording",) * 3 + ("simulator",)]
    results = build_results(a="F", trajectory=Trajectory(ending="finished", calls=calls, cost_usd=1))
    results.reruns.extend([results.trials[0]] * 2)
    text = render(results, build_report(results))
    assert "4 tool calls: recording 75%, simulator 25%" in text and "simulated answers" in text
    assert "2 reruns of 1 case; judge judge; the agent cost $3.00; reruns account for $2.00" in text


def test_untested_cases_are_grouped_by_cause_and_are_not_unscored(render):
    results = build_results(a="E E E P").model_copy(update={"unexercised_agents": ["billing"]})
    for index in (0, 1):
        update_trial(results, index, trajectory=Trajectory(ending="not_retested", error="refund raised KeyError"))
    update_trial(results, 2, trajectory=Trajectory(ending="not_replayable", error="the image was not kept"))
    text = render(results, evaluate_gate(results))
    assert re.search(
        r"(?s)Not retested \(2 cases\): refund raised KeyError.*Request 0.*Request 1.*Not replayable \(1 case\)", text
    )
    assert "Unscored" not in text
    assert re.search("agent billing .* `live`", text)


def test_private_values_are_redacted_everywhere(render):
    stop = UnansweredCall(name="lookup", arguments={"url": SECRET_TEXT}, example_result=SECRET_TEXT)
    calls = [Call(name="lookup", arguments={"url": SECRET_TEXT}, result=SECRET_TEXT)]
    trajectory = Trajectory(ending="crashed", error=SECRET_TEXT, output=SECRET_TEXT, calls=calls, unanswered_call=stop)
    results = build_results(a="F F", trajectory=trajectory)
    update_trial(results, 0, scores={"a": Score(status="failed", reason=SECRET_TEXT, expected="x", actual=SECRET_TEXT)})
    update_trial(results, 1, trajectory=Trajectory(ending="not_retested", error=SECRET_TEXT))
    update_case(results, "case-0", prompt=SECRET_TEXT)
    for report in (evaluate_gate(results), build_report(results)):
        text = render(results, report)
        assert "postgres" in text and "hunter2x9" not in text and "ann.lee" not in text


def test_case_name_is_one_shell_argument():
    results = build_results(a="F")
    name = "it's $(x)\n::y"
    results.cases[name] = results.cases.pop("case-0")
    update_trial(results, 0, case=name)
    assert "--case 'it'\"'\"'s $(x)\ufffd::y'" in format_gate_summary(results, build_report(results))


@pytest.mark.parametrize("case_count", [400, 2000])
def test_markdown_over_the_limit_names_cases_first_and_counts_the_missing(case_count):
    results = build_results(a="F " * case_count)
    markdown = render_gate_markdown(results, build_report(results))
    assert len(markdown.encode()) < 65_536
    notice = next(line for line in markdown.splitlines() if line.startswith("> Shortened"))
    missing_counts = {
        name: int(count.replace(",", "")) for name, count in re.findall(r"(?:Missing|;) (.*?): ([\d,]+)", notice)
    }
    assert markdown.count("**regressed**") + missing_counts.get("cases that got worse", 0) == case_count
    assert markdown.count("Run again") + missing_counts["details of cases that got worse"] == case_count
    assert ("cases that got worse" in missing_counts) == (case_count == 2000) and "--html" in notice


def test_verdicts_changes_and_new_cases_fit_390_pixels_with_long_names(page):
    axis_name = "expected.delivery_address_verification_status"
    baseline = build_baseline(build_results(**{axis_name: "PP " * 8, "judged": "PP " * 8}))
    results = build_results(**{axis_name: "FF " * 12, "judged": "EE " * 12})
    results.clusters["c0"] = "x" * 150
    page.set_viewport_size({"width": 390, "height": 800})
    page.set_content(render_gate_report(results, evaluate_gate(results, baseline)))
    assert page.locator("#axes .verdict").all_inner_texts() == ["fail", "inconclusive"]
    assert page.locator("#axes .change").first.inner_text() == "-1.000"
    assert page.locator("#new summary").count() == 2
    boxes = [item.bounding_box() for item in page.locator("h1 .verdict, #axes .verdict, #axes .change").all()]
    assert all(box["x"] >= 0 and box["x"] + box["width"] <= 390 for box in boxes)
    assert page.evaluate(
        "[document.documentElement, ...document.querySelectorAll('.card')].every(e => e.scrollWidth <= e.clientWidth)"
    )


def test_html_lists_failed_axes_first():
    results = build_results(first_passed="P " * 12, only_failed="F " * 12, last_passed="P " * 12)
    axes_html = render_gate_report(results, evaluate_gate(results)).partition('<table class="axes">')[2]
    assert axes_html.index("only_failed") < axes_html.index("first_passed") < axes_html.index("last_passed")


def test_html_links_open_trials_and_the_change_fits_a_phone(page, tmp_path, monkeypatch):
    monkeypatch.setattr("curation.report.gate.html.MAX_TRIAL_BYTES", 5000)
    path = tmp_path / "gate.html"
    path.write_text(render_gate_report(*build_mixed_run()), encoding="utf-8")
    page.set_viewport_size({"width": 390, "height": 800})
    page.goto(path.as_uri())
    assert page.evaluate("[...document.links].every(link => document.getElementById(link.hash.slice(1)))")
    assert page.evaluate(
        "[document.documentElement, document.querySelector('#axes .card')].every(e => e.scrollWidth <= e.clientWidth)"
    )
    assert page.locator("#axes .change").is_visible() and page.locator("#axes .verdict").is_visible()
    page.get_by_role("link", name="rerun 3, failed").click()
    assert "Friday is not Sunday" in page.locator("#trials details[open]").inner_text()
