"""Judge a trial with one model. Rubrics are batched, so the evidence tokens are billed once per batch."""

import asyncio
import json
import re
from collections.abc import Sequence
from typing import Any

from pydantic_ai.messages import ModelResponse
from pydantic_ai.models import Model
from pydantic_ai.output import OutputObjectDefinition

from curation.evaluation.judges.evidence import format_evidence, is_generated
from curation.evaluation.judges.rubrics import GENERATED_RESULT_INSTRUCTION, JUDGE_PROMPT, SCALE_INSTRUCTION, Rubric
from curation.evaluation.llm.judge_model import MAX_ANSWER_TOKENS, get_answer_json, request_structured_answer
from curation.evaluation.llm.metering import CAP_REACHED_PREFIX, BudgetExceededError
from curation.evaluation.llm.pricing import CHARS_PER_TOKEN
from curation.evaluation.replay.error_classification import describe_exception
from curation.evaluation.results import Score, Trajectory

RUBRICS_PER_REQUEST = 18
BASE_MAX_TOKENS = 1500
MAX_TOKENS_PER_RUBRIC = 150
TYPICAL_TOKENS_PER_RUBRIC = 60
OUTPUT_TOOL_NAME = "verdicts"
FINISH_REASON_ERRORS = {
    "length": "The judge's answer was cut off.",
    "content_filter": "The judge's answer was filtered.",
    "error": "The judge's answer was malformed.",
}
REQUEST_FAILED_PREFIX = "The judge's request failed"


async def judge_trial(
    model: Model, rubrics: Sequence[Rubric], inputs: Any, trajectory: Trajectory, expected_output: Any = None
) -> dict[str, Score]:
    """Score a trial on each rubric.

    Args:
        model: The judge model.
        rubrics: The rubrics, sent in batches of `RUBRICS_PER_REQUEST`.
        inputs: The case's inputs.
        trajectory: The run to judge.
        expected_output: The reference output, if any.

    Returns:
        A score by rubric name. A failed request or invalid response gives an `errored` score instead of an exception.
    """

    async def judge_batch(batch: tuple[Rubric, ...]) -> dict[str, Score]:
        try:
            response = await request_structured_answer(
                model,
                _build_instructions(batch, has_generated_results=any(map(is_generated, trajectory.calls))),
                format_evidence(inputs, trajectory, expected_output),
                OutputObjectDefinition(_build_response_schema(batch), name=OUTPUT_TOOL_NAME, strict=True),
                min(BASE_MAX_TOKENS + MAX_TOKENS_PER_RUBRIC * len(batch), MAX_ANSWER_TOKENS),
            )
        except Exception as error:
            return _create_error_scores(batch, _format_request_error(error))
        return _parse_scores(batch, response)

    scores_by_batch = await asyncio.gather(*map(judge_batch, _split_into_batches(rubrics)))
    return {name: score for batch_scores in scores_by_batch for name, score in batch_scores.items()}


def is_request_failure(score: Score) -> bool:
    """Return whether `score` errored because the request failed or hit the cost cap.

    Such a score is not evidence of the judge's accuracy.
    """
    return score.status == "errored" and (score.reason or "").startswith((REQUEST_FAILED_PREFIX, CAP_REACHED_PREFIX))


def estimate_judge_tokens(rubrics: Sequence[Rubric], trajectory_tokens: int) -> tuple[int, int]:
    """Estimate the input and output tokens to judge one trial of `trajectory_tokens` tokens on `rubrics`."""
    prompt_lengths = [
        len(_build_instructions(batch)) + len(json.dumps(_build_response_schema(batch)))
        for batch in _split_into_batches(rubrics)
    ]
    input_tokens = sum(char_count // CHARS_PER_TOKEN + trajectory_tokens for char_count in prompt_lengths)
    return input_tokens, TYPICAL_TOKENS_PER_RUBRIC * len(rubrics)


def _split_into_batches(rubrics: Sequence[Rubric]) -> list[tuple[Rubric, ...]]:
    return [tuple(rubrics[i : i + RUBRICS_PER_REQUEST]) for i in range(0, len(rubrics), RUBRICS_PER_REQUEST)]


def _index_by_response_key(batch: tuple[Rubric, ...]) -> dict[str, Rubric]:
    """Return the rubrics by response key. Providers restrict the characters in a schema's property names."""
    names = [rubric.name for rubric in batch]
    if not all(re.fullmatch(r"[A-Za-z0-9_.-]{1,64}", name) for name in names):
        names = [f"{i}_{re.sub(r'[^A-Za-z0-9_]', '_', name)[:60]}" for i, name in enumerate(names, 1)]
    return dict(zip(names, batch, strict=True))


def _build_instructions(batch: tuple[Rubric, ...], *, has_generated_results: bool = False) -> str:
    lines = [JUDGE_PROMPT, *([GENERATED_RESULT_INSTRUCTION] if has_generated_results else []), "", "Rubrics:"]
    for key, rubric in _index_by_response_key(batch).items():
        field = "" if rubric.field is None else f" (only the output field `{rubric.field}`)"
        lines.append(f"- {key}{field}: {rubric.text}{'' if rubric.min_score is None else ' ' + SCALE_INSTRUCTION}")
    return "\n".join(lines)


def _build_response_schema(batch: tuple[Rubric, ...]) -> dict[str, Any]:
    """Build the response schema within Bedrock's subset: no numeric bounds, optional fields or unions.

    The reason precedes the verdict, so that the model generates it first.
    """

    def build_object_schema(properties: dict[str, Any]) -> dict[str, Any]:
        return {"type": "object", "properties": properties, "required": [*properties], "additionalProperties": False}

    reason = {"reason": {"type": "string"}}
    verdict = build_object_schema({**reason, "pass": {"type": "boolean"}})
    score = build_object_schema({**reason, "score": {"type": "integer", "enum": [1, 2, 3, 4, 5]}})
    return build_object_schema(
        {key: verdict if rubric.min_score is None else score for key, rubric in _index_by_response_key(batch).items()}
    )


def _parse_scores(batch: tuple[Rubric, ...], response: ModelResponse) -> dict[str, Score]:
    if error_message := FINISH_REASON_ERRORS.get(response.finish_reason or ""):
        return _create_error_scores(batch, error_message)
    try:
        payload = json.loads(get_answer_json(response))
    except ValueError:
        payload = None
    if not isinstance(payload, dict):
        return _create_error_scores(batch, FINISH_REASON_ERRORS["error"])
    return {
        rubric.name: _parse_score(rubric, payload.get(key)) for key, rubric in _index_by_response_key(batch).items()
    }


def _parse_score(rubric: Rubric, payload: Any) -> Score:
    match payload:
        case {"reason": str(reason), "pass": bool(passed)} if rubric.min_score is None:
            return Score(status="passed" if passed else "failed", reason=reason)
        case {"reason": str(reason), "score": 1 | 2 | 3 | 4 | 5 as score} if score is not True:
            if rubric.min_score is not None:
                return Score(status="passed" if score >= rubric.min_score else "failed", value=score, reason=reason)
    return Score(status="errored", reason="The judge gave no valid verdict and reason for this rubric.")


def _create_error_scores(batch: tuple[Rubric, ...], reason: str) -> dict[str, Score]:
    return {rubric.name: Score(status="errored", reason=reason) for rubric in batch}


def _format_request_error(error: Exception) -> str:
    if isinstance(error, BudgetExceededError):
        return str(error)
    return f"{REQUEST_FAILED_PREFIX} with {describe_exception(error)[:300]}"
