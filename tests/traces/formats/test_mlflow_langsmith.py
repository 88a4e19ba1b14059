import csv
import json
from pathlib import Path

import msgspec
import pytest

from curation import read_runs
from curation.traces.conventions.payloads import build_request_attributes
from curation.traces.feedback import read_feedback
from tests.support.langsmith_service import FakeLangSmith, convert_posted_run
from tests.support.mlflow_service import RECORDINGS_DIRECTORY, load_recording
from tests.support.services import run_fake_service

IDENTITY_FIELDS = {"source", "trace_id", "run_id", "parent_run_id", "conversation_id", "started_at", "duration_s"}


def read_runs_by_prompt(source):
    return {run.prompt: run for run in read_runs(str(source), since="all")}


def read_recording(name):
    return read_runs_by_prompt(RECORDINGS_DIRECTORY / f"{name}.jsonl.gz")


def read_records(records):
    Path("records.jsonl").write_text("".join(f"{json.dumps(record)}\n" for record in records))
    return read_runs_by_prompt("records.jsonl")


def get_content(run, ignored_fields=IDENTITY_FIELDS):
    content = {key: value for key, value in msgspec.structs.asdict(run).items() if key not in ignored_fields}
    return content | {"history": [message.parts for message in run.history]}


@pytest.mark.parametrize("name", ["mlflow-otlp", "mlflow-autolog", "mlflow-autolog-1.107"])
def test_pydantic_ai_runs_match_their_scripts(name):
    runs = read_recording(name)
    assert {
        prompt: (run.attempts, run.output or run.error_type, [call.status for call in run.tool_calls])
        for prompt, run in runs.items()
        if prompt != "exhaustion"
    } == {
        "clean": (1, "Booked.", ["ok"]),
        "history": (1, "42", []),
        "tool retry": (2, "Booked.", ["retried", "ok"]),
        "tool validation": (2, "Booked.", ["retried", "ok"]),
        "unknown tool": (2, "Sorry.", ["retried"]),
        "output validation": (2, {"seat": "2A", "price": 9}, ["retried", "ok"]),
        "delegation": (1, "Booked.", ["ok"]),
        "Pick a seat": (1, "3C", []),
        "exception": (1, "RuntimeError", ["fatal"]),
        "stream": (1, "Streamed.", []),
    }
    assert (runs["exhaustion"].tool_calls[0].status, runs["exhaustion"].outcome) == ("retried", "error")
    assert runs["Pick a seat"].parent_run_id == runs["delegation"].run_id
    # The trace also has an older rating, an overridden judgment, an expectation and a scorer's error.
    assert runs["clean"].scores == {"user_feedback": 0, "correctness": 0}


def test_autologging_yields_the_same_runs_as_otlp():
    otlp_runs, autolog_runs = read_recording("mlflow-otlp"), read_recording("mlflow-autolog")
    ignored_fields = IDENTITY_FIELDS | {"environment", "service_version"}
    assert {prompt: get_content(run, ignored_fields) for prompt, run in autolog_runs.items()} == {
        prompt: get_content(run, ignored_fields) for prompt, run in otlp_runs.items()
    }
    assert (otlp_runs["clean"].environment, otlp_runs["clean"].service_version) == ("production", "1.2")


def test_autologged_approvals_media_streams_and_errors_are_read():
    runs = list(read_runs(str(RECORDINGS_DIRECTORY / "mlflow-autolog-edge-cases.jsonl.gz"), since="all"))
    runs_by_prompt = {run.prompt: run for run in runs}
    assert runs_by_prompt["approval True"].outcome == runs_by_prompt["approval False"].outcome == "deferred"
    assert sorted((call.approval, call.status) for run in runs for call in run.resumed_calls) == [
        ("approved", "ok"),
        ("denied", "failed"),
    ]
    assert [part.mime_type for part in runs_by_prompt["image"].attachments] == ["image/png"]
    assert (runs_by_prompt["stream list"].output, runs_by_prompt["stream list"].output_mode) == ([0], "tool")
    assert runs_by_prompt["model error"].error_message == "The model is down."
    assert runs_by_prompt["json text"].metadata == {"tier": "gold"}
    assert runs_by_prompt["iter"].attempts is None  # `Agent.iter` writes each request to a separate trace.


def test_attempt_count_is_unknown_if_autologged_request_is_missing():
    [trace] = [trace for trace in load_recording("mlflow-autolog") if "tool retry" in trace["info"]["request_preview"]]
    del trace["data"]["spans"][3]
    assert read_records([trace])["tool retry"].attempts is None


@pytest.mark.parametrize("layout", ["cli", "records", "columns", "csv"])
def test_mlflow_exports_yield_the_same_runs(layout):
    traces = load_recording("mlflow-langchain")
    rows = [{"trace_id": trace["info"]["trace_id"], "trace": json.dumps(trace), "state": "OK"} for trace in traces]
    documents = {
        "cli": {"traces": traces, "next_page_token": None},
        "records": rows,
        "columns": {key: {index: row[key] for index, row in enumerate(rows)} for key in rows[0]},
    }
    with Path("export").open("w", newline="") as file:
        if layout == "csv":
            csv.writer(file).writerows([["", *rows[0]], *([index, *row.values()] for index, row in enumerate(rows))])
        else:
            json.dump(documents[layout], file, indent=2)
    assert [get_content(run, {"source"}) for run in read_runs_by_prompt("export").values()] == [
        get_content(run, {"source"}) for run in read_recording("mlflow-langchain").values()
    ]


