import json
from pathlib import Path

import pytest

from curation import CurationError, load_set
from curation._internal.workspace import ensure_workspace_directory
from curation.evaluation.simulation.cache import CACHE_DIRECTORY
from curation.publishing import shared_runs
from curation.sets.labels import Label, append_labels
from curation.sets.shared_calls import compute_context
from curation.traces.run import ToolDefinition
from tests.support.shared_runs import build_call, build_run, publish_runs

CASE_RUNS = [build_run(1)]


def build_order_run(number, result="shipped", **fields):
    return build_run(number, build_call("get_order", {"order_id": number}, result), **fields)


def get_order_ids(golden_set):
    return [call.arguments["order_id"] for run in golden_set.shared_runs for call in run.calls]


def read_version_bytes(golden_set):
    return b"".join(path.read_bytes() for path in golden_set.directory.iterdir()).lower()


def test_shared_calls_are_written_only_if_present_and_are_hashed():
    assert not (publish_runs(CASE_RUNS, []).directory / "shared_calls.jsonl").exists()
    golden_set = publish_runs(CASE_RUNS, [build_order_run(2)])
    assert load_set("s@v2") == golden_set and get_order_ids(golden_set) == [2]
    assert publish_runs(CASE_RUNS, [build_order_run(2)]).label == "s@v2"
    assert b"where is order 2" not in read_version_bytes(golden_set)
    (golden_set.directory / "shared_calls.jsonl").write_text("")
    with pytest.raises(CurationError, match=r"shared_calls\.jsonl does not match"):
        load_set("s")


def test_shared_calls_survive_labels_apply_s3_and_pull(bucket, cli):
    Path("curation.toml").write_text(f'home = "s3://{bucket}/sets"')
    golden_set = publish_runs(CASE_RUNS, [build_order_run(2)])
    assert cli("pull", "s").code == 0
    append_labels("golden_sets/s", [Label(by="t", case=golden_set.records[0].name, kind="decision", value="approved")])
    assert cli("labels", "apply", "s").code == 0
    assert get_order_ids(load_set("golden_sets/s/v2")) == [2]


def test_calls_with_private_values_are_dropped_and_the_others_are_unchanged(name_model):
    Path("curation.toml").write_text("[privacy]\npatterns = ['EMP-\\d{6}']")
    calls = [
        build_call("get_order", {"order_id": 2}, "The parcel was signed for by Margaret Okonkwo yesterday."),
        build_call("get_order", {"order_id": 3}, "left at 41 Harcourt Road"),
        build_call("get_order", {"order_id": 4}, "packed by EMP-123456"),
        build_call("get_order", {"order_id": 5}),
    ]
    lookup = build_call("find_order", {"order_id": 6, "filter": "priya raghunathan"})
    runs = [build_run(2, *calls), build_run(6, lookup, prompt="Hello, my name is Priya Raghunathan.")]
    golden_set = publish_runs(CASE_RUNS, runs)
    assert [(call.arguments, call.result) for call in golden_set.shared_runs[0].calls] == [({"order_id": 5}, "shipped")]
    assert get_order_ids(golden_set) == [5]
    assert publish_runs(CASE_RUNS, runs).label == "s@v1"


def test_context_has_no_unsalted_hash_of_a_name(name_model):
    metadata = {"note": "The caller is Margaret Okonkwo.", "region": "north"}
    [run] = publish_runs(CASE_RUNS, [build_order_run(2, metadata=metadata)]).shared_runs
    plain_context = compute_context(run.trace_id, metadata, None)
    assert [key for key in metadata if run.context[key] == plain_context[key]] == ["region"]


def test_published_calls_are_searched_again_only_if_the_settings_change(cli, monkeypatch, name_model):
    runs = [build_order_run(2, "packed by EMP-123456"), build_order_run(3)]
    publish_runs(CASE_RUNS, runs)
    searched_texts = set()
    monkeypatch.setattr(shared_runs, "detect_entities", lambda texts, _: searched_texts.update(texts) or {})
    publish_runs(CASE_RUNS, [*runs, build_order_run(4, "delayed")])
    assert "delayed" in searched_texts and "shipped" not in searched_texts
    Path("curation.toml").write_text("[privacy]\npatterns = ['EMP-\\d{6}']")
    assert cli("labels", "apply", "s").code == 0
    assert "shipped" in searched_texts and get_order_ids(load_set("s")) == [3, 4]


def test_name_search_covers_delegated_calls_but_not_tools(name_model):
    run = build_run(
        1,
        delegated_calls=[build_call("get_order", {}, "The parcel was signed for by Margaret Okonkwo yesterday.")],
        delegated_tools=(ToolDefinition("get_order", "Ask Priya Raghunathan for access."),),
    )
    content = read_version_bytes(publish_runs([run], []))
    assert b"signed for by" in content and b"okonkwo" not in content
    assert b"ask priya raghunathan" in content


def test_runs_of_a_rejected_request_are_not_shared(cli):
    case_run, other_runs = build_order_run(1), [build_order_run(2, prompt="Where is order 1"), build_order_run(3)]
    golden_set = publish_runs([case_run], other_runs)
    assert get_order_ids(golden_set) == [2, 3]
    append_labels("golden_sets/s", [Label(by="t", case=golden_set.records[0].name, kind="decision", value="rejected")])
    assert cli("labels", "apply", "s").code == 0
    assert get_order_ids(load_set("s")) == [3]
    assert get_order_ids(publish_runs([], [case_run, *other_runs])) == [3]


@pytest.mark.parametrize("target", [("--trace", f"{2:032x}"), ("--user", "17")])
def test_forget_removes_shared_calls_and_lists_the_old_version(cli, target):
    Path("curation.toml").write_text('[privacy]\nuser_field = "account"')
    runs = [build_order_run(2, metadata={"account": 17}), build_order_run(3, metadata={"account": 18})]
    publish_runs(CASE_RUNS, runs)
    result = json.loads(cli("forget", *target, "--json").out)
    assert (result["traces"], result["published"], result["still_held_by"]) == (1, ["s@v2"], ["golden_sets/s/v1"])
    assert get_order_ids(load_set("s")) == get_order_ids(publish_runs(CASE_RUNS, runs)) == [3]


def test_forget_user_removes_shared_calls_whose_user_is_unknown(cli):
    publish_runs(CASE_RUNS, [build_order_run(2)])
    assert json.loads(cli("forget", "--user", "17", "--json").out)["undecided"] == [f"{1:032x}"]
    assert load_set("s").shared_runs == []


def test_forget_lists_a_baseline_that_stores_the_output_of_the_case(cli):
    publish_runs(CASE_RUNS, [])
    Path("task.py").write_text("def answer(prompt: str):\n    return {'order_id': 1}")
    cli("eval", "s", "--target", "task:answer")
    assert cli("baseline").code == 0
    result = json.loads(cli("forget", "--trace", f"{1:032x}", "--json").out)
    assert "golden_sets/s/baseline.json" in result["still_held_by"]


def test_forget_clears_the_simulator_cache(cli):
    answer_path = ensure_workspace_directory(CACHE_DIRECTORY) / "answer.json"
    answer_path.write_text("{}")
    assert cli("forget", "--trace", f"{1:032x}").code == 0 and not answer_path.exists()
