"""The `actions` and `output_fields` axes and per-case confirmation, with a real agent."""

import json
from pathlib import Path

import pytest
from pydantic_evals import Case, Dataset

import curation
from curation.errors import CurationError
from curation.evaluation.gate.case_changes import CaseComparer
from curation.evaluation.gate.storage import accept_baseline, read_baseline
from curation.evaluation.gate.verdict import compare_cases
from curation.sets.golden import GoldenSet
from tests.support.refunds import CASE_COUNT, build_agent, build_set, evaluate_and_accept_baseline


def get_statuses(evaluation):
    return {change.name: change.status for change in evaluation.gate.cases}


def get_score(evaluation, name, axis="actions"):
    return next(trial for trial in evaluation.results.trials if trial.case == name).scores.get(axis)


def test_reworded_agent_passes_with_one_trial_per_case():
    evaluate_and_accept_baseline(golden_set := build_set(), build_agent())
    evaluation = curation.evaluate(golden_set, build_agent())
    assert (evaluation.gate.verdict, evaluation.gate.cases, evaluation.results.reruns) == ("pass", [], [])
    assert evaluation.gate.axes["actions"].passed == evaluation.gate.axes["output_fields"].passed == CASE_COUNT


def test_changes_fail_the_gate_until_each_is_accepted():
    evaluate_and_accept_baseline(golden_set := build_set(), build_agent())
    agent = build_agent({"O-1": 4000, "O-2": 0}, statuses={"O-3": "declined"})
    evaluation = curation.evaluate(golden_set, agent)
    assert (evaluation.gate.verdict, len(evaluation.results.trials)) == ("fail", CASE_COUNT)
    assert get_statuses(evaluation) == dict.fromkeys(["O-1", "O-2", "O-3"], "changed")
    assert "amount: expected 40, got 4000" in get_score(evaluation, "O-1").reason
    assert "missing write: refund" in get_score(evaluation, "O-2").reason

    accept_baseline(evaluation.path, case_names=["O-1", "O-3"])
    evaluation = curation.evaluate(golden_set, agent)
    assert get_statuses(evaluation) == {"O-2": "changed"}
    with pytest.raises(CurationError, match="has no case 'O-99'"):
        accept_baseline(evaluation.path, case_names=["O-99"])
    accept_baseline(evaluation.path)
    assert curation.evaluate(golden_set, agent).gate.verdict == "pass"


def test_flaky_case_is_cleared_by_one_passing_rerun():
    evaluate_and_accept_baseline(golden_set := build_set(), build_agent())
    amounts = iter([41, 42, 40])
    evaluation = curation.evaluate(golden_set, build_agent({"O-1": lambda: next(amounts, 40)}))
    assert (evaluation.gate.verdict, get_statuses(evaluation)) == ("pass", {"O-1": "flaky"})


@pytest.mark.parametrize(
    ("metadata", "reference"),
    [
        ({"user_verdict": "correct"}, "recording"),
        ({"user_verdict": "incorrect", "reviewer_verdict": "correct"}, "recording"),
        ({"user_verdict": "correct", "expected_tools": [{"name": "refund", "arguments": {"amount": 40}}]}, "review"),
    ],
)
def test_known_reference_needs_no_baseline(metadata, reference):
    golden_set = build_set({"O-1": metadata, "O-2": metadata})
    evaluation = curation.evaluate(golden_set, build_agent({"O-1": 41, "O-3": 41}))
    assert [
        (score := get_score(evaluation, name)) and (score.status, score.reference) for name in ("O-1", "O-2", "O-3")
    ] == [
        ("failed", reference),
        ("passed", reference),
        None,
    ]


def test_wrong_write_fails_a_trial_that_stops_later():
    golden_set = build_set({name: {"user_verdict": "correct"} for name in ("O-1", "O-2")})
    lookups = dict.fromkeys(["O-1", "O-2"], (("get_order", {"order_id": "X"}),))
    evaluation = curation.evaluate(golden_set, build_agent({"O-1": 41}, extra_calls=lookups))
    assert [get_score(evaluation, name).status for name in ("O-1", "O-2")] == ["failed", "errored"]


def test_reference_that_arrives_after_the_baseline_still_catches_a_regression():
    evaluate_and_accept_baseline(build_set(), build_agent())
    evaluation = curation.evaluate(build_set({"O-1": {"user_verdict": "correct"}}), build_agent({"O-1": 41}))
    assert (evaluation.gate.verdict, get_statuses(evaluation)) == ("fail", {"O-1": "regressed"})


def test_added_handoff_is_a_change_but_not_a_failure_against_a_correct_run():
    golden_set = build_set({"O-1": {"user_verdict": "correct"}})
    agent = build_agent(extra_calls={"O-1": [("escalate_to_human", {"summary": "help"})]})
    options = {"stubs": {"escalate_to_human": lambda summary: "ok"}}
    assert get_score(curation.evaluate(golden_set, agent, **options), "O-1").status == "passed"
    evaluate_and_accept_baseline(golden_set, build_agent())
    assert get_statuses(curation.evaluate(golden_set, agent, **options)) == {"O-1": "changed"}


