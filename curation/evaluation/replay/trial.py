"""Run a target once on one case, with its tool results replayed from the recording."""

import asyncio
import inspect
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from contextvars import copy_context
from copy import deepcopy
from dataclasses import dataclass, field
from typing import Any

from pydantic_ai.agent import AbstractAgent
from pydantic_ai.capabilities import AbstractCapability
from pydantic_ai.models import Model

from curation.evaluation.matching.library import CallLibrary, RunScope
from curation.evaluation.replay.agent_recordings import AgentRecordings
from curation.evaluation.replay.agent_target import run_agent
from curation.evaluation.replay.clock import start_clock, use_clock
from curation.evaluation.replay.error_classification import classify_exception, describe_exception
from curation.evaluation.replay.patches import install_patches
from curation.evaluation.replay.prompts import build_agent_inputs
from curation.evaluation.replay.run_log import to_json_value
from curation.evaluation.replay.scope import Simulate, TrialState, reject_detached_runs, use_run, use_scope
from curation.evaluation.results import Trajectory, TrialStatus
from curation.sets.cases import CaseInputs, CaseMetadata, RecordedTool, Recording

MIN_EXTENSION_S = 0.1  # longer than the interval at which queued time is recorded
CANCEL_TIMEOUT_S = 2  # time for a canceled target to close its connections and spans

Outcome = tuple[Any, TrialStatus, str | None]  # output, status, error message


@dataclass(frozen=True)
class ReplayConfig:
    """Replay configuration shared by all trials of an evaluation."""

    target: AbstractAgent[Any, Any] | Callable[..., Any]
    """An agent, or a sync or async task function that takes the case's inputs."""
    deps: Callable[[Any], Any] | None = None
    """Sync or async factory from the case's inputs to deps. A task's agents receive them unless it passes `deps`."""
    stubs: Mapping[str, Callable[..., Any]] = field(default_factory=dict)
    live: frozenset[str] = frozenset()
    """Names of the tools and output functions, and ids of the MCP servers, that execute instead of being replayed."""
    library: CallLibrary | None = None
    """The calls of the set's other runs."""
    model: Model | None = None
    """Replaces the model of every agent in a trial."""
    instrument: bool = False
    timeout_s: float = 120


@contextmanager
def enable_replay() -> Iterator[None]:
    """Install the replay patches. Within the block, reject agent runs outside both a trial and `bypass_replay`."""
    install_patches()
    with reject_detached_runs():
        yield


@contextmanager
def bypass_replay() -> Iterator[None]:
    """Run agents without replay within the block, as judges require."""
    with use_scope("outside"), use_clock(None):
        yield


async def run_trial(
    replay: ReplayConfig,
    inputs: Any,
    recording: Recording | None,
    *,
    wrap_model: Callable[[Model], Model],
    metadata: CaseMetadata | None = None,
    scope: RunScope | None = None,
    simulate_result: Simulate | None = None,
    outer_capabilities: Sequence[AbstractCapability[Any]] = (),
    get_queued_seconds: Callable[[], float] = float,
) -> tuple[Any, Trajectory]:
    """Run the target once. Its exceptions and timeouts are reported in the trajectory, not raised.

    Args:
        replay: The target and the replay configuration.
        inputs: The case's inputs.
        recording: The case's recorded tool calls, if any.
        wrap_model: Applied to the model of every agent run, for example to add metering.
        metadata: What is known about the production run, if the case was mined.
        scope: Decides which calls of other runs may answer the trial's.
        simulate_result: Answers a call that no recording does.
        outer_capabilities: Added to every agent run, before the capabilities passed to that run.
        get_queued_seconds: Returns the time spent waiting for a budget reservation, which extends the timeout.

    Returns:
        The target's unserialized output, and the trajectory.
    """
    install_patches()
    trial = TrialState(
        recordings=AgentRecordings(recording, replay.library, scope),
        stubs=replay.stubs,
        simulate=simulate_result,
        live=replay.live,
        recorded_error=metadata.error if metadata else None,
        model=replay.model,
        instrument=replay.instrument,
        wrap_model=wrap_model,
        outer_capabilities=outer_capabilities,
    )
    with start_clock(inputs.recorded_at if isinstance(inputs, CaseInputs) else None) as trial.clock:
        start_time = time.perf_counter()
        with use_scope(trial), use_run(None), use_clock(trial.clock):
            task = asyncio.create_task(_run_target(replay, inputs, trial))
        try:
            completed_tasks, _ = await asyncio.wait([task], timeout=replay.timeout_s)
            extension_s = 0.0
            while not completed_tasks and (added_s := get_queued_seconds() - extension_s) > 0:
                extension_s += added_s
                completed_tasks, _ = await asyncio.wait([task], timeout=max(added_s, MIN_EXTENSION_S))
            duration_s = time.perf_counter() - start_time
        finally:
            trial.has_ended = True
            if task.cancel():
                await asyncio.wait([task], timeout=CANCEL_TIMEOUT_S)
    outcome: Outcome = (
        task.result()
        if completed_tasks
        else (None, "timed_out", f"The target exceeded timeout_s ({replay.timeout_s:g} s).")
    )
    output, status, error = _resolve_outcome(trial, outcome)
    retries = sorted((retry for run in trial.runs for retry in run.iter_retries()), key=lambda retry: retry.step)
    return output, Trajectory(
        ending=status,
        error=error,
        unanswered_call=trial.unanswered_call if status == "stopped" else None,
        agents=list(dict.fromkeys(run.agent for run in trial.runs if run.agent)),
        instructions=next((run.instructions for run in trial.runs), None),
        tools=_collect_tools(trial),
        calls=sorted((call for run in trial.runs for call in run.iter_calls()), key=lambda call: call.step),
        retries=retries,
        attempts=1 + len({retry.step for retry in retries}) if trial.runs else None,
        output=to_json_value(output),
        finish_reason=next((run.steps[-1].response.finish_reason for run in trial.runs if run.steps), None),
        duration_s=duration_s,
    )


