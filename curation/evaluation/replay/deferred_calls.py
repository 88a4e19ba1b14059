"""Answer the approval requests and external calls of a paused run as production did."""

from typing import Any

from pydantic_ai import (
    ApprovalRequired,
    CallDeferred,
    DeferredToolRequests,
    DeferredToolResults,
    ModelRetry,
    ToolDenied,
    ToolFailed,
)
from pydantic_ai.messages import ToolCallPart

from curation.evaluation.replay.run_log import RunLog, parse_call_arguments
from curation.evaluation.replay.scope import TrialState
from curation.evaluation.replay.tool_calls import PendingCall
from curation.evaluation.stubs import USE_RECORDING


async def resolve_deferred_calls(
    trial: TrialState, run: RunLog, requests: DeferredToolRequests
) -> DeferredToolResults | None:
    """Return the results with which to resume `run` of `trial`, or None if one of `requests` has no recorded answer."""
    approvals: dict[str, bool | ToolDenied] = {}
    for part in requests.approvals:
        if (approval := _decide_approval(trial, run, part)) is None:
            return None
        approvals[part.tool_call_id] = approval
    results: dict[str, Any] = {}
    for part in requests.calls:
        try:
            result = await _resolve_external_call(trial, run, part, requests.validated_args.get(part.tool_call_id))
        except (ModelRetry, ToolFailed) as error:
            result = error
        except ApprovalRequired, CallDeferred:
            return None
        if trial.stop:
            return None
        results[part.tool_call_id] = result
    return requests.build_results(approvals=approvals, calls=results)


def _decide_approval(trial: TrialState, run: RunLog, part: ToolCallPart) -> bool | ToolDenied | None:
    is_live = part.tool_name in trial.live or part.tool_name in run.live_tools
    decision = run.recording.find_decision(run.get_tool(part.tool_name), parse_call_arguments(part), is_live=is_live)
    if decision is None or decision.approval is None:
        return None
    run.recording.use_decision(decision)
    if decision.approval == "approved":
        return True
    return ToolDenied(decision.result) if decision.result and isinstance(decision.result, str) else ToolDenied()


async def _resolve_external_call(
    trial: TrialState, run: RunLog, part: ToolCallPart, validated_arguments: dict[str, Any] | None
) -> Any:
    """Raises `CallDeferred` if the call stays pending."""
    step, arguments = run.steps[-1], parse_call_arguments(part)
    call = PendingCall(trial, run, step, part.tool_call_id, run.get_tool(part.tool_name), arguments)
    # A call that already has an entry was deferred by its stub or its live tool.
    if part.tool_call_id not in step.tool_results:
        result = await call.call_stub(part.args_as_dict() if validated_arguments is None else validated_arguments)
        if result is not USE_RECORDING:
            return result
    if not run.recording.has_external_result(call.tool, arguments):
        raise CallDeferred
    return await call.replay()
