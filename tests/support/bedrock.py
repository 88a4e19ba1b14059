"""A fake Bedrock server on loopback, which serves Converse and ConverseStream to the real boto3 client.

    def test_something(bedrock):
        bedrock.latency = 0.1
        bedrock.inject_fault("ThrottlingException", times=2)
        bedrock.responder = lambda request: build_text_content("Hello")

A responder may also return `build_tool_use(...)` or `build_structured_output(...)`, or raise `BedrockError`.

Outside pytest: `with FakeBedrock() as bedrock:`, and set AWS_ENDPOINT_URL_BEDROCK_RUNTIME to `bedrock.url`.
"""

import json
import re
import struct
import sys
import threading
import time
import uuid
import zlib
from collections import deque
from functools import cache
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote

import botocore.session
import pytest
from botocore.validate import ParamValidator

ERROR_STATUS_CODES = {
    "ValidationException": 400,
    "ServiceQuotaExceededException": 400,
    "AccessDeniedException": 403,
    "ExpiredTokenException": 403,
    "UnrecognizedClientException": 403,
    "ResourceNotFoundException": 404,
    "ModelTimeoutException": 408,
    "ModelErrorException": 424,
    "ThrottlingException": 429,
    "InternalServerException": 500,
    "ServiceUnavailableException": 503,
}
# JSON Schema keywords that Bedrock's structured output rejects.
UNSUPPORTED_KEYWORDS = {"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf", "maxItems"}
CHARS_PER_TOKEN = 4
MAX_CACHE_POINTS = 4
# The shortest prefix that is cached, by a pattern of the model id. Other models reject cache points.
MIN_CACHED_TOKENS = {"claude-haiku-4-5": 4096, r"claude-(3-7|3-5-haiku|[a-z]+-\d)": 1024, "nova": 1000}


class BedrockError(Exception):
    """Raise in a responder to return the HTTP error for `code`, a key of `ERROR_STATUS_CODES`."""

    def __init__(self, code, message="Injected by the test."):
        self.code, self.message = code, message


def build_text_content(content):
    return [{"text": content}]


def build_thinking_content(token_count):
    """Return a thinking block. If it leaves no room for the answer within `maxTokens`, the response is cut off."""
    return [{"reasoningContent": {"reasoningText": {"text": "Hmm " * token_count, "signature": "c2ln"}}}]


def build_tool_use(name, arguments):
    return [{"toolUse": {"toolUseId": f"tooluse_{uuid.uuid4().hex[:22]}", "name": name, "input": arguments}}]


def get_native_schema(request):
    text_format = request.get("outputConfig", {}).get("textFormat")
    return json.loads(text_format["structure"]["jsonSchema"]["schema"]) if text_format else None


def get_output_tool(request):
    tools = [tool["toolSpec"] for tool in request.get("toolConfig", {}).get("tools", []) if "toolSpec" in tool]
    return next((tool for tool in tools if tool["name"].startswith(("final_result", "verdicts"))), None)


def get_output_schema(request):
    tool = get_output_tool(request)
    return get_native_schema(request) or (tool and tool["inputSchema"]["json"])


def build_structured_output(request, value):
    """Return content blocks that encode `value` as native or tool output, whichever `request` specifies."""
    tool = None if get_native_schema(request) else get_output_tool(request)
    return build_tool_use(tool["name"], value) if tool else build_text_content(json.dumps(value))


def build_passing_response(request):
    """The default responder. It fills any output schema, with true for booleans and the maximum of an integer enum."""
    schema = get_output_schema(request)
    return build_structured_output(request, generate_example(schema)) if schema else build_text_content("OK")