def test_leaving_a_run_that_was_rated_incorrect_is_no_regression():
    golden_set = build_set({name: {"user_verdict": "incorrect"} for name in ("O-1", "O-2")}, {"O-1": 99, "O-2": 99})
    evaluate_and_accept_baseline(golden_set, build_agent({"O-1": 99}))
    evaluation = curation.evaluate(golden_set, build_agent({"O-2": 99}))
    assert get_statuses(evaluation) == {"O-2": "changed"}
    assert any("In 1 case, the agent no longer repeats" in note for note in evaluation.gate.notes)


def test_recorded_crashes_neither_fail_the_gate_nor_make_it_inconclusive():
    crashed_case_names = [f"O-{index}" for index in range(5)]
    golden_set = build_set({"O-0": {"user_verdict": "correct"}}, crashed_case_names=crashed_case_names)
    assert curation.evaluate(golden_set, build_agent()).gate.verdict == "pass"
    evaluate_and_accept_baseline(golden_set, build_agent())
    assert curation.evaluate(golden_set, build_agent()).gate.verdict == "pass"


def test_accepted_stops_pass_and_new_stops_are_inconclusive():
    lookups = {f"O-{index}": [("get_order", {"order_id": "X"})] for index in range(4)}
    agent = build_agent(extra_calls=dict(list(lookups.items())[:3]))
    golden_set = build_set()
    assert curation.evaluate(golden_set, agent).gate.verdict == "inconclusive"
    evaluate_and_accept_baseline(golden_set, agent)
    assert curation.evaluate(golden_set, agent).gate.verdict == "pass"
    evaluation = curation.evaluate(golden_set, build_agent(extra_calls=lookups))
    assert (evaluation.gate.verdict, get_statuses(evaluation)) == ("inconclusive", {"O-3": "unanswered"})


def test_baseline_holds_no_private_value_and_still_detects_another_one():
    def evaluate_agent(address):
        agent = build_agent(extra_calls={"O-1": [("send_email", {"to": address})]})
        return curation.evaluate(build_set(), agent, stubs={"send_email": lambda to: "queued"})

    path = accept_baseline(evaluate_agent("kim@mailhost.net").path)
    assert "mailhost" not in Path(path).read_text() and json.loads(Path(path).read_text())["format"] == 2
    assert [evaluate_agent(address).gate.verdict for address in ("kim@mailhost.net", "lee@mailhost.net")] == [
        "pass",
        "fail",
    ]


def test_fixed_cases_do_not_offset_broken_ones():
    dataset = Dataset(name="numbers", cases=[Case(name=str(n), inputs=n, expected_output=n) for n in range(300)])
    baseline_path = curation.evaluate(dataset, lambda n: -1 if n < 4 else n).path
    evaluation = curation.evaluate(dataset, lambda n: -1 if n >= 296 else n, baseline=baseline_path)
    assert (evaluation.gate.verdict, evaluation.gate.axes["expected_output"].baseline.change) == ("fail", 0)
    assert list(get_statuses(evaluation).values()) == ["regressed"] * 4 + ["improved"] * 4


def test_labeling_a_case_keeps_its_writes_compared():
    evaluate_and_accept_baseline(golden_set := build_set(), build_agent())
    golden_set.records[1] = golden_set.records[1].model_copy(update={"expected_output": {"status": "ok"}})
    labeled_set = GoldenSet(golden_set.manifest, golden_set.records, golden_set.recordings, location="shop")
    assert curation.evaluate(labeled_set, build_agent()).gate.verdict == "pass"
    assert get_statuses(curation.evaluate(labeled_set, build_agent({"O-1": 4000}))) == {"O-1": "changed"}


def test_corrected_tool_profile_does_not_fail_an_unchanged_agent():
    Path("curation.toml").write_text('[eval.tools.refund]\neffect = "read"\n')
    evaluate_and_accept_baseline(golden_set := build_set(), build_agent())
    Path("curation.toml").write_text('[eval.tools.refund]\nfree_text = ["reason", "why"]\n[eval.tools.refnud]\n')
    evaluation = curation.evaluate(golden_set, build_agent())
    assert evaluation.gate.verdict == "pass" and "changed since the baseline: refund" in evaluation.gate.notes[0]
    notes = " ".join(evaluation.results.notes)
    assert "named refnud. Did you mean refund?" in notes and "`free_text` lists why" in notes


def test_comparer_that_is_reused_across_rerun_rounds_agrees_with_a_new_one():
    evaluate_and_accept_baseline(golden_set := build_set(), build_agent())
    results = curation.evaluate(golden_set, build_agent({"O-1": 4000, "O-2": 0})).results
    comparer, statuses = CaseComparer(baseline := read_baseline(results.baseline_path)), set()
    for rerun_count in (*range(len(results.reruns) + 1), 0):
        partial_results = results.model_copy(update={"reruns": results.reruns[:rerun_count]})
        changes = compare_cases(partial_results, comparer)
        assert changes == compare_cases(partial_results, CaseComparer(baseline))
        statuses.update(change.status for change in changes)
    assert statuses == {"unconfirmed", "changed"}
