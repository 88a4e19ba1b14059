"""Every release must read the files of earlier ones. Add examples for new formats; never regenerate existing ones.

The runs are synthetic, and the labels are model-labelled.
"""

import json
import shutil
from datetime import date
from pathlib import Path

import polars as pl
import pytest
from pydantic_evals import Dataset

import curation
from curation._internal.storage import open_storage
from curation.evaluation.gate.baseline import build_baseline
from curation.evaluation.gate.storage import read_baseline, read_results
from curation.evaluation.gate.verdict import evaluate_gate
from curation.guards import write_pins
from curation.guards.pins import read_pins
from curation.monitoring.alerts import LEDGER_KEY, AlertLedger
from curation.monitoring.scores import ScoreStore
from curation.monitoring.state import read_state
from curation.sets.calibrations import read_calibrations
from curation.sets.labels import group_labels_by_case, read_labels
from curation.sets.shared_calls import compute_context
from curation.settings import load_settings
from curation.store.run_store import RunStore
from curation.store.tombstones import Tombstones
from curation.traces.window import Window
from tests.support.paths import ROOT

SET_DIRECTORY = "golden_sets/example"
OSLO, LIMA, CAIRO = "case-a4f1fbcadc77-1ae6", "case-f5763d4b0c77-7fcb", "control-fa6c637c2da7"
PROMPTS = {OSLO: "Book a window seat to Oslo", LIMA: "Book a flight to Lima", CAIRO: "Book a flight to Cairo"}
DAY = date(2027, 1, 1)


@pytest.fixture(autouse=True)
def example_files(isolated_working_directory):
    shutil.copytree(ROOT / "tests/data/formats", ".", dirs_exist_ok=True)


def make_trace_id(number):
    return f"{number:032x}"


def test_version_loads_cases_recordings_and_clusters():
    golden_set = curation.load_set("example@v1")
    assert {case.name: case.inputs.prompt for case in golden_set.cases} == PROMPTS
    oslo_metadata = golden_set.cases[0].metadata
    assert (oslo_metadata.attempts, oslo_metadata.retries[0].cause, oslo_metadata.observed_output["total_usd"]) == (
        2,
        "tool_model_retry",
        825,
    )
    booking_calls = [call for call in golden_set.recordings[OSLO].calls if call.name == "book_flight"]
    assert [(call.arguments["flight_id"], call.status) for call in booking_calls] == [
        ("AA127", "retried"),
        ("AA128", "ok"),
    ]
    cluster_names = {cluster.id: cluster.name for cluster in golden_set.manifest.clusters}
    assert cluster_names[oslo_metadata.cluster_id] == "book_flight: … is sold out — window, seat, oslo"


def test_version_loads_with_pydantic_evals_and_polars():
    dataset = Dataset[dict, object, dict].from_file(f"{SET_DIRECTORY}/v1/cases.yaml")
    assert {case.name: case.inputs["prompt"] for case in dataset.cases} == PROMPTS
    assert dict(pl.read_parquet(f"{SET_DIRECTORY}/v1/cases.parquet").select("name", "prompt").rows()) == PROMPTS
    members = pl.read_parquet(f"{SET_DIRECTORY}/v1/members.parquet").select("trace_id", "cluster_id")
    assert dict(members.rows()) == {make_trace_id(1): "c-dd1051a6", make_trace_id(2): "c-d6d22502"}


def test_labels_load_and_apply(cli):
    labels = group_labels_by_case(read_labels(SET_DIRECTORY))
    assert (labels[OSLO].get_value("decision"), labels[LIMA].axes) == ("approved", {"task_completion": "fail"})
    assert labels[CAIRO].has_label("note") and labels[CAIRO].get_value("note") is None
    assert cli("labels", "apply", "example").code == 0
    cases = curation.load_set("example@v2").cases
    assert {case.name: case.expected_output for case in cases} == {OSLO: None, CAIRO: {"seats": 2}}


def test_calibration_loads():
    [calibration] = read_calibrations(SET_DIRECTORY)
    assert (calibration.axis, calibration.judge_model, calibration.set) == (
        "task_completion",
        "us.amazon.nova-pro-v1:0",
        "example@v1",
    )
    assert (calibration.n, calibration.human_passes, calibration.kappa, calibration.tpr, calibration.tnr) == (
        2,
        1,
        0,
        1,
        0,
    )


