"""Parsers for model request and response bodies in the Bedrock Converse, Anthropic and OpenAI formats."""

from collections import defaultdict
from typing import Any

from curation.traces.cells import InvalidValueError
from curation.traces.conventions.blocks import read_message
from curation.traces.exchanges import OUTPUT_TOOL
from curation.traces.messages import ROLES, WireMessage, try_parse_json
from curation.traces.run import ToolDefinition

FINISH_REASONS = {
    "end_turn": "stop",
    "stop_sequence": "stop",
    "tool_use": "tool_call",
    "tool_calls": "tool_call",
    "max_tokens": "length",
    "model_context_window_exceeded": "length",
    "content_filtered": "content_filter",
    "guardrail_intervened": "content_filter",
    "refusal": "content_filter",
}

Json = dict[str, Any]


def read_messages(request: Json) -> list[WireMessage]:
    """Return the messages of the `request` body, with its system prompt first."""
    system = [{"role": "system", "content": request["system"]}] if request.get("system") else []
    return [_parse_message(message) for message in (*system, *request["messages"])]


def read_tools(request: Json) -> tuple[ToolDefinition, ...]:
    """Return the tool definitions in the `request` body."""
    tools = (request.get("toolConfig") or request).get("tools") or request.get("functions") or ()
    specs = [tool.get("toolSpec") or tool.get("function") or tool for tool in tools if isinstance(tool, dict)]
    return tuple(
        ToolDefinition(
            _require_string(spec["name"]),
            _require_string(spec.get("description") or "") or None,
            dict(spec.get("inputSchema", {}).get("json") or spec.get("input_schema") or spec.get("parameters") or {}),
            "output" if spec["name"].startswith(OUTPUT_TOOL) else "function",
        )
        for spec in specs
        if "name" in spec
    )


def read_response(body: Json | list[Json]) -> WireMessage | None:
    """Return the assistant message in `body`, or None if it has none. A list is parsed as stream events."""
    if isinstance(body, list):
        body = _merge_stream_events(body)
    choice = (body.get("choices") or [body])[0]
    message = choice.get("message") or (body.get("output") or {}).get("message") or body
    if not isinstance(message, dict) or not message.keys() & {"content", "tool_calls"}:
        return None
    response = _parse_message(message | {"role": "assistant"})
    if reason := choice.get("finish_reason") or body.get("stopReason") or body.get("stop_reason"):
        response.finish_reason = FINISH_REASONS.get(reason, _require_string(reason))
    return response


def _merge_stream_events(events: list[Json]) -> Json:
    """Merge stream `events` into one response body. Return an empty dict if no event has a stop reason."""
    calls: dict[int, Json] = {}
    chunks: defaultdict[int, list[str]] = defaultdict(list)
    stop_reason = None
    for envelope in events:
        event = envelope.get("contentBlockStart") or envelope.get("contentBlockDelta") or envelope
        index, delta = event.get("contentBlockIndex", event.get("index", 0)), event.get("delta") or {}
        stop_event: Json = event.get("messageStop") or event
        if call := event.get("start", {}).get("toolUse"):
            calls[index] = {"id": call["toolUseId"], "name": call["name"]}
        elif event.get("content_block", {}).get("type") == "tool_use":
            calls[index] = event["content_block"]
        if chunk := delta.get("text") or delta.get("toolUse", {}).get("input"):
            chunks[index].append(chunk)
        elif index in calls:
            chunks[index].append(delta.get("partial_json", ""))
        stop_reason = delta.get("stop_reason") or stop_event.get("stopReason") or stop_reason
    content = [
        calls[index] | {"type": "tool_use", "input": "".join(texts) or {}} if index in calls else "".join(texts)
        for index, texts in sorted(chunks.items())
    ]
    return {"content": content, "stop_reason": stop_reason} if stop_reason else {}  # the stream is truncated


def _parse_message(message: Json) -> WireMessage:
    """Parse `message`. Unlike a span, a body must include the role and the text content."""
    parsed_message = read_message(message, _require_string(message["role"]))
    if parsed_message.role not in ROLES:
        raise InvalidValueError(f"a message's `role` is not one of {', '.join(sorted(ROLES))}")
    parsed_message.parts = [
        part for part in parsed_message.parts if part.type != "text" or _require_string(part.content)
    ]
    for part in parsed_message.parts:
        if part.type == "tool_call":
            part.name, part.arguments = _require_string(part.name), try_parse_json(part.arguments)
        elif part.type == "tool_call_response":
            part.result = "" if part.result is None else try_parse_json(part.result)
    return parsed_message


def _require_string(value: Any) -> str:
    if not isinstance(value, str):
        raise TypeError(f"Expected str, got {type(value).__name__}.")
    return value
