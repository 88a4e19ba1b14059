"""Parsing runs from frameworks other than Pydantic AI."""

import json

import pytest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import ConsoleSpanExporter, SimpleSpanProcessor
from opentelemetry.trace import StatusCode

from curation import read_runs
from curation.traces.run import SCORES_ATTRIBUTE
from tests.support.paths import PUBLIC_DATA_DIRECTORY, requires_public_data

TRACES = PUBLIC_DATA_DIRECTORY / "traces"
CLOCK_PROMPT = "calculate currentv time"
FORECASTS = ["temperature_forecast", "precipitation_forecast"]

# For each run: the prompt prefix, request count, attempt count and tool call names.
EXPECTED_RUNS = {
    # Each model call is two nested spans of no declared kind. The error span is the A2A queue's, outside the agent.
    "jaeger_tempo_kagent/helm.json": [("list all Helm releases", 2, 1, ["helm_list_releases"])],
    "jaeger_tempo_kagent/helm_3.json": [("I need all the Helm releases", 2, 1, ["helm_list_releases"])],
    "jaeger_tempo_kagent/k8s.json": [("list all Helm releases", 1, 1, [])],
    # Of the two agent spans, one is the controller's proxy for the same run.
    "jaeger_tempo_kagent/tempo_export_with_batches.json": [("list all helm releases", 2, 1, ["helm_list_releases"])],
    # 96 rows repeat 10 spans. With no model spans, attempts cannot be known.
    "otlp_jsonl_sideseat/traces-crewai.jsonl": [("Analyze this Python", 0, None, []), ("What is 2 + 2?", 0, None, [])],
    # Six of the 18 traces contain only embedding calls. The others contain all 21 model spans and 12 tool spans.
    "otlp_jsonl_sideseat/traces-vercel.jsonl": [
        ("A water tank", 1, 1, []),
        ("Analyze this Python", 1, 1, []),
        ("Calculate the area", 3, 1, ["calculator", "calculator"]),
        ("Extract info", 1, 1, []),
        ("How does RAG work", 2, 1, ["search_knowledge"]),
        ("Provide a 14-day", 2, 1, FORECASTS),
        ("Provide a 3-day", 2, 1, FORECASTS),
        ("Provide a 7-day", 2, 1, FORECASTS),
        ("Solve this logic puzzle", 1, 1, []),
        ("What embedding models", 2, 1, ["search_knowledge"]),
        ("What is 15% of 240?", 2, 1, ["calculator"]),
        ("What is SideSeat", 2, 1, ["search_knowledge"]),
    ],
    # No agent spans, so there is one run per root span. The prompt is the user input, without the template.
    "otlp_openinference_agentprism/rag_earnings_agent.json": [("what was meta's revenue", 1, 1, [])],
    # No tool spans, but two responses call tools. Results are sent as plain text, so retries are undetectable.
    "otlp_openinference_agentprism/smol_deep_research_agent.json": [
        ("what are the AI trends in 2025", 6, None, ["web_search", "final_answer"])
    ],
    # Spans have no content. On Bedrock, Strands and botocore each emit a span per call: six spans, three calls.
    "agentcore_cloudwatch/raw_otel_langchain_spans.json": [(None, 1, 1, [])] * 2,
    "agentcore_cloudwatch/raw_otel_strands_bedrock_spans.json": [(None, 1, 1, [])] * 3,
    # The tool span's status is OK, but its `gen_ai.tool.status` is not.
    "agentcore_cloudwatch/raw_otel_strands_openai_spans.json": [(None, 1, 1, []), (None, 2, 2, ["code_interpreter"])],
    # Content records yield runs even without their spans. SOURCE.md does not count those runs.
    "agentcore_cloudwatch/raw_otel_langchain_runtime_logs.json": [("Hello", 1, 1, []), ("Hello, find", 1, 1, [])],
    "agentcore_cloudwatch/raw_otel_langchain_tool_runtime_logs.json": [(CLOCK_PROMPT, 2, 1, ["calculator"])],
    # Only one of the three traces has records. Its tool calls belong to earlier turns.
    "agentcore_cloudwatch/raw_otel_strands_bedrock_runtime_logs.json": [("Hello", 1, 1, [])],
    "agentcore_cloudwatch/raw_otel_strands_openai_runtime_logs.json": [
        ("Hello", 1, 1, []),
        (CLOCK_PROMPT, 2, 2, ["code_interpreter"]),
    ],
}


def read_sorted_runs(source):
    return sorted(read_runs(source, since="all"), key=lambda run: (run.prompt or "", run.requests))


@requires_public_data
@pytest.mark.parametrize("name", EXPECTED_RUNS)
def test_public_file_yields_expected_runs(name):
    for run, (prompt_prefix, *counts) in zip(read_sorted_runs(TRACES / name), EXPECTED_RUNS[name], strict=True):
        assert run.prompt.startswith(prompt_prefix) if prompt_prefix else run.prompt_gap == "content_off"
        assert [run.requests, run.attempts, [call.name for call in run.tool_calls]] == counts
        assert run.outcome == ("error" if prompt_prefix == "What is 2 + 2?" else "success")


