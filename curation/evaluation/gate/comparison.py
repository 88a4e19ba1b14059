"""Compare evaluation runs on pass rate, cost and latency, for model selection."""

from collections.abc import Sequence

from curation._internal.tables import Table, format_dollars
from curation._internal.text import format_count, format_single_line
from curation.errors import CurationError
from curation.evaluation.gate.baseline import compute_cost_and_latency, count_trials
from curation.evaluation.results import EvalResults
from curation.evaluation.statistics import TrialCounts, compute_pass_rate, compute_rate_interval


def build_comparison_table(runs: Sequence[EvalResults]) -> Table:
    """Return a table with one column for each of `runs`, computed on the cases that all of them share.

    Raises:
        CurationError: If there are fewer than two runs, or they share no case.
    """
    if len(runs) < 2:
        raise CurationError("A comparison needs at least two runs. Pass two results files that `curation eval` saved.")
    identities = [{(name, case.digest) for name, case in run.cases.items()} for run in runs]
    shared_cases = {name for name, _ in set.intersection(*identities)}
    if not shared_cases:
        set_names = " and ".join(dict.fromkeys(run.set for run in runs))
        raise CurationError(
            f"The runs of {set_names} share no case. Evaluate each model on the same version of one set."
        )

    counts_by_run = [count_trials(run) for run in runs]
    rows: list[list[object]] = []
    for name in dict.fromkeys(axis.name for run in runs for axis in run.axes):
        scorers = {
            (axis_definition.version, axis_definition.kind == "judge" and run.judge_model)
            for run in runs
            for axis_definition in run.axes
            if axis_definition.name == name
        }
        cells = [
            _format_rate([counts for case, counts in run_counts.get(name, {}).items() if case in shared_cases])
            for run_counts in counts_by_run
        ]
        rows.append([name if len(scorers) == 1 else f"{name} (scored differently)", *cells])
    metrics_by_run = [
        compute_cost_and_latency(trial for trial in run.trials if trial.case in shared_cases) for run in runs
    ]
    rows.append(["Cost per trial", *(format_dollars(metrics.cost_usd) for metrics in metrics_by_run)])
    rows.append(["Median latency", *(_format_seconds(metrics.median_s) for metrics in metrics_by_run)])
    rows.append(["95th percentile latency", *(_format_seconds(metrics.p95_s) for metrics in metrics_by_run)])

    labels = [format_single_line(", ".join(run.models) or run.target, 60) for run in runs]
    if len(set(labels)) < len(labels):
        labels = [f"{run_number}: {label}" for run_number, label in enumerate(labels, 1)]
    return Table(
        f"Rates and 95% intervals on {format_count(len(shared_cases), 'shared case')}", ["Axis", *labels], rows
    )


def _format_rate(case_counts: list[TrialCounts]) -> str:
    if (rate := compute_pass_rate(case_counts)) is None:
        return "not scored"
    lower_bound, upper_bound = compute_rate_interval(case_counts)
    scored_count, excluded_count = (
        sum(counts.scored for counts in case_counts),
        sum(counts.skipped + counts.unscored for counts in case_counts),
    )
    return f"{rate:.3f} ({lower_bound:.2f}-{upper_bound:.2f})" + (
        f", {scored_count:,}/{scored_count + excluded_count:,} scored" if excluded_count else ""
    )


def _format_seconds(seconds: float | None) -> str | None:
    return None if seconds is None else f"{seconds:.2f} s"
