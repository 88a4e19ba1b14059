import json
from datetime import timedelta
from pathlib import Path

import polars as pl
import pytest

import curation
from curation.mining.signatures import FailureSignature, extract_signatures, merge_variants
from curation.traces.run import AgentRun, Retry, ToolCall
from tests.support.mining import get_drop_counts, get_failure_case_names, mine_golden_set
from tests.support.paths import PUBLIC_DATA_DIRECTORY, RECORDED_DIRECTORY, requires_public_data
from tests.support.traffic import NOW, build_trace, write_daily_traffic, write_traces


def test_three_failed_runs_produce_three_clusters(tmp_path):
    traces = [build_trace("tool_model_retry", "Book Sunday.", 1), build_trace("tool_crash", "Book Monday.", 2)]
    golden_set = mine_golden_set(
        write_traces(tmp_path / "t.jsonl", [*traces, build_trace("unknown_tool", "Cancel it.", 3)])
    )
    assert golden_set.label == "booking_agent@v1"
    assert {cluster.name.split(" — ")[0] for cluster in golden_set.manifest.clusters} == {
        "book_flight: … is sold out",
        "book_flight: RuntimeError: reservation system is down",
        "called a tool that does not exist",
    }
    assert all(case.expected_output is None for case in golden_set.cases)


def test_funnel_accounts_for_every_run():
    golden_set = mine_golden_set(RECORDED_DIRECTORY / "2.85.0-v5.jsonl.gz", since="all", agent="booking_agent")
    steps = golden_set.manifest.funnel
    assert steps[0].kept == 45 == sum(get_drop_counts(golden_set).values()) + len(get_failure_case_names(golden_set))
    assert get_drop_counts(golden_set).items() >= {"other_agent": 1, "attempts_unknown": 1, "content_off": 2}.items()
    members = pl.read_parquet(golden_set.directory / "members.parquet")
    assert len(members) == steps[3].kept == sum(cluster.runs for cluster in golden_set.manifest.clusters)


def test_one_set_per_agent_and_name_option_requires_single_agent(cli):
    source = RECORDED_DIRECTORY / "2.85.0-v5.jsonl.gz"
    ambiguous_result = cli("mine", source, "--since", "all", "--name", "x")
    assert ambiguous_result.code == 2 and "booking_agent, seat_agent" in ambiguous_result.err
    published_sets = json.loads(cli("mine", source, "--since", "all", "--json").out)["sets"]
    assert [entry["name"] for entry in published_sets] == ["booking_agent", "seat_agent"]


def test_duplicate_requests_are_merged_into_one_weighted_case(tmp_path):
    prompts = ["Book it for a@example.org", "book  it for b@mail.net", "BOOK IT for c@mail.net"]
    golden_set = mine_golden_set(
        write_traces(tmp_path / "t.jsonl", [build_trace("tool_args_retry", p, n) for n, p in enumerate(prompts, 1)])
    )
    assert [case.metadata.represents for case in golden_set.records] == [3]


def test_filters_exclude_other_environments_old_runs_and_evaluations(tmp_path):
    evaluation_trace = build_trace("tool_args_retry", "From an evaluation", 3)
    evaluation_trace[-1]["attributes"].append({"key": "curation.evaluation", "value": {"boolValue": True}})
    expired_trace = build_trace("tool_args_retry", "Old", 4, NOW - timedelta(days=31))
    production_traces = [build_trace("tool_args_retry", "Live", 1), evaluation_trace, expired_trace]
    write_traces(tmp_path / "in/a.jsonl", production_traces, **{"deployment.environment.name": "prod"})
    write_traces(
        tmp_path / "in/b.jsonl", [build_trace("tool_args_retry", "Staging", 2)], **{"deployment.environment": "staging"}
    )
    golden_set = mine_golden_set("in", environment="prod")
    assert [case.inputs.prompt for case in golden_set.records] == ["Live"]
    assert get_drop_counts(golden_set) == {"outside_window": 1, "own_evaluation": 1, "other_environment": 1}


def test_runs_without_content_raise_error(tmp_path):
    with pytest.raises(curation.CurationError, match="1 no usable prompt"):
        mine_golden_set(write_traces(tmp_path / "t.jsonl", [build_trace("no_content", "Hidden", 1)]))


