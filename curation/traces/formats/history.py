"""Parser for Pydantic AI message histories, as serialized by `all_messages_json()`."""

import hashlib
from datetime import datetime
from itertools import pairwise
from typing import Any, Literal

import msgspec
from msgspec import Struct

from curation.traces.cells import parse_datetime
from curation.traces.exchanges import OUTPUT_TOOL, Exchange, apply_tool_result, read_exchanges
from curation.traces.formats.format import Format, MalformedRecordError
from curation.traces.messages import WireMessage, WirePart, parse_content_parts, try_parse_json
from curation.traces.retries import NON_RETRY_PREFIXES
from curation.traces.run import AgentRun, CallStatus, Outcome, ToolDefinition
from curation.traces.token_usage import CachedTokens
from curation.traces.window import to_utc

OUTPUT_ACCEPTED_MESSAGE = "Final result processed."
OUTPUT_WRAPPER_KEY = "response"  # Key under which Pydantic AI wraps a non-object output.
CALL_STATUS_BY_OUTCOME: dict[str | None, CallStatus] = {
    None: "ok",
    "success": "ok",
    "skipped": "ok",
    "retried": "retried",
}
PART_KINDS = {
    "request": {"system-prompt", "user-prompt", "tool-return", "retry-prompt", "retry-feedback", "instruction"},
    "response": {"text", "tool-call", "thinking", "file", "compaction", "builtin-tool-call", "builtin-tool-return"},
}
"""The part kinds that are converted, or that have content which a run does not need, by message kind."""


class _Part(Struct, gc=False):
    part_kind: str
    content: Any = None
    tool_name: str | None = None
    tool_call_id: str | None = None
    args: Any = None
    outcome: str | None = None
    timestamp: datetime | None = None


class _Usage(Struct, gc=False):
    input_tokens: int | None = None
    output_tokens: int | None = None
    cache_read_tokens: int | None = None
    cache_write_tokens: int | None = None
    cost: float | None = None


class _Message(Struct, gc=False):
    kind: Literal["request", "response"]
    parts: list[_Part]
    timestamp: datetime | None = None
    instructions: str | None = None
    run_id: str | None = None
    conversation_id: str | None = None
    state: str | None = None
    model_name: str | None = None
    usage: _Usage | None = None
    finish_reason: str | None = None


_decode_messages = msgspec.json.Decoder(list[_Message], strict=False).decode


def read_history(record: bytes, source: str, id_seed: str = "") -> list[AgentRun]:
    """Convert the message history `record` from `source` into one run per conversation turn.

    A turn that appears in several records gets the same IDs in each, so that it can be deduplicated. `id_seed`
    distinguishes the turns that have neither a run ID nor a timestamp.
    """
    try:
        messages = _decode_messages(record)
    except msgspec.ValidationError:
        messages = _parse_messages(msgspec.json.decode(record))
    _validate_part_kinds(messages)
    turns = list(pairwise([*_find_run_starts(messages), len(messages)]))
    return [
        _build_run(messages[:start], messages[start:stop], messages[stop : stop + 1], source, id_seed)
        for start, stop in turns
        # Skip earlier turns without a model name: they are handwritten few-shot examples.
        if stop == len(messages) or any(message.model_name for message in messages[start:stop])
    ]


def convert_messages(raw_messages: Any) -> list[WireMessage]:
    """Convert `raw_messages`, a list of serialized Pydantic AI messages or None, into the source-independent format."""
    messages = _parse_messages(raw_messages or [])
    _validate_part_kinds(messages)
    return [wire_message for message in messages for wire_message in _convert_message(message)]


def _parse_messages(raw_messages: list[Any]) -> list[_Message]:
    """Parse `raw_messages`. A custom serializer may write timestamps in a format other than RFC 3339."""

    def parse_timestamp(fields: dict[str, Any]) -> dict[str, Any]:
        return fields | {"timestamp": parse_datetime(fields["timestamp"]) if fields.get("timestamp") else None}

    try:
        return msgspec.convert(raw_messages, list[_Message], strict=False)
    except msgspec.ValidationError:
        messages = [parse_timestamp(m) | {"parts": list(map(parse_timestamp, m["parts"]))} for m in raw_messages]
        return msgspec.convert(messages, list[_Message], strict=False)


def _validate_part_kinds(messages: list[_Message]) -> None:
    """Raise `MalformedRecordError` if ignoring a part of an unknown kind would lose a prompt, a call or an answer.

    Other unknown parts are ignored, because Pydantic AI releases add kinds.
    """
    for message_index, message in enumerate(messages):
        known_kinds = PART_KINDS[message.kind]
        for part_index, part in enumerate(message.parts):
            if part.part_kind in known_kinds:
                continue
            if message.kind == "request":
                is_essential = part.content is not None and not part.part_kind.startswith("instruction-")
            else:
                is_essential = part.tool_name is not None or (
                    part.content is not None and not any(p.part_kind in ("text", "tool-call") for p in message.parts)
                )
            if is_essential:
                raise MalformedRecordError(
                    f"part {part_index + 1} of message {message_index + 1} has a `part_kind` "
                    f"that is not known for a {message.kind}"
                )


