"""The per-case part of an evaluation plan."""

from dataclasses import dataclass
from typing import Any

from curation.evaluation.matching.library import RunScope
from curation.evaluation.scoring.checks import Expectation
from curation.evaluation.scoring.evaluators import NamedEvaluator
from curation.evaluation.suite import AnyCase


@dataclass(frozen=True)
class PlannedCase:
    """A case with its converted inputs, expectations and evaluators."""

    case: AnyCase
    inputs: Any
    expectation: Expectation
    evaluators: list[NamedEvaluator]
    needs_judge: bool = True
    scope: RunScope | None = None
