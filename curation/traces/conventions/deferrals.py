"""Detect the tool calls on which a Pydantic AI run paused, and those that it resumed."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from curation.traces.exchanges import DEFAULT_DENIAL_MESSAGE, ToolExecution
from curation.traces.messages import (
    WireMessage,
    WirePart,
    get_messages_after_last_response,
    get_tool_calls,
    try_parse_json,
)
from curation.traces.retries import NON_RETRY_PREFIXES, is_retry_result
from curation.traces.run import Approval, Deferral, ToolCall
from curation.traces.spans import APPROVAL_EVENT, Span

_DEFERRALS_BY_EXCEPTION: dict[str | None, Deferral] = {"ApprovalRequired": "approval", "CallDeferred": "external"}
_DEFERRALS_BY_OUTPUT_KEY: dict[str, Deferral] = {"approvals": "approval", "calls": "external"}


def read_span_deferral(tool_span: Span) -> Deferral | None:
    """Return what the call of `tool_span` was deferred for, or None. Before format 5, a deferral is also an error."""
    exception_type = tool_span.get_string("pydantic_ai.tool.deferral.name")
    return _DEFERRALS_BY_EXCEPTION.get(exception_type or (tool_span.failure.type if tool_span.failure else None))


def read_output_deferrals(output: Any, call_ids: Iterable[str | None]) -> dict[str | None, Deferral]:
    """Return the deferral of each of `call_ids` that `output` lists, if it is a serialized `DeferredToolRequests`."""
    output = try_parse_json(output)
    if not isinstance(output, dict) or not all(isinstance(output.get(key), list) for key in _DEFERRALS_BY_OUTPUT_KEY):
        return {}
    deferrals = {
        str(call.get("tool_call_id")): deferral
        for key, deferral in _DEFERRALS_BY_OUTPUT_KEY.items()
        for call in output[key]
        if isinstance(call, dict)
    }
    return {id: deferrals[id] for id in call_ids if id in deferrals}


def infer_deferrals(
    calls: Sequence[WirePart], executions: Mapping[str, list[ToolExecution]], deferred_tools: Mapping[str, Deferral]
) -> dict[str | None, Deferral]:
    """Return the deferral of each deferred call, for a run whose output was not recorded. Empty if it was cancelled.

    Args:
        calls: The tool calls of the run's last response.
        executions: The tool spans for each call ID, in order.
        deferred_tools: The tools whose definition defers every call. Those calls have no span.
    """
    deferrals: dict[str | None, Deferral] = {}
    for call in calls:
        execution = next(reversed(executions.get(call.id or "", [])), None)
        if execution and execution.is_cancelled:
            return {}
        if deferral := execution.deferral if execution else deferred_tools.get(call.name or ""):
            deferrals[call.id] = deferral
    return deferrals


def read_approvals(spans: Iterable[Span]) -> dict[str | None, Approval]:
    """Return the decisions that the events of `spans` record, by call ID."""
    return {
        str(event.attributes.get("gen_ai.tool.call.id")): "approved"
        if str(event.attributes.get("pydantic_ai.approval.approved")).lower() == "true"
        else "denied"
        for span in spans
        for event in span.events
        if event.name == APPROVAL_EVENT
    }


def mark_denied_results(
    messages: Iterable[WireMessage],
    approvals: dict[str | None, Approval],
    executions: Mapping[str, list[ToolExecution]],
    deferred_tools: Mapping[str, Deferral],
) -> None:
    """Mark the results in `messages` of the calls that a handler denied as failed, and add them to `approvals`.

    Langfuse drops the decision events, and older releases record none. A call is then denied if it needed approval and
    has a result, but never ran.

    Args:
        messages: The messages that follow the run's responses.
        approvals: The recorded decisions, by call ID.
        executions: The tool spans for each call ID, in order.
        deferred_tools: The tools whose definition defers every call.
    """
    for part in _get_results(messages):
        execution = next(reversed(executions.get(part.id or "", [])), None)
        if execution and not execution.deferral:
            continue
        deferral = execution.deferral if execution else deferred_tools.get(part.name or "")
        was_skipped = str(part.result).startswith(NON_RETRY_PREFIXES)
        was_retried = not execution and is_retry_result(part.result, ToolCall(part.name or "", None))
        if part.result == DEFAULT_DENIAL_MESSAGE or (deferral == "approval" and not (was_skipped or was_retried)):
            approvals.setdefault(part.id, "denied")
        if approvals.get(part.id) == "denied":
            part.status = "failed"


def find_resumed_calls(
    input_messages: list[WireMessage],
    conversation: list[WireMessage],
    history_length: int | None,
    handled_ids: set[str | None],
) -> list[WirePart]:
    """Return the tool calls in a run's history whose results the run supplied.

    Args:
        input_messages: The input of the run's first request.
        conversation: The messages on the run span. Unlike `input_messages`, they separate the results that were in the
            history
            from those that the run added.
        history_length: The number of Pydantic AI messages in the history, if it was recorded.
        handled_ids: The IDs of the calls that the run executed or denied before its first request.
    """
    responses = [message for message in input_messages if message.role == "assistant"]
    if not responses or not (calls := get_tool_calls(responses[-1:])):
        return []
    trailing_messages = get_messages_after_last_response(input_messages)
    results = _get_results(trailing_messages)
    result_groups = [group for message in get_response_tail(conversation, calls) if (group := _get_results([message]))]
    if any(str(part.result).startswith(NON_RETRY_PREFIXES) for part in results):  # the previous run had an output
        results = []
    elif history_length == 2 * len(responses):  # the history ends with the response, so every result is new
        pass
    elif len(result_groups) > 1:
        results = result_groups[-1]
    elif history_length == 2 * len(responses) + 1 or any(
        part.type == "text" for m in trailing_messages for part in m.parts
    ):
        results = []
    resumed_ids = handled_ids | {part.id for part in results}
    return [call for call in calls if call.id in resumed_ids]


def remove_earlier_content(input_messages: list[WireMessage], conversation: list[WireMessage]) -> None:
    """Remove from `input_messages` the `ToolReturn.content` of calls that ran before the pause, which would read as a
    prompt.

    `input_messages` is the input of a resumed run's first request, and `conversation` is the messages on its run span.
    """
    calls = get_tool_calls([message for message in input_messages if message.role == "assistant"][-1:])
    trailing_messages = get_response_tail(conversation, calls)
    resumption_index = max(
        (index for index, message in enumerate(trailing_messages) if _get_results([message])), default=0
    )
    content = [part for message in trailing_messages[:resumption_index] for part in message.parts if not part.id]
    for message in get_messages_after_last_response(input_messages):
        message.parts = [part for part in message.parts if part not in content]


def get_response_tail(conversation: list[WireMessage], calls: Sequence[WirePart]) -> list[WireMessage]:
    """Return the messages of `conversation` between the last response that made `calls` and the next response."""
    call_ids, stop = [call.id for call in calls], len(conversation)
    for index in reversed(range(len(conversation))):
        if conversation[index].role == "assistant":
            if [call.id for call in get_tool_calls([conversation[index]])] == call_ids:
                return conversation[index + 1 : stop]
            stop = index
    return []


def _get_results(messages: Iterable[WireMessage]) -> list[WirePart]:
    return [part for message in messages for part in message.parts if part.type == "tool_call_response"]
