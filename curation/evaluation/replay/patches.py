"""Monkey patches that apply replay to Pydantic AI, which has no hook for agents that other code builds or runs.

The patches are never removed, because a trial's thread may outlive its evaluation. Outside a trial they only call the
original. They rely on private names, which `check_private_api` verifies before any patch is installed.
"""

import threading
from collections.abc import AsyncGenerator, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, asynccontextmanager, nullcontext
from copy import copy
from dataclasses import replace
from functools import cache, wraps
from typing import Any

from pydantic_ai import Agent, DeferredToolResults
from pydantic_ai import agent as agents
from pydantic_ai.capabilities import AbstractCapability, Instrumentation
from pydantic_ai.models.instrumented import InstrumentationSettings
from pydantic_ai.tool_manager import ToolManager
lazy from pydantic_ai import _output
lazy from pydantic_ai._run_context import get_current_run_context
lazy from pydantic_ai.mcp import MCPToolset

from curation.evaluation.replay.agent_recordings import UNNAMED_AGENT
from curation.evaluation.replay.clock import bind_clock, use_clock
from curation.evaluation.replay.mcp_servers import is_offline, list_recorded_tools
from curation.evaluation.replay.observer import EvaluationSpanMarker, RunObserver, abort_if_ended
from curation.evaluation.replay.private_api import check_private_api, is_mcp_installed
from curation.evaluation.replay.run_log import RunLog, parse_call_arguments
from curation.evaluation.replay.scope import (
    NotReplayableError,
    TrialState,
    get_current_run,
    get_current_trial,
    get_trial_or_reject,
    is_started_by_trial,
    use_run,
    use_scope,
    wrap_detached,
)
from curation.evaluation.replay.toolset import ReplayToolset, resolve_output_call

Function = Callable[..., Any]
_install_lock = threading.Lock()


def install_patches() -> None:
    """Install the patches. Idempotent and thread-safe.

    Raises:
        CurationError: If the installed Pydantic AI lacks a private name that replay needs.
    """
    with _install_lock:
        _install_once()


@cache
def _install_once() -> None:
    check_private_api()
    patches: list[tuple[object, str, Function]] = [
        (Agent, "__init__", _build_agent),
        (Agent, "override", _override_agent),
        (Agent, "__aenter__", _enter_agent),
        (Agent, "iter", _iterate_agent),
        (ToolManager, "_raw_execute", _execute_tool),
        (_output, "execute_output_function", _execute_output_function),
        (_output, "execute_choice_action", _execute_choice_action),
        (threading.Thread, "start", _start_thread),
        (ThreadPoolExecutor, "submit", _submit_to_pool),
    ]
    if is_mcp_installed():
        patches += [
            (MCPToolset, "for_run", _prepare_server_for_run),
            (MCPToolset, "__aenter__", _enter_server),
            (MCPToolset, "__aexit__", _exit_server),
            (MCPToolset, "get_tools", _list_server_tools),
            (MCPToolset, "_connected", _connect_server),
        ]
    wrappers = [(owner, name, _wrap_function(getattr(owner, name), patch)) for owner, name, patch in patches]
    for owner, name, wrapper in wrappers:
        setattr(owner, name, wrapper)


def _wrap_function(original_function: Function, patch: Function) -> Function:
    @wraps(original_function)
    def call_patch(*args: Any, **kwargs: Any) -> Any:
        return patch(original_function, *args, **kwargs)

    return call_patch


def _start_thread(original_function: Function, thread: Any, /) -> None:
    if is_started_by_trial():
        thread.run = wrap_detached(bind_clock(thread.run))
    original_function(thread)


def _submit_to_pool(
    original_function: Function, pool: ThreadPoolExecutor, function: Function, /, *args: Any, **kwargs: Any
) -> Any:
    if not is_started_by_trial():
        return original_function(pool, function, *args, **kwargs)
    function = wrap_detached(bind_clock(function))
    with use_scope(None), use_clock(None):  # a worker thread started here may later run application code
        return original_function(pool, function, *args, **kwargs)


def _build_agent(original_function: Function, agent: Agent, /, *args: Any, **kwargs: Any) -> None:
    if (trial := get_current_trial()) and trial.model:
        kwargs["defer_model_check"] = True  # an overridden model needs no credentials
    original_function(agent, *args, **kwargs)


def _override_agent(original_function: Function, agent: Agent, /, **kwargs: Any) -> Any:
    if (trial := get_current_trial()) and trial.model and "model" in kwargs:
        kwargs["model"] = trial.model
    return original_function(agent, **kwargs)


def _override_model(agent: Agent) -> AbstractContextManager[None]:
    trial = get_current_trial()
    return agent.override(model=trial.model) if trial and trial.model else nullcontext()


async def _enter_agent(original_function: Function, agent: Agent) -> Any:
    with _override_model(agent):
        return await original_function(agent)


def _iterate_agent(original_function: Function, agent: Agent, /, *args: Any, **kwargs: Any) -> Any:
    if (trial := get_trial_or_reject()) is None:
        return original_function(agent, *args, **kwargs)
    return _iterate_in_trial(trial, original_function, agent, *args, **kwargs | {"infer_name": False})


