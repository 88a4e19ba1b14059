"""A panel of one or more judge models, whose scores are combined by voting."""

import asyncio
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from pydantic_ai.models import Model

from curation.errors import CurationError
from curation.evaluation.judges.judge import estimate_judge_tokens, judge_trial
from curation.evaluation.judges.rubrics import Rubric
from curation.evaluation.llm.judge_model import adapt_judge_model
from curation.evaluation.llm.metering import Budget, Meter, add_metering
from curation.evaluation.llm.models import resolve_model
from curation.evaluation.llm.pricing import estimate_usd
from curation.evaluation.results import Score, Trajectory
from curation.evaluation.statistics import EPSILON, compute_mean

TIE_PREFIX = "The panel is tied."
JudgeModels = str | Model | Sequence[str | Model]


@dataclass(frozen=True)
class Panel:
    """The judge models that score each trial, sorted by model name."""

    models: tuple[Model, ...]

    @property
    def names(self) -> list[str]:
        """The name of each model."""
        return [model.model_name for model in self.models]

    @property
    def name(self) -> str:
        """The identifier of this panel in calibrations and baselines."""
        return " + ".join(self.names)

    def add_metering(self, budget: Budget, meter: Meter) -> Panel:
        """Return a copy whose requests are adapted to each model, limited by `budget` and recorded in `meter`."""
        return Panel(tuple(adapt_judge_model(add_metering(model, budget, meter)) for model in self.models))

    def estimate_usd(self, rubrics: Sequence[Rubric], evidence_tokens: int) -> float:
        """Estimate the cost in USD for all models to judge `evidence_tokens` tokens of evidence on `rubrics`."""
        return sum(estimate_usd(model, *estimate_judge_tokens(rubrics, evidence_tokens)) for model in self.models)

    async def score_trial(
        self, rubrics: Sequence[Rubric], inputs: Any, trajectory: Trajectory, expected_output: Any
    ) -> dict[str, Score]:
        """Judge a trial with every model concurrently, and return the combined score by rubric name.

        Args:
            rubrics: The rubrics to score.
            inputs: The case's inputs.
            trajectory: The run to judge.
            expected_output: The reference output, or None.
        """
        requests = (judge_trial(model, rubrics, inputs, trajectory, expected_output) for model in self.models)
        return self.combine_scores(
            await asyncio.gather(*requests), {rubric.name: rubric.min_score for rubric in rubrics}
        )

    def combine_scores(
        self, scores_by_model: Sequence[Mapping[str, Score]], axes: Mapping[str, float | None]
    ) -> dict[str, Score]:
        """Combine the models' scores: by mean on an axis with a scale, otherwise by majority.

        Args:
            scores_by_model: Scores by axis name, one mapping per model, in the order of `models`.
            axes: The minimum passing score by axis name, or None for a pass/fail axis.

        Returns:
            A score by axis name. It is `errored` on a tie, or unless more than half of the models gave a verdict.
        """
        missing_score = Score(status="errored", reason="It gave no verdict.")
        return {
            axis: self._combine_axis_scores(
                [model_scores.get(axis, missing_score) for model_scores in scores_by_model], min_score
            )
            for axis, min_score in axes.items()
        }

    def _combine_axis_scores(self, scores: list[Score], min_score: float | None) -> Score:
        if len(scores) == 1:
            return scores[0]
        reasons = " ".join(
            f"[{name}: {score.status if score.value is None else f'{score.value:g}'}] {score.reason or ''}"
            for name, score in zip(self.names, scores, strict=True)
        )
        valid_scores = [score for score in scores if score.status != "errored"]
        if 2 * len(valid_scores) <= len(scores):
            return Score(status="errored", reason=f"Too few of the panel gave a verdict. {reasons}")
        values = [score.value for score in valid_scores if score.value is not None]
        value = compute_mean(values) if values else None
        if value is not None and min_score is not None:
            return Score(status="passed" if value >= min_score - EPSILON else "failed", value=value, reason=reasons)
        if not (vote_margin := sum(1 if score.status == "passed" else -1 for score in valid_scores)):
            return Score(status="errored", reason=f"{TIE_PREFIX} {reasons}")
        return Score(status="passed" if vote_margin > 0 else "failed", value=value, reason=reasons)


def create_panel(judges: JudgeModels | None, *, concurrency: int) -> Panel | None:
    """Create a panel, or return None if `judges` is None or empty.

    Args:
        judges: A model or model name, or a sequence of them.
        concurrency: The number of concurrent requests, which sizes each Bedrock client's connection pool.

    Raises:
        CurationError: If a model cannot be resolved or is listed twice.
    """
    if not judges:
        return None
    references = [judges] if isinstance(judges, str | Model) else judges
    models = (resolve_model(reference, concurrency=concurrency) for reference in references)
    panel = Panel(tuple(sorted(models, key=lambda model: model.model_name)))
    if duplicates := [name for name in panel.names if panel.names.count(name) > 1]:
        raise CurationError(f"`judge_model` lists {duplicates[0]} twice. Remove the duplicate.")
    return panel


def is_final_score(score: Score) -> bool:
    """Return whether `score` is a verdict or a tie. A tie is unscored, but a retry would not change it."""
    return score.status != "errored" or (score.reason or "").startswith(TIE_PREFIX)
