"""The gate: a pure function from evaluation results and an optional baseline to a verdict on each axis."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping

from curation._internal.text import format_count, format_single_line
from curation.evaluation.gate.axis_verdict import (
    MAX_UNSCORED_FRACTION,
    AxisEvidence,
    Finding,
    build_axis_report,
    combine_verdicts,
    compute_rate,
    format_below_floor,
)
from curation.evaluation.gate.baseline import Baseline, count_trials
from curation.evaluation.gate.case_changes import CaseComparer
from curation.evaluation.gate.case_findings import describe_case_findings, mark_failed_axes
from curation.evaluation.gate.new_cases import check_new_cases, classify_new_cases, find_new_case_names
from curation.evaluation.gate.regressions import (
    BaselinePairing,
    find_regressions,
    pair_with_baseline,
)
from curation.evaluation.gate.report import CaseChange, GateReport
from curation.evaluation.gate.snapshots import (
    add_snapshot_counts,
    find_departures_from_incorrect_runs,
    find_reclassified_tools,
    find_single_snapshot_cases,
)
from curation.evaluation.results import UNTESTED_STATUSES, Behavior, EvalResults
from curation.evaluation.statistics import (
    EPSILON,
)


def evaluate_gate(results: EvalResults, baseline: Baseline | None = None) -> GateReport:
    """Return the overall and per-axis verdicts of `results`.

    Args:
        results: The evaluation run to check against its thresholds.
        baseline: The accepted run to test for regressions against. Without one, default thresholds apply.
    """
    calibration_problems = _find_calibration_problems(results)
    case_changes = compare_cases(results, CaseComparer(baseline)) if baseline else []
    new_cases = classify_new_cases(results, baseline) if baseline else []
    # Without a shared case, nothing else could fail the gate.
    exempt_cases = {case.name for case in new_cases} if len(new_cases) < len(results.cases) else set()
    counted_baseline = baseline and add_snapshot_counts(baseline, results)
    counts_by_axis = count_trials(results)
    sample_counts_by_axis = count_trials(_include_full_rerun(results))
    evidence = {
        axis.name: AxisEvidence(
            axis,
            results,
            counts_by_axis[axis.name],
            compute_rate(counts_by_axis[axis.name].values()),
            pair_with_baseline(axis, results, counted_baseline) if counted_baseline else BaselinePairing(),
            calibration_problems.get(axis.name),
            find_single_snapshot_cases(counted_baseline, results, axis.name) if counted_baseline else set(),
            baseline.axes[axis.name].stopped_share if baseline and axis.name in baseline.axes else 0.0,
            exempt_cases,
        )
        for axis in results.axes
    }
    regressions, p_values = find_regressions(
        {name: axis_evidence.pairing for name, axis_evidence in evidence.items()},
        {
            name: axis_evidence.select_testable(axis_evidence.get_best_case_counts(sample_counts_by_axis[name]))
            for name, axis_evidence in evidence.items()
            if axis_evidence.axis.gated and axis_evidence.can_fail
        },
    )
    axes = {
        name: build_axis_report(axis_evidence, regressions.get(name), p_values.get(name))
        for name, axis_evidence in evidence.items()
    }

    findings: list[Finding] = [
        ("fail", reason) for axis in axes.values() if axis.verdict == "fail" for reason in axis.reasons
    ]
    findings += list(describe_case_findings(case_changes, "fail"))
    axes = mark_failed_axes(axes, case_changes)
    inconclusive_reasons = _merge_duplicate_reasons(
        {name: axis.reasons for name, axis in axes.items() if axis.verdict == "inconclusive"}
    )
    findings += [
        ("inconclusive", reason) for reason in (*inconclusive_reasons, *_check_run_completeness(results, baseline))
    ]
    if combine_verdicts(findings) != "fail":
        findings += [("inconclusive", reason) for reason in check_new_cases(results, new_cases)]
        findings += list(describe_case_findings(case_changes, "inconclusive"))
    return GateReport(
        verdict=combine_verdicts(findings),
        reasons=[reason for _, reason in findings],
        set=results.set,
        baseline=f"{baseline.set} of {baseline.created_at:%Y-%m-%d}" if baseline else None,
        notes=list(_iter_baseline_notes(results, baseline, evidence.values())) if baseline else [],
        axes=axes,
        cases=case_changes,
        new_cases=new_cases,
        groups={id: results.get_group_title(id) for id in filter(None, map(results.get_group_id, results.cases))},
    )


def compare_cases(results: EvalResults, comparer: CaseComparer) -> list[CaseChange]:
    """Return the cases that did worse or better than in `comparer.baseline`, on the gated axes of `results`."""
    untrusted_axes = _find_calibration_problems(results)
    return comparer.find_changes(
        results, {axis.name for axis in results.axes if axis.gated and axis.name not in untrusted_axes}
    )


def _include_full_rerun(results: EvalResults) -> EvalResults:
    """A rerun of every case is a fair sample. Reruns of only the cases that failed would bias the test."""
    first_reruns = [trial for trial in results.reruns if trial.repeat == results.repeat]
    is_full = len(first_reruns) == len(results.cases)
    return results.model_copy(update={"trials": [*results.trials, *first_reruns]}) if is_full else results


def _merge_duplicate_reasons(reasons: Mapping[str, list[str]]) -> list[str]:
    """Merge identical reasons into one line that lists their axes."""
    axes_by_reason = defaultdict(list)
    for name, axis_reasons in reasons.items():
        for reason in axis_reasons:
            axes_by_reason[reason.removeprefix(f"{name}: ")].append(name)
    return [f"{', '.join(axis_names)}: {reason}" for reason, axis_names in axes_by_reason.items()]


def _find_calibration_problems(results: EvalResults) -> dict[str, str]:
    """Return a reason for each axis whose judge is below the kappa floor. These axes are inconclusive."""
    return {
        name: "its judge agrees with people at a kappa of "
        f"{format_below_floor(calibration.kappa or 0, calibration.floor)} "
        f"on {calibration.n} labels, below the floor of {calibration.floor:g}; "
        "`curation calibrate` shows the disagreements"
        for name, calibration in results.standings.items()
        if calibration.status == "below_floor"
    }


def _check_run_completeness(results: EvalResults, baseline: Baseline | None) -> Iterator[str]:
    """Yield the run-level reasons for an inconclusive verdict, which apply regardless of the axes' verdicts."""
    planned_count = len(results.cases) * results.repeat
    missing_count = planned_count - sum(
        trial.trajectory.ending != "not_run" or bool(trial.scores) for trial in results.trials
    )
    if not results.cases:
        yield "The set has no cases"
    elif missing_count > MAX_UNSCORED_FRACTION * planned_count + EPSILON:
        yield f"{missing_count:,} of {format_count(planned_count, 'trial')} never ran"
    if results.trials and all(trial.trajectory.ending in UNTESTED_STATUSES for trial in results.trials):
        yield "Replay could not test any case"
    if results.cases and not any(axis.gated for axis in results.axes):
        yield "No axis is gated"
    axis_names = {axis.name for axis in results.axes}
    baseline_axes = baseline.axes if baseline else {}
    if baseline and (results.is_subset or baseline.cases.keys() - results.cases.keys()):
        # An axis is not missing if it applied only to cases that this run lacks.
        scored_axes = {axis for name, case in baseline.cases.items() if name in results.cases for axis in case.scores}
        baseline_axes = {name: axis for name, axis in baseline_axes.items() if name in scored_axes}
    missing_axes = [name for name, axis in baseline_axes.items() if axis.gated and name not in axis_names]
    if missing_axes and not any(trial.trajectory.ending == "finished" for trial in results.trials):
        yield f"No trial finished, so these have no score: {', '.join(missing_axes)}"
    else:
        for name in missing_axes:
            yield f"{name}: the baseline gates on it, but this run lacks it; restore it or run `curation baseline`"


