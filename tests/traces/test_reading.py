import csv
import gzip
import json
import random
from pathlib import Path

import pytest

from curation import CurationError
from tests.support.paths import PUBLIC_DATA_DIRECTORY, RECORDED_DIRECTORY, requires_public_data
from tests.support.reading import read_all_runs, summarize_runs
from tests.support.traffic import (
    NOW,
    build_trace,
    format_otlp_line,
    load_expected_runs,
    read_recorded_spans,
    write_traces,
)

LATEST_RECORDING = RECORDED_DIRECTORY / "2.85.0-v5.jsonl.gz"
NO_PROMPT_IN_SPANS = {"mcp_name_conflict", "no_content", "no_content_clean", "no_content_native"}


def get_answered_retries(expected_run):
    return [retry for retry in expected_run["retry_prompts"] if retry["answered"]]


def read_runs_by_scenario(name="2.85.0-v5.jsonl"):
    runs = {
        run.trace_id: run for run in read_all_runs(RECORDED_DIRECTORY / f"{name}.gz") if run.agent == "booking_agent"
    }
    return {expected_run["scenario"]: runs[trace_id] for trace_id, expected_run in load_expected_runs()[name].items()}


@pytest.mark.parametrize("name", load_expected_runs())
def test_every_recorded_run_matches_expected_run(name):
    runs = {(run.trace_id, run.agent): run for run in read_all_runs(RECORDED_DIRECTORY / f"{name}.gz")}
    for trace_id, root_run in load_expected_runs()[name].items():
        for expected_run in (root_run, *root_run["sub_runs"]):
            run, scenario = runs.pop((trace_id, expected_run["agent_name"])), root_run["scenario"]
            assert run.outcome == expected_run["outcome"], scenario
            assert (run.parent_run_id is None) == (expected_run is root_run)
            if scenario == "truncated":
                assert (run.attempts, run.prompt_gap) == (None, "truncated")
                continue
            assert run.attempts == expected_run["attempts"], scenario
            assert [retry.tool for retry in run.retries] == [
                retry["tool"] for retry in get_answered_retries(expected_run)
            ], scenario
            is_prompt_missing = scenario in NO_PROMPT_IN_SPANS or (scenario == "scrubbed" and name.endswith("v1.jsonl"))
            assert run.prompt == (None if is_prompt_missing else expected_run["user_prompt"]), scenario
            if not is_prompt_missing and not name.startswith("0."):
                assert [retry.cause for retry in run.retries] == [
                    retry["kind"] for retry in get_answered_retries(expected_run)
                ], scenario
                calls = [(call.name, call.arguments, call.status) for call in run.tool_calls if call.kind != "output"]
                assert calls == [
                    (call["name"], call["arguments"], call["status"]) for call in expected_run["tool_calls"]
                ]
    assert not runs


@pytest.mark.parametrize("name", load_expected_runs())
def test_history_yields_one_run_per_turn_without_earlier_retries(name):
    expected_runs = [
        expected_run
        for root_run in load_expected_runs()[name].values()
        for expected_run in (root_run, *root_run["sub_runs"])
    ]
    runs = read_all_runs(RECORDED_DIRECTORY / f"histories/{name}.gz")
    assert [(run.prompt, run.attempts, [retry.tool for retry in run.retries]) for run in runs] == [
        (
            expected_run["user_prompt"],
            expected_run["attempts"],
            [retry["tool"] for retry in get_answered_retries(expected_run)],
        )
        for expected_run in expected_runs
    ]


@requires_public_data
def test_public_histories_match_expected_counts():
    directory = PUBLIC_DATA_DIRECTORY / "runs/pydantic_ai_histories"
    runs = {
        Path(r.source).name: (r.attempts, len(r.retries), len(r.tool_calls))
        for r in read_all_runs(directory / "histories")
    }
    expected_rows = csv.DictReader((directory / "answers.csv").read_text().splitlines())
    assert runs == {
        row["file"]: (int(row["attempts"]), int(row["retry_prompts"]), int(row["tool_calls"])) for row in expected_rows
    }


def test_run_has_all_fields_required_for_a_case():
    runs = read_runs_by_scenario()
    run = runs["tool_model_retry"]
    assert (run.model, run.service_version, run.output_type) == ("gpt-4o-mini", "1.0.0", "BookingResult")
    assert run.instructions == "You book flights. Search before you book."
    assert (run.input_tokens, run.output_tokens) == (3000, 150)
    assert (run.cost_usd, run.wasted_cost_usd) == pytest.approx((0.00054, 0.00018))
    assert run.output["flight_id"] == "AA128"
    assert run.retries[0].message == "AA127 is sold out."
    assert run.tool_calls[1].result == {"reference": "PNR123", "total_usd": 825.0}
    assert [call.server for call in runs["mcp_same_name"].tool_calls] == ["docs", "crm", None]
    assert runs["conversation_turn_2"].history[0].parts[0].content == run.prompt
    assert runs["tool_crash"].error_type == "RuntimeError"
    assert runs["multimodal"].redactions == {"media": 1}


def test_cost_falls_back_to_list_price():
    assert read_runs_by_scenario("0.8.1-v2.jsonl")["clean"].cost_usd == pytest.approx(0.00036)


