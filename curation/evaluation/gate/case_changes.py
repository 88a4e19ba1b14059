"""Compare each case with the baseline, and decide whether a case that failed is broken or only flaky.

A case is a candidate if it always passed an axis in the baseline and has never passed it since. One pass clears it.
It is confirmed once a flaky case is unlikely to have failed that often, given the estimated number of flaky cases.
"""

import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import get_args

from curation.evaluation.behavior import OUTPUT_FIELDS
from curation.evaluation.gate.baseline import Baseline
from curation.evaluation.gate.regressions import pair_with_baseline
from curation.evaluation.gate.report import AxisChange, CaseChange, CaseStatus
from curation.evaluation.gate.snapshots import add_snapshot_counts, find_snapshots
from curation.evaluation.results import EvalResults, Trial
from curation.evaluation.statistics import TrialCounts
from curation.sets.json_values import encode_sorted

FALSE_CONFIRMATION_RATE = 0.01
"""The share of runs of an unchanged agent in which a case may be confirmed."""
PRIOR_FLAKY_CASES = 2
"""Added to the estimate, because a few flaky cases can all go unnoticed."""
MIN_FAILURES = 3
ANSWERED = "answered"
"""A pseudo-axis, which a trial fails by stopping at a call that no source could answer."""


@dataclass(frozen=True)
class _Comparison:
    change: AxisChange
    is_snapshot: bool = False
    is_nondeterministic: bool = False
    """Whether every trial gave another output, so that the baseline's single one was chance too."""

    @property
    def pass_count(self) -> int:
        return self.change.after[0] + self.change.reruns[0]

    @property
    def failure_count(self) -> int:
        return self.change.after[1] + self.change.reruns[1] - self.pass_count

    @property
    def is_candidate(self) -> bool:
        passed_count, scored_count = self.change.before
        return (
            passed_count == scored_count
            and not self.pass_count
            and self.failure_count > 0
            and not self.is_nondeterministic
        )

    @property
    def rate_change(self) -> float:
        (baseline_passed_count, baseline_scored_count), (passed_count, scored_count) = (
            self.change.before,
            self.change.after,
        )
        return passed_count / scored_count - baseline_passed_count / baseline_scored_count if scored_count else 0.0

    @property
    def probability_if_flaky(self) -> float:
        """The probability of the baseline's passes and then these failures, if the pass rate is uniform on [0, 1]."""
        baseline_pass_count, failure_count = self.change.before[1], self.failure_count
        return 1 / (
            (baseline_pass_count + failure_count + 1)
            * math.comb(baseline_pass_count + failure_count, baseline_pass_count)
        )

    @property
    def flaky_weight(self) -> float:
        """If the case has shown that it is flaky, the reciprocal of the probability that a flaky case does so."""
        (passed_count, scored_count), planned_count = self.change.before, max(self.change.after[1], 1)
        if 0 < passed_count < scored_count or (passed_count == scored_count and self.pass_count and self.failure_count):
            return 1 / (1 - 1 / (scored_count + 1) - 1 / (scored_count + planned_count + 1))
        return 0.0


class CaseComparer:
    """Compares the cases of one evaluation with a baseline. After a round of reruns, only their cases are recounted."""

    def __init__(self, baseline: Baseline) -> None:
        """Compare with `baseline`."""
        self.baseline = baseline
        self._inputs: object = None
        self._reruns: dict[str, list[Trial]] = {}
        self._comparisons: dict[str, list[_Comparison]] = {}
        self._stop_comparisons: dict[str, list[_Comparison]] = {}

    def find_changes(self, results: EvalResults, axis_names: Collection[str]) -> list[CaseChange]:
        """Return the cases of `results` that did worse or better than in the baseline on `axis_names`, worst first."""
        self._update_comparisons(results, axis_names)
        confirmed_cases, confirmed_stops = map(_confirm_candidates, (self._comparisons, self._stop_comparisons))
        changes = []
        for name, case in results.cases.items():
            status, comparisons = _classify_case(self._comparisons.get(name, []), is_confirmed=name in confirmed_cases)
            stop_comparisons = self._stop_comparisons.get(name, [])
            if status in (None, "flaky", "improved") and any(item.is_candidate for item in stop_comparisons):
                status, comparisons = "unanswered" if name in confirmed_stops else "unconfirmed", stop_comparisons
            if status:
                behavior = next((snapshot.behavior for snapshot in find_snapshots(self.baseline, name, case)), None)
                axes = [comparison.change for comparison in comparisons]
                changes.append(CaseChange(name=name, status=status, axes=axes, baseline_behavior=behavior))
        return sorted(changes, key=lambda change: get_args(CaseStatus).index(change.status))

    def _update_comparisons(self, results: EvalResults, axis_names: Collection[str]) -> None:
        inputs, reruns = (results.cases, results.trials, results.axes, axis_names), _group_by_case(results.reruns)
        if inputs == self._inputs:  # compares by identity first
            names = {name for name in (*reruns, *self._reruns) if reruns.get(name) != self._reruns.get(name)}
        else:
            names, self._comparisons, self._stop_comparisons = set(results.cases), {}, {}
        self._inputs, self._reruns = inputs, dict(reruns)
        results = results.model_copy(
            update={
                "cases": {name: case for name, case in results.cases.items() if name in names},
                "trials": [trial for trial in results.trials if trial.case in names],
                "reruns": [trial for trial in results.reruns if trial.case in names],
            }
        )
        trials, counted_baseline = _group_by_case(results.trials), add_snapshot_counts(self.baseline, results)
        comparisons: dict[str, list[_Comparison]] = {name: [] for name in results.cases}
        for axis in (axis for axis in results.axes if axis.name in axis_names):
            for name, counts in pair_with_baseline(axis, results, counted_baseline).baseline_counts.items():
                if counts.scored and not _has_only_passes(axis.name, counts, (*trials[name], *reruns[name])):
                    comparisons[name].append(_compare_on_axis(axis.name, counts[:2], trials[name], reruns[name]))
        self._comparisons |= comparisons
        self._stop_comparisons |= dict(_compare_stops(results, self.baseline, trials, reruns))


