"""Reconstruct Pydantic AI's own span attributes from the spans of `mlflow.pydantic_ai.autolog()`.

Autologging patches Pydantic AI's methods, and records their arguments and return values instead of its spans.
"""

import re
from collections import defaultdict
from operator import attrgetter
from typing import Any

import msgspec

from curation.traces.bodies import Json
from curation.traces.conventions import mlflow, pydantic_ai
from curation.traces.conventions.mlflow import INPUTS_ATTRIBUTE, OUTPUTS_ATTRIBUTE, TYPE_ATTRIBUTE, get_json_attribute
from curation.traces.conventions.payloads import build_cache_attributes, coerce_to_dict, drop_none_values
from curation.traces.formats.history import convert_messages
from curation.traces.messages import WireMessage, WirePart, get_tool_calls, parse_content_parts, try_parse_json
from curation.traces.run import UNNAMED_AGENT
from curation.traces.spans import Span

MCP_CALL_NAMES = "MCPToolset.direct_call_tool", "MCPServer.call_tool"
MCP_LIST_NAMES = "MCPToolset.list_tools", "MCPServer.list_tools"
TOOL_MANAGER_PREFIX = "ToolManager."  # Tool spans of Pydantic AI 1.x. They have no type unless `mcp` is installed.
_CALL_ID_PATTERN = re.compile(r"""tool_call_id(?:=|": ?)['"]([^'"]+)""")


def restore_spans(spans: list[Span]) -> None:
    """Rewrite the autologged Pydantic AI spans in `spans`, which belong to one trace, and add the missing ones."""
    autolog_spans = [span for span in spans if span.get("mlflow.message.format") == "pydantic_ai" or _is_agent(span)]
    # With a shared tracer provider the trace also has Pydantic AI's own spans, which record more.
    has_native_spans = any(pydantic_ai.classify_span(span) == "run" for span in spans)
    children: defaultdict[str | None, list[Span]] = defaultdict(list)
    for span in sorted(spans, key=attrgetter("start_ns")) if autolog_spans else ():
        children[span.parent_id].append(span)
    for span in autolog_spans:
        if has_native_spans or not _is_agent(span):
            continue
        # `run_sync` and `run_stream_sync` only wrap the span of the asynchronous method.
        if not (span.name.endswith("_sync") and any(map(_is_agent, children[span.span_id]))):
            missing_requests = _create_missing_requests(span, children[span.span_id])
            spans += missing_requests
            _restore_run(span, [*children[span.span_id], *missing_requests])
    for span in spans if autolog_spans else ():
        is_duplicate_tool = has_native_spans and "gen_ai.tool.name" not in span.attributes
        if span.name in MCP_CALL_NAMES:
            span.name = "tools/call"
        elif _is_request(span) and not has_native_spans and span.origin.scope != pydantic_ai.SCOPE:
            _restore_request(span)  # `Agent.iter` has no span.
        elif not (span.name in MCP_LIST_NAMES or _is_agent(span) or _is_request(span) or is_duplicate_tool):
            continue
        span.attributes.pop(TYPE_ATTRIBUTE, None)  # Prevents translation as a span of another framework.


def _is_agent(span: Span) -> bool:
    return span.name.startswith("Agent.run") and "end_strategy" in span.attributes


def _is_request(span: Span) -> bool:
    return span.get(TYPE_ATTRIBUTE) == "LLM" and '"part_kind"' in str(span.get(INPUTS_ATTRIBUTE))


def _is_tool(span: Span) -> bool:
    is_typed = span.get(TYPE_ATTRIBUTE) == "TOOL" and span.name not in MCP_LIST_NAMES
    return is_typed or span.name.startswith(TOOL_MANAGER_PREFIX)


def _create_missing_requests(run_span: Span, children: list[Span]) -> list[Span]:
    """Create a span for each response in the result of `run_span` that follows the last request in `children`.

    With Pydantic AI 1.x, autologging records no more spans of a run after a tool raises, even if it is retried.
    """
    requests = list(filter(_is_request, children))
    if not (requests and children[-1].failure and children[-1].name.startswith(TOOL_MANAGER_PREFIX)):
        return []
    inputs = get_json_attribute(requests[-1], INPUTS_ATTRIBUTE)
    messages = _get_result_messages(run_span)
    return [
        msgspec.structs.replace(
            requests[-1],
            span_id=f"{run_span.span_id}-{index}",
            start_ns=children[-1].end_ns + index,
            end_ns=run_span.end_ns,
            attributes={
                TYPE_ATTRIBUTE: "LLM",
                INPUTS_ATTRIBUTE: _encode_text(inputs | {"messages": messages[:index]}),
                OUTPUTS_ATTRIBUTE: _encode_text(messages[index]),
            },
        )
        for index in range(len(inputs["messages"]) + 1, len(messages))
        if messages[index]["kind"] == "response"
    ]


def _get_result_messages(run_span: Span) -> list[Json]:
    outputs = coerce_to_dict(get_json_attribute(run_span, OUTPUTS_ATTRIBUTE))
    return coerce_to_dict(outputs.get("_state")).get("message_history") or []


