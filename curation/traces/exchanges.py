"""Derive a run's prompt, tool calls, retries and attempt count from its model requests, for every trace format."""

from collections.abc import Mapping, Sequence
from typing import Any

from msgspec import Struct

from curation.traces.messages import (
    MEDIA_TYPES,
    WireMessage,
    WirePart,
    get_messages_after_last_response,
    get_tool_calls,
    normalize_finish_reason,
    try_parse_json,
)
from curation.traces.retries import SCRUBBED_PREFIX, is_retry_result, is_retry_text, read_retry
from curation.traces.run import AgentRun, CallStatus, Deferral, Part, Retry, RetryCause, ToolCall
from curation.traces.token_usage import NO_CACHED_TOKENS, CachedTokens, estimate_cost
from curation.traces.tool_errors import extract_error_message

FRAMEWORK_NOTE_PREFIX = "<system>The following user message contains a <"
OUTPUT_TOOL = "final_result"
DEFAULT_DENIAL_MESSAGE = "The tool call was denied."


class Exchange(Struct, gc=False):
    """One model request and its response.

    In a run's first exchange, `sent` is the full conversation. In later ones it has only the new messages.
    """

    sent: list[WireMessage]
    received: list[WireMessage]
    model: str | None = None
    input_tokens: int | None = None
    output_tokens: int | None = None
    cost_usd: float | None = None
    cached_tokens: CachedTokens = NO_CACHED_TOKENS


class ToolExecution(Struct, gc=False):
    """The data of a tool span, which supplements the messages."""

    status: CallStatus
    result: Any = None
    cause: RetryCause | None = None
    is_mcp: bool = False
    server: str | None = None
    content: list[Part] = []  # `ToolReturn.content`
    deferral: Deferral | None = None
    is_handled: bool = False  # the failure is a result for the model, and does not end the run
    is_cancelled: bool = False


PendingCalls = list[tuple[ToolCall, ToolExecution | None]]


def read_exchanges(
    run: AgentRun,
    exchanges: Sequence[Exchange],
    executions: Mapping[str, list[ToolExecution]],
    *,
    pydantic_ai: bool = True,
    resumed_calls: Sequence[WirePart] = (),
    final_messages: Sequence[WireMessage] = (),
    deferrals: Mapping[str | None, Deferral | None] = frozendict(),
) -> None:
    """Set the prompt, tool calls, retries, attempt count and usage of `run`.

    Args:
        run: The run to update. Its `tools` and `outcome` must already be set.
        exchanges: The run's model requests, in order.
        executions: The tool spans for each call ID, in order. Matched entries are removed.
        pydantic_ai: False for other frameworks. They have no retry prompts, so a failed tool call that is followed by a
            model response counts as a retry.
        resumed_calls: The deferred calls in the history whose results this run supplied.
        final_messages: The messages that follow the last response, and so were not sent to the model.
        deferrals: The last response's calls on which the run paused, by ID, and what each waits for, if that is known.
    """
    pending_calls = _start_calls(run, resumed_calls, executions, step=-1)
    for call, execution in pending_calls:
        call.approval = "approved" if execution else None
        run.resumed_calls.append(call)
    can_count_attempts = True
    for step, exchange in enumerate(exchanges):
        if not step:
            _read_prompt(run, _read_resumed_results(run, exchange.sent, pending_calls))
        elif pydantic_ai:
            can_count_attempts = can_count_attempts and bool(
                pending_calls or not _has_unrecognized_user_text(exchange.sent)
            )
            _read_results_and_retries(run, exchange.sent, pending_calls, step - 1)
        else:
            _read_results(run, exchange.sent, pending_calls, step - 1)
        pending_calls = _start_calls(run, get_tool_calls(exchange.received), executions, step)
        run.tool_calls += [call for call, _ in pending_calls]
    _finish_last_calls(run, pending_calls, final_messages, deferrals)
    if not exchanges:
        run.prompt_gap = "no_prompt"
    retried_steps = {retry.step for retry in run.retries}
    run.attempts = 1 + len(retried_steps) if can_count_attempts else None
    aggregate_usage(run, exchanges, retried_steps)


def _start_calls(
    run: AgentRun, parts: Sequence[WirePart], executions: Mapping[str, list[ToolExecution]], step: int
) -> PendingCalls:
    """Convert the tool call `parts` of response `step`, and pair each with its entry in `executions`."""
    calls: PendingCalls = []
    definitions = {tool.name: tool for tool in run.tools} if parts else {}
    for part in parts:
        call = ToolCall(part.name or "", try_parse_json(part.arguments), part.id, step)
        if definition := definitions.get(call.name):
            call.kind, call.server = definition.kind, definition.server
        elif not definitions and call.name.startswith(OUTPUT_TOOL):
            call.kind = "output"
        call_executions = executions.get(part.id or "", [])
        while len(call_executions) > 1 and call_executions[0].deferral:  # a handler resolved it without a pause
            del call_executions[0]
        if execution := call_executions.pop(0) if call_executions else None:
            call.status, call.result = execution.status, execution.result
            if execution.is_mcp:
                call.kind, call.server = "mcp", execution.server or call.server
        calls.append((call, execution))
    return calls