def generate_example(schema, root_schema=None):
    root_schema = root_schema or schema
    if "$ref" in schema:
        return generate_example(root_schema["$defs"][schema["$ref"].rpartition("/")[2]], root_schema)
    if members := schema.get("anyOf") or schema.get("oneOf") or schema.get("allOf"):
        return generate_example(members[0], root_schema)
    if "const" in schema:
        return schema["const"]
    if values := schema.get("enum"):
        return max(values) if isinstance(values[0], int) else values[0]
    if schema.get("type") == "object":
        return {name: generate_example(field, root_schema) for name, field in schema.get("properties", {}).items()}
    if schema.get("type") == "string":
        return {"date": "2027-01-03", "date-time": "2027-01-03T09:00:00Z"}.get(schema.get("format"), "It holds.")
    return {"boolean": True, "integer": 1, "number": 1.0, "array": []}.get(schema.get("type"))


class FakeBedrock(ThreadingHTTPServer):
    request_queue_size = 1024

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.latency = 0.0
        self.responder = build_passing_response
        self.requests = []
        """Each request body, plus `modelId`, `operation` and, after a successful response, `usage`."""
        self.validation_errors = []
        """Validation error messages of all requests."""
        self.in_flight = self.peak_in_flight = 0
        self.cached_prefixes = set()
        self.faults = deque()
        self.lock = threading.Lock()

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def handle_error(self, request, client_address):
        if not isinstance(sys.exc_info()[1], ConnectionError):  # ignore client disconnects
            super().handle_error(request, client_address)

    def inject_fault(self, fault, times=1, message="Injected by the test."):
        """Apply `fault` to the next `times` requests: a key of `ERROR_STATUS_CODES`, "disconnect" or a stop reason."""
        self.faults.extend([(fault, message)] * times)

    @property
    def input_tokens(self):
        """The input tokens of all requests, cached or not."""
        return sum(map(self.count_tokens, ("inputTokens", "cacheReadInputTokens", "cacheWriteInputTokens")))

    def count_tokens(self, usage_field):
        return sum(request.get("usage", {}).get(usage_field, 0) for request in self.requests)

    def handle_converse(self, operation, request):
        logged_request = {**request, "operation": operation}
        validation_errors = _validate_request(operation, request)
        with self.lock:
            self.requests.append(logged_request)
            self.validation_errors += validation_errors
            fault, message = self.faults.popleft() if self.faults and not validation_errors else (None, None)
        if validation_errors:
            raise BedrockError("ValidationException", "; ".join(validation_errors))
        if fault in ERROR_STATUS_CODES or fault == "disconnect":
            raise BedrockError(fault, message)
        prefixes = dict(_iter_cacheable_prefixes(request))
        with self.lock:
            read_tokens = max((count for key, count in prefixes.items() if key in self.cached_prefixes), default=0)
            self.in_flight += 1
            self.peak_in_flight = max(self.peak_in_flight, self.in_flight)
        try:
            time.sleep(self.latency)
            content = self.responder(logged_request)
        finally:
            with self.lock:
                self.in_flight -= 1
        with self.lock:
            self.cached_prefixes.update(prefixes)  # readable only once the response begins
        if any("reasoningContent" in block for block in content) and _estimate_tokens(content) > request.get(
            "inferenceConfig", {}
        ).get("maxTokens", float("inf")):
            fault, content = "max_tokens", content[:1]
        elif fault == "max_tokens":
            content = [_truncate_block(block) for block in content]
        elif fault in ("content_filtered", "guardrail_intervened"):
            content = build_text_content("Sorry, the model cannot answer this question.")
        input_tokens = _estimate_tokens(
            [_remove_cache_points(request.get(part)) for part in ("system", "messages", "toolConfig")]
            + [get_native_schema(request)]
        )
        output_tokens = _estimate_tokens(content)
        logged_request["usage"] = {
            "inputTokens": input_tokens,
            "outputTokens": output_tokens,
            "totalTokens": input_tokens + output_tokens,
        }
        if prefixes:  # `inputTokens` excludes cached tokens, and `totalTokens` includes them
            cached_tokens = max(prefixes.values())
            logged_request["usage"] |= {
                "inputTokens": input_tokens - cached_tokens,
                "cacheReadInputTokens": read_tokens,
                "cacheWriteInputTokens": cached_tokens - read_tokens,
            }
        return {
            "output": {"message": {"role": "assistant", "content": content}},
            "stopReason": fault or ("tool_use" if any("toolUse" in block for block in content) else "end_turn"),
            "usage": logged_request["usage"],
            "metrics": {"latencyMs": int(self.latency * 1000)},
        }


