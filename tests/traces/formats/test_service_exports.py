import csv
import json
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from curation import CurationError, read_runs
from tests.support.paths import PUBLIC_DATA_DIRECTORY, requires_public_data
from tests.support.recorded_spans import LATEST_RECORDING, load_recorded_spans, summarize_recorded_runs, summarize_runs
from tests.support.services import build_langfuse_observation, build_logfire_row, build_phoenix_span, encode_cell

PUBLIC_TRACES_DIRECTORY = PUBLIC_DATA_DIRECTORY / "traces"


def read_all_runs(source):
    return list(read_runs(source, since="all"))


def write_rows(name, rows):
    """Write `rows` in the format given by the suffix of `name`. Tabular formats store nested values as JSON text."""
    path = Path(name)
    path.parent.mkdir(parents=True, exist_ok=True)
    cells = [{key: encode_cell(value) for key, value in row.items()} for row in rows]
    if path.suffix == ".csv":
        with path.open("w", newline="", encoding="utf-8") as file:
            csv.writer(file).writerows([rows[0], *(row.values() for row in cells)])
    elif path.suffix == ".parquet":
        pq.write_table(pa.Table.from_pylist(cells), path)
    elif path.suffix == ".arrows":
        table = pa.Table.from_pylist(cells)
        with pa.ipc.new_stream(str(path), table.schema) as writer:
            writer.write_table(table)
    else:
        path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def build_logfire_rows():
    return [build_logfire_row(span) for span in load_recorded_spans(LATEST_RECORDING)]


@pytest.mark.parametrize("suffix", ["jsonl", "csv", "parquet", "arrows"])
def test_logfire_rows_yield_recorded_runs(suffix):
    assert summarize_runs(write_rows(f"records.{suffix}", build_logfire_rows())) == summarize_recorded_runs(
        LATEST_RECORDING
    )


@pytest.mark.parametrize("envelope_type", ["schema and data", "columns and rows", "by column"])
def test_logfire_envelopes_yield_recorded_runs(envelope_type):
    rows = build_logfire_rows()
    columns = [{"name": name, "datatype": "Utf8"} for name in rows[0]]
    envelope = {
        "schema and data": {
            "schema": {"fields": [{"name": name, "data_type": "Utf8"} for name in rows[0]]},
            "data": rows,
        },
        "columns and rows": {"columns": columns, "rows": rows},
        "by column": {"columns": [column | {"values": [row[column["name"]] for row in rows]} for column in columns]},
    }[envelope_type]
    assert summarize_runs(write_rows("query.json", [envelope])) == summarize_recorded_runs(LATEST_RECORDING)


@pytest.mark.parametrize("column", ["attributes", "parent_span_id"])
def test_logfire_export_error_names_missing_column(column):
    rows = [{key: value for key, value in row.items() if key != column} for row in build_logfire_rows()[:20]]
    with pytest.raises(CurationError, match=f"without {column}"):
        read_all_runs(write_rows("records.jsonl", [row for row in rows if row["kind"] == "span"]))


@requires_public_data
@pytest.mark.parametrize("suffix", ["json", "csv", "arrows"])
def test_public_logfire_envelopes_raise_no_runs_error(suffix):
    with pytest.raises(CurationError, match="no agent runs"):
        read_all_runs(PUBLIC_TRACES_DIRECTORY / f"logfire_query_api/query_v2.{suffix}")


def test_saved_phoenix_page_yields_recorded_runs():
    page = {"data": [build_phoenix_span(span) for span in load_recorded_spans(LATEST_RECORDING)], "next_cursor": None}
    assert summarize_runs(write_rows("spans.json", [page])) == summarize_recorded_runs(LATEST_RECORDING)


@pytest.mark.parametrize("suffix", ["jsonl", "csv", "parquet"])
def test_langfuse_blob_export_yields_recorded_runs_and_scores(suffix, caplog):
    rows = [
        {
            "".join(f"_{character.lower()}" if character.isupper() else character for character in key): value
            for key, value in row.items()
        }
        | {
            key: row[camel_case_key].replace("T", " ")[:-1]
            for key, camel_case_key in (("start_time", "startTime"), ("end_time", "endTime"))
        }
        for row in map(build_langfuse_observation, load_recorded_spans(LATEST_RECORDING))
    ]
    scored_trace_id = next(row["trace_id"] for row in rows if row["type"] == "AGENT")
    score = {
        "id": "1",
        "trace_id": scored_trace_id,
        "name": "thumbs",
        "value": 0,
        "data_type": "BOOLEAN",
        "string_value": None,
    }
    categorical_score = score | {"id": "2", "name": "topic", "data_type": "CATEGORICAL", "string_value": "seats"}
    files = [  # The two export windows overlap.
        write_rows(f"export/observations_v2/2026-01-01T00-00-00.{suffix}", rows[:400]),
        write_rows(f"export/observations_v2/2026-01-02T00-00-00.{suffix}", rows[300:]),
        write_rows(f"export/scores/2026-01-02T00-00-00.{suffix}", [score, categorical_score]),
    ]
    write_rows("export/manifests/2026-01-02T00-00-00.json", [{"files": [{"key": file.as_posix()} for file in files]}])
    assert summarize_runs("export") == summarize_recorded_runs(LATEST_RECORDING)
    assert {run.trace_id: run.scores for run in read_all_runs("export") if run.scores} == {
        scored_trace_id: {"thumbs": 0}
    }
    assert not caplog.records