def _read_resumed_results(
    run: AgentRun, input_messages: list[WireMessage], resumed_calls: PendingCalls
) -> list[WireMessage]:
    """Apply the results in the first request's `input_messages` to `resumed_calls`. Return `input_messages` without
    `ToolReturn.content`.

    That content precedes the prompt, and would otherwise be read as part of it.
    """
    if not resumed_calls:
        return input_messages
    trailing_messages = get_messages_after_last_response(input_messages)
    results = [part for message in trailing_messages for part in message.parts if part.type == "tool_call_response"]
    _read_results_and_retries(run, [WireMessage("tool", results)], resumed_calls.copy(), step=-1)
    for call, execution in resumed_calls:
        call.content = execution.content if execution else []
        if not execution and call.result == DEFAULT_DENIAL_MESSAGE:
            call.status, call.approval = "failed", "denied"
    remaining_content = [part for call, _ in resumed_calls for part in call.content]
    messages = input_messages[: len(input_messages) - len(trailing_messages)]
    for message in trailing_messages:
        parts = []
        for part in message.parts:
            if (stored_part := part.to_part()) and stored_part in remaining_content:
                remaining_content.remove(stored_part)
            else:
                parts.append(part)
        messages.append(WireMessage(message.role, parts))
    return messages


def _finish_last_calls(
    run: AgentRun,
    calls: PendingCalls,
    final_messages: Sequence[WireMessage],
    deferrals: Mapping[str | None, Deferral | None],
) -> None:
    """Set the status and result of the last response's `calls`, whose results were never sent to the model."""
    results = {part.id: part for m in final_messages for part in m.parts if part.type == "tool_call_response"}
    for call, execution in calls:
        if call.id in deferrals:
            call.status, call.result, call.deferral = "deferred", None, deferrals[call.id]
        elif execution and execution.is_cancelled:
            call.status, call.result = "unknown", None
        elif execution and execution.status == "ok":
            call.content = execution.content
            if call.id in results:  # unlike the span's text, the message has the result's type
                apply_tool_result(call, results[call.id], execution)
        elif run.outcome == "error" and execution and call.status == "failed" and not execution.is_handled:
            call.status, call.result = "fatal", "" if call.result is None else call.result
        elif call.kind == "output" and not execution and run.outcome in ("success", "error"):
            call.status = "ok" if run.outcome == "success" else "fatal"
        elif run.outcome == "deferred" and call.id in results:
            apply_tool_result(call, results[call.id], execution)


def _read_prompt(run: AgentRun, input_messages: list[WireMessage]) -> None:
    prompt_message = next(
        (m for m in reversed(get_messages_after_last_response(input_messages)) if m.role == "user"), None
    )
    texts, system_texts = [], []
    for message in input_messages:
        if message.role == "system":
            system_texts += [part.content for part in message.parts if isinstance(part.content, str)]
            continue
        if message is prompt_message:  # it can also contain the previous turn's tool results
            for part in message.parts:
                if part.type == "text" and not str(part.content).startswith(FRAMEWORK_NOTE_PREFIX):
                    texts.append(part.content)
                elif part.type in MEDIA_TYPES and (media := part.to_part()):
                    run.attachments.append(media)
            results = [part for part in message.parts if part.type == "tool_call_response"]
            if not results:
                continue
            message = WireMessage("tool", results)
        if (stored_message := message.to_message()).parts:
            run.history.append(stored_message)
    if system_texts:
        run.instructions = "\n\n".join([*system_texts, run.instructions] if run.instructions else system_texts)
    if None in texts:
        run.prompt_gap = "content_off"
    elif (prompt := "\n".join(texts)).startswith(SCRUBBED_PREFIX):
        run.prompt_gap = "scrubbed"
    elif prompt.strip():
        run.prompt = prompt
    else:
        run.prompt_gap = "no_prompt"


def _has_unrecognized_user_text(input_messages: list[WireMessage]) -> bool:
    """Return whether `input_messages` has user text that is neither a recognized retry prompt nor a framework note."""
    texts = [
        p.content for m in input_messages if m.role == "user" for p in m.parts if p.type == "text" and not p.status
    ]
    recognized_flags = (
        is_retry_text(text, has_tool_results=False) or text.startswith(FRAMEWORK_NOTE_PREFIX) for text in texts
    )
    return not all(recognized_flags) and not any(
        part.status == "retried" for message in input_messages for part in message.parts
    )


