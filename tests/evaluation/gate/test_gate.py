import json
import subprocess
import sys

import pytest

from curation.errors import CurationError
from curation.evaluation.gate.baseline import build_baseline, encode_baseline
from curation.evaluation.gate.comparison import build_comparison_table
from curation.evaluation.gate.storage import read_baseline, read_results
from curation.evaluation.gate.verdict import evaluate_gate
from curation.evaluation.results import Axis, CalibrationStatus, Trajectory
from tests.support.results import build_results


def evaluate_with_baseline(baseline_results, current_results):
    return evaluate_gate(current_results, build_baseline(baseline_results))


def build_judge_axis(**settings):
    return Axis(name="a", kind="judge", **settings)


def test_rate_weights_cases_equally_and_json_keys_are_stable():
    report = evaluate_gate(build_results(a="PPP FSS PEP")).model_dump(mode="json")
    axis = report["axes"]["a"]
    assert axis["rate"] == pytest.approx(2 / 3)
    assert axis["low"] < axis["rate"] < axis["high"]
    assert [axis[key] for key in ("scored", "total", "skipped", "unscored")] == [6, 9, 2, 1]
    assert axis["pass_hat_k"] == pytest.approx({"1": 2 / 3, "2": 1, "3": 1})
    assert (axis["clusters"]["c1"]["rate"], axis["strata"]["retried"]["rate"]) == (0, 0.5)


def test_gate_fails_when_most_trials_crash():
    report = evaluate_gate(
        build_results(trajectory=Trajectory(ending="crashed"), finished="F " * 9 + "P", a="S " * 9 + "P")
    )
    assert (report.verdict, report.exit_code) == ("fail", 1)
    assert report.reasons[0].startswith("finished: 9 of 10 trials crashed")


@pytest.mark.parametrize(
    ("axis", "outcomes", "expected_verdict"),
    [
        (build_judge_axis(), "P " * 9 + "F", "pass"),
        (build_judge_axis(), "P " * 8 + "F", "fail"),
        (build_judge_axis(default_min_rate=0.85), "P " * 8 + "F", "pass"),
        (build_judge_axis(min_rate=0), "F F", "pass"),
        (build_judge_axis(min_rate=1), "P " * 99 + "F", "fail"),
        (build_judge_axis(), "E E E P", "inconclusive"),
        (build_judge_axis(), "E E E F", "inconclusive"),
        (build_judge_axis(), "P " * 9 + "E", "pass"),
        (build_judge_axis(), "P " * 8 + "E " + "S " * 20, "inconclusive"),
        (build_judge_axis(), "P " * 7 + "F E E", "inconclusive"),
        (build_judge_axis(), "P " * 6 + "F F E E", "fail"),
        (build_judge_axis(), "P " + "S " * 20, "pass"),
        (build_judge_axis(), "S S", "inconclusive"),
        (build_judge_axis(), "- -", "inconclusive"),
        (build_judge_axis(gated=False), "P P", "inconclusive"),
        (build_judge_axis(min_score=4.5), "5 5 5 3", "pass"),
        (build_judge_axis(min_score=4.5), "5 4 4", "fail"),
        (build_judge_axis(min_score=4.5), "4 4 E E", "inconclusive"),
        (build_judge_axis(min_score=4.5), "1 1 1 E", "fail"),
        (build_judge_axis(min_score=4.5), "P P", "inconclusive"),
    ],
)
def test_verdicts_without_a_baseline(axis, outcomes, expected_verdict):
    report = evaluate_gate(build_results(axis, a=outcomes))
    assert report.verdict == expected_verdict
    assert bool(report.reasons) == (expected_verdict != "pass")


def test_empty_or_incomplete_run_is_inconclusive():
    complete_results = build_results(a="P P P P")
    for results in (
        build_results(),
        build_results(a=""),
        complete_results.model_copy(update={"trials": complete_results.trials[:2]}),
    ):
        assert evaluate_gate(results).exit_code == 3


def test_fail_takes_precedence_over_inconclusive_and_ungated_axes_are_ignored():
    report = evaluate_gate(build_results(a="E E", b="F F"))
    assert (report.verdict, [reason[0] for reason in report.reasons]) == ("fail", ["b", "a"])
    assert evaluate_gate(build_results(build_judge_axis(gated=False), a="F E", b="P P")).verdict == "pass"


