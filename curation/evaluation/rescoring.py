"""Score saved trials again, without running the target."""

import asyncio
import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from pydantic_evals.evaluators import IsInstance

from curation._internal.progress import Progress
from curation._internal.tables import format_dollars
from curation._internal.text import format_count
from curation.errors import CurationError
from curation.evaluation.checkpoint import CheckpointEntry
from curation.evaluation.judges.panel import is_final_score
from curation.evaluation.judges.rubrics import PLANNED_CALL_RUBRICS, Rubric, is_applicable
from curation.evaluation.llm.metering import Budget
from curation.evaluation.llm.preflight import run_preflight
from curation.evaluation.plan import Plan
from curation.evaluation.results import EvalResults, Score, Trajectory, Trial
from curation.evaluation.saved_cases import CaseMatch, match_saved_cases
from curation.evaluation.saved_context import OutputRestorer, create_saved_context
from curation.evaluation.scoring.axes import merge_axis_settings
from curation.evaluation.scoring.checks import CHECK_AXES, GUARD_AXES, score_missing_output
from curation.evaluation.scoring.evaluators import NamedEvaluator, make_unique_name, run_evaluator
from curation.evaluation.scoring.scorer import Scorer, TrialOutput
from curation.evaluation.suite import compute_evaluator_version

NO_TRIAL_ERROR = "The saved results have no trial of this case. Evaluate it without --rescore."
CHANGED_INPUTS_ERROR = "The case's inputs changed since the saved trial. Evaluate it without --rescore."
MISSING_TRIAL_ERRORS = (NO_TRIAL_ERROR, CHANGED_INPUTS_ERROR)

logger = logging.getLogger("curation")


@dataclass(frozen=True)
class _SavedTrial:
    trial: Trial
    match: CaseMatch
    output: Any = None
    is_output_typed: bool = False
    """Whether `output` has the type that the target returned, instead of its JSON form."""


def _is_saved_comparison(trial: Trial, axis: str) -> bool:
    """Return whether `trial` has a score on `axis` that compared its values with those of the case."""
    score = trial.scores.get(axis)
    return score is not None and score.reference != "baseline" and axis.startswith(("expected", "actions"))


