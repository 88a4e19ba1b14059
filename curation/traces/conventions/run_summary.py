"""Fast path that summarizes a run from its run span, without decoding most request attributes.

It applies only to runs that succeeded on the first attempt, about 90% of all runs. Any other or uncertain run falls
back to full parsing.
"""

from operator import attrgetter

from msgspec import Struct

from curation.traces.conventions import pydantic_ai
from curation.traces.conventions.deferrals import read_span_deferral
from curation.traces.conventions.truncation import has_truncated_content
from curation.traces.exchanges import FRAMEWORK_NOTE_PREFIX, aggregate_usage
from curation.traces.messages import (
    WireMessage,
    get_messages_after_last_response,
    normalize_finish_reason,
    read_finish_reason,
    read_run_messages,
    try_parse_json,
)
from curation.traces.retries import OUTPUT_ACCEPTED_PREFIX, RETRY_SUFFIX, is_retry_text
from curation.traces.run import AgentRun, ToolCall
from curation.traces.spans import Span

_get_failure = attrgetter("failure")


class RunSummary(Struct, gc=False):
    """A run as far as its run span records it. It lacks the tool definitions, so it cannot become a case."""

    run: AgentRun
    turn_messages: list[WireMessage]
    """The messages from the run's prompt onward."""


def read_run_summary(
    run: AgentRun, run_span: Span, requests: list[Span], tools: list[Span], *, with_usage: bool
) -> RunSummary | None:
    """Return the summary of a run that succeeded without retries, else None.

    Args:
        run: The run's IDs, origin and timing. It is completed in place.
        run_span: The agent span.
        requests: The model request spans, in start order.
        tools: The tool spans.
        with_usage: Whether to decode `requests` for the cost and output type.
    """
    if run_span.failure or not requests or any(map(_get_failure, requests + tools)):
        return None
    if has_truncated_content(run_span) or any(map(read_span_deferral, tools)):  # a handler may have denied the call
        return None
    # A run that paused for approval also has a `final_result`.
    if (result := run_span.get_string("final_result")) is None or '"approvals"' in result:
        return None
    try:
        conversation = read_run_messages(run_span)
    except ValueError:
        return None
    response_indexes = [index for index, message in enumerate(conversation) if message.role == "assistant"]
    if len(response_indexes) < len(requests) or not (start := response_indexes[-len(requests)]):
        return None
    if not (prompt := _read_plain_prompt(conversation[:start])):
        return None
    if (calls := _read_executed_calls(conversation[start:], tools)) is None:
        return None
    run.outcome, run.attempts, run.tool_calls = "success", 1, calls
    run.prompt, run.output = prompt, try_parse_json(result)
    instructions = []
    for message in conversation[: start - 1]:
        if message.role == "system":
            instructions += [str(part.content) for part in message.parts]
        else:
            run.history.append(message.to_message())
    run.instructions = "\n".join([*instructions, str(run_span.get("gen_ai.system_instructions") or "")])
    pydantic_ai.read_agent_metadata(run, run_span)
    reason = conversation[response_indexes[-1]].finish_reason
    if not reason and (with_usage or "all_messages_events" in run_span.attributes):  # format 1 messages omit it
        requests[-1].unpack_attributes()
        reason = read_finish_reason(requests[-1])
    if reason:
        run.finish_reason = normalize_finish_reason(reason)
    if with_usage:
        for span in requests:
            span.unpack_attributes()
        pydantic_ai.read_definitions(run, requests[-1:], run_span)
        aggregate_usage(run, [pydantic_ai.build_exchange(span, [], []) for span in requests], set())
    return RunSummary(run, conversation[start - 1 :])


def _read_plain_prompt(input_messages: list[WireMessage]) -> str | None:
    """Return the text of the last of `input_messages`, or None unless it is a prompt that the user wrote.

    A run that may resume deferred calls also gives None, even if it has a prompt.
    """
    results = [
        part.result
        for message in get_messages_after_last_response(input_messages)
        for part in message.parts
        if part.type == "tool_call_response"
    ]
    if results and not any(str(result).startswith(OUTPUT_ACCEPTED_PREFIX) for result in results):
        return None
    texts = [part.content for part in input_messages[-1].parts if part.type == "text"]
    for text in texts:
        if is_retry_text(text, has_tool_results=False) or text.startswith(FRAMEWORK_NOTE_PREFIX) or not text.strip():
            return None
    return "\n".join(texts) if input_messages[-1].role == "user" else None


def _read_executed_calls(turn: list[WireMessage], tools: list[Span]) -> list[ToolCall] | None:
    """Return the tool calls in `turn`, or None if any request contains more than results of executed tools.

    The final message may also contain the acknowledgment of the output.
    """
    unmatched_spans: dict[str | None, list[Span]] = {}
    for span in tools:
        unmatched_spans.setdefault(span.get(pydantic_ai.CALL_ID_ATTRIBUTE), []).append(span)
    calls: list[ToolCall] = []
    pending_calls: dict[str | None, ToolCall] = {}
    has_tool_result = True
    for message in turn:
        if message.role == "assistant":
            if pending_calls or not has_tool_result:
                return None
            has_tool_result = False
            for part in message.parts:
                if part.type == "tool_call" and not part.builtin:
                    pending_calls[part.id] = ToolCall(
                        part.name or "", try_parse_json(part.arguments), part.id, status="ok"
                    )
            continue
        for part in message.parts:
            if part.type != "tool_call_response" or (call := pending_calls.pop(part.id, None)) is None:
                return None
            call_spans = unmatched_spans.get(call.id)
            if call_spans and not (isinstance(part.result, str) and part.result.endswith(RETRY_SUFFIX)):
                span = call_spans.pop(0)
                # A history processor can clear or shorten a result after the model has read it.
                if (
                    type(part.result) is str
                    and message is not turn[-1]
                    and part.result != pydantic_ai.get_tool_result(span)
                ):
                    return None
                call.result, has_tool_result = part.result, True
                calls.append(call)
            elif message is not turn[-1] or not str(part.result).startswith(OUTPUT_ACCEPTED_PREFIX):
                return None
            else:
                call.kind = "output"
                calls.append(call)
    return None if pending_calls else calls
