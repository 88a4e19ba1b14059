"""Estimate the tokens and the price of a model request."""

from functools import cache
from typing import Any

from pydantic_ai.messages import ModelMessage, ModelResponse
from pydantic_ai.models import Model, ModelRequestParameters
from pydantic_ai.models.function import FunctionModel
from pydantic_ai.models.test import TestModel
from pydantic_ai.usage import RequestUsage
from pydantic_core import to_json

from curation.evaluation.llm.members import list_members, unwrap_model

UNKNOWN_USD_PER_MILLION = (15.0, 75.0)
"""Input and output prices for an unpriced model. Deliberately high, so that the cap is never underestimated."""
CHARS_PER_TOKEN = 4


def estimate_usd(model: Model, input_tokens: float, output_tokens: float) -> float:
    """Estimate the cost in USD of `input_tokens` and `output_tokens` on `model`, at its base price tier.

    A fallback chain has the prices of its first member.
    """
    model = list_members(model)[0]
    if is_free(model):
        return 0.0
    input_price, output_price = _get_usd_per_million_tokens(model.system, model.model_name)
    return (input_tokens * input_price + output_tokens * output_price) / 1e6


def is_free(model: Model) -> bool:
    """Return whether `model` is a local test model."""
    return isinstance(unwrap_model(model), FunctionModel | TestModel)


@cache
def _get_usd_per_million_tokens(provider: str, model_name: str) -> tuple[float, float]:
    # Price a small request, because long contexts fall in a more expensive tier.
    usage = RequestUsage(input_tokens=1000, output_tokens=1000)
    try:
        price = ModelResponse([], usage=usage, model_name=model_name, provider_name=provider).cost()
    except LookupError:
        return UNKNOWN_USD_PER_MILLION
    return float(price.input_price) * 1000, float(price.output_price) * 1000


def compute_price(response: ModelResponse) -> float | None:
    """Return the cost of `response` in USD, or None if its model has no known price."""
    if response.usage.cost is None and response.model_name:
        try:
            response.usage.cost = response.cost().total_price
        except LookupError, ValueError:
            return None
    return None if response.usage.cost is None else float(response.usage.cost)


def estimate_input_tokens(messages: list[ModelMessage], parameters: ModelRequestParameters) -> float:
    """Estimate input tokens: the last response's reported usage, if any, plus an estimate for later messages."""
    uncounted_content: list[Any] = []
    for message in reversed(messages):
        if isinstance(message, ModelResponse) and message.usage.input_tokens:
            return message.usage.total_tokens + estimate_content_tokens(uncounted_content)
        uncounted_content += [getattr(part, "content", None) for part in message.parts]
    uncounted_content += [part.content for part in parameters.instruction_parts or []]
    uncounted_content += [(tool.description, tool.parameters_json_schema) for tool in parameters.tool_defs.values()]
    return estimate_content_tokens([uncounted_content, parameters.output_object])


def estimate_content_tokens(content: Any) -> float:
    """Estimate the tokens of `content` from its size as JSON."""
    # Image tokens are not proportional to bytes, so cap the estimate at the size of a context window.
    return min(len(to_json(content, bytes_mode="base64", fallback=str)) / CHARS_PER_TOKEN, 200_000)
