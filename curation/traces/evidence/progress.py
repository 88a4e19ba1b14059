"""Detect an agent that makes no progress: it repeats itself, or alternates between the same calls."""

from collections.abc import Sequence

from curation.traces.evidence.earlier_turns import EarlierTurn
from curation.traces.evidence.model import Evidence
from curation.traces.evidence.text import format_value, get_answer_text
from curation.traces.evidence.writes import has_failed
from curation.traces.run import AgentRun, ToolCall
from curation.traces.signals import MIN_LOOP_CALLS

MIN_REPEATED_ANSWER_CHARS = 30  # "You're welcome!" may be repeated


def find_call_loops(calls: Sequence[ToolCall]) -> list[Evidence]:
    """Return an `oscillation` if `calls` go A, B, A, B, or a `stall` if one call or one error keeps recurring.

    Results are compared, so polling that makes progress is no loop. Nor is a repeated read after a new call, as in
    running the tests after each edit.
    """
    if len({call.name for call in calls}) > len(calls) - 2:
        return []
    keys: list[tuple[str, str]] = []
    repeat_count = 0
    error_counts: dict[tuple[str, str], int] = {}
    stalled_tool = None
    for call in calls:
        if call.arguments is None:
            continue
        keys.append(key := (call.name, format_value([call.arguments, call.result])))
        if len(keys) >= 4 and keys[-4:-2] == keys[-2:] and keys[-2] != key:
            return [Evidence("oscillation", keys[-2][0])]
        repeat_count = repeat_count + 1 if len(keys) > 1 and keys[-2] == key else 1
        error_count = 0
        if has_failed(call):
            error_key = call.name, format_value(call.result)
            error_count = error_counts[error_key] = error_counts.get(error_key, 0) + 1
        if max(repeat_count, error_count) >= MIN_LOOP_CALLS:
            stalled_tool = stalled_tool or call.name
    return [Evidence("stall", stalled_tool)] if stalled_tool else []


def find_repeated_turn(run: AgentRun, calls: Sequence[ToolCall], previous_turn: EarlierTurn) -> list[Evidence]:
    """Return a `stall` if `run`, which made `calls`, repeats the answer or a failed last call of `previous_turn`."""
    if calls:
        call = calls[-1]
        is_repeated = any(
            (earlier_call.name, earlier_call.arguments, earlier_call.result) == (call.name, call.arguments, call.result)
            for earlier_call in previous_turn.calls
        )
        return [Evidence("stall", call.name)] if is_repeated and has_failed(call) else []
    is_repeated = run.output == previous_turn.output and run.prompt != previous_turn.prompt
    return [Evidence("stall")] if is_repeated and len(get_answer_text(run.output)) >= MIN_REPEATED_ANSWER_CHARS else []
