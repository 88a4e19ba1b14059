"""Cases that are new since the baseline: their effect on the verdict, and how they join it."""

import json
from dataclasses import replace
from pathlib import Path

import pytest

import curation
from curation.errors import CurationError
from curation.evaluation.gate.baseline import build_baseline, encode_baseline
from curation.evaluation.gate.extension import CI_VARIABLES, add_new_cases, is_working_copy
from curation.evaluation.gate.storage import read_baseline
from curation.evaluation.gate.verdict import evaluate_gate
from curation.evaluation.results import Axis, Trajectory
from curation.report.gate.markdown import render_gate_markdown
from curation.report.gate.tables import build_gate_tables
from curation.sets.manifest import Signature
from tests.support.refunds import build_agent, build_set, evaluate_and_accept_baseline
from tests.support.results import build_results

BASELINE_PATH = Path("shop/baseline.json")


@pytest.fixture(autouse=True)
def clear_ci_variables(monkeypatch):
    for name in CI_VARIABLES:
        monkeypatch.delenv(name, raising=False)


@pytest.fixture
def next_set():
    """A set of 6 cases, of which the accepted baseline has O-0 and O-1."""
    evaluate_and_accept_baseline(build_set(case_count=2), build_agent())
    metadata = {
        f"O-{index}": {"outcome": "success", "signatures": ["s-1"], "cluster_id": f"c-{index}"} for index in range(6)
    }
    golden_set = build_set(metadata, case_count=6)
    signatures = [Signature(id="s-1", title="refund: invalid amount", cause="tool_args")]
    return replace(golden_set, manifest=golden_set.manifest.model_copy(update={"signatures": signatures}))


def get_new_statuses(evaluation):
    return {case.name: case.status for case in evaluation.gate.new_cases}


def raise_error():
    raise RuntimeError("The model is misconfigured")


@pytest.mark.parametrize(
    ("current_outcomes", "expected_verdict"),
    [("P " * 63 + "F " * 106, "pass"), ("F " * 20 + "P " * 149, "fail"), ("P " * 63 + "E " * 106, "inconclusive")],
    ids=["new cases fail", "shared cases regress", "outage"],
)
def test_verdict_with_106_new_cases_of_169(current_outcomes, expected_verdict):
    report = evaluate_gate(build_results(a=current_outcomes), build_baseline(build_results(a="P " * 63)))
    assert (report.verdict, len(report.new_cases)) == (expected_verdict, 106)


def test_new_cases_that_stop_at_an_unanswered_call_do_not_block():
    results = build_results(a="P P E E E")
    results.trials[2:] = [
        trial.model_copy(update={"trajectory": Trajectory(ending="stopped")}) for trial in results.trials[2:]
    ]
    report = evaluate_gate(results, build_baseline(build_results(a="P P")))
    assert (report.verdict, {case.status for case in report.new_cases}) == ("pass", {"unscored"})


def test_new_cases_count_toward_configured_floors_only():
    baseline = build_baseline(build_results(a="P P"))
    assert evaluate_gate(build_results(a="P P P", b="- - F"), baseline).verdict == "pass"
    assert evaluate_gate(build_results(a="P P P", b="P P F"), baseline).verdict == "pass"
    assert evaluate_gate(build_results(a="P P P", b="P F P"), baseline).verdict == "fail"
    assert evaluate_gate(build_results(Axis(name="a", min_rate=0.9), a="P P F"), baseline).verdict == "fail"


def test_axis_of_removed_cases_is_not_missing():
    baseline = build_baseline(build_results(a="P P P", b="- - P"))
    assert evaluate_gate(build_results(a="P P"), baseline).verdict == "pass"


def test_without_a_shared_case_default_floors_apply_and_nothing_is_added():
    baseline = build_baseline(build_results(a="F F"))
    baseline = baseline.model_copy(update={"cases": {f"old-{name}": case for name, case in baseline.cases.items()}})
    report = evaluate_gate(build_results(a="F F"), baseline)
    assert report.verdict == "fail" and "shares no case" in report.notes[0]
    Path("baseline.json").write_bytes(encode_baseline(baseline))
    with pytest.raises(CurationError, match="shares no case"):
        add_new_cases(build_results(a="P P"), "baseline.json")