def test_pii_is_not_written_to_any_file(tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.TemporaryDirectory.cleanup", lambda self: self._finalizer.detach())
    private_values = ["j.doe@postbox-mail.net", "+44 20 7946 0123", "4539 1488 0343 6467"]
    traces = [
        build_trace(s, f"Reach me at {value}", n)
        for n, (s, value) in enumerate(zip(["clean", *["tool_crash"] * 2], private_values, strict=True), 1)
    ]
    golden_set = mine_golden_set(write_traces(tmp_path / "t.jsonl", traces))
    files = [
        path
        for root_directory in ("golden_sets", ".curation")
        for path in Path(root_directory).rglob("*")
        if path.is_file()
    ]
    assert any(path.suffix == ".locations" for path in files), "scratch files must exist for this check"
    for path in files:
        content = str(pl.read_parquet(path).rows()) if path.suffix == ".parquet" else str(path.read_bytes())
        assert not any(value in content for value in private_values), path
    assert golden_set.manifest.redactions == {"email": 1, "phone": 1, "card": 1}


def test_incremental_mining_retains_cases_and_adds_new_failure(tmp_path, cli):
    for days_ago in range(31):
        write_daily_traffic(tmp_path / "in", days_ago)
    first_version = mine_golden_set("in", size=60, control=10, until=NOW - timedelta(days=1))
    write_traces(tmp_path / "in/new.jsonl", [build_trace("tool_crash", "Charter a helicopter", 99)])
    second_version = mine_golden_set("in", size=60, control=10)
    assert (
        len(get_failure_case_names(second_version)),
        len(second_version.records),
        second_version.manifest.parent,
    ) == (60, 70, 1)
    assert len(get_failure_case_names(first_version) & get_failure_case_names(second_version)) >= 54
    assert "Charter a helicopter" in [case.inputs.prompt for case in second_version.records]
    old_ids, new_ids = (
        {cluster.id for cluster in golden_set.manifest.clusters} for golden_set in (first_version, second_version)
    )
    assert len(old_ids & new_ids) >= 0.75 * len(old_ids)
    assert not curation.mine("in", size=60, control=10, now=NOW)[0].is_new

    markdown = cli("diff", "booking_agent", "--markdown").out
    assert "### Failure groups added" in markdown and "Charter a helicopter" in markdown
    assert json.loads(cli("diff", "booking_agent@v2", "booking_agent@v1", "--json").out)["clusters_gone"]
    assert [row["version"] for row in json.loads(cli("list", "--json").out)] == [1, 2]
    assert "is sold out" in cli("show", "booking_agent@v1").out
    assert (
        second_version.records[0].metadata.trace_id
        in cli("show", "booking_agent", "--case", second_version.records[0].name).out
    )


def test_expired_case_is_retained_in_its_cluster_or_as_a_regression_test(tmp_path):
    write_traces(
        tmp_path / "a.jsonl",
        [build_trace("tool_args_retry", "I want a window seat", 1), build_trace("tool_crash", "Hi", 2)],
    )
    write_traces(tmp_path / "b.jsonl", [build_trace("tool_args_retry", "I would like a seat by the window", 3)])
    first_version, second_version = mine_golden_set("a.jsonl"), mine_golden_set("b.jsonl")
    assert {case.inputs.prompt: bool(case.metadata.cluster_id) for case in second_version.records} == {
        "I want a window seat": True,
        "I would like a seat by the window": True,
        "Hi": False,
    }
    assert second_version.manifest.clusters[0].id in {cluster.id for cluster in first_version.manifest.clusters}
    assert mine_golden_set("b.jsonl").label == second_version.label


def test_native_output_removes_is_set_only_for_schema_violations(tmp_path):
    scenarios = ["output_validation_retry", "output_validator_retry", "tool_args_retry"]
    golden_set = mine_golden_set(
        write_traces(tmp_path / "t.jsonl", [build_trace(name, "Book", n) for n, name in enumerate(scenarios, 1)])
    )
    [preventable_cluster] = [cluster for cluster in golden_set.manifest.clusters if cluster.native_output_removes]
    assert preventable_cluster.name.startswith("invalid output total_usd")


def build_retry_signature(message, **arguments):
    retry = Retry("tool_model_retry", "search", message)
    run = AgentRun(trace_id="", run_id="", source="", retries=[retry], tool_calls=[ToolCall("search", arguments)])
    return extract_signatures(run)[0]


def test_signatures_mask_variable_parts_and_preserve_constant_text():
    assert build_retry_signature("Order 12-AB of 2026-08-16 isn't in '/tmp/x'") == build_retry_signature(
        "Order 7 of 2027-01-01 isn't in 'y'"
    )
    assert build_retry_signature("No hotel in New York", city="New York") == build_retry_signature(
        "No hotel in Rome", city="Rome"
    )
    assert build_retry_signature("Error. The card was declined") != build_retry_signature("Error. The flight is full")
    merged_signatures = merge_variants(
        [build_retry_signature(f"No flights to {city}") for city in ("Oslo", "Lima", "Rome", "Bern")]
    )
    assert set(merged_signatures.values()) == {
        FailureSignature("tool_model_retry", "search", message="No flights to …")
    }
    merged_signatures = merge_variants(
        [build_retry_signature(f"No flights to {city}") for city in ("Oslo", "New York", "La Paz", "Hong Kong")]
    )
    assert set(merged_signatures.values()) == {
        FailureSignature("tool_model_retry", "search", message="No flights to …")
    }


@requires_public_data
def test_public_histories_cluster_into_documented_failure_types():
    golden_set = mine_golden_set(
        PUBLIC_DATA_DIRECTORY / "runs/pydantic_ai_histories/histories", since="all", name="coder"
    )
    names = "\n".join(cluster.name for cluster in golden_set.manifest.clusters)
    for expected_title in (
        "tool that does not exist",
        "AST Verification Failed",
        "Duplicate function",
        "invalid output task_id",
    ):
        assert expected_title in names
    assert len(golden_set.manifest.clusters) <= 20


def test_settings_precedence_is_arguments_then_environment_then_file(tmp_path, monkeypatch):
    write_daily_traffic(tmp_path / "in", 0)
    (tmp_path / "curation.toml").write_text(
        '\ufeffsources = ["in"]\r\n[mine]\r\nsize = 5\r\ncontrol = 1\r\nseed = 1\r\n'
    )
    monkeypatch.setenv("CURATION_MINE__CONTROL", "2")
    monkeypatch.setenv("CURATION_MINE__SEED", "2")
    assert mine_golden_set(seed=3).manifest.settings.items() >= {"size": 5, "control": 2, "seed": 3}.items()


@pytest.mark.parametrize(
    ("toml", "message"), [("[mine]\nsiez = 3", "mine.siez: no such setting"), ("size = = 3", "line 1")]
)
def test_invalid_settings_error_includes_filename(tmp_path, cli, toml, message):
    (tmp_path / "curation.toml").write_text(toml)
    result = cli("mine", "x")
    assert result.code == 2 and message in result.err and "curation.toml" in result.err


def test_every_new_signature_is_added_to_full_set(tmp_path):
    old_scenarios, new_scenarios = (
        ["tool_args_retry", "tool_model_retry", "mcp_tool_error"],
        ["tool_crash", "unknown_tool"],
    )
    write_traces(tmp_path / "in/a.jsonl", [build_trace(name, name, n) for n, name in enumerate(old_scenarios, 1)])
    mine_golden_set("in", size=3)
    write_traces(tmp_path / "in/b.jsonl", [build_trace(name, name, n) for n, name in enumerate(new_scenarios, 10)])
    assert {case.inputs.prompt for case in mine_golden_set("in", size=3).records} > set(new_scenarios)


def test_retained_cases_are_redacted_with_current_privacy_settings(tmp_path, monkeypatch):
    write_traces(tmp_path / "t.jsonl", [build_trace("multimodal", "See the picture", 1)])
    monkeypatch.setenv("CURATION_PRIVACY__KEEP_MEDIA", "true")
    assert "iVBOR" in (mine_golden_set("t.jsonl").directory / "cases.yaml").read_text()
    monkeypatch.delenv("CURATION_PRIVACY__KEEP_MEDIA")
    assert "iVBOR" not in (mine_golden_set("t.jsonl").directory / "cases.yaml").read_text()


def test_set_name_of_another_agent_is_rejected(tmp_path):
    write_traces(tmp_path / "t.jsonl", [build_trace("sub_agent", "Seats", 1)])
    mine_golden_set("t.jsonl", agent="booking_agent")
    with pytest.raises(curation.CurationError, match="set of the agent 'booking_agent'"):
        mine_golden_set("t.jsonl", agent="seat_agent", name="booking_agent")


def build_error_signature(error_type, message, **fields):
    run = AgentRun(
        trace_id="", run_id="", source="", outcome="error", error_type=error_type, error_message=message, **fields
    )
    return extract_signatures(run)[0]


def test_http_and_key_error_signatures_preserve_distinguishing_text():
    message = "status_code: 400, model_name: m, body: {'Error': {'Message': 'Input is too long: 9 tokens'}}"
    assert build_error_signature("ModelHTTPError", message).message == "HTTP 400 Input is too long: … tokens"
    assert build_error_signature("KeyError", "'price'") != build_error_signature("KeyError", "'currency'")


def test_retry_exhaustion_is_attributed_to_final_call():
    calls = [ToolCall("look", {}, status="retried"), ToolCall("final_result", {}, step=1, kind="output")]
    retries = [Retry("tool_model_retry", "look", "x must be positive")]
    signature = build_error_signature(
        "OutputRetriesExceeded", "Exceeded", tool_calls=calls, retries=retries, requests=2
    )
    assert (signature.tool, signature.error_type) == ("", "OutputRetriesExceeded")


def test_dict_keys_are_masked_in_field_path():
    schema = {"properties": {"stock": {"type": "object", "additionalProperties": {"type": "integer"}}}}
    retry = Retry("output_validation", None, "", field="stock.sku4", error_type="int_parsing")
    assert (
        extract_signatures(AgentRun(trace_id="", run_id="", source="", retries=[retry], output_schema=schema))[0].field
        == "stock.*"
    )
