"""Convention for Google's Agent Development Kit, which kagent uses. Its agent and tool spans are GenAI spans."""

from typing import Any

from curation.traces.conventions.blocks import parse_json_attribute, read_message, read_messages, read_parts
from curation.traces.conventions.convention import Convention, Messages, SpanKind
from curation.traces.messages import WireMessage, WirePart
from curation.traces.spans import Span

REQUEST_ATTRIBUTE, RESPONSE_ATTRIBUTE = "gcp.vertex.agent.llm_request", "gcp.vertex.agent.llm_response"
MERGED_TOOLS_NAME = "(merged tools)"  # summarizes parallel calls, each of which also has a span


def _classify_span(span: Span) -> SpanKind | None:
    return "request" if span.name == "call_llm" and REQUEST_ATTRIBUTE in span.attributes else None


def _read_span_messages(span: Span) -> Messages:
    request, response = (
        parse_json_attribute(span.get(REQUEST_ATTRIBUTE)) or {},
        parse_json_attribute(span.get(RESPONSE_ATTRIBUTE)) or {},
    )
    input_messages = read_messages(request.get("contents"))
    if instructions := request.get("config", {}).get("system_instruction"):
        input_messages.insert(0, WireMessage("system", read_parts(instructions)))
    response_message = (response.get("content") or {}) | {"finish_reason": response.get("finish_reason")}
    return input_messages, [read_message(response_message, "assistant")] if response else []


def _read_tool_call(span: Span) -> WirePart:
    return WirePart(
        arguments=span.get("gcp.vertex.agent.tool_call_args"), result=span.get("gcp.vertex.agent.tool_response")
    )


def _read_tool_definitions(span: Span) -> list[Any]:
    groups = (parse_json_attribute(span.get(REQUEST_ATTRIBUTE)) or {}).get("config", {}).get("tools") or ()
    return [tool for group in groups for tool in group.get("function_declarations") or ()]


CONVENTION = Convention(
    (REQUEST_ATTRIBUTE,), _classify_span, _read_span_messages, _read_tool_call, _read_tool_definitions
)
