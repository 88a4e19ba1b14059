"""Score one trajectory with checks and evaluators, then with judges. Shared by evaluation and live monitoring."""

import asyncio
from dataclasses import dataclass, field, replace
from typing import Any

from pydantic_evals.evaluators import EvaluatorContext

from curation.evaluation.behavior import ACTIONS
from curation.evaluation.checkpoint import CheckpointEntry
from curation.evaluation.judges.panel import Panel, is_final_score
from curation.evaluation.judges.rubrics import PLANNED_CALL_RUBRICS, Rubric, is_applicable
from curation.evaluation.llm.metering import Budget, Meter
from curation.evaluation.results import Score, Trajectory, Trial
from curation.evaluation.scoring.actions import extract_trial_behavior, score_actions
from curation.evaluation.scoring.axes import merge_axis_settings
from curation.evaluation.scoring.checks import CHECK_AXES, run_checks, score_missing_output
from curation.evaluation.scoring.evaluators import NamedEvaluator, make_unique_name, run_evaluator
from curation.evaluation.scoring.planned_case import PlannedCase
from curation.sets.tool_profiles import ToolCatalog
from curation.settings import EvalSettings

TrialKey = tuple[str, int]
Context = EvaluatorContext[Any, Any, Any]
SKIPPED = Score(status="skipped")


@dataclass(frozen=True)
class TrialOutput:
    """The result of running one trial, before scoring. `output` is the target's unserialized output."""

    output: Any
    trajectory: Trajectory
    charged_usd: float
    guard_scores: dict[str, Score] = field(default_factory=dict)