def test_results_load_and_pass_against_their_baseline():
    results, baseline = read_results("results.json"), read_baseline(f"{SET_DIRECTORY}/baseline.json")
    assert [trial.trajectory.error for trial in results.trials] == [None, "ValueError: No such route", None]
    assert baseline.format == 1 and baseline.cases == build_baseline(results).cases
    gate_without_baseline = evaluate_gate(results, None)
    assert (gate_without_baseline.verdict, gate_without_baseline.axes["finished"].rate) == (
        "fail",
        pytest.approx(2 / 3),
    )
    assert evaluate_gate(results, baseline).verdict == "pass"


def test_case_digests_match_stored_baseline():
    def book(prompt: str) -> str:
        return "Booked"

    cases = curation.evaluate("example@v1", book, baseline=False).results.cases
    baseline_cases = read_baseline(f"{SET_DIRECTORY}/baseline.json").cases
    assert {name: case.digest for name, case in cases.items()} == {
        name: case_summary.digest for name, case_summary in baseline_cases.items()
    }


def test_store_loads_runs_and_state():
    store = RunStore("store")
    table = store.load_table(Window())
    runs = sorted(table.read_runs(table.rows), key=lambda run: run.trace_id)
    assert [run.prompt for run in runs] == [*PROMPTS.values(), "Is my flight to Perth on time"]
    assert [[retry.cause for retry in run.retries] for run in runs] == [
        ["tool_model_retry"],
        ["output_validation"],
        [],
        ["mcp_error"],
    ]
    day = store.read_state().days["traces"][DAY]
    assert (day.runs, day.complete) == (4, False)


def test_tombstones_load_and_match():
    tombstones = Tombstones.load("store", load_settings().privacy.key)
    assert tombstones.has_trace(make_trace_id(9)) and not tombstones.has_trace(make_trace_id(1))
    assert tombstones.users == {tombstones.hash_id("user-9")}


def test_alert_ledger_and_live_scores_load():
    storage = open_storage("store")
    [ledger_entry] = read_state(storage, LEDGER_KEY, AlertLedger).raised
    assert (ledger_entry.finding.alert.key, ledger_entry.delivered) == (
        "uncovered/booking_agent/2027-01-01T09:00",
        True,
    )
    day = ScoreStore(storage).read_since(DAY)[DAY]
    failed_trace_ids = [run.trace_id for run in day.runs.values() if run.statuses["attempts"] == "failed"]
    assert (len(day.runs), failed_trace_ids, day.spent_usd) == (4, [make_trace_id(2)], 0.0047768)


def test_pins_load_and_hashes_are_stable():
    tool = {"name": "read_file", "description": "Read a file.", "inputSchema": {"type": "object"}}
    write_pins("today.json", {"files": [tool]})
    assert read_pins("mcp-pins.json") == json.loads(Path("today.json").read_text())["servers"]


def test_mining_on_top_of_format_1_publishes_format_2_and_keeps_reviewed_cases():
    [result] = curation.mine(name="example", since="2027-01-01", until="2027-01-02", store="store")
    manifest = result.golden.manifest
    assert (manifest.format, manifest.parent, curation.load_set("example@v1").manifest.format) == (2, 1, 1)
    assert OSLO in result.golden.recordings and LIMA not in result.golden.recordings


def test_format_2_version_and_labels_load():
    golden_set = curation.load_set("orders@v2")
    [case], [shared_run] = golden_set.records, golden_set.shared_runs
    recording = golden_set.recordings[case.name]
    assert (golden_set.manifest.format, case.metadata.reviewer_verdict) == (2, "correct")
    assert (recording.streamed, recording.sub_agents, recording.delegated_tools[0].name) == (
        True,
        ["stock"],
        "get_stock",
    )
    assert [(call.name, call.agent, call.approval) for call in recording.all_calls] == [
        ("get_stock", "stock", None),
        ("ask_stock", None, None),
        ("refund_order", None, "approved"),
    ]
    assert [(call.arguments, call.result) for call in shared_run.calls] == [({"order_id": "A2"}, "shipped")]
    assert shared_run.context == compute_context(make_trace_id(2), {"region": "north"}, None)
    [label] = read_labels("golden_sets/orders")
    assert (label.format, label.axis, label.trace_id) == (2, "task_completion", make_trace_id(1))
