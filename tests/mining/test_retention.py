from collections import Counter
from datetime import timedelta
from pathlib import Path

import curation
from curation.sets.labels import Label, append_labels
from tests.support.mining import get_failure_case_names, mine_golden_set
from tests.support.traffic import NOW, build_trace, write_traces

MONTH = timedelta(days=35)


def mine_month(month_index, scenario_counts, **options):
    """Record `scenario_counts` runs in the month `month_index`, with requests of their own, and mine that month."""
    now = NOW + month_index * MONTH
    scenarios = Counter(scenario_counts).elements()
    traces = [
        build_trace(scenario, f"Book flight {number} for me", number, now - timedelta(days=1))
        for number, scenario in enumerate(scenarios, 1000 * month_index + 1)
    ]
    write_traces(Path(f"in/{month_index}.jsonl"), traces)
    return mine_golden_set("in", now=now, **options)


def get_control_names(golden_set):
    return {case.name for case in golden_set.records if case.metadata.stratum == "control"}


def add_label(golden_set, case_name, kind, value, **fields):
    append_labels(golden_set.location, [Label(by="test", case=case_name, kind=kind, value=value, **fields)])


def test_a_new_month_replaces_a_fifth_of_the_controls_once():
    first_set = mine_month(0, {"clean": 20}, control=10)
    second_set = mine_month(1, {"clean": 20}, control=10)
    first_names, second_names = get_control_names(first_set), get_control_names(second_set)
    assert (len(second_names), len(first_names & second_names)) == (10, 8)
    assert not curation.mine("in", control=10, now=NOW + MONTH)[0].is_new


def test_cases_with_any_unapplied_label_stay_unless_rejected():
    first_set = mine_month(0, {"clean": 5, "tool_crash": 3}, control=5, size=3)
    controls, failures = sorted(get_control_names(first_set)), sorted(get_failure_case_names(first_set))
    add_label(first_set, controls[0], "note", "Keep an eye on the date")
    add_label(first_set, controls[1], "axis", "fail", axis="correct")
    add_label(first_set, controls[2], "note", "Not a real request")
    add_label(first_set, controls[2], "decision", "rejected")
    add_label(first_set, controls[3], "note", "Withdrawn")
    add_label(first_set, controls[3], "note", None)
    for name in failures:
        add_label(first_set, name, "expected_tools", [])
    second_set = mine_month(1, {"clean": 5, "tool_crash": 3}, control=0, size=1)
    assert get_control_names(second_set) == set(controls[:2])
    assert get_failure_case_names(second_set) >= set(failures)


def test_control_that_is_rated_down_after_it_left_the_window_is_replaced():
    first_set = mine_month(0, {"clean": 3}, control=3)
    wrong_case = first_set.records[0]
    Path("feedback.csv").write_text(f"trace_id,score\n{wrong_case.metadata.trace_id},0\n")
    second_set = mine_month(1, {"clean": 3}, control=3, feedback="feedback.csv")
    assert get_control_names(first_set) - get_control_names(second_set) == {wrong_case.name}
    assert len(get_control_names(second_set)) == 3


def test_groups_that_no_longer_occur_keep_a_bounded_number_of_cases():
    first_set = mine_month(0, {"tool_crash": 4}, size=4)
    [crash_group] = first_set.manifest.signatures
    second_set = mine_month(1, {"unknown_tool": 4}, size=4)
    assert get_failure_case_names(second_set) > get_failure_case_names(first_set)
    [retired_group] = (group for group in second_set.manifest.signatures if group.id == crash_group.id)
    assert retired_group.title == crash_group.title
    assert (retired_group.runs, retired_group.days, retired_group.wasted_cost_usd) == (0, {}, None)

    third_set = mine_month(2, {"tool_args_retry": 1}, size=4)
    case_counts = Counter(case.metadata.signatures[0] for case in third_set.records)
    groups = [group for group in third_set.manifest.signatures if case_counts[group.id]]
    assert [(group.runs, case_counts[group.id]) for group in groups] == [(1, 1), (0, 2), (0, 2)]
    assert not curation.mine("in", size=4, now=NOW + 2 * MONTH)[0].is_new

    fourth_set = mine_month(3, {"tool_crash": 2}, size=4)
    assert [(group.id, group.runs) for group in fourth_set.manifest.signatures if group.runs] == [(crash_group.id, 2)]
    assert all(c.id.startswith("c-") for c in fourth_set.manifest.clusters)


def test_regression_tests_stay_when_their_group_returns_with_other_requests():
    first_set = mine_month(0, {"tool_crash": 3})
    assert [group.id for group in curation.diff_sets(first_set, mine_month(1, {"unknown_tool": 1})).groups_gone] == [
        first_set.manifest.signatures[0].id
    ]
    now = NOW + 2 * MONTH
    write_traces(
        Path("in/2.jsonl"), [build_trace("tool_crash", "My dog needs a kennel", 2001, now - timedelta(days=1))]
    )
    assert get_failure_case_names(mine_golden_set("in", now=now)) > get_failure_case_names(first_set)
    assert not curation.mine("in", now=now)[0].is_new


def test_case_labeled_after_it_was_dropped_is_restored_unless_erased(cli):
    first_set = mine_month(0, {"tool_crash": 2, "clean": 1})
    second_set = mine_month(1, {"unknown_tool": 1}, size=1, control=0)
    third_set = mine_month(2, {"tool_args_retry": 1}, size=1, control=0)
    assert not {case.name for case in first_set.records} & {case.name for case in third_set.records}
    erased_case, *labeled_cases = first_set.records
    assert cli("forget", "--trace", erased_case.metadata.trace_id).code == 0
    for case in first_set.records:
        add_label(second_set, case.name, "decision", "approved")
    assert cli("labels", "apply", first_set.manifest.name).code == 0
    for golden_set in (curation.load_set(first_set.manifest.name), mine_month(3, {"unknown_tool": 1}, size=1)):
        assert [case.name for case in golden_set.records if case.metadata.approved] == [c.name for c in labeled_cases]
        assert first_set.manifest.signatures[0].id in {group.id for group in golden_set.manifest.signatures}
