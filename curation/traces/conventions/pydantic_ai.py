"""Build runs from Pydantic AI spans."""

from collections import defaultdict
from collections.abc import Container
from contextlib import suppress
from itertools import groupby
from typing import Any

import msgspec

from curation.traces.conventions.convention import SpanKind
from curation.traces.conventions.deferrals import (
    find_resumed_calls,
    get_response_tail,
    infer_deferrals,
    mark_denied_results,
    read_approvals,
    read_output_deferrals,
    read_span_deferral,
    remove_earlier_content,
)
from curation.traces.conventions.omitted_attributes import (
    PARAMETERS_ATTRIBUTE,
    restore_history,
    restore_request_parameters,
)
from curation.traces.definitions import RequestDefinitions, parse_request_definitions
from curation.traces.denials import RULE_ATTRIBUTE, VERDICT_ATTRIBUTE, format_denial
from curation.traces.exchanges import OUTPUT_TOOL, Exchange, ToolExecution, read_exchanges
from curation.traces.messages import (
    MEDIA_TYPES,
    WireMessage,
    WirePart,
    get_tool_calls,
    parse_content_parts,
    parse_json,
    read_finish_reason,
    read_request_messages,
    read_run_messages,
    try_parse_json,
)
from curation.traces.retries import is_retry_text
from curation.traces.run import (
    DEPS_ATTRIBUTE,
    MCP_SERVER_ATTRIBUTE,
    UNNAMED_AGENT,
    AgentRun,
    Deferral,
    Part,
    RetryCause,
)
from curation.traces.spans import Span
from curation.traces.token_usage import read_cache_attributes

SCOPE = "pydantic-ai"
CALL_ID_ATTRIBUTE = "gen_ai.tool.call.id"
MAYBE_RETRIED_ATTRIBUTE = "curation.maybe_retried"  # set on a failed tool span whose source dropped the exception type
# Only a streamed request has these. The second is the earlier name.
FIRST_CHUNK_ATTRIBUTES = "gen_ai.response.time_to_first_chunk", "gen_ai.client.operation.time_to_first_chunk"
UNFINISHED_ERROR = "Unfinished", "The run was cancelled or timed out before it had a result."


def classify_span(span: Span) -> SpanKind | None:
    """Return the kind of `span` if Pydantic AI emitted it, else None.

    Many exports drop the instrumentation scope. Runs and requests are then identified by attributes unique to Pydantic
    AI.
    """
    attributes = span.attributes
    if span.origin.scope != SCOPE:
        if "agent_name" in attributes and "model_name" in attributes:
            return "run"
        is_chat = span.name.startswith("chat ") and "gen_ai.agent.call.id" in attributes
        is_request = PARAMETERS_ATTRIBUTE in attributes or (is_chat and "logfire.json_schema" in attributes)
        return "request" if is_request else None
    if "agent_name" in attributes:
        return "run"
    if CALL_ID_ATTRIBUTE in attributes:
        return "tool"
    return "request" if span.name.startswith("chat") else None