class Rescorer:
    """Scores saved trials with a plan's checks and judges, and reuses the verdicts that still apply."""

    def __init__(self, plan: Plan, saved_results: EvalResults, progress: Progress) -> None:
        """Prepare to score the trials in `saved_results` with `plan`. `progress` is called after each trial."""
        self._plan, self._saved_results, self._progress = plan, saved_results, progress
        self._saved_axes = {axis.name: axis for axis in saved_results.axes}
        self._has_same_judge = saved_results.judge_model == (plan.panel.name if plan.panel else None)
        self._axis_settings = merge_axis_settings(plan.settings)
        budget = Budget(plan.settings.max_cost_usd)
        self._scorer = Scorer(plan.settings, plan.rubrics, plan.panel, budget, catalog=plan.catalog)
        self._semaphore, self._completed_count = asyncio.Semaphore(plan.settings.concurrency), 0

    async def run(self) -> list[CheckpointEntry]:
        """Return an entry for each planned trial and each saved rerun.

        Raises:
            CurationError: If no saved trial is of a current case, the estimated cost exceeds the cap, or a judge's
                preflight request is rejected.
        """
        trials = self._select_trials()
        entries = await asyncio.gather(*map(self._score_with_checks, trials))
        if pending_entries := [entry for entry in entries if self._needs_judge_request(entry)]:
            self._check_estimated_cost(pending_entries)
            await run_preflight(self._plan.judge_models)
        pairs = zip(entries, trials, strict=True)
        return await asyncio.gather(*(self._score_with_judges(*pair, len(trials)) for pair in pairs))

    def _select_trials(self) -> list[_SavedTrial]:
        plan, saved_results = self._plan, self._saved_results
        matches, restorer = match_saved_cases(plan.suite, saved_results), OutputRestorer(plan.output_type)
        trials = {}
        for trial in (*saved_results.trials, *saved_results.reruns):
            if match := matches.get(trial.case):
                output, is_typed = restorer.restore(
                    trial.trajectory.output, plan.cases[trial.case].case.expected_output
                )
                trials[trial.case, trial.repeat] = _SavedTrial(trial, match, output, is_typed)
        if not any(name in saved_results.cases for name in plan.cases):
            raise CurationError(
                f"The saved results are of {saved_results.set}, and have no trial of these cases of "
                f"{plan.suite.label}. "
                "Check the set and the file, or evaluate without --rescore."
            )
        for name in plan.cases:
            error = CHANGED_INPUTS_ERROR if name in saved_results.cases and name not in matches else NO_TRIAL_ERROR
            for repeat in range(saved_results.repeat):
                if (name, repeat) not in trials:
                    trial = Trial(case=name, repeat=repeat, trajectory=Trajectory(ending="not_run", error=error))
                    trials[name, repeat] = _SavedTrial(trial, CaseMatch(has_same_expected_output=False))
        return [trials[key] for key in sorted(trials)]

    async def _score_with_checks(self, saved_trial: _SavedTrial) -> CheckpointEntry:
        trial, planned_case = saved_trial.trial, self._plan.cases[saved_trial.trial.case]
        kept_scores = {axis: score for axis, score in trial.scores.items() if self._is_check_kept(saved_trial, axis)}
        entry = await self._scorer.score_with_checks(
            (trial.case, trial.repeat),
            replace(planned_case, evaluators=[]),
            TrialOutput(saved_trial.output, trial.trajectory, 0.0, kept_scores),
            create_saved_context(planned_case, trial.trajectory, saved_trial.output),
        )
        scores, axes_by_evaluator, behavior = dict(entry.trial.scores), {}, entry.trial.behavior
        if behavior and trial.behavior and saved_trial.match.has_same_expected_output and not self._plan.output_type:
            behavior = behavior.model_copy(update={"output": trial.behavior.output})  # normalized with the schema
        if trial.is_redacted:  # placeholders would not equal the values in the case or the baseline
            behavior = trial.behavior
            if saved_trial.match.has_same_digest:
                scores |= {axis: trial.scores[axis] for axis in scores if _is_saved_comparison(trial, axis)}

        def add_scores(evaluator: NamedEvaluator, evaluator_scores: dict[str, Score]) -> None:
            reserved_names = [*CHECK_AXES, *(rubric.name for rubric in self._plan.rubrics)]
            axis_names = []
            for axis, score in evaluator_scores.items():
                axis_names.append(name := make_unique_name(axis, [*scores, *reserved_names]))
                if name not in self._axis_settings or self._axis_settings[name].enabled:
                    scores[name] = score
            if all(map(is_final_score, evaluator_scores.values())):
                axes_by_evaluator[evaluator.name] = axis_names

        no_output_score = score_missing_output(trial.trajectory)
        for evaluator in (evaluator for evaluator in planned_case.evaluators if not evaluator.is_llm_judge):
            if no_output_score:
                scores[evaluator.name] = no_output_score
            else:
                async with self._semaphore:
                    add_scores(evaluator, await self._run_evaluator(saved_trial, evaluator))
        judge_cost_usd = None
        if self._has_same_judge and all(score.status != "failed" for score in scores.values()):
            check_count = len(scores)
            scores |= self._find_rubric_verdicts(saved_trial)
            for evaluator in planned_case.evaluators:
                if evaluator.is_llm_judge and (verdicts := self._find_evaluator_scores(saved_trial, evaluator)):
                    add_scores(evaluator, verdicts)
            judge_cost_usd = trial.judge_cost_usd if len(scores) > check_count else None
        update: dict[str, Any] = {"scores": scores, "behavior": behavior, "judge_cost_usd": judge_cost_usd}
        update["is_redacted"] = trial.is_redacted
        return CheckpointEntry(trial=entry.trial.model_copy(update=update), axes_of=axes_by_evaluator)

    def _is_check_kept(self, saved_trial: _SavedTrial, axis: str) -> bool:
        """Return whether the check `axis` needs a policy, a schema or a type that is not available."""
        if axis == "output_type":
            return self._plan.output_type is None
        if axis == "expected_output" or axis.startswith("expected."):  # decimals and times are compared by type
            is_compared = self._plan.cases[saved_trial.trial.case].expectation.output is not None
            return is_compared and saved_trial.match.has_same_expected_output and not saved_trial.is_output_typed
        return axis in GUARD_AXES

    async def _run_evaluator(self, saved_trial: _SavedTrial, evaluator: NamedEvaluator) -> dict[str, Score]:
        context = create_saved_context(
            self._plan.cases[saved_trial.trial.case], saved_trial.trial.trajectory, saved_trial.output
        )
        scores = await run_evaluator(evaluator, context, self._axis_settings)
        lacks_type = not saved_trial.is_output_typed and isinstance(saved_trial.output, dict | list)
        is_incomplete = context.unsaved_reads or lacks_type or saved_trial.trial.is_redacted
        if is_incomplete and (saved_scores := self._find_evaluator_scores(saved_trial, evaluator)):
            return saved_scores
        if context.unsaved_reads:
            cause = "it is new or changed" if _is_versioned(evaluator) else "it declares no version to compare"
            reason = (
                f"it reads the trial's {min(context.unsaved_reads)}, which are not saved, and {cause}; "
                "evaluate without --rescore"
            )
        elif lacks_type and (
            isinstance(evaluator.evaluator, IsInstance) or not all(map(is_final_score, scores.values()))
        ):
            causes = "".join(f" ({score.reason})" for score in scores.values() if score.status == "errored")
            reason = f"it cannot score the output in its saved JSON form{causes}; pass --target to restore its type"
        else:
            return scores
        return {evaluator.name: Score(status="errored", reason=reason)}

    def _find_rubric_verdicts(self, saved_trial: _SavedTrial) -> dict[str, Score]:
        return {
            rubric.name: score
            for rubric in self._plan.rubrics
            if saved_trial.match.has_same_expected_output
            and (score := saved_trial.trial.scores.get(rubric.name))
            and _is_verdict(score)
            and (axis := self._saved_axes.get(rubric.name))
            and axis.version == rubric.version
        }

    def _find_evaluator_scores(self, saved_trial: _SavedTrial, evaluator: NamedEvaluator) -> dict[str, Score]:
        """Return the saved scores of `evaluator`, or none unless it and the case's expectations are unchanged."""
        # The case digest covers the evaluators that only some cases use. The axis version covers the others.
        is_same_case = saved_trial.match.has_same_digest or (
            evaluator.version and saved_trial.match.has_same_expected_output
        )
        if not is_same_case or not _is_versioned(evaluator):
            return {}
        other_evaluators = [
            other_evaluator
            for other_evaluator in self._plan.cases[saved_trial.trial.case].evaluators
            if other_evaluator is not evaluator
        ]
        other_names = {*CHECK_AXES, *(other_evaluator.name for other_evaluator in other_evaluators)}
        scores = {
            name: score
            for name, score in saved_trial.trial.scores.items()
            if name not in other_names and not name.startswith("expected.")
            if (axis := self._saved_axes.get(name))
            and (axis.version, axis.kind == "judge") == (evaluator.version, evaluator.is_llm_judge)
        }
        # Results do not say which evaluator reported an axis. Without a unique version, only its name does.
        if not evaluator.version or any(
            other_evaluator.version == evaluator.version for other_evaluator in other_evaluators
        ):
            own_names = (evaluator.name, f"{evaluator.name}_pass", f"{evaluator.name}_score")
            scores = {name: score for name, score in scores.items() if name in own_names}
        is_reusable = all(
            _is_verdict(score) and (score.value is None or self._has_same_min_score(name))
            for name, score in scores.items()
        )
        return scores if is_reusable else {}

    def _has_same_min_score(self, axis: str) -> bool:
        min_score = self._axis_settings[axis].min_score if axis in self._axis_settings else None
        return self._saved_axes[axis].min_score == min_score

    def _list_pending_rubrics(self, trial: Trial) -> list[Rubric]:
        ending = trial.trajectory.ending
        return [
            rubric
            for rubric in self._plan.rubrics
            if rubric.name not in trial.scores and is_applicable(rubric, trial.trajectory)
            if ending == "finished" or (ending == "stopped" and rubric.name in PLANNED_CALL_RUBRICS)
        ]

    def _needs_judge_request(self, entry: CheckpointEntry) -> bool:
        evaluators = self._plan.cases[entry.trial.case].evaluators
        judged_axes = {rubric.name for rubric in self._plan.rubrics}
        judged_axes.update(
            axis for item in evaluators if item.is_llm_judge for axis in entry.axes_of.get(item.name, ())
        )
        if any(score.status == "failed" for axis, score in entry.trial.scores.items() if axis not in judged_axes):
            return False
        has_pending_evaluator = any(item.is_llm_judge and item.name not in entry.axes_of for item in evaluators)
        is_finished = entry.trial.trajectory.ending == "finished"
        return bool(self._list_pending_rubrics(entry.trial)) or (is_finished and has_pending_evaluator)

    def _check_estimated_cost(self, entries: Sequence[CheckpointEntry]) -> None:
        plan, trial_count_text = self._plan, format_count(len(entries), "saved trial")
        cap_usd = plan.settings.max_cost_usd
        total_usd = sum(
            plan.estimate_judge_usd(entry.trial.case, self._list_pending_rubrics(entry.trial)) for entry in entries
        )
        if total_usd > cap_usd:
            raise CurationError(
                f"Judging {trial_count_text} would cost about {format_dollars(total_usd)}, over the cap of "
                f"{format_dollars(cap_usd)}. Raise --max-cost."
            )
        logger.info("Judging %s: about $%.2f, capped at $%.2f.", trial_count_text, total_usd, cap_usd)

    async def _score_with_judges(
        self, entry: CheckpointEntry, saved_trial: _SavedTrial, total_count: int
    ) -> CheckpointEntry:
        planned_case = self._plan.cases[entry.trial.case]
        context = create_saved_context(planned_case, entry.trial.trajectory, saved_trial.output)
        async with self._semaphore:
            entry = await self._scorer.score_with_judges(entry, planned_case, context)
        self._completed_count += 1
        self._progress("Rescoring", self._completed_count, total_count)
        return entry


def _is_verdict(score: Score) -> bool:
    return score.status != "skipped" and is_final_score(score)


def _is_versioned(evaluator: NamedEvaluator) -> bool:
    """Return whether a change to `evaluator` shows in saved results."""
    is_built_in = type(evaluator.evaluator).__module__ == "pydantic_evals.evaluators.common"
    return is_built_in or bool(compute_evaluator_version(evaluator.evaluator))
