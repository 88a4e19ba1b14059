"""Every format prices one request alike: 100 uncached, 50,000 cache read, 1,000 cache write and 100 output tokens."""

import json

import pytest
from pydantic_ai.messages import ModelMessagesTypeAdapter, ModelRequest, ModelResponse, TextPart
from pydantic_ai.usage import RequestUsage

from curation.traces.conventions.payloads import build_request_attributes
from tests.support.reading import read_all_runs

MODEL = "global.anthropic.claude-sonnet-4-6"
TIMESTAMP = "2027-01-06T10:00:00Z"
READ, WRITTEN, TOTAL = 50_000, 1000, 51_100
EXPECTED_USD = (100 * 3 + READ * 0.3 + WRITTEN * 3.75 + 100 * 15) / 1e6
MESSAGES = [{"role": "user", "content": "hi"}, {"role": "assistant", "content": "ok"}]
ANTHROPIC_COUNTS = {"cache_read_input_tokens": READ, "cache_creation_input_tokens": WRITTEN}
OPENAI_DETAILS = {"cached_tokens": READ, "cache_write_tokens": WRITTEN}
USAGE = RequestUsage(input_tokens=TOTAL, output_tokens=100, cache_read_tokens=READ, cache_write_tokens=WRITTEN)


def build_bedrock_log(input_counts, body_usage=None):
    request = {"messages": [{"role": "user", "content": [{"text": "hi"}]}]}
    body = {"output": {"message": {"role": "assistant", "content": [{"text": "ok"}]}}, "usage": body_usage}
    return {
        "schemaType": "ModelInvocationLog",
        "timestamp": TIMESTAMP,
        "requestId": "r1",
        "modelId": MODEL,
        "input": {"inputBodyJson": request, "inputTokenCount": 100, **input_counts},
        "output": {"outputBodyJson": body, "outputTokenCount": 100},
    }


def build_chat_log(**usage):
    return {"model": MODEL, "messages": MESSAGES, "usage": usage}


def build_history():
    messages = [ModelRequest.user_text_prompt("hi"), ModelResponse([TextPart("ok")], usage=USAGE, model_name=MODEL)]
    return ModelMessagesTypeAdapter.dump_python(messages, mode="json")


def build_observation(**usage):
    identifiers = {"id": "o1", "traceId": "t1", "projectId": "p", "type": "GENERATION", "startTime": TIMESTAMP}
    return identifiers | {"model": MODEL, "input": "hi", "output": "ok", "usageDetails": {"output": 100, **usage}}


def build_otlp_request(attributes):
    span = {"traceId": "a" * 32, "spanId": "b" * 16, "name": "chat", "startTimeUnixNano": "1799229600000000000"}
    span["endTimeUnixNano"] = span["startTimeUnixNano"]
    span["attributes"] = [
        {"key": key, "value": {"stringValue" if isinstance(value, str) else "intValue": str(value)}}
        for key, value in attributes.items()
    ]
    return {"resourceSpans": [{"scopeSpans": [{"spans": [span]}]}]}


def build_payload_request(outputs, cache_counts):
    usage = {"input_tokens": TOTAL, "output_tokens": 100, **cache_counts}
    attributes = build_request_attributes("hi", outputs, model=MODEL, tools=None, usage=usage, cost_usd=None)
    return build_otlp_request({key: value for key, value in attributes.items() if "messages" not in key})


GENAI_ATTRIBUTES = {"gen_ai.operation.name": "chat", "gen_ai.request.model": MODEL} | USAGE.opentelemetry_attributes()
RECORDS = {
    "bedrock": build_bedrock_log({"cacheReadInputTokenCount": READ, "cacheWriteInputTokenCount": WRITTEN}),
    "bedrock_body": build_bedrock_log({}, {"cacheReadInputTokens": READ, "cacheWriteInputTokens": WRITTEN}),
    "anthropic": build_chat_log(input_tokens=100, output_tokens=100, **ANTHROPIC_COUNTS),
    "gateway": build_chat_log(prompt_tokens=TOTAL, completion_tokens=100, **ANTHROPIC_COUNTS),
    "openai": build_chat_log(prompt_tokens=TOTAL, completion_tokens=100, prompt_tokens_details=OPENAI_DETAILS),
    "history": build_history(),
    "langfuse": build_observation(input=100, input_cache_read=READ, input_cache_creation=WRITTEN),
    "langfuse_anthropic": build_observation(input=100, **ANTHROPIC_COUNTS),
    "genai": build_otlp_request(GENAI_ATTRIBUTES),
    "genai_exclusive_input": build_otlp_request(GENAI_ATTRIBUTES | {"gen_ai.usage.input_tokens": 100}),
    "mlflow": build_payload_request("ok", ANTHROPIC_COUNTS),
    "langsmith": build_payload_request(
        {"usage_metadata": {"input_token_details": {"cache_read": READ, "cache_creation": WRITTEN}}}, {}
    ),
    "pydantic_ai": build_otlp_request(GENAI_ATTRIBUTES | {"model_request_parameters": "{}"}),
    "openinference": build_otlp_request(
        {
            "openinference.span.kind": "LLM",
            "llm.model_name": MODEL,
            "llm.token_count.prompt": TOTAL,
            "llm.token_count.completion": 100,
            "llm.token_count.prompt_details.cache_read": READ,
            "llm.token_count.prompt_details.cache_write": WRITTEN,
        }
    ),
}


@pytest.mark.parametrize("format_name", RECORDS)
def test_cached_tokens_have_cache_prices(tmp_path, format_name):
    (path := tmp_path / "traces.jsonl").write_text(json.dumps(RECORDS[format_name]) + "\n")
    [run] = read_all_runs(str(path))
    assert (run.input_tokens, run.output_tokens) == (TOTAL, 100)
    assert run.cost_usd == pytest.approx(EXPECTED_USD)
