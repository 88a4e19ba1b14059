import json
import shutil
from pathlib import Path

import pytest

import curation
from curation.evaluation.gate.storage import accept_baseline
from tests.support.base_install import PIPELINE_MODULES, run_cli_without_modules
from tests.support.failure_groups import INVALID_AMOUNT, build_refund_case, create_refund_agent, publish_window

CASES = [build_refund_case(f"case-{n}", f"Refund item {n}", "$5", INVALID_AMOUNT) for n in range(3)]
FORMAT_EXAMPLES = Path(__file__).parents[1] / "data/formats/golden_sets"


def get_status(reference="shop"):
    [group] = curation.list_failures(reference)
    return group.status


def evaluate_group(*, is_fixed):
    agent = create_refund_agent([5] if is_fixed else ["$5", 5])
    return curation.evaluate("shop", agent, groups=["aa"], baseline=False, min_rate=1)


def test_group_passes_through_every_status():
    statuses = []
    for month, daily_count in enumerate([4, 4, 12, 0, 5, 5]):
        publish_window(30 * month, [daily_count] * 30)
        statuses.append(get_status())
    assert statuses == ["new", "ongoing", "rising", "fixed", "regressed", "ongoing"]
    [group] = curation.list_failures("shop@v4")
    assert (group.status, group.runs, group.total_runs, str(group.last_seen)) == ("fixed", 0, 600, "2026-03-31")


def test_overlapping_windows_count_each_day_once():
    publish_window(0, [4] * 30)
    publish_window(7, [4] * 30)
    [group] = curation.list_failures()
    assert (group.status, group.runs, group.total_runs, group.rate) == ("ongoing", 120, 148, 0.008)


def test_versions_without_daily_counts_are_compared_by_window():
    for month, (daily_count, expected_status) in enumerate([(4, "new"), (0, "fixed"), (4, "regressed")]):
        publish_window(30 * month, [daily_count] * 30, has_daily_counts=False)
        assert get_status() == expected_status


@pytest.mark.parametrize("settings", [{"signals": ["error"]}, {"min_attempts": 3}, {"environment": "staging"}])
def test_narrower_mining_settings_do_not_fix_a_group(settings):
    publish_window(0, [4] * 30)
    publish_window(30, [0] * 30, cases=CASES, **settings)
    assert get_status() != "fixed"


@pytest.mark.parametrize(
    ("settings", "expected_status"),
    [
        ({"signals": ["retried", "complaint"], "suspects": 0}, "ongoing"),
        ({"signals": ["retried"], "suspects": 10}, "ongoing"),
        ({"signals": ["complaint"], "suspects": 10}, "fixed"),
    ],
)
def test_wrong_results_are_fixed_only_under_the_settings_that_found_them(settings, expected_status):
    signature = INVALID_AMOUNT.model_copy(update={"cause": "wrong_write"})
    publish_window(0, [4] * 30, signature, signals=["retried", "complaint"], suspects=100)
    publish_window(30, [0] * 30, signature, cases=CASES, **settings)
    assert get_status() == expected_status


def test_group_continues_the_history_of_its_fatal_form_in_an_older_version():
    publish_window(0, [4] * 30, INVALID_AMOUNT.model_copy(update={"id": "s-fatal", "fatal": True}))
    publish_window(30, [4] * 30)
    assert [(group.id, group.status, group.total_runs) for group in curation.list_failures()] == [
        (INVALID_AMOUNT.id, "ongoing", 240)
    ]


def test_group_keeps_its_history_when_its_message_is_masked_differently():
    for month, message in enumerate(["No flights to Rome today", "No flights to … today"]):
        publish_window(30 * month, [4] * 30, INVALID_AMOUNT.model_copy(update={"id": f"s-{month}", "message": message}))
    assert [(group.id, group.status, group.total_runs) for group in curation.list_failures()] == [
        ("s-1", "ongoing", 240)
    ]


def test_gate_fixes_a_group_until_production_contradicts_it():
    publish_window(0, [4] * 30, cases=CASES)
    evaluation = evaluate_group(is_fixed=False)
    assert (evaluation.gate.exit_code, len(evaluation.results.cases)) == (1, 3)
    assert curation.list_failures()[0].gate.failed == 3
    assert evaluate_group(is_fixed=True).gate.exit_code == 0
    assert get_status() == "fixed"
    publish_window(30, [4] * 30, cases=CASES)
    assert get_status() == "ongoing"


def test_cases_that_never_reproduced_do_not_fix_a_group():
    publish_window(0, [4] * 30, cases=CASES)
    evaluate_group(is_fixed=True)
    assert get_status() == "new"


def test_gate_can_contradict_a_fix_in_production():
    publish_window(0, [4] * 30, cases=CASES)
    evaluate_group(is_fixed=False)
    publish_window(30, [0] * 30, cases=CASES)
    assert get_status() == "fixed", "results from before the fix must not count"
    evaluate_group(is_fixed=False)
    assert get_status() == "ongoing"
    evaluate_group(is_fixed=True)
    assert get_status() == "fixed"
    evaluate_group(is_fixed=False)
    assert get_status() == "regressed"


def test_baseline_confirms_the_fix_of_a_rare_group_in_a_fresh_clone():
    publish_window(0, [1] + [0] * 14 + [1] + [0] * 14, cases=CASES)
    publish_window(30, [0] * 30, cases=CASES)
    assert get_status() == "ongoing"
    evaluation = evaluate_group(is_fixed=True)
    results = evaluation.results.model_copy(update={"is_subset": False})
    Path("results.json").write_text(results.model_dump_json())
    accept_baseline("results.json")
    shutil.rmtree(".curation")
    assert get_status() == "fixed"
    publish_window(60, [0] * 29 + [1], cases=CASES)
    assert get_status() == "regressed"


def test_format_1_set_works_with_the_base_install():
    process = run_cli_without_modules(PIPELINE_MODULES, "failures", "example", "--out", FORMAT_EXAMPLES, "--json")
    groups = json.loads(process.stdout)
    assert [(group["status"], group["runs"], group["cases"]) for group in groups] == [("new", 1, 1)] * 2
    assert all(group["title"] and group["wasted_cost_usd"] > 0 for group in groups)
    process = run_cli_without_modules(PIPELINE_MODULES, "failures", "--out", FORMAT_EXAMPLES, "--group", "e0eb")
    assert '"rejected_value": ' in process.stdout, process.stderr


def test_missing_sets_are_reported():
    with pytest.raises(curation.CurationError, match="no sets in"):
        curation.list_failures()