class Scorer:
    """Scores trials in two stages: deterministic checks, then LLM judges."""

    def __init__(
        self,
        settings: EvalSettings,
        rubrics: list[Rubric],
        panel: Panel | None,
        budget: Budget,
        *,
        catalog: ToolCatalog | None = None,
        judge_failed_trials: bool = False,
    ) -> None:
        """Configure the scorer.

        Args:
            settings: The `[eval]` settings.
            rubrics: The rubrics to judge.
            panel: The judge models, if any.
            budget: The budget to which judge requests are charged.
            catalog: The tool profiles that the `actions` axis needs. Without one, that axis is not scored.
            judge_failed_trials: Also judge trials that failed a check. By default they are skipped to save cost.
        """
        self._settings, self._rubrics, self._panel, self._budget = settings, rubrics, panel, budget
        self._catalog = catalog
        self._axis_settings, self._judge_failed_trials = merge_axis_settings(settings), judge_failed_trials

    async def score_with_checks(
        self, key: TrialKey, planned_case: PlannedCase, trial_output: TrialOutput, context: Context
    ) -> CheckpointEntry:
        """Run the checks and non-LLM evaluators, and return the trial's unjudged checkpoint entry.

        Args:
            key: The case name and repeat index.
            planned_case: The case's expectations and evaluators.
            trial_output: The result of running the target.
            context: The context passed to evaluators.
        """
        scores = (
            run_checks(trial_output.trajectory, trial_output.output, planned_case.expectation, self._settings)
            | trial_output.guard_scores
        )
        behavior = None
        if self._catalog:
            behavior = extract_trial_behavior(trial_output.trajectory, planned_case.expectation, self._catalog)
            if actions_score := score_actions(trial_output.trajectory, planned_case.expectation, self._catalog):
                scores[ACTIONS] = actions_score
        axes_by_evaluator: dict[str, list[str]] = {}
        for named_evaluator in planned_case.evaluators:
            if named_evaluator.is_llm_judge:
                continue
            if no_output_score := score_missing_output(trial_output.trajectory):
                scores[named_evaluator.name] = no_output_score
            else:
                self._merge_scores(
                    named_evaluator,
                    await run_evaluator(named_evaluator, context, self._axis_settings),
                    scores,
                    axes_by_evaluator,
                )
        trial = Trial(
            case=key[0],
            repeat=key[1],
            trajectory=trial_output.trajectory,
            scores=self._filter_enabled_axes(scores),
            behavior=behavior,
        )
        return CheckpointEntry(trial=trial, charged_usd=trial_output.charged_usd, axes_of=axes_by_evaluator)

    async def score_with_judges(
        self, entry: CheckpointEntry, planned_case: PlannedCase, context: Context
    ) -> CheckpointEntry:
        """Run the rubrics and LLM evaluators that have no verdict yet, and return an updated entry.

        Args:
            entry: The trial's latest checkpoint entry.
            planned_case: The case and its evaluators.
            context: The context passed to evaluators.

        Returns:
            An entry whose `is_judged` is False if a judge request has to be retried.
        """
        trajectory, meter = entry.trial.trajectory, Meter()
        scores, axes_by_evaluator = dict(entry.trial.scores), dict(entry.axes_of)
        llm_evaluators = [
            named_evaluator for named_evaluator in planned_case.evaluators if named_evaluator.is_llm_judge
        ]
        judged_axes = {rubric.name for rubric in self._rubrics} | {
            axis
            for named_evaluator in llm_evaluators
            for axis in axes_by_evaluator.get(named_evaluator.name, [named_evaluator.name])
        }
        has_failed_check = any(score.status == "failed" for axis, score in scores.items() if axis not in judged_axes)
        has_failed_check &= not self._judge_failed_trials
        fallback_score = SKIPPED if has_failed_check else score_missing_output(trajectory)

        rubrics = []
        for rubric in self._rubrics if planned_case.needs_judge else ():
            if rubric.name in scores and is_final_score(scores[rubric.name]):
                continue
            if trajectory.ending == "stopped" and rubric.name in PLANNED_CALL_RUBRICS and not has_failed_check:
                rubrics += [rubric] if is_applicable(rubric, trajectory) else []
            elif is_applicable(rubric, trajectory) or (rubric.field and trajectory.ending != "finished"):
                rubrics += [] if fallback_score else [rubric]
                scores |= {rubric.name: fallback_score} if fallback_score else {}
        judge_scores = {}
        if rubrics and self._panel:
            panel = self._panel.add_metering(self._budget, meter)
            judge_scores = await panel.score_trial(
                rubrics, planned_case.case.inputs, trajectory, planned_case.case.expected_output
            )
            scores |= judge_scores
        for named_evaluator in llm_evaluators:
            if fallback_score:
                scores[named_evaluator.name] = fallback_score
            elif named_evaluator.name not in axes_by_evaluator:
                scores.pop(named_evaluator.name, None)
                evaluator_scores = await self._run_llm_evaluator(named_evaluator, context, meter)
                self._merge_scores(named_evaluator, evaluator_scores, scores, axes_by_evaluator)
                judge_scores |= evaluator_scores
        cost_usd = entry.trial.judge_cost_usd
        if meter.models:
            cost_usd = None if meter.cost_usd is None else (cost_usd or 0) + meter.cost_usd
        trial = entry.trial.model_copy(update={"scores": self._filter_enabled_axes(scores), "judge_cost_usd": cost_usd})
        is_judged = all(map(is_final_score, judge_scores.values()))
        return CheckpointEntry(
            trial=trial, charged_usd=meter.charged_usd, is_judged=is_judged, axes_of=axes_by_evaluator
        )

    async def _run_llm_evaluator(
        self, named_evaluator: NamedEvaluator, context: Context, meter: Meter
    ) -> dict[str, Score]:
        """Run an LLM evaluator. One that defaults to the panel's first model runs on every member, and they vote."""
        model = named_evaluator.evaluator.model
        panel = self._panel if self._panel and model is self._panel.models[0] else Panel((model,))
        member_evaluators = (
            replace(named_evaluator.evaluator, model=member)
            for member in panel.add_metering(self._budget, meter).models
        )
        member_scores = await asyncio.gather(
            *(
                run_evaluator(replace(named_evaluator, evaluator=evaluator), context, self._axis_settings)
                for evaluator in member_evaluators
            )
        )
        # A failed member is scored under the evaluator's name instead of its axes, so prefer the others' axis names.
        complete_scores = [
            scores for scores in member_scores if all(map(is_final_score, scores.values()))
        ] or member_scores
        axis_names = (name for scores in complete_scores for name in scores)
        return panel.combine_scores(
            member_scores,
            {name: self._axis_settings[name].min_score if name in self._axis_settings else None for name in axis_names},
        )

    def _merge_scores(
        self,
        named_evaluator: NamedEvaluator,
        evaluator_scores: dict[str, Score],
        scores: dict[str, Score],
        axes_by_evaluator: dict[str, list[str]],
    ) -> None:
        axis_names = []
        for axis, score in evaluator_scores.items():
            axis_names.append(
                make_unique_name(axis, [*scores, *CHECK_AXES, *(rubric.name for rubric in self._rubrics)])
            )
            scores[axis_names[-1]] = score
        if all(map(is_final_score, evaluator_scores.values())):
            axes_by_evaluator[named_evaluator.name] = axis_names

    def _filter_enabled_axes(self, scores: dict[str, Score]) -> dict[str, Score]:
        return {
            axis: score
            for axis, score in scores.items()
            if axis not in self._axis_settings or self._axis_settings[axis].enabled
        }