def _iter_baseline_notes(results: EvalResults, baseline: Baseline, evidence: Iterable[AxisEvidence]) -> Iterator[str]:
    digests = {name: case.digest for name, case in baseline.cases.items()}
    existing_names = results.cases.keys() - find_new_case_names(results, baseline)
    if results.cases and not existing_names:
        yield (
            "The baseline shares no case with this run, so the default floors apply. "
            "To gate on regressions, accept a run with `curation baseline`."
        )
    if changed_count := sum(digests[name] != results.cases[name].digest for name in existing_names):
        case_count_text = format_count(len(results.cases), "case")
        yield f"Changed since the baseline, so not compared: {changed_count:,} of {case_count_text}."
    if (removed_count := len(digests.keys() - results.cases.keys())) and not results.is_subset:
        yield f"This run lacks {format_count(removed_count, 'case')} of the baseline."
    has_snapshots = any(case.snapshots for case in baseline.cases.values())
    if not has_snapshots and any(trial.behavior and trial.behavior != Behavior() for trial in results.trials):
        yield (
            "The baseline holds no writes or output fields, so changes to them are not detected. "
            "Run `curation baseline` on an agent that you trust."
        )
    if tool_names := find_reclassified_tools(baseline, results.tool_effects):
        yield (
            f"Not compared, because the effect (read or write) changed since the baseline: {', '.join(tool_names)}. "
            "Run `curation baseline`."
        )
    if departures := list(find_departures_from_incorrect_runs(results, baseline)):
        yield (
            f"In {format_count(len(departures), 'case')}, the agent no longer repeats the production run that was "
            "rated incorrect or suspect. Check what it does now, then accept it with `curation baseline`."
        )
        for name, difference in departures:
            prompt = format_single_line(results.cases[name].prompt, 100)
            yield f'"{prompt}" ({name}) differs from the incorrect run: {difference}'
    axes_by_incompatibility = defaultdict(list)
    for axis_evidence in evidence:
        if axis_evidence.pairing.incompatibility:
            axes_by_incompatibility[axis_evidence.pairing.incompatibility].append(axis_evidence.axis.name)
    for incompatibility, names in axes_by_incompatibility.items():
        yield f"Not compared, because {incompatibility}: {format_single_line(', '.join(names), 300)}."