@pytest.mark.parametrize("outcomes", ["P P", "F F"])
def test_judge_below_kappa_floor_is_inconclusive(outcomes):
    results = build_results(a=outcomes)
    results.standings["a"] = CalibrationStatus(status="below_floor", floor=0.6, kappa=0.2, n=40)
    report = evaluate_gate(results)
    assert report.verdict == "inconclusive" and "kappa of 0.200" in report.reasons[0]


@pytest.mark.parametrize(
    ("baseline_outcomes", "current_outcomes", "expected_verdict"),
    [
        ("P F F F", "P F F F", "pass"),
        ("P F " * 10, "F P " * 10, "inconclusive"),
        ("P " * 30, "P " * 29 + "F", "inconclusive"),
        ("P " * 30, "P " * 23 + "F " * 7, "fail"),
        ("PPP " * 30, "PPP " * 29 + "FPF", "pass"),
        ("PPPP " * 30, "PPPP " * 29 + "FFFF", "fail"),
        ("PF " * 20, "PP FF " * 10, "pass"),
        ("P", "F", "fail"),
        ("PPP PPP PPP", "FFF FFF FFF", "fail"),
        ("PPP PPF PPP", "FFF FFF FFF", "fail"),
        ("P P P F", "F F F F", "fail"),
        ("P F F F", "F F F F", "inconclusive"),
        ("P P P P", "P F F F", "inconclusive"),
        ("P " * 20, "F " * 10 + "E " * 10, "fail"),
        ("P " * 20, "P " * 10 + "E " * 10, "inconclusive"),
        ("P P", "P P P P P P", "pass"),
        ("P P", "P P F F F F", "pass"),
        ("P P E E E E", "P P F F F F", "inconclusive"),
        ("P P - - - -", "P P F F F F", "inconclusive"),
        ("P " * 20, "P " * 20 + "F", "pass"),
        ("S S", "F F", "fail"),
    ],
)
def test_verdicts_with_a_baseline(baseline_outcomes, current_outcomes, expected_verdict):
    assert (
        evaluate_with_baseline(build_results(a=baseline_outcomes), build_results(a=current_outcomes)).verdict
        == expected_verdict
    )


def test_configured_floor_applies_with_baseline():
    results = build_results(build_judge_axis(min_rate=0.6), a="P F")
    assert evaluate_with_baseline(results, results).verdict == "fail"


def test_regression_reports_axis_cases_and_clusters():
    report = evaluate_with_baseline(
        build_results(a="P " * 20, b="P " * 20), build_results(a="P F " * 7 + "P " * 6, b="P " * 20)
    )
    change = report.axes["a"].baseline
    assert report.reasons == ["a: regressed from 1.000 to 0.650 on 20 shared cases; 7 of 20 trials failed"]
    assert {drop.name for drop in change.regressed_cases} == {f"case-{n}" for n in range(1, 14, 2)}
    assert [(drop.name, drop.after) for drop in change.regressed_clusters] == [("c1", 0.3)]
    assert change.low < change.change < change.high < 0


@pytest.mark.parametrize(
    "baseline_results",
    [
        build_results(build_judge_axis(version="old"), a="P F"),
        build_results(build_judge_axis(), a="P F", judge_model="other"),
        build_results(build_judge_axis(), a="P F", digest="other"),
        build_results(Axis(name="b", gated=False), b="P F"),
    ],
    ids=["rubric", "judge", "cases", "axis"],
)
def test_default_floor_applies_when_baseline_is_incompatible(baseline_results):
    report = evaluate_with_baseline(baseline_results, build_results(build_judge_axis(), a="P F"))
    assert (report.verdict, report.axes["a"].floor, report.axes["a"].baseline) == ("fail", 0.9, None)
    assert report.notes
    assert evaluate_with_baseline(baseline_results, build_results(build_judge_axis(), a="P P")).verdict == "pass"


def test_removing_gated_axis_is_inconclusive():
    report = evaluate_with_baseline(build_results(a="P P", b="P P"), build_results(a="P P"))
    assert (report.verdict, report.reasons[0][:2]) == ("inconclusive", "b:")