async def _run_target(replay: ReplayConfig, inputs: Any, trial: TrialState) -> Outcome:
    target = replay.target
    with suppress(Exception):  # repeats of a case share its inputs, which a task may mutate
        inputs = deepcopy(inputs)
    try:
        deps = await _call_function(replay.deps, inputs) if replay.deps else None
    except KeyboardInterrupt:
        raise
    except BaseException as error:
        return None, "not_run", f"The deps factory raised {describe_exception(error)}"
    try:
        if isinstance(target, AbstractAgent):
            return await run_agent(target, inputs, deps, trial), "finished", None
        if isinstance(inputs, CaseInputs):
            build_agent_inputs(inputs, trial.media)  # detects media that was not kept
        trial.deps = deps
        return await _call_function(target, inputs), "finished", None
    except KeyboardInterrupt:
        raise
    except BaseException as error:  # includes cancellation on timeout, when the outcome is discarded
        return None, *classify_exception(error)


def _collect_tools(trial: TrialState) -> list[RecordedTool]:
    """Of two tools with one name, keep that of the earlier run, which is the parent's."""
    tools: dict[str, RecordedTool] = {}
    for run in trial.runs:
        tools |= {name: tool for name, tool in run.tools.items() if name not in tools}
    return list(tools.values())


def _resolve_outcome(trial: TrialState, target_outcome: Outcome) -> Outcome:
    """Missing media, a stop, the cost cap and an outage override the output, even if the target caught the error."""
    outcome = (None, *trial.stop) if trial.stop else _find_infrastructure_failure(trial) or target_outcome
    if trial.media.first_missing and outcome[1] not in ("outage", "not_run"):
        return (
            None,
            "not_replayable",
            f"The media in {trial.media.first_missing} was not kept. Set `keep_media = true` under [privacy], and "
            "mine again from traces that contain the media or its URL.",
        )
    return outcome


def _find_infrastructure_failure(trial: TrialState) -> Outcome | None:
    for run in trial.runs:
        if run.error:
            status, error = classify_exception(run.error)
            if status == "not_run" or (status == "outage" and run is trial.runs[-1]):
                return None, status, error
    return None


async def _call_function(function: Callable[[Any], Any], inputs: Any) -> Any:
    result = function(inputs) if inspect.iscoroutinefunction(function) else await _call_in_thread(function, inputs)
    return await result if inspect.isawaitable(result) else result


async def _call_in_thread(function: Callable[[Any], Any], inputs: Any) -> Any:
    """Call `function` in a new daemon thread. A pool would limit concurrency, and a hung task would block exit."""
    future: Future[tuple[Any, BaseException | None]] = Future()
    future.set_running_or_notify_cancel()

    def run_function() -> None:
        asyncio.set_event_loop(loop := asyncio.new_event_loop())  # run_sync would create a loop and never close it
        outcome: tuple[Any, BaseException | None]
        try:
            outcome = function(inputs), None
        except BaseException as error:
            outcome = None, error
        with suppress(RuntimeError):
            loop.run_until_complete(loop.shutdown_asyncgens())
        loop.close()
        future.set_result(outcome)

    threading.Thread(target=copy_context().run, args=[run_function], name="curation-trial", daemon=True).start()
    result, error = await asyncio.wrap_future(future)
    if error is not None:
        raise error
    return result
