"""Rebuild a run from the last turn of the next run's history, which repeats it."""

from collections.abc import Mapping
from typing import Any

from msgspec.structs import replace

from curation.store.turns import find_last_turn
from curation.traces.evidence.earlier_turns import get_prompt_text
from curation.traces.exchanges import OUTPUT_TOOL
from curation.traces.run import AgentRun, ToolCall

_NEXT_RUN_FIELDS = (
    *("source", "conversation_id", "user_id", "service_version", "model", "instructions", "metadata", "deps_fields"),
    *("tools", "output_type", "output_mode", "output_schema", "streamed", "redactions"),
)
_ROW_FIELDS = (
    "trace_id",
    "run_id",
    "agent",
    "environment",
    "started_at",
    "attempts",
    "outcome",
    "cost_usd",
    "duration_s",
)


def rebuild_previous_run(next_run: AgentRun, row: Mapping[str, Any]) -> AgentRun:
    """Rebuild a run whose content was not stored, from the history of `next_run` and the run's summary `row`.

    The history has no instructions, metadata or tool definitions, so those of `next_run` are used.
    """
    start = find_last_turn(next_run.history) or 0
    prompt_message, *messages = next_run.history[start:]
    definitions = {tool.name: tool for tool in next_run.tools}
    calls: list[ToolCall] = []
    calls_by_id: dict[str | None, ToolCall] = {}
    output: Any = None
    request_count = 0
    for message in messages:
        if message.role == "assistant":
            output = "".join(str(part.content or "") for part in message.parts if part.type == "text")
            request_count += 1
        for part in message.parts:
            if part.type == "tool_call":
                call = ToolCall(part.name or "", part.arguments, part.id, request_count - 1, status="ok")
                if definition := definitions.get(call.name):
                    call.kind, call.server = definition.kind, definition.server
                if call.kind == "output" or call.name.startswith(OUTPUT_TOOL):
                    call.kind, output = "output", call.arguments
                calls.append(call)
                calls_by_id[call.id] = call
            elif part.type == "tool_call_response" and part.id in calls_by_id:
                calls_by_id[part.id].result = part.result
    history = next_run.history[:start]
    if results := [part for part in prompt_message.parts if part.type == "tool_call_response"]:
        history.append(replace(prompt_message, role="tool", parts=results))
    return AgentRun(
        **{name: getattr(next_run, name) for name in _NEXT_RUN_FIELDS},
        **{name: row[name] for name in _ROW_FIELDS},
        prompt=get_prompt_text(prompt_message),
        attachments=[part for part in prompt_message.parts if part.type == "media"],
        history=history,
        tool_calls=calls,
        output=output,
        requests=request_count,
    )
