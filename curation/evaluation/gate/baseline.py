"""The baseline: per-case trial counts of an accepted run, serialized as a small file to commit to Git."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterable
from datetime import datetime
from typing import Any, Literal, Self

from pydantic import Field, model_validator

from curation.evaluation.results import UNTESTED_STATUSES, Behavior, EvalResults, Trial
from curation.evaluation.statistics import TrialCounts, compute_mean, compute_percentile
from curation.sets.cases import StoredModel
from curation.sets.json_values import encode_sorted

FORMAT_VERSION = 2
_EFFICIENCY_AXES = frozenset({"attempts", "cost", "latency", "no_loop"})


class CostAndLatency(StoredModel):
    """The agent's mean cost in USD and latency percentiles in seconds, per trial. Judge requests are excluded."""

    cost_usd: float | None = None
    median_s: float | None = None
    p95_s: float | None = None


class BaselineAxis(StoredModel):
    """An axis's rubric or check version, and whether it was gated in the accepted run."""

    version: str | None = None
    gated: bool = True
    stopped_share: float = 0.0
    """The share of its trials that were unscored because a call had no answer."""


class Snapshot(StoredModel):
    """What `count` finished trials of a case did."""

    behavior: Behavior
    count: int = Field(default=1, ge=1)
    failed_axes: list[str] = []
    """The axes that showed this behavior to be wrong."""


class BaselineCase(StoredModel):
    """A case's content digest and its trial counts in the accepted run."""

    digest: str
    input_digest: str | None = None
    scores: dict[str, tuple[int, int, int]] = {}
    """`(passed, scored, skipped)` trial counts by axis name."""
    stopped: int = Field(default=0, ge=0)
    """The number of trials that stopped at a call with no answer."""
    snapshots: list[Snapshot] = []
    """The most frequent first."""

    @model_validator(mode="after")
    def _validate_counts(self) -> Self:
        if any(
            not 0 <= passed_count <= scored_count or skipped_count < 0
            for passed_count, scored_count, skipped_count in self.scores.values()
        ):
            raise ValueError("scores must satisfy 0 <= passed <= scored and skipped >= 0")
        return self


class Baseline(StoredModel):
    """The accepted run that later runs are compared with."""

    kind: Literal["baseline"] = "baseline"
    format: int = FORMAT_VERSION
    created_at: datetime
    set: str
    set_digest: str
    models: list[str] = []
    judge_model: str | None = None
    expense: CostAndLatency = CostAndLatency()
    tool_effects: dict[str, Literal["read", "write"]] = {}
    axes: dict[str, BaselineAxis] = {}
    cases: dict[str, BaselineCase] = {}


def count_trials(results: EvalResults) -> dict[str, dict[str, TrialCounts]]:
    """Return the trial counts of `results` by axis name, then by case name.

    A case is absent from an axis that did not apply to it, and where replay could not test it.
    """
    statuses: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for trial in results.trials:
        for axis, score in trial.scores.items():
            if score.status != "errored" or trial.trajectory.ending not in UNTESTED_STATUSES:
                statuses[axis][trial.case].append(score.status)
    return {
        axis.name: {case: _count_statuses(case_statuses) for case, case_statuses in statuses[axis.name].items()}
        for axis in results.axes
    }


def _count_statuses(statuses: list[str]) -> TrialCounts:
    passed_count, failed_count, skipped_count, errored_count = map(
        statuses.count, ("passed", "failed", "skipped", "errored")
    )
    return TrialCounts(passed_count, passed_count + failed_count, skipped_count, errored_count)


def compute_cost_and_latency(trials: Iterable[Trial]) -> CostAndLatency:
    """Return the mean cost and the median and 95th percentile latency of `trials`, to 4 significant digits.

    Trials interrupted for reasons outside the agent are excluded, because they would bias cost and latency downward.
    """
    trajectories = [
        trial.trajectory for trial in trials if trial.trajectory.ending in ("finished", "crashed", "timed_out")
    ]
    costs = [trajectory.cost_usd for trajectory in trajectories if trajectory.cost_usd is not None]
    durations_s = [trajectory.duration_s for trajectory in trajectories]
    metrics = (
        compute_mean(costs) if costs else None,
        compute_percentile(durations_s, 0.5),
        compute_percentile(durations_s, 0.95),
    )
    cost, median, p95 = (None if metric is None else float(f"{metric:.4g}") for metric in metrics)
    return CostAndLatency(cost_usd=cost, median_s=median, p95_s=p95)


