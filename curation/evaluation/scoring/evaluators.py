"""Run dataset and user-defined Pydantic Evals evaluators as axes."""

import math
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, is_dataclass, replace
from typing import Any

from pydantic import BaseModel, PydanticUserError, TypeAdapter, ValidationError
from pydantic_evals.evaluators import (
    EvaluationResult,
    Evaluator,
    EvaluatorContext,
    FunctionEvaluator,
    GEval,
    LLMJudge,
    StructuredJudge,
)
from pydantic_evals.online import run_evaluators

from curation.errors import CurationError
from curation.evaluation.results import DEFAULT_MIN_RATE, Score
from curation.settings import AxisSettings

LLM_JUDGE_TYPES = (LLMJudge, StructuredJudge, GEval)


@dataclass(frozen=True)
class NamedEvaluator:
    """An evaluator with its unique axis name and its version."""

    name: str
    evaluator: Any
    version: str | None = None

    @property
    def is_llm_judge(self) -> bool:
        """Whether the evaluator sends model requests."""
        return isinstance(self.evaluator, LLM_JUDGE_TYPES)


def build_shared_evaluators(user_evaluators: Sequence[Any], dataset_types: set[type]) -> list[Any]:
    """Return the evaluators to add to every case, instantiating any classes.

    Args:
        user_evaluators: Evaluator instances, evaluator classes or functions.
        dataset_types: The classes that the dataset already uses. They were passed only for registration and are
            skipped.

    Raises:
        CurationError: If an item is not an evaluator, or is a class that requires arguments.
    """
    evaluators = []
    for item in user_evaluators:
        if not isinstance(item, type):
            if not (isinstance(item, Evaluator) or callable(item)):
                raise CurationError(f"An evaluator is a {type(item).__name__}. Give an Evaluator or a function.")
            evaluators.append(item)
        elif item not in dataset_types:
            try:
                evaluators += build_shared_evaluators([item()], dataset_types)
            except TypeError:
                raise CurationError(
                    f"The dataset does not name {item.__name__}, which cannot be built without arguments. "
                    "Name it there, or give --evaluator an instance."
                ) from None
    return evaluators


def name_evaluators(evaluators: Iterable[Any], reserved_names: Iterable[str]) -> list[NamedEvaluator]:
    """Give each of `evaluators` a unique name that is not in `reserved_names`, using a numeric suffix if needed."""
    used_names, named_evaluators = set(reserved_names), []
    for item in evaluators:
        evaluator = item if isinstance(item, Evaluator) else FunctionEvaluator(item)
        name = make_unique_name(evaluator.get_default_evaluation_name(), used_names)
        used_names.add(name)
        named_evaluators.append(NamedEvaluator(name, evaluator))
    return named_evaluators


def make_unique_name(name: str, used_names: Iterable[str]) -> str:
    """Return `name`, or if it is in `used_names`, the first of `name_2`, `name_3`, ... that is not."""
    existing_names, suffix, candidate = set(used_names), 1, name
    while candidate in existing_names:
        suffix += 1
        candidate = f"{name}_{suffix}"
    return candidate


async def run_evaluator(
    named_evaluator: NamedEvaluator, context: EvaluatorContext[Any, Any, Any], axes: Mapping[str, AxisSettings]
) -> dict[str, Score]:
    """Run `named_evaluator` on `context`, and return a score by axis name for each boolean or numeric result.

    String labels are ignored. A number passes if it reaches the axis's `min_score` in `axes`, by default
    `DEFAULT_MIN_RATE`. An exception becomes one `errored` score.
    """
    results, failures = await run_evaluators([named_evaluator.evaluator], _coerce_expected_output(context))
    if failures:
        return {named_evaluator.name: Score(status="errored", reason=failures[0].error_message)}
    default_name = named_evaluator.evaluator.get_default_evaluation_name()
    results_by_axis = {
        named_evaluator.name if result.name == default_name else result.name: result
        for result in results
        if not isinstance(result.value, str)
    }
    return {axis: _convert_result(result, axes.get(axis)) for axis, result in results_by_axis.items()}


def _convert_result(result: EvaluationResult[Any], settings: AxisSettings | None) -> Score:
    if isinstance(result.value, bool):
        return Score(status="passed" if result.value else "failed", reason=result.reason)
    if not math.isfinite(result.value):
        return Score(status="errored", reason="the evaluator returned no number")
    min_score = settings.min_score if settings and settings.min_score is not None else DEFAULT_MIN_RATE
    return Score(status="passed" if result.value >= min_score else "failed", value=result.value, reason=result.reason)


def _coerce_expected_output(context: EvaluatorContext[Any, Any, Any]) -> EvaluatorContext[Any, Any, Any]:
    """Validate a dict `expected_output` as the output's type, so that `EqualsExpected` can match a model."""
    if isinstance(context.expected_output, dict) and (
        isinstance(context.output, BaseModel) or is_dataclass(context.output)
    ):
        with suppress(ValidationError, PydanticUserError):
            expected = TypeAdapter(type(context.output)).validate_python(context.expected_output)
            return replace(context, expected_output=expected)
    return context