@asynccontextmanager
async def _iterate_in_trial(
    trial: TrialState, original_function: Function, agent: Agent, /, *args: Any, **kwargs: Any
) -> AsyncGenerator[Any]:
    await abort_if_ended(trial)
    run_capabilities = list(kwargs.get("capabilities") or ())
    if trial.instrument:
        run_capabilities = [
            *(candidate for candidate in run_capabilities if not isinstance(candidate, Instrumentation)),
            _build_instrumentation(agent, run_capabilities),
        ]
    attached_capabilities: list[AbstractCapability[Any]] = []
    for capability in (agent.effective_root_capability, *run_capabilities):
        if isinstance(capability, AbstractCapability):
            capability.apply(attached_capabilities.append)
    outer_capabilities = [
        capability
        for capability in trial.outer_capabilities
        if not any(capability is attached_capability for attached_capability in attached_capabilities)
    ]
    log = _find_paused_run(trial, agent, kwargs.get("deferred_tool_results")) or _create_run_log(trial, agent)
    kwargs["capabilities"] = [
        *outer_capabilities,
        *run_capabilities,
        EvaluationSpanMarker(),
        RunObserver(trial, log),
    ]
    if kwargs.get("deps") is None:
        kwargs["deps"] = trial.deps
    # A live tool has the system clock, but its sub-agent has the trial's.
    with _override_model(agent), use_run(log), use_clock(trial.clock):
        async with original_function(agent, *args, **kwargs) as run:
            yield run


def _find_paused_run(trial: TrialState, agent: Agent, results: DeferredToolResults | None) -> RunLog | None:
    """A resumed run continues the log of the paused one, so that each call is logged once."""
    call_ids = [*results.approvals, *results.calls] if results else []
    names = (agent.name, agent.name or UNNAMED_AGENT)
    return next((run for run in reversed(trial.runs) if run.agent in names and run.is_paused_at(call_ids)), None)


def _create_run_log(trial: TrialState, agent: Agent) -> RunLog:
    if get_current_run() is None:
        return RunLog(None, agent.name, trial.recordings.root)
    name = agent.name or UNNAMED_AGENT
    return RunLog(None, name, trial.recordings.get_sub_agent(name))


def _build_instrumentation(agent: Agent, run_capabilities: list[Any]) -> Instrumentation:
    """Build instrumentation on the global tracer provider, keeping the application's content export settings."""
    capabilities = [
        agent.effective_root_capability,
        *(capability for capability in run_capabilities if isinstance(capability, AbstractCapability)),
    ]
    agent_settings = agents._run_instrumentation_settings(
        capabilities, default=agent._resolve_instrumentation_settings()
    )
    settings = InstrumentationSettings()
    if agent_settings is not None:
        tracer, settings = settings.tracer, copy(agent_settings)
        settings.tracer = tracer
    return Instrumentation(settings=settings)


def _execute_tool(original_function: Function, manager: ToolManager[Any], validated_call: Any, **kwargs: Any) -> Any:
    if trial := get_trial_or_reject():
        manager = copy(manager)  # a shallow copy shares the sets that track retries
        manager.toolset = ReplayToolset(manager.toolset, trial, parse_call_arguments(validated_call.call))
    return original_function(manager, validated_call, **kwargs)


def _execute_output_function(
    original_function: Function, schema: Any, *, run_context: Any, args: Any, **kwargs: Any
) -> Any:
    if trial := get_trial_or_reject():
        original_schema = schema

        async def replay_output() -> Any:
            name = original_schema.function.__name__
            return await resolve_output_call(
                trial, run_context, name, args, lambda: original_schema.call(args, run_context)
            )

        replay_schema = replace(original_schema, function=replay_output, is_async=True, takes_ctx=False)
        replay_schema.positional_fields, replay_schema.var_positional_field = [], None
        return original_function(replay_schema, run_context=run_context, args={}, **kwargs)
    return original_function(schema, run_context=run_context, args=args, **kwargs)


def _execute_choice_action(original_function: Function, action: Function) -> Any:
    if (trial := get_trial_or_reject()) is None:
        return original_function(action)
    if (ctx := get_current_run_context()) is None:
        raise NotReplayableError("A choice's action was called outside an agent run, so it cannot be replayed.")
    name = getattr(getattr(action, "func", action), "__name__", type(action).__name__)
    return resolve_output_call(trial, ctx, name, {}, lambda: original_function(action))


async def _prepare_server_for_run(original_function: Function, toolset: Any, ctx: Any) -> Any:
    """Skip `for_run` on an offline toolset. It fetches the server's credentials, which only a live tool needs."""
    trial = get_current_trial()
    tools = trial.get_current_recording().tools.values() if trial else ()
    has_live_tool = trial and any(tool.name in trial.live and tool.server in (None, toolset.id) for tool in tools)
    return toolset if is_offline(toolset) and not has_live_tool else await original_function(toolset, ctx)


async def _enter_server(original_function: Function, toolset: Any) -> Any:
    return toolset if is_offline(toolset) else await original_function(toolset)


async def _exit_server(original_function: Function, toolset: Any, *args: Any) -> Any:
    return None if is_offline(toolset) else await original_function(toolset, *args)


async def _list_server_tools(original_function: Function, toolset: Any, ctx: Any) -> Any:
    # A toolset with preloaded definitions lists them without connecting.
    if is_offline(toolset) and toolset._kept_tools is None:
        return list_recorded_tools(toolset, ctx)
    return await original_function(toolset, ctx)


def _connect_server(original_function: Function, toolset: Any) -> Any:
    if is_offline(toolset):
        raise NotReplayableError(
            "Replay blocked a connection to an MCP server that is not live. To allow it, set id= on its toolset and "
            "list the id in --live."
        )
    return original_function(toolset)