def count_tool_calls(runs, kind):
    return sum(call.kind == kind for run in runs for call in run.tool_calls)


@requires_public_data
def test_langfuse_api_traces_yield_expected_runs():
    runs = read_all_runs(PUBLIC_TRACES_DIRECTORY / "pydantic_ai_langfuse_kitaru/langfuse-traces.jsonl")
    # The dataset documents 10 agent, 33 model and 31 tool spans. Output tool calls have no span.
    assert (len(runs), sum(run.requests for run in runs), count_tool_calls(runs, "function")) == (10, 33, 31)
    assert count_tool_calls(runs, "output") == 10
    for run in runs:
        assert (run.attempts, run.outcome, run.environment) == (1, "success", "canonical-example")
        assert run.prompt.startswith("Ticket: ticket-0")
        assert run.instructions.startswith("You autonomously resolve")
        assert run.output["action"] in ("refund", "replacement", "escalate", "reject")
        assert {call.name for call in run.tool_calls} <= {tool.name for tool in run.tools}
        assert all(call.result for call in run.tool_calls if call.kind == "function")


@requires_public_data
@pytest.mark.parametrize(
    ("name", "agents", "requests", "tool_calls"),
    [
        ("2025-06-06", ["qa_agent"], 1, 0),
        ("tools-2025-12-04", ["evaluator_agent", "joke_agent", "joke_agent"], 4, 3),
        ("with-gemini-2025-12-24", ["agent"], 1, 0),  # No agent span, so the model request forms the run.
    ],
)
def test_langfuse_ui_downloads_yield_expected_runs(name, agents, requests, tool_calls):
    runs = read_all_runs(PUBLIC_TRACES_DIRECTORY / f"pydantic_ai_langfuse_ui/pydantic-ai-{name}.trace.json")
    assert sorted(run.agent for run in runs) == agents
    assert (sum(run.requests for run in runs), count_tool_calls(runs, "function")) == (requests, tool_calls)
    assert [run.attempts for run in runs] == ([None] if "gemini" in name else [1] * len(runs))


def test_failed_tool_observation_from_other_framework_counts_as_retry():
    def build_observation(offset_seconds, kind, name, **overrides):
        timestamps = {
            "startTime": f"2026-08-16T09:00:0{offset_seconds}Z",
            "endTime": f"2026-08-16T09:00:0{offset_seconds or 9}.5Z",
        }
        return {
            "id": str(offset_seconds),
            "type": kind,
            "name": name,
            "parentObservationId": "0",
            **timestamps,
            **overrides,
        }

    call = {"id": "c1", "type": "function", "function": {"name": "book", "arguments": '{"seat": "99Z"}'}}
    initial_messages = [{"role": "system", "content": "Book seats."}, {"role": "user", "content": "Seat 99Z, please"}]
    tool_call_message = {"role": "assistant", "content": None, "tool_calls": [call]}
    messages_with_result = [
        *initial_messages,
        tool_call_message,
        {"role": "tool", "tool_call_id": "c1", "content": "Error: no such seat"},
    ]
    usage = {"usageDetails": {"input": 10, "input_cached_tokens": 5, "output": 3, "total": 18}, "model": "gpt-4o"}
    observations = [
        build_observation(0, "AGENT", "seating", parentObservationId=None),
        build_observation(
            1, "GENERATION", "chat", input={"messages": initial_messages}, output=tool_call_message, **usage
        ),
        build_observation(2, "TOOL", "book", input={"seat": "99Z"}, level="ERROR", statusMessage="no such seat"),
        build_observation(
            3, "GENERATION", "chat", input=messages_with_result, output="There is no such seat.", **usage
        ),
    ]
    score = {"id": "s", "name": "thumbs", "value": 0, "dataType": "BOOLEAN"}
    trace = {"id": "t", "timestamp": "2026-08-16T09:00:00Z", "observations": observations, "scores": [score]}
    [run] = read_all_runs(write_rows("trace.json", [trace]))
    assert (run.agent, run.prompt, run.instructions) == ("seating", "Seat 99Z, please", "Book seats.")
    assert (run.attempts, [retry.cause for retry in run.retries], run.scores) == (2, ["tool_error"], {"thumbs": 0})
    assert [(call.name, call.arguments) for call in run.tool_calls] == [("book", {"seat": "99Z"})]
    assert (run.model, run.input_tokens, run.output_tokens) == ("gpt-4o", 30, 6)


def test_truncated_logfire_cell_skips_only_its_row(caplog):
    rows = build_logfire_rows()
    run_count = len(read_all_runs(write_rows("complete.csv", rows)))
    truncated_index = next(index for index, row in enumerate(rows) if row["span_name"].startswith("chat "))
    rows[truncated_index]["attributes"] = encode_cell(rows[truncated_index]["attributes"])[:20]
    assert len(read_all_runs(write_rows("truncated.csv", rows))) == run_count
    assert f"Skipped truncated.csv:{truncated_index + 2}: " in caplog.text
