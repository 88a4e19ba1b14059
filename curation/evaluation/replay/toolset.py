"""Resolve calls of tools and output functions under replay.

The precedence is: live execution, a stub, then the sources of `CallResolver`. If none applies, the trial stops.
"""

import inspect
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace
from typing import Any

from pydantic_ai import ApprovalRequired, CallDeferred, ModelRetry, RunContext
from pydantic_ai.toolsets import (
    AbstractToolset,
    ApprovalRequiredToolset,
    PrefixedToolset,
    RenamedToolset,
    ToolsetTool,
    WrapperToolset,
)
lazy from pydantic_ai.toolsets._deferred_capability_loader import DeferredCapabilityLoaderToolset
lazy from pydantic_ai.toolsets._definition_gate import DefinitionGate
lazy from pydantic_ai.toolsets._dynamic import DynamicToolset
lazy from pydantic_ai.toolsets._tool_search import ToolSearchToolset

from curation.capture import get_mcp_toolset
from curation.evaluation.replay.clock import use_clock
from curation.evaluation.replay.mcp_servers import allow_connection, is_live_tool
from curation.evaluation.replay.scope import TrialAborted, TrialState
from curation.evaluation.replay.tool_calls import NO_RESULT_MESSAGE, PendingCall, call_stub, record_result, stop_trial
from curation.evaluation.results import AnswerSource
from curation.evaluation.stubs import USE_RECORDING


@dataclass
class ReplayToolset(WrapperToolset[Any]):
    """Intercepts one tool call, after the capabilities' tool hooks and before the agent's toolsets."""

    trial: TrialState
    arguments: Any  # before validation, which is the form that recordings store

    async def call_tool(
        self, name: str, tool_args: dict[str, Any], ctx: RunContext[Any], tool: ToolsetTool[Any]
    ) -> Any:
        """Return the result of calling `tool` as `name` with `tool_args`, in the run `ctx`.

        If no result is available, this marks the trial as stopped and returns `NO_RESULT_MESSAGE`.

        Raises:
            TrialAborted: If the trial has ended.
            ApprovalRequired: If the call needs an approval that has not been granted.
            CallDeferred: If the tool deferred the call in production, and no result followed.
        """
        trial = self.trial
        if trial.has_ended:
            raise TrialAborted
        if isinstance(_unwrap_tool(tool).toolset, (ToolSearchToolset, DeferredCapabilityLoaderToolset, DefinitionGate)):
            return await self.wrapped.call_tool(name, tool_args, ctx, tool)
        run = trial.get_run_log(ctx.run_id)
        step = run.get_current_step(ctx, trial.step_numbers)
        if trial.stop:
            step.is_stopped = True
            return NO_RESULT_MESSAGE

        call = PendingCall(trial, run, step, ctx.tool_call_id, run.get_tool(name), self.arguments)
        if is_live_tool(trial, name, tool):
            with allow_connection(None if name in trial.ambiguous_tools else get_mcp_toolset(tool)):
                return await call.call_live(lambda: self.wrapped.call_tool(name, tool_args, ctx, tool))
        _check_approval(self.wrapped, tool, tool_args, ctx)
        if (result := await call.call_stub(tool_args)) is not USE_RECORDING:
            return result
        if not ctx.tool_call_approved:
            _repeat_deferral(call, tool)
        return await call.replay()


async def resolve_output_call(
    trial: TrialState,
    ctx: RunContext[Any],
    name: str,
    arguments: dict[str, Any],
    call_original: Callable[[], Awaitable[Any]],
) -> Any:
    """Return the result of an output function, from a stub or live execution. Recordings do not contain it.

    Args:
        trial: The current trial.
        ctx: The run context.
        name: The function name. `live` and `stubs` may list either this or `ctx.tool_name`.
        arguments: Keyword arguments for the stub.
        call_original: Calls the real function.

    Raises:
        TrialAborted: If the trial has ended.
        ModelRetry: If the trial has stopped, or stops now because the function is neither live nor stubbed.
    """
    if trial.has_ended:
        raise TrialAborted
    run = trial.get_run_log(ctx.run_id)
    names = [name, ctx.tool_name] if ctx.tool_name else [name]
    stub = next((trial.stubs[candidate_name] for candidate_name in names if candidate_name in trial.stubs), None)
    source: AnswerSource = "live" if trial.live.intersection(names) else "stub"
    if not trial.stop and (source == "live" or stub):
        produce_result = call_original if source == "live" or stub is None else lambda: call_stub(stub, arguments)
        with use_clock(None if source == "live" else trial.clock):
            if ctx.partial_output:
                result = await produce_result()
            else:
                step = run.get_current_step(ctx, trial.step_numbers)
                result = await record_result(step, ctx.tool_call_id, source, produce_result)
        if result is not USE_RECORDING:
            return result
    if not ctx.partial_output:
        stop_trial(trial, run, run.get_current_step(ctx, trial.step_numbers), name, arguments)
    raise ModelRetry(NO_RESULT_MESSAGE)


def _repeat_deferral(call: PendingCall, tool: ToolsetTool[Any]) -> None:
    """Defer a call that production denied or left pending, if the tool's body, which does not run, could defer it.

    Otherwise the tool no longer needs approval, and its write must be visible.
    """
    decision = call.run.recording.find_decision(call.tool, call.arguments)
    schema = getattr(getattr(_unwrap_tool(tool), "call_func", None), "__self__", None)
    if decision is None or decision.approval == "approved" or schema is None:
        return
    if call.run.recording.has_run_without_approval(call.tool, call.arguments):
        return
    global_names = getattr(getattr(inspect.unwrap(schema.function), "__code__", None), "co_names", ())
    if decision.approval is None and CallDeferred.__name__ in global_names:
        raise CallDeferred
    if schema.takes_ctx:  # needed to read `tool_call_approved`
        raise ApprovalRequired


def _unwrap_tool(tool: ToolsetTool[Any]) -> ToolsetTool[Any]:
    while source := getattr(tool, "source_tool", None):
        tool = source
    return tool


def _check_approval(
    toolset: AbstractToolset[Any] | None, tool: ToolsetTool[Any], arguments: dict[str, Any], ctx: RunContext[Any]
) -> None:
    """Raise `ApprovalRequired` if a wrapper toolset requires approval. Replay bypasses those wrappers."""
    name = tool.tool_def.name
    while toolset is not None and not ctx.tool_call_approved:
        if isinstance(toolset, ApprovalRequiredToolset):
            if toolset.approval_required_func(ctx, replace(tool.tool_def, name=name), arguments):
                raise ApprovalRequired
        elif isinstance(toolset, PrefixedToolset):
            name = name.removeprefix(f"{toolset.prefix}_")
        elif isinstance(toolset, RenamedToolset):
            name = toolset.name_map.get(name, name)
        if isinstance(toolset, WrapperToolset):
            toolset = toolset.wrapped
        elif isinstance(toolset, DynamicToolset):
            toolset = toolset._toolset
        else:
            toolset, tool = getattr(tool, "source_toolset", None), getattr(tool, "source_tool", tool)
