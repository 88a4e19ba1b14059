"""Pass rates, confidence intervals and the regression test.

The sampling unit is the case, because repeats of one case are not independent.
"""

import math
import random
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

Z_95 = 1.959964
MAX_PERMUTATIONS = 4096
EPSILON = 1e-9


class TrialCounts(NamedTuple):
    """Trial counts of one case on one axis."""

    passed: int
    scored: int
    skipped: int = 0
    unscored: int = 0

    @property
    def pass_rate(self) -> float:
        """`passed / scored`. Raises `ZeroDivisionError` if no trial was scored."""
        return self.passed / self.scored


def compute_mean(values: Collection[float]) -> float:
    """Return the arithmetic mean of `values`, which must not be empty."""
    return math.fsum(values) / len(values)


def compute_percentile(values: Collection[float], quantile: float) -> float | None:
    """Return the linearly interpolated `quantile` (0 to 1) of `values`, or None if `values` is empty."""
    if not values:
        return None
    sorted_values, rank = sorted(values), quantile * (len(values) - 1)
    lower_value, upper_value = sorted_values[math.floor(rank)], sorted_values[math.ceil(rank)]
    return lower_value + (upper_value - lower_value) * (rank % 1)


def compute_pass_rate(case_counts: Collection[TrialCounts]) -> float | None:
    """Return the mean of the per-case pass rates in `case_counts`, or None if no trial was scored."""
    case_rates = [counts.pass_rate for counts in case_counts if counts.scored]
    return compute_mean(case_rates) if case_rates else None


def compute_rate_interval(case_counts: Collection[TrialCounts]) -> tuple[float, float]:
    """Return the 95% Wilson interval of the pass rate. `case_counts` must include a scored trial.

    `effective_sample_size = case_count / variance_ratio`, capped at the trial count.
    """
    case_rates = [counts.pass_rate for counts in case_counts if counts.scored]
    rate, case_count = compute_mean(case_rates), len(case_rates)
    # Adding 1 to both terms shrinks the ratio toward 1, which treats a case's repeats as perfectly correlated.
    variance_ratio = (math.fsum((case_rate - rate) ** 2 for case_rate in case_rates) + 1) / (
        case_count * rate * (1 - rate) + 1
    )
    effective_sample_size = min(case_count / variance_ratio, sum(counts.scored for counts in case_counts))
    center = rate + Z_95**2 / (2 * effective_sample_size)
    half_width = Z_95 * math.sqrt(rate * (1 - rate) / effective_sample_size + (Z_95 / (2 * effective_sample_size)) ** 2)
    lower_bound, upper_bound = (
        (center + sign * half_width) / (1 + Z_95**2 / effective_sample_size) for sign in (-1, 1)
    )
    return lower_bound if rate > 0 else 0.0, upper_bound if rate < 1 else 1.0


def compute_change_interval(changes: Collection[float]) -> tuple[float, float]:
    """Return the 95% confidence interval of the mean of `changes`, the paired per-case differences.

    Pseudo-observations of -1 and +1 keep the interval from collapsing when few cases changed.
    """
    padded_changes = [*changes, -1.0, 1.0]
    center, observed_mean = compute_mean(padded_changes), compute_mean(changes)
    half_width = Z_95 * math.sqrt(math.fsum((change - center) ** 2 for change in padded_changes)) / len(padded_changes)
    return max(min(center - half_width, observed_mean), -1.0), min(max(center + half_width, observed_mean), 1.0)


def compute_pass_hat_k(case_counts: Collection[TrialCounts]) -> dict[int, float]:
    """Return pass^k by k: the probability that all k trials pass, over the `case_counts` with at least k scored."""
    return _compute_all_success_probabilities(Counter((counts.passed, counts.scored) for counts in case_counts))


