"""Use what the baseline did as the reference for cases that have no better one, as a snapshot test does."""

from collections.abc import Collection, Iterator, Mapping
from typing import Any

from curation.evaluation.arguments import find_differing_keys, normalize_arguments
from curation.evaluation.behavior import (
    ACTIONS,
    BEHAVIOR_AXES,
    OUTPUT_FIELDS,
    describe_departure,
    find_output_difference,
    find_write_difference,
    get_comparable_outputs,
    get_parameters,
    is_repetition,
    remove_extra_handoffs,
)
from curation.evaluation.gate.baseline import Baseline, BaselineAxis, Snapshot
from curation.evaluation.results import Behavior, CaseSummary, EvalResults, Score, Trial, Write


def find_snapshots(baseline: Baseline, name: str, case: CaseSummary) -> list[Snapshot]:
    """Return what `baseline` did in the case `name`, except where it repeats a run that is known to be incorrect."""
    baseline_case = baseline.cases.get(name)
    if not baseline_case:
        return []
    snapshots = baseline_case.snapshots
    if baseline_case.digest != case.digest:
        has_same_inputs = case.input_digest and baseline_case.input_digest == case.input_digest
        snapshots = [*filter(None, (_apply_label(item, case.expected_output) for item in snapshots if has_same_inputs))]
    incorrect_behavior = case.incorrect_behavior
    return [item for item in snapshots if not (incorrect_behavior and is_repetition(item.behavior, incorrect_behavior))]


def find_reclassified_tools(baseline: Baseline, tool_effects: Mapping[str, str]) -> list[str]:
    """Return the tools that are a read in one of `baseline` and `tool_effects`, and a write in the other."""
    return sorted(name for name, effect in tool_effects.items() if baseline.tool_effects.get(name, effect) != effect)


def score_against_snapshots(
    trial: Trial, snapshots: list[Snapshot], axes: Collection[str] = BEHAVIOR_AXES, ignored_tools: Collection[str] = ()
) -> Trial:
    """Return `trial` with a score on each of `axes` that has no other reference.

    Matching any of `snapshots` passes. The writes of `ignored_tools` are not compared.
    """
    scores = {axis: score for axis, score in trial.scores.items() if score.reference != "baseline"}
    passed_axes = {axis for axis, score in scores.items() if score.status == "passed"}
    # A trial that passes where the baseline failed has been fixed, and is expected to differ.
    is_fixed = bool(snapshots) and all(passed_axes.intersection(snapshot.failed_axes) for snapshot in snapshots)
    trajectory, is_complete = trial.trajectory, trial.trajectory.ending == "finished"
    if snapshots and not is_fixed and trajectory.ending not in ("not_replayable", "not_run"):
        behavior, parameters = trial.behavior or Behavior(), get_parameters(trajectory.tools)
        references = [snapshot.behavior for snapshot in snapshots]
        has_tools = any(tool.kind != "output" for tool in trajectory.tools)
        prior_score = scores.get(ACTIONS)
        allows_handoffs = prior_score and (prior_score.reference, prior_score.status) == ("recording", "passed")
        if (
            ACTIONS in axes
            and (not prior_score or allows_handoffs)
            and (has_tools or any(r.writes for r in references))
        ):
            actual_writes, *reference_writes = (
                [write for write in item.writes if write.name not in ignored_tools] for item in (behavior, *references)
            )
            score = _create_score(
                [
                    find_write_difference(writes, actual_writes, parameters, is_complete=is_complete)
                    for writes in reference_writes
                ],
                *([write.model_dump() for write in writes] for writes in (reference_writes[0], actual_writes)),
            )
            scores |= {ACTIONS: score} if (is_complete and not prior_score) or score.status == "failed" else {}
        has_output = any(item.output or item.output_defaults for item in (behavior, *references))
        if OUTPUT_FIELDS in axes and is_complete and has_output:
            differences = [find_output_difference(reference, behavior) for reference in references]
            scores[OUTPUT_FIELDS] = _create_score(differences, *get_comparable_outputs(references[0], behavior))
    return trial.model_copy(update={"scores": scores})