def _find_run_starts(messages: list[_Message]) -> list[int]:
    start_indexes: list[int] = []
    run_id, has_response = None, False
    for index, message in enumerate(messages):
        if message.kind == "response":
            run_id, has_response = message.run_id, True
            continue
        request_run_id = message.run_id or next(
            (next_message.run_id for next_message in messages[index + 1 : index + 2]), None
        )
        has_prompt = any(part.part_kind == "user-prompt" for part in message.parts)
        if not start_indexes or (
            has_response and (request_run_id != run_id if request_run_id and run_id else has_prompt)
        ):
            start_indexes.append(index)
            has_response = False
    return start_indexes


def _build_run(
    previous_messages: list[_Message],
    run_messages: list[_Message],
    next_messages: list[_Message],
    source: str,
    id_seed: str,
) -> AgentRun:
    timestamps = [
        timestamp
        for message in run_messages
        for timestamp in (message.timestamp, *(part.timestamp for part in message.parts))
        if timestamp
    ]
    prompt_timestamps = [
        part.timestamp
        for message in run_messages
        for part in message.parts
        if part.part_kind == "user-prompt" and part.timestamp
    ]
    responses = [message for message in run_messages if message.kind == "response"]
    reference_message = (responses or run_messages)[0]
    identity: list[Any] = [reference_message.timestamp, reference_message.parts]
    if not timestamps:
        identity += [id_seed, len(previous_messages), run_messages[0].parts]
    run_id = reference_message.run_id or hashlib.sha256(msgspec.json.encode(identity)).hexdigest()[:32]
    run = AgentRun(
        trace_id=run_id.replace("-", ""),
        run_id=run_id,
        conversation_id=reference_message.conversation_id,
        source=source,
        instructions=next((message.instructions for message in run_messages if message.instructions), None),
    )
    if timestamps:
        run.started_at = min(
            (to_utc(message.timestamp) for message in run_messages if message.timestamp), default=to_utc(timestamps[0])
        )
        if prompt_timestamps and not run_messages[0].timestamp:  # Requests had no timestamp before Pydantic AI 1.0.
            run.started_at = min(run.started_at, to_utc(prompt_timestamps[-1]))
        run.duration_s = (max(map(to_utc, timestamps)) - run.started_at).total_seconds()

    exchanges, pending_messages = (
        [],
        [wire_message for message in previous_messages for wire_message in _convert_message(message)],
    )
    for message in run_messages:
        if message.kind == "request":
            pending_messages += _convert_message(message)
        else:
            usage = message.usage or _Usage()
            token_counts = usage.input_tokens, usage.output_tokens
            cached_tokens = CachedTokens(usage.cache_read_tokens or 0, usage.cache_write_tokens or 0)
            exchanges.append(
                Exchange(
                    pending_messages,
                    _convert_message(message),
                    message.model_name,
                    *token_counts,
                    usage.cost,
                    cached_tokens,
                )
            )
            pending_messages = []
    # The next turn's request can contain this turn's final tool results.
    next_wire_messages = [wire_message for message in next_messages for wire_message in _convert_message(message)]
    final_tool_parts = [
        part for wire_message in (*pending_messages, *next_wire_messages) for part in wire_message.parts if part.id
    ]
    accepted_result = next((part for part in final_tool_parts if part.result == OUTPUT_ACCEPTED_MESSAGE), None)
    if accepted_result and accepted_result.name and not accepted_result.name.startswith(OUTPUT_TOOL):
        run.tools = (ToolDefinition(accepted_result.name, kind="output"),)
    deferred_ids = [] if accepted_result else _find_deferred_call_ids(run_messages, next_messages)
    run.outcome = "success" if accepted_result else "deferred" if deferred_ids else _infer_outcome(run_messages)
    resumed_calls = _find_resumed_calls(previous_messages, run_messages[0])
    read_exchanges(
        run,
        exchanges or [Exchange(pending_messages, [])],
        {},
        resumed_calls=resumed_calls,
        deferrals=dict.fromkeys(deferred_ids),
    )
    run.requests, run.tools = len(exchanges), ()

    denied_ids = {part.tool_call_id for message in run_messages for part in message.parts if part.outcome == "denied"}
    for call in run.resumed_calls:  # A history does not distinguish an approved call's result from an external one.
        call.approval = call.approval or "approved"
    for call in (*run.resumed_calls, *run.tool_calls):
        if call.id in denied_ids:
            call.approval = "denied"
        if (
            call.step == len(exchanges) - 1
            and call.status != "deferred"
            and (tool_result := next((part for part in final_tool_parts if part.id == call.id), None))
        ):
            apply_tool_result(call, tool_result)
            if tool_result is accepted_result:
                is_wrapped = isinstance(call.arguments, dict) and call.arguments.keys() == {OUTPUT_WRAPPER_KEY}
                run.output = call.arguments[OUTPUT_WRAPPER_KEY] if is_wrapped else call.arguments
    if run.outcome == "success" and not accepted_result:
        run.output = try_parse_json(
            "".join(part.content for part in run_messages[-1].parts if part.part_kind == "text")
        )
    return run