def _has_only_passes(axis: str, baseline_counts: TrialCounts, trials: Iterable[Trial]) -> bool:
    """Such a comparison, which is the usual one, shows neither a change nor flakiness."""
    return baseline_counts.passed == baseline_counts.scored and not any(
        (score := trial.scores.get(axis)) and score.status == "failed" for trial in trials
    )


def _classify_case(
    comparisons: list[_Comparison], *, is_confirmed: bool
) -> tuple[CaseStatus | None, list[_Comparison]]:
    if not comparisons:
        return None, []
    if candidates := [comparison for comparison in comparisons if comparison.is_candidate]:
        if not is_confirmed:
            return "unconfirmed", candidates
        return "changed" if all(comparison.is_snapshot for comparison in candidates) else "regressed", candidates
    if decreased_comparisons := [comparison for comparison in comparisons if comparison.rate_change < 0]:
        return "flaky", decreased_comparisons
    increased_comparisons = [
        comparison for comparison in comparisons if comparison.rate_change > 0 and not comparison.is_snapshot
    ]
    return "improved" if increased_comparisons else None, increased_comparisons


def _confirm_candidates(comparisons: Mapping[str, list[_Comparison]]) -> set[str]:
    """Return the candidates that the Benjamini-Hochberg procedure confirms, so that many need fewer reruns than one."""
    flaky_count = PRIOR_FLAKY_CASES + sum(
        # Axes that fail together, as on a crash, count once.
        sum({(item.change.before, item.change.after, item.change.reruns): item.flaky_weight for item in items}.values())
        for items in comparisons.values()
        if items
    )
    expected_counts = {
        name: flaky_count * min(flaky_probabilities)
        for name, items in comparisons.items()
        if (
            flaky_probabilities := [
                item.probability_if_flaky for item in items if item.is_candidate and item.failure_count >= MIN_FAILURES
            ]
        )
    }
    names = sorted(expected_counts, key=expected_counts.__getitem__)
    ranks = (rank for rank, name in enumerate(names, 1) if expected_counts[name] <= FALSE_CONFIRMATION_RATE * rank)
    return set(names[: max(ranks, default=0)])


def _compare_on_axis(
    axis: str, baseline_counts: tuple[int, int], trials: list[Trial], reruns: list[Trial]
) -> _Comparison:
    planned_scores, rerun_scores = (
        [score for trial in group if (score := trial.scores.get(axis)) and score.status in ("passed", "failed")]
        for group in (trials, reruns)
    )
    current_counts, rerun_counts = (
        _count_outcomes(s.status == "passed" for s in scores) for scores in (planned_scores, rerun_scores)
    )
    scores = planned_scores + rerun_scores
    is_nondeterministic = (
        axis == OUTPUT_FIELDS
        and baseline_counts[1] == 1
        and len({encode_sorted(score.actual) for score in scores}) >= MIN_FAILURES
    )
    change = AxisChange(axis=axis, before=baseline_counts, after=current_counts, reruns=rerun_counts)
    return _Comparison(change, any(score.reference == "baseline" for score in scores), is_nondeterministic)


def _compare_stops(
    results: EvalResults, baseline: Baseline, trials: Mapping[str, list[Trial]], reruns: Mapping[str, list[Trial]]
) -> Iterator[tuple[str, list[_Comparison]]]:
    for name, case in results.cases.items():
        if (baseline_case := baseline.cases.get(name)) and baseline_case.digest == case.digest:
            answered_count = baseline_case.scores.get("finished", (0, 0))[1]
            endings = ([trial.trajectory.ending for trial in group[name]] for group in (trials, reruns))
            current_counts, rerun_counts = (
                _count_outcomes(ending != "stopped" for ending in group if ending not in ("outage", "not_run"))
                for group in endings
            )
            has_stopped = baseline_case.stopped or any(
                answered < total for answered, total in (current_counts, rerun_counts)
            )
            if answered_count and has_stopped:
                baseline_counts = answered_count, answered_count + baseline_case.stopped
                yield (
                    name,
                    [
                        _Comparison(
                            AxisChange(axis=ANSWERED, before=baseline_counts, after=current_counts, reruns=rerun_counts)
                        )
                    ],
                )


def _count_outcomes(outcomes: Iterable[bool]) -> tuple[int, int]:
    values = list(outcomes)
    return sum(values), len(values)


def _group_by_case(trials: Iterable[Trial]) -> dict[str, list[Trial]]:
    groups = defaultdict(list)
    for trial in trials:
        groups[trial.case].append(trial)
    return groups
