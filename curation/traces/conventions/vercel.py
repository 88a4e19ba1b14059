"""Convention for the Vercel AI SDK's `ai.*` attributes."""

from typing import Any

from curation.traces.conventions.blocks import parse_json_attribute, read_message, read_messages
from curation.traces.conventions.convention import Convention, Messages, SpanKind, get_first_attribute
from curation.traces.messages import WirePart
from curation.traces.spans import Span

SPAN_KINDS: dict[str | None, SpanKind] = {"ai.toolCall": "tool"}
for _operation, _request_method in (("generate", "doGenerate"), ("stream", "doStream")):
    for _output_kind in ("Text", "Object"):
        SPAN_KINDS |= {
            f"ai.{_operation}{_output_kind}": "run",
            f"ai.{_operation}{_output_kind}.{_request_method}": "request",
        }


def _classify_span(span: Span) -> SpanKind | None:
    return SPAN_KINDS.get(span.get_string("ai.operationId"))


def _read_span_messages(span: Span) -> Messages:
    response = {
        "content": get_first_attribute(span, "ai.response.text", "ai.response.object"),
        "tool_calls": parse_json_attribute(span.get("ai.response.toolCalls")),
        "finish_reason": span.get_string("ai.response.finishReason"),
    }
    output_messages = [read_message(response, "assistant")] if any(response.values()) else []
    return read_messages(span.get("ai.prompt.messages")), output_messages


def _read_tool_call(span: Span) -> WirePart:
    return WirePart(
        id=span.get_string("ai.toolCall.id"),
        name=span.get_string("ai.toolCall.name"),
        arguments=get_first_attribute(span, "ai.toolCall.args", "ai.toolCall.input"),
        result=get_first_attribute(span, "ai.toolCall.result", "ai.toolCall.output"),
    )


def _read_tool_definitions(span: Span) -> list[Any]:
    return [parse_json_attribute(tool) for tool in parse_json_attribute(span.get("ai.prompt.tools")) or ()]


CONVENTION = Convention(
    ("ai.operationId",), _classify_span, _read_span_messages, _read_tool_call, _read_tool_definitions
)
