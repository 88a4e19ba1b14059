"""Scripted models and recordings for tests that replay a trial."""

import asyncio
import json

from pydantic_ai.messages import ModelResponse, TextPart, ToolCallPart
from pydantic_ai.models.function import DeltaToolCall, FunctionModel
from pydantic_ai.models.wrapper import WrapperModel

from curation.evaluation.replay.trial import ReplayConfig, enable_replay, run_trial
from curation.sets.cases import Recording


def create_scripted_model(*turns, request_log=None):
    """Return a model that responds with `turns`, then "done". A turn is text or a list of (tool, arguments)."""

    def get_next_turn(messages, info):
        if request_log is not None:
            request_log.append((list(messages), info))
        turn_index = sum(isinstance(message, ModelResponse) and message.run_id is not None for message in messages)
        return turns[turn_index] if turn_index < len(turns) else "done"

    async def generate_response(messages, info):
        turn = get_next_turn(messages, info)
        return ModelResponse([TextPart(turn)] if isinstance(turn, str) else [ToolCallPart(*call) for call in turn])

    async def stream_response(messages, info):
        turn = get_next_turn(messages, info)
        if isinstance(turn, str):
            yield turn
        else:
            yield {index: DeltaToolCall(name, json.dumps(arguments)) for index, (name, arguments) in enumerate(turn)}

    return FunctionModel(generate_response, stream_function=stream_response)


def build_recording(*calls, tools=()):
    keys = ("name", "arguments", "result", "status")
    return Recording(
        case="c", tools=tools, calls=[{"status": "ok", **dict(zip(keys, call, strict=False))} for call in calls]
    )


def summarize_calls(trajectory):
    return [(call.status, call.answered_by, call.result) for call in trajectory.calls]


def replay_trial(
    target, recording=None, *, inputs="go", metadata=None, outer_capabilities=(), wrap_model=WrapperModel, **options
):
    """Run one trial and return its trajectory. `options` are the fields of `ReplayConfig`."""
    with enable_replay():
        coroutine = run_trial(
            ReplayConfig(target, **options),
            inputs,
            recording,
            wrap_model=wrap_model,
            metadata=metadata,
            outer_capabilities=outer_capabilities,
        )
        return asyncio.run(coroutine)[1]
