from xml.etree import ElementTree

import pytest

from curation.evaluation.gate.baseline import build_baseline
from curation.evaluation.gate.verdict import evaluate_gate
from curation.evaluation.results import Axis, CalibrationStatus, Call, CaseSummary, Score, Trajectory, UnansweredCall
from curation.report.gate.html import render_gate_report
from curation.report.gate.junit import render_gate_junit
from curation.report.gate.markdown import render_gate_markdown
from curation.report.gate.tables import build_gate_tables
from curation.report.gate.text import format_gate_lines, format_gate_summary
from tests.support.browser import chromium_page  # noqa: F401
from tests.support.results import build_results

INJECTION_PAYLOAD = (
    "<img src=x><script>document.title='run'</script> ]]> [a](http://localhost/) @all ``` \x1b[2J\x00\ud800\uffff"
)


def build_results_with_text(text, case_count=2, call_count=1):
    call = Call(name="book", arguments={"to": text}, result=text, status="planned")
    stop = UnansweredCall(name=text[:200], arguments={"to": text}, example_result=text)
    trajectory = Trajectory(ending="stopped", error=text, output=text, unanswered_call=stop, calls=[call] * call_count)
    results = build_results(a="F " * case_count, b="E " * case_count, trajectory=trajectory)
    scores = {"a": Score(status="failed", reason=text), "b": Score(status="errored", reason=text)}
    return results.model_copy(
        update={
            "notes": [text],
            "clusters": {"c0": text, "c1": text},
            "cases": {name: CaseSummary(prompt=text, digest="d", cluster_id="c0") for name in results.cases},
            "trials": [trial.model_copy(update={"scores": scores}) for trial in results.trials],
        }
    )


def test_lines_count_skipped_and_unscored_trials_and_end_with_verdict():
    calls = [Call(name="search", answered_by="approximate"), Call(name="book", status="planned")]
    results = build_results(
        a="F P P",
        b="S E E",
        trajectory=Trajectory(ending="stopped", calls=calls, unanswered_call=UnansweredCall(name="book")),
    )
    lines = format_gate_lines(results, evaluate_gate(results))
    text = "\n".join(lines)
    assert text.count("def stub_book") == 1
    for expected in (
        "1 trial that failed",
        "3 trials stopped",
        "6 tool calls: approximate 50%, no answer 50%",
        "curation baseline",
    ):
        assert expected in text
    assert [line.split(":")[0] for line in lines[-3:]] == ["Gate failed", "  a", "  b"]


def test_most_frequent_crash_errors_are_listed():
    results = build_results(a="F " * 6)
    for index, key in enumerate("abbcde"):
        crash = Trajectory(ending="crashed", error=f"KeyError: {key}")
        results.trials[index] = results.trials[index].model_copy(update={"trajectory": crash})
    lines = [line for line in format_gate_lines(results, evaluate_gate(results)) if line.startswith("Crashed")]
    assert (lines[0], lines[3:]) == (
        "Crashed: 2 trials with KeyError: b",
        ["Crashed: 2 more trials with other errors."],
    )
    assert "KeyError: b" in render_gate_markdown(results, evaluate_gate(results))


@pytest.mark.parametrize("trial_status", ["crashed", "outage", "not_run"])
def test_error_is_redacted_and_escaped_in_markdown(trial_status):
    error = "OSError: postgres://app:hunter2x9@db/main refused ann.lee@gmail.com <img src=x> [a](b)"
    results = build_results(a="F F", trajectory=Trajectory(ending=trial_status, error=error))
    markdown = render_gate_markdown(results, evaluate_gate(results))
    assert "OSError: postgres" in markdown
    assert [text for text in ("hunter2x9", "ann.lee", " <img", "[a](b)") if text in markdown] == []


def test_missing_axes_are_attributed_to_crashes_when_no_trial_finished():
    crashed_results = build_results(finished="F F", trajectory=Trajectory(ending="crashed"))
    report = evaluate_gate(crashed_results, build_baseline(build_results(finished="P P", latency="P P", cost="P P")))
    assert (report.verdict, report.reasons[1:]) == (
        "fail",
        ["No trial finished, so these have no score: latency, cost"],
    )


