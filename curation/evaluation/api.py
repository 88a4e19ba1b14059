"""`evaluate`, the entry point shared by the command line, the pytest plugin and the Prefect flow."""

import asyncio
import logging
import os
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields
from datetime import datetime
from typing import Any, TypedDict, Unpack

from pydantic_ai.models import Model

from curation._internal.garbage_collection import reduce_garbage_collection
from curation._internal.progress import Progress, ignore_progress
from curation._internal.text import format_count
from curation.errors import CurationError, translate_os_errors
from curation.evaluation.aggregation import Aggregator
from curation.evaluation.gate.baseline import Baseline
from curation.evaluation.gate.case_changes import CaseComparer
from curation.evaluation.gate.extension import is_working_copy, record_new_cases
from curation.evaluation.gate.report import GateReport
from curation.evaluation.gate.reruns import plan_reruns
from curation.evaluation.gate.storage import read_baseline, read_optional_baseline, read_results, save_results
from curation.evaluation.gate.verdict import evaluate_gate
from curation.evaluation.judges.panel import JudgeModels
from curation.evaluation.plan import Overrides, Plan, make_plan, make_scoring_plan
from curation.evaluation.rescoring import MISSING_TRIAL_ERRORS, Rescorer
from curation.evaluation.results import EvalResults
from curation.evaluation.resume import create_recorder, delete_checkpoints, open_checkpoint
from curation.evaluation.runner import Runner, is_trial_complete
from curation.evaluation.selection import Selection
from curation.evaluation.suite import SetLike
from curation.evaluation.target import AnyTarget
from curation.guards.policy import Policy
from curation.settings import EvalSettings, Settings, load_settings

logger = logging.getLogger("curation")


class Options(TypedDict, total=False):
    """Keyword arguments of `evaluate`.

    An omitted or None option defaults to its `[eval]` setting. An object may be passed as a `module:attr` string.
    """

    deps: str | Callable[[Any], Any] | None
    stubs: str | Mapping[str, Callable[..., Any]] | None
    policy: str | Policy | None
    """Applied to every agent, in addition to the agent's existing policies."""
    evaluators: Sequence[Any] | None
    live: Sequence[str] | None
    read_only: Sequence[str] | None
    tools: dict[str, dict[str, Any]] | None
    model: str | Model | None
    judge_model: JudgeModels | None
    """One judge model, or several that vote as a panel."""
    min_kappa: float | None
    approved_only: bool | None
    cases: Sequence[str] | None
    clusters: Sequence[str] | None
    groups: Sequence[str] | None
    """With `cases`, `clusters` or `groups`, only the cases of these names, clusters or failure groups are evaluated."""
    repeat: int | None
    concurrency: int | None
    timeout_s: float | None
    max_cost_usd: float | None
    min_rate: float | None
    max_attempts: int | None
    max_latency_s: float | None
    max_trial_cost_usd: float | None
    fields: dict[str, dict[str, Any]] | None
    axes: dict[str, dict[str, Any]] | None
    baseline: str | os.PathLike[str] | bool | None
    """Path of saved results or of a baseline file. False ignores the set's accepted baseline."""
    resume: bool | datetime
    """True resumes the latest unchanged checkpoint. A datetime does so only if the run started at or after it."""
    rescore: str | os.PathLike[str] | None
    """Path of saved results, whose trials are scored again instead of running the target."""
    out: str | os.PathLike[str] | None
    progress: Progress


@dataclass(frozen=True)
class Evaluation:
    """The results of one evaluation and the gate report computed from them."""

    results: EvalResults
    gate: GateReport
    path: str
    """File path or S3 URL of the saved results."""


def evaluate(golden_set: SetLike, target: AnyTarget | None = None, **options: Unpack[Options]) -> Evaluation:
    """Run `target` on every case with its tools replayed, score each axis, save the results and gate on them.

    Outside CI, a passing run of the whole set adds its new cases to the set's baseline, if that is a local file.

    Args:
        golden_set: A set reference such as `booking@v1`, a path, a `GoldenSet` or a Pydantic Evals `Dataset`.
        target: An agent, a task function or a `module:attr` string. Defaults to `target` under `[eval]`.
            With `rescore`, it is optional and is not run.
        **options: See `Options`.

    Returns:
        The results, the gate report and the path of the saved results. A failing gate does not raise.

    Raises:
        CurationError: If the set, the target or a setting is invalid, or the estimated cost exceeds `max_cost_usd`.
        TypeError: If `options` has an unknown keyword.
    """
    return asyncio.run(evaluate_async(golden_set, target, **options))


