"""Merge a run that paused on deferred tool calls with the run that resumed it."""

from collections import Counter
from itertools import pairwise
from typing import Any

import msgspec
from msgspec.structs import replace

from curation.traces.placeholders.renumbering import Renumbering, differ_only_in_placeholders
from curation.traces.retries import read_retry
from curation.traces.run import AgentRun, Message, Part, Retry, ToolCall

_CONTENT_FIELDS = (
    *("prompt", "history", "attachments", "instructions", "metadata", "tool_calls", "resumed_calls"),
    *("delegated_calls", "retries", "output", "error_message"),
)
_SUMMED_FIELDS = ("requests", "input_tokens", "output_tokens", "cost_usd", "wasted_cost_usd", "duration_s")
_OUTCOME_FIELDS = ("outcome", "output", "error_type", "error_message", "finish_reason")
_DEFINITION_FIELDS = ("model", "output_type", "output_mode", "output_schema")


def get_resumed_call_ids(run: AgentRun) -> list[str]:
    """Return the IDs of the deferred calls that `run` resumes, or an empty list if it is not a resumption."""
    return [call.id for call in run.resumed_calls if call.id]


def merge_resumption(paused_run: AgentRun, resumed_run: AgentRun) -> AgentRun:
    """Return one run with the identity and inputs of `paused_run`, the calls of both, and the outcome of `resumed_run`.

    The runs may have been redacted separately. The result has the placeholder numbers of `resumed_run`, and a value
    that
    only `paused_run` contains gets an unused number. Neither argument is modified.

    Args:
        paused_run: A run with the outcome `deferred`. It can be the result of an earlier merge.
        resumed_run: The run that supplied the results of its deferred calls.
    """
    paused_run = _adopt_placeholders(paused_run, resumed_run)
    step_offset = paused_run.requests
    completed_calls = {call.id: call for call in resumed_run.resumed_calls}
    calls = [
        _complete_call(call, completed_calls[call.id])
        if call.status == "deferred" and call.id in completed_calls
        else call
        for call in paused_run.tool_calls
    ]
    retries = list(paused_run.retries)
    if resumed_run.requests:  # the retry prompts of the calls that ran before the pause are sent only now
        retries += [
            read_retry(call.result, call, step=call.step)
            for call in paused_run.tool_calls
            if call.step == step_offset - 1 and call.status == "retried"
        ]
    retries += _shift_steps(resumed_run.retries, step_offset)
    changes = {name: getattr(resumed_run, name) for name in _OUTCOME_FIELDS}
    changes |= {name: getattr(resumed_run, name) or getattr(paused_run, name) for name in _DEFINITION_FIELDS}
    changes |= {name: _add_optional(getattr(paused_run, name), getattr(resumed_run, name)) for name in _SUMMED_FIELDS}
    if resumed_run.outcome == "error":
        changes["wasted_cost_usd"] = changes["cost_usd"]
    return replace(
        paused_run,
        **changes,
        tools=tuple({tool.name: tool for tool in (*paused_run.tools, *resumed_run.tools)}.values()),
        tool_calls=[*calls, *_shift_steps(resumed_run.tool_calls, step_offset)],
        retries=retries,
        # Resuming is not another attempt.
        attempts=None
        if None in (paused_run.attempts, resumed_run.attempts)
        else 1 + len({retry.step for retry in retries}),
        streamed=paused_run.streamed or resumed_run.streamed,
        sub_agents=list(dict.fromkeys([*paused_run.sub_agents, *resumed_run.sub_agents])),
        delegated_tools=tuple(
            {
                (tool.server, tool.name): tool for tool in (*paused_run.delegated_tools, *resumed_run.delegated_tools)
            }.values()
        ),
        delegated_calls=[*paused_run.delegated_calls, *_shift_steps(resumed_run.delegated_calls, step_offset)],
        scores=paused_run.scores | resumed_run.scores,
        # The history of `resumed` repeats the values of `paused`, so a sum would count them twice.
        redactions=dict(Counter(paused_run.redactions) | Counter(resumed_run.redactions)),
    )


