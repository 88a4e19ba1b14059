"""Decide which cases to run again, and how often."""

from collections import Counter

from curation.evaluation.gate.baseline import Baseline
from curation.evaluation.gate.case_changes import CaseComparer
from curation.evaluation.gate.verdict import compare_cases, evaluate_gate
from curation.evaluation.results import EvalResults

MAX_RERUNS = 200
MAX_UNSCORED_RERUNS = 10
"""How far a case's unscored reruns may outnumber its scored ones."""
MIN_UNDECIDED_DROP = 0.04
MAX_UNDECIDED_P_VALUE = 0.6
MIN_UNDECIDED_CASES = 7
"""Fewer cases than this cannot make a drop significant."""


def plan_reruns(results: EvalResults, comparer: CaseComparer) -> dict[str, int]:
    """Return the number of trials to add in the next round, for each case that is neither confirmed nor cleared.

    Rounds grow by half, so a flaky case wastes few trials and a broken one needs few rounds. If an axis fell too little
    to be significant but too much to ignore, the first round reruns every case.
    """
    if not results.reruns and _has_undecided_drop(results, comparer.baseline):
        return dict.fromkeys(results.cases, 1)
    rerun_counts = Counter(trial.case for trial in results.reruns)
    planned_rerun_counts = {}
    for change in compare_cases(results, comparer):
        count, scored_count = rerun_counts[change.name], max(axis.reruns[1] for axis in change.axes)
        if change.status == "unconfirmed" and count < min(MAX_RERUNS, 2 * scored_count + MAX_UNSCORED_RERUNS):
            planned_rerun_counts[change.name] = max(1, count // 2)
    return planned_rerun_counts


def _has_undecided_drop(results: EvalResults, baseline: Baseline) -> bool:
    report = evaluate_gate(results, baseline)
    changes = (axis.baseline for axis in report.axes.values() if axis.baseline)
    return report.verdict != "fail" and any(
        change.change <= -MIN_UNDECIDED_DROP
        and len(change.regressed_cases) >= MIN_UNDECIDED_CASES
        and (change.p_value or 1) <= MAX_UNDECIDED_P_VALUE
        for change in changes
    )
