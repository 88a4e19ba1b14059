"""Aggregate checkpoint entries into `EvalResults`."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from difflib import get_close_matches

from curation.evaluation.behavior import BEHAVIOR_AXES
from curation.evaluation.checkpoint import CheckpointEntry
from curation.evaluation.gate.baseline import Baseline
from curation.evaluation.gate.snapshots import find_reclassified_tools, find_snapshots, score_against_snapshots
from curation.evaluation.judges.agreement import get_calibration_statuses
from curation.evaluation.llm.models import get_model_family
from curation.evaluation.plan import Plan
from curation.evaluation.results import Axis, CaseSummary, EvalResults, Score, Trial
from curation.evaluation.scoring.actions import extract_recorded_behavior
from curation.evaluation.scoring.axes import list_axes
from curation.evaluation.suite import compute_digest
from curation.sets.cases import CaseMetadata
from curation.sets.json_values import iterate_properties
from curation.settings import AxisSettings
from curation.traces.tool_lexicon import Effect


class Aggregator:
    """Builds the results of one evaluation. Each round of reruns processes only its new entries."""

    def __init__(self, plan: Plan, baseline: Baseline | None) -> None:
        """Aggregate the trials of `plan`. `baseline` is the reference for cases that have no other."""
        self._plan, self._baseline, self._cases = plan, baseline, _summarize_cases(plan)
        self._behavior_axes = [axis for axis in BEHAVIOR_AXES if plan.settings.axes.get(axis, AxisSettings()).enabled]
        self._tool_effects: dict[str, Effect] = {}
        self._entries: list[CheckpointEntry] = []
        self._trials: list[Trial] = []
        self._reported_axes: dict[str, set[str]] = defaultdict(set)

    def add_entries(self, entries: Sequence[CheckpointEntry]) -> None:
        """Add `entries`, one for each planned trial or rerun."""
        self._entries += entries
        for entry in entries:
            for tool in entry.trial.trajectory.tools:
                if tool.name not in self._tool_effects and tool.kind != "output":
                    self._tool_effects[tool.name] = self._plan.catalog.get_profile(tool).effect
            for evaluator, axis_names in entry.axes_of.items():
                if not self._reported_axes[evaluator].issuperset(axis_names):
                    self._reported_axes[evaluator].update(axis_names)
                    self._trials.clear()  # earlier trials may lack the new axes
        self._trials += map(self._build_trial, self._entries[len(self._trials) :])

    def build_results(self) -> EvalResults:
        """Return the results of the entries so far."""
        results = _build_results(self._plan, self._cases, self._trials, self._reported_axes)
        return results.model_copy(update={"tool_effects": dict(sorted(self._tool_effects.items()))})

    def _build_trial(self, entry: CheckpointEntry) -> Trial:
        trial = _expand_evaluator_scores(entry, self._reported_axes)
        if not self._baseline:
            return trial
        snapshots = find_snapshots(self._baseline, trial.case, self._cases[trial.case])
        reclassified_tools = find_reclassified_tools(self._baseline, self._tool_effects)
        return score_against_snapshots(trial, snapshots, self._behavior_axes, reclassified_tools)


def _build_results(
    plan: Plan, cases: dict[str, CaseSummary], all_trials: list[Trial], reported_axes: dict[str, set[str]]
) -> EvalResults:
    trials = [trial for trial in all_trials if trial.repeat < plan.settings.repeat]
    models = sorted({model for trial in trials for model in trial.trajectory.models})
    judge_model = plan.panel.name if plan.panel else None
    axes = list_axes(trials, plan.rubrics, _build_evaluator_axes(plan, reported_axes), plan.settings)
    return EvalResults(
        created_at=datetime.now(UTC),
        set=plan.suite.label,
        set_digest=plan.suite.digest or compute_digest({name: case.digest for name, case in cases.items()}),
        baseline_path=plan.suite.baseline_path,
        target=plan.target_name,
        models=models,
        judge_model=judge_model,
        standings=get_calibration_statuses(axes, judge_model, plan.calibrations, plan.settings.min_kappa),
        repeat=plan.settings.repeat,
        is_subset=plan.suite.is_subset,
        notes=[*_build_notes(models, plan.panel.names if plan.panel else []), *_describe_unknown_names(plan, trials)],
        axes=axes,
        groups=plan.suite.groups,
        clusters=plan.suite.clusters,
        cases=cases,
        trials=trials,
        reruns=[trial for trial in all_trials if trial.repeat >= plan.settings.repeat],
        unexercised_agents=_find_unexercised_agents(plan, trials),
    )


def _summarize_cases(plan: Plan) -> dict[str, CaseSummary]:
    cases = dict(plan.suite.case_summaries)
    for name, case in cases.items():
        expectation, metadata = plan.cases[name].expectation, plan.suite.cases[name].metadata
        is_incorrect = expectation.verdict == "incorrect" or (expectation.is_suspect and not expectation.verdict)
        has_finished = isinstance(metadata, CaseMetadata) and metadata.outcome == "success"
        if is_incorrect or (has_finished and case.stratum != "suspect"):
            behavior = extract_recorded_behavior(case.recorded_output, expectation, plan.catalog)
            field_name = "incorrect_behavior" if is_incorrect else "recorded_behavior"
            cases[name] = case.model_copy(update={field_name: behavior})
    return cases


def _find_unexercised_agents(plan: Plan, trials: list[Trial]) -> list[str]:
    recordings = (case.expectation.recording for case in plan.cases.values())
    recorded_agents = {agent for recording in recordings if recording for agent in recording.sub_agents}
    return sorted(recorded_agents - {agent for trial in trials for agent in trial.trajectory.agents})


def _describe_unknown_names(plan: Plan, trials: list[Trial]) -> Iterator[str]:
    """A misspelled tool or argument name in the settings would otherwise have no effect, silently."""
    tools = plan.catalog.tools | {tool.name: tool for trial in trials for tool in trial.trajectory.tools}
    if not tools or plan.suite.is_subset:
        return
    for source, names in (("[eval.tools]", plan.settings.tools), ("The stubs", plan.replay.stubs)):
        for name in sorted(names.keys() - tools.keys()):
            suggestion = "".join(f" Did you mean {match}?" for match in get_close_matches(name, tools, n=1))
            yield f"{source}: no recording or trial has a tool named {name}.{suggestion}"
    for name, profile in plan.settings.tools.items():
        if name in tools and (parameters := dict(iterate_properties(tools[name].parameters or {}))):
            for argument in sorted(set(profile.free_text or ()) - parameters.keys()):
                yield f"[eval.tools.{name}]: `free_text` lists {argument}, which is not a parameter of the tool."


def _expand_evaluator_scores(entry: CheckpointEntry, reported_axes: dict[str, set[str]]) -> Trial:
    """Return the trial of `entry`, with the score of each evaluator that did not run copied to its axes.

    Such an evaluator is scored under its evaluator name. `reported_axes`, collected from the other trials, maps that
    name to the axes that it reports.
    """
    scores: dict[str, Score] = {}
    for name, score in entry.trial.scores.items():
        axis_names = reported_axes.get(name) if name not in entry.axes_of else None
        scores |= dict.fromkeys(sorted(axis_names or [name]), score)
    return entry.trial.model_copy(update={"scores": scores})


def _build_evaluator_axes(plan: Plan, reported_axes: dict[str, set[str]]) -> dict[str, Axis]:
    evaluators = (evaluator for case in plan.cases.values() for evaluator in case.evaluators)
    return {
        axis: Axis(name=axis, kind="judge" if evaluator.is_llm_judge else "check", version=evaluator.version)
        for evaluator in sorted(evaluators, key=lambda evaluator: evaluator.version or "")  # independent of case order
        for axis in reported_axes.get(evaluator.name) or [evaluator.name]
    }


def _build_notes(agent_models: list[str], judge_models: list[str]) -> list[str]:
    if not judge_models:
        return ["No judge model is set, so only the deterministic axes ran. Pass --judge-model to score the answers."]
    return [
        f"The judge{f' {judge_model}' if judge_models[1:] else ''} and the agent are both {judge_family} models, "
        "and a judge tends to favor its own family."
        for judge_model in judge_models
        if (judge_family := get_model_family(judge_model)) and judge_family in map(get_model_family, agent_models)
    ]