def _read_results_and_retries(
    run: AgentRun, input_messages: list[WireMessage], pending_calls: PendingCalls, step: int
) -> None:
    """Apply the tool results and retry prompts in `input_messages` to the `pending_calls` of Pydantic AI response
    `step`.
    """
    parts = [part for message in input_messages for part in message.parts]
    completed_calls: PendingCalls = []
    extra_parts: list[Part] = []
    for part in parts:
        if part.type == "tool_call_response":
            for index, (call, execution) in enumerate(pending_calls):
                if call.id == part.id:
                    completed_calls.append(pending_calls.pop(index))
                    apply_tool_result(call, part, execution)
                    if call.status == "retried":
                        span_cause = execution.cause if execution else None
                        retry = read_retry(call.result, call, step=step, span_cause=span_cause)
                        if retry.message is None and run.tools and all(t.name != call.name for t in run.tools):
                            retry.cause = "unknown_tool"
                        run.retries.append(retry)
                    break
        elif part.type == "text" and _is_retry_prompt(part, parts):
            run.retries.append(read_retry(part.content, None, step=step))
        elif completed_calls and (part.content or part.uri or part.url) and (stored_part := part.to_part()):
            is_from_user = any(part in message.parts for message in input_messages if message.role == "user")
            if is_from_user and not str(part.content).startswith(FRAMEWORK_NOTE_PREFIX):
                extra_parts.append(stored_part)
    if extra_parts:
        _assign_extra_content(
            extra_parts, [(call, execution) for call, execution in completed_calls if call.status == "ok"]
        )


def _is_retry_prompt(text: WirePart, parts: list[WirePart]) -> bool:
    if text.status:
        return text.status == "retried"
    return is_retry_text(text.content, has_tool_results=any(part.type == "tool_call_response" for part in parts))


def _assign_extra_content(extra_parts: list[Part], calls: PendingCalls) -> None:
    """Assign `extra_parts`, the `ToolReturn.content` that follows all tool results in call order, to `calls`.

    Only tool spans record how many parts belong to each call. The last call gets any remaining parts.
    """
    for call, execution in calls:
        if execution and (count := len(execution.content)):
            call.content, extra_parts = extra_parts[:count], extra_parts[count:]
    if extra_parts and calls:
        calls[-1][0].content = [*calls[-1][0].content, *extra_parts]


def _read_results(run: AgentRun, input_messages: list[WireMessage], pending_calls: PendingCalls, step: int) -> None:
    """Apply the tool results in `input_messages` to `pending_calls`, for frameworks without retry prompts."""
    result_parts = [part for message in input_messages for part in message.parts if part.type == "tool_call_response"]
    for call, execution in pending_calls:
        if result_part := next((part for part in result_parts if _is_result_for_call(part, call)), None):
            result_parts.remove(result_part)
            call.result = call.result if result_part.result is None else result_part.result
            call.status = result_part.status or (execution.status if execution else "ok")
        error = extract_error_message(call.result)
        if error or call.status == "failed":
            call.status = "failed"
            message = error or (None if call.result is None else str(call.result))
            run.retries.append(Retry("tool_error", call.name, message, step))


def _is_result_for_call(part: WirePart, call: ToolCall) -> bool:
    """Match `part` to `call` by ID, or by tool name for providers that assign no call IDs."""
    return part.id == call.id if part.id and call.id else part.name in (None, call.name)


def apply_tool_result(call: ToolCall, result_part: WirePart, execution: ToolExecution | None = None) -> None:
    """Set the result and status of `call` from `result_part`. `execution` is the call's tool span, if it has one."""
    if result_part.result is not None:  # Logfire scrubs a tool span's result, but not its copy in the messages
        call.result = result_part.result
    elif call.result == "null":  # the messages omit a result of None, and the span has it as JSON text
        call.result = None
    if result_part.status:
        call.status = result_part.status
    elif execution is None or execution.deferral:
        call.status = "retried" if is_retry_result(result_part.result, call) else "ok"


def aggregate_usage(run: AgentRun, exchanges: Sequence[Exchange], retried_steps: set[int]) -> None:
    """Set the request count, model, finish reason, token usage and cost of `run` from `exchanges`.

    Usage is summed per request, because a run span's totals can include other runs. The cost of the requests whose
    index is in `retried_steps` is also added to `wasted_cost_usd`.
    """
    run.requests = len(exchanges)
    if exchanges and exchanges[-1].received and (reason := exchanges[-1].received[-1].finish_reason):
        run.finish_reason = normalize_finish_reason(reason)
    for step, exchange in enumerate(exchanges):
        run.model = exchange.model or run.model
        if exchange.input_tokens is None and exchange.output_tokens is None:
            continue
        tokens, cached_tokens = (exchange.input_tokens or 0, exchange.output_tokens or 0), exchange.cached_tokens
        if cached_tokens.total > tokens[0]:  # some instrumentations copy an input count that excludes them
            tokens = tokens[0] + cached_tokens.total, tokens[1]
        run.input_tokens, run.output_tokens = (run.input_tokens or 0) + tokens[0], (run.output_tokens or 0) + tokens[1]
        if (cost := exchange.cost_usd) is None:
            cost = estimate_cost(exchange.model, *tokens, cached_tokens)
        if cost is not None:
            run.cost_usd = (run.cost_usd or 0.0) + cost
            is_wasted = step in retried_steps or run.outcome == "error"
            run.wasted_cost_usd = (run.wasted_cost_usd or 0.0) + cost * is_wasted