@pytest.mark.parametrize("job_bytes", [100_000, 2**30])
def test_shuffled_and_duplicated_spans_across_files_yield_same_runs(tmp_path, monkeypatch, job_bytes):
    monkeypatch.setattr("curation.store.workers.JOB_BYTES", job_bytes)
    monkeypatch.setattr("curation.store.collect.REREAD_BATCH_BYTES", job_bytes)
    monkeypatch.setattr("curation.traces.scan.IDLE_BYTES", 50_000)
    lines = [format_otlp_line([span], scope["name"]) for scope, span in read_recorded_spans(LATEST_RECORDING)]
    lines += lines[::7]
    random.Random(1).shuffle(lines)
    (tmp_path / "a.txt").write_text("".join(lines[::2]))
    (tmp_path / "b.gz").write_bytes(gzip.compress("".join(lines[1::2]).encode()))
    assert summarize_runs(read_all_runs("a.txt", "*.gz")) == summarize_runs(read_all_runs(LATEST_RECORDING))


@pytest.mark.parametrize(
    "serializer",
    [
        lambda requests: "\ufeff" + "\r\n\r\n".join(map(json.dumps, requests)),
        lambda requests: json.dumps(requests),
        lambda requests: json.dumps(requests, indent=2),
        lambda requests: json.dumps(requests, indent=0),
        lambda requests: "\n".join(json.dumps(request, indent="\t") for request in requests),
    ],
)
def test_json_formatting_does_not_affect_runs(tmp_path, serializer):
    requests = [json.loads(line) for line in gzip.decompress(LATEST_RECORDING.read_bytes()).splitlines()]
    (tmp_path / "saved.json").write_text(serializer(requests), newline="")
    assert summarize_runs(read_all_runs("saved.json")) == summarize_runs(read_all_runs(LATEST_RECORDING))


@pytest.mark.parametrize("missing_index", range(3))
def test_missing_request_span_makes_attempts_unknown(tmp_path, missing_index):
    spans = build_trace("tool_model_retry", "Book it.", 1)
    spans.remove([span for span in spans if span["name"].startswith("chat")][missing_index])
    [run] = read_all_runs(write_traces(tmp_path / "t.jsonl", [spans]))
    assert run.attempts is None


def test_corrupt_records_are_skipped_and_reported_by_line(tmp_path, cli):
    valid_lines = [format_otlp_line(build_trace("clean", "secret words", trace_number)) for trace_number in range(1, 5)]
    (tmp_path / "t.jsonl").write_text(
        "".join([valid_lines[0], "{secret words\n", *valid_lines[1:3], valid_lines[3][:500]])
    )
    result = cli("runs", "t.jsonl", "--json")
    assert (result.code, len(result.out.splitlines())) == (0, 3)
    assert "t.jsonl:2: not valid" in result.err and "t.jsonl:5: cut off" in result.err
    assert "2 unreadable records" in result.err and "secret" not in result.err


def test_spans_with_non_list_attributes_count_as_unreadable_records(tmp_path):
    spans = [span for trace_number in range(1, 4) for span in build_trace("clean", "Hello", trace_number)]
    for span in spans[len(spans) // 3 :]:
        span["attributes"] = {pair["key"]: pair["value"] for pair in span["attributes"]}
    with pytest.raises(CurationError, match="mostly unreadable"):
        read_all_runs(write_traces(tmp_path / "a.jsonl", [[span] for span in spans]))


def test_truncated_gzip_yields_preceding_records(tmp_path, cli):
    (tmp_path / "t.gz").write_bytes(LATEST_RECORDING.read_bytes()[:-3000])
    result = cli("runs", "t.gz", "--since", "all", "--json")
    assert len(result.out.splitlines()) > 30
    assert "gzip data is truncated" in result.err


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "Nothing in t.jsonl could be read"),
        ('{"hello": 1}\n', "not of a known trace format"),
        ("junk\n" * 3 + '{"resourceSpans": []}\n', "mostly unreadable: 3 of 4"),
        ('{"resourceSpans": []}\n', "no agent runs"),
        pytest.param("[" * 5_000_000 + "\n", "nested too deeply", id="deep"),
    ],
)
def test_invalid_source_is_rejected_without_publishing(tmp_path, cli, content, message):
    (tmp_path / "t.jsonl").write_text(content)
    result = cli("mine", "t.jsonl")
    assert result.code == 2 and message in result.err
    assert not (tmp_path / "golden_sets").exists()


def test_missing_path_error_includes_path():
    with pytest.raises(CurationError, match="nowhere: no such file"):
        read_all_runs("nowhere")


def test_empty_window_error_includes_data_date_range(tmp_path, cli):
    write_traces(tmp_path / "t.jsonl", [build_trace("clean", "Hi", 1, NOW.replace(year=2020, month=3, day=4))])
    result = cli("mine", "t.jsonl")
    assert result.code == 2 and "covers 2020-03-04 to 2020-03-04" in result.err
    assert cli("runs", "t.jsonl", "--since", "2020-03-04", "--until", "2020-03-04").code == 0


def test_terminal_escapes_and_markup_in_trace_text_are_not_interpreted(tmp_path, cli):
    write_traces(tmp_path / "t.jsonl", [build_trace("clean", "\x1b[2J[red]hi[/blue]", 1)])
    stdout = cli("runs", "t.jsonl").out
    assert "[red]hi[/blue]" in stdout and "\x1b" not in stdout