@pytest.fixture
def bedrock(monkeypatch):
    with FakeBedrock() as server:
        monkeypatch.setenv("AWS_ENDPOINT_URL_BEDROCK_RUNTIME", server.url)
        monkeypatch.setattr("curation.evaluation.llm.metering.FIRST_WAIT_S", 0.001)
        monkeypatch.setattr("curation.evaluation.llm.metering.MAX_WAIT_S", 0.01)
        yield server


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        _, _, model, action = self.path.split("/")
        operation = {"converse": "Converse", "converse-stream": "ConverseStream"}[action]
        try:
            response = self.server.handle_converse(operation, {**body, "modelId": unquote(model)})
        except BedrockError as bedrock_error:
            if bedrock_error.code == "disconnect":
                self.close_connection = True
            else:
                error_body = json.dumps({"message": bedrock_error.message}).encode()
                self.send_reply(
                    ERROR_STATUS_CODES[bedrock_error.code], error_body, {"x-amzn-ErrorType": bedrock_error.code}
                )
        else:
            if operation == "Converse":
                self.send_reply(200, json.dumps(response).encode(), {"content-type": "application/json"})
            else:
                frames = b"".join(_encode_frame(*event) for event in _iter_stream_events(response))
                self.send_reply(200, frames, {"content-type": "application/vnd.amazon.eventstream"})

    def send_reply(self, status, body, headers):
        self.send_response(status)
        for name, value in {**headers, "content-length": len(body)}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


def _estimate_tokens(value):
    """Estimate the token count of `value` from its text before JSON escaping."""
    return _count_characters(value) // CHARS_PER_TOKEN + 1


def _count_characters(value):
    if isinstance(value, dict):
        return sum(len(key) + 4 + _count_characters(item) for key, item in value.items())
    return sum(map(_count_characters, value)) if isinstance(value, list) else len(str(value or ""))


def _list_blocks(request):
    """Return the blocks of `request` in the order in which Bedrock caches them."""
    message_blocks = [block for message in request.get("messages", []) for block in message["content"]]
    return [*request.get("toolConfig", {}).get("tools", []), *request.get("system", []), *message_blocks]