async def evaluate_async(
    golden_set: SetLike, target: AnyTarget | None = None, **options: Unpack[Options]
) -> Evaluation:
    """Async version of `evaluate`, with the same `golden_set`, `target` and `options`."""
    settings, overrides = _parse_options(target, options)
    output_location = str(directory) if (directory := options.get("out")) else None
    selection = Selection(options.get("cases"), options.get("clusters"), options.get("groups"))
    with translate_os_errors(), reduce_garbage_collection():
        if saved_path := options.get("rescore"):
            if options.get("resume"):
                raise CurationError("--rescore runs no trial, so there is nothing to resume. Omit --resume.")
            saved_results = read_results(str(saved_path))
            plan = make_scoring_plan(
                golden_set,
                settings.eval,
                overrides,
                saved_results,
                output_location=output_location,
                selection=selection,
            )
            baseline = _load_baseline(plan, options.get("baseline"))
            results = await _rescore_trials(plan, saved_results, baseline, options.get("progress", ignore_progress))
            path = save_results(results, settings.results)
        else:
            recorder = create_recorder(settings.eval, overrides)
            with recorder.record():
                plan = make_plan(
                    golden_set, settings.eval, overrides, output_location=output_location, selection=selection
                )
                baseline = _load_baseline(plan, options.get("baseline"))
                with open_checkpoint(plan, recorder, resume=options.get("resume", False)) as checkpoint:
                    runner = Runner(plan, checkpoint, options.get("progress", ignore_progress))
                    results = await _run_trials(runner, baseline)
                    path = save_results(results, settings.results)
                    if not runner.count_incomplete_trials():
                        delete_checkpoints(checkpoint)
    report = evaluate_gate(results, baseline)
    is_experiment = results.is_subset or saved_path or options.get("model") or options.get("judge_model")
    accepted_path = results.baseline_path if options.get("baseline") in (None, True) else None
    if accepted_path and is_working_copy(accepted_path) and not is_experiment:
        report = record_new_cases(results, report, accepted_path)
    return Evaluation(results, report, path)


def _parse_options(target: AnyTarget | None, options: Options) -> tuple[Settings, Overrides]:
    """Split `options` into setting values and objects. Raises `TypeError` for an unknown keyword."""
    if unknown_keywords := options.keys() - Options.__annotations__.keys():
        raise TypeError(f"evaluate() got an unexpected keyword argument {min(unknown_keywords)!r}")
    values: dict[str, Any] = {"target": target, **options}
    overrides = Overrides(**{field.name: values.pop(field.name, None) for field in fields(Overrides)})
    eval_settings = {key: value for key, value in values.items() if key in EvalSettings.model_fields}
    output_location = options.get("out")
    return load_settings(out=output_location and str(output_location), eval=eval_settings), overrides


async def _run_trials(runner: Runner, baseline: Baseline | None) -> EvalResults:
    """Run the planned trials that are incomplete, then the reruns."""
    aggregator = Aggregator(runner.plan, baseline)
    try:
        await runner.run(has_baseline=baseline is not None)
        aggregator.add_entries([runner.checkpoint.entries[key] for key in sorted(runner.trial_keys)])
        return await _rerun_candidates(runner, aggregator, baseline) if baseline else aggregator.build_results()
    finally:
        if runner.checkpoint.entries and (incomplete_count := runner.count_incomplete_trials()):
            logger.warning(
                "%s did not complete. Pass --resume%s to continue. It reuses the others unless the agent changes.",
                format_count(incomplete_count, "trial"),
                " and a higher --max-cost" if runner.has_reached_cost_cap else "",
            )


async def _rerun_candidates(runner: Runner, aggregator: Aggregator, baseline: Baseline) -> EvalResults:
    """Rerun the cases that look worse than in `baseline` until each is decided."""
    results, comparer = aggregator.build_results(), CaseComparer(baseline)
    while not runner.has_reached_cost_cap and (counts := plan_reruns(results, comparer)):
        if not results.reruns:
            logger.info("Rerunning %s to check for a regression from the baseline.", format_count(len(counts), "case"))
        rerun_counts = Counter(trial.case for trial in results.reruns)
        keys = [
            (name, results.repeat + rerun_counts[name] + index)
            for name, count in counts.items()
            for index in range(count)
        ]
        await runner.rerun(keys)
        aggregator.add_entries(entries := [runner.checkpoint.entries[key] for key in keys])
        results = aggregator.build_results()
        if not any(map(is_trial_complete, entries)):  # an outage
            break
    return results


async def _rescore_trials(
    plan: Plan, saved_results: EvalResults, baseline: Baseline | None, progress: Progress
) -> EvalResults:
    aggregator = Aggregator(plan, baseline)
    aggregator.add_entries(await Rescorer(plan, saved_results, progress).run())
    results = aggregator.build_results()
    notes = [f"Rescored from the results of {saved_results.created_at:%Y-%m-%d %H:%M} UTC. The agent was not run."]
    if missing_cases := {trial.case for trial in results.trials if trial.trajectory.error in MISSING_TRIAL_ERRORS}:
        notes.append(
            f"Not run, because the inputs changed or no trial was saved: {format_count(len(missing_cases), 'case')}."
        )
    if baseline and plan_reruns(results, CaseComparer(baseline)):
        notes.append("Rescoring makes no reruns. To confirm or clear what looks worse, evaluate without --rescore.")
    return results.model_copy(update={"notes": [*notes, *results.notes]})


def _load_baseline(plan: Plan, baseline_option: str | os.PathLike[str] | bool | None) -> Baseline | None:
    if baseline_option is None or baseline_option is True:
        return read_optional_baseline(plan.suite.baseline_path)
    return read_baseline(str(baseline_option)) if baseline_option else None