def test_axes_with_same_calibration_status_are_merged():
    results = build_results(**{f"axis{n}": "P" for n in range(12)})
    results.standings.update({axis.name: CalibrationStatus(status="uncalibrated", floor=0.6) for axis in results.axes})
    lines = [line for line in format_gate_lines(results, evaluate_gate(results)) if "uncalibrated" in line]
    assert lines == ["Judge of every judged axis: uncalibrated."]


def test_baseline_hint_is_omitted_for_configured_floor():
    results = build_results(Axis(name="a", min_rate=0.9), a="F P")
    assert "curation baseline" not in "\n".join(format_gate_lines(results, evaluate_gate(results)))


def test_passing_run_has_one_table_and_regression_adds_group_table():
    passing_results, regressed_results = build_results(a="PP " * 24), build_results(a="PP FF " * 12)
    assert [table.title for table in build_gate_tables(passing_results, evaluate_gate(passing_results))] == ["Axes"]
    tables = {
        table.title: table
        for table in build_gate_tables(
            regressed_results, evaluate_gate(regressed_results, build_baseline(passing_results))
        )
    }
    assert tables["Failure groups that got worse"].rows == [["Seats", "a", 1, 0]]
    assert list(tables) == ["Axes", "Rates by stratum", "Failure groups that got worse"]


def test_summary_starts_with_verdict_and_includes_judge_reason():
    results = build_results(flight_id="P F")
    summary = format_gate_summary(results, evaluate_gate(results))
    assert summary.startswith("Gate failed: booking@v1\n  flight_id: 1 of 2 trials failed")
    assert '"Request 1" (case-1): Friday is not Sunday' in summary


@pytest.mark.parametrize(
    "results",
    [
        build_results(),
        build_results(a="P"),
        build_results(a="F"),
        build_results(a="E"),
        build_results(Axis(name="a", gated=False), a="F", b="P"),
        build_results_with_text(INJECTION_PAYLOAD),
    ],
)
def test_junit_is_valid_and_matches_gate_verdict(results):
    report = evaluate_gate(results)
    suite = ElementTree.fromstring(render_gate_junit(results, report).encode())[0]
    failures, errors = (len(suite.findall(f"testcase/{tag}")) for tag in ("failure", "error"))
    assert (int(suite.get("failures")), int(suite.get("errors"))) == (failures, errors)
    assert ("fail" if failures else "inconclusive" if errors else "pass") == report.verdict
    assert report.set in render_gate_report(results, report)


def test_trace_text_is_escaped_in_terminal_and_markdown():
    results = build_results_with_text(INJECTION_PAYLOAD)
    report = evaluate_gate(results)
    markdown = render_gate_markdown(results, report)
    assert "\x1b" not in format_gate_summary(results, report) + markdown
    prose, stub = markdown.split("````python\n")
    assert stub.endswith("\n````\n")
    assert not any(active_markup in prose for active_markup in (" <img", "[a](", "@all", "http://"))


def test_report_sizes_are_bounded():
    results = build_results_with_text("長い<" * 2000, case_count=400, call_count=40)
    report = evaluate_gate(results)
    assert len(render_gate_markdown(results, report).encode()) < 65_536
    page = render_gate_report(results, report)
    assert len(page.encode()) < 5_000_000
    assert "of 400; the saved results hold them all" in page


def test_html_escapes_failure_details_and_fits_mobile_viewport(page):
    results = build_results_with_text(INJECTION_PAYLOAD)
    page.set_viewport_size({"width": 390, "height": 800})
    page.set_content(render_gate_report(results, evaluate_gate(results)))
    assert page.locator("h1").inner_text() == "Gate failed booking@v1"
    assert page.locator("img, script").count() == 0
    details_text = page.locator("#failures details[open] dl").inner_text()
    assert all(part in details_text for part in ("Request", "Why it failed", "book", "Output", "<img src=x>"))
    assert page.evaluate("document.documentElement.scrollWidth") <= 390
