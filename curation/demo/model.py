"""A scripted fake of a language model, with simulated token counts and prices.

Each request replays the script from the start, with the run's seed and the tool results so far. The seed is the `seed`
model setting. Without one, it depends on the request and on how often this model has received it, so that trials
differ from production and from each other, and a new model repeats the same sequence.
"""

import random
from collections import Counter
from contextlib import suppress
from decimal import Decimal

from pydantic_ai.messages import (
    ModelMessage,
    ModelRequest,
    ModelResponse,
    ModelResponsePart,
    TextPart,
    ToolCallPart,
    ToolReturnPart,
    UserPromptPart,
)
from pydantic_ai.models.function import AgentInfo, FunctionModel
from pydantic_ai.usage import RequestUsage
from pydantic_core import from_json, to_json

from curation.demo.flight_data import Json
from curation.demo.request_parsing import Request, parse_request
from curation.demo.script import Script
from curation.demo.variation import Variation

FEEDBACK_PREFIXES = ("<system>", "Your previous response failed")
TOOL_DEFINITION_TOKENS = 1150
USD_PER_INPUT_TOKEN, USD_PER_OUTPUT_TOKEN = Decimal("3e-6"), Decimal("15e-6")


def create_scripted_model(name: str, *, has_defects: bool) -> FunctionModel:
    """Create the scripted model called `name`. `has_defects` enables its seeded mistakes."""
    run_counts = Counter[str]()

    def draw_seed(request: Request) -> int:
        # Names and contact details are left out, so that redaction does not change the seed.
        key = f"{name} {request.intent} {request.today} {request.origin} {request.day} {request.reference}"
        run_counts[key] += 1
        return random.Random(f"{key} {run_counts[key]}").getrandbits(64)

    async def respond(messages: list[ModelMessage], info: AgentInfo) -> ModelResponse:
        prompt, turn = _get_current_turn(messages)
        request = parse_request(prompt, info.instructions or "")
        responses = [message for message in turn if isinstance(message, ModelResponse)]
        if responses:  # the run's first response carries its seed
            seed = int((responses[0].provider_response_id or "0").partition("-")[0])
        elif (configured_seed := (info.model_settings or {}).get("seed")) is not None:
            seed = abs(configured_seed)
        else:
            seed = draw_seed(request)
        variation = Variation(seed, {tool.name for tool in info.function_tools})
        steps = Script(request, variation, has_defects=has_defects).generate_steps()
        step, results = next(steps), _collect_results(turn)
        for response in responses:
            step = steps.send([results.get(call.tool_call_id) for call in response.tool_calls])

        parts: list[ModelResponsePart] = (
            [TextPart(step)]
            if isinstance(step, str)
            else [ToolCallPart(*call, tool_call_id=f"call_{len(messages)}_{index}") for index, call in enumerate(step)]
        )
        context = to_json([info.instructions, prompt, list(results.values())])
        input_tokens = TOOL_DEFINITION_TOKENS + 60 * len(responses) + len(context) // 3
        output_tokens = 20 + len(to_json(step)) // 3
        cost = input_tokens * USD_PER_INPUT_TOKEN + output_tokens * USD_PER_OUTPUT_TOKEN
        usage = RequestUsage(input_tokens=input_tokens, output_tokens=output_tokens, cost=cost)
        return ModelResponse(parts, usage=usage, provider_response_id=f"{seed}-{len(messages)}")

    return FunctionModel(respond, model_name=name)


def get_tool_result(part: object) -> Json | None:
    """Return the result of a successful tool return `part` as a dict, parsing JSON text. Otherwise return None."""
    if isinstance(part, ToolReturnPart) and part.outcome == "success":
        with suppress(ValueError):
            result = from_json(part.model_response_str())
            return result if isinstance(result, dict) else None
    return None


def _get_current_turn(messages: list[ModelMessage]) -> tuple[str, list[ModelMessage]]:
    """Return the latest user prompt, and the messages after it."""
    for index, message in reversed(list(enumerate(messages))):
        part = message.parts[-1] if isinstance(message, ModelRequest) else None
        # Feedback on a response that called no tool arrives as user text too.
        if isinstance(part, UserPromptPart) and not str(part.content).startswith(FEEDBACK_PREFIXES):
            return str(part.content), messages[index + 1 :]
    return "", []


def _collect_results(messages: list[ModelMessage]) -> dict[str, Json | None]:
    parts = (part for message in messages for part in message.parts)
    return {part.tool_call_id: get_tool_result(part) for part in parts if isinstance(part, ToolReturnPart)}