def read_run(
    run: AgentRun, run_span: Span | None, requests: list[Span], tools: list[Span], mcp_span_ids: Container[str | None]
) -> None:
    """Populate `run` from its spans.

    Args:
        run: The run to update.
        run_span: The agent span, or None if it is missing from the trace.
        requests: The model request spans, in start order.
        tools: The tool spans, in start order.
        mcp_span_ids: The IDs of the tool spans that called an MCP server.
    """
    first_span = run_span or requests[0]
    read_agent_metadata(run, first_span)
    run.streamed = any(key in span.attributes for span in requests for key in FIRST_CHUNK_ATTRIBUTES)
    definitions = RequestDefinitions()
    if requests:
        definitions = read_definitions(run, requests, first_span)
        instructions = try_parse_json(
            requests[0].get("gen_ai.system_instructions") or first_span.get("gen_ai.system_instructions")
        )
        if isinstance(instructions, list):
            run.instructions = "\n\n".join(part.get("content") or "" for part in instructions) or None
    exchanges: list[Exchange] = []
    is_truncated = False
    for span in requests:
        try:
            input_messages, output_messages = read_request_messages(span, include_history=not exchanges)
            if not (input_messages or output_messages or exchanges):  # a request that failed records no messages
                if span is not requests[-1] and span.failure:
                    continue
                input_messages = read_run_messages(run_span) if run_span and len(requests) == 1 else []
        except ValueError:
            input_messages, output_messages, is_truncated = [], [], True
        exchanges.append(build_exchange(span, input_messages, output_messages))
    if run_span and exchanges and not is_truncated:
        try:
            restore_history(run_span, requests, exchanges)
        except ValueError:
            is_truncated = True
    if exchanges and (last_response := exchanges[-1].received) and not last_response[-1].finish_reason:
        last_response[-1].finish_reason = read_finish_reason(requests[-1])
    executions = defaultdict(list)
    for span in tools:
        executions[span.get(CALL_ID_ATTRIBUTE)].append(_read_execution(span, span.span_id in mcp_span_ids))
    approvals = read_approvals([first_span, *tools])
    resumed_calls = _read_resumption(run_span, exchanges, tools, {*executions, *approvals})
    last_calls = get_tool_calls(exchanges[-1].received) if exchanges else resumed_calls
    deferrals: dict[str | None, Deferral] = {}
    if run_span and not run_span.failure:
        if "final_result" in run_span.attributes:
            deferrals = read_output_deferrals(run_span.get("final_result"), [call.id for call in last_calls])
        elif not (exchanges and _has_final_response(run, run_span, exchanges[-1])):
            deferrals = infer_deferrals(last_calls, executions, definitions.deferred_tools)
    if run_span and deferrals:
        run.outcome, run.model = "deferred", run_span.get_string("model_name")
    elif run_span:
        _read_outcome(run, run_span, definitions, [] if is_truncated else exchanges)
    has_last_results = any(call.id in executions or deferrals for call in last_calls)
    final_messages = get_response_tail(_read_conversation(run_span), last_calls) if has_last_results else []
    later_messages = [message for exchange in exchanges[1:] for message in exchange.sent]
    mark_denied_results([*later_messages, *final_messages], approvals, executions, definitions.deferred_tools)
    read_exchanges(
        run, exchanges, executions, resumed_calls=resumed_calls, final_messages=final_messages, deferrals=deferrals
    )
    if resumed_calls and not exchanges:
        run.history = [message.to_message() for message in _read_conversation(run_span) if message.role != "system"]
    for call in (*run.resumed_calls, *run.tool_calls) if approvals else ():
        call.approval = approvals.get(call.id, call.approval)
        call.status = "failed" if call.approval == "denied" else call.status
    if ambiguous_call_ids := {
        span.get(CALL_ID_ATTRIBUTE) for span in tools if MAYBE_RETRIED_ATTRIBUTE in span.attributes
    }:
        ambiguous_steps = {
            call.step for call in run.tool_calls if call.id in ambiguous_call_ids and call.step < run.requests - 1
        }
        run.attempts = None if ambiguous_steps - {retry.step for retry in run.retries} else run.attempts
    if is_truncated or run_span is None or _has_missing_requests(run, run_span):
        run.attempts, run.prompt_gap = None, "truncated"


def _read_conversation(run_span: Span | None) -> list[WireMessage]:
    """Return the messages on `run_span`, or none if they are truncated. A failed run can have only its input."""
    with suppress(ValueError):
        return read_run_messages(run_span) if run_span else []
    return []


def _read_resumption(
    run_span: Span | None, exchanges: list[Exchange], tools: list[Span], handled_ids: set[str | None]
) -> list[WirePart]:
    """Return the deferred calls that the run resumed, and clean up the input of its first exchange if it has any.

    `handled_ids` are the IDs of the calls that the run executed or denied.
    """
    if not run_span or not (exchanges or tools):
        return []
    # An approved tool can raise, or defer again, before the first request.
    input_messages = exchanges[0].sent if exchanges else _read_conversation(run_span)
    if not get_tool_calls([message for message in input_messages if message.role == "assistant"][-1:]):
        return []
    own_ids = {call.id for exchange in exchanges for call in get_tool_calls(exchange.received)}
    # Format 1 has one message per result, so its messages do not show which results are new.
    conversation = [] if "all_messages_events" in run_span.attributes else _read_conversation(run_span)
    history_length = run_span.get_int("pydantic_ai.new_message_index")
    if resumed_calls := find_resumed_calls(input_messages, conversation, history_length, handled_ids - own_ids):
        remove_earlier_content(input_messages, conversation)
    return resumed_calls