def test_feedback_file_matches_mlflow_trace_ids():
    rows = [{"trace_id": trace["info"]["trace_id"], "score": 0} for trace in load_recording("mlflow-langchain")]
    Path("feedback.json").write_text(json.dumps(rows))
    trace_ids = {run.trace_id for run in read_recording("mlflow-langchain").values()}
    assert read_feedback("feedback.json", None) == dict.fromkeys(trace_ids, "incorrect")


def test_mlflow_2_spans_are_read():
    attributes = {"mlflow.traceRequestId": "abc", "mlflow.spanType": "LLM", "mlflow.spanInputs": {"prompt": "Hello"}}
    span = {"name": "complete", "context": {"trace_id": f"0x{1:032x}", "span_id": f"0x{2:016x}"}, "parent_id": None}
    span |= {"start_time": 179 * 10**16, "status_code": "ERROR", "status_message": "TimeoutError: No response"}
    span["attributes"] = {key: json.dumps(value) for key, value in attributes.items()}
    for record in ({"info": {"request_id": "abc"}, "data": {"spans": [span]}}, {"spans": [span]}):
        run = read_records([record])["Hello"]
        assert (run.trace_id, run.error_type, run.started_at.year) == (f"{1:032x}", "TimeoutError", 2026)


def test_langchain_and_openai_runs_agree_between_mlflow_and_langsmith(monkeypatch):
    service = FakeLangSmith([convert_posted_run(run) for run in load_recording("langsmith-langchain")])
    with run_fake_service(service, monkeypatch):
        langsmith_runs = read_runs_by_prompt(service.source)
    mlflow_runs = read_recording("mlflow-langchain")
    assert langsmith_runs.keys() == mlflow_runs.keys() == {"A window seat", "An aisle seat"}
    for run in (*langsmith_runs.values(), *mlflow_runs.values()):
        assert (run.agent, run.instructions, run.output) == ("booking", "You book seats.", "Seat 2A is yours.")
        assert (run.attempts, run.requests, run.input_tokens, run.model) == (2, 3, 30, "gpt-4o")
        assert [(call.arguments["seat"], call.status) for call in run.tool_calls] == [("1A", "failed"), ("2A", "ok")]
        assert ([tool.name for tool in run.tools], run.retries[0].message) == (["book_seat"], "Seat 1A is taken.")
    assert langsmith_runs["A window seat"].conversation_id == mlflow_runs["A window seat"].conversation_id == "thread-1"
    assert mlflow_runs["An aisle seat"].user_id == "user-7"


@pytest.mark.parametrize(
    ("root_fields", "expected_fields"),
    [
        (
            {"feedback_stats": {"quality": {"avg": 0.5}, "vote": {"values": {"down": 3, "up": 1}}, "note": {"n": 1}}},
            {"scores": {"quality": 0.5, "vote": 0.25}},
        ),
        (
            {
                "status": "ERROR",
                "error": "Limit('Two\\nlines')Traceback (most recent call last):\n  x\na.Limit: Two\nlines",
            },
            {"outcome": "error", "error_type": "Limit", "error_message": "Two\nlines"},
        ),
        ({"status": "CANCELLED", "error": "CancelledError()"}, {"error_type": "CancelledError"}),
        ({"status": "INTERRUPTED", "error": "GraphInterrupt()"}, {"error_type": None}),
        ({"reference_example_id": "example"}, {"from_evaluation": True}),
    ],
)
def test_langsmith_root_fields_are_read(root_fields, expected_fields):
    records = [convert_posted_run(run) for run in load_recording("langsmith-langchain")]
    runs = read_records([record if record["parent_run_ids"] else record | root_fields for record in records])
    assert {key: getattr(runs["A window seat"], key) for key in expected_fields} == expected_fields


@pytest.mark.parametrize(
    ("inputs", "outputs"),
    [
        (
            {"instructions": "Be brief.", "input": "Hello"},
            {"output": [{"type": "reasoning"}, {"type": "function_call", "call_id": "1", "name": "greet"}]},
        ),
        (
            {"system": "Be brief.", "messages": [{"role": "user", "content": [{"type": "text", "text": "Hello"}]}]},
            {"role": "assistant", "content": [{"type": "tool_use", "id": "1", "name": "greet", "input": {}}]},
        ),
        (
            {"system": [{"text": "Be brief."}], "messages": [{"role": "user", "content": [{"text": "Hello"}]}]},
            {"output": {"message": {"content": [{"toolUse": {"toolUseId": "1", "name": "greet", "input": {}}}]}}},
        ),
        (
            [[{"type": "system", "content": "Be brief."}, {"type": "human", "content": "Hello"}]],
            {"generations": [[{"message": {"type": "ai", "tool_calls": [{"id": "1", "name": "greet", "args": {}}]}}]]},
        ),
    ],
    ids=["responses", "anthropic", "converse", "langchain"],
)
def test_provider_payloads_become_messages(inputs, outputs):
    attributes = build_request_attributes(inputs, outputs, model=None, tools=None, usage=None, cost_usd=None)
    assert [(message["role"], message["parts"][0]["content"]) for message in attributes["gen_ai.input.messages"]] == [
        ("system", "Be brief."),
        ("user", "Hello"),
    ]
    [response] = attributes["gen_ai.output.messages"]
    assert [(part["type"], part["id"], part["name"]) for part in response["parts"]] == [("tool_call", "1", "greet")]
