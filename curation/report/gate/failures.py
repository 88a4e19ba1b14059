"""Explain why a trial failed an axis: the reason, and the expected value beside the actual one."""

from dataclasses import dataclass
from typing import Any

from curation.evaluation.gate.report import AxisReport
from curation.evaluation.results import Behavior, EvalResults, Score, Trial
from curation.report.gate.diff import Difference, diff_calls, diff_fields, diff_values, format_json_line
from curation.report.gate.redaction import format_redacted_line

MAX_REASON_CHARS = 1_500
MAX_DIFFERENCES = 10
BASELINE_LABEL = "the baseline's behavior"
LABEL_BY_REFERENCE = {
    "review": "the reviewer's expected calls",
    "recording": "the recorded run, which was rated correct",
    "approval": "the call that was approved in production",
    "baseline": BASELINE_LABEL,
}


@dataclass(frozen=True)
class Comparison:
    """The first `MAX_DIFFERENCES` differences between a trial and the reference that `label` describes."""

    label: str
    differences: list[Difference]
    omitted_count: int


@dataclass(frozen=True)
class Failure:
    """One trial's result on one axis that it did not pass. All text is redacted."""

    outcome: str
    """`failed`, `changed`, `stopped`, `unscored` or `skipped`."""
    reason: str
    comparison: Comparison | None


def explain_failure(results: EvalResults, trial: Trial, axis_name: str, baseline: Behavior | None = None) -> Failure:
    """Explain why a trial did not pass an axis.

    Args:
        results: The evaluation run.
        trial: The trial.
        axis_name: An axis on which `trial` has a score.
        baseline: What the case did in the baseline, if known.
    """
    score, trajectory = trial.scores[axis_name], trial.trajectory
    reason = format_redacted_line(score.reason or trajectory.error or "", MAX_REASON_CHARS)
    if score.status == "failed":
        if comparison := _compare_score_values(score):
            # With a reference, the reason only summarizes the same diff.
            return Failure(get_outcome(score), "" if score.reference else reason, comparison)
        return Failure(get_outcome(score), reason, _compare_with_case(results, trial, axis_name, baseline))
    return explain_stop(trial) if trajectory.unanswered_call else Failure(get_outcome(score), reason, None)


def explain_stop(trial: Trial) -> Failure:
    """Describe the tool call at which `trial` stopped."""
    if call := trial.trajectory.unanswered_call:
        reason = f"no answer for {format_redacted_line(call.name, 60)} with {format_json_line(call.arguments)}"
    else:
        reason = format_redacted_line(trial.trajectory.error or "", MAX_REASON_CHARS)
    return Failure("stopped", reason, None)


def get_outcome(score: Score) -> str:
    """Return the word for the status of `score`. A difference from the baseline is a change, which may be intended."""
    if score.status == "failed" and score.reference == "baseline":
        return "changed"
    return "unscored" if score.status == "errored" else score.status


def get_failed_trials(results: EvalResults, name: str, axis: AxisReport) -> list[Trial]:
    """Return each case's first trial in `results` that failed the axis `name`.

    Cases that regressed in the axis's report `axis` come first.
    """
    first_trial_by_case: dict[str, Trial] = {}
    for trial in results.trials:
        if name in trial.scores and trial.scores[name].status == "failed":
            first_trial_by_case.setdefault(trial.case, trial)
    rank_by_case = {
        drop.name: index for index, drop in enumerate(axis.baseline.regressed_cases if axis.baseline else [])
    }
    return sorted(first_trial_by_case.values(), key=lambda trial: rank_by_case.get(trial.case, len(rank_by_case)))


def has_simulated_answer(trial: Trial) -> bool:
    """Return whether the simulator answered any tool call of `trial`."""
    return any(call.answered_by == "simulator" for call in trial.trajectory.calls)


def _compare_score_values(score: Score) -> Comparison | None:
    if score.expected is None and score.actual is None:
        return None
    if score.reference is None:
        return _build_comparison("the case's expected value", diff_values(score.expected, score.actual))
    diff = diff_calls if _is_call_list(score.expected) and _is_call_list(score.actual) else diff_fields
    differences = diff(score.expected, score.actual) or diff_values(score.expected, score.actual)
    return _build_comparison(LABEL_BY_REFERENCE[score.reference], differences)


def _is_call_list(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(item, dict) and "name" in item for item in value)


def _compare_with_case(
    results: EvalResults, trial: Trial, axis_name: str, baseline: Behavior | None
) -> Comparison | None:
    """Compare `trial` with the most reliable reference from which it differs."""
    case, output = results.cases.get(trial.case), trial.trajectory.output
    if case is None:
        return None
    labeled_output = output
    if isinstance(case.expected_output, dict) and isinstance(output, dict):  # other fields are not compared
        labeled_output = {name: value for name, value in output.items() if name in case.expected_output}
    if case.expected_output is not None and (differences := diff_values(case.expected_output, labeled_output)):
        return _build_comparison("the reviewer's expected output", differences)
    if baseline and (differences := _diff_behaviors(baseline, trial.behavior or Behavior())):
        return _build_comparison(BASELINE_LABEL, differences)
    # Production's wording says nothing about a deterministic check.
    is_judged = any(axis.name == axis_name and axis.kind == "judge" for axis in results.axes)
    if is_judged and case.expected_output is None and case.recorded_output is not None:
        return _build_comparison("production's output, which may be wrong", diff_values(case.recorded_output, output))
    return None


def _diff_behaviors(expected: Behavior, actual: Behavior) -> list[Difference]:
    expected_calls, actual_calls = (
        [write.model_dump() for write in behavior.writes] for behavior in (expected, actual)
    )
    return diff_calls(expected_calls, actual_calls) + diff_fields(
        {"output": expected.output}, {"output": actual.output}
    )


def _build_comparison(label: str, differences: list[Difference]) -> Comparison | None:
    if not differences:
        return None
    return Comparison(label, differences[:MAX_DIFFERENCES], len(differences[MAX_DIFFERENCES:]))
