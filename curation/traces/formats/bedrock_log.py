"""Parser for Bedrock model invocation logs, which contain one record per model call."""

import re
from collections.abc import Iterator
from datetime import datetime
from typing import Any

import msgspec
from msgspec import Struct

from curation.traces.assembly.invocations import Invocation, hash_messages, is_retry_prompt
from curation.traces.bodies import read_messages, read_response, read_tools
from curation.traces.formats.format import Format
from curation.traces.messages import WireMessage, try_parse_json
from curation.traces.retries import NON_RETRY_PREFIXES
from curation.traces.spans import Span
from curation.traces.token_usage import CachedTokens, read_separate_cached_tokens
from curation.traces.window import to_utc


class _Input(Struct, rename="camel", gc=False):
    input_body_json: Any = None
    input_body_s3_path: str | None = None
    input_token_count: int | None = None
    cache_read_input_token_count: int | None = None
    cache_write_input_token_count: int | None = None


class _Output(Struct, rename="camel", gc=False):
    output_body_json: Any = None
    output_token_count: int | None = None


class _Record(Struct, rename="camel", gc=False):
    request_id: str
    timestamp: datetime
    model_id: str = ""
    operation: str | None = None
    identity: dict[str, Any] | None = None
    request_metadata: dict[str, str] | None = None
    error_code: str | None = None
    input: _Input | None = None
    output: _Output | None = None


_decode_record = msgspec.json.Decoder(_Record).decode


def read_invocation(record: bytes, source: str) -> list[Span]:
    """Convert the invocation log `record` from `source` into one span. Failed and non-chat calls produce no span."""
    log = _decode_record(record)
    if log.error_code or log.input is None:  # Rejected or throttled before reaching the model.
        return []
    request, output = try_parse_json(log.input.input_body_json), log.output or _Output()
    if not ("messages" in request if request else output.output_token_count):  # An embedding or image request.
        return []
    normalized_metadata = {
        re.sub(r"[\W_]", "", key).lower(): value for key, value in (log.request_metadata or {}).items()
    }
    body = try_parse_json(output.output_body_json)
    cached_tokens, uncached_count = _read_cached_tokens(log.input, body), log.input.input_token_count
    call = Invocation(
        id=log.request_id,
        messages=[],
        prompt_index=0,
        truncated=True,
        streamed=(log.operation or "").endswith("Stream"),
        model=log.model_id.rpartition("/")[2] or None,
        input_tokens=None if uncached_count is None else uncached_count + cached_tokens.total,
        cached_tokens=cached_tokens,
        output_tokens=output.output_token_count,
        started_at=to_utc(log.timestamp),
        has_trace_id=bool(normalized_metadata.get("traceid")),
        agent=normalized_metadata.get("agentname") or normalized_metadata.get("agent"),
        conversation_id=normalized_metadata.get("conversationid")
        or normalized_metadata.get("sessionid")
        or normalized_metadata.get("threadid"),
        user_id=normalized_metadata.get("userid") or normalized_metadata.get("user"),
        metadata=log.request_metadata or {},
    )
    if request:
        _read_bodies(call, request, body)
    return [call.to_span(normalized_metadata.get("traceid") or _derive_trace_id(call, log), source)]


def _read_cached_tokens(log_input: _Input, body: Any) -> CachedTokens:
    """Return the cache counts in `log_input`, or those in the response `body` if the record has none."""
    counts = log_input.cache_read_input_token_count, log_input.cache_write_input_token_count
    if counts == (None, None):
        match body:
            case {"usage": dict(usage)} | [{"message": {"usage": dict(usage)}}, *_]:
                return read_separate_cached_tokens(usage)
    return CachedTokens(counts[0] or 0, counts[1] or 0)


def _read_bodies(call: Invocation, request: dict[str, Any], body: Any) -> None:
    response = read_response(body) if body else None
    request_messages = [
        split_message for message in read_messages(request) for split_message in _restore_empty_responses(message)
    ]
    if request_messages and request_messages[-1].role == "assistant":  # A response prefill from the caller.
        request_messages.pop()
    call.messages, call.truncated = [*request_messages, response or WireMessage("assistant")], response is None
    call.prompt_index = max((index for index, message in enumerate(request_messages) if _is_prompt(message)), default=0)
    call.tools = read_tools(request)
    match request:
        case {"outputConfig": {"textFormat": {"structure": {"jsonSchema": {"schema": schema}}}}}:
            call.output_schema = dict(try_parse_json(schema))
        case {"output_config": {"format": {"schema": dict(schema)}}}:
            call.output_schema = schema
    match body:
        case {"metrics": {"latencyMs": int(latency)}}:
            call.latency_s = latency / 1000


def _restore_empty_responses(message: WireMessage) -> Iterator[WireMessage]:
    """Split `message` at each retry prompt, and insert the empty assistant response that caused the retry.

    Bedrock rejects empty messages, so Pydantic AI omits the response and merges the retry prompt into the preceding
    message.
    """
    start = 0
    for end, part in enumerate(message.parts):
        if end and message.role == "user" and is_retry_prompt(part):
            yield WireMessage("user", message.parts[start:end])
            yield WireMessage("assistant")
            start = end
    yield WireMessage(message.role, message.parts[start:])


def _is_prompt(message: WireMessage) -> bool:
    """Return whether `message` contains a user prompt.

    Text next to tool results is tool output, unless those results end the previous run.
    """
    results = [str(part.result) for part in message.parts if part.type == "tool_call_response"]
    has_user_content = any(part.type != "tool_call_response" and not is_retry_prompt(part) for part in message.parts)
    return (
        message.role == "user"
        and has_user_content
        and (not results or any(result.startswith(NON_RETRY_PREFIXES) for result in results))
    )


def _derive_trace_id(call: Invocation, log: _Record) -> str:
    """Derive a trace ID by hashing the start of the conversation.

    Many conversations start with the same messages, so the hash includes the first tool call's ID if there is one.
    """
    if not call.messages:
        return hash_messages([], call.id)
    end_index = call.get_response_indexes()[0]
    end_index = next(
        (index for index in range(end_index) if any(part.id for part in call.messages[index].parts)), end_index
    )
    # Drop the role's session name, which can change during a run.
    caller = str((log.identity or {}).get("arn")).split("/")[:2]
    return hash_messages(call.messages[: end_index + 1], caller, call.conversation_id, call.user_id)


FORMATS = [
    Format(
        {"schemaType", "requestId"},
        read_invocation,
        predicate=lambda raw_fields: bytes(raw_fields["schemaType"]) == b'"ModelInvocationLog"',
    )
]