def compute_pass_at_k(case_counts: Collection[TrialCounts]) -> dict[int, float]:
    """Return pass@k by k: the probability that any of k trials passes, over `case_counts` with at least k scored."""
    all_fail_probabilities = _compute_all_success_probabilities(
        Counter((counts.scored - counts.passed, counts.scored) for counts in case_counts)
    )
    return {k: 1 - probability for k, probability in all_fail_probabilities.items()}


def _compute_all_success_probabilities(histogram: Counter[tuple[int, int]]) -> dict[int, float]:
    """Return, by k, the probability that k trials drawn without replacement are all successes.

    `histogram` maps `(success_count, trial_count)` to a number of cases.
    """
    probabilities = {}
    for k in range(1, max((trial_count for _, trial_count in histogram), default=0) + 1):
        weighted_probabilities = [
            (math.comb(success_count, k) / math.comb(trial_count, k), case_count)
            for (success_count, trial_count), case_count in histogram.items()
            if trial_count >= k
        ]
        probabilities[k] = math.fsum(
            probability * case_count for probability, case_count in weighted_probabilities
        ) / sum(case_count for _, case_count in weighted_probabilities)
    return probabilities


def compute_drop_p_values[Key](changes: Mapping[Key, Mapping[str, float]]) -> dict[Key, float]:
    """Return a one-sided p-value for a decrease in each series, adjusted for multiple comparisons.

    This is a paired sign-flip permutation test: for an unchanged agent, a case's two runs are exchangeable. Each
    permutation applies to all series at once (Westfall-Young step-down), so constant or correlated series do not reduce
    power.

    Args:
        changes: For each series, the change in pass rate by case name.
    """
    changed_cases = sorted({case for series in changes.values() for case, change in series.items() if change})
    case_bits = {case: 1 << index for index, case in enumerate(changed_cases)}
    # A permutation is a bit mask of the cases to flip. The first is 0, which gives the observed statistic.
    permutations: Sequence[int]
    if 1 << len(changed_cases) <= MAX_PERMUTATIONS:
        permutations = range(1 << len(changed_cases))
    else:
        get_random_bits = random.Random(0).getrandbits
        permutations = [0, *(get_random_bits(len(changed_cases)) for _ in range(MAX_PERMUTATIONS - 1))]
    permuted_drops_by_key = {
        key: _compute_permuted_drops(series, case_bits, permutations)
        for key, series in changes.items()
        if any(series.values())
    }

    sorted_keys = sorted(permuted_drops_by_key, key=lambda key: permuted_drops_by_key[key][0])
    max_drops, p_values = [-math.inf] * len(permutations), []
    for key in sorted_keys:
        max_drops = [
            left if left > right else right for left, right in zip(max_drops, permuted_drops_by_key[key], strict=True)
        ]
        observed_drop = permuted_drops_by_key[key][0] - EPSILON
        p_values.append(sum(drop >= observed_drop for drop in max_drops) / len(permutations))
    return dict.fromkeys(changes, 1.0) | {key: max(p_values[rank:]) for rank, key in enumerate(sorted_keys)}


def _compute_permuted_drops(
    series: Mapping[str, float], case_bits: Mapping[str, int], permutations: Sequence[int]
) -> list[float]:
    """Return the standardized decrease of `series` under each permutation.

    Cases with equal absolute change are summed with one population count.
    """
    masks_by_magnitude: dict[float, int] = defaultdict(int)
    decreased_mask = 0
    for case, change in series.items():
        if change:
            masks_by_magnitude[round(abs(change), 12)] |= case_bits[case]
            decreased_mask |= case_bits[case] if change < 0 else 0
    norm = math.hypot(*series.values())
    permuted_drops = [-math.fsum(map(abs, series.values())) / norm] * len(permutations)
    decreased_masks = [permutation ^ decreased_mask for permutation in permutations]
    for magnitude, case_mask in masks_by_magnitude.items():
        step = 2 * magnitude / norm
        permuted_drops = [
            drop + step * (mask & case_mask).bit_count()
            for drop, mask in zip(permuted_drops, decreased_masks, strict=True)
        ]
    return permuted_drops
