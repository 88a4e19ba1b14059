"""Seeded simulations. With SIMULATION_SCALE=10 and `-s`, they print the measurements in benchmarks/README.md."""

import gzip
import json
import os
import random
from collections import defaultdict

import pytest

from curation.evaluation.gate.regressions import BaselinePairing, find_regressions
from curation.evaluation.statistics import (
    TrialCounts,
    compute_change_interval,
    compute_drop_p_values,
    compute_pass_at_k,
    compute_pass_hat_k,
    compute_percentile,
    compute_rate_interval,
)
from tests.support.paths import PUBLIC_DATA_DIRECTORY, requires_public_data

SIMULATION_SCALE = int(os.environ.get("SIMULATION_SCALE", "1"))

# Samplers of a case's pass probability, given the mean over cases.
POPULATIONS = {
    "alike": lambda rng, rate: rate,
    "varied": lambda rng, rate: rng.betavariate(2 * rate, 2 * (1 - rate)),
    "all or nothing": lambda rng, rate: float(rng.random() < rate),
}


def sample_trial_counts(rng, probability, repeat_count):
    return TrialCounts(sum(rng.random() < probability for _ in range(repeat_count)), repeat_count)


def simulate_regressions(rng, baseline_probabilities, current_probabilities, repeat_count):
    """Simulate two runs from pass probabilities by axis and case, and return the indexes of the regressed axes."""
    baseline_counts, current_counts = (
        {
            axis: {
                str(case): sample_trial_counts(rng, probability, repeat_count)
                for case, probability in enumerate(probabilities)
            }
            for axis, probabilities in enumerate(probabilities_by_axis)
        }
        for probabilities_by_axis in (baseline_probabilities, current_probabilities)
    )
    return set(
        find_regressions({axis: BaselinePairing(cases) for axis, cases in baseline_counts.items()}, current_counts)[0]
    )


@requires_public_data
def test_pass_hat_k_matches_published_tau_bench_values():
    rewards = defaultdict(list)
    for run in json.loads(
        gzip.decompress((PUBLIC_DATA_DIRECTORY / "runs/tau_bench/gpt-4o-airline.json.gz").read_bytes())
    ):
        rewards[run["task_id"]].append(run["reward"])
    case_counts = [TrialCounts(task_rewards.count(1.0), len(task_rewards)) for task_rewards in rewards.values()]
    assert {k: round(probability, 3) for k, probability in compute_pass_hat_k(case_counts).items()} == {
        1: 0.42,
        2: 0.273,
        3: 0.22,
        4: 0.2,
    }


def test_pass_k_uses_only_cases_with_k_scored_trials():
    case_counts = [TrialCounts(1, 3), TrialCounts(1, 1), TrialCounts(0, 0, skipped=3)]
    assert compute_pass_hat_k(case_counts) == pytest.approx({1: 2 / 3, 2: 0, 3: 0})
    assert compute_pass_at_k(case_counts) == pytest.approx({1: 2 / 3, 2: 2 / 3, 3: 1})


def test_single_repeat_gives_wilson_interval():
    assert compute_rate_interval([TrialCounts(1, 1)] * 8 + [TrialCounts(0, 1)] * 2) == pytest.approx(
        (0.4902, 0.9433), abs=1e-4
    )


@pytest.mark.parametrize("passing_count", [0, 3, 10])
def test_identical_repeats_do_not_narrow_interval(passing_count):
    single_repeat_counts, many_repeat_counts = (
        [TrialCounts(n, n)] * passing_count + [TrialCounts(0, n)] * (10 - passing_count) for n in (1, 20)
    )
    lower_bound, upper_bound = compute_rate_interval(many_repeat_counts)
    assert (lower_bound, upper_bound) == pytest.approx(compute_rate_interval(single_repeat_counts))
    assert 0 <= lower_bound <= passing_count / 10 <= upper_bound <= 1
    assert upper_bound - lower_bound > 0.25