def _remove_cache_points(value):
    if isinstance(value, dict):
        return {key: _remove_cache_points(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_remove_cache_points(item) for item in value if not (isinstance(item, dict) and "cachePoint" in item)]
    return value


def _get_min_cached_tokens(request):
    return next((count for pattern, count in MIN_CACHED_TOKENS.items() if re.search(pattern, request["modelId"])), None)


def _iter_cacheable_prefixes(request):
    """Yield a key and a token count for each cache point whose prefix is long enough to be cached."""
    blocks = _list_blocks(request)
    for index in (index for index, block in enumerate(blocks) if "cachePoint" in block):
        prefix = _remove_cache_points(blocks[:index])
        if (token_count := _estimate_tokens(prefix)) >= _get_min_cached_tokens(request):
            yield hash((request["modelId"], json.dumps(prefix))), token_count


def _find_cache_errors(request):
    cache_point_count = sum("cachePoint" in block for block in _list_blocks(request))
    if cache_point_count and _get_min_cached_tokens(request) is None:
        yield "This model does not support prompt caching"
    if cache_point_count > MAX_CACHE_POINTS:
        yield f"A maximum of {MAX_CACHE_POINTS} cache points may be provided"
    if "nova" in request["modelId"] and any("cachePoint" in t for t in request.get("toolConfig", {}).get("tools", [])):
        yield "extraneous key [cachePoint] is not permitted in toolConfig"


def _truncate_block(block):
    if "text" in block:
        return {"text": block["text"][: len(block["text"]) // 2]}
    return {"toolUse": {**block["toolUse"], "input": {}}}


@cache
def _get_input_shape(operation):
    return botocore.session.get_session().get_service_model("bedrock-runtime").operation_model(operation).input_shape


def _validate_request(operation, request):
    shape = _get_input_shape(operation)
    report = ParamValidator().validate(request, shape)
    if report.has_errors():
        return [report.generate_report()]
    return [
        *_find_constraint_violations(request, shape),
        *_find_schema_errors(get_native_schema(request) or {}),
        *_find_cache_errors(request),
        *_find_reasoning_errors(request),
    ]


def _find_reasoning_errors(request):
    reasoning = request.get("additionalModelRequestFields", {}).get("reasoningConfig", {})
    if reasoning.get("maxReasoningEffort") == "high":
        yield from (f"{name} must be unset at high reasoning effort" for name in request.get("inferenceConfig", {}))


def _find_constraint_violations(value, shape):
    """Yield violations of the service model's enum, pattern and max constraints, which botocore does not check."""
    limits = shape.metadata
    if shape.type_name == "structure" and not shape.is_document_type:
        for name, member in value.items():
            yield from _find_constraint_violations(member, shape.members[name])
    elif shape.type_name == "list":
        for member in value:
            yield from _find_constraint_violations(member, shape.member)
    elif shape.type_name == "string":
        if "enum" in limits and value not in limits["enum"]:
            yield f"{shape.name} is not one of {limits['enum']}"
        if "pattern" in limits and not re.fullmatch(limits["pattern"], value):
            yield f"{shape.name} does not match {limits['pattern']}"
    if "max" in limits and (value if isinstance(value, int | float) else len(value)) > limits["max"]:
        yield f"{shape.name} is over {limits['max']}"


def _find_schema_errors(schema):
    yield from (f"The schema keyword {keyword} is not supported" for keyword in UNSUPPORTED_KEYWORDS & set(schema))
    if schema.get("type") == "object" and schema.get("additionalProperties") is not False:
        yield "additionalProperties must be false"
    named_schemas = [*schema.get("properties", {}).values(), *schema.get("$defs", {}).values()]
    for child in [*named_schemas, *schema.get("anyOf", []), *([schema["items"]] if "items" in schema else [])]:
        yield from _find_schema_errors(child)


def _iter_stream_events(response):
    yield "messageStart", {"role": "assistant"}
    for index, block in enumerate(response["output"]["message"]["content"]):
        block_position, delta = {"contentBlockIndex": index}, block
        if call := block.get("toolUse"):
            yield (
                "contentBlockStart",
                {**block_position, "start": {"toolUse": {key: call[key] for key in ("toolUseId", "name")}}},
            )
            delta = {"toolUse": {"input": json.dumps(call["input"])}}
        yield "contentBlockDelta", {**block_position, "delta": delta}
        yield "contentBlockStop", block_position
    yield "messageStop", {"stopReason": response["stopReason"]}
    yield "metadata", {key: response[key] for key in ("usage", "metrics")}


def _encode_frame(event, payload):
    """Encode one AWS event stream message: lengths, string headers and a body, with two checksums."""
    headers = b""
    for name, value in {":message-type": "event", ":event-type": event, ":content-type": "application/json"}.items():
        headers += struct.pack(
            f">B{len(name)}sBH{len(value)}s", len(name), name.encode(), 7, len(value), value.encode()
        )
    body = json.dumps(payload).encode()
    return _append_checksum(
        _append_checksum(struct.pack(">II", len(headers) + len(body) + 16, len(headers))) + headers + body
    )


def _append_checksum(data):
    return data + zlib.crc32(data).to_bytes(4, "big")
