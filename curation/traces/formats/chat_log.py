"""Parser for OpenAI-style chat logs, in which a record is a full conversation or one request/response pair."""

import re
from collections.abc import Mapping
from typing import Any

import msgspec
from msgspec import Raw, Struct

from curation.traces.assembly.invocations import Invocation, build_runs, hash_messages
from curation.traces.bodies import Json, read_messages, read_response, read_tools
from curation.traces.formats.format import Format, TraceItem
from curation.traces.formats.log_fields import LogFields
from curation.traces.messages import WireMessage, parse_json
from curation.traces.token_usage import read_cached_tokens

_HISTORY_PATTERN = re.compile(rb'"part_kind"\s*:\s*"user-prompt"')


class _Message(Struct, gc=False):
    role: str


class _Request(Struct, gc=False):
    messages: list[_Message]


def read_chat(record: bytes, source: str) -> list[TraceItem]:
    """Parse the chat log `record` from `source`.

    Returns:
        One run per user turn of a full conversation, one span for a request/response pair, or none for a failed call.
    """
    log = parse_json(record)
    log = {"messages": log} if isinstance(log, list) else log
    request = log["request"] if isinstance(log.get("request"), dict) else log
    response_body = log.get("response") or log
    response_body = response_body if isinstance(response_body, dict) else {"content": response_body}
    response_body = response_body.get("body") or response_body
    response = read_response(response_body) if response_body is not log or "choices" in log else None
    if response is None and (request is not log or log.get("error")) and ("response" in log or "error" in log):
        return []  # A failed API call does not count as a model attempt.
    fields = LogFields(response_body, request, log)
    messages = read_messages(request | {"messages": request["traj" if "traj" in request else "messages"]})
    call = _build_invocation(fields, response_body | request | log, [*messages, response] if response else messages)
    initial_messages = call.messages[: min(call.get_response_indexes(), default=len(messages)) + 1]
    trace_id = fields.get_string("traceid")
    if response:  # The conversation's other calls are in other records.
        call.id = fields.get_string("runid", "id") or hash_messages([], log)
        return [call.to_span(trace_id or call.conversation_id or hash_messages(initial_messages, call.user_id), source)]
    # Snapshots of a growing conversation share one ID, and the scan keeps the longest snapshot.
    content_id = (
        hash_messages(initial_messages, call.conversation_id)
        if fields.get_string("conversationid")
        else hash_messages([], log)
    )
    explicit_id = fields.get_string("runid", "id")
    call.id = explicit_id or content_id
    trace_id = trace_id or explicit_id or fields.get_string("conversationid") or content_id
    return [*build_runs([call], trace_id, source)]


def _build_invocation(fields: LogFields, body: Json, messages: list[WireMessage]) -> Invocation:
    input_tokens, output_tokens = fields.parse_token_counts()
    input_tokens, cached_tokens = read_cached_tokens(fields.get_object("usage"), input_tokens)
    return Invocation(
        id="",
        messages=messages,
        prompt_index=next((index for index, message in enumerate(messages) if message.role == "user"), 0),
        is_conversation=True,
        tools=read_tools(body),
        model=fields.get_string("model"),
        input_tokens=input_tokens,
        output_tokens=output_tokens,
        cached_tokens=cached_tokens,
        started_at=fields.parse_time(),
        agent=fields.get_agent(),
        conversation_id=fields.get_conversation_id(),
        user_id=fields.get_user_id(),
        metadata=fields.get_object("metadata"),
        scores=fields.parse_scores(),
    )


def _create_keyed_format(key: str, value_type: Any) -> Format:
    """Create a format for records whose `key` has a non-empty value of `value_type`."""
    decode_value = msgspec.json.Decoder(value_type).decode

    def has_expected_type(raw_fields: Mapping[str, Raw]) -> bool:
        # An application that also logs the Pydantic AI history records more there.
        if any(_HISTORY_PATTERN.search(memoryview(value)) for name, value in raw_fields.items() if name != key):
            return False
        try:
            return bool(decode_value(raw_fields[key]))
        except msgspec.ValidationError:
            return False

    return Format({key}, read_chat, predicate=has_expected_type)


FORMATS = [
    _create_keyed_format("messages", list[_Message]),
    _create_keyed_format("traj", list[_Message]),
    _create_keyed_format("request", _Request),
    Format({"role", "content"}, read_chat, is_list=True),
]
