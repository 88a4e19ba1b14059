"""Run an agent as production did: streamed or not, and resumed after each pause."""

from collections.abc import AsyncIterable
from typing import Any

from pydantic_ai import DeferredToolRequests, RunContext
from pydantic_ai.agent import AbstractAgent
from pydantic_ai.capabilities import ReinjectSystemPrompt
from pydantic_ai.models import Model
from pydantic_ai.models.function import FunctionModel
from pydantic_ai.models.wrapper import WrapperModel

from curation.evaluation.replay.deferred_calls import resolve_deferred_calls
from curation.evaluation.replay.prompts import build_agent_inputs
from curation.evaluation.replay.scope import TrialState

MAX_EXTRA_RESUMPTIONS = 10
"""A run is resumed at most this many times, plus once per recorded call."""


async def run_agent(agent: AbstractAgent[Any, Any], inputs: Any, deps: Any, trial: TrialState) -> Any:
    """Run `agent` on `inputs` with `deps` in `trial`. The output is `DeferredToolRequests` if the run stays paused."""
    recording = trial.recordings.root.resolver.recording
    prompt, history = build_agent_inputs(inputs, trial.media)
    options: dict[str, Any] = {
        "deps": deps,
        "capabilities": [ReinjectSystemPrompt()] if history else [],
        "infer_name": False,
    }
    if recording.streamed and _supports_streaming(trial.model or agent.model):
        options["event_stream_handler"] = agent.event_stream_handler or _discard_events
    result = await agent.run(prompt, message_history=history or None, **options)
    for _ in range(len(recording.calls) + MAX_EXTRA_RESUMPTIONS):
        if not isinstance(result.output, DeferredToolRequests):
            break
        if not (results := await resolve_deferred_calls(trial, trial.get_run_log(result.run_id), result.output)):
            break
        result = await agent.run(message_history=result.all_messages(), deferred_tool_results=results, **options)
    return result.output


def _supports_streaming(model: object) -> bool:
    while isinstance(model, WrapperModel):
        model = model.wrapped
    if isinstance(model, FunctionModel):
        return model.stream_function is not None
    return not isinstance(model, Model) or type(model).request_stream is not Model.request_stream


async def _discard_events(ctx: RunContext[Any], events: AsyncIterable[Any]) -> None:
    async for _ in events:
        pass
