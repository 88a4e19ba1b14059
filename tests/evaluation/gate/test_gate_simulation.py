"""Seeded simulations of the gate with its reruns, on 300 cases.

With SIMULATION_SCALE=20 and `-s`, they print the measurements in benchmarks/README.md.
"""

import gzip
import json
import os
import random
from collections import Counter, defaultdict
from functools import cache

import pytest

from curation.evaluation.gate.baseline import build_baseline
from curation.evaluation.gate.case_changes import CaseComparer
from curation.evaluation.gate.reruns import plan_reruns
from curation.evaluation.gate.verdict import evaluate_gate
from curation.evaluation.results import Score, Trajectory, Trial
from tests.support.paths import PUBLIC_DATA_DIRECTORY, requires_public_data
from tests.support.results import build_results

CASE_COUNT = 300
RUN_COUNT = 15 * int(os.environ.get("SIMULATION_SCALE", "1"))
FINISHED = Trajectory(ending="finished")
SCORES = Score(status="failed"), Score(status="passed")
POPULATIONS = [0.0, 0.1, 0.4, pytest.param("tau", marks=requires_public_data)]


@cache
def load_tau_rates():
    rewards = defaultdict(list)
    for path in sorted((PUBLIC_DATA_DIRECTORY / "runs/tau_trials").glob("*.jsonl.gz")):
        for record in map(json.loads, gzip.decompress(path.read_bytes()).splitlines()):
            rewards[path.name, record["task_id"]].append(record["reward"] == 1)
    return [sum(outcomes) / len(outcomes) for outcomes in rewards.values()]


def sample_probabilities(rng, population):
    """A number is the share of flaky cases, whose pass probabilities are uniform."""
    if population == "tau":
        return rng.choices(load_tau_rates(), k=CASE_COUNT)
    flaky_count = round(population * CASE_COUNT)
    return [rng.random() for _ in range(flaky_count)] + [1.0] * (CASE_COUNT - flaky_count)


def simulate_gate(rng, baseline_probabilities, current_probabilities, baseline_repeat):
    """Return the report and the trial count, given pass probabilities by axis name and case index."""

    def run_trial(probabilities, name, repeat):
        index = int(name.removeprefix("case-"))
        scores = {axis: SCORES[rng.random() < values[index]] for axis, values in probabilities.items()}
        return Trial(case=name, repeat=repeat, trajectory=FINISHED, scores=scores)

    def run_set(probabilities, repeat):
        template = build_template(tuple(probabilities))
        trials = [run_trial(probabilities, name, index) for name in template.cases for index in range(repeat)]
        return template.model_copy(update={"trials": trials, "repeat": repeat})

    baseline, results = (
        build_baseline(run_set(baseline_probabilities, baseline_repeat)),
        run_set(current_probabilities, 1),
    )
    comparer = CaseComparer(baseline)
    while counts := plan_reruns(results, comparer):
        rerun_counts = Counter(trial.case for trial in results.reruns)
        keys = ((name, 1 + rerun_counts[name] + index) for name, count in counts.items() for index in range(count))
        results = results.model_copy(
            update={"reruns": [*results.reruns, *(run_trial(current_probabilities, *key) for key in keys)]}
        )
    return evaluate_gate(results, baseline), len(results.trials) + len(results.reruns)


@cache
def build_template(axis_names):
    return build_results(**dict.fromkeys(axis_names, "P " * CASE_COUNT))


def compute_sampling_margin(rate):
    return 2 * (rate * (1 - rate) / RUN_COUNT) ** 0.5


@pytest.mark.parametrize("baseline_repeat", [1, 3])
@pytest.mark.parametrize("population", POPULATIONS)
def test_unchanged_agent_fails_at_most_5_percent_of_runs(population, baseline_repeat):
    rng, verdicts, trial_counts = random.Random(1), Counter(), []
    for _ in range(RUN_COUNT):
        probabilities = {"a": sample_probabilities(rng, population)}
        report, trial_count = simulate_gate(rng, probabilities, probabilities, baseline_repeat)
        verdicts[report.verdict] += 1
        trial_counts.append(trial_count)
    mean_count = sum(trial_counts) / RUN_COUNT
    print(
        f"unchanged, {population} x {baseline_repeat}: {dict(verdicts)}, {mean_count:.0f} trials, max "
        f"{max(trial_counts)}"
    )
    assert 1 - verdicts["pass"] / RUN_COUNT <= 0.05 + compute_sampling_margin(0.05)
    assert population != 0.1 or mean_count <= 400


@pytest.mark.parametrize("population", POPULATIONS)
def test_one_broken_stable_case_is_confirmed(population):
    rng, confirmed_count, trial_counts = random.Random(2), 0, []
    for _ in range(RUN_COUNT):
        baseline_probabilities = sample_probabilities(rng, population)
        index = baseline_probabilities.index(1.0)
        current_probabilities = [*baseline_probabilities[:index], 0.0, *baseline_probabilities[index + 1 :]]
        report, trial_count = simulate_gate(rng, {"a": baseline_probabilities}, {"a": current_probabilities}, 3)
        statuses = {change.name: change.status for change in report.cases}
        confirmed_count += report.verdict == "fail" and statuses[f"case-{index}"] == "regressed"
        trial_counts.append(trial_count)
    print(f"one broken, {population}: {confirmed_count} of {RUN_COUNT}, {sum(trial_counts) / RUN_COUNT:.0f} trials")
    assert confirmed_count / RUN_COUNT >= 0.95


@pytest.mark.parametrize("population", POPULATIONS)
def test_ten_point_drop_on_one_of_five_axes_is_detected(population):
    """The drop is spread over all cases, so that none breaks outright."""
    rng, detection_count = random.Random(3), 0
    for _ in range(RUN_COUNT):
        baseline_probabilities = {axis: sample_probabilities(rng, population) for axis in "abcde"}
        factor = 1 - 0.1 * CASE_COUNT / sum(baseline_probabilities["a"])
        report, _ = simulate_gate(
            rng,
            baseline_probabilities,
            baseline_probabilities | {"a": [factor * value for value in baseline_probabilities["a"]]},
            3,
        )
        detection_count += report.axes["a"].verdict == "fail"
    print(f"10-point drop, {population}: {detection_count} of {RUN_COUNT}")
    assert detection_count / RUN_COUNT >= 0.9 - compute_sampling_margin(0.9)
