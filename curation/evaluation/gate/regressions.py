"""Pair a run with its baseline by case, and detect the axes that regressed."""

from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

from curation.evaluation.gate.baseline import Baseline
from curation.evaluation.gate.report import BaselineChange, RateDrop
from curation.evaluation.results import Axis, EvalResults
from curation.evaluation.statistics import (
    EPSILON,
    TrialCounts,
    compute_change_interval,
    compute_drop_p_values,
    compute_mean,
)

SIGNIFICANCE_LEVEL = 0.015
"""Below the documented 5% false positive rate, to allow for per-case confirmations and the drop-to-zero rule."""
ZERO_DROP_MIN_RATE = 0.75
"""The lowest baseline pass rate from which a drop to zero is a regression regardless of its p-value."""

PairedRates = dict[str, tuple[float, float]]
"""`(baseline, current)` pass rates by case name."""


@dataclass(frozen=True)
class BaselinePairing:
    """The baseline's trial counts on one axis, for the cases that are comparable with the current run."""

    baseline_counts: dict[str, TrialCounts] = field(default_factory=dict)
    new_cases: frozenset[str] = frozenset()
    """Cases of the current run that are new, changed or entirely unscored in the baseline."""
    incompatibility: str | None = None
    """Why the baseline is not comparable on this axis, or None if it is."""


@dataclass(frozen=True)
class Regression:
    """The paired pass rates of a regressed axis, and whether they count skipped trials as failures."""

    pairs: PairedRates
    counts_skips: bool


def pair_with_baseline(axis: Axis, results: EvalResults, baseline: Baseline) -> BaselinePairing:
    """Match the cases of `results` with those of `baseline` on `axis`, by name and digest."""
    if axis.name not in baseline.axes:
        return BaselinePairing(incompatibility="the baseline lacks this axis")
    if baseline.axes[axis.name].version != axis.version:
        return BaselinePairing(
            incompatibility=f"its {'rubric' if axis.kind == 'judge' else 'check'} changed since the baseline"
        )
    if axis.kind == "judge" and baseline.judge_model != results.judge_model:
        return BaselinePairing(incompatibility="the baseline had another judge model")
    baseline_counts, new_cases = {}, set()
    for name, case in results.cases.items():
        baseline_case = baseline.cases.get(name)
        if (
            baseline_case is None
            or baseline_case.digest != case.digest
            or baseline_case.scores.get(axis.name) == (0, 0, 0)
        ):
            new_cases.add(name)
        elif axis.name in baseline_case.scores:
            baseline_counts[name] = TrialCounts(*baseline_case.scores[axis.name])
    return BaselinePairing(baseline_counts, frozenset(new_cases))


def compute_paired_rates(
    baseline_counts_by_case: Mapping[str, TrialCounts],
    current_counts_by_case: Mapping[str, TrialCounts],
    *,
    count_skips: bool = False,
) -> PairedRates:
    """Return the paired pass rates of the cases that have scored trials in both runs.

    Args:
        baseline_counts_by_case: The baseline's trial counts by case name.
        current_counts_by_case: The current run's trial counts by case name.
        count_skips: Count skipped trials as failures.
    """
    pairs = {}
    for case, current_counts in current_counts_by_case.items():
        if baseline_counts := baseline_counts_by_case.get(case):
            baseline_trial_count, current_trial_count = (
                counts.scored + counts.skipped * count_skips for counts in (baseline_counts, current_counts)
            )
            if baseline_trial_count and current_trial_count:
                pairs[case] = baseline_counts.passed / baseline_trial_count, current_counts.passed / current_trial_count
    return pairs


def compute_mean_rates(pairs: Collection[tuple[float, float]]) -> tuple[float, float]:
    """Return the mean baseline rate and the mean current rate of `pairs`, which must not be empty."""
    return compute_mean([baseline_rate for baseline_rate, _ in pairs]), compute_mean(
        [current_rate for _, current_rate in pairs]
    )