def _restore_run(run_span: Span, children: list[Span]) -> None:
    inputs = coerce_to_dict(get_json_attribute(run_span, INPUTS_ATTRIBUTE))
    outputs = coerce_to_dict(get_json_attribute(run_span, OUTPUTS_ATTRIBUTE))
    raw_messages: list[Json] = []
    conversation = convert_messages(inputs.get("message_history"))
    pending_calls = get_tool_calls([message for message in conversation if message.role == "assistant"][-1:])
    last_request_span = None
    for span in children:
        if _is_request(span):
            raw_messages, last_request_span = _restore_request(span), span
            pending_calls = get_tool_calls(convert_messages(raw_messages[-1:]))
            if run_span.name.startswith("Agent.run_stream"):  # Only the presence of this attribute is read.
                span.attributes[pydantic_ai.FIRST_CHUNK_ATTRIBUTES[0]] = None
        elif _is_tool(span):
            _restore_tool(span, pending_calls)
    if raw_messages := _get_result_messages(run_span) or raw_messages:
        conversation = convert_messages(raw_messages)
    elif "user_prompt" in inputs:
        conversation.append(WireMessage("user", parse_content_parts(inputs["user_prompt"])))
    usage = coerce_to_dict(get_json_attribute(run_span, mlflow.USAGE_ATTRIBUTE))
    last_request = next((message for message in reversed(raw_messages) if message["kind"] == "request"), {})
    attributes = {
        "agent_name": run_span.get("name") or UNNAMED_AGENT,
        "model_name": last_request_span and last_request_span.get("gen_ai.request.model"),
        "gen_ai.agent.call.id": last_request.get("run_id"),
        "gen_ai.conversation.id": last_request.get("conversation_id"),
        "pydantic_ai.all_messages": _encode_text(conversation),
        "pydantic_ai.new_message_index": len(convert_messages(inputs.get("message_history"))),
        "gen_ai.aggregated_usage.input_tokens": usage.get("input_tokens"),  # Reveals missing request spans.
        "metadata": inputs.get("metadata"),
    }
    if "output" in outputs:
        attributes["final_result"] = _encode_text(outputs["output"])
    elif last_request_span and conversation[-1].role == "assistant" and not run_span.failure:
        attributes["final_result"] = _get_streamed_output(conversation[-1], last_request_span)
    _replace_attributes(run_span, attributes)


def _get_streamed_output(response: WireMessage, request_span: Span) -> str | None:
    """Return the output in the final `response`. MLflow records a streamed result only as its `repr`."""
    if not (calls := get_tool_calls([response])):
        return "".join(part.content for part in response.parts if part.type == "text")
    output_tools = get_json_attribute(request_span, "model_request_parameters").get("output_tools") or ()
    wrapper_keys = {tool["name"]: tool.get("outer_typed_dict_key") for tool in output_tools}
    if not (call := next((call for call in calls if call.name in wrapper_keys), None)):
        return None
    arguments = coerce_to_dict(try_parse_json(call.arguments))
    return _encode_text(arguments.get(wrapper_keys[call.name], arguments))


def _restore_request(span: Span) -> list[Json]:
    """Rewrite the request `span`, and return its serialized messages, including the response."""
    inputs = coerce_to_dict(get_json_attribute(span, INPUTS_ATTRIBUTE))
    messages, response = inputs.get("messages") or [], coerce_to_dict(get_json_attribute(span, OUTPUTS_ATTRIBUTE))
    responses = [response] if "parts" in response else []
    usage, instructions = coerce_to_dict(response.get("usage")), messages and messages[-1].get("instructions")
    parameters = coerce_to_dict(inputs.get("model_request_parameters"))
    if parameters.get("output_mode") == "auto":  # Recorded before the model resolves it, by default to `tool`.
        has_calls = any(part["part_kind"] == "tool-call" for part in response.get("parts", ()))
        parameters |= {"output_mode": "tool", "output_object": None, "allow_text_output": not has_calls}
    attributes = {
        "gen_ai.request.model": span.get(mlflow.MODEL_ATTRIBUTE) or response.get("model_name"),
        "gen_ai.response.model": response.get("model_name"),
        "gen_ai.system_instructions": [{"type": "text", "content": instructions}] if instructions else None,
        "gen_ai.input.messages": _encode_text(convert_messages(messages)),
        "gen_ai.output.messages": _encode_text(convert_messages(responses)),
        "gen_ai.usage.input_tokens": usage.get("input_tokens"),
        "gen_ai.usage.output_tokens": usage.get("output_tokens"),
        "model_request_parameters": _encode_text(parameters),
        "operation.cost": mlflow.get_cost_usd(span),
    }
    span.name = f"chat {attributes['gen_ai.request.model']}"
    cache_attributes = build_cache_attributes(coerce_to_dict(get_json_attribute(span, mlflow.USAGE_ATTRIBUTE)))
    _replace_attributes(span, attributes | cache_attributes)
    return [*messages, *responses]


def _restore_tool(span: Span, pending_calls: list[WirePart]) -> None:
    """Rewrite the tool `span`. It takes the ID of the matching call, which is removed from `pending_calls`."""
    arguments = get_json_attribute(span, INPUTS_ATTRIBUTE)
    if span.name.startswith(TOOL_MANAGER_PREFIX):  # The inputs are JSON or a `repr`, and start with the call.
        id_match = _CALL_ID_PATTERN.search(str(span.get(INPUTS_ATTRIBUTE)))
        candidates = [call for call in pending_calls if id_match and call.id == id_match[1]]
    else:
        candidates = [call for call in pending_calls if call.name == span.name]
    call = min(candidates, key=lambda call: try_parse_json(call.arguments) != arguments, default=None)
    if call is None:
        _replace_attributes(span, {})
        return
    pending_calls.remove(call)
    attributes = {"gen_ai.tool.name": call.name, pydantic_ai.CALL_ID_ATTRIBUTE: call.id}
    _replace_attributes(span, attributes | {"gen_ai.tool.call.result": span.get(OUTPUTS_ATTRIBUTE)})


def _replace_attributes(span: Span, attributes: Json) -> None:
    span.attributes = drop_none_values(attributes)
    span.origin = msgspec.structs.replace(span.origin, scope=pydantic_ai.SCOPE)


def _encode_text(value: Any) -> str:
    return value if isinstance(value, str) else msgspec.json.encode(value).decode()
