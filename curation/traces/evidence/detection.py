"""Collect the evidence in a run, with no model call."""

from curation.traces.evidence.arguments import find_unsupported_arguments
from curation.traces.evidence.claims import find_false_success
from curation.traces.evidence.earlier_turns import may_continue_conversation, read_earlier_turns
from curation.traces.evidence.follow_ups import find_follow_up_evidence
from curation.traces.evidence.model import Evidence
from curation.traces.evidence.progress import find_call_loops, find_repeated_turn
from curation.traces.evidence.reversals import find_undone_writes
from curation.traces.evidence.weekdays import find_weekday_mismatch
from curation.traces.evidence.writes import has_succeeded, select_write_calls
from curation.traces.run import AgentRun

MAX_UNDONE_TURNS = 3  # a request to undo a write, and its confirmation, can each take a turn


def find_evidence(run: AgentRun) -> list[Evidence]:
    """Return the distinct evidence in the unredacted `run`, against itself or an earlier turn of its conversation."""
    turns = read_earlier_turns(run.history) if run.history else []
    calls = [call for call in run.tool_calls if call.kind != "output"]
    writes = select_write_calls(calls, run.tools)
    successful_writes = [call for call in writes if has_succeeded(call)]
    evidence = find_weekday_mismatch(run, successful_writes, turns)
    if len(successful_writes) < len(writes) or not writes:
        evidence += find_false_success(run, calls, writes, turns)
    if successful_writes:
        evidence += find_unsupported_arguments(run, successful_writes)
        if turns or len(successful_writes) > 1:
            earlier_writes = [
                (offset, call)
                for offset in range(-min(len(turns), MAX_UNDONE_TURNS), 0)
                for call in select_write_calls(turns[offset].calls, run.tools)
                if has_succeeded(call)
            ]
            evidence += find_undone_writes([*earlier_writes, *((0, call) for call in successful_writes)])
    if len(calls) > 2:
        evidence += find_call_loops(calls)
    if turns:
        evidence += find_repeated_turn(run, calls, turns[-1])
    # A model, not a user, writes the prompt of a sub-run.
    if run.parent_run_id is None and (turns or may_continue_conversation(run)):
        evidence += find_follow_up_evidence(run, turns[-1] if turns else None)
    return list(dict.fromkeys(evidence)) if len(evidence) > 1 else evidence