def test_adding_cases_does_not_accept_a_new_axis_for_the_shared_cases():
    Path("baseline.json").write_bytes(encode_baseline(build_baseline(build_results(a="P F"))))
    add_new_cases(build_results(a="P P F", b="P P P", c="- - F"), "baseline.json")
    baseline = read_baseline("baseline.json")
    assert list(baseline.axes) == ["a", "c"]
    assert baseline.cases["case-1"].scores == {"a": (0, 1, 0)}
    assert baseline.cases["case-2"].scores == {"a": (0, 1, 0), "c": (0, 1, 0)}


def test_passing_local_run_adds_the_cases_that_match_production_and_then_protects_them(next_set):
    evaluation = curation.evaluate(next_set, build_agent({"O-4": 4000, "O-5": raise_error}))
    assert evaluation.gate.verdict == "pass"
    assert get_new_statuses(evaluation) == {"O-2": "added", "O-3": "added", "O-4": "differs", "O-5": "crashed"}
    assert read_baseline(BASELINE_PATH).cases.keys() == {"O-0", "O-1", "O-2", "O-3"}
    markdown = render_gate_markdown(evaluation.results, evaluation.gate)
    assert all(text in markdown for text in ("4 of 6 cases, from 1 failure group", "Added 2 new cases", "4000"))

    baseline_content = BASELINE_PATH.read_bytes()
    evaluation = curation.evaluate(next_set, build_agent({"O-3": 1}))
    assert (evaluation.gate.verdict, [case.name for case in evaluation.gate.cases]) == ("fail", ["O-3"])
    assert BASELINE_PATH.read_bytes() == baseline_content


def test_ci_writes_only_through_the_baseline_command(next_set, cli, monkeypatch):
    assert not is_working_copy("s3://bucket/shop/baseline.json")
    monkeypatch.setenv("CI", "true")
    baseline_content = BASELINE_PATH.read_bytes()
    assert curation.evaluate(next_set, build_agent({"O-0": 1})).gate.verdict == "fail"
    refusal = cli("baseline", "--new")
    assert refusal.code == 2 and "verdict is fail" in refusal.err
    assert set(get_new_statuses(curation.evaluate(next_set, build_agent())).values()) == {"ready"}
    assert BASELINE_PATH.read_bytes() == baseline_content
    assert "Added 4 new cases" in cli("baseline", "--new").out
    assert "Added 0 new cases" in cli("baseline", "--new").out


def test_crash_on_most_new_cases_is_inconclusive_and_reported_by_failure_group(next_set):
    evaluation = curation.evaluate(next_set, build_agent(dict.fromkeys(["O-3", "O-4", "O-5"], raise_error)))
    assert evaluation.gate.reasons == ["3 of 4 new cases that finished in production crashed or timed out"]
    assert evaluation.gate.verdict == "inconclusive" and len(read_baseline(BASELINE_PATH).cases) == 2
    tables = {table.title: table.rows for table in build_gate_tables(evaluation.results, evaluation.gate)}
    assert tables["Failure groups with failed trials (1 of 1)"] == [["refund: invalid amount", "finished", 0.5, 6]]
    assert tables["New cases"] == [["refund: invalid amount", 4, 3]]
    assert json.loads(Path(evaluation.path).read_text())["groups"] == {"s-1": "refund: invalid amount"}
    assert len(evaluation.gate.axes["finished"].clusters) == 6


def test_results_without_groups_are_grouped_by_the_title_in_their_cluster_names():
    clusters = {"c0": "refund: invalid amount — kettle", "c1": "refund: invalid amount — lamp"}
    report = evaluate_gate(build_results(a="P F").model_copy(update={"clusters": clusters}))
    assert {title: rate.cases for title, rate in report.axes["a"].groups.items()} == {"refund: invalid amount": 2}
