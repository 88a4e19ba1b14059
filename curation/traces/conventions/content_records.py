"""Merge message content back into spans. AWS Distro for OpenTelemetry moves it into separate log records."""

from collections import defaultdict
from operator import attrgetter
from typing import Any

import msgspec

from curation.traces.conventions.genai import CHOICE_EVENT, MESSAGE_EVENTS
from curation.traces.messages import try_parse_json
from curation.traces.spans import CONTENT_ATTRIBUTE, Event, Span

OPERATION_ATTRIBUTE = "gen_ai.operation.name"
INSTRUCTIONS_ATTRIBUTE = "gen_ai.system_instructions"


def merge_content_records(spans: dict[str, Span]) -> dict[str, Span]:
    """Return a copy of `spans` (by span ID) with each content record merged into its parent span.

    A content record is represented as a child of the span that it describes. If that span is missing, a synthetic span
    is created from its records.
    """
    records = defaultdict(list)
    merged_spans = {}
    for id, span in spans.items():
        if CONTENT_ATTRIBUTE in span.attributes:
            records[span.parent_id or ""].append(span)
        else:
            merged_spans[id] = span
    synthetic_spans = []
    for id, span_records in records.items():
        span_records.sort(key=attrgetter("start_ns"))
        first_record = span_records[0]
        span = merged_spans.get(id) or Span(
            first_record.trace_id,
            id,
            None,
            "",
            first_record.start_ns,
            span_records[-1].start_ns,
            {},
            first_record.origin,
        )
        span = msgspec.structs.replace(span, attributes=dict(span.attributes), events=list(span.events))
        for record in span_records:
            _restore_content(span, record.name, record.attributes[CONTENT_ATTRIBUTE])
        if id in merged_spans:
            merged_spans[id] = span
        elif operation := _infer_operation(span):
            span.attributes[OPERATION_ATTRIBUTE] = operation
            synthetic_spans.append(span)
    # Synthetic spans have no position in a tree of real GenAI spans, and could duplicate their calls.
    if not any(
        OPERATION_ATTRIBUTE in span.attributes or "llm.request.type" in span.attributes
        for span in merged_spans.values()
    ):
        merged_spans |= {span.span_id: span for span in _link_synthetic_spans(synthetic_spans)}
    return merged_spans


def _restore_content(span: Span, name: str, body: dict[str, Any]) -> None:
    if name.startswith("gen_ai."):
        span.events = [*span.events, Event(name, body)]
        return
    for direction, indexed_prefix in (("input", "gen_ai.prompt"), ("output", "gen_ai.completion")):
        for index, message in enumerate(body.get(direction, {}).get("messages", ())):
            content, role = message.get("content"), message.get("role")
            match try_parse_json(content):
                case [{"role": _, "parts": _}, *_]:
                    span.attributes[f"gen_ai.{direction}.messages"] = content
                case [{"type": "text", "content": _}, *_] if role == "system":
                    span.attributes[INSTRUCTIONS_ATTRIBUTE] = content
                case _ if f"{indexed_prefix}.{index}.role" in span.attributes:
                    span.attributes[f"{indexed_prefix}.{index}.content"] = content
                case _ if f"llm.{direction}_messages.0.message.role" in span.attributes and role == "unknown":
                    span.attributes[f"llm.{direction}_messages.{index}.message.content"] = content
                case _ if event := _build_message_event(direction, role, content):
                    span.events = [*span.events, event]


def _build_message_event(direction: str, role: str, content: Any) -> Event | None:
    if direction == "input":
        name = f"gen_ai.{role}.message" if f"gen_ai.{role}.message" in MESSAGE_EVENTS else "gen_ai.user.message"
        return Event(name, content if isinstance(content, dict) else {"content": content})
    if not isinstance(content, dict):
        return Event(CHOICE_EVENT, {"message": content})
    return Event(CHOICE_EVENT, content) if "message" in content else None  # None for an earlier, out-of-order response


def _infer_operation(span: Span) -> str | None:
    """Infer the operation name of `span` from its choice event. For a tool span, also set the call ID attribute."""
    match next((event.attributes for event in span.events if event.name == CHOICE_EVENT), None):
        case {"message": dict()}:
            return "chat"
        case {"id": str(id)}:
            span.attributes["gen_ai.tool.call.id"] = id
            return "execute_tool"
        case {"message": message, "finish_reason": _}:
            return "chat" if isinstance(try_parse_json(message), list) else "invoke_agent"
    return None


def _link_synthetic_spans(synthetic_spans: list[Span]) -> list[Span]:
    """Deduplicate `synthetic_spans` and assign their parents by end time, because records have no parent span ID.

    A framework and its model client can both log each request, so only the requests of the scope with the most events
    are kept.
    """
    requests = [span for span in synthetic_spans if span.attributes[OPERATION_ATTRIBUTE] == "chat"]
    preferred_scope = max(requests, key=lambda span: len(span.events)).origin.scope if requests else None
    unique_spans = [
        span
        for span in synthetic_spans
        if span.attributes[OPERATION_ATTRIBUTE] != "chat" or span.origin.scope == preferred_scope
    ]
    agents = sorted(
        (span for span in unique_spans if span.attributes[OPERATION_ATTRIBUTE] == "invoke_agent"),
        key=attrgetter("end_ns"),
    )
    for span in unique_spans:
        if span.attributes[OPERATION_ATTRIBUTE] != "invoke_agent":  # a record is written when its span ends
            parent = next((agent for agent in agents if agent.end_ns >= span.end_ns), None)
            span.parent_id = parent.span_id if parent else span.trace_id
            if parent:
                parent.start_ns = min(parent.start_ns, span.start_ns)
    return unique_spans
