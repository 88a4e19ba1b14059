"""The OpenTelemetry GenAI conventions: current attributes, per-message events, and OpenLLMetry's indexed keys."""

from typing import Any

from curation.traces.conventions.blocks import (
    parse_json_attribute,
    read_message,
    read_messages,
    read_parts,
    read_result,
)
from curation.traces.conventions.convention import (
    Convention,
    Messages,
    SpanKind,
    get_first_attribute,
    read_list_attribute,
)
from curation.traces.messages import WireMessage, WirePart, try_parse_json
from curation.traces.spans import Span

OPERATIONS: dict[str | None, SpanKind] = {
    "invoke_agent": "run",
    "agent": "run",
    "chat": "request",
    "completion": "request",
    "text_completion": "request",
    "generate_content": "request",
    "execute_tool": "tool",
    "tool": "tool",
}
OPERATION_KEYS = "gen_ai.operation.name", "llm.request.type", "traceloop.span.kind"
REQUEST_KEYS = frozenset({"gen_ai.input.messages", "gen_ai.prompt.0.role", "gen_ai.prompt.0.content", "gen_ai.prompt"})
MESSAGE_EVENTS = {f"gen_ai.{role}.message": role for role in ("system", "user", "assistant", "tool")}
CHOICE_EVENT = "gen_ai.choice"


def _classify_span(span: Span) -> SpanKind | None:
    for key in OPERATION_KEYS:
        if key in span.attributes:
            return OPERATIONS.get(span.get_string(key))
    if "gen_ai.tool.name" in span.attributes:
        return "tool"
    has_messages = span.events or not REQUEST_KEYS.isdisjoint(span.attributes)
    return "request" if has_messages and "gen_ai.request.model" in span.attributes else None


def _read_span_messages(span: Span) -> Messages:
    event_attributes = {key: value for event in span.events for key, value in event.attributes.items()}

    def read_attribute_messages(current_key: str, legacy_key: str, role: str) -> list[WireMessage]:
        if (
            messages := span.get(current_key)
            or event_attributes.get(current_key)
            or read_list_attribute(span, legacy_key)
        ):
            return read_messages(messages, role)
        if isinstance(text := try_parse_json(span.get(legacy_key) or event_attributes.get(legacy_key)), list):
            return read_messages(text, role)
        return [WireMessage(role, read_parts(text))] if isinstance(text, str) else []

    input_messages, output_messages = _read_event_messages(span)
    input_messages = input_messages or read_attribute_messages("gen_ai.input.messages", "gen_ai.prompt", "user")
    if instructions := span.get("gen_ai.system_instructions") or event_attributes.get("gen_ai.system_instructions"):
        input_messages.insert(0, WireMessage("system", read_parts(instructions)))
    return input_messages, output_messages or read_attribute_messages(
        "gen_ai.output.messages", "gen_ai.completion", "assistant"
    )


def _read_event_messages(span: Span) -> Messages:
    input_messages, output_messages = [], []
    for event in span.events:
        body = try_parse_json(event.attributes.get("gen_ai.event.content")) or event.attributes
        if role := MESSAGE_EVENTS.get(event.name):
            input_messages.append(read_message(body, role))
        elif event.name == CHOICE_EVENT:
            message = body.get("message")
            output_messages.append(
                read_message(message if isinstance(message, dict) else {"content": message}, "assistant")
            )
            output_messages[-1].finish_reason = body.get("finish_reason")
    # Bedrock's instrumentation reports each result twice: as a tool message, then in its user message.
    duplicate_ids = {
        part.id for message in input_messages if message.role == "user" for part in message.parts if part.id
    }
    return [
        m for m in input_messages if m.role != "tool" or any(part.id not in duplicate_ids for part in m.parts)
    ], output_messages


def _read_tool_call(span: Span) -> WirePart:
    events = {event.name: event.attributes for event in span.events}
    arguments = try_parse_json(get_first_attribute(span, "gen_ai.tool.call.arguments", "traceloop.entity.input"))
    if arguments is None:
        arguments = (events.get("gen_ai.tool.message") or events.get("gen_ai.user.message") or {}).get("content")
    if isinstance(arguments := try_parse_json(arguments), dict) and "input_str" in arguments:  # LangChain's wrapper
        arguments = arguments.get("inputs") or arguments["input_str"]
    result = get_first_attribute(span, "gen_ai.tool.call.result", "traceloop.entity.output")
    return WirePart(
        id=span.get_string("gen_ai.tool.call.id"),
        name=get_first_attribute(span, "gen_ai.tool.name", "traceloop.entity.name"),
        arguments=arguments,
        result=read_result(events.get(CHOICE_EVENT, {}).get("message") if result is None else result),
    )


def _read_tool_definitions(span: Span) -> list[Any]:
    return parse_json_attribute(span.get("gen_ai.tool.definitions")) or read_list_attribute(
        span, "llm.request.functions"
    )


CONVENTION = Convention(
    (*OPERATION_KEYS, "gen_ai.tool.name", "gen_ai.request.model"),
    _classify_span,
    _read_span_messages,
    _read_tool_call,
    _read_tool_definitions,
)