def find_regressions(
    pairings: Mapping[str, BaselinePairing], counts_by_axis: Mapping[str, Mapping[str, TrialCounts]]
) -> tuple[dict[str, Regression], dict[str, float]]:
    """Test all axes jointly for a drop in pass rate.

    Each axis is tested a second time with skipped trials counted as failures. Otherwise small drops spread over many
    cheap checks, or a drop in an ungated check, could remove trials from a judged axis undetected.

    Args:
        pairings: The baseline pairing by axis name.
        counts_by_axis: The current trial counts of the axes to test, by axis name, then by case name.

    Returns:
        The regressions and the adjusted p-values of all tested axes, both by axis name.
    """
    series = {
        (axis, count_skips): compute_paired_rates(pairings[axis].baseline_counts, cases, count_skips=count_skips)
        for axis, cases in counts_by_axis.items()
        for count_skips in (False, True)
    }
    series = {key: pairs for key, pairs in series.items() if not key[1] or pairs != series[key[0], False]}
    p_values = compute_drop_p_values(
        {
            key: {case: current_rate - baseline_rate for case, (baseline_rate, current_rate) in pairs.items()}
            for key, pairs in series.items()
        }
    )
    regressed_keys = [
        key for key, pairs in series.items() if p_values[key] <= SIGNIFICANCE_LEVEL or _has_dropped_to_zero(pairs)
    ]
    # If an axis regressed without counting skips, the skips that it causes on later axes are not reported.
    regressed_keys = [(axis, count_skips) for axis, count_skips in regressed_keys if not count_skips] or regressed_keys
    regressions = {axis: Regression(series[axis, count_skips], count_skips) for axis, count_skips in regressed_keys}
    return regressions, {axis: p_values[axis, (axis, True) in regressed_keys] for axis in counts_by_axis}


def _has_dropped_to_zero(pairs: PairedRates) -> bool:
    """Return whether a high pass rate dropped to zero, which is not significant with fewer than five cases."""
    baseline_rate, current_rate = compute_mean_rates(pairs.values()) if pairs else (0, 0)
    return baseline_rate >= ZERO_DROP_MIN_RATE - EPSILON and current_rate == 0


def compute_baseline_change(
    pairs: PairedRates, results: EvalResults, p_value: float | None, *, has_regressed: bool
) -> BaselineChange:
    """Summarize how an axis changed from the baseline.

    Args:
        pairs: The paired pass rates by case name. Must not be empty.
        results: The current run, which provides each case's failure group and cluster.
        p_value: The adjusted p-value, or None if the axis was not tested.
        has_regressed: Whether the gate detected a regression on the axis.
    """
    groups, clusters = defaultdict(list), defaultdict(list)
    for case, pair in pairs.items():
        if group_id := results.get_group_id(case):
            groups[group_id].append(pair)
        if cluster := results.cases[case].cluster_id:
            clusters[cluster].append(pair)
    baseline_mean, current_mean = compute_mean_rates(pairs.values())
    lower_bound, upper_bound = compute_change_interval(
        [current_rate - baseline_rate for baseline_rate, current_rate in pairs.values()]
    )
    return BaselineChange(
        shared=len(pairs),
        before=baseline_mean,
        after=current_mean,
        change=current_mean - baseline_mean,
        low=lower_bound,
        high=upper_bound,
        p_value=p_value,
        regressed=has_regressed,
        regressed_cases=_find_rate_drops({case: [pair] for case, pair in pairs.items() if pair[1] < pair[0]}),
        regressed_groups=_find_rate_drops(groups),
        regressed_clusters=_find_rate_drops(clusters),
    )


def _find_rate_drops(groups: Mapping[str, list[tuple[float, float]]]) -> list[RateDrop]:
    """Return the groups whose pass rate decreased, sorted by the decrease times the case count, descending."""
    rates = ((name, *compute_mean_rates(pairs), len(pairs)) for name, pairs in groups.items())
    rate_drops = [
        RateDrop(name=name, before=baseline_rate, after=current_rate, cases=case_count)
        for name, baseline_rate, current_rate, case_count in rates
        if current_rate < baseline_rate - EPSILON
    ]
    return sorted(rate_drops, key=lambda drop: (round((drop.after - drop.before) * drop.cases, 9), drop.name))