def read_agent_metadata(run: AgentRun, span: Span) -> None:
    """Set the agent name, conversation ID, metadata and `deps_fields` of `run` from `span`."""
    run.conversation_id = span.get_string("gen_ai.conversation.id")
    run.agent = span.get_string("agent_name") or span.get_string("gen_ai.agent.name") or UNNAMED_AGENT
    for key in ("metadata", DEPS_ATTRIBUTE):
        if key in span.attributes and isinstance(values := try_parse_json(span.get(key)), dict):
            run.metadata = run.metadata | values
            run.deps_fields = list(values) if key == DEPS_ATTRIBUTE else []


def build_exchange(request: Span, input_messages: list[WireMessage], output_messages: list[WireMessage]) -> Exchange:
    """Combine the messages `input_messages` and `output_messages` with the model, token usage and cost on the `request`
    span.
    """
    model = request.get_string("gen_ai.response.model") or request.get_string("gen_ai.request.model")
    tokens = request.get_int("gen_ai.usage.input_tokens"), request.get_int("gen_ai.usage.output_tokens")
    cost, cached_tokens = request.get_float("operation.cost"), read_cache_attributes(request.get)
    return Exchange(input_messages, output_messages, model, *tokens, cost, cached_tokens)


def read_definitions(run: AgentRun, requests: list[Span], first_span: Span) -> RequestDefinitions:
    """Set the tools and output schema of `run` from `requests`, and return the last request's definitions.

    `first_span` is the run's first span, which lists the toolsets.
    """
    restore_request_parameters(requests, first_span)
    toolsets = first_span.get_encoded("pydantic_ai.toolsets")
    parameter_groups = groupby(span.get_encoded(PARAMETERS_ATTRIBUTE) for span in requests)  # faster than hashing
    all_definitions = [parse_request_definitions(parameters, toolsets) for parameters, _ in parameter_groups]
    last_definitions = all_definitions[-1]
    run.tools, run.output_type = last_definitions.tools, last_definitions.output_type
    run.output_mode, run.output_schema = last_definitions.output_mode, last_definitions.output_schema
    if any(definitions is not last_definitions for definitions in all_definitions):
        run.tools = tuple({tool.name: tool for definitions in all_definitions for tool in definitions.tools}.values())
    return last_definitions


def _read_outcome(run: AgentRun, span: Span, definitions: RequestDefinitions, exchanges: list[Exchange]) -> None:
    run.model = span.get_string("model_name")
    if span.failure:
        run.outcome, run.error_type, run.error_message = "error", span.failure.type, span.failure.message
        return
    output = span.get("final_result")
    called_tools = [p.name for e in exchanges[-1:] for m in e.received for p in m.parts if p.type == "tool_call"]
    if "final_result" not in span.attributes and exchanges and not _has_final_response(run, span, exchanges[-1]):
        # Cancellation sets no error status. Without content, an older release's pause can look the same.
        is_content_missing = any(p.type == "text" and p.content is None for m in exchanges[0].sent for p in m.parts)
        if not (is_content_missing and called_tools):
            run.outcome, (run.error_type, run.error_message) = "error", UNFINISHED_ERROR
        return
    if (
        isinstance(output, str)
        and run.output_mode != "text"
        and (called_tools or not definitions.allows_text or output == "null")
    ):
        output = _parse_json_or_text(output)
    # The calls are unknown if the last request's span is missing or truncated.
    is_deferred = not called_tools and isinstance(output, dict) and output.keys() >= {"calls", "approvals", "metadata"}
    run.outcome, run.output = ("deferred", None) if is_deferred else ("success", output)