@requires_public_data
def test_content_records_join_their_spans_across_files():
    runs = read_sorted_runs(TRACES / "agentcore_cloudwatch/*.json")
    assert (len(runs), sum(run.prompt is not None for run in runs)) == (8, 6)
    [run] = [run for run in runs if run.retries]
    assert (run.agent, run.model, run.input_tokens, run.attempts) == ("Strands Agents", "gpt-4o", 5064, 2)
    assert run.prompt.startswith(CLOCK_PROMPT) and run.instructions.startswith("You are a helpful assistant")
    assert run.retries[0].cause == "tool_error" and "AccessDeniedException" in run.retries[0].message
    assert run.tool_calls[0].arguments["code_interpreter_input"]["action"]["type"] == "executeCode"


@pytest.fixture
def tracing(tmp_path):
    """Two functions: one starts a span, and the other parses the runs exported so far."""
    with (tmp_path / "spans.json").open("w") as file:
        provider = TracerProvider()
        provider.add_span_processor(SimpleSpanProcessor(ConsoleSpanExporter(out=file)))
        tracer = provider.get_tracer("framework")
        yield (
            lambda attributes: tracer.start_as_current_span("span", attributes=attributes),
            lambda: read_sorted_runs(tmp_path / "spans.json"),
        )


AGENT = {"gen_ai.operation.name": "invoke_agent", "gen_ai.agent.name": "seats"}
CHAT = {"gen_ai.operation.name": "chat"}
TOOL = {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": "book"}
USER_MESSAGE = {"role": "user", "content": "Book a seat"}
TOOL_CALL_MESSAGE = {"role": "assistant", "call": {"id": "c1", "name": "book", "arguments": '{"row": 99}'}}
TOOL_ERROR_MESSAGE = {"role": "tool", "content": "Error: no such row", "tool_call_id": "c1"}
FINAL_MESSAGE = {"role": "assistant", "content": "There is no"}


def write_genai_attributes(span, input_messages, output_message, reason):
    def convert_message(message):
        if message["role"] == "tool":
            return {
                "role": "tool",
                "parts": [{"type": "tool_call_response", "id": "c1", "response": message["content"]}],
            }
        part = (
            {"type": "tool_call"} | message["call"]
            if "call" in message
            else {"type": "text", "content": message["content"]}
        )
        return {"role": message["role"], "parts": [part]}

    span.set_attributes(CHAT | {"gen_ai.response.finish_reasons": [reason]})
    span.set_attribute("gen_ai.input.messages", json.dumps([convert_message(message) for message in input_messages]))
    span.set_attribute("gen_ai.output.messages", json.dumps([convert_message(output_message)]))


def write_genai_events(span, input_messages, output_message, reason):
    """Write the messages as span events with Bedrock Converse blocks, as Strands does."""

    def encode_content(message):
        if message["role"] == "tool":
            return json.dumps([{"toolResult": {"toolUseId": "c1", "content": [{"text": message["content"]}]}}])
        tool_use = {"toolUse": {"toolUseId": "c1", "name": "book", "input": {"row": 99}}}
        return json.dumps([tool_use if "call" in message else {"text": message["content"]}])

    span.set_attributes(CHAT)
    for message in input_messages:
        span.add_event(f"gen_ai.{message['role']}.message", {"content": encode_content(message)})
    span.add_event("gen_ai.choice", {"message": encode_content(output_message), "finish_reason": reason})


def write_indexed_attributes(span, input_messages, output_message, reason):
    span.set_attributes({"llm.request.type": "chat", "gen_ai.completion.0.finish_reason": reason})
    for prefix, message in [
        *((f"gen_ai.prompt.{i}", message) for i, message in enumerate(input_messages)),
        ("gen_ai.completion.0", output_message),
    ]:
        span.set_attributes({f"{prefix}.{key}": value for key, value in message.items() if key != "call"})
        span.set_attributes({f"{prefix}.tool_calls.0.{key}": value for key, value in message.get("call", {}).items()})


def write_openinference_attributes(span, input_messages, output_message, reason):
    span.set_attribute("openinference.span.kind", "LLM")
    span.set_attribute("output.value", json.dumps({"choices": [{"finish_reason": reason}]}))
    for prefix, message in [
        *((f"input_messages.{i}", message) for i, message in enumerate(input_messages)),
        ("output_messages.0", output_message),
    ]:
        span.set_attributes({f"llm.{prefix}.message.{key}": value for key, value in message.items() if key != "call"})
        for key, value in message.get("call", {}).items():
            field = key if key == "id" else f"function.{key}"
            span.set_attribute(f"llm.{prefix}.message.tool_calls.0.tool_call.{field}", value)


@pytest.mark.parametrize("root_attributes", [AGENT, {}])
@pytest.mark.parametrize(
    "write_messages",
    [write_genai_attributes, write_genai_events, write_indexed_attributes, write_openinference_attributes],
)
def test_failed_tool_call_followed_by_response_is_a_retry_in_every_convention(tracing, write_messages, root_attributes):
    start_span, read_exported_runs = tracing
    with start_span(root_attributes | {"enduser.id": "u7", SCORES_ATTRIBUTE: '{"thumbs": 0}'}):
        for exchange in (
            ([USER_MESSAGE], TOOL_CALL_MESSAGE, "tool_use"),
            ([USER_MESSAGE, TOOL_CALL_MESSAGE, TOOL_ERROR_MESSAGE], FINAL_MESSAGE, "MAX_TOKENS"),
        ):
            with start_span(CHAT | {"gen_ai.usage.input_tokens": 10}), start_span({}) as inner_span:
                write_messages(inner_span, *exchange)
    [run] = read_exported_runs()
    assert (run.prompt, run.output, run.finish_reason) == ("Book a seat", "There is no", "length")
    assert (run.requests, run.attempts, run.input_tokens, run.user_id, run.scores) == (2, 2, 20, "u7", {"thumbs": 0})
    assert [(call.name, call.arguments, call.status) for call in run.tool_calls] == [("book", {"row": 99}, "failed")]
    assert [(retry.cause, retry.message) for retry in run.retries] == [("tool_error", "Error: no such row")]


def test_nested_tool_spans_without_request_span_yield_one_call(tracing):
    start_span, read_exported_runs = tracing
    with start_span(AGENT), start_span(TOOL | {"gen_ai.tool.call.arguments": '{"row": 1}'}), start_span(TOOL):
        pass
    [run] = read_exported_runs()
    assert ([(call.name, call.arguments) for call in run.tool_calls], run.attempts) == ([("book", {"row": 1})], None)


def test_a_throttled_request_is_not_an_attempt(tracing):
    start_span, read_exported_runs = tracing
    with start_span(AGENT):
        with start_span(CHAT) as throttled_span:
            throttled_span.set_status(StatusCode.ERROR, "ThrottlingException")
        with start_span({}) as request:
            write_genai_attributes(request, [USER_MESSAGE], FINAL_MESSAGE, "guardrail_intervened")
    assert [(run.attempts, run.outcome, run.finish_reason) for run in read_exported_runs()] == [
        (1, "success", "content_filter")
    ]


def test_second_request_without_tool_results_makes_attempts_unknown(tracing):
    start_span, read_exported_runs = tracing
    with start_span(AGENT):
        for input_messages in (
            [USER_MESSAGE],
            [USER_MESSAGE, FINAL_MESSAGE, {"role": "user", "content": "That was not JSON."}],
        ):
            with start_span({}) as request:
                write_genai_attributes(request, input_messages, FINAL_MESSAGE, "stop")
    assert [(run.prompt, run.attempts) for run in read_exported_runs()] == [("Book a seat", None)]


def test_agent_called_by_tool_is_a_child_run_without_scores(tracing):
    start_span, read_exported_runs = tracing
    with start_span(AGENT | {SCORES_ATTRIBUTE: '{"thumbs": 0}'}):
        with start_span({}) as request:
            write_genai_attributes(request, [USER_MESSAGE], TOOL_CALL_MESSAGE, "tool_call")
        with start_span(TOOL), start_span(AGENT), start_span({}) as request:
            write_genai_attributes(request, [{"role": "user", "content": "Find row 99"}], FINAL_MESSAGE, "stop")
    parent_run, child_run = read_exported_runs()
    assert (parent_run.requests, len(parent_run.tool_calls), parent_run.scores) == (1, 1, {"thumbs": 0})
    assert (child_run.prompt, child_run.parent_run_id, child_run.scores) == ("Find row 99", parent_run.run_id, {})


def test_the_steps_of_a_langgraph_loop_are_one_run(tracing):
    start_span, read_exported_runs = tracing
    node = {"openinference.span.kind": "AGENT", "metadata": '{"langgraph_node": "agent"}'}
    with start_span({"openinference.span.kind": "CHAIN"}):
        for exchange in (
            ([USER_MESSAGE], TOOL_CALL_MESSAGE, "tool_calls"),
            ([USER_MESSAGE, TOOL_CALL_MESSAGE, TOOL_ERROR_MESSAGE], FINAL_MESSAGE, "stop"),
        ):
            with start_span(node), start_span({}) as request:
                write_openinference_attributes(request, *exchange)
    assert [(run.prompt, run.attempts) for run in read_exported_runs()] == [("Book a seat", 2)]


def test_inline_media_is_removed_from_prompt_and_tool_result(tracing):
    start_span, read_exported_runs = tracing
    image_data = "iVBORpixels"
    image_block = {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{image_data}"}}
    result = [{"text": "The map"}, {"image": {"format": "png", "source": {"bytes": image_data}}}]
    with start_span(AGENT):
        with start_span(CHAT) as request:
            request.add_event("gen_ai.user.message", {"content": json.dumps([{"text": "Which seat?"}, image_block])})
        with start_span(TOOL | {"gen_ai.tool.call.result": json.dumps(result)}):
            pass
    [run] = read_exported_runs()
    assert (run.prompt, run.attachments[0].mime_type, run.redactions["media"]) == ("Which seat?", "image/png", 2)
    assert image_data not in repr(run)