@pytest.mark.parametrize("population", POPULATIONS)
@pytest.mark.parametrize("case_count", [10, 50, 300])
def test_rate_interval_has_95_percent_coverage(population, case_count):
    rng, coverage_flags = random.Random(1), []
    for rate in (0.5, 0.8, 0.95):
        for _ in range(150 * SIMULATION_SCALE):
            lower_bound, upper_bound = compute_rate_interval(
                [sample_trial_counts(rng, POPULATIONS[population](rng, rate), 3) for _ in range(case_count)]
            )
            coverage_flags.append(lower_bound <= rate <= upper_bound)
    print(f"coverage, {case_count} cases, {population}: {sum(coverage_flags) / len(coverage_flags):.3f}")
    assert 0.92 <= sum(coverage_flags) / len(coverage_flags) <= (0.98 if case_count == 300 else 1)


def test_change_interval_has_95_percent_coverage():
    rng, covered_count = random.Random(2), 0
    for _ in range(400):
        lower_bound, upper_bound = compute_change_interval(
            [
                sample_trial_counts(rng, 0.7, 3).pass_rate - sample_trial_counts(rng, 0.8, 3).pass_rate
                for _ in range(100)
            ]
        )
        covered_count += lower_bound <= -0.1 <= upper_bound
    assert 0.92 <= covered_count / 400 <= 0.99


def test_five_regressed_cases_are_significant_despite_constant_or_correlated_axes():
    changes = dict.fromkeys("abcde", -1.0)
    p_values = compute_drop_p_values(
        {"regressed": changes, "correlated": changes, "constant": dict.fromkeys("abcde", 0.0)}
    )
    assert p_values == {"regressed": 1 / 32, "correlated": 1 / 32, "constant": 1}


@pytest.mark.parametrize(("case_count", "repeat_count", "noisy_axis_count"), [(10, 1, 15), (30, 3, 5), (300, 3, 15)])
def test_familywise_false_positive_rate_is_within_5_percent(case_count, repeat_count, noisy_axis_count):
    rng, false_positive_count, run_count = random.Random(3), 0, (40 if case_count == 300 else 150) * SIMULATION_SCALE
    for _ in range(run_count):
        probabilities_by_axis = [
            [POPULATIONS["varied"](rng, 0.8) for _ in range(case_count)] for _ in range(noisy_axis_count)
        ]
        probabilities_by_axis += [[1.0] * case_count] * (20 - noisy_axis_count)
        false_positive_count += bool(
            simulate_regressions(rng, probabilities_by_axis, probabilities_by_axis, repeat_count)
        )
    print(
        f"false alarms, {case_count} cases x {repeat_count}, {noisy_axis_count} of 20 axes vary: "
        f"{false_positive_count} of {run_count}"
    )
    assert false_positive_count / run_count <= 0.05 + 2 * (0.05 * 0.95 / run_count) ** 0.5


@pytest.mark.parametrize(("population", "rate"), [("alike", 0.8), ("alike", 0.55), ("varied", 0.8)])
def test_ten_point_drop_on_300_cases_is_detected_with_80_percent_power(population, rate):
    rng, detection_count, run_count = random.Random(4), 0, 20 * SIMULATION_SCALE
    for _ in range(run_count):
        baseline_probabilities = [[POPULATIONS[population](rng, rate) for _ in range(300)] for _ in range(15)]
        current_probabilities = [
            [probability * (rate - 0.1) / rate for probability in baseline_probabilities[0]],
            *baseline_probabilities[1:],
        ]
        detection_count += 0 in simulate_regressions(rng, baseline_probabilities, current_probabilities, 3)
    print(f"power, {population} at {rate}, 15 axes vary: {detection_count} of {run_count}")
    assert detection_count / run_count >= 0.8


def test_percentiles_interpolate():
    assert [compute_percentile(values, 0.5) for values in ([], [7], [4, 1, 2, 3])] == [None, 7, 2.5]