def _complete_call(deferred_call: ToolCall, resumed_call: ToolCall) -> ToolCall:
    call = replace(
        deferred_call,
        status=resumed_call.status,
        result=resumed_call.result,
        content=resumed_call.content,
        deferral=resumed_call.deferral,
    )
    if deferred_call.deferral != "external":
        call.approval = resumed_call.approval
    if deferred_call.deferral == "approval" and call.approval is None:
        # Older releases record no decision. An approved call has a tool span, unless its arguments were rejected.
        call.approval, call.status = ("approved", "retried") if call.status == "retried" else ("denied", "failed")
    return call


def _shift_steps[Item: (ToolCall, Retry)](items: list[Item], step_offset: int) -> list[Item]:
    return [replace(item, step=item.step + step_offset) for item in items]


def _add_optional(first: float | None, second: float | None) -> float | None:
    return None if first is None and second is None else (first or 0) + (second or 0)


def _adopt_placeholders(paused_run: AgentRun, resumed_run: AgentRun) -> AgentRun:
    """Return a copy of `paused_run` with the placeholder numbers of `resumed_run`.

    Where the history of `resumed_run` repeats a value, that copy is used: `resumed_run` may have detected more names in
    it.
    """
    content = {name: getattr(paused_run, name) for name in _CONTENT_FIELDS}
    renumbering = Renumbering(content, [getattr(resumed_run, name) for name in _CONTENT_FIELDS], paused_run.redactions)
    copies = [
        (path, copy)
        for path, original_value, copy in _find_copies(paused_run, resumed_run.history)
        if renumbering.align(original_value, copy)
    ]
    content = renumbering.renumber(content)
    for (*parent_keys, key), copy in copies:
        container = content
        for parent_key in parent_keys:
            container = container[parent_key]
        container[key] = msgspec.to_builtins(copy)
    # These are not aligned, because the run may have been resumed with another user's deps.
    for name in ("instructions", "metadata"):
        if differ_only_in_placeholders(getattr(paused_run, name), getattr(resumed_run, name)):
            content[name] = getattr(resumed_run, name)
    renumbered_run = msgspec.convert({"trace_id": "", "run_id": "", "source": "", **content}, AgentRun)
    return replace(paused_run, **{name: getattr(renumbered_run, name) for name in _CONTENT_FIELDS})


def _find_copies(paused_run: AgentRun, history: list[Message]) -> list[tuple[tuple[str | int, ...], Any, Any]]:
    """Return the path, the value and the copy in `history` of each value of `paused_run` that `history` repeats.

    Messages are counted from the end, because a history processor can drop the oldest.
    """
    response_indexes = [index for index, message in enumerate(history) if message.role == "assistant"]
    turns = [
        [part for message in history[start:stop] for part in message.parts]
        for start, stop in pairwise([*response_indexes, len(history)])
    ]
    copies: list[tuple[tuple[str | int, ...], Any, Any]] = []
    for index, call in enumerate(paused_run.tool_calls):
        if not 0 < paused_run.requests - call.step <= len(turns):
            continue
        for part in turns[call.step - paused_run.requests]:
            if part.id == call.id and part.type == "tool_call":
                copies.append((("tool_calls", index, "arguments"), call.arguments, part.arguments))
            elif part.id == call.id and call.result is not None and part.type == "tool_call_response":
                copies.append((("tool_calls", index, "result"), call.result, part.result))
    if not 0 < paused_run.requests <= len(turns) or not (
        input_messages := history[: response_indexes[-paused_run.requests]]
    ):
        return copies
    *earlier_messages, prompt_message = input_messages
    prompt = "\n".join(part.content or "" for part in prompt_message.parts if part.type == "text")
    copies.append((("prompt",), paused_run.prompt, prompt))
    repeated_parts = [part for message in earlier_messages for part in message.parts]
    repeated_parts += [part for part in prompt_message.parts if part.type == "tool_call_response"]
    original_parts: list[tuple[tuple[str | int, ...], Part]] = [
        (("history", message_index, "parts", part_index), part)
        for message_index, message in enumerate(paused_run.history)
        for part_index, part in enumerate(message.parts)
    ]
    copies += [
        (*original_entry, copy)
        for original_entry, copy in zip(original_parts[::-1], repeated_parts[::-1], strict=False)
    ]
    return copies