def _has_final_response(run: AgentRun, span: Span, last_exchange: Exchange) -> bool:
    """Return whether the conversation ends with a response that has no tool calls, or with an output tool call."""
    if not last_exchange.received:
        return False
    try:
        last_message = (read_run_messages(span) or last_exchange.received)[-1]
    except ValueError:
        last_message = last_exchange.received[-1]
    names = [part.name or "" for part in last_message.parts if part.type.startswith("tool_call") and not part.builtin]
    if last_message.role == "assistant" and not names:
        return True
    output_tool_names = {tool.name for tool in run.tools if tool.kind == "output"}
    if last_message.role == "tool":  # instrumentation format 1 has one message per tool result
        names = [part.name or "" for message in last_exchange.received for part in message.parts]
    return any(name in output_tool_names or name.startswith(OUTPUT_TOOL) for name in names)


def _parse_json_or_text(text: str) -> Any:
    try:
        return parse_json(text)
    except ValueError:
        return text


def _has_missing_requests(run: AgentRun, span: Span) -> bool:
    """Return whether request spans are missing, in which case the attempt count would be too low."""
    if not run.requests and run.outcome != "error" and not (run.outcome == "deferred" and run.resumed_calls):
        return True
    total_input_tokens = (
        span.get_int("gen_ai.aggregated_usage.input_tokens") or span.get_int("gen_ai.usage.input_tokens") or 0
    )
    if total_input_tokens <= (run.input_tokens or 0):
        return False
    # The total can include other runs that share a usage object, so count the responses too.
    messages = try_parse_json(span.get("pydantic_ai.all_messages") or span.get("all_messages_events"))
    if not isinstance(messages, list):
        return True
    response_count = sum(message.get("role") == "assistant" for message in messages)
    is_first_request_missing = run.prompt_gap == "no_prompt" or is_retry_text(run.prompt or "", has_tool_results=True)
    history_response_count = (
        0 if is_first_request_missing else sum(message.role == "assistant" for message in run.history)
    )
    return response_count > history_response_count + run.requests


def get_tool_result(tool_span: Span) -> Any:
    """Return the result attribute of `tool_span`, in either instrumentation format."""
    return tool_span.get("gen_ai.tool.call.result") or tool_span.get("tool_response")


def _read_execution(span: Span, is_mcp: bool) -> ToolExecution:
    server = span.get_string(MCP_SERVER_ATTRIBUTE)
    execution = ToolExecution("ok", is_mcp=is_mcp or server is not None, server=server)
    execution.result = try_parse_json(get_tool_result(span))
    match execution.result:
        case {
            "return_value": return_value,
            "content": str() | list() | None as content,
            "metadata": _,
        }:  # a serialized `ToolReturn`
            execution.result, execution.content = return_value, _parse_return_content(content)
    if deferral := read_span_deferral(span):
        execution.status, execution.deferral = "deferred", deferral
    elif failure := span.failure:
        execution.is_handled, execution.is_cancelled = (
            failure.type == "ToolFailedError",
            failure.type == "CancelledError",
        )
        span_cause = span.get("pydantic_ai.tool.retry.cause")
        is_validation_error = span_cause == "validation_error" or "pydantic_ai.tool.failure_stage" in span.attributes
        cause: RetryCause = "tool_validation" if is_validation_error else "mcp_error" if is_mcp else "tool_model_retry"
        is_retried = span_cause or is_validation_error or failure.type == "ToolRetryError"
        execution.status, execution.cause = (
            "retried" if is_retried else "failed",
            cause if span_cause or is_validation_error else None,
        )
        execution.result = execution.result or (None if is_retried else failure.message)
        if (verdict := span.get_string(VERDICT_ATTRIBUTE)) in ("denied", "blocked"):
            # The full denial in the messages replaces this one, unless content capture is off.
            fallback_denial = format_denial(
                verdict, span.get_string(RULE_ATTRIBUTE) or "unknown", "The policy refused this."
            )
            execution.status, execution.result = "failed", fallback_denial
    return execution


def _parse_return_content(content: Any) -> list[Part]:
    """Parse `ToolReturn.content`. Recent releases serialize its media as message parts."""
    items = content if isinstance(content, list) else [content] if content else []
    wire_parts = [
        msgspec.convert(item, WirePart)
        if isinstance(item, dict) and item.get("type") in MEDIA_TYPES
        else parse_content_parts([item])[0]
        for item in items
    ]
    return [part for wire_part in wire_parts if (part := wire_part.to_part())]
