"""Send one simulation request, and extract the model's answer."""

from typing import Any

from pydantic_ai.messages import ModelResponse
from pydantic_ai.models import Model
from pydantic_ai.output import OutputObjectDefinition

from curation.evaluation.llm.judge_model import get_answer_json, request_structured_answer
from curation.evaluation.simulation.output_schema import parse_json
from curation.evaluation.simulation.prompt import INSTRUCTIONS
from curation.sets.json_values import Schema

OUTPUT_NAME = "final_result"
FINISH_REASON_ERRORS = {
    "length": "The answer exceeded the output token limit. Return a shorter result.",
    "content_filter": "The answer was filtered.",
    "error": "The answer was malformed.",
}


async def send_request(model: Model, prompt: str, schema: Schema, max_tokens: int) -> ModelResponse:
    """Ask `model` for an answer to `prompt` that has `schema` and at most `max_tokens` tokens."""
    output = OutputObjectDefinition(schema, name=OUTPUT_NAME, strict=True)
    return await request_structured_answer(model, INSTRUCTIONS, prompt, output, max_tokens)


def extract_answer(response: ModelResponse) -> Any:
    """Return the JSON value in `response`. Raise `ValueError` if it is incomplete or has none."""
    if error := FINISH_REASON_ERRORS.get(response.finish_reason or ""):
        raise ValueError(error)
    try:
        return parse_json(get_answer_json(response))
    except ValueError:
        raise ValueError("The answer is not valid JSON.") from None
