"""The OpenInference convention, which Arize's instrumentation emits for LangChain, CrewAI, smolagents and others."""

from collections.abc import Sequence
from typing import Any

from curation.traces.conventions.blocks import parse_json_attribute, read_message
from curation.traces.conventions.convention import (
    Convention,
    Messages,
    SpanKind,
    get_first_attribute,
    read_list_attribute,
)
from curation.traces.messages import WireMessage, WirePart, try_parse_json
from curation.traces.spans import Span

KIND_ATTRIBUTE = "openinference.span.kind"
SPAN_KINDS: dict[str | None, SpanKind] = {"AGENT": "run", "LLM": "request", "TOOL": "tool"}
TASK_KEYS = "task", "input", "question", "query", "prompt"
REDACTED_MARKER = "__REDACTED__"


def _classify_span(span: Span) -> SpanKind | None:
    kind = SPAN_KINDS.get(span.get_string(KIND_ATTRIBUTE))
    # A LangGraph node named "agent" has the kind AGENT, but is only one step of the agent loop.
    return None if kind == "run" and "langgraph_node" in (span.get_string("metadata") or "") else kind


def _read_span_messages(span: Span) -> Messages:
    input_messages = [
        read_message(item.get("message", item)) for item in read_list_attribute(span, "llm.input_messages")
    ]
    output_messages = [
        read_message(item.get("message", item), "assistant")
        for item in read_list_attribute(span, "llm.output_messages")
    ]
    for part in (part for message in (*input_messages, *output_messages) for part in message.parts):
        if part.content == REDACTED_MARKER:
            part.content = None
    output = try_parse_json(span.get("output.value"))
    if _classify_span(span) == "run" and not output_messages:
        text = output.get("raw") if isinstance(output, dict) else output  # CrewAI wraps its output
        output_messages = [WireMessage("assistant", [WirePart("text", text)])] if isinstance(text, str) else []
    elif output_messages:
        output_messages[-1].finish_reason = span.get_string("llm.finish_reason") or _extract_finish_reason(output)
    return input_messages, output_messages


def _extract_finish_reason(response: Any) -> str | None:
    """Extract the finish reason from the raw provider `response`. Few instrumentations set an attribute for it."""
    match response:
        case (
            {"choices": [{"finish_reason": str(reason)}, *_]}
            | {"generations": [[{"generation_info": {"finish_reason": str(reason)}}, *_], *_]}
            | {"stop_reason": str(reason)}
            | {"stopReason": str(reason)}
        ):
            return reason
    return None


def _read_tool_call(span: Span) -> WirePart:
    name = span.get_string("tool.name") or (span.name if KIND_ATTRIBUTE in span.attributes else None)
    arguments = try_parse_json(span.get("input.value"))
    if isinstance(arguments, dict) and arguments.get("args") == [] and "kwargs" in arguments:  # smolagents' wrapper
        arguments = arguments["kwargs"]
    id = get_first_attribute(span, "tool_call.id", "tool.id")
    return WirePart(id=id, name=name, arguments=arguments, result=span.get("output.value"))


def _read_tool_definitions(span: Span) -> list[Any]:
    return [parse_json_attribute(item["tool"]["json_schema"]) for item in read_list_attribute(span, "llm.tools")]


def read_task(enclosing_spans: Sequence[Span]) -> str | None:
    """Return the input of the agent or chain before prompt templating, or None.

    `enclosing_spans` is ordered from the run's span outward.
    """
    spans = [span for span in enclosing_spans if span.get_string(KIND_ATTRIBUTE) in ("AGENT", "CHAIN")]
    if not spans:
        return None
    if task_id := spans[0].get_string("task_id"):  # CrewAI records task descriptions on the crew span
        tasks = [
            task
            for span in spans
            if isinstance(crew_tasks := try_parse_json(span.get("crew_tasks")), list)
            for task in crew_tasks
        ]
        return next((task.get("description") for task in tasks if task.get("id") == task_id), None)
    task = try_parse_json(spans[0].get("input.value"))
    if isinstance(task, dict):
        task = next((task[key] for key in TASK_KEYS if key in task), None)
    return task if isinstance(task, str) and task != REDACTED_MARKER and not task.startswith(("{", "[")) else None


CONVENTION = Convention((KIND_ATTRIBUTE,), _classify_span, _read_span_messages, _read_tool_call, _read_tool_definitions)