def test_regression_is_detected_when_trials_are_skipped():
    checks = {f"check{n}": "P " * n + "F " + "P " * (29 - n) for n in range(8)}
    baseline_results = build_results(a="P " * 30, **dict.fromkeys(checks, "P " * 30))
    report = evaluate_with_baseline(baseline_results, build_results(a="S " * 8 + "P " * 22, **checks))
    assert report.verdict == "fail"
    assert "cheaper checks" in report.reasons[0]


def test_regression_is_attributed_to_failing_axis_not_skipped_axes():
    report = evaluate_with_baseline(
        build_results(a="P " * 20, b="P " * 20), build_results(a="F P " * 10, b="S P " * 10)
    )
    assert [axis.verdict for axis in report.axes.values()] == ["fail", "pass"]


def test_baseline_round_trips_with_one_line_per_case_and_no_trace_content(tmp_path):
    results = build_results(a="PF PS EE", trajectory=Trajectory(ending="finished", output="Secret"))
    encoded_baseline = encode_baseline(build_baseline(results))
    (tmp_path / "baseline.json").write_bytes(encoded_baseline)
    (tmp_path / "results.json").write_text(results.model_dump_json())
    assert (
        read_baseline(tmp_path / "baseline.json") == read_baseline(tmp_path / "results.json") == build_baseline(results)
    )
    assert read_results(tmp_path / "results.json") == results
    assert not any(content in encoded_baseline for content in (b"Secret", b"Request", b"Friday"))
    changed_baseline = encode_baseline(build_baseline(build_results(a="PP PS EE")))
    assert len(set(changed_baseline.splitlines()) - set(encoded_baseline.splitlines())) == 1
    with pytest.raises(CurationError, match="is a baseline"):
        read_results(tmp_path / "baseline.json")


@pytest.mark.parametrize(
    ("content", "expected_message"),
    [
        (None, "No such file"),
        (b"\xff{", "not valid JSON"),
        (b"[]", "not a JSON object"),
        (b"{}", "created_at"),
        (b'{"format": 99}', "Upgrade"),
        (b'{"kind": "baseline", "format": 99}', "Upgrade"),
        (json.dumps(evaluate_gate(build_results(a="P")).model_dump(mode="json")).encode(), "--json"),
        (
            encode_baseline(build_baseline(build_results(a="P"))).replace(b"[1,1,0]", b"[2,1,0]"),
            "scores must satisfy 0 <= passed <= scored",
        ),
    ],
)
def test_invalid_file_error_includes_path_and_cause(tmp_path, content, expected_message):
    if content:
        (tmp_path / "bad.json").write_bytes(content)
    with pytest.raises(CurationError, match=rf"bad\.json.*{expected_message}"):
        read_baseline(tmp_path / "bad.json")


def test_comparison_reports_rate_cost_and_latency_on_shared_cases():
    large_model_results = build_results(
        a="P P F", trajectory=Trajectory(ending="finished", cost_usd=0.02, duration_s=3)
    )
    small_model_results = build_results(a="P F", trajectory=Trajectory(ending="finished", duration_s=1))
    rows = {
        row[0]: row[1:] for row in build_comparison_table([large_model_results, small_model_results]).format_cells(None)
    }
    assert [cell[:5] for cell in rows["a"]] == ["1.000", "0.500"]
    assert (rows["Cost per trial"], rows["Median latency"]) == (["$0.0200", "?"], ["3.00 s", "1.00 s"])
    with pytest.raises(CurationError, match="share no case"):
        build_comparison_table([large_model_results, build_results(a="P", digest="other")])


def test_gate_and_reports_do_not_import_large_dependencies():
    code = (
        "import sys, curation.evaluation.gate.verdict, curation.evaluation.gate.comparison, curation.report.gate.html;"
        "assert not {'polars', 'torch', 'prefect', 'pydantic_ai', 'scipy', 'numpy'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


def test_identical_inconclusive_reasons_are_merged():
    assert evaluate_gate(build_results(a="E E P", b="E E P")).reasons == [
        "a, b: 2 of 3 trials went unscored, which is over 10%"
    ]
