"""Select the calls of a run that change something outside the agent."""

from collections.abc import Iterable, Sequence
from functools import lru_cache

from curation.traces.denials import parse_denial
from curation.traces.run import AgentRun, ToolCall, ToolDefinition
from curation.traces.tool_errors import extract_error_message
from curation.traces.tool_lexicon import (
    Effect,
    infer_effect_from_arguments,
    infer_effect_from_description,
    infer_effect_from_name,
    is_handoff_name,
)

_infer_effect_from_description = lru_cache(maxsize=1024)(infer_effect_from_description)


def list_write_calls(run: AgentRun) -> list[ToolCall]:
    """Return the write calls of `run`, in order, whether or not they succeeded."""
    return select_write_calls(run.tool_calls, run.tools)


def select_write_calls(calls: Iterable[ToolCall], tools: Sequence[ToolDefinition]) -> list[ToolCall]:
    """Return those of `calls` that write, given the definitions `tools`. A hand-off changes no record."""
    return [call for call in calls if infer_call_effect(call, tools) == "write" and not is_handoff_name(call.name)]


def infer_call_effect(call: ToolCall, tools: Sequence[ToolDefinition]) -> Effect | None:
    """Return the effect of `call`, from its name, its arguments and its definition in `tools`, or None if unknown."""
    if call.kind == "output":
        return "read"
    effect = infer_effect_from_name(call.name)
    if effect is None or (effect == "read" and "query" in call.name.lower()):  # a SQL or HTTP tool can do either
        effect = infer_effect_from_arguments(call.arguments) or effect
    if effect != "read":
        for tool in tools:
            if tool.name == call.name:
                return "read" if tool.read_only else effect or _infer_effect_from_description(tool.description or "")
    return effect


def has_failed(call: ToolCall) -> bool:
    """Return whether `call` was rejected, was denied or returned an error."""
    if call.status in ("retried", "failed", "fatal"):
        return True
    return bool(extract_error_message(call.result) or parse_denial(call.result))


def has_succeeded(call: ToolCall) -> bool:
    """Return whether `call` completed without an error."""
    return call.status == "ok" and not has_failed(call)
