import json
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from pydantic_ai import Agent
from pydantic_ai.capabilities import Instrumentation, ProcessHistory
from pydantic_ai.messages import ModelResponse, TextPart, ToolCallPart
from pydantic_ai.models.function import FunctionModel
from pydantic_ai.models.instrumented import InstrumentationSettings

from curation.capture import JsonLinesSpanExporter
from curation.traces.formats.otlp import read_otlp
from curation.traces.scan import PartitionRange, ReadStatistics, TraceFragment, scan_ranges
from curation.traces.signals import detect_signals
from curation.traces.sources.files import find_files
from tests.support.paths import RECORDED_DIRECTORY
from tests.support.recorder import assemble_with_summaries, is_summary
from tests.support.traffic import format_otlp_line, load_expected_runs, read_recorded_spans

IDENTITY_FIELDS = [
    "trace_id",
    "run_id",
    "parent_run_id",
    "user_id",
    "agent",
    "environment",
    "metadata",
    "from_evaluation",
    "conversation_id",
    "prompt",
]
OUTCOME_FIELDS = ["started_at", "duration_s", "attempts", "outcome", "prompt_gap"]
USAGE_FIELDS = ["output_type", "cost_usd", "wasted_cost_usd"]


def get_summary_fields(run, fields=IDENTITY_FIELDS + OUTCOME_FIELDS + USAGE_FIELDS):
    return [getattr(run, field) for field in fields], detect_signals(run, {})


def assemble_runs(fragment, *, with_summaries, with_usage=True):
    if with_summaries:
        return assemble_with_summaries(fragment, ReadStatistics(), with_usage=with_usage)
    return fragment.assemble_runs(ReadStatistics())


def read_recording(name, **options):
    partition_ranges = [PartitionRange(0, file) for file in find_files(str(RECORDED_DIRECTORY / f"{name}.gz"))]
    fragments = scan_ranges(partition_ranges, ReadStatistics())
    return [run for fragment in fragments for run in assemble_runs(fragment, **options)]


def create_fragment(line):
    return TraceFragment("", {span.span_id: span for span in read_otlp(line, "")})


@pytest.mark.parametrize("name", load_expected_runs())
def test_summary_matches_full_parse(name):
    full_runs = read_recording(name, with_summaries=False)
    assert list(map(get_summary_fields, read_recording(name, with_summaries=True))) == list(
        map(get_summary_fields, full_runs)
    )
    summary_runs = read_recording(name, with_summaries=True, with_usage=False)
    assert [get_summary_fields(run, IDENTITY_FIELDS + OUTCOME_FIELDS) for run in summary_runs] == [
        get_summary_fields(run, IDENTITY_FIELDS + OUTCOME_FIELDS) for run in full_runs
    ]


def test_only_clean_runs_are_summarized():
    runs = {
        run.trace_id: run
        for run in read_recording("2.85.0-v5.jsonl", with_summaries=True, with_usage=False)
        if not run.parent_run_id
    }
    summarized_attempts = {
        expected_run["scenario"]: expected_run["attempts"]
        for trace_id, expected_run in load_expected_runs()["2.85.0-v5.jsonl"].items()
        if is_summary(runs[trace_id])
    }
    assert summarized_attempts.keys() >= {"clean", "multi_step_no_retry", "mcp_single_server", "conversation_turn_2"}
    assert set(summarized_attempts.values()) == {1}


TRACES = {}
for scope, span in read_recorded_spans(RECORDED_DIRECTORY / "2.85.0-v5.jsonl.gz"):
    if scope["name"] == "pydantic-ai":
        TRACES.setdefault(span["traceId"], []).append(span)


@given(st.sampled_from(sorted(TRACES)), st.sets(st.integers(0, 8), min_size=1, max_size=3))
def test_summary_matches_full_parse_when_spans_are_missing(trace_id, missing_indexes):
    line = format_otlp_line(
        [span for index, span in enumerate(TRACES[trace_id]) if index not in missing_indexes]
    ).encode()
    full_runs, summary_runs = (
        [get_summary_fields(run) for run in assemble_runs(create_fragment(line), with_summaries=with_summaries)]
        for with_summaries in (False, True)
    )
    assert summary_runs == full_runs


def parse_full_and_summary(spans):
    """Return the run in `spans` from full parsing and from the summary fast path without usage."""
    line = format_otlp_line(spans).encode()
    return [
        assemble_runs(create_fragment(line), with_summaries=with_summaries, with_usage=False)[0]
        for with_summaries in (False, True)
    ]


def test_truncated_response_is_detected_in_instrumentation_format_1():
    name = "1.107.12-v1.jsonl"
    clean_trace_id = next(
        id for id, expected_run in load_expected_runs()[name].items() if expected_run["scenario"] == "clean"
    )
    spans = [
        span for _, span in read_recorded_spans(RECORDED_DIRECTORY / f"{name}.gz") if span["traceId"] == clean_trace_id
    ]
    last_request = [span for span in spans if span["name"].startswith("chat ")][-1]
    reasons = {"arrayValue": {"values": [{"stringValue": "length"}]}}
    last_request["attributes"].append({"key": "gen_ai.response.finish_reasons", "value": reasons})
    assert [detect_signals(run, {}) for run in parse_full_and_summary(spans)] == [["cut_off"]] * 2


def record_tool_call_spans(output_directory, results, *capabilities):
    """Return the spans of a real run that makes one sequential tool call for each of `results`."""
    provider = TracerProvider()
    provider.add_span_processor(SimpleSpanProcessor(JsonLinesSpanExporter(output_directory)))
    parts = [*(ToolCallPart("look_up", {}) for _ in results), TextPart("Done.")]
    model = FunctionModel(lambda messages, info: ModelResponse([parts.pop(0)]))
    tracing = Instrumentation(settings=InstrumentationSettings(tracer_provider=provider))
    agent, remaining_results = Agent(model, capabilities=[tracing, *capabilities]), iter(results)
    agent.tool_plain(name="look_up")(lambda: next(remaining_results))
    agent.run_sync("Find my booking.")
    provider.shutdown()
    batches = [json.loads(line) for path in output_directory.glob("*.jsonl") for line in path.read_text().splitlines()]
    return [span for batch in batches for span in batch["resourceSpans"][0]["scopeSpans"][0]["spans"]]


def clear_old_results(messages):
    for message in messages[2:-1:2]:
        message.parts = [replace(part, content="[cleared]") for part in message.parts]
    return messages


@pytest.mark.parametrize(
    ("results", "signal"), [(["Error: no booking", "Found"], "tool_error"), (["None"] * 3, "loop")]
)
def test_results_cleared_from_history_still_produce_signals(tmp_path, results, signal):
    spans = record_tool_call_spans(tmp_path / "traces", results, ProcessHistory(clear_old_results))
    assert [detect_signals(run, {}) for run in parse_full_and_summary(spans)] == [[signal]] * 2