def build_baseline(results: EvalResults) -> Baseline:
    """Return the baseline that summarizes `results`. What differed from an earlier baseline is thereby accepted."""
    results = remove_snapshot_scores(results)
    counts_by_axis = count_trials(results)
    trials_by_case = defaultdict(list)
    for trial in results.trials:
        trials_by_case[trial.case].append(trial)
    return Baseline(
        created_at=results.created_at,
        set=results.set,
        set_digest=results.set_digest,
        models=results.models,
        judge_model=results.judge_model,
        expense=compute_cost_and_latency(results.trials),
        tool_effects=results.tool_effects,
        axes={
            axis.name: BaselineAxis(
                version=axis.version,
                gated=axis.gated,
                stopped_share=_compute_stopped_share(results, axis.name, counts_by_axis[axis.name].values()),
            )
            for axis in results.axes
        },
        cases={
            name: BaselineCase(
                digest=case.digest,
                input_digest=case.input_digest,
                scores={axis: cases[name][:3] for axis, cases in counts_by_axis.items() if name in cases},
                stopped=sum(trial.trajectory.ending == "stopped" for trial in trials_by_case[name]),
                snapshots=_build_snapshots(trials_by_case[name]),
            )
            for name, case in sorted(results.cases.items())
        },
    )


def remove_snapshot_scores(results: EvalResults) -> EvalResults:
    """Return `results` without its reruns, and without the scores whose reference was a baseline."""
    trials = [
        trial.model_copy(update={"scores": {a: s for a, s in trial.scores.items() if s.reference != "baseline"}})
        for trial in results.trials
    ]
    names_before, names_after = (
        {axis for trial in group for axis in trial.scores} for group in (results.trials, trials)
    )
    axes = [axis for axis in results.axes if axis.name not in names_before - names_after]
    return results.model_copy(update={"trials": trials, "reruns": [], "axes": axes})


def _compute_stopped_share(results: EvalResults, axis: str, case_counts: Iterable[TrialCounts]) -> float:
    scores = (trial.scores.get(axis) for trial in results.trials if trial.trajectory.ending == "stopped")
    stopped_count = sum(score is not None and score.status == "errored" for score in scores)
    return stopped_count and round(stopped_count / sum(counts.scored + counts.unscored for counts in case_counts), 3)


def _build_snapshots(trials: list[Trial]) -> list[Snapshot]:
    groups: dict[str, tuple[Behavior, list[Trial]]] = {}
    for trial in trials:
        if trial.behavior and trial.trajectory.ending == "finished":
            groups.setdefault(encode_sorted(trial.behavior.model_dump()), (trial.behavior, []))[1].append(trial)
    snapshots = []
    for behavior, group in groups.values():
        failure_counts = Counter(a for trial in group for a, score in trial.scores.items() if score.status == "failed")
        failed_axes = [a for a, count in failure_counts.items() if count == len(group) and a not in _EFFICIENCY_AXES]
        snapshots.append(Snapshot(behavior=behavior, count=len(group), failed_axes=sorted(failed_axes)))
    return sorted(snapshots, key=lambda snapshot: -snapshot.count)


def encode_baseline(baseline: Baseline) -> bytes:
    """Serialize `baseline` as JSON with one line per axis and per case, so that diffs show which changed."""

    def encode_member(key: str, value: Any) -> str:
        if key in ("axes", "cases") and value:
            lines = (
                f"    {json.dumps(name)}: {json.dumps(entry, separators=(',', ':'))}" for name, entry in value.items()
            )
            return f'  "{key}": {{\n' + ",\n".join(lines) + "\n  }"
        return f'  "{key}": {json.dumps(value)}'

    cases = {name: case.model_dump(mode="json", exclude_defaults=True) for name, case in baseline.cases.items()}
    members = (
        encode_member(key, value) for key, value in (baseline.model_dump(mode="json") | {"cases": cases}).items()
    )
    return ("{\n" + ",\n".join(members) + "\n}\n").encode()
