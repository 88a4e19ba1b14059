"""Classify the cases that the baseline lacks. Their only reference is their production run."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import get_args

from curation._internal.text import format_count
from curation.evaluation.behavior import describe_departure
from curation.evaluation.gate.baseline import Baseline
from curation.evaluation.gate.report import NewCase, NewCaseStatus
from curation.evaluation.results import UNTESTED_STATUSES, CaseSummary, EvalResults, Trial

MIN_CRASHED_CASES = 3


def find_new_case_names(results: EvalResults, baseline: Baseline) -> set[str]:
    """Return the cases of `results` that `baseline` lacks, or has with other inputs. A relabeled case is not new."""
    return {
        name
        for name, case in results.cases.items()
        if (baseline_case := baseline.cases.get(name)) is None
        or len({baseline_case.input_digest, case.input_digest} - {None}) > 1
    }


def classify_new_cases(results: EvalResults, baseline: Baseline) -> list[NewCase]:
    """Return the cases of `results` that are new since `baseline`, in the order of `NewCaseStatus`."""
    trials_by_case = defaultdict(list)
    for trial in results.trials:
        trials_by_case[trial.case].append(trial)
    new_cases = [
        _classify_case(name, results.cases[name], trials_by_case[name])
        for name in sorted(find_new_case_names(results, baseline))
    ]
    return sorted(new_cases, key=lambda case: get_args(NewCaseStatus).index(case.status))


def _classify_case(name: str, case: CaseSummary, trials: list[Trial]) -> NewCase:
    scores = [item for trial in trials for item in trial.scores.items()]
    endings = {trial.trajectory.ending for trial in trials}
    failed_axes = list(dict.fromkeys(axis for axis, score in scores if score.status == "failed"))
    differences = [
        describe_departure(case.recorded_behavior, trial)
        for trial in trials
        if case.recorded_behavior and trial.trajectory.ending == "finished"
    ]
    # A trial that passes the reviewer's expectations may differ from production.
    is_verified = not failed_axes and (
        case.expected_output is not None or any(score.reference == "review" for _, score in scores)
    )
    status: NewCaseStatus = "ready"
    if case.recorded_behavior and "finished" not in endings and endings & {"crashed", "timed_out"}:
        status = "crashed"
    elif differences and all(differences) and not is_verified:
        status = "differs"
    elif (
        not scores or endings & {"stopped", *UNTESTED_STATUSES} or any(score.status == "errored" for _, score in scores)
    ):
        status = "unscored"
    difference = differences[0] if status == "differs" else None
    return NewCase(name=name, status=status, failed_axes=failed_axes, difference=difference)


def check_new_cases(results: EvalResults, new_cases: Sequence[NewCase]) -> Iterator[str]:
    """Yield a reason for an inconclusive verdict if most `new_cases` that finished in production crash in `results`."""
    finished_count = sum(results.cases[case.name].recorded_behavior is not None for case in new_cases)
    crashed_count = sum(case.status == "crashed" for case in new_cases)
    if crashed_count >= MIN_CRASHED_CASES and 2 * crashed_count > finished_count:
        yield (
            f"{crashed_count:,} of {format_count(finished_count, 'new case')} that finished in production "
            "crashed or timed out"
        )