def add_snapshot_counts(baseline: Baseline, results: EvalResults) -> Baseline:
    """Return `baseline` with trial counts for the scores in `results` that its snapshots are the reference of.

    A baseline trial counts as passed if another one did the same, which is how a new trial of an unchanged agent would
    be scored. A single trial counts as passed.
    """
    cases, axes = dict(baseline.cases), dict(baseline.axes)
    for trial in (*results.trials, *results.reruns):
        for axis in BEHAVIOR_AXES:
            score = trial.scores.get(axis)
            if not score or not (snapshots := find_snapshots(baseline, trial.case, results.cases[trial.case])):
                continue
            digest = results.cases[trial.case].digest
            if score.reference == "baseline":
                if cases[trial.case].digest != digest:  # its labels changed, so it is new on every other axis
                    unscored_axes = {other_axis.name: (0, 0, 0) for other_axis in results.axes}
                    cases[trial.case] = cases[trial.case].model_copy(update={"digest": digest, "scores": unscored_axes})
                passed_count = _count_reproduced_trials(snapshots, axis)
            elif baseline.cases[trial.case].digest != digest:
                continue
            elif axis not in baseline.cases[trial.case].scores and score.expected is not None:
                # The case gained its reference after the baseline was accepted.
                expected = [Write(**write) for write in score.expected]
                passed_count = sum(
                    snapshot.count
                    for snapshot in snapshots
                    if not find_write_difference(
                        expected, remove_extra_handoffs(expected, snapshot.behavior.writes), {}
                    )
                )
            else:
                continue
            counts = {axis: (passed_count, sum(snapshot.count for snapshot in snapshots), 0)}
            cases[trial.case] = cases[trial.case].model_copy(update={"scores": cases[trial.case].scores | counts})
            axes.setdefault(axis, BaselineAxis())
    return baseline.model_copy(update={"cases": cases, "axes": axes})


def find_single_snapshot_cases(baseline: Baseline, results: EvalResults, axis: str) -> set[str]:
    """Return the cases whose reference on `axis` is one baseline trial.

    That trial passes by definition, so the aggregate test would take any flakiness for a drop.
    """
    scores = ((trial.case, trial.scores.get(axis)) for trial in results.trials)
    names = {name for name, score in scores if score and score.reference == "baseline"}
    return {name for name in names if name in baseline.cases and baseline.cases[name].scores.get(axis, (0, 1))[1] == 1}


def find_departures_from_incorrect_runs(results: EvalResults, baseline: Baseline) -> Iterator[tuple[str, str]]:
    """Yield each case in which `baseline` repeated an incorrect production run and a trial of `results` does not.

    Each comes with a description of how the trial differs from that run.
    """
    reported_names = set()
    for trial in results.trials:
        incorrect_behavior, baseline_case = results.cases[trial.case].incorrect_behavior, baseline.cases.get(trial.case)
        if trial.case in reported_names or trial.trajectory.ending != "finished":
            continue
        if not (incorrect_behavior and trial.behavior and baseline_case) or is_repetition(
            trial.behavior, incorrect_behavior
        ):
            continue
        if any(is_repetition(snapshot.behavior, incorrect_behavior) for snapshot in baseline_case.snapshots):
            reported_names.add(trial.case)
            yield trial.case, describe_departure(incorrect_behavior, trial) or ""


def _apply_label(snapshot: Snapshot, expected_output: Any) -> Snapshot | None:
    """Remove the fields that have been labeled since `snapshot`. Return None if they show it to be wrong."""
    behavior = snapshot.behavior
    if expected_output is None or behavior.output is None:
        return snapshot
    labels = expected_output if isinstance(expected_output, dict) else {"output": expected_output}
    fields = behavior.output_defaults | behavior.output
    if find_differing_keys({name: fields.get(name) for name in labels}, normalize_arguments(labels, None)):
        return None
    output, defaults = (
        {name: value for name, value in values.items() if name not in labels}
        for values in (behavior.output, behavior.output_defaults)
    )
    return snapshot.model_copy(
        update={"behavior": Behavior(writes=behavior.writes, output=output, output_defaults=defaults)}
    )


def _count_reproduced_trials(snapshots: list[Snapshot], axis: str) -> int:
    def is_same_behavior(first: Behavior, second: Behavior) -> bool:
        if axis == ACTIONS:
            return not find_write_difference(first.writes, second.writes, {})
        return not find_output_difference(first, second)

    total = sum(snapshot.count for snapshot in snapshots)
    group_sizes = [
        sum(
            other_snapshot.count
            for other_snapshot in snapshots
            if is_same_behavior(s.behavior, other_snapshot.behavior)
        )
        for s in snapshots
    ]
    return sum(snapshot.count for snapshot, size in zip(snapshots, group_sizes, strict=True) if size > 1 or total == 1)


def _create_score(differences: list[str | None], expected: Any, actual: Any) -> Score:
    if None in differences:
        return Score(status="passed", reference="baseline")
    reason = f"changed since the baseline: {differences[0]}"
    return Score(status="failed", reason=reason, reference="baseline", expected=expected, actual=actual)