def _get_unanswered_calls(messages: list[_Message]) -> list[_Part]:
    """Return the tool calls of the last response in `messages` that no later message answers."""
    answered_ids: set[str | None] = set()
    for message in reversed(messages):
        if message.kind == "response":
            return [
                part
                for part in message.parts
                if part.part_kind == "tool-call"
                and part.tool_call_id not in answered_ids
                and not (part.tool_name or "").startswith(OUTPUT_TOOL)
            ]
        answered_ids.update(part.tool_call_id for part in message.parts)
    return []


def _find_resumed_calls(previous_messages: list[_Message], request: _Message) -> list[WirePart]:
    """Return the unanswered calls at the end of `previous_messages` for which `request` has a result."""
    if not previous_messages or previous_messages[-1].state == "interrupted":
        return []
    result_ids = {
        part.tool_call_id
        for part in request.parts
        if part.outcome != "interrupted" and not str(part.content).startswith(NON_RETRY_PREFIXES)
    }
    return [_convert_call(part) for part in _get_unanswered_calls(previous_messages) if part.tool_call_id in result_ids]


def _find_deferred_call_ids(run_messages: list[_Message], next_messages: list[_Message]) -> list[str | None]:
    """Return the IDs of the calls on which the run of `run_messages` paused.

    A release whose requests have a `state` marks a failed run as interrupted. In older ones, a pause looks like a
    tool's exception unless the request in `next_messages` resumes it.
    """
    if next_messages and (resumed_calls := _find_resumed_calls(run_messages, next_messages[0])):
        return [call.id for call in resumed_calls]
    if run_messages[0].state is None or run_messages[-1].state == "interrupted":
        return []
    return [part.tool_call_id for part in _get_unanswered_calls(run_messages)]


def _convert_call(part: _Part) -> WirePart:
    return WirePart("tool_call", id=part.tool_call_id, name=part.tool_name, arguments=part.args)


def _infer_outcome(run_messages: list[_Message]) -> Outcome:
    """Infer the outcome from the last message, because a history does not record exceptions."""
    last_message = run_messages[-1]
    if last_message.state == "interrupted":
        return "error"
    if last_message.kind == "request":
        return "unknown" if _is_resumable(last_message) else "error"
    part_kinds = {part.part_kind for part in last_message.parts}
    return "success" if "text" in part_kinds and "tool-call" not in part_kinds else "unknown"


def _is_resumable(request: _Message) -> bool:
    """Return whether a run that ends in `request` may be paused for approval rather than failed.

    A paused run ends in tool results. A run that ends in a user prompt or a retry prompt failed.
    """
    has_results = any(part.part_kind == "tool-return" for part in request.parts)
    return has_results and not any(
        part.outcome == "retried" or part.part_kind.startswith("retry-") for part in request.parts
    )


def _convert_message(message: _Message) -> list[WireMessage]:
    if message.kind == "response":
        parts = [
            WirePart("text", part.content) if part.part_kind == "text" else _convert_call(part)
            for part in message.parts
            if part.part_kind in ("text", "tool-call")
        ]
        return [WireMessage("assistant", parts, message.finish_reason)]
    return [wire_message for part in message.parts if (wire_message := _convert_request_part(part))]


def _convert_request_part(part: _Part) -> WireMessage | None:
    match part.part_kind:
        case "system-prompt":
            return WireMessage("system", [WirePart("text", part.content, status="ok")])
        case "user-prompt":
            contents = parse_content_parts(part.content)
            return WireMessage("user", [msgspec.structs.replace(content, status="ok") for content in contents])
        case "tool-return" | "retry-prompt" if part.tool_name:
            status = (
                "retried" if part.part_kind == "retry-prompt" else CALL_STATUS_BY_OUTCOME.get(part.outcome, "failed")
            )
            tool_result = WirePart("tool_call_response", None, part.tool_call_id, part.tool_name, None, part.content)
            tool_result.status = status
            return WireMessage("tool", [tool_result])
        case "retry-prompt" | "retry-feedback":
            text = part.content if isinstance(part.content, str) else msgspec.json.encode(part.content).decode()
            return WireMessage("user", [WirePart("text", text, status="retried")])
    return None


FORMATS = [Format({"kind", "parts"}, read_history, is_list=True)]
